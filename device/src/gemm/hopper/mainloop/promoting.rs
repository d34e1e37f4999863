//! The main loop that keeps its totals outside the tensor cores, as DeepGEMM's does.
//!
//! Those truncate as they add, and with fp8 keep only 14 bits. So each k-block starts afresh in a scratch accumulator,
//! which is then added to the totals in f32: it is promoted. Scales that vary along k are applied on the way.

use super::scales::StageScales;
use super::{Config, Consumer, Format, Mainloop, Operand, Params, Ring, Stretch};
use crate::abi::hopper::Promotion;
use crate::gemm::hopper::ORDERING;
use crate::gemm::hopper::stage::Full;
use crate::number::Real;
use crate::ptx::memory::Words;
use crate::ptx::{float, warp, warpgroup};
use crate::tile::{Fragment, SharedTile, Stage};
use core::marker::PhantomData;

/// A consumer has 64×`COLS` totals. They may leave no room for a scratch accumulator of their own size, so a k-block of
/// `K` elements is multiplied `CHUNK` columns at a time.
pub enum Promoting<const ROWS: usize, const COLS: usize, const CHUNK: usize, const K: usize> {}

impl<C: Config, const COLS: usize, const CHUNK: usize, const K: usize> Mainloop<C> for Promoting<64, COLS, CHUNK, K> {
    type Sums = Fragment<64, COLS>;
    const STARTS_FROM_ZERO: bool = true;

    #[inline(always)]
    unsafe fn run<A: Operand, B: Operand>(
        p: &Params,
        ring: &mut Ring<C>,
        me: Consumer,
        totals: &mut Self::Sums,
        stretch: Stretch,
    ) {
        // SAFETY: the whole warpgroup is here, with the ring at the stretch's first k-block.
        unsafe {
            if const { C::SHAPE.can_scale_columns() } && p.scales_by_column != 0 {
                Chunks::<C, A, B, COLS, CHUNK, K, true>::new(p, me).run(ring, totals, &stretch)
            } else {
                Chunks::<C, A, B, COLS, CHUNK, K, false>::new(p, me).run(ring, totals, &stretch)
            }
            stretch.pass_turn();
        }
    }
}

/// A thread's view of the k-blocks. If `BY_COLUMN`, each column of b has scales of its own.
struct Chunks<'a, C, A, B, const COLS: usize, const CHUNK: usize, const K: usize, const BY_COLUMN: bool> {
    p: &'a Params,
    me: Consumer,
    lane: u32,
    types: PhantomData<(C, A, B)>,
}

impl<
    'a,
    C: Config,
    A: Operand,
    B: Operand,
    const COLS: usize,
    const CHUNK: usize,
    const K: usize,
    const BY_COLUMN: bool,
