//! What the busiest CTA loads of one operand for each k-block. A row, here, runs along the operand's contiguous axis.

use super::{Tensor, one_if};
use crate::costs::Costs;

pub(super) struct Load {
    /// What the rows take to land in shared memory.
    pub landing: f64,
    /// What the CTA's own TMA takes to ask for its share.
    pub issuing: f64,
    pub boxes: f64,
    pub misalignment: usize,
    /// Whether it reads a lone 128 bytes of each row, which memory likes least.
    pub narrow: bool,
    /// Whether the rows are shorter than that. All CTAs then ask L2 for the same few, again and again.
    pub short: bool,
}

/// 0 for rows that start on multiples of 128 bytes, 1 for 32 and 2 for less. Tiles start `side` elements apart in them.
pub(super) fn misalignment(matrix: &Tensor, side: Option<u32>) -> usize {
    let between_tiles = side.filter(|&side| matrix.length > side).map_or(0, |side| i64::from(matrix.bytes * side));
    let starts = matrix.pitch | between_tiles;
    usize::from(starts % 128 != 0) + usize::from(starts % 32 != 0)
}

impl Load {
    /// For a tile that has `side` of m or n, and is `multicast` to so many CTAs. If it `trims`, what lies past the
    /// operand's edge is not loaded.
    pub fn new(costs: &Costs, operand: &Tensor, side: u32, multicast: u32, trims: bool) -> Self {
        let (costs, mn_major) = (&costs.hopper_mainloop, operand.transposed);
        let (real, all) = match mn_major {
            true => {
                let (boxes, depth) = (operand.boxes(side.min(operand.length)), operand.box_length());
                (boxes * operand.count.min(depth), depth * if trims { boxes } else { operand.boxes(side) })
            }
            false => (side.min(operand.count), if trims { side.min(operand.count) } else { side }),
        };
        let misalignment = misalignment(operand, mn_major.then_some(side));
        let request = [costs.request_aligned_128, costs.request_aligned_32, costs.request_aligned_16][misalignment];
        let issuing = (f64::from(real) * request + f64::from(all - real) * costs.zero_fill) / f64::from(multicast);
        let narrow = mn_major && side <= operand.box_length();
        let slower = 1.0 + costs.landing_multicast * one_if(multicast > 1);
        let landing = match (mn_major, narrow) {
            (false, _) => costs.landing_k_major,
            (true, true) => costs.landing_mn_major_narrow * slower,
            (true, false) => costs.landing_mn_major_wide * slower,
        };
        Self {
            landing: f64::from(real) * landing,
            issuing,
            boxes: operand.boxes(side).into(),
            misalignment,
            narrow,
            short: mn_major && operand.length < operand.box_length(),
        }
    }
}
