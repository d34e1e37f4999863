//! The kernels for quantised weights.

pub use ferrogemm_device::abi::weights::*;

use super::hopper::SHARED_BYTES;
use super::{DType, Entry, Kernel, Variant, entry};
#[cfg(target_os = "cuda")]
use ferrogemm_device::gemm::weights::{Config, gather, hopper, mma, pack, quantize};

macro_rules! variant {
    ($type:ident $dtype:ident, $family:ident, $name:expr, $tokens:literal, $warps:expr, $resident:expr,
     arch: $arch:tt, threads: $threads:expr, |$p:ident: &$params:ty, $config:ident| $body:expr) => {{
        const TILE: Tile = Tile { family: Family::$family, tokens: $tokens, warps: $warps };
        let kernel = entry! {
            name: $name, arch: $arch, threads: $threads, min_blocks: $resident, shared_bytes: SHARED_BYTES,
            tuned: true, waits: true,
            |$p: &$params| {
                enum $config {}
                impl Config for $config {
                    type T = ferrogemm_device::number::$type<{ $arch >= 80 }>;
                    const TILE: Tile = TILE;
                }
                $body
            }
        };
        Variant { kernel, dtype: DType::$dtype, tile: TILE, resident: $resident }
    }};
}

/// The CTAs that fit on an SM. Two have 128 registers a thread, and many scales or many sums need more.
const fn mma_resident(family: Family, tokens: u32) -> u32 {
    match (family, tokens) {
        (Family::Other, 16..) | (_, 32..) => 1,
        _ => 2,
    }
}

macro_rules! mma {
    ($type:ident $dtype:ident, $family:ident, $name:expr, ($tokens:literal)) => {
        variant!(
            $type $dtype, $family, concat!($name, "_mma_", $tokens), $tokens, WARPS,
            mma_resident(Family::$family, $tokens), arch: 80, threads: 32 * WARPS,
            |p: &Params, This| mma::with_copies::<This, { $tokens / 2 }, $tokens>(p)
        )
    };
}

macro_rules! turing {
    ($family:ident, $name:literal, resident $resident:literal) => {
        variant!(
            F16 F16, $family, concat!($name, "_sm75_16"), 16, WARPS, $resident,
            arch: 75, threads: 32 * WARPS, |p: &Params, This| mma::with_copies::<This, 8, 16>(p)
        )
    };
}

macro_rules! tma {
    ($type:ident $dtype:ident, $family:ident, $name:expr, ($tokens:literal)) => {
        variant!(
            $type $dtype, $family, concat!($name, "_tma_", $tokens), $tokens, WARPS,
            mma_resident(Family::$family, $tokens), arch: 901, threads: 32 * WARPS,
            |p: &HopperParams, This| mma::with_tma::<This, { $tokens / 2 }, $tokens>(p)
        )
    };
}

/// One consumer has a single warp to feed it, and shares its SM with another CTA. Two have a warpgroup, whose registers
/// they take.
macro_rules! wgmma {
    ($type:ident $dtype:ident, $family:ident, $name:expr, ($channels:literal x $tokens:literal)) => {
        variant!(
            $type $dtype, $family, concat!($name, "_wgmma_", $channels, "x", $tokens), $tokens, $channels / 32,
            256 / $channels, arch: 901, threads: if $channels == 128 { 160 } else { 384 },
            |p: &HopperParams, This| hopper::run::<This, $tokens>(p)
        )
    };
}

/// Each tile for each type and family, and then those of the plain 4-bit weights alone.
macro_rules! table {
    ($row:ident: $($tile:tt),* $(; $plain:tt)?) => {
        &[$(
            $row!(F16 F16, Int4, "weights_f16_int4", $tile),
            $row!(F16 F16, Gguf, "weights_f16_gguf", $tile),
            $row!(F16 F16, Other, "weights_f16_other", $tile),
            $row!(Bf16 BF16, Int4, "weights_bf16_int4", $tile),
            $row!(Bf16 BF16, Gguf, "weights_bf16_gguf", $tile),
            $row!(Bf16 BF16, Other, "weights_bf16_other", $tile),
        )* $(
            $row!(F16 F16, Int4, "weights_f16_int4", $plain),
            $row!(Bf16 BF16, Int4, "weights_bf16_int4", $plain),
        )?]
    };
}

/// By their tokens. They take a CTA for each item.
pub static MMA: &[Variant<Params, Tile>] = table!(mma: (8), (16));
/// The same for Turing, which has no bf16.
pub static TURING: &[Variant<Params, Tile>] = &[
    turing!(Int4, "weights_f16_int4", resident 2),
    turing!(Gguf, "weights_f16_gguf", resident 1),
    turing!(Other, "weights_f16_other", resident 1),
];
/// The same for Hopper.
pub static TMA: &[Variant<HopperParams, Tile>] = table!(tma: (8), (16); (32));
/// By their channels and tokens.
pub static WGMMA: &[Variant<HopperParams, Tile>] = table!(wgmma: (128 x 64), (256 x 128));

macro_rules! preparation {
    ($name:literal, $type:ty, $body:path) => {
        entry! {
            name: concat!("weights_", $name), arch: 75, threads: RECORD_THREADS, min_blocks: 8, shared_bytes: 0,
            tuned: true, waits: true,
            |params: &$type| {
                ferrogemm_device::ptx::grid::wait_for_previous();
                ferrogemm_device::ptx::grid::release_next();
                $body(params)
            }
        }
    };
}

pub static PACK: Kernel<Pack> = preparation!("pack", Pack, pack::pack);
pub static UNPACK: Kernel<Unpack> = preparation!("unpack", Unpack, pack::unpack);
pub static QUANTIZE: Kernel<Quantize> = preparation!("quantize", Quantize, quantize::quantize);
pub static GATHER: Kernel<Gather> = preparation!("gather", Gather, gather::gather);

/// Every kernel of this section.
pub fn kernels() -> impl Iterator<Item = &'static Entry> {
    let products = MMA
        .iter()
        .chain(TURING)
        .map(|row| &row.kernel.entry)
        .chain(TMA.iter().chain(WGMMA).map(|row| &row.kernel.entry));
    products.chain([&PACK.entry, &UNPACK.entry, &QUANTIZE.entry, &GATHER.entry])
}
