//! The GEMM kernels that multiply f32 and f64 on Hopper's f64 tensor cores.

use super::{Matrix, Signs, TensorMap, gemm};

/// The k of one instruction, in the kernels that copy with `cp.async`.
pub const STEP: u32 = 8;

/// One launch of a kernel whose operands the TMA brings.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct TmaParams {
    /// Of A and B. A box is 16 k of the tile's rows or columns if the operand is K-major, and otherwise of 16 of them.
    /// A complex number counts as two along k and along B's columns, and a box's 16 are then 8 of them.
    pub maps: [TensorMap; 2],
    /// Clear the batch indices along which each is broadcast.
    pub batch_masks: [[u32; 2]; 2],
    /// Whether the operands are complex, and if so what their conjugates come to.
    pub is_complex: bool,
    pub signs: Signs,
    /// The warps that take turns to fill stages, as one takes 100 clocks to issue a box.
    pub producers: u32,
    pub gemm: gemm::Params,
}

/// How a CTA shares out its tile of the output. Every size but `stages` is a power of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tile {
    pub rows: u32,
    pub cols: u32,
    /// The length of a k-block.
    pub depth: u32,
    /// Warps down the tile, across it, and along each k-block.
    pub warps: [u32; 3],
    /// How many k-blocks shared memory holds.
    pub stages: u32,
    pub element_bytes: u32,
    /// Whether the TMA fills the stages, and not the warps that multiply.
    pub tma: bool,
}

impl Tile {
    /// Those that multiply.
    pub const fn threads(&self) -> u32 {
        32 * self.warps[0] * self.warps[1] * self.warps[2]
    }

    /// With the producer's. It takes a whole warpgroup to give registers away.
    pub const fn launched_threads(&self) -> u32 {
        self.threads() + if self.registers().is_some() { 128 } else { 32 * self.tma as u32 }
    }

    /// Of a producer thread and a consumer thread, if they differ.
    pub const fn registers(&self) -> Option<[u32; 2]> {
        match (self.tma, self.sums(), self.threads()) {
            (false, ..) | (true, ..16, _) => None,
            (true, 16, _) => Some([24, 104]),
            (true, 32, _) => Some([24, 136]),
            (true, _, 128) => Some([24, 232]),
            (true, ..) => Some([40, 232]),
        }
    }

    /// The rows and columns of one warp.
    pub const fn per_warp(&self) -> [u32; 2] {
        [self.rows / self.warps[0], self.cols / self.warps[1]]
    }

    /// The k of one instruction. A longer one moves the sums through the registers less often, which saves power, but a
    /// warp with 32 sums has no room for its factors.
    pub const fn step(&self) -> u32 {
        if self.tma && self.sums() != 32 { 2 * STEP } else { STEP }
    }

    /// Whether the kernel has a loop for complex operands too, which takes a few more registers.
    pub const fn takes_complex(&self) -> bool {
        self.tma && self.sums() != 32
    }

    /// How much of k all the warps take in one step.
    pub const fn stride(&self) -> u32 {
        self.step() * self.warps[2]
    }

    /// The sums that one thread keeps.
    pub const fn sums(&self) -> usize {
        (self.per_warp()[0] * self.per_warp()[1] / 32) as usize
    }

    /// The results that one thread finishes.
    pub const fn results(&self) -> u32 {
        self.rows * self.cols / self.threads()
    }

    /// How many of those it finishes at once.
    pub const fn part(&self) -> usize {
        if self.results() < 8 { self.results() as usize } else { 8 }
    }

    /// Whether vectors of an operand pass through L1, given the tile's `width` along it and its two sizes. Every CTA may
    /// want the few rows of one that is narrow, or that is small and serves the whole batch, and L2 would serve them in
    /// turn. Any other would only crowd L1.
    #[inline(always)]
    pub const fn keeps_in_l1(&self, width: u32, operand: &Matrix, [side, k]: [u32; 2]) -> bool {
        let is_small = side as u64 * k as u64 <= (128 << 10) / self.element_bytes as u64;
        width <= 16 || (is_small & (operand.batch_strides[0] | operand.batch_strides[1] == 0))
    }

    /// From one row of a stage to the next, for an operand that is `width` wide. The padding avoids bank conflicts.
    pub const fn pitch_bytes(&self, width: u32, k_major: bool) -> u32 {
        if k_major { (self.depth + 4) * self.element_bytes } else { width * self.element_bytes + 32 }
    }

    /// The room in a stage for such an operand, in either layout.
    pub const fn operand_bytes(&self, width: u32) -> u32 {
        if self.tma {
            return width * self.depth * self.element_bytes;
        }
        larger(width * self.pitch_bytes(width, true), self.depth * self.pitch_bytes(width, false))
    }

    /// One k-block of both operands.
    pub const fn stage_bytes(&self) -> u32 {
        self.operand_bytes(self.rows) + self.operand_bytes(self.cols)
    }

    /// From one row of staged results to the next, if it has `length` of them.
    pub const fn staging_pitch_bytes(&self, length: u32) -> u32 {
        (length + 4) * self.element_bytes
    }

    /// The room for the sums of the warps that have the same k, whichever way the output lies.
    pub const fn staging_bytes(&self) -> u32 {
        larger(self.rows * self.staging_pitch_bytes(self.cols), self.cols * self.staging_pitch_bytes(self.rows))
    }

    /// The room for so many `stages`, and then for the sums.
    pub const fn data_bytes(&self, stages: u32) -> u32 {
        larger(stages * self.stage_bytes(), self.warps[2] * self.staging_bytes())
    }

    /// The shared memory for items of at most `k_blocks`. Short ones need few stages, so more of them share an SM. The
    /// TMA's barriers lie after all the stages.
    pub const fn shared_bytes(&self, k_blocks: u32) -> u32 {
        match self.tma {
            true => self.data_bytes(self.stages) + 16 * self.stages,
            false => self.data_bytes(if k_blocks < self.stages { k_blocks } else { self.stages }),
        }
    }

    /// A thread's part of a slice in scratch memory, which is whole vectors of 16 bytes.
    pub const fn thread_bytes(&self) -> u32 {
        (self.results() * self.element_bytes).next_multiple_of(16)
    }
}

const fn larger(one: u32, other: u32) -> u32 {
    if one > other { one } else { other }
}

/// A [`Tile`] as a type, for a kernel to be generic over.
pub trait Shape {
    const TILE: Tile;
}
