//! The suites whose rows are drawn from a seed.

use super::suites::{LAYOUTS, NT};
use crate::case::{Case, Scaling};
use crate::number::{Dtype, Precision};
use fastrand::Rng;
use ferrogemm::Activation;

/// No row of a sweep is larger, and none has more work once that is weighted by its type's slowness.
const MOST_BYTES: f64 = (1 << 29) as f64;
const MOST_FLOPS: f64 = 2e11;

/// The types of a sweep, each with how many times slower than f16 it is.
const TYPES: [(Dtype, Precision, f64); 9] = [
    (Dtype::Bf16, Precision::Full, 1.0),
    (Dtype::Bf16, Precision::Full, 1.0),
    (Dtype::F16, Precision::Full, 1.0),
    (Dtype::F32, Precision::Full, 12.0),
    (Dtype::F32, Precision::Full, 12.0),
    (Dtype::F32, Precision::Tf32, 2.0),
    (Dtype::F64, Precision::Full, 12.0),
    (Dtype::Fp8, Precision::Full, 1.0),
    (Dtype::Int8, Precision::Full, 1.0),
];

/// The forms of a sweep, each with the least and the most of its batch, m, n and k. Half have m and n exchanged.
const FORMS: [(&str, [[usize; 2]; 4]); 9] = [
    ("small", [[1, 1], [17, 512], [17, 512], [17, 2048]]),
    ("large", [[1, 1], [256, 16384], [256, 16384], [256, 16384]]),
    ("thin", [[1, 1], [1, 128], [512, 65536], [128, 16384]]),
    ("tall", [[1, 1], [16384, 2 << 20], [1, 64], [1, 128]]),
    ("short-k", [[1, 1], [256, 16384], [256, 16384], [1, 128]]),
    ("deep", [[1, 1], [1, 512], [1, 512], [8192, 1 << 20]]),
    ("batched", [[2, 2048], [17, 1024], [17, 1024], [17, 1024]]),
    ("batched-thin", [[16, 16384], [1, 8], [16, 2048], [16, 2048]]),
    ("batched-tiny", [[1024, 1 << 20], [1, 16], [1, 16], [1, 16]]),
];

pub(super) fn log_uniform(random: &mut Rng, [least, most]: [usize; 2]) -> usize {
    (least as f64 * (most as f64 / least as f64).powf(random.f64())).round() as usize
}

pub(super) fn one_of<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

/// Sides are log-uniform from 1 to 16384. Half of the shapes are above 2 GFLOP, and half of each half are aligned.
pub fn random(seed: u64) -> Vec<Case> {
    let mut random = Rng::with_seed(seed);
    let mut draw = |large: bool, aligned: bool| loop {
        let sides = [(); 3].map(|()| log_uniform(&mut random, [1, 16384]));
        let case = Case::new(Dtype::Bf16, sides.map(|side| side.next_multiple_of(if aligned { 8 } else { 1 })));
        if (case.flops() > 2e9) == large && case.is_aligned() == aligned {
            return case.transposed(one_of(&mut random, &LAYOUTS));
        }
    };
    (0..200).map(|index| draw(index % 2 == 1, index % 4 < 2)).collect()
}

/// The linear layers of imaginary models, with 1 to 3000 tokens.
pub fn layers(seed: u64) -> Vec<Case> {
    let mut random = Rng::with_seed(seed);
    let layer = |_| {
        let width = log_uniform(&mut random, [768, 8192]).next_multiple_of(one_of(&mut random, &[128, 256, 512, 1024]));
        let inner = log_uniform(&mut random, [width * 5 / 2, width * 5]).next_multiple_of(256);
        let (origin, n, k) = one_of(
            &mut random,
            &[
                ("qkv", (width * 3 / 2).next_multiple_of(128), width),
                ("attn_out", width, width),
                ("up", inner, width),
                ("down", width, inner),
            ],
        );
        let tokens = log_uniform(&mut random, [1, 3000]);
        Case { origin: origin.into(), rotate_b: true, ..Case::new(Dtype::Bf16, [tokens, n, k]).transposed(NT) }
    };
    (0..200).map(layer).collect()
}

