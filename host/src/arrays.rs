//! `ndarray`'s arrays, in and out.

use crate::{Buffer, Element, Error, Float, Gpu, HostGemm, Layout, Result, Stream, View};
use ndarray::{ArrayD, ArrayRef, ArrayRef2, Dimension};

impl Stream {
    /// A new buffer with an array's elements in row-major order, so that `buffer.view(array.shape())` is that array.
    /// This waits for the stream, and needs the feature `ndarray`.
    ///
    /// ```
    /// use ferrogemm::{Gemm, Gpu};
    /// use ndarray::array;
    ///
    /// # fn main() -> ferrogemm::Result<()> {
    /// let stream = Gpu::emulated()?.stream()?;
    /// let a = array![[1.0f32, 2.0], [3.0, 4.0]];
    /// let (on_gpu, mut out) = (stream.upload_array(&a)?, stream.zeros::<f32>(4)?);
    /// Gemm::new(on_gpu.view(a.shape())?, on_gpu.view(a.shape())?).run(&stream, out.view_mut([2, 2])?)?;
    /// assert_eq!(stream.download_array(out.view([2, 2])?)?, a.dot(&a).into_dyn());
    /// # Ok(())
    /// # }
    /// ```
    pub fn upload_array<T: Element, D: Dimension>(&self, array: &ArrayRef<T, D>) -> Result<Buffer<T>> {
        if let Some(packed) = array.as_slice() {
            return self.upload(packed);
        }
        let mut packed = with_room(array.len())?;
        packed.extend(array.iter().copied());
        self.upload(&packed)
    }

    /// A copy of any view, as an array of its sizes. This waits for the stream, and needs the feature `ndarray`.
    /// [`upload_array`](Self::upload_array) has an example.
    pub fn download_array<T: Element>(&self, view: View<'_, T>) -> Result<ArrayD<T>> {
        let mut values = with_room(view.layout().len())?;
        values.resize(view.layout().len(), T::default());
        self.read(view, &mut values)?;
        let refused = |error| Error::invalid("view", format!("has the sizes {:?}: {error}", view.sizes()));
        ArrayD::from_shape_vec(view.sizes(), values).map_err(refused)
    }
}

impl<'a, T: Float> HostGemm<'a, T> {
    /// The product of two arrays, which may have any strides and are not copied first. It needs the feature `ndarray`.
    ///
    /// ```
    /// use ferrogemm::{Gpu, HostGemm};
    /// use ndarray::{Array2, array};
    ///
    /// # fn main() -> ferrogemm::Result<()> {
    /// let a = array![[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]];
    /// let mut out = Array2::<f64>::zeros([2, 2]);
    /// HostGemm::from_arrays(&a, &a.t()).run_array(&Gpu::emulated()?, &mut out)?;
    /// assert_eq!(out, a.dot(&a.t()));
    /// # Ok(())
    /// # }
    /// ```
    pub fn from_arrays(a: &'a ArrayRef2<T>, b: &'a ArrayRef2<T>) -> Self {
        // SAFETY: these are the arrays' own elements, which stay borrowed for as long as the result lives.
        unsafe { Self::from_raw(a.as_ptr(), layout(a), b.as_ptr(), layout(b)) }
    }

    /// As [`run`](Self::run), into an array with any strides. It needs the feature `ndarray`.
    /// [`from_arrays`](Self::from_arrays) has an example.
    pub fn run_array<O: Float>(&self, gpu: &Gpu, out: &mut ArrayRef2<O>) -> Result<()> {
        // SAFETY: these are the array's own elements, which are borrowed exclusively.
        unsafe { self.run_raw(gpu, out.as_mut_ptr(), layout(out)) }
    }
}

fn layout<T>(array: &ArrayRef2<T>) -> Layout {
    Layout::strided(array.shape(), array.strides())
}

/// A broadcast array or view may have more elements than memory holds.
fn with_room<T>(len: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    values.try_reserve_exact(len).map_err(|_| Error::OutOfMemory { bytes: len.saturating_mul(size_of::<T>()) })?;
    Ok(values)
}
