//! Loading whole k-blocks of a full strip in the fewest instructions.
//!
//! Each thread takes its chunks from as few rows as it can and keeps an address for each, so that the distances from
//! those are constants in its copies.

use super::load::Loader;
use crate::abi::mma::Shape;
use crate::ptx::async_copy::start_only_if;
use crate::ptx::float::opaque_address;
use crate::tile::global::step;
use crate::tile::ldmatrix::Layout;
use core::marker::PhantomData;
use cuda_std::thread;

/// The most rows from which a thread copies.
const MAX_ROWS: usize = 8;

/// One thread's part in loading whole k-blocks, from last to first: of A if `LEFT`, else of B or the gate.
pub struct Copier<S, const LEFT: bool, const K_MAJOR: bool> {
    k_stride: i64,
    /// Of the thread's first chunk in the first stage.
    to: u32,
    /// Of its first chunk in each of its rows.
    from: [u64; MAX_ROWS],
    shape: PhantomData<S>,
}

impl<S: Shape, const LEFT: bool, const K_MAJOR: bool> Copier<S, LEFT, K_MAJOR> {
    const WIDTH: u32 = if LEFT { S::TILE.rows } else { S::TILE.cols };
    /// The rows of a k-block, and the chunks of each.
    const ROWS: u32 = if K_MAJOR { Self::WIDTH } else { S::TILE.depth };
    const CHUNKS: u32 = Self::WIDTH * S::TILE.depth / Self::ROWS * S::TILE.element_bytes() / 16;
    /// How many threads share a row: enough to cover 128 bytes of it at once, and to leave none idle.
    const LANES: u32 = match S::TILE.threads() / Self::ROWS {
        lanes @ 8.. => lanes,
        _ if Self::CHUNKS < 8 => Self::CHUNKS,
        _ => 8,
    };
    /// From one of a thread's rows to its next.
    const SPACING: u32 = S::TILE.threads() / Self::LANES;

    /// For the operand of `loader`, whose next k-block is at `k`, and a ring that starts at `ring`.
    #[inline(always)]
    pub fn new(loader: &Loader<S>, ring: u32, k: u32) -> Self {
        let (row, chunk) = (thread::thread_idx_x() / Self::LANES, thread::thread_idx_x() % Self::LANES);
        let (strip, layout) = (&loader.strip, Layout { k_major: K_MAJOR, ..loader.layout });
        let leading_dimension = if K_MAJOR { strip.width_stride } else { strip.k_stride };
        let (first, mut from) = (strip.at(0, k).wrapping_add(u64::from(16 * chunk)), [0; MAX_ROWS]);
        // The first fetch moves back by this much.
        let first = step(first, if K_MAJOR { S::TILE.stages } else { 1 } * S::TILE.depth, strip.k_stride);
        for i in 0..Self::ROWS / Self::SPACING {
            from[i as usize] = opaque_address(step(first, row + i * Self::SPACING, leading_dimension));
        }
        Self { k_stride: strip.k_stride, to: ring + loader.start + layout.offset(row, chunk), from, shape: PhantomData }
    }

    /// Starts to copy one `part` of the next k-block to the stage numbered `stage`, if there is `another`. Stages take
    /// turns from 0, and so do the tile's [parts](crate::abi::mma::Tile::copy_steps).
    ///
    /// # Safety
    /// If so, the strip is live memory, full and aligned, and has the whole k-block. No thread is using the stage.
    #[inline(always)]
    pub unsafe fn fetch(&mut self, stage: u32, part: u32, another: bool) {
        let (row_bytes, stage_bytes) = (16 * Self::CHUNKS, const { S::TILE.stage_bytes([16; 3]) });
        let behind = if K_MAJOR { u64::from(stage * row_bytes) } else { 0 };
        let (rows, runs) = (Self::ROWS / Self::SPACING, Self::CHUNKS / Self::LANES);
        for i in 0..rows {
            let (to, from) =
                (self.to + stage * stage_bytes + i * Self::SPACING * row_bytes, &mut self.from[i as usize]);
            // An address moves on before its copy, as to change it afterwards is to wait until the copy has read it.
            if part == 0 && !K_MAJOR {
                *from = opaque_address(from.wrapping_sub(step(0, S::TILE.depth, self.k_stride)));
            } else if part == 0 && stage == 0 {
                *from = opaque_address(from.wrapping_sub(u64::from(S::TILE.stages * row_bytes)));
            }
            for run in 0..runs {
                if (i * runs + run) * S::TILE.copy_steps() / (rows * runs) != part {
                    continue;
                }
                let along = run * Self::LANES * 16;
                // SAFETY: there is `another` whole k-block of a full, aligned strip, or nothing is copied. The stage is
                // free, and the chunk this thread's.
                unsafe { start_only_if(another, to + along, from.wrapping_sub(behind).wrapping_add(along.into())) };
            }
        }
    }
}
