//! Choosing a kernel. Each table lists its faster kernels first, so the first that can do a problem is taken.

use super::hopper;
use crate::limits::Limits;
use ferrogemm_kernels::abi::Entry;
use ferrogemm_kernels::abi::attention::Problem;
use ferrogemm_kernels::abi::attention::backward::{PORTABLE, Params, Portable};
use std::fmt;

/// One way to do a backward pass.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// The narrowest portable kernel of its kind. Even after a Hopper kernel, it sums the gradient of a bias.
    pub(super) portable: &'static Portable,
    pub(super) hopper: Option<hopper::Setup>,
}

/// The narrowest of the kernels' widths that holds the heads.
pub(super) fn width(problem: &Problem) -> u32 {
    problem.head_size.max(problem.value_size).next_power_of_two().max(64)
}

/// Every plan whose sums fit within `scratch_limit`, best first.
pub(crate) fn ranked(params: &Params, limits: &Limits, scratch_limit: usize) -> impl Iterator<Item = Plan> {
    let problem = &params.problem;
    let narrowest = |dtype| {
        let suits = |variant: &&Portable| variant.dtype == dtype && variant.width >= width(problem);
        PORTABLE.iter().find(suits).filter(|variant| limits.runs(variant.kernel.arch))
    };
    let plain = narrowest(None).expect("the plain kernels take every problem");
    let on_tensor_cores = narrowest(Some(problem.dtype));
    let on_hopper = hopper::setups(params, limits, scratch_limit);
    let on_hopper =
        on_hopper.map(move |setup| Plan { portable: on_tensor_cores.unwrap_or(plain), hopper: Some(setup) });
    on_hopper.chain(on_tensor_cores.into_iter().chain([plain]).map(|portable| Plan { portable, hopper: None }))
}

/// The first of those.
pub(super) fn best(params: &Params, limits: &Limits, scratch_limit: usize) -> Plan {
    ranked(params, limits, scratch_limit).next().expect("the plain kernels take every problem")
}

impl Plan {
    /// The kernel that sums dQ, dK and dV.
    pub fn kernel(&self) -> &'static Entry {
        self.hopper.map_or(&self.portable.kernel, |setup| &setup.variant.kernel)
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.hopper {
            Some(hopper::Setup { parts: parts @ 2.., .. }) => {
                write!(f, "{} with groups in {parts} parts", self.kernel().name)
            }
            _ => f.write_str(self.kernel().name),
        }
    }
}
