//! The small kernels that go first where only the device knows the lengths of sequences.

use super::work::{Work, table_entry, whole_sequence};
use crate::abi::attention::backward::{HELPER_THREADS, LONE_THREADS, Params, Side, TILE};
use crate::attention::element;
use crate::attention::packed::{Search, Tiling};
use crate::ptx::float::keep_rolled;
use crate::ptx::memory::{dynamic_shared, load_shared_word, store_if, store_shared_word};
use crate::ptx::{grid, warp};
use cuda_std::thread;

/// Lists one side's packed tiles: CTA 0 those of the queries, and CTA 1 those of the keys.
///
/// The longest under a causal mask come first, so that all SMs end together. With more tiles than threads that no
/// longer matters, and they stay sequence by sequence. Either way a sequence's own tiles are in order of rank.
///
/// # Safety
/// `params` describes live memory, with packed sequences. A CTA has a word of shared memory for each thread.
#[inline(always)]
pub unsafe fn list_tiles(params: &Params) {
    grid::wait_for_previous();
    grid::release_next();
    let side = if thread::block_idx_x() == 0 { Side::Queries } else { Side::Keys };
    let (count, lane) = (params.schedules[side as usize].tiles, warp::lane());
    let tiling = Tiling { p: &params.problem, side: side as usize, rows_per_token: 1, height: TILE };
    let sorts = count <= LONE_THREADS;
    // SAFETY: whole warps search the live starts, each for ever later tiles. The first round writes each tile's length
    // before the barrier, and the second reads them after it. Each tile gets its own place, which is below `count`.
    unsafe {
        for round in u32::from(!sorts)..2 {
            keep_rolled();
            let (mut search, mut tile) = (Search::default(), warp::index());
            while tile < count {
                keep_rolled();
                // A search that has found nothing is past the last sequence, and must not go on from there.
                let mut further = search;
                let (words, length) = tiling.find(&mut further, tile).map_or((Work::NONE, 0), |found| {
                    search = further;
                    let rank = tile - found.first_tile;
                    (Work::of_rank(found.sequence, 0, side, rank, found.tiles).words(), found.tiles - rank)
                });
                if round == 1 {
                    let entry = table_entry(params, side, if sorts { place(tile, length, count) } else { tile });
                    store_if(lane == 0, entry, 16, words[0]);
                    store_if(lane == 0, entry + 16, 16, words[1]);
                } else if lane == 0 {
                    store_shared_word(dynamic_shared() + 4 * tile, length);
                }
                tile += LONE_THREADS / 32;
            }
            thread::sync_threads();
        }
    }
}

/// How many of all `count` tiles go before one of this `length`.
///
/// # Safety
/// The whole warp calls it, and shared memory has their lengths.
#[inline(always)]
unsafe fn place(tile: u32, length: u32, count: u32) -> u32 {
    let mut ahead = 0;
    for other in (0..count.div_ceil(32)).map(|run| 32 * run + warp::lane()) {
        keep_rolled();
        // SAFETY: the lengths were written before a barrier.
        let theirs = unsafe { load_shared_word(dynamic_shared() + 4 * other.min(count - 1)) };
        ahead += warp::ballot((other < count) & (theirs + u32::from(other < tile) > length)).count_ones();
    }
    ahead
}

/// Zeroes dK and dV past a sequence's length, where no tile reaches.
///
/// # Safety
/// `params` describes live memory, with lengths. There is a CTA for each item of the keys' schedule, which has a plane
/// for each head of keys.
#[inline(always)]
pub unsafe fn clear_unused_keys(params: &Params) {
    grid::wait_for_previous();
    grid::release_next();
    let (p, schedule) = (&params.problem, &params.schedules[Side::Keys as usize]);
    let [tile, plane] = schedule.item(thread::block_idx_x());
    let (sequence, head) = schedule.heads.divide(plane);
    // SAFETY: the sequence exists, and the kernel ahead has ended.
    let mut key = unsafe { whole_sequence(params, sequence) }.keys.max(tile * TILE) + warp::index();
    while key < p.keys.min((tile + 1) * TILE) {
        keep_rolled();
        for gradient in [&params.gradients[1], &params.gradients[2]] {
            for column in (0..gradient.columns.div_ceil(32)).map(|run| 32 * run + warp::lane()) {
                keep_rolled();
                let address = gradient.matrix.at([head, sequence], key, column);
                // SAFETY: the key is within the room, and each element is one thread's.
                unsafe { element::store(p.dtype, column < gradient.columns, address, 0.0) };
            }
        }
        key += HELPER_THREADS / 32;
    }
}
