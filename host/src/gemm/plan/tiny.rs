//! The choices of the family in which threads work by themselves: how many rows each has, and how many lanes share k.

use super::choice::{Choice, Extra};
use super::levels::Levels;
use super::waves::{CACHE_LINE_BYTES, SCHEDULERS, SECTOR_BYTES, blend};
use crate::costs::Machine;
use crate::gemm::problem::Problem;
use ferrogemm_kernels::abi::tiny::{THREADS, VARIANTS, Variant};

/// If all three sides are longer than this, tiles in shared memory always win.
const LONGEST_SIDE: u32 = 32;

pub(super) fn choices(problem: &Problem, machine: Machine, offer: &mut dyn FnMut(Choice)) {
    let Problem { m, n, k, a, b, .. } = *problem;
    let is_simple = problem.gate.is_none() && problem.groups.is_none() && problem.fallback_flag == 0;
    if !is_simple
        || !problem.suits_cuda_cores()
        || m.min(n).min(k) > LONGEST_SIDE
        || super::split::needs_short_sums(problem)
    {
        return;
    }
    // The kernel steps by 32-bit strides.
    let fits = |stride: i64, spread: u32| (0..1 << (32 - spread)).contains(&stride);
    let suits = |&spread: &u32| {
        1 << spread <= k.max(1) && fits(a.row_stride | b.col_stride, 0) && fits(a.col_stride | b.row_stride, spread)
    };
    for variant in VARIANTS.iter().filter(|variant| variant.dtype == problem.dtype) {
        let Some(whole) = Choice::new(&variant.kernel, problem, [variant.tile.rows, 1, k.max(1)]) else { continue };
        for spread in (0..=5).take_while(suits) {
            let choice =
                Choice { grid: whole.tiles.div_ceil(THREADS >> spread), ..whole }.with(Extra::Tiny(variant, spread));
            offer(Choice { seconds: seconds(problem, machine, &choice, variant, spread), ..choice });
        }
    }
}

/// Elements along one direction: how many, and the bytes from each to the next.
type Axis = (f64, i64);

/// How many aligned `blocks` of bytes a grid of elements touches, on average.
fn touched<const N: usize>(mut axes: [Axis; N], element: f64, block: f64) -> f64 {
    axes.sort_unstable_by_key(|&(_, stride)| stride.unsigned_abs());
    let (mut span, mut runs) = (element, 1.0);
    for (count, stride) in axes.map(|(count, stride)| (count, stride.unsigned_abs() as f64)) {
        if stride <= span.max(block) { span += (count - 1.0) * stride } else { runs *= count }
    }
    runs * (1.0 + (span - element) / block)
}

/// How many columns, tiles down a matrix, and matrices so many neighbouring `tiles` cover.
fn covered(problem: &Problem, down: u32, mut tiles: f64) -> [f64; 3] {
    [problem.n.into(), down.into(), problem.batch() as f64].map(|size: f64| {
        let count = tiles.min(size);
        tiles /= count;
        count
    })
}

pub(super) fn seconds(problem: &Problem, machine: Machine, choice: &Choice, variant: &Variant, spread: u32) -> f64 {
    let (limits, costs, tile) = (machine.limits, &machine.costs.tiny, variant.tile);
    let (Problem { a, b, .. }, out, k) = (problem, problem.out.matrix, f64::from(problem.k.max(1)));
    let (element, result) = (problem.dtype.bytes() as f64, problem.out.dtype.bytes() as f64);
    let (lanes, rows, down) = (f64::from(1 << spread), f64::from(tile.rows), problem.m.div_ceil(tile.rows));
    let rounds = f64::from(problem.k.div_ceil(tile.depth << spread));

    // L1 serves a warp's access one cache line at a time.
    let [cols, below, matrices] = covered(problem, down, 32.0 / lanes);
    let lines = |axes| touched::<3>(axes, element, CACHE_LINE_BYTES);
    let of_a = lines([(lanes, a.col_stride), (below, a.row_stride), (matrices, a.batch_strides[0])]);
    let of_b = lines([(lanes, b.row_stride), (cols, b.col_stride), (matrices, b.batch_strides[0])]);
    let stored = [(cols, out.col_stride), (below, out.row_stride), (matrices, out.batch_strides[0])];
    let stores = f64::from(problem.m) / f64::from(down);
    let sectors = stores * touched(stored, result, SECTOR_BYTES);
    let storing = sectors * costs.store_sector + stores * touched(stored, result, CACHE_LINE_BYTES) * costs.store_line;
    let in_l1 = k / lanes * (rows * of_a + of_b) * costs.load_line + storing;

    let step = costs.step + rows * if element == 2.0 { costs.narrow_product } else { costs.product };
    let activation = if problem.has_smooth_activation() { machine.costs.waves.smooth_activation } else { 0.0 };
    let terms = costs.term * f64::from(problem.matrix_terms() + u32::from(problem.bias.is_some()));
    let finishing = costs.result + terms + activation + costs.shuffle * f64::from(spread);
    let instructions = costs.tile + rounds * (costs.round + f64::from(tile.depth) * step) + rows * finishing;
    let latency = costs.tile_latency + costs.instruction_latency * instructions + costs.l1_latency * in_l1;

    // A CTA fetches each of its sectors once.
    let [cols, below, matrices] = covered(problem, down, f64::from(THREADS) / lanes);
    let spaced = (stores, a.row_stride * i64::from(down));
    let fetched =
        touched(
            [(k, a.col_stride), (below, a.row_stride), spaced, (matrices, a.batch_strides[0])],
            element,
            SECTOR_BYTES,
        ) + touched([(k, b.row_stride), (cols, b.col_stride), (matrices, b.batch_strides[0])], element, SECTOR_BYTES);
    let (grid, warps) = (f64::from(choice.grid), f64::from(THREADS / 32));
    let moved = [costs.fetched * fetched, costs.written * warps * sectors].map(|sectors| grid * sectors * SECTOR_BYTES);
    let levels = Levels::new(problem, machine, moved, f64::INFINITY);

    let per_sm = f64::from(choice.grid.div_ceil(limits.multiprocessors));
    let waiting = latency + rounds * (costs.l2_latency + levels.misses * costs.memory_latency);
    let clocks = blend([
        (per_sm / (f64::from(variant.resident) * costs.occupancy)).max(1.0) * waiting,
        per_sm * warps * instructions / SCHEDULERS,
        per_sm * warps * in_l1,
        levels.l2,
        levels.memory,
        costs.cta_start * grid,
    ]);
    1e-6 * machine.costs.waves.launch + clocks / limits.clock_hz
}
