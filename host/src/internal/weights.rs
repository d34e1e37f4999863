//! Running a product with quantised weights in each way that its planner considers.

pub use crate::gemm::weights::plan::Plan as WeightsPlan;
use crate::kernels::Embedded;
use crate::{Element, Float, Result, Stream, ViewMut, WeightsGemm};
use ferrogemm_kernels::abi::weights::PACK;

/// Whether this build has the kernels for quantised weights.
pub fn has_weights_kernels() -> bool {
    Embedded::find(PACK.name).is_some()
}

/// Every plan for a product, starting with the one that `run` takes. An empty output has none.
pub fn weights_plans<T: Float, O: Element>(
    gemm: &WeightsGemm<T>,
    stream: &Stream,
    out: &ViewMut<O>,
) -> Result<Vec<WeightsPlan>> {
    gemm.plans(stream, &out.operand())
}

/// Runs a product by a plan that [`weights_plans`] gave for the same sizes and the same kind of weights.
pub fn run_weights_plan<T: Float, O: Element>(
    gemm: &WeightsGemm<T>,
    stream: &Stream,
    out: ViewMut<O>,
    plan: &WeightsPlan,
) -> Result<()> {
    gemm.run_by(stream, &out.operand(), Some(plan))
}
