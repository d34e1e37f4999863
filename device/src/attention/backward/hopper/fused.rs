//! Consumers that do all five products in one pass over keys, as in FlashAttention-3.
//!
//! A step's dQ sums over the keys of both warpgroups, so its dS passes through shared memory, and each warpgroup
//! computes one block of it. If they met for that in each step, both would do their softmax at once, with the tensor
//! cores idle. So dQ is computed one step late, and they take turns at the softmax, half a step apart:
//!
//! ```text
//! warpgroup 0   │ S dP │ P, dS │ dQ⁻ dV dK │ S dP │ P, dS │ dQ⁻ dV dK │
//! warpgroup 1    dQ⁻ dV dK │ S dP │ P, dS │ dQ⁻ dV dK │ S dP │ P, dS │
//! ```

use super::adders;
use super::{NO_MORE, Own, Rings, SCORES_BARRIER, Squares, Tile, accumulate, control, half_of, round, store};
use crate::abi::attention::backward::hopper::{BLOCK_WIDTH, Params};
use crate::abi::attention::backward::{HALF_TILE, Pass, STRIP, Side, TILE};
use crate::abi::attention::dropout::Salts;
use crate::attention::backward::output::Gradient;
use crate::attention::backward::scores::{Statistic, Strip};
use crate::attention::backward::work::Step;
use crate::attention::{dropout, fragments};
use crate::ptx::bits::permute;
use crate::ptx::float::keep_rolled;
use crate::ptx::mbarrier::Mbarrier;
use crate::ptx::memory::Words;
use crate::ptx::{tma, warp, warpgroup};
use crate::tile::{Fragment, NamedBarriers, Region, SharedTile, Stage};

/// Where each consumer waits for its turn at the softmax.
const TURNS: NamedBarriers<256> = NamedBarriers::new(2);

/// A step's dSᵀ.
type Scores<T, const STEP: usize> = SharedTile<<T as Tile>::Element, { TILE as usize }, STEP>;
type Block = Fragment<64, { BLOCK_WIDTH as usize }>;

/// Computes this warp's share of every tile that the loader delivers.
///
/// # Safety
/// As for the kernel. Every consumer thread calls it, with its warp's number.
#[inline(always)]
pub unsafe fn run<T: Tile, const STEP: usize, const WIDTH: usize>(p: &Params, rings: Rings<T, STEP, WIDTH>, warp: u32) {
    const { assert!(!T::SHAPE.fused || STEP * WIDTH == (TILE * BLOCK_WIDTH) as usize, "dQ must be two blocks") };
    let (common, mut own) = (&p.common, Consumer { p, rings, warp, steps: 0, salts: Salts::default() });
    // SAFETY: all consumers read the same notes, and take the loader's steps. The inbox is released after the wait for
    // the last product that reads it.
    unsafe {
        if warp >= 4 {
            TURNS.get(0).arrive();
        }
        loop {
            keep_rolled();
            let (inbox, work, kind) = own.rings.receive();
            if kind == NO_MORE {
                break;
            }
            let (strip, tiles) = (Strip::new(common, Pass::KeysAndValues, &work, warp, STEP as u32), inbox.tiles());
            if T::SHAPE.drops {
                let Salts(salts) = dropout::salts(&common.problem.dropout, work.sequence.index);
                own.salts = Salts([warp::from_lane(salts[0], 0), warp::from_lane(salts[1], 0)]);
            }
            let (mut sums, mut last) = ([Fragment::default(); 2], Block::default());
            let mut step = work.first_step(common, Side::Keys, TILE, STEP as u32);
            let has_steps = step.exists();
            if has_steps {
                own.step::<true>(tiles, &strip, &step, &mut sums);
                step = step.next(common, Side::Keys, STEP as u32);
                while step.exists() {
                    keep_rolled();
                    own.step::<false>(tiles, &strip, &step, &mut sums);
                    step = step.next(common, Side::Keys, STEP as u32);
                }
                own.wait_for_scores();
                own.start_queries(&mut last, tiles.0);
                last.wait();
            }
            warp::sync();
            inbox.release();
            store::<T>(p, Gradient::Keys, &work, warp, &sums[0]);
            if has_steps {
                adders::wait_for_room::<T>(own.steps - 1, warp);
                adders::hand_over::<T>(own.steps - 1, warp, &last);
            }
            if T::SHAPE.drops {
                fragments::shrink(&mut sums[1], [common.problem.dropout.gain; 2]);
            }
            store::<T>(p, Gradient::Values, &work, warp, &sums[1]);
        }
        if warp < 4 {
            TURNS.get(0).sync();
        }
    }
}

