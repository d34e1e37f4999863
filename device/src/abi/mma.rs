//! The GEMM kernels that multiply with `mma.sync`, on any GPU from sm_80, and in f16 from sm_75.

use super::gemm::Format;

/// One `mma` takes this much of each row of A and column of B.
pub const SQUARE_BYTES: u32 = 32;

/// How a CTA shares out its tile of the output. Every size but `stages` is a power of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tile {
    pub format: Format,
    pub rows: u32,
    pub cols: u32,
    /// The length of a k-block.
    pub depth: u32,
    /// The k that a warp has in its registers at once.
    pub step: u32,
    /// Warps down the tile, across it, and along each k-block.
    pub warps: [u32; 3],
    /// How many k-blocks shared memory holds.
    pub stages: u32,
    /// Whether it multiplies by the gate as well as by B.
    pub gated: bool,
    /// Whether it has `cp.async`, and more than Turing's 64 KiB of shared memory.
    pub sm80: bool,
}

impl Tile {
    pub const fn threads(&self) -> u32 {
        32 * self.warps[0] * self.warps[1] * self.warps[2]
    }

    pub const fn element_bytes(&self) -> u32 {
        self.format.bytes()
    }

    /// Whether a stage holds only K-major operands. An MN-major one is then loaded an element at a time.
    pub const fn is_only_k_major(&self) -> bool {
        match self.format {
            Format::Fp8 | Format::Int8 | Format::Split => true,
            Format::F16 | Format::Bf16 | Format::F32 | Format::F64 | Format::Tf32 => false,
        }
    }

    /// The most rows in a stage, of an operand that is `width` wide. An MN-major one has a row for each k.
    const fn most_stage_rows(&self, width: u32) -> u32 {
        if self.is_only_k_major() { width } else { larger(width, self.depth) }
    }

    /// The most elements that a row of a stage can have.
    pub const fn longest_stage_row(&self) -> u32 {
        if self.is_only_k_major() { self.depth } else { larger(larger(self.rows, self.cols), self.depth) }
    }

    /// How many times [`SQUARE_BYTES`] a step is: 1 or 2.
    pub const fn squares(&self) -> u32 {
        self.step * self.element_bytes() / SQUARE_BYTES
    }

    /// A warp's steps in a k-block.
    pub const fn steps(&self) -> u32 {
        self.per_warp()[2] / self.step
    }

    /// The rows, columns and k of one warp.
    pub const fn per_warp(&self) -> [u32; 3] {
        [self.rows / self.warps[0], self.cols / self.warps[1], self.depth / self.warps[2]]
    }

    /// How many matrices A is multiplied by.
    pub const fn products(&self) -> u32 {
        1 + self.gated as u32
    }

    /// The sums that one thread keeps.
    pub const fn sums(&self) -> usize {
        (self.per_warp()[0] * self.per_warp()[1] * self.products() / 32) as usize
    }

    /// The registers that those fill.
    pub const fn sum_registers(&self) -> u32 {
        self.sums() as u32 * self.element_bytes().div_ceil(4)
    }

    /// Whether tensor cores, not memory, set its pace. It then has a main loop for each pair of layouts, and no
    /// registers to spare: operands must be K-major or MN-major and aligned to 16 bytes, and the gate must have the
    /// same major axis as B.
    pub const fn is_large(&self) -> bool {
        self.rows * self.cols * self.element_bytes().div_ceil(4) >= 128 * 128
    }

    /// Over how many steps the copies of a k-block are spread. Where one CTA has the SM, its warps are in step, so all
    /// would queue behind a run of copies at once.
    pub const fn copy_steps(&self) -> u32 {
        if self.rows * self.cols >= 128 * 256 { self.steps() } else { 1 }
    }

    /// How many warps hold the tile's sums once those along k have added theirs up.
    pub const fn finishing_warps(&self) -> u32 {
        if self.warps[2] > 1 { self.rows * self.cols / 128 } else { self.threads() / 32 }
    }

    /// In how many goes a warp adds its sums to those of split-K's other slices. With 64 of f64 at once, ptxas spills.
    pub const fn reductions(&self) -> u32 {
        if self.element_bytes() == 8 { (self.sums() as u32).div_ceil(32) } else { 1 }
    }

    /// The room in a stage for an operand with `width` rows or columns. An unaligned row overhangs by up to 16 bytes.
    pub const fn operand_bytes(&self, width: u32, alignment: u32) -> u32 {
        let overhangs =
            if self.sm80 && !self.is_large() && alignment < 16 { 16 * self.most_stage_rows(width) } else { 0 };
        self.element_bytes() * width * self.depth + overhangs
    }

    /// One k-block of every operand, given their alignments.
    pub const fn stage_bytes(&self, [a, b, gate]: [u32; 3]) -> u32 {
        let gate = if self.gated { self.operand_bytes(self.cols, gate) } else { 0 };
        self.operand_bytes(self.rows, a) + self.operand_bytes(self.cols, b) + gate
    }

    /// From one row to the next, where a warp rearranges its sums for the output. The padding avoids bank conflicts.
    pub const fn staging_pitch_bytes(&self) -> u32 {
        4 * (self.per_warp()[1] + 8)
    }

    /// The same for results that are already rounded.
    pub const fn rounded_pitch_bytes(&self) -> u32 {
        2 * (self.per_warp()[1] + 8)
    }

    /// A warp's room for either: 16 rows of sums, or all of its results. Turing has room for only the first.
    pub const fn staging_bytes(&self) -> u32 {
        let results = if self.sm80 { self.per_warp()[0] * self.rounded_pitch_bytes() } else { 0 };
        larger(16 * self.products() * self.staging_pitch_bytes(), results)
    }

    /// The shared memory for items of at most `k_blocks`. Short ones need few stages, so more of them share an SM.
    pub const fn shared_bytes(&self, alignments: [u32; 3], k_blocks: u32) -> u32 {
        let ring = self.stage_bytes(alignments) * if k_blocks < self.stages { k_blocks } else { self.stages };
        let sums = match self.warps[2] {
            _ if self.element_bytes() != 2 => 0,
            1 => self.threads() / 32 * self.staging_bytes(),
            slices => slices * self.rows * self.cols * self.products() * 4,
        };
        larger(ring, sums)
    }
}

const fn larger(one: u32, other: u32) -> u32 {
    if one > other { one } else { other }
}

/// A [`Tile`] as a type, for a kernel to be generic over.
pub trait Shape {
    const TILE: Tile;
    /// Whether the kernel's groups cut k, and not the rows.
    const GROUPS_ALONG_K: bool = false;
}
