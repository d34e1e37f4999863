//! The warp that chooses the CTA's tiles, tells the others of each, and loads its queries.

use super::schedule::Items;
use super::work::{Step, Work};
use super::{Queries, Tile, inbox, note};
use crate::abi::Policy;
use crate::abi::attention::dropout::Salts;
use crate::abi::attention::hopper::{Array, GROUP_ROWS, Params, SLAB_WIDTH};
use crate::attention::dropout;
use crate::ptx::memory::{self, Words};
use crate::ptx::{float, tma, warp};
use crate::tile::Empty;

/// Hands out every tile that falls to this CTA, and then says that there are no more.
///
/// # Safety
/// As for the kernel. One whole warp calls it.
#[inline(always)]
pub unsafe fn run<T: Tile, const WIDTH: usize>(p: &Params) {
    let (shape, producer) = (T::SHAPE, T::SHAPE.consumers);
    // SAFETY: the whole warp is here. An inbox is written only once it is empty, and the arrival follows the note.
    unsafe {
        let mut items = Items::new(p);
        let mut for_producer = acquire::<T, WIDTH>(producer, 0);
        let mut next = items.present(p, shape);
        while let Some((tile, head, sequence)) = next {
            let mut work = Work {
                batch: [p.problem.group.divide(head).0, sequence.key_origin],
                first_query: (tile * shape.rows()) as i32
                    - shape.spare_rows(sequence.queries, p.problem.is_packed()) as i32,
                queries: sequence.queries,
                length: sequence.keys,
                piece: items.piece(p),
                step: Step::default(),
                salts: Salts::default(),
            };
            work.step = work.first_step(p, shape);
            if warp::elect() {
                write::<T>(producer, work.note());
                for_producer.barrier().arrive_if(true);
            }
            work.batch = [head, sequence.query_origin];
            if shape.adjusts {
                work.salts = dropout::salts(&p.problem.dropout, sequence.index);
            }
            prefetch::<T>(p, items.round, &work);
            // The later a CTA draws its next item, the more evenly the CTAs end. But a tile of one step is over too
            // soon to hide the draw and the search, so those go before the wait to deliver it.
            let (round, is_brief) = (items.round, work.step.is_last() & (items.round != 0));
            for turn in 0..float::hidden(2) {
                float::keep_rolled();
                if (turn == 0) == is_brief {
                    items.advance(p, shape);
                    next = items.present(p, shape);
                } else {
                    deliver::<T, WIDTH>(p, round, &work);
                    for_producer = acquire::<T, WIDTH>(producer, round + 1);
                }
            }
        }
        for reader in (0..float::hidden(producer + 1)).rev() {
            let stage = acquire::<T, WIDTH>(reader, items.round);
            if warp::elect() {
                write::<T>(reader, Work::NONE);
                stage.barrier().arrive_if(true);
            }
        }
    }
}

/// Waits until a `reader` is done with the tile before the CTA's `round`th.
///
/// # Safety
/// The whole warp calls it, and has filled that inbox in each round before.
#[inline(always)]
unsafe fn acquire<T: Tile, const WIDTH: usize>(reader: u32, round: u32) -> Empty<Queries<T, WIDTH>> {
    let mut inbox = inbox::<T, WIDTH>(reader);
    inbox.advance(round % 2);
    // SAFETY: this is the inbox's only producer, and it has filled it in each round before.
    unsafe { inbox.acquire() }
}

/// # Safety
/// One thread calls it, while the `reader`'s inbox is empty.
#[inline(always)]
unsafe fn write<T: Tile>(reader: u32, words: [Words; 3]) {
    for i in 0..2 + usize::from(T::SHAPE.adjusts) {
        // SAFETY: nobody reads the note of an empty inbox.
        unsafe { memory::store_shared(note::<T>(reader) + 16 * i as u32, words[i]) };
    }
}

/// Brings the queries of any tile but the first to L2. Once delivered, they have only one turn in which to arrive.
///
/// # Safety
/// The whole warp calls it. The map of the queries describes live memory.
#[inline(always)]
unsafe fn prefetch<T: Tile>(p: &Params, round: u32, work: &Work) {
    let map = &p.maps[Array::Queries as usize];
    for consumer in 0..float::hidden(if round > 0 { T::SHAPE.consumers } else { 0 }) {
        float::keep_rolled();
        let [_, token, head, sequence] = work.coordinates(p, Array::Queries, consumer * GROUP_ROWS);
        if work.has_rows(consumer * GROUP_ROWS, GROUP_ROWS) && warp::elect() {
            for slab in 0..T::SHAPE.slabs() {
                // SAFETY: the host made the map.
                unsafe { tma::prefetch(map, [slab * SLAB_WIDTH, token, head, sequence]) };
            }
        }
    }
}

/// Gives each consumer its queries for the CTA's tile numbered `round`, as soon as it is done with the last.
///
/// # Safety
/// The whole warp calls it, once for each `round` in order. The map of the queries describes live memory.
#[inline(always)]
unsafe fn deliver<T: Tile, const WIDTH: usize>(p: &Params, round: u32, work: &Work) {
    let map = &p.maps[Array::Queries as usize];
    for consumer in 0..float::hidden(T::SHAPE.consumers) {
        float::keep_rolled();
        let at = work.coordinates(p, Array::Queries, consumer * GROUP_ROWS);
        // SAFETY: the inbox is empty before it is written, and the arrival follows the note.
        unsafe {
            let stage = acquire::<T, WIDTH>(consumer, round);
            if warp::elect() {
                write::<T>(consumer, work.note());
                // The TMA is slow to give zeros, and a consumer with no rows may as well keep its last queries.
                if round == 0 || work.has_rows(consumer * GROUP_ROWS, GROUP_ROWS) {
                    let (queries, full) = stage.fill();
                    queries.load_with(map, at, full, Policy::EvictFirst);
                } else {
                    stage.barrier().arrive_if(true);
                }
            }
        }
    }
}
