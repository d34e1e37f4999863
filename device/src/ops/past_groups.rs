//! Zeros the rows that a grouped product leaves alone. Mostly there are none, and every CTA ends at once.

use super::with_unit;
use crate::abi::ops::{PastGroups, THREADS};
use crate::ptx::memory::store_if;
use crate::tile::segments::Tiled;
use cuda_std::thread;

#[inline(always)]
pub unsafe fn zero(params: &PastGroups) {
    let ([rows, columns], [row_bytes, column_bytes]) = (params.sizes, params.stride_bytes);
    // SAFETY: every warp is here whole, and the lengths are ready.
    let used = unsafe { Tiled { segments: &params.groups, rows, height: 1 }.count() };
    let mut row = used + thread::block_idx_x();
    while row < rows {
        let mut column = thread::thread_idx_x();
        while column < columns {
            let offset = i64::from(row) * row_bytes + i64::from(column) * column_bytes;
            // SAFETY: the element is in the matrix, and no other thread visits it.
            unsafe { with_unit!(params.element_bytes, store_zero(params.out.wrapping_add_signed(offset))) };
            column += THREADS;
        }
        row += thread::grid_dim_x();
    }
}

/// # Safety
/// The bytes are this thread's to write, and aligned to their size.
#[inline(always)]
unsafe fn store_zero(bytes: usize, address: u64) {
    // SAFETY: as the function asks.
    unsafe { store_if(true, address, bytes, [0; 4]) }
}
