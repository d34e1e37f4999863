//! Quantised weights: checking their [`parts`], packing them, and the [`product`] with its [`plan`] and [`launch`].

mod launch;
mod parts;
pub(crate) mod plan;
mod product;

pub use ferrogemm_kernels::abi::weights::Code;
pub use parts::WeightParts;
pub use product::WeightsGemm;

use crate::call::{Call, Launch};
use crate::view::Operand;
use crate::{Buffer, Error, Float, Layout, Result, Stream, View, ViewMut};
use ferrogemm_kernels::abi::weights::{self as abi, Pack, Packed, Quantize, RECORD_THREADS, Unpack};
use ferrogemm_kernels::abi::{DType, Divisor};
use parts::{array, check_type};
use plan::LastPlan;
use std::fmt;
use std::sync::Arc;

/// A layer's `[n, k]` weights, or `[experts, n, k]`, in a few bits each. A [`WeightsGemm`] multiplies by them.
///
/// They are packed once, on the GPU, in a layout that is internal. Any stream of that GPU may use them, with f16 or
/// bf16 activations. They need the feature `kernels-weights`, and for bf16 an Ampere GPU or later.
///
/// ```no_run
/// use ferrogemm::{Code, View, Weights, WeightsGemm, bf16};
///
/// # fn run(stream: &ferrogemm::Stream, layer: View<bf16>, x: View<bf16>) -> ferrogemm::Result<()> {
/// let weights = Weights::quantize(stream, layer, Code::Int4, 128)?;
/// let sizes = [x.sizes()[0], weights.sizes()[0]];
/// let mut out = stream.zeros::<bf16>(sizes[0] * sizes[1])?;
/// WeightsGemm::new(x, &weights).run(stream, out.view_mut(sizes)?)
/// # }
/// ```
pub struct Weights {
    records: Buffer<u8>,
    packed: Packed,
    sizes: Vec<usize>,
    code: Code,
    order: Option<Order>,
    /// See [`Pack::REACH`].
    reach: f32,
    last_plan: LastPlan,
}

/// The input that each k stands for.
struct Order {
    on_device: Buffer<u32>,
    /// With which a gate's is compared.
    on_host: Arc<[u32]>,
}

impl Weights {
    /// Packs weights that are already quantised, and represents them exactly. This waits for the stream.
    pub fn new(stream: &Stream, parts: &WeightParts<'_>) -> Result<Self> {
        let (packing, [experts, n, k]) = (parts.packing()?, parts::sides("codes", &parts.codes)?);
        stream.begin()?.may_wait("packing weights")?;
        let count = experts * packing.strips * packing.blocks;
        let (findings, mut call) = (stream.zeros::<u32>(2)?, stream.begin()?);
        let records = Buffer::<u8>::uninitialized(&mut call, count as usize * packing.record_bytes as usize)?;
        let packed = Packed { address: written(&mut call, &records)?, packing, n, k };
        parts.operands().try_for_each(|operand| call.reads(operand))?;
        let matrix = |operand: &Option<Operand>| operand.as_ref().map(array).unwrap_or_default();
        let group = |group: usize| Divisor::new(group.min(k as usize) as u32);
        let params = Pack {
            to: packed,
            code: parts.code,
            codes: array(&parts.codes).matrix,
            scales: array(&parts.scales),
            zeros: matrix(&parts.zeros).matrix,
            offsets: matrix(&parts.offsets),
            sub_scales: matrix(&parts.sub_scales).matrix,
            sub_offsets: matrix(&parts.sub_offsets).matrix,
            group: group(parts.group),
            sub_group: group(parts.sub_group),
            findings: written(&mut call, &findings)?,
        };
        call.launch(&abi::PACK, Launch::new([count, 1, 1]), &params)?;
        drop(call);

        let findings = stream.download(&findings)?;
        if let bad @ 1.. = findings[1] {
            let why = if parts.code == Code::Fp8 { "is NaN in" } else { "is too large for" };
            return Err(Error::invalid("codes", format!("holds {bad}, which {why} {:?}", parts.code)));
        }
        let upload = |order: &[u32]| stream.upload(order).map(|on_device| Order { on_device, on_host: order.into() });
        let order = parts.order.filter(|order| !order.is_sorted()).map(upload).transpose()?;
        let (sizes, reach) = (parts.codes.layout.sizes().to_vec(), f32::from_bits(findings[0]));
        Ok(Self { records, packed, sizes, code: parts.code, order, reach, last_plan: LastPlan::default() })
    }

