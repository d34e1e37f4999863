//! The kernels between a transformer's products, and their gradients.

use super::gemm::Format;
use super::hopper::{ParkedParams, SHARED_BYTES, Schedule, Shape, parked_steps};
use super::ops::*;
use super::{Entry, Kernel, entry};
#[cfg(target_os = "cuda")]
use ferrogemm_device::{
    gemm::hopper::{
        parked::{self, Task},
        powers::Powers,
        swiglu::SwiGlu as Gated,
    },
    number,
    ops::layer::{loss, norm, norm_backward, powers, rotary, sample, swiglu},
    ops::{Bf16, F16},
    ptx::grid,
};

/// A portable kernel for each of f16, bf16 and f32, which may be launched early.
macro_rules! for_types {
    ($name:literal, $($row:tt)*) => {
        [
            for_types!(@ $name "_f16", F16, $($row)*),
            for_types!(@ $name "_bf16", Bf16, $($row)*),
            for_types!(@ $name "_f32", f32, $($row)*),
        ]
    };
    (
        @ $name:literal $suffix:literal, $element:ty, $type:ty, $module:ident::$body:ident, threads: $threads:expr,
        min_blocks: $min_blocks:expr, shared_bytes: $shared_bytes:expr, body_waits: $body_waits:literal
    ) => {
        entry! {
            name: concat!($name, $suffix), arch: 75, threads: $threads, min_blocks: $min_blocks,
            shared_bytes: $shared_bytes, tuned: true, waits: true,
            |params: &$type| {
                // At one token these are shorter than a launch, so the next kernel's must not wait for their start.
                grid::release_next();
                if !$body_waits {
                    grid::wait_for_previous();
                }
                $module::$body::<$element>(params)
            }
        }
    };
}

pub static RMS_NORM: [Kernel<RmsNorm>; 3] = for_types!(
    "ops_rms_norm", RmsNorm, norm::forward,
    threads: NORM_SHAPE.threads, min_blocks: 4, shared_bytes: COMBINE_BYTES, body_waits: true
);
pub static ROTARY: [Kernel<Rotary>; 3] = for_types!(
    "ops_rotary", Rotary, rotary::rotate,
    threads: ROTARY_THREADS, min_blocks: 4, shared_bytes: 0, body_waits: true
);
pub static SWIGLU: [Kernel<SwiGlu<3>>; 3] = for_types!(
    "ops_swiglu", SwiGlu<3>, swiglu::forward,
    threads: THREADS, min_blocks: 4, shared_bytes: 0, body_waits: false
);
pub static SAMPLE: [Kernel<Sample>; 3] = for_types!(
    "ops_sample", Sample, sample::sample,
    threads: SAMPLE_SHAPE.threads, min_blocks: 4, shared_bytes: COMBINE_BYTES, body_waits: false
);
pub static RMS_NORM_BACKWARD: [Kernel<RmsNormBackward>; 3] = for_types!(
    "backward_rms_norm", RmsNormBackward, norm_backward::backward,
    threads: NORM_BACKWARD_SHAPE.threads, min_blocks: 1, shared_bytes: COMBINE_BYTES + 4 * SHARE_BYTES, body_waits: true
);
pub static SUM_SHARES: [Kernel<SumShares>; 3] = for_types!(
    "backward_rms_norm_weight", SumShares, norm_backward::sum_shares,
    threads: SHARES_SHAPE.threads, min_blocks: 2, shared_bytes: SHARES_SHAPE.threads * 4, body_waits: false
);
pub static SWIGLU_BACKWARD: [Kernel<SwiGlu<6>>; 3] = for_types!(
    "backward_swiglu", SwiGlu<6>, swiglu::backward,
    threads: THREADS, min_blocks: 4, shared_bytes: 0, body_waits: false
);
pub static CROSS_ENTROPY: [Kernel<CrossEntropy>; 3] = for_types!(
    "backward_cross_entropy", CrossEntropy, loss::cross_entropy,
    threads: LOSS_SHAPE.threads, min_blocks: 1, shared_bytes: 227 << 10, body_waits: false
);
pub static RESCALE: [Kernel<Rescale>; 3] = for_types!(
    "backward_rescale", Rescale, loss::rescale,
    threads: THREADS, min_blocks: 4, shared_bytes: 0, body_waits: false
);

