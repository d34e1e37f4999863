//! The kernel that notes the time between calls, for `gemm-demo gather`.

use crate::harness::{Case, Outcome, cases};
use ferrogemm::{Gpu, internal};

pub fn cases() -> Vec<Case> {
    cases![times_are_noted_in_order_while_there_is_room]
}

fn times_are_noted_in_order_while_there_is_room(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    let mut stamps = stream.upload(&[0, u64::MAX, u64::MAX, u64::MAX])?;
    internal::stamp(&stream, &mut stamps)?;
    let first = stream.download(&stamps)?;
    assert!(first[0] == 1 && first[1] < u64::MAX && first[2..] == [u64::MAX; 2], "{first:?}");
    (0..4).try_for_each(|_| internal::stamp(&stream, &mut stamps))?;
    let all = stream.download(&stamps)?;
    assert!(all[..2] == [3, first[1]] && all[1..].is_sorted() && all[3] < u64::MAX, "{all:?}");
    assert!(internal::stamp(&stream, &mut stream.zeros(0)?).is_err());
    Ok(())
}