    /// Rounds `weights` of f16, bf16 or f32 to the nearest codes. Each `group` of k in a row has a scale: it is a
    /// multiple of 16, or at least k. This waits for the stream.
    ///
    /// Integer codes span a group's range, widened to hold 0, and have a zero point. Floating-point codes span its
    /// greatest magnitude. A group with a weight that is not finite becomes NaN.
    pub fn quantize<T: Float>(stream: &Stream, weights: View<'_, T>, code: Code, group: usize) -> Result<Self> {
        let from = weights.operand();
        check_type("weights", &from)?;
        let [experts, n, k] = parts::sides("weights", &from)?;
        parts::check_group("group", group, k)?;
        let (group, mut sizes) = (group.min(k as usize), weights.sizes().to_vec());
        let row_groups = k.div_ceil(group as u32);
        let too_many = || Error::invalid("weights", format!("has sizes {sizes:?}, which make over 2³² groups"));
        let groups = experts.checked_mul(n).and_then(|rows| rows.checked_mul(row_groups)).ok_or_else(too_many)?;
        sizes[from.layout.rank() - 1] = row_groups as usize;

        let mut call = stream.begin()?;
        call.may_wait("quantising weights")?;
        let codes = Buffer::<u8>::uninitialized(&mut call, from.layout.len())?;
        let scales = Buffer::<f32>::uninitialized(&mut call, groups as usize)?;
        let zeros = Buffer::<u8>::uninitialized(&mut call, groups as usize)?;
        call.reads(&from)?;
        // A scale keeps f32's range, but only the digits that activations of the weights' type have.
        let digits_of = if T::DTYPE == DType::BF16 || code == Code::Fp4 { DType::BF16 } else { DType::F16 };
        let params = Quantize {
            from: array(&from),
            codes: written(&mut call, &codes)?,
            scales: written(&mut call, &scales)?,
            zeros: written(&mut call, &zeros)?,
            code,
            spare_bits: f32::MANTISSA_DIGITS - 1 - abi::fraction_bits(digits_of),
            n,
            k,
            group: group as u32,
            row_groups,
            groups,
        };
        call.launch(&abi::QUANTIZE, Launch::new([groups.div_ceil(RECORD_THREADS / 32), 1, 1]), &params)?;
        drop(call);

        let (codes, sizes) = (codes.view(Layout::packed(weights.sizes()))?, Layout::packed(sizes));
        // What bf16 holds in its range, a stored word holds with f16's digits too.
        let parts =
            WeightParts { scale_type: DType::BF16, ..WeightParts::new(code, codes, scales.view(sizes)?, group) };
        Self::new(stream, &if code.float().is_some() { parts } else { parts.zeros(zeros.view(sizes)?) })
    }

    /// Queues writing the weights to `out`, which has their sizes and holds f16, bf16 or f32. Each is worked out in f32
    /// and rounded once.
    pub fn dequantize<T: Float>(&self, stream: &Stream, out: ViewMut<'_, T>) -> Result<()> {
        let to = out.operand();
        check_type("out", &to)?;
        if out.sizes() != self.sizes {
            return Err(Error::invalid(
                "out",
                format!("has sizes {:?}; the weights have {:?}", out.sizes(), self.sizes),
            ));
        }
        let mut call = stream.begin()?;
        self.record_use(&mut call)?;
        call.writes(&to)?;
        let params = Unpack { from: self.packed, to: array(&to), order: self.order_address() };
        let count = self.records.len() / self.packed.packing.record_bytes as usize;
        call.launch(&abi::UNPACK, Launch::new([count as u32, 1, 1]), &params)
    }

    /// `[n, k]` or `[experts, n, k]`.
    pub fn sizes(&self) -> &[usize] {
        &self.sizes
    }

    /// What each weight is.
    pub fn code(&self) -> Code {
        self.code
    }

    /// The device memory that they take.
    pub fn bytes(&self) -> usize {
        self.records.len() + self.order.as_ref().map_or(0, |order| size_of_val(&*order.on_host))
    }

    fn record_use(&self, call: &mut Call) -> Result<()> {
        call.reads(&whole(&self.records))?;
        self.order.iter().try_for_each(|order| call.reads(&whole(&order.on_device)))
    }

    /// It is 0 if k is in its own order.
    fn order_address(&self) -> u64 {
        self.order.as_ref().map_or(0, |order| whole(&order.on_device).address)
    }

    /// Whether one kernel can decode these and `other`, for the same activations.
    fn is_stored_like(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|weights| weights.order.as_ref().map(|order| &order.on_host));
        self.packed.packing == other.packed.packing && ours == theirs
    }
}

impl fmt::Debug for Weights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Weights({:?} of {:?}, {} bytes)", self.sizes, self.code, self.bytes())
    }
}

fn whole<T: crate::Element>(buffer: &Buffer<T>) -> Operand<'_> {
    buffer.view([buffer.len()]).expect("a buffer holds all its elements").operand()
}

/// Records that the call writes a buffer of its own, and gives its address.
fn written<T: crate::Element>(call: &mut Call, buffer: &Buffer<T>) -> Result<u64> {
    let operand = whole(buffer);
    call.writes(&operand).map(|()| operand.address)
}
