//! From global to shared memory, at any alignment. A row here is one of the [`Layout`]: a run of adjacent elements.
//!
//! `cp.async` moves aligned chunks only. A row that starts between two is copied from the chunk before its start, so
//! it lands shifted and overhangs by a chunk. Once it is there, the threads that copied it move it into place. Loads
//! thus stay wide and run several k-blocks ahead, and cost one more trip through shared memory.

use crate::abi::mma::Shape;
use crate::gemm::operand::Strip;
use crate::ptx::bits::{funnel_right, select};
use crate::ptx::float::{hidden, keep_rolled, opaque_address};
use crate::ptx::memory::{Words, load_if, load_shared, store_shared};
use crate::ptx::{async_copy, warp};
use crate::tile::global::{gather, step};
use crate::tile::ldmatrix::Layout;
use core::marker::PhantomData;
use cuda_std::thread;

/// The most chunks that a thread moves for one operand and k-block.
const MAX_PASSES: usize = 8;

/// One thread's chunks of a k-block, on their way through registers.
pub struct Held {
    chunks: [Words; MAX_PASSES],
    is_stored: bool,
}

/// One thread's part in loading one operand.
///
/// The CTA covers a k-block in passes of one chunk a thread. A pass is enough rows that all of a thread's
/// chunks have the same place in their row, the same permutation and the same misalignment.
pub struct Loader<S> {
    pub strip: Strip,
    pub layout: Layout,
    /// Of the operand within a stage.
    pub start: u32,
    row: u32,
    chunk: u32,
    /// Of the thread's first chunk: within a stage, and in global memory for the next k-block.
    pub offset: u32,
    pub address: u64,
    /// How many bytes `address` was rounded down by.
    shift: u32,
    pub pass_stride: i64,
    shape: PhantomData<S>,
}

impl<S: Shape> Loader<S> {
    const THREADS: u32 = S::TILE.threads();
    const ELEMENT_BYTES: u32 = S::TILE.element_bytes();

    /// A loader for the operand that begins `start` bytes into each stage. Its first k-block is at `k`.
    #[inline(always)]
    pub fn new(strip: Strip, layout: Layout, start: u32, k: u32) -> Self {
        // A pass then has 4 rows of wide elements, 8 of 16-bit ones or 16 of bytes, and a row has at least as many
        // threads as there are passes. A row that may need shifting is one warp's.
        const {
            let (tile, pass) = (S::TILE, Self::THREADS * 16 / Self::ELEMENT_BYTES);
            let longest = tile.longest_stage_row();
            assert!(pass / longest >= 16 / if Self::ELEMENT_BYTES > 4 { 4 } else { Self::ELEMENT_BYTES });
            assert!((tile.rows * tile.depth).is_multiple_of(pass) && (tile.cols * tile.depth).is_multiple_of(pass));
            assert!(tile.is_large() || (tile.rows <= Self::THREADS && longest * Self::ELEMENT_BYTES <= 32 * 16));
        }
        let id = thread::thread_idx_x();
        let (row, chunk) = layout.with_chunks(|chunks| (id / chunks, id % chunks));
        let leading_dimension = if layout.k_major { strip.width_stride } else { strip.k_stride };
        let address = step(strip.at(0, k), row, leading_dimension).wrapping_add(u64::from(16 * chunk));
        let shift = if S::TILE.is_large() { 0 } else { address as u32 % 16 };
        Self {
            strip,
            layout,
            start,
            row,
            chunk,
            offset: start + layout.offset(row, chunk),
            address: address - u64::from(shift),
            shift,
            pass_stride: step(0, layout.with_chunks(|chunks| Self::THREADS / chunks), leading_dimension) as i64,
            shape: PhantomData,
        }
    }

    #[inline(always)]
    fn passes(&self) -> u32 {
        self.layout.bytes() / (Self::THREADS * 16)
    }

    #[inline(always)]
    fn rows_per_pass(&self) -> u32 {
        self.layout.with_chunks(|chunks| Self::THREADS / chunks)
    }

