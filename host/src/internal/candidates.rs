//! Running a product in each way that the planner considers.

use crate::gemm::plan::{self, Plan};
use crate::gemm::problem::Problem;
use crate::gemm::{gated, launch};
use crate::limits::Limits;
use crate::{Element, Error, Gemm, Result, Stream, ViewMut};

/// One plan for a product.
#[derive(Clone, Debug)]
pub struct Candidate {
    /// The name of its GEMM kernel.
    pub kernel: &'static str,
    /// The kernel, and how it is launched.
    pub label: String,
    /// The time that the planner expects.
    pub seconds: f64,
    pub(super) plan: Plan,
    pub(super) made_for: Problem,
}

impl Candidate {
    /// The CTAs of its GEMM kernel, and the dynamic shared memory of each.
    pub fn launch(&self) -> (u32, u32) {
        let choice = &self.plan.product().choice;
        (choice.grid, choice.shared_bytes)
    }

    /// Whether its last tiles are cut along k, so that their CTAs are short.
    pub fn is_cut(&self) -> bool {
        self.plan.product().choice.cut > 0
    }
}

/// Every plan for a product, starting with the one that `run` takes. An empty output has none.
pub fn candidates<A, B, O: Element>(gemm: &Gemm<A, B>, stream: &Stream, out: &ViewMut<O>) -> Result<Vec<Candidate>> {
    candidates_within(gemm, stream.gpu().limits(), stream.scratch_limit(), out)
}

pub(super) fn candidates_within<A, B, O: Element>(
    gemm: &Gemm<A, B>,
    limits: &Limits,
    scratch_limit: usize,
    out: &ViewMut<O>,
) -> Result<Vec<Candidate>> {
    let Some(problem) = gemm.request.lower(&out.operand())?.next() else { return Ok(Vec::new()) };
    let (problem, scratch_limit) = gated::main_launch(&problem, scratch_limit);
    let (made_for, plans) = (plan::essence(&problem), plan::ranked(&problem, limits, scratch_limit));
    let candidate = |plan: Plan| Candidate {
        kernel: plan.product().choice.kernel.name,
        label: plan.to_string(),
        seconds: plan.expected_seconds(),
        plan,
        made_for,
    };
    Ok(plans.into_iter().map(candidate).collect())
}

/// Runs a product by a plan that [`candidates`] gave for the same sizes, strides and alignments. If the product takes
/// several launches, one that differs in these gets its own best plan.
pub fn run_candidate<A, B, O: Element>(
    gemm: &Gemm<A, B>,
    stream: &Stream,
    out: ViewMut<O>,
    candidate: &Candidate,
) -> Result<()> {
    let (mut call, problems) = gemm.request.begin(stream, &out.operand())?;
    let fits = |problem: &Problem| plan::essence(problem) == candidate.made_for;
    if problems.first().is_some_and(|first| !fits(&gated::main_launch(first, call.scratch_limit()).0)) {
        return Err(Error::invalid("candidate", "was made for other sizes, strides or alignments"));
    }
    launch::all(&mut call, gemm.request.epilogue, problems, |problem, limits, scratch_limit| {
        if fits(problem) { Ok(candidate.plan.clone()) } else { plan::cached(problem, limits, scratch_limit) }
    })
}
