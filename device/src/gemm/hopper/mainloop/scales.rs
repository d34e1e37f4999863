//! Scales that vary along k. They travel through the ring with their stage.
//!
//! A stage has one for each row of a, and then those of b: one for each column, or if they come in blocks, two.
//! Rows r and r + 8, which one thread holds, lie together. They are gathered one by one, so any strides will do.

use super::Config;
use crate::abi::gemm::SCALE_BLOCK;
use crate::abi::hopper::Params;
use crate::gemm::hopper::stage::{Full, Stage};
use crate::ptx::{async_copy, float, memory, warp};
use crate::tile::Empty;

/// Whether there are any.
#[inline(always)]
pub fn vary_along_k<C: Config>(p: &Params) -> bool {
    C::SHAPE.takes_block_scales() && p.shared.stage_scale_bytes != 0
}

/// Where the scales of a stage lie.
#[inline(always)]
fn of_stage(p: &Params, stage: u32) -> u32 {
    memory::dynamic_shared() + p.shared.scales + stage * p.shared.stage_scale_bytes
}

/// Starts to copy the scales of `k_block` for the tile whose corner is `corner`, and has the stage's barrier wait for them.
///
/// # Safety
/// As for the kernel. The whole warp calls it, holding the stage.
#[inline(always)]
pub unsafe fn fetch<C: Config>(p: &Params, stage: &Empty<Stage<C>>, batch: [u32; 2], corner: [u32; 2], k_block: u32) {
    const { assert!(!C::SHAPE.takes_block_scales() || C::SHAPE.width.is_power_of_two(), "tiles straddle blocks") };
    let lane = warp::lane_here();
    // Unrolled, as the stage is not full before these have been issued and have landed.
    let copy = |which: usize, count: u32, spacing: u32| {
        let scale = &p.gemm.scales[which];
        let place = if which == 0 { lane & 16 | lane << 1 & 14 | lane >> 3 & 1 } else { C::SHAPE.rows + lane };
        let (first, to) = (scale.matrix.at(batch, 0, k_block), of_stage(p, stage.index()) + 4 * place);
        // Hidden, or each row's offset would be held throughout a tile, in more registers than a producer has.
        let own = float::hidden(corner[which]) + lane * spacing;
        if scale.is_given() && lane < count {
            for index in (0..count.div_ceil(32)).map(|turn| 32 * turn) {
                let row = ((own + index * spacing) >> scale.shift).min(scale.last);
                let from = first.wrapping_add(u64::from(row).wrapping_mul(scale.matrix.row_stride as u64));
                // SAFETY: the scale exists, and the place is the stage's.
                unsafe { async_copy::start_word(to + 4 * index, from) };
            }
        }
    };
    copy(0, C::SHAPE.rows, 1);
    match C::SHAPE.can_scale_columns() && p.scales_by_column != 0 {
        true => copy(1, C::SHAPE.width, 1),
        false => copy(1, 2, SCALE_BLOCK),
    }
    // SAFETY: the barrier counts on an arrival from each lane.
    unsafe { stage.barrier().arrive_after_copies() };
}

/// One k-block's scales, for a thread's sums.
#[derive(Clone, Copy)]
pub struct StageScales {
    rows: [f32; 2],
    blocks: [f32; 2],
    /// The address of the scale of this thread's first column.
    columns: u32,
}

impl StageScales {
    pub const ONES: Self = Self { rows: [1.0; 2], blocks: [1.0; 2], columns: 0 };

    /// For the warp whose rows start at `row` of the tile. A scale that is absent is 1.
    ///
    /// # Safety
    /// The stage is full.
    #[inline(always)]
    pub unsafe fn load<C: Config, const BY_COLUMN: bool>(p: &Params, stage: &Full<C>, row: u32, lane: u32) -> Self {
        let (of_a, of_b) = (of_stage(p, stage.index()), of_stage(p, stage.index()) + 4 * C::SHAPE.rows);
        let mut scales = Self { columns: of_b + lane % 4 * 8, ..Self::ONES };
        if !C::SHAPE.takes_block_scales() {
            return scales;
        }
        // SAFETY: the stage is full, and only a scale that is given is read.
        let load = |which: usize, at| unsafe { memory::load_shared_pair_or_ones(p.gemm.scales[which].is_given(), at) };
        scales.rows = load(0, of_a + 4 * row + lane / 4 * 8);
        if !BY_COLUMN {
            scales.blocks = load(1, of_b);
        }
        scales
    }

    /// The factors of this thread's four sums in the 8 columns from `col`.
    ///
    /// # Safety
    /// If `BY_COLUMN`, the stage has not been released.
    #[inline(always)]
    pub unsafe fn of<const BY_COLUMN: bool>(&self, col: u32) -> [f32; 4] {
        let [left, right] = match BY_COLUMN {
            // SAFETY: the stage is still ours, and has a scale for each column.
            true => unsafe { memory::load_shared_pair_or_ones(true, self.columns + 4 * col) },
            false => [self.blocks[(col / SCALE_BLOCK) as usize]; 2],
        };
        let [upper, lower] = self.rows;
        [upper * left, upper * right, lower * left, lower * right]
    }
}
