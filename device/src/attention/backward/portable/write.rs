//! Sums on their way to an array of any type and strides. They pass through shared memory, 64 columns at a time.

use crate::abi::attention::backward::{HALF_TILE, PORTABLE_THREADS, Params, STRIP};
use crate::attention::backward::output::Gradient;
use crate::attention::element;
use crate::attention::fragments::{column_of, first_column, row_of};
use crate::ptx::float::{hidden, keep_rolled};
use crate::ptx::memory::{dynamic_shared, load_shared_word, store_shared_pair};
use crate::ptx::warp;
use cuda_std::thread;

const COLUMNS: u32 = 64;
/// The floats from row to row. Eight rows of a fragment then cover the banks twice, which is the least.
const PITCH: u32 = COLUMNS + 8;

#[inline(always)]
fn place(row: u32, column: u32) -> u32 {
    dynamic_shared() + 4 * (row * PITCH + column)
}

/// Puts each warp's strip of up to 64 columns in shared memory.
///
/// # Safety
/// The whole CTA calls it, with nothing on its way to shared memory.
#[inline(always)]
pub unsafe fn spill(sums: &[f32]) {
    let first = place(warp::index() * STRIP + warp::lane_here() / 4, first_column());
    thread::sync_threads();
    for i in (0..sums.len() / 2).map(|pair| 2 * pair) {
        let address = first + 4 * (8 * row_of(i) as u32 * PITCH + column_of(i));
        // SAFETY: the barrier ended all reads, and this place is this thread's.
        unsafe { store_shared_pair(address, [sums[i].to_bits(), sums[i + 1].to_bits()]) };
    }
    thread::sync_threads();
}

/// One of the sums.
///
/// # Safety
/// It has been [spilt](spill).
#[inline(always)]
pub unsafe fn spilt(row: u32, column: u32) -> f32 {
    // SAFETY: it was written before a barrier.
    f32::from_bits(unsafe { load_shared_word(place(row, column)) })
}

/// [`Engine::store`](super::Engine::store), an element at a time.
///
/// # Safety
/// As for that.
#[inline(always)]
pub unsafe fn store(params: &Params, gradient: Gradient, batch: [u32; 2], first: i32, sums: &[f32]) {
    let (array, thread) = (gradient.array(params), thread::thread_idx_x());
    for slab in 0..sums.len() / 32 {
        let column = slab as u32 * COLUMNS + thread % COLUMNS;
        // SAFETY: nothing is on its way to shared memory. Only elements that exist are stored, each by one thread.
        unsafe {
            spill(&sums[32 * slab..][..32]);
            for turn in 0..hidden(HALF_TILE * COLUMNS / PORTABLE_THREADS) {
                keep_rolled();
                let row = turn * (PORTABLE_THREADS / COLUMNS) + thread / COLUMNS;
                let (token, value) = (first + row as i32, spilt(row, thread % COLUMNS) * gradient.factor(params));
                let exists = (token >= 0) & (column < array.columns);
                element::store(params.problem.dtype, exists, array.matrix.at(batch, token as u32, column), value);
            }
        }
    }
}
