//! The inside of a GPU: its limits, kernels and context, and the emulator's records.

use super::{Limits, abi};
use crate::driver::{Checked, Context};
use crate::kernels::Embedded;
use crate::{Error, Gpu, Result};
use cust::function::FunctionAttribute;

#[cfg(feature = "emulator")]
pub use ferrogemm_emulator::{Config, Counters, driver::kernels_run as emulated_kernels};

/// What the driver says of a loaded kernel. The emulator allots no registers or local memory, and gives zero for them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KernelResources {
    /// Registers of each thread.
    pub registers: u32,
    /// Shared memory that the kernel declares, apart from what a launch gives it.
    pub static_shared_bytes: u32,
    /// Local memory of each thread.
    pub local_bytes: u32,
}

/// How many GPUs the driver finds.
pub fn device_count() -> Result<usize> {
    Context::count()
}

/// An emulated GPU of an architecture written as in `sm_86`, with this many SMs.
#[cfg(feature = "emulator")]
pub fn emulated(arch: u32, multiprocessors: u32) -> Result<Gpu> {
    emulated_with(Config { multiprocessors, ..Config::for_arch(arch) })
}

/// An emulated GPU of any configuration.
#[cfg(feature = "emulator")]
pub fn emulated_with(config: Config) -> Result<Gpu> {
    Gpu::open(Context::emulated(config)?)
}

/// Starts or stops the records that [`take_launches`] returns. A real GPU keeps none.
#[cfg(feature = "emulator")]
pub fn record_launches(gpu: &Gpu, on: bool) {
    if gpu.is_emulated() {
        ferrogemm_emulator::driver::record_launches(gpu.context().handle().pointer(), on);
    }
}

/// The name and counters of each launch that has run since the last call. Wait for the stream first.
#[cfg(feature = "emulator")]
pub fn take_launches(gpu: &Gpu) -> Vec<(String, Counters)> {
    match gpu.is_emulated() {
        true => ferrogemm_emulator::driver::take_launches(gpu.context().handle().pointer()),
        false => Vec::new(),
    }
}

/// What planners know of a GPU.
pub fn limits(gpu: &Gpu) -> &Limits {
    gpu.limits()
}

/// Asks the driver afresh for [`Limits::resident_clusters`], which opening a GPU estimates if the question fails.
pub fn resident_clusters(gpu: &Gpu) -> Result<[u32; 9]> {
    let _entered = gpu.context().enter()?;
    crate::kernels::resident_clusters(gpu.context(), gpu.limits()).map(|(clusters, _)| clusters)
}

/// The kernels of ours that a GPU has loaded.
pub fn loaded_kernels(gpu: &Gpu) -> Vec<&'static str> {
    gpu.kernels().names()
}

/// The kernels whose machine code this build embeds.
pub fn assembled_kernels() -> impl Iterator<Item = &'static str> {
    crate::kernels::Embedded::assembled()
}

/// Loads a kernel, and says whether the driver took its embedded machine code.
pub fn runs_as_assembled(gpu: &Gpu, name: &str) -> Result<bool> {
    Ok(gpu.load(kernel(name)?)?.is_assembled)
}

/// Text with a digest of the machine code that this build embeds.
pub fn machine_code_stamp() -> &'static str {
    crate::kernels::STAMP
}

/// Whether a kernel is in this build.
pub fn is_built(name: &str) -> bool {
    Embedded::find(name).is_some()
}

/// A kernel's PTX, if it is in this build.
pub fn ptx(name: &str) -> Option<String> {
    Embedded::find(name).map(Embedded::ptx)
}

/// Loads a kernel. Threads may load different ones at once.
pub fn load_kernel(gpu: &Gpu, name: &str) -> Result<()> {
    gpu.load(kernel(name)?).map(drop)
}

/// Loads a kernel, and asks the driver what it takes.
pub fn kernel_resources(gpu: &Gpu, name: &str) -> Result<KernelResources> {
    let (loaded, _entered) = (gpu.load(kernel(name)?)?, gpu.context().enter()?);
    let get = |attribute| loaded.function.get_attribute(attribute).checked().map(|value| value as u32);
    Ok(KernelResources {
        registers: get(FunctionAttribute::NumRegisters)?,
        static_shared_bytes: get(FunctionAttribute::SharedMemorySizeBytes)?,
        local_bytes: get(FunctionAttribute::LocalSizeBytes)?,
    })
}

/// Loads a kernel, and asks the driver how many of its blocks fit on an SM with this much dynamic shared memory.
pub fn resident_blocks(gpu: &Gpu, name: &str, shared_bytes: u32) -> Result<u32> {
    let kernel = kernel(name)?;
    let (loaded, _entered) = (gpu.load(kernel)?, gpu.context().enter()?);
    loaded.function.max_active_blocks_per_multiprocessor(kernel.threads.into(), shared_bytes as usize).checked()
}

/// Runs `body` with the GPU's context current, as cuBLAS needs.
pub fn with_context<T>(gpu: &Gpu, body: impl FnOnce() -> T) -> Result<T> {
    let _entered = gpu.context().enter()?;
    Ok(body())
}

fn kernel(name: &str) -> Result<&'static abi::Entry> {
    let unknown = || Error::invalid("name", format!("is {name:?}, which is no kernel's"));
    abi::kernels().find(|kernel| kernel.name == name).ok_or_else(unknown)
}
