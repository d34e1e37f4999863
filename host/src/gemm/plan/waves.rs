//! What the portable families' models share: a CTA for each item, in waves, with split-K where that fills the GPU.
//!
//! Each model counts what its kernel does, such as instructions, cache lines and barriers, and prices that in clocks.

use super::choice::Choice;
use super::split;
use crate::costs::{Costs, Machine, Work};
use crate::gemm::problem::Problem;
use crate::limits::Limits;
use ferrogemm_kernels::abi::tree;

/// The warp instructions that an SM issues in a clock, one from each of its schedulers.
pub(super) const SCHEDULERS: f64 = 4.0;
pub(super) const CACHE_LINE_BYTES: f64 = 128.0;
pub(super) const SECTOR_BYTES: f64 = 32.0;

/// One kernel's CTAs, as the model sees them.
pub(super) struct Ctas {
    /// How many fit in an SM's registers.
    pub resident: u32,
    /// Starting an item and finishing it.
    pub item: Work,
    pub k_block: Work,
    /// How many adjacent bytes of the larger operand are read together.
    pub run_bytes: f64,
    /// By what share aligned runs that are short slow L2.
    pub l2_overhead: f64,
    /// How many warps hold a tile's sums, and the bytes of each thread's.
    pub finishing_warps: u32,
    pub thread_bytes: u32,
}

/// A maximum in which the lesser terms still count, as limits that are close all bite.
pub(super) fn blend<const N: usize>(limits: [f64; N]) -> f64 {
    limits.map(|limit| limit.powi(3)).iter().sum::<f64>().cbrt()
}

/// The instructions that the epilogue spends on each result, beyond storing it.
pub(super) fn epilogue_instructions(problem: &Problem, costs: &Costs) -> f64 {
    let terms = [problem.reads_out(), problem.bias.is_some(), problem.residual.is_some()];
    let activation = if problem.has_smooth_activation() { costs.waves.smooth_activation } else { 0.0 };
    activation + costs.waves.epilogue_term * terms.into_iter().filter(|&present| present).count() as f64
}

/// How much of k is in a k-block of `depth`, on average.
pub(super) fn mean_depth(problem: &Problem, depth: u32) -> f64 {
    f64::from(problem.k) / f64::from(problem.k.div_ceil(depth).max(1))
}

/// How many CTAs share an SM, if so many fit `in_registers`.
pub(super) fn resident(limits: &Limits, in_registers: u32, shared_bytes: u32) -> u32 {
    let each = (shared_bytes + limits.reserved_shared_bytes_per_block).max(1);
    in_registers.min(limits.shared_bytes_per_multiprocessor / each).min(limits.blocks_per_multiprocessor).max(1)
}

impl Ctas {
    /// Offers `whole`, and the useful ways to cut its last wave along k. An item of so many k-blocks needs
    /// `shared_bytes` of them.
    pub fn offer(
        &self,
        problem: &Problem,
        machine: Machine,
        whole: Choice,
        shared_bytes: impl Fn(u32) -> u32,
        offer: &mut dyn FnMut(Choice),
    ) {
        let (limits, k_blocks) = (machine.limits, problem.k.div_ceil(whole.tile[2]));
        let mut finish = |choice: Choice| {
            let longest = if choice.cut == whole.grid { k_blocks.div_ceil(choice.pieces) } else { k_blocks };
            let choice = Choice { shared_bytes: shared_bytes(longest), ..choice };
            if choice.shared_bytes <= limits.shared_bytes_per_block {
                offer(Choice { seconds: self.seconds(problem, machine, &choice), ..choice });
            }
        };
        finish(whole);

        let (sms, resident) = (limits.multiprocessors, resident(limits, self.resident, shared_bytes(k_blocks)));
        // A few tiles more than the SMs would give some SMs two. Hopper's costs have no timings of that cut.
        let (last_wave, surplus) = (whole.grid % (sms * resident), whole.grid % sms);
        for cut in [last_wave].into_iter().chain((limits.arch != 90 && surplus != last_wave).then_some(surplus)) {
            if cut == 0 || whole.grid > 4 * sms * resident {
                continue;
            }
            let mut last = 1;
            for ctas in [sms / 8, sms / 2, sms, sms * resident.min(2), sms * resident] {
                let pieces = (ctas / cut).min(k_blocks).min(split::most_pieces(problem));
                if pieces > last {
                    finish(whole.split(cut, pieces, self.finishing_warps, self.thread_bytes));
                    last = pieces;
                }
            }
        }
    }

