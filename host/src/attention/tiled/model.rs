//! How long a launch takes: the longer of what the SMs and memory need. The clocks were fitted on an H100 and an H200.

use super::{Setup, alignments, has_lengths, heads, span};
use crate::attention::plan::LAUNCH_SECONDS;
use crate::limits::Limits;
use ferrogemm_kernels::abi::attention::Problem;
use ferrogemm_kernels::abi::attention::tiled::{GRAIN, grains};

/// The share of memory's nominal bandwidth that a stream of reads reaches.
const MEMORY_EFFICIENCY: f64 = 0.94;
/// What the merge spends on each piece of a row, and on starting each row's block.
const MERGE_CLOCKS: [f64; 2] = [40.0, 3.0];
/// With lengths on the device, the longest sequence is taken to be this much longer than the mean.
const RAGGEDNESS: f64 = 2.0;

/// What some work costs a block, in clocks.
struct Cost {
    /// How long it takes on an SM that has nothing else to do.
    latency: f64,
    /// How long it delays the other blocks of a full SM.
    busy: f64,
}

/// Starting a tile and storing its results.
const TILE: Cost = Cost { latency: 5000.0, busy: 2500.0 };

/// How much of the room for keys is taken to be in use.
fn fill(problem: &Problem) -> f64 {
    if has_lengths(problem) && problem.sequences > 1 { 1.0 / RAGGEDNESS } else { 1.0 }
}

impl Setup {
    pub(super) fn seconds(&self, problem: &Problem, limits: &Limits) -> f64 {
        let (block, blocks) = (self.block(problem), f64::from(self.blocks(problem)));
        let per_sm = blocks / f64::from(limits.multiprocessors);
        let on_sms = (per_sm.ceil() * block.busy).max(block.latency) / limits.clock_hz;

        let key_bytes = f64::from(problem.head_size + problem.value_size) * problem.dtype.bytes() as f64;
        let bytes = f64::from(heads(problem)) * f64::from(span(problem)) * fill(problem) * key_bytes;
        let reading = bytes / (MEMORY_EFFICIENCY * limits.memory_bytes_per_second);
        // A last wave of few blocks leaves memory idle.
        let waves = (per_sm / f64::from(self.resident(problem, limits))).max(1.0);
        let last_wave = if waves.fract() > 0.0 { block.latency / limits.clock_hz } else { 0.0 };
        let in_memory = reading.max(reading / waves * waves.floor() + last_wave);

        LAUNCH_SECONDS + on_sms.max(in_memory) + 0.1 * on_sms.min(in_memory) + self.merge_seconds(problem, limits)
    }

    /// The latency of the longest block, and how busy the mean one keeps its SM.
    fn block(&self, problem: &Problem) -> Cost {
        let (tile, step) = (self.variant.tile, self.step(problem));
        let (most_keys, mean_keys) = match self.shares {
            None => {
                let token = |row: u32| row.min(problem.rows() - 1) / problem.group.get();
                let keys =
                    |row| f64::from(problem.visible(token(row), token(row + tile.rows - 1), problem.keys).count());
                let (first, last) = (keys(0), keys((self.tiles(problem) - 1) * tile.rows));
                (first.max(last), fill(problem) * (first + last) / 2.0)
            }
            Some(shares) => {
                let heads = f64::from(heads(problem)) / f64::from(shares);
                let grains = (fill(problem) * heads * f64::from(grains(problem, problem.keys))).ceil();
                (grains * f64::from(GRAIN), grains * f64::from(GRAIN))
            }
        };
        let steps = |keys: f64| (keys / f64::from(tile.keys)).ceil();
        Cost { latency: TILE.latency + steps(most_keys) * step.latency, busy: TILE.busy + steps(mean_keys) * step.busy }
    }

    /// One step of keys.
    fn step(&self, problem: &Problem) -> Cost {
        let tile = self.variant.tile;
        if self.variant.dtype.is_none() {
            let columns = f64::from(32 + problem.head_size + problem.value_size);
            return Cost { latency: 60.0 * columns, busy: 25.0 * columns };
        }
        let products = f64::from(tile.rows * tile.keys * (tile.width + 48)) / 580.0;
        let bytes_per_clock = if alignments(problem)[1..3] == [true; 2] { 24.0 } else { 1.2 };
        let copies = f64::from(tile.stage_bytes()) / bytes_per_clock;
        Cost { latency: 2.0 * products + 1.5 * copies, busy: products + copies }
    }

    fn merge_seconds(&self, problem: &Problem, limits: &Limits) -> f64 {
        let Some(shares) = self.shares else { return 0.0 };
        let heads = f64::from(heads(problem));
        let clocks = MERGE_CLOCKS[0] * f64::from(shares) / heads + MERGE_CLOCKS[1] * heads * f64::from(problem.rows());
        LAUNCH_SECONDS + clocks / limits.clock_hz + self.scratch_bytes(problem) as f64 / limits.memory_bytes_per_second
    }
}
