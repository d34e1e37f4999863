//! Cutting sequences' keys into pieces, so that few queries can fill a GPU.
//!
//! The host does not know the lengths, so it fixes only the number of slots. Every warp then reads all the lengths and
//! comes to the same answer: pieces of about one size, so that a long sequence gets many slots and a short one few.

use super::keys;
use crate::abi::attention::tiled::{GRAIN, Params};
use crate::ptx::float::keep_rolled;
use crate::ptx::warp;

/// The slots of one sequence, one for each of its pieces.
#[derive(Clone, Copy)]
pub struct Slots {
    pub sequence: u32,
    pub first: u32,
    pub count: u32,
}

impl Slots {
    /// Those of the one sequence that is `wanted`. If there is none, the count is 0.
    ///
    /// # Safety
    /// The whole warp calls it. `params` describes live memory, and has shares. The kernel ahead has ended.
    #[inline(always)]
    pub unsafe fn find(params: &Params, wanted: impl Fn(&Self) -> bool) -> Self {
        let (p, lane) = (&params.problem, warp::lane());
        let rounds = p.sequences.div_ceil(32);
        let grains = |sequence: u32| {
            // SAFETY: the caller's promise.
            let length = unsafe { keys::length(p, sequence.min(p.sequences - 1)) };
            p.visible(0, p.queries - 1, length).count().div_ceil(GRAIN).max(1) * u32::from(sequence < p.sequences)
        };
        let mut own = 0;
        for round in 0..rounds {
            keep_rolled();
            own += grains(32 * round + lane);
        }
        let piece_grains = sums(own).1.div_ceil(params.shares);

        let (mut found, mut taken) = (Self { sequence: 0, first: 0, count: 0 }, 0);
        for round in 0..rounds {
            keep_rolled();
            let count = grains(32 * round + lane).div_ceil(piece_grains);
            let (before, all) = sums(count);
            let slots = Self { sequence: 32 * round + lane, first: taken + before, count };
            if wanted(&slots) {
                found = slots;
            }
            taken += all;
        }
        Self { sequence: sums(found.sequence).1, first: sums(found.first).1, count: sums(found.count).1 }
    }
}

/// The sum of the values of the lanes below this one, and that of all.
#[inline(always)]
fn sums(value: u32) -> (u32, u32) {
    let (mut before, mut all) = (0, value);
    for bit in 0..5 {
        let others = warp::from_partner(all, 1 << bit);
        before += if warp::lane() >> bit & 1 == 1 { others } else { 0 };
        all += others;
    }
    (before, all)
}
