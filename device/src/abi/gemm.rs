//! The parameters that every tuned GEMM kernel takes.

pub use super::scheduler::{Item, Scheduler};
use super::{Activation, DType, Divisor, Matrix, Scalar, Segments};

/// The side of a block of elements that share a scale.
pub const SCALE_BLOCK: u32 = 128;

/// What a kernel's operands hold, and how it multiplies them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Format {
    F16,
    Bf16,
    F32,
    F64,
    /// f32, which may be rounded to 11 bits.
    Tf32,
    /// f32 split in two f16, a high half and a low one. Each 16 k are 64 bytes: their high halves, then their low
    /// halves.
    Split,
    /// e4m3 or e5m2, as [`Params::dtypes`] says.
    Fp8,
    Int8,
}

impl Format {
    /// The plain way to multiply `dtype`, if there is one.
    pub const fn of(dtype: DType) -> Option<Self> {
        Some(match dtype {
            DType::F16 => Self::F16,
            DType::BF16 => Self::Bf16,
            DType::F32 => Self::F32,
            DType::F64 => Self::F64,
            DType::E4M3 | DType::E5M2 => Self::Fp8,
            DType::I8 => Self::Int8,
            #[cfg(not(target_os = "cuda"))]
            DType::C32 | DType::C64 => return Self::of(dtype.part()),
            DType::U8 | DType::I16 | DType::U16 | DType::I32 | DType::U32 | DType::I64 | DType::U64 | DType::Bool => {
                return None;
            }
        })
    }

    /// The size of one element.
    pub const fn bytes(self) -> u32 {
        match self {
            Self::Fp8 | Self::Int8 => 1,
            Self::F16 | Self::Bf16 => 2,
            Self::F32 | Self::Tf32 | Self::Split => 4,
            Self::F64 => 8,
        }
    }

    /// Whether an element is a high and a low half. Such a product has a [fallback flag](Params::fallback_flag).
    pub const fn is_split(self) -> bool {
        match self {
            Self::Split => true,
            Self::F16 | Self::Bf16 | Self::F32 | Self::F64 | Self::Tf32 | Self::Fp8 | Self::Int8 => false,
        }
    }

    /// Whether its scales may vary along k.
    pub const fn has_block_scales(self) -> bool {
        match self {
            Self::Fp8 => true,
            Self::F16 | Self::Bf16 | Self::F32 | Self::F64 | Self::Tf32 | Self::Split | Self::Int8 => false,
        }
    }
}

/// An m×n matrix that the epilogue reads or writes.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Term {
    pub matrix: Matrix,
    /// What it is multiplied by when read.
    pub scale: Scalar,
    /// A row may be accessed in aligned runs of this many elements: 1, 2, 4 or 8. It divides n.
    pub run: u32,
    pub dtype: DType,
}

/// The f32 factors of an operand: of the rows of `a`, or of the columns of `b`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Scale {
    /// A row for each of those or each block of them, and a column for each [`SCALE_BLOCK`] of k.
    pub matrix: Matrix,
    /// The logarithm of how many share a row: 0 or 7.
    pub shift: u32,
    /// The last row.
    pub last: u32,
}

impl Scale {
    #[inline(always)]
    pub fn is_given(&self) -> bool {
        self.matrix.address != 0
    }

    /// The address of the factor of row or column `index` in one k-block. One past the edge has the last one's.
    #[inline(always)]
    pub fn at(&self, batch: [u32; 2], index: u32, k_block: u32) -> u64 {
        self.matrix.at(batch, (index >> self.shift).min(self.last), k_block)
    }
}

/// What becomes of the sums: `out = activation(alpha·sum + beta·out + bias) + residual`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct EpilogueParams {
    /// The output, scaled by beta, then the bias and the residual.
    pub terms: [Term; 3],
    pub alpha: Scalar,
    /// Bit i is set when `terms[i]` is read.
    pub reads: u32,
    pub activation: Activation,
    /// Of `a` and `b`, if neither varies along k. Only kernels for 8-bit types and split f32 read these.
    pub scales: [Scale; 2],
    /// If it has an address, f32 that multiply the results before the residual is added. Only 8-bit kernels read it.
    pub factor: Term,
}

impl EpilogueParams {
    pub const OUT: usize = 0;
    pub const BIAS: usize = 1;
    pub const RESIDUAL: usize = 2;

    /// Where the results go.
    #[inline(always)]
    pub fn out(&self) -> &Term {
        &self.terms[Self::OUT]
    }
}

/// One launch: `a` is m×k, `b` and `gate` are k×n, and each size is below 2³¹.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Params {
    pub scheduler: Scheduler,
    pub m: u32,
    pub n: u32,
    pub k: u32,
    pub a: Matrix,
    pub b: Matrix,
    /// Read by gated kernels alone.
    pub gate: Matrix,
    /// Of `a`, `b` and `gate`: the power of two, up to 16, that divides the address of each row or column whose
    /// elements are adjacent, and so the leading dimension in bytes. It is 0 when neither stride is one element.
    pub alignments: [u32; 3],
    pub epilogue: EpilogueParams,
    /// Of `a` and `b`.
    pub dtypes: [DType; 2],
    /// Of `a` and `b`, if either varies along k. The main loop then applies both.
    pub scales: [Scale; 2],
    /// Runs of rows that each have their own `b`, if there are any. The group is the inner batch index. In a kernel for
    /// groups along k they are runs of k, each with its own output, and the outer batch strides of `a` and `b` are those
    /// of k.
    pub groups: Segments,
    /// The columns of tiles in one matrix.
    pub tile_cols: Divisor,
    /// If not 0, the address of a `u32` that is nonzero when the data failed the range check of [`Format::Split`]. A
    /// kernel for that format then does nothing, and one for f32 does nothing otherwise.
    pub fallback_flag: u64,
}
