//! The backward pass for any GPU: the whole algorithm, over an [`Engine`] that does its two kinds of product.
//!
//! A CTA has half a tile of one side's tokens, and each warp 16 of them. The first CTAs of a launch sum dK and dV, the
//! next dQ, and the last the gradient of a bias. None shares a sum with another, which costs seven products in place of
//! five: both sides compute S and dP.

mod bias;
mod halves;
pub mod mma;
pub mod plain;
mod tf32;
mod write;

use super::output::Gradient;
use super::scores::{Statistic, Strip};
use super::work::{Step, Work};
use crate::abi::DType;
use crate::abi::attention::backward::{Array, HALF_TILE, Params, Pass, Side};
use crate::ptx::float::keep_rolled;
use crate::ptx::memory::load_if;
use crate::ptx::{grid, warp};
use cuda_std::thread;

/// Some consecutive tokens of one head of an input. Those before 0 and from `end` on count as zeros.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    array: &'a Array,
    dtype: DType,
    batch: [u32; 2],
    first: i32,
    end: u32,
    /// Which of its side's two inputs it is.
    operand: u32,
    /// The buffer of a step's tokens, 0 or 1. The CTA's own have none.
    stage: Option<u32>,
}

impl Rows<'_> {
    /// The address of one element, and how many there are from it to the end of its row: none in a row of zeros.
    #[inline(always)]
    fn locate(&self, row: u32, column: u32) -> (u64, u32) {
        let token = row.wrapping_add_signed(self.first);
        let count = if token < self.end { self.array.columns.saturating_sub(column) } else { 0 };
        (self.array.matrix.at(self.batch, token, column), count)
    }
}

/// A way to multiply. The whole CTA calls each function, with rows that are live. Products and sums are a warp's, in
/// the layout of [`fragments`](crate::attention::fragments).
pub trait Engine {
    /// The tokens of the other side in one step.
    const STEP: u32;

    /// The hyperbolic tangent, as exact as its types need.
    fn tanh(value: f32) -> f32;

    /// Starts to bring rows in.
    ///
    /// # Safety
    /// A [`wait`](Self::wait) has come since their buffer was last used.
    unsafe fn fetch(rows: &Rows);

    /// Waits until all that was fetched is in, and all warps are done with what they used before.
    fn wait();

    /// Adds `own·otherᵀ` to `products`.
    ///
    /// # Safety
    /// Both were fetched before a wait.
    unsafe fn multiply(products: &mut [f32], own: &Rows, other: &Rows);

    /// Adds `left·other` to `sums`.
    ///
    /// # Safety
    /// As for [`multiply`](Self::multiply).
    unsafe fn accumulate(sums: &mut [f32], left: &[f32], other: &Rows);

    /// Stores the CTA's sums, whose first token is `first`.
    ///
    /// # Safety
    /// Nothing has been fetched since the last wait. The gradient is live, and the rows from token 0 on are this CTA's.
    unsafe fn store(params: &Params, gradient: Gradient, batch: [u32; 2], first: i32, sums: &[f32]);
}

/// Computes one CTA's gradients. A lane has `SCORES` scores in a step, and `SUMS` sums of each gradient.
///
/// # Safety
/// The launch is as the variant's row says, with these CTAs. `params` describes live memory, with head sizes that the
/// sums hold, and its statistics are ready.
#[inline(always)]
pub unsafe fn run<E: Engine, const SCORES: usize, const SUMS: usize>(params: &Params) {
    grid::wait_for_previous();
    grid::release_next();
    let (cta, passes) = (thread::block_idx_x(), const { Pass::count_over_keys(2 * SUMS as u32) });
    let key_ctas = 2 * passes * params.schedules[Side::Keys as usize].items;
    let query_ctas = 2 * params.schedules[Side::Queries as usize].items;
    // SAFETY: the whole CTA takes one branch, with a number that its pass has.
    unsafe {
        if cta >= key_ctas + query_ctas {
            bias::sum::<E, SCORES>(params, cta - key_ctas - query_ctas)
        } else if cta >= key_ctas {
            sum::<E, SCORES, SUMS>(params, Pass::Queries, cta - key_ctas)
        } else if const { Pass::count_over_keys(2 * SUMS as u32) == 1 } {
            sum::<E, SCORES, SUMS>(params, Pass::KeysAndValues, cta)
        } else if cta.is_multiple_of(2) {
            sum::<E, SCORES, SUMS>(params, Pass::Keys, cta / 2)
        } else {
            sum::<E, SCORES, SUMS>(params, Pass::Values, cta / 2)
        }
    }
}

