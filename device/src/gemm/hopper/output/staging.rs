//! The way out through shared memory, for outputs with contiguous rows or columns.
//!
//! Accumulators hold two neighbours here and two there; memory wants whole cache lines. So a part, a warpgroup's 64 rows
//! by 128 bytes of columns, goes into a slot of 64 rows, and each warp sends 16 of those on: by the TMA if the output is
//! aligned, and by its own stores if not. A warp sends what it wrote, and waits for no other.
//!
//! For a column-major output the part is transposed on its way in, so the four warps write each other's rows of the
//! slot. With 4-byte results, the slot's first 32 rows then have the part's upper half, and the others its lower.

use super::Config;
use crate::abi::SWIZZLE_BYTES;
use crate::abi::hopper::{Params, SLOT_BYTES};
use crate::gemm::hopper::STAGING;
use crate::number::Number;
use crate::ptx::memory::{self, Words};
use crate::ptx::{float, mma, tma, warp, warpgroup};
use crate::tile::swizzled;
use core::marker::PhantomData;

pub struct Staging<'a, C> {
    pub(super) p: &'a Params,
    pub(super) warp: u32,
    /// The first of this warpgroup's slots, and how many have been opened.
    first: u32,
    pub(super) used: u32,
    config: PhantomData<C>,
}

impl<'a, C: Config> Staging<'a, C> {
    #[inline(always)]
    pub fn new(p: &'a Params, warp: u32) -> Self {
        let first = memory::dynamic_shared() + p.shared.staging + warp / 4 * C::SHAPE.slots() * SLOT_BYTES;
        Self { p, warp, first, used: 0, config: PhantomData }
    }

    /// The same slots, with their addresses worked out here. Where there are several types of output, LLVM would hold
    /// more of those throughout than there are registers for.
    #[inline(always)]
    pub fn afresh(&self) -> Self {
        Self::new(self.p, if C::SHAPE.is_8_bit() { float::hidden(self.warp) } else { self.warp })
    }

    /// With groups, the output is row-major.
    #[inline(always)]
    pub(super) fn is_transposed(&self) -> bool {
        !C::SHAPE.needs_groups() && self.p.outlet.transposed != 0
    }

    /// One of this warpgroup's slots.
    #[inline(always)]
    fn slot(&self, index: u32) -> u32 {
        self.first + index % C::SHAPE.slots() * SLOT_BYTES
    }

    /// The 16 rows of a slot that this warp sends.
    #[inline(always)]
    pub(super) fn own_rows(&self, index: u32) -> u32 {
        self.slot(index) + self.warp % 4 * 16 * 128
    }

    /// Waits for every thread that writes those rows, or sends what we write.
    ///
    /// # Safety
    /// The whole warp calls it, and if `transposed` the whole warpgroup.
    #[inline(always)]
    pub(super) unsafe fn sync(&self, transposed: bool) {
        // SAFETY: the host transposes only where all four warps run the epilogue.
        if transposed { unsafe { STAGING.get(self.warp / 4).sync() } } else { warp::sync() }
    }

    /// Moves on to the next slot, once the TMA has read what it held.
    ///
    /// # Safety
    /// The whole warp calls it, and [`send`](Self::send) before the next call.
    #[inline(always)]
    pub unsafe fn open(&mut self) {
        self.used += 1;
        // Each send closes one group, so this covers the slot's last store.
        if C::SHAPE.slots() == 1 {
            tma::wait_until_read::<0>()
        } else {
            tma::wait_until_read::<1>()
        }
        // SAFETY: the whole warp is here.
        unsafe { self.sync(self.is_transposed()) };
    }

    /// Rounds a fragment to 16 bits, into the slot, from column `col`.
    ///
    /// # Safety
    /// The whole warp calls it, with the slot open.
    #[inline(always)]
    pub unsafe fn fill<U: Number<Sum = f32>>(&self, col: u32, values: &[f32]) {
        let (lane, transposed) = (warp::lane_here(), self.is_transposed());
        for square in 0..values.len() / 8 {
            // SAFETY: the slot is open, so the TMA has read what it held.
            unsafe {
                self.put(transposed, self.used, lane, col + 16 * square as u32, U::pack(&values[8 * square..][..8]))
            };
        }
    }

