//! What the tests need to know of each tuned kernel, from the table of kernels.

use ferrogemm::internal::abi::gemm::Format;
use ferrogemm::internal::abi::{DType, Kernel, gemv, hopper, mma, simt};

/// A kernel, and the sizes at which its edges lie.
#[derive(Clone, Copy)]
pub struct Row {
    pub kernel: &'static Kernel,
    pub dtype: DType,
    /// The rows and columns of a tile, and the length of a k-block.
    pub tile: [usize; 3],
    /// At least as many k-blocks as shared memory holds.
    pub stages: usize,
    pub gated: bool,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// On tensor cores, and each block takes many tiles.
    Persistent {
        /// Whether two warpgroups take alternate tiles.
        takes_turns: bool,
    },
    TensorCores,
    CudaCores,
    /// On CUDA cores, for one column of tiles, and one order of A.
    Vector {
        column_major: bool,
    },
}

pub fn rows() -> impl Iterator<Item = Row> {
    let row = |kernel, dtype, tile: [u32; 3], stages: u32, gated, kind| Row {
        kernel,
        dtype,
        tile: tile.map(|side| side as usize),
        stages: stages as usize,
        gated,
        kind,
    };
    let plain = |variant: &&hopper::Variant| variant.shape.is_16_bit() && !variant.shape.grouped;
    let hopper = hopper::VARIANTS.iter().filter(plain).map(move |hopper::Variant { kernel, shape }| {
        let dtype = if shape.format == Format::F16 { DType::F16 } else { DType::BF16 };
        let stages = hopper::SHARED_BYTES / ((shape.rows + shape.width) * hopper::LINE_BYTES);
        let kind = Kind::Persistent { takes_turns: shape.team == hopper::Team::PingPong };
        row(kernel, dtype, [shape.rows, shape.cols(), shape.depth()], stages, shape.gated, kind)
    });
    let mma = mma::VARIANTS.iter().map(move |mma::Variant { kernel, dtype, tile, .. }| {
        row(kernel, *dtype, [tile.rows, tile.cols, tile.depth], tile.stages, tile.gated, Kind::TensorCores)
    });
    let simt = simt::VARIANTS.iter().map(move |simt::Variant { kernel, dtype, tile, .. }| {
        row(kernel, *dtype, [tile.rows, tile.cols, tile.depth], 2, tile.gated, Kind::CudaCores)
    });
    let gemv = gemv::VARIANTS.iter().map(move |gemv::Variant { kernel, dtype, tile, .. }| {
        let (spread, kind) = (tile.max_spread() - 1, Kind::Vector { column_major: !tile.along_k });
        row(kernel, *dtype, [tile.rows(spread), tile.cols, tile.depth(spread - 1)], 1, false, kind)
    });
    hopper.chain(mma).chain(simt).chain(gemv)
}
