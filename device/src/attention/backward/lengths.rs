//! The small kernels that go first where only the device knows the lengths of sequences.

use super::work::{Work, table_entry, whole_sequence};
use crate::abi::attention::backward::{HELPER_WARPS, Params, Side, TILE};
use crate::attention::element;
use crate::attention::packed::{Search, Tiling};
use crate::ptx::float::keep_rolled;
use crate::ptx::memory::store_if;
use crate::ptx::{grid, warp};
use cuda_std::thread;

/// Lists the packed tiles: even CTAs those of the queries, and odd ones those of the keys. A warp does one at a time.
///
/// The longest under a causal mask come first, so that all SMs end together. With more tiles than warps that no longer
/// matters, and they stay sequence by sequence. Either way a sequence's own tiles are in order of rank.
///
/// # Safety
/// `params` describes live memory, with packed sequences. There is an even number of CTAs.
#[inline(always)]
pub unsafe fn list_tiles(params: &Params) {
    grid::wait_for_previous();
    grid::release_next();
    let side = if thread::block_idx_x().is_multiple_of(2) { Side::Queries } else { Side::Keys };
    let (count, warps) = (params.schedules[side as usize].tiles, thread::grid_dim_x() / 2 * HELPER_WARPS);
    let tiling = Tiling { p: &params.problem, side: side as usize, rows_per_token: 1, height: TILE };
    let (mut search, mut tile) = (Search::default(), thread::block_idx_x() / 2 * HELPER_WARPS + warp::index());
    // SAFETY: whole warps search the live starts, each for ever later tiles. Each tile gets its own place, which is
    // below `count`.
    unsafe {
        while tile < count {
            keep_rolled();
            // A search that has found nothing is past the last sequence, and must not go on from there.
            let mut further = search;
            let (words, place) = tiling.find(&mut further, tile).map_or((Work::NONE, tile), |found| {
                search = further;
                let rank = tile - found.first_tile;
                let place = if count <= warps { tiling.place(&found, found.tiles - rank) } else { tile };
                (Work::of_rank(found.sequence, 0, side, rank, found.tiles).words(), place)
            });
            let entry = table_entry(params, side, place);
            store_if(warp::lane() == 0, entry, 16, words[0]);
            store_if(warp::lane() == 0, entry + 16, 16, words[1]);
            tile += warps;
        }
    }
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
        key += HELPER_WARPS;
    }
}
