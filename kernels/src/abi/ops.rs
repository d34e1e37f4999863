//! The memory-bound kernels.

pub use ferrogemm_device::abi::ops::*;

use super::{Entry, Kernel, entry};
#[cfg(target_os = "cuda")]
use ferrogemm_device::ops::{Bf16, F16, add, cast, copy, indexed, quantize, reduce, rows, softmax, split, transpose};

/// A portable kernel that may be launched early. Unless told otherwise, 1024 threads fit on an SM: 64 registers each.
macro_rules! op {
    ($name:expr, $threads:expr, $shared_bytes:expr, $type:ty, $body:expr) => {
        op!($name, $threads, $shared_bytes, $type, $body, min_blocks: 1024 / $threads)
    };
    ($name:expr, $threads:expr, $shared_bytes:expr, $type:ty, $body:expr, min_blocks: $min_blocks:expr) => {
        op!($name, $threads, $shared_bytes, $type, $body, min_blocks: $min_blocks, arch: 75)
    };
    ($name:expr, $threads:expr, $shared_bytes:expr, $type:ty, $body:expr, min_blocks: $min_blocks:expr, arch: $arch:tt) => {
        entry! {
            name: concat!("ops_", $name), arch: $arch, threads: $threads, min_blocks: $min_blocks,
            shared_bytes: $shared_bytes, tuned: true, waits: true,
            |params: &$type| {
                ferrogemm_device::ptx::grid::wait_for_previous();
                ferrogemm_device::ptx::grid::release_next();
                $body(params)
            }
        }
    };
}

/// A kernel for each float type, in the order of [`DType`](super::DType).
macro_rules! for_floats {
    ($name:literal, $threads:expr, $shared_bytes:expr, $type:ty, $module:ident::$body:ident) => {
        [
            op!(concat!($name, "_f16"), $threads, $shared_bytes, $type, $module::$body::<F16>),
            op!(concat!($name, "_bf16"), $threads, $shared_bytes, $type, $module::$body::<Bf16>),
            op!(concat!($name, "_f32"), $threads, $shared_bytes, $type, $module::$body::<f32>),
            op!(concat!($name, "_f64"), $threads, $shared_bytes, $type, $module::$body::<f64>),
        ]
    };
}

/// Shared memory for a tile of [`TRANSPOSE_SHARED`]: rows of at least two elements, each padded by at most one.
const fn tile_bytes(element_bytes: u32) -> u32 {
    TILE_ELEMENTS * 3 / 2 * element_bytes
}

/// Shared memory for two values from each warp.
const WARP_SLOT_BYTES: u32 = 2 * 32 * 8;

/// Shared memory in which each thread of a strip may post so many words.
const fn team_bytes(words: usize) -> u32 {
    STRIP_THREADS * 4 * words as u32
}

pub static COPY_UNITS: Kernel<CopyUnits> = op!("copy_units", THREADS, 0, CopyUnits, copy::units);
/// For rows aligned to 1 byte, and to 2.
pub static COPY_ROWS: [Kernel<CopyRows>; 2] = [
    op!("copy_rows_8", THREADS, 0, CopyRows, rows::copy::<1>),
    op!("copy_rows_16", THREADS, 0, CopyRows, rows::copy::<2>),
];
/// For elements of 2, 4 and 8 bytes.
pub static TRANSPOSE_REGISTERS: [Kernel<Transpose>; 3] = [
    op!("transpose_registers_16", THREADS, 0, Transpose, transpose::in_registers::<8>, min_blocks: 3),
    op!("transpose_registers_32", THREADS, 0, Transpose, transpose::in_registers::<4>),
    op!("transpose_registers_64", THREADS, 0, Transpose, transpose::in_registers::<2>),
];
/// For elements of 1, 2, 4 and 8 bytes.
pub static TRANSPOSE_SHARED: [Kernel<Transpose>; 4] = [
    op!("transpose_shared_8", THREADS, tile_bytes(1), Transpose, transpose::through_shared::<u8>),
    op!("transpose_shared_16", THREADS, tile_bytes(2), Transpose, transpose::through_shared::<u16>),
    op!("transpose_shared_32", THREADS, tile_bytes(4), Transpose, transpose::through_shared::<u32>),
    op!("transpose_shared_64", THREADS, tile_bytes(8), Transpose, transpose::through_shared::<u64>, min_blocks: 3),
];
pub static CAST: [Kernel<Cast>; 4] = for_floats!("cast", THREADS, 0, Cast, cast::cast);
pub static ADD: [Kernel<Add>; 4] = for_floats!("add", THREADS, 0, Add, add::add);
pub static REDUCE: [Kernel<Reduce>; 4] = for_floats!("reduce", THREADS, WARP_SLOT_BYTES, Reduce, reduce::reduce);
pub static SOFTMAX: [Kernel<Softmax>; 4] =
    for_floats!("softmax", SOFTMAX_THREADS, WARP_SLOT_BYTES, Softmax, softmax::short);
