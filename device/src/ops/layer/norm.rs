//! RMSNorm: `x·weight / √(mean(x²) + ε)` along a row.
//!
//! A group of threads holds the first batch of a row in registers while it adds up the squares, so a row of one batch
//! is read once. Any further batches are read again.

use super::{Access, Row, Single, Stored, Vector};
use crate::abi::ops::{NORM_SHAPE, RmsNorm, Rows};
use crate::number::Real;
use crate::ops::group::Group;
use crate::ptx::memory::{Words, prefetch_l2_if};
use crate::ptx::{float, grid};
use core::array;
use cuda_std::thread;

const HELD: usize = NORM_SHAPE.accesses;
const INPUT: usize = 0;
const RESIDUAL: usize = 1;
const WEIGHT: usize = 2;
const SUM: usize = 3;
const OUT: usize = 4;

/// A thread's columns in the batch that starts at `first`.
#[inline(always)]
pub(super) fn columns<A: Access, const ACCESSES: usize>(group: Group, first: u32) -> [u32; ACCESSES] {
    array::from_fn(|access| first + (access as u32 * group.size() + group.member()) * A::WIDTH as u32)
}

/// Adds the residual if there is one, and normalises. It waits for the kernel ahead by itself.
#[inline(always)]
pub unsafe fn forward<T: Stored>(params: &RmsNorm) {
    // SAFETY: vectors are used only if they cover the rows.
    unsafe {
        match params.rows.vector_length == params.rows.length {
            true => forward_by::<Vector<T>>(params),
            false => forward_by::<Single<T>>(params),
        }
    }
}

/// # Safety
/// As for the kernel, and the rows are whole `A`s.
#[inline(always)]
unsafe fn forward_by<A: Access>(params: &RmsNorm) {
    let group = Group::new(params.rows.group_log2);
    let row = Row::new(&params.rows, group.index(NORM_SHAPE.threads));
    let (span, here) = (group.size() * (HELD * A::WIDTH) as u32, columns::<A, HELD>(group, 0));

    // SAFETY: each column belongs to one thread, which alone reads and writes it. The whole CTA combines, once.
    // The host gives a row of several batches the whole CTA.
    unsafe {
        // In decoding, a model's other weights have pushed this one out of L2 since the last token.
        if thread::block_idx_x() == 0 {
            for column in here {
                prefetch_l2_if(column < row.end, row.address::<A>(WEIGHT, column));
            }
        }
        grid::wait_for_previous_after(row.starts[INPUT] as u32);
        let (mut first, mut squares) = (span, 0.0);
        while first < params.rows.length {
            float::keep_rolled();
            squares += sum_of_squares::<A>(&add::<A>(&row, columns::<A, HELD>(group, first)));
            first += span;
        }
        let values = add::<A>(&row, here);
        // These take the residuals' registers.
        let weights = load::<A>(&row, WEIGHT, here);
        let squares = group.combine(0, squares + sum_of_squares::<A>(&values), |a, b| a + b);
        let factor = float::rsqrt(squares.fma(params.inverse_length, params.epsilon));
        // What is hidden is worked out again here, and so takes no registers that the batch needs.
        store_normal::<A>(&row, columns::<A, HELD>(group, float::hidden(0)), [values, weights], factor);
        if span < params.rows.length {
            finish_long_row::<A>(&params.rows, float::hidden(group.index(NORM_SHAPE.threads)), factor);
        }
    }
}

/// Normalises the batches after the first.
///
/// # Safety
/// As for [`add`], which the whole CTA has called for them.
#[inline(always)]
unsafe fn finish_long_row<A: Access>(rows: &Rows<5>, index: u32, factor: f32) {
    let (row, group) = (Row::new(rows, index), Group::new(NORM_SHAPE.threads.ilog2()));
    let span = group.size() * (HELD * A::WIDTH) as u32;
    let mut first = span;
    while first < rows.length {
        float::keep_rolled();
        let here = columns::<A, HELD>(group, first);
        // SAFETY: these columns are this thread's, and it has stored any sums there.
        unsafe {
            let values = if row.has(SUM) { load::<A>(&row, SUM, here) } else { load::<A>(&row, INPUT, here) };
            store_normal::<A>(&row, here, [values, load::<A>(&row, WEIGHT, here)], factor);
        }
        first += span;
    }
}

/// # Safety
/// As for [`Row::load`].
#[inline(always)]
unsafe fn load<A: Access>(row: &Row<5>, array: usize, columns: [u32; HELD]) -> [Words; HELD] {
    let mut batch = [[0; 4]; HELD];
    for i in 0..HELD {
        // SAFETY: the array is live, and an `A` starts at this column.
        batch[i] = unsafe { row.load::<A>(true, array, columns[i]) };
    }
    batch
}

/// The input, or its sum with the residual, which is stored.
///
/// # Safety
/// The rows are whole `A`s, of which those at these columns are this thread's.
#[inline(always)]
unsafe fn add<A: Access>(row: &Row<5>, columns: [u32; HELD]) -> [Words; HELD] {
    // SAFETY: a call that has a residual has a sum too.
    unsafe {
        let mut values = load::<A>(row, INPUT, columns);
        if row.has(RESIDUAL) {
            let residuals = load::<A>(row, RESIDUAL, columns);
            for i in 0..HELD {
                values[i] = A::round(|lane| A::widen(values[i], lane) + A::widen(residuals[i], lane));
                row.store::<A>(true, SUM, columns[i], values[i]);
            }
        }
        values
    }
}

/// # Safety
/// As for [`add`].
#[inline(always)]
unsafe fn store_normal<A: Access>(
    row: &Row<5>,
    columns: [u32; HELD],
    [values, weights]: [[Words; HELD]; 2],
    factor: f32,
) {
    for i in 0..HELD {
        let normal = A::round(|lane| A::widen(values[i], lane) * factor * A::widen(weights[i], lane));
        // SAFETY: the column is this thread's.
        unsafe { row.store::<A>(true, OUT, columns[i], normal) };
    }
}

#[inline(always)]
fn sum_of_squares<A: Access>(values: &[Words; HELD]) -> f32 {
    let mut squares = 0.0;
    for i in 0..HELD {
        squares += sum_over::<A>(|lane, sum| A::widen(values[i], lane).fma(A::widen(values[i], lane), sum));
    }
    squares
}

#[inline(always)]
pub(super) fn sum_over<A: Access>(add: impl Fn(usize, f32) -> f32) -> f32 {
    let mut sum = 0.0;
    for lane in 0..A::WIDTH {
        sum = add(lane, sum);
    }
    sum
}
