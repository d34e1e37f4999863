//! From full stages to sums. A warp decodes the next 32 k while the tensor cores multiply the last.

use super::{Activations, Sums, records};
use crate::abi::weights::{BLOCK, FORMATS, HopperParams, shrinkage};
use crate::gemm::weights::record::{Factors, MINUS_ZEROS, Piece};
use crate::number::Half;
use crate::ptx::float::{fma_f32, hidden, keep_rolled};
use crate::ptx::half2::fma_pairs;
use crate::ptx::{warp, warpgroup};
use crate::tile::Ring;

/// The steps of 16 k in one group of `wgmma`s.
const STEPS: u32 = 2;

/// A channel's factors, each as two `T`s.
#[derive(Clone, Copy, Default)]
struct Rounded {
    minus_zero: u32,
    scale: u32,
    offset: u32,
}

impl Rounded {
    #[inline(always)]
    fn new<T: Half, const F: usize>(p: &HopperParams, mut factors: Factors) -> Self {
        let mut offset = MINUS_ZEROS;
        if const { FORMATS[F].takes_offsets() } {
            // Counted from the middle of the codes' range, an offset is small, and so is the error of rounding it.
            let middle = const { FORMATS[F].code.middle() } & p.product.packing.offset_mask;
            let centred = fma_f32(middle as f32, factors.scale, factors.offset) * p.gain;
            (factors.zero, offset) = (factors.zero + middle, T::pair(centred, centred));
        }
        let scale = factors.scale * (p.gain * const { shrinkage(T::DTYPE) });
        Self { minus_zero: factors.minus_zero::<T>(), scale: T::pair(scale, scale), offset }
    }
}

/// Adds the products of the next `blocks` stages to `sums`. `own` is where this warp's records lie among a stage's.
///
/// # Safety
/// The whole warpgroup calls it, and the producer fills that many stages, at least one.
#[inline(always)]
pub unsafe fn run<T: Half, const F: usize, const TOKENS: usize>(
    p: &HopperParams,
    ring: &mut Ring<Activations<T, TOKENS>>,
    own: [u32; 2],
    blocks: u32,
    sums: &mut Sums<TOKENS>,
) {
    let (lane, pieces) = (warp::lane(), const { BLOCK / FORMATS[F].piece() });
    warpgroup::pin(&mut sums[0]);
    warpgroup::pin(&mut sums[1]);
    // SAFETY: a stage is read between its wait and its release, which follows the wait for its last `wgmma`.
    unsafe {
        let (mut previous, mut stage, mut turn) = (ring.peek(), ring.peek(), 0);
        loop {
            keep_rolled();
            let piece = turn % pieces;
            if piece == 0 {
                (previous, stage) = (stage, ring.wait());
            }
            let start = records(stage.tiles());
            let both = [Piece::<T, F>::load(start + own[0], piece, lane), Piece::load(start + own[1], piece, lane)];
            multiply(p, both, stage.tiles().slabs_from(piece), sums, || {
                previous.release_if(piece == 0 && turn > 0, lane)
            });
            if pieces > 1 {
                // ptxas reserves the registers of a `wgmma` that outlasts a turn throughout the kernel, which only one
                // format can afford. With the others, the SM's second consumer fills the gap.
                warpgroup::wait::<0>();
            }
            turn += 1;
            if turn >= blocks * pieces {
                break;
            }
        }
        sums[0].wait();
        warpgroup::pin(&mut sums[1]);
        stage.release();
    }
}

/// Starts the products of two pieces. It calls `retire` once all earlier products have ended.
///
/// # Safety
/// The whole warpgroup calls it. The `activations` have landed, and they and the sums are left alone until a wait.
#[inline(always)]
unsafe fn multiply<T: Half, const F: usize, const TOKENS: usize>(
    p: &HopperParams,
    mut pieces: [Piece<T, F>; 2],
    activations: Activations<T, TOKENS>,
    sums: &mut Sums<TOKENS>,
    retire: impl Fn(),
) {
    let (steps, mut factors) = (const { FORMATS[F].span / 16 }, [[Rounded::default(); 2]; 2]);
    for group in 0..const { FORMATS[F].piece() / 16 / STEPS } {
        let mut weights = [[0; 4]; 2 * STEPS as usize];
        for i in 0..weights.len() {
            let (side, step) = (i % 2, group * STEPS + i as u32 / 2);
            if step % steps == 0 {
                let [first, second] = pieces[side].factors(step / steps, &p.product.packing);
                factors[side] = [Rounded::new::<T, F>(p, first), Rounded::new::<T, F>(p, second)];
            }
            let codes = pieces[side].decode(step, [factors[side][0].minus_zero, factors[side][1].minus_zero]);
            for pair in 0..4 {
                let Rounded { scale, offset, .. } = factors[side][pair % 2];
                // Hidden, so that it is worked out before the fence.
                weights[i][pair] = hidden(fma_pairs::<T>(codes[pair], scale, offset));
            }
        }
        // SAFETY: the weights were written before the fence, and nothing writes them again.
        unsafe {
            warpgroup::fence();
            for i in 0..weights.len() {
                sums[i % 2].step_from_registers::<T, T, _, _>(
                    weights[i],
                    activations,
                    group * STEPS + i as u32 / 2,
                    true,
                );
            }
            warpgroup::commit();
            warpgroup::wait::<1>();
        }
        if group == 0 {
            retire();
        }
    }
}
