//! Notes the time, between kernels that are being timed. Unlike an event, it costs a graph no more than any kernel.

use crate::abi::ops::Stamps;
use crate::ptx::{memory, timer};
use cuda_std::thread;

#[inline(always)]
pub unsafe fn stamp(stamps: &Stamps) {
    if thread::block_idx_x() != 0 || thread::thread_idx_x() != 0 {
        return;
    }
    let (now, words) = (timer::nanoseconds(), memory::global::<u64>(stamps.address));
    // SAFETY: this thread alone touches the words, and only the count and the `room` after it.
    unsafe {
        if *words < stamps.room {
            *words += 1;
            *words.add(*words as usize) = now;
        }
    }
}
