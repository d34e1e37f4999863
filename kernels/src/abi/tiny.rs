//! The GEMM kernels for small matrices in large batches, and for a short k.

pub use ferrogemm_device::abi::tiny::*;

use super::{DType, entry};

/// One row of the table. It takes a few lanes for each tile.
pub type Variant = super::Variant<Params, Tile>;

macro_rules! variants {
    ($($name:ident: $type:ty, $dtype:ident, rows $rows:literal, depth $depth:literal, resident $resident:literal;)*) => {
        /// This family's section of the table.
        pub static VARIANTS: &[Variant] = &[$({
            let kernel = entry! {
                name: stringify!($name), arch: 75, threads: THREADS, min_blocks: $resident,
                shared_bytes: 0, tuned: true, waits: true,
                |p: &Params| ferrogemm_device::gemm::tiny::run::<$type, $rows, $depth>(p)
            };
            Variant { kernel, dtype: DType::$dtype, tile: Tile { rows: $rows, depth: $depth }, resident: $resident }
        }),*];
    };
}

#[cfg(target_os = "cuda")]
use ferrogemm_device::number::{Bf16, F16};

variants! {
    tiny_f16_1:  F16<false>,  F16,  rows 1, depth 8, resident 4;
    tiny_f16_4:  F16<false>,  F16,  rows 4, depth 4, resident 4;
    tiny_f16_8:  F16<false>,  F16,  rows 8, depth 2, resident 4;
    tiny_bf16_1: Bf16<false>, BF16, rows 1, depth 8, resident 4;
    tiny_bf16_4: Bf16<false>, BF16, rows 4, depth 4, resident 4;
    tiny_bf16_8: Bf16<false>, BF16, rows 8, depth 2, resident 4;
    tiny_f32_1:  f32,         F32,  rows 1, depth 8, resident 4;
    tiny_f32_4:  f32,         F32,  rows 4, depth 4, resident 4;
    tiny_f32_8:  f32,         F32,  rows 8, depth 2, resident 4;
    tiny_f64_1:  f64,         F64,  rows 1, depth 8, resident 4;
    tiny_f64_4:  f64,         F64,  rows 4, depth 2, resident 4;
    tiny_f64_8:  f64,         F64,  rows 8, depth 1, resident 3;
}
