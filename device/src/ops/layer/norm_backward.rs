//! The gradients of RMSNorm.
//!
//! With r = 1/√(mean(x²) + ε), and g the output's gradient times the weight, the input's gradient is
//! `r·(g − x·r²·mean(g·x))`. The row must be read anyway, so r is worked out again and the forward pass saves nothing.
//!
//! The weight's gradient is a sum over all rows. So each CTA takes many rows, and leaves its share of that sum for a
//! second kernel to add up in a fixed order.

use super::norm::{columns, sum_over};
use super::{Access, Row, Single, Stored, Vector};
use crate::abi::ops::{COMBINE_BYTES, NORM_BACKWARD_SHAPE, RmsNormBackward, SHARES_SHAPE, SumShares};
use crate::number::{Number, Real};
use crate::ops::group::Group;
use crate::ptx::memory::{
    Words, dynamic_shared, load_if, load_shared, load_shared_word, prefetch_l2_if, store_if, store_shared,
    store_shared_word,
};
use crate::ptx::{float, grid, warp};
use cuda_std::thread;

const THREADS: u32 = NORM_BACKWARD_SHAPE.threads;
const HELD: usize = NORM_BACKWARD_SHAPE.accesses;
const INPUT: usize = 0;
const GRAD: usize = 1;
const WEIGHT: usize = 2;
const GRAD_SUM: usize = 3;
const OUT: usize = 4;
const GRAD_INPUT: usize = 5;

/// The four inputs at each of a thread's columns.
type Batch = [[Words; 4]; HELD];

/// The input's gradient, the shares of the weight's, and the output again if the call has one. It waits for the kernel
/// ahead by itself.
#[inline(always)]
pub unsafe fn backward<T: Stored>(params: &RmsNormBackward) {
    let length = params.rows.length;
    let is_one_batch = |width: usize| length <= THREADS * (HELD * width) as u32;
    // SAFETY: vectors are used only if they cover the rows. The host gives a row of several batches the whole CTA.
    unsafe {
        match params.rows.vector_length == length {
            true if is_one_batch(Vector::<T>::WIDTH) => short_rows::<Vector<T>>(params),
            true => long_rows::<Vector<T>>(params),
            false if is_one_batch(1) => short_rows::<Single<T>>(params),
            false => long_rows::<Single<T>>(params),
        }
    }
}

/// A thread keeps its sums in registers and its weights in shared memory, and loads a row while it works on the last.
///
/// # Safety
/// As for the kernel. The rows are whole `A`s, and one batch of a group.
#[inline(always)]
unsafe fn short_rows<A: Access>(params: &RmsNormBackward) {
    let (rows, group) = (&params.rows, Group::new(params.rows.group_log2));
    let (here, groups) = (columns::<A, HELD>(group, 0), thread::grid_dim_x() * (THREADS >> rows.group_log2));
    let (mut first_index, own) =
        (thread::block_idx_x() * (THREADS >> rows.group_log2), thread::thread_idx_x() >> rows.group_log2);
    let (mut row, mut share, mut round) = (Row::new(rows, first_index + own), Share::new(params), 0);
    let slot = |i: usize| dynamic_shared() + COMBINE_BYTES + (i as u32 * THREADS + thread::thread_idx_x()) * 16;

    // SAFETY: each column of a row belongs to one thread, which alone reads and writes it, and so does each slot until
    // the last barrier. The groups of a CTA go round equally often, and so all combine, in rounds that alternate.
    unsafe {
        // This keeps memory busy while the kernel ahead ends.
        prefetch::<A>(&row, group, 0);
        grid::wait_for_previous_after(row.starts[INPUT] as u32);
        let mut batch = load_batch::<A>(&row, here, true);
        for i in 0..HELD {
            store_shared(slot(i), batch[i][WEIGHT]);
        }
        while first_index < rows.walk.steps {
            first_index += groups;
            let next_row = Row::new(rows, first_index + own);
            prefetch::<A>(&next_row, group, 0);
            for i in 0..HELD {
                batch[i][WEIGHT] = load_shared(slot(i));
            }
            let factors = factors(params, &row, group, round, add_terms::<A>(&batch, [0.0; 2]));
            // Not sooner: a wait for this row's loads would wait for these too, as they share a scoreboard.
            let next = load_batch::<A>(&next_row, here, false);
            for i in 0..HELD {
                batch[i][WEIGHT] = load_shared(slot(i));
                finish::<A>(&row, here[i], batch[i], factors, &mut share.sums[i]);
            }
            (row, batch, round) = (next_row, next, round ^ 1);
        }
        thread::sync_threads();
        // Hidden, or its addresses would be worked out ahead of the loop, which has no registers for them.
        share.store_for_all::<A>(Group::new(float::hidden(rows.group_log2)));
    }
}

