//! What only the device knows of the keys: how many a sequence has, and where they lie.

use crate::abi::Fault;
use crate::abi::attention::Problem;
use crate::abi::gemm::Matrix;
use crate::fault::report;
use crate::ptx::memory::load_if;

/// How many keys a sequence has. A length out of range is reported, and moved to the nearest that is in range.
///
/// # Safety
/// `p` describes live memory, and has this sequence. The kernel ahead has ended.
#[inline(always)]
pub unsafe fn length(p: &Problem, sequence: u32) -> u32 {
    if p.lengths.address == 0 {
        return p.keys;
    }
    // SAFETY: the caller's promise.
    unsafe {
        let [length, ..] = load_if(true, p.lengths.at([0, 0], sequence, 0), 4);
        if length > p.keys {
            report(p.fault, Fault::Size, (length as i32).into(), p.keys.into());
        }
        (length as i32).clamp(0, p.keys as i32) as u32
    }
}

/// Where one key lies, in K and in V alike.
#[derive(Clone, Copy)]
pub struct Place {
    /// The page, or without pages the sequence.
    page: u32,
    row: u32,
    wanted: bool,
}

impl Place {
    /// Looks up `key`, if it is `wanted`.
    ///
    /// # Safety
    /// `p` describes live memory, and has this sequence. A wanted key is below `p.keys`.
    #[inline(always)]
    pub unsafe fn of(p: &Problem, sequence: u32, key: u32, wanted: bool) -> Self {
        let (paged, (entry, row)) = (p.pages.address != 0, p.page_size.divide(key));
        // SAFETY: the caller's promise.
        let [page, ..] = unsafe { load_if(wanted & paged, p.pages.at([0, 0], sequence, entry), 4) };
        Self { page: if paged { page } else { sequence }, row, wanted }
    }

    /// Whether it may be read. What may not counts as zeros, as 0·NaN would spoil a sum.
    #[inline(always)]
    pub fn is_present(&self, p: &Problem) -> bool {
        self.wanted & (self.page < p.page_count)
    }

    /// The address of its first element in `matrix`, which is K or V.
    #[inline(always)]
    pub fn address(&self, matrix: &Matrix, kv_head: u32) -> u64 {
        matrix.at([kv_head, self.page], self.row, 0)
    }

    /// Reports a page that is out of range, among these.
    ///
    /// # Safety
    /// `p` describes live memory.
    #[inline(always)]
    pub unsafe fn check(p: &Problem, places: &[Self]) {
        // One that is not wanted has the page 0.
        let (mut worst, mut any_wanted) = (0, false);
        for i in 0..places.len() {
            (worst, any_wanted) = (worst.max(places[i].page), any_wanted | places[i].wanted);
        }
        if any_wanted & (worst >= p.page_count) {
            // SAFETY: the caller's promise. Only a page table can give such a page, and with one there is a record.
            unsafe { report(p.fault, Fault::Index, (worst as i32).into(), p.page_count.into()) };
        }
    }
}
