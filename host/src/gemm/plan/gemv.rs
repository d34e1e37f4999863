//! The choices of the matrix-vector family: which kernel, and how its threads are spread over rows and k.

use super::choice::{Choice, Extra, tiles};
use super::waves::{CACHE_LINE_BYTES, Ctas, SCHEDULERS, mean_depth};
use crate::costs::{Machine, Work};
use crate::gemm::problem::Problem;
use crate::limits::Limits;
use ferrogemm_kernels::abi::gemv::{THREADS, VARIANTS, Variant};

/// With more columns than this, A is read too many times.
const MOST_COLS: u32 = 16;

fn takes(problem: &Problem) -> bool {
    let is_one_product = problem.gate.is_none() && problem.groups.is_none() && problem.k_groups.is_none();
    problem.n <= MOST_COLS && is_one_product && problem.suits_cuda_cores() && problem.fallback_flag == 0
}

/// If this is one large matrix with contiguous rows times a vector, as in decoding: the matrix's size, against L2's.
fn streamed(problem: &Problem, limits: &Limits) -> Option<f64> {
    let is_k_major = [problem.a.col_stride, problem.b.row_stride] == [2; 2] && problem.alignments()[..2] == [16; 2];
    let is_vector = takes(problem) && problem.n == 1 && problem.outputs() == 1 && problem.format.bytes() == 2;
    Some(problem.bytes()[0] / limits.l2_bytes as f64).filter(|&size| is_vector && is_k_major && size > 0.5)
}

/// Whether a Hopper kernel is not worth weighing for a [streamed](streamed) matrix.
///
/// The models differ there by less than their errors, and small CTAs, which start as others end, read memory 4 to 13%
/// faster. Persistent CTAs win only where L2 can keep the matrix, and its tiles fill the GPU without being cut.
pub(super) fn outruns(problem: &Problem, limits: &Limits, hopper: &Choice) -> bool {
    let fills = problem.n == 1 && hopper.cut == 0 && 8 * hopper.grid >= 7 * limits.multiprocessors;
    let size = streamed(problem, limits).or_else(|| streamed(&problem.transposed().filter(|it| it.n == 1)?, limits));
    size.is_some_and(|size| size > 1.0 || !fills)
}

pub(super) fn choices(problem: &Problem, machine: Machine, offer: &mut dyn FnMut(Choice)) {
    if !takes(problem) {
        return;
    }
    let suits = |variant: &&Variant| variant.dtype == problem.dtype && (variant.tile.cols == 1 || problem.n > 1);
    for variant in VARIANTS.iter().filter(suits) {
        let tile = variant.tile;
        // Memory is fastest when each CTA reads long runs of few rows.
        let is_long = streamed(problem, machine.limits).is_some() && problem.k >= tile.depth(0);
        let most = if is_long && tile.k_major { 1 } else { tile.max_spread() };
        // A tile twice as high as the matrix, or more, only leaves threads idle.
        for spread in (0..=most).filter(|&spread| spread == 0 || tile.rows(spread - 1) < problem.m) {
            if let Some(whole) = Choice::new(&variant.kernel, problem, tile_of(variant, spread)) {
                let (whole, shared_bytes) = (whole.with(Extra::Gemv(variant, spread)), |_| tile.shared_bytes(spread));
                ctas(problem, machine, variant, spread).offer(problem, machine, whole, shared_bytes, offer);
            }
        }
    }
}

fn tile_of(Variant { tile, .. }: &Variant, spread: u32) -> [u32; 3] {
    [tile.rows(spread), tile.cols, tile.depth(spread)]
}

/// CTAs that start early take whichever places are free, so with a part of a wave some SMs get more than their share.
fn crowding(problem: &Problem, machine: Machine, variant: &Variant, spread: u32) -> f64 {
    let (ctas, sms) = (tiles(problem, tile_of(variant, spread)) as u32, machine.limits.multiprocessors);
    match (sms + 1..=sms * (variant.resident - 1)).contains(&ctas) {
        true => f64::from(variant.resident) / f64::from(ctas.div_ceil(sms)),
        false => 1.0,
    }
}

pub(super) fn ctas(problem: &Problem, machine: Machine, variant: &Variant, spread: u32) -> Ctas {
    let costs = &machine.costs.gemv;
    let (tile, [a, b, _], turns) = (variant.tile, problem.alignments(), THREADS >> spread);
    let (element, cols) = (i64::from(tile.element_bytes), f64::from(tile.cols));
    let b_k_major = problem.b.row_stride == element;
    // The axis of A along which a warp's lanes lie: its stride and size, and how many lanes it has.
    let (stride, size, lanes, aligned) = match tile.k_major {
        true => (problem.a.col_stride, problem.k, turns.min(32), b == 16 && b_k_major),
        false => (problem.a.row_stride, problem.m, 1 << spread, problem.m.is_multiple_of(tile.run())),
    };
    let vectors = stride == element && a == 16 && aligned;

    // Without vectors a thread takes its part of a k-block in several batches, and waits for each.
    let (rows, depth) = (tile.rows(spread).min(problem.m), mean_depth(problem, tile.depth(spread)));
    let batch = if vectors { tile.thread_depth() } else { tile.element_batch() };
    let batches = (depth / f64::from(turns * batch)).ceil();
    let per_element = match vectors {
        true => costs.vector_element + costs.vector_column * cols,
        false => costs.scalar_element + costs.scalar_column * cols,
    };
    let instructions = batches * f64::from(batch * tile.thread_rows()) * per_element;

    // L1 serves a load one cache line at a time, so what counts is how many adjacent elements a warp asks for.
    let side_by_side = lanes * if vectors { tile.run() } else { 1 };
    let adjacent = f64::from(if stride == element { side_by_side.min(size).max(1) } else { 1 });
    let of_a = f64::from(rows) * depth * (costs.l1_request_a / adjacent).max(element as f64 / costs.l1_rate);
    let (adjacent, readers) = match tile.k_major {
        true => (side_by_side, rows.div_ceil(tile.thread_rows() * 32 / lanes)),
        false => (32 / lanes, 1),
    };
    let cache_lines =
        (problem.b.row_stride.unsigned_abs() as f64 / CACHE_LINE_BYTES).clamp(1.0 / f64::from(adjacent), 1.0);
    let loading = of_a + costs.l1_request_b * f64::from(tile.cols.min(problem.n) * readers) * depth * cache_lines;

    let warps = f64::from(THREADS / 32);
    let shuffles = tile.sums() as f64 * f64::from(if tile.k_major { lanes.ilog2() } else { 5 - spread });
    let run = if tile.k_major { turns * batch } else { tile.rows(spread) };
    Ctas {
        resident: variant.resident,
        item: Work {
            latency: costs.tile_latency + costs.shuffle_latency * shuffles,
            busy: warps * (costs.tile_busy + costs.shuffle_busy * shuffles),
        },
        k_block: Work {
            latency: costs.batch_latency * batches
                + costs.instruction_latency * instructions
                + costs.l1_latency * loading,
            busy: loading.max(warps * instructions / SCHEDULERS) * crowding(problem, machine, variant, spread),
        },
        run_bytes: f64::from(run * tile.element_bytes),
        l2_overhead: costs.l2_run / f64::from(run * tile.element_bytes),
        finishing_warps: tile.rows(spread).div_ceil(32),
        thread_bytes: 4 * tile.element_bytes.max(4),
    }
}
