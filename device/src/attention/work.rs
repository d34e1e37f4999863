//! One CTA's queries and keys, and where its results go.
//!
//! Query heads that share a head of keys become the rows of one matrix, token by token, so a tile reads those
//! keys once for all of them. In decoding, where each head has one query, they are all the rows there are.

use super::packed::{Search, Tiling};
use super::softmax::{Softmax, with_sink};
use super::splits::{self, Split, Splits};
use super::{element, keys};
use crate::abi::Matrix;
use crate::abi::attention::tiled::{GRAIN, Params, Tile, grains, partial_bytes};
use crate::abi::attention::{Problem, Sequence, Span};
use crate::abi::{DType, Fault};
use crate::fault::report_if;
use crate::number::Number;
use crate::ptx::bits::select;
use crate::ptx::float::keep_rolled;
use crate::ptx::memory::{load_if, prefetch_l2_if, store_if};
use crate::ptx::{grid, warp};
use cuda_std::thread;

/// One row of Q, and so of the output, the mask and the bias.
#[derive(Clone, Copy)]
pub struct Query {
    /// Its batch index: see [`Sequence::query_origin`].
    pub sequence: u32,
    pub head: u32,
    pub token: u32,
}

impl Query {
    /// The one at `row` of those that share `kv_head`.
    #[inline(always)]
    pub fn grouped(p: &Problem, sequence: u32, kv_head: u32, row: u32) -> Self {
        let (token, member) = p.group.divide(row);
        Self { sequence, head: kv_head * p.group.get() + member, token }
    }

    /// The address of one element of its row.
    #[inline(always)]
    pub fn at(&self, matrix: &Matrix, column: u32) -> u64 {
        matrix.at([self.head, self.sequence], self.token, column)
    }

    /// Ends its `softmax`, whose sum is whole, and returns what turns its weighted values into the output. Stores its
    /// log-sum-exp, if that was asked for and this thread `leads` those that hold the row.
    ///
    /// # Safety
    /// `p` describes live memory, which has this head, and this query if the thread leads. Only one thread does.
    #[inline(always)]
    pub unsafe fn conclude(&self, p: &Problem, softmax: &Softmax, leads: bool) -> f32 {
        let (mut share, mut log_sum_exp) = (1.0, softmax.log_sum_exp(&p.scale));
        // SAFETY: the sinks and the log-sum-exp are live if they have an address, and only the row's leader writes.
        unsafe {
            if p.sinks.address != 0 {
                let sink = element::load(p.sink_dtype, true, p.sinks.at([self.head, 0], 0, 0));
                [share, log_sum_exp] = with_sink(log_sum_exp, sink);
            }
            if p.lse.address != 0 {
                store_if(leads, self.at(&p.lse, 0), 4, f32::pack(&[log_sum_exp]));
            }
        }
        softmax.normaliser() * share * p.dropout.gain
    }
}

/// The slot of work that has all of its head's keys.
const WHOLE: u32 = u32::MAX;

/// A tile of rows, and the keys that it takes them through.
#[derive(Clone, Copy)]
pub struct Work {
    pub sequence: Sequence,
    pub kv_head: u32,
    first_row: u32,
    pub keys: Span,
    /// Where its results wait for the merge, or [`WHOLE`].
    slot: u32,
}

/// Where one row's weighted values go.
pub struct Outlet {
    pub address: u64,
    pub stride: i64,
    pub dtype: DType,
    /// What they are multiplied by on the way.
    pub factor: f32,
    /// How many there are: none, for a row past the last.
    pub columns: u32,
}

/// Waits for the kernel ahead, and then has `compute` do each part of this CTA's split, for its `tile`.
///
/// # Safety
/// The whole CTA calls it. `params` describes live memory, and the grid.
#[inline(always)]
pub unsafe fn for_each(params: &Params, tile: Tile, mut compute: impl FnMut(&Stowed)) {
    let (p, rows, is_split) = (&params.problem, tile.rows, tile.crosses_heads() && params.cuts_across_heads());
    let (index, _) = params.tiles.divide(thread::block_idx_x());
    let (head, _) = params.splits_per_head.divide(index);
    if (p.lengths.address != 0) | p.is_packed() {
        // SAFETY: any lengths are live, and have the first sequence's.
        unsafe { prefetch_l2_if(p.lengths.address != 0, p.lengths.address) };
        grid::wait_for_previous();
    }

    let mut split = match is_split {
        // SAFETY: the parameters are live and have splits, and any lengths are ready.
        true => unsafe { Splits::new(params) }.cut(index),
        false => Split { head, offset: 0, left: 1 },
    };
    while split.left != 0 {
        keep_rolled();
        // Through a shuffle, or all that follows from it would be kept in registers from part to part.
        let (index, turn) = params.tiles.divide(warp::from_lane(thread::block_idx_x(), 0));
        // SAFETY: the whole warp is here, the problem is live, and any lengths or starts are ready.
        let Some((sequence, kv_head, number)) = (unsafe { locate_tile(params, rows, split.head, turn) }) else {
            return;
        };
        let (all, grains) = (p.visible(0, p.queries - 1, sequence.keys), grains(p, sequence.keys));
        let taken = if is_split { split.left.min(grains - split.offset) } else { grains };
        let (before, count, is_whole) = if is_split {
            (split.offset * GRAIN, taken * GRAIN, taken == grains)
        } else {
            let (parts, steps) = (params.splits_per_head, all.count().div_ceil(tile.keys));
            let count = parts.divide(steps + parts.get() - 1).0.max(1) * tile.keys;
            (parts.divide(index).1 * count, count, parts.get() == 1)
        };
        let slot = if is_whole { WHOLE } else { splits::slot(index, before != 0) };
        let mut work = Work { sequence, kv_head, first_row: number * rows, keys: all, slot };
        let seen = p.seen(work.query(p, 0).token, work.query(p, rows - 1).token, sequence.queries, sequence.keys);
        work.keys = seen.within(Span { start: all.start + before, end: all.start + before + count });
        let stowed = work.stow([split.head + 1, split.left.saturating_sub(taken)]);
        if tile.warps[1] > 1 {
            // SAFETY: the work is within the live problem.
            unsafe { work.prefetch(p, tile) };
        }
        grid::wait_for_previous_after(stowed.own);
        grid::release_next();
        compute(&stowed);
        if !tile.crosses_heads() {
            return;
        }
        split = Split { head: stowed.number(8), offset: 0, left: stowed.number(9) };
    }
}

