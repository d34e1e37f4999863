//! Attention on `mma.sync`, for any GPU from sm_80 and in f16 for Turing, and for decoding on all of them.
//!
//! Q stays in shared memory, and keys and values pass in turn through a ring behind it. Scores stay in registers, and
//! are rounded there into the left operand of the second product. With many rows, each warp has some of them and all
//! the keys. With few, each has all of them and some of the keys, and the warps merge at the end.

pub(super) mod halves;
mod load;
pub(super) mod tf32;
mod write;

use super::softmax::Softmax;
use super::work::{self, Stowed, Work};
use super::{adjust, dropout, fragments, plain};
use crate::abi::DType;
use crate::abi::attention::Problem;
use crate::abi::attention::tiled::{Params, Shape};
use crate::number::Number;
use crate::ptx::float::keep_rolled;
use crate::ptx::memory::{Words, dynamic_shared};
use crate::ptx::warp;
use crate::tile::ldmatrix::{Layout, Reader};
use cuda_std::thread;
use load::Ring;

/// One lane's part of a strip of 16 rows.
#[derive(Clone, Copy)]
pub struct Strip<const SUMS: usize> {
    softmax: [Softmax; 2],
    values: [f32; SUMS],
}

/// The squares of one strip of queries, where a tile [holds](crate::abi::attention::tiled::Tile::holds_queries) them.
pub type Held = [Words; 8];

/// An element type, with its way to do a step's two products.
pub trait Products: Number<Sum = f32> {
    /// The products of the warp's queries with its keys.
    ///
    /// # Safety
    /// The whole warp calls it. Both tiles have landed in shared memory, with zeros past the head size.
    unsafe fn score<S: Shape, const STRIPS: usize, const SCORES: usize>(
        p: &Problem,
        queries: u32,
        held: &Held,
        keys: u32,
    ) -> [[f32; SCORES]; STRIPS];

    /// Adds the products of `weights` with the values, for which `wait` waits.
    ///
    /// # Safety
    /// The whole warp calls it. `wait` gives the address of a stage that has landed.
    unsafe fn add_values<S: Shape, const STRIPS: usize, const SCORES: usize, const SUMS: usize>(
        p: &Problem,
        strips: &mut [Strip<SUMS>; STRIPS],
        weights: &[[f32; SCORES]; STRIPS],
        wait: impl FnOnce() -> u32,
    );
}

/// Computes one CTA's split. A warp has `STRIPS` strips; of each, a lane has `SCORES` scores in a step, and `SUMS`
/// results.
///
/// # Safety
/// The launch is as the variant's row says. `params` describes live memory, with head sizes that the tile holds.
#[inline(always)]
pub unsafe fn run<T: Products, S: Shape, const STRIPS: usize, const SCORES: usize, const SUMS: usize>(params: &Params) {
    // SAFETY: the whole CTA is here, and `for_each` gives only work that is within the live problem.
    unsafe {
        work::for_each(
            params,
            S::TILE,
            #[inline(always)]
            |work| attend::<T, S, STRIPS, SCORES, SUMS>(params, work),
        )
    }
}

/// Takes one tile of queries through its keys.
///
/// # Safety
/// The whole CTA calls it, with the kernel's shared memory. The work is within the problem, which is live.
#[inline(always)]
unsafe fn attend<T: Products, S: Shape, const STRIPS: usize, const SCORES: usize, const SUMS: usize>(
    params: &Params,
    work: &Stowed,
) {
    let (p, tile) = (&params.problem, S::TILE);
    // SAFETY: the work is within the problem. Each stage is read after the `next` that gives it, and before the one
    // after.
    unsafe {
        let mut ring = Ring::<S>::start(params, &work.here());
        let (queries, held) = (Ring::<S>::queries(), ring.hold_queries());
        let mut strips = [Strip { softmax: [Softmax::EMPTY; 2], values: [0.0; SUMS] }; STRIPS];
        let mut key = work.keys().start;
        while key < work.keys().end {
            keep_rolled();
            let work = &work.here();
            let mut scores = T::score::<S, STRIPS, SCORES>(p, queries, &held, ring.next(params, work, key, false));

            // Every row of the tile sees these keys, so steps within them need no mask.
            let (seen_from, seen_to) = (work.visible(p, tile.rows - 1).start, work.visible(p, 0).end);
            if p.adjusts_scores() | (key < seen_from) | (key + tile.keys > seen_to) {
                mask::<T, S, STRIPS, SCORES>(p, work, key, &mut scores);
            }
            for i in 0..STRIPS {
                let factors = fragments::raise(&mut strips[i].softmax, fragments::greatest(&scores[i]), &p.scale);
                // The more keys have gone by, the seldomer a step raises a maximum.
                if warp::ballot(factors[0].min(factors[1]) < 1.0) != 0 {
                    fragments::shrink(&mut strips[i].values, factors);
                }
                let offsets = fragments::offsets(&strips[i].softmax, &mut scores[i], &p.scale);
                fragments::weigh(&mut strips[i].softmax, &mut scores[i], &p.scale, offsets);
            }
            if p.dropout.seed != 0 {
                drop_out::<S, STRIPS, SCORES>(p, work, key, &mut scores);
            }
            T::add_values::<S, STRIPS, SCORES, SUMS>(
                p,
                &mut strips,
                &scores,
                #[inline(always)]
                || ring.next(params, work, key, true),
            );
            key += tile.keys;
        }
        ring.drain();
        if const { matches!(T::DTYPE, DType::F32) } && tf32::has_failed::<S, SUMS>(&strips) {
            return plain::attend_rows(params, work, tile.rows);
        }
        let work = &work.here();

        for i in 0..STRIPS {
            fragments::total(&mut strips[i].softmax);
        }
        if tile.warps[1] > 1 {
            write::gather::<S, SUMS>(p, dynamic_shared(), warp::index(), &mut strips[0]);
        }
        let ((first_row, _), count) = (share::<S>(), SUMS / tile.warps[1] as usize);
        let column = if tile.warps[1] > 1 { warp::index() * 2 * count as u32 } else { 0 };
        for i in 0..STRIPS {
            write::store::<T, SUMS>(params, work, [first_row + 16 * i as u32, column], &strips[i], count);
        }
    }
}

