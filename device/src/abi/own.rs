//! What the host and the kernels of a user's own epilogue agree on.

use super::gemm::Format;
use super::hopper::{Schedule, Shape};
use super::{DType, Divisor, mma, simt};

/// The most parameters of an epilogue, after its value and position.
pub const MOST_ARGUMENTS: usize = 8;
/// The highest rank of a view among them.
pub const MOST_RANK: usize = 4;
/// Starts a comment in each kernel's PTX, which goes on with [`VERSION`] and the epilogue's [signature](kind).
pub const MARK: &str = "// ferrogemm epilogue ";
/// Differs between releases whose parameters differ in size. Raise its first factor when they differ in meaning.
pub const VERSION: usize = (1 << 32) + (size_of::<super::hopper::Params>() << 16) + size_of::<Params>();

/// The byte that stands for a parameter in a signature, whose lowest byte is the first. A scalar has rank 0.
pub const fn kind(dtype: DType, rank: usize) -> u8 {
    1 + dtype as u8 * (MOST_RANK as u8 + 1) + rank as u8
}

/// A scalar or a view.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Argument {
    /// A scalar's bits, or the address of a view's first element.
    pub bits: u64,
    /// In bytes.
    pub strides: [i64; MOST_RANK],
    /// None is 0.
    pub sizes: [u32; MOST_RANK],
}

/// Where the product that a kernel computes lies in the one that the user asked for. It may be a window, it may be
/// transposed, and matrices of a batch that share an operand may have become one.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Origin {
    /// 1 when the kernel's rows are the user's columns, and otherwise 0.
    pub transposed: u32,
    /// The row and column of the kernel's first element, counted through all such matrices.
    pub first: [u32; 2],
    /// The user's m and n.
    pub sides: [Divisor; 2],
    /// The number of its first matrix, and the steps of the kernel's two batch indices.
    pub batch: u32,
    pub batch_strides: [u32; 2],
}

/// A kernel's second parameter, after its family's.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Params {
    pub origin: Origin,
    /// Where an index outside a view is reported.
    pub fault: u64,
    pub arguments: [Argument; MOST_ARGUMENTS],
}

// The tiles of `epilogue!`. Each is that of the library's kernel with the same name, so the planner knows its cost.

pub const fn hopper(format: Format, rows: u32, width: u32) -> Shape {
    Shape::plain(format, if rows == 64 { Schedule::Single } else { Schedule::Cooperative }, rows, width)
}

pub const fn mma(format: Format, side: u32, depth: u32, warps_across: u32, gated: bool) -> mma::Tile {
    let warps = [2, warps_across, 1];
    mma::Tile { format, rows: side, cols: side, depth, step: 16, warps, stages: 4, gated, sm80: true }
}

pub const fn simt([rows, cols, depth]: [u32; 3], [thread_rows, thread_cols]: [u32; 2], gated: bool) -> simt::Tile {
    simt::Tile { rows, cols, depth, thread_rows, thread_cols, gated, promotes: false, sum_bytes: 4 }
}

/// Calls `$each!` with `$before`, and then the family, name, tile, resident CTAs and types of each kernel for one type.
#[doc(hidden)]
#[macro_export]
macro_rules! epilogue_kernels {
    ($each:path, [$($before:tt)*], f32) => {
        $each!($($before)* simt "simt_f32_128x128", $crate::abi::own::simt([128, 128, 8], [16, 8], false), 2, f32);
        $each!($($before)* simt "simt_f32_32x32", $crate::abi::own::simt([32, 32, 32], [4, 4], false), 8, f32);
        $each!($($before)* simt "simt_f32_gated_64x64", $crate::abi::own::simt([64, 64, 8], [8, 4], true), 3, f32);
    };
    ($each:path, $before:tt, f16) => {
        $crate::epilogue_kernels!($each, $before, "f16", F16, $crate::abi::gemm::Format::F16);
    };
    ($each:path, $before:tt, bf16) => {
        $crate::epilogue_kernels!($each, $before, "bf16", Bf16, $crate::abi::gemm::Format::Bf16);
    };
    ($each:path, [$($before:tt)*], $name:literal, $type:ident, $format:expr) => {
        $each!($($before)* hopper concat!("hopper_", $name, "_128x256"), $crate::abi::own::hopper($format, 128, 256), Cooperative, $type);
        $each!($($before)* hopper concat!("hopper_", $name, "_64x128"), $crate::abi::own::hopper($format, 64, 128), Simple, $type);
        $each!($($before)* hopper concat!("hopper_", $name, "_64x16"), $crate::abi::own::hopper($format, 64, 16), Simple, $type);
        $each!($($before)* mma concat!("mma_", $name, "_128x128x32"), $crate::abi::own::mma($format, 128, 32, 2, false), 2, $type);
        $each!($($before)* mma concat!("mma_", $name, "_64x64x64"), $crate::abi::own::mma($format, 64, 64, 2, false), 4, $type);
        $each!($($before)* mma concat!("mma_", $name, "_gated_128x128x32"), $crate::abi::own::mma($format, 128, 32, 4, true), 1, $type);
        $each!($($before)* simt concat!("simt_", $name, "_128x64"), $crate::abi::own::simt([128, 64, 8], [8, 8], false), 3, $crate::number::$type<false>);
        $each!($($before)* simt concat!("simt_", $name, "_gated_64x64"), $crate::abi::own::simt([64, 64, 8], [8, 4], true), 3, $crate::number::$type<false>);
    };
}

/// Whether an epilogue has a twin of the library's kernel with this `name`.
pub fn has_kernel(name: &str) -> bool {
    let mut found = false;
    macro_rules! compare {
        ($family:ident $own:expr, $($rest:tt)*) => {
            found |= name == $own
        };
    }
    epilogue_kernels!(compare, [], f16);
    epilogue_kernels!(compare, [], bf16);
    epilogue_kernels!(compare, [], f32);
    found
}
