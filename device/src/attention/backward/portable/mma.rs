//! Products on `mma.sync`, for any GPU from sm_80.
//!
//! The CTA's own two operands stay in shared memory, and those of a step arrive by `cp.async` while the step before is
//! multiplied.

use super::{Engine, Rows};
use crate::abi::attention::backward::{HALF_TILE, PORTABLE_THREADS, Params, STRIP};
use crate::attention::backward::output::Gradient;
use crate::attention::mma::thread_here;
use crate::number::Number;
use crate::ptx::float::{hidden, keep_rolled};
use crate::ptx::memory::{dynamic_shared, store_shared};
use crate::ptx::{async_copy, warp};
use crate::tile::global::{gather, step};
use crate::tile::ldmatrix::{Layout, Reader};
use core::marker::PhantomData;
use cuda_std::thread;

/// Some rows in shared memory, in the permuted layout that `ldmatrix` reads.
#[derive(Clone, Copy)]
pub struct Buffer {
    pub start: u32,
    /// With a row for each token.
    pub layout: Layout,
    /// The columns that are not all zeros.
    pub columns: u32,
}

impl Buffer {
    /// Reads a warp's strip as the `left` operand, or all rows as the right.
    #[inline(always)]
    pub fn reader(&self, left: bool) -> Reader {
        Reader::new(self.layout, 0, if left { warp::index() * STRIP } else { 0 }, 0, left)
    }
}

/// An element type, with its way to do what an [`Engine`] does. The conditions are those of the same names there.
pub trait Element: Number<Sum = f32> {
    fn tanh(value: f32) -> f32;
    /// # Safety
    /// Both buffers were filled before a barrier.
    unsafe fn multiply(products: &mut [f32], own: Buffer, other: Buffer);
    /// # Safety
    /// The buffer was filled before a barrier.
    unsafe fn accumulate(sums: &mut [f32], left: &[f32], other: Buffer);
    /// # Safety
    /// As for [`Engine::store`].
    unsafe fn store(params: &Params, gradient: Gradient, batch: [u32; 2], first: i32, sums: &[f32]);
}

/// For heads of up to `WIDTH` elements, in steps of `STEP` tokens.
pub struct Mma<T, const WIDTH: u32, const STEP: u32>(PhantomData<T>);

impl<T: Element, const WIDTH: u32, const STEP: u32> Mma<T, WIDTH, STEP> {
    const BYTES: u32 = T::BYTES as u32;
    /// The runs of 16 bytes in a row.
    const CHUNKS: u32 = WIDTH * Self::BYTES / 16;

    #[inline(always)]
    fn buffer(rows: &Rows) -> Buffer {
        let (before, count) = match rows.stage {
            None => (rows.operand * HALF_TILE, HALF_TILE),
            Some(stage) => (2 * HALF_TILE + (2 * stage + rows.operand) * STEP, STEP),
        };
        let layout = Layout { element_bytes: Self::BYTES, width: count, depth: WIDTH, k_major: true };
        Buffer { start: dynamic_shared() + 16 * Self::CHUNKS * before, layout, columns: rows.array.columns }
    }
}

impl<T: Element, const WIDTH: u32, const STEP: u32> Engine for Mma<T, WIDTH, STEP> {
    const STEP: u32 = STEP;

    #[inline(always)]
    fn tanh(value: f32) -> f32 {
        T::tanh(value)
    }

    #[inline(always)]
    unsafe fn fetch(rows: &Rows) {
        let (Buffer { start, layout, .. }, thread) = (Self::buffer(rows), thread_here());
        let (first_row, chunk, together) =
            (thread / Self::CHUNKS, thread % Self::CHUNKS, PORTABLE_THREADS / Self::CHUNKS);
        let (matrix, column, passes) = (&rows.array.matrix, chunk * layout.chunk(), layout.width / together);
        let to = |pass: u32| start + layout.offset(pass * together + first_row, chunk);
        // SAFETY: the buffer is free, and each chunk of it is one thread's. Only elements that exist are read.
        unsafe {
            if rows.array.aligned {
                // Counted from row 0, as an address takes no negative row.
                let down = i64::from(rows.first + first_row as i32).wrapping_mul(matrix.row_stride);
                let mut from = matrix.at(rows.batch, 0, column).wrapping_add_signed(down);
                for pass in 0..passes {
                    async_copy::start_if(rows.locate(pass * together + first_row, column).1 != 0, to(pass), from);
                    from = step(from, together, matrix.row_stride);
                }
                return;
            }
            for pass in 0..hidden(passes) {
                keep_rolled();
                let (from, left) = rows.locate(pass * together + first_row, column);
                store_shared(to(pass), gather(from, matrix.col_stride, left, Self::BYTES));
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
        // SAFETY: both operands are in, behind a barrier.
        unsafe { T::multiply(products, Self::buffer(own), Self::buffer(other)) }
    }

    #[inline(always)]
    unsafe fn accumulate(sums: &mut [f32], left: &[f32], other: &Rows) {
        // SAFETY: the operand is in, behind a barrier.
        unsafe { T::accumulate(sums, left, Self::buffer(other)) }
    }

    #[inline(always)]
    unsafe fn store(params: &Params, gradient: Gradient, batch: [u32; 2], first: i32, sums: &[f32]) {
        // SAFETY: the same conditions.
        unsafe { T::store(params, gradient, batch, first, sums) }
    }
}
