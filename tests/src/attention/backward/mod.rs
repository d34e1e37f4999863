//! Attention's backward pass.
//!
//! The host works out the forward pass in f64 and rounds it, so only the backward kernels are on trial.

mod edges;
mod errors;
mod loaded;
mod properties;
mod reference;

use crate::harness::{Case, within};

pub fn cases() -> Vec<Case> {
    within(vec![
        ("properties", properties::cases()),
        ("edges", edges::cases()),
        ("errors", errors::cases()),
        ("reference", reference::cases()),
    ])
}
