//! The memory-bound operations, and the GEMM on host memory.

mod arithmetic;
pub mod array;
mod copy;
mod host_gemm;
mod indexed;
mod layer;
mod quantize;
mod softmax;

use crate::harness::{Case, Outcome, within};
use anyhow::anyhow;
use ferrogemm::Error;
use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngAlgorithm, TestCaseError, TestRng, TestRunner};

pub fn cases() -> Vec<Case> {
    within(vec![
        ("copy", copy::cases()),
        ("arithmetic", arithmetic::cases()),
        ("softmax", softmax::cases()),
        ("indexed", indexed::cases()),
        ("quantize", quantize::cases()),
        ("layer", layer::cases()),
        ("host_gemm", host_gemm::cases()),
    ])
}

/// A case for each of the four float types, for each of these generic functions.
macro_rules! for_floats {
    ($($function:ident),*) => {
        vec![$(
            Case::new(concat!(stringify!($function), "::f16"), $function::<ferrogemm::f16>),
            Case::new(concat!(stringify!($function), "::bf16"), $function::<ferrogemm::bf16>),
            Case::new(concat!(stringify!($function), "::f32"), $function::<f32>),
            Case::new(concat!(stringify!($function), "::f64"), $function::<f64>),
        )*]
    };
}
use for_floats;

/// Checks a property on `cases` values, drawn from a fixed seed.
pub fn property<S: Strategy>(cases: u32, strategy: S, check: impl Fn(S::Value) -> Outcome) -> Outcome {
    let config = Config { cases, max_shrink_iters: 32, failure_persistence: None, ..Config::default() };
    TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha))
        .run(&strategy, |value| check(value).map_err(|error| TestCaseError::fail(format!("{error:#}"))))
        .map_err(|error| anyhow!("{error}"))
}

#[track_caller]
pub fn assert_refuses(result: ferrogemm::Result<()>, name: &str) {
    assert!(matches!(result, Err(Error::InvalidArgument { argument, .. }) if argument == name), "{result:?}");
}
