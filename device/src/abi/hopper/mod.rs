//! The parameters of the Hopper GEMM kernels.

mod shape;

pub use shape::{Groups, Promotion, Schedule, Shape};

use super::{Divisor, Matrix, Policy, SWIZZLE_BYTES, TensorMap, gemm};

/// 64 rows of results, on their way out.
pub const SLOT_BYTES: u32 = 64 * SWIZZLE_BYTES;
/// More stages would only delay the first, as memory serves requests in no order.
pub const MOST_STAGES: u32 = 12;
/// Two barriers for each stage, and one for each consumer warp's inbox.
pub const BARRIER_BYTES: u32 = (2 * MOST_STAGES + 8) * 8;
/// The most shared memory that a CTA can have.
pub const SHARED_BYTES: u32 = 227 * 1024;

/// How the TMA brings one operand into a stage.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Load {
    /// Nonzero when m or n is contiguous, not k.
    pub mn_major: u32,
    /// One, two or four CTAs each load a share of this operand, and multicast it. These are the bits in which their ranks
    /// differ, and the place of the lowest.
    pub rank_bits: u32,
    pub rank_shift: u32,
    /// The 128-byte rows of a share.
    pub share_rows: u32,
    /// A bit for each of those CTAs, if the first has rank 0.
    pub ranks: u32,
    /// Rows or columns from this one on are not loaded. If it is `u32::MAX` they are, as zeros.
    pub extent: u32,
    /// Clears the batch indices along which the operand is broadcast.
    pub batch_masks: [u32; 2],
    pub policy: Policy,
}

/// How a CTA's shared memory is laid out. The ring of stages comes first.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Shared {
    pub stages: Divisor,
    pub stage_bytes: u32,
    /// Where the output is staged, if it is.
    pub staging: u32,
    /// Where the other CTAs of a cluster send their slices of a tile.
    pub inboxes: u32,
    pub barriers: u32,
    /// Where the stages' scales lie, if they vary along k, and the bytes of one stage's.
    pub scales: u32,
    pub stage_scale_bytes: u32,
}

/// Which of the kernel's epilogues serves. The first two are unrolled, and need an output with a map.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Route {
    /// The sums as they are. A [narrow](Shape::has_narrow_route) tile needs no map for it.
    Plain,
    /// Alpha and any activation that [unrolls](super::Activation::unrolls). For f16 and bf16 with contiguous rows, also
    /// a bias for each column and one aligned matrix added last, both of the operands' type. For other formats, scales
    /// and a bias along either side.
    Fused,
    General,
}

/// What the CTAs of a cluster have to do with each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Cluster {
    /// Each is alone.
    None,
    /// They have neighbouring tiles. Those in a row multicast a to each other, and those in a column b.
    Multicast,
    /// They hold the slices of one tile, and add them up in shared memory.
    SplitK,
}

/// A staged output, as rows of adjacent elements.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Outlet {
    pub matrix: Matrix,
    pub rows: u32,
    pub length: u32,
    /// Nonzero when those rows are the output's columns.
    pub transposed: u32,
    /// They are written in aligned runs of this many bytes: 2 or 4, or 16 if the output has a map. It is 0 if the output
    /// is stored straight from registers.
    pub run: u32,
}

/// The cache lines that the first k-blocks of one operand lie in. They are numbered along a row, then row by row, and then
/// slice by slice, if k is split. A row runs along the contiguous axis.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct HeadStart {
    pub address: u64,
    /// In bytes: to the next row, to the next k-block, and to the same place in the gate.
    pub pitch: u64,
    pub k_block_stride: u64,
    pub to_gate: u64,
    pub lines: u32,
    pub row_lines: Divisor,
    pub rows: Divisor,
}

/// One launch. What a CTA needs first comes first, as each 64 bytes is a miss in the constant cache.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Params {
    pub head_start: HeadStart,
    /// Bit i is set if `maps[i]` is a map.
    pub maps_in_use: u32,
    pub shared: Shared,
    pub cluster: Cluster,
    /// The CTAs that multicast to each other, or 1, and the logarithm of that.
    pub multicast_ctas: u32,
    pub multicast_log: u32,
    /// The warps that load: 1 to 4, and no more than the stages. In ping-pong they divide the stages evenly.
    pub producers: u32,
    /// Of a, and of b and the gate.
    pub loads: [Load; 2],
    /// With multicast, a tile of the scheduler is the whole cluster's.
    pub gemm: gemm::Params,
    pub outlet: Outlet,
    /// By how many k-blocks the second of two cooperative consumers ends after the first. Fewer than the stages.
    pub stagger: u32,
    /// Where in a k-block two consumers that promote in turn come to their barrier. Each has a byte, with three bits
    /// for each chunk: before it is queued, after that, and once it is done.
    pub ordering_points: u32,
    pub route: Route,
    /// Nonzero when the scales of b vary along k and from column to column.
    pub scales_by_column: u32,
    /// Of a and b, and then see the constants.
    pub maps: [TensorMap; 6],
}

impl Params {
    pub const GATE: usize = 2;
    /// A kernel with no gate may have the output there again, with boxes as narrow as a tile's last part.
    pub const LAST_PART: usize = 2;
    pub const OUT: usize = 3;
    /// Of a and b again, with boxes of the rows that are left at the edge.
    pub const EDGES: usize = 4;
}

/// Contiguous rows. Those of a matrix are whole aligned 16-byte vectors.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct VectorRows {
    pub address: u64,
    pub pitch_bytes: u32,
}

/// A product whose results are parked, and worked off beside the next tile. Its task says what the arrays are.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct ParkedParams {
    /// Its output is not used.
    pub product: Params,
    pub sources: [VectorRows; 2],
    pub targets: [VectorRows; 3],
    /// The k-blocks from one step of the epilogue to the next.
    pub period: u32,
}

/// The steps in which a warp works off its 16 rows of a tile: 16 bytes for each lane, or a pair of those.
pub const fn parked_steps(takes_pairs: bool) -> u32 {
    if takes_pairs { 8 } else { 16 }
}
