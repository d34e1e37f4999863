//! The backward pass on Hopper, for f16 and bf16.
//!
//! A CTA stays on its SM and works through tiles. The [`loader`] has the TMA bring each tile's own two operands, and
//! fill a ring with those of the other side. Each of two consumer warpgroups has 64 of the tile's tokens.
//!
//! There are two kinds of kernel. A [`split`] one takes tiles of keys and then tiles of queries, as the portable ones
//! do. A [`fused`] one takes only tiles of keys, and computes their terms of dQ on the way, which its [`adders`] sum in
//! a fixed order.

mod adders;
pub mod blocks;
mod fused;
mod loader;
mod split;

use super::output::Gradient;
use super::scores::Statistic;
use super::work::Work;
use crate::abi::attention::backward::hopper::{Params, Shape};
use crate::abi::attention::backward::{HALF_TILE, STATISTICS_BYTES, STRIP, Side, TILE};
use crate::attention::fragments;
use crate::number::Half;
use crate::ptx::float::hidden;
use crate::ptx::mbarrier::Mbarrier;
use crate::ptx::memory::{self, Words};
use crate::ptx::{grid, tma, warp};
use crate::tile::{self, Fragment, Full, Region, RegisterShares, Ring, RingLayout, Role, SharedTile, Stage};
use core::marker::PhantomData;
use core::ops::Range;

/// The compile-time choices of one kernel.
pub trait Tile {
    type Element: Half;
    const SHAPE: Shape;
}

struct Shares<T>(PhantomData<T>);

impl<T: Tile> RegisterShares for Shares<T> {
    /// A step of 128 needs all that consumers can get. Wider heads have more boxes, for which the loader needs more.
    const SHARES: Option<[u32; 2]> = Some(if T::SHAPE.step == 128 { [24, 240] } else { [40, 232] });
}

const CONSUMER_WARPS: u32 = 8;

/// Where things lie among the control bytes.
const RING_BARRIERS: u32 = 0;
const STATISTICS_BARRIERS: u32 = RING_BARRIERS + 16 * 12;
const INBOX_BARRIERS: u32 = STATISTICS_BARRIERS + 16 * Shape::STATISTICS_STAGES;
const NOTE: u32 = INBOX_BARRIERS + 16;
const SCORES_BARRIER: u32 = NOTE + 32;
const ADDERS_CONTROL: u32 = SCORES_BARRIER + 16;

/// The address of one of those.
#[inline(always)]
fn control<T: Tile>(offset: u32) -> u32 {
    memory::dynamic_shared() + T::SHAPE.control_offset() + offset
}

/// `ROWS` tokens of one head.
type Tokens<T, const ROWS: usize, const WIDTH: usize> = SharedTile<<T as Tile>::Element, ROWS, WIDTH>;
/// One of a CTA's own two operands.
type Own<T, const WIDTH: usize> = Tokens<T, { TILE as usize }, WIDTH>;

/// The statistics of `STEP` queries, by their address in shared memory.
#[derive(Clone, Copy)]
struct StepStatistics<const STEP: usize>(u32);

impl<const STEP: usize> Stage for StepStatistics<STEP> {
    const BYTES: u32 = STEP as u32 / STRIP * STATISTICS_BYTES;

    #[inline(always)]
    fn at(start: Region) -> Self {
        Self(start.address())
    }
}

impl<const STEP: usize> StepStatistics<STEP> {
    /// This lane's, for one `square` of transposed scores.
    ///
    /// # Safety
    /// The stage is full.
    #[inline(always)]
    unsafe fn read(self, which: Statistic, square: usize) -> Words {
        // SAFETY: the bytes have landed, and are aligned.
        unsafe { memory::load_shared(self.0 + which.of_columns(square, warp::lane())) }
    }
}

/// One thread's place in each of the rings from the loader to the consumers.
struct Rings<T: Tile, const STEP: usize, const WIDTH: usize> {
    /// One stage: the CTA's own operands, with a note of which they are.
    inbox: Ring<(Own<T, WIDTH>, Own<T, WIDTH>)>,
    /// Each step takes two stages.
    tokens: Ring<Tokens<T, STEP, WIDTH>>,
    /// Only passes over keys use it.
    statistics: Ring<StepStatistics<STEP>>,
    tile: PhantomData<T>,
}

/// The two operands that a tile keeps, once they have landed.
type Operands<T, const WIDTH: usize> = Full<(Own<T, WIDTH>, Own<T, WIDTH>)>;

/// What the last word of a note says.
const OF_QUERIES: u32 = 0;
const OF_KEYS: u32 = 1;
const OF_VALUES: u32 = 2;
const NO_MORE: u32 = 3;

impl<T: Tile, const STEP: usize, const WIDTH: usize> Rings<T, STEP, WIDTH> {
    #[inline(always)]
    fn new() -> Self {
        #[inline(always)]
        fn ring<T: Tile, S: Stage>(start: u32, stages: u32, barriers: u32) -> Ring<S> {
            Ring::new(RingLayout::of::<S>(start, stages, T::SHAPE.control_offset() + barriers))
        }
        const { assert!(16 * T::SHAPE.stages <= STATISTICS_BARRIERS, "there are not barriers for so many stages") };
        Self {
            inbox: ring::<T, _>(0, 1, INBOX_BARRIERS),
            tokens: ring::<T, _>(T::SHAPE.ring_offset(), T::SHAPE.stages, RING_BARRIERS),
            statistics: ring::<T, _>(T::SHAPE.statistics_offset(), Shape::STATISTICS_STAGES, STATISTICS_BARRIERS),
            tile: PhantomData,
        }
    }

