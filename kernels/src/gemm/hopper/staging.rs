//! The way out through shared memory, for outputs with contiguous rows or columns.
//!
//! Accumulators hold two neighbours here and two there; memory wants whole lines. So a part, a warpgroup's 64 rows by
//! 128 bytes of columns, goes into a slot, as 64 lines of 128 bytes, and each warp sends 16 lines on: by the TMA if the
//! output is aligned, and by its own stores if not. When lines are rows, a warp sends what it wrote, and waits for no
//! other. When they are columns of 4-byte results, the first 32 lines have the upper rows, and the others the lower.

use super::output::Rows;
use super::{Tile, swizzled};
use crate::abi::hopper::{Groups, LINE_BYTES, Params, SLOT_BYTES};
use crate::number::Half;
use crate::ptx::memory::{self, Words, store_if};
use crate::ptx::{float, mma, tma, warp, warpgroup};

pub struct Staging<'a> {
    p: &'a Params,
    warp: u32,
    /// The first of this warpgroup's slots, and how many there are.
    first: u32,
    slots: u32,
    used: u32,
    /// With groups, the rows below a tile's last may be another group's, and lines are always rows.
    groups: Groups,
}

/// Where a warp's lines belong in the output, and how much of them is to be stored.
struct Target {
    batch: [u32; 2],
    line: u32,
    start: u32,
    lines: u32,
    length: u32,
}

impl<'a> Staging<'a> {
    #[inline(always)]
    pub fn new<T: Tile>(p: &'a Params, warp: u32) -> Self {
        let slots = T::SHAPE.slots();
        let first = memory::dynamic_shared() + p.shared.staging + warp / 4 * slots * SLOT_BYTES;
        Self { p, warp, first, slots, used: 0, groups: T::SHAPE.groups }
    }

    /// The same slots, with their addresses worked out here. Where there are several types of output, LLVM would hold
    /// more of those throughout than there are registers for.
    #[inline(always)]
    pub fn afresh<T: Tile>(&self) -> Self {
        Self::new::<T>(self.p, if T::SHAPE.is_8_bit() { float::hidden(self.warp) } else { self.warp })
    }

    #[inline(always)]
    fn is_transposed(&self) -> bool {
        self.groups != Groups::Only && self.p.outlet.transposed != 0
    }

    #[inline(always)]
    fn may_have_groups(&self) -> bool {
        self.groups != Groups::Never
    }

    /// One of this warpgroup's slots.
    #[inline(always)]
    fn slot(&self, index: u32) -> u32 {
        self.first + index % self.slots * SLOT_BYTES
    }

    /// The 16 lines of a slot that this warp sends.
    #[inline(always)]
    fn own_lines(&self, index: u32) -> u32 {
        self.slot(index) + self.warp % 4 * 16 * 128
    }

    /// Waits for every thread that writes those lines, or sends what we write.
    #[inline(always)]
    unsafe fn sync(&self, transposed: bool) {
        // SAFETY: the host transposes only where all four warps run the epilogue.
        if transposed { unsafe { warpgroup::sync(3 + self.warp / 4) } } else { warp::sync() }
    }

    /// Moves on to the next slot, once the TMA has read what it held.
    ///
    /// # Safety
    /// The whole warp calls it, and [`send`](Self::send) before the next call.
    #[inline(always)]
    pub unsafe fn open(&mut self) {
        self.used += 1;
        // Each send closes one group, so this covers the slot's last store.
        if self.slots == 1 {
            tma::wait_until_read::<0>()
        } else {
            tma::wait_until_read::<1>()
        }
        // SAFETY: the caller's promise.
        unsafe { self.sync(self.is_transposed()) };
    }

    /// Rounds a fragment into the slot, from column `col`.
    ///
    /// # Safety
    /// The whole warp calls it, with the slot open.
    #[inline(always)]
    pub unsafe fn fill<E: Half>(&self, col: u32, values: &[f32]) {
        let (lane, transposed) = (warp::lane_here(), self.is_transposed());
        for square in 0..values.len() / 8 {
            // SAFETY: the caller's promise.
            unsafe {
                self.put(transposed, self.used, lane, col + 16 * square as u32, E::pack(&values[8 * square..][..8]))
            };
        }
    }

    /// Writes this warp's 16 rows of the 16 columns from `col` to a slot that nobody is reading.
    #[inline(always)]
    unsafe fn put(&self, transposed: bool, slot: u32, lane: u32, col: u32, words: Words) {
        let across = swizzled(lane / 16 * 8 + lane % 8, self.warp % 4 * 32 + lane / 8 % 2 * 16);
        // SAFETY: these places in the slot are this warp's.
        unsafe {
            match transposed {
                true => warpgroup::store_matrices::<true>(self.slot(slot) + across + col * 128, words),
                false => warpgroup::store_matrices::<false>(self.square(slot, lane, col), words),
            }
        }
    }

