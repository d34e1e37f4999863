//! GEMM on Hopper: persistent, warp-specialised, with the TMA and `wgmma`.
//!
//! A CTA stays on its SM and works through its [`tiles`]. Its last warpgroup, the [`producer`], has the TMA fill a ring
//! of stages in shared memory. The others, the consumers, multiply the stages and send the results to the [`output`].
//! The ring runs on from tile to tile, so loads never pause.
//!
//! A kernel is put together from parts, which its [`Config`] names:
//!
//! | Part | Says |
//! |---|---|
//! | [`Format`] | what an operand holds, and how `wgmma` reads it |
//! | [`Mainloop`] | how full stages become sums |
//! | [`Schedule`] | how the consumers share the tiles and the tensor cores |
//! | [`Epilogue`] | what function is applied to the sums |

pub mod format;
mod head_start;
pub mod mainloop;
mod output;
pub mod parked;
pub mod powers;
mod producer;
pub mod schedule;
mod split_k;
mod stage;
pub mod swiglu;
mod tiles;

use crate::abi::hopper::{Cluster, Params, Shape};
use crate::gemm::epilogue::Epilogue;
use crate::ptx::{cluster, grid, mbarrier, tma, warp};
use crate::tile::{NamedBarriers, RegisterShares, Role};
use core::marker::PhantomData;
use format::Format;
use mainloop::Mainloop;
use output::{Held, Output};
use schedule::Schedule;

/// The compile-time choices of one kernel.
pub trait Config: Sized {
    /// Its sizes, which the host knows too.
    const SHAPE: Shape;
    type A: Format;
    type B: Format;
    type Mainloop: Mainloop<Self>;
    type Schedule: Schedule;
}

/// Defines a [`Config`] from its constant shape, and the names of its format, its schedule and its main loop.
#[doc(hidden)]
#[macro_export]
macro_rules! hopper_config {
    ($name:ident: $shape:ident, $format:ident, $schedule:ident, $mainloop:ident) => {
        enum $name {}

        impl $crate::gemm::hopper::Config for $name {
            const SHAPE: $crate::abi::hopper::Shape = $shape;
            type A = $crate::gemm::hopper::format::$format<0>;
            type B = $crate::gemm::hopper::format::$format<1>;
            type Schedule = $crate::gemm::hopper::schedule::$schedule;
            type Mainloop = $crate::gemm::hopper::mainloop::$mainloop<
                { $shape.consumer_rows() as usize },
                { $shape.width as usize },
                { $shape.instruction_width() as usize },
                { <$crate::gemm::hopper::format::$format<0> as $crate::gemm::hopper::format::Format>::K },
            >;
        }
    };
}

/// Where each consumer waits for its turn on the tensor cores.
const TURNS: NamedBarriers<256> = NamedBarriers::new(2);
/// Where each consumer's warps wait for each other, as they stage its output.
const STAGING: NamedBarriers<128> = TURNS.then(2);
/// Where two promoting consumers keep each other out of step.
const ORDERING: NamedBarriers<256> = STAGING.then(1);

/// Where all wait for the barriers to be set up, in a CTA with one consumer and in one with two.
const SET_UP_BY_ONE: NamedBarriers<256> = ORDERING.then(1);
const SET_UP_BY_TWO: NamedBarriers<384> = ORDERING.then(1);

/// The whole kernel.
///
/// # Safety
/// `p` and `epilogue` describe live memory, and the launch has the threads, cluster and shared memory that `C` and `p`
/// call for.
#[inline(always)]
pub unsafe fn gemm<C: Config>(p: &Params, epilogue: &impl Epilogue<f32>) {
    let ring = stage::ring::<C>(p);
    // SAFETY: every thread is here. A consumer uses the barriers and global memory only after its wait.
    unsafe {
        let warp = set_up::<C>(p, ring);
        match Role::take::<Shares<C>>(warp, C::SHAPE.consumers()) {
            Role::Producer(warp) => producer::run::<C>(p, ring, warp),
            Role::Consumer(warp) => {
                let (me, mut held) = (Consumer::new::<C>(warp), Held::default());
                let mut output = Output::<C, _>::new(p, epilogue, me, &mut held);
                epilogue.warm_up();
                wait_to_consume::<C>(p);
                C::Schedule::consume(p, ring, me, &mut output);
                output.finish();
            }
        }
    }
}

