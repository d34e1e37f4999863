//! Carrying out plans.

mod head_start;
pub(super) mod hopper;
mod steps;

use super::gated::{self, Panels};
use super::lower::Problems;
use super::own::Applied;
use super::plan::{self, Extra, Plan, Product};
use super::problem::Problem;
use crate::Result;
use crate::call::{Call, Launch};
use crate::limits::Limits;
use ferrogemm_kernels::abi::{Divisor, Kernel, gemv, tiny};

/// Plans and launches every problem. `plan_for` is given the GPU's limits and the scratch limit.
pub(crate) fn all(
    call: &mut Call,
    own: Option<Applied>,
    problems: Problems,
    plan_for: impl Fn(&Problem, &Limits, usize) -> Result<Plan>,
) -> Result<()> {
    let (limits, scratch_limit) = (call.limits(), call.scratch_limit());
    let Some((panels, bytes)) = gated_panels(&problems, scratch_limit) else {
        return in_turn(call, own, problems, |problem| plan_for(problem, limits, scratch_limit));
    };
    let address = call.scratch(bytes)?;
    let launches = problems.flat_map(move |problem| panels.launches(problem, address));
    in_turn(call, own, launches, |problem| plan_for(problem, limits, scratch_limit.saturating_sub(bytes)))
}

/// If the gate's product needs launches of its own: their panels, and the scratch memory of one.
fn gated_panels(problems: &Problems, scratch_limit: usize) -> Option<(Panels, usize)> {
    let first = problems.first()?;
    Panels::of(first, scratch_limit).map(|panels| (panels, panels.bytes(first)))
}

/// Launches problems that take turns with one piece of scratch memory. Nothing is queued unless all have a plan.
fn in_turn(
    call: &mut Call,
    own: Option<Applied>,
    mut problems: impl Iterator<Item = Problem> + Clone,
    plan_for: impl Fn(&Problem) -> Result<Plan>,
) -> Result<()> {
    let mut first = None;
    let mut most_bytes = 0;
    for problem in problems.clone() {
        let plan = plan_for(&problem)?;
        most_bytes = most_bytes.max(plan.scratch_bytes);
        first.get_or_insert(plan);
    }
    let scratch = if most_bytes == 0 { 0 } else { call.scratch(most_bytes)? };
    problems.try_for_each(|mut problem| {
        let plan = first.take().map_or_else(|| plan_for(&problem), Ok)?;
        if let Some(groups) = problem.groups.as_mut().or(problem.k_groups.as_mut()) {
            groups.fault = call.error_word()?;
        }
        steps::walk(&problem, &plan, call.limits(), scratch, &mut |task| task.launch(call, own))
    })
}

/// Loads the kernels that [`all`] would launch.
pub(super) fn preload(call: &mut Call, own: Option<Applied>, mut problems: Problems) -> Result<()> {
    let scratch_limit = call.scratch_limit();
    match gated_panels(&problems, scratch_limit) {
        None => problems.try_for_each(|problem| load(call, own, &problem, scratch_limit)),
        Some((panels, bytes)) => problems
            .flat_map(|problem| panels.launches(problem, gated::ANYWHERE))
            .try_for_each(|problem| load(call, own, &problem, scratch_limit.saturating_sub(bytes))),
    }
}

/// Launches a problem that has no groups and no epilogue of a user's, by its plan.
pub(super) fn one(call: &mut Call, problem: &Problem, plan: &Plan, scratch: u64) -> Result<()> {
    steps::walk(problem, plan, call.limits(), scratch, &mut |task| task.launch(call, None))
}

pub(super) fn load(call: &mut Call, own: Option<Applied>, problem: &Problem, scratch_limit: usize) -> Result<()> {
    let plan = plan::cached(problem, call.limits(), scratch_limit)?;
    steps::walk(problem, &plan, call.limits(), 0, &mut |task| task.load(call, own))
}

/// Launches a product's kernel, with the scratch memory for its partial sums at `partials`.
fn kernel(call: &mut Call, own: Option<Applied>, problem: &Problem, product: &Product, partials: u64) -> Result<()> {
    let swapped = product.swapped.then(|| product.oriented(problem));
    let (problem, choice) = (swapped.as_ref().unwrap_or(problem), &product.choice);
    let mut schedule = choice.schedule(problem);
    if choice.scratch_bytes() > 0 {
        schedule.partials = partials;
        schedule.counters = call.counters(choice.cut as usize * choice.tile_counters as usize)?;
    }
    let launch =
        Launch { shared_bytes: choice.shared_bytes, overlaps: product.overlaps, ..Launch::new([choice.grid, 1, 1]) };
    match choice.extra {
        Extra::Gemv(variant, spread) => {
            let (prefetching_ctas, prefetched_lines_log) = head_start::rows(problem, call.limits(), choice, variant);
            let params =
                gemv::Params { gemm: problem.params(schedule), spread, prefetching_ctas, prefetched_lines_log };
            queue(call, own, problem, &variant.kernel, launch, &params)
        }
        Extra::Mma(variant) => queue(call, own, problem, &variant.kernel, launch, &problem.params(schedule)),
        Extra::Tiny(variant, spread) => {
            let sizes = [problem.n, problem.m.div_ceil(variant.tile.rows), problem.batches[0]].map(Divisor::new);
            let params = tiny::Params { gemm: problem.params(schedule), tiles: choice.tiles, sizes, spread };
            call.launch(&variant.kernel, launch, &params)
        }
        Extra::Dmma(variant) => call.launch(&variant.kernel, launch, &problem.params(schedule)),
        Extra::DmmaWithTma(variant) => {
            let params = hopper::for_f64(call, problem, variant.tile, schedule)?;
            call.launch(&variant.kernel, launch, &params)
        }
        Extra::Simt(variant) => queue(call, own, problem, &variant.kernel, launch, &problem.params(schedule)),
        Extra::Hopper(kernel, setup) => {
            let params = hopper::params(call, problem, choice, &setup, schedule)?;
            queue(call, own, problem, kernel, Launch { cluster: setup.cluster, ..launch }, &params)
        }
    }
}

/// Launches a kernel, or with a user's epilogue its twin.
#[inline]
fn queue<P>(
    call: &mut Call,
    own: Option<Applied>,
    problem: &Problem,
    kernel: &'static Kernel<P>,
    launch: Launch,
    params: &P,
) -> Result<()> {
    let Some((own, origin)) = own.zip(problem.origin) else { return call.launch(kernel, launch, params) };
    let arguments = own.params(&origin, call.error_word()?);
    call.launch_twin((kernel, own.twin(kernel)?), launch, params, &arguments)
}
