//! How long a launch takes: the longer of what the SMs and memory need.

use super::{Setup, alignments, has_lengths, heads, span};
use crate::attention::plan::evened;
use crate::costs::{Costs, Machine, Work};
use ferrogemm_kernels::abi::attention::Problem;
use ferrogemm_kernels::abi::attention::tiled::{GRAIN, grains};
use ferrogemm_kernels::abi::{Arch, DType};

/// How much longer a step takes with Turing's instructions: each product has half the k, and copies pass registers.
const TURING_EFFORT: f64 = 2.0;

/// How much of the room for keys is taken to be in use.
fn fill(problem: &Problem, costs: &Costs) -> f64 {
    if has_lengths(problem) && problem.sequences > 1 { costs.tiled_attention.ragged_fill } else { 1.0 }
}

impl Setup {
    pub fn seconds(&self, problem: &Problem, machine: Machine) -> f64 {
        let (problem, limits, costs) = (&evened(problem), machine.limits, &machine.costs.tiled_attention);
        let (cta, ctas) = (self.cta(problem, machine), f64::from(self.ctas(problem)));
        let per_sm = ctas / f64::from(limits.multiprocessors);
        let on_sms = (per_sm.ceil() * cta.busy).max(cta.latency) / limits.clock_hz;

        let key_bytes = f64::from(problem.head_size + problem.value_size) * problem.dtype.bytes() as f64;
        let bytes = f64::from(heads(problem)) * f64::from(span(problem)) * fill(problem, machine.costs) * key_bytes;
        let reading = bytes / (costs.memory_efficiency * limits.memory_bytes_per_second);
        // A last wave of few CTAs leaves memory idle.
        let waves = (per_sm / f64::from(self.resident(problem, limits))).max(1.0);
        let last_wave = if waves.fract() > 0.0 { cta.latency / limits.clock_hz } else { 0.0 };
        let in_memory = reading.max(reading / waves * waves.floor() + last_wave);

        let exposed = costs.exposed * on_sms.min(in_memory);
        1e-6 * costs.launch + on_sms.max(in_memory) + exposed + self.merge_seconds(problem, machine)
    }

    /// The latency of the longest CTA, and how busy the mean one keeps its SM.
    fn cta(&self, problem: &Problem, machine: Machine) -> Work {
        let (costs, resident) = (machine.costs, f64::from(self.resident(problem, machine.limits)));
        let (tile, step, fill) = (self.variant.tile, self.step(problem, machine), fill(problem, costs));
        let (most_keys, mean_keys) = match self.splits {
            None => {
                let token = |row: u32| row.min(problem.rows() - 1) / problem.group.get();
                let keys =
                    |row| f64::from(problem.visible(token(row), token(row + tile.rows - 1), problem.keys).count());
                let (first, last) = (keys(0), keys((self.tiles(problem) - 1) * tile.rows));
                (first.max(last), fill * (first + last) / 2.0)
            }
            Some(_) if self.splits_per_head > 1 => {
                let keys = f64::from(span(problem)) / f64::from(self.splits_per_head);
                (keys, fill * keys)
            }
            Some(splits) => {
                let heads = f64::from(heads(problem)) / f64::from(splits);
                let grains = (fill * heads * f64::from(grains(problem, problem.keys))).ceil();
                (grains * f64::from(GRAIN), grains * f64::from(GRAIN))
            }
        };
        let steps = |keys: f64| (keys / f64::from(tile.keys)).ceil();
        let (latency, rows) = (costs.tiled_attention.tile_latency, f64::from(tile.rows));
        let busy = (costs.tiled_attention.row_busy * rows).max(latency / resident);
        Work { latency: latency + steps(most_keys) * step.latency, busy: busy + steps(mean_keys) * step.busy }
    }

    /// One step of keys.
    fn step(&self, problem: &Problem, machine: Machine) -> Work {
        let (tile, costs) = (self.variant.tile, &machine.costs.tiled_attention);
        if self.variant.dtype.is_none() {
            let columns = costs.plain_softmax_columns + f64::from(problem.head_size + problem.value_size);
            return Work { latency: costs.plain_column_latency * columns, busy: costs.plain_column_busy * columns };
        }
        // f32 takes three products at half the rate, but skips the columns that heads do not have.
        let columns = match problem.dtype {
            DType::F32 => 3 * (problem.head_size.next_multiple_of(32) + problem.value_size.next_multiple_of(32)),
            _ => tile.width,
        };
        let columns = f64::from(columns) / machine.limits.tensor_share() + costs.mma_softmax_columns;
        let products = f64::from(tile.rows * tile.keys) * columns / costs.mma_rate;
        let is_aligned = alignments(problem)[1..3] == [true; 2];
        let bytes_per_clock = if is_aligned { costs.aligned_copy_rate } else { costs.unaligned_copy_rate };
        let copies = f64::from(tile.stage_bytes()) / bytes_per_clock;
        let effort = if self.variant.kernel.arch == Arch::Sm75 { TURING_EFFORT } else { 1.0 };
        // A ring that fills shared memory hides its own latency, so one such CTA is enough for an SM.
        let slowdowns = if tile.holds_queries() { [1.0; 2] } else { [costs.mma_latency, costs.copy_latency] };
        let latency = slowdowns[0] * products + slowdowns[1] * copies;
        Work { latency: effort * latency, busy: effort * (products + copies) }
    }

    fn merge_seconds(&self, problem: &Problem, machine: Machine) -> f64 {
        let Some(splits) = self.splits else { return 0.0 };
        let (limits, costs) = (machine.limits, &machine.costs.tiled_attention);
        let heads = f64::from(heads(problem));
        let clocks =
            costs.merge_piece * f64::from(splits) / heads + costs.merge_row * heads * f64::from(problem.rows());
        let reading = self.scratch_bytes(problem) as f64 / limits.memory_bytes_per_second;
        1e-6 * costs.merge_launch + clocks / limits.clock_hz + reading
    }
}