/// Has L2 fetch the batch that starts at `first`. Each thread asks for one sector of each array.
///
/// # Safety
/// The arrays that the call has are live.
#[inline(always)]
unsafe fn prefetch<A: Access>(row: &Row<6>, group: Group, first: u32) {
    let column = first + group.member() * (HELD * A::WIDTH) as u32;
    for array in [INPUT, GRAD, GRAD_SUM] {
        // SAFETY: the column lies in the row.
        unsafe { prefetch_l2_if(row.has(array) & (column < row.end), row.address::<A>(array, column)) };
    }
}

/// A row is read twice, from L2, which fetches the next meanwhile. From row to row, the sums wait in shared memory, or
/// else in the CTA's share.
///
/// # Safety
/// As for the kernel, and the rows are whole `A`s.
#[inline(always)]
unsafe fn long_rows<A: Access>(params: &RmsNormBackward) {
    let (group, span) = (Group::new(THREADS.ilog2()), THREADS * (HELD * A::WIDTH) as u32);
    let (mut index, mut share, mut round) = (thread::block_idx_x(), Share::new(params), 0);
    grid::wait_for_previous();
    // SAFETY: each column of a row and of the share belongs to one thread. The whole CTA combines, in alternate rounds.
    unsafe {
        while index < params.rows.walk.steps {
            let (row, mut first, mut terms) = (Row::new(&params.rows, index), 0, [0.0; 2]);
            let next = index + thread::grid_dim_x();
            while first < params.rows.length {
                float::keep_rolled();
                terms = add_terms::<A>(&load_batch::<A>(&row, columns::<A, HELD>(group, first), true), terms);
                first += span;
            }
            let factors = factors(params, &row, group, round, terms);
            while first > 0 {
                float::keep_rolled();
                first -= span;
                let here = columns::<A, HELD>(group, first);
                let batch = load_batch::<A>(&row, here, true);
                prefetch::<A>(&Row::new(&params.rows, next), group, first);
                let (were_stored, is_kept) = (index >= thread::grid_dim_x(), first < params.kept_columns);
                share.load::<A>(were_stored & !is_kept, here);
                if were_stored & is_kept {
                    share.load_kept::<A>(first);
                }
                for i in 0..HELD {
                    finish::<A>(&row, here[i], batch[i], factors, &mut share.sums[i]);
                }
                if is_kept & (next < params.rows.walk.steps) { share.keep::<A>(first) } else { share.store::<A>(here) }
            }
            (index, round) = (next, round ^ 1);
        }
    }
}

/// # Safety
/// The rows are whole `A`s, which start at these columns.
#[inline(always)]
unsafe fn load_batch<A: Access>(row: &Row<6>, columns: [u32; HELD], with_weight: bool) -> Batch {
    let mut batch = [[[0; 4]; 4]; HELD];
    for i in 0..HELD {
        // SAFETY: only the sum's gradient may be absent.
        unsafe {
            batch[i][INPUT] = row.load::<A>(true, INPUT, columns[i]);
            batch[i][GRAD] = row.load::<A>(true, GRAD, columns[i]);
            batch[i][GRAD_SUM] = row.load::<A>(row.has(GRAD_SUM), GRAD_SUM, columns[i]);
            if with_weight {
                batch[i][WEIGHT] = row.load::<A>(true, WEIGHT, columns[i]);
            }
        }
    }
    batch
}

/// Adds to the sums of x² and of g·x.
#[inline(always)]
fn add_terms<A: Access>(batch: &Batch, [mut squares, mut dot]: [f32; 2]) -> [f32; 2] {
    for i in 0..HELD {
        let of = |array: usize, lane: usize| A::widen(batch[i][array], lane);
        squares += sum_over::<A>(|lane, sum| of(INPUT, lane).fma(of(INPUT, lane), sum));
        dot += sum_over::<A>(|lane, sum| (of(GRAD, lane) * of(WEIGHT, lane)).fma(of(INPUT, lane), sum));
    }
    [squares, dot]
}

