//! Running attention's backward pass in each way that the planner considers.

pub use crate::attention::backward::plan::Plan as BackwardPlan;
use crate::attention::backward::plan::ranked;
use crate::{AttentionBackward, Float, Result, Stream, ViewMut};

/// Runs a backward pass by the plan that `choose` picks from all of them, which start with the one that `run` takes. If
/// it picks none, nothing is queued.
pub fn run_backward<T: Float>(
    backward: AttentionBackward<T>,
    stream: &Stream,
    gradients: [ViewMut<T>; 3],
    choose: impl FnOnce(&[BackwardPlan]) -> Option<usize>,
) -> Result<()> {
    let gradients = gradients.each_ref().map(|gradient| gradient.operand());
    let Some((mut call, params)) = backward.request.begin(stream, &gradients)? else { return Ok(()) };
    let plans: Vec<_> = ranked(&params, call.limits(), call.scratch_limit()).collect();
    choose(&plans).and_then(|index| plans.get(index)).map_or(Ok(()), |plan| plan.launch(&mut call, &params))
}
