//! Plans for a GPU that need not be here, and their times by any costs. `cargo xtask fit` works with these.

use super::candidates::{Candidate, candidates_within};
use crate::attention::plan::{Plan, ranked};
use crate::costs::{Costs, FEATURES, Machine};
use crate::gemm::plan::shortlist;
use crate::limits::Limits;
use crate::{Attention, Element, Float, Gemm, Result, ViewMut};
use ferrogemm_kernels::abi::Entry;
use ferrogemm_kernels::abi::attention::Problem;

/// A plan together with its problem.
#[derive(Clone, Debug)]
pub enum Modelled {
    /// Of a [`Gemm`].
    Product(Box<Candidate>),
    /// Of an [`Attention`].
    Attention(Plan, Box<Problem>),
}

impl Modelled {
    /// The plans that the planner chooses among for a product, fastest first.
    pub fn products<A, B, O: Element>(
        gemm: &Gemm<A, B>,
        out: &ViewMut<O>,
        limits: &Limits,
        scratch_limit: usize,
    ) -> Result<Vec<Self>> {
        let exact = candidates_within(gemm, limits, scratch_limit, out)?.into_iter().filter(|each| each.plan.is_exact);
        Ok(exact.map(|candidate| Self::Product(Box::new(candidate))).collect())
    }

    /// The same for an attention.
    pub fn attentions<T: Float>(
        attention: &Attention<T>,
        out: &ViewMut<T>,
        limits: &Limits,
        scratch_limit: usize,
    ) -> Result<Vec<Self>> {
        let Some(problem) = attention.request.lower(&out.operand(), None)? else { return Ok(Vec::new()) };
        let plans = ranked(&problem, limits, scratch_limit);
        Ok(plans.into_iter().map(|plan| Self::Attention(plan, Box::new(problem))).collect())
    }

    /// The kernel that multiplies.
    pub fn kernel(&self) -> &'static Entry {
        match self {
            Self::Product(candidate) => candidate.plan.product().choice.kernel,
            Self::Attention(plan, _) => plan.kernel,
        }
    }

    /// Tells it from the problem's other plans. It depends on no cost, and on no wording.
    pub fn key(&self) -> String {
        match self {
            Self::Product(candidate) => candidate.plan.key(),
            Self::Attention(plan, _) => plan.key(),
        }
    }

    /// Whether the ranker has a say on it.
    pub fn is_shortlisted(&self) -> bool {
        matches!(self, Self::Product(candidate) if candidate.plan.correction.is_some())
    }

    /// What the ranker is told of it, if it is of a kind that the ranker knows.
    pub fn features(&self, limits: &Limits, costs: &Costs) -> Option<[f32; FEATURES]> {
        let Self::Product(candidate) = self else { return None };
        let (Candidate { plan, made_for, .. }, machine) = (&**candidate, Machine { limits, costs });
        (shortlist::margin(made_for, limits) > 1.0).then(|| shortlist::features(plan, made_for, machine))
    }

    /// Its modelled time.
    pub fn seconds(&self, limits: &Limits, costs: &Costs) -> f64 {
        let machine = Machine { limits, costs };
        match self {
            Self::Product(candidate) => candidate.plan.seconds_on(&candidate.made_for, machine),
            Self::Attention(plan, problem) => plan.seconds_on(problem, machine),
        }
    }
}
