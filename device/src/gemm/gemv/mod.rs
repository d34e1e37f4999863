//! GEMM for a B of one to four columns.
//!
//! Each element of A is used only a few times, so nothing is staged: a thread issues a batch of loads straight into
//! registers, then multiplies. The threads of a CTA form a grid of rows by k, whose shape the host picks so that
//! a short problem is a single batch, and a long one fills the GPU. Shuffles and shared memory add up along k.

mod mainloop;

use super::epilogue::{self, Epilogue, Place, Spread};
use super::operand::{self, Strip};
use super::split_k;
use super::tiny::from_partner;
use crate::abi::gemm::Item;
use crate::abi::gemv::{Params, Shape, THREADS};
use crate::number::Number;
use crate::ptx::float::keep_rolled;
use crate::ptx::memory::{dynamic_shared, prefetch_l2_if, shared};
use cuda_std::thread;
use mainloop::Share;

/// Computes one item of work.
///
/// # Safety
/// The launch is as the variant's row says, with the shared memory that its tile asks for. `p` describes live memory.
#[inline(always)]
pub unsafe fn run<T: Number, S: Shape, const SUMS: usize, const COLS: usize>(
    p: &Params,
    function: &impl Epilogue<T::Sum>,
) {
    let (tile, item) = (S::TILE, p.gemm.scheduler.item(thread::block_idx_x()));
    let [a, b, _] = Strip::all(&p.gemm, &item, tile.rows(p.spread), tile.cols, tile.depth(p.spread));
    let length = operand::length(&p.gemm, &item, tile.depth(p.spread));
    let share = Share::<T, S>::new(a, b, length, p.spread);
    let mut sums = [T::Sum::ZERO; SUMS];
    if const { S::TILE.k_major && S::TILE.cols == 1 && T::BYTES == 2 } && thread::block_idx_x() < p.prefetching_ctas {
        // SAFETY: the strip is live, and the host asks for this only if its rows are contiguous.
        unsafe { prefetch(&a, 2 * length, p.prefetched_lines_log) };
    }
    operand::begin(&p.gemm, a.address ^ b.address ^ u64::from(share.row(0)));
    // SAFETY: the strips are live, the kernel ahead has ended, and the barrier parts the warps' writes of their parts
    // from the reads. Every thread of the CTA takes each step.
    unsafe {
        share.multiply(&mut sums);
        add_across_lanes::<T, S, SUMS>(&share, p.spread, &mut sums);
        thread::sync_threads();
        finish::<T, S, COLS>(p, function, &item);
    }
}

/// Starts to bring the first cache lines of each row of `a` into L2. That need not wait for the kernel ahead, as L2 is
/// coherent. So memory is busy while a decoder's small kernels run.
///
/// # Safety
/// The strip is live memory, with contiguous rows of `row_bytes`.
#[inline(always)]
unsafe fn prefetch(a: &Strip, row_bytes: u32, lines_log: u32) {
    let mut line = thread::thread_idx_x();
    while line >> lines_log < a.width {
        keep_rolled();
        let along = (line & ((1 << lines_log) - 1)) * 128;
        // SAFETY: the line starts inside a row.
        unsafe { prefetch_l2_if(along < row_bytes, a.at(line >> lines_log, 0) + u64::from(along)) };
        line += THREADS;
    }
}

/// Where in shared memory one warp's part of a sum goes.
#[inline(always)]
fn part<R, S: Shape>(spread: u32, warp: u32, row: u32, col: u32) -> *mut R {
    shared(dynamic_shared() + ((warp * S::TILE.cols + col) * S::TILE.rows(spread) + row) * size_of::<R>() as u32)
}

/// Adds up the sums of the lanes that share rows, and leaves the warp's parts in shared memory.
///
/// # Safety
/// The whole warp calls it. Shared memory has the room that the tile asks for, and nobody is reading it.
#[inline(always)]
unsafe fn add_across_lanes<T: Number, S: Shape, const SUMS: usize>(
    share: &Share<T, S>,
    spread: u32,
    sums: &mut [T::Sum; SUMS],
) {
    let (tile, id) = (S::TILE, thread::thread_idx_x());
    // The bits of a thread's number that say which k it takes.
    let k_bits = if tile.k_major { (THREADS >> spread) - 1 } else { THREADS - (1 << spread) };
    let mut lane_bits = k_bits % 32;
    while lane_bits != 0 {
        let bit = lane_bits & lane_bits.wrapping_neg();
        for i in 0..SUMS {
            sums[i] = sums[i] + from_partner(sums[i], bit);
        }
        lane_bits -= bit;
    }
    if id & (k_bits % 32) == 0 {
        for i in 0..SUMS as u32 {
            let to = part::<T::Sum, S>(spread, (id & k_bits) / 32, share.row(i / tile.cols), i % tile.cols);
            // SAFETY: one lane of one warp has this part.
            unsafe { *to = sums[i as usize] };
        }
    }
}

/// The columns of one row.
struct Row;

impl Spread for Row {
    const RUN: usize = 1;

    #[inline(always)]
    fn offset(index: usize) -> (u32, u32) {
        (0, index as u32)
    }
}

/// Adds up the warps' parts and runs the epilogue, a row to a thread.
///
/// # Safety
/// The whole CTA calls it, after the barrier that follows the parts' writes. `p` describes live memory.
#[inline(always)]
unsafe fn finish<T: Number, S: Shape, const COLS: usize>(p: &Params, function: &impl Epilogue<T::Sum>, item: &Item) {
    let (tile, row) = (S::TILE, thread::thread_idx_x());
    let (rows, warps) = (tile.rows(p.spread), tile.rows(p.spread).div_ceil(32));
    if row / 32 >= warps {
        return;
    }
    let mut totals = [T::Sum::ZERO; 4];
    for warp in 0..THREADS / 32 {
        if warp < tile.sharing_warps(p.spread) {
            for col in 0..COLS {
                // SAFETY: the barrier followed the writes.
                totals[col] = totals[col] + unsafe { *part::<T::Sum, S>(p.spread, warp, row & (rows - 1), col as u32) };
            }
        }
    }
    let at = Place::new(&p.gemm, item.batch, item.tile_row * rows + row, item.tile_col * tile.cols);
    // SAFETY: whole warps get here. `at` is bounded by the output's edges, and the row is this thread's alone.
    unsafe {
        if split_k::reduce_in_tree(&p.gemm.scheduler, item, row / 32, warps, &mut totals) && row < rows {
            let mut values = core::array::from_fn(|col| totals[col]);
            epilogue::finish_at::<T, Row, COLS>(&p.gemm.epilogue, function, &at, &mut values, None);
            epilogue::store::<T, Row, COLS>(&p.gemm.epilogue, &at, &values);
        }
    }
}
