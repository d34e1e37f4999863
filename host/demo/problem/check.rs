//! Compares a sample of a problem's output with an f64 reference.

use super::Problem;
use crate::{
    case::{Matrices, Order},
    failure::{Failure, Result},
    number::{Input, Number, Output, Precision},
    pool::Data,
};
use ferrogemm::{Layout, Stream};
use ferrogemm_oracle::{Activation, Elements, Product, Reference, Sample};

/// A check reads back about this many whole rows of the output, and compares this many elements of each.
/// In a column-major output, columns take the place of rows.
const CHECKED_ROWS: usize = 8;
const CHECKED_IN_ROW: usize = 24;
/// Fewer are compared where the reference would read more operand values than this.
const MOST_REFERENCE_READS: usize = 1 << 19;
/// Of a grouped product, so many groups are checked.
const CHECKED_GROUPS: usize = 6;
/// An error is measured where so many rows and columns cross, which gives it to about one percent.
const MEASURED_ROWS: usize = 64;

impl<T: Input> Problem<'_, T> {
    /// Fails with [`Failure::Wrong`] unless `run`, which queues call 0, writes the right result.
    pub fn check(&self, stream: &Stream, run: impl FnOnce() -> Result<()>) -> Result<()> {
        let output = self.sampled_output(stream, run)?;
        let mut got = output.into_iter().map(<T::Out as Output>::Checked::from);
        let mut next = |_| got.next().unwrap_or(T::Out::UNWRITTEN.into());
        let checked = self.references().iter().try_for_each(|reference| reference.check(&mut next));
        checked.map_err(|mismatch| Failure::Wrong(format!("wrong result: {mismatch}")))
    }

    /// This is no test of a peer's rounding: it only shows that it was asked for the same product.
    pub(super) fn check_roughly(&self, stream: &Stream, name: &str, run: impl FnOnce() -> Result<()>) -> Result<()> {
        let pairs = self.beside_reference(stream, run)?;
        let typical = (pairs.iter().map(|(_, want)| want * want).sum::<f64>() / pairs.len() as f64).sqrt();
        let allowance = 0.05 * (self.case.k as f64).sqrt().max(typical).max(4.0);
        match pairs.iter().all(|(got, want)| (got - want).abs() <= allowance) {
            true => Ok(()),
            false => Err(Failure::Wrong(format!("{name} gives another result"))),
        }
    }

    /// The relative error of what `run` writes: in the Frobenius norm, or beside an identity, that of the worst element.
    pub fn error(&self, stream: &Stream, run: impl FnOnce() -> Result<()>) -> Result<f64> {
        let pairs = self.beside_reference(stream, run)?;
        let norm = |of: fn(&(f64, f64)) -> f64| pairs.iter().map(|pair| of(pair).powi(2)).sum::<f64>().sqrt();
        Ok(match self.case.data {
            // Every value is finite by now, so `max` has no NaN to lose.
            Data::Identity { .. } => pairs.iter().map(|(got, want)| (got / want - 1.0).abs()).fold(0.0, f64::max),
            _ => norm(|(got, want)| got - want) / norm(|(_, want)| *want),
        })
    }

    fn beside_reference(&self, stream: &Stream, run: impl FnOnce() -> Result<()>) -> Result<Vec<(f64, f64)>> {
        let got = self.sampled_output(stream, run)?.into_iter().map(Number::widen);
        Ok(got.zip(self.references().iter().flat_map(Reference::values)).collect())
    }

    /// What `run` writes at each reference's sample. The rows that hold them are marked first, and must come back
    /// with no mark left. If the product is added to them, they get known values instead.
    fn sampled_output(&self, stream: &Stream, run: impl FnOnce() -> Result<()>) -> Result<Vec<T::Out>> {
        let (out, samples) = (self.case.out(), || self.references().iter().map(Reference::sample));
        let length = out.leading();
        let offsets = || samples().flat_map(Sample::indices).map(|index| out.offset(index));
        let mut starts: Vec<_> = offsets().map(|offset| offset / length * length).collect();
        starts.sort_unstable();
        starts.dedup();
        let row_at = |start: usize| Layout::packed([length]).offset(start);

        let before = |offset| match self.case.accumulates {
            true => T::Out::from_sample(self.pool.value(offset)),
            false => T::Out::UNWRITTEN,
        };
        let mut rows: Vec<Vec<_>> = starts.iter().map(|&start| (start..start + length).map(before).collect()).collect();
        for (&start, values) in starts.iter().zip(&rows) {
            stream.write(values, self.pool.output.borrow_mut().view_mut(row_at(start))?)?;
        }
        run()?;
        for (&start, values) in starts.iter().zip(&mut rows) {
            stream.read(self.pool.output.borrow().view(row_at(start))?, values)?;
            if let Some(at) = values.iter().position(|value| !value.could_be_right()) {
                let ([batch, row, column], got) = (out.index_of(start + at), values[at].widen());
                let place = format!("batch {batch}, row {row}, column {column}");
                return Err(Failure::Wrong(format!("wrong result: {place} is {got}, or was never written")));
            }
        }
        let value = |offset: usize| rows[starts.partition_point(|&start| start <= offset) - 1][offset % length];
        Ok(offsets().map(value).collect())
    }

    /// The corners, and places along the edges and within: of the output, or of each of several groups.
    fn samples(&self) -> Vec<Sample> {
        let case = &self.case;
        if case.is_grouped() {
            let groups: Vec<_> = case.filled_groups().collect();
            let within = |chosen: usize| {
                let (group, rows) = &groups[chosen];
                let sample = Sample::spread([1, rows.len(), case.n], [1, 3, CHECKED_ROWS]);
                let rows = sample.rows.iter().map(|row| rows.start + row).collect();
                Sample { batches: vec![*group], rows, ..sample }
            };
            return Sample::spread([groups.len(), 0, 0], [CHECKED_GROUPS; 3]).batches.into_iter().map(within).collect();
        }
        let batches = case.batch.min(3);
        let affordable = MOST_REFERENCE_READS / (2 * batches * case.k.max(1));
        let [whole, within] = match case.precision {
            Precision::Split => [MEASURED_ROWS / batches; 2],
            _ => [CHECKED_ROWS / batches, CHECKED_IN_ROW].map(|most| most.min(affordable).max(3)),
        };
        let [rows, columns] = if case.order == Order::RowMajor { [whole, within] } else { [within, whole] };
        vec![Sample::spread([case.batch, case.m, case.n], [batches, rows, columns])]
    }

    /// The right values after call 0.
    fn references(&self) -> &[Reference] {
        self.references.get_or_init(|| {
            let (case, placement) = (&self.case, self.placement);
            let elements = |of: Matrices, start: usize| move |index| self.pool.value(start + of.offset(index));
            let (a, b) = (elements(case.a(), 0), elements(case.b(), placement.b));
            let scales = self.scales.as_ref().map(|pair| pair.each_ref().map(|scales| |index| scales.of(index)));
            let scale = |side: usize| scales.as_ref().map(|pair| &pair[side] as Elements);
            let gate = elements(case.b(), placement.b + placement.b_stride / 2);
            let residual = elements(case.out(), placement.residual);
            let before = elements(case.out(), 0);
            let bias = |[_, _, column]: [usize; 3]| self.pool.value(placement.bias + column);
            let product = Product {
                beta: u8::from(case.accumulates).into(),
                before: &before,
                gate: case.gate.then_some(&gate as Elements),
                bias: case.bias.then_some(&bias as Elements),
                residual: case.residual.then_some(&residual as Elements),
                scales: [scale(0), scale(1), None],
                arithmetic: case.precision.arithmetic(case.dtype),
                activation: Activation::like(case.activation),
                random_signs: case.data != Data::Positive,
                half_sums: self.half_sums,
                ..Product::new(case.k, &a, &b)
            };
            self.samples().into_iter().map(|sample| product.reference::<T::Sum>(sample)).collect()
        })
    }
}
