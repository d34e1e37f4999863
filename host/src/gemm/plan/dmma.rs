//! The choices of the family that multiplies f32 and f64 on Hopper's f64 tensor cores.

use super::choice::{Choice, Extra};
use super::hopper::Tensor;
use super::levels::Levels;
use super::split;
use super::waves::{CACHE_LINE_BYTES, SCHEDULERS, blend, mean_depth, resident};
use crate::costs::{Machine, Work};
use crate::gemm::problem::Problem;
use crate::limits::Limits;
use ferrogemm_kernels::abi::dmma::{TMA_VARIANTS, Tile, VARIANTS, Variant};
use ferrogemm_kernels::abi::{Arch, DType, Matrix, tree};

/// With more tiles for each SM than this, an uneven share no longer matters.
const MOST_EVENED_TILES: u32 = 64;

pub(super) fn choices(problem: &Problem, machine: Machine, offer: &mut dyn FnMut(Choice)) {
    let has_tensor_cores = machine.limits.runs(Arch::Sm90a) && (machine.limits.fast_f64 || problem.dtype == DType::F64);
    let is_simple = problem.gate.is_none() && problem.fallback_flag == 0 && problem.k > 0;
    if !has_tensor_cores || !is_simple || !problem.suits_cuda_cores() {
        return;
    }
    for variant in VARIANTS.iter().filter(|variant| variant.dtype == problem.dtype) {
        with_tile(problem, machine, variant, Extra::Dmma(variant), offer);
    }
    if problem.groups.is_none() && tensors(problem).iter().all(Tensor::can_be_mapped) {
        for variant in TMA_VARIANTS.iter().filter(|variant| variant.dtype == problem.dtype) {
            with_tile(problem, machine, variant, Extra::DmmaWithTma(variant), offer);
        }
    }
}

/// Whether a kernel can read these complex operands where they lie.
pub(super) fn reads_complex(problem: &Problem, limits: &Limits) -> bool {
    let is_mapped = tensors(problem).iter().all(Tensor::can_be_mapped);
    limits.runs(Arch::Sm90a) && problem.dtype == DType::F64 && problem.k > 0 && is_mapped
}

pub(super) fn complex_choices(problem: &Problem, machine: Machine, offer: &mut dyn FnMut(Choice)) {
    // It takes as long as on real operands that are K-major.
    let rows = |matrix| Matrix { row_stride: 8 * i64::from(problem.k), col_stride: 8, ..matrix };
    let real = Problem { a: rows(problem.a), b: rows(problem.b).transposed(), ..*problem };
    for variant in
        TMA_VARIANTS.iter().filter(|variant| variant.tile.takes_complex() && reads_complex(problem, machine.limits))
    {
        with_tile(&real, machine, variant, Extra::DmmaWithTma(variant), offer);
    }
}

/// A and B, as the TMA sees them. The parts of a complex number are neighbours along the contiguous axis.
pub(crate) fn tensors(problem: &Problem) -> [Tensor; 2] {
    let Problem { m, n, k, a, b, .. } = *problem;
    if problem.complex.is_none() {
        return [Tensor::of_a(problem), Tensor::of_b(problem, b)];
    }
    [(a, a.row_stride, m), (b.transposed(), 2 * b.col_stride, n / 2)].map(|(matrix, row_stride, m)| {
        Tensor::of_a(&match matrix.col_stride {
            8 => Problem { a: Matrix { row_stride, ..matrix }, m, ..*problem },
            half => {
                let a = Matrix { row_stride: row_stride / 2, col_stride: 2 * half, ..matrix };
                Problem { a, m: 2 * m, k: k / 2, ..*problem }
            }
        })
    })
}

/// Offers the ways to cut k for one kernel.
fn with_tile<P>(
    problem: &Problem,
    machine: Machine,
    variant: &'static Variant<P>,
    extra: Extra,
    offer: &mut dyn FnMut(Choice),
) {
    let (tile, resident) = (variant.tile, variant.resident);
    let Some(whole) = Choice::new(&variant.kernel, problem, [tile.rows, tile.cols, tile.depth]) else { return };
    // If B stays in L2 anyway, low bands let CTAs that run together write long rows, which memory takes faster.
    let is_low = problem.out.has_contiguous_rows() && problem.bytes()[1] < machine.limits.l2_bytes as f64 / 8.0;
    let whole = Choice { band_rows: if is_low { 4 } else { whole.band_rows }, ..whole };
    let (model, k_blocks) = (Model::new(problem, machine, tile, resident), problem.k.div_ceil(tile.depth));
    for (cut, pieces) in [(0, 1)].into_iter().chain(cuts(problem, machine, &whole, resident)) {
        let choice = whole.split(cut, pieces, tile.threads() / 32, tile.thread_bytes()).with(extra);
        let longest = if cut == whole.tiles { k_blocks.div_ceil(pieces) } else { k_blocks };
        let choice = Choice { shared_bytes: tile.shared_bytes(longest), ..choice };
        offer(Choice { seconds: model.seconds(&choice), ..choice });
    }
}

