//! Choosing a kernel and a launch for a product with quantised weights. The least modelled time wins.

use super::Weights;
use crate::gemm::problem::Problem;
use crate::kernels::Embedded;
use crate::limits::Limits;
use crate::{Error, Result};
use ferrogemm_kernels::abi::weights::{
    BARRIER_BYTES, BLOCK, FORMATS, HopperParams, MMA, MOST_STAGES, PART_BYTES, Packing, Params, TOKEN_PITCH, Tile,
    WARPS, WGMMA,
};
use ferrogemm_kernels::abi::{DType, Entry, Variant};
use std::fmt;

/// The numbers of slices that are tried. A cluster has at most 8 CTAs.
const SLICES: [u32; 6] = [1, 2, 3, 4, 6, 8];
/// The most stages of an `mma.sync` kernel.
const MMA_STAGES: u32 = 4;
/// The share of L2 that a launch fills with weights before it may start.
const EARLY_SHARE: f64 = 0.2;

/// The share of the nominal bandwidth that a stream of reads gets.
const MEMORY_SHARE: f64 = 0.9;
/// What one SM gets from L2 in a clock.
const L2_BYTES: f64 = 36.0;
/// The clocks of an `mma.sync` kernel's round: for the decoding, and for each token.
const ROUND_CLOCKS: [f64; 2] = [520.0, 20.0];
/// The clocks that a `wgmma` kernel's warpgroup takes to decode a stage.
const DECODE_CLOCKS: f64 = 400.0;
/// The clocks of an item besides its main loop: fixed, and for each token.
const ITEM_CLOCKS: [f64; 2] = [1500.0, 20.0];
/// The clocks that adding up slices takes, through global memory and within a cluster.
const JOIN_CLOCKS: [f64; 2] = [3000.0, 1500.0];

/// All that a plan depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Shape {
    dtype: DType,
    m: u32,
    /// It is 0 if the weights are not to be read.
    pub blocks: u32,
    /// It is 0 without groups.
    groups: u32,
    is_gated: bool,
    packing: Packing,
}

impl Shape {
    pub fn of(problem: &Problem, weights: &Weights, is_gated: bool) -> Self {
        let groups = problem.groups.map_or(0, |_| problem.batches[0]);
        let (blocks, packing) = (problem.k.div_ceil(BLOCK), weights.packed.packing);
        Self { dtype: problem.dtype, m: problem.m, blocks, groups, is_gated, packing }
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
    Wgmma(&'static Variant<HopperParams, Tile>),
}

/// One way to run a product with quantised weights.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Plan {
    pub(super) shape: Shape,
    pub(super) engine: Engine,
    pub(super) tiles: [u32; 2],
    /// As in the kernels' parameters.
    pub spread: u32,
    pub stages: u32,
    pub stage_bytes: u32,
    pub early_blocks: u32,
    pub knobs: u32,
    /// Into how many slices k is cut.
    pub slices: u32,
    pub(super) grid: u32,
    pub shared_bytes: u32,
    /// Its time, by the model.
    pub seconds: f64,
}

impl Plan {
    /// The kernel that multiplies.
    pub fn kernel(&self) -> &'static Entry {
        match self.engine {
            Engine::Mma(variant) => &variant.kernel,
            Engine::Wgmma(variant) => &variant.kernel,
        }
    }

    /// For the slices' sums.
    pub(super) fn scratch_bytes(&self) -> usize {
        match self.engine {
            Engine::Mma(variant) if self.slices > 1 => {
                (self.grid as usize * 128 * variant.tile.tokens as usize) << self.spread
            }
            Engine::Mma(_) | Engine::Wgmma(_) => 0,
        }
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.kernel().name)?;
        if let Engine::Mma(_) = self.engine {
            write!(f, ", {}×{} warps", 1 << self.spread, WARPS >> self.spread)?;
        }
        write!(f, ", {} stages", self.stages)?;
        if self.slices > 1 { write!(f, ", split-K {}", self.slices) } else { Ok(()) }
    }
}

pub(super) fn best(shape: &Shape, limits: &Limits, scratch_limit: usize) -> Result<Plan> {
    candidates(shape, limits, scratch_limit)
        .min_by(|a, b| a.seconds.total_cmp(&b.seconds))
        .ok_or_else(|| refusal(limits))
}

/// All plans, the best first.
pub(super) fn ranked(shape: &Shape, limits: &Limits, scratch_limit: usize) -> Result<Vec<Plan>> {
    let mut plans: Vec<_> = candidates(shape, limits, scratch_limit).collect();
    plans.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    if plans.is_empty() { Err(refusal(limits)) } else { Ok(plans) }
}