> Chunks<'a, C, A, B, COLS, CHUNK, K, BY_COLUMN>
{
    const COUNT: usize = COLS / CHUNK;
    const PLAN: Promotion = C::SHAPE.promotion.expect("the shape must say how to promote");

    #[inline(always)]
    fn new(p: &'a Params, me: Consumer) -> Self {
        const { assert!(Self::PLAN.sets == 1 || !Self::PLAN.a_in_registers, "two scratches leave no room for a") };
        Self { p, me, lane: warp::lane_here(), types: PhantomData }
    }

    /// # Safety
    /// The whole warpgroup calls it, and the ring's next stages are the stretch's.
    #[inline(always)]
    unsafe fn run(&self, ring: &mut Ring<C>, totals: &mut [f32], stretch: &Stretch) {
        let (mut left, run) = (stretch.k_blocks.end - stretch.k_blocks.start, Self::PLAN.k_blocks);
        // SAFETY: the whole warpgroup is here, and the calls together take the stretch's k-blocks.
        unsafe {
            if const { Self::PLAN.sets == 1 } {
                return self.in_turn(ring, totals, left, stretch.has_company);
            }
            let mut scratch = [Fragment::default(), Fragment::default()];
            while const { Self::PLAN.k_blocks > 1 && !BY_COLUMN } && left >= run {
                float::keep_rolled();
                self.overlapped(ring, totals, &mut scratch, run as usize);
                left -= run;
            }
            for _ in 0..left {
                float::keep_rolled();
                self.overlapped(ring, totals, &mut scratch, 1);
            }
        }
    }

    /// With one scratch accumulator, a consumer multiplies and promotes in turn, and two fill each other's gaps. Left
    /// alone they drift into step, and wait together. So both come to a barrier on every k-block: the first having
    /// queued its last chunk, and the second once its first is done. Just where is a matter of measurement.
    ///
    /// Whatever else a k-block needs is done while a chunk is being multiplied, and so the loop turns over there.
    ///
    /// # Safety
    /// The whole warpgroup calls it, and the ring's next `left` stages are this tile's.
    #[inline(always)]
    unsafe fn in_turn(&self, ring: &mut Ring<C>, totals: &mut [f32], mut left: u32, has_company: bool) {
        let (mut scratch, last) = (Fragment::default(), Self::COUNT - 1);
        // With the same points as constants, products with block scales are about 5% slower.
        let points = if last == 0 { 1 << 8 | 2 } else { float::hidden(self.p.ordering_points) };
        let points = if has_company { points >> (self.me.first_row / 8) } else { 0 };
        // SAFETY: the whole warpgroup is here. Each chunk is of a full stage, and is promoted after a wait. Each consumer
        // comes to the barrier once a k-block.
        unsafe {
            let order = |chunk: usize, point: usize| {
                if C::SHAPE.alternates() {
                    ORDERING.get(0).sync_if(points >> (3 * chunk + point) & 1 != 0);
                }
            };
            let start = |stage: &Full<C>, a, chunk: usize, scratch: &mut Fragment<64, CHUNK>| {
                order(chunk, 0);
                self.start(stage, a, chunk, scratch);
                order(chunk, 1);
            };
            let mut stage = ring.wait();
            let mut a = self.read_a(&stage);
            start(&stage, a, 0, &mut scratch);
            loop {
                float::keep_rolled();
                let scales = self.scales(&stage);
                for chunk in 0..last {
                    warpgroup::wait::<0>();
                    order(chunk, 2);
                    self.promote(&stage, &scales, chunk, &mut scratch, totals);
                    start(&stage, a, chunk + 1, &mut scratch);
                }
                left -= 1;
                if left == 0 {
                    warpgroup::wait::<0>();
                    return self.promote(&stage, &scales, last, &mut scratch, totals);
                }
                let next = ring.wait();
                warpgroup::wait::<0>();
                a = self.read_a(&next);
                self.promote(&stage, &scales, last, &mut scratch, totals);
                stage = next;
                start(&stage, a, 0, &mut scratch);
            }
        }
    }

    /// With two, one chunk is promoted while the next is multiplied, for the next `k_blocks`. That has to stop at the
    /// end of a loop's body, or ptxas would have every `wgmma` wait for the one before.
    ///
    /// # Safety
    /// The whole warpgroup calls it, and the ring's next `k_blocks` stages are this tile's.
    #[inline(always)]
    unsafe fn overlapped(
        &self,
        ring: &mut Ring<C>,
        totals: &mut [f32],
        scratch: &mut [Fragment<64, CHUNK>; 2],
        k_blocks: usize,
    ) {
        let place = |index: usize| (index / Self::COUNT % 2, index % Self::COUNT);
        // SAFETY: the whole warpgroup is here. Each chunk is of a full stage, and is promoted after a wait that covers it.
        unsafe {
            let (mut stages, mut scales) = ([ring.peek(), ring.peek()], [StageScales::ONES; 2]);
            for index in 0..k_blocks * Self::COUNT + 1 {
                let (more, (k_block, chunk)) = (index < k_blocks * Self::COUNT, place(index));
                if more && chunk == 0 {
                    stages[k_block] = ring.wait();
                }
                if more {
                    self.start(&stages[k_block], None, chunk, &mut scratch[index % 2]);
                }
                if more && chunk == 0 {
                    scales[k_block] = self.scales(&stages[k_block]);
                }
                if index > 0 {
                    if more {
                        warpgroup::wait::<1>()
                    } else {
                        warpgroup::wait::<0>()
                    }
                    let ((k_block, chunk), own) = (place(index - 1), &mut scratch[(index - 1) % 2]);
                    self.promote(&stages[k_block], &scales[k_block], chunk, own, totals);
                }
            }
        }
    }

    /// # Safety
    /// The stage has not been released.
    #[inline(always)]
    unsafe fn scales(&self, stage: &Full<C>) -> StageScales {
        // SAFETY: the stage is full.
        unsafe { StageScales::load::<C, BY_COLUMN>(self.p, stage, self.me.row, self.lane) }
    }

    /// This thread's share of a, for each 32 bytes of k, if that goes through registers.
    ///
    /// # Safety
    /// The whole warp calls it, before the stage is released.
    #[inline(always)]
    unsafe fn read_a(&self, stage: &Full<C>) -> Option<[Words; 4]> {
        let (a, row) = (SharedTile::<A::Element, 128, K>::at(stage.tiles().a), self.me.row);
        // SAFETY: the whole warp is here, and the stage is full.
        Self::PLAN.a_in_registers.then(|| [0, 1, 2, 3].map(|step| unsafe { a.read_square(row, step, self.lane) }))
    }

    /// Queues a chunk of a full stage, as one group.
    ///
    /// # Safety
    /// The whole warpgroup calls it, and touches neither `scratch` nor `registers` before a wait.
    #[inline(always)]
    unsafe fn start(
        &self,
        stage: &Full<C>,
        registers: Option<[Words; 4]>,
        chunk: usize,
        scratch: &mut Fragment<64, CHUNK>,
    ) {
        let (a, b) = stage.tiles().operands::<A, B, 64, COLS, K>(self.me.first_row);
        let b = b.rows::<CHUNK>((chunk * CHUNK) as u32);
        // SAFETY: the whole warpgroup is here, and nothing touches the operands or the scratch before a wait.
        unsafe {
            warpgroup::fence();
            for index in 0..C::A::STEPS.len() {
                let steps = [C::A::STEPS[index], C::B::STEPS[index]];
                match registers {
                    Some(a) => {
                        scratch.step_from_registers::<A::Element, _, _, K>(a[steps[0] as usize], b, steps[1], index > 0)
                    }
                    None => scratch.step(a, b, steps, index > 0),
                }
            }
            warpgroup::commit();
        }
    }

    /// Adds a finished chunk to the totals. If it is the stage's last, the stage is released once nothing reads it.
    ///
    /// # Safety
    /// The whole warpgroup calls it, after a wait that covers the chunk.
    #[inline(always)]
    unsafe fn promote(
        &self,
        stage: &Full<C>,
        scales: &StageScales,
        chunk: usize,
        sums: &mut [f32],
        totals: &mut [f32],
    ) {
        let (totals, is_last) = (&mut totals[chunk * CHUNK / 2..][..CHUNK / 2], chunk + 1 == Self::COUNT);
        warpgroup::pin(sums);
        // SAFETY: a wait has covered the chunk. Scales for each column are read here, and all else has been.
        unsafe {
            if is_last && !BY_COLUMN {
                stage.release_if(true, self.lane);
            }
            for first in (0..CHUNK / 8).map(|index| 4 * index) {
                let factors = scales.of::<BY_COLUMN>((chunk * CHUNK + 2 * first) as u32);
                for i in first..first + 4 {
                    totals[i] = sums[i].fma(factors[i % 4], totals[i]);
                }
            }
            warpgroup::pin(totals);
            if is_last && BY_COLUMN {
                warp::sync();
                stage.release_if(true, self.lane);
            }
        }
    }
}
