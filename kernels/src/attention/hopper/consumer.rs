//! The warpgroups that multiply.
//!
//! In one turn a consumer adds the last step's weighted values to its sums, and computes the next step's scores. That may
//! be the first step of the next tile, so the tensor cores do not notice where one tile ends.

use super::weights::{Rows, Weights};
use super::work::Work;
use super::{Inbox, Stages, Tile, output};
use crate::abi::attention::hopper::{GROUP_ROWS, Params, WARP_ROWS};
use crate::attention::fragments;
use crate::gemm::hopper::swizzled;
use crate::ptx::memory::Words;
use crate::ptx::warpgroup::{self, Accumulators, Descriptor};
use crate::ptx::{float, grid, memory, mma, tma, warp};
use crate::ring::Ring;
use core::marker::PhantomData;

/// Computes and stores this warp's rows of every tile that the producer delivers.
///
/// # Safety
/// As for the kernel. Every consumer thread calls it, with its warp's number.
#[inline(always)]
pub unsafe fn run<T: Tile, const SCORES: usize, const SUMS: usize>(p: &Params, warp: u32)
where
    [f32; SCORES]: Accumulators,
    [f32; SUMS]: Accumulators,
{
    let (shape, problem, first_row) = (T::SHAPE, &p.problem, warp * WARP_ROWS);
    let mut own = Consumer::<T>::new(p, warp);
    let (mut scores, mut sums, mut weights) = ([0.0; SCORES], [0.0; SUMS], Weights::default());

    // SAFETY: the caller's promise. Every branch around a `wgmma` or a turn goes the same way in all consumers. A stage
    // is read only once full, and released only after the wait that covers it, as are registers.
    unsafe {
        grid::wait_for_previous();
        if warp / 4 == shape.consumers - 1 {
            own.pass_turn();
        }
        let mut work = own.receive();
        let keys = own.next_stage();
        own.wait_for_turn();
        own.score(&mut scores, &keys);
        own.pass_turn();
        warpgroup::wait_for_all(&mut scores);
        own.release(&keys);

        loop {
            let (mut step, mut rows, mut started) = (work.first_step(problem, shape), Rows::EMPTY, false);
            // A step that begins between these needs no mask.
            let lowest = work.sees(problem, first_row + WARP_ROWS - 1).start as i32;
            let highest = work.sees(problem, first_row).end as i32 - shape.keys as i32;
            loop {
                float::keep_rolled();
                if !shape.holds_queries {
                    own.release_queries_if(step.is_last());
                }
                if (step.first_key < lowest) | (step.first_key > highest) {
                    let row = first_row + warp::lane_here() / 4;
                    let sees = [work.sees(problem, row), work.sees(problem, row + 8)];
                    fragments::hide(&mut scores, step.first_key, sees);
                }
                rows.weigh::<T>(&problem.scale, &mut scores, &mut weights, &mut sums, started);
                if step.is_last() {
                    break;
                }
                let (values, keys) = (own.next_stage(), own.next_stage());
                own.wait_for_turn();
                own.add_values(&mut sums, &weights, &values, started);
                if shape.tweaks & 2 != 0 {
                    own.pass_turn();
                }
                own.score(&mut scores, &keys);
                if shape.tweaks & 2 == 0 {
                    own.pass_turn();
                }
                warpgroup::wait::<1>();
                warpgroup::pin(&mut sums);
                own.release(&values);
                warpgroup::wait_for_all(&mut scores);
                own.release(&keys);
                step.advance(shape);
                started = true;
            }

            let values = own.next_stage();
            let early = if shape.holds_queries { Some(own.receive()) } else { None };
            own.wait_for_turn();
            own.add_values(&mut sums, &weights, &values, started);
            let next = if let Some(next) = early { next } else { own.receive() };
            let keys = own.ring;
            if next.exists() {
                let keys = own.next_stage();
                own.score(&mut scores, &keys);
                own.pass_turn();
                warpgroup::wait::<1>();
            } else {
                own.pass_turn();
                warpgroup::wait::<0>();
            }
            warpgroup::pin(&mut sums);
            own.release(&values);
            output::store::<T>(p, &work, warp, &mut rows.softmax, &sums);
            warpgroup::wait_for_all(&mut scores);
            if !next.exists() {
                break;
            }
            own.release(&keys);
            work = next;
        }
        if warp / 4 == 0 {
            own.wait_for_turn();
        }
    }
    // Shared memory ends with the block.
    tma::wait_until_read::<0>();
}

/// What a consumer's thread keeps from tile to tile. The whole warpgroup calls each method.
struct Consumer<T> {
    warp: u32,
    ring: Ring<Stages>,
    inbox: Ring<Inbox>,
    /// Left operands, one for each 16 of the head size, if the shape holds them.
    queries: [Words; 8],
    tile: PhantomData<T>,
}

