//! Copying activations whose rows are not aligned, or whose columns the weights have in another order.

use crate::abi::weights::{GATHERED, Gather, RECORD_THREADS};
use crate::ptx::memory::{load_if, store_if};
use cuda_std::thread;

/// Copies one chunk of a row.
///
/// # Safety
/// `p` describes live memory, its order is a permutation, and the launch has a CTA for each chunk.
#[inline(always)]
pub unsafe fn gather(p: &Gather) {
    const EACH: usize = (GATHERED / RECORD_THREADS) as usize;
    let (row, chunk) = p.chunks.divide(thread::block_idx_x());
    let cols: [u32; EACH] =
        core::array::from_fn(|i| chunk * GATHERED + i as u32 * RECORD_THREADS + thread::thread_idx_x());
    // SAFETY: only columns below k are read, and each element of the copy is one thread's.
    unsafe {
        let listed = cols.map(|col| load_if(p.order != 0 && col < p.k, p.order + 4 * u64::from(col), 4)[0]);
        let source = |i: usize| p.from.at([0; 2], row, if p.order != 0 { listed[i] } else { cols[i] });
        let values: [_; EACH] = core::array::from_fn(|i| load_if(cols[i] < p.k, source(i), 2));
        for i in 0..EACH {
            store_if(cols[i] < p.k.next_multiple_of(8), p.to.at([0; 2], row, cols[i]), 2, values[i]);
        }
    }
}
