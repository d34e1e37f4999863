//! Setting memory to work before the first copy.
//!
//! A CTA takes most of a microsecond to work out that copy, and memory takes as long again to answer it. A prefetch into
//! L2 needs no tile, as any SM may ask for any line, and need not wait for the kernel ahead, as L2 is coherent.

use super::Config;
use crate::abi::SWIZZLE_BYTES;
use crate::abi::hopper::Params;
use crate::ptx::{float, memory};
use cuda_std::thread;

/// Starts to bring this thread's share of the lines into L2.
///
/// # Safety
/// `p` describes live memory. Every consumer thread calls it.
#[inline(always)]
pub unsafe fn prefetch<C: Config>(p: &Params) {
    let (start, threads) = (&p.head_start, 128 * C::SHAPE.consumers());
    let mut first = thread::block_idx_x() * threads;
    while first < start.lines {
        float::keep_rolled();
        let line = first + thread::thread_idx_x();
        let (row, along) = start.row_lines.divide(line);
        let (slice, row) = start.rows.divide(row);
        let k_block = u64::from(p.gemm.scheduler.first_k_block(slice));
        let offset = u64::from(row) * start.pitch + k_block * start.k_block_stride + u64::from(along * SWIZZLE_BYTES);
        // SAFETY: each of the lines starts inside the operand, and the gate is laid out as that is.
        unsafe {
            memory::prefetch_l2_if(line < start.lines, start.address + offset);
            if C::SHAPE.gated {
                memory::prefetch_l2_if(line < start.lines, (start.address + offset).wrapping_add(start.to_gate));
            }
        }
        first += thread::grid_dim_x() * threads;
    }
}
