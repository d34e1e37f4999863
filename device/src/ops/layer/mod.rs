//! The kernels between a transformer's products, and their gradients. They compute in f32.
//!
//! A target may be the very array that it is computed from: a thread reads its elements before it writes them.

pub mod loss;
pub mod norm;
pub mod norm_backward;
pub mod powers;
pub mod rotary;
pub mod sample;
pub mod swiglu;

use crate::abi::DType;
use crate::abi::ops::Rows;
use crate::number::Number;
use crate::ptx::float;
use crate::ptx::memory::{Words, load_if, store_if};
use core::marker::PhantomData;

/// f16, bf16 or f32.
pub trait Stored: Number<Sum = f32> {}

impl<T: Number<Sum = f32>> Stored for T {}

/// What a thread loads or stores at once.
pub(crate) trait Access {
    /// Its elements.
    const WIDTH: usize;
    type Element: Stored;
    const BYTES: usize = Self::WIDTH * Self::Element::BYTES;

    /// The address of a column, in a row whose elements are `stride_bytes` apart.
    #[inline(always)]
    fn address(start: u64, column: u32, stride_bytes: i64) -> u64 {
        let stride_bytes = if Self::WIDTH > 1 { Self::Element::BYTES as i64 } else { stride_bytes };
        start.wrapping_add_signed(i64::from(column).wrapping_mul(stride_bytes))
    }

    #[inline(always)]
    fn widen(words: Words, lane: usize) -> f32 {
        Self::Element::unpack(words, lane).widen()
    }

    /// Rounds the value of each lane, and lays them out for a store.
    #[inline(always)]
    fn round(mut value: impl FnMut(usize) -> f32) -> Words {
        let mut values = [0.0; 8];
        for lane in 0..Self::WIDTH {
            values[lane] = value(lane);
        }
        let mut words = Self::Element::pack(&values[..Self::WIDTH]);
        if Self::Element::DTYPE == DType::BF16 && Self::WIDTH > 1 {
            for word in 0..4 {
                words[word] = float::to_bf16_pair_or(words[word], values[2 * word], values[2 * word + 1]);
            }
        }
        words
    }
}

/// 16 aligned bytes of a contiguous row.
pub(crate) struct Vector<T>(PhantomData<T>);
/// One element, which suits any layout.
struct Single<T>(PhantomData<T>);

impl<T: Stored> Access for Vector<T> {
    const WIDTH: usize = 16 / T::BYTES;
    type Element = T;
}

impl<T: Stored> Access for Single<T> {
    const WIDTH: usize = 1;
    type Element = T;
}

/// One row of each array. A row past the last has no columns.
#[derive(Clone, Copy)]
struct Row<'a, const N: usize> {
    rows: &'a Rows<N>,
    starts: [u64; N],
    /// The column after the last that is loaded or stored.
    end: u32,
}

impl<'a, const N: usize> Row<'a, N> {
    #[inline(always)]
    fn new(rows: &'a Rows<N>, index: u32) -> Self {
        Self { rows, starts: rows.walk.at(index), end: if index < rows.walk.steps { rows.length } else { 0 } }
    }

    #[inline(always)]
    fn has(&self, array: usize) -> bool {
        self.rows.walk.starts[array] != 0
    }

    /// The same row, without the columns from `end` on.
    #[inline(always)]
    fn up_to(&self, end: u32) -> Self {
        Self { end: self.end.min(end), ..*self }
    }

    #[inline(always)]
    fn address<A: Access>(&self, array: usize, column: u32) -> u64 {
        A::address(self.starts[array], column, self.rows.stride_bytes[array])
    }

    /// Gives zeros past the end, and unless `on`.
    ///
    /// # Safety
    /// If `on`, the array is live, and up to the end its row is whole `A`s, one of which starts at `column`.
    #[inline(always)]
    unsafe fn load<A: Access>(&self, on: bool, array: usize, column: u32) -> Words {
        // SAFETY: an access that starts before the end lies in the row, and is aligned.
        unsafe { load_if(on & (column < self.end), self.address::<A>(array, column), A::BYTES) }
    }

    /// Does nothing past the end, or unless `on`.
    ///
    /// # Safety
    /// As for [`load`](Self::load), and no other thread is using these elements.
    #[inline(always)]
    unsafe fn store<A: Access>(&self, on: bool, array: usize, column: u32, words: Words) {
        // SAFETY: an access that starts before the end lies in the row, is aligned, and is this thread's alone.
        unsafe { store_if(on & (column < self.end), self.address::<A>(array, column), A::BYTES, words) }
    }
}
