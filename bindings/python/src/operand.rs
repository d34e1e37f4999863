//! From Python's description of an array to a typed view.

use crate::error::{Exception, Result};
use ferrogemm::{Element, Error, Layout, View, ViewMut};
use pyo3::FromPyObject;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::pybacked::PyBackedStr;
use std::ptr;

/// The address of the first element, the name of its type, the sizes, and the strides in elements.
#[derive(FromPyObject)]
pub struct Operand(usize, PyBackedStr, Vec<usize>, Vec<isize>);

impl Operand {
    pub fn dtype(&self) -> &str {
        &self.1
    }

    /// # Safety
    /// `T` is the operand's type, and the package has kept its promises.
    pub unsafe fn view<T: Element>(&self, name: &str) -> Result<View<'_, T>> {
        // SAFETY: the caller's promise.
        unsafe { View::from_raw(ptr::with_exposed_provenance(self.0), self.layout()) }.map_err(naming(name))
    }

    /// # Safety
    /// As for [`view`](Self::view), and the operand is an output.
    pub unsafe fn view_mut<T: Element>(&self, name: &str) -> Result<ViewMut<'_, T>> {
        // SAFETY: the caller's promise.
        unsafe { ViewMut::from_raw(ptr::with_exposed_provenance_mut(self.0), self.layout()) }.map_err(naming(name))
    }

    fn layout(&self) -> Layout {
        Layout::strided(&self.2, &self.3)
    }

    pub fn wrong_type(&self, name: &str, accepted: &[&str]) -> Exception {
        PyTypeError::new_err(format!("`{name}` holds {}; it must hold {}", self.dtype(), accepted.join(" or "))).into()
    }
}

/// Says whose pointer or layout the library has refused.
fn naming(name: &str) -> impl FnOnce(Error) -> Exception {
    move |error| match error {
        Error::InvalidArgument { argument, problem, .. } => {
            PyValueError::new_err(format!("the {argument} of `{name}` {problem}")).into()
        }
        other => other.into(),
    }
}

/// A type that arrays hold, with the name that NumPy and PyTorch have for it.
pub trait Named {
    const NAME: &str;
}

macro_rules! names {
    ($($type:ty => $name:literal),*) => {$(
        impl Named for $type {
            const NAME: &str = $name;
        }
    )*};
}

names! {
    ferrogemm::f16 => "float16", ferrogemm::bf16 => "bfloat16", f32 => "float32", f64 => "float64",
    ferrogemm::F8E4M3 => "float8_e4m3fn", ferrogemm::F8E5M2 => "float8_e5m2", i8 => "int8", i32 => "int32", bool => "bool"
}

/// Evaluates the arm for the type that the operand holds. With none, it returns a `TypeError` from the function.
macro_rules! by_type {
    ($operand:ident as $name:literal: $($type:ty => $arm:expr),+) => {
        match $operand.dtype() {
            $(<$type as $crate::operand::Named>::NAME => $arm,)+
            _ => return Err($operand.wrong_type($name, &[$(<$type as $crate::operand::Named>::NAME),+])),
        }
    };
}

/// Evaluates `$body` with `$view` as the operand's view, in whichever of the listed types it holds.
macro_rules! with_view {
    ($operand:ident.$method:ident($name:literal) in [$($type:ty),+], |$view:ident| $body:expr) => {
        $crate::operand::by_type!($operand as $name: $($type => {
            // SAFETY: the type has just been matched, and the package answers for the memory.
            let $view = unsafe { $operand.$method::<$type>($name) }?;
            $body
        }),+)
    };
}

pub(crate) use {by_type, with_view};