/// The useful ways to cut along k the tiles that are left once every SM has as many as the others: how many those are,
/// and into how many pieces.
fn cuts(problem: &Problem, machine: Machine, whole: &Choice<()>, resident: u32) -> impl Iterator<Item = (u32, u32)> {
    let sms = machine.limits.multiprocessors;
    let most = problem.k.div_ceil(whole.tile[2]).min(split::most_pieces(problem));
    let (cut, mut last) = (if whole.tiles / sms < MOST_EVENED_TILES { whole.tiles % sms } else { 0 }, 1);
    let ctas = [sms / 8, sms / 2].into_iter().chain((1..=resident.max(4)).map(move |each| each * sms));
    let pieces = ctas.filter_map(move |ctas| Some(ctas.checked_div(cut)?.min(most)));
    pieces
        .filter(move |&pieces| pieces > 1 && std::mem::replace(&mut last, pieces) < pieces)
        .map(move |pieces| (cut, pieces))
}

/// What one k-block of one operand costs.
struct Loading {
    /// Of the path from L2 to shared memory.
    clocks: f64,
    /// That a thread issues, or the TMA's producer.
    copies: f64,
    /// Of a contiguous run of the operand.
    run_bytes: f64,
    /// How many CTAs ask L2 for each of its rows.
    readers: f64,
}

impl Loading {
    /// Of `a` or `b`, by `which`.
    fn new(problem: &Problem, machine: Machine, tile: Tile, which: usize) -> Self {
        let (costs, alignment) = (&machine.costs.dmma, problem.alignments()[which]);
        let (matrix, width, size) =
            if which == 0 { (problem.a, tile.rows, problem.m) } else { (problem.b.transposed(), tile.cols, problem.n) };
        let (inside, k) = (f64::from(width.min(size)), mean_depth(problem, tile.depth));
        let k_major = matrix.col_stride == tile.element_bytes.into();
        let (runs, length, leading_dimension) = match alignment {
            0 => (inside * k, 1.0, i64::MAX),
            _ if k_major => (inside, k, matrix.row_stride),
            _ => (k, inside, matrix.col_stride),
        };
        let bytes = length * f64::from(tile.element_bytes);
        let run_bytes =
            if runs > 1.0 && leading_dimension.unsigned_abs() as f64 > bytes { bytes } else { f64::INFINITY };
        let others = if which == 0 { problem.n.div_ceil(tile.cols) } else { problem.m.div_ceil(tile.rows) };
        let readers = f64::from(others) * (problem.batch() / problem.copies_of(&matrix)) as f64;
        if tile.tma {
            let each_row = match leading_dimension.trailing_zeros() {
                7.. => costs.tma_row,
                5.. => costs.tma_row_32,
                _ => costs.tma_row_16,
            };
            let copies = if k_major { 1.0 } else { f64::from(width / tile.depth) };
            return Self { clocks: f64::from(width) * each_row, copies, run_bytes, readers };
        }
        let (copy_bytes, each_copy, each_run) = match alignment {
            16 => (16, costs.vector_copy, costs.aligned_row),
            _ => (tile.element_bytes, costs.element_copy, costs.unaligned_row),
        };
        let copies = f64::from(width * tile.depth * tile.element_bytes / copy_bytes);
        let clocks = copies / 32.0 * each_copy + runs * each_run * (bytes / CACHE_LINE_BYTES).max(1.0);
        let is_cached = alignment < 16 || tile.keeps_in_l1(width, &matrix, [size, problem.k]);
        let (copies, readers) = ((copies / f64::from(tile.threads())).max(1.0), if is_cached { 0.0 } else { readers });
        Self { clocks, copies, run_bytes, readers }
    }
}

/// One kernel's CTAs on one problem, however k is cut.
pub(super) struct Model<'a> {
    problem: &'a Problem,
    machine: Machine<'a>,
    tile: Tile,
    most_resident: u32,
    levels: Levels,
    item: Work,
    k_block: Work,
    /// In how many parts a thread finishes its results.
    parts: f64,
    /// How many CTAs ask L2 for the same row, at most.
    readers: f64,
}

