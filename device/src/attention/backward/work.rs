//! A tile of one side's tokens, and the steps in which it goes through those of the other side.

use crate::abi::attention::Sequence;
use crate::abi::attention::backward::{Band, HALF_TILE, Params, Side, TABLE_ENTRY_BYTES, TILE};
use crate::attention::keys;
use crate::ptx::memory::{Words, load_if};

/// A tile, or half of one.
#[derive(Clone, Copy)]
pub struct Work {
    pub sequence: Sequence,
    /// Among the heads of the schedule.
    pub head: u32,
    /// Its first token, which may be negative.
    pub first: i32,
}

impl Work {
    /// A tile that has no token.
    pub const NONE: [Words; 2] = [[0; 4], [0, 0, -(TILE as i32) as u32, 0]];

    /// One item of a side's schedule. Where lengths differ, some items have no token.
    ///
    /// # Safety
    /// `params` describes live memory, and has this item. The kernel ahead has ended.
    #[inline(always)]
    pub unsafe fn find(params: &Params, side: Side, item: u32) -> Self {
        let (p, schedule) = (&params.problem, &params.schedules[side as usize]);
        let [rank, plane] = schedule.item(item);
        if p.is_packed() {
            let entry = table_entry(params, side, rank);
            // SAFETY: the table has an entry for each rank, and an earlier kernel wrote it.
            let words = unsafe { [load_if(true, entry, 16), load_if(true, entry + 16, 16)] };
            return Self { head: plane, ..Self::from_words(words) };
        }
        let (index, head) = schedule.heads.divide(plane);
        // SAFETY: the lengths are live and ready, and a plane is in a sequence that exists.
        let sequence = unsafe { whole_sequence(params, index) };
        Self::of_rank(sequence, head, side, rank, schedule.tiles)
    }

    /// Half of an item: each has two of these numbers.
    ///
    /// # Safety
    /// As for [`find`](Self::find).
    #[inline(always)]
    pub unsafe fn find_half(params: &Params, side: Side, number: u32) -> Self {
        // SAFETY: the same conditions.
        let work = unsafe { Self::find(params, side, number / 2) };
        Self { first: work.first + (number % 2 * HALF_TILE) as i32, ..work }
    }

    /// The one of this `rank` among `tiles`. The last queries and the first keys come first.
    #[inline(always)]
    pub fn of_rank(sequence: Sequence, head: u32, side: Side, rank: u32, tiles: u32) -> Self {
        let from_end = if side == Side::Queries { rank + 1 } else { tiles - rank };
        Self { sequence, head, first: side.tokens(&sequence) as i32 - (from_end * TILE) as i32 }
    }

    /// Whether any of its first `count` tokens exists.
    #[inline(always)]
    pub fn has_any_of(&self, count: u32) -> bool {
        self.first > -(count as i32)
    }

    /// Its form in memory. The last word is free.
    #[inline(always)]
    pub fn words(&self) -> [Words; 2] {
        let Sequence { index, query_origin, queries, key_origin, keys } = self.sequence;
        [[query_origin, queries, key_origin, keys], [index, self.head, self.first as u32, 0]]
    }

    #[inline(always)]
    pub fn from_words([[query_origin, queries, key_origin, keys], [index, head, first, _]]: [Words; 2]) -> Self {
        Self { sequence: Sequence { index, query_origin, queries, key_origin, keys }, head, first: first as i32 }
    }

    /// Its plane in the schedule of its `side`.
    #[inline(always)]
    pub fn plane(&self, params: &Params, side: Side) -> u32 {
        let heads_before = self.sequence.index * params.schedules[side as usize].heads.get();
        self.head + if params.problem.is_packed() { 0 } else { heads_before }
    }

    /// The place in scratch memory of its first strip.
    #[inline(always)]
    pub fn strip(&self, params: &Params, side: Side) -> u32 {
        params.strip(side, self.plane(params, side), &self.sequence, self.first)
    }

    /// The batch index of its tokens, in the arrays of its `side`.
    #[inline(always)]
    pub fn batch(&self, params: &Params, side: Side) -> [u32; 2] {
        let head = if side == Side::Queries { self.head } else { params.parts.divide(self.head).0 };
        [head, side.origin(&self.sequence)]
    }

    /// The head of the queries in one step.
    #[inline(always)]
    pub fn query_head(&self, params: &Params, side: Side, step: &Step) -> u32 {
        if side == Side::Queries { self.head } else { self.head * params.members.get() + step.member }
    }

    /// The batch index of one step's tokens, in the arrays of the other side.
    #[inline(always)]
    pub fn other_batch(&self, params: &Params, side: Side, step: &Step) -> [u32; 2] {
        let head = self.query_head(params, side, step);
        let head = if side == Side::Queries { params.problem.group.divide(head).0 } else { head };
        [head, side.other().origin(&self.sequence)]
    }

    /// For a tile of keys, the place in scratch memory of one step's first strip of queries.
    #[inline(always)]
    pub fn query_strip(&self, params: &Params, step: &Step) -> u32 {
        let plane = self.plane(params, Side::Keys) * params.members.get() + step.member;
        params.strip(Side::Queries, plane, &self.sequence, step.first)
    }

    /// The first step of `tokens` for its first `rows`.
    #[inline(always)]
    pub fn first_step(&self, params: &Params, side: Side, rows: u32, tokens: u32) -> Step {
        let band = Band::new(&params.problem, side, &self.sequence);
        let steps = band.steps(self.first, rows, tokens);
        Step { first: band.column(steps.start, tokens), member: 0, stop: band.column(steps.end, tokens) }
    }
}

/// A sequence of a batch that is not packed.
///
/// # Safety
/// `params` describes live memory, and has this sequence. The kernel ahead has ended.
#[inline(always)]
pub unsafe fn whole_sequence(params: &Params, index: u32) -> Sequence {
    // SAFETY: the same conditions.
    params.problem.sequence(index, unsafe { keys::length(&params.problem, index) })
}

/// The address of the packed tile of this `rank`, in its side's table.
#[inline(always)]
pub fn table_entry(params: &Params, side: Side, rank: u32) -> u64 {
    params.tables[side as usize] + u64::from(rank) * u64::from(TABLE_ENTRY_BYTES)
}

/// A run of the other side's tokens, in one head.
///
/// Steps go backwards through the tokens. A tile of keys takes each run of queries in all its query heads before it
/// moves on. So under a causal mask all tiles of keys take the same steps, and only stop at different ones.
#[derive(Clone, Copy)]
pub struct Step {
    /// The first token, which may be negative.
    pub first: i32,
    pub member: u32,
    /// The first token of the step after the last.
    stop: i32,
}

impl Step {
    /// A step on its own.
    #[inline(always)]
    pub fn at(first: i32) -> Self {
        Self { first, member: 0, stop: i32::MIN }
    }

    #[inline(always)]
    pub fn exists(&self) -> bool {
        self.first > self.stop
    }

    /// The step after this one, for a tile of this `side`.
    #[inline(always)]
    pub fn next(self, params: &Params, side: Side, tokens: u32) -> Self {
        match side == Side::Keys && self.member + 1 < params.members.get() {
            true => Self { member: self.member + 1, ..self },
            false => Self { first: self.first - tokens as i32, member: 0, ..self },
        }
    }
}
