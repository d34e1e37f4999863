//! Launches the pre-pass of `Precision::Split`.

use super::launch;
use super::nest::{Axis, Nest};
use super::strips::{Seating, layout, runs_across};
use crate::Result;
use crate::call::Call;
use ferrogemm_kernels::abi::ops::{CHECK_RANGE, PATCH, RangeCheck, SPLIT_HALVES, SplitHalves, SplitOperand, Vectors};
use ferrogemm_kernels::abi::{Matrix, Signs};

/// With exponents no further from zero than this in all, no product of a sum and its factors leaves the normal range.
const REACH: f64 = 46.0;

/// An f32 operand with a column for each k, and where its halves, factors and range statistics go.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Splitting {
    pub from: Matrix,
    pub factors: Matrix,
    pub to: Matrix,
    pub stats: u64,
    pub batches: [u32; 2],
    /// Its rows, and k.
    pub size: [u32; 2],
    /// Whether `from` holds complex numbers, with half of their stride along k. k counts their parts.
    pub is_complex: bool,
    /// If each row becomes two, as in the B of a complex product.
    pub signs: Option<Signs>,
}

impl Splitting {
    /// How many range statistics an operand has.
    pub fn stats_count(batches: [u32; 2], rows: u32) -> u64 {
        u64::from(batches[0]) * u64::from(batches[1]) * u64::from(rows.div_ceil(PATCH[0] as u32))
    }

    /// How the threads of a CTA lie. Where rows are side by side in memory, a warp reads two sectors of them if that
    /// leaves about two CTAs for each SM, and otherwise one.
    fn seating(&self, multiprocessors: u32) -> Seating {
        let is_plenty = Self::stats_count(self.batches, self.size[0]) >= 7 * u64::from(multiprocessors);
        let adjacent = match runs_across([self.from.row_stride, self.from.col_stride]) {
            true if is_plenty => 4,
            true => 2,
            false => 1,
        };
        let adjacent = if self.is_complex { (adjacent / 2).max(1) } else { adjacent };
        Seating::new(self.size[1], adjacent)
    }

    fn operand(&self, multiprocessors: u32, condition: u64) -> SplitOperand {
        let arrays = [self.from, self.factors, self.to];
        let axis = |axis: usize| Axis {
            size: self.batches[axis] as usize,
            stride_bytes: arrays.map(|matrix| matrix.batch_strides[axis]),
        };
        let matrices = Nest::new(arrays.map(|matrix| matrix.address), [axis(0), axis(1)]);
        let mut source = layout(&matrices, 0, [self.from.row_stride, self.from.col_stride], size_of::<f32>());
        if self.is_complex && source.vectors != Vectors::Along {
            let is_across = self.from.row_stride == 8 && self.from.col_stride % 8 == 0 && matrices.is_aligned(0, 16);
            source.vectors = if is_across { Vectors::PairsAcross } else { Vectors::Pairs };
        }
        SplitOperand {
            strips: self.seating(multiprocessors).strips(&matrices, source, self.size, self.size[1]),
            pitch_bytes: self.to.row_stride as u32,
            stats: self.stats,
            condition,
            copies: 1 + u32::from(self.signs.is_some()),
            signs: self.signs.unwrap_or_default(),
        }
    }
}

/// Splits those of a product's `operands` that are `fresh`, the others being split already. Then sets the `u32` at
/// `fallback_flag` unless the product of the halves, times `alpha`, is as exact as one in f32.
pub(crate) fn split_halves(
    call: &mut Call,
    operands: [Splitting; 2],
    fresh: [bool; 2],
    alpha: f64,
    fallback_flag: u64,
) -> Result<()> {
    let (k, tally) = (operands[0].size[1], call.panel_counts()?);
    // The fallback of a complex product overwrites the halves. The flag still says whether that of the last panel ran.
    let conditions =
        [0, 1].map(|which| if fresh[which] { Some(0) } else { operands[which].is_complex.then_some(fallback_flag) });
    let reach = if alpha.is_finite() { (REACH - alpha.abs().log2().abs()).floor() as i32 } else { -1 };
    rewrite(call, operands, conditions, reach, false)?;
    let counts = operands.map(|operand| Splitting::stats_count(operand.batches, operand.size[0]) as u32);
    launch(
        call,
        &CHECK_RANGE,
        1,
        &RangeCheck { stats: operands.map(|operand| operand.stats), counts, k, fallback_flag, tally },
    )
}

/// If the `u32` at `fallback_flag` is set, overwrites the halves of complex `operands` with whole real numbers.
pub(crate) fn unsplit(call: &mut Call, operands: [Splitting; 2], fallback_flag: u64) -> Result<()> {
    rewrite(call, operands, [Some(fallback_flag); 2], -1, true)
}

/// Launches the kernel that splits, for the operands that have a condition: see [`SplitOperand::condition`].
fn rewrite(
    call: &mut Call,
    operands: [Splitting; 2],
    conditions: [Option<u64>; 2],
    reach: i32,
    stores_whole: bool,
) -> Result<()> {
    let mut work = [0, 1].map(|which| {
        let operand = operands[which].operand(call.limits().multiprocessors, conditions[which].unwrap_or(0));
        (operand, conditions[which].map_or(0, |_| operand.strips.ctas()))
    });
    // CTAs with more rows take longer, so they start first.
    work.sort_by_key(|(operand, _)| (operand.condition, operand.strips.along_bits));
    let (operands, tiny) = (work.map(|(operand, _)| operand), 4.0 / operands[0].size[1] as f32);
    let params = SplitHalves { operands, first_ctas: work[0].1, reach, tiny, stores_whole };
    if conditions == [None; 2] { Ok(()) } else { launch(call, &SPLIT_HALVES, work[0].1 + work[1].1, &params) }
}

/// Loads the kernels of [`split_halves`].
pub(crate) fn load_split(call: &mut Call) -> Result<()> {
    [&SPLIT_HALVES.entry, &CHECK_RANGE.entry].into_iter().try_for_each(|kernel| call.load(kernel))
}
