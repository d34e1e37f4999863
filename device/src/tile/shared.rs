//! Matrices in shared memory, under the 128-byte swizzle.
//!
//! A tile is stored as slabs, one after another. A slab has rows of 128 bytes, which run along the tile's contiguous
//! axis, and is what one TMA box fills. A K-major 128×128 tile of f16 is two slabs of 128 rows, each with 64 of its k.

use super::{Element, Fragment, KMajor, Major, Ring, RingLayout, Stage, TensorMap};
use crate::abi::{Policy, SWIZZLE_BYTES};
use crate::number::Half;
use crate::ptx::mbarrier::Mbarrier;
use crate::ptx::memory::{self, Words};
use crate::ptx::warpgroup::{self, Descriptor};
use crate::ptx::{float, mma, tma, warp};
use core::marker::PhantomData;

/// The swizzle repeats every 8 rows, and a tile starts where it does.
const ALIGNMENT: u32 = 8 * SWIZZLE_BYTES;

/// Where `byte` of `row` lies in a slab. The swizzle spreads the 16-byte chunks of a column over all banks.
#[inline(always)]
pub fn swizzled(row: u32, byte: u32) -> u32 {
    row * SWIZZLE_BYTES + (byte ^ (row % 8 * 16))
}

/// A place in the CTA's dynamic shared memory at which a tile may start.
#[derive(Clone, Copy)]
pub struct Region {
    address: u32,
    /// The same as `wgmma` takes it. Moving both along saves a main loop the conversion.
    descriptor: Descriptor,
}

impl Region {
    /// The place `bytes` into dynamic shared memory, a multiple of 1024.
    #[inline(always)]
    pub fn at(bytes: u32) -> Self {
        Self::from_address(memory::dynamic_shared()).after(bytes)
    }

    #[inline(always)]
    fn from_address(address: u32) -> Self {
        Self { address, descriptor: Descriptor::new(address) }
    }

    /// The place that lies `bytes` on.
    #[inline(always)]
    pub fn after(self, bytes: u32) -> Self {
        Self { address: self.address + bytes, descriptor: self.descriptor.offset(bytes) }
    }

    /// The same place. What follows from it is worked out here, not ahead of all loops and held in registers.
    #[inline(always)]
    pub fn here(self) -> Self {
        Self::from_address(float::hidden(self.address))
    }

    /// Its address in shared memory.
    #[inline(always)]
    pub fn address(self) -> u32 {
        self.address
    }
}

/// Deals out dynamic shared memory, from its start. Each part begins at a multiple of 1024 bytes.
#[derive(Default)]
pub struct SharedMemory {
    used: u32,
}

impl SharedMemory {
    #[inline(always)]
    fn take(&mut self, bytes: u32) -> u32 {
        let start = self.used.next_multiple_of(ALIGNMENT);
        self.used = start + bytes;
        start
    }

    /// Room for a tile, or for a pair of them.
    #[inline(always)]
    pub fn tile<S: Stage>(&mut self) -> S {
        S::at(Region::at(self.take(S::BYTES)))
    }

    /// Room for a ring: its `stages`, and 16 bytes of barriers for each.
    #[inline(always)]
    pub fn ring<S: Stage>(&mut self, stages: u32) -> Ring<S> {
        let start = self.take(stages * (S::BYTES + 16));
        Ring::new(RingLayout::of::<S>(start, stages, start + stages * S::BYTES))
    }
}

/// `ROWS`×`COLS` elements in shared memory. As an operand, its rows are m or n, and its columns are k.
pub struct SharedTile<T, const ROWS: usize, const COLS: usize, M = KMajor> {
    start: Region,
    /// From one slab to the next. Some rows of a tile keep the distance of the whole.
    slab_bytes: u32,
    types: PhantomData<(T, M)>,
}

impl<T, const ROWS: usize, const COLS: usize, M> Copy for SharedTile<T, ROWS, COLS, M> {}

