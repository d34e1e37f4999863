//! Remembers plans, so that a repeated call does not weigh a thousand choices again.

use super::Plan;
use crate::Result;
use crate::gemm::problem::{Factor, GroupSizes, Problem};
use crate::limits::Limits;
use std::cell::RefCell;
use std::collections::HashMap;

/// The plans that a thread keeps. When there are more it forgets them all.
const MOST_PLANS: usize = 2048;

/// A problem's [`essence`], and the scratch limit.
type Key = (Problem, usize);

#[derive(Default)]
struct Cache {
    /// One table for each kind of GPU.
    gpus: Vec<(Limits, HashMap<Key, Plan>)>,
}

thread_local! {
    static CACHE: RefCell<Cache> = RefCell::default();
}

/// A problem without what no plan depends on.
pub(crate) fn essence(problem: &Problem) -> Problem {
    let beta = Factor::new(u8::from(problem.reads_out()).into());
    let mut essence = Problem { alpha: Factor::new(1.0), beta, ..*problem };
    // A scale with no address would count as absent.
    essence
        .matrices()
        .for_each(|(role, matrix)| matrix.address = matrix.address % 16 + 16 * u64::from(role.is_scale()));
    let anywhere = |_| GroupSizes { address: 0, stride: 0, fault: 0 };
    (essence.groups, essence.k_groups) = (problem.groups.map(anywhere), problem.k_groups.map(anywhere));
    essence.origin = problem.origin.map(|_| Default::default());
    essence.fallback_flag = problem.fallback_flag.min(1);
    essence
}

/// The fastest plan.
pub(crate) fn cached(problem: &Problem, limits: &Limits, scratch_limit: usize) -> Result<Plan> {
    let key = essence(problem);
    let plan = || super::best(&key, limits, scratch_limit);
    let remembered = CACHE.try_with(|cache| {
        let gpus = &mut cache.borrow_mut().gpus;
        let gpu = gpus.iter().position(|(known, _)| known == limits).unwrap_or_else(|| {
            gpus.push((limits.clone(), HashMap::new()));
            gpus.len() - 1
        });
        let plans = &mut gpus[gpu].1;
        if let Some(plan) = plans.get(&(key, scratch_limit)) {
            return Ok(plan.clone());
        }
        if plans.len() == MOST_PLANS {
            plans.clear();
        }
        plan().inspect(|plan| _ = plans.insert((key, scratch_limit), plan.clone()))
    });
    // A call from a destructor may outlive the thread's cache.
    remembered.unwrap_or_else(|_| plan())
}
