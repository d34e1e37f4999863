//! The operations between a transformer's products, against f64.

mod loss;
mod norm;
mod rotary;
mod sample;
mod swiglu;

use super::array::{Array, noise};
use crate::harness::{Case, Outcome, within};
use ferrogemm::{Float, Layout, Result, Stream};

pub fn cases() -> Vec<Case> {
    within(vec![
        ("norm", norm::cases()),
        ("rotary", rotary::cases()),
        ("swiglu", swiglu::cases()),
        ("loss", loss::cases()),
        ("sample", sample::cases()),
    ])
}

/// A case for each of the three types, for each of these generic functions.
macro_rules! for_types {
    ($($function:ident),*) => {
        [$(
            Case::new(concat!(stringify!($function), "::f16"), $function::<ferrogemm::f16>),
            Case::new(concat!(stringify!($function), "::bf16"), $function::<ferrogemm::bf16>),
            Case::new(concat!(stringify!($function), "::f32"), $function::<f32>),
        )*]
    };
}
use for_types;

/// An array of values within `reach` of zero, and those values in row-major order.
fn draw<T: Float>(stream: &Stream, layout: impl Into<Layout>, seed: usize, reach: f64) -> Result<(Array<T>, Vec<f64>)> {
    let layout = layout.into();
    let value = |index: usize| T::round_from(reach * ((noise(index + (seed << 40)) % 8191) as f64 / 4095.0 - 1.0));
    let array = Array::new(stream, layout, T::nan(), value)?;
    let values = array.values(layout.sizes())?.into_iter().map(T::as_f64).collect();
    Ok((array, values))
}

/// Checks values that were computed in f32 and rounded once. `want` gives each one with its mass: the sum of the
/// magnitudes of its terms, which may be off by so many `ulps` of f32.
fn check_near<T: Float>(stream: &Stream, array: &Array<T>, ulps: f64, want: impl Fn(usize) -> (f64, f64)) -> Outcome {
    let (ulp, least) = (T::epsilon().as_f64(), T::min_positive_value().as_f64() * T::epsilon().as_f64());
    array.check(stream, |index, got| match want(index) {
        (want, _) if want.is_nan() => got.is_nan(),
        (want, _) if want.is_infinite() => got.as_f64() == want,
        (want, mass) => {
            (got.as_f64() - want).abs() <= ulps * f64::from(f32::EPSILON) * mass + (ulp * want.abs() + least) / 2.0
        }
    })
}

/// A value that is one term.
fn term(value: f64) -> (f64, f64) {
    (value, value.abs())
}

/// The sum of some terms, and their mass.
fn total(terms: impl IntoIterator<Item = f64>) -> (f64, f64) {
    terms.into_iter().fold((0.0, 0.0), |(sum, mass), term| (sum + term, mass + term.abs()))
}
