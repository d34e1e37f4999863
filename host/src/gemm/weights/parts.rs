//! Quantised weights as a checkpoint describes them, and the choice of a format that holds them exactly.

use super::Code;
use crate::view::Operand;
use crate::{Error, Float, Result, View};
use ferrogemm_kernels::abi::weights::{Array, BLOCK, FORMATS, Format, Packing, STRIP, Scaling};
use ferrogemm_kernels::abi::{DType, Matrix};
use std::fmt;

/// The largest side, and the most records. Kernels count both in 31 bits, with room to overshoot.
const MOST: usize = 1 << 30;
/// Every group is a multiple of this.
const LEAST_GROUP: usize = 16;

/// The arrays of weights that are already quantised, from which [`Weights::new`](super::Weights::new) packs them.
///
/// | Codes | A weight is |
/// |---|---|
/// | integers | `(code − 2^(bits − 1))·scale` |
/// | integers with [`zeros`](Self::zeros) | `(code − zero)·scale` |
/// | floating-point | `value·scale` |
/// | any with [`offsets`](Self::offsets) | `code·scale + offset`, or `value·scale + offset` |
///
/// Every view has the rank of the codes, and any strides. Scales and offsets hold f16, bf16 or f32.
///
/// ```no_run
/// use ferrogemm::{Code, View, WeightParts, Weights, f16};
///
/// # fn run(stream: &ferrogemm::Stream, codes: View<u8>, scales: View<f16>, zeros: View<u8>) -> ferrogemm::Result<()> {
/// // An AWQ layer: codes of [n, k], and scales and zero points of [n, k/128].
/// let weights = Weights::new(stream, &WeightParts::new(Code::Int4, codes, scales, 128).zeros(zeros))?;
/// # Ok(()) }
/// ```
#[derive(Clone, Copy)]
#[must_use = "`Weights::new` makes weights of it"]
pub struct WeightParts<'a> {
    pub(super) code: Code,
    pub(super) codes: Operand<'a>,
    pub(super) scales: Operand<'a>,
    /// The type whose formats hold the scales exactly.
    pub(super) scale_type: DType,
    pub(super) group: usize,
    pub(super) zeros: Option<Operand<'a>>,
    pub(super) offsets: Option<Operand<'a>>,
    pub(super) sub_scales: Option<Operand<'a>>,
    pub(super) sub_offsets: Option<Operand<'a>>,
    /// It is `group` unless there are sub-scales.
    pub(super) sub_group: usize,
    pub(super) order: Option<&'a [u32]>,
}

impl<'a> WeightParts<'a> {
    /// `codes` is `[n, k]` or `[experts, n, k]`, with one code in each byte. Each `group` of k in a row has one of the
    /// `scales`. A group is a multiple of 16, or at least k, and a row's last may be shorter.
    pub fn new<S: Float>(code: Code, codes: View<'a, u8>, scales: View<'a, S>, group: usize) -> Self {
        Self {
            code,
            codes: codes.operand(),
            scales: scales.operand(),
            scale_type: S::DTYPE,
            group,
            zeros: None,
            offsets: None,
            sub_scales: None,
            sub_offsets: None,
            sub_group: group,
            order: None,
        }
    }

    /// Gives each group of integer codes a zero point. These have the sizes of the scales.
    pub fn zeros(self, zeros: View<'a, u8>) -> Self {
        Self { zeros: Some(zeros.operand()), ..self }
    }

    /// Gives each group an offset, in place of a zero point. These have the sizes of the scales.
    pub fn offsets<S: Float>(self, offsets: View<'a, S>) -> Self {
        Self { offsets: Some(offsets.operand()), ..self }
    }

    /// Multiplies the scale of each `sub_group` of k by a small integer, as GGUF's K kinds do. It divides the group.
    pub fn sub_scales(self, sub_scales: View<'a, i8>, sub_group: usize) -> Self {
        Self { sub_scales: Some(sub_scales.operand()), sub_group, ..self }
    }

