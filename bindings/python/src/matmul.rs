//! Products.

use crate::error::Result;
use crate::operand::{Named, Operand, by_type, with_view};
use crate::stream::Stream;
use ferrogemm::{Activation, Complex, Element, F8E4M3, F8E5M2, Gemm, Multiplies, Precision, bf16, f16};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

const PRECISIONS: [(&str, Precision); 4] = [
    ("full", Precision::Full),
    ("split", Precision::Split),
    ("tf32", Precision::Tf32),
    ("fast_accumulation", Precision::FastAccumulation),
];

/// The value that has this name.
pub fn choose<T: Copy>(argument: &str, name: &str, choices: &[(&str, T)]) -> PyResult<T> {
    choices.iter().find(|(known, _)| *known == name).map(|&(_, value)| value).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| name).collect();
        PyValueError::new_err(format!("`{argument}` is {name:?}; it must be one of {names:?}"))
    })
}

/// alpha, beta, the activation and the precision.
pub type Options<'a> = (f64, f64, &'a str, &'a str);

/// The operands that most products lack, in the order of `ferrogemm._matmul.Extras`.
#[derive(FromPyObject)]
pub struct Extras(Optional, Optional, Optional, Optional, Optional, Optional);

type Optional = Option<Operand>;

impl Extras {
    /// Adds all but the residual, whose types depend on the operands'.
    fn add_to<'a, A: Multiplies<B>, B: Element + Named>(
        &'a self,
        mut gemm: Gemm<'a, A, B>,
        b_is_matrix: bool,
    ) -> Result<Gemm<'a, A, B>> {
        let Self(gate, _, groups, scale_a, scale_b, scale_gate) = self;
        if let Some(gate) = gate {
            gemm = gemm.gate(gate.typed("gate")?);
        }
        if let Some(groups) = groups {
            let sizes = groups.typed("groups")?;
            gemm = if b_is_matrix { gemm.groups_along_k(sizes) } else { gemm.groups(sizes) };
        }
        if let Some(scales) = scale_a {
            gemm = gemm.scale_a(scales.typed("scale_a")?);
        }
        if let Some(scales) = scale_b {
            gemm = gemm.scale_b(scales.typed("scale_b")?);
        }
        if let Some(scales) = scale_gate {
            gemm = gemm.scale_gate(scales.typed("scale_gate")?);
        }
        Ok(gemm)
    }
}

/// Queues a product. With `explains` it queues nothing, and returns the planner's reasons.
#[pyfunction]
pub fn matmul(
    stream: &Bound<Stream>,
    inputs: (Operand, Operand, Optional),
    extras: Option<Extras>,
    out: Operand,
    options: Options,
    explains: bool,
) -> Result<Option<String>> {
    let (queue, (a, b, bias)) = (stream.get().queue()?, inputs);
    stream.py().detach(|| serve(queue, (&a, &b, bias.as_ref()), extras.as_ref(), &out, options, explains))
}

/// The same for complex operands, each of which comes with whether to conjugate it. `factors` are alpha and beta.
#[pyfunction]
pub fn complex_matmul(
    stream: &Bound<Stream>,
    inputs: ((Operand, bool), (Operand, bool)),
    factors: [(f64, f64); 2],
    out: Operand,
    precision: &str,
    explains: bool,
) -> Result<Option<String>> {
    let (queue, ((a, of_a), (b, of_b))) = (stream.get().queue()?, inputs);
    let ([alpha, beta], precision) =
        (factors.map(|(re, im)| Complex::new(re, im)), choose("precision", precision, &PRECISIONS)?);
    stream.py().detach(|| {
        macro_rules! products {
            ($($type:ty),+) => {
                by_type!(a as "a": $($type => {
                    let (a, b, out) = (a.typed::<$type>("a")?, b.typed::<$type>("b")?, out.typed_mut::<$type>("out")?);
                    let gemm = Gemm::new(if of_a { a.conj() } else { a }, if of_b { b.conj() } else { b });
                    let gemm = gemm.complex_alpha(alpha).complex_beta(beta).precision(precision);
                    Ok(if explains { Some(gemm.explain(queue, out)?) } else { gemm.run(queue, out).map(|()| None)? })
                }),+)
            };
        }
        products!(Complex<f32>, Complex<f64>)
    })
}

/// Queues `out = activation(alpha·a·b + beta·out + bias)`.
pub fn multiply(
    queue: &ferrogemm::Stream,
    a: &Operand,
    b: &Operand,
    bias: Option<&Operand>,
    out: &Operand,
    options: Options,
) -> Result<()> {
    serve(queue, (a, b, bias), None, out, options, false).map(drop)
}

fn serve(
    queue: &ferrogemm::Stream,
    (a, b, bias): (&Operand, &Operand, Option<&Operand>),
    extras: Option<&Extras>,
    out: &Operand,
    options: Options,
    explains: bool,
) -> Result<Option<String>> {
    let (alpha, beta, activation, precision) = options;
    let activation = choose("activation", activation, Activation::NAMED)?;
    let precision = choose("precision", precision, &PRECISIONS)?;
    let b_is_matrix = b.layout.rank() == 2;

    // Each row gives the types of `a`, of `b`, of the bias, and of the output.
    macro_rules! products {
        ($([$($input:ty),+] $inputs:tt, $biases:tt => $outputs:tt;)+) => {
            by_type!(a as "a": $($($input => {
                let a = with_view!(a.view("a") in [$input], |a| a);
                with_view!(b.view("b") in $inputs, |b| {
                    let mut gemm = Gemm::new(a, b).alpha(alpha).beta(beta).activation(activation).precision(precision);
                    if let Some(bias) = bias {
                        gemm = with_view!(bias.view("bias") in $biases, |bias| gemm.bias(bias));
                    }
                    if let Some(extras) = extras {
                        if let Some(residual) = &extras.1 {
                            gemm = with_view!(residual.view("residual") in $biases, |residual| gemm.residual(residual));
                        }
                        gemm = extras.add_to(gemm, b_is_matrix)?;
                    }
                    with_view!(out.view_mut("out") in $outputs, |out| Ok(match explains {
                        true => Some(gemm.explain(queue, out)?),
                        false => gemm.run(queue, out).map(|()| None)?,
                    }))
                })
            }),+),+)
        };
    }
    products! {
        [f16] [f16], [f16, f32] => [f16, f32];
        [bf16] [bf16], [bf16, f32] => [bf16, f32];
        [f32] [f32], [f32] => [f32];
        [f64] [f64], [f64] => [f64];
        [F8E4M3, F8E5M2] [F8E4M3, F8E5M2], [f16, bf16, f32] => [f16, bf16, f32];
        [i8] [i8], [f16, bf16, f32] => [f16, bf16, f32, i32];
    }
}
