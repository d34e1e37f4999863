//! What the portable families' models share: a block for each item, in waves, with k cut where that fills the GPU.
//!
//! Each model counts what its kernel does: instructions, lines of memory, barriers. What those cost, in clocks, was
//! fitted to an H100's times on a few hundred random shapes, as `gemm-demo bench --variants` prints them.

use super::choice::Choice;
use super::pairs;
use crate::gemm::problem::Problem;
use crate::limits::Limits;
use ferrogemm_kernels::abi::gemm::Activation;

/// From the end of one kernel to the start of the next one's work.
const LAUNCH_SECONDS: f64 = 0.63e-6;
/// The GPU starts one block at a time.
const CLOCKS_PER_BLOCK: f64 = 2.2;
/// What L2 reads and writes in a clock, for each SM.
const L2_BYTES_PER_CLOCK: [f64; 2] = [22.2, 8.8];
/// The share of memory's nominal bandwidth that these kernels reach.
const MEMORY_EFFICIENCY: f64 = 0.88;
/// A k-block that comes from memory, not L2, takes at least this long even with others in flight.
const MEMORY_CLOCKS: f64 = 420.0;

/// What some work costs a block, in clocks.
#[derive(Clone, Copy)]
pub(super) struct Cost {
    /// How long it takes on an SM that has nothing else to do.
    pub latency: f64,
    /// How long it occupies the SM's busiest unit, and so delays the other blocks there.
    pub busy: f64,
}

/// One kernel's blocks, as the model sees them.
pub(super) struct Blocks {
    /// How many fit in an SM's registers.
    pub resident: u32,
    /// Starting an item and finishing it.
    pub item: Cost,
    pub k_block: Cost,
    /// How many adjacent bytes of the larger operand are read together.
    pub run_bytes: f64,
    /// By what share aligned runs that are short slow L2.
    pub l2_overhead: f64,
    /// How many warps hold a tile's sums, and the bytes of each thread's.
    pub finishing_warps: u32,
    pub thread_bytes: u32,
}

/// A maximum in which the lesser terms still count, as limits that are close all bite.
fn blend<const N: usize>(limits: [f64; N]) -> f64 {
    limits.map(|limit| limit.powi(3)).iter().sum::<f64>().cbrt()
}

/// The instructions that the epilogue spends on each result, beyond storing it.
pub(super) fn epilogue_instructions(problem: &Problem) -> f64 {
    let terms = [problem.reads_out(), problem.bias.is_some(), problem.residual.is_some()];
    let activation = if matches!(problem.activation, Activation::Identity | Activation::Relu) { 0.0 } else { 12.0 };
    activation + 4.0 * terms.into_iter().filter(|&present| present).count() as f64
}

/// How much of k is in a k-block of `depth`, on average.
pub(super) fn mean_depth(problem: &Problem, depth: u32) -> f64 {
    f64::from(problem.k) / f64::from(problem.k.div_ceil(depth).max(1))
}

impl Blocks {
    /// Offers `whole`, and the useful ways to cut its last wave along k. An item of so many k-blocks needs
    /// `shared_bytes` of them.
    pub fn offer(
        &self,
        problem: &Problem,
        limits: &Limits,
        whole: Choice,
        shared_bytes: impl Fn(u32) -> u32,
        offer: &mut dyn FnMut(Choice),
    ) {
        let k_blocks = problem.k.div_ceil(whole.tile[2]);
        let mut finish = |choice: Choice| {
            let longest = if choice.cut == whole.grid { k_blocks.div_ceil(choice.pieces) } else { k_blocks };
            let choice = Choice { shared_bytes: shared_bytes(longest), ..choice };
            if choice.shared_bytes <= limits.shared_bytes_per_block {
                offer(Choice {
                    seconds: LAUNCH_SECONDS + self.clocks(problem, limits, &choice) / limits.clock_hz,
                    ..choice
                });
            }
        };
        finish(whole);

        let (sms, resident) = (limits.multiprocessors, self.resident(limits, shared_bytes(k_blocks)));
        let cut = whole.grid % (sms * resident);
        if cut == 0 || whole.grid > 4 * sms * resident {
            return;
        }
        let mut last = 1;
        for blocks in [sms / 8, sms / 2, sms, sms * resident.min(2), sms * resident] {
            let pieces = (blocks / cut).min(k_blocks).min(pairs::most_pieces(problem));
            if pieces > last {
                finish(whole.split(cut, pieces, self.finishing_warps, self.thread_bytes));
                last = pieces;
            }
        }
    }

