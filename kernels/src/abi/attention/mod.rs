//! The attention kernels.

pub mod backward;
pub mod hopper;
pub mod tiled;

pub use ferrogemm_device::abi::attention::*;

use super::Entry;

/// Every kernel of this section.
pub fn kernels() -> impl Iterator<Item = &'static Entry> {
    let tiled = tiled::variants().map(|variant| &variant.kernel).chain([&tiled::MERGE]);
    let hopper = hopper::VARIANTS.iter().map(|variant| &variant.kernel.entry).chain([&hopper::JOIN.entry]);
    tiled.map(|kernel| &kernel.entry).chain(hopper)
}
