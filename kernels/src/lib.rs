//! The device code of ferrogemm.
//!
//! [`abi`] is what the host knows: parameter structs and the table of kernels. It compiles for both sides, and the
//! rest for the GPU alone. This crate is internal: its interface may change in any release.

#![no_std]
// Counted loops over register arrays are the idiom here: they unroll, and the index names a register.
#![allow(clippy::needless_range_loop)]

pub mod abi;
#[cfg(target_os = "cuda")]
pub mod attention;
#[cfg(target_os = "cuda")]
pub mod fault;
#[cfg(target_os = "cuda")]
pub mod gemm;
#[cfg(target_os = "cuda")]
pub mod ladder;
#[cfg(target_os = "cuda")]
pub mod number;
#[cfg(target_os = "cuda")]
pub mod ops;
#[cfg(target_os = "cuda")]
pub mod ptx;
#[cfg(target_os = "cuda")]
pub mod ring;
