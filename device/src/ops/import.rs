//! Unpacks a checkpoint's bit fields into bytes. It knows no format: the host lists where each column's bits lie.

use crate::abi::import::{Import, Pick, THREADS};
use cuda_std::thread;

/// The grid covers the columns along x and the experts along z. The CTAs along y take the rows in turn.
#[inline(always)]
pub unsafe fn import(params: &Import) {
    let (column, expert) = (thread::block_idx_x() * THREADS + thread::thread_idx_x(), thread::block_idx_z());
    if column >= params.columns {
        return;
    }
    // SAFETY: each column has a pick.
    let pick = unsafe { (params.picks as *const Pick).add(column as usize).read() };
    let mut row = thread::block_idx_y();
    while row < params.rows {
        let start = i64::from(expert) * params.stride_bytes[0] + i64::from(row) * params.stride_bytes[1];
        let field = |i: usize| {
            // SAFETY: a pick names bytes of the row.
            let byte = unsafe { (params.source.wrapping_add_signed(start + pick.offsets[i]) as *const u8).read() };
            u32::from(byte) >> pick.shifts[i] & ((1 << pick.widths[i]) - 1)
        };
        let value = (field(0) | field(1) << pick.widths[0]) ^ pick.flip;
        let rows_before = u64::from(expert) * u64::from(params.rows) + u64::from(row);
        let target = params.target + rows_before * u64::from(params.columns) + u64::from(column);
        // SAFETY: the byte is in the target, and this thread's alone.
        unsafe { (target as *mut u8).write(value as u8) };
        row += thread::grid_dim_y();
    }
}