    /// Writes this warp's 16 rows of the 16 columns from `col` to a slot that nobody is reading.
    ///
    /// # Safety
    /// The whole warp calls it, for a slot that the TMA has finished reading.
    #[inline(always)]
    pub(super) unsafe fn put(&self, transposed: bool, slot: u32, lane: u32, col: u32, words: Words) {
        let across = swizzled(lane / 16 * 8 + lane % 8, self.warp % 4 * 32 + lane / 8 % 2 * 16);
        // SAFETY: these places in the slot are this warp's.
        unsafe {
            match transposed {
                true => warpgroup::store_matrices::<true>(self.slot(slot) + across + col * 128, words),
                false => warpgroup::store_matrices::<false>(self.square(slot, lane, col), words),
            }
        }
    }

    /// The same for one `square` of a row-major part that has only so many `squares`. Its rows lie with no gaps.
    ///
    /// # Safety
    /// As for [`put`](Self::put).
    #[inline(always)]
    pub(super) unsafe fn put_packed(&self, slot: u32, lane: u32, [square, squares]: [usize; 2], words: Words) {
        let byte = (lane % 16 * squares as u32 + square as u32) * 32 + lane / 16 * 16;
        // SAFETY: these places in the slot are this warp's.
        unsafe { warpgroup::store_matrices::<false>(self.own_rows(slot) + byte, words) }
    }

    /// The same for 8 columns of 4-byte results.
    ///
    /// # Safety
    /// As for [`put`](Self::put).
    #[inline(always)]
    pub(super) unsafe fn put_wide(&self, transposed: bool, slot: u32, lane: u32, col: u32, words: Words) {
        let (row, own) = (lane / 4, lane % 4 * 2);
        for half in 0..2 {
            let pair = [words[2 * half as usize], words[2 * half as usize + 1]];
            let place = |side: u32| {
                let byte = self.warp % 2 * 64 + 4 * (row + 8 * half);
                self.slot(slot) + swizzled(self.warp % 4 / 2 * 32 + own + side, byte) + col * SWIZZLE_BYTES
            };
            // SAFETY: these places in the slot are this warp's.
            unsafe {
                if transposed {
                    memory::store_shared_word(place(0), pair[0]);
                    memory::store_shared_word(place(1), pair[1]);
                } else {
                    let first = self.own_rows(slot) + 8 * half * SWIZZLE_BYTES;
                    memory::store_shared_pair(first + swizzled(row, 4 * (col + own)), pair);
                }
            }
        }
    }

    /// The address that `lane` gives for the 16 columns from `col`, unless transposed.
    #[inline(always)]
    fn square(&self, slot: u32, lane: u32, col: u32) -> u32 {
        self.own_rows(0) + swizzled(lane % 16, 2 * col + lane / 16 * 16) + slot % C::SHAPE.slots() * SLOT_BYTES
    }

    /// Turns 16 rows of 64 columns, loaded 16 bytes to a lane, into four fragments of 16 columns.
    ///
    /// # Safety
    /// The whole warp calls it, and the output is row-major. It does not mix with [`open`](Self::open).
    #[inline(always)]
    pub unsafe fn scatter(&self, loaded: &[Words; 4]) -> [Words; 4] {
        let lane = warp::lane_here();
        tma::wait_until_read::<0>();
        warp::sync();
        // SAFETY: the rows are this warp's, and a barrier parts each use of them from the next.
        unsafe {
            for step in 0..4 {
                memory::store_shared(
                    self.own_rows(0) + swizzled(4 * step as u32 + lane / 8, lane % 8 * 16),
                    loaded[step],
                );
            }
            warp::sync();
            [0, 16, 32, 48].map(|col| mma::load_matrices(self.square(0, lane, col), false))
        }
    }
}
