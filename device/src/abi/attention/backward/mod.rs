//! The parameters of the kernels of attention's backward pass.
//!
//! Every kernel cuts a sequence into tiles from its end. So nothing past a length is ever loaded, a causal mask runs
//! through the corners of tiles, and only a sequence's first tile is ragged: it starts at a negative token.

mod band;
pub mod hopper;
mod schedule;

pub use band::Band;
pub use schedule::Schedule;

use super::{Problem, Sequence};
use crate::abi::{DType, Divisor, Matrix};

/// The tokens in a tile.
pub const TILE: u32 = 128;
/// The tokens in half a tile, which is what most kernels give to a CTA.
pub const HALF_TILE: u32 = TILE / 2;
/// The tokens that one warp holds.
pub const STRIP: u32 = 16;
/// The size of a strip of queries' statistics: 16 f32 of −LSE, and then 16 of D.
pub const STATISTICS_BYTES: u32 = 8 * STRIP;
/// The size of an entry in [`Params::tables`].
pub const TABLE_ENTRY_BYTES: u32 = 32;
/// The threads in a CTA of a portable kernel: a warp for each strip of half a tile.
pub const PORTABLE_THREADS: u32 = 128;
/// The tokens in a step of the plain kernel.
pub const PLAIN_STEP: u32 = 32;
/// The floats from row to row in its shared memory: an odd number of 16-byte vectors, so that rows differ in bank.
pub const PLAIN_PITCH: u32 = 68;
/// The threads in a CTA of the kernels that run before and after the products.
pub const HELPER_THREADS: u32 = 256;
pub const HELPER_WARPS: u32 = HELPER_THREADS / 32;
/// The threads in a CTA of the kernel that has only one for each head.
pub const LONE_THREADS: u32 = 1024;

/// An axis of the scores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Queries,
    Keys,
}

impl Side {
    #[inline(always)]
    pub const fn other(self) -> Self {
        match self {
            Self::Queries => Self::Keys,
            Self::Keys => Self::Queries,
        }
    }

    /// How many tokens a sequence has on this side.
    #[inline(always)]
    pub const fn tokens(self, sequence: &Sequence) -> u32 {
        match self {
            Self::Queries => sequence.queries,
            Self::Keys => sequence.keys,
        }
    }

    /// The sequence's outer batch index in this side's arrays.
    #[inline(always)]
    pub const fn origin(self, sequence: &Sequence) -> u32 {
        match self {
            Self::Queries => sequence.query_origin,
            Self::Keys => sequence.key_origin,
        }
    }
}

/// Which gradients a CTA sums, as it takes its own tokens past those of the other side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    Queries,
    KeysAndValues,
    /// Registers cannot hold both of those for the widest heads, which take these two passes instead.
    Keys,
    Values,
    Bias,
}

impl Pass {
    /// The side whose tokens are the CTA's own, and so the rows of its scores.
    #[inline(always)]
    pub const fn side(self) -> Side {
        match self {
            Self::Queries | Self::Bias => Side::Queries,
            Self::KeysAndValues | Self::Keys | Self::Values => Side::Keys,
        }
    }

    /// Whether it needs dS, the gradient of the scores.
    #[inline(always)]
    pub const fn differentiates(self) -> bool {
        !matches!(self, Self::Values)
    }

    /// Whether it sums dV.
    #[inline(always)]
    pub const fn sums_values(self) -> bool {
        matches!(self, Self::KeysAndValues | Self::Values)
    }

    /// How many passes each tile of keys takes, in heads of this `width`.
    #[inline(always)]
    pub const fn count_over_keys(width: u32) -> u32 {
        if width > 128 { 2 } else { 1 }
    }
}

/// An array with a row for each token.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Array {
    pub matrix: Matrix,
    pub columns: u32,
    /// Whether its rows are whole runs of 16 aligned bytes.
    pub aligned: bool,
}

/// The gradient of a bias, and how CTAs share it out.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct BiasGradient {
    pub matrix: Matrix,
    pub dtype: DType,
    /// Whether one element stands for all keys, all queries, all heads and all sequences.
    pub broadcasts: [bool; 4],
    /// Along those axes, in patches of a step by half a tile: how many CTAs there are, and how many patches each of
    /// them sums. One of the two is 1.
    pub ctas: [Divisor; 4],
    pub summed: [Divisor; 4],
}

/// One launch. What comes in pairs is for each [`Side`]. An absent matrix has the address 0.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Params {
    pub problem: Problem,
    /// Q and dO; K and V. The first of each side multiply to the scores, and the second to the weights' gradient.
    pub inputs: [[Array; 2]; 2],
    pub out: Array,
    /// dQ, dK and dV.
    pub gradients: [Array; 3],
    pub grad_lse: Matrix,
    pub grad_sinks: Matrix,
    pub grad_sinks_dtype: DType,
    pub grad_bias: BiasGradient,
    /// What multiplies dQ and dK at the end.
    pub scale: f32,
    /// Scratch memory with [`STATISTICS_BYTES`] for each [strip](Self::strip) of queries.
    pub statistics: u64,
    /// What multiplies −LSE there: log₂e for kernels that take scores as they are, and otherwise 1.
    pub lse_factor: f32,
    /// How many strips scratch memory has for each [plane](Schedule).
    pub strips: [u32; 2],
    /// For packed sequences, scratch memory that lists their tiles in the order of the schedule.
    pub tables: [u64; 2],
    pub schedules: [Schedule; 2],
    /// How many query heads a tile of keys goes through, and into how many such parts that cuts a group.
    pub members: Divisor,
    pub parts: Divisor,
}

impl Params {
    /// The place in scratch memory of the strip from `token` on, which is a whole number of strips from its sequence's
    /// end. Each sequence has whole tiles there, whatever the lengths of those before it.
    #[inline(always)]
    pub fn strip(&self, side: Side, plane: u32, sequence: &Sequence, token: i32) -> u32 {
        let (strips, tokens) = (self.strips[side as usize], side.tokens(sequence));
        let packed_end = ((side.origin(sequence) + tokens) / TILE + sequence.index + 1) * (TILE / STRIP);
        let end = if self.problem.is_packed() { packed_end } else { strips };
        plane * strips + end - tokens.wrapping_sub(token as u32) / STRIP
    }

    /// The address of a strip's statistics.
    #[inline(always)]
    pub fn statistics_of(&self, strip: u32) -> u64 {
        self.statistics + u64::from(strip) * u64::from(STATISTICS_BYTES)
    }
}

/// Where the statistic of a strip's `row` lies, in bytes. The four that a lane needs for 16 columns of transposed
/// scores are adjacent.
#[inline(always)]
pub const fn statistic_offset(row: u32) -> u32 {
    4 * (row % 8 / 2 * 4 + row / 8 * 2 + row % 2)
}
