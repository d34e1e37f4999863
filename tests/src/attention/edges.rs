//! Cases that have broken other libraries, and their kin, in every type and by every plan.

use super::TYPES;
use super::loaded::{check, each_plan, expect};
use super::recipe::{Recipe, random};
use super::reference::Reference;
use super::tensor::Tensor;
use crate::harness::{Case, Outcome};
use anyhow::ensure;
use ferrogemm::internal::abi::DType;
use ferrogemm::{Error, Gpu, Layout, bf16, f16};

macro_rules! in_every_type {
    ($($function:ident),* $(,)?) => {
        vec![$(Case::new(stringify!($function), |gpu| TYPES.into_iter().try_for_each(|dtype| $function(gpu, dtype)))),*]
    };
}

pub fn cases() -> Vec<Case> {
    in_every_type![
        a_row_with_no_key_is_zero,
        causal_aligns_to_the_last_key,
        causal_aligns_to_each_length,
        a_window_has_both_its_ends,
        unused_slots_do_not_leak,
        a_bias_past_the_length_does_not_leak,
        a_hidden_key_may_be_nan,
        nan_stays_in_its_row,
        infinities_are_numbers,
        the_greatest_numbers_are_finite,
        odd_head_sizes,
        empty_sizes,
        zero_and_negative_scales,
        huge_scores_pick_one_value,
        scores_may_rise_or_fall_steeply,
        a_jump_in_the_scores_does_not_overflow_large_values,
        the_least_values_keep_their_bits,
        scores_may_be_widely_spread,
        the_most_negative_bias_is_a_number,
        each_operand_off_by_one_element,
        ragged_lengths_share_the_slots,
        bad_lengths_are_clamped_and_reported,
        bad_pages_are_zeros_and_reported,
        copies_fit_the_scratch_limit,
        prefill_over_pages,
        packed_neighbours_do_not_leak,
        bad_starts_are_padding_and_reported,
        a_sink_takes_its_share,
        a_cap_bounds_huge_scores,
        dropout_may_take_nothing_or_all,
    ]
}

fn a_row_with_no_key_is_zero(gpu: &Gpu, dtype: DType) -> Outcome {
    let allowed = |[.., query, key]: [usize; 4]| query < 4 && key < 4;
    let mut masked = Recipe::new(dtype, 8, 8, 64).of_means();
    let mut biased = masked.clone();
    masked.mask = Some(Tensor::new(DType::Bool, [8, 8], |index| allowed(index).into()));
    biased.bias = Some(Tensor::new(dtype, [8, 8], |index| if allowed(index) { 0.0 } else { f64::NEG_INFINITY }));
    [masked, biased].iter().try_for_each(|problem| expect(gpu, problem, |[.., row, _]| if row < 4 { 1.5 } else { 0.0 }))
}

fn causal_aligns_to_the_last_key(gpu: &Gpu, dtype: DType) -> Outcome {
    let causal = |queries, keys| Recipe { causal: true, ..Recipe::new(dtype, queries, keys, 128) };
    expect(gpu, &causal(3, 128).of_means(), |[.., row, _]| [62.5, 63.0, 63.5][row])?;
    let two_keys = causal(4, 2).with(|_| 0.0, random(1), |[.., key, _]| 1.0 + key as f64);
    expect(gpu, &two_keys, |[.., row, _]| [0.0, 0.0, 1.0, 1.5][row])
}

fn causal_aligns_to_each_length(gpu: &Gpu, dtype: DType) -> Outcome {
    let recipe = Recipe { batch: 3, causal: true, lengths: Some(vec![130, 2, 0]), ..Recipe::new(dtype, 3, 140, 64) };
    expect(gpu, &recipe.of_means(), |[sequence, _, row, _]| {
        [[63.5, 64.0, 64.5], [0.0, 0.0, 0.5], [0.0; 3]][sequence][row]
    })
}

fn a_window_has_both_its_ends(gpu: &Gpu, dtype: DType) -> Outcome {
    [[0, 0], [3, 0], [70, 5], [0, usize::MAX]].into_iter().try_for_each(|window| {
        let recipe = Recipe { window, ..Recipe::new(dtype, 40, 128, 32) };
        let mean = |position: usize| (position - window[0] + position.saturating_add(window[1]).min(127)) as f64 / 2.0;
        expect(gpu, &recipe.of_means(), |[.., row, _]| mean(88 + row))
    })
}

