//! Reads the granularity of a quantisation from its scales, and shares the work among CTAs.

use super::nest::{Axis, Nest};
use super::strips::{Seating, layout, runs_across};
use super::{Region, launch};
use crate::call::Call;
use crate::{Error, F8E4M3, F8E5M2, Result};
use ferrogemm_kernels::abi::DType;
use ferrogemm_kernels::abi::ops::{MAX_STEPS, PATCH, Phase, QUANTIZE, Quantize};
use std::array;

/// The side of a block that shares a scale.
const BLOCK: usize = 128;
/// CTAs that share a scale each take this many patches a thread, so that fewer contend for its maximum.
const SHARING_STEPS: u32 = 4;
/// Several rows of more than this would not stay in the caches until their CTA came back.
const LONG_ROW: usize = 4096;

const FROM: usize = 0;
const SCALES: usize = 1;
const MAXIMA: usize = 2;
const TO: usize = 3;

/// An axis of the source.
#[derive(Clone, Copy)]
struct Side {
    /// The strides of the scales and the maxima are from one scale to the next, and zero if there is only one.
    axis: Axis<4>,
    /// How many elements share a scale.
    span: usize,
}

impl Side {
    const UNIT: Self = Self { axis: Axis { size: 1, stride_bytes: [0; 4] }, span: 1 };

    fn has_blocks(&self) -> bool {
        self.span > 1 && self.span < self.axis.size
    }

    /// A long row with one scale, as the rows of one patch. A CTA then has it alone, and keeps more in registers.
    fn folded(&self) -> Option<[Self; 2]> {
        let Axis { size, stride_bytes } = self.axis;
        let (part, is_whole) = (size / PATCH[0], size.is_multiple_of(PATCH[0] * PATCH[1]));
        let across = Axis { size: PATCH[0], stride_bytes: stride_bytes.map(|stride| stride.wrapping_mul(part as i64)) };
        let sides = [across, Axis { size: part, stride_bytes }].map(|axis| Self { axis, span: axis.size });
        let is_contiguous = stride_bytes[TO] == 1 && (1..=8).contains(&stride_bytes[FROM]);
        (self.span == size && size > LONG_ROW && is_whole && is_contiguous).then_some(sides)
    }
}

/// A quantisation whose sizes agree.
pub(super) struct Quantization<'a> {
    from: Region<'a>,
    to: Region<'a>,
    scales: Region<'a>,
}

impl<'a> Quantization<'a> {
    pub fn new(from: Region<'a>, to: Region<'a>, scales: Region<'a>) -> Result<Self> {
        let (sizes, own) = (from.sizes, scales.sizes);
        if to.sizes != sizes {
            return Err(Error::invalid(
                "to",
                format!("has the sizes {:?}; it needs those of `from`, {sizes:?}", to.sizes),
            ));
        }
        if sizes.iter().rev().take(2).any(|&size| size > i32::MAX as usize) {
            return Err(Error::invalid(
                "from",
                format!("has the sizes {sizes:?}; the last two may be at most 2^31 - 1"),
            ));
        }
        let suits = |(from_last, (&count, &size)): (usize, (&usize, &usize))| {
            count == 1 || count == size || (from_last < 2 && count == size.div_ceil(BLOCK))
        };
        if own.len() > sizes.len() || !own.iter().rev().zip(sizes.iter().rev()).enumerate().all(suits) {
            let rule = format!("each must be 1 or that of `from`, {sizes:?}, or for the last two that over {BLOCK}");
            return Err(Error::invalid(
                "scales",
                format!("has the sizes {own:?}; counted from the last, {rule}, rounded up"),
            ));
        }
        Ok(Self { from, to, scales })
    }

    /// An axis, counted from the last. The maxima are packed.
    fn side(&self, from_last: usize) -> Side {
        let Some(axis) = self.from.sizes.len().checked_sub(from_last + 1) else { return Side::UNIT };
        let (size, own) = (self.from.sizes[axis], self.scales.sizes.len().checked_sub(from_last + 1));
        let mut stride_bytes = [self.from.stride_bytes(axis), 0, 0, self.to.stride_bytes(axis)];
        let Some(own) = own.filter(|&own| self.scales.sizes[own] > 1) else {
            return Side { axis: Axis { size, stride_bytes }, span: size };
        };
        stride_bytes[SCALES] = self.scales.stride_bytes(own);
        stride_bytes[MAXIMA] = 4 * self.scales.sizes[own + 1..].iter().product::<usize>() as i64;
        Side { axis: Axis { size, stride_bytes }, span: if self.scales.sizes[own] == size { 1 } else { BLOCK } }
    }

