//! What the 32 lanes of a warp do together. Every lane must make these calls.

use core::arch::asm;
use cuda_std::thread;

/// This thread's place in its warp, in a one-dimensional CTA.
#[inline(always)]
pub fn lane() -> u32 {
    thread::thread_idx_x() % 32
}

/// The same, read afresh. What is computed from it stays where it is written, where LLVM would otherwise hoist it out
/// of every loop and hold it in registers that the loop needs.
#[inline(always)]
pub fn lane_here() -> u32 {
    let lane: u32;
    // SAFETY: it reads a special register.
    unsafe { asm!("mov.u32 {}, %laneid;", out(reg32) lane, options(nomem, nostack)) };
    lane % 32
}

/// This warp's place in its one-dimensional CTA. The shuffle tells ptxas that all lanes agree, so what is computed
/// from it can live in uniform registers.
#[inline(always)]
pub fn index() -> u32 {
    from_lane(thread::thread_idx_x() / 32, 0)
}

/// `shfl.sync.idx`: the `value` that `lane` holds.
#[inline(always)]
pub fn from_lane(value: u32, lane: u32) -> u32 {
    let result;
    // SAFETY: it touches no memory.
    unsafe { asm!("shfl.sync.idx.b32 {}, {}, {}, 31, -1;", out(reg32) result, in(reg32) value, in(reg32) lane) };
    result
}

/// [`from_lane`] for 64 bits.
#[inline(always)]
pub fn address_from_lane(address: u64, lane: u32) -> u64 {
    u64::from(from_lane(address as u32, lane)) | u64::from(from_lane((address >> 32) as u32, lane)) << 32
}

/// `shfl.sync.bfly`: the `value` of the lane whose number differs from ours in the bits of `mask`.
#[inline(always)]
pub fn from_partner(value: u32, mask: u32) -> u32 {
    let result;
    // SAFETY: it touches no memory.
    unsafe { asm!("shfl.sync.bfly.b32 {}, {}, {}, 31, -1;", out(reg32) result, in(reg32) value, in(reg32) mask) };
    result
}

/// `shfl.sync.up`: the `value` of the lane `distance` below ours, or our own if there is none.
#[inline(always)]
pub fn from_below(value: u32, distance: u32) -> u32 {
    let result;
    // SAFETY: it touches no memory.
    unsafe { asm!("shfl.sync.up.b32 {}, {}, {}, 0, -1;", out(reg32) result, in(reg32) value, in(reg32) distance) };
    result
}

/// `vote.sync.ballot`: a bit for each lane, set where `condition` holds.
#[inline(always)]
pub fn ballot(condition: bool) -> u32 {
    let lanes;
    // SAFETY: it touches no memory.
    unsafe {
        asm!(
            "{{ .reg .pred p; setp.ne.b32 p, {1}, 0; vote.sync.ballot.b32 {0}, p, -1; }}",
            out(reg32) lanes, in(reg32) u32::from(condition),
        )
    };
    lanes
}

/// `bar.warp.sync`: orders the lanes' memory accesses before it against those after.
#[inline(always)]
pub fn sync() {
    // SAFETY: it only waits.
    unsafe { asm!("bar.warp.sync -1;") }
}

/// `elect.sync` (sm_90): true in one lane, the same each time. ptxas then knows that one thread runs what follows.
#[inline(always)]
pub fn elect() -> bool {
    let chosen: u32;
    // SAFETY: it touches no memory.
    unsafe { asm!("{{ .reg .pred p; elect.sync _|p, -1; selp.b32 {}, 1, 0, p; }}", out(reg32) chosen) };
    chosen != 0
}

/// The sum of `value` over this lane and those below it.
#[inline(always)]
pub fn running_sum(mut value: u32) -> u32 {
    for step in 0..5 {
        let below = from_below(value, 1 << step);
        value += if lane() >= 1 << step { below } else { 0 };
    }
    value
}

/// Gives each run of `lanes`, a constant power of two, the combination of its values.
#[inline(always)]
pub fn combine(mut value: f32, lanes: u32, combine: impl Fn(f32, f32) -> f32) -> f32 {
    for bit in 0..lanes.ilog2() {
        value = combine(value, f32::from_bits(from_partner(value.to_bits(), 1 << bit)));
    }
    value
}
