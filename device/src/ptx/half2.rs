//! Arithmetic on two f16 values at once.

use super::float::from_f16;
use crate::abi::DType;
use crate::number::Half;
use core::arch::asm;

/// Two f16 values in one register, the first in the low bits.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Half2(pub u32);

impl Half2 {
    pub const ZERO: Self = Self(0);

    #[inline(always)]
    fn half(self, index: usize) -> u16 {
        (self.0 >> (16 * index)) as u16
    }

    /// Value 0 or 1, in both places.
    #[inline(always)]
    pub fn twice(self, index: usize) -> Self {
        let half = u32::from(self.half(index));
        Self(half << 16 | half)
    }

    /// Value 0 or 1, as an f32.
    #[inline(always)]
    pub fn widen(self, index: usize) -> f32 {
        from_f16(self.half(index))
    }

    /// `fma.f16x2`: `self·factor + addend` in each place, rounded once to f16.
    #[inline(always)]
    pub fn mul_add(self, factor: Self, addend: Self) -> Self {
        let result;
        // SAFETY: a function of its operands alone.
        unsafe {
            asm!(
                "fma.rn.f16x2 {}, {}, {}, {};",
                out(reg32) result, in(reg32) self.0, in(reg32) factor.0, in(reg32) addend.0,
                options(pure, nomem, nostack),
            )
        };
        Self(result)
    }
}

/// [`Half2::mul_add`] for pairs of f16 or of bf16 (sm_80). Subnormals count, and cost no time.
#[inline(always)]
pub fn fma_pairs<T: Half>(pair: u32, factor: u32, addend: u32) -> u32 {
    if const { matches!(T::DTYPE, DType::F16) } {
        return Half2(pair).mul_add(Half2(factor), Half2(addend)).0;
    }
    let result;
    // SAFETY: a function of its operands alone.
    unsafe {
        asm!(
            "fma.rn.bf16x2 {}, {}, {}, {};",
            out(reg32) result, in(reg32) pair, in(reg32) factor, in(reg32) addend, options(pure, nomem, nostack),
        )
    };
    result
}
