//! The ring of stages, and the loop that multiplies what passes through it.

use super::arithmetic::{Arithmetic, Factors};
use super::load::Loader;
use super::scales::Scales;
use super::{Work, share};
use crate::abi::gemm::Params;
use crate::abi::mma::Shape;
use crate::gemm::operand::{self, Strip};
use crate::ptx::float::{hidden, keep_rolled};
use crate::ptx::memory::dynamic_shared;
use crate::ptx::{async_copy, warp};
use crate::tile::ldmatrix::{Layout, Reader};
use core::marker::PhantomData;
use cuda_std::thread;

/// One thread's view of an item's operands on their way to the tensor cores.
///
/// K-blocks go from last to first, so that the only one that can be short is fetched outside the loop.
pub struct Pipeline<'p, A, S> {
    /// For A, B and the gate.
    pub(super) loaders: [Loader<S>; 3],
    pub(super) readers: [Reader; 3],
    pub(super) scales: Scales<'p>,
    /// The least of the operands' alignments.
    alignment: u32,
    pub(super) length: u32,
    /// The addresses of the first stage and of the one being multiplied, and the size of each.
    pub(super) ring: u32,
    pub(super) stage: u32,
    pub(super) stage_bytes: u32,
    /// How many k-blocks follow the one being multiplied.
    pub(super) following: u32,
    arithmetic: PhantomData<A>,
}

impl<'p, A: Arithmetic, S: Shape> Pipeline<'p, A, S> {
    const OPERANDS: usize = 1 + S::TILE.products() as usize;

    #[inline(always)]
    pub fn new(p: &'p Params, work: &Work) -> Self {
        let (tile, share, size) = (S::TILE, share::<S>(), S::TILE.per_warp());
        let strips = Strip::for_rows(p, &work.item, work.row..work.end, [tile.rows, tile.cols, tile.depth]);
        let is_k_major = |i: usize| strips[i].k_stride == i64::from(tile.element_bytes());
        let [a, b, gate] = p.alignments;
        let alignment = match tile.is_large() {
            true => 16,
            false if tile.is_only_k_major() && !(is_k_major(0) && is_k_major(1)) => 0,
            false if !tile.sm80 && a.min(b) < 16 => 0,
            false => a.min(b).min(if tile.gated { gate } else { b }),
        };
        let b_start = tile.operand_bytes(tile.rows, a);
        let starts = [0, b_start, b_start + tile.operand_bytes(tile.cols, b)];
        let layouts = [0, 1, 2].map(|i| Layout {
            element_bytes: tile.element_bytes(),
            width: if i == 0 { tile.rows } else { tile.cols },
            depth: tile.depth,
            k_major: tile.is_only_k_major() | is_k_major(if tile.is_large() { i.min(1) } else { i }) | (alignment == 0),
        });
        let reader = |i: usize, axis: usize| {
            Reader::new(layouts[i], starts[i], share[axis] * size[axis], share[2] * size[2], axis == 0)
        };
        // Through a shuffle, or ptxas would read the address from a slow special register at each use.
        let ring = warp::from_lane(dynamic_shared(), 0);
        let (following, length) = (work.item.k_blocks.saturating_sub(1), operand::length(p, &work.item, tile.depth));
        Self {
            loaders: [0, 1, 2].map(|i| Loader::new(strips[i], layouts[i], starts[i], following * tile.depth)),
            readers: [reader(0, 0), reader(1, 1), reader(2, 1)],
            scales: Scales::new::<S>(p, work),
            alignment,
            // The last low halves lie beyond k.
            length: if const { S::TILE.format.is_split() } { length.next_multiple_of(16) } else { length },
            ring,
            stage: ring,
            stage_bytes: tile.stage_bytes(p.alignments),
            following,
            arithmetic: PhantomData,
        }
    }

    /// A value that depends on where the first copies go and come from.
    #[inline(always)]
    pub fn addresses(&self) -> u64 {
        let [a, b, _] = &self.loaders;
        a.address
            ^ b.address
            ^ (a.pass_stride ^ b.pass_stride) as u64
            ^ u64::from(a.offset ^ b.offset ^ self.length ^ self.ring)
    }