fn refusal(limits: &Limits) -> Error {
    Error::Unsupported(format!(
        "no kernel for quantised weights takes this product on sm_{}: they need sm_80 or later, the feature \
         `kernels-weights`, and fewer than 2³¹ tiles",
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
    let portable = suitable(MMA, shape, limits)
        .flat_map(|variant| (0..=WARPS.ilog2()).map(move |spread| (Engine::Mma(variant), spread)));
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
    let (tile, mut resident) = match engine {
        Engine::Mma(variant) => (variant.tile, variant.resident),
        Engine::Wgmma(variant) => (variant.tile, variant.resident),
    };
    let (tiles, turns) = (shape.tiles(tile.tokens, spread), tile.warps >> spread);
    let items = tiles[0].checked_mul(tiles[1])?.checked_mul(slices).filter(|&items| items < 1 << 31)?;
    let (records, rounds) =
        (2 * tile.warps * shape.packing.record_bytes, shape.blocks.div_ceil(slices).div_ceil(turns));
    // What shared memory holds besides the stages, and what it holds in their place at the end.
    let (stage_bytes, most_stages, barriers, sums) = match engine {
        Engine::Mma(_) => {
            (records + turns * shape.m.min(tile.tokens) * TOKEN_PITCH, MMA_STAGES, 0, WARPS * 128 * tile.tokens)
        }
        Engine::Wgmma(_) => {
            let inboxes =
                if slices > 1 { (tile.warps * tile.tokens / 16).next_multiple_of(slices) * PART_BYTES } else { 0 };
            ((records + 2 * BLOCK * tile.tokens).next_multiple_of(1024), MOST_STAGES, BARRIER_BYTES, inboxes)
        }
    };
    let room = |resident: u32| {
        let share = limits.shared_bytes_per_multiprocessor / resident - limits.reserved_shared_bytes_per_block;
        share.min(limits.shared_bytes_per_block) - barriers
    };
    if room(resident) < (3 * stage_bytes).max(sums) {
        resident = 1;
    }
    let stages = (room(resident) / stage_bytes).min(most_stages);
    if stages < 2 || sums > room(resident) {
        return None;
    }
    let slots = match (engine, slices) {
        (Engine::Wgmma(_), 2..) => limits.resident_clusters[slices as usize] * slices * resident,
        _ => limits.multiprocessors * resident,
    };
    let is_persistent = matches!(engine, Engine::Wgmma(_)) && slices == 1;
    let grid = if is_persistent { items.min(slots) } else { items };

    // Weights that several tiles of tokens read are fetched early by each, but take up room once.
    let early_strips = f64::from(items.min(slots).div_ceil(tiles[0].min(8))) * f64::from(2 << spread);
    let early_blocks = EARLY_SHARE * limits.l2_bytes as f64 / (early_strips * f64::from(shape.packing.record_bytes));

    let tokens = f64::from(tile.tokens);
    let used = shape.matrices() * shape.tokens().div_ceil(tile.tokens);
    let used = f64::from(used.min(tiles[0])) * f64::from(tiles[1] * slices);
    let in_turn = (used / f64::from(slots / resident).max(1.0)).ceil();
    let (round, join) = match engine {
        Engine::Mma(_) => (ROUND_CLOCKS[0] + ROUND_CLOCKS[1] * tokens, JOIN_CLOCKS[0]),
        Engine::Wgmma(_) => {
            let (multiplying, consumers) = (8.0 * tokens, f64::from(tile.warps / 4));
            let alone = consumers * in_turn < 2.0;
            let each = multiplying.max(DECODE_CLOCKS) + multiplying.min(DECODE_CLOCKS) * if alone { 0.6 } else { 0.25 };
            (each * consumers, JOIN_CLOCKS[1])
        }
    };
    let loaded = f64::from(records + turns * shape.tokens().min(tile.tokens) * 2 * BLOCK);
    let busy = in_turn * f64::from(rounds) * round.max(loaded / L2_BYTES);
    let fixed = ITEM_CLOCKS[0] + ITEM_CLOCKS[1] * tokens + if slices > 1 { join } else { 0.0 };
    let bytes = shape.records() * f64::from(shape.packing.record_bytes);
    let (reading, busy) = (bytes / (MEMORY_SHARE * limits.memory_bytes_per_second), busy / limits.clock_hz);
    let seconds =
        reading.max(busy) + 0.2 * reading.min(busy) + (in_turn / f64::from(resident)).ceil() * fixed / limits.clock_hz;
    Some(Plan {
        shape: *shape,
        engine,
        tiles,
        spread,
        stages,
        stage_bytes,
        early_blocks: if shape.groups == 0 { early_blocks as u32 } else { 0 },
        knobs: 0,
        slices,
        grid,
        shared_bytes: (stages * stage_bytes).max(sums) + barriers,
        seconds,
    })
}
