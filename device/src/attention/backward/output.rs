//! A warp's finished gradients, from registers to aligned rows of 16 bits.

use crate::abi::attention::backward::{Array, Params, Pass, Side};
use crate::number::Half;
use crate::ptx::bits::select;
use crate::ptx::memory::{Words, store_if};
use crate::ptx::warp;

/// One of dQ, dK and dV, in the order of [`Params::gradients`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Gradient {
    Queries,
    Keys,
    Values,
}

impl Gradient {
    /// The one that a pass which differentiates makes of dS.
    #[inline(always)]
    pub fn of_scores(pass: Pass) -> Self {
        if pass == Pass::Queries { Self::Queries } else { Self::Keys }
    }

    #[inline(always)]
    pub fn side(self) -> Side {
        if self == Self::Queries { Side::Queries } else { Side::Keys }
    }

    #[inline(always)]
    pub fn array(self, params: &Params) -> &Array {
        &params.gradients[self as usize]
    }

    /// What its sums are multiplied by on their way out.
    #[inline(always)]
    pub fn factor(self, params: &Params) -> f32 {
        if self == Self::Values { 1.0 } else { params.scale }
    }

    /// Rounds and stores the strip of `sums` that starts at this token and column.
    ///
    /// # Safety
    /// The whole warp calls it. The gradient is live and aligned, and the rows from token 0 on are this warp's.
    #[inline(always)]
    pub unsafe fn store<T: Half>(self, params: &Params, batch: [u32; 2], (first, left): (i32, u32), sums: &[f32]) {
        let (array, factor, lane) = (self.array(params), self.factor(params), warp::lane_here());
        for half in 0..2 {
            let (token, column) = (first + (lane / 4) as i32 + 8 * half as i32, left + lane % 4 * 8);
            let start = array.matrix.at(batch, token as u32, 0).wrapping_add(u64::from(2 * column));
            for run in 0..sums.len() / 16 {
                let at = 16 * run + 2 * half;
                let word = |j: usize| T::pair(sums[at + 4 * j] * factor, sums[at + 4 * j + 1] * factor);
                let words = transpose_in_quad([word(0), word(1), word(2), word(3)], lane);
                let exists = (token >= 0) & (column + 32 * (run as u32) < array.columns);
                // SAFETY: the row is this warp's, and an aligned row has whole runs of 16 bytes.
                unsafe { store_if(exists, start.wrapping_add(64 * run as u64), 16, words) };
            }
        }
    }
}

/// Gives lane c of each four word c of all four. Each then has 16 adjacent bytes, so a store writes whole sectors.
#[inline(always)]
fn transpose_in_quad(mut words: Words, lane: u32) -> Words {
    for (bit, low) in [(1, 0), (1, 2), (2, 0), (2, 1)] {
        let (is_high, high) = (lane & bit as u32 != 0, low + bit);
        let theirs = warp::from_partner(select(is_high, words[low], words[high]), bit as u32);
        (words[low], words[high]) = (select(is_high, theirs, words[low]), select(is_high, words[high], theirs));
    }
    words
}
