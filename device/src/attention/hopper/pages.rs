//! Keys and values from pages: a lane looks up each box of a step, and has the TMA load it.
//!
//! A sequence may end within a box, and the rest of its page may hold NaN. So the map's axis of tokens is one box long,
//! and a box that has fewer keys starts further along it, which makes the TMA fill in zeros. The map starts one box
//! early, and its third axis counts 16 bytes at a time, so it can make up for that and pick the head and the row too.

use super::work::{Step, Work};
use crate::abi::attention::hopper::{Array, Params, SLAB_WIDTH};
use crate::abi::{Fault, Policy, SWIZZLE_BYTES};
use crate::fault::report_if;
use crate::ptx::mbarrier::Mbarrier;
use crate::ptx::memory::load_if;
use crate::ptx::{tma, warp};

/// This lane's box of a step.
#[derive(Clone, Copy, Default)]
pub struct PageBox {
    page: u32,
    /// The row of the page after its last key, and how many keys it has.
    end: u32,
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
            return Self::default();
        }
        let keys = (work.length - key as u32).min(p.page_box);
        Self { page, end: first + keys, keys }
    }

    /// Loads the boxes of all lanes into the `slabs` of `keys` rows that start at `stage`.
    ///
    /// # Safety
    /// The whole warp calls it. The stage is empty, and `full` expects these bytes.
    #[inline(always)]
    pub unsafe fn load(&self, p: &Params, array: Array, head: u32, [stage, slabs, keys]: [u32; 3], full: Mbarrier) {
        let matrix = if matches!(array, Array::Keys) { &p.problem.k } else { &p.problem.v };
        let along = head * (matrix.batch_strides[0] >> 4) as u32 + self.end * (matrix.row_stride >> 4) as u32;
        let (row, page) = (warp::lane_here() * p.page_box, self.page & p.batch_masks[array as usize][1]);
        if row < keys {
            for slab in 0..slabs {
                let (to, at) = (
                    stage + (slab * keys + row) * SWIZZLE_BYTES,
                    [slab * SLAB_WIDTH, p.page_box - self.keys, along, page],
                );
                // SAFETY: the map leaves only the box's keys to be read. Its rows of the stage are this lane's, and start
                // where the swizzle does.
                unsafe { tma::load(to, &p.maps[array as usize], at, full, Policy::Normal) };
            }
        }
    }
}
