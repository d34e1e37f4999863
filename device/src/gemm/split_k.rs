//! Split-K: adding up the slices of a tile that several CTAs computed.
//!
//! Each warp leaves its sums in scratch memory and takes a turn at a counter. The warp that comes last adds all the
//! slices in their own order, so the bits do not depend on who that is. Nobody waits, so nothing can deadlock. Many
//! slices go through that several times, in a [`tree`].

use crate::abi::gemm::{Item, Scheduler};
use crate::abi::tree::{self, Node};
use crate::number::Summand;
use crate::ptx::float::keep_rolled;
use crate::ptx::memory::{load_from_l2, store_if, take_turn};
use crate::ptx::warp;

/// Adds this warp's `sums` to those of the same warp in the tile's other slices. Returns whether this warp now holds
/// the totals, and so must run the epilogue.
///
/// # Safety
/// The whole warp calls it, as `warp` of the `warps` that hold sums in each CTA. For each cut tile the scheduler has
/// `warps` counters, and room for `slices` times the sums of those warps. The sums fill a multiple of 16 bytes.
#[inline(always)]
pub unsafe fn reduce<R: Summand>(scheduler: &Scheduler, item: &Item, warp: u32, warps: u32, sums: &mut [R]) -> bool {
    if item.slices == 1 {
        return true;
    }
    let team = item.slot * warps + warp;
    let place = places(scheduler, item, team, size_of_val(sums));
    // SAFETY: the whole warp is here, and the counter and the places are its team's.
    unsafe { join(place(item.slice), scheduler.counters + u64::from(team) * 4, item.slices, place, sums) }
}

/// [`reduce`], for a kernel that may have hundreds of slices.
///
/// # Safety
/// As for that, with [`tree::counters`] in the place of each counter.
#[inline(always)]
pub unsafe fn reduce_in_tree<R: Summand>(
    scheduler: &Scheduler,
    item: &Item,
    warp: u32,
    warps: u32,
    sums: &mut [R],
) -> bool {
    let Some(fan_in) = tree::fan_in(size_of_val(sums) as u32) else {
        // SAFETY: it asks for less than the caller has given.
        return unsafe { reduce(scheduler, item, warp, warps, sums) };
    };
    if item.slices == 1 {
        return true;
    }
    let team = item.slot * warps + warp;
    let place = places(scheduler, item, team, size_of_val(sums));
    let mut node = Node::leaf(item.slice);
    loop {
        keep_rolled();
        let (parent, children, counter) = node.parent(item.slices, fan_in);
        let counter = scheduler.counters + u64::from(4 * (team * tree::counters(item.slices) + counter));
        let of_child = |child: u32| place(parent.first + (child << node.height));
        // SAFETY: the whole warp is here, the counter is the parent's, and the places are its children's.
        if !unsafe { join(place(node.first), counter, children, of_child, sums) } {
            return false;
        }
        if parent.is_root(item.slices) {
            return true;
        }
        node = parent;
    }
}

/// Where this lane's sums of each slice start. A team is the warps that have the same part of one tile.
#[inline(always)]
fn places(scheduler: &Scheduler, item: &Item, team: u32, thread_bytes: usize) -> impl Fn(u32) -> u64 + Copy + use<> {
    let slice_bytes = 32 * thread_bytes as u64;
    let first =
        scheduler.partials + u64::from(team) * u64::from(item.slices) * slice_bytes + u64::from(warp::lane_here() * 16);
    move |slice| first + u64::from(slice) * slice_bytes
}

/// Leaves `sums` at `own`. If this warp is the last of the `children` to do so, it adds them all up and returns true.
///
/// # Safety
/// One whole warp calls it for each child, with the same counter. `own` is `place` of its child, which is this lane's.
#[inline(always)]
unsafe fn join<R: Summand>(own: u64, counter: u64, children: u32, place: impl Fn(u32) -> u64, sums: &mut [R]) -> bool {
    let run = 16 / size_of::<R>();
    for vector in 0..sums.len() / run {
        // SAFETY: this place in the scratch memory is this thread's alone.
        unsafe { store_if(true, own + vector as u64 * 512, 16, R::to_words(&sums[vector * run..][..run])) };
    }
    // Lane 0's turn publishes what the whole warp wrote, and the second barrier passes on what it learnt.
    warp::sync();
    let turn = match warp::lane_here() {
        // SAFETY: the counter is these children's, and its last turn leaves it zero.
        0 => unsafe { take_turn(counter, children - 1) },
        _ => 0,
    };
    warp::sync();
    if warp::from_lane(turn, 0) != children - 1 {
        return false;
    }

    let together = tree::loaded_together(size_of_val(sums) as u32);
    for i in 0..sums.len() {
        sums[i] = R::NOTHING;
    }
    let mut next = 0;
    while next < children {
        for child in (0..together).map(|ahead| next + ahead) {
            let present = together == 1 || child < children;
            for vector in 0..sums.len() / run {
                // SAFETY: every child took its turn before ours, so its sums are there.
                let words = unsafe { load_from_l2(place(if present { child } else { next }) + vector as u64 * 512) };
                for i in 0..run {
                    sums[vector * run + i] =
                        sums[vector * run + i].plus(if present { R::from_words(words, i) } else { R::NOTHING });
                }
            }
        }
        next += together;
    }
    true
}
