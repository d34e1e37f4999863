//! Plans and launches of the plain and the `mma.sync` kernels, which may cut the keys into pieces.

use super::plan::{self, LAUNCH_SECONDS, Plan};
use crate::Result;
use crate::call::{Call, Launch};
use crate::limits::Limits;
use ferrogemm_kernels::abi::attention::Problem;
use ferrogemm_kernels::abi::attention::tiled::{
    GRAIN, MERGE, Params, VARIANTS, Variant, partial_bytes, plain_shared_bytes,
};
use ferrogemm_kernels::abi::gemm::Matrix;
use ferrogemm_kernels::abi::{Divisor, Policy};
use std::fmt;

/// The share of memory's nominal bandwidth that a stream of reads reaches.
const MEMORY_EFFICIENCY: f64 = 0.96;
/// Starting a tile and storing its results.
const TILE_CLOCKS: f64 = 5000.0;
/// What the merge spends on each piece of a row, and on starting each row's block.
const MERGE_CLOCKS: [f64; 2] = [40.0, 3.0];
/// With lengths on the device, the longest sequence is taken to be this much longer than the mean.
const RAGGEDNESS: f64 = 2.0;
/// Every block of a cut reads every length, which takes too long beyond this many.
const MOST_CUT_LENGTHS: u32 = 512;

#[derive(Clone, Copy, Debug)]
pub(super) struct Setup {
    variant: &'static Variant,
    /// Into how many shares the keys are cut, if they are.
    shares: Option<u32>,
}

/// Offers each kernel that can do the problem: with a block for each head, and with the keys cut to fill the GPU evenly.
pub(super) fn offer(problem: &Problem, limits: &Limits, scratch_limit: usize, offer: &mut dyn FnMut(Plan)) {
    let size = problem.head_size.max(problem.value_size).next_power_of_two().max(64);
    let suits =
        |variant: &&Variant| variant.dtype.is_none_or(|dtype| dtype == problem.dtype && variant.tile.width == size);
    let grains = u64::from(heads(problem)) * u64::from(span(problem).div_ceil(GRAIN));
    let may_cut =
        span(problem) > GRAIN && grains < 1 << 30 && (!has_lengths(problem) || problem.sequences <= MOST_CUT_LENGTHS);
    for variant in VARIANTS.iter().filter(suits).filter(|variant| limits.runs(variant.kernel.arch)) {
        let mut offer = |setup: Setup| {
            let seconds = setup.seconds(problem, limits);
            offer(Plan { kernel: &variant.kernel, seconds, setup: plan::Setup::Tiled(setup) })
        };
        let whole = Setup { variant, shares: None };
        offer(whole);

        let shares = |per_sm: u32| (per_sm * limits.multiprocessors / whole.tiles(problem)).min(grains as u32);
        let [full, sparse] = [whole.resident(problem, limits), 1].map(shares);
        for shares in [full, if sparse == full { 0 } else { sparse }] {
            let cut = Setup { variant, shares: Some(shares) };
            if may_cut && shares > 1 && cut.scratch_bytes(problem) <= scratch_limit {
                offer(cut);
            }
        }
    }
}

/// The heads of keys in all sequences.
fn heads(problem: &Problem) -> u32 {
    problem.sequences * problem.kv_heads.get()
}

fn has_lengths(problem: &Problem) -> bool {
    problem.lengths.address != 0
}

/// The most keys that a sequence's queries see between them.
fn span(problem: &Problem) -> u32 {
    problem.visible(0, problem.queries - 1, problem.keys).count()
}

/// As in [`Params::aligned`].
fn alignments(problem: &Problem) -> [bool; 4] {
    let Problem { q, k, v, out, head_size, value_size, .. } = problem;
    [(q, head_size, 16), (k, head_size, 16), (v, value_size, 16), (out, value_size, 4)].map(
        |(matrix, columns, bytes)| {
            let Matrix { address, batch_strides: [head, sequence], row_stride, col_stride } = *matrix;
            col_stride == 2 && (address as i64 | head | sequence | row_stride | i64::from(2 * columns)) % bytes == 0
        },
    )
}

impl Setup {
    fn tiles(&self, problem: &Problem) -> u32 {
        problem.rows().div_ceil(self.variant.tile.rows)
    }

    fn blocks(&self, problem: &Problem) -> u32 {
        self.shares.unwrap_or(heads(problem)) * self.tiles(problem)
    }

    fn shared_bytes(&self, problem: &Problem) -> u32 {
        match self.variant.dtype {
            None => plain_shared_bytes(problem.head_size, problem.value_size),
            Some(_) => self.variant.kernel.shared_bytes,
        }
    }

