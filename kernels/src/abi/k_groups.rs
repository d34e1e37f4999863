//! The GEMM kernels for groups that cut k, which give the gradient of experts' weights. Each family has a few.

use super::gemm::{Format, Params};
use super::hopper::{Groups, Schedule};
use super::{DType, Entry, entry, hopper, mma, simt};
#[cfg(target_os = "cuda")]
use ferrogemm_device::number::{Bf16, F16};

macro_rules! on_hopper {
    ($format:ident $name:literal, $schedule:ident, $width:literal) => {{
        const SHAPE: hopper::Shape = hopper::Shape {
            groups: Groups::AlongK,
            ..hopper::Shape::plain(Format::$format, Schedule::$schedule, 128, $width)
        };
        hopper::variant!(concat!("backward_gemm_hopper_", $name, "_128x", $width), SHAPE, $format, $schedule, Plain)
    }};
}

macro_rules! on_mma {
    ($format:ident $name:literal, $side:literal, depth $depth:literal, resident $resident:literal) => {{
        struct Row;
        impl mma::Shape for Row {
            const TILE: mma::Tile = TILE;
            const GROUPS_ALONG_K: bool = true;
        }
        const TILE: mma::Tile = super::own::mma(Format::$format, $side, $depth, 2, false);
        let kernel = entry! {
            name: concat!("backward_gemm_mma_", $name, "_", $side, "x", $side), arch: 80, threads: TILE.threads(),
            min_blocks: $resident, shared_bytes: TILE.shared_bytes([0; 3], TILE.stages), tuned: true, waits: true,
            |p: &Params| ferrogemm_device::gemm::mma::run::<$format, Row, { TILE.sums() }>(p, &())
        };
        mma::Variant { kernel, tile: <Row as mma::Shape>::TILE, resident: $resident }
    }};
}

macro_rules! on_cuda_cores {
    ($type:ty, $dtype:ident $name:literal, $rows:literal, thread $thread:tt) => {{
        struct Row;
        impl simt::Shape for Row {
            const TILE: simt::Tile = TILE;
            const GROUPS_ALONG_K: bool = true;
        }
        const TILE: simt::Tile = simt::Tile {
            sum_bytes: if DType::$dtype.bytes() == 8 { 8 } else { 4 },
            ..super::own::simt([$rows, 64, 8], $thread, false)
        };
        let kernel = entry! {
            name: concat!("backward_gemm_simt_", $name, "_", $rows, "x64"), arch: 75, threads: TILE.threads(),
            min_blocks: 3, shared_bytes: 2 * TILE.stage_bytes(), tuned: true, waits: true,
            |p: &Params| ferrogemm_device::gemm::simt::run::<$type, Row, { TILE.sums() }>(p, &())
        };
        simt::Variant { kernel, dtype: DType::$dtype, tile: <Row as simt::Shape>::TILE, resident: 3 }
    }};
}

pub static HOPPER: &[hopper::Variant] = &[
    on_hopper!(F16 "f16", Cooperative, 256),
    on_hopper!(F16 "f16", PingPong, 128),
    on_hopper!(Bf16 "bf16", Cooperative, 256),
    on_hopper!(Bf16 "bf16", PingPong, 128),
];

pub static MMA: &[mma::Variant] = &[
    on_mma!(F16 "f16", 128, depth 32, resident 2),
    on_mma!(F16 "f16", 64, depth 64, resident 3),
    on_mma!(Bf16 "bf16", 128, depth 32, resident 2),
    on_mma!(Bf16 "bf16", 64, depth 64, resident 3),
];

pub static SIMT: &[simt::Variant] = &[
    on_cuda_cores!(F16<false>, F16 "f16", 128, thread [8, 8]),
    on_cuda_cores!(Bf16<false>, BF16 "bf16", 128, thread [8, 8]),
    on_cuda_cores!(f32, F32 "f32", 128, thread [8, 8]),
    on_cuda_cores!(f64, F64 "f64", 64, thread [8, 4]),
];

pub fn kernels() -> impl Iterator<Item = &'static Entry> {
    let kernels = HOPPER.iter().map(|variant| &variant.kernel.entry);
    let kernels = kernels.chain(MMA.iter().map(|variant| &variant.kernel.entry));
    kernels.chain(SIMT.iter().map(|variant| &variant.kernel.entry))
}