fn unused_slots_do_not_leak(gpu: &Gpu, dtype: DType) -> Outcome {
    [(1, None), (1, Some(2)), (70, None)].into_iter().try_for_each(|(queries, page_size)| {
        let recipe = Recipe { batch: 2, lengths: Some(vec![1, 3]), page_size, ..Recipe::new(dtype, queries, 3, 64) };
        expect(gpu, &recipe.with(|_| 0.5, |_| 0.5, |_| 0.5), |_| 0.5)
    })
}

fn a_bias_past_the_length_does_not_leak(gpu: &Gpu, dtype: DType) -> Outcome {
    let mut problem = Recipe { lengths: Some(vec![5]), ..Recipe::new(dtype, 2, 9, 16) }.of_means();
    problem.bias = Some(Tensor::new(dtype, [9], |[.., key]| if key < 5 { 1.0 } else { f64::NAN }));
    expect(gpu, &problem, |_| 2.0)
}

/// Whichever way it is hidden, and whether its score is NaN or infinite. With 200 keys, whole steps take the short way
/// through the bias.
fn a_hidden_key_may_be_nan(gpu: &Gpu, dtype: DType) -> Outcome {
    [(5, 4, f64::NAN), (200, 100, f64::NAN), (200, 100, f64::INFINITY)].into_iter().try_for_each(
        |(keys, hidden, bad)| {
            let k = |[.., key, _]: [usize; 4]| if key == hidden { bad } else { 1.0 };
            let v = |[.., key, _]: [usize; 4]| if key == hidden { 100.0 } else { 1.5 };
            let bias = |[.., key]: [usize; 4]| if key == hidden { f64::NEG_INFINITY } else { 0.0 };
            let mut problems = [(); 3].map(|()| Recipe::new(dtype, 2, keys, 16).with(|_| 1.0, k, v));
            problems[0].mask = Some(Tensor::new(DType::Bool, [keys], |[.., key]| (key != hidden).into()));
            problems[1].bias = Some(Tensor::new(dtype, [keys], bias));
            problems[2].bias = Some(Tensor::new(DType::F32, [keys], bias));
            problems.iter().try_for_each(|problem| expect(gpu, problem, |_| 1.5))
        },
    )
}

fn nan_stays_in_its_row(gpu: &Gpu, dtype: DType) -> Outcome {
    let by_row = |[.., row, _]: [usize; 4]| if row % 3 == 1 { f64::NAN } else { 1.0 };
    expect(gpu, &Recipe::new(dtype, 9, 200, 64).with(by_row, |_| 0.0, |_| 1.0), by_row)
}

/// As in IEEE arithmetic, a score of −∞ hides its key, and an infinite value fills its column.
fn infinities_are_numbers(gpu: &Gpu, dtype: DType) -> Outcome {
    let k = |[.., key, column]: [usize; 4]| if key % 40 == 7 && column == 3 { f64::NEG_INFINITY } else { 0.5 };
    let v = |[.., key, column]: [usize; 4]| match (key, column) {
        (50, 1) => f64::INFINITY,
        (9, 2) => f64::NEG_INFINITY,
        _ => 1.5 + 98.5 * f64::from(key % 40 == 7),
    };
    let want = |[.., column]: [usize; 4]| v([0, 0, if column == 1 { 50 } else { 9 }, column]);
    expect(gpu, &Recipe::new(dtype, 35, 66, 16).with(|_| 1.0, k, v), want)
}

/// In f32, rounding them to fewer bits would overflow.
fn the_greatest_numbers_are_finite(gpu: &Gpu, dtype: DType) -> Outcome {
    let greatest: f64 = match dtype {
        DType::F16 => f16::MAX.into(),
        DType::BF16 => bf16::MAX.into(),
        _ => f32::MAX.into(),
    };
    let k = |[.., key, column]: [usize; 4]| if key != 1 && column == 0 { -greatest } else { 0.0 };
    expect(gpu, &Recipe::new(dtype, 2, 3, 16).with(|_| 1.0, k, |_| greatest), |_| greatest)
}

