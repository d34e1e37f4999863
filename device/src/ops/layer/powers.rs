//! Cross-entropy with no pass over the logits, in bf16.
//!
//! A row's gradient is `g·(P − S at the label) / S`, where P are the powers `exp(x)`, S is their sum and g is the
//! loss's gradient. bf16 has the range of f32, so the product that makes the logits can store P in their place, with no
//! maximum taken off. What is left is to mend one element of each row, and the factor `g / S`. That goes to the narrow
//! side of the two products that follow: the rows of the hidden states, and of their gradient.
//!
//! Logits may still be too large for that, or all too small. So each segment of a row has an offset, which is 0 unless
//! its sum would be far from 1. Only a row whose offsets differ is read and written again.

use super::loss::{finite, power};
use super::{Access, Single, Vector};
use crate::abi::Fault;
use crate::abi::ops::{BATCH, LossFromPowers, SEGMENT, SUMMARY_BYTES, ScaleRows, THREADS};
use crate::fault;
use crate::number::{Bf16, Number, Real};
use crate::ops::group::Group;
use crate::ops::indexed::load_integer;
use crate::ptx::float;
use crate::ptx::memory::{advance, load_if, store_if};
use core::f32::consts::LN_2;
use cuda_std::thread;

/// A factor beyond 2⁹⁰, or below its reciprocal, might take the hidden states out of range.
const MOST_FACTOR: f32 = (1u128 << 90) as f32;

/// Each row's loss. If that has a gradient, the row's powers times its factor become the logits' gradient.
#[inline(always)]
pub unsafe fn loss(params: &LossFromPowers) {
    let (token, own, group) = (thread::block_idx_x(), thread::thread_idx_x(), Group::new(THREADS.ilog2()));
    let has_gradient = params.grad_losses.start != 0;
    // SAFETY: the token exists, and its rows are this CTA's. The product stored the label's logit if that is in range.
    // The whole CTA combines, in rounds that alternate. A vector has one writer, also that of the label.
    unsafe {
        let label = load_integer(params.label_dtype, true, params.labels.at(token));
        let is_ignored = label == params.ignored as u64;
        let counts = !is_ignored & (label < u64::from(params.classes));
        let column = if counts { label as u32 } else { 0 };
        let chosen = Single::<Bf16>::widen(load_if(counts, advance(params.chosen.at(token), column % 8, 2), 2), 0);
        let grad_loss = f32::from_bits(load_if(counts & has_gradient, params.grad_losses.at(token), 4)[0]);

        let (mut least, mut most, mut sum, mut segment) = (f32::INFINITY, f32::NEG_INFINITY, 0.0, own);
        while segment < params.classes.div_ceil(SEGMENT) {
            let ([offset, added], before) = (summary(params, token, segment, true), most);
            (least, most) = (least.min(offset), most.max(offset));
            sum = sum.fma(power(before, finite(most)), added * power(offset, finite(most)));
            segment += THREADS;
        }
        let offset = group.combine(0, most, f32::max);
        let sum = group.combine(1, sum * power(most, finite(offset)), |a, b| a + b);
        let least = group.combine(0, least, f32::min);

        let (leads, at_label) = (column / 8 % THREADS == own, power(chosen, offset));
        let loss = match (counts, 2.0 * at_label > sum) {
            (false, _) => {
                if is_ignored {
                    0.0
                } else {
                    f32::NAN
                }
            }
            // A small loss would be lost in the difference of two large numbers.
            (true, true) => float::log2((sum - at_label).max(0.0).fma(at_label.reciprocal(), 1.0)) * LN_2,
            (true, false) => float::log2(sum).fma(LN_2, offset - chosen),
        };
        store_if(leads, params.losses.at(token), 4, [loss.to_bits(), 0, 0, 0]);
        fault::report_if(
            leads & !is_ignored & !counts,
            params.fault,
            Fault::Index,
            label as i64,
            params.classes.into(),
        );
        if !has_gradient {
            return;
        }

        let mut factor = if counts { grad_loss * sum.reciprocal() } else { 0.0 };
        let is_in_range = (grad_loss == 0.0) | (1.0 / MOST_FACTOR..=MOST_FACTOR).contains(&factor.abs());
        let mut at_label = at_label - sum;
        if !((!counts | (least == offset)) & (sum < f32::INFINITY) & is_in_range) {
            rewrite(params, token, offset, [sum.reciprocal(), grad_loss], counts);
            (at_label, factor) = (at_label * sum.reciprocal() * grad_loss, if counts { 1.0 } else { 0.0 });
        }
        store_if(leads, params.factors.at(token), 4, [factor.to_bits(), 0, 0, 0]);
        store_if(leads & counts, advance(params.powers.at(token), column, 2), 2, Single::<Bf16>::round(|_| at_label));
    }
}

