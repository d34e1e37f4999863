//! What distinguishes one Hopper kernel from another, and what follows from that.

use crate::abi::SWIZZLE_BYTES;
use crate::abi::gemm::Format;

/// How a CTA's multiplying warpgroups, its consumers, divide the work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Schedule {
    /// There is one.
    Single,
    /// Two take half the rows of each tile.
    Cooperative,
    /// Two take alternate tiles, so that one stores while the other multiplies.
    PingPong,
}

/// Whether a kernel takes grouped products. The largest tiles have no registers to serve both kinds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Groups {
    Never,
    Also,
    Only,
    /// It takes only groups that cut k.
    AlongK,
}

/// How a kernel moves each k-block's sums to totals outside the tensor cores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Promotion {
    /// The columns of a scratch accumulator, and whether there are one or two.
    pub width: u32,
    pub sets: u32,
    /// Whether a is read from shared memory once, and not by every instruction.
    pub a_in_registers: bool,
    /// How many k-blocks follow each other before the tensor cores are left to drain.
    pub k_blocks: u32,
}

/// The compile-time choices of one kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// Of a and of b. The types of the sums and of the epilogue follow from a's.
    pub formats: [Format; 2],
    pub schedule: Schedule,
    pub rows: u32,
    /// The columns of the product. In a gated kernel the second half belongs to the gate.
    pub width: u32,
    pub gated: bool,
    pub groups: Groups,
    pub promotion: Option<Promotion>,
}

impl Shape {
    /// A tile with no gate, no groups and no promotion.
    pub const fn plain(format: Format, schedule: Schedule, rows: u32, width: u32) -> Self {
        Self { formats: [format; 2], schedule, rows, width, gated: false, groups: Groups::Never, promotion: None }
    }

    pub const fn is_16_bit(&self) -> bool {
        self.formats[0].bytes() == 2
    }

    pub const fn is_8_bit(&self) -> bool {
        self.formats[0].bytes() == 1
    }

    pub const fn is_split(&self) -> bool {
        self.formats[0].is_split()
    }

    /// Whether it takes groups of rows.
    pub const fn takes_groups(&self) -> bool {
        matches!(self.groups, Groups::Also | Groups::Only)
    }

    pub const fn groups_along_k(&self) -> bool {
        matches!(self.groups, Groups::AlongK)
    }

    /// Whether a tile's k may be cut into slices.
    pub const fn can_split_k(&self) -> bool {
        matches!(self.groups, Groups::Never | Groups::Also)
    }

    pub const fn needs_groups(&self) -> bool {
        matches!(self.groups, Groups::Only)
    }

    /// The k of one stage.
    pub const fn depth(&self) -> u32 {
        SWIZZLE_BYTES / self.formats[0].bytes()
    }

    /// Whether operand `which` may have m or n contiguous, not k.
    pub const fn can_be_mn_major(&self, which: usize) -> bool {
        match self.formats[which] {
            Format::F16 | Format::Bf16 => true,
            Format::Tf32 => which == 0,
            Format::F32 | Format::F64 | Format::Split | Format::Fp8 | Format::Int8 => false,
        }
    }

    /// Whether the epilogue applies scales.
    pub const fn takes_scales(&self) -> bool {
        self.is_8_bit() || self.is_split()
    }

    /// Whether the main loop applies scales that vary along k.
    pub const fn takes_block_scales(&self) -> bool {
        self.is_8_bit() && self.promotion.is_some()
    }

    /// Whether those of b may differ from column to column.
    pub const fn can_scale_columns(&self) -> bool {
        self.takes_block_scales() && self.sums() <= 64
    }

    /// Whether two consumers take turns within each k-block, one promoting while the other multiplies.
    pub const fn alternates(&self) -> bool {
        matches!((self.schedule, self.promotion), (Schedule::Cooperative, Some(Promotion { sets: 1, .. })))
    }

    /// Columns of the output in a tile.
    pub const fn cols(&self) -> u32 {
        if self.gated { self.width / 2 } else { self.width }
    }

    pub const fn consumers(&self) -> u32 {
        match self.schedule {
            Schedule::Single => 1,
            Schedule::Cooperative | Schedule::PingPong => 2,
        }
    }