    /// The same for the offsets. These have the sizes of the [sub-scales](Self::sub_scales).
    pub fn sub_offsets(self, sub_offsets: View<'a, i8>) -> Self {
        Self { sub_offsets: Some(sub_offsets.operand()), ..self }
    }

    /// Says that column j of the codes belongs to input `order[j]`, as after sorting by GPTQ's `g_idx`. Each product
    /// then starts by putting its activations in that order.
    pub fn order(self, order: &'a [u32]) -> Self {
        Self { order: Some(order), ..self }
    }

    pub(super) fn operands(&self) -> impl Iterator<Item = &Operand<'a>> {
        let optional = [&self.zeros, &self.offsets, &self.sub_scales, &self.sub_offsets];
        [&self.codes, &self.scales].into_iter().chain(optional.into_iter().flatten())
    }

    /// Checks the parts, and says how they are to be stored.
    pub(super) fn packing(&self) -> Result<Packing> {
        let [_, n, k] = sides("codes", &self.codes)?;
        self.check_options()?;
        self.check_sizes(k)?;
        self.order.map_or(Ok(()), |order| check_order(order, k as usize))?;

        let within_record =
            |group: usize| if group >= k as usize { BLOCK } else { 1 << (group | BLOCK as usize).trailing_zeros() };
        let (group, finest) = (within_record(self.group), within_record(self.sub_group).min(within_record(self.group)));
        let (index, format) = (FORMATS.iter().enumerate())
            .find(|(_, format)| format.span <= finest && self.fit(format, group, finest))
            .expect("the last formats hold any weights");
        let stored_group = match format.scaling {
            Scaling::Word | Scaling::Pair => finest,
            Scaling::Half | Scaling::TwoLevel => format.span,
        };
        Ok(Packing {
            format: index as u32,
            code: format.code,
            scaling: format.scaling,
            group_log: stored_group.ilog2(),
            offset_mask: if self.offsets.is_some() { u32::MAX } else { 0 },
            record_bytes: format.record_bytes(stored_group),
            blocks: k.div_ceil(BLOCK),
            strips: n.div_ceil(STRIP),
        })
    }

    /// Whether `format` holds them exactly. Within a record, scales last for `group` k and sub-scales for `finest`.
    fn fit(&self, format: &Format, group: u32, finest: u32) -> bool {
        let holds_codes = format.code == self.code || (format.code, self.code) == (Code::Int8, Code::Int6);
        let (is_plain, is_short) = (self.offsets.is_none() && self.sub_scales.is_none(), self.scale_type != DType::F32);
        let has_usual_zero = self.zeros.is_none() && format.code == self.code;
        let holds_scales = match format.scaling {
            Scaling::Word => is_plain && (is_short || self.code.float().is_some()),
            Scaling::Half => {
                let half = if self.code == Code::Fp4 { DType::BF16 } else { DType::F16 };
                is_plain
                    && has_usual_zero
                    && self.scale_type == half
                    && (finest == format.span || self.code == Code::Fp4)
            }
            Scaling::TwoLevel => {
                let offset_type = self.offsets.map(|offsets| offsets.dtype);
                let holds_offsets = offset_type == format.takes_offsets().then_some(DType::F16);
                group == BLOCK && has_usual_zero && self.scale_type == DType::F16 && holds_offsets
            }
            Scaling::Pair => true,
        };
        holds_codes && holds_scales
    }

    fn check_options(&self) -> Result<()> {
        check_type("scales", &self.scales)?;
        self.offsets.iter().try_for_each(|offsets| check_type("offsets", offsets))?;
        if self.zeros.is_some() && self.offsets.is_some() {
            return Err(Error::invalid("zeros", "are given beside offsets; give one or the other"));
        }
        if self.zeros.is_some() && self.code.float().is_some() {
            return Err(Error::invalid("zeros", format!("are for integer codes, and these are {:?}", self.code)));
        }
        if self.sub_offsets.is_some() && (self.offsets.is_none() || self.sub_scales.is_none()) {
            return Err(Error::invalid("sub_offsets", "need both offsets and sub-scales"));
        }
        Ok(())
    }

    fn check_sizes(&self, k: u32) -> Result<()> {
        check_group("group", self.group, k)?;
        check_group("sub_group", self.sub_group, k)?;
        if self.group < k as usize && !self.group.is_multiple_of(self.sub_group) {
            let problem = format!("is {}; it must divide the group, {}", self.sub_group, self.group);
            return Err(Error::invalid("sub_group", problem));
        }
        let codes = self.codes.layout.sizes();
        for (name, operand, group) in [
            ("scales", Some(self.scales), self.group),
            ("zeros", self.zeros, self.group),
            ("offsets", self.offsets, self.group),
            ("sub_scales", self.sub_scales, self.sub_group),
            ("sub_offsets", self.sub_offsets, self.sub_group),
        ] {
            let needed = [&codes[..codes.len() - 1], &[(k as usize).div_ceil(group)]].concat();
            if let Some(sizes) = operand.as_ref().map(|operand| operand.layout.sizes()).filter(|&sizes| sizes != needed)
            {
                let problem = format!("has sizes {sizes:?}; codes of {codes:?} in groups of {group} need {needed:?}");
                return Err(Error::invalid(name, problem));
            }
        }
        Ok(())
    }
}

