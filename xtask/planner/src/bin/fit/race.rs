//! One workload's plans, and the times that were measured for some of them.

use crate::Result;
use crate::timings::{Device, Row, tag};
use crate::workload::Workload;
use ferrogemm::internal::{Costs, Limits, Modelled};
use std::collections::HashMap;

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
        let mut times: HashMap<u32, f64> = row.times.iter().map(|(tag, times)| (*tag, (times.in_model * times.repeated).sqrt())).collect();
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

    /// For each timed plan, the logarithm of its modelled time over its measured time.
    pub fn errors(&self, costs: &Costs) -> Vec<f64> {
        self.timed.iter().map(|(plan, seconds)| (plan.seconds(self.limits(), costs) / seconds).ln()).collect()
    }

    /// The measured time of the timed plan that `costs` prefer, and whether they prefer it to all the others too.
    pub fn choice(&self, costs: &Costs) -> (f64, bool) {
        let modelled = self.timed.iter().map(|(plan, seconds)| (plan.seconds(self.limits(), costs), *seconds));
        let (least, seconds) =
            modelled.min_by(|one, other| one.0.total_cmp(&other.0)).expect("a race has a timed plan");
        let all = self.device.plans(self.workload).expect("they were listed before");
        (seconds, all.iter().all(|plan| plan.seconds(self.limits(), costs) >= least))
    }
}