/// Takes the half tile of this `number` through the other side's tokens, and stores its gradients.
///
/// # Safety
/// As for [`run`]. The pass's schedule has this half tile.
#[inline(always)]
unsafe fn sum<E: Engine, const SCORES: usize, const SUMS: usize>(params: &Params, pass: Pass, number: u32) {
    let side = pass.side();
    // SAFETY: the work and its steps are within the problem. Each step is fetched before the wait that opens it, into
    // the buffer that the wait before freed.
    unsafe {
        let task = Task { params, pass, work: Work::find_half(params, side, number) };
        if !task.work.has_any_of(HALF_TILE) {
            return;
        }
        let (mut of_scores, mut of_values) = ([0.0; SUMS], [0.0; SUMS]);
        let (mut step, mut stage) = (task.work.first_step(params, side, HALF_TILE, E::STEP), 0);
        if step.exists() {
            task.fetch_own::<E>();
            task.fetch_step::<E>(&step, stage);
        }
        while step.exists() {
            keep_rolled();
            E::wait();
            let next = step.next(params, side, E::STEP);
            if next.exists() {
                task.fetch_step::<E>(&next, stage ^ 1);
            }
            let [weights, gradients] = task.scores::<E, SCORES>(&step, stage);
            if pass.sums_values() {
                E::accumulate(&mut of_values, &weights, &task.other(1, &step, stage));
            }
            if pass.differentiates() {
                E::accumulate(&mut of_scores, &gradients, &task.other(0, &step, stage));
            }
            (step, stage) = (next, stage ^ 1);
        }
        E::wait();
        let (batch, first) = (task.work.batch(params, side), task.work.first);
        if pass.sums_values() {
            E::store(params, Gradient::Values, batch, first, &of_values);
        }
        if pass.differentiates() {
            E::store(params, Gradient::of_scores(pass), batch, first, &of_scores);
        }
    }
}

/// One pass of half a tile. The whole CTA calls each method.
struct Task<'a> {
    params: &'a Params,
    pass: Pass,
    work: Work,
}

impl Task<'_> {
    #[inline(always)]
    fn rows(&self, side: Side, operand: u32, batch: [u32; 2], first: i32, stage: Option<u32>) -> Rows<'_> {
        let (array, end) = (&self.params.inputs[side as usize][operand as usize], side.tokens(&self.work.sequence));
        Rows { array, dtype: self.params.problem.dtype, batch, first, end, operand, stage }
    }

    #[inline(always)]
    fn own(&self, operand: u32) -> Rows<'_> {
        let side = self.pass.side();
        self.rows(side, operand, self.work.batch(self.params, side), self.work.first, None)
    }

    #[inline(always)]
    fn other(&self, operand: u32, step: &Step, stage: u32) -> Rows<'_> {
        let side = self.pass.side();
        self.rows(side.other(), operand, self.work.other_batch(self.params, side, step), step.first, Some(stage))
    }

    /// # Safety
    /// As for [`Engine::fetch`]. The work is within the problem, which is live.
    #[inline(always)]
    unsafe fn fetch_own<E: Engine>(&self) {
        for operand in 0..1 + u32::from(self.pass.differentiates()) {
            // SAFETY: the rows are live, and their buffer is free.
            unsafe { E::fetch(&self.own(operand)) };
        }
    }

    /// # Safety
    /// As for [`fetch_own`](Self::fetch_own).
    #[inline(always)]
    unsafe fn fetch_step<E: Engine>(&self, step: &Step, stage: u32) {
        for operand in 0..2 {
            // SAFETY: the rows are live, and their buffer is free.
            unsafe { E::fetch(&self.other(operand, step, stage)) };
        }
    }

    /// The warp's weights and dS in one step.
    ///
    /// # Safety
    /// The work and the step are within the problem, which is live, and were fetched before a wait.
    #[inline(always)]
    unsafe fn scores<E: Engine, const SCORES: usize>(&self, step: &Step, stage: u32) -> [[f32; SCORES]; 2] {
        let (params, pass, warp) = (self.params, self.pass, warp::index());
        let (mut scores, mut gradients) = ([0.0; SCORES], [0.0; SCORES]);
        // SAFETY: both sides' rows are in, and the statistics have every strip of a tile that has a query.
        unsafe {
            E::multiply(&mut scores, &self.own(0), &self.other(0, step, stage));
            if pass.differentiates() {
                E::multiply(&mut gradients, &self.own(1), &self.other(1, step, stage));
            }
            let rows = self.work.strip(params, Side::Queries) + warp;
            let of_rows =
                |which: Statistic| if pass.side() == Side::Queries { which.of_rows(params, rows) } else { [0; 4] };
            let of_rows = [of_rows(Statistic::Offset), of_rows(Statistic::Delta)];
            let columns = params.statistics_of(self.work.query_strip(params, step));
            let statistics = |which: Statistic, square: usize| match pass.side() {
                Side::Queries => of_rows[which as usize],
                Side::Keys => load_if(true, columns + u64::from(which.of_columns(square, warp::lane())), 16),
            };
            let count = if pass.differentiates() { SCORES } else { 0 };
            let strip = Strip::new(params, pass, &self.work, warp, E::STEP);
            strip.adjust(params, step, &mut scores, &mut gradients[..count], &statistics, E::tanh);
        }
        [scores, gradients]
    }
}
