//! The parameters of the kernels between a transformer's products. An array that a call lacks has the address 0.

use super::Walk;
use crate::abi::{DType, Divisor};

/// How a kernel that works along rows is laid over them.
#[derive(Clone, Copy, Debug)]
pub struct RowShape {
    /// Threads in a CTA.
    pub threads: u32,
    /// The loads from each array that a thread has in flight.
    pub accesses: usize,
}

pub const NORM_SHAPE: RowShape = RowShape { threads: 256, accesses: 4 };
pub const NORM_BACKWARD_SHAPE: RowShape = RowShape { threads: 512, accesses: 2 };
pub const LOSS_SHAPE: RowShape = RowShape { threads: 1024, accesses: 4 };
pub const SHARES_SHAPE: RowShape = RowShape { threads: 512, accesses: 9 };
pub const SAMPLE_SHAPE: RowShape = RowShape { threads: 256, accesses: 1 };

/// The shared memory through which a group's warps combine their values. It comes first.
pub const COMBINE_BYTES: u32 = 512;
/// Shared memory in which the groups of a CTA add up their sums for a norm's weight gradient.
pub const SHARE_BYTES: u32 = NORM_BACKWARD_SHAPE.threads * NORM_BACKWARD_SHAPE.accesses as u32 * 8 * 4;
/// The heads that a thread of the rotary embedding turns by the same angles.
pub const ROTARY_HEADS: usize = 4;
pub const ROTARY_THREADS: u32 = 128;

/// Rows of `N` arrays, each row shared by a group of threads.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Rows<const N: usize> {
    /// The start of a row at each step.
    pub walk: Walk<N>,
    /// From element to element.
    pub stride_bytes: [i64; N],
    pub length: u32,
    /// So many elements at the start of each row are whole aligned 16-byte vectors.
    pub vector_length: u32,
    /// The logarithm of how many threads share a row.
    pub group_log2: u32,
}

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct RmsNorm {
    /// The input, the residual, the weight, the sum of the first two, and the output.
    pub rows: Rows<5>,
    /// So many CTAs have L2 fetch their input while the kernel ahead still runs.
    pub early_ctas: u32,
    pub inverse_length: f32,
    pub epsilon: f32,
}

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct RmsNormBackward {
    /// The input, the output's gradient, the weight, the sum's gradient, the output, and the input's gradient.
    pub rows: Rows<6>,
    pub inverse_length: f32,
    pub epsilon: f32,
    /// A packed row of f32 for each CTA: its share of the weight's gradient.
    pub shares: u64,
    /// Where a row is several batches of vectors: the columns, in whole batches, whose sums shared memory holds.
    pub kept_columns: u32,
}

/// Adds up the shares of a norm's weight gradient. A CTA takes 32 columns.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct SumShares {
    /// `count` packed rows of `length` f32.
    pub shares: u64,
    pub count: u32,
    pub length: u32,
    pub target: u64,
    pub stride_bytes: i64,
}

/// Gates one element, or one 16-byte vector, at each step.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct SwiGlu<const N: usize> {
    /// Forward: the gate, the linear part and the output. Backward: the first two, the output's gradient, the output,
    /// and the gradients of the first two.
    pub walk: Walk<N>,
    pub vector: bool,
}

