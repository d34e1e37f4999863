//! From the slots to the output.

use super::staging::Staging;
use super::{Config, Rows};
use crate::abi::SWIZZLE_BYTES;
use crate::abi::hopper::Params;
use crate::gemm::hopper::tiles::has_groups;
use crate::number::Number;
use crate::ptx::memory::{self, Words, store_if};
use crate::ptx::{float, tma, warp};
use crate::tile::swizzled;

/// Where a warp's rows of a slot belong in the output, and how much of them is to be stored.
struct Target {
    batch: [u32; 2],
    row: u32,
    start: u32,
    rows: u32,
    length: u32,
}

impl<C: Config> Staging<'_, C> {
    /// Stores whole parts, one to a slot, to an output that has a map and elements of `U`. `at(i)` says where
    /// part i belongs and how many of its four squares the tile has. Square j is `words(i, j)`.
    ///
    /// # Safety
    /// The whole warp calls it. It does not mix with [`open`](Self::open).
    #[inline(always)]
    pub unsafe fn send_whole<U: Number>(
        &self,
        parts: usize,
        at: impl Fn(usize) -> (Rows, usize),
        words: impl Fn(usize, usize) -> Words,
    ) {
        const {
            let has_short_part = C::SHAPE.can_unroll() && !C::SHAPE.cols().is_multiple_of(64);
            let can_have_one = C::SHAPE.is_16_bit() && !C::SHAPE.gated && !C::SHAPE.takes_groups();
            assert!(can_have_one || !has_short_part, "the tile's columns must be whole parts");
        }
        let (lane, bytes) = (warp::lane_here(), U::BYTES as u32);
        // SAFETY: the TMA is done with the slots before they are written, and every write is fenced before the barrier.
        let send = |transposed: bool| unsafe {
            tma::wait_until_read::<0>();
            self.sync(transposed);
            for (part, square) in (0..4 * parts).map(|index| (index / 4, index % 4)) {
                match U::BYTES {
                    _ if square >= at(part).1 => {}
                    2 if at(part).1 < 4 && !transposed => {
                        self.put_packed(part as u32, lane, [square, at(part).1], words(part, square))
                    }
                    2 => self.put(transposed, part as u32, lane, 16 * square as u32, words(part, square)),
                    _ => self.put_wide(transposed, part as u32, lane, 8 * square as u32, words(part, square)),
                }
            }
            tma::fence_writes();
            self.sync(transposed);
            let target = |part: usize| self.target(bytes, transposed, &at(part).0, SWIZZLE_BYTES / bytes);
            if C::SHAPE.takes_groups() && !transposed && target(parts - 1).rows < 16 {
                (0..parts).for_each(|part| self.send_some(bytes, part as u32, &target(part)));
            } else if warp::elect() {
                for part in 0..parts {
                    match (at(part).1, transposed) {
                        (..4, false) => self.store_by_tma(Params::LAST_PART, part as u32, &target(part)),
                        (squares @ ..4, true) if self.warp % 4 >= squares as u32 => {}
                        _ => self.store_by_tma(Params::OUT, part as u32, &target(part)),
                    }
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

    /// # Safety
    /// The slot's rows are written and fenced, and are not written again before a wait for the store.
    #[inline(always)]
    unsafe fn store_by_tma(&self, map: usize, slot: u32, to: &Target) {
        let coordinates = [to.start, to.row, to.batch[0], to.batch[1]];
        if to.row < self.p.outlet.rows {
            // SAFETY: the caller has fenced the rows, and waits before it reuses them.
            unsafe { tma::store(&self.p.maps[map], coordinates, self.own_rows(slot)) };
        }
    }

    /// Stores the rows at the end of a group, which the TMA would overrun.
    ///
    /// # Safety
    /// A barrier has ordered the slot's writes, and the output has a tensor map.
    #[inline(always)]
    unsafe fn send_some(&self, bytes: u32, slot: u32, to: &Target) {
        let lane = warp::lane_here();
        let (mut row, byte) = (lane / 8, lane % 8 * 16);
        while row < to.rows && byte < bytes * to.length {
            float::keep_rolled();
            let address = self.p.outlet.matrix.at(to.batch, to.row + row, to.start) + u64::from(byte);
            // SAFETY: the barrier ordered the slot's writes. An output with a map has whole, aligned runs of 16 bytes.
            unsafe { store_if(true, address, 16, memory::load_shared(self.own_rows(slot) + swizzled(row, byte))) };
            row += 4;
        }
    }

    /// Where the slot belongs, given the size of a result, this warp's rows in it, and the number of its columns that are filled.
    #[inline(always)]
    fn target(&self, bytes: u32, transposed: bool, at: &Rows, cols: u32) -> Target {
        let (outlet, skipped) = (&self.p.outlet, self.warp % 4 * 16);
        let (row, start, rows, length) = match transposed {
            true if bytes == 4 => (at.col + skipped % 32, at.row - skipped % 32, 16, 32),
            true => (at.col + skipped, at.row - skipped, cols.saturating_sub(skipped), 64),
            false => (at.row, at.col, 16, cols),
        };
        let end = if C::SHAPE.takes_groups() && !transposed { at.end } else { outlet.rows };
        let (rows, length) = (rows.min(end.saturating_sub(row)), length.min(outlet.length.saturating_sub(start)));
        // Groups share one output.
        let batch = if has_groups::<C>(self.p) { [0; 2] } else { at.batch };
        Target { batch, row, start, rows, length }
    }

    /// Stores the first `cols` columns of the open slot, a multiple of 16, to any 16-bit output.
    ///
    /// # Safety
    /// The whole warp calls it.
    #[inline(always)]
    pub unsafe fn send(&self, at: &Rows, cols: u32) {
        let to = self.target(2, self.is_transposed(), at, cols);
        tma::fence_writes();
        // SAFETY: the barrier follows every write to the rows, and each way has the alignment that it needs.
        unsafe {
            self.sync(self.is_transposed());
            match self.p.outlet.run {
                // The TMA stores whole rows, up to the output's edge.
                16 if (cols == 64 && (!C::SHAPE.takes_groups() || to.rows == 16)) || self.is_transposed() => {
                    if to.rows > 0 && warp::elect() {
                        self.store_by_tma(Params::OUT, self.used, &to);
                    }
                }
                2 => self.send_by_lanes::<2>(&to),
                _ => self.send_by_lanes::<4>(&to),
            }
        }
        tma::commit();
    }

    /// Stores this warp's rows, 2 or 4 `BYTES` to a lane.
    ///
    /// # Safety
    /// A barrier has ordered the slots' writes, and `BYTES` divides the output's alignment.
    #[inline(always)]
    unsafe fn send_by_lanes<const BYTES: u32>(&self, to: &Target) {
        let (out, start) = (&self.p.outlet.matrix, warp::lane_here() * BYTES);
        let (lane_row, lane_byte, pitch) = (start / 128, start % 128, float::hidden_stride(out.row_stride));
        let first = out.at(to.batch, to.row + lane_row, to.start) + u64::from(lane_byte);
        let place = |step: usize| (step as u32 * BYTES / 4, step as u32 * 32 * BYTES % 128);
        // Eight rows at a time: enough to hide the loads' latency, in few registers.
        for top in (0..float::hidden(2)).map(|half| half * 8) {
            float::keep_rolled();
            let mut words = [[0; 4]; 16];
            for step in 0..32 / BYTES as usize {
                let (down, across) = place(step);
                let from = self.own_rows(self.used) + top * 128 + swizzled(lane_row + down, lane_byte + across);
                // SAFETY: the address is in the slot, and the barrier ordered its writes.
                words[step] = unsafe {
                    match BYTES {
                        2 => [memory::shared::<u16>(from).read().into(), 0, 0, 0],
                        _ => [memory::shared::<u32>(from).read(), 0, 0, 0],
                    }
                };
            }
            let mut row = first.wrapping_add_signed(i64::from(top).wrapping_mul(pitch));
            for step in 0..32 / BYTES as usize {
                let (down, across) = place(step);
                if step > 0 && across == 0 {
                    row = row.wrapping_add_signed(pitch.wrapping_mul((down - place(step - 1).0).into()));
                }
                let inside = (top + lane_row + down < to.rows) & (lane_byte + across < 2 * to.length);
                // SAFETY: a run that starts inside the output ends inside.
                unsafe { store_if(inside, row.wrapping_add(across.into()), BYTES as usize, words[step]) };
            }
        }
    }
}
