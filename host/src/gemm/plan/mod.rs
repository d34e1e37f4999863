//! Choosing how to do a problem. It is a pure function of the problem, the GPU's limits and the scratch limit.
//!
//! Each family of kernels lists its [`Choice`]s with a modelled time. The planner asks for them with the operands
//! swapped and not, and after each [`Preparation`], and takes the fastest. Where several are close, a [`shortlist`] decides.

mod cache;
mod choice;
pub(crate) mod dmma;
mod gemv;
pub(crate) mod hopper;
mod k_groups;
mod levels;
mod mma;
mod preparation;
mod repack;
pub(crate) mod shortlist;
mod simt;
mod split;
mod steps;
#[cfg(test)]
mod tests;
mod tiny;
mod waves;

pub(crate) use cache::{cached, essence};
pub(crate) use choice::{Choice, Extra};
pub(crate) use repack::copy_seconds;
pub(crate) use steps::{Plan, Product, Step};

use super::problem::Problem;
use crate::costs::Machine;
use crate::limits::Limits;
use crate::{Error, Result};
use ferrogemm_kernels::abi::gemm::Format;
use ferrogemm_kernels::abi::{Arch, own};
use preparation::Preparation;
use std::fmt::Write;
use std::ops::Range;

/// A family's planner, which offers each choice that can do the problem on this GPU.
type Family = fn(&Problem, Machine, &mut dyn FnMut(Choice));

const FAMILIES: &[Family] = &[
    // One line for each family.
    hopper::choices,
    mma::choices,
    dmma::choices,
    gemv::choices,
    tiny::choices,
    simt::choices,
];

/// Whether this is a thin product whose operands only just fit in L2.
///
/// L2 has two halves, and keeps a second copy of what an SM reads from the far one. Data of this size stays there from
/// call to call only if each SM reads the same part every time. CTAs that start early take whichever SM is free
/// first; CTAs that start on an idle GPU always land alike.
fn barely_fits_l2(problem: &Problem, limits: &Limits) -> bool {
    is_thin_and_fills(problem, limits, 2.0 / 3.0..0.78)
}

/// Whether, for that reason, a persistent CTA needs an SM to itself. Those that may share one land differently each time.
fn needs_fixed_places(problem: &Problem, limits: &Limits) -> bool {
    is_thin_and_fills(problem, limits, 0.6..0.78)
}

fn is_thin_and_fills(problem: &Problem, limits: &Limits, share_of_l2: Range<f64>) -> bool {
    let bytes = problem.bytes()[..2].iter().sum::<f64>();
    problem.m.min(problem.n) <= 128 && share_of_l2.contains(&(bytes / limits.l2_bytes as f64))
}

/// Whether a problem whose operands are still complex may have a plan.
pub(crate) fn reads_complex(problem: &Problem, limits: &Limits) -> bool {
    dmma::reads_complex(problem, limits) || (split::allowed(problem, limits) && split::is_exact(problem, limits))
}

/// Offers each product that can follow a preparation within `scratch_limit`, with the time of the whole plan.
fn for_each(
    problem: &Problem,
    preparation: &Preparation,
    machine: Machine,
    scratch_limit: usize,
    offer: &mut dyn FnMut(Product, f64),
) {
    let (preparing, direct) = steps::model(&preparation.steps, problem, preparation.panel, machine);
    let (panels, overlaps) = (problem.window_count(preparation.panel), !barely_fits_l2(problem, machine.limits));
    let families = match direct {
        Problem { k_groups: Some(_), .. } => &[k_groups::choices as Family],
        Problem { complex: Some(_), .. } => &[dmma::complex_choices as Family],
        _ => FAMILIES,
    };
    for (swapped, oriented) in [(false, Some(direct)), (true, direct.transposed())] {
        let Some(oriented) = oriented else { continue };
        for family in families {
            family(&oriented, machine, &mut |choice| {
                if problem.origin.is_some() && !own::has_kernel(choice.kernel.name) {
                    return;
                }
                if matches!(choice.extra, Extra::Hopper(..)) && gemv::outruns(&oriented, machine.limits, &choice) {
                    return;
                }
                // CTAs that start beside a copy crowd onto the SMs that it frees first, if several fit there.
                let waits_for_copy = !preparation.steps.is_empty() && !matches!(choice.extra, Extra::Hopper(..));
                let product = Product { choice, swapped, overlaps: overlaps && !waits_for_copy, waits_for_copy };
                if preparation.scratch_bytes(&choice) <= scratch_limit && (problem.groups.is_none() || choice.cut == 0)
                {
                    offer(product, preparing + panels * product.seconds(choice.seconds, machine));
                }
            });
        }
    }
}

