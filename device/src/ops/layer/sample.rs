//! Choosing a column of a row of logits: the largest, or one drawn from their softmax.
//!
//! Both are one search. Once each logit has had Gumbel noise added, times the temperature, the chance that it is the
//! largest is its share of the softmax. The noise is a hash of the seed, the row's counter, the row and the column.
//!
//! Several CTAs share a long row. Each leaves its best candidate, and the one that comes last compares them.

use super::{Access, Row, Single, Stored, Vector};
use crate::abi::DType;
use crate::abi::ops::{SAMPLE_SHAPE, Sample};
use crate::number::Real;
use crate::ops::group::Group;
use crate::ops::indexed::load_integer;
use crate::ptx::memory::{load_from_l2, store_if, take_turn};
use crate::ptx::{float, warp};
use core::f32::consts::LN_2;
use cuda_std::thread;

const COUNTER: usize = 0;
const NUMBER: usize = 1;
const OUT: usize = 2;
const LOGITS: usize = 3;

#[inline(always)]
pub unsafe fn sample<T: Stored>(params: &Sample) {
    let (index, segment) = params.segments.divide(thread::block_idx_x());
    let (row, segments) = (Row::new(&params.rows, index), params.segments.get());
    let first = segment * params.segment_length;
    let (part, vector_length) = (row.up_to(first + params.segment_length), params.rows.vector_length);

    // SAFETY: segments start on whole vectors, and the whole CTA combines once. Every thread has read the counter
    // before that barrier, and every CTA has left its candidate before its turn, so the last to take one may read those
    // and write the counter.
    unsafe {
        let counter = load_integer(params.counter_dtype, row.has(COUNTER), row.starts[COUNTER]);
        let key = mix(mix(mix(params.seed, 0), counter), row.starts[NUMBER]);
        let in_vectors = search::<Vector<T>>(&part.up_to(vector_length), first, params.temperature, key);
        let in_rest = search::<Single<T>>(&part, first.max(vector_length), params.temperature, key);
        let mut best = best_of(Group::new(SAMPLE_SHAPE.threads.ilog2()), in_vectors.max(in_rest));
        if thread::thread_idx_x() >= 32 {
            return;
        }

        let leads = warp::lane() == 0;
        if segments > 1 {
            let slot = |segment: u32| params.candidates + u64::from(index * segments + segment) * 16;
            store_if(leads, slot(segment), 16, [best as u32, (best >> 32) as u32, 0, 0]);
            let turn = if leads { take_turn(params.turns + u64::from(index) * 4, segments - 1) } else { 0 };
            warp::sync();
            if warp::from_lane(turn, 0) != segments - 1 {
                return;
            }
            let mut other = warp::lane();
            while other < segments {
                let [low, high, ..] = load_from_l2(slot(other));
                (best, other) = (best.max(u64::from(high) << 32 | u64::from(low)), other + 32);
            }
            best = best_of(Group::new(5), best);
        }
        store_integer(params.out_dtype, leads, row.starts[OUT], u64::from(!(best as u32)));
        store_integer(params.counter_dtype, leads & row.has(COUNTER), row.starts[COUNTER], counter.wrapping_add(1));
    }
}

/// This thread's best candidate from `first` on, or 0 if it has none.
///
/// # Safety
/// From `first` on, the row is whole `A`s.
#[inline(always)]
unsafe fn search<A: Access>(row: &Row<4>, first: u32, temperature: f32, key: u64) -> u64 {
    let (mut column, mut best) = (first + thread::thread_idx_x() * A::WIDTH as u32, 0);
    while column < row.end {
        float::keep_rolled();
        // SAFETY: an `A` starts at this column.
        let words = unsafe { row.load::<A>(true, LOGITS, column) };
        let mut noise = [0.0; 8];
        if temperature > 0.0 {
            for lane in 0..A::WIDTH {
                noise[lane] = gumbel((mix(key, u64::from(column + lane as u32)) >> 32) as u32);
            }
        }
        for lane in 0..A::WIDTH {
            best = candidate(noise[lane].fma(temperature, A::widen(words, lane)), column + lane as u32).max(best);
        }
        column += SAMPLE_SHAPE.threads * A::WIDTH as u32;
    }
    best
}

/// A number that is greater for a greater score, and among equal scores for an earlier column. NaN is the greatest.
/// The score is not −0.
#[inline(always)]
fn candidate(score: f32, column: u32) -> u64 {
    let bits = score.to_bits();
    let rank = if score.is_nan() { u32::MAX } else { bits ^ ((bits as i32 >> 31) as u32 | 1 << 31) };
    u64::from(rank) << 32 | u64::from(!column)
}

/// # Safety
/// As for [`Group::combine`], in round 0. The f64 only carries the bits.
#[inline(always)]
unsafe fn best_of(group: Group, candidate: u64) -> u64 {
    // SAFETY: all threads that the group's barrier involves are here, and use this round once.
    unsafe { group.combine(0, f64::from_bits(candidate), |a, b| f64::from_bits(a.to_bits().max(b.to_bits()))) }
        .to_bits()
}

/// Number `index` of the SplitMix64 sequence that starts from `key`.
#[inline(always)]
fn mix(key: u64, index: u64) -> u64 {
    let bits = key.wrapping_add(index.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

/// `−ln(−ln(1 − v))`, for v uniform between 0 and 1. The draws that win have a tiny v, where the GPU's logarithm has
/// few good bits, so a series gives the inner one there.
#[inline(always)]
fn gumbel(bits: u32) -> f32 {
    const STEP: f32 = 1.0 / (1u64 << 32) as f32;
    let v = (bits as f32).fma(STEP, STEP / 2.0).min(1.0 - f32::EPSILON / 2.0);
    let series = v * v.fma(v.fma(v.fma(0.25, 1.0 / 3.0), 0.5), 1.0);
    -LN_2 * float::log2(if v < 1.0 / 32.0 { series } else { -LN_2 * float::log2(1.0 - v) })
}

/// # Safety
/// If `on`, the address is that of an integer of 32 or 64 bits, as `dtype` says, which is this thread's to write.
#[inline(always)]
unsafe fn store_integer(dtype: DType, on: bool, address: u64, value: u64) {
    let (is_wide, words) = (matches!(dtype, DType::I64 | DType::U64), [value as u32, (value >> 32) as u32, 0, 0]);
    // SAFETY: it is written with the width of its type.
    unsafe {
        store_if(on & is_wide, address, 8, words);
        store_if(on & !is_wide, address, 4, words);
    }
}