    /// Adds the item's product to `sums`.
    ///
    /// # Safety
    /// The whole CTA calls it. The operands are live memory, and the item has a k-block unless they have 8 bits or
    /// groups cut k.
    #[inline(always)]
    pub unsafe fn multiply<const SUMS: usize>(mut self, sums: &mut [A::Sum; SUMS]) {
        // SAFETY: each k-block is one group of copies, and empty groups follow, so a wait knows which has landed.
        unsafe {
            if const { S::TILE.element_bytes() == 1 || S::GROUPS_ALONG_K } && self.length == 0 {
                return;
            }
            self.scales.fetch::<S>(true);
            if self.alignment == 0 {
                return self.lying([true, true]).multiply_scattered(sums);
            }
            if const { !S::TILE.sm80 } {
                return self.multiply_through_registers(sums);
            }
            self.fill();
            self.scales.advance::<S>(self.following > 0);
            async_copy::wait(S::TILE.stages - 1);
            self.align();
            thread::sync_threads();
            let mut factors = self.read(0);
            if const { S::TILE.is_large() } && self.loaders[0].is_full() && self.loaders[1].is_full() {
                return self.multiply_steadily(factors, sums);
            }
            match self.alignment {
                16 => self.k_blocks::<false, SUMS>(&mut factors, sums),
                _ => self.k_blocks::<true, SUMS>(&mut factors, sums),
            }
            self.all_but_last_step(&mut factors, sums);
            A::accumulate::<S, SUMS>(&factors, &self.scales, sums);
            thread::sync_threads();
        }
    }

    /// Tells the compiler whether A and B are K-major, which they are or are not already.
    #[inline(always)]
    pub(super) fn lying(mut self, k_major: [bool; 2]) -> Self {
        for i in 0..Self::OPERANDS {
            self.readers[i].layout.k_major = k_major[i.min(1)];
        }
        self
    }

    /// The same when some operand has no rows that can be copied whole: load, multiply, and again.
    ///
    /// # Safety
    /// The whole CTA calls it, with the first scales fetched. The operands are live memory, and the first stage is
    /// unused.
    #[inline(always)]
    unsafe fn multiply_scattered<const SUMS: usize>(&mut self, sums: &mut [A::Sum; SUMS]) {
        for k_block in (0..self.following + 1).rev() {
            keep_rolled();
            // SAFETY: barriers part the stage's writes from its reads.
            unsafe {
                for i in 0..Self::OPERANDS {
                    self.loaders[i].gather(self.stage, k_block * S::TILE.depth, self.length);
                }
                self.scales.advance::<S>(k_block > 0);
                thread::sync_threads();
                for step in 0..S::TILE.steps() {
                    A::accumulate::<S, SUMS>(&self.read(step), &self.scales, sums);
                }
                thread::sync_threads();
            }
        }
    }

    /// Starts the copies of the first k-blocks, one to each stage.
    ///
    /// # Safety
    /// The strips are live memory, K-major or MN-major, and have a k-block. No stage is in use.
    #[inline(always)]
    unsafe fn fill(&mut self) {
        // SAFETY: the stages are unused, and the depths are those of the k-blocks.
        unsafe {
            self.fetch(self.ring, self.length - self.following * S::TILE.depth, true, true);
            async_copy::commit();
            for stage in 1..hidden(S::TILE.stages) {
                keep_rolled();
                let to = self.ring + stage * self.stage_bytes;
                match (stage <= self.following, self.alignment < 16) {
                    (true, true) => self.fetch(to, S::TILE.depth, true, true),
                    (true, false) => self.fetch(to, S::TILE.depth, false, false),
                    (false, _) => {}
                }
                async_copy::commit();
            }
        }
    }

