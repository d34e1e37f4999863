//! Summing dQ over tiles of keys, in a fixed order.
//!
//! Each [block](super::blocks) of dQ has a counter, which admits the tiles of keys in the order of their items. The
//! first stores its term, so nothing need be cleared, and the others have the TMA add theirs in L2. A tile waits only
//! for one that was drawn before it, and so is running.
//!
//! To see the counter, add, and move the counter on takes three trips to L2, which is longer than a step. So consumers
//! only hand a block over, in shared memory, and three threads take turns at the rest.

use super::{ADDERS_CONTROL, CONSUMER_WARPS, Tile, blocks, control};
use crate::abi::attention::backward::hopper::{BLOCK_BYTES, CONTROL_BYTES, Params, first_block};
use crate::abi::attention::backward::{self, Band, Side, TILE};
use crate::attention::backward::work::{Step, Work};
use crate::number::Number;
use crate::ptx::float::keep_rolled;
use crate::ptx::mbarrier::Mbarrier;
use crate::ptx::memory::{self, Words};
use crate::ptx::{atomic, tma, warp};
use crate::tile::{Region, Ring, RingLayout, Stage};

const ADDERS: u32 = 3;
/// A barrier for each adder with each consumer, so that its phases all belong to that pair.
const PAIRS: u32 = 2 * ADDERS;
/// The loader is up to three steps ahead of the consumers, and the adders as far behind.
const ORDERS: u32 = 8;

/// Where things lie among the control bytes.
const ORDER_BARRIERS: u32 = ADDERS_CONTROL;
const ORDER_WORDS: u32 = ORDER_BARRIERS + 16 * ORDERS;
const HANDED_BARRIERS: u32 = ORDER_WORDS + 16 * ORDERS;
const FREED_BARRIERS: u32 = HANDED_BARRIERS + 8 * PAIRS;
const _: () = assert!(FREED_BARRIERS + 16 <= CONTROL_BYTES);

/// Ends a phase when the CTA's block of this `number` is in shared memory. A step has two numbers.
#[inline(always)]
fn handed<T: Tile>(number: u32) -> Mbarrier {
    Mbarrier(control::<T>(HANDED_BARRIERS) + number % PAIRS * 8)
}

/// Ends a phase when a consumer's block has left shared memory.
#[inline(always)]
fn freed<T: Tile>(consumer: u32) -> Mbarrier {
    Mbarrier(control::<T>(FREED_BARRIERS) + consumer * 8)
}

#[inline(always)]
fn staging<T: Tile>(consumer: u32) -> u32 {
    memory::dynamic_shared() + T::SHAPE.staging_offset() + consumer * BLOCK_BYTES
}

/// What is to be done with a step's two blocks: the first of them, the count to wait for, the count to leave, and
/// whether there is a step at all.
#[derive(Clone, Copy)]
struct Order(u32);

impl Stage for Order {
    const BYTES: u32 = 16;

    #[inline(always)]
    fn at(start: Region) -> Self {
        Self(start.address())
    }
}

/// The ring that brings orders from the loader to the adders.
pub struct Orders(Ring<Order>);

impl Orders {
    #[inline(always)]
    pub fn new<T: Tile>() -> Self {
        let start = T::SHAPE.control_offset();
        Self(Ring::new(RingLayout::of::<Order>(start + ORDER_WORDS, ORDERS, start + ORDER_BARRIERS)))
    }

    /// # Safety
    /// Only the loader calls it.
    #[inline(always)]
    unsafe fn send(&mut self, words: Words) {
        // SAFETY: the stage is empty before it is written, and the arrival follows the write.
        unsafe {
            let stage = self.0.acquire();
            if warp::elect() {
                memory::store_shared(stage.tiles().0, words);
                stage.barrier().arrive_if(true);
            }
        }
    }

    /// Gives the order for one step, whose queries start at `strip`. The last tile of keys leaves the counter at zero.
    ///
    /// # Safety
    /// The loader calls it for each step.
    #[inline(always)]
    pub unsafe fn give<T: Tile>(&mut self, common: &backward::Params, work: &Work, step: &Step, strip: u32) {
        let tiles = Band::new(&common.problem, Side::Queries, &work.sequence).steps(step.first, T::SHAPE.step, TILE);
        let turn = tiles.end - work.sequence.keys.wrapping_sub(work.first as u32) / TILE;
        let next = if turn + 1 == tiles.count() { 0 } else { turn + 1 };
        // SAFETY: this is the loader.
        unsafe { self.send([first_block(strip, T::SHAPE.width), turn, next, 1]) }
    }

