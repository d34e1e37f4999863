//! `ops::cross_entropy`, its gradient, and `LinearCrossEntropy`.

use super::{check_near, draw, for_types, term, total};
use crate::harness::{Case, Outcome, cases};
use crate::ops::array::{Array, Placement, noise};
use crate::ops::{assert_refuses, property};
use ferrogemm::{Error, Float, Gpu, Layout, LinearCrossEntropy, Stream, bf16, ops};

pub fn cases() -> Vec<Case> {
    let mut cases = cases![
        a_row_longer_than_shared_memory,
        infinities_and_nan,
        a_bad_label_is_reported,
        chunks_add_up_to_the_whole,
        no_tokens_have_no_gradient,
        bad_arguments_are_refused,
    ];
    cases.push(Case::new("a_row_longer_than_turings_shared_memory", a_row_longer_than_shared_memory).posing_as(75));
    cases.extend(for_types![any_layout, rows_of_each_length, rescaling]);
    cases
}

const IGNORED: i64 = -100;

/// Every fourth is ignored, and the first is the last column.
fn label(row: usize, classes: usize) -> i64 {
    if row % 4 == 3 { IGNORED } else { (classes - 1 - row.min(1) * (noise(row) as usize % classes)) as i64 }
}

/// A row's loss, and the gradient of that, each with its mass.
fn reference(logits: &[f64], label: i64) -> ((f64, f64), Vec<(f64, f64)>) {
    let Ok(label) = usize::try_from(label) else { return (term(0.0), vec![term(0.0); logits.len()]) };
    let max = logits.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let sum: f64 = logits.iter().map(|logit| (logit - max).exp()).sum();
    let gradient = |i: usize| total([(logits[i] - max).exp() / sum, -f64::from(i == label)]);
    let loss = sum.ln() + max - logits[label];
    ((loss, 1.0 + loss), (0..logits.len()).map(gradient).collect())
}

fn check<T: Float>(stream: &Stream, layout: Layout, value: impl Fn(usize) -> T) -> Outcome {
    let (&classes, outer) = layout.sizes().split_last().unwrap();
    let mut logits = Array::new(stream, layout, T::nan(), &value)?;
    let values: Vec<_> = (0..layout.len()).map(|index| value(index).as_f64()).collect();
    let want: Vec<_> =
        values.chunks(classes).enumerate().map(|(row, own)| reference(own, label(row, classes))).collect();
    let (labels, (grad, d)) =
        (Array::new(stream, outer, 0, |row| label(row, classes))?, draw(stream, outer, 5, 900.0)?);

    let mut losses = [Array::of_nan(stream, outer)?, Array::of_nan(stream, outer)?];
    ops::cross_entropy(stream, logits.view()?, labels.view()?, IGNORED, losses[0].view_mut()?)?;
    ops::cross_entropy_backward(
        stream,
        logits.view_mut()?,
        labels.view()?,
        IGNORED,
        grad.view()?,
        losses[1].view_mut()?,
    )?;
    // A power up to 16 is off by that many ulps, above and below the line.
    losses.iter().try_for_each(|losses| check_near(stream, losses, 40.0, |row| want[row].0))?;
    check_near(stream, &logits, 40.0, |i| {
        let ((gradient, mass), factor) = (want[i / classes].1[i % classes], d[i / classes]);
        (gradient * factor, mass * factor.abs())
    })
}

/// Within 8 of 100, whose power would overflow.
fn logit<T: Float>(index: usize) -> T {
    T::round_from(92.0 + (noise(index) % 1024) as f64 / 64.0)
}

fn any_layout<T: Float>(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    property(5, ([1..3usize, 0..7, 1..90], Placement::any()), |(sizes, placement)| {
        check(&stream, placement.output(&sizes), logit::<T>)
    })
}

/// A row for a thread, for several warps and for a CTA; whole vectors, single elements, and both.
fn rows_of_each_length<T: Float>(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    let layouts = [[5, 1].into(), [9, 2048].into(), [2, 4099].into(), Layout::strided([4, 4099], [4104, 1])];
    layouts.into_iter().try_for_each(|layout| check(&stream, layout, logit::<T>))
}

fn a_row_longer_than_shared_memory(gpu: &Gpu) -> Outcome {
    check(&gpu.stream()?, [if gpu.is_emulated() { 1 } else { 6 }, 128_256].into(), logit::<bf16>)
}

fn infinities_and_nan(gpu: &Gpu) -> Outcome {
    let value = |index: usize| match (index / 400, index % 400) {
        (0, ..390) => f32::NEG_INFINITY,
        (1 | 3, 7) => f32::NAN,
        (2, 7) => f32::INFINITY,
        _ => logit(index),
    };
    check(&gpu.stream()?, [4, 400].into(), value)
}

fn a_bad_label_is_reported(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    for bad in [2, -1, i32::MIN] {
        let (mut logits, labels) = (stream.upload(&[3f32; 4])?, stream.upload(&[bad, 1])?);
        let (one, mut losses) = (stream.upload(&[1f32])?, stream.zeros(2)?);
        let (rows, labels) = (logits.view_mut([2, 2])?, labels.view([2])?);
        ops::cross_entropy_backward(&stream, rows, labels, IGNORED, one.view([1])?, losses.view_mut([2])?)?;
        assert!(matches!(stream.synchronize(), Err(Error::BadIndex { index, rows: 2, .. }) if index == bad.into()));
        assert!(stream.download(&losses)?[0].is_nan());
        assert_eq!(stream.download(&logits)?, [0.0, 0.0, 0.5, -0.5]);
    }
    Ok(())
}

