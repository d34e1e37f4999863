//! Products in f32 on CUDA cores, for every type and GPU.
//!
//! Nothing is fetched ahead. Each product copies its operands to shared memory itself, 64 columns at a time, so the
//! widest heads fit on the smallest GPU.

use super::{Engine, Rows, write};
use crate::abi::DType;
use crate::abi::attention::backward::{HALF_TILE, PLAIN_PITCH, PLAIN_STEP, PORTABLE_THREADS, Params, STRIP};
use crate::attention::backward::output::Gradient;
use crate::attention::fragments::{column_of, first_column, row_of};
use crate::attention::{element, softmax};
use crate::number::Number;
use crate::ptx::float::{fma_f32, hidden, keep_rolled};
use crate::ptx::memory::{Words, dynamic_shared, load_if, load_shared, shared, store_shared, store_shared_pair};
use crate::ptx::warp;
use crate::tile::global::step;
use cuda_std::thread;

const COLUMNS: u32 = 64;
/// The first rows in shared memory of the left operand, and of the right.
const LEFT: u32 = 0;
const RIGHT: u32 = HALF_TILE;

pub struct Plain;

#[inline(always)]
fn place(row: u32, column: u32) -> u32 {
    dynamic_shared() + 4 * (row * PLAIN_PITCH + column)
}

/// The row of the left operand that is this lane's upper one.
#[inline(always)]
fn own_row() -> u32 {
    LEFT + thread::thread_idx_x() / 32 * STRIP + warp::lane_here() / 4
}

/// Copies 64 columns of `count` rows to shared memory, from its row `to` on.
///
/// # Safety
/// The whole CTA calls it, while no thread uses those rows. The source is live.
#[inline(always)]
unsafe fn fill(to: u32, count: u32, rows: &Rows, first_column: u32) {
    const TOGETHER: u32 = PORTABLE_THREADS / (COLUMNS / 4);
    let (row, column) = (thread::thread_idx_x() / (COLUMNS / 4), thread::thread_idx_x() % (COLUMNS / 4) * 4);
    let locate = |pass: u32| rows.locate(pass * TOGETHER + row, first_column + column);
    // SAFETY: only elements that exist are read, and each place in shared memory is one thread's.
    unsafe {
        if rows.array.aligned & (rows.dtype == DType::F32) {
            for batch in 0..hidden(count / TOGETHER / 4) {
                keep_rolled();
                let load = |pass: u32| load_if(locate(4 * batch + pass).1 != 0, locate(4 * batch + pass).0, 16);
                let vectors: [Words; 4] = [load(0), load(1), load(2), load(3)];
                for pass in 0..4 {
                    store_shared(place(to + (4 * batch + pass) * TOGETHER + row, column), vectors[pass as usize]);
                }
            }
            return;
        }
        for pass in 0..hidden(count / TOGETHER) {
            keep_rolled();
            let ((address, left), stride) = (locate(pass), rows.array.matrix.col_stride);
            let load = |i: u32| element::load(rows.dtype, i < left, step(address, i, stride));
            store_shared(place(to + pass * TOGETHER + row, column), f32::pack(&[load(0), load(1), load(2), load(3)]));
        }
    }
}

impl Engine for Plain {
    const STEP: u32 = PLAIN_STEP;

    #[inline(always)]
    fn tanh(value: f32) -> f32 {
        softmax::exact_tanh(value)
    }

    #[inline(always)]
    unsafe fn fetch(_: &Rows) {}

    #[inline(always)]
    fn wait() {}

    #[inline(always)]
    unsafe fn multiply(products: &mut [f32], own: &Rows, other: &Rows) {
        for first in (0..own.array.columns.div_ceil(COLUMNS)).map(|slab| slab * COLUMNS) {
            keep_rolled();
            // SAFETY: the rows are live, and barriers part the filling of shared memory from the reads around it.
            unsafe {
                thread::sync_threads();
                fill(LEFT, HALF_TILE, own, first);
                fill(RIGHT, Self::STEP, other, first);
                thread::sync_threads();
                let (left, right) = (place(own_row(), 0), place(RIGHT + first_column(), 0));
                for vector in 0..(own.array.columns - first).min(COLUMNS).div_ceil(4) {
                    keep_rolled();
                    let read = |start: u32, row: u32| load_shared(start + 4 * PLAIN_PITCH * row + 16 * vector);
                    let lefts = [read(left, 0), read(left, 8)];
                    for i in (0..products.len() / 2).map(|index| index / 2 * 4 + index % 2) {
                        let right = read(right, column_of(i));
                        for (half, e) in (0..8).map(|index| (index % 2, index / 2)) {
                            let sum = &mut products[i + 2 * half];
                            *sum = fma_f32(f32::unpack(lefts[half], e), f32::unpack(right, e), *sum);
                        }
                    }
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn accumulate(sums: &mut [f32], left: &[f32], other: &Rows) {
        let (lefts, rights) = (place(own_row(), 0), place(RIGHT, first_column()));
        // SAFETY: the rows are live, and barriers part the filling of shared memory from the reads around it.
        unsafe {
            thread::sync_threads();
            for i in (0..left.len() / 2).map(|pair| 2 * pair) {
                let address = lefts + 4 * (8 * row_of(i) as u32 * PLAIN_PITCH + first_column() + column_of(i));
                store_shared_pair(address, [left[i].to_bits(), left[i + 1].to_bits()]);
            }
            for slab in 0..sums.len() / 32 {
                if slab as u32 * COLUMNS < other.array.columns {
                    thread::sync_threads();
                    fill(RIGHT, Self::STEP, other, slab as u32 * COLUMNS);
                    thread::sync_threads();
                    add_slab(&mut sums[32 * slab..][..32], lefts, rights);
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn store(params: &Params, gradient: Gradient, batch: [u32; 2], first: i32, sums: &[f32]) {
        // SAFETY: the same conditions.
        unsafe { write::store(params, gradient, batch, first, sums) }
    }
}

/// Adds the product of this lane's two rows, from `lefts`, and its 16 columns, from `rights`.
///
/// # Safety
/// Both operands were written before a barrier.
#[inline(always)]
unsafe fn add_slab(sums: &mut [f32], lefts: u32, rights: u32) {
    for pair in 0..hidden(PLAIN_STEP / 2) {
        keep_rolled();
        // SAFETY: each address is that of two aligned floats of an operand.
        let read = |address: u32| unsafe { shared::<u64>(address).read() };
        let half = |both: u64, which: usize| f32::from_bits((both >> (32 * which)) as u32);
        let left = [read(lefts + 8 * pair), read(lefts + 8 * pair + 32 * PLAIN_PITCH)];
        for (k, j) in (0..16).map(|index| (index / 8, index % 8)) {
            let right = read(rights + 4 * (2 * pair + k as u32) * PLAIN_PITCH + 32 * j as u32);
            for i in 0..4 {
                sums[4 * j + i] = fma_f32(half(left[row_of(i)], k), half(right, i % 2), sums[4 * j + i]);
            }
        }
    }
}
