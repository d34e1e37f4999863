//! Softmax that seldom looks for the maximum.
//!
//! Any number near a row's greatest score serves as the base of its weights, and after the first step the greatest so
//! far usually is one. So a step first weighs its scores against the old base, and learns from the sum of the weights,
//! which it needs anyway, whether one of them grew too large. That leaves 3.5 instructions for each score, of 5.5. If
//! one did, the scores are widely spread: the warp does that step again with the true maximum, and many more after it.

use super::Tile;
use crate::abi::attention::Scale;
use crate::attention::fragments::{self, LARGEST_FUSED, row_of};
use crate::attention::softmax::Softmax;
use crate::ptx::float::{exp2, fma_f32, hidden};
use crate::ptx::memory::Words;
use crate::ptx::warp;
use core::ops::Range;

/// The most that a lane's weights of one row and step may add up to. In f16 each must be finite. bf16 could hold more,
/// and would then fail less often on widely spread scores, but large values would overflow the sums.
const LARGEST_SUM: f32 = 32768.0;

/// After an old base has failed, this many steps do not try one. A warp that fails holds up all the others.
const WARY_STEPS: u32 = 64;

/// A step's weights as left operands, one for each 16 keys.
pub type Weights = [Words; 8];

/// The softmax of a lane's two rows. The whole warp calls each method.
pub struct Rows {
    pub softmax: [Softmax; 2],
    /// How many steps are to find their maxima before an old base is tried.
    wary_steps: u32,
}

impl Rows {
    /// Takes in a tile's first scores, and writes their weights.
    #[inline(always)]
    pub fn new<T: Tile>(scale: &Scale, scores: &mut [f32], weights: &mut Weights) -> Self {
        let mut rows = Self { softmax: [Softmax::EMPTY; 2], wary_steps: 0 };
        rows.raise(scale, scores);
        fragments::weigh(&mut rows.softmax, scores, scale);
        round::<T>(scores, weights);
        rows
    }

    /// The same for scores that are all hidden.
    #[inline(always)]
    pub fn empty(weights: &mut Weights) -> Self {
        *weights = Weights::default();
        Self { softmax: [Softmax::EMPTY; 2], wary_steps: 1 }
    }

    /// Takes in further scores, writes their weights, and keeps `sums` on the same base. It touches neither of those
    /// two before `finish_last_step`, which all warps reach at the same instruction.
    #[inline(always)]
    pub fn add<T: Tile>(
        &mut self,
        scale: &Scale,
        scores: &mut [f32],
        weights: &mut Weights,
        sums: &mut [f32],
        finish_last_step: impl FnOnce(&mut [f32]),
    ) {
        let (tries, early) = (self.wary_steps == 0, T::SHAPE.early_scores as usize);
        let (mut trial, mut factors) = (Trial::new(), [1.0; 2]);
        if tries {
            trial.weigh(scale, self.offsets(scale), scores, 0..early);
        } else {
            self.wary_steps -= 1;
            factors = self.raise(scale, scores);
        }
        finish_last_step(sums);
        if tries {
            trial.weigh(scale, self.offsets(scale), scores, early..scores.len());
            round::<T>(&trial.weights[..scores.len()], weights);
            if warp::ballot(trial.sums[0].max(trial.sums[1]) > LARGEST_SUM) == 0 {
                for row in 0..2 {
                    self.softmax[row].sum += trial.sums[row];
                }
                return;
            }
            self.wary_steps = WARY_STEPS;
            factors = self.raise(scale, scores);
        }
        fragments::weigh(&mut self.softmax, scores, scale);
        fragments::shrink(sums, factors);
        round::<T>(scores, weights);
    }

    /// What is added to each row's scaled scores to give the exponents of their weights.
    #[inline(always)]
    fn offsets(&self, scale: &Scale) -> [f32; 2] {
        [-self.softmax[0].max * scale.exponent, -self.softmax[1].max * scale.exponent]
    }

    /// Makes the greatest scores so far the bases. Returns the factors by which the sums shrink.
    #[inline(always)]
    fn raise(&mut self, scale: &Scale, scores: &[f32]) -> [f32; 2] {
        let factors = fragments::raise(&mut self.softmax, scores, scale);
        let [upper, lower] = self.offsets(scale);
        // A row that has seen no key has no base to keep, and a huge one cannot be scaled first.
        let unfit = warp::ballot(upper.abs().max(lower.abs()) > LARGEST_FUSED) != 0;
        self.wary_steps = self.wary_steps.max(unfit.into());
        factors
    }
}

/// Weights on the old bases, apart from the scores, which may be needed again.
struct Trial {
    weights: [f32; 64],
    sums: [f32; 2],
}

impl Trial {
    /// Adding to −0 takes no instruction.
    #[inline(always)]
    fn new() -> Self {
        Self { weights: [0.0; 64], sums: [-0.0; 2] }
    }

    #[inline(always)]
    fn weigh(&mut self, scale: &Scale, offsets: [f32; 2], scores: &[f32], which: Range<usize>) {
        for i in which {
            self.weights[i] = exp2(fma_f32(scores[i], scale.exponent, offsets[row_of(i)]));
            self.sums[row_of(i)] += self.weights[i];
        }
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
