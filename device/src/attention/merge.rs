//! Merges the partial results that splits left for each row, in their own order, so the bits do not depend on which CTA
//! ended first.

use super::element;
use super::softmax::Softmax;
use super::splits::{Splits, divide, slot};
use super::work::{Query, partial};
use crate::abi::attention::tiled::{MERGE_COLUMNS, Params};
use crate::number::{Number, Real};
use crate::ptx::float::{hidden, keep_rolled, opaque_address};
use crate::ptx::memory::load_if;
use crate::ptx::{grid, warp};
use cuda_std::thread;

/// Partial results whose loads are in flight together: enough that one round trip to L2 serves a long sequence.
const BATCH: usize = 64;
/// Those that do not exist are skipped in runs of this many.
const RUN: usize = 8;

/// The first split that has keys of a head, and how many do.
///
/// # Safety
/// The whole warp calls it. `params` describes live memory, and has splits.
#[inline(always)]
unsafe fn splits_of(params: &Params, sequence: u32, kv_head: u32) -> (u32, u32) {
    let (p, per_head) = (&params.problem, params.splits_per_head.get());
    if !params.cuts_across_heads() {
        return ((sequence * p.kv_heads.get() + kv_head) * per_head, per_head);
    }
    if p.lengths.address != 0 {
        grid::wait_for_previous();
    }
    // SAFETY: the parameters are live and have splits, and any lengths are ready.
    let splits = unsafe { Splits::new(params) };
    let grains = splits.grains_of(sequence);
    let start = splits.start_of(sequence) + kv_head * grains;
    let first = divide(start, splits.grains).0;
    (first, divide(start + grains - 1, splits.grains).0 + 1 - first)
}

/// Merges some columns of one row.
///
/// # Safety
/// The launch is as its row says, and follows one of a tiled kernel with the same `params`.
#[inline(always)]
pub unsafe fn run(params: &Params) {
    let (p, column) = (&params.problem, thread::block_idx_y() * MERGE_COLUMNS + thread::thread_idx_x());
    let (rest, row) = divide(thread::block_idx_x(), p.rows());
    let (sequence, kv_head) = p.kv_heads.divide(rest);
    // The tiled kernel lets this one start only once it runs itself, so the next may have all that time to set up.
    grid::release_next();
    // SAFETY: the whole warp is here, and the tiled kernel had the same live parameters, with splits.
    let (first_split, partials) = unsafe { splits_of(params, sequence, kv_head) };
    let (first_address, stride) =
        (partial(params, slot(first_split, true), row), partial(params, 2, 0) - params.partials);
    let address = |index: u32| first_address + if index == 0 { stride / 2 } else { u64::from(index) * stride };
    grid::wait_for_previous_after(partials ^ first_address as u32);
    // A head that one CTA had to itself is in the output already.
    if partials == 1 {
        return;
    }

    // Each lane weighs two partial results of a batch for the whole warp.
    let (mut softmax, mut value) = (Softmax::EMPTY, 0.0f32);
    for batch in 0..partials.div_ceil(BATCH as u32) {
        keep_rolled();
        let (first, mut own, mut values) = (hidden(batch) * BATCH as u32, [Softmax::EMPTY; 2], [0.0; BATCH]);
        let left = warp::from_lane(partials - first, 0);
        let has_run = |run: usize| ((run * RUN) as u32) < left;
        // SAFETY: each split wrote its partial result, and only those that exist are read.
        unsafe {
            let indices = [first + warp::lane(), first + 32 + warp::lane()];
            let summaries = [0, 1].map(|half| load_if(indices[half] < partials, address(indices[half]), 8));
            let count = hidden(if column < p.value_size { left } else { 0 });
            let (offset, mut next) = (u64::from(8 + 4 * column), first_address + u64::from(first) * stride);
            values[0] = f32::unpack(load_if(count != 0, address(first) + offset, 4), 0);
            next += offset;
            for run in 0..BATCH / RUN {
                if has_run(run) {
                    for i in (run * RUN).max(1)..(run + 1) * RUN {
                        next = opaque_address(next + stride);
                        values[i] = f32::unpack(load_if((i as u32) < count, next, 4), 0);
                    }
                }
            }
            for half in 0..2 {
                if indices[half] < partials {
                    own[half] = Softmax { max: f32::unpack(summaries[half], 0), sum: f32::unpack(summaries[half], 1) };
                }
            }
        }
        value *= softmax.raise(warp::combine(own[0].max.max(own[1].max), 32, f32::max), &p.scale);
        let weights = [softmax.weight(own[0].max, &p.scale), softmax.weight(own[1].max, &p.scale)];
        softmax.sum += own[0].sum * weights[0] + own[1].sum * weights[1];
        for run in 0..BATCH / RUN {
            if has_run(run) {
                for i in run * RUN..(run + 1) * RUN {
                    value =
                        values[i].fma(f32::from_bits(warp::from_lane(weights[i / 32].to_bits(), i as u32 % 32)), value);
                }
            }
        }
    }
    softmax.sum = warp::combine(softmax.sum, 32, |a, b| a + b);

    let query = Query::grouped(p, sequence, kv_head, row);
    // SAFETY: the row exists, and the column is this thread's.
    unsafe {
        let factor = query.conclude(p, &softmax, column == 0);
        element::store(p.dtype, column < p.value_size, query.at(&p.out, column), value * factor);
    }
}
