//! One token times weights with two levels of scales.
//!
//! A single token leaves seven of the tensor cores' eight columns idle. Here each span of k takes a column of its own,
//! and is zero in the others. A lane then holds the sums of only a quarter of the spans, and works out only their
//! scales.

use crate::abi::weights::{BLOCK, FORMATS, Params, Scaling};
use crate::gemm::weights::record::{Piece, ones};
use crate::number::Half;
use crate::ptx::bits::select;
use crate::ptx::float::fma_f32;
use crate::ptx::{mma, warp};

/// Whether a format gains by this. It must have one zero point, as every lane still decodes every span.
pub const fn suits(format: usize) -> bool {
    matches!(FORMATS[format].scaling, Scaling::TwoLevel)
}

/// As [`multiply_records`](super::multiply_records), but the four lanes of a channel each get a share of its sum.
///
/// # Safety
/// As for that. Every `row` is the token's.
#[inline(always)]
pub unsafe fn multiply<T: Half, const F: usize>(
    p: &Params,
    records: [u32; 2],
    row: impl Fn(u32, u32) -> u32,
    sums: &mut [f32],
) {
    let (lane, spans) = (warp::lane(), const { BLOCK / FORMATS[F].span });
    // SAFETY: the records have landed.
    let mut pieces = unsafe { [Piece::<T, F>::load(records[0], 0, lane), Piece::load(records[1], 0, lane)] };
    let (mut parts, mut totals, mut activations) = ([[0.0; 4]; 2], [0.0; 4], [0; 4]);
    let own = |side: usize, index: u32| pieces[side].factors(lane % 4 * (spans / 4) + index % (spans / 4), &p.packing);
    let factors = [[own(0, 0), own(0, 1)], [own(1, 0), own(1, 1)]];
    let minus_zero = factors[0][0][0].minus_zero::<T>();
    for step in 0..BLOCK / 16 {
        if step == 4 {
            // SAFETY: a record has two halves.
            pieces = unsafe { [pieces[0].sibling(1), pieces[1].sibling(1)] };
        }
        if step % 2 == 0 {
            // SAFETY: the lanes name the token's next 32 k.
            activations = unsafe { mma::load_matrices(row(step / 4, step / 2 % 2), false) };
        }
        let (is_own, first) = (lane / 4 == step - step % (8 / spans), 2 * step as usize % 4);
        let right = [select(is_own, activations[first], 0), select(is_own, activations[first + 1], 0)];
        for side in 0..2 {
            parts[side] = mma::multiply::<T>(pieces[side].decode(step % 4, [minus_zero; 2]), right, parts[side]);
        }
        if const { FORMATS[F].takes_offsets() } {
            totals = mma::multiply::<T>([const { ones::<T>() }; 4], right, totals);
        }
    }
    for i in 0..4 {
        let (side, channel) = (i / 2, i % 2);
        for column in 0..spans as usize / 4 {
            let own = &factors[side][column][channel];
            sums[2 * i] = fma_f32(parts[side][2 * channel + column], own.scale, sums[2 * i]);
            if const { FORMATS[F].takes_offsets() } {
                sums[2 * i] = fma_f32(totals[column], own.offset, sums[2 * i]);
            }
        }
    }
}

/// Adds up each channel's shares.
#[inline(always)]
pub fn add_shares(sums: &mut [f32]) {
    for i in 0..4 {
        sums[2 * i] = warp::combine(sums[2 * i], 4, |a, b| a + b);
    }
}
