//! A plan: the steps that each panel of a problem goes through.

use super::choice::Choice;
use super::repack::Repack;
use super::split::Split;
use crate::costs::Machine;
use crate::gemm::problem::Problem;
use crate::gemm::window::Extent;
use std::fmt;
use std::sync::Arc;

/// Everything that is decided about a problem.
#[derive(Clone, Debug)]
pub(crate) struct Plan {
    /// The output goes in windows of this size. It is all of it, unless copies of that much would not fit.
    pub panel: Extent,
    pub steps: Arc<[Step]>,
    /// The scratch memory of the copies, and of everything. Partial sums lie after the copies.
    pub copy_bytes: usize,
    pub scratch_bytes: usize,
    /// Whether it is as exact as the caller asked. If not, it is listed for tests, but never chosen.
    pub is_exact: bool,
    /// Its modelled time, and the ranker's factor for that if it is on a shortlist.
    pub seconds: f64,
    pub correction: Option<f64>,
}

/// One part of the work on a panel. Its addresses are counted from the start of the scratch memory.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Step {
    /// Copies an operand into a layout that the fast kernels read.
    Repack(Repack),
    /// Copies both operands as high and low halves, and sets a flag if that would lose accuracy.
    Split(Split),
    /// Multiplies, and reduces the partial sums of split-K in the same launch.
    Product(Product),
    /// Multiplies the operands as they came, if the flag is set. It is planned for each panel, within `scratch_bytes`.
    Fallback { split: Split, scratch_bytes: usize },
}

/// A launch of a GEMM kernel, for a whole panel.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Product {
    pub choice: Choice,
    /// Whether the kernel computes outᵀ = Bᵀ·Aᵀ.
    pub swapped: bool,
    /// Whether it may start while the kernel ahead finishes.
    pub overlaps: bool,
    /// Whether it does not, only because that kernel is a copy.
    pub waits_for_copy: bool,
}

impl Product {
    /// What its kernel is given of a `panel`.
    pub fn oriented(&self, panel: &Problem) -> Problem {
        self.swapped.then(|| panel.transposed()).flatten().unwrap_or(*panel)
    }

    /// The time of one launch, given that of its kernel.
    pub fn seconds(&self, kernel_seconds: f64, machine: Machine) -> f64 {
        kernel_seconds + if self.waits_for_copy { 1e-6 * machine.costs.steps.unoverlapped_launch } else { 0.0 }
    }
}

impl Step {
    /// What the later steps see of a `panel`, with the scratch memory at `scratch`.
    pub fn leaves(&self, panel: &Problem, scratch: u64) -> Problem {
        match self {
            Self::Repack(repack) => repack.leaves(panel, scratch),
            Self::Split(split) => split.leaves(panel, scratch),
            Self::Product(_) | Self::Fallback { .. } => *panel,
        }
    }
}

/// The modelled time of `steps` in every panel of a problem, and what they leave of the first.
pub(super) fn model(steps: &[Step], problem: &Problem, panel: Extent, machine: Machine) -> (f64, Problem) {
    let (mut seconds, mut first) = (0.0, problem.window([0; 4], panel));
    for step in steps {
        seconds += match step {
            Step::Repack(repack) => repack.seconds(problem, panel, machine),
            Step::Split(split) => split.seconds(problem, panel, machine),
            Step::Product(product) => {
                let kernel_seconds = product.choice.seconds_on(&product.oriented(&first), machine);
                problem.window_count(panel) * product.seconds(kernel_seconds, machine)
            }
            // It nearly always ends at once, and the split counts its launch.
            Step::Fallback { .. } => 0.0,
        };
        first = step.leaves(&first, 0);
    }
    (seconds, first)
}

impl Plan {
    pub fn product(&self) -> &Product {
        let product =
            self.steps.iter().find_map(|step| if let Step::Product(product) = step { Some(product) } else { None });
        product.expect("every plan multiplies")
    }

    pub fn expected_seconds(&self) -> f64 {
        self.seconds * self.correction.unwrap_or(1.0)
    }

    /// Its time on another machine, or by other costs.
    pub fn seconds_on(&self, problem: &Problem, machine: Machine) -> f64 {
        model(&self.steps, problem, self.panel, machine).0
    }

    /// Tells it from the problem's other plans, in terms that do not change when the wording does.
    pub fn key(&self) -> String {
        let step = |step: &Step| match step {
            Step::Repack(repack) => format!("{}", repack.which),
            Step::Split(_) => "s".into(),
            Step::Product(product) => format!("{} {}", product.choice.key(), product.swapped),
            Step::Fallback { .. } => String::new(),
        };
        self.steps.iter().map(step).collect()
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Product { choice, swapped, .. } = self.product();
        write!(f, "{choice}{}", if *swapped { ", swapped" } else { "" })?;
        for (index, step) in self.steps.iter().enumerate() {
            match step {
                Step::Repack(Repack { which, .. }) => {
                    write!(f, "{} {}", if index == 0 { ", repacking" } else { " and" }, ["a", "b", "gate"][*which])?;
                }
                Step::Split(_) => write!(f, ", splitting a and b in panels of {}×{}", self.panel[2], self.panel[3])?,
                Step::Product(_) | Step::Fallback { .. } => {}
            }
        }
        f.write_str(if self.is_exact { "" } else { ", less exact" })
    }
}