    /// The same for 8 columns of 4-byte results.
    #[inline(always)]
    unsafe fn put_wide(&self, transposed: bool, slot: u32, lane: u32, col: u32, words: Words) {
        let (row, own) = (lane / 4, lane % 4 * 2);
        for half in 0..2 {
            let pair = [words[2 * half as usize], words[2 * half as usize + 1]];
            let place = |side: u32| {
                let byte = self.warp % 2 * 64 + 4 * (row + 8 * half);
                self.slot(slot) + swizzled(self.warp % 4 / 2 * 32 + own + side, byte) + col * LINE_BYTES
            };
            // SAFETY: these places in the slot are this warp's.
            unsafe {
                if transposed {
                    memory::store_shared_word(place(0), pair[0]);
                    memory::store_shared_word(place(1), pair[1]);
                } else {
                    let line = self.own_lines(slot) + 8 * half * LINE_BYTES;
                    memory::store_shared_pair(line + swizzled(row, 4 * (col + own)), pair);
                }
            }
        }
    }

    /// The address that `lane` gives for the 16 columns from `col`, when lines are rows.
    #[inline(always)]
    fn square(&self, slot: u32, lane: u32, col: u32) -> u32 {
        self.own_lines(0) + swizzled(lane % 16, 2 * col + lane / 16 * 16) + slot % self.slots * SLOT_BYTES
    }

    /// Stores whole parts, one to a slot, to an output that has a map and elements of `BYTES`. Part i belongs `at(i)`,
    /// and quarter j of its columns is `words(i, j)`.
    ///
    /// # Safety
    /// The whole warp calls it. It does not mix with [`open`](Self::open).
    #[inline(always)]
    pub unsafe fn send_whole<const BYTES: u32>(
        &self,
        parts: usize,
        at: impl Fn(usize) -> Rows,
        words: impl Fn(usize, usize) -> Words,
    ) {
        let lane = warp::lane_here();
        // SAFETY: the TMA is done with the slots before they are written, and every write is fenced before the barrier.
        let send = |transposed: bool| unsafe {
            tma::wait_until_read::<0>();
            self.sync(transposed);
            for (part, square) in (0..4 * parts).map(|index| (index / 4, index % 4)) {
                match BYTES {
                    2 => self.put(transposed, part as u32, lane, 16 * square as u32, words(part, square)),
                    _ => self.put_wide(transposed, part as u32, lane, 8 * square as u32, words(part, square)),
                }
            }
            tma::fence_writes();
            self.sync(transposed);
            let target = |part: usize| self.target::<BYTES>(transposed, &at(part), LINE_BYTES / BYTES);
            if self.may_have_groups() && !transposed && target(parts - 1).lines < 16 {
                (0..parts).for_each(|part| self.send_some::<BYTES>(part as u32, &target(part)));
            } else if warp::elect() {
                for part in 0..parts {
                    self.store_by_tma(part as u32, &target(part));
                }
            }
        };
        if self.is_transposed() {
            send(true)
        } else {
            send(false)
        }
        tma::commit();
    }

    #[inline(always)]
    unsafe fn store_by_tma(&self, slot: u32, to: &Target) {
        let coordinates = [to.start, to.line, to.batch[0], to.batch[1]];
        if to.line < self.p.outlet.lines {
            // SAFETY: the caller has fenced the lines, and waits before it reuses them.
            unsafe { tma::store(&self.p.maps[Params::OUT], coordinates, self.own_lines(slot)) };
        }
    }

    /// Stores the lines at the end of a group, which the TMA would overrun.
    #[inline(always)]
    unsafe fn send_some<const BYTES: u32>(&self, slot: u32, to: &Target) {
        let lane = warp::lane_here();
        let (mut line, byte) = (lane / 8, lane % 8 * 16);
        while line < to.lines && byte < BYTES * to.length {
            float::keep_rolled();
            let address = self.p.outlet.matrix.at(to.batch, to.line + line, to.start) + u64::from(byte);
            // SAFETY: the barrier ordered the slot's writes. An output with a map has whole, aligned runs of 16 bytes.
            unsafe { store_if(true, address, 16, memory::load_shared(self.own_lines(slot) + swizzled(line, byte))) };
            line += 4;
        }
    }

