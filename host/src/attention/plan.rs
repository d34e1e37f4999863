//! Choosing a kernel. Each family offers its ways to do a problem, with a modelled time, and the least time wins.

use super::{hopper, tiled};
use crate::Result;
use crate::call::Call;
use crate::costs::Machine;
use crate::limits::Limits;
use ferrogemm_kernels::abi::Entry;
use ferrogemm_kernels::abi::attention::Problem;
use std::fmt;

/// One way to do a problem.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// The kernel that multiplies.
    pub kernel: &'static Entry,
    /// Its time, by the cost model.
    pub seconds: f64,
    pub(super) setup: Setup,
}

/// What each family needs for its launch.
#[derive(Clone, Copy, Debug)]
pub(super) enum Setup {
    Tiled(tiled::Setup),
    Hopper(hopper::Setup),
}

/// Offers every plan whose scratch memory is within `scratch_limit`.
fn offer_all(problem: &Problem, limits: &Limits, scratch_limit: usize, offer: &mut dyn FnMut(Plan)) {
    tiled::offer(problem, Machine::of(limits), scratch_limit, offer);
    hopper::offer(problem, Machine::of(limits), scratch_limit, offer);
}

/// The problem that the models time in place of one whose sequences are packed: as many, of equal lengths.
pub(super) fn evened(problem: &Problem) -> Problem {
    if !problem.is_packed() {
        return *problem;
    }
    let sequences = problem.sequences.clamp(1, problem.queries);
    let keys = if problem.pages.address == 0 { problem.keys.div_ceil(sequences) } else { problem.keys };
    Problem { starts: Default::default(), sequences, queries: problem.queries / sequences, keys, ..*problem }
}

/// Every plan, fastest first.
pub(crate) fn ranked(problem: &Problem, limits: &Limits, scratch_limit: usize) -> Vec<Plan> {
    let mut plans = Vec::new();
    offer_all(problem, limits, scratch_limit, &mut |plan| plans.push(plan));
    plans.sort_by(|one, other| one.seconds.total_cmp(&other.seconds));
    plans
}

/// The fastest plan.
pub(crate) fn best(problem: &Problem, limits: &Limits, scratch_limit: usize) -> Plan {
    let mut best: Option<Plan> = None;
    offer_all(problem, limits, scratch_limit, &mut |plan| {
        if best.is_none_or(|best| plan.seconds < best.seconds) {
            best = Some(plan);
        }
    });
    best.expect("the plain kernel takes every problem, with no scratch memory")
}

impl Plan {
    /// Its time on another machine, or by other costs.
    pub(crate) fn seconds_on(&self, problem: &Problem, machine: Machine) -> f64 {
        match &self.setup {
            Setup::Tiled(setup) => setup.seconds(problem, machine),
            Setup::Hopper(setup) => setup.seconds(problem, machine),
        }
    }

    /// Tells it from the problem's other plans, in terms that do not change when the wording does.
    pub fn key(&self) -> String {
        let splits = match self.setup {
            Setup::Tiled(tiled::Setup { splits_per_head: each @ 2.., .. }) => {
                return format!("{} {each}/head", self.kernel.name);
            }
            Setup::Tiled(setup) => setup.splits,
            Setup::Hopper(setup) => setup.pieces,
        };
        format!("{} {}", self.kernel.name, splits.unwrap_or(0))
    }

    /// Queues the kernels of a plan that was made for this problem.
    pub(crate) fn launch(&self, call: &mut Call, problem: &Problem) -> Result<()> {
        match &self.setup {
            Setup::Tiled(setup) => setup.launch(call, problem),
            Setup::Hopper(setup) => setup.launch(call, problem),
        }
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.setup {
            Setup::Tiled(setup) => write!(f, "{} {setup}", self.kernel.name),
            Setup::Hopper(setup) => write!(f, "{} {setup}", self.kernel.name),
        }
    }
}
