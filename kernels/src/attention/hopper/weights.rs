//! Softmax that seldom looks for the maximum.
//!
//! Any number near a row's greatest score serves as the base of its weights, and after the first step the greatest so far
//! usually is one. So a step first weighs its scores against the old base, and learns from the sum of the weights, which
//! it needs anyway, whether one of them grew too large. That leaves 3.5 instructions for each score, of 5.5. If one did,
//! the scores are widely spread: the warp does that step again with the true maximum, and the rest of the tile too.

use super::Tile;
use crate::abi::attention::Scale;
use crate::attention::fragments::{self, LARGEST_FUSED, row_of};
use crate::attention::softmax::Softmax;
use crate::ptx::float::{exp2, fma_f32, hidden};
use crate::ptx::memory::Words;
use crate::ptx::warp;

/// The most that a lane's weights of one row and step may add up to. f16 holds each with room to spare.
const LARGEST_SUM: f32 = 256.0;

/// A step's weights as left operands, one for each 16 keys.
pub type Weights = [Words; 8];

/// The softmax of a lane's two rows. The whole warp calls each method.
pub struct Rows {
    pub softmax: [Softmax; 2],
    /// Whether every row of the warp has a base, and one that may be scaled before it is taken from the scores.
    based: bool,
    /// Whether an old base has failed.
    spread: bool,
}

impl Rows {
    /// Takes in a tile's first scores, and writes their weights.
    #[inline(always)]
    pub fn new<T: Tile>(scale: &Scale, scores: &mut [f32], weights: &mut Weights) -> Self {
        let mut rows = Self { softmax: [Softmax::EMPTY; 2], based: false, spread: false };
        rows.weigh_on_new_base(scale, scores);
        round::<T>(scores, weights);
        rows
    }

    /// Takes in further scores, writes their weights, and keeps `sums` on the same base. Neither is touched before
    /// `finish_last_step`, which is told whether this is its first call.
    #[inline(always)]
    pub fn add<T: Tile>(
        &mut self,
        scale: &Scale,
        scores: &mut [f32],
        weights: &mut Weights,
        sums: &mut [f32],
        finish_last_step: impl Fn(&mut [f32], bool),
    ) {
        let tries = T::SHAPE.tweaks & 1 == 0 && self.based & !self.spread;
        if tries {
            if self.try_old_base::<T>(scale, scores, weights, || finish_last_step(sums, true)) {
                return;
            }
            self.spread = true;
        }
        let factors = self.weigh_on_new_base(scale, scores);
        finish_last_step(sums, !tries);
        fragments::shrink(sums, factors);
        round::<T>(scores, weights);
    }

    /// What is added to each row's scaled scores to give the exponents of their weights.
    #[inline(always)]
    fn offsets(&self, scale: &Scale) -> [f32; 2] {
        [-self.softmax[0].max * scale.exponent, -self.softmax[1].max * scale.exponent]
    }

    /// Turns scores into weights, with the greatest so far as the base. Returns the factors by which the sums shrink.
    #[inline(always)]
    fn weigh_on_new_base(&mut self, scale: &Scale, scores: &mut [f32]) -> [f32; 2] {
        let factors = fragments::raise(&mut self.softmax, scores, scale);
        let [upper, lower] = self.offsets(scale);
        self.based = warp::ballot(upper.abs().max(lower.abs()) > LARGEST_FUSED) == 0;
        fragments::weigh(&mut self.softmax, scores, scale);
        factors
    }

    /// Weighs the scores against the old bases. Returns whether those served; if not, only `weights` has changed.
    #[inline(always)]
    fn try_old_base<T: Tile>(
        &mut self,
        scale: &Scale,
        scores: &[f32],
        weights: &mut Weights,
        finish_last_step: impl FnOnce(),
    ) -> bool {
        let (offsets, early) = (self.offsets(scale), T::SHAPE.early_scores as usize);
        let (mut unrounded, mut added) = ([0.0; 64], [-0.0f32; 2]);
        let weight = |i: usize| exp2(fma_f32(scores[i], scale.exponent, offsets[row_of(i)]));
        for i in 0..early {
            unrounded[i] = weight(i);
            added[row_of(i)] += unrounded[i];
        }
        finish_last_step();
        for i in early..scores.len() {
            unrounded[i] = weight(i);
            added[row_of(i)] += unrounded[i];
        }
        round::<T>(&unrounded[..scores.len()], weights);

        let served = warp::ballot(added[0].max(added[1]) > LARGEST_SUM) == 0;
        if served {
            for row in 0..2 {
                self.softmax[row].sum += added[row];
            }
        }
        served
    }
}

/// Rounds weights to the element type, here and now. LLVM would put that off until a `wgmma` needs them.
#[inline(always)]
fn round<T: Tile>(unrounded: &[f32], weights: &mut Weights) {
    for step in 0..unrounded.len() / 8 {
        let [a, b, c, d] = fragments::operand::<T::Element>(unrounded, step);
        weights[step] = [hidden(a), hidden(b), hidden(c), hidden(d)];
    }
}
