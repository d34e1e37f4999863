//! Running a problem on a device, by every plan.

use super::recipe::Problem;
use super::reference::Reference;
use super::tensor::{Index, Tensor, indices};
use crate::harness::Outcome;
use anyhow::{Context, ensure};
use ferrogemm::internal::abi::DType;
use ferrogemm::internal::run_attention;
use ferrogemm::{Attention, Buffer, Element, Error, Float, Gpu, Layout, Result, Stream, View, bf16, f16};

/// What one plan gave.
pub struct Run {
    pub out: Tensor,
    pub lse: Tensor,
    /// What the stream's next wait said.
    pub report: Option<Error>,
}

/// An input on the device, if the problem has it.
struct Input<T: Element>(Option<(Buffer<T>, Layout)>);

impl<T: Element> Input<T> {
    fn new(stream: &Stream, tensor: Option<&Tensor>, convert: fn(f64) -> T) -> Result<Self> {
        tensor.map(|tensor| Ok((tensor.upload(stream, convert)?, tensor.layout))).transpose().map(Self)
    }

    /// Passes it to one of the builder's methods.
    fn give<'a, A>(&'a self, to: A, method: impl Fn(A, View<'a, T>) -> A) -> Result<A> {
        Ok(match &self.0 {
            Some((buffer, layout)) => method(to, buffer.view(*layout)?),
            None => to,
        })
    }
}

/// Runs each plan in turn, checks the guards, and has `inspect` look at the rest.
pub fn each_plan(gpu: &Gpu, problem: &Problem, inspect: impl Fn(&Run) -> Outcome) -> Outcome {
    match problem.recipe.dtype {
        DType::F16 => each_plan_in::<f16>(gpu, problem, &inspect),
        DType::BF16 => each_plan_in::<bf16>(gpu, problem, &inspect),
        _ => each_plan_in::<f32>(gpu, problem, &inspect),
    }
}

/// Uploads a problem's inputs, and has `run` use the call that they make.
pub fn with_attention<T: Float>(stream: &Stream, problem: &Problem, run: &dyn Fn(&Attention<T>) -> Outcome) -> Outcome {
    let Problem { recipe, q, k, v, .. } = problem;
    if let Some(bytes) = recipe.scratch_limit {
        stream.set_scratch_limit(bytes);
    }
    let buffers =
        [q.upload(stream, T::round_from)?, k.upload(stream, T::round_from)?, v.upload(stream, T::round_from)?];
    // Gaps hold NaN, which makes a mask true and an integer a bad one.
    let integer = |value: f64| if value.is_nan() { i32::MIN } else { value as i32 };
    let mask = Input::new(stream, problem.mask.as_ref(), |value| value != 0.0)?;
    let floats = |tensor: &Option<Tensor>| -> Result<_> {
        let of = |is_f32: bool| tensor.as_ref().filter(|tensor| (tensor.dtype == DType::F32) == is_f32);
        Ok((Input::new(stream, of(false), T::round_from)?, Input::new(stream, of(true), f32::round_from)?))
    };
    let ((bias, wide_bias), (sinks, wide_sinks)) = (floats(&problem.bias)?, floats(&problem.sinks)?);
    let starts = |side: usize| Input::new(stream, problem.starts.as_ref().map(|starts| &starts[side]), integer);
    let (starts, seed) = ([starts(0)?, starts(1)?], stream.upload(&[recipe.dropout.map_or(0, |(_, seed)| seed)])?);
    let lengths = Input::new(stream, problem.lengths.as_ref(), integer)?;
    let pages = Input::new(stream, problem.pages.as_ref(), integer)?;

    let attention = Attention::new(buffers[0].view(q.layout)?, buffers[1].view(k.layout)?, buffers[2].view(v.layout)?);
    let attention = attention.causal(recipe.causal).window(recipe.window[0], recipe.window[1]);
    let attention = recipe.scale.map_or(attention, |scale| attention.scale(scale));
    let attention =
        wide_bias.give(bias.give(mask.give(attention, Attention::mask)?, Attention::bias)?, Attention::bias)?;
    let attention = pages.give(lengths.give(attention, Attention::key_lengths)?, Attention::pages)?;
    let mut attention = wide_sinks.give(sinks.give(attention, Attention::sinks)?, Attention::sinks)?;
    attention = recipe.softcap.map_or(attention, |cap| attention.softcap(cap));
    if let Some((probability, _)) = recipe.dropout {
        attention = attention.dropout(probability, seed.view([1])?);
    }
    if let [Input(Some(queries)), Input(Some(keys))] = &starts {
        attention = attention.packed(queries.0.view(queries.1)?, keys.0.view(keys.1)?);
    }
    run(&attention)
}

