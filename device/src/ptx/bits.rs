//! Moving bits between registers.

use core::arch::asm;

/// `selp`: `yes` or `no`. LLVM turns an `if` between two elements of an array into an indexed load, from local memory.
#[inline(always)]
pub fn select(condition: bool, yes: u32, no: u32) -> u32 {
    let result;
    // SAFETY: a function of its operands alone.
    unsafe {
        asm!(
            "{{ .reg .pred p; setp.ne.b32 p, {3}, 0; selp.b32 {0}, {1}, {2}, p; }}",
            out(reg32) result, in(reg32) yes, in(reg32) no, in(reg32) u32::from(condition),
            options(pure, nomem, nostack),
        )
    };
    result
}

/// `shf.r.wrap`: the 32 bits that start `shift % 32` bits into `low` and run on into `high`.
#[inline(always)]
pub fn funnel_right(low: u32, high: u32, shift: u32) -> u32 {
    let result;
    // SAFETY: a function of its operands alone.
    unsafe {
        asm!(
            "shf.r.wrap.b32 {}, {}, {}, {};",
            out(reg32) result, in(reg32) low, in(reg32) high, in(reg32) shift, options(pure, nomem, nostack),
        )
    };
    result
}

/// `prmt`: the low bytes of four words, in one.
#[inline(always)]
pub fn low_bytes([a, b, c, d]: [u32; 4]) -> u32 {
    let result;
    // SAFETY: a function of its operands alone.
    unsafe {
        asm!(
            "{{ .reg .b32 x, y; prmt.b32 x, {1}, {2}, 0x40; prmt.b32 y, {3}, {4}, 0x40; prmt.b32 {0}, x, y, 0x5410; }}",
            out(reg32) result, in(reg32) a, in(reg32) b, in(reg32) c, in(reg32) d, options(pure, nomem, nostack),
        )
    };
    result
}

/// `prmt`: four of the eight bytes of `low` and `high`, which the four nibbles of `choice` name.
#[inline(always)]
pub fn permute(low: u32, high: u32, choice: u32) -> u32 {
    let result;
    // SAFETY: a function of its operands alone.
    unsafe {
        asm!(
            "prmt.b32 {}, {}, {}, {};",
            out(reg32) result, in(reg32) low, in(reg32) high, in(reg32) choice, options(pure, nomem, nostack),
        )
    };
    result
}
