//! The main loop of a large tile whose strips are full.
//!
//! While `mma`s follow one another, any other instruction delays them by about a clock. So there is a copy of this loop
//! for each pair of layouts, written out for a whole lap of the ring, which makes every place in shared memory a
//! constant.

use super::arithmetic::{Arithmetic, Factors};
use super::copier::Copier;
use super::mainloop::Pipeline;
use crate::abi::mma::Shape;
use crate::ptx::async_copy;
use crate::ptx::float::{hidden, keep_rolled};
use cuda_std::thread;

impl<A: Arithmetic, S: Shape> Pipeline<'_, A, S> {
    /// Adds the item's product to `sums`, and ends with a barrier.
    ///
    /// # Safety
    /// The whole CTA calls it, with the ring filled and its first `factors` read. The strips are full and aligned.
    #[inline(always)]
    pub(super) unsafe fn multiply_steadily<const SUMS: usize>(self, factors: Factors<A>, sums: &mut [A::Sum; SUMS]) {
        const { assert!(!S::TILE.is_large() || !S::TILE.format.has_block_scales(), "laps apply no scales") };
        // SAFETY: the whole CTA is here, the ring is filled from full, aligned strips, and each arm has their layouts.
        unsafe {
            match (self.loaders[0].layout.k_major, self.loaders[1].layout.k_major) {
                _ if const { S::TILE.is_only_k_major() } => self.laps::<true, true, SUMS>(factors, sums),
                (true, true) => self.laps::<true, true, SUMS>(factors, sums),
                (true, false) => self.laps::<true, false, SUMS>(factors, sums),
                (false, true) => self.laps::<false, true, SUMS>(factors, sums),
                (false, false) => self.laps::<false, false, SUMS>(factors, sums),
            }
        }
    }

    /// # Safety
    /// As for [`Self::multiply_steadily`]. The two constants are the operands' layouts.
    #[inline(always)]
    unsafe fn laps<const A_K_MAJOR: bool, const B_K_MAJOR: bool, const SUMS: usize>(
        mut self,
        mut factors: Factors<A>,
        sums: &mut [A::Sum; SUMS],
    ) {
        let (stages, k) = (S::TILE.stages, self.following.saturating_sub(S::TILE.stages) * S::TILE.depth);
        let mut a = Copier::<S, true, A_K_MAJOR>::new(&self.loaders[0], self.ring, k);
        let mut b = Copier::<S, false, B_K_MAJOR>::new(&self.loaders[1], self.ring, k);
        let mut gate = Copier::<S, false, B_K_MAJOR>::new(&self.loaders[2], self.ring, k);
        macro_rules! fetch {
            ($stage:expr, $part:expr, $another:expr) => {
                a.fetch($stage, $part, $another);
                b.fetch($stage, $part, $another);
                if S::TILE.gated {
                    gate.fetch($stage, $part, $another);
                }
                if $part + 1 == S::TILE.copy_steps() {
                    async_copy::commit();
                }
            };
        }
        self = self.lying([A_K_MAJOR, B_K_MAJOR]);
        // Whether the stage that was freed last gets a k-block.
        let mut another = false;
        // SAFETY: once the last factors are in registers, one barrier both frees this stage and opens the next, whose
        // copies the wait is for. A fetch copies only while whole k-blocks are left.
        unsafe {
            'laps: loop {
                keep_rolled();
                for stage in 0..stages {
                    for step in 1..S::TILE.steps() {
                        if step < S::TILE.copy_steps() {
                            fetch!((stage + stages - 1) % stages, step, another);
                        }
                        let next = self.read(step);
                        A::accumulate::<S, SUMS>(&factors, &self.scales, sums);
                        factors = next;
                    }
                    async_copy::wait(stages - 2);
                    thread::sync_threads();
                    if self.following == 0 {
                        break 'laps;
                    }
                    self.stage = self.ring + (stage + 1) % stages * self.stage_bytes;
                    another = self.following >= stages;
                    // A few copies are best ahead of the reads, which a whole k-block's would hold up.
                    if S::TILE.copy_steps() > 1 {
                        fetch!(stage, 0, another);
                    }
                    let next = self.read(0);
                    if S::TILE.copy_steps() == 1 {
                        fetch!(stage, 0, another);
                    }
                    A::accumulate::<S, SUMS>(&factors, &self.scales, sums);
                    (factors, self.following) = (next, hidden(self.following - 1));
                    // Never taken. ptxas moves nothing across a branch, and would otherwise put the next reads right
                    // behind the copies, where they queue.
                    if self.following == u32::MAX {
                        return thread::sync_threads();
                    }
                }
            }
            A::accumulate::<S, SUMS>(&factors, &self.scales, sums);
        }
    }
}
