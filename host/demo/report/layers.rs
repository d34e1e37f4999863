//! Checks of what is not a plain product: attention, its gradients, quantised weights and `ops`. All are in f16, which
//! every GPU has, against sums in f64.

use super::{checked, family};
use crate::bench::report::Report;
use crate::failure::{Failure, Result};
use crate::session::Session;
use ferrogemm::{Attention, Buffer, Code, Stream, Weights, WeightsGemm, f16, internal, ops};
use std::collections::HashSet;

/// Every array is a square of this side, or its first rows.
const SIDE: usize = 128;
/// A result is rounded, and so are the weights that were summed into it: a few times f16's unit roundoff.
const TOLERANCE: f64 = 4.0 / 2048.0;

/// An array on the device, and its values.
struct Square(Buffer<f16>, Vec<f64>);

/// A sum, and that of its terms' magnitudes, to which its error is proportional.
type Sum = [f64; 2];

fn sum(term: impl Fn(usize) -> f64) -> Sum {
    (0..SIDE).map(term).fold([0.0; 2], |[sum, mass], term| [sum + term, mass + term.abs()])
}

fn table<T>(rows: usize, at: impl Fn(usize, usize) -> T) -> Vec<T> {
    (0..rows * SIDE).map(|index| at(index / SIDE, index % SIDE)).collect()
}

fn at(values: &[f64], row: usize, column: usize) -> f64 {
    values[row * SIDE + column]
}

fn compare(stream: &Stream, got: &Buffer<f16>, wanted: &[Sum]) -> Result<()> {
    for (index, (got, [wanted, mass])) in stream.download(got)?.into_iter().zip(wanted).enumerate() {
        let is_close = (f64::from(got) - wanted).abs() <= TOLERANCE * mass + f64::from(f16::MIN_POSITIVE_SUBNORMAL);
        if !is_close {
            return Err(Failure::Wrong(format!("element {index} is {got}, and should be {wanted}")));
        }
    }
    Ok(())
}

pub fn check(session: &Session, report: &mut Report) -> Result<()> {
    let (stream, mut random) = (&session.stream, fastrand::Rng::with_seed(0));
    let mut square = || -> Result<Square> {
        let values: Vec<_> = (0..SIDE * SIDE).map(|_| f16::from_f32(2.0 * random.f32() - 1.0)).collect();
        Ok(Square(stream.upload(&values)?, values.into_iter().map(f64::from).collect()))
    };
    let inputs = [square()?, square()?, square()?, square()?];
    attention(stream, &inputs, report)?;
    if let Err(failure) = weights(stream, &inputs, report) {
        report.add(checked("4-bit weights".into(), None, Err(failure)));
    }
    report.add(checked("RMSNorm".into(), None, norm(stream, &inputs)));
    Ok(())
}

fn attention(stream: &Stream, [q, k, v, grad]: &[Square; 4], report: &mut Report) -> Result<()> {
    let (sizes, scale) = ([1, 1, SIDE, SIDE], (SIDE as f64).sqrt().recip());
    let scores = table(SIDE, |i, j| (scale * sum(|c| at(&q.1, i, c) * at(&k.1, j, c))[0]).exp());
    let totals: Vec<f64> = scores.chunks(SIDE).map(|row| row.iter().sum()).collect();
    let p = table(SIDE, |i, j| at(&scores, i, j) / totals[i]);
    let wanted = table(SIDE, |i, c| sum(|j| at(&p, i, j) * at(&v.1, j, c)));

    let mut seen = HashSet::new();
    for queries in [SIDE, 1] {
        let first = [1, 1, queries, SIDE];
        let attention = Attention::new(q.0.view(first)?, k.0.view(sizes)?, v.0.view(sizes)?);
        loop {
            let (mut out, mut kernel) = (stream.zeros(queries * SIDE)?, None);
            let ran = internal::run_attention(&attention, stream, out.view_mut(first)?, None, |plans| {
                let is_new = |name| internal::is_built(name) && seen.insert(family(name));
                let index = plans.iter().map(|plan| plan.kernel.name).position(is_new);
                index.inspect(|&index| kernel = Some(plans[index].kernel.name))
            });
            if kernel.is_none() {
                ran?;
                break;
            }
            let result = ran.map_err(Failure::from).and_then(|()| compare(stream, &out, &wanted));
            report.add(checked(format!("attention, {queries}×{SIDE}"), kernel, result));
        }
    }

    let gradients = || {
        let attention = Attention::new(q.0.view(sizes)?, k.0.view(sizes)?, v.0.view(sizes)?);
        let zeros = || stream.zeros(SIDE * SIDE);
        let ([mut out, mut dq, mut dk, mut dv], mut lse) =
            ([zeros()?, zeros()?, zeros()?, zeros()?], stream.zeros(SIDE)?);
        attention.run_with_lse(stream, out.view_mut(sizes)?, lse.view_mut([1, 1, SIDE])?)?;
        let backward = attention.backward(out.view(sizes)?, lse.view([1, 1, SIDE])?, grad.0.view(sizes)?);
        backward.run(stream, dq.view_mut(sizes)?, dk.view_mut(sizes)?, dv.view_mut(sizes)?)?;
        let dp = table(SIDE, |i, j| sum(|c| at(&grad.1, i, c) * at(&v.1, j, c))[0]);
        let means: Vec<_> = (0..SIDE).map(|i| sum(|j| at(&p, i, j) * at(&dp, i, j))[0]).collect();
        let ds = table(SIDE, |i, j| scale * at(&p, i, j) * (at(&dp, i, j) - means[i]));
        compare(stream, &dq, &table(SIDE, |i, c| sum(|j| at(&ds, i, j) * at(&k.1, j, c))))?;
        compare(stream, &dk, &table(SIDE, |j, c| sum(|i| at(&ds, i, j) * at(&q.1, i, c))))?;
        compare(stream, &dv, &table(SIDE, |j, c| sum(|i| at(&p, i, j) * at(&grad.1, i, c))))
    };
    report.add(checked("attention's gradients".into(), None, gradients()));
    Ok(())
}

