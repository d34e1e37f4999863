//! The plans that the models cannot tell apart, and what the [ranker](crate::costs::Ranker) is told of each.

use super::hopper::{self, Tensor};
use super::{Extra, Plan, steps};
use crate::costs::{FEATURES, Machine, RANKER, Ranker};
use crate::gemm::problem::Problem;
use crate::limits::Limits;
use ferrogemm_kernels::abi::Arch;
use ferrogemm_kernels::abi::gemm::Format;

/// The most plans on a shortlist, and how much slower than the first the others may be modelled.
const MOST_PLANS: usize = 128;
const MARGIN: f64 = 1.35;
/// Longer products are bound by power, which the models describe well and short timings do not.
const LONGEST_SECONDS: f64 = 1e-3;

/// How much slower than the best a plan may be modelled, and still be chosen. It is 1 for a kind of product, or a GPU, that
/// the ranker has not learnt.
pub(crate) fn margin(problem: &Problem, limits: &Limits) -> f64 {
    let is_timed = limits.runs(Arch::Sm90a) && limits.multiprocessors == Ranker::MULTIPROCESSORS;
    let is_plain = problem.groups.is_none() && problem.k_groups.is_none() && problem.origin.is_none() && problem.k > 0;
    let shares_none = [problem.a, problem.b].iter().all(|operand| problem.copies_of(operand) == problem.batch());
    if is_timed && is_plain && shares_none && matches!(problem.format, Format::F16 | Format::Bf16) {
        MARGIN
    } else {
        1.0
    }
}

/// How many of the `plans`, which are in the models' order, are on the shortlist.
fn length(problem: &Problem, limits: &Limits, plans: &[Plan]) -> usize {
    let Some(least @ ..LONGEST_SECONDS) = plans.first().map(|plan| plan.seconds) else { return 0 };
    let most = least * margin(problem, limits);
    plans.iter().take(MOST_PLANS).take_while(|plan| plan.is_exact && plan.seconds < most).count()
}

/// Puts the first of the `plans`, which are in the models' order, in the ranker's.
pub(super) fn rank(problem: &Problem, limits: &Limits, plans: &mut [Plan]) {
    let length = length(problem, limits, plans);
    for plan in &mut plans[..length] {
        plan.correction = Some(RANKER.correction(&features(plan, problem, Machine::of(limits))));
    }
    plans[..length].sort_by(|one, other| one.expected_seconds().total_cmp(&other.expected_seconds()));
}

/// Sizes are given as logarithms, times as shares of the plan's, and conditions as 0 or 1.
pub(crate) fn features(plan: &Plan, problem: &Problem, machine: Machine) -> [f32; FEATURES] {
    let ((seconds, prepared), product) = (steps::model(&plan.steps, problem, plan.panel, machine), plan.product());
    let (problem, choice, limits) = (&product.oriented(&prepared), &product.choice, machine.limits);
    let (kernel_seconds, sms) = (choice.seconds_on(problem, machine), f64::from(limits.multiprocessors));
    let sides = [problem.m, problem.n, problem.k];
    let counts = [0, 1, 2].map(|axis| f64::from(sides[axis].div_ceil(choice.tile[axis])));
    let filled = [0, 1, 2].map(|axis| f64::from(sides[axis]) / (counts[axis] * f64::from(choice.tile[axis])));
    let tensors = [Tensor::of_a(problem), Tensor::of_b(problem, problem.b), Tensor::of_out(problem)];

    let sizes = [1e6 * seconds, problem.batch() as f64, choice.pieces.into(), f64::from(choice.grid) / sms];
    let sizes = sizes.into_iter().chain(counts).chain(choice.tile.map(f64::from));
    let shares = [
        kernel_seconds / seconds,
        (f64::from(choice.grid) / sms).min(2.0),
        f64::from(choice.cut) / f64::from(choice.tiles),
        (problem.bytes().iter().sum::<f64>() / limits.l2_bytes as f64).min(1.5),
        limits.memory_bytes_per_second / (sms * limits.clock_hz),
    ];
    let streaming = problem.bytes().map(|bytes| (bytes / limits.memory_bytes_per_second / kernel_seconds).min(2.0));
    let conditions = [
        product.swapped,
        product.overlaps,
        plan.steps.len() > 2,
        problem.bias.is_some(),
        problem.matrix_terms() > 0,
        problem.has_smooth_activation(),
        problem.gate.is_some(),
        problem.out.dtype.bytes() == 4,
        matches!(choice.extra, Extra::Mma(_)),
        matches!(choice.extra, Extra::Gemv(..)),
        matches!(choice.extra, Extra::Tiny(..)),
    ];
    let conditions = conditions.into_iter().chain(tensors.map(|tensor| tensor.transposed));
    let alignments = tensors.map(|tensor| f64::from((tensor.pitch | 256).trailing_zeros()));
    let of_family = match choice.extra {
        Extra::Hopper(_, setup) => hopper::features(problem, machine, choice, &setup, kernel_seconds),
        _ => Default::default(),
    };

    let all = sizes.map(f64::ln).chain(shares).chain(filled).chain(streaming).chain(alignments).chain(of_family);
    let all: Vec<_> = all.map(|value| value as f32).chain(conditions.map(f32::from)).collect();
    all.try_into().expect("`FEATURES` counts them")
}
