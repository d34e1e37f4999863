//! The gradient of a bias: dS, summed along the axes on which the bias broadcasts.
//!
//! A CTA owns a patch of the gradient, and computes in turn each patch of dS that adds to it. Here keys are cut into
//! steps from the end of their room, not of their length, so that the patches of all sequences coincide.

use super::{Engine, Task, write};
use crate::abi::Divisor;
use crate::abi::attention::backward::{Band, HALF_TILE, PORTABLE_THREADS, Params, Pass, Side};
use crate::attention::backward::work::{Step, Work, whole_sequence};
use crate::attention::element;
use crate::ptx::float::keep_rolled;
use cuda_std::thread;

/// The digits of `number`, lowest first, in these bases.
#[inline(always)]
fn digits(mut number: u32, bases: &[Divisor; 4]) -> [u32; 4] {
    let mut digits = [0; 4];
    for axis in 0..4 {
        (number, digits[axis]) = bases[axis].divide(number);
    }
    digits
}

/// The first query and the first key of the patch at these coordinates.
#[inline(always)]
fn corner<E: Engine>(params: &Params, [step, half_tile, ..]: [u32; 4]) -> [i32; 2] {
    let p = &params.problem;
    [p.queries as i32 - ((half_tile + 1) * HALF_TILE) as i32, p.keys as i32 - ((step + 1) * E::STEP) as i32]
}

/// Sums and stores the patch of this `number`.
///
/// # Safety
/// As for the kernel. The bias has a gradient, with this patch.
#[inline(always)]
pub unsafe fn sum<E: Engine, const SCORES: usize>(params: &Params, number: u32) {
    let (gradient, mut sums) = (&params.grad_bias, [0.0; SCORES]);
    let (own, [steps, half_tiles, heads, sequences]) = (digits(number, &gradient.ctas), &gradient.summed);
    for term in 0..steps.get() * half_tiles.get() * heads.get() * sequences.get() {
        keep_rolled();
        let within = digits(term, &gradient.summed);
        let at @ [.., head, sequence] =
            [own[0] + within[0], own[1] + within[1], own[2] + within[2], own[3] + within[3]];
        let [first, first_key] = corner::<E>(params, at);
        // SAFETY: the patch is within the problem. Waits part each use of the buffers from their filling.
        unsafe {
            let work = Work { sequence: whole_sequence(params, sequence), head, first };
            let reach = Band::new(&params.problem, Side::Queries, &work.sequence).reach(first, HALF_TILE);
            if (first_key >= reach.end as i32) | (first_key + E::STEP as i32 <= reach.start as i32) {
                continue;
            }
            let (task, step) = (Task { params, pass: Pass::Bias, work }, Step::at(first_key));
            task.fetch_own::<E>();
            task.fetch_step::<E>(&step, 0);
            E::wait();
            let [_, terms] = task.scores::<E, SCORES>(&step, 0);
            E::wait();
            for i in 0..SCORES {
                sums[i] += terms[i];
            }
        }
    }
    // SAFETY: nothing is on its way to shared memory, and the patch is this CTA's.
    unsafe {
        write::spill(&sums);
        store::<E>(params, own);
    }
}

/// Stores the patch `at` these coordinates from shared memory, summing its rows or its columns if they broadcast.
///
/// # Safety
/// The sums have been spilt. The gradient is live, and the patch is this CTA's.
#[inline(always)]
unsafe fn store<E: Engine>(params: &Params, at: [u32; 4]) {
    let (gradient, [first_query, first_key]) = (&params.grad_bias, corner::<E>(params, at));
    let [all_columns, all_rows, ..] = gradient.broadcasts;
    for index in
        (0..HALF_TILE * E::STEP / PORTABLE_THREADS).map(|turn| turn * PORTABLE_THREADS + thread::thread_idx_x())
    {
        keep_rolled();
        let (row, column, mut sum) = (index / E::STEP, index % E::STEP, 0.0);
        let query = if all_rows { -(row as i32) } else { first_query + row as i32 };
        let key = if all_columns { -(column as i32) } else { first_key + column as i32 };
        if (query | key) < 0 {
            continue;
        }
        for row in row..if all_rows { HALF_TILE } else { row + 1 } {
            for column in column..if all_columns { E::STEP } else { column + 1 } {
                keep_rolled();
                // SAFETY: the sums have been spilt.
                sum += unsafe { write::spilt(row, column) };
            }
        }
        // SAFETY: the element exists, and is this thread's.
        unsafe {
            element::store(gradient.dtype, true, gradient.matrix.at([at[2], at[3]], query as u32, key as u32), sum)
        };
    }
}
