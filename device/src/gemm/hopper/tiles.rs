//! The items of work that fall to a CTA, and where their tiles lie.

use super::Config;
use crate::abi::gemm::Item;
use crate::abi::hopper::{Load, Params, Shape};
use crate::gemm::groups::{self, GroupTile};
use crate::ptx::{memory, warp};
use crate::tile::segments::{Cursor, Search};
use cuda_std::thread;

/// A tile, or one slice of its k-blocks.
#[derive(Clone, Copy)]
pub struct Work {
    /// Its number in the scheduler's order.
    pub index: u32,
    pub k_blocks: u32,
    /// Whether the CTA has none before it, and none after.
    pub is_first: bool,
    pub is_last: bool,
}

/// A CTA's work, in order. CTAs that multicast to each other walk together.
pub struct Tiles<'a> {
    p: &'a Params,
    next: u32,
    count: u32,
    shape: Shape,
    cursor: Cursor,
}

impl<'a> Tiles<'a> {
    /// # Safety
    /// The whole warp calls it and iterates, after waiting for the kernel ahead. `p` describes live memory.
    #[inline(always)]
    pub unsafe fn of_this_cta<C: Config>(p: &'a Params) -> Self {
        // SAFETY: the whole warp is here, and what the kernel ahead wrote is ready.
        let count = unsafe { if has_groups::<C>(p) { groups::count(&p.gemm, C::SHAPE.rows) } else { most::<C>(p) } };
        // The shuffle tells ptxas that all lanes agree.
        let count = if C::SHAPE.takes_groups() || C::SHAPE.is_split() { warp::from_lane(count, 0) } else { count };
        Self { p, next: first_and_step(p).0, count, shape: C::SHAPE, cursor: Cursor::default() }
    }
}

impl Iterator for Tiles<'_> {
    type Item = Work;

    #[inline(always)]
    fn next(&mut self) -> Option<Work> {
        let (index, (first, step)) = (self.next, first_and_step(self.p));
        if index >= self.count {
            return None;
        }
        self.next += step;
        let k_blocks = if self.shape.groups_along_k() {
            // SAFETY: the whole warp iterates, after the wait, and the indices rise.
            warp::from_lane(unsafe { along_k(self.p, &mut self.cursor, self.shape.depth(), index) }.k_blocks, 0)
        } else {
            self.p.gemm.scheduler.item(if self.shape.can_split_k() { index } else { 0 }).k_blocks
        };
        Some(Work { index, k_blocks, is_first: index == first, is_last: self.next >= self.count })
    }
}

/// Item `index`, where the groups cut k. An empty group has one k-block, of zeros.
///
/// # Safety
/// As for [`groups::along_k`].
#[inline(always)]
pub unsafe fn along_k(p: &Params, cursor: &mut Cursor, depth: u32, index: u32) -> Item {
    // SAFETY: the whole warp is here, the groups' sizes are ready, and the cursor has not passed this item.
    let item = unsafe { groups::along_k(&p.gemm, cursor, depth, index) };
    Item { k_blocks: item.k_blocks.max(1), ..item }
}

/// The number of this CTA's first item, and the step to its next.
#[inline(always)]
pub fn first_and_step(p: &Params) -> (u32, u32) {
    (thread::block_idx_x() >> p.multicast_log, thread::grid_dim_x() >> p.multicast_log)
}

/// This CTA's number among those that multicast an operand to each other, or 0.
#[inline(always)]
pub fn share(load: &Load) -> u32 {
    (thread::block_idx_x() & load.rank_bits) >> load.rank_shift
}

#[inline(always)]
pub fn has_groups<C: Config>(p: &Params) -> bool {
    C::SHAPE.needs_groups() || (C::SHAPE.takes_groups() && p.gemm.groups.count != 0)
}

/// At least the number of items. There are none if f32 operands could not be split.
///
/// # Safety
/// If they are split, the kernel ahead has ended.
#[inline(always)]
pub unsafe fn most<C: Config>(p: &Params) -> u32 {
    let asks = C::SHAPE.is_split() && p.gemm.fallback_flag != 0;
    // SAFETY: the flag is live, and the kernel that sets it has ended.
    if asks && unsafe { memory::load_if(true, p.gemm.fallback_flag, 4) }[0] != 0 { 0 } else { p.gemm.scheduler.items }
}

/// This CTA's part of item `index`, which is below [`most`], and its first column; unless the groups have fewer items.
/// CTAs that multicast b lie one above the other, and those that multicast a side by side.
///
/// # Safety
/// The whole warp calls it, with indices that never fall. If there are groups, the kernel ahead has ended.
#[inline(always)]
pub unsafe fn locate<C: Config>(p: &Params, search: &mut Search, index: u32) -> Option<(GroupTile, u32)> {
    let own = |tile: u32, load: &Load| tile * ((load.rank_bits >> load.rank_shift) + 1) + share(load);
    let tile = if has_groups::<C>(p) {
        // SAFETY: the whole warp is here, the groups' sizes are ready, and the search has not passed this item.
        unsafe { groups::find(&p.gemm, search, C::SHAPE.rows, index) }?
    } else {
        let item = p.gemm.scheduler.item(index);
        GroupTile { item, row: own(item.tile_row, &p.loads[1]) * C::SHAPE.rows, end: p.gemm.m }
    };
    Some((tile, own(tile.item.tile_col, &p.loads[0]) * C::SHAPE.cols()))
}
