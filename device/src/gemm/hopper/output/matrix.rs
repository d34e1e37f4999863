//! The unrolled epilogue's inputs, for f16 and bf16: a bias for each column, and one matrix that is added last.

use super::staging::Staging;
use super::{Config, Held, Prefetch, Rows, unrolled};
use crate::abi::gemm::EpilogueParams;
use crate::abi::hopper::Params;
use crate::gemm::epilogue::{Input, Inputs, Place, Step};
use crate::number::Half;
use crate::ptx::{float, memory, warp};
use core::marker::PhantomData;

/// Both hold `T`s. Lane l has the bias of columns 2l and 2l + 1 of each 64, and shuffles pass them round. The matrix is
/// the residual, or else the old output.
pub struct BiasAndMatrix<T>(PhantomData<T>);

#[inline(always)]
fn has_bias(e: &EpilogueParams) -> bool {
    e.reads >> EpilogueParams::BIAS & 1 != 0
}

/// The term that is the matrix, if any is.
#[inline(always)]
fn matrix_term<C: Config>(e: &EpilogueParams) -> Option<usize> {
    let term = if e.reads >> EpilogueParams::RESIDUAL != 0 { EpilogueParams::RESIDUAL } else { EpilogueParams::OUT };
    (C::SHAPE.can_hold_a_matrix() && e.reads >> term & 1 != 0).then_some(term)
}

impl<T: Half> Prefetch for BiasAndMatrix<T> {
    #[inline(always)]
    unsafe fn fetch<C: Config>(p: &Params, rows: &Rows, held: &mut Held) {
        let (e, lane) = (&p.gemm.epilogue, warp::lane_here());
        let (cols, across) = (p.gemm.n.saturating_sub(rows.col).min(C::SHAPE.cols()), C::SHAPE.cols().div_ceil(64));
        if has_bias(e) {
            let first = e.terms[EpilogueParams::BIAS].matrix.at(rows.batch, 0, 0) + 2 * u64::from(rows.col + 2 * lane);
            for part in 0..across {
                // SAFETY: the two elements are inside the bias, and aligned.
                let words = unsafe { memory::load_if(2 * lane + 64 * part < cols, first + 128 * u64::from(part), 4) };
                held.bias[part as usize] = words[0];
            }
        }
        if let Some(term) = matrix_term::<C>(e) {
            let (matrix, row, col) = (&e.terms[term].matrix, rows.row + lane / 8, lane % 8 * 8);
            let (first, pitch) = (matrix.at(rows.batch, row, rows.col + col), float::hidden_stride(matrix.row_stride));
            for (block, step) in (0..4 * C::SHAPE.row_blocks()).map(|index| (index / 4, index % 4)) {
                let down = 64 * block + 4 * step;
                let start = float::opaque_address(first.wrapping_add_signed(pitch.wrapping_mul(down.into())));
                let cols = float::opaque(if row + down < rows.end::<C>(p) { cols.saturating_sub(col) } else { 0 });
                for part in 0..across {
                    // SAFETY: a run of 8 that starts inside the matrix ends inside, and is aligned.
                    let words = unsafe { memory::load_if(64 * part < cols, start + 128 * u64::from(part), 16) };
                    held.parts[(block * across + part) as usize][step as usize] = words;
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn inputs<'a, C: Config>(
        _: &'a Params,
        rows: &'a Rows,
        held: &'a Held,
        staging: &'a Staging<'a, C>,
    ) -> impl Inputs<f32> {
        Fetched::<C, T> { rows, held, staging, lane: warp::lane_here(), element: PhantomData }
    }
}

struct Fetched<'a, C, T> {
    rows: &'a Rows,
    held: &'a Held,
    staging: &'a Staging<'a, C>,
    lane: u32,
    element: PhantomData<T>,
}

impl<C: Config, T: Half> Inputs<f32> for Fetched<'_, C, T> {
    const UNROLLED: bool = true;

    #[inline(always)]
    fn place(&self) -> Place {
        self.rows.place::<C>(self.staging.p, 0, 0)
    }

    #[inline(always)]
    fn offset(index: usize) -> (u32, u32) {
        unrolled::offset::<C>(index)
    }

    /// Both kinds of matrix go as the residual: the host allows the old output only where there is no activation.
    #[inline(always)]
    fn for_each_step(&self, e: &EpilogueParams, activates: bool, mut step: impl FnMut(Step<f32>)) {
        if has_bias(e) {
            step(Step::Add(Input::Term(EpilogueParams::BIAS), 1.0));
        }
        if activates {
            step(Step::Activate);
        }
        if let Some(term) = matrix_term::<C>(e) {
            step(Step::Add(Input::Term(EpilogueParams::RESIDUAL), e.terms[term].scale.single));
        }
    }

    #[inline(always)]
    unsafe fn zip(&self, _: &EpilogueParams, input: Input, sums: &mut [f32], combine: impl Fn(f32, f32) -> f32) {
        let (own, blocks) = (C::SHAPE.cols() as usize / 2, C::SHAPE.row_blocks() as usize);
        if matches!(input, Input::Term(EpilogueParams::BIAS)) {
            for first in (0..own / 4).map(|index| 4 * index) {
                let word = warp::from_lane(self.held.bias[first / 32], first as u32 % 32 + self.lane % 4);
                for i in (0..4 * blocks).map(|index| index / 4 * own + first + index % 4) {
                    sums[i] = combine(sums[i], T::unpack([word, 0, 0, 0], i % 2).widen());
                }
            }
            return;
        }
        let across = own.div_ceil(32);
        for part in 0..if C::SHAPE.can_hold_a_matrix() { blocks * across } else { 0 } {
            // SAFETY: the whole warp is here, and the host gives this route a matrix only where the output is row-major.
            let fragments = unsafe { self.staging.scatter(&self.held.parts[part]) };
            let (block, first) = (part / across, part % across * 32);
            for i in 0..(own - first).min(32) {
                let sum = &mut sums[block * own + first + i];
                *sum = combine(*sum, T::unpack(fragments[i / 8], i % 8).widen());
            }
        }
    }
}
