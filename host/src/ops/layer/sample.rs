//! Choosing the next token from its logits.

use super::rows::RowSizes;
use super::{Strided, begin, check_sizes, kernel_for};
use crate::ops::{Index, launch};
use crate::view::Operand;
use crate::{Error, Float, Layout, Result, Stream, View, ViewMut};
use ferrogemm_kernels::abi::Divisor;
use ferrogemm_kernels::abi::layer::SAMPLE;
use ferrogemm_kernels::abi::ops::{SAMPLE_SHAPE, Sample};

/// The column of each row's largest logit, along the last axis. Of equal ones it is the first, and NaN is the largest.
///
/// The logits hold f16, bf16 or f32. `out` has their sizes without the last.
///
/// ```
/// use ferrogemm::{Gpu, ops};
///
/// let stream = Gpu::emulated()?.stream()?;
/// let (logits, mut token) = (stream.upload(&[1f32, 7., 7., 3.])?, stream.zeros::<u32>(1)?);
/// ops::argmax(&stream, logits.view([1, 4])?, token.view_mut([1])?)?;
/// assert_eq!(stream.download(&token)?, [1]);
/// # Ok::<(), ferrogemm::Error>(())
/// ```
pub fn argmax<T: Float, I: Index>(stream: &Stream, logits: View<T>, out: ViewMut<I>) -> Result<()> {
    run(stream, &logits.operand(), 0.0, 0, None, &out.operand())
}

/// Draws a column of each row, with the chances `softmax(logits / temperature)`. At 0 it is the [`argmax`].
///
/// Each row has a counter, which this call raises by 1. A draw depends only on the logits, the temperature, the seed,
/// the row's number and its counter, so each launch of one graph draws anew. A decoder's [key
/// lengths](crate::Attention::key_lengths) can serve as the counters.
pub fn sample<T: Float, C: Index, I: Index>(
    stream: &Stream,
    logits: View<T>,
    temperature: f64,
    seed: u64,
    counters: ViewMut<C>,
    out: ViewMut<I>,
) -> Result<()> {
    if !(0.0..=1e30).contains(&temperature) {
        return Err(Error::invalid("temperature", format!("is {temperature}; it must be from 0 to 1e30")));
    }
    run(stream, &logits.operand(), temperature as f32, seed, Some(&counters.operand()), &out.operand())
}

fn run(
    stream: &Stream,
    logits: &Operand,
    temperature: f32,
    seed: u64,
    counters: Option<&Operand>,
    out: &Operand,
) -> Result<()> {
    /// The CTAs that fit on an SM.
    const RESIDENT: u32 = 1024 / SAMPLE_SHAPE.threads;
    let (kernel, sizes) = (kernel_for(&SAMPLE, "logits", logits)?, RowSizes::of_logits(logits)?);
    check_sizes(&[("counters", counters), ("out", Some(out))], sizes.outer, "the logits without the last")?;
    let mut call = begin(stream, &[Some(logits)], &[counters, Some(out)])?;
    if logits.layout.is_empty() {
        return Ok(());
    }
    let mut numbers = Strided::default();
    numbers.stride_bytes.iter_mut().zip(Layout::packed(sizes.outer).strides()).for_each(|(to, &by)| *to = by as i64);
    let arrays = [Strided::of(counters), numbers, Strided::of(Some(out)), Strided::of(Some(logits))];
    let rows = sizes.share(arrays, 3, SAMPLE_SHAPE);

    let (count, length) = (rows.walk.steps, rows.length);
    let most_segments = (call.limits().multiprocessors * RESIDENT / count).max(1);
    let segment_length = length.div_ceil(most_segments).next_multiple_of(SAMPLE_SHAPE.threads * 8);
    let segments = length.div_ceil(segment_length);
    let (candidates, turns) = match segments {
        1 => (0, 0),
        _ => (call.scratch(16 * (count * segments) as usize)?, call.counters(count as usize)?),
    };
    let params = Sample {
        rows,
        counter_dtype: counters.unwrap_or(out).dtype,
        out_dtype: out.dtype,
        temperature,
        seed,
        segments: Divisor::new(segments),
        segment_length,
        candidates,
        turns,
    };
    launch(&mut call, kernel, count * segments, &params)
}
