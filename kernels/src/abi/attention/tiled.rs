//! The kernels that give a block one tile of queries and one share of the keys.

use super::{MAX_HEAD_SIZE, Problem};
use crate::abi::{DType, Divisor, Kernel, Policy, entry};

/// Keys are shared out in runs of this many.
pub const GRAIN: u32 = 128;

/// How many grains each head of a sequence of `length` keys counts for. One is for starting on it, which takes about as
/// long.
#[inline(always)]
pub fn grains(p: &Problem, length: u32) -> u32 {
    p.visible(0, p.queries - 1, length).count().div_ceil(GRAIN) + 1
}

/// One launch, with a block for each tile of each share of the keys.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Params {
    pub problem: Problem,
    /// How many tiles cover [`Problem::rows`].
    pub tiles: Divisor,
    /// Into how many equal shares all the keys are cut. They come to fewer than 2³⁰ grains.
    pub shares: Divisor,
    /// Where pieces of heads leave their results: [`partial_bytes`] for each row, twice for each share. If it is 0,
    /// nothing is cut, and each share is one head of keys of one sequence.
    pub partials: u64,
    /// For K and V. Keys that only one tile reads should not push everything else out of L2.
    pub policy: Policy,
    /// Whether the rows of Q, K and V are adjacent elements aligned to 16 bytes, and those of the output aligned pairs.
    pub aligned: [bool; 4],
}

/// One row's partial result, in f32: its greatest score, the sum of its weights, and its weighted values.
pub const fn partial_bytes(value_size: u32) -> u32 {
    8 + 4 * value_size.next_multiple_of(2)
}

/// How a block shares out its work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tile {
    /// Rows of Q.
    pub rows: u32,
    /// The keys that it takes in one step.
    pub keys: u32,
    /// The largest head size that it holds.
    pub width: u32,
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

    /// One step's keys or values, in 16 bits each.
    pub const fn stage_bytes(&self) -> u32 {
        2 * self.keys * self.width
    }
}

/// A [`Tile`] as a type, for a kernel to be generic over.
pub trait Shape {
    const TILE: Tile;
}

/// One row of the table. It takes [`Params`].
#[derive(Debug, PartialEq, Eq)]
pub struct Variant {
    pub kernel: Kernel,
    /// `None` for the plain kernel, which takes every type.
    pub dtype: Option<DType>,
    pub tile: Tile,
    /// This many blocks fit in an SM's registers.
    pub resident: u32,
}

/// The plain kernel's tile: a key for each lane.
pub const PLAIN_TILE: Tile = Tile { rows: 16, keys: 32, width: MAX_HEAD_SIZE, warps: [4, 1], stages: 1 };

/// The floats from row to row in the plain kernel's shared memory. An odd number of 16-byte vectors lets lanes read
/// different rows with no bank conflicts.
pub const fn plain_pitch(head_size: u32, value_size: u32) -> u32 {
    (if head_size > value_size { head_size } else { value_size }).next_multiple_of(32) + 4
}

/// The plain kernel's shared memory: a tile of queries, and one of keys or values.
pub const fn plain_shared_bytes(head_size: u32, value_size: u32) -> u32 {
    4 * (PLAIN_TILE.rows + PLAIN_TILE.keys) * plain_pitch(head_size, value_size)
}

/// Joins the pieces of heads that were cut. It has a block for each row of the output, and a thread for two columns.
pub static MERGE: Kernel = entry! {
    name: "attention_merge", arch: 75, threads: MAX_HEAD_SIZE / 2, min_blocks: 4, shared_bytes: 0, tuned: true,
    waits: true, |p: &Params| crate::attention::merge::run(p)
};

/// What a block can have on the GPUs from sm_80 with the least.
const SHARED_LIMIT: u32 = 99 * 1024;

macro_rules! variants {
    ($($name:literal: $tile:tt, warps $warps:tt, stages $stages:literal, resident $resident:literal;)*) => {
        /// This family's section of the table.
        pub static VARIANTS: &[Variant] = &[
            variants!(@plain),
            $(
                variants!(@mma "f16", F16, F16, $name, $tile, $warps, $stages, $resident),
                variants!(@mma "bf16", Bf16, BF16, $name, $tile, $warps, $stages, $resident),
            )*
        ];
    };
    (@plain) => {{
        let kernel = entry! {
            name: "attention_plain", arch: 75, threads: PLAIN_TILE.threads(), min_blocks: 3,
            shared_bytes: plain_shared_bytes(MAX_HEAD_SIZE, MAX_HEAD_SIZE), tuned: true, waits: true,
            |p: &Params| crate::attention::plain::run(p)
        };
        Variant { kernel, dtype: None, tile: PLAIN_TILE, resident: 3 }
    }};
    (@mma $type_name:literal, $type:ident, $dtype:ident, $name:literal, ($rows:literal, $keys:literal, $width:literal),
        $warps:tt, $stages:literal, $resident:literal) => {{
        const TILE: Tile = Tile { rows: $rows, keys: $keys, width: $width, warps: $warps, stages: $stages };
        struct Row;
        impl Shape for Row {
            const TILE: Tile = TILE;
        }
        let kernel = entry! {
            name: concat!("attention_", $name, "_", $type_name), arch: 80, threads: Row::TILE.threads(),
            min_blocks: $resident, shared_bytes: 2 * $rows * $width + $stages * TILE.stage_bytes(), tuned: true,
            waits: true,
            |p: &Params| crate::attention::mma::run::<
                crate::number::$type, Row, { TILE.strips() }, { TILE.warp_keys() as usize / 2 }, { $width / 2 },
            >(p)
        };
        assert!(kernel.shared_bytes <= SHARED_LIMIT, "too much shared memory: use fewer stages");
        Variant { kernel, dtype: Some(DType::$dtype), tile: TILE, resident: $resident }
    }};
}

// Rows, keys and width. Decoding has few rows, so there the warps share out the keys, and the ring is deep.
variants! {
    "mma_64":     (128, 64, 64),  warps [4, 1], stages 4, resident 2;
    "mma_128":    (128, 48, 128), warps [4, 1], stages 3, resident 2;
    "mma_256":    (64, 48, 256),  warps [4, 1], stages 2, resident 2;
    "decode_64":  (16, 128, 64),  warps [1, 4], stages 4, resident 2;
    "decode_128": (16, 64, 128),  warps [1, 4], stages 4, resident 2;
    "decode_256": (16, 32, 256),  warps [1, 2], stages 4, resident 2;
}