/// This thread's number, by way of a shuffle. ptxas would otherwise work out all that follows from it before the main
/// loop, which has no registers to keep that.
#[inline(always)]
pub(super) fn thread_here() -> u32 {
    warp::from_partner(thread::thread_idx_x(), 0)
}

/// Where this warp's share of a step starts: its first row of the tile, and its first key.
#[inline(always)]
fn share<S: Shape>() -> (u32, u32) {
    let (warp, tile) = (thread_here() / 32, S::TILE);
    (warp % tile.warps[0] * 16 * tile.strips() as u32, warp / tile.warps[0] * tile.warp_keys())
}

/// The arrangement of an operand in shared memory.
#[inline(always)]
fn layout<S: Shape>(width: u32, depth: u32, k_major: bool) -> Layout {
    Layout { element_bytes: S::TILE.element_bytes, width, depth, k_major }
}

/// How this warp reads its share of the queries, and of a step's keys.
#[inline(always)]
fn readers<S: Shape>() -> (Reader, Reader) {
    let (tile, (first_row, own_keys)) = (S::TILE, share::<S>());
    let q = Reader::new(layout::<S>(tile.rows, tile.width, true), 0, first_row, 0, true);
    (q, Reader::new(layout::<S>(tile.keys, tile.width, true), 0, own_keys, 0, false))
}

/// Zeroes the warp's `weights` that dropout drops, in the step from `key` on.
///
/// # Safety
/// The whole warp calls it. The problem is live.
#[inline(always)]
unsafe fn drop_out<S: Shape, const STRIPS: usize, const SCORES: usize>(
    p: &Problem,
    work: &Work,
    key: u32,
    weights: &mut [[f32; SCORES]; STRIPS],
) {
    // SAFETY: the seed is live, and the kernel ahead has ended.
    let ((first_row, own_keys), salts) = (share::<S>(), unsafe { dropout::salts(&p.dropout, work.sequence.index) });
    for i in 0..STRIPS {
        let row = first_row + 16 * i as u32 + warp::lane_here() / 4;
        let rows = [work.dropout_row(p, row), work.dropout_row(p, row + 8)];
        dropout::for_each(&p.dropout, salts, rows, key + own_keys, SCORES, |at, is_kept| {
            weights[i][at] = if is_kept { weights[i][at] } else { 0.0 };
        });
    }
}

/// Caps, scales, biases and masks the warp's scores of the step from `key` on.
///
/// # Safety
/// The whole warp calls it. The work is within the problem, which is live.
#[inline(always)]
unsafe fn mask<T: Products, S: Shape, const STRIPS: usize, const SCORES: usize>(
    p: &Problem,
    work: &Work,
    key: u32,
    scores: &mut [[f32; SCORES]; STRIPS],
) {
    let (first_row, own_keys) = share::<S>();
    let first_key = key + own_keys;
    for i in 0..STRIPS {
        let row = first_row + 16 * i as u32 + warp::lane_here() / 4;
        if p.adjusts_scores() {
            let queries = [work.query(p, row), work.query(p, row + 8)];
            // SAFETY: the caller's work is within the problem.
            unsafe { adjust::adjust::<T, false>(p, &mut scores[i], first_key as i32, work.keys.end, queries) };
        }
        fragments::hide(&mut scores[i], first_key as i32, [work.visible(p, row), work.visible(p, row + 8)]);
    }
}
