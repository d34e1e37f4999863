//! The parameters of the attention kernels.

pub mod backward;
pub mod dropout;
pub mod hopper;
mod problem;
pub mod tiled;

pub use problem::{MAX_HEAD_SIZE, MAX_TOKENS, Problem, Scale, Sequence, Span};
