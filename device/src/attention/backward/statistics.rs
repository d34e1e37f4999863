//! Each query's −LSE and D = Σ dO·O − dLSE, and the gradient of the sinks, which follows from those alone.

use super::scores::Statistic;
use super::work::Work;
use crate::abi::DType;
use crate::abi::attention::backward::{
    HALF_TILE, HELPER_THREADS, LONE_THREADS, Params, STRIP, Side, TILE, statistic_offset,
};
use crate::attention::element;
use crate::number::{Bf16, F16, Half};
use crate::ptx::float::{exp2, fma_f32, keep_rolled};
use crate::ptx::memory::{Words, dynamic_shared, load_if, load_shared_word, store_if, store_shared_word};
use crate::ptx::{grid, warp};
use crate::tile::global::step;
use core::f32::consts::LOG2_E;
use cuda_std::thread;

/// The lanes that share a row.
const LANES: u32 = 8;
/// The rows of a thread.
const ROWS: usize = (HALF_TILE * LANES / HELPER_THREADS) as usize;

/// The address of the statistics of one `row` of a tile of queries.
#[inline(always)]
fn place(params: &Params, work: &Work, row: u32, which: Statistic) -> u64 {
    let strip = params.statistics_of(work.strip(params, Side::Queries) + row / STRIP);
    strip + u64::from(which.offset() + statistic_offset(row % STRIP))
}

/// Writes the statistics of half a tile of queries, even of those before token 0.
///
/// # Safety
/// `params` describes live memory, and there are two CTAs for each item of the queries' schedule.
#[inline(always)]
pub unsafe fn prepare(params: &Params) {
    grid::wait_for_previous();
    grid::release_next();
    let (p, thread, half) = (&params.problem, thread::thread_idx_x(), thread::block_idx_x() % 2);
    // SAFETY: the item exists, and the kernel ahead has ended.
    let work = unsafe { Work::find(params, Side::Queries, thread::block_idx_x() / 2) };
    if !work.has_any_of(TILE) {
        return;
    }
    let rows: [u32; ROWS] =
        core::array::from_fn(|i| half * HALF_TILE + i as u32 * HELPER_THREADS / LANES + thread / LANES);
    let (batch, tokens) = (work.batch(params, Side::Queries), rows.map(|row| work.first + row as i32));
    // SAFETY: only rows that exist are read, and one thread writes each row's statistics.
    unsafe {
        let read = |matrix: &crate::abi::Matrix, token: i32| {
            f32::from_bits(load_if((matrix.address != 0) & (token >= 0), matrix.at(batch, token as u32, 0), 4)[0])
        };
        let lses = tokens.map(|token| [read(&p.lse, token), read(&params.grad_lse, token)]);
        let sums = products(params, batch, tokens, thread % LANES);
        for i in 0..ROWS {
            let ([lse, grad_lse], sum) = (lses[i], warp::combine(sums[i], LANES, |a, b| a + b));
            let is_blind = (tokens[i] < 0) | (lse == f32::NEG_INFINITY);
            let values = if is_blind { [f32::NEG_INFINITY, 0.0] } else { [-lse * params.lse_factor, sum - grad_lse] };
            for which in [Statistic::Offset, Statistic::Delta] {
                let words = [values[which as usize].to_bits(), 0, 0, 0];
                store_if(thread.is_multiple_of(LANES), place(params, &work, rows[i], which), 4, words);
            }
        }
    }
}

