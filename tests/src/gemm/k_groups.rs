//! Groups that cut k, each with its own output. Every run also requires that the next wait reports a bad size if, and
//! only if, there is one.

use super::array::Array;
use super::inputs::Path;
use super::loaded::load;
use super::mode::{BF16, F16, F32, F64, FLOATS, Mode, in_modes};
use super::placement::Placement;
use super::problem::Problem;
use super::recipe::{Recipe, Term};
use crate::harness::{Case, Outcome};
use anyhow::ensure;
use ferrogemm::internal::Candidate;
use ferrogemm::{Activation, Error, F8E4M3, Gemm, Gpu, Layout, Rung};
use std::collections::HashSet;

pub fn cases() -> Vec<Case> {
    let mut cases = in_modes![
        any_sizes_will_do in FLOATS,
        tiles_are_shared_and_ragged in [BF16],
        bad_sizes_are_clamped_and_reported in [BF16, F64],
        a_graph_reads_the_sizes_when_launched in [F16],
        a_group_ignores_its_neighbours in [BF16, F32],
        the_epilogue_applies_to_each_group in [F16, F64],
        operands_can_lie_anywhere in [BF16, F32],
        there_can_be_hundreds in [BF16],
        there_can_be_nothing_to_sum in [BF16, F32],
    ];
    cases.extend([75, 86].map(|arch| F16.case(&format!("on_sm_{arch}"), any_sizes_will_do).posing_as(arch)));
    cases.extend([F16, BF16, F32].map(|mode| mode.case("a_layer_of_experts", a_layer_of_experts).gpu_only().heavy()));
    cases.push(Case::new("other_ranks_and_options_are_refused", other_ranks_and_options_are_refused));
    cases
}

/// Operands with a row of memory for each k, as a layer's inputs and its outputs' gradients have.
fn gradient(mode: Mode, shape: [usize; 3]) -> Recipe {
    Recipe { a: Placement::aligned(true), ..Recipe::new(mode, shape) }
}

fn cut(recipe: Recipe, sizes: &[i32]) -> Problem {
    let [a, b] = [recipe.a, recipe.b].map(|placement| Placement { broadcast: 0b100, ..placement });
    let problem = Recipe { a, b, batch: vec![sizes.len()], ..recipe }.problem();
    Problem { groups: Some(sizes.into()), along_k: true, ..problem }
}

/// The planner's choice, and the best candidate with each `key`.
fn each(candidates: Vec<Candidate>, key: fn(&Candidate) -> String) -> Vec<Path> {
    let mut seen = HashSet::new();
    let firsts = candidates.into_iter().filter(|candidate| seen.insert(key(candidate)));
    [None].into_iter().chain(firsts.skip(1).map(Some)).collect()
}

fn kernel(candidate: &Candidate) -> String {
    candidate.kernel.into()
}

fn way(candidate: &Candidate) -> String {
    candidate.kernel.to_owned() + &candidate.label.replace(char::is_numeric, "")
}

fn check_each(gpu: &Gpu, problem: &Problem, key: fn(&Candidate) -> String) -> Outcome {
    let mut loaded = load(gpu, problem)?;
    each(loaded.candidates()?, key).iter().try_for_each(|path| loaded.check(path).map(drop))
}

fn check(gpu: &Gpu, problem: &Problem) -> Outcome {
    check_each(gpu, problem, kernel)
}

fn any_sizes_will_do(gpu: &Gpu, mode: Mode) -> Outcome {
    let each_sizes: [&[i32]; 3] = [&[150], &[0, 1, 0, 129, 19, 0], &[64, 64]];
    each_sizes.into_iter().try_for_each(|sizes| check(gpu, &cut(gradient(mode, [24, 16, 150]), sizes)))
}

fn tiles_are_shared_and_ragged(gpu: &Gpu, mode: Mode) -> Outcome {
    let problem = cut(gradient(mode, [136, 264, 80]), &[3, 0, 70]);
    let multicast = |candidate: &Candidate| {
        let shared = candidate.label.split(", ").filter(|part| part.starts_with("multicast"));
        shared.chain([candidate.kernel]).collect()
    };
    check_each(gpu, &problem, if gpu.is_emulated() { multicast } else { way })
}

fn bad_sizes_are_clamped_and_reported(gpu: &Gpu, mode: Mode) -> Outcome {
    let each_sizes: [&[i32]; 4] = [&[41], &[5, -1, 7], &[30, 30, 30], &[i32::MIN, 9, i32::MAX, i32::MAX]];
    each_sizes.into_iter().try_for_each(|sizes| check(gpu, &cut(gradient(mode, [8, 16, 40]), sizes)))
}

fn a_graph_reads_the_sizes_when_launched(gpu: &Gpu, mode: Mode) -> Outcome {
    let problem = cut(gradient(mode, [16, 8, 600]), &[0; 3]);
    let each_sizes = [vec![1, 590, 9], vec![1, -3, 700], vec![0; 3]];
    let mut loaded = load(gpu, &problem)?;
    each(loaded.candidates()?, kernel).iter().try_for_each(|path| loaded.check_replays(path, &each_sizes))
}

