//! What `gemm-demo` and the tests need beyond the public interface. Any release may change it.

mod attention;
mod backward;
mod candidates;
mod fallbacks;
mod models;
mod runtime;
mod stamp;
mod weights;

pub use crate::costs::{COSTS, Cost, Costs, FEATURES, RANKER, Ranker, Unit, WIDTHS};
pub use crate::gemm::ladder::variant as rung_variant;
pub use crate::limits::Limits;
pub use attention::{AttentionPlan, run_attention};
pub use backward::{BackwardPlan, run_backward};
pub use candidates::{Candidate, candidates, run_candidate};
pub use fallbacks::{PanelCounts, count_panels, take_panel_counts};
pub use ferrogemm_kernels::abi;
pub use models::Modelled;
pub use runtime::*;
pub use stamp::stamp;
pub use weights::{WeightsPlan, has_weights_kernels, run_weights_plan, weights_plans};
