//! GEMM on CUDA cores: any GPU, any type, any strides.
//!
//! A CTA owns a tile of the output, a warp a part of that, and a thread a small grid of sums. For each k a thread
//! reads a few elements of A and of B from shared memory, and adds their outer product. Everything is buffered twice:
//! the next k-block loads from global memory, and the next k from shared memory, while this one is multiplied.

mod load;
mod mainloop;
mod write;

use super::groups::{self, GroupTile};
use super::split_k;
use crate::abi::gemm::Params;
use crate::abi::simt::Shape;
use crate::gemm::epilogue::Epilogue;
use crate::number::Number;
use crate::ptx::float::hidden;
use crate::ptx::memory::global;
use crate::ptx::{grid, warp};
use cuda_std::thread;

/// A warp's lanes, down and across its part of the tile.
const LANES: [u32; 2] = [4, 8];

/// Computes one item of work.
///
/// # Safety
/// The launch is as the variant's row says, and `p` describes live memory.
#[inline(always)]
pub unsafe fn run<T: Number, S: Shape, const SUMS: usize>(p: &Params, function: &impl Epilogue<T::Sum>) {
    let item = p.scheduler.item(thread::block_idx_x());
    let whole = GroupTile { item, row: item.tile_row * S::TILE.rows, end: p.m };
    let mut sums = [T::Sum::ZERO; SUMS];
    // SAFETY: `p` is live, and the flag and the groups' sizes are read only after the wait for the kernel ahead. Every
    // thread of the CTA takes each step.
    unsafe {
        if p.fallback_flag != 0 || p.groups.count != 0 {
            grid::wait_for_previous();
        }
        // As the fallback of a split product, it is needed only if the flag is set.
        if p.fallback_flag != 0 && global::<u32>(p.fallback_flag).read() == 0 {
            return;
        }
        let Some(tile) = locate::<S>(p, whole) else { return };
        mainloop::multiply::<T, S, SUMS>(p, &tile, &mut sums);
        // The main loop has no registers to spare for a group's bounds, so they are found again.
        let Some(tile) = locate::<S>(p, whole) else { return };
        if split_k::reduce_in_tree(&p.scheduler, &item, thread::thread_idx_x() / 32, S::TILE.threads() / 32, &mut sums)
        {
            write::all::<T, S, SUMS>(p, function, &tile, &core::array::from_fn(|i| sums[slot(i)]));
        }
    }
}

/// This CTA's tile: its own among the groups, if there are any, and otherwise `whole`.
///
/// # Safety
/// The whole warp calls it. If there are groups, their sizes are live, and the kernel ahead has ended.
#[inline(always)]
unsafe fn locate<S: Shape>(p: &Params, whole: GroupTile) -> Option<GroupTile> {
    if S::GROUPS_ALONG_K {
        // SAFETY: the whole warp is here, and has waited for the groups' sizes.
        let item = unsafe {
            groups::check_along_k(p);
            groups::along_k(p, &mut Default::default(), S::TILE.depth, thread::block_idx_x())
        };
        Some(GroupTile { item, ..whole })
    } else if p.groups.count == 0 {
        Some(whole)
    } else {
        // SAFETY: the whole warp is here, and has waited for the groups' sizes.
        unsafe { groups::find(p, &mut Default::default(), S::TILE.rows, thread::block_idx_x()) }
    }
}

/// A lane's place down and across its warp. Lanes 1 apart share columns and lanes 2 apart share rows, which lets shared
/// memory serve a 16-byte read in two passes rather than four.
#[inline(always)]
fn seat(lane: u32) -> [u32; 2] {
    [lane / 16 * 2 + lane % 2, lane / 2 % 8]
}

/// The first row and column of this thread's sums, within the tile. Its rows and columns come in runs of 16 bytes,
/// interleaved with those of the other lanes, so a warp reads shared memory without conflicts.
#[inline(always)]
fn corner<S: Shape>() -> [u32; 2] {
    let (seat, warp, run) = (seat(warp::lane_here()), hidden(thread::thread_idx_x()) / 32, 16 / S::TILE.sum_bytes);
    let (warp_rows, warp_cols) = (LANES[0] * S::TILE.thread_rows, LANES[1] * S::TILE.thread_cols);
    let across = S::TILE.cols / warp_cols;
    [warp / across * warp_rows + seat[0] * run, warp % across * warp_cols + seat[1] * run]
}

/// Where sum `index` is kept. Odd and even registers are in different banks, and four that move as a vector are
/// adjacent. Exchanging neighbours puts each sum in the other bank from its element of B.
#[inline(always)]
fn slot(index: usize) -> usize {
    index ^ 1
}
