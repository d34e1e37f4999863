//! The GEMM kernels in which a thread, or a part of a warp, computes a few results by itself.

use super::{Divisor, gemm};

/// The threads in a CTA.
pub const THREADS: u32 = 256;

/// One launch. Tiles are numbered along a row of the output, then down its matrix, then through the batch.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Params {
    pub gemm: gemm::Params,
    pub tiles: u32,
    /// The tiles across a matrix and down it, and the matrices along the inner batch dimension.
    pub sizes: [Divisor; 3],
    /// A tile has 2 to this power of neighbouring lanes, which take turns along k. At most 5.
    pub spread: u32,
}

/// Some results in one column. Their rows are spread evenly over the matrix, so that the first rows of neighbouring
/// tiles are neighbours, and so are their second rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tile {
    pub rows: u32,
    /// How many k a thread has in flight.
    pub depth: u32,
}