    /// Waits for the next tile. Returns its operands, the work, and the last word of its note.
    ///
    /// # Safety
    /// A whole consumer warp calls it, having released the last tile.
    #[inline(always)]
    unsafe fn receive(&mut self) -> (Operands<T, WIDTH>, Work, u32) {
        // SAFETY: the note is read once the inbox is full.
        unsafe {
            let inbox = self.inbox.wait();
            let read = |offset| uniform(memory::load_shared(control::<T>(NOTE) + offset));
            let note = [read(0), read(16)];
            (inbox, Work::from_words(note), note[1][3])
        }
    }
}

/// Words that all lanes have read. The shuffles tell ptxas that they agree, so what follows needs no lane's registers.
#[inline(always)]
fn uniform([a, b, c, d]: Words) -> Words {
    [warp::from_lane(a, 0), warp::from_lane(b, 0), warp::from_lane(c, 0), warp::from_lane(d, 0)]
}

/// The half of one of the CTA's own operands that this `warp`'s warpgroup has.
#[inline(always)]
fn half_of<T: Tile, const WIDTH: usize>(own: Own<T, WIDTH>, warp: u32) -> Tokens<T, 64, WIDTH> {
    own.rows::<64>(warp / 4 * HALF_TILE).here()
}

/// Four words of each lane for each square of 16 columns, of up to four.
type Squares = [Words; 4];

/// Rounds weights or dS into left operands, here and now. LLVM would put that off until a `wgmma` needs them.
#[inline(always)]
fn round<T: Tile>(values: &[f32]) -> Squares {
    let mut rounded = Squares::default();
    for square in 0..values.len() / 8 {
        let [a, b, c, d] = fragments::operand::<T::Element>(values, square);
        rounded[square] = [hidden(a), hidden(b), hidden(c), hidden(d)];
    }
    rounded
}

/// Starts to add `left·tokens` to the sums, for these `squares` of 16 tokens.
///
/// # Safety
/// The whole warpgroup calls it, between a fence and a commit. The tokens have landed, and all three are left alone
/// until a wait covers the group.
#[inline(always)]
unsafe fn accumulate<T: Tile, const STEP: usize, const WIDTH: usize>(
    sums: &mut Fragment<64, WIDTH>,
    left: &[Words],
    tokens: Tokens<T, STEP, WIDTH>,
    squares: Range<usize>,
) {
    for i in 0..squares.len() {
        // SAFETY: the group is open, and the caller leaves all alone until a wait covers it.
        unsafe {
            sums.step_from_registers::<T::Element, _, _, STEP>(left[i], tokens.t(), (squares.start + i) as u32, true)
        };
    }
}

/// Stores a `warp`'s finished sums: as the gradient, or as blocks if other tiles have other parts of the group.
///
/// # Safety
/// The whole warp calls it. `p` describes live memory, which has this work.
#[inline(always)]
unsafe fn store<T: Tile>(p: &Params, gradient: Gradient, work: &Work, warp: u32, sums: &[f32]) {
    // Hidden, or all that follows from it would wait in registers throughout the main loop.
    let (common, warp) = (&p.common, hidden(warp));
    let side = gradient.side();
    // SAFETY: the rows, or the blocks, are this warp's. The host has checked that the gradient is aligned.
    unsafe {
        if side == Side::Keys && common.parts.get() > 1 {
            blocks::store(&p.blocks, gradient, work.strip(common, side), warp, sums)
        } else {
            gradient.store::<T::Element>(
                common,
                work.batch(common, side),
                (work.first + (warp * STRIP) as i32, 0),
                sums,
            )
        }
    }
    // ptxas would turn the last store into a jump to the wait for the next tile, and take all that follows to diverge.
    warp::sync();
}

/// The whole kernel. A step has `STEP` tokens, and a head up to `WIDTH` elements.
///
/// # Safety
/// `p` describes live memory, with ready statistics, and the launch has the threads and shared memory that `T` calls
/// for.
#[inline(always)]
pub unsafe fn run<T: Tile, const STEP: usize, const WIDTH: usize>(p: &Params) {
    const { assert!(STEP as u32 == T::SHAPE.step && WIDTH as u32 == T::SHAPE.width, "the shape differs") };
    let rings = Rings::<T, STEP, WIDTH>::new();
    // SAFETY: every thread is here. The barriers are set up in the prologue, and used only after it.
    unsafe {
        let warp = tile::prologue(|warp| {
            if warp >= CONSUMER_WARPS {
                tma::prefetch_map(p.maps.as_flattened().get_unchecked((warp - CONSUMER_WARPS) as usize));
                return rings.tokens.init(warp - CONSUMER_WARPS, 4, CONSUMER_WARPS);
            }
            rings.inbox.init(warp, CONSUMER_WARPS, CONSUMER_WARPS);
            rings.statistics.init(warp, CONSUMER_WARPS, CONSUMER_WARPS);
            if const { T::SHAPE.fused } {
                adders::init::<T>(warp);
                if warp == CONSUMER_WARPS - 1 {
                    Mbarrier(control::<T>(SCORES_BARRIER)).init(CONSUMER_WARPS);
                }
            }
        });
        grid::wait_for_previous();
        match Role::take::<Shares<T>>(warp, 2) {
            Role::Producer(0) => loader::run(p, rings),
            Role::Producer(adder) if const { T::SHAPE.fused } => adders::run::<T>(p, adder - 1),
            Role::Producer(_) => {}
            Role::Consumer(warp) if const { T::SHAPE.fused } => fused::run(p, rings, warp),
            Role::Consumer(warp) => split::run(p, rings, warp),
        }
    }
}
