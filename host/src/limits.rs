//! What a GPU can hold and how fast it is, as plain data for planners.

use crate::driver::{Context, check, sys, variable};
use crate::{Error, Result};
use ferrogemm_kernels::abi::Arch;

// Values of `CUdevice_attribute`, several of which `cust` does not know.
const CLOCK_KHZ: u32 = 13;
const MULTIPROCESSORS: u32 = 16;
const MEMORY_CLOCK_KHZ: u32 = 36;
const MEMORY_BUS_BITS: u32 = 37;
const L2_BYTES: u32 = 38;
const THREADS_PER_MULTIPROCESSOR: u32 = 39;
const MAJOR: u32 = 75;
const MINOR: u32 = 76;
const SHARED_BYTES_PER_MULTIPROCESSOR: u32 = 81;
const REGISTERS_PER_MULTIPROCESSOR: u32 = 82;
pub(crate) const CONCURRENT_MANAGED_ACCESS: u32 = 89;
const SHARED_BYTES_PER_BLOCK: u32 = 97;
const BLOCKS_PER_MULTIPROCESSOR: u32 = 106;
const RESERVED_SHARED_BYTES_PER_BLOCK: u32 = 111;
pub(crate) const MEMORY_POOLS: u32 = 115;

/// A GPU's capacities and nominal speeds.
#[derive(Clone, Debug, PartialEq)]
pub struct Limits {
    /// The compute capability as in `sm_90`, after any cap from `FERROGEMM_ARCH`.
    pub arch: u32,
    /// The newest CUDA that the driver knows, as major and minor. It cannot compile a later release's PTX.
    pub cuda_version: (u32, u32),
    /// The number of SMs.
    pub multiprocessors: u32,
    /// Most shared memory of one block, static and dynamic together.
    pub shared_bytes_per_block: u32,
    /// Shared memory of one SM.
    pub shared_bytes_per_multiprocessor: u32,
    /// Shared memory that the system keeps for each resident block.
    pub reserved_shared_bytes_per_block: u32,
    /// Most threads resident on one SM.
    pub threads_per_multiprocessor: u32,
    /// Most blocks resident on one SM.
    pub blocks_per_multiprocessor: u32,
    /// 32-bit registers of one SM.
    pub registers_per_multiprocessor: u32,
    /// The size of the L2 cache.
    pub l2_bytes: u64,
    /// The SMs' highest clock. The emulator has none, and gives an H100's so that it plans like one.
    pub clock_hz: f64,
    /// The memory's nominal bandwidth. The emulator gives its SMs' share of an H100's.
    pub memory_bytes_per_second: f64,
    /// Whether its tensor cores multiply f64 as fast as its CUDA cores do f32. Only the name tells an H100 or an H200,
    /// which do, from an H20 or an H800, which are tens of times slower.
    pub fast_f64: bool,
    /// Whether its tensor cores run at half their rate when they sum in f32, as those of a GeForce card do.
    pub slow_f32_sums: bool,
    /// By cluster size, how many clusters can be resident when each block takes a whole SM. A cluster lies within one
    /// group of SMs, so this may be less than the SMs divided by the size. Zero from size 2 on without clusters.
    pub resident_clusters: [u32; 9],
}

impl Limits {
    /// An H100 SXM, for testing planners with no GPU. Its groups of SMs differ from chip to chip.
    pub fn h100() -> Self {
        const GROUPS: [u32; 8] = [16, 16, 16, 16, 16, 16, 18, 18];
        let clusters = |size| GROUPS.iter().filter_map(|group| group.checked_div(size as u32)).sum();
        Self {
            arch: 90,
            cuda_version: (13, 0),
            multiprocessors: 132,
            shared_bytes_per_block: 227 << 10,
            shared_bytes_per_multiprocessor: 228 << 10,
            reserved_shared_bytes_per_block: 1 << 10,
            threads_per_multiprocessor: 2048,
            blocks_per_multiprocessor: 32,
            registers_per_multiprocessor: 65536,
            l2_bytes: 50 << 20,
            clock_hz: 1.98e9,
            memory_bytes_per_second: 3.35e12,
            fast_f64: true,
            slow_f32_sums: false,
            resident_clusters: std::array::from_fn(clusters),
        }
    }

    /// Fills in the rates that only a GPU's name tells.
    pub fn named(self, name: &str) -> Self {
        let fast_f64 = self.arch == 90 && (name.contains("H100") || name.contains("H200"));
        Self { fast_f64, slow_f32_sums: name.contains("GeForce"), ..self }
    }

    /// An SM's rate through `mma.sync` with sums in f32, against that of a GPU for data centres.
    pub(crate) fn tensor_share(&self) -> f64 {
        match self.arch {
            80 | 90 | 100 | 103 => 1.0,
            _ if self.slow_f32_sums => 0.25,
            _ => 0.5,
        }
    }

    /// Whether kernels built for `arch` run here: the GPU has their instructions, and the driver knows their PTX.
    pub fn runs(&self, arch: Arch) -> bool {
        self.has_instructions_of(arch) && self.cuda_version >= first_cuda(arch)
    }