    /// Multiplies k-blocks up to the last. `factors` are the first of the current one.
    ///
    /// With few warps on an SM, a branch takes as long as several multiplications, so shifted rows have their own loop.
    ///
    /// # Safety
    /// The whole CTA calls it, past the first stage's barrier and with the ring filled. Rows are aligned unless
    /// `SHIFTS`.
    #[inline(always)]
    unsafe fn k_blocks<const SHIFTS: bool, const SUMS: usize>(
        &mut self,
        factors: &mut Factors<A>,
        sums: &mut [A::Sum; SUMS],
    ) {
        while self.following > 0 {
            keep_rolled();
            // SAFETY: once the last factors are in registers, one barrier both frees this stage and opens the next,
            // whose copies the wait is for.
            unsafe {
                self.all_but_last_step(factors, sums);
                let (spent, last) = (self.stage, self.ring + (S::TILE.stages - 1) * self.stage_bytes);
                self.stage = if spent == last { self.ring } else { spent + self.stage_bytes };
                async_copy::wait(S::TILE.stages - 2);
                if SHIFTS {
                    A::accumulate::<S, SUMS>(factors, &self.scales, sums);
                    self.align();
                }
                thread::sync_threads();
                let next = self.read(0);
                if !SHIFTS {
                    A::accumulate::<S, SUMS>(factors, &self.scales, sums);
                }
                if self.following >= S::TILE.stages {
                    self.fetch(spent, S::TILE.depth, SHIFTS, SHIFTS);
                }
                async_copy::commit();
                *factors = next;
                self.following -= 1;
                self.scales.advance::<S>(self.following > 0);
            }
        }
    }

    /// Multiplies the current stage, one step behind its reads, and leaves its last `factors`.
    ///
    /// # Safety
    /// The whole warp calls it, past the current stage's barrier.
    #[inline(always)]
    pub(super) unsafe fn all_but_last_step<const SUMS: usize>(
        &self,
        factors: &mut Factors<A>,
        sums: &mut [A::Sum; SUMS],
    ) {
        for step in 1..S::TILE.steps() {
            // SAFETY: the barrier before the first factors were read covers the whole stage.
            let next = unsafe { self.read(step) };
            A::accumulate::<S, SUMS>(factors, &self.scales, sums);
            *factors = next;
        }
    }

    /// Starts to copy the next k-block, of `depth`, to the stage at `stage`. Shifted rows are best `cached`: past L1,
    /// a chunk that is out of step with its 32-byte sector is a request of its own.
    ///
    /// # Safety
    /// No thread is using the stage, and the strips have another k-block of `depth`. Rows are aligned unless `shifts`.
    #[inline(always)]
    unsafe fn fetch(&mut self, stage: u32, depth: u32, shifts: bool, cached: bool) {
        for i in 0..Self::OPERANDS {
            // SAFETY: the caller has freed the stage, and the strips have that k-block.
            unsafe { self.loaders[i].fetch(stage, depth, shifts, cached) };
        }
    }

    /// # Safety
    /// The whole warp calls it, having waited for its copies to the current stage, and before that stage's barrier.
    #[inline(always)]
    unsafe fn align(&self) {
        for i in 0..Self::OPERANDS {
            // SAFETY: the caller has waited for this stage's copies, and its barrier is still to come.
            unsafe { self.loaders[i].align(self.stage) };
        }
    }

    /// Reads one step of the current stage.
    ///
    /// # Safety
    /// The whole warp calls it, past the current stage's barrier.
    #[inline(always)]
    pub(super) unsafe fn read(&self, step: u32) -> Factors<A> {
        let mut factors = Factors::<A>::default();
        for i in 0..Self::OPERANDS {
            let (reader, axis) = (self.readers[i], i.min(1));
            for square in 0..S::TILE.squares() {
                let (ahead, count) = (step * S::TILE.squares() + square, S::TILE.per_warp()[axis] / 16);
                // SAFETY: the caller has passed the stage's barrier.
                factors[square as usize][i] = unsafe { reader.read(self.stage, ahead, count) };
            }
        }
        factors
    }
}
