//! Cross-entropy: a row's loss is `log Σ exp(x) − x[label]`, whose gradient is the softmax less 1 at the label.
//!
//! That takes two passes over a row. The first leaves as much of it as fits in shared memory, for the second. A CTA
//! takes many rows, and makes the second pass over one together with the first over the next: a slot is emptied while
//! what will fill it is on its way. So memory is always being read and written.

use super::{Access, Row, Single, Stored, Vector};
use crate::abi::Fault;
use crate::abi::ops::{BATCH, COMBINE_BYTES, CrossEntropy, LOSS_SHAPE, Rescale, Walk};
use crate::fault;
use crate::number::Real;
use crate::ops::for_each_batch;
use crate::ops::group::Group;
use crate::ops::indexed::load_integer;
use crate::ptx::float;
use crate::ptx::memory::{Words, dynamic_shared, load_if, load_shared, prefetch_l2_if, store_if, store_shared};
use core::f32::consts::LN_2;
use cuda_std::thread;

const ACCESSES: usize = LOSS_SHAPE.accesses;
/// The loads in flight for what shared memory has no room for.
const UNKEPT: usize = 2;
const LABEL: usize = 0;
const GRAD_LOSS: usize = 1;
const LOSS: usize = 2;
const LOGITS: usize = 3;

/// The losses. If they have gradients, the logits are replaced by theirs.
#[inline(always)]
pub unsafe fn cross_entropy<T: Stored>(params: &CrossEntropy) {
    let (rows, group) = (&params.rows, Group::new(params.rows.group_log2));
    let (groups, own) = (LOSS_SHAPE.threads >> rows.group_log2, thread::thread_idx_x() >> rows.group_log2);
    let (vectors, rest) =
        (Span { first: 0, group, kept: params.kept }, Span { first: rows.vector_length, group, kept: 0 });
    let (mut first_index, mut earlier) = (thread::block_idx_x() * groups, Gradient::default());

    // SAFETY: the spans are whole accesses. A column is read and written only by its own thread, that of the label too.
    // The groups of a CTA go round equally often, and combine once in each round.
    unsafe {
        loop {
            let row = Row::new(rows, first_index + own);
            let label = load_integer(params.label_dtype, row.end > 0, row.starts[LABEL]);
            let (mut max, mut sum) = (f32::NEG_INFINITY, 0.0);
            vectors.summarise::<Vector<T>>(&row, rows.vector_length, &earlier, &mut max, &mut sum);
            let at_label =
                Single::<T>::address(earlier.start, earlier.label.wrapping_sub(1), rows.stride_bytes[LOGITS]);
            store_if(earlier.label != 0, at_label, T::BYTES, Single::<T>::round(|_| earlier.at_label));
            if first_index >= rows.walk.steps {
                return;
            }
            // Hidden, or the other arrays' addresses would take registers throughout that pass.
            let row = Row::new(rows, float::hidden(first_index) + own);
            rest.summarise::<Single<T>>(&row, rows.length, &earlier, &mut max, &mut sum);
            first_index += thread::grid_dim_x() * groups;
            vectors.prefetch::<Vector<T>>(&Row::new(rows, first_index + own).up_to(rows.vector_length), 0);

            let is_ignored = label == params.ignored as u64;
            let counts = !is_ignored & (label < u64::from(row.end));
            let column = if counts { label as u32 } else { 0 };
            let access = column.checked_sub(rows.vector_length).unwrap_or(column / Vector::<T>::WIDTH as u32);
            let leads = (row.end > 0) & (access % group.size() == group.member());
            let chosen = Single::<T>::widen(row.load::<Single<T>>(leads, LOGITS, column), 0);
            let grad_loss = f32::from_bits(load_if(counts & row.has(GRAD_LOSS), row.starts[GRAD_LOSS], 4)[0]);
            let common_max = group.combine(0, max, f32::max);
            let sum = group.combine(1, sum * power(max, finite(common_max)), |a, b| a + b);
            let unusual = if is_ignored { 0.0 } else { f32::NAN };
            let loss = if counts { float::log2(sum).fma(LN_2, common_max - chosen) } else { unusual };
            store_if(leads, row.starts[LOSS], 4, [loss.to_bits(), 0, 0, 0]);
            fault::report_if(leads & !is_ignored & !counts, params.fault, Fault::Index, label as i64, row.end.into());

            if row.has(GRAD_LOSS) {
                earlier = Gradient {
                    start: if row.end > 0 { row.starts[LOGITS] } else { 0 },
                    max: common_max,
                    factor: grad_loss * sum.reciprocal(),
                    mask: if counts { u32::MAX } else { 0 },
                    label: if counts & leads { column + 1 } else { 0 },
                    at_label: power(chosen, common_max).fma(sum.reciprocal(), -1.0) * grad_loss,
                };
                vectors.store_unkept::<Vector<T>>(&row.up_to(rows.vector_length), &earlier);
                rest.store_unkept::<Single<T>>(&row, &earlier);
            }
        }
    }
}

