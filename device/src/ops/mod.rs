//! Kernels bound by memory bandwidth.
//!
//! Three habits make them fast. Neighbouring threads touch neighbouring bytes; an access is 16 bytes wide where the
//! layout allows; and a thread issues a batch of loads before it uses any of them.
//!
//! Every kernel here is `unsafe` on the same conditions. Its parameters describe live memory, aligned as they claim; no
//! two steps name the same part of the target; and every thread calls it, in a launch that is as its row of the table
//! says.

#![allow(clippy::missing_safety_doc, reason = "the module states it once")]

pub mod add;
pub mod cast;
pub mod complex;
pub mod copy;
mod group;
pub mod import;
pub mod indexed;
pub mod layer;
pub mod past_groups;
pub mod quantize;
pub mod reduce;
pub mod rows;
pub mod softmax;
pub mod split;
pub mod stamp;
mod strip;
pub mod transpose;

use crate::abi::ops::THREADS;
use crate::number;
use core::array;
use cuda_std::thread;

/// f16, as every supported GPU can convert it.
pub type F16 = number::F16<false>;
/// bf16, as every supported GPU can convert it.
pub type Bf16 = number::Bf16<false>;

/// This thread's steps in the `batch`th batch of a CTA's worth. At each, a warp takes 32 consecutive ones.
#[inline(always)]
fn steps_of<const BATCH: usize>(batch: u32) -> [u32; BATCH] {
    let first = batch * BATCH as u32 * THREADS + thread::thread_idx_x();
    array::from_fn(|index| first + index as u32 * THREADS)
}

/// A grid-stride loop: a grid of any size covers `steps`, each CTA taking every `grid_dim`th batch.
#[inline(always)]
fn for_each_batch<const BATCH: usize>(steps: u32, mut body: impl FnMut([u32; BATCH])) {
    let mut batch = thread::block_idx_x();
    while batch * BATCH as u32 * THREADS < steps {
        body(steps_of(batch));
        batch += thread::grid_dim_x();
    }
}

/// Calls a function with its first argument, a size in bytes, as a constant.
macro_rules! with_unit {
    ($bytes:expr, $function:ident($($argument:expr),*)) => {
        match $bytes {
            1 => $function(1, $($argument),*),
            2 => $function(2, $($argument),*),
            4 => $function(4, $($argument),*),
            8 => $function(8, $($argument),*),
            _ => $function(16, $($argument),*),
        }
    };
}
use with_unit;
