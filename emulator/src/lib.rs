//! Runs PTX on the CPU, and checks it.
//!
//! A [`Device`] owns memory, a [`Module`] holds decoded kernels, and [`Device::launch`] runs one to its end. The
//! result is the launch's [`Counters`], or a [`Fault`] that names the kernel, block, thread and line.
//!
//! This crate is internal to ferrogemm: its interface may change in any release.

mod check;
mod config;
mod counters;
mod device;
pub mod driver;
mod fault;
mod float;
mod float_mode;
mod heap;
mod isa;
mod lanes;
mod launch;
mod lower;
mod machine;
mod memory;
mod module;
mod program;
mod syntax;
mod tensor_map;
mod types;

pub use config::{Config, Limits};
pub use counters::Counters;
pub use device::Device;
pub use fault::{Fault, FaultKind, Site};
pub use launch::Launch;
pub use module::{Kernel, Module};
pub use tensor_map::TensorMapDescription;