    /// Turns 16 rows of 64 columns, loaded 16 bytes to a lane, into four fragments of 16 columns.
    ///
    /// # Safety
    /// The whole warp calls it, and lines are rows. It does not mix with [`open`](Self::open).
    #[inline(always)]
    pub unsafe fn scatter(&self, loaded: &[Words; 4]) -> [Words; 4] {
        let lane = warp::lane_here();
        tma::wait_until_read::<0>();
        warp::sync();
        // SAFETY: the lines are this warp's, and a barrier parts each use of them from the next.
        unsafe {
            for step in 0..4 {
                memory::store_shared(
                    self.own_lines(0) + swizzled(4 * step as u32 + lane / 8, lane % 8 * 16),
                    loaded[step],
                );
            }
            warp::sync();
            [0, 16, 32, 48].map(|col| mma::load_matrices(self.square(0, lane, col), false))
        }
    }

    /// Where the slot belongs, given this warp's rows in it and the number of its columns that are filled.
    #[inline(always)]
    fn target<const BYTES: u32>(&self, transposed: bool, at: &Rows, cols: u32) -> Target {
        let (outlet, skipped) = (&self.p.outlet, self.warp % 4 * 16);
        let (line, start, lines, length) = match transposed {
            true if BYTES == 4 => (at.col + skipped % 32, at.row - skipped % 32, 16, 32),
            true => (at.col + skipped, at.row - skipped, cols.saturating_sub(skipped), 64),
            false => (at.row, at.col, 16, cols),
        };
        let end = if self.may_have_groups() && !transposed { at.end } else { outlet.lines };
        let (lines, length) = (lines.min(end.saturating_sub(line)), length.min(outlet.length.saturating_sub(start)));
        // Groups share one output.
        let batch = match self.groups {
            Groups::Also if self.p.gemm.groups.count != 0 => [0; 2],
            Groups::Only => [0; 2],
            _ => at.batch,
        };
        Target { batch, line, start, lines, length }
    }

    /// Stores the first `cols` columns of the open slot, a multiple of 16, to any 16-bit output.
    ///
    /// # Safety
    /// The whole warp calls it.
    #[inline(always)]
    pub unsafe fn send(&self, at: &Rows, cols: u32) {
        let to = self.target::<2>(self.is_transposed(), at, cols);
        tma::fence_writes();
        // SAFETY: the barrier follows every write to the lines, and each way has the alignment that it needs.
        unsafe {
            self.sync(self.is_transposed());
            match self.p.outlet.run {
                // The TMA stores whole lines, up to the output's edge.
                16 if (cols == 64 && (!self.may_have_groups() || to.lines == 16)) || self.is_transposed() => {
                    if to.lines > 0 && warp::elect() {
                        self.store_by_tma(self.used, &to);
                    }
                }
                2 => self.send_by_lanes::<2>(&to),
                _ => self.send_by_lanes::<4>(&to),
            }
        }
        tma::commit();
    }

    /// Stores this warp's lines, 2 or 4 `BYTES` to a lane.
    #[inline(always)]
    unsafe fn send_by_lanes<const BYTES: u32>(&self, to: &Target) {
        let (out, start) = (&self.p.outlet.matrix, warp::lane_here() * BYTES);
        let (lane_line, lane_byte, pitch) = (start / 128, start % 128, float::hidden_stride(out.row_stride));
        let first = out.at(to.batch, to.line + lane_line, to.start) + u64::from(lane_byte);
        let place = |step: usize| (step as u32 * BYTES / 4, step as u32 * 32 * BYTES % 128);
        // Eight lines at a time: enough to hide the loads' latency, in few registers.
        for top in (0..float::hidden(2)).map(|half| half * 8) {
            float::keep_rolled();
            let mut words = [[0; 4]; 16];
            for step in 0..32 / BYTES as usize {
                let (down, across) = place(step);
                let from = self.own_lines(self.used) + top * 128 + swizzled(lane_line + down, lane_byte + across);
                // SAFETY: the address is in the slot, and the barrier ordered its writes.
                words[step] = unsafe {
                    match BYTES {
                        2 => [memory::shared::<u16>(from).read().into(), 0, 0, 0],
                        _ => [memory::shared::<u32>(from).read(), 0, 0, 0],
                    }
                };
            }
            let mut line = first.wrapping_add_signed(i64::from(top).wrapping_mul(pitch));
            for step in 0..32 / BYTES as usize {
                let (down, across) = place(step);
                if step > 0 && across == 0 {
                    line = line.wrapping_add_signed(pitch.wrapping_mul((down - place(step - 1).0).into()));
                }
                let inside = (top + lane_line + down < to.lines) & (lane_byte + across < 2 * to.length);
                // SAFETY: a run that starts inside the output ends inside.
                unsafe { store_if(inside, line.wrapping_add(across.into()), BYTES as usize, words[step]) };
            }
        }
    }

    /// Waits until the TMA has read every slot: shared memory ends with the block.
    #[inline(always)]
    pub fn finish(self) {
        tma::wait_until_read::<0>();
    }
}
