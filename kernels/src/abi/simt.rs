//! The GEMM kernels that multiply on CUDA cores, and so run on any GPU and in any type.

use super::{DType, entry};

/// How a block shares out its tile of the output. Every size is a power of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tile {
    pub rows: u32,
    pub cols: u32,
    /// The length of a k-block.
    pub depth: u32,
    /// What one thread computes. A warp is 4 threads down and 8 across.
    pub thread_rows: u32,
    pub thread_cols: u32,
    /// Whether it multiplies by the gate as well as by B.
    pub gated: bool,
    /// Whether it adds up stretches of k by themselves, and then their sums. Rounding errors then grow more slowly.
    pub promotes: bool,
    /// The size of a sum. Shared memory holds operands widened to it.
    pub sum_bytes: u32,
}

impl Tile {
    pub const fn threads(&self) -> u32 {
        self.rows / self.thread_rows * (self.cols / self.thread_cols)
    }

    /// How many matrices A is multiplied by.
    pub const fn products(&self) -> u32 {
        1 + self.gated as u32
    }

    /// The sums that one thread keeps.
    pub const fn sums(&self) -> usize {
        (self.thread_rows * self.thread_cols * self.products()) as usize
    }

    /// The distance in shared memory from one k to the next, for an operand with `width` rows or columns. The padding
    /// spreads transposing stores over the banks.
    pub const fn pitch_bytes(&self, width: u32) -> u32 {
        width * self.sum_bytes + 16
    }

    /// One k-block of every operand.
    pub const fn stage_bytes(&self) -> u32 {
        self.depth * (self.pitch_bytes(self.rows) + self.products() * self.pitch_bytes(self.cols))
    }
}

/// A [`Tile`] as a type, for a kernel to be generic over.
pub trait Shape {
    const TILE: Tile;
}

/// One row of the table. It takes [`super::gemm::Params`], and a block for each item.
pub type Variant = super::Variant<Tile>;

macro_rules! variants {
    ($($name:ident: $type:ty, $dtype:ident, ($rows:literal, $cols:literal, $depth:literal),
        thread ($thread_rows:literal, $thread_cols:literal), gated $gated:literal, resident $resident:literal
        $(, promotes $promotes:literal)?;)*) => {
        /// This family's section of the table.
        pub static VARIANTS: &[Variant] = &[$({
            struct Row;
            impl Shape for Row {
                const TILE: Tile = Tile {
                    rows: $rows,
                    cols: $cols,
                    depth: $depth,
                    thread_rows: $thread_rows,
                    thread_cols: $thread_cols,
                    gated: $gated,
                    promotes: false $(|| $promotes)?,
                    sum_bytes: if DType::$dtype.bytes() == 8 { 8 } else { 4 },
                };
            }
            let kernel = entry! {
                name: stringify!($name), arch: 75, threads: Row::TILE.threads(), min_blocks: $resident,
                shared_bytes: 2 * Row::TILE.stage_bytes(), tuned: true, waits: true,
                |p: &super::gemm::Params| crate::gemm::simt::run::<$type, Row, { Row::TILE.sums() }>(p)
            };
            Variant { kernel, dtype: DType::$dtype, tile: Row::TILE, resident: $resident }
        }),*];
    };
}

#[cfg(target_os = "cuda")]
use crate::number::{Bf16, F16};

variants! {
    simt_f32_128x128:       f32,         F32,  (128, 128, 8), thread (16, 8), gated false, resident 2;
    simt_f32_64x64:         f32,         F32,  (64, 64, 16),  thread (8, 4),  gated false, resident 4;
    simt_f32_32x32:         f32,         F32,  (32, 32, 32),  thread (4, 4),  gated false, resident 8;
    simt_f32_promoting_128x64: f32,      F32,  (128, 64, 8),  thread (8, 8),  gated false, resident 2, promotes true;
    simt_f32_promoting_64x64:  f32,      F32,  (64, 64, 16),  thread (8, 4),  gated false, resident 3, promotes true;
    simt_f32_promoting_32x32:  f32,      F32,  (32, 32, 32),  thread (4, 4),  gated false, resident 6, promotes true;
    simt_f32_gated_64x64:   f32,         F32,  (64, 64, 8),   thread (8, 4),  gated true,  resident 3;
    simt_f64_64x64:         f64,         F64,  (64, 64, 8),   thread (8, 4),  gated false, resident 3;
    simt_f64_32x32:         f64,         F64,  (32, 32, 16),  thread (4, 2),  gated false, resident 4;
    simt_f64_gated_32x32:   f64,         F64,  (32, 32, 8),   thread (4, 2),  gated true,  resident 3;
    simt_f16_128x64:        F16<false>,  F16,  (128, 64, 8),  thread (8, 8),  gated false, resident 3;
    simt_f16_gated_64x64:   F16<false>,  F16,  (64, 64, 8),   thread (8, 4),  gated true,  resident 3;
    simt_bf16_128x64:       Bf16<false>, BF16, (128, 64, 8),  thread (8, 8),  gated false, resident 3;
    simt_bf16_gated_64x64:  Bf16<false>, BF16, (64, 64, 8),   thread (8, 4),  gated true,  resident 3;
}