/// One `lane`'s share of Σ dO·O, for each of these tokens that is not negative.
///
/// # Safety
/// `params` describes live memory, which has those tokens.
#[inline(always)]
unsafe fn products(params: &Params, batch: [u32; 2], tokens: [i32; ROWS], lane: u32) -> [f32; ROWS] {
    let (out, grad_out, dtype) = (&params.out, &params.inputs[0][1], params.problem.dtype);
    let starts =
        tokens.map(|token| [out.matrix.at(batch, token as u32, 0), grad_out.matrix.at(batch, token as u32, 0)]);
    let by_vectors = out.aligned & grad_out.aligned & (dtype != DType::F32);
    let (mut sums, mut column) = ([0.0; ROWS], if by_vectors { 8 * lane } else { lane });
    // SAFETY: only columns that exist are read, in rows that exist. An aligned row has whole vectors.
    unsafe {
        while by_vectors && column < out.columns {
            keep_rolled();
            let vector = |i: usize, of: usize| load_if(tokens[i] >= 0, starts[i][of] + u64::from(2 * column), 16);
            let vectors: [[Words; 2]; ROWS] = core::array::from_fn(|i| [vector(i, 0), vector(i, 1)]);
            for i in 0..ROWS {
                sums[i] +=
                    if dtype == DType::F16 { dot::<F16<false>>(vectors[i]) } else { dot::<Bf16<false>>(vectors[i]) };
            }
            column += 8 * LANES;
        }
        while column < out.columns {
            keep_rolled();
            for i in 0..ROWS {
                let one = element::load(dtype, tokens[i] >= 0, step(starts[i][0], column, out.matrix.col_stride));
                let other =
                    element::load(dtype, tokens[i] >= 0, step(starts[i][1], column, grad_out.matrix.col_stride));
                sums[i] = fma_f32(one, other, sums[i]);
            }
            column += LANES;
        }
    }
    sums
}

#[inline(always)]
fn dot<T: Half>([one, other]: [Words; 2]) -> f32 {
    let mut sum = 0.0;
    for i in 0..8 {
        sum = fma_f32(T::unpack(one, i).widen(), T::unpack(other, i).widen(), sum);
    }
    sum
}

/// Writes the gradient of one head's sink: −Σ exp(sink − LSE)·D over all its queries.
///
/// # Safety
/// `params` describes live memory, with sinks and their gradient. Its schedule of queries has one section of all
/// planes. There is a CTA for each head, with a word of shared memory for each warp.
#[inline(always)]
pub unsafe fn sum_sinks(params: &Params) {
    grid::wait_for_previous();
    grid::release_next();
    let (p, thread, head) = (&params.problem, thread::thread_idx_x(), thread::block_idx_x());
    let (schedule, to_base_2) = (&params.schedules[Side::Queries as usize], LOG2_E / params.lse_factor);
    // SAFETY: the sinks have this head, each item is in the schedule, and its statistics are ready. A barrier parts the
    // writes of shared memory from the reads.
    unsafe {
        let sink = element::load(p.sink_dtype, true, p.sinks.at([head, 0], 0, 0)) * params.lse_factor;
        let (mut sum, mut tile) = (0.0, thread / TILE);
        while tile < schedule.heads.divide(schedule.items).0 {
            keep_rolled();
            let work = Work::find(params, Side::Queries, tile * schedule.heads.get() + head);
            let read = |which| load_if(work.has_any_of(TILE), place(params, &work, thread % TILE, which), 4)[0];
            let (offset, delta) = (f32::from_bits(read(Statistic::Offset)), f32::from_bits(read(Statistic::Delta)));
            if work.has_any_of(TILE) {
                sum = fma_f32(exp2((sink + offset) * to_base_2), -delta, sum);
            }
            tile += LONE_THREADS / TILE;
        }
        let sum = warp::combine(sum, 32, |a, b| a + b);
        if warp::lane() == 0 {
            store_shared_word(dynamic_shared() + thread / 32 * 4, sum.to_bits());
        }
        thread::sync_threads();
        let sum =
            warp::combine(f32::from_bits(load_shared_word(dynamic_shared() + 4 * warp::lane())), 32, |a, b| a + b);
        element::store(params.grad_sinks_dtype, thread == 0, params.grad_sinks.at([head, 0], 0, 0), sum);
    }
}
