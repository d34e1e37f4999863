//! RMSNorm and its gradients.

use super::rows::{self, RowSizes};
use super::{Strided, begin, check_sizes, kernel_for};
use crate::call::Launch;
use crate::ops::launch;
use crate::view::Operand;
use crate::{Element, Error, Float, Result, Stream, View, ViewMut};
use ferrogemm_kernels::abi::layer::{RMS_NORM, RMS_NORM_BACKWARD, SUM_SHARES};
use ferrogemm_kernels::abi::ops::{
    COMBINE_BYTES, NORM_BACKWARD_SHAPE, NORM_SHAPE, RmsNorm, RmsNormBackward, RowShape, SHARE_BYTES, SumShares,
};

/// `out = input·weight / √(mean(input²) + epsilon)` along the last axis, in f16, bf16 or f32.
///
/// `weight` has one value for each column. The result is computed in f32 and rounded once.
///
/// ```
/// use ferrogemm::{Gpu, ops};
///
/// let stream = Gpu::emulated()?.stream()?;
/// let (x, weight) = (stream.upload(&[2f32, -2.])?, stream.upload(&[3f32, 5.])?);
/// let mut y = stream.zeros(2)?;
/// ops::rms_norm(&stream, x.view([1, 2])?, weight.view([2])?, 0.0, y.view_mut([1, 2])?)?;
/// assert_eq!(stream.download(&y)?, [3., -5.]);
/// # Ok::<(), ferrogemm::Error>(())
/// ```
pub fn rms_norm<T: Float>(
    stream: &Stream,
    input: View<T>,
    weight: View<T>,
    epsilon: f64,
    out: ViewMut<T>,
) -> Result<()> {
    Norm::new(input.operand(), weight.operand(), epsilon)?.forward(stream, None, None, &out.operand())
}

/// Replaces each row by its [`rms_norm`].
pub fn rms_norm_in_place<T: Float>(stream: &Stream, weight: View<T>, epsilon: f64, rows: ViewMut<T>) -> Result<()> {
    Norm::new(rows.operand(), weight.operand(), epsilon)?.forward(stream, None, None, &rows.operand())
}

/// `sum = input + residual`, and `out` is the [`rms_norm`] of that sum as it is stored, in one pass.
pub fn add_rms_norm<T: Float>(
    stream: &Stream,
    input: View<T>,
    residual: View<T>,
    weight: View<T>,
    epsilon: f64,
    sum: ViewMut<T>,
    out: ViewMut<T>,
) -> Result<()> {
    let norm = Norm::new(input.operand(), weight.operand(), epsilon)?;
    norm.forward(stream, Some(&residual.operand()), Some(&sum.operand()), &out.operand())
}

/// [`add_rms_norm`], with the sum in the place of the residual.
pub fn add_rms_norm_in_place<T: Float>(
    stream: &Stream,
    input: View<T>,
    residual: ViewMut<T>,
    weight: View<T>,
    epsilon: f64,
    out: ViewMut<T>,
) -> Result<()> {
    let (norm, residual) = (Norm::new(input.operand(), weight.operand(), epsilon)?, residual.operand());
    norm.forward(stream, Some(&residual), Some(&residual), &out.operand())
}

/// What [`rms_norm_backward`] writes.
#[derive(Debug)]
pub struct RmsNormTargets<'a, T: Element> {
    /// The input's gradient. After [`add_rms_norm`], it is the residual's too.
    pub grad_input: ViewMut<'a, T>,
    /// The weight's gradient, summed over the rows in f32 and in a fixed order.
    pub grad_weight: Option<ViewMut<'a, T>>,
    /// The norm's output, computed again so that the forward pass need not keep it.
    pub out: Option<ViewMut<'a, T>>,
}

/// The gradients of [`rms_norm`], from that of its output. It needs the feature `kernels-backward`.
///
/// After [`add_rms_norm`], `input` is the sum, and `grad_sum` is the gradient that reaches the sum from elsewhere. It
/// is added to the input's.
pub fn rms_norm_backward<T: Float>(
    stream: &Stream,
    input: View<T>,
    weight: View<T>,
    epsilon: f64,
    grad_out: View<T>,
    grad_sum: Option<View<T>>,
    targets: RmsNormTargets<T>,
) -> Result<()> {
    let norm = Norm::new(input.operand(), weight.operand(), epsilon)?;
    let [grad_weight, out] = [targets.grad_weight, targets.out].map(|target| target.map(|view| view.operand()));
    let grad_sum = grad_sum.map(|view| view.operand());
    let targets = [Some(&targets.grad_input.operand()), grad_weight.as_ref(), out.as_ref()];
    norm.backward(stream, &grad_out.operand(), grad_sum.as_ref(), targets)
}

