//! One product on the host, and what its result must be.

use super::array::{Array, Positions, split};
use super::mode::Mode;
use super::stored::{Stored, with_type};
use crate::harness::Outcome;
use anyhow::bail;
use ferrogemm::internal::abi::DType;
use ferrogemm::{Activation, Precision, Rung};
use ferrogemm_oracle::{Elements, Product, Reference, Sample};
use std::fmt;

/// The elements along a side that share a scale.
pub const BLOCK: usize = 128;

/// Every argument of a `Gemm`.
#[derive(Clone)]
pub struct Problem {
    pub a: Array,
    pub b: Array,
    pub gate: Option<Array>,
    /// With what it holds before the call.
    pub out: Array,
    pub alpha: f64,
    pub beta: f64,
    pub bias: Option<Array>,
    pub activation: Activation,
    pub residual: Option<Array>,
    pub precision: Precision,
    /// Of `a`, `b` and the gate.
    pub scales: [Option<Array>; 3],
    pub groups: Option<Vec<i32>>,
    /// Whether they cut k, and not the rows.
    pub along_k: bool,
    pub scratch_limit: Option<usize>,
    pub rung: Option<Rung>,
}

impl Problem {
    /// `a·b`, into a packed output that is full of NaN. It has their type, or is f32 if that has 8 bits.
    pub fn new(a: Array, b: Array) -> Self {
        let ((a_batch, m, _), (b_batch, _, n)) = (split(&a.layout), split(&b.layout));
        let sizes = [if a_batch.len() > b_batch.len() { a_batch } else { b_batch }, &[m, n]].concat();
        Self {
            out: Array::output(Mode::from(a.dtype).result(), &sizes[..], |_| f64::NAN),
            a,
            b,
            gate: None,
            alpha: 1.0,
            beta: 0.0,
            bias: None,
            activation: Activation::Identity,
            residual: None,
            precision: Precision::Full,
            scales: [const { None }; 3],
            groups: None,
            along_k: false,
            scratch_limit: None,
            rung: None,
        }
    }

    /// Packed operands of ones.
    pub fn ones(dtype: DType, batch: &[usize], [m, n, k]: [usize; 3]) -> Self {
        let ones = |sizes: [usize; 2]| Array::ones(dtype, &[batch, &sizes].concat()[..]);
        Self::new(ones([m, k]), ones([k, n]))
    }

    /// Gives the output another content before the call.
    pub fn onto(self, beta: f64, before: f64) -> Self {
        Self { out: Array::output(self.out.dtype, self.out.layout, |_| before), beta, ..self }
    }

    /// The sizes of the batch dimensions. Groups count as one.
    fn batch(&self) -> &[usize] {
        split(if self.groups.is_some() && !self.along_k { &self.b.layout } else { &self.out.layout }).0
    }

    /// Each group's size as given, the rows or the k that are left for it, and its size once that is clamped.
    fn clamped_groups(&self) -> impl Iterator<Item = (i64, usize, usize)> {
        let all = if self.along_k { split(&self.a.layout).2 } else { split(&self.out.layout).1 };
        self.groups.iter().flatten().scan(all, |left, &size| {
            let (room, rows) = (*left, (size.max(0) as usize).min(*left));
            *left -= rows;
            Some((size.into(), room, rows))
        })
    }

    /// The sizes of groups that a wait may report, each with the most that it could have been.
    pub fn bad_sizes(&self) -> Vec<(i64, usize)> {
        let bad = self.clamped_groups().filter(|&(size, _, rows)| size != rows as i64 && !self.out.layout.is_empty());
        bad.map(|(size, room, _)| (size, room)).collect()
    }

    /// Every output of the result, as `[flat batch or group, row, column]`.
    pub fn samples(&self) -> Vec<Sample> {
        let (batch, m, n) = split(&self.out.layout);
        let of_group = |(group, (_, left, rows))| Sample {
            batches: vec![group],
            rows: (m - left..m - left + rows).collect(),
            cols: (0..n).collect(),
        };
        match self.groups.as_ref().filter(|_| !self.along_k) {
            Some(_) => self.clamped_groups().enumerate().filter(|(_, (.., rows))| *rows > 0).map(of_group).collect(),
            None => vec![Sample::all([batch.iter().product(), m, n])],
        }
    }

