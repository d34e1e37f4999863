//! Cross-entropy and its gradient.

use super::rows::{self, RowSizes};
use super::{Strided, begin, check_sizes, kernel_for};
use crate::call::Launch;
use crate::ops::{Index, elementwise, filling, launch};
use crate::view::Operand;
use crate::{Error, Float, Result, Stream, View, ViewMut};
use ferrogemm_kernels::abi::layer::{CROSS_ENTROPY, RESCALE};
use ferrogemm_kernels::abi::ops::{BATCH, COMBINE_BYTES, CrossEntropy, LOSS_SHAPE, Rescale, THREADS};

/// Each row's loss, `log Σ exp(logits) − logits[label]`, along the last axis. It needs the feature `kernels-backward`.
///
/// The logits hold f16, bf16 or f32. `labels` and `losses` have their sizes without the last. A row whose label is
/// `ignored` has the loss 0. One whose label is otherwise out of range has the loss NaN, and the stream's next wait
/// returns [`Error::BadIndex`].
pub fn cross_entropy<T: Float, I: Index>(
    stream: &Stream,
    logits: View<T>,
    labels: View<I>,
    ignored: i64,
    losses: ViewMut<f32>,
) -> Result<()> {
    run(stream, &logits.operand(), &labels.operand(), ignored, None, &losses.operand())
}

/// [`cross_entropy`], which also replaces the logits by their gradient. That of the losses broadcasts to their sizes.
///
/// A row whose label is `ignored` or out of range gets zeros.
pub fn cross_entropy_backward<T: Float, I: Index>(
    stream: &Stream,
    logits: ViewMut<T>,
    labels: View<I>,
    ignored: i64,
    grad_losses: View<f32>,
    losses: ViewMut<f32>,
) -> Result<()> {
    let grad_losses = filling("grad_losses", grad_losses.operand(), losses.sizes())?;
    run(stream, &logits.operand(), &labels.operand(), ignored, Some(&grad_losses), &losses.operand())
}

fn run(
    stream: &Stream,
    logits: &Operand,
    labels: &Operand,
    ignored: i64,
    grad_losses: Option<&Operand>,
    losses: &Operand,
) -> Result<()> {
    let (kernel, sizes) = (kernel_for(&CROSS_ENTROPY, "logits", logits)?, RowSizes::of_logits(logits)?);
    check_sizes(&[("labels", Some(labels)), ("losses", Some(losses))], sizes.outer, "the logits without the last")?;
    let grad = grad_losses.and(Some(logits));
    let mut call = begin(stream, &[Some(labels), grad_losses, Some(logits)], &[Some(losses), grad])?;
    if logits.layout.is_empty() {
        return Ok(());
    }
    let rows = sizes.share([Some(labels), grad_losses, Some(losses), Some(logits)].map(Strided::of), 3, LOSS_SHAPE);
    let slot_bytes = LOSS_SHAPE.threads * 16;
    let room = (call.limits().shared_bytes_per_block.min(kernel.shared_bytes) - COMBINE_BYTES) / slot_bytes;
    let vectors = rows.vector_length / (16 / logits.dtype.bytes() as u32);
    let kept = if grad.is_some() { vectors.div_ceil(1 << rows.group_log2).min(room) } else { 0 };
    let params = CrossEntropy { rows, label_dtype: labels.dtype, ignored, kept, fault: call.error_word()? };
    let grid = Launch::new([rows::ctas(&rows, LOSS_SHAPE).min(call.limits().multiprocessors), 1, 1]);
    call.launch(kernel, Launch { shared_bytes: COMBINE_BYTES + kept * slot_bytes, ..grid }, &params)
}

/// `gradient *= factor`, which is one value on the device. It needs the feature `kernels-backward`.
///
/// It serves gradients that were computed together with their loss, before the loss's own was known. That is mostly 1,
/// and then the array is neither read nor written.
pub fn rescale<T: Float>(stream: &Stream, factor: View<f32>, gradient: ViewMut<T>) -> Result<()> {
    let (factor, gradient) = (factor.operand(), gradient.operand());
    let kernel = kernel_for(&RESCALE, "gradient", &gradient)?;
    if factor.layout.len() != 1 {
        return Err(Error::invalid("factor", format!("has the sizes {:?}; give one value", factor.layout.sizes())));
    }
    let mut call = begin(stream, &[Some(&factor)], &[Some(&gradient)])?;
    if gradient.layout.is_empty() {
        return Ok(());
    }
    // No more than are resident, as they will mostly have nothing to do.
    let most_ctas = call.limits().multiprocessors * (1024 / THREADS);
    let nest = Strided::nest(&[Strided::of(Some(&gradient))], gradient.layout.sizes());
    elementwise::for_each_launch(&nest, [gradient.dtype.bytes()], |walk, vector| {
        let ctas = elementwise::ctas(&call, walk.steps, BATCH).min(most_ctas);
        launch(&mut call, kernel, ctas, &Rescale { walk, factor: factor.address, vector })
    })
}
