//! Softmax that seldom looks for the maximum.
//!
//! Any number near a row's greatest score serves as the base of its weights, and after the first step the greatest so
//! far usually is one. So a step first weighs its scores against the old base, and learns from the sum of the weights,
//! which it needs anyway, whether one of them grew too large. That leaves 3.5 instructions for each score, of 5.5.
//!
//! Where scores are widely spread, many steps fail that trial, and a warp that does its step again holds up all the
//! others. The two types avoid that in different ways:
//!
//! - bf16 has the range of f32, so weights that are too large are still right. They are scaled down by a power of two.
//! - In f16 they are lost. A warp that sees widely spread scores checks them before it weighs them.

use super::Tile;
use crate::abi::DType;
use crate::abi::attention::Scale;
use crate::attention::fragments::{self, LARGEST_FUSED, row_of};
use crate::attention::softmax::Softmax;
use crate::number::{Bf16, Number};
use crate::ptx::float::{exp2, fma_f32, hidden, reciprocal};
use crate::ptx::memory::Words;
use crate::ptx::{half2, warp};
use core::ops::Range;

/// In bf16 a base is this many powers of two above its row's greatest score. Weights then have room to grow without
/// passing 1, so large values cannot overflow the sums. The subnormals of f32 give small values that room below.
const LEAD: u32 = 20;
/// The most that a lane's bf16 weights may add up to, and still be scaled down.
const LARGEST_SCALED: f32 = power_of_two(100);

/// f16 has no room below, and its weights may grow to this power of two instead.
const GROWTH: i32 = 15;
/// Scores are widely spread if, in more than so many lanes, a row has no weight above this power of two.
const FAINT_LANES: u32 = 5;
const FAINT: f32 = -10.0;

/// A step's weights as left operands, one for each 16 keys.
pub type Weights = [Words; 8];

/// What a step does before it keeps its weights.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
enum Way {
    /// It weighs the scores, and looks at their sum.
    Try,
    /// It looks whether any score is too great.
    Check,
    /// It raises the bases.
    Raise,
}

/// The softmax of a lane's two rows. The whole warp calls each method.
pub struct Rows {
    pub softmax: [Softmax; 2],
    way: Way,
}

impl Rows {
    const EMPTY: Self = Self { softmax: [Softmax::EMPTY; 2], way: Way::Raise };

    /// Takes in a tile's first scores, and writes their weights.
    #[inline(always)]
    pub fn new<T: Tile>(scale: &Scale, scores: &mut [f32], weights: &mut Weights) -> Self {
        let mut rows = Self::EMPTY;
        let (_, offsets) = rows.raise::<T>(scale, fragments::greatest(scores), scores);
        fragments::weigh(&mut rows.softmax, scores, scale, offsets);
        round::<T>(scores, weights);
        rows
    }

    /// The same for scores that are all hidden.
    #[inline(always)]
    pub fn empty(weights: &mut Weights) -> Self {
        *weights = Weights::default();
        Self::EMPTY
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
        let (tries, early) = (self.way == Way::Try, T::SHAPE.early_scores as usize);
        let (mut trial, mut offsets, mut factors, mut rises) = (Trial::new(), self.offsets(scale), [1.0; 2], true);
        if tries {
            trial.weigh(scale, offsets, scores, 0..early);
        } else {
            let checks = is_f16::<T>() && self.way == Way::Check;
            let greatest = if checks { greatest_if_positive(scores) } else { fragments::greatest(scores) };
            if checks {
                let [upper, lower] = self.exponents(scale, greatest);
                rises = warp::ballot(upper.max(lower) > GROWTH as f32) != 0;
                self.way = if is_spread([upper, lower]) { Way::Check } else { Way::Try };
            }
            if rises {
                (factors, offsets) = self.raise::<T>(scale, greatest, scores);
            }
        }
        finish_last_step(sums);
        if tries {
            trial.weigh(scale, offsets, scores, early..scores.len());
            round::<T>(&trial.weights[..scores.len()], weights);
            let exceeds = |limit: f32| warp::ballot(trial.sums[0].max(trial.sums[1]) > limit) != 0;
            if !exceeds(if is_f16::<T>() { power_of_two(GROWTH) } else { 1.0 }) {
                return self.keep(trial.sums, [1.0; 2]);
            }
            if !is_f16::<T>() && !exceeds(LARGEST_SCALED) {
                return self.scale_down(scale, trial.sums, &mut weights[..scores.len() / 8], sums);
            }
            (factors, offsets) = self.raise::<T>(scale, fragments::greatest(scores), scores);
        }
        fragments::weigh(&mut self.softmax, scores, scale, offsets);
        round::<T>(scores, weights);
        if rises {
            fragments::shrink(sums, factors);
        }
    }

