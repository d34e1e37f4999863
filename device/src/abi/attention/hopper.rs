//! The parameters of the Hopper attention kernels.

use super::Problem;
use crate::abi::{Divisor, TensorMap};

/// The rows of Q that one warpgroup takes.
pub const GROUP_ROWS: u32 = 64;
/// The rows that one warp takes, and stores.
pub const WARP_ROWS: u32 = 16;
/// The elements in 128 bytes, the width of the swizzle. Wider tiles lie in shared memory as slabs of this width.
pub const SLAB_WIDTH: u32 = 64;
/// The ring of keys and values has room for this many stages' barriers.
pub const MOST_STAGES: u32 = 12;

/// The order in which CTAs take tiles of queries.
///
/// The heads of all sequences are taken a section at a time, whose keys and values fit in L2. Within a section the last
/// tile of every head comes first, since causal tiles grow longer towards the end.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Schedule {
    /// The address of a zero from which CTAs draw their next items. If it is 0 they share the items out evenly.
    pub counter: u64,
    /// The tiles of all heads, unless sequences are packed.
    pub items: u32,
    /// The items of a whole section.
    pub section: Divisor,
    /// The heads of a whole section, and of the one that is left over.
    pub section_heads: [Divisor; 2],
    /// The heads of a sequence.
    pub heads: Divisor,
    /// How many keys, with their values, a section has room for. Packed sequences have sections of their own.
    pub section_keys: u32,
}

impl Schedule {
    /// The tile, the head and the sequence of an item.
    #[inline(always)]
    pub fn item(&self, index: u32) -> [u32; 3] {
        // Counting down leaves a whole section for the end, with many short tiles to even out the CTAs.
        let from_end = self.items - 1 - index;
        let (section, within) = self.section.divide(from_end);
        let whole = self.items - (from_end - within) >= self.section.get();
        let (tile, head) = if whole { self.section_heads[0] } else { self.section_heads[1] }.divide(within);
        let (sequence, head) = self.heads.divide(section * self.section_heads[0].get() + head);
        [tile, head, sequence]
    }
}

/// The cutting of each tile's steps into equal pieces, so that few tiles can fill a GPU. Packed sequences are not cut.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Pieces {
    /// Where they leave their partial results, or 0 if a tile is one piece.
    pub address: u64,
    pub count: Divisor,
    /// The vectors of four f32 that hold a row's values. One more comes first, with its greatest score and its sum.
    pub vectors: Divisor,
}

impl Pieces {
    /// The size of one partial result.
    #[inline(always)]
    pub fn bytes(&self) -> u32 {
        16 * (1 + self.vectors.get())
    }

    /// The address of one `piece` of a `row`, which counts through all heads of all sequences.
    #[inline(always)]
    pub fn at(&self, row: u32, piece: u32) -> u64 {
        self.address + (u64::from(row) * u64::from(self.count.get()) + u64::from(piece)) * u64::from(self.bytes())
    }
}

/// The threads in a CTA of the kernel that joins the pieces.
pub const JOIN_THREADS: u32 = 256;

/// The launch of that kernel. It has a thread for each vector of each row, of which there are fewer than 2³¹.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Join {
    pub pieces: Pieces,
    pub queries: Divisor,
    pub heads: Divisor,
    pub problem: Problem,
}

/// What the TMA moves. Its axes are the head size, the tokens, the heads and the sequences or pages. For packed sequences
/// the last axis goes token by token, so that a token before a sequence's origin is outside the map.
#[derive(Clone, Copy, Debug)]
#[repr(usize)]
pub enum Array {
    Queries,
    Keys,
    Values,
    Out,
}

/// One launch.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Params {
    /// Of each [`Array`].
    pub maps: [TensorMap; 4],
    /// For each array, clears the head or the sequence if it is broadcast along that.
    pub batch_masks: [[u32; 2]; 4],
    /// The keys in one of the TMA's boxes, a power of two, if there are pages. Otherwise it is 1.
    pub page_box: u32,
    pub schedule: Schedule,
    pub pieces: Pieces,
    pub problem: Problem,
}

/// What distinguishes one kernel from another, type apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// The warpgroups that multiply.
    pub consumers: u32,
    /// The keys of one step.
    pub keys: u32,
    /// The largest head size, and that of the values, which is no greater.
    pub width: u32,
    pub value_width: u32,
    /// How many steps' keys or values shared memory holds.
    pub stages: u32,
    /// How many of a thread's scores are weighed while the step before is still being added, each in a spare register.
    pub early_scores: u32,
    /// Whether shared memory has room for the output on its way out.
    pub stages_output: bool,
    /// Whether it applies a cap, an early scale, a bias, a mask in memory and dropout.
    pub adjusts: bool,
}

impl Shape {
    /// The queries of a tile.
    pub const fn rows(&self) -> u32 {
        self.consumers * GROUP_ROWS
    }

    /// The consumers, and a warpgroup for the producer.
    pub const fn threads(&self) -> u32 {
        (self.consumers + 1) * 128
    }

    /// How many rows before query 0 a sequence's first tile starts. Rows that are to spare cost least where causal tiles
    /// are shortest. The TMA can clip a packed sequence only at its start, so that has them all; others have whole
    /// warpgroups.
    #[inline(always)]
    pub const fn spare_rows(&self, queries: u32, is_packed: bool) -> u32 {
        queries.next_multiple_of(self.rows()) - if is_packed { queries } else { queries.next_multiple_of(GROUP_ROWS) }
    }

    pub const fn slabs(&self) -> u32 {
        self.width.div_ceil(SLAB_WIDTH)
    }

    /// The room for this many rows of Q, K or V.
    pub const fn bytes(&self, rows: u32) -> u32 {
        2 * rows * self.slabs() * SLAB_WIDTH
    }

    /// The same for the output.
    pub const fn output_bytes(&self, rows: u32) -> u32 {
        2 * rows * self.value_width.next_multiple_of(SLAB_WIDTH)
    }

    /// Where the queries lie in shared memory, after the ring.
    pub const fn queries_offset(&self) -> u32 {
        self.stages * self.bytes(self.keys)
    }

    pub const fn output_offset(&self) -> u32 {
        self.queries_offset() + self.bytes(self.rows())
    }

    /// Where the ring's barriers lie.
    pub const fn barriers_offset(&self) -> u32 {
        self.output_offset() + if self.stages_output { self.output_bytes(self.rows()) } else { 0 }
    }

    /// Where a consumer's inbox lies: two barriers for its queries, and 48 bytes that say which they are.
    pub const fn inbox_offset(&self, consumer: u32) -> u32 {
        self.barriers_offset() + 16 * MOST_STAGES + 64 * consumer
    }
}
