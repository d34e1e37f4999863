//! Masks and softmax on scores as tensor cores leave them, whether `mma.sync` or `wgmma`.
//!
//! A warp holds a strip of 16 rows. Element `4·j + 2·h + e` of a lane's slice is at row `lane / 4 + 8·h` and column
//! `8·j + 2·(lane % 4) + e`. So a lane has two rows, and shares each with three others.

use super::softmax::Softmax;
use crate::abi::attention::{Scale, Span};
use crate::number::Half;
use crate::ptx::float::{exp2, fma_f32, opaque};
use crate::ptx::memory::Words;
use crate::ptx::warp;

/// Up to this, the product of a row's maximum and the scale may be rounded: that moves a weight by under 0.3%, which is
/// no more than the rounding of such a score does.
pub const LARGEST_FUSED: f32 = 65536.0;

/// Which of a lane's two rows holds element `i`.
#[inline(always)]
pub fn row_of(i: usize) -> usize {
    i / 2 % 2
}

/// How far element `i` is to the right of the lane's first.
#[inline(always)]
pub fn column_of(i: usize) -> u32 {
    (i / 4 * 8 + i % 2) as u32
}

/// The column of the lane's first element.
#[inline(always)]
pub fn first_column() -> u32 {
    warp::lane_here() % 4 * 2
}

/// Hides the keys outside the span that each row `sees`. The strip starts at `first_key`, which may be negative.
///
/// A row has at most 32 scores in a lane. With a bit for each, one instruction sets up seven predicates.
#[inline(always)]
pub fn hide(scores: &mut [f32], first_key: i32, sees: [Span; 2]) {
    let first = first_key + first_column() as i32;
    let before = |key: u32| {
        let columns = (key as i32 - first).clamp(0, 128) as u32;
        ((1u64 << (columns / 8 * 2 + (columns % 8).min(2))) - 1) as u32
    };
    let seen =
        [opaque(before(sees[0].end) ^ before(sees[0].start)), opaque(before(sees[1].end) ^ before(sees[1].start))];
    for row in 0..2 {
        for bit in 0..scores.len() / 2 {
            if seen[row] & 1 << bit == 0 {
                scores[bit / 2 * 4 + 2 * row + bit % 2] = f32::NEG_INFINITY;
            }
        }
    }
}

/// The greatest of this lane's scores in each row.
#[inline(always)]
pub fn greatest(scores: &[f32]) -> [f32; 2] {
    let mut max = [scores[0], scores[2]];
    for i in 0..scores.len() {
        max[row_of(i)] = max[row_of(i)].max(scores[i]);
    }
    max
}

/// Raises both rows to the greatest of their lanes' `max`. Returns the factors for [`shrink`]. The whole warp calls it.
#[inline(always)]
pub fn raise(rows: &mut [Softmax; 2], max: [f32; 2], scale: &Scale) -> [f32; 2] {
    [rows[0].raise(warp::combine(max[0], 4, f32::max), scale), rows[1].raise(warp::combine(max[1], 4, f32::max), scale)]
}

/// What [`weigh`] adds to each row's scaled scores, after [`raise`]. The whole warp calls it.
///
/// One fused instruction both scales a score and takes the maximum from it. If that is too large to be rounded, it is
/// taken from the `scores` here instead.
#[inline(always)]
pub fn offsets(rows: &[Softmax; 2], scores: &mut [f32], scale: &Scale) -> [f32; 2] {
    let offsets = [-rows[0].base() * scale.exponent, -rows[1].base() * scale.exponent];
    if warp::ballot(offsets[0].abs().max(offsets[1].abs()) > LARGEST_FUSED) == 0 {
        return offsets;
    }
    for i in 0..scores.len() {
        scores[i] -= rows[row_of(i)].base();
    }
    [0.0; 2]
}

/// Turns scores into weights, and adds them to the sums.
#[inline(always)]
pub fn weigh(rows: &mut [Softmax; 2], scores: &mut [f32], scale: &Scale, offsets: [f32; 2]) {
    for i in 0..scores.len() {
        scores[i] = exp2(fma_f32(scores[i], scale.exponent, offsets[row_of(i)]));
        rows[row_of(i)].sum += scores[i];
    }
}

/// Multiplies each row by its factor.
#[inline(always)]
pub fn shrink(values: &mut [f32], factors: [f32; 2]) {
    for i in 0..values.len() {
        values[i] *= factors[row_of(i)];
    }
}

/// The weights of 16 keys, `step` such runs into the strip, as the left operand of the next product. They are already
/// in the right lanes.
#[inline(always)]
pub fn operand<T: Half>(weights: &[f32], step: usize) -> Words {
    T::pack(&weights[8 * step..][..8])
}

/// Makes each row's sum whole, after the last key. The whole warp calls it.
#[inline(always)]
pub fn total(rows: &mut [Softmax; 2]) {
    for h in 0..2 {
        rows[h].sum = warp::combine(rows[h].sum, 4, |a, b| a + b);
    }
}
