//! Which tokens and which strips a warp multiplies.

use super::Config;
use crate::abi::weights::{HopperParams, MOST_STAGES, Params, STRIP};
use crate::gemm::epilogue::Place;
use crate::gemm::groups::{self, GroupTile};
use crate::ptx::float::hidden;
use crate::ptx::mbarrier::Mbarrier;
use crate::ptx::{tma, warp};
use crate::tile::segments::Search;
use crate::tile::{Ring, RingLayout, Stage};

/// The item numbered `index`, with tiles of so many `tokens`, unless there are fewer.
///
/// # Safety
/// The whole warp calls it, with indices that never fall. If there are groups, the kernel ahead has ended.
#[inline(always)]
pub unsafe fn find(p: &Params, search: &mut Search, tokens: u32, index: u32) -> Option<GroupTile> {
    if p.gemm.groups.count != 0 {
        // SAFETY: the whole warp is here, the groups' sizes are ready, and the search has not passed this item.
        return unsafe { groups::find(&p.gemm, search, tokens, index) };
    }
    let item = p.gemm.scheduler.item(index);
    (index < p.gemm.scheduler.items).then_some(GroupTile { item, row: item.tile_row * tokens, end: p.gemm.m })
}

/// The first strip of the warp that is `across` from the first of its tile.
#[inline(always)]
pub fn first_strip(p: &Params, tile: &GroupTile, across: u32) -> u32 {
    ((tile.item.tile_col << p.spread) + across) << (1 - p.gated)
}

/// The addresses of that warp's two strips, at the item's first k. One past the edge is the last strip again.
#[inline(always)]
pub fn strips(p: &Params, tile: &GroupTile, across: u32) -> [u64; 2] {
    let (first, count) = (first_strip(p, tile, across), p.packing.strips);
    let offset =
        |strip: u32| p.packing.offset(tile.item.batch[0] * count + strip.min(count - 1), tile.item.first_k_block);
    [p.gemm.b.address + offset(first), p.gemm.gate.address + offset(first + 1 - p.gated)]
}

/// Where the first of a lane's results belongs, among those from the tile's token `first` on.
#[inline(always)]
pub fn place(p: &Params, tile: &GroupTile, across: u32, first: u32) -> Place {
    // Hidden, so that the terms' addresses are not worked out ahead of the caller's loop and held in registers.
    let (lane, across, batch) = (warp::lane_here(), hidden(across), [hidden(tile.item.batch[0]), 0]);
    let (row, col) = (tile.row + first + lane % 4 * 2, first_strip(p, tile, across) * STRIP + lane / 4 * 2);
    Place { rows: tile.end.saturating_sub(row), ..Place::new(&p.gemm, batch, row, col) }
}

/// The places of that warp's two strips among those that [`load_records`] brings.
#[inline(always)]
pub fn own_strips(p: &Params, across: u32) -> [u32; 2] {
    if p.gated != 0 { [across, (1 << p.spread) + across] } else { [2 * across, 2 * across + 1] }
}

/// The start of a kernel's ring, whose stages one thread fills.
#[inline(always)]
pub fn ring<S: Stage>(p: &HopperParams) -> Ring<S> {
    let (stages, stage_bytes, barriers) = (p.product.stages, p.product.stage_bytes, p.barriers);
    Ring::new(RingLayout { start: 0, stages, stage_bytes, barriers, most_stages: MOST_STAGES, writers: 1, ctas: 1 })
}

/// Has the TMA bring two records for each warp, from `block` on. They come in two halves, and the second may be the
/// gate's.
///
/// # Safety
/// One thread calls it. Nothing else uses that much memory at `to` until the phase of `full` ends, which expects it.
#[inline(always)]
pub unsafe fn load_records<C: Config>(p: &HopperParams, tile: &GroupTile, block: u32, to: u32, full: Mbarrier) {
    let product = &p.product;
    let first = tile.item.batch[0] * product.packing.strips + first_strip(product, tile, 0);
    let (second, half_bytes) =
        (first + ((1 - product.gated) << product.spread), C::TILE.warps * product.packing.record_bytes);
    // SAFETY: each box is one half.
    unsafe {
        tma::load(to, &p.maps[1], [0, 0, block, first], full, p.policy);
        tma::load(to + half_bytes, &p.maps[2], [0, 0, block, second], full, p.policy);
    }
}
