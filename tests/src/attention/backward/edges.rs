//! Empty arrays, bad lengths, little scratch memory, and the forward pass's own results.

use super::loaded::{check, check_against};
use super::reference::Reference;
use crate::attention::loaded::with_attention;
use crate::attention::recipe::{Recipe, random};
use crate::attention::tensor::Tensor;
use crate::harness::{Case, Outcome, cases};
use anyhow::ensure;
use ferrogemm::internal::abi::DType;
use ferrogemm::{Gpu, Layout, f16};

pub fn cases() -> Vec<Case> {
    cases![
        empty_axes_give_zeros,
        queries_that_see_no_key_give_zeros,
        a_bias_sums_along_any_axes,
        bad_lengths_are_clamped_and_reported,
        bad_starts_are_padding_and_reported,
        packed_neighbours_do_not_leak,
        little_scratch_takes_more_launches,
        follows_the_forward_pass_in_a_graph,
    ]
}

fn empty_axes_give_zeros(gpu: &Gpu) -> Outcome {
    [(0, 5, 8, 8), (5, 0, 8, 8), (5, 5, 0, 8), (5, 5, 8, 0)].into_iter().try_for_each(
        |(queries, keys, size, value_size)| {
            let (bias, sinks) = (Some(([false; 4], DType::F32)), Some(DType::F16));
            check(gpu, &Recipe { value_size, bias, sinks, ..Recipe::new(DType::F16, queries, keys, size) }.random())
        },
    )
}

/// A whole tile of them comes first, which no tile of keys visits.
fn queries_that_see_no_key_give_zeros(gpu: &Gpu) -> Outcome {
    check(gpu, &Recipe { causal: true, ..Recipe::new(DType::BF16, 200, 9, 16) }.random())
}

fn a_bias_sums_along_any_axes(gpu: &Gpu) -> Outcome {
    [[true, false, false, true], [false, true, true, false], [false; 4]].into_iter().try_for_each(|full| {
        let recipe = Recipe { batch: 2, group: 2, lengths: Some(vec![2, 66]), ..Recipe::new(DType::F16, 65, 66, 4) };
        check(gpu, &Recipe { bias: Some((full, DType::F32)), ..recipe }.random())
    })
}

fn bad_lengths_are_clamped_and_reported(gpu: &Gpu) -> Outcome {
    [(-3, 0), (21, 20)].into_iter().try_for_each(|(bad, clamped)| {
        let mut problem = Recipe { lengths: Some(vec![clamped]), ..Recipe::new(DType::BF16, 4, 20, 16) }.random();
        let reference = Reference::new(&problem);
        problem.lengths = Some(Tensor::new(DType::I32, [1], |_| bad as f64));
        check_against(&gpu.stream()?, &problem, &reference, Some(bad))
    })
}

/// Each row has the sequences that are good, the starts, and the size that is reported.
fn bad_starts_are_padding_and_reported(gpu: &Gpu) -> Outcome {
    let rows = [(0, [0, -1, 20, 30], -1), (1, [0, 9, 4, 30], -5), (2, [0, 9, 20, 900], 880)];
    rows.into_iter().enumerate().try_for_each(|(row, (good, starts, bad))| {
        let packed = Some([[9; 2], [11; 2]][..good].to_vec());
        let mut problem = Recipe { packed, ..Recipe::new(DType::F16, 30, 30, 8) }.random();
        let (reference, mut sides) = (Reference::new(&problem), [[0, 9, 20, 30]; 2]);
        sides[row % 2] = starts;
        problem.starts = Some(sides.map(|starts: [i32; 4]| Tensor::new(DType::I32, [4], |[.., i]| starts[i].into())));
        check_against(&gpu.stream()?, &problem, &reference, Some(bad))
    })
}

/// The tokens on both sides of the one whole sequence see nothing and are seen by none, so their gradients are zeros.
fn packed_neighbours_do_not_leak(gpu: &Gpu) -> Outcome {
    let recipe = Recipe { packed: Some(vec![[3, 0], [0, 5], [21, 9]]), ..Recipe::new(DType::BF16, 26, 20, 16) };
    let of_keys = |index @ [sequence, ..]: [usize; 4]| if sequence == 2 { random(2)(index) } else { f64::NAN };
    let of_queries =
        |index @ [.., token, _]: [usize; 4]| if (3..24).contains(&token) { random(1)(index) } else { f64::NAN };
    check(gpu, &recipe.with(of_queries, of_keys, of_keys))
}

/// The limits leave room for the dQ of two heads of the three, and of none.
fn little_scratch_takes_more_launches(gpu: &Gpu) -> Outcome {
    let (stream, problem) = (gpu.stream()?, Recipe { kv_heads: 3, ..Recipe::new(DType::F16, 6, 130, 8) }.random());
    [70_000, 0].into_iter().try_for_each(|limit| {
        stream.set_scratch_limit(limit);
        check_against(&stream, &problem, &Reference::new(&problem), None)
    })
}

/// With V all ones and no dropout the output is all ones. With dropout, the sum of dV for a dO of ones is the sum of
/// the output only if both passes drop the same weights. The second launch needs the counters back at zero.
fn follows_the_forward_pass_in_a_graph(gpu: &Gpu) -> Outcome {
    let (stream, sizes) = (gpu.stream()?, Layout::packed([1, 1, 140, 8]));
    [None, Some((0.5, 3))].into_iter().try_for_each(|dropout| {
        let problem =
            Recipe { dropout, causal: true, ..Recipe::new(DType::F16, 140, 140, 8) }
                .with(random(1), random(2), |_| 1.0);
        with_attention::<f16>(&stream, &problem, &|attention| {
            let (ones, mut lse) = (stream.upload(&[f16::ONE; 1120])?, stream.zeros(140)?);
            let [mut out, mut dq, mut dk, mut dv] =
                [stream.zeros(1120)?, stream.zeros(1120)?, stream.zeros(1120)?, stream.zeros(1120)?];
            let graph = stream.capture(|stream| {
                attention.run_with_lse(stream, out.view_mut(sizes)?, lse.view_mut([1, 1, 140])?)?;
                let backward = attention.backward(out.view(sizes)?, lse.view([1, 1, 140])?, ones.view(sizes)?);
                backward.run(stream, dq.view_mut(sizes)?, dk.view_mut(sizes)?, dv.view_mut(sizes)?)
            })?;
            for _ in 0..2 {
                graph.launch(&stream)?;
                let sum = |values: Vec<f16>| values.into_iter().map(f64::from).sum::<f64>();
                let (of_out, of_dv) = (sum(stream.download(&out)?), sum(stream.download(&dv)?));
                ensure!((of_out - of_dv).abs() < of_out / 512.0, "the output sums to {of_out}, and dV to {of_dv}");
            }
            Ok(())
        })
    })
}
