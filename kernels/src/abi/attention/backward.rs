//! The kernels of attention's backward pass.

pub use ferrogemm_device::abi::attention::backward::*;

use crate::abi::{DType, Entry, Kernel, entry};
#[cfg(target_os = "cuda")]
use ferrogemm_device::{attention::backward as body, number};

macro_rules! helpers {
    ($(
        $(#[$doc:meta])*
        $static:ident: $type:ty = $name:literal, arch $arch:tt, $threads:ident, $shared_bytes:expr, $($body:ident)::+;
    )*) => {$(
        $(#[$doc])*
        pub static $static: Kernel<$type> = entry! {
            name: $name, arch: $arch, threads: $threads, min_blocks: LONE_THREADS / $threads,
            shared_bytes: $shared_bytes, tuned: true, waits: true, |p: &$type| body::$($body)::+(p)
        };
    )*};
}

helpers! {
    /// Lists the tiles of packed sequences.
    LIST: Params = "backward_list", arch 75, HELPER_THREADS, 0, lengths::list_tiles;
    /// Zeroes the gradients of keys past a length.
    CLEAR: Params = "backward_clear", arch 75, HELPER_THREADS, 0, lengths::clear_unused_keys;
    /// Writes each query's statistics.
    PREPARE: Params = "backward_prepare", arch 75, HELPER_THREADS, 0, statistics::prepare;
    /// Sums the gradient of the sinks.
    SINKS: Params = "backward_sinks", arch 75, LONE_THREADS, LONE_THREADS / 8, statistics::sum_sinks;
    /// Rounds the gradients that a Hopper kernel left in f32.
    FINISH: hopper::Finish = "backward_finish", arch 901, HELPER_THREADS, 0, hopper::blocks::finish;
}

/// A portable kernel.
#[derive(Debug)]
pub struct Portable {
    pub kernel: Kernel<Params>,
    /// `None` for a plain kernel, which takes every type.
    pub dtype: Option<DType>,
    /// The largest head size.
    pub width: u32,
    /// The tokens of the other side in one step.
    pub step: u32,
}

macro_rules! portable {
    (plain $width:literal, resident $resident:literal) => {
        portable!(
            concat!("backward_plain_", $width), 75, None, $width, PLAIN_STEP, $resident,
            4 * (HALF_TILE + PLAIN_STEP) * PLAIN_PITCH, body::portable::plain::Plain
        )
    };
    ($name:literal $dtype:ident $type:ty, $width:literal, step $step:literal, resident $resident:literal) => {
        portable!(
            concat!("backward_mma_", $name, "_", $width), 80, Some(DType::$dtype), $width, $step, $resident,
            2 * DType::$dtype.bytes() as u32 * (HALF_TILE + 2 * $step) * $width,
            body::portable::mma::Mma<$type, $width, $step>
        )
    };
    ($name:expr, $arch:tt, $dtype:expr, $width:expr, $step:expr, $resident:expr, $shared_bytes:expr, $engine:ty) => {{
        let kernel = entry! {
            name: $name, arch: $arch, threads: PORTABLE_THREADS, min_blocks: $resident, shared_bytes: $shared_bytes,
            tuned: true, waits: true,
            |p: &Params| body::portable::run::<$engine, { $step as usize / 2 }, { $width / 2 }>(p)
        };
        Portable { kernel, dtype: $dtype, width: $width, step: $step }
    }};
}

/// The faster come first, and of those the narrower.
pub static PORTABLE: &[Portable] = &[
    portable!("f16" F16 number::F16, 64, step 32, resident 2),
    portable!("f16" F16 number::F16, 128, step 32, resident 2),
    portable!("f16" F16 number::F16, 256, step 16, resident 2),
    portable!("bf16" BF16 number::Bf16, 64, step 32, resident 2),
    portable!("bf16" BF16 number::Bf16, 128, step 32, resident 2),
    portable!("bf16" BF16 number::Bf16, 256, step 16, resident 2),
    portable!("f32" F32 f32, 64, step 32, resident 2),
    portable!("f32" F32 f32, 128, step 16, resident 2),
    portable!(plain 128, resident 2),
    portable!(plain 256, resident 2),
];

/// A kernel for Hopper.
#[derive(Debug)]
pub struct Hopper {
    pub kernel: Kernel<hopper::Params>,
    pub dtype: DType,
    pub shape: hopper::Shape,
}

macro_rules! hopper {
    ($type:ident, $dtype:ident, $name:expr, $shape:expr) => {{
        const SHAPE: hopper::Shape = $shape;
        let kernel = entry! {
            name: $name, arch: 901, threads: hopper::THREADS, min_blocks: 1,
            shared_bytes: SHAPE.control_offset() + hopper::CONTROL_BYTES, tuned: true, waits: true,
            |p: &hopper::Params| {
                struct This;
                impl body::hopper::Tile for This {
                    type Element = number::$type;
                    const SHAPE: hopper::Shape = SHAPE;
                }
                body::hopper::run::<This, { SHAPE.step as usize }, { SHAPE.width as usize }>(p)
            }
        };
        assert!(kernel.entry.shared_bytes <= 227 << 10, "too much shared memory: use fewer stages");
        Hopper { kernel, dtype: DType::$dtype, shape: SHAPE }
    }};
    ($($name:literal: $shape:expr;)*) => {
        &[$(
            hopper!(F16, F16, concat!("backward_hopper_f16_", $name), $shape),
            hopper!(Bf16, BF16, concat!("backward_hopper_bf16_", $name), $shape),
        )*]
    };
}

const FUSED: hopper::Shape =
    hopper::Shape { width: 64, step: 128, stages: 6, fused: true, adjusts: false, drops: false };
const SPLIT: hopper::Shape =
    hopper::Shape { width: 64, step: 64, stages: 8, fused: false, adjusts: true, drops: false };

/// The faster come first. No fused kernel has heads of 256, whose dK and dV alone would take all the registers.
pub static HOPPER: &[Hopper] = hopper! {
    "fused_64": FUSED;
    "fused_128": hopper::Shape { width: 128, step: 64, ..FUSED };
    "dropout_64": hopper::Shape { drops: true, ..FUSED };
    "dropout_128": hopper::Shape { width: 128, step: 64, drops: true, ..FUSED };
    "split_256": hopper::Shape { width: 256, stages: 3, adjusts: false, ..SPLIT };
    "masked_64": SPLIT;
    "masked_128": hopper::Shape { width: 128, ..SPLIT };
    "masked_256": hopper::Shape { width: 256, stages: 3, ..SPLIT };
};

/// Every kernel of this section.
pub fn kernels() -> impl Iterator<Item = &'static Entry> {
    let helpers = [&LIST.entry, &CLEAR.entry, &PREPARE.entry, &SINKS.entry, &FINISH.entry].into_iter();
    let portable = PORTABLE.iter().map(|variant| &variant.kernel.entry);
    helpers.chain(portable).chain(HOPPER.iter().map(|variant| &variant.kernel.entry))
}
