//! Copying operands that the fast kernels cannot read into padded scratch memory, a panel at a time.

use crate::costs::Machine;
use crate::gemm::problem::Problem;
use crate::gemm::window::{Extent, Footprint};
use ferrogemm_kernels::abi::Matrix;
use ferrogemm_kernels::abi::gemm::Format;

/// A copy of one panel's part of an operand.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Repack {
    /// An index into [`Problem::operands`].
    pub which: usize,
    to: Matrix,
    bytes: usize,
}

/// The tensor cores read only 16-bit and 64-bit operands either way round.
fn wants_k_major(format: Format) -> bool {
    match format {
        Format::Tf32 | Format::Split | Format::Fp8 | Format::Int8 => true,
        Format::F16 | Format::Bf16 | Format::F32 | Format::F64 => false,
    }
}

/// The sets of operands that may be worth copying: every one that would gain; only the much smaller of two, which every
/// tile reads again; and only those that are irregular. One that repeats its rows or columns stays as it is.
pub(super) fn sets(problem: &Problem) -> impl Iterator<Item = [bool; 3]> + use<> {
    let which_are = |test: &dyn Fn(usize, Matrix) -> bool| -> [bool; 3] {
        std::array::from_fn(|which| {
            problem.operands()[which].is_some_and(|(matrix, _)| {
                let [inner, outer] = matrix.batch_strides;
                let backwards = (matrix.row_stride | matrix.col_stride | inner | outer) < 0;
                !problem.repeats(which) && (backwards || problem.alignments()[which] < 16 || test(which, matrix))
            })
        })
    };
    let irregular = which_are(&|_, _| false);
    let k_stride = |which, matrix: Matrix| if which == 0 { matrix.col_stride } else { matrix.row_stride };
    let wanted = which_are(&|which, matrix| {
        wants_k_major(problem.format) && k_stride(which, matrix) != problem.dtype.bytes() as i64
    });
    let smaller = match wanted {
        [true, true, gate] if problem.m / 4 >= problem.n => [false, true, gate],
        [true, true, _] if problem.n / 4 >= problem.m => [true, false, false],
        // Kernels for tf32 can turn one operand round themselves.
        [true, true, gate] if problem.format == Format::Tf32 => [problem.m <= problem.n, problem.m > problem.n, gate],
        _ => [false; 3],
    };
    let (sets, has_k) = ([wanted, smaller, if irregular == wanted { [false; 3] } else { irregular }], problem.k > 0);
    sets.into_iter().filter(move |&set| has_k && set != [false; 3])
}

/// Places the copies of a `set` of operands for one size of panel. A copy keeps its operand's contiguous axis, unless
/// that has to be k, or groups cut k.
pub(super) fn lay_out(problem: &Problem, set: [bool; 3], panel: Extent) -> ([Option<Repack>; 3], Footprint) {
    let (element, operands, mut start) = (problem.dtype.bytes(), problem.window([0; 4], panel).operands(), 0);
    let repacks = std::array::from_fn(|which| {
        let (from, [rows, cols]) = operands[which].filter(|_| set[which])?;
        let row_major = match wants_k_major(problem.format) || (which == 0 && problem.groups.is_some()) {
            true => which == 0,
            false if problem.k_groups.is_some() => which != 0,
            false => rows == 1 || (cols > 1 && from.col_stride.unsigned_abs() <= from.row_stride.unsigned_abs()),
        };
        let (count, length) = if row_major { (rows, cols) } else { (cols, rows) };
        // A leading dimension of whole cache lines is read faster.
        let run_bytes = length as usize * element;
        let pitch = run_bytes.next_multiple_of(if run_bytes > 96 { 128 } else { 16 });
        let mut size = pitch.saturating_mul(count as usize);
        let batch_strides = std::array::from_fn(|axis| {
            let stride = if from.batch_strides[axis] == 0 { 0 } else { size };
            size = size.max(stride.saturating_mul(panel[axis] as usize));
            stride as i64
        });
        let to = Matrix { address: start as u64, batch_strides, row_stride: pitch as i64, col_stride: element as i64 };
        let bytes = size.min(usize::MAX / 8).next_multiple_of(256);
        start += bytes;
        Some(Repack { which, to: if row_major { to } else { to.transposed() }, bytes })
    });
    let [a, b, gate] = repacks.map(|repack| repack.map_or(0, |repack| repack.bytes));
    (repacks, Footprint { bytes: start, by_side: [a, b + gate] })
}

impl Repack {
    /// Where it goes, with the scratch memory at `scratch`.
    pub fn copy(&self, scratch: u64) -> Matrix {
        Matrix { address: scratch + self.to.address, ..self.to }
    }

    /// A `panel` that reads the copy.
    pub fn leaves(&self, panel: &Problem, scratch: u64) -> Problem {
        let copy = self.copy(scratch);
        match self.which {
            0 => Problem { a: copy, ..*panel },
            1 => Problem { b: copy, ..*panel },
            _ => Problem { gate: Some(copy), ..*panel },
        }
    }

    /// In all panels. Rows are the innermost loop, and a part is copied only when it differs from the one before.
    pub(super) fn seconds(&self, problem: &Problem, panel: Extent, machine: Machine) -> f64 {
        let (down, across) = (f64::from(problem.m.div_ceil(panel[2])), f64::from(problem.n.div_ceil(panel[3])));
        let panels_served = match self.which {
            0 if down > 1.0 => 1.0,
            0 => across,
            _ => down,
        };
        problem.window_count(panel) / panels_served * copy_seconds(self.bytes, machine)
    }
}

/// The time of a launch that copies so many `bytes`.
pub(crate) fn copy_seconds(bytes: usize, Machine { limits, costs }: Machine) -> f64 {
    let moving = 2.0 * bytes as f64 / (costs.steps.repack_efficiency * limits.memory_bytes_per_second);
    1e-6 * costs.steps.repack_launch + moving
}
