//! Borrowed, strided windows on memory that the GPU can reach.

use crate::resource::Resource;
use crate::{Complex, Element, Error, Layout, Result};
use ferrogemm_kernels::abi::DType;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

/// A view with its element type as a value: what the inside of the library works on.
#[derive(Clone, Copy)]
pub(crate) struct Operand<'a> {
    pub dtype: DType,
    /// The address of the first element: the layout's offset is already counted in.
    pub address: u64,
    pub layout: Layout,
    /// `None` for foreign memory, which is not tracked, and for an empty buffer.
    pub resource: Option<&'a Arc<Resource>>,
    /// Whether each element stands for the conjugate of what is stored.
    pub is_conjugated: bool,
}

impl<'a> Operand<'a> {
    /// A view of the `len` elements at `base`.
    pub fn within(
        dtype: DType,
        base: u64,
        len: usize,
        resource: Option<&'a Arc<Resource>>,
        layout: Layout,
    ) -> Result<Self> {
        layout.check_within(len)?;
        Ok(Self { dtype, address: base, layout: layout.offset(0), resource, is_conjugated: false }.with_layout(layout))
    }

    pub fn foreign(dtype: DType, address: u64, layout: Layout) -> Result<Self> {
        if let Some((lowest, highest)) = layout.reach()? {
            let bytes = dtype.bytes() as u64;
            if address == 0 || !address.is_multiple_of(bytes) {
                return Err(Error::invalid(
                    "pointer",
                    format!("is {address:#x}; it must be a nonzero multiple of {bytes}"),
                ));
            }
            let addressable = |position: i128| {
                (0..i128::from(i64::MAX as u64 / bytes)).contains(&(position + i128::from(address / bytes)))
            };
            if !addressable(lowest) || !addressable(highest) {
                return Err(Error::invalid("layout", format!("({layout:?}) reaches outside the address space")));
            }
        }
        Ok(Self { dtype, address, layout: layout.offset(0), resource: None, is_conjugated: false }.with_layout(layout))
    }

    /// Refuses a conjugated view, in an operation that reads what is stored.
    #[inline]
    pub fn check_stored(&self) -> Result<()> {
        match self.is_conjugated {
            true => Err(Error::invalid("view", "is conjugated, and only a `Gemm` can read such a view")),
            false => Ok(()),
        }
    }

    /// The same buffer through a layout derived from this one's.
    #[inline]
    pub fn with_layout(self, layout: Layout) -> Self {
        let moved = layout.start().wrapping_sub(self.layout.start()).wrapping_mul(self.dtype.bytes());
        Self { address: self.address.wrapping_add(moved as u64), layout, ..self }
    }

    /// Keeps `len` indices of `axis`, from `start` on.
    pub fn narrow(&self, axis: usize, start: usize, len: usize) -> Result<Self> {
        Ok(self.with_layout(self.layout.narrow(axis, start, len)?))
    }
}

/// A strided window for reading on a [`Buffer`](crate::Buffer) or other memory. Changing a view copies no element.
///
/// ```
/// use ferrogemm::Gpu;
///
/// let stream = Gpu::emulated()?.stream()?;
/// let x = stream.upload(&[1, 2, 3, 4, 5, 6])?;
/// let mut last_columns = [0; 4];
/// stream.read(x.view([2, 3])?.narrow(1, 1, 2)?.t(), &mut last_columns)?;
/// assert_eq!(last_columns, [2, 5, 3, 6]);
/// # Ok::<(), ferrogemm::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct View<'a, T> {
    operand: Operand<'a>,
    element: PhantomData<&'a T>,
}

/// A strided window for writing. No two of its indices name the same element.
///
/// It borrows its buffer exclusively, so an output cannot also be an input:
///
/// ```compile_fail,E0502
/// # fn main() -> ferrogemm::Result<()> {
/// # let stream = ferrogemm::Gpu::from_env()?.stream()?;
/// let mut x = stream.zeros::<f32>(4)?;
/// stream.copy(x.view([2, 2])?.t(), x.view_mut([2, 2])?)?;
/// # Ok(()) }
/// ```
///
/// Nor can it be written while a view made from it is in use:
///
/// ```compile_fail,E0505
/// # fn main() -> ferrogemm::Result<()> {
/// # let stream = ferrogemm::Gpu::from_env()?.stream()?;
/// # let mut x = stream.zeros::<f32>(4)?;
/// let out = x.view_mut([2, 2])?;
/// stream.copy(out.as_view().t(), out)?;
/// # Ok(()) }
/// ```
///
/// To compute one part of a buffer from another, split it:
///
/// ```
/// # fn main() -> ferrogemm::Result<()> {
/// # let stream = ferrogemm::Gpu::emulated()?.stream()?;
/// let mut x = stream.upload(&[1, 2, 3, 4])?;
/// let (top, bottom) = x.view_mut([2, 2])?.split_at(0, 1)?;
/// stream.copy(top.as_view(), bottom)?;
/// assert_eq!(stream.download(&x)?, [1, 2, 1, 2]);
/// # Ok(()) }
/// ```
pub struct ViewMut<'a, T> {
    operand: Operand<'a>,
    element: PhantomData<&'a mut T>,
}

