//! The parameters of the memory-bound kernels.

mod layer;
mod params;
mod scaling;
mod walk;

pub use layer::*;
pub use params::*;
pub use scaling::*;
pub use walk::{Axis, MAX_STEPS, Walk};

use super::DType;

/// Threads in a CTA, for all but the softmax and the kernels that scale rows.
pub const THREADS: u32 = 256;
/// Steps that a thread takes at once. Their loads are in flight together, which is what hides memory's latency.
pub const BATCH: usize = 4;
/// Chunks that a thread of `COPY_ROWS` moves.
pub const ROW_BATCH: usize = 2;
/// The most elements in a tile of `TRANSPOSE_SHARED`.
pub const TILE_ELEMENTS: u32 = 4096;
/// Threads in a CTA of the softmax.
pub const SOFTMAX_THREADS: u32 = 512;

/// The elements of a row that a thread of the softmax has registers for.
pub const fn softmax_values(dtype: DType) -> u32 {
    if dtype.bytes() == 8 { 12 } else { 32 }
}
