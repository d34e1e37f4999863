//! The products on either side of SwiGLU, for training. Where they are large, Hopper does SwiGLU inside them.

use super::parked::{Parked, vector_rows};
use super::{Gemm, Request};
use crate::ops::{self, check_sizes};
use crate::view::Operand;
use crate::{Error, Float, Result, Stream, View, ViewMut};
use ferrogemm_kernels::abi::layer::SWIGLU_PRODUCTS;

/// `gate = input·gate_weightᵀ` and `up = input·up_weightᵀ`, with their [`ops::swiglu`] in `out`.
///
/// `input` has the sizes `[tokens, width]`, each weight `[columns, width]`, and each result `[tokens, columns]`. They
/// hold f16, bf16 or f32. It needs the feature `kernels-backward`. Where no gradient needs `gate` and `up`, use
/// [`Gemm::gate`].
pub fn linear_swiglu<T: Float>(
    stream: &Stream,
    input: View<T>,
    [gate_weight, up_weight]: [View<T>; 2],
    [mut gate, mut up]: [ViewMut<T>; 2],
    out: ViewMut<T>,
) -> Result<()> {
    let targets = [&gate.operand(), &up.operand(), &out.operand()];
    let [tokens, width, columns] = sizes(("input", &input.operand()), targets[2])?;
    let weights = [("gate_weight", Some(&gate_weight.operand())), ("up_weight", Some(&up_weight.operand()))];
    check_sizes(&weights, &[columns, width], "a column of `out` and a row of the input")?;
    check_sizes(&[("gate", Some(targets[0])), ("up", Some(targets[1]))], &[tokens, columns], "`out`")?;
    if fuse(stream, &Gemm::new(input, up_weight.t()).gate(gate_weight.t()).request, &[], targets)? {
        return Ok(());
    }
    Gemm::new(input, gate_weight.t()).run(stream, gate.reborrow())?;
    Gemm::new(input, up_weight.t()).run(stream, up.reborrow())?;
    ops::swiglu(stream, gate.as_view(), up.as_view(), out)
}

/// The gradients of `gate` and `up` in `swiglu(gate, up)·weightᵀ`, from `grad`, that of the result.
///
/// `grad` has the sizes `[tokens, width]`, `weight` has `[width, columns]`, and the others `[tokens, columns]`. They
/// hold f16, bf16 or f32. `out` gets SwiGLU's result again, for the weight's gradient `gradᵀ·out`. It needs the feature
/// `kernels-backward`.
pub fn swiglu_linear_backward<T: Float>(
    stream: &Stream,
    grad: View<T>,
    weight: View<T>,
    [gate, up]: [View<T>; 2],
    [grad_gate, grad_up]: [ViewMut<T>; 2],
    mut out: ViewMut<T>,
) -> Result<()> {
    let (sources, targets) =
        ([&gate.operand(), &up.operand()], [&grad_gate.operand(), &grad_up.operand(), &out.operand()]);
    let [tokens, width, columns] = sizes(("grad", &grad.operand()), targets[2])?;
    check_sizes(&[("weight", Some(&weight.operand()))], &[width, columns], "a row of `grad` and one of `out`")?;
    let alike = [("gate", sources[0]), ("up", sources[1]), ("grad_gate", targets[0]), ("grad_up", targets[1])];
    check_sizes(&alike.map(|(name, array)| (name, Some(array))), &[tokens, columns], "`out`")?;
    let product = Gemm::new(grad, weight);
    if fuse(stream, &product.request, &sources, targets)? {
        return Ok(());
    }
    product.run(stream, out.reborrow())?;
    // That kernel reads an element before it writes it.
    ops::swiglu_backward(stream, gate, up, View::new(out.operand()), grad_gate, grad_up, Some(out))
}

/// The tokens, the width and the columns.
fn sizes((name, left): (&'static str, &Operand), out: &Operand) -> Result<[usize; 3]> {
    match (left.layout.sizes(), out.layout.sizes()) {
        _ if left.dtype.bytes() > 4 => Err(Error::invalid(name, "holds f64; it must hold f16, bf16 or f32")),
        (&[tokens, width], &[rows, columns]) if rows == tokens => Ok([tokens, width, columns]),
        ([tokens, _], sizes) => {
            Err(Error::invalid("out", format!("has the sizes {sizes:?}; it needs [{tokens}, columns]")))
        }
        (sizes, _) => Err(Error::invalid(name, format!("has the sizes {sizes:?}; it needs [tokens, width]"))),
    }
}

/// Launches the product together with SwiGLU if a kernel suits it, and says whether one did.
fn fuse(stream: &Stream, request: &Request, sources: &[&Operand], targets: [&Operand; 3]) -> Result<bool> {
    let (mut call, problems) = request.begin(stream, targets[2])?;
    let Some(problem) = problems.first() else { return Ok(false) };
    let is_forward = problem.gate.is_some();
    let product =
        SWIGLU_PRODUCTS.iter().find(|own| own.shape.formats[0] == problem.format && own.shape.gated == is_forward);
    // Each step needs a k-block to hide behind.
    let plan = product.and_then(|own| Parked::plan(own, problem, call.limits())).filter(Parked::hides_all);
    let rows: Option<Vec<_>> = targets.iter().chain(sources).map(|matrix| vector_rows(matrix)).collect();
    let Some((plan, rows)) = plan.zip(rows) else { return Ok(false) };

    sources.iter().try_for_each(|source| call.reads(source))?;
    targets.iter().try_for_each(|target| call.writes(target))?;
    let sources = [3, 4].map(|index| rows.get(index).copied().unwrap_or_default());
    plan.launch(&mut call, sources, [rows[0], rows[1], rows[2]]).map(|()| true)
}
