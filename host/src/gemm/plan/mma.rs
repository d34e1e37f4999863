//! The choices of the `mma.sync` family.

use super::choice::{Choice, Extra};
use super::waves::{Ctas, SCHEDULERS, epilogue_instructions, mean_depth};
use crate::costs::{Machine, Work};
use crate::gemm::problem::Problem;
use ferrogemm_kernels::abi::Matrix;
use ferrogemm_kernels::abi::gemm::Format;
use ferrogemm_kernels::abi::mma::{Tile, VARIANTS, Variant};

/// The share of their rate that wider tensor cores reach with Turing's instruction, which has half the k.
const SHORT_STEP_SHARE: f64 = 0.7;
/// The clocks of a k-block's loads that show when, for want of `cp.async`, they run only one k-block ahead.
const SHALLOW_RING_CLOCKS: f64 = 400.0;

pub(super) fn choices(problem: &Problem, machine: Machine, offer: &mut dyn FnMut(Choice)) {
    // With no k there is only an epilogue to run, and CUDA-core kernels have those of the wider types.
    if problem.k == 0 && problem.format.bytes() > 1 {
        return;
    }
    let alignments = problem.alignments();
    let k_major = |matrix: Matrix| matrix.row_stride == i64::from(problem.format.bytes());
    let suits = |Variant { kernel, tile, .. }: &&Variant| {
        let regular = copy_alignments(problem, tile) == [16; 2]
            && problem.gate.is_none_or(|gate| alignments[2] == 16 && k_major(gate) == k_major(problem.b));
        let multiplies = tile.format == problem.format && tile.gated == problem.gate.is_some();
        multiplies && machine.limits.runs(kernel.arch) && (regular || !tile.is_large())
    };
    for variant in VARIANTS.iter().filter(suits) {
        let tile = variant.tile;
        if let Some(whole) = Choice::new(&variant.kernel, problem, [tile.rows, tile.cols, tile.depth]) {
            let whole = whole.with(Extra::Mma(variant));
            let shared_bytes = |k_blocks| tile.shared_bytes(alignments, k_blocks);
            ctas(problem, machine, variant).offer(problem, machine, whole, shared_bytes, offer);
        }
    }
}

/// The alignments of `a` and `b` as far as a tile can use them: 0 for one that it loads an element at a time.
fn copy_alignments(problem: &Problem, tile: &Tile) -> [u32; 2] {
    let [a, b, _] = problem.alignments();
    let k_major = [problem.a.col_stride, problem.b.row_stride] == [i64::from(tile.element_bytes()); 2];
    if (tile.is_only_k_major() && !k_major) || (!tile.sm80 && a.min(b) < 16) { [0; 2] } else { [a, b] }
}

/// How many multiply-adds an SM does in a clock through `mma.sync`.
fn tensor_rate(machine: Machine, variant: &Variant) -> f64 {
    let (arch, costs) = (machine.limits.arch, &machine.costs.mma);
    let for_data_centres = matches!(arch, 80 | 90 | 100);
    let of_f16 = costs.f16_data_centre * machine.limits.tensor_share();
    match variant.tile.format {
        Format::F16 if for_data_centres && !variant.tile.sm80 => of_f16 * SHORT_STEP_SHARE,
        Format::F16 | Format::Bf16 => of_f16,
        Format::F64 if for_data_centres => costs.f64_data_centre,
        Format::F64 => costs.f64_consumer,
        Format::Split => of_f16 / costs.split_effort,
        Format::Tf32 => of_f16 / costs.tf32_effort,
        Format::Fp8 if for_data_centres => of_f16 / costs.widened_fp8_effort,
        Format::Int8 if machine.limits.slow_f32_sums => 2.0 * of_f16 / costs.eight_bit_effort,
        Format::Fp8 | Format::Int8 => of_f16 / costs.eight_bit_effort,
        Format::F32 => unreachable!("tensor cores do not multiply plain f32"),
    }
}

/// What one k-block of one operand costs.
struct Loading {
    /// Of the path from L2 to shared memory.
    clocks: f64,
    /// Of one thread.
    instructions: f64,
    /// The wait while unaligned runs are moved into place.
    latency: f64,
    /// Of a contiguous run of the operand.
    run_bytes: f64,
}

