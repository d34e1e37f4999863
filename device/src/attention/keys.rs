//! How many keys a sequence has, which only the device may know.

use crate::abi::Fault;
use crate::abi::attention::Problem;
use crate::fault::report_if;
use crate::ptx::memory::load_if;

/// How many keys a sequence has. A length out of range is reported, and moved to the nearest that is in range.
///
/// # Safety
/// `p` describes live memory, and has this sequence. If it has lengths, the kernel ahead has ended.
#[inline(always)]
pub unsafe fn length(p: &Problem, sequence: u32) -> u32 {
    if p.lengths.address == 0 {
        return p.keys;
    }
    // SAFETY: the lengths are live and ready, and have this sequence. A call with lengths has a record for faults.
    unsafe {
        let [length, ..] = load_if(true, p.lengths.at([0, 0], sequence, 0), 4);
        report_if(length > p.keys, p.fault, Fault::Size, (length as i32).into(), p.keys.into());
        ((length as i32).max(0) as u32).min(p.keys)
    }
}
