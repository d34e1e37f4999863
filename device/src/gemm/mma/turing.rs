//! The main loop for Turing, which has no `cp.async`.
//!
//! Registers take the place of the ring's depth. A k-block is loaded into them while the one before is multiplied from
//! one of two stages, and is then stored to the other. One barrier both opens that stage and frees the first.

use super::arithmetic::Arithmetic;
use super::mainloop::Pipeline;
use crate::abi::mma::Shape;
use crate::ptx::float::keep_rolled;
use cuda_std::thread;

impl<A: Arithmetic, S: Shape> Pipeline<'_, A, S> {
    /// Adds the item's product to `sums`, and ends with a barrier.
    ///
    /// # Safety
    /// The whole CTA calls it. The strips are live and aligned, and have a k-block. No stage is in use.
    #[inline(always)]
    pub(super) unsafe fn multiply_through_registers<const SUMS: usize>(self, sums: &mut [A::Sum; SUMS]) {
        const { assert!(S::TILE.sm80 || (S::TILE.stages == 2 && !S::TILE.gated), "two stages take turns") };
        // SAFETY: the whole CTA is here with such strips and free stages, and each arm has their layouts.
        unsafe {
            match (self.loaders[0].layout.k_major, self.loaders[1].layout.k_major) {
                _ if const { !S::TILE.is_large() } => self.take_turns(sums),
                (true, true) => self.lying([true, true]).take_turns(sums),
                (true, false) => self.lying([true, false]).take_turns(sums),
                (false, true) => self.lying([false, true]).take_turns(sums),
                (false, false) => self.lying([false, false]).take_turns(sums),
            }
        }
    }

    /// # Safety
    /// As for [`Self::multiply_through_registers`].
    #[inline(always)]
    unsafe fn take_turns<const SUMS: usize>(mut self, sums: &mut [A::Sum; SUMS]) {
        for i in 0..2 {
            self.loaders[i].layout.k_major = self.readers[i].layout.k_major;
        }
        // SAFETY: a k-block is loaded only while some are left. A stage is stored to after the barrier that follows its
        // last reads, and is read after the next.
        unsafe {
            let depth = self.length - self.following * S::TILE.depth;
            let mut held = [self.loaders[0].load(self.stage, depth), self.loaders[1].load(self.stage, depth)];
            loop {
                keep_rolled();
                for i in 0..2 {
                    self.loaders[i].store(self.stage, &held[i]);
                }
                thread::sync_threads();
                let other = 2 * self.ring + self.stage_bytes - self.stage;
                if self.following > 0 {
                    held = [self.loaders[0].load(other, S::TILE.depth), self.loaders[1].load(other, S::TILE.depth)];
                }
                for step in 0..S::TILE.steps() {
                    A::accumulate::<S, SUMS>(&self.read(step), &self.scales, sums);
                }
                if self.following == 0 {
                    return thread::sync_threads();
                }
                (self.stage, self.following) = (other, self.following - 1);
            }
        }
    }
}