    /// The warps that multiply any one tile.
    pub const fn tile_warps(&self) -> u32 {
        match self.schedule {
            Schedule::Cooperative => 8,
            Schedule::Single | Schedule::PingPong => 4,
        }
    }

    /// A consumer's blocks of 64 rows.
    pub const fn row_blocks(&self) -> u32 {
        self.rows / 16 / self.tile_warps()
    }

    /// A consumer's rows of a tile.
    pub const fn consumer_rows(&self) -> u32 {
        64 * self.row_blocks()
    }

    /// A consumer thread's accumulators.
    pub const fn sums(&self) -> u32 {
        self.row_blocks() * self.width / 2
    }

    /// The N of `wgmma`.
    pub const fn instruction_width(&self) -> u32 {
        if let Some(promotion) = self.promotion { promotion.width } else { self.width }
    }

    /// Its accumulators and scratch accumulators.
    const fn all_sums(&self) -> u32 {
        self.sums() + if let Some(Promotion { width, sets, .. }) = self.promotion { width / 2 * sets } else { 0 }
    }

    /// The registers of a producer thread and of a consumer thread, if consumers need more than an equal share.
    pub const fn registers(&self) -> Option<[u32; 2]> {
        match (self.consumers(), self.all_sums()) {
            (1, 33..=64) => Some([56, 200]),
            (1, 32) if matches!(self.formats[0], Format::Int8) => Some([56, 200]),
            (1, _) | (_, ..=32) => None,
            _ if self.gated => Some([56, 224]),
            (_, 105..=128 | 161..) if matches!(self.groups, Groups::Never) && !self.takes_block_scales() => {
                Some([24, 240])
            }
            _ => Some([40, 232]),
        }
    }

    /// The consumers, and a warpgroup of producers.
    pub const fn threads(&self) -> u32 {
        (self.consumers() + 1) * 128
    }

    /// Whether the kernel can stage its output. A narrower tile would fill little of a slot.
    pub const fn can_stage(&self) -> bool {
        self.width > 32
    }

    /// Whether it has a plain route that stores straight from registers.
    pub const fn has_narrow_route(&self) -> bool {
        self.is_16_bit() && self.width < 64
    }

    /// Whether it has the unrolled routes.
    pub const fn can_unroll(&self) -> bool {
        self.cols() >= 64
    }

    /// A consumer's parts, of 64 rows by 128 bytes' worth of columns, in a tile whose results have `bytes` each.
    pub const fn parts(&self, bytes: u32) -> u32 {
        self.row_blocks() * (self.cols() * bytes).div_ceil(SWIZZLE_BYTES)
    }

    /// A consumer's slots for staging parts.
    pub const fn slots(&self) -> u32 {
        if self.is_16_bit() && self.parts(2) == 1 { 1 } else { 2 }
    }

    /// How many parts, the last, wait in registers until the next tile is under way. The slots take two at a time.
    pub const fn deferred_parts(&self, bytes: u32) -> u32 {
        match matches!(self.schedule, Schedule::Cooperative) && self.can_unroll() {
            true if self.parts(bytes) > 2 + self.held_parts() => self.held_parts(),
            true => self.parts(bytes).saturating_sub(2),
            false => 0,
        }
    }

    /// How many parts a consumer has registers for, beside its sums. Finding its way among groups takes some.
    pub const fn held_parts(&self) -> u32 {
        match self.all_sums() {
            129.. => 0,
            _ if self.gated => 0,
            65.. if !matches!(self.groups, Groups::Never) => 2,
            _ => 4,
        }
    }

    /// Whether the unrolled epilogue can add a matrix, which is held so.
    pub const fn can_hold_a_matrix(&self) -> bool {
        self.is_16_bit() && self.held_parts() >= self.parts(2)
    }

    /// How many CTAs an SM has registers for.
    pub const fn resident(&self) -> u32 {
        if self.all_sums() <= if self.consumers() == 1 { 64 } else { 16 } { 2 } else { 1 }
    }

    /// Whether a tile's slices can be added up in shared memory. A larger tile would leave the ring no room.
    pub const fn can_reduce_in_cluster(&self) -> bool {
        !matches!(self.schedule, Schedule::PingPong) && self.sums() <= 64 && self.can_split_k()
    }
}
