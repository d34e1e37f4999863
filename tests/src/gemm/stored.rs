//! Buffers whose element type is chosen at run time.

use ferrogemm::internal::abi::DType;
use ferrogemm::{Buffer, Element, F8E4M3, F8E5M2, Layout, Result, Stream, View, ViewMut, bf16, f16};
use std::any::Any;

/// Runs `$body` with `$T` standing for the type that `$dtype` names.
macro_rules! with_type {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::gemm::stored::with_type!($dtype, $T => $body; F16 ferrogemm::f16, BF16 ferrogemm::bf16, F32 f32, F64 f64,
            E4M3 ferrogemm::F8E4M3, E5M2 ferrogemm::F8E5M2, I8 i8, I32 i32)
    };
    ($dtype:expr, float $T:ident => $body:expr) => {
        $crate::gemm::stored::with_type!($dtype, $T => $body; F16 ferrogemm::f16, BF16 ferrogemm::bf16, F32 f32, F64 f64)
    };
    ($dtype:expr, $T:ident => $body:expr; $($name:ident $type:ty),*) => {
        match $dtype {
            $(ferrogemm::internal::abi::DType::$name => {
                type $T = $type;
                $body
            })*
            other => unreachable!("{other:?} has no place here"),
        }
    };
}
pub(super) use with_type;

/// A type that a product reads or writes.
pub trait Stored: Element {
    /// A value next to it. An integer has no NaN, and takes a value that stands out instead.
    fn narrow(value: f64) -> Self;
    fn widen(self) -> f64;
}

macro_rules! stored {
    ($($type:ty: $narrow:expr, $widen:expr;)*) => {$(
        impl Stored for $type {
            fn narrow(value: f64) -> Self {
                $narrow(value)
            }

            fn widen(self) -> f64 {
                $widen(self)
            }
        }
    )*};
}

stored! {
    f16: |value| f16::from_f32_const(value as f32), f16::to_f64_const;
    bf16: |value| bf16::from_f32_const(value as f32), bf16::to_f64_const;
    f32: |value| value as f32, f64::from;
    f64: f64::from, f64::from;
    F8E4M3: |value| F8E4M3::from_f32(value as f32), |value| F8E4M3::to_f32(value).into();
    F8E5M2: to_e5m2, |value| F8E5M2::to_f32(value).into();
    i8: |value: f64| if value.is_nan() { 113 } else { value.round() as i8 }, f64::from;
    i32: |value: f64| if value.is_nan() { i32::MIN } else { value.round() as i32 }, f64::from;
}

/// `from_f32` saturates, so it gives no infinity.
fn to_e5m2(value: f64) -> F8E5M2 {
    match value.is_infinite() {
        true => F8E5M2::from_bits(if value > 0.0 { 0x7c } else { 0xfc }),
        false => F8E5M2::from_f32(value as f32),
    }
}

/// A buffer, and the layout of the array in it.
pub struct OnDevice {
    pub dtype: DType,
    pub layout: Layout,
    buffer: Box<dyn Any>,
}

impl OnDevice {
    pub fn new<T: Element>(buffer: Buffer<T>, layout: Layout) -> Self {
        Self { dtype: T::DTYPE, layout, buffer: Box::new(buffer) }
    }

    pub fn buffer<T: Element>(&self) -> &Buffer<T> {
        self.buffer.downcast_ref().expect("the buffer has another type")
    }

    pub fn buffer_mut<T: Element>(&mut self) -> &mut Buffer<T> {
        self.buffer.downcast_mut().expect("the buffer has another type")
    }

    pub fn view<T: Element>(&self) -> Result<View<'_, T>> {
        self.buffer().view(self.layout)
    }

    pub fn view_mut<T: Element>(&mut self) -> Result<ViewMut<'_, T>> {
        let layout = self.layout;
        self.buffer_mut().view_mut(layout)
    }

    /// Overwrites the whole buffer with another of the same size.
    pub fn restore(&mut self, stream: &Stream, from: &Self) -> Result<()> {
        with_type!(self.dtype, T => {
            let len = [from.buffer::<T>().len()];
            stream.copy(from.buffer::<T>().view(len)?, self.buffer_mut::<T>().view_mut(len)?)
        })
    }

    /// The whole buffer.
    pub fn download(&self, stream: &Stream) -> Result<Vec<f64>> {
        with_type!(self.dtype, T => Ok(stream.download(self.buffer::<T>())?.into_iter().map(T::widen).collect()))
    }
}