    /// How many blocks share an SM.
    fn resident(&self, limits: &Limits, shared_bytes: u32) -> u32 {
        let each = (shared_bytes + limits.reserved_shared_bytes_per_block).max(1);
        self.resident.min(limits.shared_bytes_per_multiprocessor / each).min(limits.blocks_per_multiprocessor).max(1)
    }

    /// The clocks for which the caches or memory are busy, and whether the problem is too large to stay in L2.
    fn traffic(&self, problem: &Problem, limits: &Limits, [rows, cols, _]: [u32; 3]) -> (f64, bool) {
        let (m, n, batch) = (f64::from(problem.m), f64::from(problem.n), problem.outputs() as f64);
        let line = f64::from(problem.k) * problem.dtype.bytes() as f64;
        let ([of_a, of_b, written], products) = (problem.bytes(), if problem.gate.is_some() { 2.0 } else { 1.0 });
        let read = of_a + of_b;
        let (across, down) = (f64::from(problem.n.div_ceil(cols)), f64::from(problem.m.div_ceil(rows)));
        // An unaligned run drags in parts of its neighbours.
        let unaligned = problem.alignments()[usize::from(problem.m <= problem.n)] < 16;
        let overhead = if unaligned { 74.0 / self.run_bytes.max(32.0) } else { self.l2_overhead };
        let loaded = line * batch * (m * across + n * down * products) * (1.0 + overhead);
        let l2 = (loaded / L2_BYTES_PER_CLOCK[0] + written / L2_BYTES_PER_CLOCK[1]) / f64::from(limits.multiprocessors);
        if read + written <= 0.7 * limits.l2_bytes as f64 {
            return (l2, false);
        }
        let waste = if self.run_bytes <= 128.0 { 7.0 / self.run_bytes.max(16.0) } else { 0.0 };
        let seconds = (read * (1.0 + waste) + written) / (MEMORY_EFFICIENCY * limits.memory_bytes_per_second);
        (l2.max(seconds * limits.clock_hz), true)
    }

    fn clocks(&self, problem: &Problem, limits: &Limits, choice: &Choice) -> f64 {
        let resident = f64::from(self.resident(limits, choice.shared_bytes));
        let (traffic, from_memory) = self.traffic(problem, limits, choice.tile);
        let k_latency = self.k_block.latency.max(if from_memory { MEMORY_CLOCKS } else { 0.0 });
        let on_sms = |items: u32, k_blocks: u32| {
            let (per_sm, k_blocks) = (f64::from(items.div_ceil(limits.multiprocessors)), f64::from(k_blocks));
            // Blocks drift out of step, so a part of a wave costs less than a whole one.
            let waves = ((per_sm / resident).max(per_sm.min(1.0)) + (per_sm / resident).ceil()) / 2.0;
            blend([
                waves * (self.item.latency + k_blocks * k_latency),
                per_sm * (self.item.busy + k_blocks * self.k_block.busy),
            ])
        };
        let (k_blocks, pieces) = (problem.k.div_ceil(choice.tile[2]), choice.cut * choice.pieces);
        let work = on_sms(choice.grid - pieces, k_blocks) + on_sms(pieces, k_blocks.div_ceil(choice.pieces));
        // Storing the sums, taking a turn, then reading them back, 128 bytes a thread at a time or a whole piece.
        let reads = f64::from(choice.pieces.div_ceil((128 / self.thread_bytes).clamp(1, 8)));
        let moved = f64::from(choice.piece_bytes) * f64::from(choice.pieces + 1);
        let join = if choice.cut > 0 { 1670.0 + 420.0 * reads + moved / 110.0 } else { 0.0 };
        blend([work, traffic, CLOCKS_PER_BLOCK * f64::from(choice.grid)]) + join
    }
}
