//! Weights with two levels of scales and of offsets, such as Q4_K.
//!
//! A channel's offset multiplies the sum of a group's activations. With a group for every 32 k, doing that for each
//! channel and token would take as many instructions as the scales do. But it is a small product itself, of 16 channels
//! by a record's four groups by 8 tokens, so the tensor cores do it, in tf32. The offsets' multiples are bytes and fit
//! exactly, and each sum goes in as a high and a low part. Only the kernel with the TMA has the registers for it.

use crate::abi::weights::{FORMATS, Params, Scaling};
use crate::gemm::weights::record::{MINUS_ZEROS, Piece, ones};
use crate::number::Half;
use crate::ptx::bits::select;
use crate::ptx::float::{fma_f32, hidden};
use crate::ptx::{mma, warp};

/// The bits of an f32 that tf32 has.
const TF32_BITS: u32 = 0xffff_e000;

/// Whether a format is of this kind.
pub const fn suits(format: usize) -> bool {
    matches!(FORMATS[format].scaling, Scaling::TwoLevel) && FORMATS[format].takes_offsets()
}

/// Does the work of [`multiply_records`](super::multiply_records).
///
/// # Safety
/// The whole warp calls it, and the records and the activations have landed.
#[inline(always)]
pub unsafe fn multiply<T: Half, const F: usize>(
    p: &Params,
    records: [u32; 2],
    row: impl Fn(usize, u32, u32) -> u32,
    sums: &mut [f32],
) {
    let (lane, eights, mut totals) = (warp::lane(), sums.len() / 8, [[0.0; 4]; 4]);
    // SAFETY: the records have landed.
    let firsts = unsafe { [Piece::<T, F>::load(records[0], 0, lane), Piece::load(records[1], 0, lane)] };
    for half in 0..2 {
        // Never taken. Without a branch here, ptxas holds all the activations at once, and runs out of registers.
        if half == 1 && hidden(p.packing.record_bytes) == 0 {
            return;
        }
        // SAFETY: a record has two halves.
        let mut pieces = unsafe { [firsts[0].sibling(half), firsts[1].sibling(half)] };
        for span in 0..2 {
            let mut codes = [[[0; 4]; 2]; 2];
            for i in 0..4 {
                codes[i % 2][i / 2] = pieces[i % 2].decode(2 * span + i as u32 / 2, [MINUS_ZEROS; 2]);
            }
            let factors = [pieces[0].factors(span, &p.packing), pieces[1].factors(span, &p.packing)];
            let picks = select(lane / 8 == 2 * half + span, const { ones::<T>() }, 0);
            for eight in 0..eights {
                // SAFETY: the lanes name 8 tokens' next 32 k.
                let activations @ [a, b, c, d] = unsafe { mma::load_matrices(row(eight, half, span), false) };
                for side in 0..2 {
                    let [first, second] = codes[side];
                    let part = mma::multiply::<T>(second, [c, d], mma::multiply::<T>(first, [a, b], [0.0; 4]));
                    add_scaled(sums, side * eights + eight, part, [factors[side][0].scale, factors[side][1].scale]);
                }
                // As a first operand, the same registers have half of each token's k in the upper rows and half below.
                // Each group adds them up in two columns of its own.
                totals[eight] = mma::multiply::<T>(activations, [picks; 2], totals[eight]);
            }
        }
    }
    for side in 0..2 {
        let [first, second] = firsts[side].offsets(lane % 4);
        let multiples = [first.1.to_bits(), second.1.to_bits(), first.1.to_bits(), second.1.to_bits()];
        for eight in 0..eights {
            // The sum of token `lane / 4` over group `lane % 4`, which is how a second operand lies.
            let total = totals[eight][0] + totals[eight][2];
            let high = total.to_bits() & TF32_BITS;
            let part = mma::multiply_tf32(multiples, [high, (total - f32::from_bits(high)).to_bits()], [0.0; 4]);
            add_scaled(sums, side * eights + eight, part, [first.0, second.0]);
        }
    }
}

/// Adds a `part` to one `fragment` of the sums, with a factor for each of its two channels.
#[inline(always)]
fn add_scaled(sums: &mut [f32], fragment: usize, part: [f32; 4], factors: [f32; 2]) {
    for i in 0..4 {
        sums[4 * fragment + i] = fma_f32(part[i], factors[i / 2], sums[4 * fragment + i]);
    }
}
