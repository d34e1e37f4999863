//! RMSNorm: `x·weight / √(mean(x²) + ε)` along a row.
//!
//! A group of threads holds the first batch of a row in registers while it adds up the squares, so a row of one batch
//! is read once. The rest is read again, from the caches. A group is a power of two, and one with many idle accesses
//! has too few bytes in flight. So a short rest is loaded beside the batch, and the row can do with half the group.

use super::{Access, Row, Single, Stored, Vector};
use crate::abi::ops::{NORM_SHAPE, RmsNorm, Rows};
use crate::number::Real;
use crate::ops::group::Group;
use crate::ptx::memory::{Words, prefetch_l2_if};
use crate::ptx::{float, grid};
use core::array;
use cuda_std::thread;

const HELD: usize = NORM_SHAPE.accesses;
/// The accesses of the rest that is loaded beside them.
const EXTRA: usize = 2;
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
    let (step, length) = (group.size() * A::WIDTH as u32, params.rows.length);
    let (span, here) = (step * HELD as u32, columns::<A, HELD>(group, 0));

    // SAFETY: each column belongs to one thread, which alone reads and writes it. The whole CTA combines, once.
    unsafe {
        // In decoding, a model's other weights have pushed this one out of L2 since the last token.
        if thread::block_idx_x() == 0 {
            prefetch::<A>(&row, WEIGHT, group);
        }
        // This keeps memory busy while the kernel ahead ends.
        if thread::block_idx_x() < params.early_ctas {
            prefetch::<A>(&row, INPUT, group);
        }
        grid::wait_for_previous_after(row.starts[INPUT] as u32);
        let (mut first, mut squares, mut extra) = (span + step * EXTRA as u32, 0.0, [[0; 4]; EXTRA]);
        while first < length {
            float::keep_rolled();
            squares += sum_of_squares::<A, HELD>(&add::<A, HELD>(&row, columns::<A, HELD>(group, first)));
            first += span;
        }
        if span < length {
            extra = add::<A, EXTRA>(&row, columns::<A, EXTRA>(group, span));
        }
        let values = add::<A, HELD>(&row, here);
        if float::hidden(span) < length {
            squares += sum_of_squares::<A, EXTRA>(&extra);
        }
        // These take the residuals' registers.
        let weights = load::<A, HELD>(&row, WEIGHT, here);
        let squares = group.combine(0, squares + sum_of_squares::<A, HELD>(&values), |a, b| a + b);
        let factor = float::rsqrt(squares.fma(params.inverse_length, params.epsilon));
        // What is hidden is worked out again here, and so takes no registers that the batch needs.
        store_normal::<A, HELD>(&row, columns::<A, HELD>(group, float::hidden(0)), [values, weights], factor);
        if span < length {
            finish_row::<A>(&params.rows, Group::new(float::hidden(params.rows.group_log2)), factor);
        }
    }
}

/// Has L2 fetch what the group loads of a row at once. A thread asks for two accesses at a time, which fill a sector.
///
/// # Safety
/// The array is live.
#[inline(always)]
unsafe fn prefetch<A: Access>(row: &Row<5>, array: usize, group: Group) {
    for column in columns::<A, { (HELD + EXTRA) / 2 }>(group, 0).map(|column| 2 * column) {
        // SAFETY: the column lies in the row.
        unsafe { prefetch_l2_if(column < row.end, row.address::<A>(array, column)) };
    }
}

/// Normalises what follows the first batch.
///
/// # Safety
/// As for [`add`], which the group has called for all of that.
#[inline(always)]
unsafe fn finish_row<A: Access>(rows: &Rows<5>, group: Group, factor: f32) {
    let (row, step) = (Row::new(rows, group.index(NORM_SHAPE.threads)), group.size() * A::WIDTH as u32);
    let mut first = step * HELD as u32;
    while first < rows.length {
        float::keep_rolled();
        let here = columns::<A, EXTRA>(group, first);
        // SAFETY: these columns are this thread's, and it has stored any sums there.
        unsafe {
            let values =
                if row.has(SUM) { load::<A, EXTRA>(&row, SUM, here) } else { load::<A, EXTRA>(&row, INPUT, here) };
            store_normal::<A, EXTRA>(&row, here, [values, load::<A, EXTRA>(&row, WEIGHT, here)], factor);
        }
        first += step * EXTRA as u32;
    }
}

/// # Safety
/// As for [`Row::load`].
#[inline(always)]
unsafe fn load<A: Access, const N: usize>(row: &Row<5>, array: usize, columns: [u32; N]) -> [Words; N] {
    let mut batch = [[0; 4]; N];
    for i in 0..N {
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
unsafe fn add<A: Access, const N: usize>(row: &Row<5>, columns: [u32; N]) -> [Words; N] {
    // SAFETY: a call that has a residual has a sum too.
    unsafe {
        let mut values = load::<A, N>(row, INPUT, columns);
        if row.has(RESIDUAL) {
            let residuals = load::<A, N>(row, RESIDUAL, columns);
            for i in 0..N {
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
unsafe fn store_normal<A: Access, const N: usize>(
    row: &Row<5>,
    columns: [u32; N],
    [values, weights]: [[Words; N]; 2],
    factor: f32,
) {
    for i in 0..N {
        let normal = A::round(|lane| A::widen(values[i], lane) * factor * A::widen(weights[i], lane));
        // SAFETY: the column is this thread's.
        unsafe { row.store::<A>(true, OUT, columns[i], normal) };
    }
}

#[inline(always)]
fn sum_of_squares<A: Access, const N: usize>(values: &[Words; N]) -> f32 {
    let mut squares = 0.0;
    for i in 0..N {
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