    /// The matrices, the axis across their rows, and the one along them: an axis that shares scales, if there is one.
    fn arrange(&self) -> (Nest<4>, Side, Side) {
        let [rows, cols] = [self.side(1), self.side(0)];
        let turns = match (rows.span > 1, cols.span > 1) {
            (true, true) => runs_across([rows, cols].map(|side| side.axis.stride_bytes[FROM])),
            (false, false) => rows.axis.size < cols.axis.size,
            (shares_down, _) => shares_down,
        };
        let (across, along) = if turns { (cols, rows) } else { (rows, cols) };
        let starts = [self.from.address, self.scales.address, 0, self.to.address];
        let batch = (2..self.from.sizes.len()).map(|from_last| self.side(from_last).axis);
        // Small matrices fill their strips better if the batch continues their rows.
        let all = Nest::new(starts, batch.clone().chain([across.axis]));
        if across.has_blocks() || all.inner().size > i32::MAX as usize {
            return (Nest::new(starts, batch), across, along);
        }
        let axis = all.inner();
        if let Some([across, along]) = along.folded().filter(|_| axis.size == 1 || axis.stride_bytes[SCALES] != 0) {
            return (all, across, along);
        }
        let span = if axis.stride_bytes[SCALES] == 0 { axis.size } else { 1 };
        (all.without(&[0]), Side { axis, span }, along)
    }

    pub fn run(&self, call: &mut Call) -> Result<()> {
        if self.from.is_empty() {
            return Ok(());
        }
        let (mut matrices, across, along) = self.arrange();
        let strides = |array: usize| [across, along].map(|side| side.axis.stride_bytes[array]);
        let (size, bytes) = ([across, along].map(|side| side.axis.size as u32), self.from.dtype.bytes());

        // Where rows lie side by side, a warp takes 32 or 128 of them, so as to use whole sectors on both sides.
        let adjacent = match [FROM, TO].map(|array| runs_across(strides(array))) {
            [false, false] => 1,
            [true, true] => 32,
            _ => 8,
        };
        let mut segment_length = along.span as u32;
        let mut seating = Seating::new(segment_length, adjacent);
        if across.has_blocks() || (across.span > 1 && across.span <= BLOCK && along.has_blocks()) {
            seating = seating.with_rows(BLOCK as u32);
        }
        let strips = seating.counts(size, segment_length)[0] as usize * matrices.steps();
        let mut shared =
            across.span > seating.rows() as usize || matrices.axes().iter().any(|axis| axis.stride_bytes[SCALES] == 0);
        // Long rows that lie side by side, or are few, would make too few CTAs for the GPU.
        let is_long = !along.has_blocks() && segment_length > 8 * seating.reach();
        shared |= is_long && (adjacent > 1 || 2 * strips < call.limits().multiprocessors as usize);
        if shared && !along.has_blocks() {
            segment_length = segment_length.min(SHARING_STEPS * seating.reach());
        }

        let ctas: u64 = seating.counts(size, segment_length).map(u64::from).iter().product();
        if ctas > MAX_STEPS.into() {
            return Err(Error::invalid("from", format!("has the sizes {:?}; quantise it in parts", self.from.sizes)));
        }
        if shared {
            let bytes = 4 * self.scales.sizes.iter().product::<usize>();
            let maxima = call.scratch(bytes)?;
            call.zero(maxima, bytes)?;
            matrices.starts[MAXIMA] = matrices.starts[MAXIMA].wrapping_add(maxima);
        }
        let limit = match self.to.dtype {
            DType::E4M3 => F8E4M3::MAX.to_f32(),
            DType::E5M2 => F8E5M2::MAX.to_f32(),
            DType::I8 => i8::MAX.into(),
            DType::F16
            | DType::BF16
            | DType::F32
            | DType::F64
            | DType::Bool
            | DType::U8
            | DType::I16
            | DType::U16
            | DType::I32
            | DType::U32
            | DType::I64
            | DType::C32
            | DType::C64
            | DType::U64 => unreachable!("only those three are `Quantized`"),
        };
        let phases: &[Phase] = if shared { &[Phase::Measure, Phase::Convert] } else { &[Phase::Both] };
        phases.iter().try_for_each(|&phase| {
            matrices.for_each_piece((u64::from(MAX_STEPS) / ctas) as usize, &mut |piece| {
                let params = Quantize {
                    strips: seating.strips(&piece, layout(&piece, FROM, strides(FROM), bytes), size, segment_length),
                    target: layout(&piece, TO, strides(TO), 1),
                    to: self.to.dtype,
                    limit: [limit, 1.0 / limit],
                    scale_strides: array::from_fn(|i| strides(SCALES + i)),
                    rows_share: across.span > 1,
                    phase,
                };
                launch(call, &QUANTIZE[self.from.dtype as usize], params.strips.ctas(), &params)
            })
        })
    }
}
