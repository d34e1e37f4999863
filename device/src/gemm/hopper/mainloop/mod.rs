//! The main loops: from full stages to sums.

mod plain;
mod promoting;
pub(super) mod scales;

pub use plain::Plain;
pub use promoting::Promoting;

use super::format::{Format, Operand};
use super::stage::Ring;
use super::{Config, Consumer};
use crate::abi::hopper::Params;
use crate::ptx::{float, warp};
use crate::tile::NamedBarrier;
use core::ops::{DerefMut, Range};

/// Each takes four sizes: a consumer's rows and columns, the columns of one `wgmma`, and the elements of a k-block.
pub trait Mainloop<C> {
    /// A consumer thread's sums.
    type Sums: Default + DerefMut<Target = [f32]>;
    /// Whether they must be zero before a tile's first k-block.
    const STARTS_FROM_ZERO: bool;

    /// Adds a stretch to the sums, releases its stages, and passes the turn once all is queued.
    ///
    /// # Safety
    /// As for [`multiply`], and `A` and `B` are what the stages hold.
    unsafe fn run<A: Operand, B: Operand>(
        p: &Params,
        ring: &mut Ring<C>,
        me: Consumer,
        sums: &mut Self::Sums,
        stretch: Stretch,
    );
}

type Sums<C> = <<C as Config>::Mainloop as Mainloop<C>>::Sums;

/// Some of a tile's k-blocks, at least one, for one consumer.
pub struct Stretch {
    pub k_blocks: Range<u32>,
    /// Where the other consumer waits to go on.
    pub passes_turn: Option<NamedBarrier<256>>,
    /// Whether this consumer's rows all lie past the end of their group, and whether the other's do not.
    pub is_idle: bool,
    pub has_company: bool,
}

impl Stretch {
    #[inline(always)]
    pub fn of(k_blocks: Range<u32>) -> Self {
        Self { k_blocks, passes_turn: None, is_idle: false, has_company: true }
    }

    /// # Safety
    /// The whole warpgroup calls it, once for the stretch.
    #[inline(always)]
    unsafe fn pass_turn(&self) {
        if let Some(barrier) = self.passes_turn {
            // SAFETY: the whole warpgroup is here, and the schedule has the other consumer wait there once.
            unsafe { barrier.arrive() };
        }
    }
}

/// Readies the sums for a new tile.
#[inline(always)]
pub fn start<C: Config>(sums: &mut Sums<C>) {
    if C::Mainloop::STARTS_FROM_ZERO {
        sums.fill(0.0);
    }
}

/// Runs the main loop for the operands that the parameters name. An idle consumer lets the stages go by, and the other
/// then has the tensor cores to itself.
///
/// # Safety
/// As for the kernel. The whole warpgroup calls it, with the ring at the stretch's first k-block.
#[inline(always)]
pub unsafe fn multiply<C: Config>(
    p: &Params,
    ring: &mut Ring<C>,
    me: Consumer,
    sums: &mut Sums<C>,
    mut stretch: Stretch,
) {
    // With both groups and split-K, ptxas loses sight of the lanes' agreement from one tile to the next.
    if const { C::SHAPE.takes_groups() && C::SHAPE.can_split_k() } {
        *ring = ring.agreed();
        stretch.k_blocks = warp::from_lane(stretch.k_blocks.start, 0)..warp::from_lane(stretch.k_blocks.end, 0);
    }
    // SAFETY: the whole warpgroup is here, and a stage is released only once it has been filled.
    unsafe {
        if stretch.is_idle {
            for _ in stretch.k_blocks.clone() {
                float::keep_rolled();
                let stage = ring.wait();
                warp::sync();
                stage.release_if(true, warp::lane_here());
            }
            stretch.pass_turn();
        } else if const { C::A::IS_SECOND.is_some() } && is_second::<C::A>(p) {
            with_a::<C, <C::A as Format>::Second>(p, ring, me, sums, stretch)
        } else {
            with_a::<C, <C::A as Format>::First>(p, ring, me, sums, stretch)
        }
    }
}

#[inline(always)]
fn is_second<F: Format>(p: &Params) -> bool {
    if let Some(is_second) = F::IS_SECOND { is_second(p) } else { false }
}

/// # Safety
/// The whole warpgroup calls it, the ring's next stages are the stretch's, and their a holds `A`s.
#[inline(always)]
unsafe fn with_a<C: Config, A: Operand>(
    p: &Params,
    ring: &mut Ring<C>,
    me: Consumer,
    sums: &mut Sums<C>,
    stretch: Stretch,
) {
    // SAFETY: the parameters say what the stages hold.
    unsafe {
        if const { C::B::IS_SECOND.is_some() } && is_second::<C::B>(p) {
            C::Mainloop::run::<A, <C::B as Format>::Second>(p, ring, me, sums, stretch)
        } else {
            C::Mainloop::run::<A, <C::B as Format>::First>(p, ring, me, sums, stretch)
        }
    }
}
