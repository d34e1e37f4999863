//! What only the device knows of the keys: how many a sequence has, and where they lie.

use crate::abi::Fault;
use crate::abi::attention::Problem;
use crate::abi::gemm::Matrix;
use crate::fault::report_if;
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
        report_if(length > p.keys, p.fault, Fault::Size, (length as i32).into(), p.keys.into());
        (length as i32).clamp(0, p.keys as i32) as u32
    }
}

/// The address of the row for one `key` in `matrix`, which is K or V. It is 0 if the key is not `wanted`, or if its page
/// is out of range, which is reported. Such a row must become zeros: even with no weight, a NaN would spoil a sum.
///
/// # Safety
/// `p` describes live memory, and has this head and sequence. A wanted key is below `p.keys`.
#[inline(always)]
pub unsafe fn locate(p: &Problem, matrix: &Matrix, [kv_head, sequence]: [u32; 2], key: u32, wanted: bool) -> u64 {
    let (paged, (entry, row)) = (p.pages.address != 0, p.page_size.divide(key));
    // SAFETY: the caller's promise.
    let [listed, ..] = unsafe { load_if(wanted & paged, p.pages.at([0, 0], sequence, entry), 4) };
    let page = if paged { listed } else { sequence };
    let (is_bad, address) = (wanted & (page >= p.page_count), matrix.at([kv_head, page], row, 0));
    // SAFETY: only a page table can give a bad page, and with one there is a record.
    unsafe { report_if(is_bad, p.fault, Fault::Index, (page as i32).into(), p.page_count.into()) };
    if wanted & !is_bad { address } else { 0 }
}
