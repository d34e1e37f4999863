//! The tuned GEMM kernels.
//!
//! Each family has its own main loop. They share the tile scheduler (`abi::gemm::Scheduler`), the reduction of
//! split-K ([`split_k`]) and the [`epilogue`].

pub mod dmma;
pub mod epilogue;
pub mod gemv;
pub mod groups;
pub mod hopper;
pub mod mma;
pub(crate) mod operand;
pub mod simt;
pub mod split_k;
pub mod tiny;
pub mod weights;