impl<'a> Model<'a> {
    pub fn new(problem: &'a Problem, machine: Machine<'a>, tile: Tile, most_resident: u32) -> Self {
        let (costs, Problem { m, n, k, .. }, out) = (&machine.costs.dmma, *problem, problem.out.matrix);
        let [a, b] = [0, 1].map(|which| Loading::new(problem, machine, tile, which));
        let (warps, element) = (f64::from(tile.threads() / 32), i64::from(tile.element_bytes));
        let strips = f64::from(m) * f64::from(n.div_ceil(tile.cols)) + f64::from(n) * f64::from(m.div_ceil(tile.rows));
        let moved = [strips * f64::from(k) * element as f64 * problem.outputs() as f64, problem.bytes()[2]];
        let levels = Levels::new(problem, machine, moved, if m > n { a.run_bytes } else { b.run_bytes });
        let from_memory = levels.misses * costs.refill_from_memory;

        // Without the TMA the last k-block stops at the end of k.
        let steps = k.next_multiple_of(if tile.tma { tile.depth } else { tile.stride() });
        let depth = f64::from(steps) / f64::from(k.div_ceil(tile.depth));
        let math = f64::from(tile.rows * tile.cols) * depth / costs.rate;
        let factors = f64::from(tile.per_warp()[0] + tile.per_warp()[1]) * depth / f64::from(32 * tile.warps[2]);
        let copies = a.copies + b.copies;
        let instructions = match tile.tma {
            true => costs.tma_k_block + factors * costs.tma_factor,
            false => {
                costs.k_block
                    + costs.copy * copies
                    + factors * if element == 4 { costs.factor_f32 } else { costs.factor_f64 }
            }
        };
        let (issuing, waiting) = (instructions * warps / SCHEDULERS, costs.instruction_latency * instructions);
        let alone = match tile.tma {
            true => (waiting + math * if warps > SCHEDULERS { 1.0 } else { costs.tma_lone_math })
                .max(costs.tma_box * copies),
            false => costs.k_block_latency + waiting + costs.lone_math * math,
        };
        let k_block = Work {
            latency: alone.max((costs.refill + from_memory) / f64::from(tile.stages - 1)),
            busy: blend([
                math + costs.issue_delay * issuing,
                a.clocks + b.clocks + warps * factors * costs.read,
                issuing,
            ]),
        };

        // Staged rows that lie outside the output are skipped.
        let (side, size) = if out.row_stride == element { (tile.cols, n) } else { (tile.rows, m) };
        let results = (f64::from(tile.results()) * f64::from(size.min(side)) / f64::from(side)).max(tile.part() as f64);
        let storing =
            if out.col_stride == element || out.row_stride == element { costs.store } else { costs.store_strided };
        let activation = if problem.has_smooth_activation() { machine.costs.waves.smooth_activation } else { 0.0 };
        let terms = costs.term * f64::from(problem.matrix_terms() + u32::from(problem.bias.is_some()));
        let finishing = costs.staged_sum * tile.sums() as f64 + results * (storing + terms + activation);
        let starting = if tile.tma { costs.tma_tile_latency } else { costs.tile_latency };
        let item = Work {
            latency: starting + from_memory + costs.epilogue_latency * finishing,
            busy: warps * (costs.tile + finishing) / SCHEDULERS,
        };
        let (parts, readers) = (results / tile.part() as f64, a.readers.max(b.readers));
        Self { problem, machine, tile, most_resident, levels, item, k_block, parts, readers }
    }

    pub fn seconds(&self, choice: &Choice) -> f64 {
        let (Self { tile, item, k_block, levels, .. }, limits, costs) =
            (self, self.machine.limits, &self.machine.costs.dmma);
        let (pieces, k_blocks) = (choice.cut * choice.pieces, self.problem.k.div_ceil(tile.depth));
        // Of the busiest SM.
        let [items, whole, cut] =
            [choice.grid, choice.grid - pieces, pieces].map(|ctas| f64::from(ctas.div_ceil(limits.multiprocessors)));
        let [k_blocks, of_piece] = [k_blocks, k_blocks.div_ceil(choice.pieces)].map(f64::from);
        let all_blocks = whole * k_blocks + (items - whole).max(cut.min(1.0)) * of_piece;
        let together = items.min(resident(limits, self.most_resident, choice.shared_bytes).into());
        let waves = (items / together).ceil();
        let longest = item.latency + if whole > 0.0 { k_blocks } else { of_piece } * k_block.latency;
        let latency = longest.max(waves * (item.latency + all_blocks / items * k_block.latency));
        // The CTAs of an SM are in step, so none fills the others' waits between tiles.
        let busy = items * item.busy + all_blocks * k_block.busy + waves * item.latency;
        let queueing = costs.queueing * (1.0 - 1.0 / together) * latency.min(busy).powi(2) / latency.max(busy);
        let storing = costs.exposed_store * self.problem.bytes()[2] / f64::from(limits.multiprocessors) / together;
        let work = latency.max(busy) + queueing + storing;

        let (climbs, read) = choice.reduction(tree::fan_in(tile.thread_bytes()).or(Some(tree::LEAST_FAN_IN)));
        let rounds =
            f64::from(climbs) + f64::from(read * tile.part() as u32 * tile.element_bytes) / costs.reduction_bytes;
        let reduction = costs.reduction * f64::from(climbs)
            + costs.reduction_round * self.parts * rounds
            + cut * f64::from(choice.piece_bytes) / costs.reduction_rate;
        let clocks = blend([
            work,
            levels.l2,
            levels.memory,
            costs.shared_line * self.readers,
            costs.cta_start * f64::from(choice.grid),
        ]);
        1e-6 * self.machine.costs.waves.launch + (clocks + reduction) / limits.clock_hz
    }
}