/// One array of `[batch, tokens, heads, size]` in a rotary embedding, with its target.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Heads {
    pub starts: [u64; 2],
    pub stride_bytes: [[i64; 4]; 2],
    pub heads: u32,
    /// The runs of [`ROTARY_HEADS`] that cover them.
    pub runs: Divisor,
    /// Threads that have work.
    pub steps: u32,
    /// If not, it is only copied.
    pub rotates: bool,
    /// Whether the target is a cache, in which a token goes to its slot.
    pub is_cached: bool,
}

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Rotary {
    /// Tokens in a sequence.
    pub tokens: Divisor,
    /// Elements in half a head, and the accesses that cover them.
    pub half: u32,
    pub chunks: Divisor,
    /// The cosines and the sines, as `[batch, row, size]`.
    pub tables: [u64; 2],
    pub table_stride_bytes: [[i64; 3]; 2],
    /// The column at which the tables' second half starts: `half`, or 0 if the first serves for both.
    pub table_half: u32,
    /// An i32 for each sequence, whose last tokens these are. That gives each a slot, which is otherwise its number.
    pub lengths: u64,
    pub length_stride_bytes: i64,
    /// Each token's row of the tables, as `[batch, tokens]`. Without them it is the token's slot.
    pub positions: u64,
    pub position_stride_bytes: [i64; 2],
    pub position_dtype: DType,
    /// Rows in the tables, and in the caches.
    pub bounds: [u64; 2],
    /// Where a bad position is reported.
    pub fault: u64,
    /// Whether to apply the transpose of the rotation.
    pub backward: bool,
    pub vector: bool,
    /// So many CTAs have L2 fetch their input while the kernel ahead still runs.
    pub early_ctas: u32,
    /// The CTAs before those of the second part, and of the third.
    pub first_ctas: [u32; 2],
    pub parts: [Heads; 3],
}

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct CrossEntropy {
    /// A row's label, the gradient of its loss and its loss, which are single values; and its logits.
    pub rows: Rows<4>,
    pub label_dtype: DType,
    pub ignored: i64,
    /// The vectors that each thread has room for in shared memory.
    pub kept: u32,
    /// Where a bad label is reported.
    pub fault: u64,
}

/// The columns of a row of powers that share an offset.
pub const SEGMENT: u32 = 128;
/// A segment's summary is two f32: its offset, and the sum of its powers.
pub const SUMMARY_BYTES: u32 = 8;

/// One value, or one contiguous row, for each token. An array that a call lacks starts at 0.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct ByToken {
    pub start: u64,
    pub stride_bytes: i64,
}

impl ByToken {
    #[inline(always)]
    pub fn at(&self, token: u32) -> u64 {
        self.start.wrapping_add_signed(i64::from(token).wrapping_mul(self.stride_bytes))
    }
}

/// Finishes the losses from what a product has left. A CTA takes a token.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct LossFromPowers {
    pub labels: ByToken,
    pub grad_losses: ByToken,
    pub losses: ByToken,
    /// What the product stored. The powers are there if the losses have gradients.
    pub powers: ByToken,
    pub summaries: ByToken,
    pub chosen: ByToken,
    /// Gets the f32 that turns a row of powers into the logits' gradient.
    pub factors: ByToken,
    /// A multiple of 8.
    pub classes: u32,
    pub label_dtype: DType,
    pub ignored: i64,
    /// Where a bad label is reported.
    pub fault: u64,
}

/// Multiplies each token's row by its f32 factor. A CTA takes a token.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct ScaleRows {
    pub factors: ByToken,
    /// The source and the target, whose rows are whole aligned vectors.
    pub matrices: [ByToken; 2],
    /// Whether each holds f32, and not bf16.
    pub are_wide: [bool; 2],
    /// A multiple of 8.
    pub width: u32,
}

/// Multiplies one element, or one 16-byte vector, at each step.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Rescale {
    pub walk: Walk<1>,
    /// The address of an f32.
    pub factor: u64,
    pub vector: bool,
}

/// Chooses a column in each row. A CTA takes one segment of a row.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Sample {
    /// A row's counter, its number and its result, which are single values; and its logits.
    pub rows: Rows<4>,
    pub counter_dtype: DType,
    pub out_dtype: DType,
    pub temperature: f32,
    pub seed: u64,
    pub segments: Divisor,
    /// A multiple of 8.
    pub segment_length: u32,
    /// With several segments, 16 bytes for each CTA, and for each row a `u32` that is zero before and after.
    pub candidates: u64,
    pub turns: u64,
}
