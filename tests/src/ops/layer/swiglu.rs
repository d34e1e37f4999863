//! `ops::swiglu` and its gradients.

use super::{check_near, draw, for_types, term};
use crate::harness::{Case, Outcome, cases};
use crate::ops::array::{Array, Placement, any_sizes};
use crate::ops::{assert_refuses, property};
use ferrogemm::{Float, Gpu, Layout, Stream, ops};

pub fn cases() -> Vec<Case> {
    let mut cases = cases![huge_gates_give_no_nan, bad_arguments_are_refused];
    cases.extend(for_types![any_layout, halves_of_one_array]);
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
    Ok(())
}
