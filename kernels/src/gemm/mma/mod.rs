//! GEMM in f16 and bf16 on `mma.sync`: the fast path of every GPU from sm_80 but Hopper, and Hopper's own for problems
//! that are small, unaligned or many.
//!
//! All threads copy k-blocks into a ring of stages in shared memory, several ahead of the one being multiplied. Each
//! warp reads its share into registers with `ldmatrix`, one step of 16 k ahead of the tensor cores. In a small tile the
//! warps share out k as well, which keeps many loads in flight for few results.

pub(crate) mod layout;
mod load;
mod mainloop;
mod plain;
mod write;

use super::operand;
use crate::abi::gemm::Params;
use crate::abi::mma::Shape;
use crate::number::Half;
use crate::ptx::warp;
use cuda_std::thread;
use mainloop::Pipeline;

/// Computes one item of work.
///
/// # Safety
/// The launch is as the variant's row says, with the shared memory that its tile asks for. `p` describes live memory,
/// and k is not 0.
#[inline(always)]
pub unsafe fn run<T: Half, S: Shape, const SUMS: usize>(p: &Params) {
    let item = p.schedule.item(thread::block_idx_x());
    let pipeline = Pipeline::<S>::new(p, &item);
    let mut sums = [0.0; SUMS];
    operand::begin(p, pipeline.addresses());
    // SAFETY: the caller's promise. The main loop ends with a barrier, after which shared memory is free.
    unsafe {
        pipeline.multiply::<T, SUMS>(&mut sums);
        if const { S::TILE.warps[2] > 1 } {
            write::from_slices::<T, S, SUMS>(p, &item, &sums);
        } else {
            // The shuffle hides that this is the same again.
            let again = || p.schedule.item(warp::from_lane(thread::block_idx_x(), 0));
            let item = if is_crowded::<S>() { again() } else { item };
            write::through_shared::<T, S, SUMS>(p, &item, &mut sums);
        }
    }
}

/// Whether the main loop needs every register, so that what the epilogue needs is better worked out afresh than kept.
#[inline(always)]
fn is_crowded<S: Shape>() -> bool {
    S::TILE.sums() >= 64 || S::TILE.per_warp()[2] >= 128
}

/// This warp's number.
#[inline(always)]
fn warp_index<S: Shape>() -> u32 {
    let warp = if is_crowded::<S>() { warp::index() } else { thread::thread_idx_x() / 32 };
    warp % (S::TILE.threads() / 32)
}

/// Which share this warp has: down the tile, across it and along k.
#[inline(always)]
fn share<S: Shape>() -> [u32; 3] {
    let (warp, [down, across, _]) = (warp_index::<S>(), S::TILE.warps);
    [warp % down, warp / down % across, warp / (down * across)]
}