/// Zeroes the rounded weights whose bits in `kept` are clear. `prmt` can fill a byte with another's top bit, so this
/// takes no predicates, of which there are few.
#[inline(always)]
fn drop_pairs(weights: &mut [Words], kept: u32) {
    for square in 0..weights.len() {
        for pair in 0..4 {
            let (low, high) = (kept << (7 - 2 * pair), kept << (6 - 2 * pair));
            weights[square][pair] &= permute(low, high, 0xcc88 + 0x1111 * square as u32);
        }
    }
}

/// What a consumer's thread keeps from tile to tile. The whole warpgroup calls each method.
struct Consumer<'a, T: Tile, const STEP: usize, const WIDTH: usize> {
    p: &'a Params,
    rings: Rings<T, STEP, WIDTH>,
    warp: u32,
    /// How many steps the CTA has taken.
    steps: u32,
    /// Those of the tile's sequence, with dropout.
    salts: Salts,
}

impl<T: Tile, const STEP: usize, const WIDTH: usize> Consumer<'_, T, STEP, WIDTH> {
    /// Where the dS of the CTA's step with this `number` lies.
    #[inline(always)]
    fn scores(number: u32) -> Scores<T, STEP> {
        Stage::at(Region::at(T::SHAPE.scores_offset()).after(number % 2 * Scores::<T, STEP>::BYTES))
    }

    /// Ends a phase for each step, once every warp has written its dS, and is done with that of the step before.
    #[inline(always)]
    fn scores_barrier() -> Mbarrier {
        Mbarrier(control::<T>(SCORES_BARRIER))
    }

    /// Adds one step to dK and dV, which are the `sums`. Unless it is its tile's `FIRST`, it also hands over the dQ of
    /// the step before.
    ///
    /// # Safety
    /// The inbox holds these keys and values, and this is the loader's next step.
    #[inline(always)]
    unsafe fn step<const FIRST: bool>(
        &mut self,
        (keys, values): (Own<T, WIDTH>, Own<T, WIDTH>),
        strip: &Strip,
        step: &Step,
        sums: &mut [Fragment<64, WIDTH>; 2],
    ) {
        let (common, warp) = (&self.p.common, self.warp);
        let (mut scores, mut gradients) = (Fragment::<64, STEP>::default(), Fragment::<64, STEP>::default());
        let (mut block, squares) = (Block::default(), STEP / 32);
        // SAFETY: a stage is read only once full, and released only after the wait that covers it, as are registers.
        // This step's buffer for dS is free once the barrier's last phase has ended. Each turn is passed once.
        unsafe {
            // A load waits behind the `wgmma`s that are reading shared memory, so each comes well ahead of its use.
            let columns = self.rings.statistics.wait();
            let read = |which, half: usize| {
                let mut words = Squares::default();
                for square in 0..squares {
                    words[square] = columns.tiles().read(which, squares * half + square);
                }
                words
            };
            let (queries, mut offsets) = (self.rings.tokens.wait(), read(Statistic::Offset, 0));
            scores.mma(half_of::<T, WIDTH>(keys, warp), queries.tiles(), false);
            let grad_out = self.rings.tokens.wait();
            gradients.mma(half_of::<T, WIDTH>(values, warp), grad_out.tiles(), false);
            // Dropout's choices need no score, so they are made during this wait. The shuffle keeps them here.
            let mut kept = [0; 2];
            for word in 0..if T::SHAPE.drops { STEP / 64 } else { 0 } {
                kept[word] = warp::from_partner(strip.kept(common, self.salts, step, 32 * word..32 * (word + 1)), 0);
            }

            TURNS.get(warp / 4).sync();
            scores.wait_for_all_but::<1>();
            strip.hide(common, step, &mut scores);
            // Beside the longer step, dropout leaves no registers for so long a lead.
            let leads = !T::SHAPE.drops || STEP == 64;
            let mut deltas = if leads { read(Statistic::Delta, 0) } else { Squares::default() };
            let (buffer, lane) = (Self::scores(self.steps), warp::lane_here());
            // The first half's exponentials overlap dP, and the second half's overlap the first half's dV and dK.
            for half in 0..2 {
                let (first, count) = (squares * half, 8 * squares);
                let weights = &mut scores[8 * first..][..count];
                warpgroup::pin(weights);
                strip.weigh(common, weights, &|_, square| offsets[square]);
                if half == 0 {
                    warpgroup::pin(weights);
                    if !FIRST {
                        self.wait_for_scores();
                    }
                    gradients.wait();
                    if leads {
                        offsets = read(Statistic::Offset, 1);
                    } else {
                        deltas = read(Statistic::Delta, 0);
                    }
                }
                let gradients = &mut gradients[8 * first..][..count];
                let kept = T::SHAPE.drops.then_some(kept[first / 4] >> (8 * first % 32));
                strip.differentiate(common, kept, weights, gradients, &|_, square| deltas[square]);
                let (mut weights, gradients) = (round::<T>(weights), round::<T>(gradients));
                if let Some(kept) = kept {
                    drop_pairs(&mut weights[..squares], kept);
                }
                if half == 0 {
                    if !leads {
                        offsets = read(Statistic::Offset, 1);
                    }
                    deltas = read(Statistic::Delta, 1);
                } else if !FIRST {
                    adders::wait_for_room::<T>(self.steps - 1, warp);
                }
                for square in 0..squares {
                    buffer.write_square(warp * STRIP, (first + square) as u32, lane, gradients[square]);
                }
                if half == 1 {
                    TURNS.get(1 - warp / 4).arrive();
                    if !FIRST {
                        self.start_queries(&mut block, keys);
                    }
                }
                warpgroup::fence();
                accumulate::<T, STEP, WIDTH>(&mut sums[1], &weights, grad_out.tiles(), first..first + squares);
                accumulate::<T, STEP, WIDTH>(&mut sums[0], &gradients, queries.tiles(), first..first + squares);
                warpgroup::commit();
            }
            columns.release();
            if !FIRST {
                block.wait_for_all_but::<1>();
                adders::hand_over::<T>(self.steps - 1, warp, &block);
            }
            tma::fence_writes();
            warp::sync();
            Self::scores_barrier().arrive_if(lane == 0);
            sums[0].wait();
            warpgroup::pin(&mut sums[1]);
            queries.release();
            grad_out.release();
        }
        self.steps += 1;
    }

    /// Waits for the dS of the last step.
    ///
    /// # Safety
    /// It is called once after each step.
    #[inline(always)]
    unsafe fn wait_for_scores(&self) {
        // SAFETY: this warp arrived in that phase, and has not in the next.
        unsafe { Self::scores_barrier().wait((self.steps - 1) % 2) }
    }

    /// Starts this warpgroup's block of the last step's `dS·K`, as one group. The two blocks have different queries if
    /// the step has 128, and otherwise different columns.
    ///
    /// # Safety
    /// That dS has been waited for, and is of these keys. The block is left alone until a wait covers the group.
    #[inline(always)]
    unsafe fn start_queries(&self, block: &mut Block, keys: Own<T, WIDTH>) {
        let (scores, half) = (Self::scores(self.steps - 1), self.warp / 4 * HALF_TILE);
        let (query, column) = if STEP > WIDTH { (half, 0) } else { (0, half) };
        // SAFETY: all writes of dS were fenced before their warps arrived.
        unsafe { block.mma(scores.t().rows::<64>(query), keys.t().rows::<64>(column).here(), false) }
    }
}
