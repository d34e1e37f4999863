//! The warp that chooses the CTA's tiles, and loads them.
//!
//! CTAs draw every item from one counter. So whoever has an earlier item is running, which lets the
//! [adders](super::adders) wait for it.

use super::adders::Orders;
use super::{
    NO_MORE, NOTE, OF_KEYS, OF_QUERIES, OF_VALUES, Own, Rings, StepStatistics, Tile, Tokens, control, uniform,
};
use crate::abi::Policy;
use crate::abi::attention::backward::hopper::Params;
use crate::abi::attention::backward::{HALF_TILE, Pass, Side, TILE};
use crate::attention::backward::work::{Step, Work};
use crate::ptx::float::{hidden, keep_rolled};
use crate::ptx::mbarrier::Mbarrier;
use crate::ptx::{atomic, memory, tma, warp};
use crate::tile::Stage;
use cuda_std::thread;

/// Loads every tile that falls to this CTA, and then says that there are no more.
///
/// # Safety
/// As for the kernel. One whole warp calls it, after waiting for the kernel ahead.
#[inline(always)]
pub unsafe fn run<T: Tile, const STEP: usize, const WIDTH: usize>(p: &Params, rings: Rings<T, STEP, WIDTH>) {
    let (passes, [queries, keys]) = (Pass::count_over_keys(WIDTH as u32), &p.common.schedules);
    let key_items = passes * keys.items;
    let items = key_items + if T::SHAPE.fused { 0 } else { queries.items };
    let mut loader = Loader { p, rings, orders: Orders::new::<T>() };
    // SAFETY: the counter is ours. Each CTA draws once past the last item, so the last draw leaves it at zero. This is
    // the only producer of each ring, and the inbox is empty before its note is written.
    unsafe {
        loop {
            keep_rolled();
            let last = items + thread::grid_dim_x() - 1;
            let item = warp::from_lane(if warp::elect() { atomic::draw(p.tickets, last) } else { 0 }, 0);
            if item >= items {
                break;
            }
            let (side, item, kind) = match T::SHAPE.fused || item < key_items {
                true => (Side::Keys, item / passes, OF_KEYS + item % passes),
                false => (Side::Queries, item - key_items, OF_QUERIES),
            };
            loader.load(side, item, kind);
        }
        let inbox = loader.rings.inbox.acquire();
        if warp::elect() {
            write_note::<T>(Work::NONE, NO_MORE);
            inbox.barrier().arrive_if(true);
        }
        if T::SHAPE.fused {
            loader.orders.end();
        }
    }
}

/// # Safety
/// The inbox is empty.
#[inline(always)]
unsafe fn write_note<T: Tile>([first, [a, b, c, _]]: [memory::Words; 2], kind: u32) {
    // SAFETY: no consumer reads the note before the inbox is full.
    unsafe {
        memory::store_shared(control::<T>(NOTE), first);
        memory::store_shared(control::<T>(NOTE) + 16, [a, b, c, kind]);
    }
}

struct Loader<'a, T: Tile, const STEP: usize, const WIDTH: usize> {
    p: &'a Params,
    rings: Rings<T, STEP, WIDTH>,
    orders: Orders,
}

