//! Choosing a kernel and a launch for a product with quantised weights. The least modelled time wins.

use super::Weights;
use crate::driver::lock;
use crate::gemm::problem::Problem;
use crate::kernels::Embedded;
use crate::limits::Limits;
use crate::{Error, Result};
use ferrogemm_kernels::abi::weights::{
    BARRIER_BYTES, BLOCK, COPY_STAGES, FORMATS, HopperParams, MMA, MOST_STAGES, PART_BYTES, Packing, Params, TMA,
    TOKEN_PITCH, TURING, Tile, WARPS, WGMMA,
};
use ferrogemm_kernels::abi::{Arch, DType, Entry, Variant};
use std::fmt;
use std::sync::Mutex;

/// The numbers of slices that are tried. A cluster has at most 8 CTAs.
const SLICES: [u32; 7] = [1, 2, 3, 4, 5, 6, 8];

/// The most stages of a CTA that shares its SM. More only lengthen the queues at the memory.
const SHARING_STAGES: u32 = 4;

// The costs were measured on an H100 and an H200, and are in clocks of an SM.
/// The share of the nominal bandwidth that a stream of reads gets.
const MEMORY_SHARE: f64 = 0.9;
/// The bytes that an SM gets from L2 in a clock.
const L2_BYTES: f64 = 35.0;
/// A round of an `mma.sync` kernel: its decoding, and each token.
const ROUND: [f64; 2] = [600.0, 35.0];
/// What `cp.async` adds to that.
const COPYING: f64 = 250.0;
/// A stage of a `wgmma` kernel, for each consumer: the least, and each token.
const STAGE: [f64; 2] = [860.0, 9.7];
/// How much slower a round is with one CTA on the SM, and a stage with one consumer.
const ALONE: [f64; 2] = [1.1, 1.22];
/// An item besides its main loop: fixed, and each token.
const ITEM: [f64; 2] = [2500.0, 30.0];
/// Adding up slices in global memory: fixed, and each token of each slice.
const JOIN_IN_MEMORY: [f64; 2] = [2000.0, 20.0];
/// Adding them up in a cluster, for each token.
const JOIN_IN_CLUSTER: f64 = 62.0;
/// The share of the shorter of reading and multiplying that the longer does not hide.
const EXPOSED: f64 = 0.2;

/// All that a plan depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Shape {
    dtype: DType,
    m: u32,
    /// It is 0 if the weights are not to be read.
    pub blocks: u32,
    /// It is 0 without groups.
    groups: u32,
    has_whole_slabs: bool,
    is_gated: bool,
    packing: Packing,
}

impl Shape {
    pub fn of(problem: &Problem, weights: &Weights, is_gated: bool) -> Self {
        let groups = problem.groups.map_or(0, |_| problem.batches[0]);
        let (blocks, packing) = (problem.k.div_ceil(BLOCK), weights.packed.packing);
        Self {
            dtype: problem.dtype,
            m: problem.m,
            blocks,
            groups,
            has_whole_slabs: problem.k.is_multiple_of(64),
            is_gated,
            packing,
        }
    }

    /// The matrices that may have tokens.
    fn matrices(&self) -> u32 {
        self.groups.clamp(1, self.m)
    }

    /// The tokens of each, if they share evenly.
    pub fn tokens(&self) -> u32 {
        self.m.div_ceil(self.matrices())
    }

    /// The rows and columns of tiles, of which groups may leave some rows unused.
    fn tiles(&self, tokens: u32, spread: u32) -> [u32; 2] {
        let strips = if self.is_gated { 1 } else { 2 } << spread;
        [(self.m - self.matrices()) / tokens + self.matrices(), self.packing.strips.div_ceil(strips)]
    }

