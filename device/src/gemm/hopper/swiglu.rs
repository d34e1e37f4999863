//! SwiGLU and its gradients, as tasks of a [parked](super::parked) product.
//!
//! A step is the body of the kernel that stands alone, on the same rounded values, so the results have the same bits.

use super::parked::{Spot, Task};
use crate::abi::hopper::VectorRows;
use crate::number::Half;
use crate::ops::layer::Vector;
use crate::ops::layer::swiglu::{gated, gradients};
use crate::ptx::memory::{Words, load_if, prefetch_l2_if, store_if};
use core::marker::PhantomData;

/// The forward pass is a gated product. Its targets are the gate, the linear part and SwiGLU's result.
///
/// The backward pass is a plain one, and has the first two as sources. It stores their gradients, and that result.
pub struct SwiGlu<T, const IS_FORWARD: bool>(PhantomData<T>);

impl<T: Half, const IS_FORWARD: bool> Task for SwiGlu<T, IS_FORWARD> {
    const B_IS_K_MAJOR: bool = IS_FORWARD;
    const TAKES_PAIRS: bool = IS_FORWARD;
    type Results = [Words; 3];

    #[inline(always)]
    unsafe fn load(sources: &[VectorRows; 2], spot: &Spot) -> [Words; 2] {
        let mut loaded = [[0; 4]; 2];
        for source in 0..if IS_FORWARD { 0 } else { 2 } {
            // SAFETY: a vector that starts inside a matrix ends inside, and no thread has written this one.
            loaded[source] = unsafe { load_if(spot.exists, spot.of(&sources[source]), 16) };
        }
        loaded
    }

    #[inline(always)]
    unsafe fn prefetch(sources: &[VectorRows; 2], spot: &Spot) {
        for source in 0..if IS_FORWARD { 0 } else { 2 } {
            // SAFETY: the address lies in the matrix.
            unsafe { prefetch_l2_if(spot.exists, spot.of(&sources[source])) };
        }
    }

    #[inline(always)]
    unsafe fn compute(sums: [Words; 2], loaded: [Words; 2], _: &Spot) -> [Words; 3] {
        if IS_FORWARD {
            let [up, gate] = sums;
            [gate, up, gated::<Vector<T>>(gate, up)]
        } else {
            gradients::<Vector<T>>(loaded[0], loaded[1], sums[0])
        }
    }

    #[inline(always)]
    unsafe fn store(targets: &[VectorRows; 3], spot: &Spot, results: [Words; 3]) {
        for target in 0..3 {
            // SAFETY: a vector of the targets belongs to one lane of one step.
            unsafe { store_if(spot.exists, spot.of(&targets[target]), 16, results[target]) };
        }
    }
}