/// r and `−r·mean(g·x)`, from each thread's terms. Those of a row past the last are zero.
///
/// # Safety
/// As for [`Group::combine`].
#[inline(always)]
unsafe fn factors(params: &RmsNormBackward, row: &Row<6>, group: Group, round: u32, terms: [f32; 2]) -> [f32; 2] {
    // Both sums travel in the bits of one f64, and so share a barrier.
    let join = |pair: [f32; 2]| f64::unpack(f32::pack(&pair), 0);
    let part = |both: f64, index: usize| f32::unpack(f64::pack(&[both]), index);
    // SAFETY: the whole CTA is here, in a round other than that of its last call.
    let both =
        unsafe { group.combine(round, join(terms), |a, b| join([part(a, 0) + part(b, 0), part(a, 1) + part(b, 1)])) };
    let factor = if row.end > 0 { float::rsqrt(part(both, 0).fma(params.inverse_length, params.epsilon)) } else { 0.0 };
    [factor, -part(both, 1) * params.inverse_length * factor]
}

/// Stores the results at one column, and adds to its `sums`.
///
/// # Safety
/// The rows are whole `A`s, of which the one at `column` is this thread's.
#[inline(always)]
unsafe fn finish<A: Access>(
    row: &Row<6>,
    column: u32,
    inputs: [Words; 4],
    [factor, slope]: [f32; 2],
    sums: &mut [f32; 8],
) {
    let of = |array: usize, lane: usize| A::widen(inputs[array], lane);
    let normal = |lane: usize| of(INPUT, lane) * factor;
    for lane in 0..A::WIDTH {
        sums[lane] = of(GRAD, lane).fma(normal(lane), sums[lane]);
    }
    let grad_input =
        A::round(|lane| normal(lane).fma(slope, of(GRAD, lane) * of(WEIGHT, lane)).fma(factor, of(GRAD_SUM, lane)));
    // SAFETY: the column is this thread's, in arrays that the call has.
    unsafe {
        row.store::<A>(true, GRAD_INPUT, column, grad_input);
        if row.has(OUT) {
            row.store::<A>(true, OUT, column, A::round(|lane| normal(lane) * of(WEIGHT, lane)));
        }
    }
}

/// A thread's part of its CTA's share of the weight's gradient.
struct Share {
    sums: [[f32; 8]; HELD],
    start: u64,
    /// Zero if that gradient is not wanted.
    length: u32,
}

impl Share {
    #[inline(always)]
    fn new(params: &RmsNormBackward) -> Self {
        let length = if params.shares == 0 { 0 } else { params.rows.length };
        let start = params.shares + u64::from(thread::block_idx_x()) * u64::from(length) * 4;
        Self { sums: [[0.0; 8]; HELD], start, length }
    }

    /// Visits runs of up to four sums, with whether they exist and their address.
    #[inline(always)]
    fn for_each_run<A: Access>(&mut self, columns: [u32; HELD], visit: impl Fn(&mut [f32], bool, u64)) {
        for i in 0..HELD {
            for run in 0..A::WIDTH.div_ceil(4) {
                let address = self.start + u64::from(columns[i]) * 4 + run as u64 * 16;
                visit(&mut self.sums[i][4 * run..][..A::WIDTH.min(4)], columns[i] < self.length, address);
            }
        }
    }

    /// Takes up the sums that were stored for these columns, or starts at zero.
    ///
    /// # Safety
    /// The columns are this thread's, and start whole `A`s.
    #[inline(always)]
    unsafe fn load<A: Access>(&mut self, were_stored: bool, columns: [u32; HELD]) {
        self.for_each_run::<A>(columns, |sums, exists, address| {
            // SAFETY: the run lies in the CTA's share, aligned as its columns are.
            let words = unsafe { load_if(were_stored & exists, address, 4 * sums.len()) };
            for lane in 0..sums.len() {
                sums[lane] = f32::unpack(words, lane);
            }
        });
    }

    /// # Safety
    /// As for [`load`](Self::load).
    #[inline(always)]
    unsafe fn store<A: Access>(&mut self, columns: [u32; HELD]) {
        // SAFETY: the run lies in the CTA's share, aligned as its columns are, and is this thread's.
        self.for_each_run::<A>(columns, |sums, exists, at| unsafe {
            store_if(exists, at, 4 * sums.len(), f32::pack(sums))
        });
    }