fn odd_head_sizes(gpu: &Gpu, dtype: DType) -> Outcome {
    [(80, 80), (224, 224), (1, 255), (192, 128), (33, 7)].into_iter().try_for_each(|(head_size, value_size)| {
        check(gpu, &Recipe { kv_heads: 2, value_size, ..Recipe::new(dtype, 33, 33, head_size) }.random())
    })
}

fn empty_sizes(gpu: &Gpu, dtype: DType) -> Outcome {
    let full = || Recipe::new(dtype, 3, 5, 8);
    let recipes = [
        Recipe { batch: 0, ..full() },
        Recipe { kv_heads: 0, ..full() },
        Recipe { group: 0, ..full() },
        Recipe { queries: 0, ..full() },
        Recipe { keys: 0, ..full() },
        Recipe { keys: 0, page_size: Some(4), mask: Some([true; 4]), ..full() },
        Recipe { head_size: 0, ..full() },
        Recipe { value_size: 0, ..full() },
    ];
    recipes.iter().try_for_each(|recipe| check(gpu, &recipe.random()))
}

/// Neither may multiply the −∞ of a hidden key.
fn zero_and_negative_scales(gpu: &Gpu, dtype: DType) -> Outcome {
    [0.0, -0.0, 1e-50, 1e-37, 1e-26, -0.25].into_iter().try_for_each(|scale| {
        check(gpu, &Recipe { scale: Some(scale), causal: true, ..Recipe::new(dtype, 20, 18, 64) }.random())
    })
}

/// The scaled scores are near 10¹⁰, where a rounding of the maximum alone is enough to overflow a weight.
fn huge_scores_pick_one_value(gpu: &Gpu, dtype: DType) -> Outcome {
    let k = |[.., key, _]: [usize; 4]| if key == 77 { 32_000.0 } else { 30_000.0 - 100.0 * key as f64 };
    let problem = Recipe::new(dtype, 20, 300, 64).with(|[.., row, _]| 20_000.0 + 999.0 * row as f64, k, random(3));
    expect(gpu, &problem, |[.., column]| problem.v.get([0, 0, 77, column]))
}

fn scores_may_rise_or_fall_steeply(gpu: &Gpu, dtype: DType) -> Outcome {
    let slope = |[.., row, _]: [usize; 4]| [1.0, -1.0, 0.125, -0.03125][row % 4];
    check(gpu, &Recipe::new(dtype, 8, 400, 64).with(slope, |[.., key, _]| key as f64 / 8.0 - 30.0, random(3)))
}

/// One key weighs from 2¹¹ to 2¹³⁸ times as much as the others. It is neither first nor last, as kernels go either way.
fn a_jump_in_the_scores_does_not_overflow_large_values(gpu: &Gpu, dtype: DType) -> Outcome {
    let k = |[.., key, _]: [usize; 4]| f64::from(key == 200);
    let large = 2f64.powi(if dtype == DType::F16 { 14 } else { 126 });
    let v = |at @ [.., key, _]: [usize; 4]| large * random(3)(at) / if key == 200 { 1.0 } else { 1024.0 };
    let q = |[.., row, _]: [usize; 4]| [1.0, 1.5, 4.0, 12.0][row / 16];
    check(gpu, &Recipe::new(dtype, 49, 400, 64).with(q, k, v))
}

fn the_least_values_keep_their_bits(gpu: &Gpu, dtype: DType) -> Outcome {
    let small = 2f64.powi(if dtype == DType::F16 { -12 } else { -112 });
    check(gpu, &Recipe::new(dtype, 4, 300, 16).with(random(1), random(2), |at| small * random(3)(at)))
}

/// Their deviations are 3 to 21. A warp's rows lie around zero, or far below it.
fn scores_may_be_widely_spread(gpu: &Gpu, dtype: DType) -> Outcome {
    let q = |at @ [.., row, column]: [usize; 4]| match column {
        0 => [0.0, 0.0, -400.0, 0.0][row / 16],
        _ => [2.0, 6.0, 6.0, 16.0][row / 16] * random(1)(at),
    };
    let k = |at @ [.., column]: [usize; 4]| if column == 0 { 1.0 } else { random(2)(at) };
    check(gpu, &Recipe::new(dtype, 64, 520, 16).with(q, k, random(3)))
}

