//! Plans and launches of the plain and the `mma.sync` kernels, which may split the keys among CTAs.

mod model;

use super::plan::{self, Plan};
use crate::Result;
use crate::call::{Call, Launch};
use crate::costs::Machine;
use crate::limits::Limits;
use ferrogemm_kernels::abi::attention::Problem;
use ferrogemm_kernels::abi::attention::tiled::{
    GRAIN, MERGE, MERGE_COLUMNS, Params, Variant, grains, partial_bytes, plain_shared_bytes, variants,
};
use ferrogemm_kernels::abi::{Divisor, Matrix};
use std::fmt;

/// Every CTA of a cut reads every length, which takes too long beyond this many.
const MOST_CUT_LENGTHS: u32 = 512;

#[derive(Clone, Copy, Debug)]
pub(super) struct Setup {
    variant: &'static Variant,
    /// Into how many splits the keys are cut, if they are.
    pub splits: Option<u32>,
    /// As in [`Params::splits_per_head`].
    pub splits_per_head: u32,
}

/// Offers each kernel that can do the problem: with a CTA for each head, and with the keys cut to fill the GPU
/// evenly.
pub(super) fn offer(problem: &Problem, machine: Machine, scratch_limit: usize, offer: &mut dyn FnMut(Plan)) {
    let limits = machine.limits;
    let size = problem.head_size.max(problem.value_size).next_power_of_two().max(64);
    let suits =
        |variant: &&Variant| variant.dtype.is_none_or(|dtype| dtype == problem.dtype && variant.tile.width == size);
    let grains = u64::from(heads(problem)) * u64::from(grains(problem, problem.keys));
    let few_lengths = !problem.is_packed() && (!has_lengths(problem) || problem.sequences <= MOST_CUT_LENGTHS);
    let may_cut = span(problem) > GRAIN && grains < 1 << 30 && few_lengths;
    for variant in variants().filter(suits).filter(|variant| limits.runs(variant.kernel.arch)) {
        let mut offer = |setup: Setup| {
            let seconds = setup.seconds(problem, machine);
            offer(Plan { kernel: &variant.kernel, seconds, setup: plan::Setup::Tiled(setup) })
        };
        let whole = Setup { variant, splits: None, splits_per_head: 1 };
        offer(whole);

        let slots = |per_sm: u32| per_sm * limits.multiprocessors / whole.tiles(problem);
        let [full, sparse] = [whole.resident(problem, limits), 1].map(slots);
        let across_heads = |slots: u32| Setup { splits: Some(slots.min(grains as u32)), ..whole };
        let by_head = |slots: u32| {
            // No split of a full head is left empty.
            let steps = span(problem).div_ceil(variant.tile.keys).max(1);
            let splits_per_head = steps.div_ceil(steps.div_ceil((slots / heads(problem)).max(1)));
            Setup { splits: Some(splits_per_head * heads(problem)), splits_per_head, ..whole }
        };
        let mut offered = None;
        let may_cut = may_cut && variant.tile.crosses_heads();
        let across = [full, sparse].map(across_heads).into_iter().filter(|cut| may_cut && cut.splits > Some(1));
        let within =
            [full, sparse].map(by_head).into_iter().filter(|cut| !problem.is_packed() && cut.splits_per_head > 1);
        for cut in within.chain(across) {
            let choice = Some((cut.splits, cut.splits_per_head));
            if std::mem::replace(&mut offered, choice) != choice && cut.scratch_bytes(problem) <= scratch_limit {
                offer(cut);
            }
        }
    }
}

/// The heads of keys in all sequences. Packed ones count as one.
fn heads(problem: &Problem) -> u32 {
    problem.kv_heads.get() * if problem.is_packed() { 1 } else { problem.sequences }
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
    let size = problem.dtype.bytes() as i64;
    [(q, head_size, 16), (k, head_size, 16), (v, value_size, 16), (out, value_size, 2 * size)].map(
        |(matrix, columns, bytes)| {
            let Matrix { address, batch_strides: [head, sequence], row_stride, col_stride } = *matrix;
            let row = size * i64::from(*columns);
            col_stride == size && (address as i64 | head | sequence | row_stride | row) % bytes == 0
        },
    )
}

impl Setup {
    /// Those of one head of keys. Of packed sequences, the most that there can be.
    fn tiles(&self, problem: &Problem) -> u32 {
        problem.rows().div_ceil(self.variant.tile.rows) + if problem.is_packed() { problem.sequences } else { 0 }
    }

    fn ctas(&self, problem: &Problem) -> u32 {
        self.splits.unwrap_or(heads(problem)) * self.tiles(problem)
    }

    fn shared_bytes(&self, problem: &Problem) -> u32 {
        match self.variant.dtype {
            None => plain_shared_bytes(problem.head_size, problem.value_size),
            Some(_) => self.variant.kernel.shared_bytes,
        }
    }

    fn scratch_bytes(&self, problem: &Problem) -> usize {
        2 * self.splits.unwrap_or(0) as usize * problem.rows() as usize * partial_bytes(problem.value_size) as usize
    }

    /// How many CTAs share an SM.
    fn resident(&self, problem: &Problem, limits: &Limits) -> u32 {
        let taken = self.shared_bytes(problem) + limits.reserved_shared_bytes_per_block;
        (limits.shared_bytes_per_multiprocessor / taken).clamp(1, self.variant.resident)
    }

    pub fn launch(&self, call: &mut Call, problem: &Problem) -> Result<()> {
        let params = Params {
            problem: *problem,
            tiles: Divisor::new(self.tiles(problem)),
            splits: Divisor::new(self.splits.unwrap_or(1)),
            splits_per_head: Divisor::new(self.splits_per_head),
            partials: if self.splits.is_some() { call.scratch(self.scratch_bytes(problem))? } else { 0 },
            aligned: alignments(problem),
        };
        let launch = Launch { shared_bytes: self.shared_bytes(problem), ..Launch::new([self.ctas(problem), 1, 1]) };
        call.launch(&self.variant.kernel, launch, &params)?;
        if self.splits.is_some() {
            let grid = [heads(problem) * problem.rows(), problem.value_size.div_ceil(MERGE_COLUMNS).max(1), 1];
            call.launch(&MERGE, Launch::new(grid), &params)?;
        }
        Ok(())
    }
}

impl fmt::Display for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.splits {
            None => write!(f, "whole"),
            Some(_) if self.splits_per_head > 1 => write!(f, "with split-KV in {} splits a head", self.splits_per_head),
            Some(splits) => write!(f, "with split-KV in {splits} splits"),
        }
    }
}
