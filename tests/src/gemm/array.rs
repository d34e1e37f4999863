//! Matrices on the host: a layout over memory, whatever the element type.

use super::stored::{OnDevice, Stored, with_type};
use ferrogemm::internal::abi::DType;
use ferrogemm::{Buffer, Layout, Stream};
use std::fmt;

/// Surrounds an output. Unlike NaN it shows when NaN is written over it.
pub const GUARD: f64 = -37.25;
const GUARD_ELEMENTS: usize = 300;

/// A batch of matrices, or a vector.
#[derive(Clone)]
pub struct Array {
    pub dtype: DType,
    pub layout: Layout,
    /// The whole buffer, already rounded to the type.
    pub memory: Vec<f64>,
}

/// Finds elements of a layout that is broadcast to a batch shape, by `[flat batch, row, column]`.
pub struct Positions {
    batches: Vec<isize>,
    strides: [isize; 2],
}

impl Positions {
    pub fn new(layout: &Layout, batch: &[usize]) -> Self {
        let step = |(&size, &stride): (&usize, &isize)| if size == 1 { 0 } else { stride };
        let mut steps = layout.sizes().iter().zip(layout.strides()).rev().map(step);
        let mut next = || steps.next().unwrap_or(0);
        let (col_stride, row_stride) = (next(), next());
        let mut batches = vec![layout.start() as isize];
        for &size in batch.iter().rev() {
            let step = next();
            batches = (0..size as isize).flat_map(|i| batches.iter().map(move |inner| i * step + inner)).collect();
        }
        Self { batches, strides: [row_stride, col_stride] }
    }

    #[inline]
    pub fn of(&self, [batch, row, col]: [usize; 3]) -> usize {
        (self.batches[batch] + row as isize * self.strides[0] + col as isize * self.strides[1]) as usize
    }
}

/// The batch sizes, rows and columns of a layout. A vector is one row.
pub fn split(layout: &Layout) -> (&[usize], usize, usize) {
    match layout.sizes() {
        [batch @ .., rows, cols] => (batch, *rows, *cols),
        sizes => (&[], 1, sizes.iter().product()),
    }
}

/// Calls `visit` with the index and the position of each element.
fn for_each_element(layout: &Layout, mut visit: impl FnMut([usize; 3], usize)) {
    let (batch, rows, cols) = split(layout);
    let positions = Positions::new(layout, batch);
    for batch in 0..positions.batches.len() {
        for row in 0..rows {
            (0..cols).for_each(|col| visit([batch, row, col], positions.of([batch, row, col])));
        }
    }
}

fn round(dtype: DType, value: f64) -> f64 {
    with_type!(dtype, T => T::narrow(value).widen())
}

impl Array {
    /// An input: NaN lies in its gaps, and its buffer ends with its last element, so that a stray read shows.
    pub fn new(dtype: DType, layout: impl Into<Layout>, value: impl FnMut([usize; 3]) -> f64) -> Self {
        Self::surrounded(dtype, layout.into(), f64::NAN, 0, value)
    }

    pub fn ones(dtype: DType, layout: impl Into<Layout>) -> Self {
        Self::new(dtype, layout, |_| 1.0)
    }

    /// An output: [`GUARD`] lies in its gaps and after it, so that a stray write shows.
    pub fn output(dtype: DType, layout: impl Into<Layout>, before: impl FnMut([usize; 3]) -> f64) -> Self {
        Self::surrounded(dtype, layout.into(), GUARD, GUARD_ELEMENTS, before)
    }

    fn surrounded(
        dtype: DType,
        layout: Layout,
        filler: f64,
        tail: usize,
        mut value: impl FnMut([usize; 3]) -> f64,
    ) -> Self {
        let reach = |(&size, &stride): (&usize, &isize)| size.saturating_sub(1) * stride.max(0) as usize;
        let last: usize = layout.sizes().iter().zip(layout.strides()).map(reach).sum();
        let mut memory =
            vec![round(dtype, filler); layout.start() + if layout.is_empty() { 0 } else { last + 1 } + tail];
        for_each_element(&layout, |index, position| memory[position] = round(dtype, value(index)));
        Self { dtype, layout, memory }
    }

    /// The element at each `[flat batch, row, column]`, broadcasting to `batch`.
    pub fn reader(&self, batch: &[usize]) -> impl Fn([usize; 3]) -> f64 + use<'_> {
        let positions = Positions::new(&self.layout, batch);
        move |index| self.memory[positions.of(index)]
    }

    pub fn upload<T: Stored>(&self, stream: &Stream) -> ferrogemm::Result<Buffer<T>> {
        stream.upload(&self.memory.iter().map(|&value| T::narrow(value)).collect::<Vec<_>>())
    }

    pub fn load(&self, stream: &Stream) -> ferrogemm::Result<OnDevice> {
        Ok(with_type!(self.dtype, T => OnDevice::new(self.upload::<T>(stream)?, self.layout)))
    }
}

impl fmt::Display for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { dtype, layout, .. } = self;
        write!(f, "{} {:?} strides {:?} at {}", dtype.name(), layout.sizes(), layout.strides(), layout.start())
    }
}
