//! Which tokens and which strips a warp multiplies.

use crate::abi::weights::{Params, STRIP};
use crate::gemm::epilogue::Place;
use crate::gemm::groups::{self, GroupTile};
use crate::ptx::float::hidden;
use crate::ptx::memory::prefetch_run;
use crate::ptx::warp;
use crate::tile::segments::Search;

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

/// Starts to bring the beginning of a warp's strips into L2, as warp `turn` of the 2 to the `turns_log` that share them.
///
/// That is safe while the kernel ahead still runs, and keeps the memory busy through a model's small kernels.
#[inline(always)]
pub fn prefetch(p: &Params, index: u32, across: u32, turn: u32, turns_log: u32) {
    let tile = GroupTile { item: p.gemm.scheduler.item(index), row: 0, end: 0 };
    let blocks = p.early_blocks.min(tile.item.k_blocks);
    let [first, end] = [turn, turn + 1].map(|turn| ((turn * blocks) >> turns_log) * p.packing.record_bytes);
    if end > first && warp::lane() == 0 {
        for strip in strips(p, &tile, across) {
            // SAFETY: these are whole records of the strip.
            unsafe { prefetch_run(strip + u64::from(first), end - first) };
        }
    }
}
