//! Split-K on Hopper. Within a cluster it takes a third of the time of a trip through [global memory](split_k).
//!
//! The CTAs of a cluster hold the slices of one tile, and each does that one item. The tile's warps are dealt out among
//! them: the owner of a warp's rows receives the other CTAs' sums in an inbox, and adds them in a fixed order.

use super::format::Format;
use super::{Config, Consumer};
use crate::abi::hopper::{Cluster, MOST_STAGES, Params, Promotion};
use crate::abi::tree;
use crate::gemm::split_k;
use crate::number::Summand;
use crate::ptx::mbarrier::Mbarrier;
use crate::ptx::{cluster, float, memory, warp};
use cuda_std::thread;

/// The barrier that counts the bytes in a warp's inbox.
#[inline(always)]
fn barrier(p: &Params, warp: u32) -> Mbarrier {
    Mbarrier(memory::dynamic_shared() + p.shared.barriers + (2 * MOST_STAGES + warp) * 8)
}

#[inline(always)]
fn is_in_cluster<C: Config>(p: &Params) -> bool {
    C::SHAPE.can_reduce_in_cluster() && p.cluster == Cluster::SplitK
}

/// Sets up a warp's barrier, if it needs one.
///
/// # Safety
/// One thread of each consumer warp calls it, before any barrier is used.
#[inline(always)]
pub unsafe fn init<C: Config>(p: &Params, warp: u32) {
    if is_in_cluster::<C>(p) && warp < C::SHAPE.tile_warps() {
        // SAFETY: the barrier is this warp's. Only an owner's is ever waited for, and it gets these bytes.
        unsafe {
            barrier(p, warp).init(1);
            barrier(p, warp).arrive_expecting((p.gemm.scheduler.slices().get() - 1) * 128 * C::SHAPE.sums());
        }
    }
}

/// Adds up the slices of item `index`'s tile, if it has several. Returns whether this warp now holds the totals.
///
/// # Safety
/// As for the kernel. The whole warp calls it.
#[inline(always)]
pub unsafe fn reduce<C: Config>(p: &Params, index: u32, me: Consumer, sums: &mut [f32]) -> bool {
    const { assert!(size_of::<<C::A as Format>::Sum>() == 4, "a sum fills one register") };
    if !C::SHAPE.can_split_k() || p.gemm.scheduler.is_whole(index) {
        return true;
    }
    // Hidden, so that the item is worked out again and not held throughout the main loop.
    let item = || p.gemm.scheduler.item(float::hidden(index));
    // CTAs that multicast share the item, so their warps are numbered as one CTA's.
    let (rank, warps) = (thread::block_idx_x() & (p.multicast_ctas - 1), C::SHAPE.tile_warps());
    let warp = rank * warps + me.tile_warp;
    // SAFETY: any bits are an f32 and an i32. The host has provided the inboxes, or else the scratch memory.
    let has_totals = unsafe {
        let sums = core::slice::from_raw_parts_mut(sums.as_mut_ptr().cast::<<C::A as Format>::Sum>(), sums.len());
        match is_in_cluster::<C>(p) {
            true => in_cluster(p, me.tile_warp, sums),
            // The tree's loop would cost these tiles their uniform registers, whatever follows it.
            false if const { matches!(C::SHAPE.promotion, Some(Promotion { sets: 2, .. })) } => {
                split_k::reduce(&p.gemm.scheduler, &item(), warp, p.multicast_ctas * warps, sums)
            }
            false => split_k::reduce_in_tree(&p.gemm.scheduler, &item(), warp, p.multicast_ctas * warps, sums),
        }
    };
    // The vote tells ptxas that all lanes agree. Without it the ring's position would not stay in uniform registers, and
    // each `wgmma` would wait for four moves. The largest plain tiles have no tree, and with it a user's epilogue would spill.
    if const { tree::fan_in(4 * C::SHAPE.sums()).is_none() && C::SHAPE.promotion.is_none() } {
        return has_totals;
    }
    warp::ballot(has_totals) != 0
}

/// Sends this warp's sums to their owner, or is the owner.
///
/// # Safety
/// The whole warp calls it, once, in each CTA of a cluster whose ranks are the slices.
#[inline(always)]
unsafe fn in_cluster<R: Summand>(p: &Params, warp: u32, sums: &mut [R]) -> bool {
    let (slice, slices) = (cluster::rank(), p.gemm.scheduler.slices().get());
    let ((round, owner), warp_bytes) = (p.gemm.scheduler.slices().divide(float::hidden(warp)), 128 * sums.len() as u32);
    let inbox = memory::dynamic_shared() + p.shared.inboxes + round * (slices - 1) * warp_bytes;
    let address = |sender: u32| inbox + sender * warp_bytes + warp::lane_here() * 16;

    if slice != owner {
        let to = cluster::address_in(owner, address(slice - u32::from(slice > owner)));
        let barrier = Mbarrier(cluster::address_in(owner, barrier(p, warp).0));
        for vector in 0..sums.len() / 4 {
            // SAFETY: this place is this thread's alone, and the owner waits for it.
            unsafe { cluster::send(to + vector as u32 * 512, R::to_words(&sums[4 * vector..][..4]), barrier) };
        }
        return false;
    }
    // SAFETY: the barrier has this one phase.
    unsafe { barrier(p, warp).wait_for_cluster(0) };
    for sender in 0..slices - 1 {
        for vector in 0..sums.len() / 4 {
            // SAFETY: the wait covered it.
            let words = unsafe { memory::load_shared(address(sender) + vector as u32 * 512) };
            for i in 0..4 {
                sums[4 * vector + i] = sums[4 * vector + i].plus(R::from_words(words, i));
            }
        }
    }
    true
}