impl<T: Tile> Consumer<T> {
    #[inline(always)]
    fn new(p: &Params, warp: u32) -> Self {
        let (ring, inbox) = (Stages::ring::<T>(p), Ring::new(Inbox { shape: T::SHAPE, consumer: warp / 4 }));
        Self { warp, ring, inbox, queries: Default::default(), tile: PhantomData }
    }

    #[inline(always)]
    fn place(&self) -> Inbox {
        Inbox { shape: T::SHAPE, consumer: self.warp / 4 }
    }

    /// Waits for the next tile's queries. Every score of the last tile has been computed.
    #[inline(always)]
    unsafe fn receive(&mut self) -> Work {
        // SAFETY: the inbox is read once full, and released after that.
        unsafe {
            self.inbox.wait_until_full();
            let work = Work::read(self.place().note());
            if T::SHAPE.holds_queries && work.exists() {
                let lane = warp::lane_here();
                let line = self.warp % 4 * WARP_ROWS + lane % 16;
                for step in 0..T::SHAPE.width / 16 {
                    let slab = self.place().queries() + step / 4 * GROUP_ROWS * 128;
                    let address = slab + swizzled(line, step % 4 * 32 + lane / 16 * 16);
                    self.queries[step as usize] = mma::load_matrices(address, false);
                }
                warp::sync();
                self.release_queries_if(true);
            }
            work
        }
    }

    #[inline(always)]
    unsafe fn release_queries_if(&mut self, on: bool) {
        // SAFETY: the caller is done with them.
        unsafe { self.inbox.release_if(on, warp::lane()) };
        self.inbox.advance(on.into());
    }

    /// Waits until the next stage is full.
    #[inline(always)]
    unsafe fn next_stage(&mut self) -> Ring<Stages> {
        let stage = self.ring;
        // SAFETY: every stage is waited for, in order.
        unsafe { stage.wait_until_full() };
        self.ring.advance(1);
        stage
    }

    #[inline(always)]
    unsafe fn release(&self, stage: &Ring<Stages>) {
        // SAFETY: the caller is done with it.
        unsafe { stage.release_if(true, warp::lane()) }
    }

    #[inline(always)]
    unsafe fn wait_for_turn(&self) {
        if T::SHAPE.tweaks & 4 != 0 {
            return;
        }
        // SAFETY: the consumer before passes the turn once for each wait.
        unsafe { warpgroup::wait_for_turn(1 + self.warp / 4) }
    }

    #[inline(always)]
    unsafe fn pass_turn(&self) {
        if T::SHAPE.tweaks & 4 != 0 {
            return;
        }
        let next = self.warp / 4 + 1;
        // SAFETY: the next consumer waits once for each passing.
        unsafe { warpgroup::pass_turn(if next == T::SHAPE.consumers { 1 } else { 1 + next }) }
    }

    /// Starts `scores = Q·Kᵀ`, as one group.
    #[inline(always)]
    unsafe fn score(&self, scores: &mut impl Accumulators, keys: &Ring<Stages>) {
        // Hidden, or LLVM would keep every step's descriptor in registers.
        let (q, k) =
            (Descriptor::new(float::hidden(self.place().queries())), Descriptor::new(memory::dynamic_shared()));
        // SAFETY: the caller leaves the operands and the scores alone until a wait covers the group.
        unsafe {
            warpgroup::fence();
            for step in 0..T::SHAPE.width / 16 {
                let k = k.offset(keys.offset()).offset(step / 4 * T::SHAPE.keys * 128).after(step % 4, false);
                if T::SHAPE.holds_queries {
                    scores.step_from_registers::<T::Element, false>(self.queries[step as usize], k, step > 0);
                } else {
                    let q = q.offset(step / 4 * GROUP_ROWS * 128).after(step % 4, false);
                    scores.step::<T::Element, false, false>(q, k, step > 0);
                }
            }
            warpgroup::commit();
        }
    }

    /// Starts to add `weights·V` to the sums, or to replace them unless `started`, as one group.
    #[inline(always)]
    unsafe fn add_values(&self, sums: &mut impl Accumulators, weights: &Weights, values: &Ring<Stages>, started: bool) {
        let v = Descriptor::with_slabs(memory::dynamic_shared(), T::SHAPE.keys * 128).offset(values.offset());
        // SAFETY: as for `score`.
        unsafe {
            warpgroup::fence();
            for step in 0..T::SHAPE.keys / 16 {
                let accumulate = started || step > 0;
                sums.step_from_registers::<T::Element, true>(weights[step as usize], v.after(step, true), accumulate);
            }
            warpgroup::commit();
        }
    }
}