/// A segment's offset and sum.
///
/// # Safety
/// If `on`, the segment exists.
#[inline(always)]
unsafe fn summary(params: &LossFromPowers, token: u32, segment: u32, on: bool) -> [f32; 2] {
    // SAFETY: the product stored it.
    let words = unsafe { load_if(on, advance(params.summaries.at(token), segment, SUMMARY_BYTES), 8) };
    [f32::from_bits(words[0]), f32::from_bits(words[1])]
}

/// Brings a row's powers to one `offset`, and multiplies them by both `factors`. Unless it `counts`, it gets zeros.
///
/// # Safety
/// The row is this CTA's.
#[inline(always)]
unsafe fn rewrite(params: &LossFromPowers, token: u32, offset: f32, factors: [f32; 2], counts: bool) {
    let (mut first, start) = (thread::thread_idx_x() * 8, params.powers.at(token));
    while first < params.classes {
        let column = |i: usize| first + i as u32 * THREADS * 8;
        let (mut powers, mut offsets) = ([[0; 4]; BATCH], [0.0; BATCH]);
        // SAFETY: a vector that starts in the row ends in it, and is this thread's.
        unsafe {
            for i in 0..BATCH {
                powers[i] = load_if(column(i) < params.classes, advance(start, column(i), 2), 16);
                offsets[i] = summary(params, token, column(i) / SEGMENT, column(i) < params.classes)[0];
            }
            for i in 0..BATCH {
                let share = power(offsets[i], offset);
                let gradient = |lane| Vector::<Bf16>::widen(powers[i], lane) * share * factors[0] * factors[1];
                let words = Vector::<Bf16>::round(gradient).map(|word| if counts { word } else { 0 });
                store_if(column(i) < params.classes, advance(start, column(i), 2), 16, words);
            }
        }
        first += BATCH as u32 * THREADS * 8;
    }
}

/// A row whose factor is 0 gets zeros, whatever it held.
#[inline(always)]
pub unsafe fn scale_rows(params: &ScaleRows) {
    let (token, mut column) = (thread::block_idx_x(), thread::thread_idx_x() * 8);
    let address = |side: usize, column| {
        advance(params.matrices[side].at(token), column, if params.are_wide[side] { 4 } else { 2 })
    };
    let [is_source_wide, is_target_wide] = params.are_wide;
    // SAFETY: the token exists. Eight columns that start in its rows end in them, aligned, and are this thread's.
    unsafe {
        let factor = f32::from_bits(load_if(true, params.factors.at(token), 4)[0]);
        while column < params.width {
            let (source, target, mut values) = (address(0, column), address(1, column), [0.0; 8]);
            let words = [load_if(true, source, 16), load_if(is_source_wide, source + 16, 16)];
            for lane in 0..8 {
                let (wide, narrow) = (f32::from_bits(words[lane / 4][lane % 4]), Vector::<Bf16>::widen(words[0], lane));
                values[lane] = if factor == 0.0 { 0.0 } else { factor * if is_source_wide { wide } else { narrow } };
            }
            store_if(!is_target_wide, target, 16, Vector::<Bf16>::round(|lane| values[lane]));
            store_if(is_target_wide, target, 16, f32::pack(&values[..4]));
            store_if(is_target_wide, target + 16, 16, f32::pack(&values[4..]));
            column += THREADS * 8;
        }
    }
}
