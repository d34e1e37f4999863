//! Online softmax: a row's weights, from scores that arrive a few at a time.
//!
//! A weight is e to the power of its score less the greatest score so far, so none overflows. When a greater score
//! comes, all that has been summed shrinks by one factor. The division by the sum of the weights comes last.

use crate::abi::attention::Scale;
use crate::ptx::float::{exp2, fma_f32, log2, reciprocal};
use core::f32::consts::{LN_2, LOG2_E};

/// The hyperbolic tangent within a few units in the last place, for soft-capping in f32: its Taylor series near zero,
/// where the usual formula would cancel.
#[inline(always)]
pub fn exact_tanh(x: f32) -> f32 {
    const SERIES: [f32; 6] = [-1.0 / 3.0, 2.0 / 15.0, -17.0 / 315.0, 62.0 / 2835.0, -0.008_863_236, 0.003_592_128];
    let (square, mut series) = (x * x, SERIES[5]);
    for power in (0..5).rev() {
        series = fma_f32(series, square, SERIES[power]);
    }
    let far = fma_f32(reciprocal(exp2(x.abs() * (2.0 * LOG2_E)) + 1.0), -2.0, 1.0).copysign(x);
    if square < 0.25 { fma_f32(series * square, x, x) } else { far }
}

/// A sink is a score with no value. Given the log-sum-exp of a row's keys, returns their share of all the weight, and
/// the log-sum-exp with the sink.
#[inline(always)]
pub fn with_sink(log_sum_exp: f32, sink: f32) -> [f32; 2] {
    let gap = if sink == f32::NEG_INFINITY { sink } else { (sink - log_sum_exp) * LOG2_E };
    [reciprocal(1.0 + exp2(gap)), fma_f32(log2(1.0 + exp2(-gap.abs())), LN_2, log_sum_exp.max(sink))]
}

/// A score plus its bias. A bias of −∞ hides the key, even if the score is NaN or +∞.
#[inline(always)]
pub fn biased(score: f32, bias: f32) -> f32 {
    if bias == f32::NEG_INFINITY { bias } else { score + bias }
}

/// One row, so far. Threads that share a row agree on `max`, and each has its own part of `sum`.
#[derive(Clone, Copy)]
pub struct Softmax {
    pub max: f32,
    pub sum: f32,
}

impl Softmax {
    /// Before the first key.
    pub const EMPTY: Self = Self { max: f32::NEG_INFINITY, sum: 0.0 };

    /// What is taken from each score. While every key is masked that is zero, as ∞ − ∞ is NaN.
    #[inline(always)]
    pub fn base(&self) -> f32 {
        if self.max == f32::NEG_INFINITY { 0.0 } else { self.max }
    }

    /// The weight of a score that is at most `max`.
    #[inline(always)]
    pub fn weight(&self, score: f32, scale: &Scale) -> f32 {
        exp2((score - self.base()) * scale.exponent)
    }

    /// Prepares for scores up to `max`. Returns the factor by which the weighted values so far must shrink.
    #[inline(always)]
    pub fn raise(&mut self, max: f32, scale: &Scale) -> f32 {
        let before = self.max;
        self.max = before.max(max);
        let shrink = self.weight(before, scale);
        self.sum *= shrink;
        shrink
    }

    /// Takes in the same row over other keys. Returns the factors for this one's weighted values and for the other's.
    #[inline(always)]
    pub fn absorb(&mut self, other: Self, scale: &Scale) -> [f32; 2] {
        let factors = [self.raise(other.max, scale), self.weight(other.max, scale)];
        self.sum = fma_f32(other.sum, factors[1], self.sum);
        factors
    }

    /// What turns weighted values into the output, once `sum` is whole. A row with no key gives zeros.
    #[inline(always)]
    pub fn normaliser(&self) -> f32 {
        if self.sum == 0.0 { 0.0 } else { reciprocal(self.sum) }
    }

    /// The natural logarithm of the sum of the scaled scores' exponentials, once `sum` is whole. With no key it is −∞.
    #[inline(always)]
    pub fn log_sum_exp(&self, scale: &Scale) -> f32 {
        fma_f32(log2(self.sum), LN_2, self.max * scale.late)
    }
}
