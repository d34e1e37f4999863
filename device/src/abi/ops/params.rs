//! The parameters of the memory-bound kernels. Unless it says otherwise, a walk lists its target last.

use super::Walk;
use crate::abi::{DType, Divisor};

/// Copies one aligned unit at each step.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct CopyUnits {
    pub walk: Walk<2>,
    /// 1, 2, 4, 8 or 16.
    pub unit_bytes: u32,
}

/// Copies one row at each step, however it is aligned.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct CopyRows {
    pub rows: Walk<2>,
    pub row_bytes: u32,
    /// The most aligned 16-byte chunks that a row of the target touches.
    pub chunks_per_row: Divisor,
    /// The source's lowest address, and the one after its highest. Nothing outside them is read.
    pub readable: [u64; 2],
}

/// A batch of matrices whose rows are contiguous in the source, and whose columns are in the target.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Transpose {
    pub matrices: Walk<2>,
    /// Rows and columns of a matrix.
    pub size: [u32; 2],
    /// Rows and columns of the part that one CTA moves.
    pub tile: [Divisor; 2],
    /// Tiles down and across a matrix.
    pub tiles: [Divisor; 2],
    /// The leading dimensions: from row to row in the source, and from column to column in the target.
    pub pitch_bytes: [u32; 2],
}

/// Converts one element, or one vector, at each step.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Cast {
    pub walk: Walk<2>,
    pub to: DType,
    /// Whether a step is 16 bytes of the wider type.
    pub vector: bool,
}

/// Adds one pair of elements, or of 16-byte vectors, at each step.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Add {
    pub walk: Walk<3>,
    pub vector: bool,
}

/// What a reduction makes of its terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Reduction {
    Sum,
    Max,
}

/// Reduces the terms of each result, or a share of them.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Reduce {
    /// For each result, its place and the offset of its terms.
    pub results: Walk<2>,
    /// The terms of a result whose offset is zero, as elements or 16-byte vectors.
    pub terms: Walk<1>,
    /// `results.steps`, to divide by.
    pub result_count: Divisor,
    /// Into how many partial results each is split.
    pub parts: u32,
    /// From one partial result to the next.
    pub part_stride_bytes: u64,
    /// The logarithm of how many threads share a part.
    pub group_log2: u32,
    pub reduction: Reduction,
    pub to: DType,
    pub vector: bool,
}

/// Normalises one row at each step.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Softmax {
    pub rows: Walk<2>,
    /// From element to element in the source and the target.
    pub stride_bytes: [i64; 2],
    pub length: u32,
    /// The logarithm of how many threads share a row.
    pub group_log2: u32,
    /// Whether rows are whole aligned 16-byte vectors.
    pub vector: bool,
}

/// One of the two passes over rows too long for a CTA's registers. A CTA takes one segment of a row.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct LongSoftmax {
    pub softmax: Softmax,
    /// Segments in a row: no more than a CTA has threads.
    pub segments: Divisor,
    pub segment_length: u32,
    /// A maximum and a sum for each CTA, which the first pass writes and the second reads.
    pub summaries: u64,
    pub second_pass: bool,
}

/// Indices into the rows of a table.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Indices {
    /// A 32-bit or 64-bit integer type.
    pub dtype: DType,
    /// Rows in the table.
    pub rows: u64,
    /// The rows that this launch deals with: the first, and how many.
    pub window: [u64; 2],
    /// For a scatter, a `u32` for each row of the window: the last position that names it.
    pub owners: u64,
}

/// Finds the owner of each row that a scatter writes.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Claim {
    /// An index, and its position among the indices.
    pub walk: Walk<2>,
    pub indices: Indices,
    /// A counter that is zero before and after.
    pub barrier: u64,
}

/// Rewrites a complex number at each step: as `z`, which is the source conjugated and scaled as asked, or as the two
/// pairs of a real 2×2 matrix, `(re z, ±im z)` and `(±im z, ±re z)`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Repack {
    /// The source and the first pair, each aligned to its size. They may be the same.
    pub walk: Walk<2>,
    /// The real and imaginary parts of the factor, if it `scales`.
    pub factor: [f64; 2],
    /// From the first pair to the second, or 0 if there is none.
    pub second_bytes: i64,
    pub conjugates: bool,
    pub scales: bool,
    /// Which of the three ± are −.
    pub negates: [bool; 3],
}

/// A matrix whose rows after the last group become zeros.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct PastGroups {
    pub groups: crate::abi::Segments,
    pub out: u64,
    /// Each below 2³¹.
    pub sizes: [u32; 2],
    pub stride_bytes: [i64; 2],
    pub element_bytes: u32,
}

/// Moves one aligned unit between a dense array and the row of a table that an index names, at each step.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Indexed {
    /// An index, its position among the indices, the unit in row 0 of the table, and the unit in the dense array.
    pub walk: Walk<4>,
    pub indices: Indices,
    pub row_stride_bytes: i64,
    /// 1, 2, 4, 8 or 16.
    pub unit_bytes: u32,
    /// Where a bad index is reported.
    pub fault: u64,
}

/// Words of 64 bits: the number of times that have been noted, and then those times.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Stamps {
    pub address: u64,
    /// For so many times.
    pub room: u64,
}
