//! The warpgroups that multiply.
//!
//! In one turn a consumer computes a step's scores, and adds the weighted values of the step before to its sums. The
//! two steps may belong to different tiles, so the tensor cores do not notice where one tile ends.

use super::mask::Mask;
use super::weights::{Rows, Weights};
use super::work::Work;
use super::{Queries, TURNS, Tile, Tokens, inbox, note, output, ring};
use crate::abi::attention::hopper::{Params, WARP_ROWS};
use crate::ptx::{float, grid, tma, warp, warpgroup};
use crate::tile::{Fragment, Full, Ring};

/// Computes and stores this warp's rows of every tile that the dispatcher delivers.
///
/// # Safety
/// As for the kernel. Every consumer thread calls it, with its warp's number.
#[inline(always)]
pub unsafe fn run<T: Tile, const KEYS: usize, const WIDTH: usize, const VALUES: usize>(p: &Params, warp: u32) {
    let (shape, problem, first_row) = (T::SHAPE, &p.problem, warp * WARP_ROWS);
    let mut own = Consumer::<T, KEYS, WIDTH> {
        index: warp / 4,
        ring: ring::<T, KEYS, WIDTH>(),
        inbox: inbox::<T, WIDTH>(warp / 4),
    };
    let (mut scores, mut sums, mut weights) =
        (Fragment::default(), Fragment::<64, VALUES>::default(), Weights::default());

    // SAFETY: every branch around a `wgmma` or a turn goes the same way in all consumers. A stage
    // is read only once full, and released only after the wait that covers it, as are registers.
    unsafe {
        grid::wait_for_previous();
        let mut work = own.receive();
        if !work.exists() {
            return;
        }
        if own.index == shape.consumers - 1 {
            own.pass_turn();
        }
        let keys = own.ring.wait();
        own.wait_for_turn();
        own.score(&mut scores, &keys);
        own.pass_turn();
        scores.wait();
        keys.release();

        loop {
            let (mut step, mask) = (work.step, Mask::new::<T>(problem, &work, first_row));
            own.release_queries_if(step.is_last());
            let mut rows = if mask.hides(&step) {
                Rows::empty(&mut weights)
            } else {
                mask.apply::<T>(problem, &step, &mut scores);
                Rows::new::<T>(&problem.scale, &mut scores, &mut weights)
            };
            let mut started = false;
            mask.drop_out::<T>(problem, &step, &mut weights);
            let mut values = own.ring.wait();
            while !step.is_last() {
                float::keep_rolled();
                step.advance(shape);
                let keys = own.ring.wait();
                own.wait_for_turn();
                own.score(&mut scores, &keys);
                own.add_values(&mut sums, &weights, &values, started);
                own.pass_turn();
                scores.wait_for_all_but::<1>();
                keys.release();
                own.release_queries_if(step.is_last());
                mask.apply::<T>(problem, &step, &mut scores);
                rows.add::<T>(&problem.scale, &mut scores, &mut weights, &mut sums, |sums| {
                    // There is time to spare here, and none before the next turn.
                    let added = core::mem::replace(&mut values, own.ring.wait());
                    warpgroup::wait::<0>();
                    warpgroup::pin(sums);
                    added.release();
                });
                mask.drop_out::<T>(problem, &step, &mut weights);
                // Hidden, or LLVM would copy the loop for its first step.
                started = float::hidden(1) != 0;
            }

            let next = own.receive();
            if !next.exists() {
                own.wait_for_turn();
                own.add_values(&mut sums, &weights, &values, started);
                own.pass_turn();
                sums.wait();
                values.release();
                output::store::<T, VALUES>(p, &work, warp, &mut rows.softmax, &sums);
                break;
            }
            // Here the values go first, so that the sums are stored while the next tile's scores are computed.
            let keys = own.ring.wait();
            own.wait_for_turn();
            own.add_values(&mut sums, &weights, &values, started);
            own.score(&mut scores, &keys);
            own.pass_turn();
            sums.wait_for_all_but::<1>();
            values.release();
            output::store::<T, VALUES>(p, &work, warp, &mut rows.softmax, &sums);
            scores.wait();
            keys.release();
            work = next;
        }
        if own.index == 0 {
            own.wait_for_turn();
        }
    }
    // Shared memory ends with the CTA.
    tma::wait_until_read::<0>();
}

/// What a consumer's thread keeps from tile to tile. The whole warpgroup calls each method.
struct Consumer<T: Tile, const KEYS: usize, const WIDTH: usize> {
    index: u32,
    ring: Ring<Tokens<T, KEYS, WIDTH>>,
    inbox: Ring<Queries<T, WIDTH>>,
}

impl<T: Tile, const KEYS: usize, const WIDTH: usize> Consumer<T, KEYS, WIDTH> {
    /// Waits for the next tile's queries. Every score of the last tile has been computed.
    ///
    /// # Safety
    /// The last tile's queries, if any, have been released.
    #[inline(always)]
    unsafe fn receive(&self) -> Work {
        // SAFETY: the note is read once the inbox is full. `release_queries_if` releases it, and moves on.
        unsafe {
            let _ = { self.inbox }.wait();
            Work::read(note::<T>(self.index), T::SHAPE)
        }
    }

    /// # Safety
    /// The queries were received. If `on`, a wait has covered the last `wgmma` that reads them.
    #[inline(always)]
    unsafe fn release_queries_if(&mut self, on: bool) {
        // SAFETY: they were received, and it is `on` after the wait for a tile's last scores.
        unsafe { self.inbox.peek().release_if(on, warp::lane()) };
        self.inbox.advance(on.into());
    }

    /// # Safety
    /// The consumer before passes the turn once for each call.
    #[inline(always)]
    unsafe fn wait_for_turn(&self) {
        // SAFETY: the consumer before passes the turn once for each wait.
        unsafe { TURNS.get(self.index).sync() }
    }

    /// # Safety
    /// The next consumer waits for its turn once for each call.
    #[inline(always)]
    unsafe fn pass_turn(&self) {
        let next = self.index + 1;
        // SAFETY: the next consumer waits once for each passing.
        unsafe { TURNS.get(if next == T::SHAPE.consumers { 0 } else { next }).arrive() }
    }

    /// Starts `scores = Q·Kᵀ`, as one group.
    ///
    /// # Safety
    /// The queries were received. They, the keys and the scores are left alone until a wait covers the group.
    #[inline(always)]
    unsafe fn score(&self, scores: &mut Fragment<64, KEYS>, keys: &Full<Tokens<T, KEYS, WIDTH>>) {
        // SAFETY: the queries were received, and the caller leaves all alone until a wait covers the group.
        unsafe { scores.mma(inbox::<T, WIDTH>(self.index).peek().tiles().here().t(), keys.tiles().t(), false) }
    }

    /// Starts to add `weights·V` to the sums, or to replace them unless `started`, as one group.
    ///
    /// # Safety
    /// The weights, the values and the sums are left alone until a wait covers the group.
    #[inline(always)]
    unsafe fn add_values<const VALUES: usize>(
        &self,
        sums: &mut Fragment<64, VALUES>,
        weights: &Weights,
        values: &Full<Tokens<T, KEYS, WIDTH>>,
        started: bool,
    ) {
        // SAFETY: the caller leaves the weights, the values and the sums alone until a wait covers the group.
        unsafe {
            warpgroup::fence();
            for step in 0..KEYS / 16 {
                sums.step_from_registers::<T::Element, _, _, KEYS>(
                    weights[step],
                    values.tiles().rows::<VALUES>(0),
                    step as u32,
                    started || step > 0,
                );
            }
            warpgroup::commit();
        }
    }
}
