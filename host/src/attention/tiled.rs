//! Plans and launches of the plain and the `mma.sync` kernels, which may cut the keys into pieces.

use super::plan::{self, LAUNCH_SECONDS, Plan};
use crate::Result;
use crate::call::{Call, Launch};
use crate::limits::Limits;
use ferrogemm_kernels::abi::Divisor;
use ferrogemm_kernels::abi::attention::Problem;
use ferrogemm_kernels::abi::attention::tiled::{
    GRAIN, MAX_CUT_SEQUENCES, MERGE, Params, VARIANTS, Variant, partial_bytes, plain_shared_bytes,
};
use ferrogemm_kernels::abi::gemm::Matrix;
use std::fmt;

/// The share of memory's nominal bandwidth that a stream of reads reaches.
const MEMORY_EFFICIENCY: f64 = 0.92;
/// Starting a block and storing its results.
const BLOCK_CLOCKS: f64 = 3000.0;
/// One piece's share of the time that the merge waits for L2.
const MERGE_CLOCKS_PER_PIECE: f64 = 50.0;
/// With lengths on the device, the longest sequence is taken to be this much longer than the mean.
const RAGGEDNESS: f64 = 4.0;

#[derive(Clone, Copy, Debug)]
pub(super) struct Setup {
    variant: &'static Variant,
    /// As in [`Params::shares`].
    shares: u32,
}

/// Offers each kernel that can do the problem: whole, and with the keys cut so as to fill the GPU.
pub(super) fn offer(problem: &Problem, limits: &Limits, scratch_limit: usize, offer: &mut dyn FnMut(Plan)) {
    let size = problem.head_size.max(problem.value_size).next_power_of_two().max(64);
    let suits =
        |variant: &&Variant| variant.dtype.is_none_or(|dtype| dtype == problem.dtype && variant.tile.width == size);
    for variant in VARIANTS.iter().filter(suits).filter(|variant| limits.runs(variant.kernel.arch)) {
        let mut offer = |setup: Setup| {
            offer(Plan {
                kernel: &variant.kernel,
                seconds: setup.seconds(problem, limits),
                setup: plan::Setup::Tiled(setup),
            })
        };
        let whole = Setup { variant, shares: 0 };
        offer(whole);

        let (grains, sequences) = (span(problem).div_ceil(GRAIN), problem.sequences);
        if grains < 2 || sequences > MAX_CUT_SEQUENCES {
            continue;
        }
        let wave = limits.multiprocessors * whole.resident(problem, limits);
        let mut last = 0;
        for blocks in [wave / 2, wave, 2 * wave] {
            let pieces = (blocks / whole.blocks(problem)).clamp(1, grains);
            let cut = Setup { variant, shares: pieces * sequences };
            let helps = pieces > 1 || has_lengths(problem) && sequences > 1 && whole.blocks(problem) <= 16 * wave;
            if pieces != last && helps && cut.scratch_bytes(problem) <= scratch_limit {
                offer(cut);
            }
            last = pieces;
        }
    }
}

fn has_lengths(problem: &Problem) -> bool {
    problem.lengths.address != 0
}

/// The most keys that a sequence's queries see between them.
fn span(problem: &Problem) -> u32 {
    problem.visible(0, problem.queries - 1, problem.keys).count()
}

/// Whether each row is `columns` adjacent 16-bit elements, in aligned runs of `bytes`.
fn is_aligned(matrix: &Matrix, columns: u32, bytes: i64) -> bool {
    let Matrix { address, batch_strides: [head, sequence], row_stride, col_stride } = *matrix;
    col_stride == 2 && (address as i64 | head | sequence | row_stride | (2 * i64::from(columns))) % bytes == 0
}

impl Setup {
    fn tiles(&self, problem: &Problem) -> u32 {
        problem.rows().div_ceil(self.variant.tile.rows)
    }

    /// Sequences of different lengths may each round their number of pieces up.
    fn slots(&self, problem: &Problem) -> u32 {
        match self.shares {
            0 => problem.sequences,
            shares => shares + if has_lengths(problem) { problem.sequences - 1 } else { 0 },
        }
    }

    fn blocks(&self, problem: &Problem) -> u32 {
        self.slots(problem) * problem.kv_heads.get() * self.tiles(problem)
    }

    fn shared_bytes(&self, problem: &Problem) -> u32 {
        match self.variant.dtype {
            None => plain_shared_bytes(problem.head_size, problem.value_size),
            Some(_) => self.variant.kernel.shared_bytes,
        }
    }