fn rescaling<T: Float>(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    for (layout, factor) in [([9000].into(), -0.3), (Layout::strided([5, 7], [9, 1]), 0.0), ([64].into(), 1.0)] {
        let ((mut gradient, values), on_device) = (draw::<T>(&stream, layout, 1, 5.0)?, stream.upload(&[factor])?);
        ops::rescale(&stream, on_device.view([1])?, gradient.view_mut()?)?;
        check_near(&stream, &gradient, 0.5, |i| term(values[i] * f64::from(factor)))?;
    }
    Ok(())
}

fn chunks_add_up_to_the_whole(gpu: &Gpu) -> Outcome {
    let (stream, tokens, width, classes) = (gpu.stream()?, 50, 24, 37);
    let (hidden, h) = draw::<f32>(&stream, [tokens, width], 1, 1.0)?;
    let (weight, w) = draw::<f32>(&stream, [classes, width], 2, 0.5)?;
    let (labels, (grad, d)) =
        (Array::new(&stream, [tokens], 0, |row| label(row, classes))?, draw(&stream, [tokens], 3, 2.0)?);
    let logit = |row: usize, class: usize| (0..width).map(|i| h[row * width + i] * w[class * width + i]).sum();
    let row = |row| reference(&(0..classes).map(|class| logit(row, class)).collect::<Vec<_>>(), label(row, classes));
    let want: Vec<_> = (0..tokens).map(row).collect();
    let add = |(sum, mass): (f64, f64), (row, class, factor): (usize, usize, f64)| {
        let ((gradient, own_mass), factor) = (want[row].1[class], factor * d[row]);
        (sum + gradient * factor, mass + own_mass * factor.abs())
    };

    let loss = LinearCrossEntropy::new(hidden.view()?, weight.view()?, labels.view()?);
    for rows in [20, 64] {
        let mut chunk = Array::of_nan(&stream, Layout::strided([rows, classes], [40, 1]))?;
        let mut losses = [Array::of_nan(&stream, [tokens])?, Array::of_nan(&stream, [tokens])?];
        let mut grad_hidden = Array::<f32>::of_nan(&stream, [tokens, width])?;
        let mut grad_weight = Array::<f32>::of_nan(&stream, [classes, width])?;
        loss.run(&stream, chunk.view_mut()?, losses[0].view_mut()?)?;
        let targets = (Some(grad_hidden.view_mut()?), Some(grad_weight.view_mut()?));
        loss.run_with_gradients(&stream, chunk.view_mut()?, losses[1].view_mut()?, grad.view()?, targets.0, targets.1)?;
        losses.iter().try_for_each(|losses| check_near(&stream, losses, 40.0, |row| want[row].0))?;
        check_near(&stream, &grad_hidden, 64.0, |i| {
            (0..classes).map(|class| (i / width, class, w[class * width + i % width])).fold((0.0, 0.0), add)
        })?;
        check_near(&stream, &grad_weight, 64.0, |i| {
            (0..tokens).map(|row| (row, i / width, h[row * width + i % width])).fold((0.0, 0.0), add)
        })?;
    }
    Ok(())
}

fn no_tokens_have_no_gradient(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    let (x, labels) = (stream.zeros::<f32>(6)?, stream.zeros::<i32>(0)?);
    let (mut chunk, mut losses, mut grad) = (stream.zeros(3)?, stream.zeros(0)?, Array::of_nan(&stream, [3, 2])?);
    let loss = LinearCrossEntropy::new(x.view([0, 2])?, x.view([3, 2])?, labels.view([0])?);
    let (chunk, losses) = (chunk.view_mut([1, 3])?, losses.view_mut([0])?);
    loss.run_with_gradients::<f32, f32>(&stream, chunk, losses, x.view([1])?, None, Some(grad.view_mut()?))?;
    grad.check_equals(&stream, |_| 0.0)
}

fn bad_arguments_are_refused(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    let (x, labels) = (stream.zeros::<f32>(12)?, stream.zeros::<i32>(3)?);
    let (mut chunk, mut losses, mut grad) = (stream.zeros(12)?, stream.zeros(3)?, stream.zeros::<bf16>(12)?);
    assert_refuses(ops::cross_entropy(&stream, x.view([2, 3])?, labels.view([3])?, 0, losses.view_mut([2])?), "labels");
    assert_refuses(ops::cross_entropy(&stream, x.view([3, 0])?, labels.view([3])?, 0, losses.view_mut([3])?), "logits");
    assert_refuses(ops::rescale(&stream, x.view([2])?, grad.view_mut([2])?), "factor");
    for (weight, tokens, rows, name) in
        [([4, 2], 2, 1, "weight"), ([4, 3], 3, 1, "labels"), ([4, 3], 2, 0, "chunk"), ([4, 3], 2, 1, "grad_weight")]
    {
        let loss = LinearCrossEntropy::new(x.view([2, 3])?, x.view(weight)?, labels.view([tokens])?);
        let (chunk, losses, grad) = (chunk.view_mut([rows, 4])?, losses.view_mut([2])?, grad.view_mut([4, 3])?);
        assert_refuses(loss.run_with_gradients::<f32, _>(&stream, chunk, losses, x.view([1])?, None, Some(grad)), name);
    }
    Ok(())
}
