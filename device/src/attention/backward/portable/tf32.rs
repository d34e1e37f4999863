//! The products in f32, each as three in TF32. As in the [forward pass](crate::attention::mma), tensor cores sum only
//! short runs, which CUDA cores then add up with rounding.

use super::mma::{Buffer, Element};
use super::write;
use crate::abi::attention::backward::Params;
use crate::attention::backward::output::Gradient;
use crate::attention::mma::tf32::{accumulate, add};
use crate::attention::softmax::exact_tanh;
use crate::ptx::float::keep_rolled;
use crate::ptx::memory::{Words, load_shared_word};
use crate::ptx::warp;

/// The columns in 128 bytes, after which the permutation of shared memory repeats.
const RUN: u32 = 32;

impl Element for f32 {
    #[inline(always)]
    fn tanh(value: f32) -> f32 {
        exact_tanh(value)
    }

    #[inline(always)]
    unsafe fn multiply(products: &mut [f32], own: Buffer, other: Buffer) {
        let (left, right, squares) = (own.reader(true), other.reader(false), other.layout.width / 16);
        for ahead in (0..own.columns.div_ceil(RUN)).map(|run| 4 * RUN * run) {
            keep_rolled();
            let terms = &mut [0.0; 32][..products.len()];
            for k in 0..RUN / 8 {
                // SAFETY: both operands are in, behind a barrier, and have these squares.
                let [left, right]: [[Words; 4]; 2] =
                    unsafe { [left.read(own.start + ahead, k, 1), right.read(other.start + ahead, k, squares)] };
                accumulate(terms, left[0], |j| [right[j / 2][j % 2 * 2], right[j / 2][j % 2 * 2 + 1]]);
            }
            add(products, terms);
        }
    }

    /// A lane's two neighbouring columns of `left` stand in for the two that `mma` wants, so it reads those two tokens.
    #[inline(always)]
    unsafe fn accumulate(sums: &mut [f32], left: &[f32], other: Buffer) {
        let (lane, row_bytes) = (warp::lane_here(), 4 * other.layout.depth);
        let place = |which: u32| other.layout.offset(lane % 4 * 2 + which, lane / 16) + lane / 4 % 4 * 4;
        let places = [place(0), place(1)];
        for run in 0..sums.len() / 16 {
            if RUN * (run as u32) < other.columns {
                let mut terms = [0.0; 16];
                for k in 0..left.len() / 4 {
                    let start = other.start + 8 * k as u32 * row_bytes + 4 * RUN * run as u32;
                    // SAFETY: the operand is in, behind a barrier, and has these tokens and columns.
                    let pair = |j: u32| unsafe {
                        [
                            load_shared_word(start + (places[0] ^ (32 * j))),
                            load_shared_word(start + (places[1] ^ (32 * j))),
                        ]
                    };
                    let (right, word) = ([pair(0), pair(1), pair(2), pair(3)], |at: usize| left[4 * k + at].to_bits());
                    accumulate(&mut terms, [word(0), word(2), word(1), word(3)], |j| right[j]);
                }
                add(&mut sums[16 * run..][..16], &terms);
            }
        }
    }

    #[inline(always)]
    unsafe fn store(params: &Params, gradient: Gradient, batch: [u32; 2], first: i32, sums: &[f32]) {
        // SAFETY: the same conditions.
        unsafe { write::store(params, gradient, batch, first, sums) }
    }
}
