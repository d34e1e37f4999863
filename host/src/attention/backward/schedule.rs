//! The order in which CTAs take tiles.

use crate::limits::Limits;
use ferrogemm_kernels::abi::Divisor;
use ferrogemm_kernels::abi::attention::Problem;
use ferrogemm_kernels::abi::attention::backward::{Params, Schedule, Side, TILE};
use std::ops::Range;

/// What a section's tiles go through fills this share of L2, each half of which keeps its own copy of what its SMs read.
const SHARE_OF_L2: f64 = 0.35;
/// Tiles that add to one dQ follow each other a step apart, and any delay passes down their queue. So a section has
/// planes enough to keep queues to 4 SMs at a head size of 64, and 8 at 128, where a step has half as many queries. Tiles so
/// close together find their data in L2 even if the whole section does not fit.
const SUM_BYTES_PER_QUEUED_TILE: u32 = 64;
/// The last section has this many tiles for each SM. Causal tiles are on average half as long as the longest, so with
/// fewer than two the longest would end after all the others.
const LAST_TILES_PER_SM: f64 = 3.0;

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
    let fitting = (SHARE_OF_L2 * limits.l2_bytes as f64 / plane_bytes) as u32;
    let queues = if p.is_packed() { p.sequences.max(1) } else { 1 };
    let least =
        (limits.multiprocessors / queues).checked_div(sum_bytes / SUM_BYTES_PER_QUEUED_TILE).unwrap_or(0).max(1);
    let fitting = fitting.max(least).min(planes(whole));
    let last = (LAST_TILES_PER_SM * f64::from(limits.multiprocessors) / f64::from(whole.tiles)) as u32;
    let early_sections = planes(whole).saturating_sub(last.max(fitting)) / fitting;
    Schedule {
        section: Divisor::new((fitting * whole.tiles).max(1)),
        planes: [fitting, planes(whole) - early_sections * fitting].map(Divisor::new),
        early_sections,
        ..*whole
    }
}
