//! `ops::rms_norm`, its other forms and its gradients.

use super::{check_near, draw, for_types, term, total};
use crate::harness::{Case, Outcome, cases};
use crate::ops::array::{Array, Placement, any_sizes};
use crate::ops::{assert_refuses, property};
use ferrogemm::ops::{self, RmsNormTargets};
use ferrogemm::{Float, Gpu, Layout, Stream, bf16};

pub fn cases() -> Vec<Case> {
    let mut cases = cases![the_gradient_needs_little_scratch, bad_arguments_are_refused, a_models_size.gpu_only()];
    cases.extend(for_types![any_layout, rows_of_each_length]);
    cases
}

/// Large enough to show in every type.
const EPSILON: f64 = 0.125;

/// For each element, one over the root of its row's mean square.
fn factors(x: &[f64], length: usize) -> Vec<f64> {
    let factor = |row: &[f64]| (row.iter().map(|x| x * x).sum::<f64>() / length as f64 + EPSILON).sqrt().recip();
    x.chunks(length.max(1)).flat_map(|row| vec![factor(row); length]).collect()
}

fn check_forward<T: Float>(stream: &Stream, input: Layout, out: Layout) -> Outcome {
    let length = out.sizes()[out.rank() - 1];
    let ((input, x), (weight, w)) = (draw::<T>(stream, input, 1, 3.0)?, draw::<T>(stream, [length], 2, 2.0)?);
    let check = |result: &Array<T>, x: &[f64]| {
        let factors = factors(x, length);
        check_near(stream, result, 8.0, |i| term(x[i] * factors[i] * w[i % length]))
    };
    let mut result = Array::of_nan(stream, out)?;
    ops::rms_norm(stream, input.view()?, weight.view()?, EPSILON, result.view_mut()?)?;
    check(&result, &x)?;
    let (mut residual, r) = draw::<T>(stream, out, 3, 1.0)?;
    let sums: Vec<_> = x.iter().zip(&r).map(|(x, r)| T::round_from(f64::from((x + r) as f32)).as_f64()).collect();
    let mut sum = Array::of_nan(stream, out)?;
    let (x, w) = (input.view()?, weight.view()?);
    ops::add_rms_norm(stream, x, residual.view()?, w, EPSILON, sum.view_mut()?, result.view_mut()?)?;
    sum.check_equals(stream, |i| T::round_from(sums[i]))?;
    check(&result, &sums)?;

    let mut result = Array::of_nan(stream, out)?;
    ops::add_rms_norm_in_place(stream, x, residual.view_mut()?, w, EPSILON, result.view_mut()?)?;
    check(&result, &sums)?;
    ops::rms_norm_in_place(stream, w, EPSILON, residual.view_mut()?)?;
    check(&residual, &sums)
}

/// `is_whole` asks for all that is optional.
fn check_backward<T: Float>(stream: &Stream, input: Layout, out: Layout, is_whole: bool) -> Outcome {
    let length = out.sizes()[out.rank() - 1];
    let weight_layout = if out.is_packed() { Layout::packed([length]) } else { Layout::strided([length], [2]) };
    let ((input, x), (weight, w)) = (draw::<T>(stream, input, 1, 3.0)?, draw::<T>(stream, [length], 2, 2.0)?);
    let ((grad_out, g), (grad_sum, s)) = (draw::<T>(stream, out, 3, 1.0)?, draw::<T>(stream, out, 4, 1.0)?);
    let (mut grad_input, mut again) = (Array::of_nan(stream, out)?, Array::of_nan(stream, out)?);
    let mut grad_weight = Array::of_nan(stream, weight_layout)?;
    let targets = RmsNormTargets {
        grad_input: grad_input.view_mut()?,
        grad_weight: is_whole.then_some(grad_weight.view_mut()?),
        out: is_whole.then_some(again.view_mut()?),
    };
    let grad_sum = is_whole.then_some(grad_sum.view()?);
    ops::rms_norm_backward(stream, input.view()?, weight.view()?, EPSILON, grad_out.view()?, grad_sum, targets)?;

    let (r, weighted) = (factors(&x, length), |i: usize| g[i] * w[i % length]);
    let dot = |first: usize| total((first..first + length).map(|i| weighted(i) * x[i] / length as f64));
    let dots: Vec<_> = (0..x.len()).step_by(length.max(1)).map(dot).collect();
    check_near(stream, &grad_input, 16.0, |i| {
        let ((dot, dot_mass), slope) = (dots[i / length], x[i] * r[i].powi(3));
        let (sum, mass) = total([r[i] * weighted(i), if is_whole { s[i] } else { 0.0 }]);
        (sum - slope * dot, mass + slope.abs() * dot_mass)
    })?;
    if is_whole {
        let rows = |column: usize| (column..x.len()).step_by(length);
        check_near(stream, &grad_weight, 16.0, |column| total(rows(column).map(|i| g[i] * x[i] * r[i])))?;
        check_near(stream, &again, 8.0, |i| term(x[i] * r[i] * w[i % length]))?;
    }
    Ok(())
}

