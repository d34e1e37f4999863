//! Which tiles a CTA takes. That changes nothing in their results.

use crate::abi::attention::Sequence;
use crate::abi::attention::hopper::{Params, Shape};
use crate::attention::keys;
use crate::attention::packed::{Found, Search, Tiling};
use crate::attention::splits::divide;
use crate::ptx::{atomic, grid, warp};
use cuda_std::thread;

/// A CTA's way through the items, each of which is one piece of a tile. Its methods are for the whole warp.
pub struct Items {
    /// Of packed sequences, it is too large until the first item is under way.
    count: u32,
    index: u32,
    /// How many this CTA has taken.
    pub round: u32,
    search: Search,
}

impl Items {
    #[inline(always)]
    pub fn new(p: &Params) -> Self {
        let count = p.schedule.items * p.pieces.count.get();
        Self { count, index: thread::block_idx_x(), round: 0, search: Search::default() }
    }

    /// The present item's tile, head and sequence, if there is one. The kernel ahead has then ended.
    ///
    /// # Safety
    /// `p` is what `new` was given, and describes live memory.
    #[inline(always)]
    pub unsafe fn present(&mut self, p: &Params, shape: Shape) -> Option<(u32, u32, Sequence)> {
        if self.index >= self.count {
            return None;
        }
        if p.problem.is_packed() {
            grid::wait_for_previous();
            // SAFETY: the starts are live and ready, and a CTA's items only rise.
            let found = unsafe { tiling(p, shape).find(&mut self.search, p.schedule.heads.divide(self.index).0) }?;
            let [tile, head] = within_sequence(p, &found, self.index);
            return Some((tile, head, found.sequence));
        }
        let [tile, head, sequence] = p.schedule.item(p.pieces.count.divide(self.index).0);
        grid::wait_for_previous_after(head);
        // SAFETY: the lengths are live and ready, and an item's sequence exists.
        Some((tile, head, p.problem.sequence(sequence, unsafe { keys::length(&p.problem, sequence) })))
    }

    /// Which piece of its tile the present item is.
    #[inline(always)]
    pub fn piece(&self, p: &Params) -> u32 {
        p.pieces.count.divide(self.index).1
    }

    /// Moves on.
    ///
    /// # Safety
    /// It is called once after each item. The counter, if there is one, is live and began as zero.
    #[inline(always)]
    pub unsafe fn advance(&mut self, p: &Params, shape: Shape) {
        if p.problem.is_packed() && self.round == 0 {
            // SAFETY: the starts are live, and the kernel ahead had ended before the first item.
            self.count = unsafe { tiling(p, shape).count() } * p.schedule.heads.get();
        }
        let (cta, ctas, counter) = (thread::block_idx_x(), thread::grid_dim_x(), p.schedule.counter);
        self.round += 1;
        self.index = if counter == 0 {
            // To and fro, so that the CTA with the longest tile of one round has the shortest of the next.
            self.round * ctas + if self.round.is_multiple_of(2) { cta } else { ctas - 1 - cta }
        } else {
            // SAFETY: the counter is ours. Each item ends with one draw, so the last leaves it at zero.
            let ticket = if warp::lane() == 0 { unsafe { atomic::draw(counter, self.count - 1) } } else { 0 };
            ctas + warp::from_lane(ticket, 0)
        };
    }
}

#[inline(always)]
fn tiling(p: &Params, shape: Shape) -> Tiling<'_> {
    Tiling { p: &p.problem, side: 0, rows_per_token: 1, height: shape.rows() }
}

/// The tile and the head of an item of a packed sequence. Its heads fall into sections as the `Schedule`'s do.
#[inline(always)]
fn within_sequence(p: &Params, found: &Found, index: u32) -> [u32; 2] {
    let heads = p.schedule.heads.get();
    let fitting = divide(p.schedule.section_keys, found.sequence.keys).0.max(1).min(p.problem.kv_heads.get());
    let section_heads = fitting * p.problem.group.get();
    let (section, within) = divide((found.first_tile + found.tiles) * heads - 1 - index, section_heads * found.tiles);
    let (tile, head) = divide(within, section_heads.min(heads - section * section_heads));
    [tile, section * section_heads + head]
}
