//! The kernels between a transformer's products, and their gradients.

use super::gemm::Format;
use super::hopper::{SHARED_BYTES, Schedule, Shape, SwiGluParams};
use super::ops::*;
use super::{Entry, Kernel, entry};
#[cfg(target_os = "cuda")]
use ferrogemm_device::{
    ops::layer::{loss, norm, norm_backward, rotary, sample, swiglu},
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
    threads: NORM_BACKWARD_SHAPE.threads, min_blocks: 1, shared_bytes: COMBINE_BYTES + SHARE_BYTES, body_waits: false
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

/// A Hopper product with SwiGLU, which takes the place of the plain kernel of its shape.
#[derive(Debug)]
pub struct SwiGluProduct {
    pub kernel: Kernel<SwiGluParams>,
    pub shape: Shape,
}

macro_rules! swiglu_product {
    ($name:literal, $format:ident, gated: $gated:literal) => {{
        const SHAPE: Shape = Shape { gated: $gated, ..Shape::plain(Format::$format, Schedule::Cooperative, 128, 256) };
        let kernel = entry! {
            name: $name, arch: 901, threads: SHAPE.threads(), min_blocks: 1, shared_bytes: SHARED_BYTES, tuned: true,
            waits: true,
            |params: &SwiGluParams| {
                ferrogemm_device::hopper_config!(This: SHAPE, $format, Cooperative, Plain);
                ferrogemm_device::gemm::hopper::swiglu::product::<This, ferrogemm_device::number::$format>(params)
            }
        };
        SwiGluProduct { kernel, shape: SHAPE }
    }};
}

/// The forward pass is a gated product, and the backward pass a plain one.
pub static SWIGLU_PRODUCTS: [SwiGluProduct; 4] = [
    swiglu_product!("backward_linear_swiglu_f16", F16, gated: true),
    swiglu_product!("backward_linear_swiglu_bf16", Bf16, gated: true),
    swiglu_product!("backward_swiglu_linear_f16", F16, gated: false),
    swiglu_product!("backward_swiglu_linear_bf16", Bf16, gated: false),
];

/// Every kernel of this section.
pub fn kernels() -> impl Iterator<Item = &'static Entry> {
    let forward = all(&RMS_NORM).chain(all(&ROTARY)).chain(all(&SWIGLU)).chain(all(&SAMPLE));
    let norm = all(&RMS_NORM_BACKWARD).chain(all(&SUM_SHARES));
    let products = SWIGLU_PRODUCTS.iter().map(|product| &product.kernel.entry);
    forward.chain(norm).chain(products).chain(all(&SWIGLU_BACKWARD)).chain(all(&CROSS_ENTROPY)).chain(all(&RESCALE))
}