    /// Where in a stage the overhang of the thread's row goes, in one pass.
    #[inline(always)]
    fn overhang(&self, pass: u32) -> u32 {
        self.start + self.layout.bytes() + 16 * (self.row + pass * self.rows_per_pass())
    }

    /// Whether rows land shifted, and need [`Self::align`].
    #[inline(always)]
    pub fn is_shifted(&self) -> bool {
        !S::TILE.is_large() && self.strip.alignment < 16
    }

    /// Whether the strip is as wide as the tile.
    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.strip.width == self.layout.width
    }

    /// Moves on to the k-block before.
    #[inline(always)]
    fn retreat(&mut self) {
        self.address = self.address.wrapping_sub(step(0, self.layout.depth, self.strip.k_stride));
    }

    /// Starts to copy the next k-block, of which `depth` is inside the strip. What is outside becomes zero.
    ///
    /// A narrow operand, or one with a short k, may be a few rows that every CTA wants, and L2 serves those in
    /// turn. So small k-blocks pass through L1, as do those that are `cached`. The rest would only crowd it.
    ///
    /// # Safety
    /// The strip is live memory, K-major or MN-major, and runs on for `depth`, which is not 0. It is aligned unless
    /// `shifts`. No thread is using the stage.
    #[inline(always)]
    pub unsafe fn fetch(&mut self, stage: u32, depth: u32, shifts: bool, cached: bool) {
        let (length, rows) = if self.layout.k_major { (depth, self.strip.width) } else { (self.strip.width, depth) };
        let copy = |to: u32, from: u64, pass: u32, chunk: u32| {
            let bytes = ((Self::ELEMENT_BYTES * length + self.shift) as i32 - 16 * chunk as i32).clamp(0, 16) as u32;
            let inside = self.row + pass * self.rows_per_pass() < rows;
            // SAFETY: the copy stops at the end of the row. It may begin before the start, but in the same aligned 16
            // bytes, and so in the same allocation.
            unsafe {
                match cached || self.layout.bytes() <= 4096 {
                    true => async_copy::start_cached(stage + to, from, if inside { bytes } else { 0 }),
                    false => async_copy::start_padded(stage + to, from, if inside { bytes } else { 0 }),
                }
            }
        };
        let mut address = self.address;
        for pass in 0..self.passes() {
            copy(self.offset + pass * Self::THREADS * 16, address, pass, self.chunk);
            address = step(address, 1, self.pass_stride);
        }
        // The threads of a row share out the overhangs of its passes.
        if shifts && self.is_shifted() & (self.chunk < self.passes()) {
            let chunks = self.layout.with_chunks(|chunks| chunks);
            let ahead = step(u64::from(16 * (chunks - self.chunk)), self.chunk, self.pass_stride);
            copy(self.overhang(self.chunk), self.address.wrapping_add(ahead), self.chunk, chunks);
        }
        self.retreat();
    }

    /// Starts to load this thread's chunks of the next k-block, of which `depth` is inside the strip. What is outside
    /// becomes zero. Chunks that an edge cuts are rare, and go to the `stage` at once, an element at a time.
    ///
    /// # Safety
    /// The strip is live, aligned memory, K-major or MN-major, and runs on for `depth`. No thread is using the stage.
    #[inline(always)]
    pub unsafe fn load(&mut self, stage: u32, depth: u32) -> Held {
        let (length, rows) = if self.layout.k_major { (depth, self.strip.width) } else { (self.strip.width, depth) };
        let (whole, mut chunks) = (self.layout.chunk(), [[0; 4]; MAX_PASSES]);
        let count = length.saturating_sub(self.chunk * whole).min(whole);
        // One register then says which passes are inside, and whether their chunks are whole.
        let below = rows.saturating_sub(self.row);
        let whole_below = hidden(if count == whole { below } else { 0 });
        let (mut address, is_stored) = (self.address, !count.is_multiple_of(whole));
        // SAFETY: only elements inside the strip are read, and a whole chunk of them is aligned. The stage is free, and
        // each chunk of it is one thread's.
        unsafe {
            if is_stored {
                for pass in 0..hidden(self.passes()) {
                    keep_rolled();
                    let from = step(address, pass, self.pass_stride);
                    let count = if pass * self.rows_per_pass() < below { count } else { 0 };
                    let words = gather(from, Self::ELEMENT_BYTES.into(), count, Self::ELEMENT_BYTES);
                    store_shared(stage + self.offset + pass * Self::THREADS * 16, words);
                }
            }
            for pass in 0..self.passes() {
                chunks[pass as usize] = load_if(pass * self.rows_per_pass() < whole_below, address, 16);
                address = opaque_address(step(address, 1, self.pass_stride));
            }
        }
        self.retreat();
        Held { chunks, is_stored }
    }

    /// Finishes [`Self::load`].
    ///
    /// # Safety
    /// No thread is using the stage.
    #[inline(always)]
    pub unsafe fn store(&self, stage: u32, held: &Held) {
        if !held.is_stored {
            for pass in 0..self.passes() {
                // SAFETY: the stage is free, and the chunk is this thread's.
                unsafe { store_shared(stage + self.offset + pass * Self::THREADS * 16, held.chunks[pass as usize]) };
            }
        }
    }

    /// Loads the k-block at `k` an element at a time, whatever the strides. The strip ends at `length`.
    ///
    /// # Safety
    /// The strip is live memory, and the layout is K-major. No thread is using the stage.
    #[inline(always)]
    pub unsafe fn gather(&self, stage: u32, k: u32, length: u32) {
        for pass in 0..hidden(self.passes()) {
            keep_rolled();
            let (row, k) = (self.row + pass * self.rows_per_pass(), k + self.chunk * self.layout.chunk());
            let inside = if row < self.strip.width { length.saturating_sub(k) } else { 0 };
            // SAFETY: only elements inside the strip are read.
            let words = unsafe { gather(self.strip.at(row, k), self.strip.k_stride, inside, Self::ELEMENT_BYTES) };
            // SAFETY: the chunk is this thread's.
            unsafe { store_shared(stage + self.offset + pass * Self::THREADS * 16, words) };
        }
    }

    /// Moves shifted rows into place.
    ///
    /// # Safety
    /// The whole warp calls it, having waited for its copies to the stage, and before any other warp reads that.
    #[inline(always)]
    pub unsafe fn align(&self, stage: u32) {
        if !self.is_shifted() {
            return;
        }
        let (next, spacing) = match self.layout.with_chunks(|chunks| self.chunk == chunks - 1) {
            true => (self.overhang(0), 16 * self.rows_per_pass()),
            false => (self.start + self.layout.offset(self.row, self.chunk + 1), Self::THREADS * 16),
        };
        let own = |pass: u32| stage + self.offset + pass * Self::THREADS * 16;
        let mut chunks = [[0; 4]; MAX_PASSES];
        // SAFETY: one warp copies all of a row, so its barriers order the copies, these reads and these writes.
        unsafe {
            warp::sync();
            for pass in 0..self.passes() {
                let (low, high) = (load_shared(own(pass)), load_shared(stage + next + pass * spacing));
                chunks[pass as usize] = window(low, high, self.shift);
            }
            warp::sync();
            for pass in 0..self.passes() {
                store_shared(own(pass), chunks[pass as usize]);
            }
        }
    }
}

/// The 16 bytes that start `shift` bytes into `low` and run on into `high`. Registers cannot be indexed, so they move
/// by 8 bytes or not, then by 4, then by what is left.
#[inline(always)]
fn window(low: Words, high: Words, shift: u32) -> Words {
    let mut words = [low[0], low[1], low[2], low[3], high[0], high[1], high[2], high[3]];
    for distance in [2, 1] {
        for i in 0..4 + distance {
            words[i] = select(shift & (4 * distance as u32) != 0, words[i + distance], words[i]);
        }
    }
    let word = |i: usize| funnel_right(words[i], words[i + 1], 8 * shift);
    [word(0), word(1), word(2), word(3)]
}
