//! Attention: `softmax(scale·Q·Kᵀ + bias)·V`, with the scores never leaving the SM.
//!
//! [`plain`] is the one to read first. [`mma`] and [`hopper`] do the same on tensor cores, and [`merge`] adds up the
//! partial results if `plain` or `mma` has split the keys. All share the online [`softmax`], and those on tensor cores
//! share [`fragments`].

mod adjust;
pub mod backward;
pub mod dropout;
mod element;
pub mod fragments;
pub mod hopper;
pub mod keys;
pub mod merge;
pub mod mma;
pub mod packed;
pub mod plain;
pub mod softmax;
mod splits;
pub mod work;