/// Nothing that a group's k-blocks hold beyond its own k may count, not even times zero.
fn a_group_ignores_its_neighbours(gpu: &Gpu, mode: Mode) -> Outcome {
    let only = |k: usize| if (5..14).contains(&k) { 1.0 } else { f64::NAN };
    let a = Array::new(mode.dtype, Layout::strided([8, 40], [1, 8]), |[_, _, k]| only(k));
    let b = Array::new(mode.dtype, Layout::packed([40, 16]), |[_, k, _]| only(k));
    let out = Array::output(mode.result(), [4, 8, 16], |_| 5.0);
    let problem = Problem { out, groups: Some(vec![5, 9, 0, 20]), along_k: true, ..Problem::new(a, b) };
    let mut loaded = load(gpu, &problem)?;
    each(loaded.candidates()?, kernel).iter().try_for_each(|path| {
        let memory = loaded.run(path)?;
        let is_right = memory[128..256] == [9.0; 128] && memory[256..384] == [0.0; 128];
        ensure!(is_right && memory[..128].iter().all(|value| value.is_nan()), "{path:?} gave {memory:?}");
        Ok(())
    })
}

fn the_epilogue_applies_to_each_group(gpu: &Gpu, mode: Mode) -> Outcome {
    let (recipe, sizes) = (Recipe { alpha: 0.5, beta: 1.0, ..gradient(mode, [16, 72, 40]) }, [7, 0, 33]);
    check(gpu, &cut(recipe.clone(), &sizes))?;
    let (bias, residual) = (Some(Term::per_column()), Some(Term { placement: recipe.out, like_output: true }));
    check(
        gpu,
        &cut(Recipe { bias, residual, activation: Activation::Relu, wide: true, integers: false, ..recipe }, &sizes),
    )
}

fn operands_can_lie_anywhere(gpu: &Gpu, mode: Mode) -> Outcome {
    let (recipe, odd) = (gradient(mode, [19, 13, 70]), Placement::odd(true));
    let others = [
        Recipe { a: Placement::aligned(false), b: Placement::aligned(true), ..recipe.clone() },
        Recipe { out: Placement::aligned(true), ..recipe.clone() },
        Recipe { a: Placement { reversed: 0b01, ..odd }, b: odd, out: Placement { skip: 1, ..odd }, ..recipe.clone() },
        Recipe { a: odd, b: Placement::odd(false), shape: [1, 13, 70], ..recipe },
    ];
    others.into_iter().try_for_each(|recipe| {
        [None, Some(0)]
            .into_iter()
            .try_for_each(|scratch_limit| check(gpu, &cut(Recipe { scratch_limit, ..recipe.clone() }, &[17, 0, 50])))
    })
}

fn there_can_be_hundreds(gpu: &Gpu, mode: Mode) -> Outcome {
    let sizes: Vec<_> = (0..if gpu.is_emulated() { 70 } else { 4096 }).map(|group| i32::from(group % 31 < 2)).collect();
    check(gpu, &cut(gradient(mode, [8, 8, sizes.iter().sum::<i32>() as usize]), &sizes))
}

fn there_can_be_nothing_to_sum(gpu: &Gpu, mode: Mode) -> Outcome {
    let recipe = Recipe { beta: 2.0, ..gradient(mode, [9, 8, 16]) };
    check(gpu, &cut(recipe.clone(), &[]))?;
    check(gpu, &cut(Recipe { shape: [9, 8, 0], ..recipe.clone() }, &[0, 1]))?;
    check(gpu, &cut(Recipe { shape: [9, 8, 1], ..recipe.clone() }, &[0, 1, 0]))?;
    let problem = cut(Recipe { alpha: 0.0, ..recipe }, &[2, 5]);
    load(gpu, &problem)?.check(&None).map(drop)
}

/// Enough tiles that every SM takes several, from groups of very different sizes.
fn a_layer_of_experts(gpu: &Gpu, mode: Mode) -> Outcome {
    let sizes: Vec<_> =
        (0..70).map(|group| if group % 35 == 9 { 600 } else { group * 37 % 11 * (group % 3) }).collect();
    check_each(gpu, &cut(gradient(mode, [264, 264, sizes.iter().sum::<i32>() as usize + 3]), &sizes), way)
}

fn other_ranks_and_options_are_refused(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    let (values, sizes, mut out) = (stream.zeros::<f32>(8)?, stream.upload(&[1, 1])?, stream.zeros::<f32>(12)?);
    let (matrix, batch, sizes) = (values.view([2, 2])?, values.view([2, 2, 2])?, sizes.view([2])?);
    let plain = Gemm::new(matrix, matrix).groups_along_k(sizes);
    let refused = [
        ("a", Gemm::new(batch, matrix).groups_along_k(sizes), 2),
        ("b", Gemm::new(matrix, batch).groups_along_k(sizes), 2),
        ("out", plain, 3),
        ("groups_along_k", plain.gate(matrix), 2),
        ("groups_along_k", plain.groups(sizes), 2),
        ("groups_along_k", plain.rung(Rung::Naive), 2),
    ];
    let mut results = Vec::new();
    for (name, gemm, matrices) in refused {
        results.push((name, gemm.run(&stream, out.view_mut([matrices, 2, 2])?)));
    }
    let bytes = stream.zeros::<F8E4M3>(4)?;
    let gemm = Gemm::new(bytes.view([2, 2])?, bytes.view([2, 2])?).groups_along_k(sizes);
    results.push(("groups_along_k", gemm.run(&stream, out.view_mut([2, 2, 2])?)));
    for (name, result) in results {
        ensure!(
            matches!(&result, Err(Error::InvalidArgument { argument, .. }) if *argument == name),
            "{name}: {result:?}"
        );
    }
    Ok(())
}