struct Norm<'a> {
    input: Operand<'a>,
    /// Broadcast to the input's sizes.
    weight: Operand<'a>,
    epsilon: f32,
}

impl<'a> Norm<'a> {
    fn new(input: Operand<'a>, weight: Operand<'a>, epsilon: f64) -> Result<Self> {
        check_sizes(&[("weight", Some(&weight))], &[RowSizes::of("input", &input)?.length], "a row")?;
        if !(0.0..=f32::MAX.into()).contains(&epsilon) {
            return Err(Error::invalid("epsilon", format!("is {epsilon}; it must be finite in f32, and not negative")));
        }
        let weight = weight.with_layout(weight.layout.broadcast(input.layout.sizes())?);
        Ok(Self { input, weight, epsilon: epsilon as f32 })
    }

    fn forward(&self, stream: &Stream, residual: Option<&Operand>, sum: Option<&Operand>, out: &Operand) -> Result<()> {
        let (input, kernel) = (&self.input, kernel_for(&RMS_NORM, "input", &self.input)?);
        check_sizes(&[("residual", residual), ("sum", sum), ("out", Some(out))], input.layout.sizes(), "the input")?;
        let arrays = [Some(input), residual, Some(&self.weight), sum, Some(out)];
        let mut call = begin(stream, &arrays[..3], &arrays[3..])?;
        if input.layout.is_empty() {
            return Ok(());
        }
        // A group is a power of two. With one access more, a row just above such a size needs no group of twice that.
        let shape = RowShape { accesses: NORM_SHAPE.accesses + usize::from(residual.is_none()), ..NORM_SHAPE };
        let rows = RowSizes::of("input", input)?.share(arrays.map(Strided::of), 0, shape);
        let early_ctas = call.limits().multiprocessors * if residual.is_some() { 4 } else { 2 };
        let params = RmsNorm { rows, early_ctas, inverse_length: 1.0 / rows.length as f32, epsilon: self.epsilon };
        launch(&mut call, kernel, rows::ctas(&rows, NORM_SHAPE), &params)
    }

    fn backward(
        &self,
        stream: &Stream,
        grad_out: &Operand,
        grad_sum: Option<&Operand>,
        targets @ [grad_input, grad_weight, out]: [Option<&Operand>; 3],
    ) -> Result<()> {
        let (input, sizes) = (&self.input, RowSizes::of("input", &self.input)?);
        let kernels = (kernel_for(&RMS_NORM_BACKWARD, "input", input)?, kernel_for(&SUM_SHARES, "input", input)?);
        let alike = [("grad_out", Some(grad_out)), ("grad_sum", grad_sum), ("grad_input", grad_input), ("out", out)];
        check_sizes(&alike, input.layout.sizes(), "the input")?;
        check_sizes(&[("grad_weight", grad_weight)], &[sizes.length], "a row")?;
        let arrays = [Some(input), Some(grad_out), Some(&self.weight), grad_sum, out, grad_input];
        let mut call = begin(stream, &arrays[..4], &targets)?;

        let (length, mut count, mut shares) = (sizes.length as u32, 0, 0);
        if !input.layout.is_empty() {
            let rows = sizes.share(arrays.map(Strided::of), 0, NORM_BACKWARD_SHAPE);
            // No more CTAs than finish in the same number of rounds.
            let ctas = rows::ctas(&rows, NORM_BACKWARD_SHAPE);
            count = ctas.div_ceil(ctas.div_ceil(call.limits().multiprocessors));
            if grad_weight.is_some() {
                count = (call.scratch_limit() / (4 * sizes.length)).clamp(1, count as usize) as u32;
                shares = call.scratch(count as usize * sizes.length * 4)?;
            }
            let RowShape { threads, accesses } = NORM_BACKWARD_SHAPE;
            let batch = threads * (accesses * 16 / input.dtype.bytes()) as u32;
            let room = (call.limits().shared_bytes_per_block.min(kernels.0.shared_bytes) - COMBINE_BYTES) / (4 * batch);
            let kept_columns = if rows.vector_length == length { length.div_ceil(batch).min(room) * batch } else { 0 };
            let (inverse_length, epsilon) = (1.0 / length as f32, self.epsilon);
            let shared_bytes = COMBINE_BYTES + SHARE_BYTES.max(4 * kept_columns);
            let params = RmsNormBackward { rows, inverse_length, epsilon, shares, kept_columns };
            call.launch(kernels.0, Launch { shared_bytes, ..Launch::new([count, 1, 1]) }, &params)?;
        }
        if grad_weight.is_none() || length == 0 {
            return Ok(());
        }
        let Strided { start: target, stride_bytes: [stride_bytes, ..] } = Strided::of(grad_weight);
        launch(&mut call, kernels.1, length.div_ceil(32), &SumShares { shares, count, length, target, stride_bytes })
    }
}
