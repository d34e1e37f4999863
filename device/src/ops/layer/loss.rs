//! Cross-entropy: a row's loss is `log Σ exp(x) − x[label]`, whose gradient is the softmax less 1 at the label.
//!
//! That takes two passes over a row. The first leaves as much of it as fits in shared memory, for the second.

use super::{Access, Row, Single, Stored, Vector};
use crate::abi::Fault;
use crate::abi::ops::{BATCH, COMBINE_BYTES, CrossEntropy, LOSS_SHAPE, Rescale, Walk};
use crate::fault;
use crate::number::Real;
use crate::ops::for_each_batch;
use crate::ops::group::Group;
use crate::ops::indexed::load_integer;
use crate::ptx::float;
use crate::ptx::memory::{dynamic_shared, load_if, load_shared, store_if, store_shared};
use core::f32::consts::LN_2;
use cuda_std::thread;

const ACCESSES: usize = LOSS_SHAPE.accesses;
const LABEL: usize = 0;
const GRAD_LOSS: usize = 1;
const LOSS: usize = 2;
const LOGITS: usize = 3;
const GRAD: usize = 4;

/// The losses, and the logits' gradient if the call has one.
#[inline(always)]
pub unsafe fn cross_entropy<T: Stored>(params: &CrossEntropy) {
    let group = Group::new(params.rows.group_log2);
    let row = Row::new(&params.rows, group.index(LOSS_SHAPE.threads));
    let vectors = Span { row: row.up_to(params.rows.vector_length), first: 0, group, kept: params.kept };
    let rest = Span { row, first: params.rows.vector_length, group, kept: 0 };
    let (exists, leads) = (row.end > 0, group.member() == 0);

    // SAFETY: the spans are whole accesses, each of one thread, and the whole CTA combines once in each round. The
    // leader reads the label's logit before a barrier that precedes all stores, and writes it after one that follows them.
    unsafe {
        let label = load_integer(params.label_dtype, exists, row.starts[LABEL]);
        let grad_loss = f32::from_bits(load_if(exists & row.has(GRAD), row.starts[GRAD_LOSS], 4)[0]);
        let (mut max, mut sum) = (f32::NEG_INFINITY, 0.0);
        vectors.summarise::<Vector<T>>(&mut max, &mut sum);
        rest.summarise::<Single<T>>(&mut max, &mut sum);

        let is_ignored = label == params.ignored as u64;
        let counts = !is_ignored & (label < u64::from(row.end));
        let chosen = Single::<T>::widen(row.load::<Single<T>>(counts & leads, LOGITS, label as u32), 0);
        let common_max = group.combine(0, max, f32::max);
        let sum = group.combine(1, sum * power(max, finite(common_max)), |a, b| a + b);
        let unusual = if is_ignored { 0.0 } else { f32::NAN };
        let loss = if counts { float::log2(sum).fma(LN_2, common_max - chosen) } else { unusual };
        store_if(exists & leads, row.starts[LOSS], 4, [loss.to_bits(), 0, 0, 0]);
        let is_bad = exists & leads & !is_ignored & !counts;
        fault::report_if(is_bad, params.fault, Fault::Index, label as i64, row.end.into());

        if row.has(GRAD) {
            let inverse = sum.reciprocal();
            thread::sync_threads();
            vectors.store_gradient::<Vector<T>>(counts, common_max, grad_loss * inverse);
            rest.store_gradient::<Single<T>>(counts, common_max, grad_loss * inverse);
            thread::sync_threads();
            let at_label = Single::<T>::round(|_| power(chosen, common_max).fma(inverse, -1.0) * grad_loss);
            row.store::<Single<T>>(counts & leads, GRAD, label as u32, at_label);
        }
    }
}

#[inline(always)]
fn power(value: f32, max: f32) -> f32 {
    Real::exp(value - max)
}

/// Where all so far is −∞ the powers must be zero, as the rest of the row may be finite.
#[inline(always)]
fn finite(max: f32) -> f32 {
    if max == f32::NEG_INFINITY { 0.0 } else { max }
}

/// The columns of a row from `first` on.
struct Span<'a> {
    row: Row<'a, 5>,
    first: u32,
    group: Group,
    /// How many of a thread's accesses, from its first, pass through shared memory.
    kept: u32,
}

impl Span<'_> {
    /// The column of one of this thread's accesses.
    #[inline(always)]
    fn column<A: Access>(&self, access: u32) -> u32 {
        self.first + (access * self.group.size() + self.group.member()) * A::WIDTH as u32
    }

    /// Where this thread keeps one.
    #[inline(always)]
    fn slot(access: u32) -> u32 {
        dynamic_shared() + COMBINE_BYTES + (access * LOSS_SHAPE.threads + thread::thread_idx_x()) * 16
    }

    /// Takes this thread's logits into its maximum, and into the sum of their powers relative to that. A NaN is lost
    /// from the maximum, and reaches the whole row through the sum.
    ///
    /// # Safety
    /// The span is whole `A`s, and the CTA has shared memory for what is kept.
    #[inline(always)]
    unsafe fn summarise<A: Access>(&self, max: &mut f32, sum: &mut f32) {
        let (mut access, nothing) = (0, A::round(|_| f32::NEG_INFINITY));
        while self.column::<A>(access) < self.row.end {
            let (mut logits, before) = ([[0; 4]; ACCESSES], *max);
            for i in 0..ACCESSES {
                // SAFETY: the span is whole `A`s.
                logits[i] = unsafe { self.row.load::<A>(true, LOGITS, self.column::<A>(access + i as u32)) };
            }
            for i in 0..ACCESSES {
                if access + (i as u32) < self.kept {
                    // SAFETY: the slot exists, and is this thread's.
                    unsafe { store_shared(Self::slot(access + i as u32), logits[i]) };
                }
                let exists = self.column::<A>(access + i as u32) < self.row.end;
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
            access += ACCESSES as u32;
        }
    }

    /// Stores each logit's power times `factor`, or zeros if the row does not count.
    ///
    /// # Safety
    /// The span has been [summarised](Self::summarise), and no other thread is using this one's columns.
    #[inline(always)]
    unsafe fn store_gradient<A: Access>(&self, counts: bool, max: f32, factor: f32) {
        let mut access = 0;
        while self.column::<A>(access) < self.row.end {
            let mut logits = [[0; 4]; ACCESSES];
            for i in 0..ACCESSES {
                // SAFETY: this thread wrote the slot, and the span is whole `A`s.
                logits[i] = unsafe {
                    match access + (i as u32) < self.kept {
                        true => load_shared(Self::slot(access + i as u32)),
                        false => self.row.load::<A>(true, LOGITS, self.column::<A>(access + i as u32)),
                    }
                };
            }
            for i in 0..ACCESSES {
                let mut words = A::round(|lane| power(A::widen(logits[i], lane), max) * factor);
                for word in 0..4 {
                    words[word] = if counts { words[word] } else { 0 };
                }
                // SAFETY: the column is this thread's.
                unsafe { self.row.store::<A>(true, GRAD, self.column::<A>(access + i as u32), words) };
            }
            access += ACCESSES as u32;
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
