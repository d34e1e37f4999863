//! The order in which CTAs take tiles.

use crate::limits::Limits;
use ferrogemm_kernels::abi::Divisor;
use ferrogemm_kernels::abi::attention::Problem;
use ferrogemm_kernels::abi::attention::backward::{Params, Schedule, Side, TILE};
use std::ops::Range;

/// What a section's tiles go through fills this share of L2, each half of which keeps its own copy of what its SMs
/// read.
const SHARE_OF_L2: f64 = 0.35;
/// Tiles that add to one dQ follow each other a step apart, and any delay passes down their queue. So a section grows
/// until no more SMs than this are in one queue.
const LONGEST_QUEUE: u32 = 8;
/// But it grows only to this share of L2, counting what its average tile goes through. Tiles that have drifted apart no
/// longer find each other's data in a larger one, and memory is too slow for them all.
const LARGEST_SHARE_OF_L2: f64 = 0.6;
/// With no more tiles than this for each SM they have no time to drift, and a section may grow further.
const FEW_TILES_PER_SM: u32 = 8;
/// The last section has this many tiles for each SM. Causal tiles are on average half as long as the longest, so with
/// fewer than two the longest would end after all the others.
const LAST_TILES_PER_SM: f64 = 2.0;

/// The tiles of one plane. Each packed sequence may add one, as may the padding.
pub(super) fn tiles(problem: &Problem, side: Side) -> u32 {
    let tokens = side.tokens(&problem.sequence(0, problem.keys));
    if problem.is_packed() { tokens / TILE + problem.sequences + 1 } else { tokens.div_ceil(TILE) }
}

/// All of a side's planes in one section, with each group of query heads cut into so many `parts`.
pub(super) fn whole(problem: &Problem, side: Side, parts: u32) -> Schedule {
    let heads = if side == Side::Queries { problem.heads() } else { problem.kv_heads.get() * parts };
    let (planes, tiles) = (if problem.is_packed() { heads } else { heads * problem.sequences }, tiles(problem, side));
    Schedule {
        items: planes * tiles,
        tiles,
        first_plane: 0,
        heads: Divisor::new(heads),
        section: Divisor::new(1),
        planes: [Divisor::new(planes); 2],
        early_sections: 0,
    }
}

/// How many planes a [`whole`] schedule has.
pub(super) fn planes(whole: &Schedule) -> u32 {
    whole.planes[1].get()
}

/// Only some `planes` of a [`whole`] schedule.
pub(super) fn only(whole: &Schedule, planes: Range<u32>) -> Schedule {
    let count = planes.len() as u32;
    Schedule {
        items: count * whole.tiles,
        first_plane: planes.start,
        planes: [Divisor::new(count.max(1)); 2],
        ..*whole
    }
}

/// A side's [`whole`] schedule, cut into sections. Each query adds `sum_bytes` to what its tiles of keys go through.
pub(super) fn sectioned(params: &Params, side: Side, sum_bytes: u32, limits: &Limits) -> Schedule {
    let (p, whole) = (&params.problem, &params.schedules[side as usize]);
    let token_bytes = p.dtype.bytes() as u32 * (p.head_size + p.value_size) + sum_bytes;
    let plane_bytes = f64::from(token_bytes)
        * match side {
            Side::Queries => f64::from(p.keys) / f64::from(p.group.get()),
            Side::Keys => f64::from(p.queries) * f64::from(params.members.get()),
        };
    let within = |share: f64| (share * limits.l2_bytes as f64 / plane_bytes) as u32;
    let queued = limits.multiprocessors / LONGEST_QUEUE / if p.is_packed() { p.sequences.max(1) } else { 1 };
    let grown = match (sum_bytes, whole.items <= FEW_TILES_PER_SM * limits.multiprocessors) {
        (0, _) => 0,
        (_, true) => queued,
        (_, false) => queued.min(within(if p.after == 0 { 2.0 } else { 1.0 } * LARGEST_SHARE_OF_L2)),
    };
    let fitting = within(SHARE_OF_L2).max(grown).clamp(1, planes(whole));
    let last = (LAST_TILES_PER_SM * f64::from(limits.multiprocessors) / f64::from(whole.tiles)) as u32;
    // The last section is too large for L2 already. Sooner than add over half a section to it, the others shrink.
    let early = planes(whole).saturating_sub(last.max(fitting));
    let early_sections = (early + (fitting - 1) / 2) / fitting;
    let fitting = early.checked_div(early_sections).map_or(fitting, |even| even.min(fitting));
    Schedule {
        section: Divisor::new((fitting * whole.tiles).max(1)),
        planes: [fitting, planes(whole) - early_sections * fitting].map(Divisor::new),
        early_sections,
        ..*whole
    }
}
