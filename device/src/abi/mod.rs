//! What host and device agree on: the kernels' parameters, and the shapes of their tiles. It compiles for both.

mod activation;
pub mod attention;
mod divisor;
pub mod dmma;
mod dtype;
pub mod gemm;
pub mod gemv;
pub mod hopper;
pub mod import;
mod matrix;
pub mod mma;
pub mod ops;
pub mod own;
mod scheduler;
mod signs;
pub mod simt;
pub mod tiny;
pub mod tree;
pub mod weights;

pub use activation::Activation;
pub use divisor::Divisor;
pub use dtype::DType;
#[cfg(target_os = "cuda")]
pub(crate) use dtype::by_dtype;
pub use matrix::{Matrix, Scalar, Segments};
pub use signs::Signs;

/// The width of Hopper's widest swizzle, and so of a row of a tile in shared memory.
pub const SWIZZLE_BYTES: u32 = 128;

/// What a kernel found wrong with a number that only the device can see.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u64)]
pub enum Fault {
    /// It must be below its bound.
    Index = 1,
    /// It may be at most its bound.
    Size = 2,
}

/// How long L2 keeps what a copy reads: a value that `createpolicy` can give. That instruction would be worked out
/// again for each copy, so these are the constants that CUTLASS uses. They are only hints.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u64)]
pub enum Policy {
    #[default]
    Normal = 0x1000 << 48,
    /// It makes way for other data first.
    EvictFirst = 0x12f0 << 48,
}

/// A `CUtensorMap`: the driver's description of an array to Hopper's copy engine, the TMA.
#[derive(Clone, Copy, Debug)]
#[repr(C, align(64))]
pub struct TensorMap(pub [u8; 128]);

impl Default for TensorMap {
    fn default() -> Self {
        Self([0; 128])
    }
}
