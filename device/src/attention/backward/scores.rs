//! From a warp's products to the weights P and the scores' gradient dS.
//!
//! The rows are the warp's own 16 tokens, in the layout of [`fragments`]. So in a pass over keys all is transposed, and
//! what comes out is already the left operand of the products for dK and dV.

use super::work::{Step, Work};
use crate::abi::attention::backward::{Band, Params, Pass, STATISTICS_BYTES, STRIP, Side, statistic_offset};
use crate::abi::attention::dropout::Salts;
use crate::abi::{DType, Matrix};
use crate::attention::fragments::{self, column_of, first_column, row_of};
use crate::attention::{dropout, element, softmax};
use crate::ptx::float::{exp2, fma_f32, hidden_stride};
use crate::ptx::memory::{Words, load_if};
use crate::ptx::warp;
use crate::tile::global::step;
use core::f32::consts::LOG2_E;
use core::ops::Range;

/// A number for each query.
#[derive(Clone, Copy)]
pub enum Statistic {
    /// −LSE, times [`Params::lse_factor`]. It is −∞ for a query that sees no key, or does not exist.
    Offset,
    /// D.
    Delta,
}

impl Statistic {
    /// From a strip's statistics to this one's.
    #[inline(always)]
    pub fn offset(self) -> u32 {
        self as u32 * STATISTICS_BYTES / 2
    }

    /// From a step's statistics to this lane's four, for the columns of one `square` of transposed scores.
    #[inline(always)]
    pub fn of_columns(self, square: usize, lane: u32) -> u32 {
        square as u32 * STATISTICS_BYTES + self.offset() + lane % 4 * 16
    }

    /// Loads it for this lane's two rows in a `strip` of queries.
    ///
    /// # Safety
    /// The statistics are ready, and have this strip.
    #[inline(always)]
    pub unsafe fn of_rows(self, params: &Params, strip: u32) -> Words {
        let address = params.statistics_of(strip) + u64::from(self.offset() + statistic_offset(warp::lane() / 4));
        // SAFETY: both rows are in the strip.
        unsafe { [load_if(true, address, 4)[0], load_if(true, address + u64::from(statistic_offset(8)), 4)[0], 0, 0] }
    }
}

/// Gives a statistic for one square of 16 columns: [of its columns](Statistic::of_columns) in a pass over keys, and
/// otherwise [of the rows](Statistic::of_rows).
pub trait Statistics: Fn(Statistic, usize) -> Words {}

impl<F: Fn(Statistic, usize) -> Words> Statistics for F {}

/// One warp's rows of the scores. The whole warp calls each method.
#[derive(Clone, Copy)]
pub struct Strip {
    pass: Pass,
    /// Its `first` is the warp's.
    work: Work,
    /// A step that begins from the first of these columns to the second is wholly in every row's window.
    clear: [i32; 2],
}

impl Strip {
    /// The strip of the CTA's `warp`, for steps of `columns`.
    #[inline(always)]
    pub fn new(params: &Params, pass: Pass, work: &Work, warp: u32, columns: u32) -> Self {
        let work = Work { first: work.first + (STRIP * warp) as i32, ..*work };
        let band = Band::new(&params.problem, pass.side(), &work.sequence);
        let (top, bottom) = (band.reach(work.first, 1), band.reach(work.first + STRIP as i32 - 1, 1));
        Self { pass, work, clear: [bottom.start as i32, top.end as i32 - columns as i32] }
    }

    /// Turns plain products into weights, after [`hide`](Self::hide): see [`Params::lse_factor`].
    #[inline(always)]
    pub fn weigh(&self, params: &Params, scores: &mut [f32], statistics: &impl Statistics) {
        let exponent = params.problem.scale.exponent;
        self.with(Statistic::Offset, statistics, scores, |score, offset| exp2(fma_f32(score, exponent, offset)));
    }

    /// Turns dP into dS. With dropout, it takes the bits of the weights that were [`kept`](Self::kept).
    #[inline(always)]
    pub fn differentiate(
        &self,
        params: &Params,
        kept: Option<u32>,
        weights: &[f32],
        gradients: &mut [f32],
        statistics: &impl Statistics,
    ) {
        if let Some(kept) = kept {
            let gain = params.problem.dropout.gain;
            drop_out(gradients, kept, 1.0);
            self.with(Statistic::Delta, statistics, gradients, |gradient, delta| fma_f32(gradient, gain, -delta));
        } else {
            self.with(Statistic::Delta, statistics, gradients, |gradient, delta| gradient - delta);
        }
        multiply(gradients, weights);
    }