    /// Visits runs of four sums of the batch that starts at `first`, with this thread's slot for each.
    #[inline(always)]
    fn for_each_slot<A: Access>(&mut self, first: u32, visit: impl Fn(&mut [f32], u32)) {
        let (start, runs) = (dynamic_shared() + COMBINE_BYTES + 4 * first, A::WIDTH / 4);
        for (i, run) in (0..HELD * runs).map(|index| (index / runs, index % runs)) {
            let slot = start + ((i * runs + run) as u32 * THREADS + thread::thread_idx_x()) * 16;
            visit(&mut self.sums[i][4 * run..][..4], slot);
        }
    }

    /// Leaves the sums in shared memory.
    ///
    /// # Safety
    /// The batch that starts at `first` is among the kept columns.
    #[inline(always)]
    unsafe fn keep<A: Access>(&mut self, first: u32) {
        // SAFETY: the slot is this thread's, and the launch has room for it.
        self.for_each_slot::<A>(first, |sums, slot| unsafe { store_shared(slot, f32::pack(sums)) });
    }

    /// # Safety
    /// The sums of this batch have been [kept](Self::keep).
    #[inline(always)]
    unsafe fn load_kept<A: Access>(&mut self, first: u32) {
        self.for_each_slot::<A>(first, |sums, slot| {
            // SAFETY: this thread has written the slot.
            let words = unsafe { load_shared(slot) };
            (0..4).for_each(|lane| sums[lane] = f32::unpack(words, lane));
        });
    }

    /// Stores the total of all the CTA's groups, for rows of one batch.
    ///
    /// # Safety
    /// The whole CTA calls it, once.
    #[inline(always)]
    unsafe fn store_for_all<A: Access>(&self, group: Group) {
        let span_bytes = group.size() * (HELD * A::WIDTH * 4) as u32;
        let slot = |group: u32, column: u32| dynamic_shared() + COMBINE_BYTES + group * span_bytes + column * 4;
        // SAFETY: each thread posts its own sums before the barrier, and stores its own columns of the share after it.
        unsafe {
            for (i, column) in columns::<A, HELD>(group, 0).into_iter().enumerate() {
                let own = slot(thread::thread_idx_x() / group.size(), column);
                for run in 0..A::WIDTH / 4 {
                    store_shared(own + 16 * run as u32, f32::pack(&self.sums[i][4 * run..][..4]));
                }
                if A::WIDTH == 1 {
                    store_shared_word(own, self.sums[i][0].to_bits());
                }
            }
            thread::sync_threads();
            let mut column = thread::thread_idx_x();
            while column < self.length {
                let mut total = 0.0;
                for other in 0..float::hidden(THREADS / group.size()) {
                    total += f32::from_bits(load_shared_word(slot(other, column)));
                }
                store_if(true, self.start + u64::from(column) * 4, 4, f32::pack(&[total]));
                column += THREADS;
            }
        }
    }
}

/// The weight's gradient. A lane takes a column, and a warp some of the shares.
#[inline(always)]
pub unsafe fn sum_shares<T: Stored>(params: &SumShares) {
    const WARPS: u32 = SHARES_SHAPE.threads / 32;
    let (column, own_warp) = (thread::block_idx_x() * 32 + warp::lane(), thread::thread_idx_x() / 32);
    let slot = |warp: u32| dynamic_shared() + (warp * 32 + warp::lane()) * 4;
    let (mut first, mut sum) = (own_warp, 0.0);
    // SAFETY: only columns and shares that exist are touched. Each thread posts to its own slot, before the barrier.
    unsafe {
        while first < params.count {
            let mut terms = [0; SHARES_SHAPE.accesses];
            for i in 0..SHARES_SHAPE.accesses {
                let share = first + i as u32 * WARPS;
                let address = params.shares + (u64::from(share) * u64::from(params.length) + u64::from(column)) * 4;
                terms[i] = load_if((share < params.count) & (column < params.length), address, 4)[0];
            }
            for i in 0..SHARES_SHAPE.accesses {
                sum += f32::from_bits(terms[i]);
            }
            first += SHARES_SHAPE.accesses as u32 * WARPS;
        }
        store_shared_word(slot(own_warp), sum.to_bits());
        thread::sync_threads();
        if own_warp == 0 {
            for other in 1..WARPS {
                sum += f32::from_bits(load_shared_word(slot(other)));
            }
            let address = Single::<T>::address(params.target, column, params.stride_bytes);
            store_if(column < params.length, address, T::BYTES, T::pack(&[sum]));
        }
    }
}
