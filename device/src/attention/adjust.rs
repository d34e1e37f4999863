//! Soft-capping, and masks and biases in memory, applied to scores in registers.

use crate::abi::attention::Problem;
use crate::abi::{Matrix, by_dtype};
use crate::attention::fragments::{column_of, first_column, row_of};
use crate::attention::softmax::{biased, exact_tanh};
use crate::attention::work::Query;
use crate::number::Number;
use crate::ptx::float::{hidden_stride, tanh};
use crate::ptx::memory::{Words, load_if, prefetch_l1_if};
use crate::ptx::warp;
use crate::tile::global::step;

/// Applies the cap, the early scale, the bias and the mask, if [`Problem::adjusts_scores`]. It comes before `hide`,
/// which must cover the keys before 0 and from `end` on. The next step will go `BACKWARDS` through the keys, or else
/// forwards.
///
/// # Safety
/// `p` describes live memory, which has these queries, and keys up to `end`.
#[inline(always)]
pub unsafe fn adjust<T: Number<Sum = f32>, const BACKWARDS: bool>(
    p: &Problem,
    scores: &mut [f32],
    first_key: i32,
    end: u32,
    queries: [Query; 2],
) {
    if p.softcap != 0.0 {
        for i in 0..scores.len() {
            scores[i] = if T::BYTES == 4 { exact_tanh(scores[i] * p.softcap) } else { tanh(scores[i] * p.softcap) };
        }
    }
    if (p.scale.early == 1.0) & (p.bias.address | p.mask.address == 0) {
        return;
    }
    for i in 0..scores.len() {
        scores[i] *= p.scale.early;
    }
    let keys = 2 * scores.len() as i32;
    let patch = Patch { queries, first_key, end, ahead: if BACKWARDS { -keys } else { 2 * keys - 8 } };
    // SAFETY: a bias or a mask that has an address is live for these queries up to `end`, and each arm has its element
    // size.
    unsafe {
        match (p.bias.address, if T::BYTES == 4 { T::DTYPE } else { p.bias_dtype }) {
            (0, _) => {}
            (_, dtype) => by_dtype!(dtype, {
                F32 => patch.apply(&p.bias, 4, scores, |score, words, e| biased(score, f32::unpack(words, e))),
            } else F16 | BF16 => {
                patch.apply(&p.bias, 2, scores, |score, words, e| biased(score, T::unpack(words, e).widen()))
            }, never F64 | I8 | U8 | I16 | U16 | I32 | U32 | I64 | U64 | Bool | E4M3 | E5M2),
        }
        if p.mask.address != 0 {
            let hide =
                |score, words: Words, e: usize| if words[0] & 0xff << (8 * e) == 0 { f32::NEG_INFINITY } else { score };
            patch.apply(&p.mask, 1, scores, hide);
        }
    }
}

/// The part of a mask or a bias that lies over a lane's scores.
struct Patch {
    queries: [Query; 2],
    first_key: i32,
    end: u32,
    /// How far from the lane's first key to one of the next step's.
    ahead: i32,
}

impl Patch {
    /// Replaces each score by what `change` makes of it and of element `e` of some words loaded from `matrix`, whose
    /// elements have `bytes` each.
    ///
    /// # Safety
    /// The whole warp calls it. `matrix` is live, and has these queries and the keys before `end`.
    #[inline(always)]
    unsafe fn apply(
        &self,
        matrix: &Matrix,
        bytes: usize,
        scores: &mut [f32],
        change: impl Fn(f32, Words, usize) -> f32,
    ) {
        let (first, keys) = (self.first_key.wrapping_add_unsigned(first_column()), 2 * scores.len() as u32);
        let stride = hidden_stride(matrix.col_stride);
        let row = |i: usize| self.queries[i].at(matrix, 0).wrapping_add_signed(i64::from(first).wrapping_mul(stride));
        // As an unsigned number, a key before 0 is past the end.
        let (mut rows, first) = ([row(0), row(1)], first as u32);
        let is_whole = (self.first_key >= 0) & ((self.first_key as u32).wrapping_add(keys) <= self.end);
        let in_pairs = is_whole & (stride == bytes as i64) & (rows[0] | rows[1]).is_multiple_of(2 * bytes as u64);
        // SAFETY: only the elements of keys from 0 to before `end` are read.
        unsafe {
            if warp::ballot(!in_pairs) == 0 {
                for i in (0..scores.len() / 2).map(|pair| 2 * pair) {
                    let words = load_if(true, rows[row_of(i)] + u64::from(column_of(i)) * bytes as u64, 2 * bytes);
                    (scores[i], scores[i + 1]) = (change(scores[i], words, 0), change(scores[i + 1], words, 1));
                }
                // The next step waits for these at once, so they had better be near.
                let exists = first.wrapping_add_signed(self.ahead) < self.end;
                for row in rows {
                    prefetch_l1_if(exists, row.wrapping_add_signed(i64::from(self.ahead) * bytes as i64));
                }
                return;
            }
            // The branch parts the halves: with all these loads in flight at once, registers would run out.
            for half in 0..2 {
                let half = half * scores.len() / 2..(half + 1) * scores.len() / 2;
                if self.first_key + (column_of(half.start) as i32) < self.end as i32 {
                    for i in half {
                        let present = first.wrapping_add(column_of(i)) < self.end;
                        scores[i] = change(scores[i], load_if(present, rows[row_of(i)], bytes), 0);
                        rows[row_of(i)] = step(rows[row_of(i)], if i % 2 == 0 { 1 } else { 7 }, stride);
                    }
                }
            }
        }
    }
}
