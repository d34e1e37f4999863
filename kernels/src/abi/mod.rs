//! The table of kernels, beside the parameters that they take.
//!
//! Each family has a section of the table. A row both defines a kernel, on the GPU, and describes it to the host, so
//! a new row is built, planned with and tested without further edits.

pub mod attention;
pub mod dmma;
pub mod gemv;
pub mod hopper;
pub mod import;
pub mod k_groups;
mod kernel;
pub mod ladder;
pub mod layer;
pub mod mma;
pub mod ops;
pub mod simt;
pub mod tiny;
#[cfg(any(test, target_os = "cuda"))]
mod wanted;
pub mod weights;

pub use ferrogemm_device::abi::*;
pub(crate) use kernel::entry;
pub use kernel::{Arch, Entry, Kernel, Variant};

/// Every kernel that ships.
pub fn kernels() -> impl Iterator<Item = &'static Entry> {
    let kernels = hopper::VARIANTS.iter().map(|variant| &variant.kernel.entry);
    let kernels = kernels.chain(ops::kernels()).chain(layer::kernels());
    let kernels = kernels.chain(k_groups::kernels());
    let kernels = kernels.chain(attention::kernels());
    let kernels = kernels.chain(attention::backward::kernels());
    let kernels = kernels.chain(mma::VARIANTS.iter().map(|variant| &variant.kernel.entry));
    let kernels = kernels.chain(dmma::VARIANTS.iter().map(|variant| &variant.kernel.entry));
    let kernels = kernels.chain(dmma::TMA_VARIANTS.iter().map(|variant| &variant.kernel.entry));
    let kernels = kernels.chain(tiny::VARIANTS.iter().map(|variant| &variant.kernel.entry));
    let kernels = kernels.chain(simt::VARIANTS.iter().map(|variant| &variant.kernel.entry));
    let kernels = kernels.chain(gemv::VARIANTS.iter().map(|variant| &variant.kernel.entry));
    let kernels = kernels.chain(weights::kernels()).chain([&import::IMPORT.entry]);
    kernels.chain(ladder::VARIANTS.iter().map(|variant| &variant.kernel.entry))
}
