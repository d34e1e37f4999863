//! Products in f16 and bf16 on `mma.sync`, for any GPU from sm_80.
//!
//! The CTA's own two operands stay in shared memory, and those of a step arrive by `cp.async` while the step before is
//! multiplied. `ldmatrix` reads a step's tokens as they lie for the first products, and transposed for the second.

use super::{Engine, Rows, write};
use crate::abi::attention::backward::{HALF_TILE, PORTABLE_THREADS, Params, STRIP};
use crate::attention::backward::output::Gradient;
use crate::attention::fragments;
use crate::attention::mma::halves::accumulate;
use crate::number::Half;
use crate::ptx::float::{hidden, keep_rolled};
use crate::ptx::memory::{Words, dynamic_shared, store_shared};
use crate::ptx::{async_copy, float, warp};
use crate::tile::global::{gather, step};
use crate::tile::ldmatrix::{Layout, Reader};
use core::marker::PhantomData;
use cuda_std::thread;

/// For heads of up to `WIDTH` elements, in steps of `STEP` tokens.
pub struct Mma<T, const WIDTH: u32, const STEP: u32>(PhantomData<T>);

#[inline(always)]
fn layout(width: u32, depth: u32, k_major: bool) -> Layout {
    Layout { element_bytes: 2, width, depth, k_major }
}

impl<T, const WIDTH: u32, const STEP: u32> Mma<T, WIDTH, STEP> {
    /// Where some rows lie in shared memory, and how many they are.
    #[inline(always)]
    fn buffer(rows: &Rows) -> (u32, u32) {
        let (before, count) = match rows.stage {
            None => (rows.operand * HALF_TILE, HALF_TILE),
            Some(stage) => (2 * HALF_TILE + (2 * stage + rows.operand) * STEP, STEP),
        };
        (dynamic_shared() + 2 * WIDTH * before, count)
    }
}

impl<T: Half, const WIDTH: u32, const STEP: u32> Engine for Mma<T, WIDTH, STEP> {
    const STEP: u32 = STEP;

    #[inline(always)]
    fn tanh(value: f32) -> f32 {
        float::tanh(value)
    }

    #[inline(always)]
    unsafe fn fetch(rows: &Rows) {
        let ((buffer, count), thread, together) =
            (Self::buffer(rows), hidden(thread::thread_idx_x()), PORTABLE_THREADS * 8 / WIDTH);
        let (first_row, chunk, matrix) = (thread / (WIDTH / 8), thread % (WIDTH / 8), &rows.array.matrix);
        let to = |pass: u32| buffer + layout(count, WIDTH, true).offset(pass * together + first_row, chunk);
        // SAFETY: the buffer is free, and each chunk of it is one thread's. Only elements that exist are read.
        unsafe {
            if rows.array.aligned {
                // Counted from row 0, as an address takes no negative row.
                let mut from = matrix.at(rows.batch, 0, 8 * chunk);
                from =
                    from.wrapping_add_signed(i64::from(rows.first + first_row as i32).wrapping_mul(matrix.row_stride));
                for pass in 0..count / together {
                    async_copy::start_if(rows.locate(pass * together + first_row, 8 * chunk).1 != 0, to(pass), from);
                    from = step(from, together, matrix.row_stride);
                }
                return;
            }
            for pass in 0..hidden(count / together) {
                keep_rolled();
                let (from, left) = rows.locate(pass * together + first_row, 8 * chunk);
                store_shared(to(pass), gather(from, matrix.col_stride, left, 2));
            }
        }
    }

    #[inline(always)]
    fn wait() {
        async_copy::commit();
        async_copy::wait(0);
        thread::sync_threads();
    }

    #[inline(always)]
    unsafe fn multiply(products: &mut [f32], own: &Rows, other: &Rows) {
        let left = Reader::new(layout(HALF_TILE, WIDTH, true), 0, warp::index() * STRIP, 0, true);
        let right = Reader::new(layout(STEP, WIDTH, true), 0, 0, 0, false);
        for k in 0..WIDTH / 16 {
            // SAFETY: both operands are in, behind a barrier, and have these squares.
            let (left, right): ([Words; 4], _) =
                unsafe { (left.read(Self::buffer(own).0, k, 1), right.read(Self::buffer(other).0, k, STEP / 16)) };
            accumulate::<T>(products, left[0], &right);
        }
    }

    #[inline(always)]
    unsafe fn accumulate(sums: &mut [f32], left: &[f32], other: &Rows) {
        let right = Reader::new(layout(WIDTH, STEP, false), 0, 0, 0, false);
        for k in 0..STEP / 16 {
            let left = fragments::operand::<T>(left, k as usize);
            // The layout's permutation repeats every 64 columns.
            for run in 0..WIDTH / 64 {
                // SAFETY: the operand is in, behind a barrier, and has these squares.
                let right = unsafe { right.read(Self::buffer(other).0 + 128 * run, k, 4) };
                accumulate::<T>(&mut sums[32 * run as usize..][..32], left, &right);
            }
        }
    }

    #[inline(always)]
    unsafe fn store(params: &Params, gradient: Gradient, batch: [u32; 2], first: i32, sums: &[f32]) {
        // SAFETY: the same conditions, and each warp has its own strip.
        unsafe {
            match gradient.array(params).aligned {
                true => gradient.store::<T>(params, batch, (first + (warp::index() * STRIP) as i32, 0), sums),
                false => write::store(params, gradient, batch, first, sums),
            }
        }
    }
}
