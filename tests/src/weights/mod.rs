//! Quantised weights: packing, quantising and products.

mod checkpoints;
mod errors;
mod layer;
mod packing;
mod products;

use crate::harness::{Case, within};
use ferrogemm::internal::abi::Arch;

pub fn cases() -> Vec<Case> {
    let cases = within(vec![
        ("packing", packing::cases()),
        ("products", products::cases()),
        ("errors", errors::cases()),
        ("checkpoints", checkpoints::cases()),
    ]);
    cases.into_iter().map(|case| case.needs(Arch::Sm80)).collect()
}
