//! The attention kernels.

pub mod hopper;
mod problem;
pub mod tiled;

pub use problem::{MAX_HEAD_SIZE, MAX_TOKENS, Problem, Scale, Span};

use super::Kernel;

/// Every kernel of this section.
pub fn kernels() -> impl Iterator<Item = &'static Kernel> {
    tiled::VARIANTS
        .iter()
        .map(|variant| &variant.kernel)
        .chain([&tiled::MERGE])
        .chain(hopper::VARIANTS.iter().map(|variant| &variant.kernel))
}
