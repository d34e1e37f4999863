//! The types that buffers hold.

use crate::{Error, F8E4M3, F8E5M2, Result};
use ferrogemm_kernels::abi::DType;
use half::{bf16, f16};
use num_complex::Complex;
use std::fmt::Debug;

mod sealed {
    pub trait Sealed {}
    pub trait Pair<B> {}
}

/// A type that a [`Buffer`](crate::Buffer) can hold: a [`Float`], an 8-bit float, a [`Complex`] of `f32` or
/// `f64`, an integer of 8 to 64 bits, or `bool`.
///
/// This trait is sealed.
pub trait Element: sealed::Sealed + Copy + Default + Debug + PartialEq + Send + Sync + 'static {
    #[doc(hidden)]
    const DTYPE: DType;
}

/// [`f16`](struct@f16), [`bf16`], `f32` or `f64`.
///
/// This trait is sealed.
pub trait Float: Element + num_traits::Float {
    #[doc(hidden)]
    fn as_f64(self) -> f64;

    #[doc(hidden)]
    fn round_from(value: f64) -> Self;
}

/// A [`Float`], or a [`Complex`] of `f32` or `f64`.
///
/// This trait is sealed.
pub trait Scalar: Element + sealed::Pair<Self> {}

impl<T: Float> Scalar for T {}
impl Scalar for Complex<f32> {}
impl Scalar for Complex<f64> {}

/// A type that a [`Gemm`](crate::Gemm) can multiply by `B`: a [`Scalar`] by itself, `i8` by itself, or either 8-bit float
/// by either.
///
/// This trait is sealed.
pub trait Multiplies<B>: Element + sealed::Pair<B> {}

impl<A: Element + sealed::Pair<B>, B> Multiplies<B> for A {}
impl<T: Float> sealed::Pair<T> for T {}
impl sealed::Pair<Complex<f32>> for Complex<f32> {}
impl sealed::Pair<Complex<f64>> for Complex<f64> {}
impl sealed::Pair<i8> for i8 {}
impl sealed::Pair<F8E4M3> for F8E4M3 {}
impl sealed::Pair<F8E5M2> for F8E4M3 {}
impl sealed::Pair<F8E4M3> for F8E5M2 {}
impl sealed::Pair<F8E5M2> for F8E5M2 {}

macro_rules! elements {
    ($($type:ty => $dtype:ident),*) => {$(
        impl sealed::Sealed for $type {}
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}

elements! {
    f16 => F16, bf16 => BF16, f32 => F32, f64 => F64, bool => Bool, F8E4M3 => E4M3, F8E5M2 => E5M2,
    i8 => I8, u8 => U8, i16 => I16, u16 => U16, i32 => I32, u32 => U32, i64 => I64, u64 => U64,
    Complex<f32> => C32, Complex<f64> => C64
}

macro_rules! floats {
    ($($type:ty: $round:expr),*) => {$(
        impl Float for $type {
            fn as_f64(self) -> f64 {
                self.into()
            }

            fn round_from(value: f64) -> Self {
                $round(value)
            }
        }
    )*};
}

floats! {
    f16: |value| f16::from_f32(round_to_odd(value)),
    bf16: |value| bf16::from_f32(round_to_odd(value)),
    f32: |value| value as f32,
    f64: f64::from
}

/// An f32 that rounds to the same 16-bit number as `value`: where it is inexact, its last bit is set, so that it cannot
/// pass for a tie. `half`'s own conversions from f64 drop low bits first, and so round some values the wrong way.
fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    if f64::from(nearest) == value || !nearest.is_finite() {
        return nearest;
    }
    let toward_zero = nearest.to_bits() - u32::from(f64::from(nearest).abs() > value.abs());
    f32::from_bits(toward_zero | 1)
}

/// The bytes of `len` elements.
pub(crate) fn bytes_of<T: Element>(len: usize) -> Result<usize> {
    let too_many = || Error::invalid("len", format!("is {len}; that many {} cannot be addressed", T::DTYPE.name()));
    len.checked_mul(size_of::<T>()).filter(|&bytes| isize::try_from(bytes).is_ok()).ok_or_else(too_many)
}
