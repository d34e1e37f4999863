//! The main loop on Hopper. The TMA fills a ring of stages, which spares the warps a quarter of their instructions.
//!
//! Weights never change, so their first lap is loaded while the kernel ahead still runs. For a small layer that is all
//! of them. There is no producer, whose registers would keep the next kernel off the SM: the warps take turns to
//! refill.

use super::{Warp, multiply_records, offsets, single};
use crate::abi::weights::{BLOCK, FORMATS, HopperParams, WARPS};
use crate::abi::{Policy, SWIZZLE_BYTES};
use crate::gemm::groups::GroupTile;
use crate::gemm::weights::{Config, work};
use crate::ptx::bits::select;
use crate::ptx::float::{keep_rolled, opaque};
use crate::ptx::{grid, mbarrier, tma, warp};
use crate::tile::{Empty, Ring, SharedTile, swizzled};
use cuda_std::thread;

/// Where a stage starts. It holds a slab of activations for each 64 k, and then the records, strip by strip.
type Start<C> = SharedTile<<C as Config>::T, 8, 64>;

/// A warp's view of its CTA's loads.
pub(super) struct Feed<'a, C: Config> {
    p: &'a HopperParams,
    tile: &'a GroupTile,
    me: Warp,
    ring: Ring<Start<C>>,
    rounds: u32,
    /// The rows of a slab, and the bytes of a stage's slabs.
    tokens: u32,
    slabs_bytes: u32,
}

impl<'a, C: Config> Feed<'a, C> {
    /// Sets up the ring, waits for the kernel ahead, and has the first lap loaded.
    ///
    /// # Safety
    /// The whole CTA calls it, once. `p` describes live memory, and the ring has no more stages than there are warps.
    #[inline(always)]
    pub unsafe fn start(p: &'a HopperParams, tile: &'a GroupTile, me: Warp) -> Self {
        let (tokens, rounds) = (
            p.product.gemm.m.min(C::TILE.tokens),
            (warp::from_lane(tile.item.k_blocks, 0) + (1 << me.turns_log) - 1) >> me.turns_log,
        );
        let slabs_bytes = (2 * BLOCK * tokens) << me.turns_log;
        let feed = Self { p, tile, me, ring: work::ring(p), rounds, tokens, slabs_bytes };
        let first_lap = |round: u32| {
            let mut ring = feed.ring;
            ring.advance(round);
            // SAFETY: on the first lap every stage is empty. The whole warp asks: once a single lane has been in a loop
            // that waits, ptxas no longer takes the warp to be in step, and gives up its uniform registers.
            (round < rounds.min(p.product.stages)).then(|| unsafe { ring.acquire() }).filter(|_| warp::elect())
        };
        // SAFETY: a warp sets up the stage that it loads with weights, and others use it after the CTA's barrier. Its
        // activations are loaded by another warp, so that the emulator still sees whether they wait.
        unsafe {
            if warp::elect() {
                feed.ring.init(me.index, WARPS, WARPS);
                mbarrier::publish();
            }
            thread::sync_threads();
            if let Some(stage) = first_lap(me.index) {
                grid::declare_settled();
                feed.load_weights(&stage, me.index);
            }
            let (round, stage) = (WARPS - 1 - me.index, first_lap(WARPS - 1 - me.index));
            grid::wait_for_previous();
            if let Some(stage) = stage {
                feed.load_activations(&stage, round);
            }
            grid::release_next();
        }
        feed
    }

    #[inline(always)]
    fn first_block(&self, round: u32) -> u32 {
        self.tile.item.first_k_block + (round << self.me.turns_log)
    }

    /// # Safety
    /// One thread calls it for each round, and some thread [`load_activations`](Self::load_activations).
    #[inline(always)]
    unsafe fn load_weights(&self, stage: &Empty<Start<C>>, round: u32) {
        let to = stage.tiles().slab(0) + self.slabs_bytes;
        // SAFETY: the stage is empty, and gets these bytes.
        unsafe {
            stage.barrier().arrive_expecting(self.slabs_bytes + 2 * WARPS * self.p.product.packing.record_bytes);
            work::load_records::<C>(self.p, self.tile, self.first_block(round), to, stage.barrier());
        }
    }