    /// Tells all adders that there are no more steps.
    ///
    /// # Safety
    /// The loader calls it, last.
    #[inline(always)]
    pub unsafe fn end(&mut self) {
        for _ in 0..ADDERS.div_ceil(2) {
            // SAFETY: this is the loader.
            unsafe { self.send([0; 4]) };
        }
    }
}

/// Sets up this consumer `warp`'s share of the barriers.
///
/// # Safety
/// One thread of each consumer warp calls it, in the prologue.
#[inline(always)]
pub unsafe fn init<T: Tile>(warp: u32) {
    // SAFETY: each barrier is one warp's to set up. Two adders read each order, and four warps hand a block over.
    unsafe {
        Orders::new::<T>().0.init(warp, CONSUMER_WARPS, 2);
        if warp < PAIRS { handed::<T>(warp).init(4) } else { freed::<T>(warp - PAIRS).init(1) }
    }
}

/// Waits until this consumer `warp` may [hand over](hand_over) its block for the CTA's step with this `number`.
///
/// # Safety
/// It has handed over that of the step before.
#[inline(always)]
pub unsafe fn wait_for_room<T: Tile>(number: u32, warp: u32) {
    // SAFETY: the barrier ends a phase for each block, and cannot pass that of the step before.
    unsafe { freed::<T>(warp / 4).wait(!number % 2) }
}

/// Hands over this consumer `warp`'s share of a block. The fence that the TMA needs is left to the adder.
///
/// # Safety
/// The whole warpgroup calls it, once for each step in order, with finished sums, after [`wait_for_room`].
#[inline(always)]
pub unsafe fn hand_over<T: Tile>(number: u32, warp: u32, block: &[f32]) {
    let (consumer, lane) = (warp / 4, warp::lane_here());
    // SAFETY: the last block has left, and every lane's writes come before the arrival.
    unsafe {
        for vector in 0..block.len() / 4 {
            let place = staging::<T>(consumer) + blocks::offset(vector as u32, warp % 4 * 32 + lane);
            memory::store_shared(place, f32::pack(&block[4 * vector..][..4]));
        }
        warp::sync();
        handed::<T>(number % ADDERS * 2 + consumer).arrive_if(lane == 0);
    }
}

/// Adds every third block of the CTA to dQ, from the one with this `number` on.
///
/// # Safety
/// As for the kernel. One whole warp calls it for each number below 3, after waiting for the kernel ahead.
#[inline(always)]
pub unsafe fn run<T: Tile>(p: &Params, mut number: u32) {
    if !warp::elect() {
        return;
    }
    let mut orders = Orders::new::<T>().0;
    orders.advance(number / 2);
    // SAFETY: orders are given in turn, so this thread's last was later than this one's stage's last. The fence follows
    // the consumers' writes, through their barrier. The counter makes the block this thread's alone, until it is moved
    // on after the write is over.
    unsafe {
        loop {
            keep_rolled();
            let (consumer, order) = (number % 2, { orders }.wait());
            let [first, turn, next, exists] = memory::load_shared(order.tiles().0);
            order.release_if(true, 0);
            if exists == 0 {
                return;
            }
            let block = u64::from(first + consumer);
            let counter = p.turns.wrapping_add(4 * block);
            let sums = p.blocks.addresses[0].wrapping_add(u64::from(BLOCK_BYTES) * block);
            while turn != 0 && atomic::acquire(counter) != turn {
                keep_rolled();
            }
            tma::fence_global();
            handed::<T>(number).wait(number / PAIRS % 2);
            tma::fence_writes();
            if turn == 0 {
                tma::store_run(sums, staging::<T>(consumer), BLOCK_BYTES);
            } else {
                tma::add_run(sums, staging::<T>(consumer), BLOCK_BYTES);
            }
            tma::commit();
            tma::wait_until_read::<0>();
            freed::<T>(consumer).arrive_if(true);
            tma::wait_until_written();
            tma::fence_global();
            if next != 0 {
                atomic::release(counter, next)
            } else {
                atomic::store(counter, 0)
            }

            orders.advance((number + ADDERS) / 2 - number / 2);
            // Twelve numbers on, every barrier is as it was.
            number = (number + ADDERS) % (2 * PAIRS);
        }
    }
}
