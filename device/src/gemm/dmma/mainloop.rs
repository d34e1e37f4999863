//! The ring of stages, and the loop that multiplies what passes through it.

use super::load::Loader;
use super::{Element, share};
use crate::abi::dmma::{STEP, Shape};
use crate::abi::gemm::Params;
use crate::gemm::groups::GroupTile;
use crate::gemm::operand::{self, Strip};
use crate::ptx::float::{hidden, keep_rolled, opaque};
use crate::ptx::memory::{dynamic_shared, shared};
use crate::ptx::{async_copy, mma, warp};
use core::marker::PhantomData;
use cuda_std::thread;

/// A lane's elements of A or B for one step: for each 8 rows or columns of its warp, one of each 4 k.
type Factors<T> = [[T; 2]; 8];

/// One thread's view of an item's operands on their way to the tensor cores.
pub struct Pipeline<T, S> {
    a: Loader<S, true>,
    b: Loader<S, false>,
    /// Within a stage, of the first elements of A and B that this lane reads.
    firsts: [u32; 2],
    /// The addresses of the first stage and of the one being multiplied.
    ring: u32,
    stage: u32,
    /// How much of k is left, from the start of the k-block being multiplied.
    left: u32,
    element: PhantomData<T>,
}

impl<T: Element, S: Shape> Pipeline<T, S> {
    #[inline(always)]
    pub fn new(p: &Params, GroupTile { item, row, end }: &GroupTile) -> Self {
        const { assert!(S::TILE.depth.is_multiple_of(S::TILE.stride()), "a k-block is whole steps") };
        let (tile, [down, across, along], lane) = (S::TILE, share::<S>(), warp::lane());
        let [a, b, _] = Strip::for_rows(p, item, *row..*end, [tile.rows, tile.cols, tile.depth]);
        let (a, b) = (Loader::new(a, &p.a, [p.m, p.k]), Loader::new(b, &p.b, [p.n, p.k]));
        let first = |corner: u32, [side, k]: [u32; 2]| (corner + lane / 4) * side + (along * STEP + lane % 4) * k;
        let firsts = [first(down, a.strides()), Loader::<S, false>::START + first(across, b.strides())];
        // Through a shuffle, or ptxas would read the address from a slow special register at each use.
        let ring = warp::from_lane(dynamic_shared(), 0);
        Self { a, b, firsts, ring, stage: ring, left: operand::length(p, item, tile.depth), element: PhantomData }
    }

    /// A value that depends on where the first copies go and come from.
    #[inline(always)]
    pub fn addresses(&self) -> u64 {
        self.a.address ^ self.b.address ^ u64::from(self.left ^ self.ring)
    }

    /// Starts the copies of the first k-blocks, one to each stage. Each is a group, even if it is empty.
    ///
    /// # Safety
    /// The strips are live memory, and shared memory is unused.
    #[inline(always)]
    pub unsafe fn fill(&mut self) {
        for stage in 0..hidden(S::TILE.stages) {
            keep_rolled();
            if self.left > stage * S::TILE.depth {
                // SAFETY: the item has this k-block, so shared memory has this stage.
                unsafe { self.fetch(self.ring + stage * S::TILE.stage_bytes(), self.left - stage * S::TILE.depth) };
            }
            async_copy::commit();
        }
    }

    /// # Safety
    /// The strips run on for `left`, and no thread is using the stage.
    #[inline(always)]
    unsafe fn fetch(&mut self, stage: u32, left: u32) {
        // SAFETY: the stage is free, and each operand has its own part of it.
        unsafe {
            self.a.fetch(stage, left);
            self.b.fetch(stage, left);
        }
    }

