//! The main loop whose sums stay in the tensor cores' accumulators.

use super::{Config, Consumer, Mainloop, Operand, Params, Ring, Stretch};
use crate::ptx::{warp, warpgroup};
use crate::tile::Fragment;

/// One `wgmma` covers all the columns.
pub enum Plain<const ROWS: usize, const COLS: usize, const N: usize, const K: usize> {}

impl<C: Config, const ROWS: usize, const COLS: usize, const K: usize> Mainloop<C> for Plain<ROWS, COLS, COLS, K> {
    type Sums = Fragment<ROWS, COLS>;
    const STARTS_FROM_ZERO: bool = false;

    /// Queues each stage behind the one before, and only then waits for that one and releases it, so that the tensor
    /// cores always have work.
    #[inline(always)]
    unsafe fn run<A: Operand, B: Operand>(
        _: &Params,
        ring: &mut Ring<C>,
        me: Consumer,
        sums: &mut Self::Sums,
        stretch: Stretch,
    ) {
        const { assert!(C::SHAPE.promotion.is_none(), "the shape needs the promoting loop") };
        let (mut k_block, lane) = (stretch.k_blocks.start, warp::lane_here());
        // SAFETY: the whole warpgroup is here. A stage is read only once full, and released only after the wait that
        // covers its group. The sums are not touched before the last wait.
        unsafe {
            let mut previous = ring.peek();
            loop {
                let stage = ring.wait();
                let operands = stage.tiles().operands::<A, B, ROWS, COLS, K>(me.first_row);
                A::multiply::<B, ROWS, COLS, K>(sums, operands, k_block > 0, 32 * me.quarter + lane);
                warpgroup::wait::<1>();
                previous.release_if(k_block != stretch.k_blocks.start, lane);
                (previous, k_block) = (stage, k_block + 1);
                if k_block == stretch.k_blocks.end {
                    break;
                }
            }
            stretch.pass_turn();
            sums.wait();
            previous.release_if(true, lane);
        }
    }
}
