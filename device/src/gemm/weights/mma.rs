//! Quantised weights times 8 or 16 tokens, with `mma.sync`.
//!
//! Such a product is bound by reading the weights, as long as decoding keeps up: an H100 has about five instructions to
//! spare for each 4-bit weight. So the tensor cores get the bare codes, and each group's scale multiplies the few sums
//! afterwards, in f32, which also rounds no weight.
//!
//! A CTA's warps form a grid of channels by k, whose shape the host picks so that even a small layer fills the GPU
//! without a trip through global memory. In each *round* a warp multiplies one record of each of its two strips, while
//! `cp.async` brings those of later rounds. Warps with the same k share the activations.

use super::record::{Piece, ones};
use super::{Config, by_format, output, work};
use crate::abi::weights::{BLOCK, FORMATS, Params, TOKEN_PITCH, WARPS};
use crate::gemm::groups::GroupTile;
use crate::gemm::split_k;
use crate::number::{Half, Summand};
use crate::ptx::float::{fma_f32, hidden, keep_rolled, opaque, opaque_address};
use crate::ptx::memory::{advance, dynamic_shared, load_shared, store_shared};
use crate::ptx::{async_copy, grid, mma, warp};
use crate::tile::global::step;
use crate::tile::segments::Search;
use cuda_std::thread;

/// Computes one item of work. A lane has `SIDE` sums for each strip, and `BOTH` in all.
///
/// # Safety
/// The launch is as the variant's row says, with room for the stages. `p` describes live memory.
#[inline(always)]
pub unsafe fn run<C: Config, const SIDE: usize, const BOTH: usize>(p: &Params) {
    let (me, index, mut sums) = (Warp::new(p), thread::block_idx_x(), [0.0; BOTH]);
    work::prefetch(p, index, me.across, me.turn, me.turns_log);
    if p.knobs & 1 != 0 {
        grid::release_next();
    }
    if p.gemm.groups.count != 0 {
        grid::wait_for_previous();
    }
    // SAFETY: the kernel ahead has ended before any memory is read. All warps find the same tile, and so take every step up to the last together.
    // Only the warps with the first k go on, and each has results of its own.
    unsafe {
        let Some(tile) = work::find(p, &mut Search::default(), C::TILE.tokens, index) else { return };
        by_format!(C, p.packing.format, F => mainloop::<C, F>(p, &tile, me, &mut sums));
        grid::release_next();
        add_across_warps(p, me, &mut sums);
        if me.turn == 0 && split_k::reduce(&p.gemm.scheduler, &tile.item, me.across, 1 << p.spread, &mut sums) {
            output::finish::<C::T, SIDE, BOTH>(p, &work::place(p, &tile, me.across, 0), &sums);
        }
    }
}

/// A warp's place in its CTA.
#[derive(Clone, Copy)]
struct Warp {
    index: u32,
    /// Along the channels.
    across: u32,
    /// Among the 2 to the `turns_log` that take turns along k.
    turn: u32,
    turns_log: u32,
}

impl Warp {
    #[inline(always)]
    fn new(p: &Params) -> Self {
        let index = warp::index();
        Self {
            index,
            across: index & ((1 << p.spread) - 1),
            turn: index >> p.spread,
            turns_log: WARPS.ilog2() - p.spread,
        }
    }
}

/// Waits for the kernel ahead, and adds a warp's products to `sums`. A stage holds each warp's two records, and then
/// each turn's activations.
///
/// # Safety
/// As for [`run`]. The whole CTA calls it.
#[inline(always)]
unsafe fn mainloop<C: Config, const F: usize>(p: &Params, tile: &GroupTile, me: Warp, sums: &mut [f32]) {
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
    if p.knobs & 2 == 0 {
        grid::release_next();
    }
    while block - me.turn < blocks + lead {
        keep_rolled();
        async_copy::wait_for_any_count(p.stages - 2);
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
                    fetch_record::<F>(records + filling + side as u32 * record_bytes, strips[side], record_bytes, lane);
                    strips[side] += u64::from(turns * record_bytes);
                }
                let (mut row, mut to, mut from) = (token, first_place + filling, advance(first_row, k, 2));
                while row < tokens {
                    keep_rolled();
                    async_copy::start_if(k < p.gemm.k, to, from);
                    async_copy::start_if(k + BLOCK / 2 < p.gemm.k, to + BLOCK, from + u64::from(BLOCK));
                    (row, to) = (row + (4 << p.spread), to + (4 << p.spread) * TOKEN_PITCH);
                    from = from.wrapping_add(rows_bytes);
                }
            }
            async_copy::commit();
            if block.wrapping_sub(lead) < blocks {
                let (first, pieces) = (records + next, const { BLOCK / FORMATS[F].piece() });
                for piece in 0..if pieces == 1 { 1 } else { hidden(pieces) } {
                    if pieces > 1 {
                        keep_rolled()
                    }
                    let both = [Piece::load(first, piece, lane), Piece::load(first + record_bytes, piece, lane)];
                    multiply::<C::T, F>(p, both, rows.map(|row| row + next + piece * BLOCK), sums);
                }
            }
        }
        (block, k, filling) = (block + turns, k + turns * BLOCK, next);
    }
}