/// The sequence, the head of keys and the tile of `rows` that a `head`'s CTAs take at this `turn`, if there is one.
/// Later rows see more keys under a causal mask, so they start first.
///
/// # Safety
/// The whole warp calls it. `params` describes live memory, and any lengths or starts are ready. The head exists: it
/// counts through all sequences, unless they are packed.
#[inline(always)]
unsafe fn locate_tile(params: &Params, rows: u32, head: u32, turn: u32) -> Option<(Sequence, u32, u32)> {
    let p = &params.problem;
    if p.is_packed() {
        let tiling = Tiling { p, side: 0, rows_per_token: p.group.get(), height: rows };
        // SAFETY: the whole warp is here, and the starts are live and ready.
        let found = unsafe { tiling.find(&mut Search::default(), turn) }?;
        return Some((found.sequence, head, found.first_tile + found.tiles - 1 - turn));
    }
    let (sequence, kv_head) = p.kv_heads.divide(head);
    // SAFETY: the lengths are live and ready, and the head is in a sequence that exists.
    let length = warp::from_lane(unsafe { keys::length(p, sequence) }, 0);
    Some((p.sequence(sequence, length), kv_head, params.tiles.get() - 1 - turn))
}

/// A [`Work`] whose numbers share one register: each lane holds another. Main loops have none to spare.
#[derive(Clone, Copy)]
pub struct Stowed {
    own: u32,
}

impl Stowed {
    /// The work. What follows from it is worked out here, and not kept in registers. The whole warp calls it.
    #[inline(always)]
    pub fn here(&self) -> Work {
        let at = |lane| self.number(lane);
        let sequence = Sequence { index: at(0), query_origin: at(1), queries: at(2), key_origin: at(3), keys: at(4) };
        Work { sequence, kv_head: at(5), first_row: at(6), keys: self.keys(), slot: at(7) }
    }

    /// The work's keys alone.
    #[inline(always)]
    pub fn keys(&self) -> Span {
        Span { start: self.number(10), end: self.number(11) }
    }

    #[inline(always)]
    fn number(&self, lane: u32) -> u32 {
        warp::from_lane(self.own, lane)
    }
}

impl Work {
    /// Puts it away with the `next` part's head and what is left of the split. The whole warp calls it.
    #[inline(always)]
    fn stow(&self, next: [u32; 2]) -> Stowed {
        let (Sequence { index, query_origin, queries, key_origin, keys }, lane) = (self.sequence, warp::lane_here());
        let (Self { kv_head, first_row, slot, keys: Span { start, end }, .. }, [head, left]) = (*self, next);
        let numbers = [index, query_origin, queries, key_origin, keys, kv_head, first_row, slot, head, left, start];
        let mut own = end;
        for i in 0..numbers.len() {
            own = select(lane == i as u32, numbers[i], own);
        }
        Stowed { own }
    }

    /// The same keys for the tile that starts so many `rows` further down.
    #[inline(always)]
    pub fn below(&self, rows: u32) -> Self {
        Self { first_row: self.first_row + rows, ..*self }
    }

    /// Whether other CTAs have other keys for the same rows.
    #[inline(always)]
    pub fn is_partial(&self) -> bool {
        self.slot != WHOLE
    }

    /// The query in one `row` of the tile. Rows past the last repeat it, and are never stored.
    #[inline(always)]
    pub fn query(&self, p: &Problem, row: u32) -> Query {
        Query::grouped(p, self.sequence.query_origin, self.kv_head, (self.first_row + row).min(self.rows(p) - 1))
    }

