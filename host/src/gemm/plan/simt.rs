//! The choices of the CUDA-core family, which takes every problem in floats of 16 bits or more.

use super::choice::{Choice, Extra};
use super::split;
use super::waves::{Ctas, SCHEDULERS, epilogue_instructions};
use crate::costs::{Machine, Work};
use crate::gemm::problem::Problem;
use crate::limits::Limits;
use ferrogemm_kernels::abi::simt::{VARIANTS, Variant};

/// The thread instructions that an SM issues in a clock.
const ISSUED: f64 = 32.0 * SCHEDULERS;

pub(super) fn choices(problem: &Problem, machine: Machine, offer: &mut dyn FnMut(Choice)) {
    if !problem.suits_cuda_cores() {
        return;
    }
    let suits = |Variant { dtype, tile, .. }: &&Variant| {
        let sums_suit = if tile.promotes { problem.may_split } else { !split::needs_short_sums(problem) };
        *dtype == problem.dtype && tile.gated == problem.gate.is_some() && sums_suit
    };
    for variant in VARIANTS.iter().filter(suits) {
        let tile = variant.tile;
        if let Some(whole) = Choice::new(&variant.kernel, problem, [tile.rows, tile.cols, tile.depth]) {
            let whole = whole.with(Extra::Simt(variant));
            ctas(problem, machine, variant).offer(problem, machine, whole, |_| whole.shared_bytes, offer);
        }
    }
}

/// How many multiply-adds an SM does in a clock, as the CUDA programming guide gives it.
fn lanes(limits: &Limits, sum_bytes: u32) -> f64 {
    match (sum_bytes, limits.arch) {
        (4, ..=80) | (8, 90 | 100) => 64.0,
        (4, _) => 128.0,
        (_, 80) => 32.0,
        _ => 2.0,
    }
}

pub(super) fn ctas(problem: &Problem, machine: Machine, variant: &Variant) -> Ctas {
    let (costs, tile, [a, b, _]) = (&machine.costs.simt, variant.tile, problem.alignments());
    let (threads, sums, depth) = (f64::from(tile.threads()), tile.sums() as f64, f64::from(tile.depth));
    let run = 16 / tile.sum_bytes;

    // One thread's k-block, in the time of an instruction each.
    let loading = |width: u32, size: u32, alignment: u32| {
        let vectors = alignment >= run * problem.dtype.bytes() as u32 && size >= width;
        f64::from(width) * depth / threads * if vectors { costs.vector_load } else { costs.scalar_load }
    };
    let loads = loading(tile.rows, problem.m, a) + f64::from(tile.products()) * loading(tile.cols, problem.n, b);
    let reads = costs.shared_read * depth * f64::from((tile.thread_rows + tile.products() * tile.thread_cols) / run);
    let instructions = sums * depth * ISSUED / lanes(machine.limits, tile.sum_bytes) + reads + loads;

    let storing = match (problem.out.has_contiguous_rows(), problem.out.run(problem.n) >= run) {
        (true, true) => costs.store_vector,
        (true, false) => costs.store_scalar,
        (false, _) => costs.store_strided,
    };
    let finishing = sums * (storing + epilogue_instructions(problem, machine.costs));
    Ctas {
        resident: variant.resident,
        item: Work {
            latency: costs.tile_latency
                + costs.epilogue_latency * finishing
                + costs.term_latency * f64::from(problem.matrix_terms() * tile.thread_rows),
            busy: threads * (costs.tile + finishing) / ISSUED,
        },
        k_block: Work {
            latency: costs.k_block_latency + costs.instruction_latency * instructions,
            busy: threads * instructions / ISSUED,
        },
        run_bytes: f64::INFINITY,
        l2_overhead: 0.0,
        finishing_warps: tile.threads() / 32,
        thread_bytes: tile.sums() as u32 * tile.sum_bytes,
    }
}
