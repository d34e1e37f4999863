//! Hopper's copy engine, the TMA: one thread asks for a whole box of an array, and carries on.
//!
//! Maps have rank 4, and coordinates go from the contiguous axis outwards. What lies outside the array loads as zeros
//! and is not stored.

use super::mbarrier::Mbarrier;
use crate::abi::{Policy, TensorMap};
use core::arch::asm;

/// Starts to fetch a map itself, which the first copy would otherwise wait for.
#[inline(always)]
pub fn prefetch_map(map: &TensorMap) {
    // SAFETY: a hint about a live parameter.
    unsafe { asm!("prefetch.tensormap [{}];", in(reg64) map) }
}

/// Starts to copy a box to shared memory. Its bytes count on `barrier`.
///
/// # Safety
/// The map describes live memory. `to` is aligned to the swizzle's period, and unused until the barrier's phase ends.
#[inline(always)]
pub unsafe fn load(to: u32, map: &TensorMap, [x, y, z, w]: [u32; 4], barrier: Mbarrier, policy: Policy) {
    // SAFETY: the map keeps the reads inside live memory, and nothing else uses the aligned box at `to` until the phase
    // ends.
    unsafe {
        asm!(
            "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint \
             [{}], [{}, {{{}, {}, {}, {}}}], [{}], {};",
            in(reg32) to, in(reg64) map, in(reg32) x, in(reg32) y, in(reg32) z, in(reg32) w,
            in(reg32) barrier.0, in(reg64) policy as u64,
        )
    }
}

/// As [`load`], to the same place and barrier in each of the cluster's `ctas`, a bit for each, with one read.
///
/// # Safety
/// As for `load`, in all those CTAs.
#[inline(always)]
pub unsafe fn multicast(
    ctas: u16,
    to: u32,
    map: &TensorMap,
    [x, y, z, w]: [u32; 4],
    barrier: Mbarrier,
    policy: Policy,
) {
    // SAFETY: the map keeps the reads inside live memory. In each of `ctas`, the barrier expects the bytes and nothing
    // else uses the box at `to` until its phase ends.
    unsafe {
        asm!(
            "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster\
             .L2::cache_hint [{}], [{}, {{{}, {}, {}, {}}}], [{}], {}, {};",
            in(reg32) to, in(reg64) map, in(reg32) x, in(reg32) y, in(reg32) z, in(reg32) w,
            in(reg32) barrier.0, in(reg16) ctas, in(reg64) policy as u64,
        )
    }
}

/// Starts to copy a box from shared memory.
///
/// # Safety
/// The box of the array is ours to write. The writes to `from` are [fenced](fence_writes) and ordered before this, and
/// `from` is left alone until [`wait_until_read`] covers this store.
#[inline(always)]
pub unsafe fn store(map: &TensorMap, [x, y, z, w]: [u32; 4], from: u32) {
    // SAFETY: the map clips the box to the array, where it is ours. `from` is fenced, and stays as it is until it has
    // been read.
    unsafe {
        asm!(
            "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [{}, {{{}, {}, {}, {}}}], [{}];",
            in(reg64) map, in(reg32) x, in(reg32) y, in(reg32) z, in(reg32) w, in(reg32) from,
        )
    }
}

/// Starts to copy a run of `bytes` to shared memory. They count on `barrier`.
///
/// # Safety
/// The addresses and the size are multiples of 16. `from` is live, and `to` unused until the barrier's phase ends.
#[inline(always)]
pub unsafe fn load_run(to: u32, from: u64, bytes: u32, barrier: Mbarrier) {
    // SAFETY: the bytes are live and aligned, and nothing else uses those at `to` until the phase ends.
    unsafe {
        asm!(
            "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [{}], [{}], {}, [{}];",
            in(reg32) to, in(reg64) from, in(reg32) bytes, in(reg32) barrier.0,
        )
    }
}

/// Starts to copy a run of `bytes` from shared memory.
///
/// # Safety
/// As for [`store`]. The addresses and the size are multiples of 16.
#[inline(always)]
pub unsafe fn store_run(to: u64, from: u32, bytes: u32) {
    // SAFETY: the bytes at `to` are ours. `from` is fenced, and stays as it is until it has been read.
    unsafe {
        asm!("cp.async.bulk.global.shared::cta.bulk_group [{}], [{}], {};", in(reg64) to, in(reg32) from, in(reg32) bytes)
    }
}

/// As [`store_run`], but adds f32 to those that are there. L2 does the sums.
///
/// # Safety
/// As for that.
#[inline(always)]
pub unsafe fn add_run(to: u64, from: u32, bytes: u32) {
    // SAFETY: the bytes at `to` are ours. `from` is fenced, and stays as it is until it has been read.
    unsafe {
        asm!(
            "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [{}], [{}], {};",
            in(reg64) to, in(reg32) from, in(reg32) bytes,
        )
    }
}

/// Waits until all this thread's groups have reached global memory.
#[inline(always)]
pub fn wait_until_written() {
    // SAFETY: it only waits.
    unsafe { asm!("cp.async.bulk.wait_group 0;") }
}

/// Orders the copy engine's accesses to global memory against this thread's own, such as those to a flag.
#[inline(always)]
pub fn fence_global() {
    // SAFETY: a fence only orders.
    unsafe { asm!("fence.proxy.async.global;") }
}

/// Closes this thread's group of stores, which may be empty.
#[inline(always)]
pub fn commit() {
    // SAFETY: bookkeeping.
    unsafe { asm!("cp.async.bulk.commit_group;") }
}

/// Waits until all but this thread's last `PENDING` groups have been read out of shared memory.
#[inline(always)]
pub fn wait_until_read<const PENDING: u32>() {
    // SAFETY: it only waits.
    unsafe { asm!("cp.async.bulk.wait_group.read {};", const PENDING) }
}

/// Makes this thread's writes to shared memory visible to the copy engine and the tensor cores, which take another
/// route to it.
#[inline(always)]
pub fn fence_writes() {
    // SAFETY: a fence only orders.
    unsafe { asm!("fence.proxy.async.shared::cta;") }
}

/// Starts to bring a box into L2.
///
/// # Safety
/// The map describes live memory.
#[inline(always)]
pub unsafe fn prefetch(map: &TensorMap, [x, y, z, w]: [u32; 4]) {
    // SAFETY: it changes no memory, and the map keeps it inside a live array.
    unsafe {
        asm!(
            "cp.async.bulk.prefetch.tensor.4d.L2.global [{}, {{{}, {}, {}, {}}}];",
            in(reg64) map, in(reg32) x, in(reg32) y, in(reg32) z, in(reg32) w,
        )
    }
}
