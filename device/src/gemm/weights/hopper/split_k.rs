//! Split-K within a cluster, whose CTAs hold the slices of one tile.
//!
//! Each warp's sums are cut into parts of 16 tokens, and the parts are dealt out among the CTAs, so that all share the
//! additions and the epilogue. A part's owner receives every slice of it where its ring was, and adds them in order.

use super::Sums;
use crate::abi::gemm::Item;
use crate::abi::weights::{HopperParams, MOST_STAGES, PART_BYTES};
use crate::number::Summand;
use crate::ptx::mbarrier::Mbarrier;
use crate::ptx::{cluster, float, memory, warp};

/// The barrier that counts the bytes that a warp receives.
#[inline(always)]
fn barrier(p: &HopperParams, warp: u32) -> Mbarrier {
    Mbarrier(memory::dynamic_shared() + p.barriers + (2 * MOST_STAGES + warp) * 8)
}

/// The CTA that owns one of a warp's parts, and the address there of its first slice.
#[inline(always)]
fn inbox<const TOKENS: usize>(p: &HopperParams, warp: u32, part: u32) -> (u32, u32) {
    let slices = p.product.gemm.scheduler.slices();
    let (round, owner) = slices.divide(warp * (TOKENS as u32 / 16) + part);
    (owner, memory::dynamic_shared() + round * slices.get() * PART_BYTES)
}

/// Sets up a warp's barrier.
///
/// # Safety
/// One thread of each consumer's warp calls it, in the prologue.
#[inline(always)]
pub unsafe fn init<const TOKENS: usize>(p: &HopperParams, warp: u32) {
    let (slices, mut parts) = (p.product.gemm.scheduler.slices().get(), 0);
    if slices > 1 {
        for part in 0..TOKENS as u32 / 16 {
            parts += u32::from(inbox::<TOKENS>(p, warp, part).0 == cluster::rank());
        }
        // SAFETY: the barrier is this warp's, and gets these bytes.
        unsafe {
            barrier(p, warp).init(1);
            barrier(p, warp).arrive_expecting(parts * slices * PART_BYTES);
        }
    }
}

/// Sends a warp's sums to their owners, and waits for those that it owns.
///
/// # Safety
/// Each consumer's warp calls it, whole and once, in each CTA of a cluster whose ranks are the slices.
#[inline(always)]
pub unsafe fn exchange<const TOKENS: usize>(p: &HopperParams, item: &Item, warp: u32, sums: &Sums<TOKENS>) {
    // SAFETY: past the cluster's barrier every CTA has set up its barriers and is done with its ring. Each place is one
    // thread's, and its owner waits for it.
    unsafe {
        cluster::arrive();
        cluster::wait();
        for part in 0..TOKENS / 16 {
            let (owner, first) = inbox::<TOKENS>(p, float::hidden(warp), part as u32);
            let to = cluster::address_in(owner, first + item.slice * PART_BYTES + warp::lane_here() * 16);
            let full = Mbarrier(cluster::address_in(owner, barrier(p, warp).0));
            for vector in 0..4 {
                let values = &sums[vector / 2][8 * part + vector % 2 * 4..][..4];
                cluster::send(to + vector as u32 * 512, f32::to_words(values), full);
            }
        }
        barrier(p, warp).wait_for_cluster(0);
    }
}

/// The totals of one of a warp's parts, if this CTA owns it.
///
/// # Safety
/// The warp has made the [`exchange`].
#[inline(always)]
pub unsafe fn total<const TOKENS: usize>(p: &HopperParams, item: &Item, warp: u32, part: u32) -> Option<[f32; 16]> {
    let ((owner, first), mut totals) = (inbox::<TOKENS>(p, warp, part), [0.0; 16]);
    if owner != item.slice {
        return None;
    }
    for slice in 0..item.slices {
        float::keep_rolled();
        for vector in 0..4 {
            let address = first + slice * PART_BYTES + vector as u32 * 512 + warp::lane_here() * 16;
            // SAFETY: the exchange waited for it.
            let words = unsafe { memory::load_shared(address) };
            for i in 0..4 {
                totals[4 * vector + i] += f32::from_bits(words[i]);
            }
        }
    }
    Some(totals)
}