/// Lets the next kernel start early, and returns the warp's number. The consumers set up the barriers, and nobody waits
/// for that yet: the producers take as long to work out their first copies.
///
/// # Safety
/// As for the kernel. Every thread calls it, first of all.
#[inline(always)]
unsafe fn set_up<C: Config>(p: &Params, ring: stage::Ring<C>) -> u32 {
    let (warp, consumer_warps) = (warp::index(), 4 * C::SHAPE.consumers());
    grid::release_next();
    // SAFETY: whole warps are here, and one thread of each consumer warp sets up its share of the barriers.
    unsafe {
        if warp < consumer_warps {
            head_start::prefetch::<C>(p);
        }
        if warp::elect() {
            let map = consumer_warps + 3 - warp;
            if p.maps_in_use >> map & 1 != 0 {
                tma::prefetch_map(p.maps.get_unchecked(map as usize));
            }
            if warp < consumer_warps {
                ring.init(warp, consumer_warps, C::SHAPE.tile_warps());
                split_k::init::<C>(p, warp);
                mbarrier::publish();
            }
        }
        if p.cluster != Cluster::None {
            warp::sync();
            cluster::arrive();
        }
    }
    warp
}

/// Waits for the barriers of this CTA and of its cluster, and for the kernel ahead.
///
/// # Safety
/// Every consumer warp calls it once, whole.
#[inline(always)]
unsafe fn wait_to_consume<C: Config>(p: &Params) {
    // SAFETY: the whole warp is here, once.
    unsafe {
        wait_for_barriers::<C>();
        wait_for_cluster(p);
    }
    grid::wait_for_previous();
}

/// One of a consumer's warps.
#[derive(Clone, Copy)]
pub struct Consumer {
    /// Which consumer it belongs to, and its place among that one's four.
    index: u32,
    quarter: u32,
    /// Its place among the warps that multiply any one tile.
    tile_warp: u32,
    /// The consumer's first row in the tile, and the warp's.
    first_row: u32,
    row: u32,
}

impl Consumer {
    #[inline(always)]
    fn new<C: Config>(warp: u32) -> Self {
        const { assert!(C::SHAPE.tile_warps() == 4 || C::SHAPE.rows == 128, "two consumers take 64 rows each") };
        let tile_warp = warp % C::SHAPE.tile_warps();
        let (first_row, row) = (tile_warp / 4 * C::SHAPE.consumer_rows(), 16 * tile_warp);
        Self { index: warp / 4, quarter: warp % 4, tile_warp, first_row, row }
    }
}

struct Shares<C>(PhantomData<C>);

impl<C: Config> RegisterShares for Shares<C> {
    const SHARES: Option<[u32; 2]> = C::SHAPE.registers();
}

/// Waits until this CTA's barriers have been set up.
///
/// # Safety
/// Every warp calls it once, whole.
#[inline(always)]
unsafe fn wait_for_barriers<C: Config>() {
    // SAFETY: all the CTA's threads come.
    unsafe { if C::SHAPE.consumers() == 1 { SET_UP_BY_ONE.get(0).sync() } else { SET_UP_BY_TWO.get(0).sync() } }
}

/// Waits until the other CTAs of the cluster, if any, have set up their barriers.
///
/// # Safety
/// Every warp calls it once, whole.
#[inline(always)]
unsafe fn wait_for_cluster(p: &Params) {
    if p.cluster != Cluster::None {
        // SAFETY: the warp has arrived.
        unsafe { cluster::wait() };
    }
}
