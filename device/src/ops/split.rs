//! The pre-pass of `Precision::Split`: each f32 becomes a high and a low half in f16, and a range check says whether
//! that lost too much.
//!
//! Each row of A and column of B (a row, below) is scaled by a power of two, which puts its largest entry in [2¹⁴,
//! 2¹⁵). The halves then hold an entry x to within 2⁻²³·|x| or 2⁻²⁵, whichever is more. So only tiny entries suffer,
//! and they do no harm where every sum is sure to hold enough products of large ones. docs/formats.md has the proof.
//!
//! Complex operands are turned into real ones on the way, which saves a pass over each.

use super::strip::{Parts, ROWS, RUN, Strip, Team};
use crate::abi::ops::{RangeCheck, RangeStats, SplitHalves, SplitOperand};
use crate::number::{F16, Number};
use crate::ptx::memory::{Words, advance, global, load_if, store_if};
use core::array;
use cuda_std::thread;

/// The exponent of a row's largest entry, once it is scaled.
const TOP: i32 = 14;
/// A scaled entry is large from here on.
const LARGE: f32 = 16.0;
/// The products of large entries that make up for a tiny one, times k.
const OUTWEIGHING: u64 = 512;

/// Splits one strip of an operand, and writes its range statistics.
#[inline(always)]
pub unsafe fn split(params: &SplitHalves) {
    let is_second = thread::block_idx_x() >= params.first_ctas;
    let operand = &params.operands[usize::from(is_second)];
    let strip = Strip::new(&operand.strips, thread::block_idx_x() - if is_second { params.first_ctas } else { 0 });
    let ([source, factors, target], team, k) = (strip.starts(), strip.team(), operand.strips.size[1]);
    let (target, pitch) = (advance(target, strip.row, operand.copies * operand.pitch_bytes), operand.pitch_bytes);
    let reports = team.leads() && strip.rows > 0;

    // SAFETY: the source is live, and the target, the factors and the statistics have room for every row. The whole CTA
    // takes each step, and each store is to this thread's own rows.
    unsafe {
        if operand.condition != 0 && global::<u32>(operand.condition).read() == 0 {
            return;
        }
        let (largest, last) = strip.measure::<Parts>(source, true);
        let largest = team.combine::<false, ROWS>(0, largest);
        let exponents = largest.map(|bits| if bits == 0 { 0 } else { (bits >> 23) as i32 - 127 });
        let (is_doubled, factors) = (operand.copies > 1, advance(factors, strip.row, 4 * operand.copies));
        let [w, x, y, z] = exponents.map(|e| two_to(e - TOP).to_bits());
        store_if(reports, factors, 16, if is_doubled { [w, w, x, x] } else { [w, x, y, z] });
        store_if(reports & is_doubled & (strip.rows > 2), factors + 16, 16, [y, y, z, z]);

        // The large entries of each row, and then the tiny ones of all. A row of zeros has no gaps, and one that is
        // out of range, as Inf and NaN are, is nothing but gaps and counts as having a tiny entry.
        let mut counts = [0; ROWS + 1];
        let mut scales = [if params.stores_whole { 1.0 } else { 0.0 }; ROWS];
        for row in 0..ROWS {
            match exponents[row].abs() <= params.reach {
                true => scales[row] = two_to(TOP - exponents[row]),
                false => counts[ROWS] = 1,
            }
            if largest[row] == 0 && team.leads() && params.reach >= 0 {
                counts[row] = k;
            }
        }
        strip.retrace::<Parts>(
            source,
            last,
            #[inline(always)]
            |step, patch| {
                let position = strip.position(step);
                for row in 0..ROWS {
                    let scaled = patch[row].map(|value| value * scales[row]);
                    for i in 0..RUN {
                        counts[row] += u32::from(scaled[i].abs() >= LARGE);
                        counts[ROWS] += u32::from((scaled[i].abs() < params.tiny) & (patch[row][i] != 0.0));
                    }
                    let inside = ((row as u32) < strip.rows) & (position < k.next_multiple_of(32));
                    let to = advance(target, row as u32, operand.copies * pitch);
                    let signed = |copy: usize| -> [f32; RUN] {
                        let mask = |i: usize| operand.signs.mask(i as u32 % 2, copy as u32);
                        array::from_fn(|i| f32::from_bits(scaled[i ^ copy].to_bits() ^ mask(i)))
                    };
                    store_run(inside, to, position, &signed(0), params.stores_whole);
                    if is_doubled {
                        store_run(inside, to + u64::from(pitch), position, &signed(1), params.stores_whole);
                    }
                }
            },
        );
        let counts = team.combine::<true, { ROWS + 1 }>(ROWS as u32, counts);
        if reports {
            let fewest = (0..ROWS).fold(k, |fewest, row| fewest.min(counts[row]));
            stats_of(operand, strip.matrix, strip.row).write(RangeStats { gaps: k - fewest, tiny: counts[ROWS] });
        }
    }
}

