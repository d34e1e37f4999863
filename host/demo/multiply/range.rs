//! Refuses operands and products that lie outside the range of their type.
//!
//! Any overflow is an error. Underflow is judged by whole rows of A and columns of B, as real data has stray values near
//! zero whose loss is less than the rounding of their neighbours.

use super::{
    npy::Array,
    parts::Parts,
    shapes::{Operand, Shapes},
};
use crate::{
    failure::{Failure, Result},
    number::Dtype,
};
use ferrogemm::Float;

/// Rounding costs a normal number half an epsilon. A loss of more than this many is underflow.
const MOST_EPSILONS: f64 = 8.0;

/// What is known of one row of A or column of B.
#[derive(Clone, Copy, Default)]
pub struct Peak {
    /// The largest finite magnitude.
    largest: f64,
    /// The most that rounding changed a value.
    loss: f64,
    has_nan_or_infinity: bool,
}

/// An operand in the type that it is multiplied in.
pub struct Rounded<T> {
    /// In the file's own order. In a complex product, each has two parts.
    pub values: Vec<T>,
    /// By [`Operand::vector_at`].
    peaks: Vec<Peak>,
    largest: f64,
    /// Whether any single value underflowed.
    lost_any: bool,
}

impl<T: Float> Rounded<T> {
    /// Reads the file's data, and rounds it to `T`, which `dtype` names.
    pub fn read(file: &mut Array, operand: &Operand, dtype: Dtype, parts: usize) -> Result<Self> {
        let (path, tolerance) = (file.path.clone(), MOST_EPSILONS * T::epsilon().as_f64());
        let refuse = |value: f64, fault: &str| {
            Failure::in_file(&path, format!("holds {value:e}, which is too {fault} for {dtype}; {}", advice(dtype)))
        };
        let (mut values, mut lost_any) = (Vec::with_capacity(file.elements() * parts), false);
        let mut peaks = vec![Peak::default(); operand.vectors()];
        let mut take = |value: f64| {
            let (rounded, peak) = (T::round_from(value), &mut peaks[operand.vector_at(values.len() / parts)]);
            values.push(rounded);
            if !value.is_finite() {
                peak.has_nan_or_infinity = true;
                return Ok(());
            }
            let loss = (rounded.as_f64() - value).abs();
            (peak.largest, peak.loss) = (peak.largest.max(value.abs()), peak.loss.max(loss));
            lost_any |= loss > tolerance * value.abs();
            if rounded.is_finite() { Ok(()) } else { Err(refuse(value, "large")) }
        };
        file.for_each(&mut |z| [z.re, z.im][..parts].iter().copied().try_for_each(&mut take))?;
        if let Some(peak) = peaks.iter().find(|peak| peak.loss > tolerance * peak.largest) {
            return Err(refuse(peak.largest, "small"));
        }
        Ok(Self { values, largest: peaks.iter().map(|peak| peak.largest).fold(0.0, f64::max), peaks, lost_any })
    }
}

fn advice(dtype: Dtype) -> &'static str {
    match dtype {
        Dtype::F16 => "use --dtype f32 or f64",
        Dtype::F64 => "scale the operands",
        _ => "use --dtype f64",
    }
}

/// Fails if finite operands gave an element that is not, or if a whole row or column of the product underflowed.
pub fn check_product<T, P: Float, O: Parts<Part = P>>(
    shapes: &Shapes,
    operands: [&Rounded<T>; 2],
    product: &[O],
    dtype: Dtype,
) -> Result<()> {
    let [.., m, n] = shapes.out[..] else { unreachable!("a product has rows and columns") };
    if product.is_empty() || shapes.k == 0 {
        return Ok(());
    }
    let refuse =
        |fault: &str| Err(Failure::Input(format!("the product is too {fault} for {dtype}; {}", advice(dtype))));
    // Below this, half the step between subnormal numbers is more than `MOST_EPSILONS` of the value.
    let least = P::min_positive_value().as_f64() / (2.0 * MOST_EPSILONS);
    let is_tiny = |value: &O| value.peak().as_f64().abs() < least;
    // Results may also be tiny because they cancel, or because an operand is zero. That is no underflow.
    let lost_any = operands.iter().any(|operand| operand.lost_any);
    let may_underflow = |own: &Peak, other: &Rounded<T>| {
        own.largest > 0.0 && other.largest > 0.0 && (lost_any || own.largest * other.largest < least)
    };

    let [a, b] = operands;
    for (batch, matrix) in product.chunks(m * n).enumerate() {
        let first = shapes.index_of(batch * m * n);
        let (rows, columns) = (shapes.a.vectors_of(&first), shapes.b.vectors_of(&first));
        let (row, column) = (|i: usize| &a.peaks[rows(i)], |j: usize| &b.peaks[columns(j)]);
        let is_finite_at = |at: usize| !row(at / n).has_nan_or_infinity && !column(at % n).has_nan_or_infinity;
        if matrix.iter().enumerate().any(|(at, value)| !value.peak().is_finite() && is_finite_at(at)) {
            return refuse("large");
        }
        if (0..m).any(|i| matrix[i * n..][..n].iter().all(is_tiny) && may_underflow(row(i), b))
            || (0..n).any(|j| matrix[j..].iter().step_by(n).all(is_tiny) && may_underflow(column(j), a))
        {
            return refuse("small");
        }
    }
    Ok(())
}