    /// Adds the item's product to `sums`: for each 16 rows, the fragments from left to right. It ends with a barrier.
    ///
    /// # Safety
    /// The whole CTA calls it, after [`Self::fill`].
    #[inline(always)]
    pub unsafe fn multiply<const SUMS: usize>(mut self, sums: &mut [f64; SUMS]) {
        async_copy::wait(S::TILE.stages - 1);
        thread::sync_threads();
        // SAFETY: the first stage has landed, and the loop leaves the last stage open.
        unsafe {
            self.k_blocks(sums);
            // The last k-block stops where k does, which may be all that there is.
            for step in 0..self.left.div_ceil(S::TILE.stride()) {
                keep_rolled();
                accumulate::<T, S, SUMS>(&self.read(step), sums);
            }
        }
        async_copy::wait(0);
        thread::sync_threads();
    }

    /// Multiplies all k-blocks but the last, one step behind its reads.
    ///
    /// # Safety
    /// The whole CTA calls it, past the first stage's barrier and with the ring filled.
    #[inline(always)]
    unsafe fn k_blocks<const SUMS: usize>(&mut self, sums: &mut [f64; SUMS]) {
        let tile = S::TILE;
        if self.left <= tile.depth {
            return;
        }
        // SAFETY: once the last factors are in registers, one barrier both frees this stage and opens the next, whose
        // copies the wait is for.
        unsafe {
            let mut factors = self.read(0);
            while self.left > tile.depth {
                keep_rolled();
                for step in 1..tile.depth / tile.stride() {
                    let next = self.read(step);
                    accumulate::<T, S, SUMS>(&factors, sums);
                    factors = next;
                }
                let (spent, last) = (self.stage, self.ring + (tile.stages - 1) * tile.stage_bytes());
                self.stage = if spent == last { self.ring } else { spent + tile.stage_bytes() };
                async_copy::wait(tile.stages - 2);
                thread::sync_threads();
                let ahead = self.left.saturating_sub(tile.stages * tile.depth);
                let next = self.read(0);
                accumulate::<T, S, SUMS>(&factors, sums);
                if ahead > 0 {
                    self.fetch(spent, ahead);
                }
                async_copy::commit();
                (factors, self.left) = (next, self.left - tile.depth);
            }
        }
    }

    /// Reads one step of the current stage.
    ///
    /// # Safety
    /// The thread has passed the current stage's barrier, and the step is within it.
    #[inline(always)]
    unsafe fn read(&self, step: u32) -> [Factors<T>; 2] {
        // Each address is the last plus a stride. LLVM would hold every offset in a register of its own.
        let mut factors = [[[T::ZERO; 2]; 8]; 2];
        for (operand, [side, k]) in [(0, self.a.strides()), (1, self.b.strides())] {
            let mut first = opaque(opaque(self.stage + self.firsts[operand]) + step * S::TILE.stride() * k);
            for i in 0..S::TILE.per_warp()[operand] as usize / 8 {
                let mut address = first;
                for j in 0..2 {
                    // SAFETY: the element is inside the stage, whose writes are behind a barrier.
                    factors[operand][i][j] = unsafe { *shared(address) };
                    address = opaque(address + 4 * k);
                }
                first = opaque(first + 8 * side);
            }
        }
        factors
    }
}

/// Adds the products of one step to `sums`. Snaking through the fragments makes each share a factor with the one before.
#[inline(always)]
fn accumulate<T: Element, S: Shape, const SUMS: usize>([a, b]: &[Factors<T>; 2], sums: &mut [f64; SUMS]) {
    let across = S::TILE.per_warp()[1] as usize / 8;
    let widen = |[x, y]: [T; 2]| [x.to_f64(), y.to_f64()];
    for strip in 0..SUMS / (4 * across) {
        for turn in 0..across {
            let col = if strip % 2 == 0 { turn } else { across - 1 - turn };
            let (rows, at) = ([widen(a[2 * strip]), widen(a[2 * strip + 1])], 4 * (strip * across + col));
            let fragment = [sums[at], sums[at + 1], sums[at + 2], sums[at + 3]];
            [sums[at], sums[at + 1], sums[at + 2], sums[at + 3]] =
                mma::multiply_f64_16x8(rows, widen(b[col]), fragment);
        }
    }
}
