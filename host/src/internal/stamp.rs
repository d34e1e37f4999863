//! Timing single calls on the device.

use crate::call::Launch;
use crate::{Buffer, Result, Stream};
use ferrogemm_kernels::abi::ops::{STAMP, Stamps};

/// Queues a kernel that notes the GPU's time in nanoseconds. The first of `stamps` counts the times, which follow it
/// while there is room.
///
/// It stands in for another library's kernel: it has a CTA on each SM, and neither starts early nor lets the next do so.
pub fn stamp(stream: &Stream, stamps: &mut Buffer<u64>) -> Result<()> {
    let room = stamps.len().saturating_sub(1);
    let (words, mut call) = (stamps.view_mut([room + 1])?, stream.begin()?);
    call.writes(&words.operand())?;
    let params = Stamps { address: crate::ops::Region::of(&words.operand()).address, room: room as u64 };
    call.launch(&STAMP, Launch::new([call.limits().multiprocessors, 1, 1]), &params)
}