/// Checks the best plan of each main loop, which a kernel's name has before its tile.
fn weights(stream: &Stream, [x, w, ..]: &[Square; 4], report: &mut Report) -> Result<()> {
    let weights = Weights::quantize(stream, w.0.view([SIDE, SIDE])?, Code::Int4, SIDE)?;
    let (mut values, mut out) = (stream.zeros::<f32>(SIDE * SIDE)?, stream.zeros(SIDE * SIDE)?);
    weights.dequantize(stream, values.view_mut([SIDE, SIDE])?)?;
    let values: Vec<_> = stream.download(&values)?.into_iter().map(f64::from).collect();
    // Sixteen codes span at most −1 to 1.
    if !values.iter().zip(&w.1).all(|(rounded, exact)| (rounded - exact).abs() <= 1.0 / 14.0) {
        return Err(Failure::Wrong("a quantised weight is off by more than half a step".into()));
    }
    let (gemm, mut seen) = (WeightsGemm::new(x.0.view([SIDE, SIDE])?, &weights), HashSet::new());
    let wanted = table(SIDE, |i, j| sum(|c| at(&x.1, i, c) * at(&values, j, c)));
    for plan in internal::weights_plans(&gemm, stream, &out.view_mut([SIDE, SIDE])?)? {
        if seen.insert(plan.kernel().name.rsplit('_').nth(1)) {
            out = stream.zeros(SIDE * SIDE)?;
            let ran = internal::run_weights_plan(&gemm, stream, out.view_mut([SIDE, SIDE])?, &plan);
            let result = ran.map_err(Failure::from).and_then(|()| compare(stream, &out, &wanted));
            report.add(checked("4-bit weights".into(), Some(plan.kernel().name), result));
        }
    }
    Ok(())
}

fn norm(stream: &Stream, [x, w, ..]: &[Square; 4]) -> Result<()> {
    let mut out = stream.zeros(SIDE * SIDE)?;
    ops::rms_norm(stream, x.0.view([SIDE, SIDE])?, w.0.view([SIDE])?, 0.0, out.view_mut([SIDE, SIDE])?)?;
    let normal = |i, j| at(&x.1, i, j) * w.1[j] / (sum(|c| at(&x.1, i, c).powi(2))[0] / SIDE as f64).sqrt();
    compare(stream, &out, &table(SIDE, |i, j| [normal(i, j), normal(i, j).abs()]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nan_and_a_result_that_was_never_written_are_wrong() {
        let stream = ferrogemm::Gpu::emulated().unwrap().stream().unwrap();
        let passes = |got| compare(&stream, &stream.upload(&[got]).unwrap(), &[[1.0, 10.0]]).is_ok();
        assert_eq!([f16::ONE, f16::NAN, f16::ZERO].map(passes), [true, false, false]);
    }
}
