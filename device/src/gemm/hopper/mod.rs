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
pub mod mainloop;
mod output;
mod producer;
pub mod schedule;
mod split_k;
mod stage;
pub mod swiglu;
mod tiles;

use crate::abi::hopper::{Cluster, Params, Shape};
use crate::gemm::epilogue::Epilogue;
use crate::ptx::{cluster, grid, tma};
use crate::tile::{self, NamedBarriers, RegisterShares, Role};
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

/// The whole kernel.
///
/// # Safety
/// `p` and `epilogue` describe live memory, and the launch has the threads, cluster and shared memory that `C` and `p`
/// call for.
#[inline(always)]
pub unsafe fn gemm<C: Config>(p: &Params, epilogue: &impl Epilogue<f32>) {
    let (ring, warps) = (stage::ring::<C>(p), C::SHAPE.threads() / 32);
    // SAFETY: every thread is here. The barriers are set up in the prologue, and used only after it and after the wait
    // for the cluster. Global memory is touched only after the wait for the kernel ahead.
    unsafe {
        let warp = tile::prologue(|warp| {
            // The last warps have the fewest barriers to set up.
            let map = warps - 1 - warp;
            if p.maps_in_use >> map & 1 != 0 {
                tma::prefetch_map(p.maps.get_unchecked(map as usize));
            }
            ring.init(warp, warps, C::SHAPE.tile_warps());
            split_k::init::<C>(p, warp);
        });
        if p.cluster != Cluster::None {
            cluster::arrive();
        }
        match Role::take::<Shares<C>>(warp, C::SHAPE.consumers()) {
            Role::Producer(warp) => producer::run::<C>(p, ring, warp),
            Role::Consumer(warp) => {
                let (me, mut held) = (Consumer::new::<C>(warp), Held::default());
                let mut output = Output::<C, _>::new(p, epilogue, me, &mut held);
                epilogue.warm_up();
                wait_for_cluster(p);
                grid::wait_for_previous();
                C::Schedule::consume(p, ring, me, &mut output);
                output.finish();
            }
        }
    }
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

/// Waits until the other CTAs of the cluster, if any, have set up their barriers.
///
/// # Safety
/// Every warp calls it once, whole.
#[inline(always)]
unsafe fn wait_for_cluster(p: &Params) {
    if p.cluster != Cluster::None {
        // SAFETY: the warp arrived after the prologue.
        unsafe { cluster::wait() };
    }
}