    /// # Safety
    /// One thread calls it for each round, after the kernel ahead has ended.
    #[inline(always)]
    unsafe fn load_activations(&self, stage: &Empty<Start<C>>, round: u32) {
        let at = [0, self.tile.row, 2 * self.first_block(round), 0];
        // SAFETY: the stage is empty, and its barrier counts on these bytes.
        unsafe { tma::load(stage.tiles().slab(0), &self.p.maps[0], at, stage.barrier(), Policy::Normal) }
    }

    /// Loads a `round`, if there is one, into the stage at which `ring` was a lap before.
    ///
    /// # Safety
    /// One whole warp calls it for each round after the first lap, having waited for that stage to be full.
    #[inline(always)]
    unsafe fn refill(&self, mut ring: Ring<Start<C>>, round: u32) {
        if round < self.rounds {
            ring.advance(self.p.product.stages);
            // SAFETY: the stage is this warp's to fill, once it is empty.
            unsafe {
                let empty = ring.acquire();
                if warp::elect() {
                    self.load_weights(&empty, round);
                    self.load_activations(&empty, round);
                }
            }
        }
    }

    /// Adds a warp's products to `sums`, in the way for a [`single`] token or in the usual one.
    ///
    /// # Safety
    /// The whole CTA calls it, once.
    #[inline(always)]
    pub unsafe fn mainloop<const F: usize, const SINGLE: bool>(&self, sums: &mut [f32]) {
        let (p, me, lane, mut ring) = (&self.p.product, self.me, warp::lane(), self.ring);
        let records = work::own_strips(p, me.across)
            .map(|strip| self.slabs_bytes + ((strip << me.turns_log) + me.turn) * p.packing.record_bytes);
        // Tokens past the edge read the last one again.
        let rows = [0, 8, 16, 24].map(|first| {
            let token = (first + lane % 8).min(self.tokens - 1);
            [0, 1].map(|half| opaque(swizzled((2 * me.turn + half) * self.tokens + token, lane / 8 * 16)))
        });
        let (blocks, mut turn) = (warp::from_lane(self.tile.item.k_blocks, 0), opaque(me.index + 1));
        // SAFETY: a stage is read between its wait and its release. One warp refills it, once all have released it.
        unsafe {
            let mut previous = ring;
            for round in 0..self.rounds {
                keep_rolled();
                let (current, stage) = (ring, ring.wait());
                if (round << me.turns_log) + me.turn < blocks {
                    let start = stage.tiles().slab(0);
                    let row = |eight: usize, half: u32, quarter: u32| {
                        let [first, second] = rows[eight];
                        let own = if const { SINGLE || FORMATS[F].piece() == BLOCK } {
                            rows[eight][half as usize % 2]
                        } else {
                            select(half == 0, first, second)
                        };
                        start + (own ^ (quarter * SWIZZLE_BYTES / 2))
                    };
                    let records = [start + records[0], start + records[1]];
                    if SINGLE {
                        single::multiply::<C::T, F>(p, records, |half, quarter| row(0, half, quarter), sums);
                    } else if const { offsets::suits(F) } {
                        offsets::multiply::<C::T, F>(p, records, row, sums);
                    } else {
                        multiply_records::<C::T, F>(p, records, row, sums);
                    }
                }
                warp::sync();
                stage.release();
                // A warp refills the stage before the one that it has just read, so it seldom waits for the others. If
                // it did, each refill would wait for the last, and the ring would turn at the pace of that chain.
                if round == turn {
                    turn += WARPS;
                    self.refill(previous, round - 1 + p.stages);
                }
                previous = current;
            }
        }
    }
}
