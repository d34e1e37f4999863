//! Consumers that sum one side's gradients, and share nothing with another CTA.
//!
//! Each warpgroup waits for its own products. The other's keep the tensor cores busy meanwhile.

use super::{NO_MORE, OF_KEYS, OF_QUERIES, Own, Rings, Tile, accumulate, half_of, round, store};
use crate::abi::attention::backward::hopper::Params;
use crate::abi::attention::backward::{Pass, Side, TILE};
use crate::attention::backward::output::Gradient;
use crate::attention::backward::scores::{Statistic, Strip};
use crate::attention::backward::work::Work;
use crate::ptx::float::{keep_rolled, tanh};
use crate::ptx::{warp, warpgroup};
use crate::tile::{Fragment, Full};

/// Computes and stores this warp's rows of every tile that the loader delivers.
///
/// # Safety
/// As for the kernel. Every consumer thread calls it, with its warp's number.
#[inline(always)]
pub unsafe fn run<T: Tile, const STEP: usize, const WIDTH: usize>(
    p: &Params,
    mut rings: Rings<T, STEP, WIDTH>,
    warp: u32,
) {
    loop {
        keep_rolled();
        // SAFETY: all consumers read the same note, and `sum` releases the inbox.
        unsafe {
            let (inbox, work, kind) = rings.receive();
            match kind {
                NO_MORE => return,
                OF_QUERIES => sum(p, &mut rings, Pass::Queries, inbox, &work, warp),
                _ if const { Pass::count_over_keys(WIDTH as u32) == 1 } => {
                    sum(p, &mut rings, Pass::KeysAndValues, inbox, &work, warp)
                }
                OF_KEYS => sum(p, &mut rings, Pass::Keys, inbox, &work, warp),
                _ => sum(p, &mut rings, Pass::Values, inbox, &work, warp),
            }
        }
    }
}

/// Takes one tile through its steps, and stores its gradients.
///
/// # Safety
/// As for [`run`]. The inbox holds this work, for this pass.
#[inline(always)]
unsafe fn sum<T: Tile, const STEP: usize, const WIDTH: usize>(
    p: &Params,
    rings: &mut Rings<T, STEP, WIDTH>,
    pass: Pass,
    inbox: Full<(Own<T, WIDTH>, Own<T, WIDTH>)>,
    work: &Work,
    warp: u32,
) {
    let (common, side, own) = (&p.common, pass.side(), inbox.tiles());
    let (strip, count) =
        (Strip::new(common, pass, work, warp, STEP as u32), STEP / 2 * usize::from(pass.differentiates()));
    let (mut of_scores, mut of_values) = (Fragment::<64, WIDTH>::default(), Fragment::<64, WIDTH>::default());
    let mut step = work.first_step(common, side, TILE, STEP as u32);
    // SAFETY: the loader takes the same steps. A stage is read only once full, and released only after the wait that
    // covers it, as are registers.
    unsafe {
        let of_rows = |which: Statistic| match side {
            Side::Queries => which.of_rows(common, work.strip(common, side) + warp),
            Side::Keys => [0; 4],
        };
        let of_rows = [of_rows(Statistic::Offset), of_rows(Statistic::Delta)];
        while step.exists() {
            keep_rolled();
            let (mut scores, mut gradients) = (Fragment::<64, STEP>::default(), Fragment::<64, STEP>::default());
            let (early, late) = (rings.tokens.wait(), rings.tokens.wait());
            let (first, second) =
                if pass.sums_values() { (early.tiles(), late.tiles()) } else { (late.tiles(), early.tiles()) };
            if pass.differentiates() {
                gradients.mma(half_of::<T, WIDTH>(own.1, warp), second, false);
            }
            scores.mma(half_of::<T, WIDTH>(own.0, warp), first, false);
            let columns = if side == Side::Keys { rings.statistics.wait() } else { rings.statistics.peek() };
            let statistics = |which: Statistic, square: usize| match side {
                Side::Queries => of_rows[which as usize],
                Side::Keys => columns.tiles().read(which, square),
            };
            scores.wait();
            warpgroup::pin(&mut gradients[..count]);
            early.release_if(pass != Pass::KeysAndValues, warp::lane());

            if T::SHAPE.adjusts {
                strip.adjust(common, &step, &mut scores, &mut gradients[..count], &statistics, tanh);
            } else {
                strip.hide(common, &step, &mut scores);
                strip.weigh(common, &mut scores, &statistics);
                strip.differentiate(common, None, &scores, &mut gradients[..count], &statistics);
            }
            if side == Side::Keys {
                warp::sync();
                columns.release();
            }
            let weights = round::<T>(&scores[..if pass.sums_values() { STEP / 2 } else { 0 }]);
            let gradients = round::<T>(&gradients[..count]);
            warpgroup::fence();
            if pass.sums_values() {
                accumulate::<T, STEP, WIDTH>(&mut of_values, &weights, second, 0..STEP / 16);
            }
            if pass.differentiates() {
                accumulate::<T, STEP, WIDTH>(&mut of_scores, &gradients, first, 0..STEP / 16);
            }
            warpgroup::commit();
            warpgroup::wait::<0>();
            early.release_if(pass == Pass::KeysAndValues, warp::lane());
            late.release();
            step = step.next(common, side, STEP as u32);
        }
        warp::sync();
        inbox.release();
        if pass.sums_values() {
            warpgroup::pin(&mut of_values);
            store::<T>(p, Gradient::Values, work, warp, &of_values);
        }
        if pass.differentiates() {
            warpgroup::pin(&mut of_scores);
            store::<T>(p, Gradient::of_scores(pass), work, warp, &of_scores);
        }
    }
}