impl<T, const ROWS: usize, const COLS: usize, M> Clone for SharedTile<T, ROWS, COLS, M> {
    #[inline(always)]
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: Element, const ROWS: usize, const COLS: usize, M: Major> Stage for SharedTile<T, ROWS, COLS, M> {
    const BYTES: u32 = Self::SLABS * Self::SLAB_ROWS * SWIZZLE_BYTES;

    #[inline(always)]
    fn at(start: Region) -> Self {
        const { assert!(ROWS.is_multiple_of(8), "a tile's rows are a multiple of 8") };
        const {
            assert!((COLS as u32).is_multiple_of(if M::IS_K { Self::SLAB_WIDTH } else { 8 }), "k must fill whole slabs")
        };
        Self { start, slab_bytes: Self::SLAB_ROWS * SWIZZLE_BYTES, types: PhantomData }
    }
}

impl<T: Element, const ROWS: usize, const COLS: usize, M: Major> SharedTile<T, ROWS, COLS, M> {
    /// The elements in a row of a slab, and so the width of a TMA box.
    pub const SLAB_WIDTH: u32 = SWIZZLE_BYTES / T::INPUT.bytes();
    /// The rows of a slab, and so the height of a TMA box.
    pub const SLAB_ROWS: u32 = if M::IS_K { ROWS } else { COLS } as u32;
    const SLABS: u32 = (if M::IS_K { COLS } else { ROWS } as u32).div_ceil(Self::SLAB_WIDTH);
    /// The `wgmma`s that it takes to go through k, at 32 bytes each.
    pub const STEPS: u32 = COLS as u32 * T::INPUT.bytes() / 32;

    /// The `COUNT` rows from `first`, which is a multiple of 8, or in an MN-major tile of a slab's width.
    #[inline(always)]
    pub fn rows<const COUNT: usize>(self, first: u32) -> SharedTile<T, COUNT, COLS, M> {
        const { assert!(COUNT <= ROWS, "the tile has fewer rows") };
        let bytes = first * if M::IS_K { SWIZZLE_BYTES } else { self.slab_bytes / Self::SLAB_WIDTH };
        SharedTile { start: self.start.after(bytes), slab_bytes: self.slab_bytes, types: PhantomData }
    }

    /// The same memory with rows and columns exchanged.
    #[inline(always)]
    pub fn t(self) -> SharedTile<T, COLS, ROWS, M::Other> {
        SharedTile { start: self.start, slab_bytes: self.slab_bytes, types: PhantomData }
    }

    /// The same tile: see [`Region::here`].
    #[inline(always)]
    pub fn here(self) -> Self {
        Self { start: self.start.here(), ..self }
    }

    /// The tile that starts `count` slabs on. Only the steps that are still inside this one may be read.
    #[inline(always)]
    pub(crate) fn slabs_from(self, count: u32) -> Self {
        Self { start: self.start.after(count * self.slab_bytes), ..self }
    }

    /// The address of one of its slabs.
    #[inline(always)]
    pub fn slab(self, index: u32) -> u32 {
        self.start.address + index * self.slab_bytes
    }

    /// What `wgmma` number `step` reads.
    #[inline(always)]
    pub(super) fn descriptor(self, step: u32) -> Descriptor {
        let bytes = if M::IS_K { step / 4 * self.slab_bytes + step % 4 * 32 } else { step * 16 * SWIZZLE_BYTES };
        let descriptor = self.start.descriptor.offset(bytes);
        if M::IS_K { descriptor } else { descriptor.with_slabs(self.slab_bytes) }
    }

    /// Calls `copy` with the address and the coordinates of each slab, given those of the first.
    #[inline(always)]
    fn for_each_box(self, [x, y, z, w]: [u32; 4], copy: impl Fn(u32, [u32; 4])) {
        const { assert!(Self::SLAB_ROWS <= 256, "a TMA box has at most 256 rows") };
        for slab in 0..Self::SLABS {
            copy(self.slab(slab), [x + slab * Self::SLAB_WIDTH, y, z, w]);
        }
    }

    /// Has the TMA fill the tile from `at`, whose coordinates go from the contiguous axis outwards. What lies outside
    /// the array arrives as zeros. All [`BYTES`](Stage::BYTES) count on `full`.
    ///
    /// # Safety
    /// One thread calls it. `map` describes live memory, in boxes of [`SLAB_ROWS`](Self::SLAB_ROWS) rows. Nothing else
    /// uses the tile until `full`'s phase ends.
    #[inline(always)]
    pub unsafe fn load(self, map: &TensorMap, at: [u32; 4], full: Mbarrier) {
        // SAFETY: the same conditions.
        unsafe { self.load_with(map, at, full, Policy::Normal) }
    }

