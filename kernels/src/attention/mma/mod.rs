//! Attention in f16 and bf16 on `mma.sync`, for any GPU from sm_80, and for decoding on all of them.
//!
//! Q stays in shared memory, and keys and values pass in turn through a ring behind it. Scores stay in registers, and
//! are rounded there into the left operand of the second product. With many rows, each warp has some of them and all
//! the keys. With few, each has all of them and some of the keys, and the warps merge at the end.

mod load;
mod write;

use super::softmax::Softmax;
use super::work::{self, Work};
use super::{adjust, fragments};
use crate::abi::attention::Problem;
use crate::abi::attention::tiled::{Params, Shape};
use crate::gemm::mma::layout::{Layout, Reader};
use crate::number::Half;
use crate::ptx::float::{hidden, keep_rolled};
use crate::ptx::memory::{Words, dynamic_shared};
use crate::ptx::{mma, warp};
use load::Ring;

/// One lane's part of a strip of 16 rows.
#[derive(Clone, Copy)]
struct Strip<const SUMS: usize> {
    softmax: [Softmax; 2],
    values: [f32; SUMS],
}

/// Computes one block's share. A warp has `STRIPS` strips; of each, a lane has `SCORES` scores in a step, and `SUMS` results.
///
/// # Safety
/// The launch is as the variant's row says. `params` describes live memory, with head sizes that the tile holds.
#[inline(always)]
pub unsafe fn run<T: Half, S: Shape, const STRIPS: usize, const SCORES: usize, const SUMS: usize>(params: &Params) {
    // SAFETY: the caller's promise.
    unsafe {
        work::for_each(
            params,
            S::TILE.rows,
            #[inline(always)]
            |work| attend::<T, S, STRIPS, SCORES, SUMS>(params, work),
        )
    }
}

/// Takes one tile of queries through its keys.
#[inline(always)]
unsafe fn attend<T: Half, S: Shape, const STRIPS: usize, const SCORES: usize, const SUMS: usize>(
    params: &Params,
    work: &Work,
) {
    let (p, tile) = (&params.problem, S::TILE);
    // SAFETY: the work is within the problem. Each stage is read after the `next` that gives it, and before the one after.
    unsafe {
        let (warp, queries) = (warp::index(), warp::from_lane(dynamic_shared(), 0));
        let (warp_row, warp_column) = (warp % tile.warps[0], warp / tile.warps[0] % tile.warps[1]);
        let first_row = warp_row * 16 * STRIPS as u32;
        // Every row of the warp sees these keys, so steps within them need no mask.
        let (seen_from, seen_to) =
            (work.visible(p, first_row + 16 * STRIPS as u32 - 1).start, work.visible(p, first_row).end);

        let mut ring = Ring::<S>::start(params, work, queries);
        let mut strips = [Strip { softmax: [Softmax::EMPTY; 2], values: [0.0; SUMS] }; STRIPS];
        let mut key = work.keys.start;
        while key < work.keys.end {
            keep_rolled();
            let keys = ring.next(params, work, key, false);
            // Hidden, or every address that the readers make would be kept in a register from step to step.
            let q = Reader::new(layout(tile.rows, tile.width, true), 0, hidden(warp_row) * 16 * STRIPS as u32, 0, true);
            let k =
                Reader::new(layout(tile.keys, tile.width, true), 0, hidden(warp_column) * tile.warp_keys(), 0, false);
            let mut scores = [[0.0; SCORES]; STRIPS];
            for step in 0..tile.width / 16 {
                let (left, right) = (q.read(queries, step, STRIPS as u32), k.read(keys, step, SCORES as u32 / 8));
                for i in 0..STRIPS {
                    accumulate::<T>(&mut scores[i], left[i], &right);
                }
            }

            let first_key = key + warp_column * tile.warp_keys();
            if p.adjusts_scores() | (first_key < seen_from) | (first_key + tile.warp_keys() > seen_to) {
                mask::<T, STRIPS, SCORES>(p, work, first_row, first_key, &mut scores);
            }
            let mut weights = [[[0; 4]; 4]; STRIPS];
            for i in 0..STRIPS {
                let factors = fragments::raise(&mut strips[i].softmax, &scores[i], &p.scale);
                // The more keys have gone by, the seldomer a step raises a maximum.
                if warp::ballot(factors[0].min(factors[1]) < 1.0) != 0 {
                    fragments::shrink(&mut strips[i].values, factors);
                }
                fragments::weigh(&mut strips[i].softmax, &mut scores[i], &p.scale);
                for step in 0..SCORES / 8 {
                    weights[i][step] = fragments::operand::<T>(&scores[i], step);
                }
            }

            let values = ring.next(params, work, key, true);
            let v =
                Reader::new(layout(tile.width, tile.keys, false), 0, 0, hidden(warp_column) * tile.warp_keys(), false);
            for step in 0..SCORES / 8 {
                // The layout's permutation repeats every 64 columns.
                for run in 0..SUMS / 32 {
                    let right = v.read(values + 128 * run as u32, step as u32, 4);
                    for i in 0..STRIPS {
                        accumulate::<T>(&mut strips[i].values[32 * run..][..32], weights[i][step], &right);
                    }
                }
            }
            key += tile.keys;
        }
        ring.drain();

        for i in 0..STRIPS {
            fragments::total(&mut strips[i].softmax);
        }
        if tile.warps[1] == 1 || write::gather::<S, SUMS>(p, queries, warp, &mut strips[0]) {
            for i in 0..STRIPS {
                write::store::<T, SUMS>(params, work, first_row + 16 * i as u32, &strips[i]);
            }
        }
    }
}

/// The GEMM's arrangement of an operand in shared memory.
#[inline(always)]
fn layout(width: u32, depth: u32, along_k: bool) -> Layout {
    Layout { element_bytes: 2, width, depth, along_k }
}

/// Adds to a strip's `sums` the product of one square with a row of them.
#[inline(always)]
fn accumulate<T: Half>(sums: &mut [f32], left: Words, right: &[Words; 4]) {
    for j in 0..sums.len() / 4 {
        let (at, right) = (4 * j, [right[j / 2][j % 2 * 2], right[j / 2][j % 2 * 2 + 1]]);
        [sums[at], sums[at + 1], sums[at + 2], sums[at + 3]] =
            mma::multiply::<T>(left, right, [sums[at], sums[at + 1], sums[at + 2], sums[at + 3]]);
    }
}

/// Scales, biases and masks the warp's scores, which start at `first_row` of the tile and at `first_key`.
#[inline(always)]
unsafe fn mask<T: Half, const STRIPS: usize, const SCORES: usize>(
    p: &Problem,
    work: &Work,
    first_row: u32,
    first_key: u32,
    scores: &mut [[f32; SCORES]; STRIPS],
) {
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
