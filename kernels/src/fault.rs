//! Telling the host of a bad number that only the device can see.

use crate::abi::Fault;
use crate::ptx::memory::global;

/// Leaves a bad `value` where the host looks after its next wait. Of several, any one may stay.
///
/// # Safety
/// `record` is the address of the stream's three words for this.
#[inline(always)]
pub unsafe fn report(record: u64, fault: Fault, value: i64, bound: u64) {
    let record = global::<u64>(record);
    // SAFETY: the caller's promise. Aligned volatile words are written whole.
    unsafe {
        record.add(1).write_volatile(value as u64);
        record.add(2).write_volatile(bound);
        record.write_volatile(fault as u64);
    }
}