/// A Hopper product whose results are parked, which takes the place of the plain kernel of its shape.
#[derive(Debug)]
pub struct ParkedProduct {
    pub kernel: Kernel<ParkedParams>,
    pub shape: Shape,
    pub b_is_k_major: bool,
    /// Those of the epilogue, for each tile.
    pub steps: u32,
}

macro_rules! parked_product {
    ($name:literal, $format:ident, gated: $gated:literal, forward: $forward:literal, $task:ty) => {{
        const SHAPE: Shape = Shape { gated: $gated, ..Shape::plain(Format::$format, Schedule::Cooperative, 128, 256) };
        let kernel = entry! {
            name: $name, arch: 901, threads: SHAPE.threads(), min_blocks: 1, shared_bytes: SHARED_BYTES, tuned: true,
            waits: true,
            |params: &ParkedParams| {
                ferrogemm_device::hopper_config!(This: SHAPE, $format, Cooperative, Plain);
                const { assert!(<$task>::B_IS_K_MAJOR == $forward && <$task>::TAKES_PAIRS == $forward) };
                parked::product::<This, number::$format, $task>(params)
            }
        };
        ParkedProduct { kernel, shape: SHAPE, b_is_k_major: $forward, steps: parked_steps($forward) }
    }};
}

/// The forward pass is a gated product, and the backward pass a plain one.
pub static SWIGLU_PRODUCTS: [ParkedProduct; 4] = [
    parked_product!("backward_linear_swiglu_f16", F16, gated: true, forward: true, Gated<number::F16, true>),
    parked_product!("backward_linear_swiglu_bf16", Bf16, gated: true, forward: true, Gated<number::Bf16, true>),
    parked_product!("backward_swiglu_linear_f16", F16, gated: false, forward: false, Gated<number::F16, false>),
    parked_product!("backward_swiglu_linear_bf16", Bf16, gated: false, forward: false, Gated<number::Bf16, false>),
];

/// These three make a loss with no pass over its logits.
pub static LINEAR_POWERS: ParkedProduct =
    parked_product!("backward_powers_linear_bf16", Bf16, gated: false, forward: true, Powers);
pub static LOSS_FROM_POWERS: Kernel<LossFromPowers> = entry! {
    name: "backward_powers_loss_bf16", arch: 901, threads: THREADS, min_blocks: 4, shared_bytes: COMBINE_BYTES,
    tuned: true, waits: true,
    |params: &LossFromPowers| {
        grid::release_next();
        grid::wait_for_previous();
        powers::loss(params)
    }
};
pub static SCALE_ROWS: Kernel<ScaleRows> = entry! {
    name: "backward_powers_scale_bf16", arch: 901, threads: THREADS, min_blocks: 8, shared_bytes: 0,
    tuned: true, waits: true,
    |params: &ScaleRows| {
        grid::release_next();
        grid::wait_for_previous();
        powers::scale_rows(params)
    }
};

/// Every kernel of this section.
pub fn kernels() -> impl Iterator<Item = &'static Entry> {
    let forward = all(&RMS_NORM).chain(all(&ROTARY)).chain(all(&SWIGLU)).chain(all(&SAMPLE));
    let norm = all(&RMS_NORM_BACKWARD).chain(all(&SUM_SHARES));
    let products = SWIGLU_PRODUCTS.iter().chain([&LINEAR_POWERS]).map(|product| &product.kernel.entry);
    let loss = all(&CROSS_ENTROPY).chain(all(&RESCALE)).chain([&LOSS_FROM_POWERS.entry, &SCALE_ROWS.entry]);
    forward.chain(norm).chain(products).chain(all(&SWIGLU_BACKWARD)).chain(loss)
}
