//! The operations between a transformer's products, and its loss.
//!
//! Here an output may be the very array of an input, as their kernels read an element before they write it.

use crate::error::Result;
use crate::operand::{Operand, by_type};
use crate::stream::Stream;
use ferrogemm::ops::{self, RmsNormTargets, Rotary};
use ferrogemm::{LinearCrossEntropy, bf16, f16};
use pyo3::prelude::*;

/// Lets go of the GIL, and evaluates `$body` with `$type` as the type that the operand holds.
macro_rules! for_floats {
    ($stream:ident, $operand:ident as $name:literal, |$type:ident| $body:expr) => {{
        let (py, $stream) = ($stream.py(), $stream.get().queue()?);
        py.detach(|| {
            Ok(by_type!($operand as $name:
                f16 => { type $type = f16; $body },
                bf16 => { type $type = bf16; $body },
                f32 => { type $type = f32; $body }
            )?)
        })
    }};
}

/// The view of an operand that may be left out.
macro_rules! optional {
    ($operand:ident.$method:ident) => {
        $operand.as_ref().map(|operand| operand.$method(stringify!($operand))).transpose()?
    };
}

#[pyfunction]
pub fn rms_norm(
    stream: &Bound<Stream>,
    inputs: (Operand, Option<Operand>, Operand),
    outputs: (Option<Operand>, Operand),
    eps: f64,
) -> Result<()> {
    let ((x, residual, weight), (total, out)) = (inputs, outputs);
    for_floats!(stream, x as "x", |T| {
        let (x, weight, out) = (x.typed::<T>("x")?, weight.typed("weight")?, out.typed_mut("out")?);
        match optional!(residual.typed).zip(optional!(total.typed_mut)) {
            Some((residual, total)) => ops::add_rms_norm(stream, x, residual, weight, eps, total, out),
            None => ops::rms_norm(stream, x, weight, eps, out),
        }
    })
}

#[pyfunction]
pub fn rms_norm_backward(
    stream: &Bound<Stream>,
    inputs: (Operand, Operand, Operand, Option<Operand>),
    outputs: (Operand, Option<Operand>, Option<Operand>),
    eps: f64,
) -> Result<()> {
    let ((x, weight, grad_out, grad_total), (grad_x, grad_weight, out)) = (inputs, outputs);
    for_floats!(stream, x as "x", |T| {
        let (x, weight, grad_out) = (x.typed::<T>("x")?, weight.typed("weight")?, grad_out.typed("grad_out")?);
        let targets = RmsNormTargets {
            grad_input: grad_x.typed_mut("grad_x")?,
            grad_weight: optional!(grad_weight.typed_mut),
            out: optional!(out.typed_mut),
        };
        ops::rms_norm_backward(stream, x, weight, eps, grad_out, optional!(grad_total.typed), targets)
    })
}

#[pyfunction]
pub fn rotary(stream: &Bound<Stream>, inputs: [Operand; 4], outputs: [Operand; 2], backward: bool) -> Result<()> {
    let ([q, k, cos, sin], [q_out, k_out]) = (inputs, outputs);
    for_floats!(stream, q as "q", |T| {
        let rotary = Rotary::new(cos.typed::<T>("cos")?, sin.typed("sin")?).backward(backward);
        rotary.run(stream, q.typed("q")?, k.typed("k")?, q_out.typed_mut("q_out")?, k_out.typed_mut("k_out")?)
    })
}

#[pyfunction]
pub fn swiglu(stream: &Bound<Stream>, inputs: [Operand; 2], outputs: [Operand; 1]) -> Result<()> {
    let ([gate, up], [out]) = (inputs, outputs);
    for_floats!(stream, gate as "gate", |T| {
        ops::swiglu(stream, gate.typed::<T>("gate")?, up.typed("up")?, out.typed_mut("out")?)
    })
}

