//! The plain epilogue of a tile that is too narrow for the unrolled one.
//!
//! A thin product is over in a few microseconds, and the general route would end it with hundreds of clocks of arithmetic
//! on addresses. Here that is done while the first stage loads.

use super::{Config, Epilogue, Output};
use crate::gemm::epilogue::Terms;
use crate::number::Number;
use crate::ptx::{float, memory};
use crate::tile::fragment_offset;

impl<C: Config, E: Epilogue<f32>> Output<'_, C, E> {
    /// Holds the address of this thread's first result, and the rows and columns from there to the output's edges.
    #[inline(always)]
    pub(super) fn aim(&mut self) {
        let place = self.rows.place::<C>(self.p, 0, 0);
        let address = self.p.gemm.epilogue.out().matrix.at(place.batch, place.row, place.col);
        self.held.parts[0][0] = [address as u32, (address >> 32) as u32, place.rows, place.cols].map(float::hidden);
    }

    /// # Safety
    /// The thread has [aimed](Self::aim) at this tile, and the output has the operands' type.
    #[inline(always)]
    pub(super) unsafe fn store_narrow(&self, sums: &[f32]) {
        type Narrow<C> = <super::Terms<C> as Terms>::Narrow;
        let ([low, high, rows, cols], out) = (self.held.parts[0][0], &self.p.gemm.epilogue.out().matrix);
        let [row_stride, col_stride] = [out.row_stride, out.col_stride].map(float::hidden_stride);
        for i in 0..sums.len() {
            let (down, across) = fragment_offset(i);
            let offset =
                i64::from(down).wrapping_mul(row_stride).wrapping_add(i64::from(across).wrapping_mul(col_stride));
            let address = (u64::from(high) << 32 | u64::from(low)).wrapping_add_signed(offset);
            // SAFETY: the element is inside the output, and is this thread's alone.
            unsafe { memory::store_if((down < rows) & (across < cols), address, 2, Narrow::<C>::pack(&sums[i..=i])) };
        }
    }
}
