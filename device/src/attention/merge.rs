//! Merges the partial results that splits left for each row, in their own order, so the bits do not depend on which CTA
//! ended first.

use super::element;
use super::softmax::Softmax;
use super::splits::{Splits, divide, slot};
use super::work::{Query, partial};
use crate::abi::attention::tiled::Params;
use crate::number::{Number, Real};
use crate::ptx::float::keep_rolled;
use crate::ptx::grid;
use crate::ptx::memory::load_if;
use cuda_std::thread;

/// Partial results whose loads are in flight together.
const BATCH: usize = 16;

/// Merges one row.
///
/// # Safety
/// The launch is as its row says, and follows one of a tiled kernel with the same `params`.
#[inline(always)]
pub unsafe fn run(params: &Params) {
    let (p, column) = (&params.problem, 2 * thread::thread_idx_x());
    let (rest, row) = divide(thread::block_idx_x(), p.rows());
    let (sequence, kv_head) = p.kv_heads.divide(rest);
    grid::wait_for_previous();
    grid::release_next();
    // SAFETY: the tiled kernel has ended, and had the same live parameters, with splits.
    let splits = unsafe { Splits::new(params) };
    let grains = splits.grains_of(sequence);
    let start = splits.start_of(sequence) + kv_head * grains;
    let first_split = divide(start, splits.grains).0;
    let partials = divide(start + grains - 1, splits.grains).0 + 1 - first_split;
    // A head that one CTA had to itself is in the output already.
    if partials == 1 {
        return;
    }

    let (mut softmax, mut values) = (Softmax::EMPTY, [0.0f32; 2]);
    for batch in 0..partials.div_ceil(BATCH as u32) {
        keep_rolled();
        let first = batch * BATCH as u32;
        let mut loaded = [[[0; 4]; 2]; BATCH];
        for i in 0..BATCH {
            let index = first + i as u32;
            let (exists, address) = (index < partials, partial(params, slot(first_split + index, index != 0), row));
            let own = address + u64::from(8 + 4 * column);
            // SAFETY: each split wrote its partial result, which has an even number of columns.
            loaded[i] = unsafe { [load_if(exists, address, 8), load_if(exists & (column < p.value_size), own, 8)] };
        }
        for i in 0..BATCH {
            let [summary, theirs] = loaded[i];
            let max = if first + (i as u32) < partials { f32::unpack(summary, 0) } else { f32::NEG_INFINITY };
            let factors = softmax.absorb(Softmax { max, sum: f32::unpack(summary, 1) }, &p.scale);
            for e in 0..2 {
                values[e] = f32::unpack(theirs, e).fma(factors[1], values[e] * factors[0]);
            }
        }
    }

    let query = Query::grouped(p, sequence, kv_head, row);
    // SAFETY: the row is this CTA's, and the columns this thread's.
    unsafe {
        let factor = query.conclude(p, &softmax, column == 0);
        for e in 0..2 {
            let (column, value) = (column + e as u32, values[e] * factor);
            element::store(p.dtype, column < p.value_size, query.at(&p.out, column), value);
        }
    }
}