    /// The clocks for which the caches or memory are busy, and whether the problem is too large to stay in L2.
    fn traffic(&self, problem: &Problem, machine: Machine, [rows, cols, _]: [u32; 3]) -> (f64, bool) {
        let (limits, costs) = (machine.limits, &machine.costs.waves);
        let (m, n, batch) = (f64::from(problem.m), f64::from(problem.n), problem.outputs() as f64);
        let k_bytes = f64::from(problem.k) * problem.dtype.bytes() as f64;
        let ([of_a, of_b, written], products) = (problem.bytes(), if problem.gate.is_some() { 2.0 } else { 1.0 });
        let read = of_a + of_b;
        let (across, down) = (f64::from(problem.n.div_ceil(cols)), f64::from(problem.m.div_ceil(rows)));
        // An unaligned run drags in parts of its neighbours.
        let unaligned = problem.alignments()[usize::from(problem.m <= problem.n)] < 16;
        let overhead =
            if unaligned { costs.l2_unaligned_run / self.run_bytes.max(SECTOR_BYTES) } else { self.l2_overhead };
        let loaded = k_bytes * batch * (m * across + n * down * products) * (1.0 + overhead);
        let l2 = (loaded / costs.l2_read + written / costs.l2_write) / f64::from(limits.multiprocessors);
        if read + written <= costs.l2_capacity * limits.l2_bytes as f64 {
            return (l2, false);
        }
        let is_short = self.run_bytes <= CACHE_LINE_BYTES;
        let waste = if is_short { costs.memory_short_run / self.run_bytes.max(SECTOR_BYTES / 2.0) } else { 0.0 };
        let seconds = (read * (1.0 + waste) + written) / (costs.memory_efficiency * limits.memory_bytes_per_second);
        (l2.max(seconds * limits.clock_hz), true)
    }

    pub fn seconds(&self, problem: &Problem, machine: Machine, choice: &Choice) -> f64 {
        let (limits, costs) = (machine.limits, &machine.costs.waves);
        let resident = f64::from(resident(limits, self.resident, choice.shared_bytes));
        let (traffic, from_memory) = self.traffic(problem, machine, choice.tile);
        let k_latency = self.k_block.latency.max(if from_memory { costs.memory_k_block } else { 0.0 });
        let on_sms = |items: u32, k_blocks: u32| {
            let (per_sm, k_blocks) = (f64::from(items.div_ceil(limits.multiprocessors)), f64::from(k_blocks));
            let (part, whole) = ((per_sm / resident).max(per_sm.min(1.0)), (per_sm / resident).ceil());
            let waves = part * (1.0 - costs.partial_wave) + whole * costs.partial_wave;
            blend([
                waves * (self.item.latency + k_blocks * k_latency),
                per_sm * (self.item.busy + k_blocks * self.k_block.busy),
            ])
        };
        let (k_blocks, pieces) = (problem.k.div_ceil(choice.tile[2]), choice.cut * choice.pieces);
        let work = on_sms(choice.grid - pieces, k_blocks) + on_sms(pieces, k_blocks.div_ceil(choice.pieces));
        let (levels, read) = choice.reduction(tree::fan_in(self.thread_bytes));
        let rounds = f64::from(read.div_ceil(tree::loaded_together(self.thread_bytes)));
        let moved = f64::from(choice.piece_bytes) * f64::from(read + levels);
        let reduction =
            costs.reduction * f64::from(levels) + costs.reduction_round * rounds + moved / costs.reduction_rate;
        let clocks = blend([work, traffic, costs.cta_start * f64::from(choice.grid)]);
        1e-6 * costs.launch + (clocks + reduction) / limits.clock_hz
    }
}