fn any_layout<T: Float>(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    property(6, (any_sizes(), Placement::any(), Placement::any()), |(sizes, input, out)| {
        let sizes = if sizes.is_empty() { vec![1] } else { sizes };
        check_forward::<T>(&stream, input.input(&sizes), out.output(&sizes))?;
        check_backward::<T>(&stream, input.input(&sizes), out.output(&sizes), true)
    })
}

/// No rows; a row for a thread, for a few and for several warps; and rows of several batches, in vectors and not.
fn rows_of_each_length<T: Float>(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    for sizes in [[0, 8], [3, 0], [2100, 1], [70, 128], [19, 2048], [9, 1288], [5, 8200], [2, 14344], [6, 1031]] {
        check_forward::<T>(&stream, sizes.into(), sizes.into())?;
        check_backward::<T>(&stream, sizes.into(), sizes.into(), true)?;
    }
    // Shared memory holds only some of these sums from row to row.
    let longest = [5, (128 << 10) / 4 + 24];
    check_backward::<T>(&stream, longest.into(), longest.into(), true)?;
    check_backward::<T>(&stream, [5, 1040].into(), [5, 1040].into(), false)
}

fn the_gradient_needs_little_scratch(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    stream.set_scratch_limit(0);
    check_backward::<f32>(&stream, [40, 512].into(), [40, 512].into(), true)
}

fn a_models_size(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    [[1100, 2048], [1500, 2304], [300, 8200], [300, 32792]].into_iter().try_for_each(|sizes| {
        check_forward::<bf16>(&stream, sizes.into(), sizes.into())?;
        check_backward::<bf16>(&stream, sizes.into(), sizes.into(), true)
    })
}

fn bad_arguments_are_refused(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    let (x, mut y, mut z) = (stream.zeros::<f32>(6)?, stream.zeros::<f32>(6)?, stream.zeros::<f32>(6)?);
    let (input, weight) = (x.view([2, 3])?, x.view([3])?);
    assert_refuses(ops::rms_norm(&stream, input, weight, 0.0, y.view_mut([3, 2])?), "out");
    assert_refuses(ops::rms_norm(&stream, input, x.view([2])?, 0.0, y.view_mut([2, 3])?), "weight");
    assert_refuses(ops::rms_norm(&stream, input, weight, f64::NAN, y.view_mut([2, 3])?), "epsilon");
    assert_refuses(ops::rms_norm_in_place(&stream, weight, 0.0, y.view_mut([0; 0])?), "input");
    let narrow = ops::add_rms_norm_in_place(&stream, input, z.view_mut([3])?, weight, 0.0, y.view_mut([2, 3])?);
    assert_refuses(narrow, "residual");
    let targets = RmsNormTargets { grad_input: y.view_mut([2, 3])?, grad_weight: Some(z.view_mut([2])?), out: None };
    assert_refuses(ops::rms_norm_backward(&stream, input, weight, 0.0, input, None, targets), "grad_weight");
    let (weight, mut rows) = (stream.zeros::<f64>(3)?, stream.zeros::<f64>(3)?);
    assert_refuses(ops::rms_norm_in_place(&stream, weight.view([3])?, 0.0, rows.view_mut([3])?), "input");
    Ok(())
}