/// Starts to copy a record to `to`. `from` is where this lane's first 16 bytes are.
///
/// # Safety
/// The whole warp calls it. The record is live, and nothing else uses its place until the copies have been waited for.
#[inline(always)]
unsafe fn fetch_record<const F: usize>(to: u32, from: u64, record_bytes: u32, lane: u32) {
    for vector in 0..const { FORMATS[F].record_bytes(FORMATS[F].span).div_ceil(512) } {
        let (to, from) = (to + vector * 512 + lane * 16, from + u64::from(vector * 512));
        // SAFETY: the codes fill whole vectors, and of the scales only what the record has is read.
        unsafe {
            match vector < const { FORMATS[F].code_bytes() / 512 } {
                true => async_copy::start(to, from),
                false => async_copy::start_only_if(vector * 512 + lane * 16 < record_bytes, to, from),
            }
        }
    }
}

/// Adds the products of two pieces and the activations, of which this lane names `rows` for each 8 tokens.
///
/// # Safety
/// The whole warp calls it, and the activations have landed.
#[inline(always)]
unsafe fn multiply<T: Half, const F: usize>(
    p: &Params,
    mut pieces: [Piece<T, F>; 2],
    rows: [u32; 2],
    sums: &mut [f32],
) {
    let (steps, eights) = (const { FORMATS[F].span / 16 }, sums.len() / 8);
    let mut activations = [[0; 4]; 2];
    for span in 0..const { FORMATS[F].spans() } {
        let factors = [pieces[0].factors(span, &p.packing), pieces[1].factors(span, &p.packing)];
        // An offset multiplies the sum of the activations, which a third operand of ones gives.
        let (mut parts, mut totals) = ([[[0.0; 4]; 2]; 2], [[0.0; 4]; 2]);
        for within in 0..steps {
            let step = span * steps + within;
            let mut codes = [[0; 4]; 2];
            for side in 0..2 {
                let [first, second] = &factors[side];
                codes[side] = pieces[side].decode(step, [first.minus_zero::<T>(), second.minus_zero::<T>()]);
            }
            for eight in 0..eights {
                if step % 2 == 0 {
                    // SAFETY: the lanes name 8 tokens' next 32 k.
                    activations[eight] = unsafe { mma::load_matrices(rows[eight] + step * 32, false) };
                }
                let [a, b, c, d] = activations[eight];
                let right = if step % 2 == 0 { [a, b] } else { [c, d] };
                for side in 0..2 {
                    parts[side][eight] = mma::multiply::<T>(codes[side], right, parts[side][eight]);
                }
                if const { FORMATS[F].takes_offsets() } {
                    totals[eight] = mma::multiply::<T>([const { ones::<T>() }; 4], right, totals[eight]);
                }
            }
        }
        for i in 0..sums.len() {
            let (side, eight) = (i / 4 / eights, i / 4 % eights);
            let own = &factors[side][i / 2 % 2];
            sums[i] = fma_f32(parts[side][eight][i % 4], own.scale, sums[i]);
            if const { FORMATS[F].takes_offsets() } {
                sums[i] = fma_f32(totals[eight][i % 2], own.offset, sums[i]);
            }
        }
    }
}

/// Leaves the warps that had the first k with the totals of their channels.
///
/// # Safety
/// The whole CTA calls it, with no copy in flight. Shared memory has room for all its sums.
#[inline(always)]
unsafe fn add_across_warps<const SUMS: usize>(p: &Params, me: Warp, sums: &mut [f32; SUMS]) {
    let slot = |warp: u32, vector: usize| {
        dynamic_shared() + (warp * (SUMS as u32 / 4) + vector as u32) * 512 + warp::lane() * 16
    };
    thread::sync_threads();
    for vector in 0..SUMS / 4 {
        // SAFETY: the barrier followed all reads of the stages, and the slot is this lane's.
        unsafe { store_shared(slot(me.index, vector), f32::to_words(&sums[4 * vector..][..4])) };
    }
    thread::sync_threads();
    for turn in 1..WARPS {
        if me.turn == 0 && turn >> me.turns_log == 0 {
            for vector in 0..SUMS / 4 {
                // SAFETY: the barrier followed the write.
                let words = unsafe { load_shared(slot(me.index + (turn << p.spread), vector)) };
                for i in 0..4 {
                    sums[4 * vector + i] += f32::from_bits(words[i]);
                }
            }
        }
    }
}
