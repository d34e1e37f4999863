//! Results do not depend on the caller's floating-point mode.
#![cfg(target_arch = "x86_64")]

use crate::rig::Rig;

/// Bits of MXCSR.
const EXCEPTION_FLAGS: u32 = 0x3f;
const DEFAULT: u32 = 0x1f80;
const FLUSH_SUBNORMALS: u32 = 0x8040;
const ROUND_UP: u32 = 0x4000;

fn replace_mode(new: u32) -> u32 {
    let mut old = 0u32;
    // SAFETY: both pointers are to live words, and the test itself does no floating-point arithmetic.
    unsafe { std::arch::asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &raw mut old, in(reg) &raw const new) };
    old & !EXCEPTION_FLAGS
}

#[test]
fn the_callers_mode_is_ignored_and_kept() {
    // Enough warps for every core to take some.
    let rig = Rig::new(64, 256);
    for mode in [DEFAULT | FLUSH_SUBNORMALS, DEFAULT | ROUND_UP] {
        replace_mode(mode);
        rig.expect("add.f32 %r0, 0f00000001, 0f00000002;", |_| 3);
        rig.expect("add.f32 %r0, 1.0, 0f30000000;", |_| 0x3f80_0000);
        // A decimal constant is rounded as the module is loaded.
        rig.expect("mov.f32 %r0, 1.4e-45;", |_| 1);
        rig.expect("mov.f32 %r0, 1.00000001;", |_| 0x3f80_0000);
        assert_eq!(replace_mode(DEFAULT), mode);
    }
}
