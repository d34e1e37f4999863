//! Splitting the keys among CTAs, as Flash-Decoding does, so that few queries can fill a GPU.
//!
//! The keys of every head of every sequence are laid end to end, and the whole is cut into equal splits, one for each
//! CTA. A split may thus hold the end of one head, some whole ones and the start of another. The host does not know
//! the lengths, so every warp reads them all and works out the same cut.
//!
//! That takes a microsecond or two, which a short call cannot spare. There each head is cut by itself instead: see
//! [`Params::splits_per_head`].

use super::keys;
use crate::abi::attention::Problem;
use crate::abi::attention::tiled::{Params, grains};
use crate::ptx::float::keep_rolled;
use crate::ptx::warp;

/// All the keys, in grains, and how they are split. Its methods are for whole warps.
pub struct Splits<'a> {
    p: &'a Problem,
    length: u32,
    /// The length of every split but the last.
    pub grains: u32,
}

impl<'a> Splits<'a> {
    /// # Safety
    /// `params` describes live memory, and has splits. If it has lengths, the kernel ahead has ended.
    #[inline(always)]
    pub unsafe fn new(params: &'a Params) -> Self {
        let p = &params.problem;
        let length = Self { p, length: 0, grains: 0 }.start_of(p.sequences);
        Self { p, length, grains: params.splits.divide(length - 1).0 + 1 }
    }

    /// The grains of each head of `sequence`.
    #[inline(always)]
    pub fn grains_of(&self, sequence: u32) -> u32 {
        // SAFETY: `new` was given live, ready lengths, and the sequence is one that exists.
        grains(self.p, unsafe { keys::length(self.p, sequence.min(self.p.sequences - 1)) })
    }

    /// Where the first head of `sequence` starts.
    #[inline(always)]
    pub fn start_of(&self, sequence: u32) -> u32 {
        if self.p.lengths.address == 0 {
            return sequence * self.grains_of(0) * self.p.kv_heads.get();
        }
        let mut own = 0;
        for round in 0..sequence.div_ceil(32) {
            keep_rolled();
            let other = 32 * round + warp::lane();
            own += self.grains_of(other) * u32::from(other < sequence);
        }
        sums(own).1 * self.p.kv_heads.get()
    }

    /// The sequence that has the grain at `position`, which is below the length.
    #[inline(always)]
    fn sequence_at(&self, position: u32) -> u32 {
        let position = self.p.kv_heads.divide(position).0;
        if self.p.lengths.address == 0 {
            return divide(position, self.grains_of(0)).0;
        }
        let (mut ended, mut passed) = (0, 0);
        while passed <= position {
            keep_rolled();
            let (through, all) = sums(self.grains_of(ended + warp::lane()));
            ended += warp::ballot(passed + through <= position).count_ones();
            passed += all;
        }
        ended
    }

    /// The split numbered `index`. The last ones may be empty.
    #[inline(always)]
    pub fn cut(&self, index: u32) -> Split {
        let start = (index * self.grains).min(self.length);
        let sequence = self.sequence_at(start.min(self.length - 1));
        let (within, grains) = (start - self.start_of(sequence), warp::from_lane(self.grains_of(sequence), 0));
        let left = self.grains.min(self.length - start);
        let (kv_head, offset) = divide(within, grains);
        Split { head: sequence * self.p.kv_heads.get() + kv_head, offset, left }
    }
}

/// The quotient and remainder by a `count` that is never 0. The compiler cannot know that, and would add a trap.
#[inline(always)]
pub fn divide(number: u32, count: u32) -> (u32, u32) {
    let count = count.max(1);
    (number / count, number % count)
}

/// What is left of a CTA's split.
#[derive(Clone, Copy)]
pub struct Split {
    /// The head of keys that comes next, counting through all sequences.
    pub head: u32,
    /// How many of that head's grains belong to earlier splits.
    pub offset: u32,
    pub left: u32,
}

/// Where a split leaves its partial results for a head. Only its first and last heads can be shared with other splits,
/// and only the first can have begun in an earlier split.
#[inline(always)]
pub fn slot(split: u32, begun_earlier: bool) -> u32 {
    2 * split + u32::from(!begun_earlier)
}

/// The sum of the values of this lane and those below it, and that of all.
#[inline(always)]
fn sums(value: u32) -> (u32, u32) {
    let (mut through, mut all) = (value, value);
    for bit in 0..5 {
        let others = warp::from_partner(all, 1 << bit);
        through += if warp::lane() >> bit & 1 == 1 { others } else { 0 };
        all += others;
    }
    // The last shuffle tells ptxas that all lanes agree, so what follows from it can live in uniform registers.
    (through, warp::from_lane(all, 0))
}
