//! The main loop that any GPU can run: every warp copies its own share with `cp.async`.
//!
//! Turing has none, so there a warp waits for its loads. An SM's other warps keep enough of theirs in flight.

use super::{Warp, multiply_records};
use crate::abi::weights::{BLOCK, COPY_STAGES, FORMATS, Params, TOKEN_PITCH, WARPS};
use crate::gemm::groups::GroupTile;
use crate::gemm::weights::{Config, work};
use crate::number::Half;
use crate::ptx::float::{keep_rolled, opaque, opaque_address};
use crate::ptx::memory::{advance, dynamic_shared, load_if, store_shared};
use crate::ptx::{async_copy, grid, warp};
use crate::tile::global::step;
use cuda_std::thread;

/// Waits for the kernel ahead, and adds a warp's products to `sums`. A stage holds each warp's two records, and then
/// each turn's activations.
///
/// # Safety
/// As for the kernel. The whole CTA calls it.
#[inline(always)]
pub(super) unsafe fn mainloop<C: Config, const F: usize>(p: &Params, tile: &GroupTile, me: Warp, sums: &mut [f32]) {
    let (lane, turns) = (warp::lane(), 1 << me.turns_log);
    let record_bytes = if const { FORMATS[F].span == BLOCK } {
        const { FORMATS[F].record_bytes(BLOCK) }
    } else {
        p.packing.record_bytes
    };
    let tokens = (tile.end - tile.row).min(C::TILE.tokens);
    let records = dynamic_shared() + me.index * 2 * record_bytes;
    let activations = dynamic_shared() + WARPS * 2 * record_bytes + me.turn * tokens * TOKEN_PITCH;
    // Tokens past the edge read the last one again.
    let rows = [0, 8].map(|first| activations + (first + lane % 8).min(tokens - 1) * TOKEN_PITCH + lane / 8 * 16);

    let mut strips =
        work::strips(p, tile, me.across).map(|strip| strip + u64::from(me.turn * record_bytes + lane * 16));
    // Eight lanes copy one token's block, in two halves.
    let (token, mut k) = (4 * me.across + lane / 8, (tile.item.first_k_block + me.turn) * BLOCK + lane % 8 * 8);
    let first_row = opaque_address(step(p.gemm.a.address, tile.row + token, p.gemm.a.row_stride));
    let first_place = opaque(activations + token * TOKEN_PITCH + lane % 8 * 16);
    let rows_bytes = opaque_address(step(0, 4 << p.spread, p.gemm.a.row_stride));

    let (lead, blocks) = ((p.stages - 1) << me.turns_log, tile.item.k_blocks);
    let (mut block, mut filling) = (me.turn, 0);
    grid::wait_for_previous_after((strips[0] ^ strips[1] ^ first_row) as u32 ^ first_place ^ rows[0] ^ k);
    grid::release_next();
    while block - me.turn < blocks + lead {
        keep_rolled();
        // The instruction takes a constant, and the most stages are the usual case.
        if C::T::SM80 {
            async_copy::wait(COPY_STAGES - 2);
        }
        if C::T::SM80 && p.stages < COPY_STAGES {
            async_copy::wait(1);
            if p.stages == 2 {
                async_copy::wait(0);
            }
        }
        if p.spread == 0 {
            warp::sync()
        } else {
            thread::sync_threads()
        }
        let next = if filling + p.stage_bytes == p.stages * p.stage_bytes { 0 } else { filling + p.stage_bytes };
        // SAFETY: the barrier followed the last reads of the stage that is filled, and the copies into the next. Only
        // records of the item and elements inside the activations are read.
        unsafe {
            if block < blocks {
                for side in 0..2 {
                    fetch_record::<C::T, F>(
                        records + filling + side as u32 * record_bytes,
                        strips[side],
                        record_bytes,
                        lane,
                    );
                    strips[side] += u64::from(turns * record_bytes);
                }
                let (mut row, mut to, mut from) = (token, first_place + filling, advance(first_row, k, 2));
                while row < tokens {
                    keep_rolled();
                    copy_if::<C::T>(k < p.gemm.k, to, from);
                    copy_if::<C::T>(k + BLOCK / 2 < p.gemm.k, to + BLOCK, from + u64::from(BLOCK));
                    (row, to) = (row + (4 << p.spread), to + (4 << p.spread) * TOKEN_PITCH);
                    from = from.wrapping_add(rows_bytes);
                }
            }
            if C::T::SM80 {
                async_copy::commit();
            }
            if block.wrapping_sub(lead) < blocks {
                let row = |eight: usize, half: u32, quarter: u32| rows[eight] + next + half * BLOCK + quarter * 64;
                multiply_records::<C::T, F>(p, [records + next, records + next + record_bytes], row, sums);
            }
        }
        (block, k, filling) = (block + turns, k + turns * BLOCK, next);
    }
}

/// Starts to copy 16 bytes if `on`, and to fill them with zeros if not.
///
/// # Safety
/// As for [`async_copy::start_if`].
#[inline(always)]
unsafe fn copy_if<T: Half>(on: bool, to: u32, from: u64) {
    // SAFETY: `from` is read only if it is live, and nothing else uses `to` before the next barrier.
    unsafe { if T::SM80 { async_copy::start_if(on, to, from) } else { store_shared(to, load_if(on, from, 16)) } }
}

/// Starts to copy a record to `to`. `from` is where this lane's first 16 bytes are.
///
/// # Safety
/// The whole warp calls it. The record is live, and nothing else uses its place until the copies have been waited for.
#[inline(always)]
unsafe fn fetch_record<T: Half, const F: usize>(to: u32, from: u64, record_bytes: u32, lane: u32) {
    for vector in 0..const { FORMATS[F].record_bytes(FORMATS[F].span).div_ceil(512) } {
        let (to, from) = (to + vector * 512 + lane * 16, from + u64::from(vector * 512));
        // SAFETY: the codes fill whole vectors, and of the scales only what the record has is read.
        unsafe {
            match vector < const { FORMATS[F].code_bytes() / 512 } {
                true if T::SM80 => async_copy::start(to, from),
                false if T::SM80 => async_copy::start_only_if(vector * 512 + lane * 16 < record_bytes, to, from),
                is_whole if is_whole || vector * 512 + lane * 16 < record_bytes => copy_if::<T>(true, to, from),
                _ => {}
            }
        }
    }
}