#[pyfunction]
pub fn swiglu_backward(
    stream: &Bound<Stream>,
    inputs: [Operand; 3],
    outputs: (Operand, Operand, Option<Operand>),
) -> Result<()> {
    let ([gate, up, grad_out], (grad_gate, grad_up, out)) = (inputs, outputs);
    for_floats!(stream, gate as "gate", |T| {
        let (gate, up, grad_out) = (gate.typed::<T>("gate")?, up.typed("up")?, grad_out.typed("grad_out")?);
        let (grad_gate, grad_up) = (grad_gate.typed_mut("grad_gate")?, grad_up.typed_mut("grad_up")?);
        ops::swiglu_backward(stream, gate, up, grad_out, grad_gate, grad_up, optional!(out.typed_mut))
    })
}

#[pyfunction]
pub fn linear_swiglu(stream: &Bound<Stream>, inputs: [Operand; 3], outputs: [Operand; 3]) -> Result<()> {
    let ([x, gate_weight, up_weight], [gate, up, out]) = (inputs, outputs);
    for_floats!(stream, x as "x", |T| {
        let weights = [gate_weight.typed::<T>("gate_weight")?, up_weight.typed("up_weight")?];
        let halves = [gate.typed_mut("gate")?, up.typed_mut("up")?];
        ferrogemm::linear_swiglu(stream, x.typed("x")?, weights, halves, out.typed_mut("out")?)
    })
}

#[pyfunction]
pub fn swiglu_linear_backward(stream: &Bound<Stream>, inputs: [Operand; 4], outputs: [Operand; 3]) -> Result<()> {
    let ([grad, weight, gate, up], [grad_gate, grad_up, out]) = (inputs, outputs);
    for_floats!(stream, grad as "grad", |T| {
        let (grad, weight) = (grad.typed::<T>("grad")?, weight.typed("weight")?);
        let halves = [gate.typed("gate")?, up.typed("up")?];
        let grad_halves = [grad_gate.typed_mut("grad_gate")?, grad_up.typed_mut("grad_up")?];
        ferrogemm::swiglu_linear_backward(stream, grad, weight, halves, grad_halves, out.typed_mut("out")?)
    })
}

/// With no `grad_losses` it computes no gradient. Each of those holds the inputs' type or f32.
#[pyfunction]
pub fn linear_cross_entropy(
    stream: &Bound<Stream>,
    inputs: (Operand, Operand, Operand, Option<Operand>),
    outputs: (Operand, Operand, Option<Operand>, Option<Operand>),
    ignore_index: i64,
) -> Result<()> {
    let ((hidden, weight, labels, grad_losses), (chunk, losses, grad_hidden, grad_weight)) = (inputs, outputs);
    let are_wide = [&grad_hidden, &grad_weight].map(|grad| grad.as_ref().is_some_and(|own| own.dtype() == "float32"));
    for_floats!(stream, hidden as "hidden", |T| {
        let (hidden, weight) = (hidden.typed::<T>("hidden")?, weight.typed("weight")?);
        let loss = LinearCrossEntropy::new(hidden, weight, labels.typed::<i32>("labels")?).ignore_index(ignore_index);
        let (chunk, losses) = (chunk.typed_mut("chunk")?, losses.typed_mut("losses")?);
        macro_rules! with_gradients {
            ($grad_losses:ident, $hidden:ty, $weight:ty) => {{
                let (for_hidden, for_weight) = (optional!(grad_hidden.typed_mut), optional!(grad_weight.typed_mut));
                loss.run_with_gradients::<$hidden, $weight>(stream, chunk, losses, $grad_losses, for_hidden, for_weight)
            }};
        }
        match (optional!(grad_losses.typed), are_wide) {
            (None, _) => loss.run(stream, chunk, losses),
            (Some(grad), [false, false]) => with_gradients!(grad, T, T),
            (Some(grad), [false, true]) => with_gradients!(grad, T, f32),
            (Some(grad), [true, false]) => with_gradients!(grad, f32, T),
            (Some(grad), [true, true]) => with_gradients!(grad, f32, f32),
        }
    })
}

#[pyfunction]
pub fn rescale(stream: &Bound<Stream>, factor: Operand, gradient: Operand) -> Result<()> {
    for_floats!(stream, gradient as "gradient", |T| {
        ops::rescale(stream, factor.typed("factor")?, gradient.typed_mut::<T>("gradient")?)
    })
}