impl fmt::Debug for WeightParts<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("WeightParts");
        fields.field("code", &self.code).field("codes", &self.codes.layout).field("group", &self.group);
        fields.finish_non_exhaustive()
    }
}

/// The experts, n and k of a matrix or a stack of them.
pub(super) fn sides(name: &'static str, operand: &Operand) -> Result<[u32; 3]> {
    let sizes = operand.layout.sizes();
    let refuse = |needs: &str| Err(Error::invalid(name, format!("has sizes {sizes:?}; {needs}")));
    let sides @ [experts, n, k] = match *sizes {
        [n, k] => [1, n, k],
        [experts, n, k] => [experts, n, k],
        _ => return refuse("it must be [n, k] or [experts, n, k]"),
    };
    let records = experts.saturating_mul(n.div_ceil(STRIP as usize)).saturating_mul(k.div_ceil(BLOCK as usize));
    match records {
        0 => refuse("none may be 0"),
        _ if records.max(n).max(k) > MOST => refuse("that is too large, so take it in parts"),
        _ => Ok(sides.map(|side| side as u32)),
    }
}

pub(super) fn check_type(name: &'static str, operand: &Operand) -> Result<()> {
    match operand.dtype {
        DType::F16 | DType::BF16 | DType::F32 => Ok(()),
        other => Err(Error::invalid(name, format!("holds {}; it must hold f16, bf16 or f32", other.name()))),
    }
}

pub(super) fn check_group(name: &'static str, group: usize, k: u32) -> Result<()> {
    if group >= k as usize || (group > 0 && group.is_multiple_of(LEAST_GROUP)) {
        return Ok(());
    }
    Err(Error::invalid(
        name,
        format!("is {group}; it must be a multiple of {LEAST_GROUP}, or at least k, which is {k}"),
    ))
}

fn check_order(order: &[u32], k: usize) -> Result<()> {
    let refuse =
        |problem: String| Err(Error::invalid("order", format!("{problem}; it must name each input below {k} once")));
    if order.len() != k {
        return refuse(format!("has {} entries", order.len()));
    }
    let mut is_named = vec![false; k];
    for &input in order {
        match is_named.get_mut(input as usize) {
            None => return refuse(format!("holds {input}")),
            Some(true) => return refuse(format!("holds {input} twice")),
            Some(slot) => *slot = true,
        }
    }
    Ok(())
}

/// A matrix or a stack of them, as kernels take it.
pub(super) fn array(operand: &Operand) -> Array {
    let mut strides = operand.layout.axes().rev().map(|(size, stride)| if size > 1 { stride as i64 } else { 0 });
    let [col_stride, row_stride, outer] = [(); 3].map(|()| strides.next().unwrap_or(0) * operand.dtype.bytes() as i64);
    let matrix = Matrix { address: operand.address, batch_strides: [outer, 0], row_stride, col_stride };
    Array { matrix, dtype: operand.dtype }
}