    /// The rows of all the sequence's tiles.
    #[inline(always)]
    fn rows(&self, p: &Problem) -> u32 {
        self.sequence.queries * p.group.get()
    }

    /// Whether one `row` of the tile exists.
    #[inline(always)]
    pub fn has_row(&self, p: &Problem, row: u32) -> bool {
        self.first_row + row < self.rows(p)
    }

    /// Starts to bring the first step's keys and values into L2, which need not wait for the kernel ahead. Decoding is
    /// short enough to feel that trip to memory.
    ///
    /// # Safety
    /// The work is within the problem, which is live.
    #[inline(always)]
    unsafe fn prefetch(&self, p: &Problem, tile: Tile) {
        let lines = tile.row_bytes() / 128;
        for turn in 0..tile.keys * lines / tile.threads() {
            let line = turn * tile.threads() + thread::thread_idx_x();
            let (key, column) = (self.keys.start + line / lines, line % lines * 128 / tile.element_bytes);
            let (wanted, batch) =
                ((p.pages.address == 0) & (key < self.keys.end), [self.kv_head, self.sequence.key_origin]);
            // SAFETY: only elements that exist are named.
            unsafe {
                prefetch_l2_if(wanted & (column < p.head_size), p.k.at(batch, key, column));
                prefetch_l2_if(wanted & (column < p.value_size), p.v.at(batch, key, column));
            }
        }
    }

    /// What dropout calls one `row` of the tile.
    #[inline(always)]
    pub fn dropout_row(&self, p: &Problem, row: u32) -> u32 {
        let query = self.query(p, row);
        query.head * self.sequence.queries + query.token
    }

    /// The keys in the window of one `row` of the tile, up to this work's last.
    #[inline(always)]
    pub fn visible(&self, p: &Problem, row: u32) -> Span {
        let token = self.query(p, row).token;
        p.seen(token, token, self.sequence.queries, self.sequence.keys).within(Span { start: 0, ..self.keys })
    }

    /// What the page table says of `key`, if there is a table and the key is not past this work's last.
    ///
    /// # Safety
    /// `p` describes live memory.
    #[inline(always)]
    pub unsafe fn page(&self, p: &Problem, key: u32) -> u32 {
        let entry = p.pages.at([0, 0], self.sequence.key_origin, p.page_size.divide(key).0);
        // SAFETY: an entry is read only if there is a table, which is live. The work's keys are within the sequence's
        // length.
        unsafe { load_if((p.pages.address != 0) & (key < self.keys.end), entry, 4)[0] }
    }

    /// The address of a key's row in `matrix`, which is K or V, given its [`page`](Self::page). It is 0 for a key past
    /// this work's last, or on a page out of range, which is reported. Such a row must become zeros: even with no
    /// weight, a NaN would spoil a sum.
    ///
    /// # Safety
    /// `p` describes live memory.
    #[inline(always)]
    pub unsafe fn locate(&self, p: &Problem, matrix: &Matrix, key: u32, page: u32) -> u64 {
        let (is_paged, wanted) = (p.pages.address != 0, key < self.keys.end);
        let (page, is_bad) =
            (if is_paged { page } else { self.sequence.key_origin }, is_paged & wanted & (page >= p.page_count));
        let address = matrix.at([self.kv_head, page], p.page_size.divide(key).1, 0);
        // SAFETY: only a page table can give a bad page, and with one there is a record.
        unsafe { report_if(is_bad, p.fault, Fault::Index, (page as i32).into(), p.page_count.into()) };
        if wanted & !is_bad { address } else { 0 }
    }

    /// Stores what is to be kept of one row's `softmax`, whose sum is whole, and says where its values go. Those of a
    /// partial result go to the merge as they are.
    ///
    /// # Safety
    /// `params` describes live memory. Of the threads that hold the row, one `leads`.
    #[inline(always)]
    pub unsafe fn finish(&self, params: &Params, row: u32, softmax: &Softmax, leads: bool) -> Outlet {
        let (p, query) = (&params.problem, self.query(&params.problem, row));
        let exists = self.has_row(p, row);
        let columns = if exists { p.value_size } else { 0 };
        if self.is_partial() {
            let partial = partial(params, self.slot, self.first_row + row);
            // SAFETY: the scratch memory has this slot for every row that exists, and one thread leads each.
            unsafe { store_if(exists & leads, partial, 8, f32::pack(&[softmax.max, softmax.sum])) };
            return Outlet { address: partial + 8, stride: 4, dtype: DType::F32, factor: 1.0, columns };
        }
        // SAFETY: the query exists where its thread leads, and only one does.
        let factor = unsafe { query.conclude(p, softmax, exists & leads) };
        Outlet { address: query.at(&p.out, 0), stride: p.out.col_stride, dtype: p.dtype, factor, columns }
    }
}

/// The address of the partial result of one row.
#[inline(always)]
pub fn partial(params: &Params, slot: u32, row: u32) -> u64 {
    let p = &params.problem;
    let index = u64::from(slot) * u64::from(p.rows()) + u64::from(row);
    params.partials + index * u64::from(partial_bytes(p.value_size))
}
