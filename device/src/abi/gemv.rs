//! The GEMM kernels for a B of one to four columns, which read A once and straight into registers.

use super::gemm;

/// The threads in a CTA.
pub const THREADS: u32 = 256;

/// One launch.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Params {
    pub gemm: gemm::Params,
    /// A CTA has 2 to this power of threads down its rows, and the rest along k. At most [`Tile::max_spread`].
    pub spread: u32,
    /// So many CTAs prefetch the start of each of their rows of A into L2: 2 to the `prefetched_lines_log` cache lines.
    pub prefetching_ctas: u32,
    pub prefetched_lines_log: u32,
}

/// What is fixed about a CTA's tile. Its height is chosen at each launch, by [`Params::spread`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tile {
    pub cols: u32,
    /// Whether neighbouring lanes take neighbouring k, which suits a K-major A, or neighbouring rows.
    pub k_major: bool,
    pub element_bytes: u32,
}

impl Tile {
    /// The elements in a 16-byte load.
    pub const fn run(&self) -> u32 {
        16 / self.element_bytes
    }

    /// The rows of one thread.
    pub const fn thread_rows(&self) -> u32 {
        if self.k_major { 4 } else { self.run() }
    }

    /// How much of a k-block a thread takes. That makes eight 16-byte loads in flight.
    pub const fn thread_depth(&self) -> u32 {
        8 * self.run() / self.thread_rows()
    }

    /// How many k a thread has in flight when it loads an element at a time.
    pub const fn element_batch(&self) -> u32 {
        if self.element_bytes == 8 || self.sums() > 4 { 4 } else { 8 }
    }

    /// The sums that one thread keeps.
    pub const fn sums(&self) -> usize {
        (self.thread_rows() * self.cols) as usize
    }

    /// The limit that leaves a thread to finish each row, and a warp all of a column's rows.
    pub const fn max_spread(&self) -> u32 {
        if self.k_major { 6 } else { 5 }
    }

    pub const fn rows(&self, spread: u32) -> u32 {
        self.thread_rows() << spread
    }

    /// The length of a k-block.
    pub const fn depth(&self, spread: u32) -> u32 {
        self.thread_depth() * (THREADS >> spread)
    }

    /// How many warps hold a part of each sum.
    pub const fn sharing_warps(&self, spread: u32) -> u32 {
        if self.k_major { (THREADS >> spread).div_ceil(32) } else { THREADS / 32 }
    }

    /// Where those warps leave their parts.
    pub const fn shared_bytes(&self, spread: u32) -> u32 {
        self.sharing_warps(spread) * self.rows(spread) * self.cols * if self.element_bytes == 8 { 8 } else { 4 }
    }
}

/// A [`Tile`] as a type, for a kernel to be generic over.
pub trait Shape {
    const TILE: Tile;
}