macro_rules! common_methods {
    ($view:ident) => {
        impl<'a, T: Element> $view<'a, T> {
            #[inline]
            fn wrap(operand: Operand<'a>) -> Self {
                Self { operand, element: PhantomData }
            }

            #[inline]
            pub(crate) fn operand(&self) -> Operand<'a> {
                self.operand
            }

            /// Its sizes, strides and offset.
            pub fn layout(&self) -> &Layout {
                &self.operand.layout
            }

            /// The number of elements along each axis.
            pub fn sizes(&self) -> &[usize] {
                self.layout().sizes()
            }

            /// The step along each axis, in elements.
            pub fn strides(&self) -> &[isize] {
                self.layout().strides()
            }

            /// The transpose: swaps the last two axes. A view with fewer stays as it is.
            #[must_use]
            pub fn t(self) -> Self {
                Self::wrap(self.operand.with_layout(self.layout().t()))
            }

            /// Reorders the axes: axis `i` of the result is axis `axes[i]` of this view.
            pub fn permute(self, axes: impl AsRef<[usize]>) -> Result<Self> {
                Ok(Self::wrap(self.operand.with_layout(self.layout().permute(axes.as_ref())?)))
            }

            /// Keeps `len` indices of `axis`, from `start` on.
            pub fn narrow(self, axis: usize, start: usize, len: usize) -> Result<Self> {
                self.operand.narrow(axis, start, len).map(Self::wrap)
            }
        }

        impl<T: Element> fmt::Debug for $view<'_, T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}<{}>({:?})", stringify!($view), T::DTYPE.name(), self.layout())
            }
        }
    };
}

common_methods!(View);
common_methods!(ViewMut);

impl<'a, T: Element> View<'a, T> {
    pub(crate) fn new(operand: Operand<'a>) -> Self {
        Self::wrap(operand)
    }

    /// Borrows memory that other code owns. The layout's offset counts from `pointer`. Its uses are not tracked.
    ///
    /// # Safety
    /// The GPU can read a valid `T` at every element, and nothing writes or frees them until all work queued with this
    /// view, and every launch of a graph that captured it, has finished.
    pub unsafe fn from_raw(pointer: *const T, layout: impl Into<Layout>) -> Result<Self> {
        Operand::foreign(T::DTYPE, pointer.expose_provenance() as u64, layout.into()).map(Self::wrap)
    }

    /// Repeats axes of size 1, and adds leading axes, to fill `sizes` as NumPy does.
    pub fn broadcast(self, sizes: impl AsRef<[usize]>) -> Result<Self> {
        Ok(Self::wrap(self.operand.with_layout(self.layout().broadcast(sizes.as_ref())?)))
    }
}

impl<T> View<'_, Complex<T>>
where
    Complex<T>: Element,
{
    /// The conjugates of the same elements. Only a [`Gemm`](crate::Gemm) can read such a view.
    #[must_use]
    pub fn conj(self) -> Self {
        Self::wrap(Operand { is_conjugated: !self.operand.is_conjugated, ..self.operand })
    }
}

impl<'a, T: Element> ViewMut<'a, T> {
    /// The caller holds the operand's memory exclusively for `'a`.
    pub(crate) fn new(operand: Operand<'a>) -> Result<Self> {
        operand.layout.check_distinct()?;
        Ok(Self::wrap(operand))
    }

    /// Borrows memory that other code owns. The layout's offset counts from `pointer`. Its uses are not tracked.
    ///
    /// # Safety
    /// The GPU can read a valid `T` and write at every element, and nothing else touches or frees them until all work
    /// queued with this view, and every launch of a graph that captured it, has finished.
    pub unsafe fn from_raw(pointer: *mut T, layout: impl Into<Layout>) -> Result<Self> {
        Self::new(Operand::foreign(T::DTYPE, pointer.expose_provenance() as u64, layout.into())?)
    }

    /// The same view for a shorter time, so that this one can be used again afterwards.
    pub fn reborrow(&mut self) -> ViewMut<'_, T> {
        ViewMut::wrap(self.operand)
    }

    /// The same elements, for reading.
    pub fn as_view(&self) -> View<'_, T> {
        View::wrap(self.operand)
    }

    /// The part before `index` along `axis`, and the part from it on.
    pub fn split_at(self, axis: usize, index: usize) -> Result<(Self, Self)> {
        let size = self.layout().size_of_axis(axis)?;
        if index > size {
            return Err(Error::invalid("index", format!("is {index}, which passes the size of axis {axis}, {size}")));
        }
        let (before, after) = (self.operand.narrow(axis, 0, index)?, self.operand.narrow(axis, index, size - index)?);
        Ok((Self::wrap(before), Self::wrap(after)))
    }
}