    fn scratch_bytes(&self, problem: &Problem) -> usize {
        2 * self.shares.unwrap_or(0) as usize * problem.rows() as usize * partial_bytes(problem.value_size) as usize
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
            None => [60.0, 25.0].map(|each| each * f64::from(32 + problem.head_size + problem.value_size)),
            Some(_) => {
                let products = f64::from(tile.rows * tile.keys * (tile.width + 48)) / 580.0;
                let bytes_per_clock = if alignments(problem)[1..3] == [true; 2] { 24.0 } else { 1.2 };
                let copies = f64::from(tile.stage_bytes()) / bytes_per_clock;
                [2.0 * products + 1.15 * copies, products + copies]
            }
        }
    }

    fn seconds(&self, problem: &Problem, limits: &Limits) -> f64 {
        let (tile, heads, rows) = (self.variant.tile, f64::from(heads(problem)), problem.rows());
        let keys_of = |row: u32| {
            let token = |row: u32| row.min(rows - 1) / problem.group.get();
            f64::from(problem.visible(token(row), token(row + tile.rows - 1), problem.keys).count())
        };
        let ends = [keys_of(0), keys_of((self.tiles(problem) - 1) * tile.rows)];
        let fill = if has_lengths(problem) && problem.sequences > 1 { 1.0 / RAGGEDNESS } else { 1.0 };
        // The heads in a block's share, and its keys: at the most, and on average.
        let (parts, [most_keys, mean_keys]) = match self.shares {
            None => (1.0, [ends[0].max(ends[1]), fill * (ends[0] + ends[1]) / 2.0]),
            Some(shares) => {
                let part = heads / f64::from(shares);
                let keys = (fill * part * f64::from(span(problem).div_ceil(GRAIN))).ceil() * f64::from(GRAIN);
                (part + 1.0, [keys; 2])
            }
        };

        let (steps, [alone, shared]) = (|keys: f64| (keys / f64::from(tile.keys)).ceil(), self.step_clocks(problem));
        let [busy, longest] = [(0.5, mean_keys, shared), (1.0, most_keys, alone)]
            .map(|(part, keys, step)| part * parts * TILE_CLOCKS + steps(keys) * step);
        let blocks = f64::from(self.blocks(problem));
        let on_sms = ((blocks / f64::from(limits.multiprocessors)).ceil() * busy).max(longest) / limits.clock_hz;
        let key_bytes = f64::from(problem.head_size + problem.value_size) * problem.dtype.bytes() as f64;
        let in_memory =
            heads * f64::from(span(problem)) * fill * key_bytes / (MEMORY_EFFICIENCY * limits.memory_bytes_per_second);
        // Memory is kept busy only while a whole wave of blocks runs.
        let waves = (blocks / f64::from(limits.multiprocessors * self.resident(problem, limits))).max(1.0);
        let in_memory = (in_memory / waves * waves.floor()
            + if waves.fract() > 0.0 { longest / limits.clock_hz } else { 0.0 })
        .max(in_memory);
        let kernel = LAUNCH_SECONDS + on_sms.max(in_memory) + 0.1 * on_sms.min(in_memory);
        let Some(shares) = self.shares else { return kernel };
        let merge_clocks = MERGE_CLOCKS[0] * f64::from(shares) / heads + MERGE_CLOCKS[1] * heads * f64::from(rows);
        kernel
            + LAUNCH_SECONDS
            + merge_clocks / limits.clock_hz
            + self.scratch_bytes(problem) as f64 / limits.memory_bytes_per_second
    }

    pub fn launch(&self, call: &mut Call, problem: &Problem) -> Result<()> {
        let params = Params {
            problem: *problem,
            tiles: Divisor::new(self.tiles(problem)),
            shares: Divisor::new(self.shares.unwrap_or(1)),
            partials: if self.shares.is_some() { call.scratch(self.scratch_bytes(problem))? } else { 0 },
            policy: if self.tiles(problem) == 1 { Policy::EvictFirst } else { Policy::Normal },
            aligned: alignments(problem),
        };
        let launch = Launch { shared_bytes: self.shared_bytes(problem), ..Launch::new([self.blocks(problem), 1, 1]) };
        call.launch(&self.variant.kernel, launch, &params)?;
        if self.shares.is_some() {
            call.launch(&MERGE, Launch::new([heads(problem) * problem.rows(), 1, 1]), &params)?;
        }
        Ok(())
    }
}

impl fmt::Display for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.shares {
            None => write!(f, "whole"),
            Some(shares) => write!(f, "in {shares} shares"),
        }
    }
}
