//! Combining one value from each thread of a group, in a fixed order.

use crate::number::Real;
use crate::ptx::memory::{dynamic_shared, shared};
use crate::ptx::warp;
use cuda_std::thread;

/// A run of consecutive threads: a power of two, from one to the whole CTA.
#[derive(Clone, Copy)]
pub struct Group {
    log2: u32,
}

impl Group {
    #[inline(always)]
    pub fn new(log2: u32) -> Self {
        Self { log2 }
    }

    #[inline(always)]
    pub fn size(self) -> u32 {
        1 << self.log2
    }

    /// This thread's place in the group.
    #[inline(always)]
    pub fn member(self) -> u32 {
        thread::thread_idx_x() & (self.size() - 1)
    }

    /// This group's place in a grid whose CTAs have `threads`.
    #[inline(always)]
    pub fn index(self, threads: u32) -> u32 {
        thread::block_idx_x() * (threads >> self.log2) + (thread::thread_idx_x() >> self.log2)
    }

    /// Gives every member the combination of all their values.
    ///
    /// # Safety
    /// The whole CTA calls it, in a `round`, 0 or 1, other than that of its last call. It has 512 bytes of dynamic
    /// shared memory.
    #[inline(always)]
    pub unsafe fn combine<R: Real>(self, round: u32, value: R, combine: impl Fn(R, R) -> R) -> R {
        let value = butterfly(value, self.size(), &combine);
        if self.size() <= 32 {
            return value;
        }
        // Shuffles stop at the warp's edge. Each warp posts its value, and then combines those of its group.
        let slot = |warp: u32| shared::<R>(dynamic_shared() + (round * 32 + warp) * 8);
        let (warp, warps) = (thread::thread_idx_x() / 32, self.size() / 32);
        if warp::lane() == 0 {
            // SAFETY: the slot is this warp's, in this round.
            unsafe { slot(warp).write(value) };
        }
        thread::sync_threads();
        // SAFETY: every warp wrote its slot before the barrier.
        let posted = unsafe { slot(warp & !(warps - 1) | warp::lane() & (warps - 1)).read() };
        butterfly(posted, warps, &combine)
    }
}

/// Combines across runs of `lanes`. Each exchange doubles the lanes that a value stands for.
#[inline(always)]
fn butterfly<R: Real>(mut value: R, lanes: u32, combine: &impl Fn(R, R) -> R) -> R {
    for bit in 0..5 {
        if 1 << bit < lanes {
            let mut words = R::pack(&[value]);
            for word in 0..R::BYTES / 4 {
                words[word] = warp::from_partner(words[word], 1 << bit);
            }
            value = combine(value, R::unpack(words, 0));
        }
    }
    value
}

/// The larger of two values, or NaN if either is.
#[inline(always)]
pub fn larger<R: Real>(a: R, b: R) -> R {
    let is_nan = a.partial_cmp(&a).is_none();
    if (a > b) | is_nan { a } else { b }
}
