//! Taking each panel of a problem through its plan's steps.

use crate::Result;
use crate::call::Call;
use crate::gemm::own::Applied;
use crate::gemm::plan::{self, Plan, Product, Step};
use crate::gemm::problem::Problem;
use crate::limits::Limits;
use crate::ops::{self, Region, Splitting};
use ferrogemm_kernels::abi::{DType, Matrix};

/// One step on one panel, with its addresses.
pub(super) enum Task<'a> {
    /// `sizes` are the outer batches, the inner batches, the rows and the columns.
    Copy {
        dtype: DType,
        from: Matrix,
        to: Matrix,
        sizes: [u32; 4],
    },
    /// The operands that are not `fresh` were split for an earlier panel.
    Split {
        operands: &'a [Splitting; 2],
        fresh: [bool; 2],
        alpha: f64,
        flag: u64,
    },
    /// Makes complex operands ready for the fallback.
    Unsplit {
        operands: &'a [Splitting; 2],
        flag: u64,
    },
    Product {
        problem: &'a Problem,
        product: &'a Product,
        partials: u64,
    },
}

/// Hands `visit` the tasks of a plan that was made for this problem, in order, with its scratch memory at `scratch`.
pub(super) fn walk(
    problem: &Problem,
    plan: &Plan,
    limits: &Limits,
    scratch: u64,
    visit: &mut dyn FnMut(Task) -> Result<()>,
) -> Result<()> {
    let partials = scratch + plan.copy_bytes as u64;
    if let [Step::Product(product)] = &*plan.steps {
        return visit(Task::Product { problem, product, partials });
    }
    let replan = |problem: &Problem, scratch_limit, visit: &mut dyn FnMut(Task) -> Result<()>| {
        walk(problem, &plan::cached(problem, limits, scratch_limit)?, limits, partials, visit)
    };
    // What the scratch memory holds of each operand, from the panel before.
    let (mut copied, mut held) = ([None; 3], [None; 2]);
    for window in problem.windows(plan.panel) {
        let mut panel = window;
        for step in plan.steps.iter() {
            match step {
                Step::Repack(repack) => {
                    let (from, [rows, cols]) = panel.operands()[repack.which].expect("a plan copies what is there");
                    let batch = |axis: usize| if from.batch_strides[axis] == 0 { 1 } else { panel.batches[axis] };
                    let sizes = [batch(1), batch(0), rows, cols];
                    if copied[repack.which].replace((from, sizes)) != Some((from, sizes)) {
                        visit(Task::Copy { dtype: panel.dtype, from, to: repack.copy(scratch), sizes })?;
                    }
                }
                Step::Split(split) => {
                    let operands = split.splittings(&panel, scratch);
                    let fresh = [0, 1].map(|which| held[which].replace(operands[which]) != Some(operands[which]));
                    visit(Task::Split {
                        operands: &operands,
                        fresh,
                        alpha: panel.alpha.get(),
                        flag: scratch + split.flag,
                    })?;
                }
                Step::Product(product) if panel.extent() == plan.panel => {
                    visit(Task::Product { problem: &panel, product, partials })?;
                }
                // A panel at an edge is a smaller problem, with the scratch memory that the copies leave.
                Step::Product(product) => replan(&panel, product.choice.scratch_bytes(), visit)?,
                Step::Fallback { split, scratch_bytes } => {
                    if window.complex.is_some() {
                        visit(Task::Unsplit {
                            operands: &split.splittings(&window, scratch),
                            flag: scratch + split.flag,
                        })?;
                    }
                    replan(&split.fallback(&window, scratch), *scratch_bytes, visit)?;
                }
            }
            panel = step.leaves(&panel, scratch);
        }
    }
    Ok(())
}

impl Task<'_> {
    pub fn launch(self, call: &mut Call, own: Option<Applied>) -> Result<()> {
        match self {
            Self::Copy { dtype, from, to, sizes } => copy(call, dtype, &from, &to, sizes),
            Self::Split { operands, fresh, alpha, flag } => ops::split_halves(call, *operands, fresh, alpha, flag),
            Self::Unsplit { operands, flag } => ops::unsplit(call, *operands, flag),
            Self::Product { problem, product, partials } => super::kernel(call, own, problem, product, partials),
        }
    }

    /// Loads the kernels that [`launch`](Self::launch) needs.
    pub fn load(self, call: &mut Call, own: Option<Applied>) -> Result<()> {
        match self {
            Self::Copy { dtype, .. } => ops::load_copies(call, dtype),
            Self::Split { .. } | Self::Unsplit { .. } => ops::load_split(call),
            Self::Product { product, .. } => match own {
                Some(own) => call.load_twin(product.choice.kernel, own.twin(product.choice.kernel)?),
                None => call.load(product.choice.kernel),
            },
        }
    }
}

fn copy(call: &mut Call, dtype: DType, from: &Matrix, to: &Matrix, sizes: [u32; 4]) -> Result<()> {
    let strides = |matrix: &Matrix| {
        let bytes = [matrix.batch_strides[1], matrix.batch_strides[0], matrix.row_stride, matrix.col_stride];
        bytes.map(|bytes| bytes as isize / dtype.bytes() as isize)
    };
    let sizes = &sizes.map(|size| size as usize);
    let source = Region { address: from.address, dtype, sizes, strides: &strides(from) };
    ops::copy_strided(call, source, Region { address: to.address, dtype, sizes, strides: &strides(to) })
}
