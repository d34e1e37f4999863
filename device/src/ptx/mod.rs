//! Each PTX instruction that Rust cannot spell, wrapped once. All `asm!` lives here.
//!
//! A global address is a `u64`, and a shared-memory address a `u32`.

pub mod async_copy;
pub mod atomic;
pub mod barrier;
pub mod bits;
pub mod cluster;
pub mod float;
pub mod grid;
pub mod half2;
pub mod mark;
pub mod mbarrier;
pub mod memory;
pub mod mma;
pub mod timer;
pub mod tma;
pub mod warp;
pub mod warpgroup;
pub mod wmma;