    /// The records that are read.
    fn records(&self) -> f64 {
        f64::from(self.matrices() << u32::from(self.is_gated)) * f64::from(self.packing.strips) * f64::from(self.blocks)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Engine {
    Mma(&'static Variant<Params, Tile>),
    Tma(&'static Variant<HopperParams, Tile>),
    Wgmma(&'static Variant<HopperParams, Tile>),
}

impl Engine {
    /// Its tile, and how many of its CTAs fit in an SM's registers.
    fn row(self) -> (Tile, u32) {
        match self {
            Self::Mma(variant) => (variant.tile, variant.resident),
            Self::Tma(variant) | Self::Wgmma(variant) => (variant.tile, variant.resident),
        }
    }
}

/// One way to run a product with quantised weights.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub(super) shape: Shape,
    pub(super) engine: Engine,
    pub(super) tiles: [u32; 2],
    /// 2 to this power of a CTA's warps have different channels.
    pub spread: u32,
    pub(super) stages: u32,
    pub(super) stage_bytes: u32,
    /// Into how many slices k is cut.
    pub slices: u32,
    pub(super) grid: u32,
    pub(super) shared_bytes: u32,
    /// Its time, by the model.
    pub seconds: f64,
}

impl Plan {
    /// The kernel that multiplies.
    pub fn kernel(&self) -> &'static Entry {
        match self.engine {
            Engine::Mma(variant) => &variant.kernel,
            Engine::Tma(variant) | Engine::Wgmma(variant) => &variant.kernel,
        }
    }

    /// For the slices' sums.
    pub(super) fn scratch_bytes(&self) -> usize {
        let is_in_memory = self.slices > 1 && !matches!(self.engine, Engine::Wgmma(_));
        if is_in_memory { (self.grid as usize * 128 * self.engine.row().0.tokens as usize) << self.spread } else { 0 }
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.kernel().name)?;
        if let Engine::Mma(_) | Engine::Tma(_) = self.engine {
            write!(f, ", {}×{} warps", 1 << self.spread, WARPS >> self.spread)?;
        }
        write!(f, ", {} stages", self.stages)?;
        if self.slices > 1 { write!(f, ", split-K {}", self.slices) } else { Ok(()) }
    }
}

/// The plan that some weights were last multiplied by, with the architecture and the scratch limit that it was for.
#[derive(Default)]
pub(super) struct LastPlan(Mutex<Option<(Plan, (u32, usize))>>);

impl LastPlan {
    /// The best plan. A decoder asks for the same one each time.
    pub fn get(&self, shape: &Shape, limits: &Limits, scratch_limit: usize) -> Result<Plan> {
        let (mut last, conditions) = (lock(&self.0), (limits.arch, scratch_limit));
        match *last {
            Some((plan, known)) if plan.shape == *shape && known == conditions => Ok(plan),
            _ => {
                let best = candidates(shape, limits, scratch_limit).min_by(|a, b| a.seconds.total_cmp(&b.seconds));
                Ok(last.insert((best.ok_or_else(|| refusal(limits))?, conditions)).0)
            }
        }
    }
}

/// All plans, the best first.
pub(super) fn ranked(shape: &Shape, limits: &Limits, scratch_limit: usize) -> Result<Vec<Plan>> {
    let mut plans: Vec<_> = candidates(shape, limits, scratch_limit).collect();
    plans.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    if plans.is_empty() { Err(refusal(limits)) } else { Ok(plans) }
}

fn refusal(limits: &Limits) -> Error {
    Error::Unsupported(format!(
        "no kernel for quantised weights takes this product on sm_{}: they need the feature `kernels-weights`, fewer \
         than 2³¹ tiles, and for bf16 sm_80 or later",
        limits.arch
    ))
}

fn candidates(shape: &Shape, limits: &Limits, scratch_limit: usize) -> impl Iterator<Item = Plan> {
    fn suitable<P>(
        table: &'static [Variant<P, Tile>],
        shape: &Shape,
        limits: &Limits,
    ) -> impl Iterator<Item = &'static Variant<P, Tile>> {
        let kind = (shape.dtype, FORMATS[shape.packing.format as usize].family);
        let runs = |kernel: &Entry| limits.runs(kernel.arch) && Embedded::find(kernel.name).is_some();
        table.iter().filter(move |variant| (variant.dtype, variant.tile.family) == kind && runs(&variant.kernel))
    }
    // The TMA takes activations in slabs of 64 k.
    let with_tma = suitable(TMA, shape, limits).filter(|_| shape.blocks > 0 && shape.has_whole_slabs).map(Engine::Tma);
    let copying = suitable(MMA, shape, limits).chain(suitable(TURING, shape, limits));
    let portable = (copying.map(Engine::Mma).chain(with_tma))
        .flat_map(|engine| (0..=WARPS.ilog2()).map(move |spread| (engine, spread)));
    let hopper = suitable(WGMMA, shape, limits).map(|variant| (Engine::Wgmma(variant), variant.tile.warps.ilog2()));
    let slicings = || SLICES.into_iter().filter(|&slices| slices == 1 || (shape.groups == 0 && slices <= shape.blocks));
    (portable.chain(hopper.filter(|_| shape.blocks > 0)))
        .flat_map(move |(engine, spread)| {
            slicings().filter_map(move |slices| plan(shape, limits, engine, spread, slices))
        })
        .filter(move |plan| plan.scratch_bytes() <= scratch_limit)
}

/// A plan, if its stages fit in shared memory.
fn plan(shape: &Shape, limits: &Limits, engine: Engine, spread: u32, slices: u32) -> Option<Plan> {
    let (tile, mut resident) = engine.row();
    let (tiles, turns) = (shape.tiles(tile.tokens, spread), tile.warps >> spread);
    let items = tiles[0].checked_mul(tiles[1])?.checked_mul(slices).filter(|&items| items < 1 << 31)?;
    let (records, rounds) =
        (2 * tile.warps * shape.packing.record_bytes, shape.blocks.div_ceil(slices).div_ceil(turns));
    let (rows, warp_sums) = (turns * shape.m.min(tile.tokens), WARPS * 128 * tile.tokens);
    // The sums are what shared memory holds in the stages' place at the end.
    let (stage_bytes, most_stages, barriers, sums) = match engine {
        Engine::Mma(_) => (records + rows * TOKEN_PITCH, COPY_STAGES, 0, warp_sums),
        Engine::Tma(_) => {
            ((records + rows * 2 * BLOCK).next_multiple_of(1024), rounds.clamp(2, 6), BARRIER_BYTES, warp_sums)
        }
        Engine::Wgmma(_) => {
            let parts = if slices > 1 { (tile.warps * tile.tokens / 16).next_multiple_of(slices) } else { 0 };
            ((records + tile.tokens * 2 * BLOCK).next_multiple_of(1024), MOST_STAGES, BARRIER_BYTES, parts * PART_BYTES)
        }
    };
    let room = |resident: u32| {
        let share = limits.shared_bytes_per_multiprocessor / resident - limits.reserved_shared_bytes_per_block;
        share.min(limits.shared_bytes_per_block) - barriers
    };
    // CTAs that start early take whatever room comes free, two to an SM while others stay idle. So if there is an SM
    // for each, each takes over half of one; unless all its weights then arrive while the same kernel runs ahead of it.
    let is_brief = rounds <= SHARING_STAGES && rounds * stage_bytes <= room(2);
    let keeps_apart = !matches!(engine, Engine::Mma(_)) && items <= limits.multiprocessors && !is_brief;
    if keeps_apart || room(resident) < (3 * stage_bytes).max(sums) {
        resident = 1;
    }
    let stages =
        (room(resident) / stage_bytes).min(if resident > 1 { most_stages.min(SHARING_STAGES) } else { most_stages });
    // For the same reason no third CTA may fit beside two, though the registers may allow it.
    let is_exclusive = keeps_apart || (resident > 1 && matches!(engine, Engine::Tma(_)));
    let ring_bytes = (stages * stage_bytes).max(sums).max(if is_exclusive { room(resident + 1) + 1024 } else { 0 });
    let (slots, grid) = match (engine, slices) {
        (Engine::Wgmma(_), 1) => (limits.multiprocessors, items.min(limits.multiprocessors * resident)),
        (Engine::Wgmma(_), _) => (limits.resident_clusters[slices as usize] * slices, items),
        _ => (limits.multiprocessors, items),
    };
    let shared_bytes = ring_bytes + barriers;
    let plan =
        Plan { shape: *shape, engine, tiles, spread, stages, stage_bytes, slices, grid, shared_bytes, seconds: 0.0 };
    (stages >= 2 && sums <= room(resident) && slots > 0)
        .then(|| Plan { seconds: seconds(&plan, limits, rounds, [slots, resident]), ..plan })
}

/// The time of a plan whose items have so many `rounds`, on `multiprocessors` that each hold `resident` CTAs.
fn seconds(plan: &Plan, limits: &Limits, rounds: u32, [multiprocessors, resident]: [u32; 2]) -> f64 {
    let (shape, (tile, _)) = (&plan.shape, plan.engine.row());
    let (tokens, slices) = (f64::from(tile.tokens), f64::from(plan.slices));
    let rows = (shape.matrices() * shape.tokens().div_ceil(tile.tokens)).min(plan.tiles[0]);
    let in_turn = (f64::from(rows) * f64::from(plan.tiles[1]) * slices / f64::from(multiprocessors)).ceil();
    let (waves, records) = ((in_turn / f64::from(resident)).ceil(), 2 * tile.warps * shape.packing.record_bytes);
    let is_alone = in_turn < 2.0 || resident < 2;

    let loading =
        f64::from(records + (tile.warps >> plan.spread) * shape.tokens().min(tile.tokens) * 2 * BLOCK) / L2_BYTES;
    let round = ((ROUND[0] + ROUND[1] * tokens) * if is_alone { ALONE[0] } else { 1.0 }).max(loading);
    let in_memory = JOIN_IN_MEMORY[0] + JOIN_IN_MEMORY[1] * tokens * slices;
    let (each_round, join) = match plan.engine {
        // Turing's kernels wait for their loads, and issue two instructions for each product.
        Engine::Mma(row) if row.kernel.arch == Arch::Sm75 => (2.0 * in_turn * (round + COPYING), in_memory),
        Engine::Mma(_) => (in_turn * (round + COPYING), in_memory),
        Engine::Tma(_) => (in_turn * round, in_memory),
        Engine::Wgmma(_) => {
            let consumers = in_turn * f64::from(tile.warps / 4);
            let lone = if tile.warps == 4 && resident < 2 { consumers } else { consumers % 2.0 };
            ((consumers + lone * (ALONE[1] - 1.0)) * STAGE[0].max(STAGE[1] * tokens), JOIN_IN_CLUSTER * tokens)
        }
    };
    let fixed = waves * (ITEM[0] + ITEM[1] * tokens + if plan.slices > 1 { join } else { 0.0 }) / limits.clock_hz;
    let busy = f64::from(rounds) * each_round / limits.clock_hz;
    let reading =
        shape.records() * f64::from(shape.packing.record_bytes) / (MEMORY_SHARE * limits.memory_bytes_per_second);
    reading.max(busy) + EXPOSED * reading.min(busy) + fixed
}
