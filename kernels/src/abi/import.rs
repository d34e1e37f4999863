//! The kernel that reads checkpoints of quantised weights.

pub use ferrogemm_device::abi::import::*;

use super::{Kernel, entry};

pub static IMPORT: Kernel<Import> = entry! {
    name: "weights_import", arch: 75, threads: THREADS, min_blocks: 4, shared_bytes: 0, tuned: true, waits: false,
    |params: &Import| ferrogemm_device::ops::import::import(params)
};
