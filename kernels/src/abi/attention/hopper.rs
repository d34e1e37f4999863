//! The Hopper attention kernels.

pub use ferrogemm_device::abi::attention::hopper::*;

use crate::abi::{DType, Kernel, entry};

/// A row of the table.
#[derive(Debug)]
pub struct Variant {
    pub kernel: Kernel<Params>,
    pub dtype: DType,
    pub shape: Shape,
}

/// Joins the pieces of tiles that were cut.
pub static JOIN: Kernel<Join> = entry! {
    name: "flash_join", arch: 901, threads: JOIN_THREADS, min_blocks: 4, shared_bytes: 0, tuned: true, waits: true,
    |p: &Join| ferrogemm_device::attention::hopper::join::run(p)
};

macro_rules! variant {
    ($type:ident, $dtype:ident, $name:expr, $shape:expr) => {{
        const SHAPE: Shape = $shape;
        let kernel = entry! {
            name: $name, arch: 901, threads: SHAPE.threads(), min_blocks: 1,
            shared_bytes: SHAPE.inbox_offset(SHAPE.consumers + 1), tuned: true, waits: true,
            |p: &Params| {
                struct This;
                impl ferrogemm_device::attention::hopper::Tile for This {
                    type Element = ferrogemm_device::number::$type;
                    const SHAPE: Shape = SHAPE;
                }
                ferrogemm_device::attention::hopper::run::<
                    This, { SHAPE.keys as usize }, { SHAPE.width as usize }, { SHAPE.value_width as usize },
                >(p)
            }
        };
        Variant { kernel, dtype: DType::$dtype, shape: SHAPE }
    }};
}

macro_rules! variants {
    ($($name:literal: $shape:expr;)*) => {
        &[$(
            variant!(F16, F16, concat!("flash_f16_", $name), $shape),
            variant!(Bf16, BF16, concat!("flash_bf16_", $name), $shape),
        )*]
    };
}

const NARROW: Shape = Shape {
    consumers: 3,
    keys: 128,
    width: 64,
    value_width: 64,
    stages: 8,
    early_scores: 0,
    stages_output: true,
    adjusts: false,
};
const MIDDLE: Shape = Shape { consumers: 2, width: 128, value_width: 128, stages: 5, early_scores: 24, ..NARROW };
const WIDE: Shape = Shape { keys: 64, width: 256, value_width: 256, early_scores: 0, stages_output: false, ..MIDDLE };

/// The narrower the heads, the more of a step is softmax, and the more consumers it takes to keep the tensor cores
/// busy. Masks, caps and dropout have kernels of their own, as they take registers.
pub static VARIANTS: &[Variant] = variants! {
    "192x64": NARROW;
    "128x64": Shape { consumers: 2, early_scores: 24, ..NARROW };
    "256x64": Shape { consumers: 4, keys: 64, stages: 12, ..NARROW };
    "192x96": Shape { keys: 96, width: 96, value_width: 96, stages: 5, ..NARROW };
    "128x128": MIDDLE;
    "128x192": Shape { keys: 96, width: 192, stages: 4, ..MIDDLE };
    "128x256": WIDE;
    "192x64_masked": Shape { keys: 64, stages: 12, adjusts: true, ..NARROW };
    "128x128_masked": Shape { keys: 64, stages: 8, early_scores: 0, adjusts: true, ..MIDDLE };
    "128x256_masked": Shape { adjusts: true, ..WIDE };
};