    /// [`load`](Self::load), with a hint for L2.
    ///
    /// # Safety
    /// As for that.
    #[inline(always)]
    pub unsafe fn load_with(self, map: &TensorMap, at: [u32; 4], full: Mbarrier, policy: Policy) {
        // SAFETY: a box is one slab, which is aligned to the swizzle and is not in use.
        self.for_each_box(at, |to, at| unsafe { tma::load(to, map, at, full, policy) })
    }

    /// [`load`](Self::load), to the same tile and barrier in each of the cluster's `ctas`, a bit for each.
    ///
    /// # Safety
    /// As for that, in all those CTAs.
    #[inline(always)]
    pub unsafe fn multicast(self, ctas: u16, map: &TensorMap, at: [u32; 4], full: Mbarrier) {
        // SAFETY: a box is one slab, which is aligned to the swizzle and is in use in none of the CTAs.
        self.for_each_box(at, |to, at| unsafe { tma::multicast(ctas, to, map, at, full, Policy::Normal) })
    }

    /// Has the TMA copy the tile to `at`. What lies outside the array is left out.
    ///
    /// # Safety
    /// One thread calls it. `map` is as for [`load`](Self::load), and these elements are ours to write. Every write to
    /// the tile was [fenced](tma::fence_writes) and is ordered before this, and none follows until this thread has
    /// [committed](tma::commit) and [waited](tma::wait_until_read).
    #[inline(always)]
    pub unsafe fn store(self, map: &TensorMap, at: [u32; 4]) {
        // SAFETY: a box is one slab, whose writes are fenced and which is left alone until the wait.
        self.for_each_box(at, |from, at| unsafe { tma::store(map, at, from) })
    }
}

impl<T: Element, const ROWS: usize, const COLS: usize> SharedTile<T, ROWS, COLS> {
    /// The address that `lane` gives `ldmatrix` or `stmatrix` for the 16 rows from `row`, and the `step`th 32 bytes.
    #[inline(always)]
    fn square(self, row: u32, step: u32, lane: u32) -> u32 {
        self.slab(step / 4) + (swizzled(row + lane % 16, lane / 16 * 16) ^ (step % 4 * 32))
    }

    /// This `lane`'s share of the 16 rows from `row`, a multiple of 8, as the left operand of `wgmma` number `step`.
    ///
    /// # Safety
    /// The whole warp calls it, and the tile's writes are ordered before this.
    #[inline(always)]
    pub unsafe fn read_square(self, row: u32, step: u32, lane: u32) -> Words {
        // SAFETY: the lanes name 16 rows of the tile, whose bytes have landed.
        unsafe { mma::load_matrices(self.square(row, step, lane), false) }
    }

    /// The reverse of [`read_square`](Self::read_square).
    ///
    /// # Safety
    /// The whole warp calls it, and nothing else is using those rows.
    #[inline(always)]
    pub unsafe fn write_square(self, row: u32, step: u32, lane: u32, words: Words) {
        // SAFETY: the lanes name 16 rows of the tile, which are this warp's.
        unsafe { warpgroup::store_matrices::<false>(self.square(row, step, lane), words) }
    }
}

impl<T: Half, const COLS: usize> SharedTile<T, 16, COLS> {
    /// Rounds this warp's 16 rows of `sums`, from column `first`, into the tile.
    ///
    /// # Safety
    /// The whole warp calls it, nothing else is using the tile, and the sums are [finished](Fragment::wait).
    #[inline(always)]
    pub unsafe fn write<const WIDTH: usize>(self, sums: &Fragment<64, WIDTH>, first: usize) {
        let lane = warp::lane_here();
        for step in 0..COLS / 16 {
            // SAFETY: the whole warp is here, and the rows are its own.
            unsafe { self.write_square(0, step as u32, lane, T::pack(&sums[first / 2 + 8 * step..][..8])) };
        }
    }
}
