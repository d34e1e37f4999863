//! Matrix products.
//!
//! A `Recipe` makes a `Problem` on the host, which is `Loaded` onto a device and run there along several `Path`s.

mod array;
mod calls;
mod complex;
mod edges;
mod errors;
mod extremes;
mod format_errors;
mod format_trials;
mod groups;
mod inputs;
mod k_groups;
mod ladder;
mod large;
mod loaded;
mod mode;
mod paths;
mod placement;
mod problem;
mod properties;
mod recipe;
mod scales;
mod split;
mod stored;
mod table;
mod trials;
mod variants;

use crate::harness::{Case, within};

pub fn cases() -> Vec<Case> {
    // Variants come first: each loads a different kernel, so the driver compiles them side by side.
    within(vec![
        ("variants", variants::cases()),
        ("ladder", ladder::cases()),
        ("large", large::cases()),
        ("properties", properties::cases()),
        ("complex", complex::cases()),
        ("edges", edges::cases()),
        ("extremes", extremes::cases()),
        ("scales", scales::cases()),
        ("groups", groups::cases()),
        ("k_groups", k_groups::cases()),
        ("calls", calls::cases()),
        ("split", split::cases()),
        ("errors", errors::cases()),
        ("format_errors", format_errors::cases()),
    ])
}
