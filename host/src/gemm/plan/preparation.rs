//! The ways to get a problem's operands ready: leaving them as they are, repacking some, or splitting both.

use super::choice::Choice;
use super::repack;
use super::split::{self, Split};
use super::steps::{Plan, Product, Step};
use crate::gemm::problem::Problem;
use crate::gemm::window::Extent;
use crate::limits::Limits;

/// A [`Plan`] that lacks only its product.
pub(super) struct Preparation {
    pub panel: Extent,
    /// Those before the product.
    pub steps: Vec<Step>,
    copy_bytes: usize,
    /// As in [`Step::Fallback`], which follows the product.
    fallback: Option<(Split, usize)>,
    pub is_exact: bool,
}

impl Preparation {
    /// Each in the largest panels that fit in `scratch_limit`.
    pub fn all(problem: &Problem, limits: &Limits, scratch_limit: usize) -> Vec<Self> {
        let mut all = vec![Self::new(problem.extent(), Vec::new(), 0)];
        // A copy would be made whatever the flag.
        if problem.fallback_flag == 0 {
            let sets = repack::sets(problem).filter(|_| problem.complex.is_none());
            all.extend(sets.filter_map(|set| Self::repacking(problem, set, scratch_limit)));
            all.extend(Self::splitting(problem, limits, scratch_limit));
        }
        all
    }

    fn new(panel: Extent, steps: Vec<Step>, copy_bytes: usize) -> Self {
        Self { panel, steps, copy_bytes, fallback: None, is_exact: true }
    }

    fn repacking(problem: &Problem, set: [bool; 3], scratch_limit: usize) -> Option<Self> {
        let panel = problem.largest_window(scratch_limit, |panel| repack::lay_out(problem, set, panel).1).ok()?;
        let (repacks, footprint) = repack::lay_out(problem, set, panel);
        Some(Self::new(panel, repacks.into_iter().flatten().map(Step::Repack).collect(), footprint.bytes))
    }

    fn splitting(problem: &Problem, limits: &Limits, scratch_limit: usize) -> Option<Self> {
        split::allowed(problem, limits).then_some(())?;
        let panel = problem.largest_window(scratch_limit, |panel| Split::lay_out(problem, panel).1).ok()?;
        let (split, footprint) = Split::lay_out(problem, panel);
        let plain = split.fallback(&problem.window([0; 4], panel), 0);
        let fallback = super::best(&plain, limits, scratch_limit - footprint.bytes).ok()?;
        Some(Self {
            fallback: Some((split, fallback.scratch_bytes)),
            is_exact: split::is_exact(problem, limits),
            ..Self::new(panel, vec![Step::Split(split)], footprint.bytes)
        })
    }

    /// The product and the fallback take turns with the memory after the copies.
    pub fn scratch_bytes(&self, choice: &Choice) -> usize {
        self.copy_bytes + choice.scratch_bytes().max(self.fallback.map_or(0, |(_, bytes)| bytes))
    }

    pub fn plan(&self, product: Product, seconds: f64) -> Plan {
        let fallback = self.fallback.map(|(split, scratch_bytes)| Step::Fallback { split, scratch_bytes });
        let steps = self.steps.iter().copied().chain([Step::Product(product)]).chain(fallback).collect();
        let Self { panel, copy_bytes, is_exact, .. } = *self;
        let scratch_bytes = self.scratch_bytes(&product.choice);
        Plan { panel, steps, copy_bytes, scratch_bytes, is_exact, seconds, correction: None }
    }
}
