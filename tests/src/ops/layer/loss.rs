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
        a_check_finds_a_bad_label_with_no_wait,
        chunks_add_up_to_the_whole,
        powers_stand_in_for_logits_of_any_size,
        powers_report_a_bad_label,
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

fn a_check_finds_a_bad_label_with_no_wait(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    let (logits, labels, mut losses) = (stream.upload(&[3f32; 2])?, stream.upload(&[2])?, stream.zeros(1)?);
    stream.check()?;
    ops::cross_entropy(&stream, logits.view([1, 2])?, labels.view([1])?, IGNORED, losses.view_mut([1])?)?;
    // This waits, and reports nothing.
    stream.trim()?;
    assert!(matches!(stream.check(), Err(Error::BadIndex { index: 2, rows: 2, .. })));
    Ok(stream.synchronize()?)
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

/// So many that Hopper's product stores powers, and that its last tile is not whole.
fn many_classes(gpu: &Gpu) -> usize {
    256 * gpu.multiprocessors() as usize + 136
}

/// Its logits are exact in f32. Column 0 shifts all of a row's, and column 1 those of one class.
fn powers_stand_in_for_logits_of_any_size(gpu: &Gpu) -> Outcome {
    let (stream, tokens, width, classes) = (gpu.stream()?, 27, 72, many_classes(gpu));
    let small = |index: usize| (noise(index) % 9) as f64 / 8.0 - 0.5;
    let h = |row: usize, i: usize| match (row % 9, i) {
        (1, 0) => 36.0,
        (2, 0) => -200.0,
        (3, 1) => 300.0,
        (4, 1) => -300.0,
        (5, 1) | (0, 1) => 24.0,
        (6, _) => 64.0 * small(row * width + i),
        _ => small(row * width + i),
    };
    let w = |class: usize, i: usize| match i {
        0 => 1.0,
        1 => f64::from(class == classes - 1),
        _ => small(((class * width + i) << 8) + 255),
    };
    // A loss's gradient may be tiny, huge or zero too.
    let d = |row: usize| [1.5, -1e-30, 0.75, 1e30, 0.0][if row < 18 { row % 2 * 2 } else { row % 5 }] as f32;
    let matrix = |rows, value: &dyn Fn(usize, usize) -> f64| {
        Array::new(&stream, [rows, width], bf16::NAN, |i| bf16::from_f64(value(i / width, i % width)))
    };
    let (hidden, weight, grad) = (matrix(tokens, &h)?, matrix(classes, &w)?, Array::new(&stream, [tokens], 0.0, d)?);
    let labels = Array::new(&stream, [tokens], 0, |row| label(row, classes))?;
    let logit = |row, class| bf16::from_f64((0..width).map(|i| h(row, i) * w(class, i)).sum()).to_f64();
    let row = |row| reference(&(0..classes).map(|class| logit(row, class)).collect::<Vec<_>>(), label(row, classes));
    let want: Vec<_> = (0..tokens).map(row).collect();
    // A chance below 2^-60 may count as none.
    let add = |(sum, mass): (f64, f64), (row, class, factor): (usize, usize, f64)| {
        let ((gradient, own_mass), factor) = (want[row].1[class], factor * f64::from(d(row)));
        (sum + gradient * factor, mass + (own_mass + 2f64.powi(-53)) * factor.abs())
    };
    let of_hidden = |i: usize| (0..classes).map(|class| (i / width, class, w(class, i % width))).fold((0.0, 0.0), add);
    // Two roundings to bf16, in ulps of f32.
    let ulps = f64::from(bf16::EPSILON.to_f32() / f32::EPSILON);

    // The rows whose gradients are tiny or huge would hide the others in the weight's.
    let loss = |tokens| -> ferrogemm::Result<_> {
        let (hidden, labels) = (hidden.view()?.narrow(0, 0, tokens)?, labels.view()?.narrow(0, 0, tokens)?);
        Ok(LinearCrossEntropy::new(hidden, weight.view()?, labels))
    };
    let mut chunk = Array::of_nan(&stream, Layout::strided([15, classes], [classes as isize + 8, 1]))?;
    let mut losses = [Array::of_nan(&stream, [tokens])?, Array::of_nan(&stream, [tokens])?];
    let mut wide = Array::<f32>::of_nan(&stream, [tokens, width])?;
    loss(tokens)?.run(&stream, chunk.view_mut()?, losses[0].view_mut()?)?;
    let (all, target) = (losses[1].view_mut()?, Some(wide.view_mut()?));
    loss(tokens)?.run_with_gradients::<_, f32>(&stream, chunk.view_mut()?, all, grad.view()?, target, None)?;
    losses.iter().try_for_each(|losses| check_near(&stream, losses, 40.0, |row| want[row].0))?;
    check_near(&stream, &wide, ulps, of_hidden)?;

    let mut grad_hidden = Array::<bf16>::of_nan(&stream, [18, width])?;
    let mut grad_weight = Array::<f32>::of_nan(&stream, [classes, width])?;
    let (some, grad) = (losses[1].view_mut()?.narrow(0, 0, 18)?, grad.view()?.narrow(0, 0, 18)?);
    let targets = (Some(grad_hidden.view_mut()?), Some(grad_weight.view_mut()?));
    loss(18)?.run_with_gradients(&stream, chunk.view_mut()?, some, grad, targets.0, targets.1)?;
    check_near(&stream, &grad_hidden, ulps, of_hidden)?;
    check_near(&stream, &grad_weight, ulps, |i| {
        (0..18).map(|row| (row, i / width, h(row, i % width))).fold((0.0, 0.0), add)
    })
}

/// Neither its row nor an ignored one has a gradient, even with logits that overflow.
fn powers_report_a_bad_label(gpu: &Gpu) -> Outcome {
    let (stream, classes) = (gpu.stream()?, many_classes(gpu));
    let (hidden, weight) = (stream.upload(&[bf16::MAX; 16])?, stream.upload(&vec![bf16::ONE; 8 * classes])?);
    let (mut chunk, mut losses, one) = (stream.zeros(2 * classes)?, stream.zeros(2)?, stream.upload(&[1f32])?);
    for bad in [classes as i64, -1, 1 << 32] {
        let labels = stream.upload(&[bad, IGNORED])?;
        let mut grad_hidden = Array::<f32>::of_nan(&stream, [2, 8])?;
        let mut grad_weight = Array::<f32>::of_nan(&stream, [classes, 8])?;
        let loss = LinearCrossEntropy::new(hidden.view([2, 8])?, weight.view([classes, 8])?, labels.view([2])?);
        let (chunk, both) = (chunk.view_mut([2, classes])?, losses.view_mut([2])?);
        let targets = (Some(grad_hidden.view_mut()?), Some(grad_weight.view_mut()?));
        loss.run_with_gradients(&stream, chunk, both, one.view([1])?, targets.0, targets.1)?;
        assert!(matches!(stream.synchronize(), Err(Error::BadIndex { index, .. }) if index == bad));
        assert!(matches!(stream.download(&losses)?[..], [bad, 0.0] if bad.is_nan()));
        [grad_hidden, grad_weight].iter().try_for_each(|grad| check_near(&stream, grad, 0.0, |_| term(0.0)))?;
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
