//! The Hopper kernel, for f16 and bf16.
//!
//! A block stays on its SM and works through the schedule. The [`producer`] has the TMA fill a [`ring`] of
//! stages in shared memory. One or two warpgroups, the [`consumer`]s, multiply the stages on the tensor cores and send
//! the results on their way through [`output`]. The ring runs on from tile to tile, so loads never pause.

mod consumer;
mod join;
mod output;
mod producer;
mod staging;
mod unrolled;

use crate::abi::gemm::Item;
use crate::abi::hopper::{Cluster, Feed, MOST_STAGES, Params, Shape};
use crate::number::Half;
use crate::ptx::warpgroup::{self, Accumulators};
use crate::ptx::{cluster, grid, mbarrier, tma, warp};
use crate::ring;
use cuda_std::thread;

type Ring<'a> = ring::Ring<&'a Params>;

impl ring::Layout for &Params {
    const MOST_STAGES: u32 = MOST_STAGES;

    #[inline(always)]
    fn stages(self) -> u32 {
        self.shared.stages.get()
    }

    #[inline(always)]
    fn stage_bytes(self) -> u32 {
        self.shared.stage_bytes
    }

    #[inline(always)]
    fn barriers(self) -> u32 {
        self.shared.barriers
    }

    #[inline(always)]
    fn sharing_log(self) -> u32 {
        self.sharing_log
    }
}

/// The compile-time choices of one kernel.
pub trait Tile {
    type Element: Half;
    const SHAPE: Shape;
}

/// The whole kernel. A consumer thread holds `SUMS` sums for each of `BLOCKS` blocks of 64 rows.
///
/// # Safety
/// `p` describes live memory, and the launch has the threads, cluster and shared memory that `T` and `p` call for.
#[inline(always)]
pub unsafe fn run<T: Tile, const BLOCKS: usize, const SUMS: usize>(p: &Params)
where
    [f32; SUMS]: Accumulators,
{
    let (warp, producer_warp) = (warp::index(), 4 * T::SHAPE.consumers());
    let ring = Ring::new(p);
    grid::release_next();
    // SAFETY: the caller's promise. The barriers are set up before the sync, and used only after it. Each branch on
    // `warp` that holds a warpgroup's instruction is taken by whole warpgroups.
    unsafe {
        if warp::elect() {
            // The last warps have the fewest barriers to set up.
            let map = T::SHAPE.threads() / 32 - 1 - warp;
            if p.maps_in_use >> map & 1 != 0 {
                tma::prefetch_map(p.maps.get_unchecked(map as usize));
            }
            ring.init(warp, T::SHAPE.threads() / 32, T::SHAPE.tile_warps());
            if T::SHAPE.can_join_in_cluster() && p.cluster == Cluster::Pieces && warp < T::SHAPE.tile_warps() {
                join::init::<T>(p, warp);
            }
            mbarrier::publish();
        }
        thread::sync_threads();
        if p.cluster != Cluster::None {
            cluster::arrive();
        }

        if warp >= producer_warp {
            match T::SHAPE.registers() {
                None => {}
                Some([24, _]) => warpgroup::shrink_to::<24>(),
                Some([40, _]) => warpgroup::shrink_to::<40>(),
                Some(_) => warpgroup::shrink_to::<56>(),
            }
            producer::run::<T>(p, ring, warp - producer_warp);
        } else {
            match T::SHAPE.registers() {
                None => {}
                Some([_, 240]) => warpgroup::grow_to::<240>(),
                Some([_, 232]) => warpgroup::grow_to::<232>(),
                Some([_, 224]) => warpgroup::grow_to::<224>(),
                Some(_) => warpgroup::grow_to::<200>(),
            }
            consumer::run::<T, BLOCKS, SUMS>(p, ring, warp);
        }
    }
}

/// Waits until the other blocks of the cluster, if any, have set up their barriers.
///
/// # Safety
/// Every warp calls it once, whole.
#[inline(always)]
unsafe fn wait_for_cluster(p: &Params) {
    if p.cluster != Cluster::None {
        // SAFETY: the warp has arrived.
        unsafe { cluster::wait() };
    }
}

/// The number of this block's first item, and the step to its next. Blocks that share operands walk together.
#[inline(always)]
fn walk(p: &Params) -> (u32, u32) {
    (thread::block_idx_x() >> p.sharing_log, thread::grid_dim_x() >> p.sharing_log)
}

/// 1 if this block is the second of a pair that shares this operand, and otherwise 0.
#[inline(always)]
fn is_second(feed: &Feed) -> u32 {
    (thread::block_idx_x() & feed.pair_bit).min(1)
}

/// The first row and column of this block's tile. Two blocks that share b lie one above the other, and two that share
/// a side by side.
#[inline(always)]
fn corner<T: Tile>(p: &Params, item: &Item) -> (u32, u32) {
    let own = |tile: u32, feed: &Feed| (tile << feed.pair_bit.min(1)) + is_second(feed);
    (own(item.tile_row, &p.feeds[1]) * T::SHAPE.rows, own(item.tile_col, &p.feeds[0]) * T::SHAPE.cols())
}
