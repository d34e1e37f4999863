//! Which scores the window leaves, as seen from either side.

use super::Side;
use crate::abi::attention::{Problem, Sequence, Span};

/// The scores of one sequence, with a row for each token of one side. The last row stands at the last column.
#[derive(Clone, Copy)]
pub struct Band {
    pub rows: u32,
    pub columns: u32,
    /// How far a row reaches before and after its own position.
    before: u32,
    after: u32,
}

impl Band {
    #[inline(always)]
    pub fn new(p: &Problem, side: Side, sequence: &Sequence) -> Self {
        let (before, after) = match side {
            Side::Queries => (p.before, p.after),
            Side::Keys => (p.after, p.before),
        };
        Self { rows: side.tokens(sequence), columns: side.other().tokens(sequence), before, after }
    }

    /// The columns that any of `count` rows from `first` on reaches. Rows before 0 reach none, and none is past the
    /// last.
    #[inline(always)]
    pub fn reach(&self, first: i32, count: u32) -> Span {
        let (top, bottom) = (first.max(0) as u32, (first + count as i32).max(0) as u32);
        let end = (bottom + self.columns + self.after).saturating_sub(self.rows).min(self.columns);
        let start = (top + self.columns).saturating_sub(self.rows + self.before);
        if top < bottom { Span { start: start.min(end), end } } else { Span { start: 0, end: 0 } }
    }

    /// The same in runs of `step` columns, which are numbered from the last backwards.
    #[inline(always)]
    pub fn steps(&self, first: i32, count: u32, step: u32) -> Span {
        let reach = self.reach(first, count);
        let start = (self.columns - reach.end) / step;
        Span { start, end: if reach.count() == 0 { start } else { (self.columns - reach.start).div_ceil(step) } }
    }

    /// The first column of the run of `step` columns that has this `number`. It may be negative.
    #[inline(always)]
    pub fn column(&self, number: u32, step: u32) -> i32 {
        self.columns as i32 - ((number + 1) * step) as i32
    }
}
