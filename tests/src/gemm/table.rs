//! What the tests need to know of each tuned kernel, from the table of kernels.

use super::mode::{FAST, Mode, SPLIT};
use ferrogemm::internal::abi::{Entry, dmma, gemv, hopper, mma, simt, tiny};

/// A kernel, and the sizes at which its edges lie.
#[derive(Clone, Copy)]
pub struct Row {
    pub kernel: &'static Entry,
    pub mode: Mode,
    /// The rows and columns of a tile, and the length of a k-block.
    pub tile: [usize; 3],
    /// At least as many k-blocks as shared memory holds.
    pub stages: usize,
    pub gated: bool,
    pub kind: Kind,
    pub groups: Groups,
    /// Whether it takes scales that vary along k.
    pub block_scales: bool,
}

/// Whether a kernel takes groups.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Groups {
    Never,
    Also,
    Only,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// On tensor cores, and each CTA takes many tiles.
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

impl Row {
    fn new(kernel: &'static Entry, mode: Mode, tile: [u32; 3], stages: u32, gated: bool, kind: Kind) -> Self {
        let (tile, stages) = (tile.map(|side| side as usize), stages as usize);
        Self { kernel, mode, tile, stages, gated, kind, groups: Groups::Also, block_scales: mode.is_fp8() }
    }
}

fn hopper_row(hopper::Variant { kernel, shape }: &'static hopper::Variant) -> Row {
    let stages = hopper::SHARED_BYTES / ((shape.rows + shape.width) * ferrogemm::internal::abi::SWIZZLE_BYTES);
    let kind = Kind::Persistent { takes_turns: shape.schedule == hopper::Schedule::PingPong };
    let mode =
        Some(Mode::of(shape.formats[0])).filter(|mode| !mode.is_fp8() || shape.promotion.is_some()).unwrap_or(FAST);
    let groups = match shape.groups {
        hopper::Groups::Never => Groups::Never,
        hopper::Groups::Also => Groups::Also,
        hopper::Groups::Only => Groups::Only,
        hopper::Groups::AlongK => unreachable!("those kernels have a table of their own"),
    };
    let row = Row::new(kernel, mode, [shape.rows, shape.cols(), shape.depth()], stages, shape.gated, kind);
    Row { groups, block_scales: shape.takes_block_scales(), ..row }
}

fn mma_row(mma::Variant { kernel, tile, .. }: &'static mma::Variant) -> Row {
    let mode = Mode::of(tile.format);
    let row = Row::new(kernel, mode, [tile.rows, tile.cols, tile.depth], tile.stages, tile.gated, Kind::TensorCores);
    Row { groups: if mode == SPLIT { Groups::Never } else { Groups::Also }, ..row }
}

fn dmma_row<P>(dmma::Variant { kernel, dtype, tile, .. }: &'static dmma::Variant<P>) -> Row {
    let row =
        Row::new(kernel, (*dtype).into(), [tile.rows, tile.cols, tile.depth], tile.stages, false, Kind::TensorCores);
    Row { groups: if tile.tma { Groups::Never } else { Groups::Also }, ..row }
}

/// Its CTAs have no tile of their own, so these are just sizes that fill a few.
fn tiny_row(tiny::Variant { kernel, dtype, .. }: &'static tiny::Variant) -> Row {
    Row { groups: Groups::Never, ..Row::new(kernel, (*dtype).into(), [24, 16, 16], 1, false, Kind::CudaCores) }
}

fn simt_row(simt::Variant { kernel, dtype, tile, .. }: &'static simt::Variant) -> Row {
    let mode = if tile.promotes { SPLIT } else { (*dtype).into() };
    Row::new(kernel, mode, [tile.rows, tile.cols, tile.depth], 2, tile.gated, Kind::CudaCores)
}

fn gemv_row(gemv::Variant { kernel, dtype, tile, .. }: &'static gemv::Variant) -> Row {
    let (spread, kind) = (tile.max_spread() - 1, Kind::Vector { column_major: !tile.k_major });
    let row = Row::new(kernel, (*dtype).into(), [tile.rows(spread), tile.cols, tile.depth(spread - 1)], 1, false, kind);
    Row { groups: Groups::Never, ..row }
}

pub fn rows() -> impl Iterator<Item = Row> {
    let tensor_cores = hopper::VARIANTS.iter().map(hopper_row).chain(mma::VARIANTS.iter().map(mma_row));
    let cuda_cores = simt::VARIANTS.iter().map(simt_row).chain(gemv::VARIANTS.iter().map(gemv_row));
    let doubles = dmma::VARIANTS.iter().map(dmma_row).chain(dmma::TMA_VARIANTS.iter().map(dmma_row));
    tensor_cores.chain(doubles).chain(cuda_cores).chain(tiny::VARIANTS.iter().map(tiny_row))
}

pub fn row_of(name: &str) -> Row {
    rows().find(|row| row.kernel.name == name).expect("every GEMM kernel has a row")
}
