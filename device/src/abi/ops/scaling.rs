//! The parameters of the kernels that scale the rows of a matrix by their largest entries, and narrow them.
//!
//! To scale columns, the host describes the transpose.

use super::Walk;
use crate::abi::{DType, Divisor, Signs};

/// Threads in a CTA of these kernels.
pub const STRIP_THREADS: u32 = 256;
/// The rows that a thread holds at once, and the elements of each.
pub const PATCH: [usize; 2] = [4, 8];

/// The axis along which a patch may be accessed in aligned vectors, if any.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Vectors {
    None,
    Across,
    Along,
    /// Rows hold complex f32. The parts of each are adjacent, and the stride along a row is half that of the numbers.
    Pairs,
    /// The same, where the numbers of two rows make an aligned vector.
    PairsAcross,
}

/// How a matrix lies in memory.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct StripLayout {
    /// To the next row, and to the next element of a row.
    pub stride_bytes: [i64; 2],
    pub vectors: Vectors,
}

/// A batch of matrices, cut into a strip for each CTA: a few rows, or a segment of each.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Strips<const N: usize> {
    /// The source first, and the target last.
    pub matrices: Walk<N>,
    pub source: StripLayout,
    /// The rows of a matrix, and their length.
    pub size: [u32; 2],
    pub segment_length: u32,
    /// The strips across a matrix, and along it.
    pub counts: [Divisor; 2],
    /// `along_bits` bits of a thread's number, from bit `along_shift` up, say where its patch lies along the rows.
    /// The others say which rows.
    pub along_shift: u32,
    pub along_bits: u32,
}

impl<const N: usize> Strips<N> {
    pub fn ctas(&self) -> u32 {
        self.matrices.steps * self.counts[0].get() * self.counts[1].get()
    }
}

/// What a launch of the quantising kernel does. Where CTAs share a scale, it takes two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Phase {
    Both,
    /// It raises the maxima, which start as zeros.
    Measure,
    /// It reads them.
    Convert,
}

/// Converts to an 8-bit type.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Quantize {
    /// The source, the scales, a `u32` for each scale's maximum, and the target.
    pub strips: Strips<4>,
    pub target: StripLayout,
    pub to: DType,
    /// Its largest value, and the reciprocal of that.
    pub limit: [f32; 2],
    /// In the scales and in the maxima: to the next row, or strip if its rows share a scale, and to the next segment.
    pub scale_strides: [[i64; 2]; 2],
    pub rows_share: bool,
    pub phase: Phase,
}

/// One operand of a product, on its way to the split format.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct SplitOperand {
    /// The source, an f32 factor for each row, and the target. Rows are whole, and factors fill whole patches.
    pub strips: Strips<3>,
    pub pitch_bytes: u32,
    /// Where the [`RangeStats`] of each patch's rows go.
    pub stats: u64,
    /// Unless it is 0, the address of a `u32`. If that is 0, the operand is left as it is.
    pub condition: u64,
    /// 2 for the B of a complex product, whose rows each become two with these signs. Otherwise 1, and no signs.
    pub copies: u32,
    pub signs: Signs,
}

/// Splits one f32 operand or two.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct SplitHalves {
    pub operands: [SplitOperand; 2],
    /// The CTAs that work on the first.
    pub first_ctas: u32,
    /// A row is out of range if the exponent of its largest entry is further from zero than this.
    pub reach: i32,
    /// A scaled entry that is not zero is tiny if it is under this.
    pub tiny: f32,
    /// Whether the entries are stored as they are, and not as halves: for the fallback of a complex product.
    /// `reach` is then negative, so that no row is scaled.
    pub stores_whole: bool,
}

/// Range statistics: bounds that hold for each of some rows that are not all zero.
#[derive(Clone, Copy, Debug)]
#[repr(C, align(8))]
pub struct RangeStats {
    /// At most this many entries are not large.
    pub gaps: u32,
    /// At most this many are tiny.
    pub tiny: u32,
}

/// Decides whether a product of split operands is as exact as one in f32.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct RangeCheck {
    /// Each operand's [`RangeStats`], and how many it has.
    pub stats: [u64; 2],
    pub counts: [u32; 2],
    pub k: u32,
    /// The `u32` that becomes 0 if it is, and 1 if not.
    pub fallback_flag: u64,
    /// Unless it is 0, the address of a `u32` count of the products that pass, and then one of those that fall back.
    pub tally: u64,
}
