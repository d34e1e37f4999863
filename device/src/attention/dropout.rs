//! Dropout on weights in registers. [`abi::attention::dropout`](crate::abi::attention::dropout) defines the choices.

use super::fragments::first_column;
use crate::abi::attention::dropout::{Dropout, Salts};
use crate::ptx::memory::load_if;
use crate::ptx::warp;

/// The salts of one sequence.
///
/// # Safety
/// The seed, if there is one, is live, and the kernel ahead has ended.
#[inline(always)]
pub unsafe fn salts(dropout: &Dropout, sequence: u32) -> Salts {
    // SAFETY: it is read only if there is one, which is live and ready.
    let [low, high, ..] = unsafe { load_if(dropout.seed != 0, dropout.seed, 8) };
    Salts::new(u64::from(low) | u64::from(high) << 32, sequence)
}

/// Tells `choose` whether each of a lane's `count` weights is kept. They lie as [`fragments`](super::fragments) says, in
/// these two [`rows`](Salts::of_query), and from `first_key` on. The whole warp calls it.
///
/// Eight lanes hold each key's column, so each lane hashes one key in 32 and passes it round.
#[inline(always)]
pub fn for_each(
    dropout: &Dropout,
    salts: Salts,
    rows: [u32; 2],
    first_key: u32,
    count: usize,
    mut choose: impl FnMut(usize, bool),
) {
    let (queries, first) = ([salts.of_query(rows[0]), salts.of_query(rows[1])], first_column());
    for run in 0..count.div_ceil(16) {
        let own = salts.of_key(first_key.wrapping_add(32 * run as u32 + warp::lane_here()));
        for column in 0..(count / 2 - 8 * run).min(8) {
            let (j, e) = (column / 2, column % 2);
            let key = warp::from_lane(own, first + (8 * j + e) as u32);
            for h in 0..2 {
                choose(16 * run + 4 * j + 2 * h + e, dropout.keeps(queries[h], key));
            }
        }
    }
}
