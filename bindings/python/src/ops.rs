//! The operations that surround a product.

use crate::error::Result;
use crate::operand::{Operand, with_view};
use crate::stream::Stream;
use ferrogemm::{Complex, F8E4M3, F8E5M2, bf16, f16, ops};
use pyo3::prelude::*;

/// Whether an input must be copied before this output can be written.
#[pyfunction]
pub fn may_overlap(input: Operand, out: Operand) -> bool {
    input.meets(&out)
}

/// Queues a copy between any two layouts.
#[pyfunction]
pub fn copy(stream: &Bound<Stream>, source: Operand, out: Operand) -> Result<()> {
    let queue = stream.get().queue()?;
    stream.py().detach(|| {
        with_view!(source.view("source") in [f16, bf16, f32, f64, F8E4M3, F8E5M2, i8, i32, Complex<f32>, Complex<f64>], |source| {
            // SAFETY: the package gives both one type, and answers for the memory.
            Ok(queue.copy(source, unsafe { out.view_mut("out") }?)?)
        })
    })
}

/// Queues zeros for the rows of `out` after the last group.
#[pyfunction]
pub fn zero_past_groups(stream: &Bound<Stream>, groups: Operand, out: Operand) -> Result<()> {
    let queue = stream.get().queue()?;
    stream.py().detach(|| {
        let groups = groups.typed("groups")?;
        with_view!(out.view_mut("out") in [f16, bf16, f32, f64, i32], |out| Ok(ops::zero_past_groups(queue, groups, out)?))
    })
}

/// Queues a conversion to 8 bits.
#[pyfunction]
pub fn quantize(stream: &Bound<Stream>, x: Operand, values: Operand, scales: Operand) -> Result<()> {
    let queue = stream.get().queue()?;
    stream.py().detach(|| {
        with_view!(x.view("x") in [f16, bf16, f32, f64], |x| {
            with_view!(values.view_mut("dtype") in [F8E4M3, F8E5M2, i8], |values| {
                Ok(ops::quantize(queue, x, values, scales.typed_mut("scales")?)?)
            })
        })
    })
}