    /// Adds the sums of a trial's weights to those so far, and multiplies them by their rows' `factors`.
    #[inline(always)]
    fn keep(&mut self, trial_sums: [f32; 2], factors: [f32; 2]) {
        for row in 0..2 {
            self.softmax[row].sum = (self.softmax[row].sum + trial_sums[row]) * factors[row];
        }
    }

    /// Raises each base by the power of two that brings a trial's bf16 `weights` back to the lead, which is exact.
    #[inline(always)]
    fn scale_down(&mut self, scale: &Scale, trial_sums: [f32; 2], weights: &mut [Words], sums: &mut [f32]) {
        let mut factors = [1.0; 2];
        for row in 0..2 {
            // NaN compares as less, so the power is at most that of the largest sum that is scaled.
            let biased = warp::combine(trial_sums[row].max(0.0), 4, f32::max).to_bits() >> 23;
            let power = biased.saturating_sub(127 - LEAD);
            self.softmax[row].max += in_scores(power, scale);
            factors[row] = power_of_two(-(power as i32));
            let pair = factors[row].to_bits() | factors[row].to_bits() >> 16;
            for words in &mut *weights {
                for word in [row, row + 2] {
                    words[word] = hidden(half2::fma_pairs::<Bf16>(words[word], pair, 0));
                }
            }
        }
        self.keep(trial_sums, factors);
        fragments::shrink(sums, factors);
    }

    /// What is added to each row's scaled scores to give the exponents of their weights.
    #[inline(always)]
    fn offsets(&self, scale: &Scale) -> [f32; 2] {
        [-self.softmax[0].max * scale.exponent, -self.softmax[1].max * scale.exponent]
    }

    /// Those exponents, for a score of each row.
    #[inline(always)]
    fn exponents(&self, scale: &Scale, scores: [f32; 2]) -> [f32; 2] {
        let offsets = self.offsets(scale);
        [fma_f32(scores[0], scale.exponent, offsets[0]), fma_f32(scores[1], scale.exponent, offsets[1])]
    }

    /// Raises the bases for the `greatest` of each lane's `scores`, and chooses the next step's way. Returns the
    /// factors by which the sums shrink, and the offsets with which to weigh the scores.
    #[inline(always)]
    fn raise<T: Tile>(&mut self, scale: &Scale, greatest: [f32; 2], scores: &mut [f32]) -> ([f32; 2], [f32; 2]) {
        let lead = if is_f16::<T>() { -0.0 } else { in_scores(LEAD, scale) };
        let factors = fragments::raise(&mut self.softmax, [greatest[0] + lead, greatest[1] + lead], scale);
        let ([upper, lower], is_spread) =
            (self.offsets(scale), is_f16::<T>() && is_spread(self.exponents(scale, greatest)));
        // A row that has seen no key has no base to keep, and a huge one cannot be scaled first. A check does not see
        // negative scores, so it needs bases for which none of those is too great.
        let is_unfit = (upper.abs().max(lower.abs()) > LARGEST_FUSED) | is_spread & (upper.max(lower) > GROWTH as f32);
        self.way = match (warp::ballot(is_unfit) != 0, is_spread) {
            (true, _) => Way::Raise,
            (false, true) => Way::Check,
            (false, false) => Way::Try,
        };
        (factors, fragments::offsets(&self.softmax, scores, scale))
    }
}

#[inline(always)]
const fn is_f16<T: Tile>() -> bool {
    matches!(T::Element::DTYPE, DType::F16)
}

#[inline(always)]
const fn power_of_two(power: i32) -> f32 {
    f32::from_bits(((127 + power) as u32) << 23)
}

/// The rise in a score that multiplies its weight by this `power` of two.
#[inline(always)]
fn in_scores(power: u32, scale: &Scale) -> f32 {
    power as f32 * reciprocal(scale.exponent)
}

/// Whether scores are widely spread, given the exponents of each lane's greatest weights. Hidden keys do not count.
#[inline(always)]
fn is_spread([upper, lower]: [f32; 2]) -> bool {
    let is_faint = |exponent: f32| (exponent < FAINT) & (exponent != f32::NEG_INFINITY);
    warp::ballot(is_faint(upper) | is_faint(lower)).count_ones() > FAINT_LANES
}

/// The greatest of this lane's scores in each row, or some other of them if all are negative. Positive numbers compare
/// as their bits do, and Hopper finds the greatest of three integers with one instruction.
#[inline(always)]
fn greatest_if_positive(scores: &[f32]) -> [f32; 2] {
    let mut greatest = [i32::MIN; 2];
    for i in 0..scores.len() {
        greatest[row_of(i)] = greatest[row_of(i)].max(scores[i].to_bits() as i32);
    }
    [f32::from_bits(greatest[0] as u32), f32::from_bits(greatest[1] as u32)]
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