/// Every plan, fastest first. Those that are not exact come last.
pub(crate) fn ranked(problem: &Problem, limits: &Limits, scratch_limit: usize) -> Vec<Plan> {
    let mut plans = Vec::new();
    for preparation in Preparation::all(problem, limits, scratch_limit) {
        for_each(problem, &preparation, Machine::of(limits), scratch_limit, &mut |product, seconds| {
            plans.push(preparation.plan(product, seconds));
        });
    }
    plans.sort_by(|one, other| other.is_exact.cmp(&one.is_exact).then(one.seconds.total_cmp(&other.seconds)));
    shortlist::rank(problem, limits, &mut plans);
    plans
}

/// The fastest plan that is exact.
fn best(problem: &Problem, limits: &Limits, scratch_limit: usize) -> Result<Plan> {
    let (preparations, margin) = (Preparation::all(problem, limits, scratch_limit), shortlist::margin(problem, limits));
    let (mut close, mut least) = (Vec::new(), f64::INFINITY);
    for preparation in preparations.iter().filter(|preparation| preparation.is_exact) {
        for_each(problem, preparation, Machine::of(limits), scratch_limit, &mut |product, seconds| {
            if seconds <= least * margin {
                least = least.min(seconds);
                close.push(preparation.plan(product, seconds));
            }
        });
    }
    close.sort_by(|one, other| one.seconds.total_cmp(&other.seconds));
    shortlist::rank(problem, limits, &mut close);
    close.into_iter().next().ok_or_else(|| no_kernel(problem, limits))
}

/// Why there is no plan.
fn no_kernel(problem: &Problem, limits: &Limits) -> Error {
    let (name, major, minor) = (problem.dtype.name(), limits.arch / 10, limits.arch % 10);
    let (arch, capability) = match problem.format {
        Format::Fp8 => (Arch::Sm89, "8.9"),
        Format::Int8 | Format::Split => (Arch::Sm80, "8.0"),
        Format::F16 | Format::Bf16 | Format::F32 | Format::Tf32 | Format::F64 => (Arch::Sm75, "7.5"),
    };
    limits.old_driver(arch, &format!("this product of {name}")).unwrap_or_else(|| {
        Error::Unsupported(match limits.runs(arch) {
            false => {
                format!("{name} needs compute capability {capability} or later, and this GPU runs as {major}.{minor}")
            }
            true => format!(
                "no kernel does this product of {name} on compute capability {major}.{minor}; multiply it in parts"
            ),
        })
    })
}

/// The choice and its reason: what the model expects of it, and of the best plans with other kernels.
pub(crate) fn explain(problem: &Problem, limits: &Limits, scratch_limit: usize) -> String {
    let mut plans = ranked(problem, limits, scratch_limit);
    plans.retain(|plan| plan.is_exact);
    let Some(best) = plans.first() else { return "No kernel runs on this GPU.".into() };
    let (Problem { m, n, k, .. }, [rows, cols, _]) = (problem, best.product().choice.tile);
    let mut text = format!("{} of {m}×{n}×{k} in {}: {best}.\n", problem.batch(), problem.dtype.name());
    let _ = write!(
        text,
        "With tiles of {rows}×{cols} on {} SMs, and {} bytes of scratch, it is expected to take {:.1} µs, the least of {} plans.",
        limits.multiprocessors,
        best.scratch_bytes,
        best.expected_seconds() * 1e6,
        plans.len(),
    );
    let mut shown = vec![best.product().choice.kernel.name];
    for plan in &plans {
        let kernel = plan.product().choice.kernel.name;
        if shown.len() < 4 && !shown.contains(&kernel) {
            shown.push(kernel);
            let _ = write!(text, "\nNot {plan}: {:.1} µs.", plan.expected_seconds() * 1e6);
        }
    }
    text
}
