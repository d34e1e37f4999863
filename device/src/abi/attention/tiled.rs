//! The kernels that give a CTA one tile of queries and one split of the keys.

use super::{MAX_HEAD_SIZE, Problem};
use crate::abi::Divisor;

/// Keys are shared out in runs of this many.
pub const GRAIN: u32 = 128;

/// The shared memory that a CTA can have on the GPUs from sm_80 with the least.
pub const SHARED_LIMIT: u32 = 99 * 1024;

/// The columns of a row that one CTA of the merge takes, a thread each.
pub const MERGE_COLUMNS: u32 = 128;

/// How many grains each head of a sequence of `length` keys counts for. One is for starting on it, which takes about as
/// long.
#[inline(always)]
pub fn grains(p: &Problem, length: u32) -> u32 {
    p.visible(0, p.queries - 1, length).count().div_ceil(GRAIN) + 1
}

/// One launch, with a CTA for each tile of each split of the keys.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Params {
    pub problem: Problem,
    /// How many tiles cover [`Problem::rows`]. Packed sequences may leave some over.
    pub tiles: Divisor,
    /// Into how many equal splits all the keys are cut. They come to fewer than 2³⁰ grains.
    pub splits: Divisor,
    /// Unless it is 1, each head of keys has this many of the splits to itself, however long the others are.
    pub splits_per_head: Divisor,
    /// Where splits leave their partial results: [`partial_bytes`] for each row, twice for each split. If it is 0,
    /// nothing is cut, and each split is one head of keys of one sequence.
    pub partials: u64,
    /// Whether the rows of Q, K and V are adjacent elements aligned to 16 bytes, and those of the output aligned pairs.
    pub aligned: [bool; 4],
}

impl Params {
    /// Whether the keys of all heads are laid end to end, and cut as one.
    #[inline(always)]
    pub fn cuts_across_heads(&self) -> bool {
        (self.partials != 0) & (self.splits_per_head.get() == 1)
    }
}

/// One row's partial result, in f32: its greatest score, the sum of its weights, and its weighted values.
pub const fn partial_bytes(value_size: u32) -> u32 {
    8 + 4 * value_size.next_multiple_of(2)
}

/// How a CTA shares out its work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tile {
    /// Rows of Q.
    pub rows: u32,
    /// The keys that it takes in one step.
    pub keys: u32,
    /// The largest head size that it holds.
    pub width: u32,
    /// The size of an element in shared memory.
    pub element_bytes: u32,
    /// Warps down the rows, and along the keys.
    pub warps: [u32; 2],
    /// How many steps' keys or values shared memory holds.
    pub stages: u32,
}

impl Tile {
    pub const fn threads(&self) -> u32 {
        32 * self.warps[0] * self.warps[1]
    }

    /// The strips of 16 rows in one warp's share.
    pub const fn strips(&self) -> usize {
        (self.rows / self.warps[0] / 16) as usize
    }

    /// The keys in one warp's share of a step.
    pub const fn warp_keys(&self) -> u32 {
        self.keys / self.warps[1]
    }

    /// Whether a CTA can go on from one head to the next. Taller tiles have no registers for that loop.
    pub const fn crosses_heads(&self) -> bool {
        self.rows == 16
    }

    pub const fn row_bytes(&self) -> u32 {
        self.element_bytes * self.width
    }

    /// One step's keys or values.
    pub const fn stage_bytes(&self) -> u32 {
        self.keys * self.row_bytes()
    }

    /// Whether the ring leaves no room for the queries. They then pass through its last stage, into registers.
    pub const fn holds_queries(&self) -> bool {
        self.rows * self.row_bytes() + self.stages * self.stage_bytes() > SHARED_LIMIT
    }

    /// Where the ring lies in shared memory, after the queries.
    pub const fn ring_offset(&self) -> u32 {
        if self.holds_queries() { 0 } else { self.rows * self.row_bytes() }
    }

    pub const fn shared_bytes(&self) -> u32 {
        self.ring_offset() + self.stages * self.stage_bytes()
    }
}

/// A [`Tile`] as a type, for a kernel to be generic over.
pub trait Shape {
    const TILE: Tile;
    /// Whether the kernel has `cp.async`.
    const SM80: bool;
}

/// The plain kernel's tile: a key for each lane.
pub const PLAIN_TILE: Tile =
    Tile { rows: 16, keys: 32, width: MAX_HEAD_SIZE, element_bytes: 4, warps: [4, 1], stages: 1 };

/// The floats from row to row in the plain kernel's shared memory. An odd number of 16-byte vectors lets lanes read
/// different rows with no bank conflicts.
pub const fn plain_pitch(head_size: u32, value_size: u32) -> u32 {
    (if head_size > value_size { head_size } else { value_size }).next_multiple_of(32) + 4
}

/// The plain kernel's shared memory: a tile of queries, and one of keys or values.
pub const fn plain_shared_bytes(head_size: u32, value_size: u32) -> u32 {
    4 * (PLAIN_TILE.rows + PLAIN_TILE.keys) * plain_pitch(head_size, value_size)
}
