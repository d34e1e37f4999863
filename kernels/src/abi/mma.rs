//! The GEMM kernels that multiply with `mma.sync`.

pub use ferrogemm_device::abi::mma::*;

use super::gemm::{Format, Params};
use super::{Kernel, entry};
#[cfg(target_os = "cuda")]
use ferrogemm_device::{
    gemm::mma::arithmetic::{Double, Fp8, Int8, Split, Tf32},
    number::{Bf16, F16},
};

/// One row of the table. It takes a CTA for each item.
#[derive(Debug)]
pub struct Variant {
    pub kernel: Kernel<Params>,
    pub tile: Tile,
    /// This many CTAs fit in an SM's registers.
    pub resident: u32,
}

/// What a CTA can have on the GPUs with the least: sm_86, sm_89 and sm_120.
const SHARED_LIMIT: u32 = 99 * 1024;

/// Each section gives a format's name, its [`Format`], arithmetic, architecture and [step](Tile::step), and then its
/// tiles.
macro_rules! variants {
    ($($prefix:literal: $format:ident, $arithmetic:ty, arch $arch:tt, step $step:literal {
        $($name:literal: ($rows:literal, $cols:literal, $depth:literal), warps $warps:tt, stages $stages:literal,
            gated $gated:literal, resident $resident:literal;)*
    })*) => {
        /// This family's section of the table.
        pub static VARIANTS: &[Variant] = &[$($({
            struct Row;
            impl Shape for Row {
                const TILE: Tile = Tile {
                    format: Format::$format,
                    rows: $rows,
                    cols: $cols,
                    depth: $depth,
                    step: $step,
                    warps: $warps,
                    stages: $stages,
                    gated: $gated,
                    sm80: $arch >= 80,
                };
            }
            let kernel = entry! {
                name: concat!("mma_", $prefix, "_", $name), arch: $arch, threads: Row::TILE.threads(),
                min_blocks: $resident, shared_bytes: Row::TILE.shared_bytes([0; 3], $stages), tuned: true, waits: true,
                |p: &Params| ferrogemm_device::gemm::mma::run::<$arithmetic, Row, { Row::TILE.sums() }>(p, &())
            };
            assert!(kernel.entry.shared_bytes <= SHARED_LIMIT, "too much shared memory: use fewer stages");
            Variant { kernel, tile: Row::TILE, resident: $resident }
        },)*)*];
    };
}

/// The table, given the tiles that f16 and bf16 both come in and the sections of the other formats.
macro_rules! table {
    ($halves:tt $($others:tt)*) => {
        variants! {
            "f16": F16, F16, arch 80, step 16 $halves
            "bf16": Bf16, Bf16, arch 80, step 16 $halves
            $($others)*
        }
    };
}

table! {
    {
        "128x256x32":       (128, 256, 32),  warps [2, 4, 1], stages 4, gated false, resident 1;
        "128x128x32":       (128, 128, 32),  warps [2, 2, 1], stages 4, gated false, resident 2;
        "64x128x32":        (64, 128, 32),   warps [2, 2, 1], stages 4, gated false, resident 3;
        "128x32x64":        (128, 32, 64),   warps [8, 1, 1], stages 3, gated false, resident 2;
        "64x64x128":        (64, 64, 128),   warps [4, 2, 1], stages 2, gated false, resident 2;
        "64x64x64":         (64, 64, 64),    warps [2, 2, 1], stages 4, gated false, resident 4;
        "32x32x32":         (32, 32, 32),    warps [1, 1, 1], stages 4, gated false, resident 16;
        "16x16x32":         (16, 16, 32),    warps [1, 1, 1], stages 4, gated false, resident 16;
        "64x16x128":        (64, 16, 128),   warps [2, 1, 4], stages 4, gated false, resident 2;
        "32x32x128":        (32, 32, 128),   warps [2, 1, 4], stages 4, gated false, resident 2;
        "16x16x256":        (16, 16, 256),   warps [1, 1, 8], stages 4, gated false, resident 2;
        "gated_128x128x32": (128, 128, 32),  warps [2, 4, 1], stages 4, gated true,  resident 1;
        "gated_32x32x128":  (32, 32, 128),   warps [1, 2, 4], stages 3, gated true,  resident 1;
    }
    "f16_sm75": F16, F16<false>, arch 75, step 16 {
        "128x256x32":       (128, 256, 32),  warps [2, 4, 1], stages 2, gated false, resident 1;
        "64x64x64":         (64, 64, 64),    warps [2, 2, 1], stages 2, gated false, resident 2;
    }
    "f64": F64, Double, arch 80, step 4 {
        "128x128x16":       (128, 128, 16),  warps [2, 4, 1], stages 3, gated false, resident 1;
        "32x32x16":         (32, 32, 16),    warps [2, 2, 1], stages 4, gated false, resident 4;
    }
    "tf32": Tf32, Tf32, arch 80, step 8 {
        "128x128x16":       (128, 128, 16),  warps [2, 2, 1], stages 3, gated false, resident 2;
        "64x64x32":         (64, 64, 32),    warps [2, 2, 1], stages 3, gated false, resident 3;
    }
    "split": Split, Split, arch 80, step 16 {
        "128x128x16":       (128, 128, 16),  warps [2, 4, 1], stages 4, gated false, resident 1;
    }
    "i8": Int8, Int8, arch 80, step 32 {
        "128x128x64":       (128, 128, 64),  warps [2, 2, 1], stages 3, gated false, resident 2;
        "64x64x128":        (64, 64, 128),   warps [2, 2, 1], stages 3, gated false, resident 3;
        "16x64x128":        (16, 64, 128),   warps [1, 4, 1], stages 4, gated false, resident 4;
    }
    "fp8": Fp8, Fp8, arch 89, step 64 {
        "128x64x128":       (128, 64, 128),  warps [4, 2, 1], stages 3, gated false, resident 1;
        "64x64x128":        (64, 64, 128),   warps [4, 2, 1], stages 3, gated false, resident 1;
        "16x64x128":        (16, 64, 128),   warps [1, 4, 1], stages 4, gated false, resident 3;
    }
}
