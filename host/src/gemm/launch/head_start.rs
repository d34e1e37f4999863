//! Which cache lines a kernel prefetches while it sets itself up.

use crate::gemm::plan::Choice;
use crate::gemm::plan::hopper::Tensor;
use crate::gemm::problem::Problem;
use crate::limits::Limits;
use ferrogemm_kernels::abi::hopper::HeadStart;
use ferrogemm_kernels::abi::{Divisor, SWIZZLE_BYTES, gemv};

/// How long memory is kept busy. The first copies would queue behind any more.
const SECONDS: f64 = 0.6e-6;
/// The same for a matrix-vector kernel, which in a decoder starts while a small kernel runs.
const VECTOR_SECONDS: f64 = 1.5e-6;
/// A narrow operand needs no more than it takes to start the ring.
const MOST_K_BLOCKS: u32 = 8;

/// The first k-blocks that the first `tiles` of the schedule read of the larger operand, which is the likelier to be cold.
pub(super) fn lines(problem: &Problem, limits: &Limits, choice: &Choice, tiles: u32) -> HeadStart {
    let [rows, cols, depth] = choice.tile;
    let (band, across) = (choice.band_rows.min(problem.m.div_ceil(rows)), problem.n.div_ceil(cols));
    let slices = if choice.cut == choice.tiles { choice.pieces } else { 1 };
    let columns = (tiles / slices).div_ceil(band).max(1);
    let gate = problem.gate.map(|gate| Tensor::of_b(problem, gate));
    let (operand, extent) = match problem.m > problem.n && gate.is_none() {
        true => (Tensor::of_a(problem), problem.m.min(columns.div_ceil(across) * band * rows)),
        false => (Tensor::of_b(problem, problem.b), problem.n.min(columns.min(across) * cols)),
    };
    let pitch = operand.pitch as u64;
    let k_block_bytes = f64::from(extent * slices * SWIZZLE_BYTES) * if gate.is_some() { 2.0 } else { 1.0 };
    let k_blocks = (SECONDS * limits.memory_bytes_per_second / k_block_bytes).round() as u32;
    let k_blocks = k_blocks.min(problem.k / depth / slices).min(MOST_K_BLOCKS);
    let (row_lines, rows, k_block_stride) = match operand.transposed {
        true => (extent.div_ceil(depth), k_blocks * depth, u64::from(depth) * pitch),
        false => (k_blocks, extent, SWIZZLE_BYTES.into()),
    };
    // Which matrices of a batch come first is not worth working out, and only the device knows where groups lie.
    let is_simple = problem.batch() == 1 && gate.is_none_or(|gate| gate.pitch == operand.pitch);
    HeadStart {
        address: operand.address,
        pitch,
        k_block_stride,
        to_gate: gate.map_or(0, |gate| gate.address.wrapping_sub(operand.address)),
        lines: if is_simple { row_lines * rows * slices } else { 0 },
        row_lines: Divisor::new(row_lines.max(1)),
        rows: Divisor::new(rows.max(1)),
    }
}

/// How many CTAs of a matrix-vector product prefetch, and the logarithm of the lines that they take of each row of A.
/// A small matrix is likely to be in L2 already.
pub(super) fn rows(problem: &Problem, limits: &Limits, choice: &Choice, variant: &gemv::Variant) -> (u32, u32) {
    let ctas = choice.grid.min(limits.multiprocessors * variant.resident);
    let lines = VECTOR_SECONDS * limits.memory_bytes_per_second / f64::from(ctas * choice.tile[0] * SWIZZLE_BYTES);
    let is_large = problem.bytes()[0] >= limits.l2_bytes as f64 / 2.0;
    if is_large && lines >= 1.0 && problem.a.col_stride == 2 { (ctas, (lines as u32).ilog2()) } else { (0, 0) }
}
