//! Matrix multiplication for NVIDIA GPUs, with every kernel in Rust.
//!
//! A [`Gpu`] gives out [`Stream`]s, and a stream makes [`Buffer`]s. Operations take [`View`]s of buffers, with any
//! strides, queue their work and return. Safe code cannot make that work race or touch freed memory, even across
//! streams and threads. Bad input gives an [`Error`], never a panic.
//!
//! ```
//! # fn main() -> ferrogemm::Result<()> {
//! let gpu = ferrogemm::Gpu::emulated()?;   // or `Gpu::new(0)`
//! let stream = gpu.stream()?;
//! let x = stream.upload(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
//! let mut y = stream.zeros::<f32>(6)?;
//! stream.copy(x.view([2, 3])?.t(), y.view_mut([3, 2])?)?;
//! assert_eq!(stream.download(&y)?, [1.0, 4.0, 2.0, 5.0, 3.0, 6.0]);
//! # Ok(()) }
//! ```
//!
//! The items documented here are stable. The `cu*` symbols that this crate defines, the names of its kernels, and the
//! crates `ferrogemm-kernels` and `ferrogemm-emulator` are internal.
#![warn(missing_docs)]

// The modules, in layers with a blank line between. Each uses only earlier layers, which `tests/layers.rs` checks.
mod error;
mod fp8;

// The driver, and plain descriptions of data.
mod driver;
mod element;
mod layout;
mod occupancy;

// What a GPU can do, and the order of work on it.
mod limits;
mod order;
mod tensor_map;

mod costs;

// What a GPU holds.
mod kernels;
mod pool;

mod gpu;

// Memory whose uses are tracked.
mod resource;

mod view;

// What every operation launches through.
mod call;

mod stream;

// Buffers, and the operations that others build on.
mod memory;
pub mod ops;

// The main operations.
mod attention;
mod gemm;
mod module;
mod transfer;

mod checkpoint;
mod host_gemm;
mod loss;

// Adapters for other code.
#[cfg(feature = "ndarray")]
mod arrays;
#[doc(hidden)]
pub mod internal;

pub use attention::Attention;
pub use attention::backward::AttentionBackward;
pub use call::{Loan, ScratchAllocator};
pub use checkpoint::GptqVersion;
pub use element::{Element, Float, Multiplies, Scalar};
pub use error::{Error, Result};
pub use fp8::{F8E4M3, F8E5M2};
pub use gemm::{
    Activation, Code, Epilogue, EpilogueArgument, Gemm, Precision, Rung, WeightParts, Weights, WeightsGemm,
    linear_swiglu, swiglu_linear_backward,
};
pub use gpu::Gpu;
pub use half::{bf16, f16};
pub use host_gemm::HostGemm;
pub use layout::Layout;
pub use loss::LinearCrossEntropy;
pub use memory::{Advice, Buffer, HostSlice, HostSliceMut, Location, Managed, Pinned};
pub use module::{Function, KernelLaunch, Module};
pub use num_complex::Complex;
pub use occupancy::{Occupancy, SmResource, occupancy};
pub use pool::MemoryUsage;
pub use stream::{Event, Graph, Priority, Stream};
pub use view::{View, ViewMut};

/// Compiles the README's example.
#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;
