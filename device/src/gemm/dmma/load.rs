//! From global to shared memory. An operand lies there as it did before, in padded rows: a row goes along k if the
//! operand is K-major, and otherwise holds one k. Rows that are aligned move 16 bytes at a time, and any others an
//! element at a time.

use crate::abi::Matrix;
use crate::abi::dmma::Shape;
use crate::gemm::operand::Strip;
use crate::ptx::async_copy;
use crate::ptx::float::{hidden, keep_rolled, opaque, opaque_address};
use crate::tile::global::step;
use core::marker::PhantomData;
use cuda_std::thread;

/// One thread's part in loading A, if `LEFT`, or B. The CTA covers a k-block in passes of one copy a thread, and all of a
/// thread's copies have the same place in their rows.
pub struct Loader<S, const LEFT: bool> {
    k_major: bool,
    vectors: bool,
    /// Whether those pass through L1, as single elements must.
    cached: bool,
    /// How many of the tile's rows or columns are inside the matrix.
    width: u32,
    /// Of the thread's first copy: its row, its element there, and its address for the next k-block.
    row: u32,
    element: u32,
    pub address: u64,
    pass_stride: i64,
    k_stride: i64,
    shape: PhantomData<S>,
}

impl<S: Shape, const LEFT: bool> Loader<S, LEFT> {
    const WIDTH: u32 = if LEFT { S::TILE.rows } else { S::TILE.cols };
    const ELEMENT_BYTES: u32 = S::TILE.element_bytes;
    /// Of the operand within a stage.
    pub const START: u32 = if LEFT { 0 } else { S::TILE.operand_bytes(S::TILE.rows) };

    /// For a strip of `matrix`, whose side and k have those `sizes`.
    #[inline(always)]
    pub fn new(strip: Strip, matrix: &Matrix, sizes: [u32; 2]) -> Self {
        const {
            let (tile, pass) = (S::TILE, S::TILE.threads() * 16 / Self::ELEMENT_BYTES);
            assert!(Self::WIDTH <= tile.threads() && tile.depth <= tile.threads(), "a pass has whole rows");
            assert!((Self::WIDTH * tile.depth).is_multiple_of(pass) || pass.is_multiple_of(Self::WIDTH * tile.depth));
        }
        let (k_major, vectors) = (strip.k_stride == Self::ELEMENT_BYTES.into(), strip.alignment == 16);
        let run = if vectors { 16 / Self::ELEMENT_BYTES } else { 1 };
        let first = thread::thread_idx_x() * run;
        let (row, element) = match k_major {
            true => (first / S::TILE.depth, first % S::TILE.depth),
            false => (first / Self::WIDTH, first % Self::WIDTH),
        };
        let (across, k, leading_dimension) =
            if k_major { (row, element, strip.width_stride) } else { (element, row, strip.k_stride) };
        Self {
            k_major,
            vectors,
            cached: S::TILE.keeps_in_l1(Self::WIDTH, matrix, sizes),
            width: strip.width,
            row,
            element,
            address: strip.at(across, k),
            pass_stride: step(0, Self::rows_per_pass(k_major, run), leading_dimension) as i64,
            k_stride: strip.k_stride,
            shape: PhantomData,
        }
    }

    #[inline(always)]
    fn rows_per_pass(k_major: bool, run: u32) -> u32 {
        run * if k_major { S::TILE.threads() / S::TILE.depth } else { S::TILE.threads() / Self::WIDTH }
    }

    #[inline(always)]
    fn pitch(&self) -> u32 {
        S::TILE.pitch_bytes(Self::WIDTH, self.k_major)
    }

    /// The bytes in a stage from one row or column of the tile to the next, and from one k to the next.
    #[inline(always)]
    pub fn strides(&self) -> [u32; 2] {
        if self.k_major { [self.pitch(), Self::ELEMENT_BYTES] } else { [Self::ELEMENT_BYTES, self.pitch()] }
    }

    /// Starts to copy the next k-block, of which `left` or all is inside the strip. What is outside becomes zero.
    ///
    /// # Safety
    /// The strip is live memory, and runs on for `left`. No thread is using the stage at `stage`.
    #[inline(always)]
    pub unsafe fn fetch(&mut self, stage: u32, left: u32) {
        // SAFETY: the stage is free, and only an aligned strip has vectors.
        unsafe {
            match (self.vectors, self.cached) {
                (true, false) => self.passes(stage, left, 16, false),
                (true, true) => self.passes(stage, left, 16, true),
                (false, _) => self.passes(stage, left, Self::ELEMENT_BYTES, true),
            }
        }
        self.address = step(self.address, S::TILE.depth, self.k_stride);
    }

    /// # Safety
    /// As for [`Self::fetch`]. Rows start at multiples of `bytes`, in which their elements are adjacent.
    #[inline(always)]
    unsafe fn passes(&self, stage: u32, left: u32, bytes: u32, cached: bool) {
        let (operand_bytes, pass_bytes) =
            (Self::WIDTH * S::TILE.depth * Self::ELEMENT_BYTES, S::TILE.threads() * bytes);
        if operand_bytes < pass_bytes && thread::thread_idx_x() * bytes >= operand_bytes {
            return;
        }
        let (length, rows) = if self.k_major { (left, self.width) } else { (self.width, left) };
        let inside = (length.saturating_sub(self.element)).min(bytes / Self::ELEMENT_BYTES) * Self::ELEMENT_BYTES;
        let rows_per_pass = Self::rows_per_pass(self.k_major, bytes / Self::ELEMENT_BYTES);
        let mut to = stage + Self::START + self.row * self.pitch() + self.element * Self::ELEMENT_BYTES;
        // Hidden, or LLVM would hold each pass's guard in a register throughout the main loop.
        let (mut from, mut below) = (self.address, hidden(rows.wrapping_sub(self.row)) as i32);
        let passes = operand_bytes.div_ceil(pass_bytes);
        for _ in 0..if passes > 8 { hidden(passes / 8) } else { 1 } {
            if passes > 8 {
                keep_rolled();
            }
            for _ in 0..passes.min(8) {
                let read = if below > 0 { inside } else { 0 };
                // SAFETY: only what is inside the strip is read, and the place in the stage is this thread's.
                unsafe {
                    match bytes {
                        16 if !cached => async_copy::start_padded(to, from, read),
                        16 => async_copy::start_cached(to, from, read),
                        _ => async_copy::start_element(to, from, bytes, read),
                    }
                }
                (to, below) = (opaque(to + rows_per_pass * self.pitch()), below - rows_per_pass as i32);
                from = opaque_address(step(from, 1, self.pass_stride));
            }
        }
    }
}
