//! The clock that all SMs share.

use core::arch::asm;

/// `%globaltimer`. It moves in steps of 32 on Hopper, and of up to about a thousand on older GPUs.
#[inline(always)]
pub fn nanoseconds() -> u64 {
    let now;
    // SAFETY: it only reads a special register.
    unsafe { asm!("mov.u64 {}, %globaltimer;", out(reg64) now, options(nostack)) };
    now
}