/// Products of every type, form, layout, alignment and epilogue, with those of one type together.
pub fn sweep(seed: u64, rows: usize) -> Vec<Case> {
    let mut random = Rng::with_seed(seed);
    let mut cases: Vec<_> = (0..rows).map(|_| any(&mut random)).collect();
    cases.sort_by_key(|case| case.dtype as u8);
    cases
}

fn any(random: &mut Rng) -> Case {
    let ((dtype, precision, slowness), (form, ranges)) = (one_of(random, &TYPES), one_of(random, &FORMS));
    // cuBLAS takes 8-bit operands only if they are aligned and K-major.
    let is_8_bit = dtype.bytes() == 1;
    let (alignment, grain) = if is_8_bit { ("aligned", 16) } else { one_of(random, &[("aligned", 8), ("odd", 1)]) };
    let epilogue =
        if is_8_bit { "plain" } else { one_of(random, &["plain", "plain", "plain", "beta", "bias", "gelu"]) };
    let layout = if is_8_bit { NT } else { one_of(random, &LAYOUTS) };
    loop {
        let [batch, m, n, k] = ranges.map(|range| log_uniform(random, range));
        let sides = if random.bool() { [m, n, k] } else { [n, m, k] };
        let case = Case {
            origin: format!("{form} {alignment} {epilogue}"),
            precision,
            scaling: (dtype == Dtype::Fp8).then_some(Scaling::Tensor),
            batch,
            accumulates: epilogue == "beta",
            bias: matches!(epilogue, "bias" | "gelu"),
            activation: if epilogue == "gelu" { Activation::GeluTanh } else { Activation::Identity },
            ..Case::new(dtype, sides.map(|side| side.next_multiple_of(grain))).transposed(layout)
        };
        let could_overflow = dtype == Dtype::Int8 && case.k >= 1 << 17;
        if case.bytes() <= MOST_BYTES && case.flops() * slowness <= MOST_FLOPS && !could_overflow {
            return case;
        }
    }
}

/// The kinds that a row of a sweep counts towards: its type with its form and alignment, with its layout, and with its
/// epilogue.
pub fn kinds(case: &Case) -> [String; 3] {
    let name = case.name();
    let dtype = if case.precision == Precision::Tf32 { "tf32".into() } else { case.dtype.to_string() };
    let (form, epilogue) = case.origin.rsplit_once(' ').unwrap_or_default();
    [form, name.split(' ').nth(2).unwrap_or_default(), epilogue].map(|kind| format!("{dtype} {kind}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::HashSet;

    #[test]
    fn random_shapes_fill_four_equal_groups_and_follow_the_seed() {
        let cases = random(7);
        for group in [(false, false), (false, true), (true, false), (true, true)] {
            assert_eq!(cases.iter().filter(|case| (case.flops() > 2e9, case.is_aligned()) == group).count(), 50);
        }
        assert!(cases.iter().flat_map(|case| [case.m, case.n, case.k]).all(|side| (1..=16384).contains(&side)));
        let names = |seed| random(seed).iter().map(Case::name).collect::<Vec<_>>();
        assert_eq!(names(7), names(7));
        assert_ne!(names(7), names(8));
    }

    #[test]
    fn a_sweep_has_every_kind() {
        let kinds: HashSet<_> = sweep(1, 4000).iter().flat_map(kinds).collect();
        // The five wider types have two alignments, four layouts and four epilogues, and the others one of each.
        assert_eq!(kinds.len(), 5 * (2 * FORMS.len() + 4 + 4) + 2 * (FORMS.len() + 1 + 1));
        assert!(["f64 short-k odd", "tf32 TN", "f16 beta"].iter().all(|&kind| kinds.contains(kind)));
    }
}
