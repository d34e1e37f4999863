//! From the warps' sums to global memory.

use super::Strip;
use crate::abi::attention::Problem;
use crate::abi::attention::tiled::{Params, Shape};
use crate::attention::fragments::{first_column, row_of};
use crate::attention::softmax::Softmax;
use crate::attention::work::Work;
use crate::number::{Number, Real};
use crate::ptx::float::opaque_address;
use crate::ptx::memory::{load_shared, store_if, store_shared};
use crate::ptx::warp;
use crate::tile::global::step;
use cuda_std::thread;

/// Merges the strips of warps that shared out the keys, in order. Each ends with its share of the columns, in the first of
/// its values.
///
/// # Safety
/// The whole CTA calls it, with no copy in flight to the shared memory at `room`. The sums of weights are whole.
#[inline(always)]
pub unsafe fn gather<S: Shape, const SUMS: usize>(p: &Problem, room: u32, warp: u32, strip: &mut Strip<SUMS>) {
    let at = |warp: u32, vector: u32| room + 512 * (warp * (1 + SUMS as u32 / 4) + vector) + 16 * warp::lane();
    let ([top, bottom], share) = (strip.softmax, SUMS as u32 / 4 / S::TILE.warps[1]);
    thread::sync_threads();
    // SAFETY: the barrier ended all reads, and these places are this thread's.
    unsafe {
        store_shared(at(warp, 0), f32::pack(&[top.max, top.sum, bottom.max, bottom.sum]));
        for j in 0..SUMS / 4 {
            store_shared(at(warp, 1 + j as u32), f32::pack(&strip.values[4 * j..][..4]));
        }
    }
    thread::sync_threads();
    *strip = Strip { softmax: [Softmax::EMPTY; 2], values: [0.0; SUMS] };
    for other in 0..S::TILE.warps[1] {
        // SAFETY: every warp wrote it before the barrier.
        let read = |vector: u32| unsafe { load_shared(at(other, vector)) };
        let summary = read(0);
        let theirs = |h: usize| Softmax { max: f32::unpack(summary, 2 * h), sum: f32::unpack(summary, 2 * h + 1) };
        let factors = [strip.softmax[0].absorb(theirs(0), &p.scale), strip.softmax[1].absorb(theirs(1), &p.scale)];
        for j in 0..share as usize {
            let words = read(1 + warp * share + j as u32);
            for i in 0..4 {
                let [ours, theirs] = factors[row_of(i)];
                strip.values[4 * j + i] = f32::unpack(words, i).fma(theirs, strip.values[4 * j + i] * ours);
            }
        }
    }
}

/// Stores the first `count` values of a strip, which starts at `first_row` of the tile and at `column`.
///
/// # Safety
/// `params` describes live memory, and those columns of the strip are this warp's alone. Its sums of weights are whole.
#[inline(always)]
pub unsafe fn store<T: Number<Sum = f32>, const SUMS: usize>(
    params: &Params,
    work: &Work,
    [first_row, column]: [u32; 2],
    strip: &Strip<SUMS>,
    count: usize,
) {
    for h in 0..2 {
        if !work.has_row(&params.problem, first_row + 8 * h as u32) {
            return;
        }
        let (row, first) = (first_row + warp::lane_here() / 4 + 8 * h as u32, column + first_column());
        // SAFETY: the outlet is live, the strip is this warp's alone, and one lane of each row leads. Only columns that
        // exist are stored; aligned pairs exist whole, or have room.
        unsafe {
            let outlet = work.finish(params, row, &strip.softmax[h], first == 0);
            let value = |j: usize, e: usize| strip.values[4 * j + 2 * h + e] * outlet.factor;
            let exists = |j: usize, e: usize| first + ((8 * j + e) as u32) < outlet.columns;
            let start = step(outlet.address, first, outlet.stride);
            if work.is_partial() {
                for j in 0..count / 4 {
                    store_if(exists(j, 0), start + 32 * j as u64, 8, f32::pack(&[value(j, 0), value(j, 1)]));
                }
            } else if params.aligned[3] {
                for j in 0..count / 4 {
                    store_if(
                        exists(j, 0),
                        start + (8 * j * T::BYTES) as u64,
                        2 * T::BYTES,
                        T::pack(&[value(j, 0), value(j, 1)]),
                    );
                }
            } else {
                let mut address = start;
                for i in 0..count / 2 {
                    let (j, e) = (i / 2, i % 2);
                    store_if(exists(j, e), address, T::BYTES, T::pack(&[value(j, e)]));
                    address = opaque_address(step(address, if e == 0 { 1 } else { 7 }, outlet.stride));
                }
            }
        }
    }
}
