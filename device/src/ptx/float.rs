//! Conversions and arithmetic.

use core::arch::asm;

macro_rules! pure {
    ($($(#[$doc:meta])* fn $name:ident($($input:ident: $type:ty as $class:ident),*) -> $result:ty as $out:ident = $text:literal;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub fn $name($($input: $type),*) -> $result {
            let result;
            // SAFETY: a function of its operands alone.
            unsafe { asm!($text, out($out) result, $(in($class) $input,)* options(pure, nomem, nostack)) };
            result
        }
    )*};
}

pure! {
    /// Widens an f16.
    fn from_f16(bits: u16 as reg16) -> f32 as reg32 = "cvt.f32.f16 {}, {};";
    /// Rounds to f16.
    fn to_f16(value: f32 as reg32) -> u16 as reg16 = "cvt.rn.f16.f32 {}, {};";
    /// Rounds to bf16 (sm_80).
    fn to_bf16(value: f32 as reg32) -> u16 as reg16 = "cvt.rn.bf16.f32 {}, {};";
    /// Rounds two values to f16 and packs them (sm_80).
    fn to_f16_pair(low: f32 as reg32, high: f32 as reg32) -> u32 as reg32 = "cvt.rn.f16x2.f32 {0}, {2}, {1};";
    /// Rounds two values to bf16 and packs them (sm_80).
    fn to_bf16_pair(low: f32 as reg32, high: f32 as reg32) -> u32 as reg32 = "cvt.rn.bf16x2.f32 {0}, {2}, {1};";
    /// Rounds the bits of an f32 to those of a tf32, ties away from zero (sm_80).
    fn to_tf32(bits: u32 as reg32) -> u32 as reg32 = "cvt.rna.tf32.f32 {}, {};";
    /// `a·b + c`, rounded once.
    fn fma_f32(a: f32 as reg32, b: f32 as reg32, c: f32 as reg32) -> f32 as reg32 = "fma.rn.f32 {}, {}, {}, {};";
    /// `a·b + c`, rounded once.
    fn fma_f64(a: f64 as reg64, b: f64 as reg64, c: f64 as reg64) -> f64 as reg64 = "fma.rn.f64 {}, {}, {}, {};";
    /// `value`, whose origin LLVM cannot see, and so cannot fold into what is done with it.
    fn opaque(value: u32 as reg32) -> u32 as reg32 = "mov.b32 {}, {};";
    /// As [`opaque`].
    fn opaque_address(value: u64 as reg64) -> u64 as reg64 = "mov.b64 {}, {};";
    /// 2 to a power, within 2 ulp. A subnormal result becomes zero.
    fn exp2(power: f32 as reg32) -> f32 as reg32 = "ex2.approx.ftz.f32 {}, {};";
    /// The logarithm to base 2, within 2⁻²² or 2 ulp. That of zero is −∞.
    fn log2(value: f32 as reg32) -> f32 as reg32 = "lg2.approx.ftz.f32 {}, {};";
    /// The hyperbolic tangent, with a relative error of at most 2⁻¹¹.
    fn tanh(value: f32 as reg32) -> f32 as reg32 = "tanh.approx.f32 {}, {};";
    /// The reciprocal, within 1 ulp. Subnormals count as zero.
    fn reciprocal(value: f32 as reg32) -> f32 as reg32 = "rcp.approx.ftz.f32 {}, {};";
    /// One over the square root, within 2 ulp.
    fn rsqrt(value: f32 as reg32) -> f32 as reg32 = "rsqrt.approx.f32 {}, {};";
}

/// [`to_bf16_pair`] in a portable kernel. `portable` is the same bits, worked out without that instruction. From sm_90
/// the instruction replaces them, and ptxas drops that work.
#[inline(always)]
pub fn to_bf16_pair_or(mut portable: u32, low: f32, high: f32) -> u32 {
    // SAFETY: a function of its operands alone.
    unsafe {
        asm!(
            "\n// sm_90: cvt.rn.bf16x2.f32 {0}, {2}, {1};\n",
            inout(reg32) portable, in(reg32) low, in(reg32) high, options(pure, nomem, nostack),
        )
    };
    portable
}

/// `value`, hidden from LLVM. A loop up to a hidden bound is not unrolled, which keeps cold code small.
#[inline(always)]
pub fn hidden(value: u32) -> u32 {
    let result;
    // SAFETY: a move between registers.
    unsafe { asm!("mov.b32 {}, {};", out(reg32) result, in(reg32) value, options(nomem, nostack)) };
    result
}

/// As [`hidden`], which also keeps what is computed from `stride` inside the loop where it is written.
#[inline(always)]
pub fn hidden_stride(stride: i64) -> i64 {
    let result;
    // SAFETY: a move between registers.
    unsafe { asm!("mov.b64 {}, {};", out(reg64) result, in(reg64) stride, options(nomem, nostack)) };
    result
}

/// Keeps ptxas from unrolling the loop whose body this begins.
#[inline(always)]
pub fn keep_rolled() {
    // SAFETY: no instruction.
    unsafe { asm!(".pragma \"nounroll\";", options(nomem, nostack)) }
}