/// What turns a row's logits into their gradient.
#[derive(Default)]
struct Gradient {
    /// Where the row starts, or 0 if there is none.
    start: u64,
    max: f32,
    factor: f32,
    /// Zero if the row does not count.
    mask: u32,
    /// In one thread, the column after the label's, and what goes to the label's once the rest has been stored.
    label: u32,
    at_label: f32,
}

impl Gradient {
    #[inline(always)]
    fn of<A: Access>(&self, logits: Words) -> Words {
        A::round(|lane| power(A::widen(logits, lane), self.max) * self.factor)
            .map(|word| word & float::opaque(self.mask))
    }
}

#[inline(always)]
pub(crate) fn power(value: f32, max: f32) -> f32 {
    Real::exp(value - max)
}

/// Where all so far is −∞ the powers must be zero, as the rest of the row may be finite.
#[inline(always)]
pub(crate) fn finite(max: f32) -> f32 {
    if max == f32::NEG_INFINITY { 0.0 } else { max }
}

/// The columns of the rows from `first` on.
struct Span {
    first: u32,
    group: Group,
    /// How many of a thread's accesses, from its first, pass through shared memory.
    kept: u32,
}

impl Span {
    /// The column of one of this thread's accesses.
    #[inline(always)]
    fn column<A: Access>(&self, access: u32) -> u32 {
        self.first + (access * self.group.size() + self.group.member()) * A::WIDTH as u32
    }

    /// Has L2 fetch the group's batch that starts at access `first`, which keeps memory busy while the CTA computes.
    ///
    /// # Safety
    /// The row is live.
    #[inline(always)]
    unsafe fn prefetch<A: Access>(&self, row: &Row<4>, first: u32) {
        // A thread asks for every other access, and so for one sector at a time.
        for pair in 0..if A::WIDTH > 1 { ACCESSES as u32 / 2 } else { 0 } {
            let column = self.column::<A>(first + 2 * pair) + self.group.member() * A::WIDTH as u32;
            // SAFETY: the column lies in the row.
            unsafe { prefetch_l2_if(column < row.end, row.address::<A>(LOGITS, column)) };
        }
    }

