//! Joins the partial results of a tile's pieces, in their own order.
//!
//! Here there are many rows with few partial results each, so a thread goes through all of them for four columns. In
//! decoding it is the other way round, which is [`merge`](crate::attention::merge)'s case.

use crate::abi::attention::hopper::{JOIN_THREADS, Join};
use crate::attention::element;
use crate::attention::softmax::Softmax;
use crate::attention::work::Query;
use crate::number::{Number, Real};
use crate::ptx::float::{hidden, keep_rolled};
use crate::ptx::grid;
use crate::ptx::memory::load_if;
use cuda_std::thread;

/// Partial results whose loads are in flight together.
const BATCH: usize = 6;

/// The whole kernel.
///
/// # Safety
/// The launch is as [`Join`] says, and follows that of a Hopper kernel with the same problem and pieces.
#[inline(always)]
pub unsafe fn run(join: &Join) {
    let (p, pieces) = (&join.problem, &join.pieces);
    let (row, vector) = pieces.vectors.divide(thread::block_idx_x() * JOIN_THREADS + thread::thread_idx_x());
    let (rest, token) = join.queries.divide(row);
    let (sequence, head) = join.heads.divide(rest);
    grid::wait_for_previous();
    grid::release_next();
    if sequence >= p.sequences {
        return;
    }

    let (mut softmax, mut values) = (Softmax::EMPTY, [0.0f32; 4]);
    for batch in 0..pieces.count.get().div_ceil(BATCH as u32) {
        keep_rolled();
        let (first, mut loaded) = (hidden(batch) * BATCH as u32, [[[0; 4]; 2]; BATCH]);
        let exists = |i: usize| first + (i as u32) < pieces.count.get();
        for i in 0..BATCH {
            let address = pieces.at(row, first + i as u32);
            let own = address + u64::from(16 + 16 * vector);
            // SAFETY: each piece wrote its partial result for this row.
            loaded[i] = unsafe { [load_if(exists(i), address, 8), load_if(exists(i), own, 16)] };
        }
        for i in 0..BATCH {
            let [summary, theirs] = loaded[i];
            let max = if exists(i) { f32::unpack(summary, 0) } else { f32::NEG_INFINITY };
            let factors = softmax.absorb(Softmax { max, sum: f32::unpack(summary, 1) }, &p.scale);
            for e in 0..4 {
                values[e] = f32::unpack(theirs, e).fma(factors[1], values[e] * factors[0]);
            }
        }
    }

    let query = Query { sequence, head, token };
    // SAFETY: the row exists, and these columns of it are this thread's.
    unsafe {
        let factor = query.conclude(p, &softmax, vector == 0);
        for e in 0..4 {
            let column = 4 * vector + e as u32;
            element::store(p.dtype, column < p.value_size, query.at(&p.out, column), values[e] * factor);
        }
    }
}
