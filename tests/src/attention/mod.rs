//! Attention.
//!
//! A `Recipe` makes a `Problem` on the host, which is run on a device by every plan that the planner considers.

pub mod backward;
mod calls;
mod edges;
mod errors;
mod large;
mod loaded;
mod properties;
mod recipe;
mod reference;
mod tensor;

use crate::harness::{Case, within};
use ferrogemm::internal::abi::DType;

const TYPES: [DType; 3] = [DType::F16, DType::BF16, DType::F32];

pub fn cases() -> Vec<Case> {
    within(vec![
        ("properties", properties::cases()),
        ("large", large::cases()),
        ("edges", edges::cases()),
        ("calls", calls::cases()),
        ("errors", errors::cases()),
        ("reference", reference::cases()),
    ])
}
