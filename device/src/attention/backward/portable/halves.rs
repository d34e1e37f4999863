//! The products in f16 and bf16. `ldmatrix` reads a step's tokens as they lie for the first kind, and transposed for
//! the second.

use super::mma::{Buffer, Element};
use super::write;
use crate::abi::attention::backward::{Params, STRIP};
use crate::attention::backward::output::Gradient;
use crate::attention::fragments;
use crate::attention::mma::halves::accumulate;
use crate::number::Half;
use crate::ptx::memory::Words;
use crate::ptx::{float, warp};
use crate::tile::ldmatrix::Layout;

impl<T: Half> Element for T {
    #[inline(always)]
    fn tanh(value: f32) -> f32 {
        float::tanh(value)
    }

    #[inline(always)]
    unsafe fn multiply(products: &mut [f32], own: Buffer, other: Buffer) {
        let (left, right) = (own.reader(true), other.reader(false));
        for k in 0..own.layout.depth / 16 {
            // SAFETY: both operands are in, behind a barrier, and have these squares.
            let (left, right): ([Words; 4], _) =
                unsafe { (left.read(own.start, k, 1), right.read(other.start, k, other.layout.width / 16)) };
            accumulate::<T>(products, left[0], &right);
        }
    }

    #[inline(always)]
    unsafe fn accumulate(sums: &mut [f32], left: &[f32], other: Buffer) {
        let Layout { width: tokens, depth: width, .. } = other.layout;
        let right =
            Buffer { layout: Layout { width, depth: tokens, k_major: false, ..other.layout }, ..other }.reader(false);
        for k in 0..tokens / 16 {
            let left = fragments::operand::<T>(left, k as usize);
            // The layout's permutation repeats every 64 columns.
            for run in 0..width / 64 {
                // SAFETY: the operand is in, behind a barrier, and has these squares.
                let right = unsafe { right.read(other.start + 128 * run, k, 4) };
                accumulate::<T>(&mut sums[32 * run as usize..][..32], left, &right);
            }
        }
    }

    #[inline(always)]
    unsafe fn store(params: &Params, gradient: Gradient, batch: [u32; 2], first: i32, sums: &[f32]) {
        // SAFETY: the same conditions, and each warp has its own strip.
        unsafe {
            match gradient.array(params).aligned {
                true => gradient.store::<T>(params, batch, (first + (warp::index() * STRIP) as i32, 0), sums),
                false => write::store(params, gradient, batch, first, sums),
            }
        }
    }
}
