//! Quantised weights times up to 32 tokens, with `mma.sync`.
//!
//! Such a product is bound by reading the weights, as long as decoding keeps up: an H100 has about five instructions to
//! spare for each 4-bit weight. So the tensor cores get the bare codes, and each group's scale multiplies the few sums
//! afterwards, in f32, which also rounds no weight.
//!
//! A CTA's warps form a grid of channels by k, whose shape the host picks so that even a small layer fills the GPU. In
//! each *round* a warp multiplies one record of each of its two strips, while those of later rounds are on their way.
//! Warps with the same k share the activations. Two kernels differ only in who brings them: [`with_copies`] runs on any
//! GPU, and [`with_tma`] on Hopper.

mod copies;
mod offsets;
mod single;
mod tma;

use super::record::{Piece, ones};
use super::{Config, by_format, output, work};
use crate::abi::weights::{BLOCK, FORMATS, HopperParams, Params, WARPS};
use crate::gemm::groups::GroupTile;
use crate::gemm::split_k;
use crate::number::{Half, Summand};
use crate::ptx::float::{fma_f32, hidden, keep_rolled};
use crate::ptx::memory::{dynamic_shared, load_shared, store_shared};
use crate::ptx::{grid, mma, warp};
use crate::tile::segments::Search;
use cuda_std::thread;

/// Computes one item of work, with `cp.async`. A lane has `SIDE` sums for each strip, and `BOTH` in all.
///
/// # Safety
/// The launch is as the variant's row says, with room for the stages. `p` describes live memory.
#[inline(always)]
pub unsafe fn with_copies<C: Config, const SIDE: usize, const BOTH: usize>(p: &Params) {
    let (me, mut sums) = (Warp::new(p), [0.0; BOTH]);
    // SAFETY: all warps find the same tile, and so take every step together.
    unsafe {
        let Some(tile) = find::<C>(p) else { return };
        by_format!(C, p.packing.format, F => copies::mainloop::<C, F>(p, &tile, me, &mut sums));
        finish::<C, SIDE, BOTH>(p, &tile, me, sums);
    }
}

/// The same with the TMA.
///
/// # Safety
/// As for [`with_copies`].
#[inline(always)]
pub unsafe fn with_tma<C: Config, const SIDE: usize, const BOTH: usize>(p: &HopperParams) {
    let (me, mut sums) = (Warp::new(&p.product), [0.0; BOTH]);
    if me.index == WARPS - 1 && warp::elect() {
        p.maps.iter().for_each(crate::ptx::tma::prefetch_map);
    }
    // SAFETY: all warps find the same tile, and so take every step together.
    unsafe {
        let Some(tile) = find::<C>(&p.product) else { return };
        let feed = tma::Feed::<C>::start(p, &tile, me);
        by_format!(C, p.product.packing.format, F => {
            if const { C::TILE.tokens == 8 && single::suits(F) } && p.product.gemm.m == 1 {
                feed.mainloop::<F, true>(&mut sums);
                single::add_shares(&mut sums);
            } else {
                feed.mainloop::<F, false>(&mut sums);
            }
        });
        finish::<C, SIDE, BOTH>(&p.product, &tile, me, sums);
    }
}

/// This CTA's item, unless the groups have fewer.
///
/// # Safety
/// The whole warp calls it, and `p` describes live memory.
#[inline(always)]
unsafe fn find<C: Config>(p: &Params) -> Option<GroupTile> {
    if p.gemm.groups.count != 0 {
        grid::wait_for_previous();
    }
    // SAFETY: the groups' sizes are ready.
    unsafe { work::find(p, &mut Search::default(), C::TILE.tokens, thread::block_idx_x()) }
}

/// Adds up along k, within the CTA and then among the tile's slices, and stores the results.
///
/// # Safety
/// The whole CTA calls it, after the main loop.
#[inline(always)]
unsafe fn finish<C: Config, const SIDE: usize, const BOTH: usize>(
    p: &Params,
    tile: &GroupTile,
    me: Warp,
    mut sums: [f32; BOTH],
) {
    // SAFETY: every copy has landed. Only the warps with the first k go on, and each has results of its own.
    unsafe {
        if me.turns_log > 0 {
            add_across_warps(p, me, &mut sums);
        }
        if me.turn == 0 && split_k::reduce(&p.gemm.scheduler, &tile.item, me.across, 1 << p.spread, &mut sums) {
            output::finish::<C::T, SIDE, BOTH>(p, &work::place(p, tile, me.across, 0), &sums);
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

/// Adds the products of a warp's two `records`. For each 8 tokens, each half of the block and each 32 k of that, `row`
/// gives the address that this lane names to `ldmatrix`.
///
/// # Safety
/// The whole warp calls it, and the records and the activations have landed.
#[inline(always)]
unsafe fn multiply_records<T: Half, const F: usize>(
    p: &Params,
    records: [u32; 2],
    row: impl Fn(usize, u32, u32) -> u32,
    sums: &mut [f32],
) {
    let (lane, pieces) = (warp::lane(), const { BLOCK / FORMATS[F].piece() });
    for piece in 0..if pieces == 1 { 1 } else { hidden(pieces) } {
        if pieces > 1 {
            keep_rolled()
        }
        // SAFETY: all has landed.
        unsafe {
            let both = [Piece::load(records[0], piece, lane), Piece::load(records[1], piece, lane)];
            multiply::<T, F>(p, both, |eight, step| row(eight, piece + step / 4, step / 2 % 2), sums);
        }
    }
}

/// Adds the products of two pieces and the activations, of which this lane names a `row` for each 8 tokens and step.
///
/// # Safety
/// The whole warp calls it, and the activations have landed.
#[inline(always)]
unsafe fn multiply<T: Half, const F: usize>(
    p: &Params,
    mut pieces: [Piece<T, F>; 2],
    row: impl Fn(usize, u32) -> u32,
    sums: &mut [f32],
) {
    let (steps, eights) = (const { FORMATS[F].span / 16 }, sums.len() / 8);
    let mut activations = [[0; 4]; 4];
    for span in 0..const { FORMATS[F].spans() } {
        let factors = [pieces[0].factors(span, &p.packing), pieces[1].factors(span, &p.packing)];
        // An offset multiplies the sum of the activations, which a third operand of ones gives.
        let (mut parts, mut totals) = ([[[0.0; 4]; 4]; 2], [[0.0; 4]; 4]);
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
                    activations[eight] = unsafe { mma::load_matrices(row(eight, step), false) };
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
