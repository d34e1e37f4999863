//! Keys and values from pages: a lane looks up each box of a step, and has the TMA load it.
//!
//! A sequence may end within a box, and the rest of its page may hold NaN. In K the mask hides that, but in V a weight of
//! zero would not. The TMA cannot stop short there, so the warp copies that one box of values itself.

use super::coordinates;
use super::work::{Step, Work};
use crate::abi::attention::hopper::{Array, Params, SLAB_WIDTH};
use crate::abi::{Fault, Policy, SWIZZLE_BYTES};
use crate::fault::report_if;
use crate::ptx::float::keep_rolled;
use crate::ptx::mbarrier::Mbarrier;
use crate::ptx::memory::load_if;
use crate::ptx::{async_copy, tma, warp};
use crate::tile::global::step;
use crate::tile::swizzled;

/// This lane's box of a step.
#[derive(Clone, Copy)]
pub struct PageBox {
    page: u32,
    /// Its first row in the page, and how many keys it has. If there are none it lies before the page, and reads as zeros.
    first: u32,
    keys: u32,
}

impl PageBox {
    /// Reads the table, unless the box lies outside the step's `keys` or the tile's windows. A page that is out
    /// of range is reported, and gives no keys.
    ///
    /// # Safety
    /// `p` describes live memory with pages, and the step is one of this work's.
    #[inline(always)]
    pub unsafe fn find(p: &Params, work: &Work, step: &Step, keys: u32) -> Self {
        let (problem, offset) = (&p.problem, warp::lane_here() * p.page_box);
        let key = step.first_key + offset as i32;
        let wanted = (offset < keys) & (key + p.page_box as i32 > step.start);
        let (entry, first) = problem.page_size.divide(key.max(0) as u32);
        // SAFETY: a box that is wanted starts within the sequence's length. With a table there is a record for faults.
        let page = unsafe {
            let [page, ..] = load_if(wanted, problem.pages.at([0, 0], work.batch[1], entry), 4);
            let is_bad = wanted & (page >= problem.page_count);
            report_if(is_bad, problem.fault, Fault::Index, (page as i32).into(), problem.page_count.into());
            page
        };
        if !wanted | (page >= problem.page_count) {
            return Self { page: 0, first: p.page_box.wrapping_neg(), keys: 0 };
        }
        let keys = (work.length - key as u32).min(p.page_box);
        Self { page, first, keys }
    }

    /// Fills the `slabs` of `keys` rows that start at `stage` with the boxes of all lanes, and arrives on `full`.
    ///
    /// # Safety
    /// The whole warp calls it, and the stage is empty.
    #[inline(always)]
    pub unsafe fn load(
        &self,
        p: &Params,
        array: Array,
        head: u32,
        place @ [stage, slabs, keys]: [u32; 3],
        full: Mbarrier,
    ) {
        let is_short = matches!(array, Array::Values) & (self.keys != 0) & (self.keys < p.page_box);
        let (short, row) = (warp::ballot(is_short), warp::lane_here() * p.page_box);
        // SAFETY: each box's rows of the stage have one writer, and start where the swizzle does. The barrier expects
        // the bytes of all boxes but the short one, which is in place before the arrival.
        unsafe {
            if short != 0 {
                self.copy_short(p, head, short.trailing_zeros(), place);
            }
            if warp::elect() {
                full.arrive_expecting((keys - if short != 0 { p.page_box } else { 0 }) * slabs * SWIZZLE_BYTES);
            }
            warp::sync();
            if (row < keys) & !is_short {
                let [_, token, head, page] = coordinates(p, array, self.first, [head, self.page]);
                for slab in 0..slabs {
                    let (to, at) =
                        (stage + (slab * keys + row) * SWIZZLE_BYTES, [slab * SLAB_WIDTH, token, head, page]);
                    tma::load(to, &p.maps[array as usize], at, full, Policy::Normal);
                }
            }
            warp::sync();
        }
    }

    /// Copies the values of the box that the lane `holder` has, and zeros after them.
    ///
    /// # Safety
    /// As for [`load`](Self::load). That box has keys.
    #[inline(always)]
    unsafe fn copy_short(&self, p: &Params, head: u32, holder: u32, [stage, slabs, keys]: [u32; 3]) {
        let (v, lane, theirs) = (&p.problem.v, warp::lane_here(), |value| warp::from_lane(value, holder));
        let (start, count) = (v.at([head, theirs(self.page)], theirs(self.first), 0), theirs(self.keys));
        for turn in 0..p.page_box / 4 * slabs {
            keep_rolled();
            let (slab, row) = (turn % slabs, turn / slabs * 4 + lane / 8);
            let byte = slab * SWIZZLE_BYTES + lane % 8 * 16;
            let bytes = if row < count { (2 * p.problem.value_size).saturating_sub(byte).min(16) } else { 0 };
            let from = if bytes == 0 { start } else { step(start, row, v.row_stride) + u64::from(byte) };
            let to = stage + slab * keys * SWIZZLE_BYTES + swizzled(holder * p.page_box + row, lane % 8 * 16);
            // SAFETY: only the box's keys are read, whose rows are aligned, and these 16 bytes of the stage are this lane's.
            unsafe { async_copy::start_padded(to, from, bytes) };
        }
        async_copy::commit();
        async_copy::wait(0);
        tma::fence_writes();
        warp::sync();
    }
}
