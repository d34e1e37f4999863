//! The step that `Precision::Split` begins with. It copies both operands as high and low halves in f16, with a factor
//! for each row of A and each column of B, and sets a flag on the device if the data does not suit that. Two products
//! are then launched, of which the flag lets one run.

use super::repack::{self, Repack};
use crate::costs::Machine;
use crate::gemm::problem::Problem;
use crate::gemm::window::{Extent, Footprint};
use crate::limits::Limits;
use crate::ops::Splitting;
use ferrogemm_kernels::abi::gemm::{Format, Scale};
use ferrogemm_kernels::abi::ops::{PATCH, RangeStats};
use ferrogemm_kernels::abi::{Arch, Matrix};
use std::ops::RangeInclusive;

/// With a shorter k, the bound of f32 has no room for what splitting loses. With a longer one it says nothing.
const DEPTHS: RangeInclusive<u32> = 128..=1 << 24;
/// With at most so many results for each SM, CUDA cores cut k into many short sums. Below such a k, those are more
/// exact than the tensor cores' truncated ones on data of one sign.
const FEW_RESULTS: [(u64, u32); 2] = [(2048, 16384), (4096, 2048)];

/// Whether the problem may be split.
pub(super) fn allowed(problem: &Problem, limits: &Limits) -> bool {
    let is_simple = problem.gate.is_none() && problem.groups.is_none();
    let suits = is_simple && DEPTHS.contains(&problem.k) && !problem.repeats(0) && !problem.repeats(1);
    problem.may_split && problem.format == Format::F32 && suits && limits.runs(Arch::Sm80)
}

/// Whether CUDA cores must add in stretches, so that `Split` is as exact there as on tensor cores.
pub(super) fn needs_short_sums(problem: &Problem) -> bool {
    problem.may_split && problem.gate.is_none() && problem.k >= *DEPTHS.start()
}

/// Into how many slices k may be cut. Their sum must be short too.
pub(super) fn most_pieces(problem: &Problem) -> u32 {
    if needs_short_sums(problem) { problem.k.isqrt() / 2 } else { u32::MAX }
}

/// Whether splitting is as exact as the plain product.
pub(super) fn is_exact(problem: &Problem, limits: &Limits) -> bool {
    let results = u64::from(problem.m) * u64::from(problem.n) * problem.outputs();
    !FEW_RESULTS.iter().any(|&(few, k)| results <= few * u64::from(limits.multiprocessors) && problem.k < k)
}

/// Where the parts of a split panel lie. Each array is for `a` and for `b`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Split {
    halves: [Repack; 2],
    factors: [Matrix; 2],
    /// What is found out about the data, from which the flag is set.
    stats: [u64; 2],
    pub flag: u64,
}

/// The batch sizes of an operand's own matrices.
fn own_batches(problem: &Problem, operand: &Matrix) -> [u32; 2] {
    [0, 1].map(|axis| if operand.batch_strides[axis] == 0 { 1 } else { problem.batches[axis] })
}

impl Split {
    /// Places the parts for one size of panel.
    pub(super) fn lay_out(problem: &Problem, panel: Extent) -> (Self, Footprint) {
        let (repacks, mut footprint) =
            repack::lay_out(&Problem { format: Format::Split, ..*problem }, [true, true, false], panel);
        let halves = [0, 1].map(|which| repacks[which].expect("every problem has an a and a b"));
        let mut place = |size: u64| {
            let start = footprint.bytes;
            footprint.bytes += (size as usize).min(usize::MAX / 16).next_multiple_of(256);
            start as u64
        };
        let window = problem.window([0; 4], panel);
        let [a, b] = [(window.a, window.m), (window.b, window.n)].map(|(operand, side)| {
            let (batches, patch_bytes) = (own_batches(&window, &operand), (PATCH[0] * size_of::<f32>()) as u64);
            let steps = [[1, 1], [batches[0], 1]].map(|inner| patch_bytes * Splitting::stats_count(inner, side));
            let batch_strides = [0, 1].map(|axis| if batches[axis] == 1 { 0 } else { steps[axis] as i64 });
            let patches = Splitting::stats_count(batches, side);
            let factors = Matrix { address: place(patches * patch_bytes), batch_strides, row_stride: 4, col_stride: 0 };
            (factors, place(patches * size_of::<RangeStats>() as u64))
        });
        (Self { halves, factors: [a.0, b.0], stats: [a.1, b.1], flag: place(4) }, footprint)
    }

    fn factors(&self, which: usize, scratch: u64) -> Matrix {
        Matrix { address: scratch + self.factors[which].address, ..self.factors[which] }
    }

    /// A `panel` that reads the halves, and runs unless the flag is set.
    pub fn leaves(&self, panel: &Problem, scratch: u64) -> Problem {
        let scale = |which, side: u32| Some(Scale { matrix: self.factors(which, scratch), shift: 0, last: side - 1 });
        let scales = [scale(0, panel.m), scale(1, panel.n), None];
        let copied = self.copied(panel, scratch);
        Problem { format: Format::Split, may_split: false, scales, fallback_flag: scratch + self.flag, ..copied }
    }

    /// A `panel` that runs only if the flag is set. If it is complex, it reads real numbers that replace the halves.
    pub fn fallback(&self, panel: &Problem, scratch: u64) -> Problem {
        let real = if panel.complex.is_some() { self.copied(panel, scratch) } else { *panel };
        Problem { fallback_flag: scratch + self.flag, ..real }
    }

    fn copied(&self, panel: &Problem, scratch: u64) -> Problem {
        self.halves.iter().fold(Problem { complex: None, ..*panel }, |panel, half| half.leaves(&panel, scratch))
    }

    /// The work of the kernel that splits a `panel`.
    pub fn splittings(&self, panel: &Problem, scratch: u64) -> [Splitting; 2] {
        let split = self.leaves(panel, scratch);
        let operands = [(panel.a, split.a, panel.m), (panel.b.transposed(), split.b.transposed(), panel.n)];
        [0, 1].map(|which| {
            let ((mut from, to, mut side), signs) = (operands[which], panel.complex.filter(|_| which == 1));
            if signs.is_some() {
                (from.row_stride, side) = (2 * from.row_stride, side / 2);
            }
            let (factors, stats) = (self.factors(which, scratch), scratch + self.stats[which]);
            let (batches, is_complex) = (own_batches(panel, &from), panel.complex.is_some());
            Splitting { from, factors, to, stats, batches, size: [side, panel.k], is_complex, signs }
        })
    }

    /// In all panels: two copies, and a CTA's walk along k.
    pub(super) fn seconds(&self, problem: &Problem, panel: Extent, machine: Machine) -> f64 {
        let (costs, is_k_major) = (&machine.costs.steps, problem.a.col_stride == 4 && problem.b.row_stride == 4);
        let walk = f64::from(problem.k) * if is_k_major { costs.split_k_major } else { costs.split_mn_major };
        let copying: f64 = self.halves.iter().map(|half| half.seconds(problem, panel, machine)).sum();
        copying + problem.window_count(panel) * walk / machine.limits.clock_hz
    }
}
