//! The kernels for quantised weights.

mod format;

pub use format::{BLOCK, Code, FORMATS, Family, Format, Packing, STRIP, Scaling, code_word_offset};

use super::{DType, Divisor, Matrix, Policy, TensorMap, gemm};

/// The threads of a CTA that packs or unpacks one record, and of the other kernels that multiply nothing.
pub const RECORD_THREADS: u32 = 128;
/// The elements of a row that one CTA gathers.
pub const GATHERED: u32 = 4 * RECORD_THREADS;
/// The warps of an `mma.sync` kernel.
pub const WARPS: u32 = 8;
/// From one token's block of activations to the next in that kernel's stages. The padding spares `ldmatrix` conflicts.
pub const TOKEN_PITCH: u32 = 2 * BLOCK + 16;
/// The most stages with `cp.async`.
pub const COPY_STAGES: u32 = 4;
/// The deepest ring with the TMA.
pub const MOST_STAGES: u32 = 8;
/// Room for that kernel's barriers: two for each stage, and one for each consumer's warp.
pub const BARRIER_BYTES: u32 = 8 * (2 * MOST_STAGES + 8);
/// The sums that one of its warps holds for 16 tokens.
pub const PART_BYTES: u32 = 2 * STRIP * 16 * 4;

/// The bits of the fraction of f16 or bf16.
pub const fn fraction_bits(dtype: DType) -> u32 {
    if matches!(dtype, DType::F16) { 10 } else { 7 }
}

/// Codes decode to their values divided by this.
pub const fn shrinkage(dtype: DType) -> f32 {
    (1 << (fraction_bits(dtype) - 1)) as f32
}

/// What is fixed about a kernel's tile. Each of its `warps` that multiply has two strips.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tile {
    pub family: Family,
    pub tokens: u32,
    pub warps: u32,
}

/// One product. The rows of `gemm.a` are contiguous, in aligned runs of 16 bytes, and of `gemm.b` and `gemm.gate` only
/// the address counts. Alpha makes up for the factor by which the kernel's sums are off.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Params {
    pub gemm: gemm::Params,
    pub packing: Packing,
    /// 1 if a warp's second strip is the gate's, and 0 if it is the next of the same weights.
    pub gated: u32,
    /// 2 to this power of a CTA's warps have different channels. The rest divide k.
    pub spread: u32,
    pub stages: u32,
    pub stage_bytes: u32,
    /// 1 if alpha is the whole epilogue, and the output has the activations' type, in aligned pairs and in rows that
    /// are less than 4 GiB apart.
    pub is_plain: u32,
}

/// One product on Hopper.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct HopperParams {
    /// Of the activations, and of the weights in each half of a stage.
    pub maps: [TensorMap; 3],
    pub product: Params,
    /// Where the barriers lie in shared memory.
    pub barriers: u32,
    /// A power of two that brings the weights into the range of the activations' type.
    pub gain: f32,
    /// For the weights.
    pub policy: Policy,
}

/// A stack of matrices, of a type that the kernel learns at run time. It is absent if its address is 0.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Array {
    pub matrix: Matrix,
    pub dtype: DType,
}

/// Packed weights, with the sizes of a matrix.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Packed {
    pub address: u64,
    pub packing: Packing,
    pub n: u32,
    pub k: u32,
}

/// From a code in each byte to records, a CTA for each.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Pack {
    pub to: Packed,
    /// What the codes are. They may be stored wider.
    pub code: Code,
    pub codes: Matrix,
    pub scales: Array,
    pub zeros: Matrix,
    pub offsets: Array,
    pub sub_scales: Matrix,
    pub sub_offsets: Matrix,
    pub group: Divisor,
    pub sub_group: Divisor,
    /// Two zeroed `u32`s, which are raised to the bits of the [reach](Self::REACH), and to a code that is not one.
    pub findings: u64,
}

impl Pack {
    /// The reach of some weights is the greatest finite magnitude among their scales and this share of their offsets.
    pub const REACH: f32 = 1.0 / shrinkage(DType::F16);
}

/// From records to numbers, a CTA for each.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Unpack {
    pub from: Packed,
    pub to: Array,
    /// If not 0, the address of the `u32` column of each k.
    pub order: u64,
}

/// From numbers to a code in each byte, a warp for each group. The results are packed and row-major.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Quantize {
    pub from: Array,
    pub codes: u64,
    /// An f32 and a byte for each group.
    pub scales: u64,
    pub zeros: u64,
    pub code: Code,
    /// The low bits of a scale's f32 that are to be zero.
    pub spare_bits: u32,
    pub n: u32,
    pub k: u32,
    pub group: u32,
    /// The groups of a row, and of all.
    pub row_groups: u32,
    pub groups: u32,
}

/// A copy of 16-bit activations with contiguous rows, which zeros pad to a multiple of 16 bytes.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Gather {
    pub from: Matrix,
    pub to: Matrix,
    /// As in [`Unpack`].
    pub order: u64,
    pub k: u32,
    /// The CTAs of a row.
    pub chunks: Divisor,
}