    fn scratch_bytes(&self, problem: &Problem) -> usize {
        let rows = self.slots(problem) as usize * (problem.heads() * problem.queries) as usize;
        rows * partial_bytes(problem.value_size) as usize
    }

    /// How many blocks share an SM.
    fn resident(&self, problem: &Problem, limits: &Limits) -> u32 {
        let taken = self.shared_bytes(problem) + limits.reserved_shared_bytes_per_block;
        (limits.shared_bytes_per_multiprocessor / taken).clamp(1, self.variant.resident)
    }

    /// What one step of keys costs a block, in clocks: on an SM of its own, and of an SM that is full.
    fn step_clocks(&self, problem: &Problem) -> [f64; 2] {
        let tile = self.variant.tile;
        match self.variant.dtype {
            None => [60.0, 16.0].map(|each| each * f64::from(32 + problem.head_size + problem.value_size)),
            Some(_) => {
                let products = f64::from(tile.rows * tile.keys * (tile.width + 32)) / 800.0;
                let copies = f64::from(tile.stage_bytes()) / 40.0;
                [1.6 * (products + copies), products + copies]
            }
        }
    }

    fn seconds(&self, problem: &Problem, limits: &Limits) -> f64 {
        let (tile, sequences, rows) = (self.variant.tile, f64::from(problem.sequences), problem.rows());
        let keys_of = |row: u32| {
            let token = |row: u32| row.min(rows - 1) / problem.group.get();
            f64::from(problem.visible(token(row), token(row + tile.rows - 1), problem.keys).count())
        };
        let last_tile = (self.tiles(problem) - 1) * tile.rows;
        let (most_keys, mean_keys) = (keys_of(0).max(keys_of(last_tile)), (keys_of(0) + keys_of(last_tile)) / 2.0);
        let fill = if has_lengths(problem) { 1.0 / RAGGEDNESS.min(sequences) } else { 1.0 };
        let pieces = (f64::from(self.shares) / sequences).max(1.0);
        let longest = if self.shares == 0 { most_keys } else { most_keys * fill / pieces };

        let (steps, [alone, shared]) = (|keys: f64| (keys / f64::from(tile.keys)).ceil(), self.step_clocks(problem));
        let heads = sequences * f64::from(problem.kv_heads.get());
        let blocks_per_sm =
            (heads * f64::from(self.tiles(problem)) * pieces / f64::from(limits.multiprocessors)).ceil();
        let busy = blocks_per_sm * (BLOCK_CLOCKS / 2.0 + steps(mean_keys * fill / pieces) * shared);
        let clocks = busy.max(BLOCK_CLOCKS + steps(longest) * alone);
        let key_bytes = f64::from(problem.head_size + problem.value_size) * problem.dtype.bytes() as f64;
        let memory = heads * f64::from(span(problem)) * fill * key_bytes / limits.memory_bytes_per_second;
        let kernel = (clocks / limits.clock_hz).hypot(memory / MEMORY_EFFICIENCY);
        if self.shares == 0 {
            return LAUNCH_SECONDS + kernel;
        }
        let merge_clocks = MERGE_CLOCKS_PER_PIECE * pieces + 3.0 * heads * f64::from(rows);
        let partials = self.scratch_bytes(problem) as f64 / limits.memory_bytes_per_second;
        2.0 * LAUNCH_SECONDS + kernel + merge_clocks / limits.clock_hz + 2.0 * partials
    }

    pub fn launch(&self, call: &mut Call, problem: &Problem) -> Result<()> {
        let Problem { q, k, v, out, head_size, value_size, .. } = problem;
        let rows = [(q, head_size, 16), (k, head_size, 16), (v, value_size, 16), (out, value_size, 4)];
        let params = Params {
            problem: *problem,
            tiles: Divisor::new(self.tiles(problem)),
            shares: self.shares,
            partials: if self.shares == 0 { 0 } else { call.scratch(self.scratch_bytes(problem))? },
            aligned: rows.map(|(matrix, &columns, bytes)| is_aligned(matrix, columns, bytes)),
        };
        let launch = Launch { shared_bytes: self.shared_bytes(problem), ..Launch::new([self.blocks(problem), 1, 1]) };
        call.launch(&self.variant.kernel, launch, &params)?;
        if self.shares != 0 {
            call.launch(&MERGE, Launch::new([problem.sequences * problem.heads() * problem.queries, 1, 1]), &params)?;
        }
        Ok(())
    }
}

impl fmt::Display for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.shares {
            0 => write!(f, "whole"),
            shares => write!(f, "in {shares} shares"),
        }
    }
}