    /// Takes this thread's logits before `end` into its maximum, and into the sum of their powers relative to that. A
    /// NaN is lost from the maximum, and reaches the whole row through the sum. Those that are kept take the place of
    /// the `earlier` row's, whose gradient is stored.
    ///
    /// # Safety
    /// The span is whole `A`s, and the CTA has shared memory for what is kept.
    #[inline(always)]
    unsafe fn summarise<A: Access>(&self, row: &Row<4>, end: u32, earlier: &Gradient, max: &mut f32, sum: &mut f32) {
        let (row, mut first, nothing) = (row.up_to(end), 0, A::round(|_| f32::NEG_INFINITY));
        let slot = |access: u32| {
            dynamic_shared() + COMBINE_BYTES + (access * LOSS_SHAPE.threads + thread::thread_idx_x()) * 16
        };
        while self.column::<A>(first) < end {
            let (mut logits, before) = ([[0; 4]; ACCESSES], *max);
            // SAFETY: the span is whole `A`s. The slots exist and are this thread's, and hold the earlier row if there
            // is one.
            unsafe {
                for i in 0..ACCESSES {
                    logits[i] = row.load::<A>(true, LOGITS, self.column::<A>(first + i as u32));
                }
                for access in (0..ACCESSES as u32).map(|i| first + i) {
                    let column = self.column::<A>(access);
                    if (access < self.kept) & (column < end) & (earlier.start != 0) {
                        store_if(
                            true,
                            A::address(earlier.start, column, 0),
                            16,
                            earlier.of::<A>(load_shared(slot(access))),
                        );
                    }
                }
                self.prefetch::<A>(&row, first + ACCESSES as u32);
                for i in 0..ACCESSES {
                    if first + (i as u32) < self.kept {
                        store_shared(slot(first + i as u32), logits[i]);
                    }
                }
            }
            for i in 0..ACCESSES {
                let exists = self.column::<A>(first + i as u32) < row.end;
                for word in 0..4 {
                    logits[i][word] = if exists { logits[i][word] } else { nothing[word] };
                }
                for lane in 0..A::WIDTH {
                    *max = max.max(A::widen(logits[i], lane));
                }
            }
            let mut added = 0.0;
            for i in 0..ACCESSES {
                for lane in 0..A::WIDTH {
                    added += power(A::widen(logits[i], lane), finite(*max));
                }
            }
            *sum = sum.fma(power(before, finite(*max)), added);
            first += ACCESSES as u32;
        }
    }

    /// Stores the gradient of the logits that are not kept, which L2 still has.
    ///
    /// # Safety
    /// The span is whole `A`s, and no other thread is using this one's columns.
    #[inline(always)]
    unsafe fn store_unkept<A: Access>(&self, row: &Row<4>, gradient: &Gradient) {
        let mut first = self.kept;
        while self.column::<A>(first) < row.end {
            let mut logits = [[0; 4]; UNKEPT];
            // SAFETY: the columns start `A`s, which are this thread's.
            unsafe {
                for i in 0..UNKEPT {
                    logits[i] = row.load::<A>(true, LOGITS, self.column::<A>(first + i as u32));
                }
                for i in 0..UNKEPT {
                    row.store::<A>(true, LOGITS, self.column::<A>(first + i as u32), gradient.of::<A>(logits[i]));
                }
            }
            first += UNKEPT as u32;
        }
    }
}

/// Multiplies gradients that were made in advance by the loss's own. That is mostly 1, and then nothing is touched.
#[inline(always)]
pub unsafe fn rescale<T: Stored>(params: &Rescale) {
    // SAFETY: the factor is a live f32, and the host sets `vector` only if each step is 16 aligned bytes.
    unsafe {
        match (f32::from_bits(load_if(true, params.factor, 4)[0]), params.vector) {
            (1.0, _) => {}
            (factor, true) => rescale_by::<Vector<T>>(&params.walk, factor),
            (factor, false) => rescale_by::<Single<T>>(&params.walk, factor),
        }
    }
}

/// # Safety
/// Each step of the walk is an `A` that no other step names.
#[inline(always)]
unsafe fn rescale_by<A: Access>(walk: &Walk<1>, factor: f32) {
    for_each_batch::<BATCH>(
        walk.steps,
        #[inline(always)]
        |steps| {
            let (addresses, mut values) = (walk.at_each(steps), [[0; 4]; BATCH]);
            // SAFETY: a step of the walk is an `A` that is this thread's alone.
            unsafe {
                for i in 0..BATCH {
                    values[i] = load_if(steps[i] < walk.steps, addresses[i][0], A::BYTES);
                }
                for i in 0..BATCH {
                    let scaled = A::round(|lane| A::widen(values[i], lane) * factor);
                    store_if(steps[i] < walk.steps, addresses[i][0], A::BYTES, scaled);
                }
            }
        },
    );
}
