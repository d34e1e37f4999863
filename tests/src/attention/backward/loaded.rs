//! Running a backward pass on a device, by every plan.

use super::reference::{NAMES, Reference};
use crate::attention::loaded::{reported, with_attention};
use crate::attention::recipe::Problem;
use crate::attention::tensor::Tensor;
use crate::harness::Outcome;
use anyhow::{Context, ensure};
use ferrogemm::internal::abi::DType;
use ferrogemm::internal::run_backward;
use ferrogemm::{Attention, Buffer, Error, Float, Gpu, Result, Stream, bf16, f16};

/// What one plan gave.
struct Run {
    /// In the order of [`NAMES`].
    gradients: Vec<Option<Tensor>>,
    /// What the stream's next wait said.
    report: Option<Error>,
}

/// Checks every plan against the problem's own reference.
pub fn check(gpu: &Gpu, problem: &Problem) -> Outcome {
    check_against(&gpu.stream()?, problem, &Reference::new(problem), None)
}

/// Checks every plan against a reference, and that it reports the `bad_size`, if any. A GPU must give the same bits
/// twice.
pub fn check_against(stream: &Stream, problem: &Problem, reference: &Reference, bad_size: Option<i64>) -> Outcome {
    match problem.recipe.dtype {
        DType::F16 => check_in::<f16>(stream, problem, reference, bad_size),
        DType::BF16 => check_in::<bf16>(stream, problem, reference, bad_size),
        _ => check_in::<f32>(stream, problem, reference, bad_size),
    }
}

fn check_in<T: Float>(stream: &Stream, problem: &Problem, reference: &Reference, bad_size: Option<i64>) -> Outcome {
    with_attention::<T>(stream, problem, &|attention| {
        let (mut next, mut labels) = (0, Vec::new());
        while next < labels.len().max(1) {
            let mut outcome = || {
                let first = run(stream, attention, reference, next, &mut labels)?;
                let size = if let Some(Error::BadSize { size, .. }) = first.report { Some(size) } else { None };
                ensure!(size == bad_size, "it reported {:?}", first.report);
                for ((got, gradient), name) in first.gradients.iter().zip(&reference.gradients).zip(NAMES) {
                    let Some((got, gradient)) = got.as_ref().zip(gradient.as_ref()) else { continue };
                    ensure!(got.is_guarded(), "it wrote outside {name}");
                    gradient.check(got).context(name)?;
                }
                if !stream.gpu().is_emulated() {
                    let second = run(stream, attention, reference, next, &mut labels)?;
                    let mut pairs = first.gradients.iter().flatten().zip(second.gradients.iter().flatten());
                    ensure!(pairs.all(|(one, other)| one.memory == other.memory), "two runs differ");
                }
                Ok(())
            };
            outcome().with_context(|| format!("{:?} on {:?}", labels.get(next), problem.recipe))?;
            next += 1;
        }
        Ok(())
    })
}

/// An output in `T` or in f32, whichever its blank has.
struct Output<T: Float>(Option<Buffer<T>>, Option<Buffer<f32>>);

impl<T: Float> Output<T> {
    fn new(stream: &Stream, blank: Option<&Tensor>) -> Result<Self> {
        let of = |is_f32: bool| blank.filter(|blank| (blank.dtype == DType::F32) == is_f32);
        let narrow = of(false).map(|blank| blank.upload(stream, T::round_from)).transpose()?;
        Ok(Self(narrow, of(true).map(|blank| blank.upload(stream, f32::round_from)).transpose()?))
    }

    fn download(&self, stream: &Stream, blank: Option<&Tensor>) -> Result<Option<Tensor>> {
        match (blank, self) {
            (Some(blank), Self(Some(narrow), _)) => blank.downloaded(stream, narrow).map(Some),
            (Some(blank), Self(_, Some(wide))) => blank.downloaded(stream, wide).map(Some),
            _ => Ok(None),
        }
    }
}

/// Runs the plan of this `number`, and leaves the `labels` of all.
fn run<T: Float>(
    stream: &Stream,
    attention: &Attention<T>,
    reference: &Reference,
    number: usize,
    labels: &mut Vec<String>,
) -> anyhow::Result<Run> {
    let Reference { out, lse, grad_out, grad_lse, gradients } = reference;
    let blanks = gradients.each_ref().map(|gradient| gradient.as_ref().map(|gradient| &gradient.blank));
    let [Some(q), Some(k), Some(v), bias, sinks] = blanks else { unreachable!("all have these") };
    let upload = |tensor: &Tensor| tensor.upload(stream, T::round_from);
    let (inputs, mut buffers) = ([upload(out)?, upload(grad_out)?], [upload(q)?, upload(k)?, upload(v)?]);
    let sums =
        [lse.upload(stream, f32::round_from)?, grad_lse.as_ref().unwrap_or(lse).upload(stream, f32::round_from)?];
    let (mut of_bias, mut of_sinks) = (Output::<T>::new(stream, bias)?, Output::<T>::new(stream, sinks)?);

    let mut backward =
        attention.backward(inputs[0].view(out.layout)?, sums[0].view(lse.layout)?, inputs[1].view(grad_out.layout)?);
    if let Some(grad_lse) = grad_lse {
        backward = backward.grad_lse(sums[1].view(grad_lse.layout)?);
    }
    backward = match (bias, &mut of_bias) {
        (Some(blank), Output(Some(narrow), _)) => backward.grad_bias(narrow.view_mut(blank.layout)?),
        (Some(blank), Output(_, Some(wide))) => backward.grad_bias(wide.view_mut(blank.layout)?),
        _ => backward,
    };
    backward = match (sinks, &mut of_sinks) {
        (Some(blank), Output(Some(narrow), _)) => backward.grad_sinks(narrow.view_mut(blank.layout)?),
        (Some(blank), Output(_, Some(wide))) => backward.grad_sinks(wide.view_mut(blank.layout)?),
        _ => backward,
    };
    let [dq, dk, dv] = &mut buffers;
    run_backward(
        backward,
        stream,
        [dq.view_mut(q.layout)?, dk.view_mut(k.layout)?, dv.view_mut(v.layout)?],
        |plans| {
            *labels = plans.iter().map(ToString::to_string).collect();
            Some(number)
        },
    )?;

    let report = reported(stream)?;
    let gradients =
        [q, k, v].into_iter().zip(&buffers).map(|(blank, buffer)| blank.downloaded(stream, buffer).map(Some));
    let gradients = gradients.chain([of_bias.download(stream, bias), of_sinks.download(stream, sinks)]);
    Ok(Run { gradients: gradients.collect::<Result<_>>()?, report })
}
