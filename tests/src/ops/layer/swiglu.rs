//! `ops::swiglu` and its gradients.

use super::{check_near, draw, for_types, term};
use crate::harness::{Case, Outcome, cases};
use crate::ops::array::{Array, Placement, any_sizes, small};
use crate::ops::{assert_refuses, property};
use ferrogemm::{Float, Gemm, Gpu, Layout, Stream, linear_swiglu, ops, swiglu_linear_backward};

pub fn cases() -> Vec<Case> {
    let mut cases = cases![huge_gates_give_no_nan, bad_arguments_are_refused];
    cases.extend(for_types![any_layout, halves_of_one_array, inside_products]);
    cases
}

fn check<T: Float>(stream: &Stream, input: Layout, out: Layout) -> Outcome {
    let ((gate, g), (up, u)) = (draw::<T>(stream, input, 1, 12.0)?, draw::<T>(stream, out, 2, 2.0)?);
    let (grad, d) = draw::<T>(stream, out, 3, 1.0)?;
    let share = |i: usize| (1.0 + (-g[i]).exp()).recip();
    // A power up to 12 is off by that many ulps.
    let check_out = |result: &Array<T>| check_near(stream, result, 16.0, |i| term(g[i] * share(i) * u[i]));
    let mut result = Array::of_nan(stream, out)?;
    ops::swiglu(stream, gate.view()?, up.view()?, result.view_mut()?)?;
    check_out(&result)?;

    for mut again in [None, Some(Array::of_nan(stream, out)?)] {
        let (mut grad_gate, mut grad_up) = (Array::of_nan(stream, out)?, Array::of_nan(stream, out)?);
        let (targets, out) = ((grad_gate.view_mut()?, grad_up.view_mut()?), again.as_mut().map(Array::view_mut));
        ops::swiglu_backward(stream, gate.view()?, up.view()?, grad.view()?, targets.0, targets.1, out.transpose()?)?;
        check_near(stream, &grad_up, 16.0, |i| term(d[i] * g[i] * share(i)))?;
        check_near(stream, &grad_gate, 16.0, |i| {
            let outer = d[i] * u[i] * share(i);
            (outer * (1.0 + g[i] * (1.0 - share(i))), outer.abs() * (1.0 + g[i].abs()))
        })?;
        again.iter().try_for_each(check_out)?;
    }
    Ok(())
}

fn any_layout<T: Float>(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    property(6, (any_sizes(), Placement::any(), Placement::any()), |(sizes, input, out)| {
        check::<T>(&stream, input.input(&sizes), out.output(&sizes))
    })
}

fn halves_of_one_array<T: Float>(gpu: &Gpu) -> Outcome {
    check::<T>(&gpu.stream()?, Layout::strided([9, 520], [1040, 1]).offset(520), [9, 520].into())
}

/// The products are exact, and so give the same bits either way. The first sizes are too small to fuse, and the second
/// give some CTAs several tiles, with ragged edges.
fn inside_products<T: Float>(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    let large = if gpu.is_emulated() { [260, 1032, 264] } else { [2100, 2056, 2312] };
    for [tokens, width, columns] in [[20, 40, 24], large].into_iter().take(if size_of::<T>() == 2 { 2 } else { 1 }) {
        let matrix = |sizes: [usize; 2], seed: usize| {
            Array::new(&stream, sizes, T::nan(), |i| small::<T>(i + (seed << 40)) / T::round_from(32.0))
        };
        let (x, down) = (matrix([tokens, width], 1)?, matrix([width, columns], 2)?);
        let weights = [matrix([columns, width], 3)?, matrix([columns, width], 4)?];
        let (x, down, weights) = (x.view()?, down.view()?, [weights[0].view()?, weights[1].view()?]);
        let (sizes, zeros) = ([tokens, columns], || stream.zeros::<T>(tokens * columns));
        let [mut gate, mut up, mut grad, mut out, mut grad_gate, mut grad_up] =
            [zeros()?, zeros()?, zeros()?, zeros()?, zeros()?, zeros()?];
        for (b, result) in [(weights[0].t(), &mut gate), (weights[1].t(), &mut up), (down, &mut grad)] {
            Gemm::new(x, b).run(&stream, result.view_mut(sizes)?)?;
        }
        let halves = [gate.view(sizes)?, up.view(sizes)?];
        let targets = (grad_gate.view_mut(sizes)?, grad_up.view_mut(sizes)?, Some(out.view_mut(sizes)?));
        ops::swiglu_backward(&stream, halves[0], halves[1], grad.view(sizes)?, targets.0, targets.1, targets.2)?;

        for (is_forward, want) in [(true, [&gate, &up, &out]), (false, [&grad_gate, &grad_up, &out])] {
            let padded = |gap: isize| Array::<T>::of_nan(&stream, Layout::strided(sizes, [columns as isize + gap, 1]));
            let mut got = [padded(0)?, padded(8)?, padded(16)?];
            let [first, second, third] = got.each_mut().map(Array::view_mut);
            match is_forward {
                true => linear_swiglu(&stream, x, weights, [first?, second?], third?)?,
                false => swiglu_linear_backward(&stream, x, down, halves, [first?, second?], third?)?,
            }
            for (got, want) in got.iter().zip(want) {
                let want = stream.download(want)?;
                got.check(&stream, |i, own| own == want[i])?;
            }
        }
    }
    Ok(())
}

fn huge_gates_give_no_nan(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    let (gate, ones) = (stream.upload(&[-1e30f32, -200.0, 200.0, 1e30])?, stream.upload(&[1f32; 4])?);
    let (mut grad_gate, mut grad_up, ones) = (stream.zeros(4)?, stream.zeros(4)?, ones.view([4])?);
    ops::swiglu_backward(&stream, gate.view([4])?, ones, ones, grad_gate.view_mut([4])?, grad_up.view_mut([4])?, None)?;
    assert_eq!(stream.download(&grad_gate)?, [0.0, 0.0, 1.0, 1.0]);
    assert_eq!(stream.download(&grad_up)?, [0.0, 0.0, 200.0, 1e30]);
    Ok(())
}

fn bad_arguments_are_refused(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    let (x, mut y) = (stream.zeros::<f32>(6)?, stream.zeros::<f32>(6)?);
    assert_refuses(ops::swiglu(&stream, x.view([2, 3])?, x.view([3])?, y.view_mut([2, 3])?), "up");
    assert_refuses(ops::swiglu(&stream, x.view([2, 3])?, x.view([2, 3])?, y.view_mut([6])?), "out");
    let (mut first, mut second, input) = (stream.zeros(4)?, stream.zeros(4)?, x.view([2, 3])?);
    for (weight, out, name) in [([3, 2], [2, 2], "gate_weight"), ([2, 3], [3, 2], "out"), ([1, 3], [2, 1], "gate")] {
        let halves = [first.view_mut([2, 2])?, second.view_mut([2, 2])?];
        assert_refuses(linear_swiglu(&stream, input, [x.view(weight)?; 2], halves, y.view_mut(out)?), name);
    }
    for (weight, half, name) in [([2, 3], [2, 2], "weight"), ([3, 2], [1, 2], "gate")] {
        let (grads, out) = ([first.view_mut([2, 2])?, second.view_mut([2, 2])?], y.view_mut([2, 2])?);
        assert_refuses(swiglu_linear_backward(&stream, input, x.view(weight)?, [x.view(half)?; 2], grads, out), name);
    }
    Ok(())
}
