//! The warps that keep the ring full.
//!
//! A warp takes over a hundred clocks to issue a copy, which is longer than a small stage takes to multiply. So up to
//! four warps take turns.

use super::mainloop::scales;
use super::stage::Ring;
use super::{Config, tiles, wait_for_barriers, wait_for_cluster};
use crate::abi::gemm::Item;
use crate::abi::hopper::{Cluster, Load, Params};
use crate::abi::{SWIZZLE_BYTES, TensorMap};
use crate::gemm::groups;
use crate::ptx::mbarrier::Mbarrier;
use crate::ptx::{async_copy, cluster, float, grid, tma, warp};
use crate::tile::Region;
use crate::tile::segments::{Cursor, Search};

/// Loads this CTA's k-blocks: with n producer warps, every nth from the one numbered `own`.
///
/// # Safety
/// As for the kernel. Every thread of the producer warpgroup calls it, with the number of its warp there.
#[inline(always)]
pub unsafe fn run<C: Config>(p: &Params, mut ring: Ring<C>, own: u32) {
    let (shape, (first, step), producers) = (C::SHAPE, tiles::first_and_step(p), p.producers);
    // SAFETY: the host made the maps. A stage is written only once it is empty, with the bytes that its barrier expects:
    // a multicast operand comes partly from other CTAs. Every path waits for the barriers and the cluster once.
    unsafe {
        if own >= producers {
            wait_for_barriers::<C>();
            return wait_for_cluster(p);
        }
        ring.advance(own);
        let (mut index, mut k_block, mut search, mut cursor) = (first, own, Search::default(), Cursor::default());
        // Unless that takes a look at memory, the first tile is located while the barriers are set up.
        let waits_first = tiles::has_groups::<C>(p) || shape.is_split() || shape.groups_along_k();
        let wait_for_others = || {
            wait_for_barriers::<C>();
            if p.cluster == Cluster::Multicast {
                wait_for_cluster(p);
            }
            grid::wait_for_previous();
        };
        if waits_first {
            wait_for_others();
        }
        if shape.groups_along_k() {
            groups::check_along_k(&p.gemm);
        }
        let items = tiles::most::<C>(p);
        while index < items {
            let Some((mut tile, col)) = tiles::locate::<C>(p, &mut search, index) else { break };
            if shape.groups_along_k() {
                tile.item = tiles::along_k(p, &mut cursor, shape.depth(), index);
            }
            let (a, b) = (Boxes::new::<C>(p, 0, &tile.item, tile.row), Boxes::new::<C>(p, 1, &tile.item, col));
            if index == first && !waits_first {
                wait_for_others();
            }
            while k_block < tile.item.k_blocks {
                float::keep_rolled();
                let stage = ring.acquire_every(producers);
                if warp::elect() {
                    let (to, full) = (stage.tiles(), stage.barrier());
                    full.arrive_expecting(a.bytes + b.bytes * if shape.gated { 2 } else { 1 });
                    a.load(a.map, k_block, to.a, full);
                    for product in 0..if shape.gated { float::hidden(2) } else { 1 } {
                        let map = if product == 0 { b.map } else { &p.maps[Params::GATE] };
                        b.load(map, k_block, to.b.after(product * shape.cols() * SWIZZLE_BYTES), full);
                    }
                }
                if scales::vary_along_k::<C>(p) {
                    scales::fetch(p, &stage, tile.item.batch, [tile.row, col], tile.item.first_k_block + k_block);
                }
                k_block += producers;
            }
            (index, k_block) = (index + step, k_block - tile.item.k_blocks);
        }

        if scales::vary_along_k::<C>(p) {
            async_copy::commit();
            async_copy::wait(0);
        }
        if p.cluster == Cluster::SplitK {
            wait_for_cluster(p);
        }
        // Our barriers must outlive the other CTAs' last arrivals on them.
        while p.multicast_log > 0 && k_block < p.shared.stages.get() {
            float::keep_rolled();
            let _ = ring.acquire_every(producers);
            k_block += producers;
        }
    }
}

