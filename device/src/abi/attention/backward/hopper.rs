//! The parameters of the backward kernels for Hopper.

use super::{HALF_TILE, STATISTICS_BYTES, STRIP, TILE};
use crate::abi::TensorMap;

/// Two warpgroups that multiply, and one that moves data.
pub const THREADS: u32 = 384;
/// The columns of a *block*: half a tile of one gradient in f32, in the order in which a warpgroup holds it.
pub const BLOCK_WIDTH: u32 = 64;
pub const BLOCK_BYTES: u32 = 4 * HALF_TILE * BLOCK_WIDTH;
/// Room for all barriers and notes, at the end of shared memory.
pub const CONTROL_BYTES: u32 = 1024;

/// The place of the first block of the half tile that starts at `strip`, in heads of this `width`.
#[inline(always)]
pub const fn first_block(strip: u32, width: u32) -> u32 {
    strip / (HALF_TILE / STRIP) * (width / BLOCK_WIDTH)
}

/// Scratch memory for sums in f32.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Blocks {
    /// Where block 0 of dQ, dK and dV would be. A launch has only its own planes' blocks.
    pub addresses: [u64; 3],
    /// The largest head size that they hold.
    pub width: u32,
}

/// One launch. What comes in pairs is as in [`inputs`](super::Params::inputs).
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Params {
    /// With boxes of half a tile.
    pub maps: [[TensorMap; 2]; 2],
    /// Clears the head or the sequence of an input that is broadcast along that.
    pub batch_masks: [[[u32; 2]; 2]; 2],
    /// The address of a zero from which CTAs draw their items.
    pub tickets: u64,
    /// Where the zero of block 0 of dQ would be, which counts the tiles of keys that have added to it.
    pub turns: u64,
    pub blocks: Blocks,
    pub common: super::Params,
}

/// The launch that rounds blocks into gradients. It has a CTA for each item of both schedules.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Finish {
    pub blocks: Blocks,
    /// How many planes of blocks add up to each of dK and dV.
    pub parts: u32,
    /// Its groups are whole.
    pub common: super::Params,
}

/// What distinguishes one kernel from another, type apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// The largest head size.
    pub width: u32,
    /// The tokens of the other side in one step.
    pub step: u32,
    /// How many of a step's tiles the ring holds. A step has two.
    pub stages: u32,
    /// Whether the pass over keys sums dQ too.
    pub fused: bool,
    /// Whether it applies a bias, a mask in memory, a cap, dropout and an early scale.
    pub adjusts: bool,
    /// Whether a fused kernel is the one for dropout.
    pub drops: bool,
}

impl Shape {
    /// How many steps' statistics shared memory holds.
    pub const STATISTICS_STAGES: u32 = 2;

    /// Where the ring lies in shared memory, after the CTA's own two tiles.
    pub const fn ring_offset(&self) -> u32 {
        4 * TILE * self.width
    }

    /// Where a fused kernel has two steps' dS.
    pub const fn scores_offset(&self) -> u32 {
        self.ring_offset() + self.stages * 2 * self.step * self.width
    }

    /// Where it has a block of dQ for each consumer.
    pub const fn staging_offset(&self) -> u32 {
        self.scores_offset() + if self.fused { 4 * TILE * self.step } else { 0 }
    }

    pub const fn statistics_offset(&self) -> u32 {
        self.staging_offset() + if self.fused { 2 * BLOCK_BYTES } else { 0 }
    }

    pub const fn control_offset(&self) -> u32 {
        self.statistics_offset() + Self::STATISTICS_STAGES * self.step / STRIP * STATISTICS_BYTES
    }
}