/// Waits for the stream, and gives its report of a bad index or size.
pub fn reported(stream: &Stream) -> Result<Option<Error>> {
    match stream.synchronize() {
        Err(report @ (Error::BadIndex { .. } | Error::BadSize { .. })) => Ok(Some(report)),
        other => other.map(|()| None),
    }
}

fn each_plan_in<T: Float>(gpu: &Gpu, problem: &Problem, inspect: &dyn Fn(&Run) -> Outcome) -> Outcome {
    let stream = &gpu.stream()?;
    with_attention::<T>(stream, problem, &|attention| each_plan_of(attention, stream, problem, inspect))
}

fn each_plan_of<T: Float>(
    attention: &Attention<T>,
    stream: &Stream,
    problem: &Problem,
    inspect: &dyn Fn(&Run) -> Outcome,
) -> Outcome {
    let (recipe, mut next, mut count) = (&problem.recipe, 0, 1);
    while next < count {
        let (mut out, mut lse) =
            (problem.out.upload(stream, T::round_from)?, problem.lse.upload(stream, f32::round_from)?);
        let (outputs, mut label) =
            ((out.view_mut(problem.out.layout)?, lse.view_mut(problem.lse.layout)?), String::new());
        run_attention(attention, stream, outputs.0, Some(outputs.1), |plans| {
            (count, label) = (plans.len(), plans[next].to_string());
            Some(next)
        })?;
        let outcome = || {
            let report = reported(stream)?;
            let run =
                Run { out: problem.out.downloaded(stream, &out)?, lse: problem.lse.downloaded(stream, &lse)?, report };
            ensure!(run.out.is_guarded() && run.lse.is_guarded(), "it wrote outside its outputs");
            inspect(&run)
        };
        outcome().with_context(|| format!("{label} on {recipe:?}"))?;
        next += 1;
    }
    Ok(())
}

/// Checks every plan against a reference.
pub fn check_against(gpu: &Gpu, problem: &Problem, reference: &Reference) -> Outcome {
    each_plan(gpu, problem, |run| {
        ensure!(run.report.is_none(), "it reported {:?}", run.report);
        reference.check(&run.out, &run.lse)
    })
}

pub fn check(gpu: &Gpu, problem: &Problem) -> Outcome {
    check_against(gpu, problem, &Reference::new(problem))
}

/// Requires every plan's output to equal `want`, or to be NaN where that is. f32 shows the rounding of the reciprocal
/// that normalises a row, so it may be off in its last two bits.
pub fn expect(gpu: &Gpu, problem: &Problem, want: impl Fn(Index) -> f64) -> Outcome {
    let slack = if problem.recipe.dtype == DType::F32 { 2.0 * f64::from(f32::EPSILON) } else { 0.0 };
    each_plan(gpu, problem, |run| {
        ensure!(run.report.is_none(), "it reported {:?}", run.report);
        for index in indices(run.out.layout.sizes()) {
            let (got, want) = (run.out.get(index), want(index));
            let is_near = want.is_finite() && (got - want).abs() <= slack * want.abs();
            let right = is_near || got == want || got.is_nan() && want.is_nan();
            ensure!(right, "element {index:?} is {got} and should be {want}");
        }
        Ok(())
    })
}
