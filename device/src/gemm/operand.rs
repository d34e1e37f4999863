//! One CTA's part of an operand, described alike for A and B.
//!
//! A tile takes some rows of A and some columns of B. Either way it is a strip, `width` wide, that runs along k.

use crate::abi::Matrix;
use crate::abi::gemm::{Item, Params};
use crate::ptx::grid;
use crate::tile::global::step;
use core::ops::Range;

/// The rows of A, or the columns of B or the gate, that one item of work reads.
#[derive(Clone, Copy)]
pub struct Strip {
    /// Of the first element, at the item's first k.
    pub address: u64,
    /// In bytes, to the next row of A or column of B.
    pub width_stride: i64,
    /// In bytes, to the next k.
    pub k_stride: i64,
    /// How many of the tile's rows or columns are inside the matrix.
    pub width: u32,
    /// As in [`Params::alignments`].
    pub alignment: u32,
}

impl Strip {
    /// The strips of A, B and the gate for a tile of `rows`, `cols` and k-blocks of `depth`.
    #[inline(always)]
    pub fn all(p: &Params, item: &Item, rows: u32, cols: u32, depth: u32) -> [Self; 3] {
        Self::for_rows(p, item, item.tile_row * rows..p.m, [rows, cols, depth])
    }

    /// The same for a tile that starts at the first of some rows of A, and has no others.
    #[inline(always)]
    pub fn for_rows(p: &Params, item: &Item, of_a: Range<u32>, [rows, cols, depth]: [u32; 3]) -> [Self; 3] {
        let strip = |matrix: Matrix, first: u32, size: u32, width: u32, alignment: u32| Self {
            address: matrix.at(item.batch, first, item.first_k_block * depth),
            width_stride: matrix.row_stride,
            k_stride: matrix.col_stride,
            width: width.min(size - first),
            alignment,
        };
        [
            strip(p.a, of_a.start, of_a.end, rows, p.alignments[0]),
            strip(p.b.transposed(), item.tile_col * cols, p.n, cols, p.alignments[1]),
            strip(p.gate.transposed(), item.tile_col * cols, p.n, cols, p.alignments[2]),
        ]
    }

    /// The address of the element `across` the strip and `k` along it.
    #[inline(always)]
    pub fn at(&self, across: u32, k: u32) -> u64 {
        step(step(self.address, across, self.width_stride), k, self.k_stride)
    }
}

/// The length of an item's strips, in k-blocks of `depth`.
#[inline(always)]
pub fn length(p: &Params, item: &Item, depth: u32) -> u32 {
    (item.k_blocks * depth).min(p.k - item.first_k_block * depth).min(item.group_k)
}

/// Waits for the kernel ahead, and lets the next start. Whatever `addresses` were made from is ready by then, and the
/// parameters that the epilogue reads are in the constant cache, so a short kernel has little left to do.
#[inline(always)]
pub fn begin(p: &Params, addresses: u64) {
    let (out, e) = (p.epilogue.out(), &p.epilogue);
    grid::wait_for_previous_after((addresses ^ out.matrix.address) as u32 ^ out.run ^ e.reads);
    grid::release_next();
}