/// It means nothing outside the normal range.
#[inline(always)]
fn two_to(exponent: i32) -> f32 {
    f32::from_bits(((exponent + 127) as u32) << 23)
}

/// Stores entries from `position` of a row on. Unless they are `whole`, each 16 have 32 bytes of high halves, then 32 of
/// low halves.
///
/// # Safety
/// If `inside`, `position` is a multiple of 8 within the padded row at `row`, and the run is this thread's alone.
#[inline(always)]
unsafe fn store_run(inside: bool, row: u64, position: u32, values: &[f32; RUN], whole: bool) {
    let (words, offset, gap) = if whole {
        ([f32::pack(&values[..4]), f32::pack(&values[4..])], 4 * position, 16)
    } else {
        let high: Words = <F16>::pack(values);
        let low: [f32; RUN] = array::from_fn(|i| values[i] - <F16>::unpack(high, i).widen());
        ([high, <F16>::pack(&low)], position / 16 * 64 + position % 16 * 2, 32)
    };
    // SAFETY: if `inside`, the row has 64 aligned bytes for these 16 entries, of which this run's are this thread's.
    unsafe {
        store_if(inside, row + u64::from(offset), 16, words[0]);
        store_if(inside, row + u64::from(offset + gap), 16, words[1]);
    }
}

#[inline(always)]
fn stats_of(operand: &SplitOperand, matrix: u32, row: u32) -> *mut RangeStats {
    let index = matrix * operand.strips.size[0].div_ceil(ROWS as u32) + row / ROWS as u32;
    global(advance(operand.stats, index, size_of::<RangeStats>() as u32))
}

/// Sets or clears the fallback flag from both operands' statistics, in one CTA.
#[inline(always)]
pub unsafe fn check_range(params: &RangeCheck) {
    const BATCH: u32 = 2;
    let (mut worst, mut first) = ([0; 4], thread::thread_idx_x());
    while first < params.counts[0].max(params.counts[1]) {
        for index in (0..BATCH).map(|i| first + i * thread::block_dim_x()) {
            for operand in 0..2 {
                let address = advance(params.stats[operand], index, size_of::<RangeStats>() as u32);
                // SAFETY: the operand has that many.
                let words = unsafe { load_if(index < params.counts[operand], address, size_of::<RangeStats>()) };
                for i in 0..2 {
                    worst[2 * operand + i] = words[i].max(worst[2 * operand + i]);
                }
            }
        }
        first += BATCH * thread::block_dim_x();
    }
    // SAFETY: the whole CTA is here.
    let [a_gaps, a_tiny, b_gaps, b_tiny] = unsafe { Team::cta().combine::<false, 4>(0, worst) };
    // Any row and any column both have large entries in at least this many places.
    let overlap = params.k.saturating_sub(a_gaps + b_gaps);
    let falls_back = u64::from(overlap) * u64::from(params.k) < OUTWEIGHING * u64::from(a_tiny + b_tiny);
    if thread::thread_idx_x() == 0 {
        // SAFETY: these words are this thread's alone.
        unsafe {
            global::<u32>(params.fallback_flag).write(falls_back.into());
            if params.tally != 0 {
                let count = global::<u32>(params.tally).add(falls_back.into());
                count.write(count.read().wrapping_add(1));
            }
        }
    }
}