    /// The refusal of `subject`, if it is only the driver's age that keeps kernels built for `arch` from running.
    pub(crate) fn old_driver(&self, arch: Arch, subject: &str) -> Option<Error> {
        let ((major, minor), (has_major, has_minor)) = (first_cuda(arch), self.cuda_version);
        (self.has_instructions_of(arch) && !self.runs(arch)).then(|| {
            Error::Unsupported(format!(
                "{subject} needs an NVIDIA driver for CUDA {major}.{minor} or later, and this one is for \
                 {has_major}.{has_minor}; update the driver"
            ))
        })
    }

    fn has_instructions_of(&self, arch: Arch) -> bool {
        match arch {
            Arch::Sm75 => self.arch >= 75,
            Arch::Sm80 => self.arch >= 80,
            Arch::Sm89 => self.arch >= 89,
            Arch::Sm90 => self.arch >= 90,
            Arch::Sm90a => self.arch == 90,
        }
    }

    /// Asks the driver, but only estimates the resident clusters, as that question takes a kernel. The context is entered.
    pub(crate) fn query(context: &Context, name: &str) -> Result<Self> {
        let get = |which| attribute(context, which);
        let (major, minor) = compute_capability(context)?;
        if (major, minor) < (7, 5) {
            let needs = "ferrogemm needs 7.5 or later";
            return Err(Error::Unsupported(format!("this GPU has compute capability {major}.{minor}; {needs}")));
        }
        let multiprocessors = get(MULTIPROCESSORS)?;
        let mut limits = Self {
            arch: (major * 10 + minor).min(arch_cap()?),
            cuda_version: cuda_version()?,
            multiprocessors,
            shared_bytes_per_block: get(SHARED_BYTES_PER_BLOCK)?,
            shared_bytes_per_multiprocessor: get(SHARED_BYTES_PER_MULTIPROCESSOR)?,
            reserved_shared_bytes_per_block: get(RESERVED_SHARED_BYTES_PER_BLOCK)?,
            threads_per_multiprocessor: get(THREADS_PER_MULTIPROCESSOR)?,
            blocks_per_multiprocessor: get(BLOCKS_PER_MULTIPROCESSOR)?,
            registers_per_multiprocessor: get(REGISTERS_PER_MULTIPROCESSOR)?,
            l2_bytes: get(L2_BYTES)?.into(),
            clock_hz: f64::from(get(CLOCK_KHZ)?) * 1e3,
            // Two transfers in each clock.
            memory_bytes_per_second: f64::from(get(MEMORY_CLOCK_KHZ)?) * 2e3 * f64::from(get(MEMORY_BUS_BITS)? / 8),
            fast_f64: false,
            slow_f32_sums: false,
            resident_clusters: [0, multiprocessors, 0, 0, 0, 0, 0, 0, 0],
        };
        limits = limits.named(if context.is_emulated() { "H100" } else { name });
        if limits.clock_hz == 0.0 || limits.memory_bytes_per_second == 0.0 {
            let h100 = Self::h100();
            let share = f64::from(multiprocessors) / f64::from(h100.multiprocessors);
            (limits.clock_hz, limits.memory_bytes_per_second) = (h100.clock_hz, h100.memory_bytes_per_second * share);
        }
        if limits.arch >= 90 {
            let even = |size| multiprocessors.checked_div(size as u32).unwrap_or(0);
            limits.resident_clusters = std::array::from_fn(even);
        }
        limits.old_driver(Arch::Sm75, "ferrogemm").map_or(Ok(limits), Err)
    }
}

/// The CUDA release that brought the PTX version in which the builder writes kernels for `arch`.
pub(crate) fn first_cuda(arch: Arch) -> (u32, u32) {
    match arch {
        Arch::Sm75 | Arch::Sm80 => (12, 0),
        Arch::Sm90 | Arch::Sm90a => (12, 1),
        Arch::Sm89 => (12, 4),
    }
}

fn cuda_version() -> Result<(u32, u32)> {
    let mut version = 0;
    // SAFETY: the driver writes one integer.
    check(unsafe { sys::cuDriverGetVersion(&mut version) })?;
    Ok((version as u32 / 1000, version as u32 % 1000 / 10))
}

/// One `CUdevice_attribute`. The context is entered.
pub(crate) fn attribute(context: &Context, which: u32) -> Result<u32> {
    let mut value = 0;
    // SAFETY: the driver writes one integer.
    check(unsafe { sys::cuDeviceGetAttribute(&mut value, which, context.device) })?;
    Ok(value as u32)
}

pub(crate) fn compute_capability(context: &Context) -> Result<(u32, u32)> {
    Ok((attribute(context, MAJOR)?, attribute(context, MINOR)?))
}

fn arch_cap() -> Result<u32> {
    match variable("FERROGEMM_ARCH").as_deref() {
        None => Ok(u32::MAX),
        Some("sm_75") => Ok(75),
        Some("sm_80") => Ok(80),
        Some("sm_89") => Ok(89),
        Some(other) => {
            Err(Error::invalid("FERROGEMM_ARCH", format!("is {other:?}; set it to sm_75, sm_80 or sm_89, or unset it")))
        }
    }
}
