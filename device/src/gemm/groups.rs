//! Grouped products: each of `a`'s [segments](crate::tile::segments) of rows has a `b` of its own.
//!
//! The gradient of those `b`s has groups [along k](along_k): each segment of k is summed into an output of its own.

use crate::abi::gemm::{Item, Params};
use crate::tile::segments::{Cursor, Search, Tiled};

/// An item of work, and the rows of the output that it stands for.
#[derive(Clone, Copy)]
pub struct GroupTile {
    /// With groups, its `tile_row` counts from the group's first.
    pub item: Item,
    /// The tile's first row.
    pub row: u32,
    /// The row after the group's last. Rows from there on may be loaded, but are never stored.
    pub end: u32,
}

/// The number of tiles of `height` rows.
///
/// # Safety
/// The whole warp calls it, after waiting for the kernel ahead. `p` is grouped, and describes live memory.
#[inline(always)]
pub unsafe fn count(p: &Params, height: u32) -> u32 {
    // SAFETY: the whole warp is here, and the groups' sizes are ready.
    unsafe { Tiled { segments: &p.groups, rows: p.m, height }.count() * p.tile_cols.get() }
}

/// The tile numbered `index`, of `height` rows, unless there are fewer. The search for tile 0 reports a bad size.
///
/// # Safety
/// As for [`count`]. `search` is new, or was last used for no later a tile.
#[inline(always)]
pub unsafe fn find(p: &Params, search: &mut Search, height: u32, index: u32) -> Option<GroupTile> {
    let tiled = Tiled { segments: &p.groups, rows: p.m, height };
    // SAFETY: the whole warp is here, the groups' sizes are ready, and the search has not passed this tile.
    let group = unsafe { tiled.find(search, p.tile_cols.divide(index).0, index == 0) }?;
    let item = p.scheduler.item_in_group(group.index, group.tiles, index - group.first_tile * p.tile_cols.get());
    Some(GroupTile { item, row: group.start + item.tile_row * height, end: group.end })
}

/// The item numbered `index`, where the groups cut k. Its outer batch index is its group's first k, and it has that
/// group's k-blocks of `depth`, which may be none.
///
/// # Safety
/// As for [`count`]. `cursor` is new, or was last used for no later an item.
#[inline(always)]
pub unsafe fn along_k(p: &Params, cursor: &mut Cursor, depth: u32, index: u32) -> Item {
    let (item, tiled) = (p.scheduler.item(index), Tiled { segments: &p.groups, rows: p.k, height: depth });
    // SAFETY: the whole warp is here, the groups' sizes are ready, and items come group by group.
    let ks = unsafe { tiled.rows_of(cursor, item.batch[0]) };
    let (batch, group_k) = ([item.batch[0], ks.start], ks.end - ks.start);
    Item { batch, first_k_block: 0, k_blocks: group_k.div_ceil(depth), slices: 1, group_k, ..item }
}

/// Has the first CTA report a bad size, where the groups cut k.
///
/// # Safety
/// As for [`count`].
#[inline(always)]
pub unsafe fn check_along_k(p: &Params) {
    if cuda_std::thread::block_idx_x() == 0 {
        // SAFETY: the whole warp is here, and the groups' sizes are ready.
        unsafe { Tiled { segments: &p.groups, rows: p.k, height: 1 }.find(&mut Search::default(), 0, true) };
    }
}
