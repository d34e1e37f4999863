//! One block's queries and keys, and where its results go.
//!
//! Query heads that share a head of keys are packed into the rows of one matrix, token by token, so a tile reads those
//! keys once for all of them. In decoding, where each head has one query, they are all the rows there are.

use super::keys;
use super::pieces::Slots;
use super::softmax::Softmax;
use crate::abi::DType;
use crate::abi::attention::tiled::{Params, Tile, partial_bytes};
use crate::abi::attention::{Problem, Span};
use crate::abi::gemm::Matrix;
use crate::number::Number;
use crate::ptx::grid;
use crate::ptx::memory::store_if;
use cuda_std::thread;

/// One row of Q, and so of the output, the mask and the bias.
#[derive(Clone, Copy)]
pub struct Query {
    pub sequence: u32,
    pub head: u32,
    pub token: u32,
}

impl Query {
    /// The one at `row` of those that share `kv_head`.
    #[inline(always)]
    pub fn packed(p: &Problem, sequence: u32, kv_head: u32, row: u32) -> Self {
        let (token, member) = p.group.divide(row);
        Self { sequence, head: kv_head * p.group.get() + member, token }
    }

    /// The address of one element of its row.
    #[inline(always)]
    pub fn at(&self, matrix: &Matrix, column: u32) -> u64 {
        matrix.at([self.head, self.sequence], self.token, column)
    }

    /// Stores its log-sum-exp, if that was asked for and this thread `leads` those that hold the row.
    ///
    /// # Safety
    /// `p` describes live memory, which has this query if the thread leads. Only one thread does.
    #[inline(always)]
    pub unsafe fn store_lse(&self, p: &Problem, softmax: &Softmax, leads: bool) {
        let words = f32::pack(&[softmax.log_sum_exp(&p.scale)]);
        // SAFETY: the caller's promise.
        unsafe { store_if(leads & (p.lse.address != 0), self.at(&p.lse, 0), 4, words) };
    }
}

/// A tile of rows, and the keys that it takes them through.
#[derive(Clone, Copy)]
pub struct Work {
    pub sequence: u32,
    pub kv_head: u32,
    first_row: u32,
    /// The sequence's length.
    pub length: u32,
    /// Whole steps, but for the last piece, which ends where the tile's last query stops seeing.
    pub keys: Span,
    slot: u32,
    /// Whether other blocks have other keys for the same rows.
    pub is_piece: bool,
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

impl Work {
    /// Waits for the kernel ahead, and finds this block's work. A slot that no sequence needs has none.
    ///
    /// # Safety
    /// The whole block calls it. `params` describes live memory, and the grid.
    #[inline(always)]
    pub unsafe fn begin(params: &Params, tile: Tile) -> Option<Self> {
        let p = &params.problem;
        let (rest, turn) = params.tiles.divide(thread::block_idx_x());
        let (slot, kv_head) = p.kv_heads.divide(rest);
        // Later rows see more keys under a causal mask, so they start first.
        let first_row = (params.tiles.get() - 1 - turn) * tile.rows;
        grid::wait_for_previous();
        grid::release_next();

        let Slots { sequence, first, count } = match params.shares {
            0 => Slots { sequence: slot, first: slot, count: 1 },
            // SAFETY: the caller's promise.
            _ => unsafe { Slots::find(params, |slots| slot.wrapping_sub(slots.first) < slots.count) },
        };
        if count == 0 {
            return None;
        }
        // SAFETY: the caller's promise.
        let length = unsafe { keys::length(p, sequence) };
        let token = |row: u32| p.group.divide(row.min(p.rows() - 1)).0;
        let all = p.visible(token(first_row), token(first_row + tile.rows - 1), length);
        let each = all.count().div_ceil(count).next_multiple_of(tile.keys);
        let bound = |piece: u32| (all.start + piece * each).min(all.end);
        let keys = Span { start: bound(slot - first), end: bound(slot - first + 1) };
        Some(Self { sequence, kv_head, first_row, length, keys, slot, is_piece: count > 1 })
    }

    /// The query in one `row` of the tile. Rows past the last repeat it, and are never stored.
    #[inline(always)]
    pub fn query(&self, p: &Problem, row: u32) -> Query {
        Query::packed(p, self.sequence, self.kv_head, (self.first_row + row).min(p.rows() - 1))
    }

    /// The keys in the window of one `row` of the tile.
    #[inline(always)]
    pub fn visible(&self, p: &Problem, row: u32) -> Span {
        let token = self.query(p, row).token;
        p.visible(token, token, self.length)
    }

    /// As [`keys::locate`]. Keys past this work's last are not wanted.
    ///
    /// # Safety
    /// `p` describes live memory.
    #[inline(always)]
    pub unsafe fn locate(&self, p: &Problem, matrix: &Matrix, key: u32, wanted: bool) -> u64 {
        // SAFETY: the caller's promise. The work's keys are within the sequence's length.
        unsafe { keys::locate(p, matrix, [self.kv_head, self.sequence], key, wanted & (key < self.keys.end)) }
    }

    /// Stores what is to be kept of one row's `softmax`, whose sum is whole, and says where its values go. Those of a
    /// piece go to the merge as they are.
    ///
    /// # Safety
    /// `params` describes live memory. Of the threads that hold the row, one `leads`.
    #[inline(always)]
    pub unsafe fn finish(&self, params: &Params, row: u32, softmax: &Softmax, leads: bool) -> Outlet {
        let (p, query) = (&params.problem, self.query(&params.problem, row));
        let exists = self.first_row + row < p.rows();
        let columns = if exists { p.value_size } else { 0 };
        if self.is_piece {
            let partial = partial(params, self.slot, self.kv_head, self.first_row + row);
            // SAFETY: the caller's promise.
            unsafe { store_if(exists & leads, partial, 8, f32::pack(&[softmax.max, softmax.sum])) };
            return Outlet { address: partial + 8, stride: 4, dtype: DType::F32, factor: 1.0, columns };
        }
        // SAFETY: the caller's promise.
        unsafe { query.store_lse(p, softmax, exists & leads) };
        let (address, factor) = (query.at(&p.out, 0), softmax.normaliser());
        Outlet { address, stride: p.out.col_stride, dtype: p.dtype, factor, columns }
    }
}

/// The address of the partial result of one row.
#[inline(always)]
pub fn partial(params: &Params, slot: u32, kv_head: u32, row: u32) -> u64 {
    let p = &params.problem;
    let index = u64::from(slot * p.kv_heads.get() + kv_head) * u64::from(p.rows()) + u64::from(row);
    params.partials + index * u64::from(partial_bytes(p.value_size))
}