/// The TMA boxes that make up this CTA's share of an operand's k-block.
///
/// The TMA fills a row beyond the operand's edge with zeros, but takes several times as long as to load one. Such rows
/// and columns only make results that are never stored, so they are left out, and the stage keeps whatever it held.
struct Boxes<'a> {
    load: &'a Load,
    map: &'a TensorMap,
    mn_major: bool,
    /// The elements in 128 bytes, and the tile's rows or columns.
    depth: u32,
    side: u32,
    /// The coordinates of the first box of the item's first k-block.
    at: [u32; 4],
    count: u32,
    /// A bit for each of the CTAs that it is multicast to.
    ctas: u16,
    /// What lands in a stage, from all of them.
    bytes: u32,
}

impl<'a> Boxes<'a> {
    /// Of operand `which`, from row or column `first`.
    #[inline(always)]
    fn new<C: Config>(p: &'a Params, which: usize, item: &Item, first: u32) -> Self {
        let (load, depth, side) = (&p.loads[which], C::SHAPE.depth(), [C::SHAPE.rows, C::SHAPE.cols()][which]);
        let mn_major = C::SHAPE.can_be_mn_major(which) && load.mn_major != 0;
        // A group's k is counted from its first, which is a coordinate of its own. Its last k-block ends where it does, so
        // its first starts below 0, and there the TMA loads zeros in place of the group before.
        let k = match C::SHAPE.groups_along_k() {
            true => item.group_k.wrapping_sub(item.k_blocks * depth),
            false => item.first_k_block * depth,
        };
        let (skipped, inside) = (tiles::share(load) * load.share_rows, load.extent.saturating_sub(first).min(side));
        let (map, [x, y], count, rows) = if mn_major {
            (which, [first, k.wrapping_add(skipped)], inside.div_ceil(depth), inside.div_ceil(depth) * depth)
        } else {
            let is_edge = inside < skipped + load.share_rows;
            (
                if is_edge { Params::EDGES + which } else { which },
                [k, first + skipped],
                (inside > skipped).into(),
                inside,
            )
        };
        let at = [x, y, item.batch[0] & load.batch_masks[0], item.batch[1] & load.batch_masks[1]];
        let ctas = (load.ranks << (cluster::rank() & !load.rank_bits)) as u16;
        Self { load, map: &p.maps[map], mn_major, depth, side, at, count, ctas, bytes: rows * SWIZZLE_BYTES }
    }

    /// Calls `copy` with the place in the stage and the coordinates of each box of a k-block.
    #[inline(always)]
    fn for_each(&self, k_block: u32, to: Region, copy: impl Fn(u32, [u32; 4])) {
        let (k, [x, y, inner, outer]) = (k_block * self.depth, self.at);
        let (x, y) = if self.mn_major { (x, y.wrapping_add(k)) } else { (x + k, y) };
        let to = to.address() + tiles::share(self.load) * self.load.share_rows * SWIZZLE_BYTES;
        for index in 0..self.side.div_ceil(self.depth) {
            // Hidden, or this would stay a loop, which takes longer than its one or two copies.
            if float::hidden(self.count) <= index {
                break;
            }
            copy(to + index * self.depth * SWIZZLE_BYTES, [x + self.depth * index, y, inner, outer]);
        }
    }

    /// # Safety
    /// `to` is part of a stage that is empty in every CTA that the copy reaches, and `full` expects its bytes.
    #[inline(always)]
    unsafe fn load(&self, map: &TensorMap, k_block: u32, to: Region, full: Mbarrier) {
        let policy = self.load.policy;
        // SAFETY: the caller holds the stage, which is empty in all CTAs of a multicast.
        unsafe {
            match self.load.rank_bits {
                0 => self.for_each(k_block, to, |to, at| tma::load(to, map, at, full, policy)),
                _ => self.for_each(k_block, to, |to, at| tma::multicast(self.ctas, to, map, at, full, policy)),
            }
        }
    }
}