impl Loading {
    /// Of `a` or `b`, by `which`.
    fn new(problem: &Problem, machine: Machine, tile: Tile, which: usize) -> Self {
        let (costs, alignment) = (&machine.costs.mma, copy_alignments(problem, &tile)[which]);
        let (matrix, width, size) =
            if which == 0 { (problem.a, tile.rows, problem.m) } else { (problem.b.transposed(), tile.cols, problem.n) };
        let (inside, k) = (f64::from(width.min(size)), mean_depth(problem, tile.depth));
        let (element, k_major) = (f64::from(tile.element_bytes()), matrix.col_stride == tile.element_bytes().into());
        let (runs, run_bytes) = if k_major { (inside, element * k) } else { (k, element * inside) };
        let chunks = f64::from(width * tile.depth) * element / 16.0;
        let (clocks, per_chunk, latency) = match alignment {
            0 => (
                inside * k * costs.scalar_load_busy,
                costs.scalar_loads / element,
                costs.scalar_chunk_latency * chunks / f64::from(tile.threads()),
            ),
            16 => (runs * (run_bytes / costs.copy_rate).max(costs.aligned_row), costs.aligned_chunk, 0.0),
            _ => (
                runs * (run_bytes / costs.copy_rate + costs.unaligned_row) + costs.unaligned_chunk_busy * chunks,
                costs.unaligned_chunk,
                costs.unaligned_latency,
            ),
        };
        let run_bytes = if runs > 1.0 { run_bytes } else { f64::INFINITY };
        Self { clocks, instructions: chunks * per_chunk / f64::from(tile.threads()), latency, run_bytes }
    }
}

pub(super) fn ctas(problem: &Problem, machine: Machine, variant: &Variant) -> Ctas {
    let (costs, tile, out) = (&machine.costs.mma, variant.tile, problem.out);
    let ([warp_rows, warp_cols, _], products) = (tile.per_warp(), f64::from(tile.products()));
    let (warps, depth) = (f64::from(tile.threads() / 32), f64::from(tile.depth));
    let [a, b] = [0, 1].map(|which| Loading::new(problem, machine, tile, which));

    let instructions = costs.k_block + a.instructions + products * b.instructions;
    let math = f64::from(tile.rows * tile.cols) * depth * products / tensor_rate(machine, variant);
    let squares =
        (f64::from(warp_rows) + products * f64::from(warp_cols)) * depth * f64::from(tile.element_bytes()) / 512.0;
    let reads = costs.fragment_read * squares * f64::from(tile.warps[0] * tile.warps[1]);
    let busy = math.max(a.clocks + products * b.clocks + reads).max(instructions * warps / SCHEDULERS);
    // A warp has one of an SM's four tensor cores. The loops of a large tile that is full hide most other waits.
    let steady = tile.is_large() && problem.m >= tile.rows && problem.n >= tile.cols;
    let alone = math * (SCHEDULERS / warps).max(1.0) * if steady { costs.steady_math } else { costs.unsteady_math };

    let results = tile.rows * tile.cols / (32 * tile.finishing_warps());
    let storing = match (out.has_contiguous_rows(), out.run(problem.n)) {
        _ if tile.warps[2] > 1 => costs.store_reduced,
        (false, _) => costs.store_strided,
        _ if tile.element_bytes() != 2 => costs.store_other_format,
        (true, 1) => costs.store_scalar,
        (true, 8) if problem.is_plain() => costs.store_plain,
        (true, _) => costs.store_vector,
    };
    let finishing = f64::from(results) * (storing + epilogue_instructions(problem, machine.costs));
    Ctas {
        resident: variant.resident,
        item: Work {
            latency: costs.tile_latency
                + costs.epilogue_latency * finishing
                + costs.result_latency * f64::from(tile.rows * tile.cols)
                + costs.term_latency * f64::from(problem.matrix_terms() * results.max(8)),
            busy: warps * (costs.tile_busy + costs.epilogue_busy * finishing),
        },
        k_block: Work {
            latency: costs.k_block_latency
                + costs.instruction_latency * instructions
                + alone
                + if tile.sm80 { 0.0 } else { SHALLOW_RING_CLOCKS }
                + a.latency
                + products * b.latency,
            busy,
        },
        run_bytes: if problem.m > problem.n { a.run_bytes } else { b.run_bytes },
        l2_overhead: 0.0,
        finishing_warps: tile.finishing_warps() * tile.reductions(),
        thread_bytes: tile.element_bytes().max(4) * results * tile.products() / tile.reductions(),
    }
}