impl<T: Tile, const STEP: usize, const WIDTH: usize> Loader<'_, T, STEP, WIDTH> {
    /// Loads one item of a side's schedule, for a pass of this `kind`.
    ///
    /// # Safety
    /// As for [`run`]. The schedule has the item.
    #[inline(always)]
    unsafe fn load(&mut self, side: Side, item: u32, kind: u32) {
        let common = &self.p.common;
        // SAFETY: the work and its steps are within the problem, and this is the rings' only producer.
        unsafe {
            let work = Work::from_words(Work::find(common, side, item).words().map(uniform));
            if !work.has_any_of(TILE) {
                return;
            }
            if warp::elect() {
                self.prefetch(side, &work);
            }
            // The ring has room before the inbox has, so the first step sets out ahead of the tile itself.
            let (mut step, mut delivered) = (work.first_step(common, side, TILE, STEP as u32), false);
            loop {
                keep_rolled();
                if step.exists() {
                    self.load_step(side, &work, &step, kind);
                    step = step.next(common, side, STEP as u32);
                }
                if !delivered {
                    self.deliver(side, &work, kind);
                }
                if !step.exists() {
                    break;
                }
                // Hidden, or LLVM would copy the loop for its first step.
                delivered = hidden(1) != 0;
            }
        }
    }

    /// The TMA's coordinates of one token of an input.
    #[inline(always)]
    fn coordinates(&self, side: Side, operand: u32, token: i32, [head, sequence]: [u32; 2]) -> [u32; 4] {
        let masks = self.p.batch_masks[side as usize][operand as usize % 2];
        [0, token as u32, head & masks[0], sequence & masks[1]]
    }

    /// Has the TMA fill `tile` from `token` on.
    ///
    /// # Safety
    /// The tile is not in use, and `full` expects its bytes.
    #[inline(always)]
    unsafe fn copy<const ROWS: usize>(
        &self,
        tile: Tokens<T, ROWS, WIDTH>,
        (side, operand): (Side, u32),
        (token, batch): (i32, [u32; 2]),
        full: Mbarrier,
        policy: Policy,
    ) {
        for row in (0..ROWS as u32 / HALF_TILE).map(|half| half * HALF_TILE) {
            let (map, at) = (
                &self.p.maps[side as usize][operand as usize % 2],
                self.coordinates(side, operand, token + row as i32, batch),
            );
            // SAFETY: the host made the map, with boxes of half a tile.
            unsafe { tile.rows::<{ HALF_TILE as usize }>(row).load_with(map, at, full, policy) };
        }
    }

    /// The tensor cores wait while a tile's own operands arrive, so those had better come from L2.
    ///
    /// # Safety
    /// The maps describe live memory.
    #[inline(always)]
    unsafe fn prefetch(&self, side: Side, work: &Work) {
        let (batch, slab_width) = (work.batch(&self.p.common, side), Own::<T, WIDTH>::SLAB_WIDTH);
        for index in 0..hidden(4 * WIDTH as u32 / slab_width) {
            keep_rolled();
            let (operand, token) = (index % 2, work.first + (index / 2 % 2 * HALF_TILE) as i32);
            let [_, token, head, sequence] = self.coordinates(side, operand, token, batch);
            // SAFETY: the host made the map.
            unsafe {
                tma::prefetch(
                    &self.p.maps[side as usize][operand as usize],
                    [index / 4 * slab_width, token, head, sequence],
                )
            };
        }
    }

    /// Gives the consumers a tile's own operands, as soon as they are done with the last.
    ///
    /// # Safety
    /// As for [`run`].
    #[inline(always)]
    unsafe fn deliver(&mut self, side: Side, work: &Work, kind: u32) {
        let (at, differentiates) = ((work.first, work.batch(&self.p.common, side)), kind != OF_VALUES);
        // SAFETY: the inbox is empty before it is written, and the arrival follows the note.
        unsafe {
            let inbox = self.rings.inbox.acquire();
            if !warp::elect() {
                return;
            }
            write_note::<T>(work.words(), kind);
            let ((first, second), full) = (inbox.tiles(), inbox.barrier());
            full.arrive_expecting(Own::<T, WIDTH>::BYTES << u32::from(differentiates));
            self.copy(first, (side, 0), at, full, Policy::EvictFirst);
            if differentiates {
                self.copy(second, (side, 1), at, full, Policy::EvictFirst);
            }
        }
    }

    /// Loads one step. The operand that is needed longer goes second, so even three stages keep ahead.
    ///
    /// # Safety
    /// As for [`run`]. The step exists.
    #[inline(always)]
    unsafe fn load_step(&mut self, side: Side, work: &Work, step: &Step, kind: u32) {
        let common = &self.p.common;
        let sums_values = side == Side::Keys && kind == OF_KEYS + Pass::count_over_keys(WIDTH as u32) - 1;
        let at = (step.first, work.other_batch(common, side, step));
        // SAFETY: each stage is empty before it is filled. The statistics have every strip of a step that exists.
        unsafe {
            for turn in 0..2 {
                let stage = self.rings.tokens.acquire();
                if warp::elect() {
                    let (tile, full) = stage.fill();
                    self.copy(tile, (side.other(), turn ^ u32::from(!sums_values)), at, full, Policy::Normal);
                }
            }
            if side == Side::Keys {
                let (strip, stage) = (work.query_strip(common, step), self.rings.statistics.acquire());
                if warp::elect() {
                    let (statistics, full) = stage.fill();
                    tma::load_run(statistics.0, common.statistics_of(strip), StepStatistics::<STEP>::BYTES, full);
                }
                if T::SHAPE.fused {
                    self.orders.give::<T>(common, work, step, strip);
                }
            }
        }
    }
}
