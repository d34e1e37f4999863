//! The choices of the `mma.sync` family.

use super::choice::Choice;
use super::waves::{Blocks, Cost, epilogue_instructions, mean_depth};
use crate::gemm::problem::{Problem, alignment};
use crate::limits::Limits;
use ferrogemm_kernels::abi::Arch;
use ferrogemm_kernels::abi::gemm::Matrix;
use ferrogemm_kernels::abi::mma::{Tile, VARIANTS, Variant};

pub(super) fn choices(problem: &Problem, limits: &Limits, offer: &mut dyn FnMut(Choice)) {
    if !limits.runs(Arch::Sm80) || problem.k == 0 || problem.groups.is_some() {
        return;
    }
    let alignments = problem.alignments();
    let along_k = |matrix: Matrix| matrix.row_stride == 2;
    let regular = alignments == [16; 3] && problem.gate.is_none_or(|gate| along_k(gate) == along_k(problem.b));
    let suits = |Variant { dtype, tile, .. }: &&Variant| {
        *dtype == problem.dtype && tile.gated == problem.gate.is_some() && (regular || !tile.is_large())
    };
    for variant in VARIANTS.iter().filter(suits) {
        let tile = variant.tile;
        if let Some(whole) = Choice::new(&variant.kernel, problem, [tile.rows, tile.cols, tile.depth]) {
            let shared_bytes = |k_blocks| tile.shared_bytes(alignments, k_blocks);
            blocks(problem, limits, variant).offer(problem, limits, whole, shared_bytes, offer);
        }
    }
}

/// How many multiply-adds an SM does in a clock through `mma.sync`.
fn tensor_rate(limits: &Limits) -> f64 {
    if matches!(limits.arch, 80 | 90 | 100) { 1050.0 } else { 512.0 }
}

/// What one k-block of one operand costs.
struct Loading {
    /// Of the path from L2 to shared memory.
    clocks: f64,
    /// Of one thread.
    instructions: f64,
    /// The wait while unaligned lines are moved into place.
    latency: f64,
    line_bytes: f64,
}

impl Loading {
    /// For a `matrix` of `size` rows by k, of which a tile takes `width`.
    fn new(problem: &Problem, tile: Tile, matrix: Matrix, width: u32, size: u32) -> Self {
        let (inside, k) = (f64::from(width.min(size)), mean_depth(problem, tile.depth));
        let (lines, line_bytes) = if matrix.col_stride == 2 { (inside, 2.0 * k) } else { (k, 2.0 * inside) };
        let chunks = f64::from(width * tile.depth / 8);
        let (clocks, per_chunk, latency) = match alignment(&matrix, problem.dtype) {
            0 => (inside * k, 60.0, 600.0 * chunks / f64::from(tile.threads())),
            16 => (lines * (line_bytes / 100.0).max(1.2), 6.0, 0.0),
            _ => (lines * (line_bytes / 100.0 + 2.0) + 0.5 * chunks, 40.0, 125.0),
        };
        let line_bytes = if lines > 1.0 { line_bytes } else { f64::INFINITY };
        Self { clocks, instructions: chunks * per_chunk / f64::from(tile.threads()), latency, line_bytes }
    }
}

fn blocks(problem: &Problem, limits: &Limits, variant: &Variant) -> Blocks {
    let (tile, out) = (variant.tile, problem.out);
    let ([warp_rows, warp_cols, _], products) = (tile.per_warp(), f64::from(tile.products()));
    let (warps, depth) = (f64::from(tile.threads() / 32), f64::from(tile.depth));
    let a = Loading::new(problem, tile, problem.a, tile.rows, problem.m);
    let b = Loading::new(problem, tile, problem.b.transposed(), tile.cols, problem.n);

    let instructions = 35.0 + a.instructions + products * b.instructions;
    let math = f64::from(tile.rows * tile.cols) * depth * products / tensor_rate(limits);
    let squares = (f64::from(warp_rows) + products * f64::from(warp_cols)) * depth / 256.0;
    let reads = 6.3 * squares * f64::from(tile.warps[0] * tile.warps[1]);
    let busy = math.max(a.clocks + products * b.clocks + reads).max(instructions * warps / 4.0);
    // A warp has one of an SM's four tensor cores. The loops of a large tile that is full hide most other waits.
    let steady = tile.is_large() && problem.m >= tile.rows && problem.n >= tile.cols;
    let alone = math * (4.0 / warps).max(1.0) * if steady { 0.8 } else { 1.1 };

    let results = tile.rows * tile.cols / (32 * tile.finishing_warps());
    let storing = match (out.has_contiguous_rows(), out.run(problem.n)) {
        _ if tile.warps[2] > 1 => 3.5,
        (false, _) => 73.0,
        (true, 1) => 11.4,
        (true, 8) if problem.is_plain() => 5.0,
        (true, _) => 9.6,
    };
    let finishing = f64::from(results) * (storing + epilogue_instructions(problem));
    Blocks {
        resident: variant.resident,
        item: Cost {
            latency: 1250.0 + 0.25 * finishing + 0.012 * f64::from(tile.rows * tile.cols),
            busy: warps * (146.0 + 0.41 * finishing),
        },
        k_block: Cost { latency: 87.0 + 1.75 * instructions + alone + a.latency + products * b.latency, busy },
        run_bytes: if problem.m > problem.n { a.line_bytes } else { b.line_bytes },
        l2_overhead: 0.0,
        finishing_warps: tile.finishing_warps(),
        thread_bytes: 4 * results * tile.products(),
    }
}
