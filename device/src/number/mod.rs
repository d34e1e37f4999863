//! The element types, and the types in which their sums are kept.

mod real;
mod summand;

pub use summand::Summand;

use crate::abi::{DType, Scalar};
use crate::ptx::float;
use crate::ptx::memory::Words;
use crate::ptx::warpgroup::{Element, Input};
use core::ops::{Add, Mul, Neg, Sub};

/// A floating-point element.
pub trait Number: Copy {
    /// The type of its sums.
    type Sum: Real;
    const DTYPE: DType;
    const BYTES: usize = size_of::<Self>();
    const ZERO: Self;

    /// The same value, exactly.
    fn widen(self) -> Self::Sum;
    /// The nearest value, ties to even.
    fn round(sum: Self::Sum) -> Self;
    /// Element `index` of some loaded bytes.
    fn unpack(words: Words, index: usize) -> Self;
    /// Rounds as many values as fit in 16 bytes, or fewer, and lays them out for a store.
    fn pack(sums: &[Self::Sum]) -> Words;
}

/// f32 or f64.
pub trait Real:
    Number<Sum = Self> + PartialOrd + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Neg<Output = Self>
{
    /// The logarithm of e to the base of [`raise`](Self::raise).
    const LOG_E: f64;

    /// A literal.
    fn constant(value: f64) -> Self;
    /// The host's rounding of a factor to this type.
    fn scalar(scalar: &Scalar) -> Self;
    /// `self·factor + addend`, rounded once.
    fn fma(self, factor: Self, addend: Self) -> Self;
    /// e to this power.
    fn exp(self) -> Self;
    /// The base that is cheapest for this type, to this power.
    fn raise(self) -> Self;
    /// One over this.
    fn reciprocal(self) -> Self;
    /// The chance that a standard normal variable exceeds the magnitude of this.
    fn normal_tail(self) -> Self;
}

/// f16 or bf16.
pub trait Half: Number<Sum = f32> + Element {
    /// Whether kernels for this type may use the instructions that came with sm_80.
    const SM80: bool;

    /// Rounds two values and packs them into one register.
    fn pair(low: f32, high: f32) -> u32;
}

/// An IEEE half. `F16<false>` does without the instructions that came with sm_80.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct F16<const SM80: bool = true>(pub u16);

/// The upper half of an f32. `Bf16<false>` does without the conversions that came with sm_80.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Bf16<const SM80: bool = true>(pub u16);

/// An f32 of which the tensor cores read the upper 19 bits.
pub enum Tf32 {}
/// fp8 with 4 bits of exponent.
pub enum E4M3 {}
/// fp8 with 5 bits of exponent.
pub enum E5M2 {}

macro_rules! elements {
    ($([$($generics:tt)*] $type:ty: $input:ident),*) => {
        $(impl<$($generics)*> Element for $type {
            const INPUT: Input = Input::$input;
        })*
    };
}

elements!([const SM80: bool] F16<SM80>: F16, [const SM80: bool] Bf16<SM80>: Bf16);
elements!([] Tf32: Tf32, [] E4M3: E4M3, [] E5M2: E5M2, [] i8: I8);

macro_rules! half {
    ($type:ident, $dtype:ident, $pair:path, widen: $widen:expr, round: $round:expr) => {
        impl<const SM80: bool> Number for $type<SM80> {
            type Sum = f32;
            const DTYPE: DType = DType::$dtype;
            const ZERO: Self = Self(0);

            #[inline(always)]
            fn widen(self) -> f32 {
                $widen(self.0)
            }

            #[inline(always)]
            fn round(sum: f32) -> Self {
                Self($round(sum))
            }

            #[inline(always)]
            fn unpack(words: Words, index: usize) -> Self {
                Self((words[index / 2] >> (index % 2 * 16)) as u16)
            }

            #[inline(always)]
            fn pack(sums: &[f32]) -> Words {
                let word = |i: usize| match sums.len().saturating_sub(2 * i) {
                    0 => 0,
                    1 => Self::round(sums[2 * i]).0.into(),
                    _ => Self::pair(sums[2 * i], sums[2 * i + 1]),
                };
                [word(0), word(1), word(2), word(3)]
            }
        }

        impl<const SM80: bool> Half for $type<SM80> {
            const SM80: bool = SM80;

            #[inline(always)]
            fn pair(low: f32, high: f32) -> u32 {
                if SM80 {
                    $pair(low, high)
                } else {
                    u32::from(Self::round(low).0) | u32::from(Self::round(high).0) << 16
                }
            }
        }
    };
}

half!(F16, F16, float::to_f16_pair, widen: float::from_f16, round: float::to_f16);
half!(Bf16, BF16, float::to_bf16_pair, widen: widen_bf16, round: round_bf16::<SM80>);

#[inline(always)]
fn widen_bf16(bits: u16) -> f32 {
    f32::from_bits(u32::from(bits) << 16)
}

#[inline(always)]
fn round_bf16<const SM80: bool>(value: f32) -> u16 {
    let bits = value.to_bits();
    match SM80 {
        true => float::to_bf16(value),
        false if value.is_nan() => 0x7fff,
        // Adding just under a half, or a half when the kept part is odd, rounds ties to even.
        false => ((bits + 0x7fff + (bits >> 16 & 1)) >> 16) as u16,
    }
}

impl Number for f32 {
    type Sum = f32;
    const DTYPE: DType = DType::F32;
    const ZERO: Self = 0.0;

    #[inline(always)]
    fn widen(self) -> f32 {
        self
    }

    #[inline(always)]
    fn round(sum: f32) -> f32 {
        sum
    }

    #[inline(always)]
    fn unpack(words: Words, index: usize) -> f32 {
        f32::from_bits(words[index])
    }

    #[inline(always)]
    fn pack(sums: &[f32]) -> Words {
        let word = |i: usize| if i < sums.len() { sums[i].to_bits() } else { 0 };
        [word(0), word(1), word(2), word(3)]
    }
}

impl Number for f64 {
    type Sum = f64;
    const DTYPE: DType = DType::F64;
    const ZERO: Self = 0.0;

    #[inline(always)]
    fn widen(self) -> f64 {
        self
    }

    #[inline(always)]
    fn round(sum: f64) -> f64 {
        sum
    }

    #[inline(always)]
    fn unpack(words: Words, index: usize) -> f64 {
        f64::from_bits(u64::from(words[2 * index]) | u64::from(words[2 * index + 1]) << 32)
    }

    #[inline(always)]
    fn pack(sums: &[f64]) -> Words {
        let (low, high) = (sums[0].to_bits(), if sums.len() > 1 { sums[1].to_bits() } else { 0 });
        [low as u32, (low >> 32) as u32, high as u32, (high >> 32) as u32]
    }
}