pub static LONG_SOFTMAX: [Kernel<LongSoftmax>; 4] =
    for_floats!("softmax_long", SOFTMAX_THREADS, WARP_SLOT_BYTES, LongSoftmax, softmax::long);
pub static GATHER: Kernel<Indexed> = op!("gather", THREADS, 0, Indexed, indexed::transfer::<false>);
pub static SCATTER: Kernel<Indexed> = op!("scatter", THREADS, 0, Indexed, indexed::transfer::<true>);
/// For parts in f32, and in f64.
pub static COMPLEX: [Kernel<Repack>; 2] = [
    op!("complex_f32", THREADS, 0, Repack, ferrogemm_device::ops::complex::repack::<f32>),
    op!("complex_f64", THREADS, 0, Repack, ferrogemm_device::ops::complex::repack::<f64>),
];
pub static ZERO_PAST_GROUPS: Kernel<PastGroups> =
    op!("zero_past_groups", THREADS, 0, PastGroups, ferrogemm_device::ops::past_groups::zero);
pub static QUANTIZE: [Kernel<Quantize>; 4] = [
    op!("quantize_f16", STRIP_THREADS, team_bytes(PATCH[0]), Quantize, quantize::quantize::<F16>, min_blocks: 3),
    op!("quantize_bf16", STRIP_THREADS, team_bytes(PATCH[0]), Quantize, quantize::quantize::<Bf16>, min_blocks: 3),
    op!("quantize_f32", STRIP_THREADS, team_bytes(PATCH[0]), Quantize, quantize::quantize::<f32>, min_blocks: 3),
    op!("quantize_f64", STRIP_THREADS, team_bytes(PATCH[0]), Quantize, quantize::quantize::<f64>, min_blocks: 1),
];
pub static SPLIT_HALVES: Kernel<SplitHalves> = op!(
    "split_halves", STRIP_THREADS, team_bytes(2 * PATCH[0] + 1), SplitHalves, split::split, min_blocks: 3, arch: 80
);
pub static CHECK_RANGE: Kernel<RangeCheck> =
    op!("check_range", 4 * STRIP_THREADS, 4 * team_bytes(4), RangeCheck, split::check_range, min_blocks: 1, arch: 80);
/// It needs a cooperative launch.
pub static CLAIM: Kernel<Claim> = entry! {
    name: "ops_claim", arch: 75, threads: THREADS, min_blocks: 1, shared_bytes: 0, tuned: true, waits: false,
    |params: &Claim| indexed::claim(params)
};

/// It is as another library's kernel would be, and overlaps neither of its neighbours.
pub static STAMP: Kernel<Stamps> = entry! {
    name: "ops_stamp", arch: 75, threads: THREADS, min_blocks: 1, shared_bytes: 0, tuned: true, waits: false,
    |params: &Stamps| ferrogemm_device::ops::stamp::stamp(params)
};

pub(super) fn all<P>(kernels: &'static [Kernel<P>]) -> impl Iterator<Item = &'static Entry> {
    kernels.iter().map(|kernel| &kernel.entry)
}

/// Every kernel of this section.
pub fn kernels() -> impl Iterator<Item = &'static Entry> {
    let copies = all(&COPY_ROWS).chain(all(&TRANSPOSE_REGISTERS)).chain(all(&TRANSPOSE_SHARED)).chain(all(&CAST));
    let sums = all(&ADD).chain(all(&REDUCE)).chain(all(&SOFTMAX)).chain(all(&LONG_SOFTMAX));
    let single =
        [&COPY_UNITS.entry, &GATHER.entry, &SCATTER.entry, &CLAIM.entry, &SPLIT_HALVES.entry, &CHECK_RANGE.entry];
    copies
        .chain(sums)
        .chain(all(&QUANTIZE))
        .chain(all(&COMPLEX))
        .chain([&ZERO_PAST_GROUPS.entry, &STAMP.entry])
        .chain(single)
}
