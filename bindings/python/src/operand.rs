//! From Python's description of an array to a typed view.

use crate::error::{Exception, Result};
use ferrogemm::{Element, Error, Layout, View, ViewMut};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use std::ops::Range;
use std::{iter, ptr};

/// The most axes of a view.
const MOST_AXES: usize = 8;

/// Python gives it as a tuple: the address of the first element, the name of its type, the sizes and the strides.
pub struct Operand {
    pub address: usize,
    pub dtype: DType,
    pub layout: Layout,
}

impl FromPyObject<'_, '_> for Operand {
    type Error = PyErr;

    fn extract(tuple: Borrowed<PyAny>) -> PyResult<Self> {
        let (address, dtype, shape, strides): (_, _, Bound<PyAny>, Bound<PyAny>) = tuple.extract()?;
        Ok(Self { address, dtype, layout: layout_of(&shape, &strides)? })
    }
}

/// The layout that two lists of DLPack's describe.
pub fn layout_from(shape: &[i64], strides: &[i64]) -> Option<Layout> {
    let (mut sizes, mut steps) = ([0; MOST_AXES], [0; MOST_AXES]);
    let (sizes, steps) = (sizes.get_mut(..shape.len())?, steps.get_mut(..shape.len())?);
    for axis in 0..shape.len() {
        (sizes[axis], steps[axis]) = (shape[axis].try_into().ok()?, strides[axis].try_into().ok()?);
    }
    Some(Layout::strided(&*sizes, &*steps))
}

/// The layout that two tuples describe. This allocates nothing.
pub fn layout_of(shape: &Bound<PyAny>, strides: &Bound<PyAny>) -> PyResult<Layout> {
    let (shape, strides) = (shape.cast::<PyTuple>()?, strides.cast::<PyTuple>()?);
    let (rank, mut sizes, mut steps) = (shape.len(), [0; MOST_AXES], [0; MOST_AXES]);
    if rank > MOST_AXES {
        return Err(PyValueError::new_err(format!("an array has {rank} axes; the limit is {MOST_AXES}")));
    }
    for axis in 0..rank {
        (sizes[axis], steps[axis]) =
            (shape.get_borrowed_item(axis)?.extract()?, strides.get_borrowed_item(axis)?.extract()?);
    }
    Ok(Layout::strided(&sizes[..rank], &steps[..rank]))
}

/// A type that some call takes.
#[derive(Clone, Copy)]
pub struct DType {
    name: &'static str,
    bytes: usize,
}

impl DType {
    pub const fn of<T: Named>() -> Self {
        Self { name: T::NAME, bytes: size_of::<T>() }
    }
}

impl FromPyObject<'_, '_> for DType {
    type Error = PyErr;

    fn extract(name: Borrowed<PyAny>) -> PyResult<Self> {
        let name: &str = name.extract()?;
        let known = DTYPES.iter().copied().find(|known| known.name == name);
        known.ok_or_else(|| PyTypeError::new_err(format!("ferrogemm does not take {name}")))
    }
}

impl Operand {
    pub fn dtype(&self) -> &str {
        self.dtype.name
    }

    pub fn with_layout(&self, layout: Layout) -> Self {
        Self { layout, ..*self }
    }

    /// Whether the spans of their addresses meet. They may do so and yet share no element.
    pub fn meets(&self, other: &Self) -> bool {
        let (own, other) = (self.span(), other.span());
        own.start.max(other.start) < own.end.min(other.end)
    }

    fn span(&self) -> Range<i128> {
        if self.layout.is_empty() {
            return 0..0;
        }
        let (first, bytes) = (self.address as i128, self.dtype.bytes as i128);
        let travels = iter::zip(self.layout.sizes(), self.layout.strides())
            .map(|(&size, &stride)| ((size - 1) as i128 * stride as i128).saturating_mul(bytes));
        travels.fold(first..first + bytes, |span, travel| {
            span.start.saturating_add(travel.min(0))..span.end.saturating_add(travel.max(0))
        })
    }

    /// # Safety
    /// `T` is the operand's type, and the package has kept its promises.
    pub unsafe fn view<T: Element>(&self, name: &str) -> Result<View<'_, T>> {
        // SAFETY: the address and layout describe live `T`s on the stream's device, which nothing writes while the call
        // reads them.
        unsafe { View::from_raw(ptr::with_exposed_provenance(self.address), self.layout) }.map_err(naming(name))
    }

    /// # Safety
    /// As for [`view`](Self::view), and the operand is an output.
    pub unsafe fn view_mut<T: Element>(&self, name: &str) -> Result<ViewMut<'_, T>> {
        // SAFETY: the address and layout describe live `T`s on the stream's device, which overlap no input of the call.
        unsafe { ViewMut::from_raw(ptr::with_exposed_provenance_mut(self.address), self.layout) }.map_err(naming(name))
    }

    /// The view of an input that may hold only one type.
    pub fn typed<T: Element + Named>(&self, name: &str) -> Result<View<'_, T>> {
        self.expect(name, T::NAME)?;
        // SAFETY: the type has just been matched, and the package answers for the memory.
        unsafe { self.view(name) }
    }

    /// The same for an output.
    pub fn typed_mut<T: Element + Named>(&self, name: &str) -> Result<ViewMut<'_, T>> {
        self.expect(name, T::NAME)?;
        // SAFETY: the type has just been matched, and the package answers for the memory.
        unsafe { self.view_mut(name) }
    }

    /// Two neighbouring int32, as one word.
    pub fn as_word(&self, name: &str) -> Result<View<'_, i64>> {
        self.expect(name, i32::NAME)?;
        if self.layout != Layout::packed([2]) {
            return Err(PyValueError::new_err(format!("`{name}` must be one int64")).into());
        }
        // SAFETY: the eight bytes are live, any bits are an `i64`, and a pointer that is not aligned is refused.
        unsafe { View::from_raw(ptr::with_exposed_provenance(self.address), [1]) }.map_err(naming(name))
    }

    fn expect(&self, name: &str, dtype: &str) -> Result<()> {
        if self.dtype() == dtype { Ok(()) } else { Err(self.wrong_type(name, &[dtype])) }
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
    ($($type:ty => $name:literal),*) => {
        const DTYPES: &[DType] = &[$(DType::of::<$type>()),*];

        $(impl Named for $type {
            const NAME: &str = $name;
        })*
    };
}

names! {
    ferrogemm::f16 => "float16", ferrogemm::bf16 => "bfloat16", f32 => "float32", f64 => "float64",
    ferrogemm::F8E4M3 => "float8_e4m3fn", ferrogemm::F8E5M2 => "float8_e5m2", i8 => "int8", u8 => "uint8",
    i32 => "int32", bool => "bool",
    ferrogemm::Complex<f32> => "complex64", ferrogemm::Complex<f64> => "complex128"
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
