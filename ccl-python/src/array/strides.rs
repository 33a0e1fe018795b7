//! Walking elements that don't lie in one run.

/// Runs of equal length, at the points of a grid.
pub struct Strides {
    run: usize,
    /// The length of each, and its stride in bytes, innermost first. Never empty.
    axes: Vec<(usize, isize)>,
}

impl Strides {
    /// `None` if all is one run. `axes` come outermost first, and none is empty.
    pub fn new(element_bytes: usize, axes: impl DoubleEndedIterator<Item = (usize, isize)>) -> Option<Self> {
        let mut axes = axes.rev().filter(|&(length, _)| length > 1).peekable();
        let mut run = element_bytes;
        while let Some((length, _)) = axes.next_if(|&(_, stride)| stride == run as isize) {
            run *= length;
        }
        axes.peek().is_some().then(|| Self { run, axes: axes.collect() })
    }

    /// Whether an axis stands still, as after broadcasting.
    pub fn repeats(&self) -> bool {
        self.axes.iter().any(|&(_, stride)| stride == 0)
    }

    #[inline]
    pub fn for_each_run(&self, base: *mut u8, mut visit: impl FnMut(*mut u8, usize)) {
        // Where the length is a constant, a copy is one move and not a call.
        match self.run {
            1 => walk(&self.axes, base, &mut |start| visit(start, 1)),
            2 => walk(&self.axes, base, &mut |start| visit(start, 2)),
            4 => walk(&self.axes, base, &mut |start| visit(start, 4)),
            8 => walk(&self.axes, base, &mut |start| visit(start, 8)),
            run => walk(&self.axes, base, &mut |start| visit(start, run)),
        }
    }
}

fn walk(axes: &[(usize, isize)], base: *mut u8, visit: &mut impl FnMut(*mut u8)) {
    let Some((&(length, stride), inner)) = axes.split_last() else { return };
    let starts = (0..length as isize).map(|index| base.wrapping_offset(index.wrapping_mul(stride)));
    match inner {
        [] => starts.for_each(visit),
        _ => starts.for_each(|start| walk(inner, start, visit)),
    }
}
