//! The GEMM kernels that multiply f32 and f64 on Hopper's f64 tensor cores.

pub use ferrogemm_device::abi::dmma::*;

use super::gemm::Params;
use super::{DType, entry};
#[cfg(target_os = "cuda")]
use ferrogemm_device::gemm::dmma::{run, tma::run as run_with_tma};

/// One row of the table. It takes a CTA for each item.
pub type Variant<P = Params> = super::Variant<P, Tile>;

macro_rules! variants {
    ($params:ty, $run:ident, tma $tma:literal; $($name:ident: $type:ty, $dtype:ident,
        ($rows:literal, $cols:literal, $depth:literal), warps $warps:tt, stages $stages:literal, resident $resident:literal;
    )*) => {
        &[$({
            struct Row;
            impl Shape for Row {
                const TILE: Tile = Tile {
                    rows: $rows,
                    cols: $cols,
                    depth: $depth,
                    warps: $warps,
                    stages: $stages,
                    element_bytes: DType::$dtype.bytes() as u32,
                    tma: $tma,
                };
            }
            let kernel = entry! {
                name: stringify!($name), arch: 901, threads: Row::TILE.launched_threads(), min_blocks: $resident,
                shared_bytes: Row::TILE.shared_bytes($stages), tuned: true, waits: true,
                |p: &$params| $run::<$type, Row, { Row::TILE.sums() }, { Row::TILE.part() }>(p)
            };
            Variant { kernel, dtype: DType::$dtype, tile: Row::TILE, resident: $resident }
        }),*]
    };
}

/// The kernels that copy with `cp.async`, and so take any strides.
pub static VARIANTS: &[Variant] = variants! {
    Params, run, tma false;
    dmma_f32_64x64:  f32, F32, (64, 64, 16),  warps [2, 2, 1], stages 4, resident 4;
    dmma_f32_64x32:  f32, F32, (64, 32, 32),  warps [2, 1, 2], stages 3, resident 4;
    dmma_f32_128x16: f32, F32, (128, 16, 16), warps [4, 1, 1], stages 3, resident 6;
    dmma_f32_32x32:  f32, F32, (32, 32, 32),  warps [1, 2, 2], stages 4, resident 6;
    dmma_f32_16x16:  f32, F32, (16, 16, 64),  warps [1, 1, 4], stages 4, resident 8;
    dmma_f64_64x64:  f64, F64, (64, 64, 16),  warps [2, 2, 1], stages 3, resident 3;
    dmma_f64_64x32:  f64, F64, (64, 32, 16),  warps [2, 2, 1], stages 3, resident 4;
    dmma_f64_128x16: f64, F64, (128, 16, 16), warps [4, 1, 1], stages 3, resident 5;
    dmma_f64_32x32:  f64, F64, (32, 32, 32),  warps [1, 2, 2], stages 3, resident 4;
    dmma_f64_32x16:  f64, F64, (32, 16, 32),  warps [1, 1, 4], stages 3, resident 5;
    dmma_f64_16x16:  f64, F64, (16, 16, 64),  warps [1, 1, 4], stages 3, resident 7;
};

/// Those whose operands the TMA brings.
pub static TMA_VARIANTS: &[Variant<TmaParams>] = variants! {
    TmaParams, run_with_tma, tma true;
    dmma_f64_tma_128x128: f64, F64, (128, 128, 16), warps [2, 4, 1], stages 6, resident 1;
    dmma_f64_tma_128x64:  f64, F64, (128, 64, 16),  warps [2, 2, 1], stages 4, resident 2;
    dmma_f64_tma_64x64:   f64, F64, (64, 64, 16),   warps [2, 2, 1], stages 4, resident 3;
    dmma_f64_tma_64x32:   f64, F64, (64, 32, 16),   warps [2, 2, 1], stages 4, resident 4;
    dmma_f64_tma_32x32:   f64, F64, (32, 32, 16),   warps [2, 2, 1], stages 6, resident 4;
};
