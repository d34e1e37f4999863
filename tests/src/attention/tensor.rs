//! Arrays of up to four axes on the host, whatever the element type.

use ferrogemm::internal::abi::DType;
use ferrogemm::{Buffer, Element, Float, Layout, Result, Stream, bf16, f16};

/// `[sequence, head, row, column]`. An array with fewer axes has the last of them.
pub type Index = [usize; 4];

/// Surrounds an output. Every type holds it, and unlike NaN it shows when NaN is written over it.
const GUARD: f64 = -37.25;
const GUARD_ELEMENTS: usize = 600;

#[derive(Clone)]
pub struct Tensor {
    pub dtype: DType,
    pub layout: Layout,
    /// The whole buffer, already rounded to the type.
    pub memory: Vec<f64>,
    /// The layout's, but zero where it broadcasts.
    strides: [isize; 4],
}

/// Every index within `sizes`, in row-major order.
pub fn indices(sizes: &[usize]) -> impl Iterator<Item = Index> + use<> {
    let mut all = [1; 4];
    all[4 - sizes.len()..].copy_from_slice(sizes);
    let [_, heads, rows, columns] = all;
    let index = move |i| [i / columns / rows / heads, i / columns / rows % heads, i / columns % rows, i % columns];
    (0..all.iter().product()).map(index)
}

impl Tensor {
    /// An input: NaN lies in its gaps, and its buffer ends with its last element, so that a stray read shows.
    pub fn blank(dtype: DType, layout: impl Into<Layout>) -> Self {
        let (layout, mut strides) = (layout.into(), [0; 4]);
        let mut len = layout.start() + 1;
        for (axis, (&size, &stride)) in (4 - layout.rank()..).zip(layout.sizes().iter().zip(layout.strides())) {
            strides[axis] = if size == 1 { 0 } else { stride };
            len += size.saturating_sub(1) * stride.max(0) as usize;
        }
        Self { dtype, layout, memory: vec![f64::NAN; len], strides }
    }

    /// As [`blank`](Self::blank), with these elements.
    pub fn new(dtype: DType, layout: impl Into<Layout>, value: impl Fn(Index) -> f64) -> Self {
        let mut tensor = Self::blank(dtype, layout);
        indices(tensor.layout.sizes()).for_each(|index| tensor.set(index, value(index)));
        tensor
    }

    /// An output: its elements are NaN, and guards lie in its gaps and after it.
    pub fn output(dtype: DType, layout: Layout) -> Self {
        let mut tensor = Self::blank(dtype, layout);
        tensor.memory = vec![GUARD; tensor.memory.len() + GUARD_ELEMENTS];
        indices(layout.sizes()).for_each(|index| tensor.set(index, f64::NAN));
        tensor
    }

    /// Whether all of an output's guards are still there.
    pub fn is_guarded(&self) -> bool {
        let mut rest = self.clone();
        indices(self.layout.sizes()).for_each(|index| rest.set(index, GUARD));
        rest.memory.iter().all(|&value| value == GUARD)
    }

    fn position(&self, [a, b, c, d]: Index) -> usize {
        let [w, x, y, z] = self.strides;
        self.layout.start().wrapping_add_signed(a as isize * w + b as isize * x + c as isize * y + d as isize * z)
    }

    pub fn get(&self, index: Index) -> f64 {
        self.memory[self.position(index)]
    }

    /// The elements along the last axis.
    pub fn row(&self, [a, b, c]: [usize; 3]) -> Vec<f64> {
        (0..self.layout.sizes()[3]).map(|d| self.get([a, b, c, d])).collect()
    }

    pub fn set(&mut self, index: Index, value: f64) {
        let position = self.position(index);
        self.memory[position] = match self.dtype {
            DType::F16 => f16::round_from(value).into(),
            DType::BF16 => bf16::round_from(value).into(),
            DType::F32 => f32::round_from(value).into(),
            _ => value,
        };
    }

    pub fn upload<T: Element>(&self, stream: &Stream, convert: impl Fn(f64) -> T) -> Result<Buffer<T>> {
        stream.upload(&self.memory.iter().map(|&value| convert(value)).collect::<Vec<_>>())
    }

    /// The same layout, over what `buffer` now holds.
    pub fn downloaded<T: Float>(&self, stream: &Stream, buffer: &Buffer<T>) -> Result<Self> {
        Ok(Self { memory: stream.download(buffer)?.into_iter().map(T::as_f64).collect(), ..*self })
    }
}
