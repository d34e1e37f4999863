//! One workload's plans, and the times that were measured for some of them.

use crate::Result;
use crate::timings::{Device, Row, tag};
use crate::workload::Workload;
use ferrogemm::internal::{Costs, Limits, Modelled, Ranker};
use std::collections::HashMap;

/// How much a plan's time as in a model counts, in a geometric mean with its time back to back.
fn in_model_share(workload: &Workload) -> f64 {
    if workload.has("cold") { 0.75 } else { 0.25 }
}

/// What plans are chosen by.
#[derive(Clone, Copy)]
pub struct Judge<'a> {
    pub costs: &'a Costs,
    pub ranker: Option<Ranker<'a>>,
}

impl Judge<'_> {
    /// Plans that are not on a shortlist come after those that are.
    fn rank(&self, plan: &Modelled, limits: &Limits) -> (bool, f64) {
        (self.ranker.is_some() && !plan.is_shortlisted(), self.seconds(plan, limits))
    }

    fn seconds(&self, plan: &Modelled, limits: &Limits) -> f64 {
        let ranker = self.ranker.filter(|_| plan.is_shortlisted());
        let correction = ranker.and_then(|ranker| Some(ranker.correction(&plan.features(limits, self.costs)?)));
        plan.seconds(limits, self.costs) * correction.unwrap_or(1.0)
    }
}

pub struct Race<'a> {
    pub suite: &'a str,
    pub workload: &'a Workload,
    pub device: &'a Device,
    /// Each with its measured seconds.
    pub timed: Vec<(Modelled, f64)>,
}

impl<'a> Race<'a> {
    /// There is none if the planner no longer has any of the plans that were timed.
    pub fn new(device: &'a Device, row: &'a Row) -> Result<Option<Self>> {
        let plans = device.plans(&row.workload).map_err(|error| format!("{}: {error}", row.workload))?;
        let mut times: HashMap<u32, f64> = row
            .times
            .iter()
            .map(|(tag, times)| {
                (*tag, times.repeated * (times.in_model / times.repeated).powf(in_model_share(&row.workload)))
            })
            .collect();
        let timed: Vec<_> =
            plans.into_iter().filter_map(|plan| times.remove(&tag(&plan)).map(|time| (plan, time))).collect();
        Ok((!timed.is_empty()).then_some(Self { suite: &row.suite, workload: &row.workload, device, timed }))
    }

    pub fn len(&self) -> usize {
        self.timed.len()
    }

    pub fn limits(&self) -> &Limits {
        &self.device.limits
    }

    /// The least time that was measured.
    pub fn fastest(&self) -> f64 {
        self.timed.iter().map(|&(_, seconds)| seconds).fold(f64::INFINITY, f64::min)
    }

    /// For each timed plan, the logarithm of its expected time over its measured time.
    pub fn errors(&self, judge: Judge) -> Vec<f64> {
        self.timed.iter().map(|(plan, seconds)| (judge.seconds(plan, self.limits()) / seconds).ln()).collect()
    }

    /// The measured time of the timed plan that a `judge` prefers, and whether it prefers that to all the others too.
    pub fn choice(&self, judge: Judge) -> (f64, bool) {
        let ranks = self.timed.iter().map(|(plan, seconds)| (judge.rank(plan, self.limits()), *seconds));
        let (least, seconds) =
            ranks.reduce(|best, next| if next.0 < best.0 { next } else { best }).expect("a race has a timed plan");
        let all = self.device.plans(self.workload).expect("they were listed before");
        (seconds, all.iter().all(|plan| judge.rank(plan, self.limits()) >= least))
    }
}