    /// All three, with every option. The weights come out as dropout leaves them. A pass that does not
    /// differentiate has no `gradients`. `tanh` is the one with which the forward pass caps this type.
    ///
    /// # Safety
    /// `params` describes live memory, which has this strip and this step.
    #[inline(always)]
    pub unsafe fn adjust(
        &self,
        params: &Params,
        step: &Step,
        scores: &mut [f32],
        gradients: &mut [f32],
        statistics: &impl Statistics,
        tanh: impl Fn(f32) -> f32,
    ) {
        let (p, mut kept) = (&params.problem, 0);
        if p.dropout.seed != 0 {
            // SAFETY: the seed is live.
            let salts = unsafe { dropout::salts(&p.dropout, self.work.sequence.index) };
            kept = self.kept(params, salts, step, 0..scores.len());
            drop_out(gradients, kept, p.dropout.gain);
        }
        self.with(Statistic::Delta, statistics, gradients, |gradient, delta| gradient - delta);
        if p.softcap != 0.0 {
            for i in 0..scores.len() {
                scores[i] = tanh(scores[i] * p.softcap);
                // A bias comes after the cap.
                if self.pass.differentiates() && self.pass != Pass::Bias {
                    gradients[i] *= fma_f32(-scores[i], scores[i], 1.0);
                }
            }
        }
        if p.scale.early != 1.0 {
            for i in 0..scores.len() {
                scores[i] *= p.scale.early;
            }
        }
        // SAFETY: a bias or a mask that has an address is live, and each is read with its own element's size.
        unsafe {
            if p.bias.address != 0 {
                self.apply(params, step, &p.bias, scores, |score, present, address| {
                    softmax::biased(score, element::load(p.bias_dtype, present, address))
                });
            }
            if p.mask.address != 0 {
                self.apply(params, step, &p.mask, scores, |score, present, address| {
                    if load_if(present, address, DType::Bool.bytes())[0] == 0 { f32::NEG_INFINITY } else { score }
                });
            }
        }
        self.hide(params, step, scores);
        // The difference comes first: with a bias, both terms may be too large to be multiplied.
        let late = p.scale.late;
        self.with(Statistic::Offset, statistics, scores, |score, offset| exp2(fma_f32(score, late, offset) * LOG2_E));
        multiply(gradients, scores);
        if self.pass.sums_values() && p.dropout.seed != 0 {
            drop_out(scores, kept, p.dropout.gain);
        }
    }

    /// Replaces each value by what `change` makes of it and of its query's statistic.
    #[inline(always)]
    fn with(&self, which: Statistic, of: &impl Statistics, values: &mut [f32], change: impl Fn(f32, f32) -> f32) {
        for square in 0..values.len() / 8 {
            let words = of(which, square);
            for i in 0..8 {
                let word = words[if self.pass.side() == Side::Keys { i / 4 * 2 + i % 2 } else { row_of(i) }];
                values[8 * square + i] = change(values[8 * square + i], f32::from_bits(word));
            }
        }
    }

    /// The token of this lane's upper row.
    #[inline(always)]
    fn row(&self) -> i32 {
        self.work.first + (warp::lane_here() / 4) as i32
    }

    /// Hides the scores that are outside the window, or whose row or column does not exist.
    #[inline(always)]
    pub fn hide(&self, params: &Params, step: &Step, scores: &mut [f32]) {
        if (step.first < self.clear[0]) | (step.first > self.clear[1]) {
            let (band, row) = (Band::new(&params.problem, self.pass.side(), &self.work.sequence), self.row());
            fragments::hide(scores, step.first, [band.reach(row, 1), band.reach(row + 8, 1)]);
        }
    }

    /// A bit for each of a run of up to 32 of a lane's `scores`, which is set if dropout kept its weight.
    #[inline(always)]
    pub fn kept(&self, params: &Params, salts: Salts, step: &Step, scores: Range<usize>) -> u32 {
        let (dropout, side, sequence) = (&params.problem.dropout, self.pass.side(), &self.work.sequence);
        let queries_before = self.work.query_head(params, side, step).wrapping_mul(sequence.queries);
        let hash = |side: Side, token: i32| match side {
            Side::Queries => salts.of_query(queries_before.wrapping_add_signed(token)),
            Side::Keys => salts.of_key(token as u32),
        };
        // Each lane hashes a column or two for all.
        let rows = [hash(side, self.row()), hash(side, self.row() + 8)];
        let column = step.first + (column_of(scores.start) + warp::lane()) as i32;
        let (columns, first) = ([hash(side.other(), column), hash(side.other(), column + 32)], first_column());
        let mut kept = 0;
        for i in (0..scores.len() / 2).map(|index| index / 2 * 4 + index % 2) {
            let column = warp::from_lane(columns[column_of(i) as usize / 32], first + column_of(i) % 32);
            for half in 0..2 {
                kept |= u32::from(dropout.keeps(rows[half], column)) << (i + 2 * half);
            }
        }
        kept
    }

    /// Replaces each score by what `change` makes of it, of whether it has an element in `matrix`, and of that
    /// element's address. No token is past its side's last, so only a negative one has none.
    #[inline(always)]
    fn apply(
        &self,
        params: &Params,
        at: &Step,
        matrix: &Matrix,
        scores: &mut [f32],
        change: impl Fn(f32, bool, u64) -> f32,
    ) {
        let (side, first) = (self.pass.side(), at.first + first_column() as i32);
        let matrix = if side == Side::Keys { matrix.transposed() } else { *matrix };
        let (batch, stride) = ([self.work.query_head(params, side, at), self.work.sequence.index], matrix.col_stride);
        for half in 0..2 {
            let (row, stride) = ((self.row() + 8 * half as i32).max(0), hidden_stride(stride));
            let mut address =
                matrix.at(batch, row as u32, 0).wrapping_add_signed(i64::from(first).wrapping_mul(stride));
            for i in (0..scores.len() / 2).map(|index| index / 2 * 4 + 2 * half + index % 2) {
                scores[i] = change(scores[i], first >= -(column_of(i) as i32), address);
                address = step(address, if i % 2 == 0 { 1 } else { 7 }, stride);
            }
        }
    }
}

#[inline(always)]
fn multiply(values: &mut [f32], factors: &[f32]) {
    for i in 0..values.len() {
        values[i] *= factors[i];
    }
}

#[inline(always)]
fn drop_out(values: &mut [f32], kept: u32, gain: f32) {
    for i in 0..values.len() {
        values[i] = if kept & 1 << i != 0 { values[i] * gain } else { 0.0 };
    }
}
