//! The parameters of the kernel that reads checkpoints' bit fields.

/// Threads in a CTA, each with one column of the target.
pub const THREADS: u32 = 256;

/// How one byte of the target is made from a row of the source: two bit fields, the first in the low bits.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Pick {
    /// From the row's start to the byte that has each field.
    pub offsets: [i64; 2],
    pub shifts: [u8; 2],
    pub widths: [u8; 2],
    /// The bits to invert afterwards.
    pub flip: u32,
}

/// `target[expert, row, column]` is what `picks[column]` makes of that expert's row. The target is packed.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Import {
    pub source: u64,
    /// Between experts, and between rows.
    pub stride_bytes: [i64; 2],
    pub picks: u64,
    pub target: u64,
    pub rows: u32,
    pub columns: u32,
}
