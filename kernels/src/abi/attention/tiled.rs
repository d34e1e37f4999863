//! The attention kernels that give a CTA one tile of queries and one split of the keys.

pub use ferrogemm_device::abi::attention::tiled::*;

use super::MAX_HEAD_SIZE;
use crate::abi::{DType, Kernel, entry};

/// One row of the table.
#[derive(Debug)]
pub struct Variant {
    pub kernel: Kernel<Params>,
    /// `None` for the plain kernel, which takes every type.
    pub dtype: Option<DType>,
    pub tile: Tile,
    /// This many CTAs fit in an SM's registers.
    pub resident: u32,
}

/// Merges the partial results of heads whose keys were split. Its grid goes through the rows of the output, and then
/// their columns.
pub static MERGE: Kernel<Params> = entry! {
    name: "attention_merge", arch: 75, threads: MERGE_COLUMNS, min_blocks: 4, shared_bytes: 0, tuned: true,
    waits: true, |p: &Params| ferrogemm_device::attention::merge::run(p)
};

macro_rules! variants {
    ($($name:literal: $types:tt, $tile:tt, warps $warps:tt, stages $stages:literal, resident $resident:literal;)*) => {
        /// This family's section of the table.
        static VARIANTS: &[&[Variant]] = &[
            &[variants!(@plain)],
            $(variants!(@$types $name, $tile, $warps, $stages, $resident),)*
        ];
    };
    (@halves $($row:tt)*) => {
        &[
            variants!(@mma "f16", ferrogemm_device::number::F16, F16, 80, $($row)*),
            variants!(@mma "bf16", ferrogemm_device::number::Bf16, BF16, 80, $($row)*),
        ]
    };
    (@f32 $($row:tt)*) => {
        &[variants!(@mma "f32", f32, F32, 80, $($row)*)]
    };
    (@turing $($row:tt)*) => {
        &[variants!(@mma "f16_sm75", ferrogemm_device::number::F16<false>, F16, 75, $($row)*)]
    };
    (@plain) => {{
        let kernel = entry! {
            name: "attention_plain", arch: 75, threads: PLAIN_TILE.threads(), min_blocks: 3,
            shared_bytes: plain_shared_bytes(MAX_HEAD_SIZE, MAX_HEAD_SIZE), tuned: true, waits: true,
            |p: &Params| ferrogemm_device::attention::plain::run(p)
        };
        Variant { kernel, dtype: None, tile: PLAIN_TILE, resident: 3 }
    }};
    (@mma $type_name:literal, $type:ty, $dtype:ident, $arch:tt, $name:literal,
        ($rows:literal, $keys:literal, $width:literal), $warps:tt, $stages:literal, $resident:literal) => {{
        const TILE: Tile = Tile {
            rows: $rows, keys: $keys, width: $width, element_bytes: DType::$dtype.bytes() as u32, warps: $warps,
            stages: $stages,
        };
        struct Row;
        impl Shape for Row {
            const TILE: Tile = TILE;
            const SM80: bool = $arch >= 80;
        }
        let kernel = entry! {
            name: concat!("attention_", $name, "_", $type_name), arch: $arch, threads: Row::TILE.threads(),
            min_blocks: $resident, shared_bytes: TILE.shared_bytes(), tuned: true, waits: true,
            |p: &Params| ferrogemm_device::attention::mma::run::<
                $type, Row, { TILE.strips() }, { TILE.warp_keys() as usize / 2 }, { $width / 2 },
            >(p)
        };
        assert!(kernel.entry.shared_bytes <= SHARED_LIMIT, "too much shared memory: use fewer stages");
        Variant { kernel, dtype: Some(DType::$dtype), tile: TILE, resident: $resident }
    }};
}

// Rows, keys and width. Decoding has few rows, so there the warps share out the keys, and the ring is deep. A short
// sequence is one step, which only other CTAs can hide.
variants! {
    "mma_64":     halves, (128, 64, 64),  warps [4, 1], stages 4, resident 2;
    "mma_128":    halves, (128, 48, 128), warps [4, 1], stages 3, resident 2;
    "mma_256":    halves, (64, 48, 256),  warps [4, 1], stages 2, resident 2;
    "short_64":   halves, (64, 64, 64),   warps [4, 1], stages 3, resident 4;
    "short_128":  halves, (64, 32, 128),  warps [4, 1], stages 3, resident 3;
    "decode_64":  halves, (16, 128, 64),  warps [1, 4], stages 4, resident 2;
    "decode_128": halves, (16, 128, 128), warps [1, 4], stages 3, resident 2;
    "decode_256": halves, (16, 32, 256),  warps [1, 2], stages 4, resident 2;
    "mma_64":     turing, (128, 48, 64),  warps [4, 1], stages 2, resident 2;
    "mma_128":    turing, (128, 48, 128), warps [8, 1], stages 2, resident 1;
    "mma_256":    turing, (64, 16, 256),  warps [4, 1], stages 2, resident 1;
    "decode_128": turing, (16, 64, 128),  warps [1, 4], stages 2, resident 2;
    "mma_64":     f32,    (128, 32, 64),  warps [4, 1], stages 4, resident 2;
    "mma_128":    f32,    (64, 32, 128),  warps [4, 1], stages 3, resident 2;
    "mma_256":    f32,    (64, 16, 256),  warps [4, 1], stages 2, resident 2;
    "short_64":   f32,    (64, 32, 64),   warps [4, 1], stages 4, resident 3;
}

/// Every row.
pub fn variants() -> impl Iterator<Item = &'static Variant> {
    VARIANTS.iter().copied().flatten()
}