/// Models hide keys so. A row that hides them all absorbs its scores, and is the mean of every value.
fn the_most_negative_bias_is_a_number(gpu: &Gpu, dtype: DType) -> Outcome {
    let mut problem = Recipe::new(dtype, 2, 161, 64).of_means();
    let bias = |[.., row, key]: [usize; 4]| if row == 1 && key >= 150 { 0.0 } else { f32::MIN.into() };
    problem.bias = Some(Tensor::new(DType::F32, [2, 161], bias));
    expect(gpu, &problem, |[.., row, _]| [80.0, 155.0][row])
}

fn each_operand_off_by_one_element(gpu: &Gpu, dtype: DType) -> Outcome {
    let (aligned, moved) = (Recipe::new(dtype, 20, 70, 64).random(), |tensor: &Tensor| tensor.layout.offset(1));
    let reference = Reference::new(&aligned);
    (0..4).try_for_each(|which| {
        let mut problem = aligned.clone();
        match [&mut problem.q, &mut problem.k, &mut problem.v].get_mut(which) {
            Some(input) => **input = Tensor::new(dtype, moved(input), |index| input.get(index)),
            None => problem.out = Tensor::output(dtype, moved(&problem.out)),
        }
        each_plan(gpu, &problem, |run| reference.check(&run.out, &run.lse))
    })
}

/// More sequences than a warp has lanes, of which a few have nearly all the keys.
fn ragged_lengths_share_the_slots(gpu: &Gpu, dtype: DType) -> Outcome {
    let lengths = (0..37).map(|sequence| [900, 1, 0, 129][sequence % 35 % 4] / (1 + sequence % 35 / 4 * 99)).collect();
    let recipe = Recipe { batch: 37, group: 2, lengths: Some(lengths), ..Recipe::new(dtype, 1, 900, 8) };
    check(gpu, &recipe.random())
}

fn bad_lengths_are_clamped_and_reported(gpu: &Gpu, dtype: DType) -> Outcome {
    [(-1, 0), (i32::MIN, 0), (201, 200), (i32::MAX, 200)].into_iter().try_for_each(|(bad, clamped)| {
        let mut problem =
            Recipe { batch: 2, lengths: Some(vec![7, clamped]), ..Recipe::new(dtype, 2, 200, 16) }.random();
        let reference = Reference::new(&problem);
        problem.lengths = Some(Tensor::new(DType::I32, [2], |[.., sequence]| [7, bad][sequence].into()));
        each_plan(gpu, &problem, |run| {
            let is_right = matches!(run.report, Some(Error::BadSize { size, most: 200, .. }) if size == bad.into());
            ensure!(is_right, "it reported {:?}", run.report);
            reference.check(&run.out, &run.lse)
        })
    })
}

fn bad_pages_are_zeros_and_reported(gpu: &Gpu, dtype: DType) -> Outcome {
    [(-1, 5), (41, 8), (i32::MAX, 5)].into_iter().try_for_each(|(bad, size)| {
        let mut problem = Recipe { page_size: Some(size), ..Recipe::new(dtype, 2, 40 * size, 16) }.random();
        let entry = |[.., entry]: [usize; 4]| if entry == 31 { bad.into() } else { 1.0 + entry as f64 };
        problem.pages = Some(Tensor::new(DType::I32, Layout::packed([1, 40]), entry));
        let reference = Reference::new(&problem);
        each_plan(gpu, &problem, |run| {
            let is_right = matches!(run.report, Some(Error::BadIndex { index, rows: 41, .. }) if index == bad.into());
            ensure!(is_right, "it reported {:?}", run.report);
            reference.check(&run.out, &run.lse)
        })
    })
}

/// The aligned copies of one head of keys, with its queries, take 1024 bytes.
fn copies_fit_the_scratch_limit(gpu: &Gpu, dtype: DType) -> Outcome {
    let (lengths, sinks, bias) = (Some(vec![6, 2, 5]), Some(dtype), Some(([true; 4], dtype)));
    let recipe = Recipe { batch: 3, kv_heads: 3, group: 2, lengths, sinks, bias, ..Recipe::new(dtype, 5, 6, 7) };
    [2100, 6200]
        .into_iter()
        .try_for_each(|bytes| check(gpu, &Recipe { scratch_limit: Some(bytes), ..recipe.clone() }.random()))
}

