//! Which steps have keys that some of a warp's rows must not see, and which weights dropout takes.

use super::Tile;
use super::weights::Weights;
use super::work::{Step, Work};
use crate::abi::attention::Problem;
use crate::abi::attention::hopper::WARP_ROWS;
use crate::attention::work::Query;
use crate::attention::{adjust, dropout, fragments};
use crate::ptx::warp;

/// The mask of one warp's rows in a tile.
pub struct Mask {
    work: Work,
    first_row: u32,
    /// A step that begins from the first of these keys to the second is wholly in every row's window.
    clear: [i32; 2],
    /// No row sees a key from this one on.
    end: i32,
}

impl Mask {
    #[inline(always)]
    pub fn new<T: Tile>(p: &Problem, work: &Work, first_row: u32) -> Self {
        let (top, bottom) = (work.sees(p, first_row), work.sees(p, first_row + WARP_ROWS - 1));
        let clear = [bottom.start as i32, top.end as i32 - T::SHAPE.keys as i32];
        let end = if work.has_rows(first_row, WARP_ROWS) { bottom.end as i32 } else { i32::MIN };
        Self { work: *work, first_row, clear, end }
    }

    /// Whether the whole step lies after the keys that the warp's rows see. Under a causal mask, the first often does.
    #[inline(always)]
    pub fn hides(&self, step: &Step) -> bool {
        step.first_key >= self.end
    }

    /// Biases and hides one step's scores.
    ///
    /// # Safety
    /// `p` describes live memory, which has this tile.
    #[inline(always)]
    pub unsafe fn apply<T: Tile>(&self, p: &Problem, step: &Step, scores: &mut [f32]) {
        let (work, row) = (&self.work, || self.first_row + warp::lane_here() / 4);
        if T::SHAPE.adjusts {
            let ([head, sequence], row) = (work.batch, row());
            let query = |row| Query { sequence, head, token: work.query(row) };
            // SAFETY: the bias and the mask are live, and have the keys up to the sequence's length. These queries
            // exist.
            unsafe {
                adjust::adjust::<T::Element, true>(p, scores, step.first_key, work.length, [query(row), query(row + 8)])
            };
        }
        if (step.first_key < self.clear[0]) | (step.first_key > self.clear[1]) {
            let row = row();
            fragments::hide(scores, step.first_key, [work.sees(p, row), work.sees(p, row + 8)]);
        }
    }

    /// Zeroes the `weights` of one step that dropout drops. The whole warp calls it.
    #[inline(always)]
    pub fn drop_out<T: Tile>(&self, p: &Problem, step: &Step, weights: &mut Weights) {
        if !T::SHAPE.adjusts || p.dropout.seed == 0 {
            return;
        }
        let (work, count) = (&self.work, T::SHAPE.keys as usize / 2);
        let row = work.token(self.first_row + warp::lane_here() / 4).wrapping_add(work.batch[0] * work.queries);
        dropout::for_each(
            &p.dropout,
            work.salts,
            [row, row.wrapping_add(8)],
            step.first_key as u32,
            count,
            |i, is_kept| {
                let pair = &mut weights[i / 8][i % 8 / 2];
                *pair = if is_kept { *pair } else { *pair & 0xffff_0000 >> (i % 2 * 16) };
            },
        );
    }
}
