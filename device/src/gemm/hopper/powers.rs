//! The exponentials of a language model's logits, as a task of a [parked](super::parked) product.
//!
//! [`ops::layer::powers`](crate::ops::layer::powers) says what they are for, and finishes the loss.

use super::parked::{Spot, Task};
use crate::abi::hopper::VectorRows;
use crate::abi::ops::{SEGMENT, SUMMARY_BYTES};
use crate::number::Bf16;
use crate::ops::layer::loss::{finite, power};
use crate::ops::layer::{Access, Vector};
use crate::ptx::memory::{Words, advance, load_if, store_if};
use crate::ptx::warp;

/// Its source is each row's label. Its targets are the powers, unless their address is 0; each segment's summary; and
/// for each row the vector of logits that holds its label's.
pub struct Powers;

/// Those that share a row in a step, and so a segment. Each has a vector in either half of it.
const LANES: u32 = SEGMENT / 16;
const HALF: u32 = SEGMENT / 2;
/// A segment needs no offset if its sum is below this, and above its reciprocal. That leaves room for a whole row's
/// sum and for the weights that multiply it, and what underflows is too small to count.
const MOST_SUM: f32 = (1u64 << 60) as f32;

pub struct Results {
    powers: [Words; 2],
    offset: f32,
    sum: f32,
    /// The vector of logits that holds the label's, and whether this lane has it.
    chosen: (Words, bool),
}

impl Task for Powers {
    const B_IS_K_MAJOR: bool = true;
    const TAKES_PAIRS: bool = true;
    type Results = Results;

    #[inline(always)]
    unsafe fn load([labels, _]: &[VectorRows; 2], spot: &Spot) -> [Words; 2] {
        // SAFETY: the row has a label, of at least four bytes. One that has more bits is found to be bad later.
        [unsafe { load_if(spot.exists, spot.row_of(labels), 4) }, [0; 4]]
    }

    #[inline(always)]
    unsafe fn compute(logits: [Words; 2], [[label, ..], _]: [Words; 2], spot: &Spot) -> Results {
        let (exist, mut offset) = ([spot.exists, spot.exists & (spot.room > HALF)], 0.0);
        // A step must end within a k-block, and most need no maximum. So it is sought only if the sum asks for it.
        let (mut powers, mut sum) = raise(logits, exist, 0.0);
        #[allow(clippy::manual_range_contains, reason = "`contains` would branch")]
        let is_in_range = (sum >= 1.0 / MOST_SUM) & (sum <= MOST_SUM);
        if warp::ballot(spot.exists & !is_in_range) != 0 {
            let mut max = f32::NEG_INFINITY;
            for index in 0..16 {
                let logit = Vector::<Bf16>::widen(logits[index / 8], index % 8);
                max = if exist[index / 8] { max.max(logit) } else { max };
            }
            let max = warp::combine(max, LANES, f32::max);
            offset = if is_in_range { 0.0 } else { max };
            (powers, sum) = raise(logits, exist, finite(offset));
        }
        let place = label.wrapping_sub(spot.col);
        let chosen = [0, 1, 2, 3].map(|word| if place < HALF { logits[0][word] } else { logits[1][word] });
        Results { powers, offset, sum, chosen: (chosen, place & !HALF < 8) }
    }

    #[inline(always)]
    unsafe fn store([powers, summaries, chosen]: &[VectorRows; 3], spot: &Spot, results: Results) {
        let (wanted, start) = (spot.exists & (powers.address != 0), spot.of(powers));
        let summary = advance(spot.row_of(summaries), spot.col / SEGMENT, SUMMARY_BYTES);
        let words = [results.offset.to_bits(), results.sum.to_bits(), 0, 0];
        // SAFETY: one lane of one step has each vector, each segment's start and each row's label.
        unsafe {
            store_if(wanted, start, 16, results.powers[0]);
            store_if(wanted & (spot.room > HALF), start + 2 * u64::from(HALF), 16, results.powers[1]);
            store_if(spot.exists & spot.col.is_multiple_of(SEGMENT), summary, SUMMARY_BYTES as usize, words);
            store_if(spot.exists & results.chosen.1, spot.row_of(chosen), 16, results.chosen.0);
        }
    }
}

/// The rounded powers, and the sum of all that exist in the segment.
#[inline(always)]
fn raise(logits: [Words; 2], exist: [bool; 2], offset: f32) -> ([Words; 2], f32) {
    let (mut powers, mut sums) = (logits, [0.0; 2]);
    for half in 0..2 {
        let mut values = [0.0; 8];
        for lane in 0..8 {
            values[lane] = power(Vector::<Bf16>::widen(logits[half], lane), offset);
        }
        let sum = |first: usize| (values[first] + values[first + 1]) + (values[first + 2] + values[first + 3]);
        sums[half] = if exist[half] { sum(0) + sum(4) } else { 0.0 };
        powers[half] = Vector::<Bf16>::round(|lane| values[lane]);
    }
    (powers, warp::combine(sums[0] + sums[1], LANES, |a, b| a + b))
}
