//! RMSNorm: `x·weight / √(mean(x²) + ε)` along a row.
//!
//! A group of threads takes a row a batch at a time. It goes forward for the row's sums, and then back for the results.
//! It still holds the last batch when it turns, so a row of one batch is read once.

use super::{Access, Row, Single, Stored, Vector};
use crate::abi::ops::{NORM_SHAPE, RmsNorm};
use crate::number::Real;
use crate::ops::group::Group;
use crate::ptx::memory::{load_if, prefetch_l2_if};
use crate::ptx::{float, grid};
use core::array;
use cuda_std::thread;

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
    const ACCESSES: usize = NORM_SHAPE.accesses;
    let [input, residual, weight, total, out] = [0, 1, 2, 3, 4];
    let group = Group::new(params.rows.group_log2);
    let row = Row::new(&params.rows, group.index(NORM_SHAPE.threads));
    let (span, adds) = (group.size() * (ACCESSES * A::WIDTH) as u32, row.has(residual));
    let (mut values, mut weights) = ([[0; 4]; ACCESSES], [[0; 4]; ACCESSES]);
    let (mut first, mut squares) = (0, 0.0);

    // SAFETY: each column belongs to one thread, which alone reads and writes it. The whole CTA combines, once.
    unsafe {
        // In decoding, a model's other weights have pushed this one out of L2 since the last token.
        if thread::block_idx_x() == 0 {
            for column in columns::<A, ACCESSES>(group, 0) {
                prefetch_l2_if(column < row.end, row.address::<A>(weight, column));
            }
        }
        grid::wait_for_previous_after(row.starts[input] as u32);
        grid::release_next();
        loop {
            let (columns, is_last) = (columns::<A, ACCESSES>(group, first), first + span >= params.rows.length);
            let mut residuals = [[0; 4]; ACCESSES];
            for i in 0..ACCESSES {
                values[i] = row.load::<A>(true, input, columns[i]);
                residuals[i] = row.load::<A>(adds, residual, columns[i]);
                weights[i] = row.load::<A>(is_last, weight, columns[i]);
            }
            if adds {
                for i in 0..ACCESSES {
                    values[i] = A::round(|lane| A::widen(values[i], lane) + A::widen(residuals[i], lane));
                    row.store::<A>(true, total, columns[i], values[i]);
                }
            }
            for i in 0..ACCESSES {
                squares += sum_over::<A>(|lane, sum| A::widen(values[i], lane).fma(A::widen(values[i], lane), sum));
            }
            if is_last {
                break;
            }
            first += span;
        }
        let factor = float::rsqrt(group.combine(0, squares, |a, b| a + b).fma(params.inverse_length, params.epsilon));
        loop {
            for (i, column) in columns::<A, ACCESSES>(group, first).into_iter().enumerate() {
                let normal = A::round(|lane| A::widen(values[i], lane) * factor * A::widen(weights[i], lane));
                row.store::<A>(true, out, column, normal);
            }
            if first == 0 {
                break;
            }
            first -= span;
            let columns = columns::<A, ACCESSES>(group, first);
            for i in 0..ACCESSES {
                let address =
                    if adds { row.address::<A>(total, columns[i]) } else { row.address::<A>(input, columns[i]) };
                values[i] = load_if(columns[i] < row.end, address, A::BYTES);
                weights[i] = row.load::<A>(true, weight, columns[i]);
            }
        }
    }
}

#[inline(always)]
pub(super) fn sum_over<A: Access>(add: impl Fn(usize, f32) -> f32) -> f32 {
    let mut sum = 0.0;
    for lane in 0..A::WIDTH {
        sum = add(lane, sum);
    }
    sum
}
