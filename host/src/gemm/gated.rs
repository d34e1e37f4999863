//! A gated product of 8-bit operands, which has no kernel of its own.
//!
//! One launch leaves the activated product with the gate in scratch memory, and the next multiplies its results by
//! that. A large output goes in panels, which take half of the scratch limit.

use super::problem::{Extent, Factor, Problem, Typed};
use ferrogemm_kernels::abi::DType;
use ferrogemm_kernels::abi::gemm::{Activation, Matrix};

/// Stands for the scratch memory's address where only a plan is wanted.
pub(super) const ANYWHERE: u64 = 256;

/// How a problem is done in pairs of launches.
#[derive(Clone, Copy)]
pub(super) struct Panels {
    size: Extent,
}

impl Panels {
    /// There are none if a kernel can take the problem as it is.
    pub fn of(problem: &Problem, scratch_limit: usize) -> Option<Self> {
        if problem.gate.is_none() || problem.dtype.bytes() > 1 {
            return None;
        }
        let mut panels = Self { size: problem.extent() };
        while panels.bytes(problem) > scratch_limit / 2 {
            let larger_side = if panels.size[2] >= panels.size[3] { 2 } else { 3 };
            let smaller =
                [1, 0, larger_side, 5 - larger_side].into_iter().find_map(|axis| problem.halved(panels.size, axis));
            let Some(size) = smaller else { break };
            panels.size = size;
        }
        Some(panels)
    }

    /// Of the scratch memory that a panel takes.
    pub fn bytes(&self, problem: &Problem) -> usize {
        let [inner, outer, m, n] = self.size.map(|size| size as usize);
        let matrices = if problem.groups.is_some() { 1 } else { inner * outer };
        (matrices * m).saturating_mul(4 * n).min(usize::MAX / 2).next_multiple_of(256)
    }

    /// The launches, given the address of that memory.
    pub fn launches(self, problem: Problem, address: u64) -> impl Iterator<Item = Problem> + Clone {
        let row_stride = 4 * i64::from(self.size[3]);
        let matrix_bytes = if problem.groups.is_some() { 0 } else { row_stride * i64::from(self.size[2]) };
        let batch_strides = [matrix_bytes, matrix_bytes * i64::from(self.size[0])];
        let activated =
            Typed { matrix: Matrix { address, batch_strides, row_stride, col_stride: 4 }, dtype: DType::F32 };
        problem.windows(self.size).flat_map(move |window| {
            let [of_a, of_b, of_gate] = window.scales;
            let ungated = Problem { gate: None, ..window };
            let (b, beta) = (window.gate.unwrap_or(window.b), Factor::new(0.0));
            [
                Problem {
                    b,
                    scales: [of_a, of_gate, None],
                    out: activated,
                    beta,
                    bias: None,
                    residual: None,
                    ..ungated
                },
                Problem {
                    scales: [of_a, of_b, None],
                    factor: Some(activated),
                    activation: Activation::Identity,
                    ..ungated
                },
            ]
        })
    }
}

/// The launch that writes the first results of `problem`, and the scratch limit that is left for it.
pub(crate) fn main_launch(problem: &Problem, scratch_limit: usize) -> (Problem, usize) {
    let Some(panels) = Panels::of(problem, scratch_limit) else { return (*problem, scratch_limit) };
    let second = panels.launches(*problem, ANYWHERE).nth(1).expect("a problem has a first panel");
    (second, scratch_limit.saturating_sub(panels.bytes(problem)))
}
