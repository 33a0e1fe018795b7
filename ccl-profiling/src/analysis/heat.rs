//! The shares of time for which ranks were late or waited, on a grid of ranks and time.

use crate::trace::{Time, Trace};
use std::ops::Range;

pub const COLUMNS: usize = 160;

#[derive(Clone, Copy)]
pub enum Layer {
    /// Others waited for it because of its own work.
    Fault,
    /// Others waited for it.
    Late,
    Waiting,
}

pub struct Heat {
    window: Range<Time>,
    rows: Vec<[[f32; COLUMNS]; 3]>,
}

impl Heat {
    pub fn new(trace: &Trace) -> Self {
        Self { window: trace.window.clone(), rows: vec![[[0.0; _]; _]; trace.ranks.len()] }
    }

    /// Counts `weight` of a time.
    pub fn add(&mut self, layer: Layer, rank: usize, times: Range<Time>, weight: f64) {
        let scale = COLUMNS as f64 / (self.window.end - self.window.start).max(1) as f64;
        let [start, end] = [times.start, times.end].map(|time| (time - self.window.start) as f64 * scale);
        let cells = self.rows[rank][layer as usize].iter_mut().enumerate();
        for (column, cell) in cells.take(end.ceil() as usize).skip(start as usize) {
            *cell += (weight * (end.min(column as f64 + 1.0) - start.max(column as f64))) as f32;
        }
    }

    /// Each rank's percentages, in the order of time.
    pub fn percentages(&self, layer: Layer) -> Vec<Vec<u8>> {
        let row =
            |row: &[[f32; COLUMNS]; 3]| row[layer as usize].map(|it| (100.0 * it.min(1.0)).round() as u8);
        self.rows.iter().map(|it| row(it).into()).collect()
    }
}