/// The last pages are partly NaN, and the entries before the window are −1.
fn prefill_over_pages(gpu: &Gpu, dtype: DType) -> Outcome {
    [(16, 64), (256, 96)].into_iter().try_for_each(|(page_size, head_size)| {
        let (lengths, page_size, window) = (Some(vec![301, 7]), Some(page_size), [170, 0]);
        let recipe = Recipe::new(dtype, 18, 301, head_size);
        check(gpu, &Recipe { batch: 2, kv_heads: 2, lengths, page_size, window, ..recipe }.random())
    })
}

fn packed_neighbours_do_not_leak(gpu: &Gpu, dtype: DType) -> Outcome {
    let recipe = Recipe { packed: Some(vec![[3, 5], [21, 9], [2, 4]]), ..Recipe::new(dtype, 26, 20, 64) };
    let of_keys = |[sequence, ..]: [usize; 4]| if sequence == 1 { 0.5 } else { f64::NAN };
    let of_queries = |[.., token, _]: [usize; 4]| if (3..24).contains(&token) { 0.5 } else { f64::NAN };
    expect(gpu, &recipe.with(of_queries, of_keys, of_keys), of_queries)
}

/// Each row has the sequences that are good, the starts, and the size that is reported.
fn bad_starts_are_padding_and_reported(gpu: &Gpu, dtype: DType) -> Outcome {
    let rows = [(0, [2, 9, 20, 30], 2), (0, [0, -1, 20, 30], -1), (1, [0, 9, 4, 30], -5), (2, [0, 9, 20, 31], 11)];
    rows.into_iter().enumerate().try_for_each(|(row, (good, starts, bad))| {
        let packed = Some([[9; 2], [11; 2]][..good].to_vec());
        let mut problem = Recipe { packed, ..Recipe::new(dtype, 30, 30, 16) }.random();
        let (reference, mut sides) = (Reference::new(&problem), [[0, 9, 20, 30]; 2]);
        sides[row % 2] = starts;
        problem.starts = Some(sides.map(|starts: [i32; 4]| Tensor::new(DType::I32, [4], |[.., i]| starts[i].into())));
        each_plan(gpu, &problem, |run| {
            let is_right = matches!(run.report, Some(Error::BadSize { size, .. }) if size == bad);
            ensure!(is_right, "it reported {:?}", run.report);
            reference.check(&run.out, &run.lse)
        })
    })
}

/// All scores are 0. The first row sees no key, and the second sees one.
fn a_sink_takes_its_share(gpu: &Gpu, dtype: DType) -> Outcome {
    let recipe = Recipe { group: 3, causal: true, ..Recipe::new(dtype, 2, 1, 16) };
    let mut problem = recipe.with(|_| 0.0, random(2), |_| 4.0);
    problem.sinks = Some(Tensor::new(dtype, [3], |[.., head]| [0.0, f64::NEG_INFINITY, 1000.0][head]));
    expect(gpu, &problem, |[_, head, row, _]| row as f64 * [2.0, 4.0, 0.0][head])
}

/// Every score is far above the cap, so all keys weigh alike.
fn a_cap_bounds_huge_scores(gpu: &Gpu, dtype: DType) -> Outcome {
    let (recipe, key) =
        (Recipe { softcap: Some(2.0), ..Recipe::new(dtype, 3, 64, 16) }, |[.., key, _]: [usize; 4]| key as f64);
    check(gpu, &recipe.with(|_| 100.0, |index| 1.0 + key(index), key))
}

fn dropout_may_take_nothing_or_all(gpu: &Gpu, dtype: DType) -> Outcome {
    [(0.0, 15.5), (1.0, 0.0)].into_iter().try_for_each(|(probability, want)| {
        expect(gpu, &Recipe { dropout: Some((probability, 5)), ..Recipe::new(dtype, 3, 32, 16) }.of_means(), |_| want)
    })
}