    /// The scale of each element of the `which`th operand.
    fn scale_reader(&self, which: usize) -> Option<impl Fn([usize; 3]) -> f64> {
        let (scales, operand) = (self.scales[which].as_ref()?, if which == 0 { &self.a } else { &self.b });
        let ((_, rows, cols), (_, all_rows, all_cols)) = (split(&scales.layout), split(&operand.layout));
        let [down, across] = [(rows, all_rows), (cols, all_cols)].map(|(own, all)| if own == all { 1 } else { BLOCK });
        let read = scales.reader(self.batch());
        Some(move |[batch, row, col]: [usize; 3]| read([batch, row / down, col / across]))
    }

    /// The result in f64, for each of the samples.
    pub fn references(&self) -> Vec<Reference> {
        fn erase(reader: &Option<impl Fn([usize; 3]) -> f64>) -> Option<Elements<'_>> {
            reader.as_ref().map(|reader| reader as Elements)
        }
        let (batch, mode) = (self.batch(), Mode { dtype: self.a.dtype, precision: self.precision });
        let [a, b, before] = [&self.a, &self.b, &self.out].map(|array| array.reader(batch));
        let k = split(&self.a.layout).2;
        let ks: Vec<_> = self.clamped_groups().filter(|_| self.along_k).map(|(_, left, own)| (k - left, own)).collect();
        let counts =
            |group: usize, at: usize| ks.get(group).is_none_or(|&(first, own)| (first..first + own).contains(&at));
        let a = |index: [usize; 3]| if counts(index[0], index[2]) { a(index) } else { 0.0 };
        let b = |index: [usize; 3]| if counts(index[0], index[1]) { b(index) } else { 0.0 };
        let [gate, bias, residual] =
            [&self.gate, &self.bias, &self.residual].map(|array| array.as_ref().map(|array| array.reader(batch)));
        let scales = [0, 1, 2].map(|which| self.scale_reader(which));
        let product = Product {
            gate: erase(&gate),
            scales: scales.each_ref().map(erase),
            arithmetic: mode.arithmetic(self.out.dtype),
            alpha: self.alpha,
            beta: self.beta,
            before: &before,
            bias: erase(&bias),
            activation: ferrogemm_oracle::Activation::like(self.activation),
            residual: erase(&residual),
            half_sums: self.rung == Some(Rung::Half2),
            ..Product::new(k, &a, &b)
        };
        let reference = if mode.dtype == DType::F64 { Product::reference::<f64> } else { Product::reference::<f32> };
        self.samples().into_iter().map(|sample| reference(&product, sample)).collect()
    }

    /// Where each element of the result lies in the output's buffer.
    pub fn positions(&self) -> Positions {
        Positions::new(&self.out.layout, self.batch())
    }

    /// Compares the output's buffer with the references.
    pub fn verify(&self, references: &[Reference], memory: &[f64]) -> Outcome {
        let (positions, dtype) =
            (self.positions(), if self.out.dtype == DType::I32 { DType::F64 } else { self.out.dtype });
        references.iter().try_for_each(|reference| {
            Ok(with_type!(dtype, float O => reference.check(|index| O::narrow(memory[positions.of(index)])))?)
        })
    }

    /// Fails if anything in the output's buffer has changed but the result.
    pub fn check_guards(&self, memory: &[f64]) -> Outcome {
        let (mut outside, positions) = (vec![true; memory.len()], self.positions());
        for sample in self.samples() {
            sample.indices().for_each(|index| outside[positions.of(index)] = false);
        }
        let changed = |&position: &usize| outside[position] && !same(memory[position], self.out.memory[position]);
        match (0..memory.len()).find(changed) {
            Some(position) => bail!("{:?} was written at {position}, outside the result", memory[position]),
            None => Ok(()),
        }
    }
}

/// Equal, or both NaN.
pub fn same(one: f64, other: f64) -> bool {
    one == other || one.is_nan() && other.is_nan()
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { a, b, out, alpha, beta, activation, precision, .. } = self;
        write!(f, "a: {a}; b: {b}; out: {out}; alpha {alpha}, beta {beta}, {activation:?}, {precision:?}")?;
        let names = ["gate", "bias", "residual", "scale_a", "scale_b", "scale_gate"];
        for (name, array) in
            names.into_iter().zip([&self.gate, &self.bias, &self.residual].into_iter().chain(&self.scales))
        {
            array.iter().try_for_each(|array| write!(f, "; {name}: {array}"))?;
        }
        if let Some(sizes) = &self.groups {
            write!(f, "; {} groups from {:?}", sizes.len(), &sizes[..sizes.len().min(16)])?;
        }
        self.rung.iter().try_for_each(|rung| write!(f, "; rung {rung}"))?;
        self.scratch_limit.iter().try_for_each(|bytes| write!(f, "; scratch limit {bytes}"))
    }
}
