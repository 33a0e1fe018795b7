//! A report's tables, as cells of text.

use super::Report;
use crate::analysis::share;
use crate::words::{bytes, digits, percent, seconds};

pub struct Table {
    pub title: &'static str,
    /// Each with whether it holds numbers.
    pub columns: &'static [(&'static str, bool)],
    pub rows: Vec<Vec<String>>,
    /// How many more there are.
    pub omitted: usize,
}

impl Report {
    /// Where there are more than `most_rows` ranks, the most costly are kept.
    pub(super) fn tables(&self, most_rows: usize) -> Vec<Table> {
        let tables = [self.rank_table(most_rows), self.bandwidth_table(), self.communicator_table(most_rows)];
        tables.into_iter().filter(|table| !table.rows.is_empty()).collect()
    }

    fn rank_table(&self, most_rows: usize) -> Table {
        let mut ranks = Vec::from_iter(&self.ranks);
        ranks.sort_by(|a, b| b.cost_seconds.total_cmp(&a.cost_seconds));
        ranks.truncate(most_rows);
        ranks.sort_by_key(|row| row.rank);
        let rows = ranks.iter().map(|row| {
            let times = [row.own_seconds, row.without_core_seconds, row.waiting_seconds, row.moving_seconds];
            let shares = times.map(|time| percent(share(time, times.iter().sum())));
            let first = [row.rank.to_string(), row.host.clone(), row.calls.to_string()];
            [&first[..], &shares, &[row.late_calls.to_string(), seconds(row.cost_seconds)]].concat()
        });
        Table {
            title: "Where each rank's time goes",
            columns: &[
                ("rank", true),
                ("host", false),
                ("calls", true),
                ("own work", true),
                ("no core", true),
                ("waiting", true),
                ("moving", true),
                ("times late", true),
                ("cost", true),
            ],
            rows: rows.collect(),
            omitted: self.ranks.len() - ranks.len(),
        }
    }

    fn bandwidth_table(&self) -> Table {
        let rows = self.bandwidth.iter().map(|row| {
            let (least, most) = (bytes(row.least_bytes), bytes(row.most_bytes));
            let [algorithms, transports] = [&row.algorithms, &row.transports]
                .map(|names| Vec::from_iter(names.iter().cloned()).join(", "));
            vec![
                row.collective.clone(),
                if least == most { least } else { format!("{least} to {most}") },
                row.ranks.to_string(),
                row.calls.to_string(),
                seconds(row.mean_waiting_seconds),
                seconds(row.mean_moving_seconds),
                if row.most_bytes == 0 { "-".into() } else { digits(row.busbw) },
                algorithms,
                transports,
            ]
        });
        Table {
            title: "Bus bandwidth, without the waiting",
            columns: &[
                ("collective", false),
                ("size", true),
                ("ranks", true),
                ("calls", true),
                ("waiting", true),
                ("moving", true),
                ("GB/s", true),
                ("algorithm", false),
                ("transport", false),
            ],
            rows: rows.collect(),
            omitted: 0,
        }
    }

    fn communicator_table(&self, most_rows: usize) -> Table {
        let shown = if self.communicators.len() > 1 { most_rows } else { 0 };
        let rows = self.communicators.iter().take(shown);
        Table {
            title: "Communicators",
            columns: &[("number", true), ("size", true), ("ranks", false)],
            rows: rows
                .map(|row| vec![row.number.to_string(), row.size.to_string(), runs(&row.ranks)])
                .collect(),
            omitted: self.communicators.len().saturating_sub(most_rows),
        }
    }
}

/// As in "0-3, 8, 9".
fn runs(ranks: &[usize]) -> String {
    const MOST_RUNS: usize = 12;
    let mut runs =
        Vec::from_iter(ranks.chunk_by(|a, b| a + 1 == *b).take(MOST_RUNS + 1).map(|run| match run {
            [first, _, .., last] => format!("{first}-{last}"),
            few => Vec::from_iter(few.iter().map(usize::to_string)).join(", "),
        }));
    runs.iter_mut().skip(MOST_RUNS).for_each(|more| *more = "...".into());
    runs.join(", ")
}
