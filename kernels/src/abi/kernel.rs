//! One row of the table of kernels.

use core::marker::PhantomData;
use core::ops::Deref;

/// The oldest architecture that runs a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Arch {
    /// Turing and later.
    Sm75,
    /// Ampere and later.
    Sm80,
    /// Ada and later.
    Sm89,
    /// Hopper and later.
    Sm90,
    /// Hopper, and nothing later.
    Sm90a,
}

impl Arch {
    /// From the number that `#[kernel(arch = ..)]` takes.
    pub const fn from_number(number: u32) -> Self {
        match number {
            75 => Self::Sm75,
            80 => Self::Sm80,
            89 => Self::Sm89,
            90 => Self::Sm90,
            901 => Self::Sm90a,
            _ => panic!("an architecture is 75, 80, 89, 90 or 901"),
        }
    }
}

/// What the host must know to load a kernel, whatever its parameters.
#[derive(Debug, PartialEq, Eq)]
pub struct Entry {
    /// The entry's symbol, and the name of its PTX module.
    pub name: &'static str,
    pub arch: Arch,
    /// Threads in a CTA.
    pub threads: u32,
    /// The most dynamic shared memory that it may be given.
    pub shared_bytes: u32,
    /// Whether a spill or any use of local memory is a fault.
    pub tuned: bool,
    /// Whether it waits for the kernel ahead before its first global access, and so may be launched early.
    pub waits: bool,
}

/// A kernel that takes a `P`. A launch asks for one, so the wrong parameters do not compile.
#[derive(Debug)]
pub struct Kernel<P> {
    pub entry: Entry,
    pub(super) takes: PhantomData<fn(&P)>,
}

impl<P> Deref for Kernel<P> {
    type Target = Entry;

    fn deref(&self) -> &Entry {
        &self.entry
    }
}

/// A row of a family whose kernels are each one type and one `Tile`.
#[derive(Debug)]
pub struct Variant<P, Tile> {
    pub kernel: Kernel<P>,
    pub dtype: super::DType,
    pub tile: Tile,
    /// This many CTAs fit in an SM's registers.
    pub resident: u32,
}

/// Defines a kernel's entry point on the GPU, and evaluates to its [`Kernel`] on both sides.
///
/// The body is compiled for the GPU alone. `min_blocks` CTAs must fit on an SM, which caps the registers.
macro_rules! entry {
    (
        name: $name:expr, arch: $arch:tt, threads: $threads:expr, min_blocks: $min_blocks:expr,
        shared_bytes: $shared_bytes:expr, tuned: $tuned:expr, waits: $waits:expr,
        |$params:ident: &$type:ty| $body:expr $(,)?
    ) => {{
        #[cfg(target_os = "cuda")]
        #[cuda_std::kernel(name = $name, arch = $arch, max_threads = $threads, min_blocks = $min_blocks)]
        unsafe fn entry(#[grid_constant] $params: &$type) {
            if const { $crate::abi::wanted::is_wanted(concat!("^", $name)) } {
                // SAFETY: the host launches it as this row says, with parameters that describe live memory.
                unsafe { $body }
            } else {
                $crate::abi::wanted::kernel_was_left_out()
            }
        }
        let entry = $crate::abi::Entry {
            name: $name,
            arch: $crate::abi::Arch::from_number($arch),
            threads: $threads,
            shared_bytes: $shared_bytes,
            tuned: $tuned,
            waits: $waits,
        };
        $crate::abi::Kernel::<$type> { entry, takes: core::marker::PhantomData }
    }};
}
pub(crate) use entry;
