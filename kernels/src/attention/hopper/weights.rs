//! Softmax that seldom looks for the maximum.
//!
//! Any number near a row's greatest score serves as the base of its weights, and after the first step the greatest so far
//! usually is one. So a step first weighs its scores against the old base, and learns from the sum of the weights, which
//! it needs anyway, whether one of them grew too large. Only then does it find the maximum and shrink the output. That
//! leaves 3.5 instructions for each score, of 5.5.

use super::Tile;
use crate::abi::attention::Scale;
use crate::attention::fragments::{self, LARGEST_FUSED, row_of};
use crate::attention::softmax::Softmax;
use crate::ptx::float::{exp2, fma_f32, hidden};
use crate::ptx::memory::Words;
use crate::ptx::warp;

/// The most that a lane's weights of one row and step may add up to. f16 holds each with room to spare.
const LARGEST_SUM: f32 = 1024.0;

/// A step's weights as left operands, one for each 16 keys.
pub type Weights = [Words; 8];

/// The softmax of a lane's two rows.
pub struct Rows {
    pub softmax: [Softmax; 2],
    /// What is added to a scaled score to give its weight's exponent.
    offsets: [f32; 2],
    /// Whether every row of the warp has a base that its offset can stand for.
    based: bool,
}

impl Rows {
    /// Before the first step.
    pub const EMPTY: Self = Self { softmax: [Softmax::EMPTY; 2], offsets: [0.0; 2], based: false };

    /// Takes in one step's scores, and writes their weights. If `started`, `sums` holds weighted values, which it keeps
    /// on the same base. The whole warp calls it.
    #[inline(always)]
    pub fn weigh<T: Tile>(
        &mut self,
        scale: &Scale,
        scores: &mut [f32],
        weights: &mut Weights,
        sums: &mut [f32],
        started: bool,
    ) {
        if T::SHAPE.tweaks & 1 == 0 && self.based && self.try_old_base::<T>(scale, scores, weights) {
            return;
        }
        let factors = fragments::raise(&mut self.softmax, scores, scale);
        if started {
            fragments::shrink(sums, factors);
        }
        fragments::weigh(&mut self.softmax, scores, scale);
        for step in 0..scores.len() / 8 {
            weights[step] = settled(fragments::operand::<T::Element>(scores, step));
        }
        self.offsets = [-self.softmax[0].max * scale.exponent, -self.softmax[1].max * scale.exponent];
        self.based = warp::ballot(self.offsets[0].abs().max(self.offsets[1].abs()) > LARGEST_FUSED) == 0;
    }

    /// Weighs the scores against the old bases. Returns whether those served; if not, only `weights` has changed.
    #[inline(always)]
    fn try_old_base<T: Tile>(&mut self, scale: &Scale, scores: &[f32], weights: &mut Weights) -> bool {
        let mut added = [0.0; 2];
        for step in 0..scores.len() / 8 {
            let mut run = [0.0; 8];
            for i in 0..8 {
                run[i] = exp2(fma_f32(scores[8 * step + i], scale.exponent, self.offsets[row_of(i)]));
                added[row_of(i)] = if step == 0 && i & 5 == 0 { run[i] } else { added[row_of(i)] + run[i] };
            }
            weights[step] = settled(fragments::operand::<T::Element>(&run, 0));
        }
        let served = warp::ballot(added[0].max(added[1]) > LARGEST_SUM) == 0;
        if served {
            for row in 0..2 {
                self.softmax[row].sum += added[row];
            }
        }
        served
    }
}

/// The same words, computed by now. LLVM would otherwise put off the rounding until a `wgmma` needs it.
#[inline(always)]
fn settled([a, b, c, d]: Words) -> Words {
    [hidden(a), hidden(b), hidden(c), hidden(d)]
}
