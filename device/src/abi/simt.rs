//! The GEMM kernels that multiply on CUDA cores, and so run on any GPU and in any type.

/// How a CTA shares out its tile of the output. Every size is a power of two.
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
    /// Whether the kernel's groups cut k, and not the rows.
    const GROUPS_ALONG_K: bool = false;
}
