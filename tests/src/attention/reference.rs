//! Attention in f64, with a bound on what rounding may do to each result.
//!
//! With ε the spacing of f32 at 1, as tensor cores truncate, u the unit roundoff of the type, and n keys:
//!
//! - A score is a sum of d products, and its exponential is formed from a maximum that moves at most once in 16 keys.
//!   So its weight p is off by the factor 1 ± η, with ln(1 + η) = ε·((d + 4)·|scale|·Σ|q·k| + 4·|s| + 4·|max| + n/4 +
//!   16). The weights are normalised after that, so the output o moves by at most Σp·η·|v − o| / (1 − Σp·η).
//! - Weights are rounded to the type, and their products and their sum are added in f32: (u + 2·(n + 8)·ε)·Σp·|v|. A
//!   weight that underflows adds the least spacing of the type for each |v|.
//! - A soft-capped score is further off by 2⁻¹¹ of itself in 16 bits, which is the hardware's tanh, and by 8·ε in f32.
//! - A sink is a key whose value is zero, and so is the value of a weight that dropout takes. A sink's share comes from
//!   the keys' log-sum-exp, so it has that error too.
//! - The result is rounded once.

use super::recipe::{Problem, Recipe, Sequence};
use super::tensor::{Tensor, indices};
use crate::harness::{Case, Outcome, cases};
use anyhow::ensure;
use ferrogemm::Gpu;
use ferrogemm::internal::abi::DType;
use ferrogemm::internal::abi::attention::dropout::{Dropout, Salts};

pub const EPSILON: f64 = f32::EPSILON as f64;

pub fn cases() -> Vec<Case> {
    cases![refuses_nan_and_a_dropped_key]
}

/// A value, and how far from it a result may be.
#[derive(Clone, Copy, Debug)]
pub struct Target(pub f64, pub f64);

impl Target {
    pub fn accepts(self, got: f64) -> bool {
        got == self.0 || got.is_finite() && (got - self.0).abs() <= self.1 && self.1.is_finite()
    }
}

/// A type's unit roundoff, and the most that it loses to underflow.
pub fn precision(dtype: DType) -> (f64, f64) {
    match dtype {
        DType::F16 => (0.5f64.powi(11), 0.5f64.powi(24)),
        DType::BF16 => (0.5f64.powi(8), f32::MIN_POSITIVE.into()),
        _ => (EPSILON / 2.0, f32::MIN_POSITIVE.into()),
    }
}

/// What some rows of the output, and their log-sum-exps, should be.
pub struct Reference(Vec<([usize; 3], Vec<Target>, Target)>);

/// The rows of K and V of one head's keys. One on a bad page is zeros.
fn keys_of(problem: &Problem, sequence: &Sequence, kv_head: usize) -> Vec<[Vec<f64>; 2]> {
    let rows = |key| match problem.place(sequence, kv_head, key) {
        Some(place) => [problem.k.row(place), problem.v.row(place)],
        None => [vec![0.0; problem.recipe.head_size], vec![0.0; problem.recipe.value_size]],
    };
    (0..sequence.keys).map(rows).collect()
}

/// What dropout makes of a key's weight, and the key's row of V.
type Value<'a> = (f64, &'a Vec<f64>);

/// What dropout multiplies the weight of each key by.
pub fn gains(recipe: &Recipe, sequence: &Sequence, head: usize, query: usize) -> impl Fn(usize) -> f64 {
    let (probability, seed) = recipe.dropout.unwrap_or_default();
    let (dropout, salts) = (Dropout::new(probability, 0), Salts::new(seed as u64, sequence.index as u32));
    let query = salts.of_query((head * sequence.queries + query) as u32);
    move |key| {
        if probability < 1.0 && dropout.keeps(query, salts.of_key(key as u32)) {
            1.0 / (1.0 - probability)
        } else {
            0.0
        }
    }
}

fn targets(
    problem: &Problem,
    sequence: &Sequence,
    [head, query]: [usize; 2],
    keys: &[[Vec<f64>; 2]],
) -> (Vec<Target>, Target) {
    let Recipe { dtype, head_size, value_size, scale, causal, window: [before, after], .. } = problem.recipe;
    let scale = scale.unwrap_or((head_size.max(1) as f64).powf(-0.5));
    let (q, gain) = (
        problem.q.row([sequence.batch, head, sequence.first_query + query]),
        gains(&problem.recipe, sequence, head, query),
    );
    let position = (query + keys.len()) as i128 - sequence.queries as i128;
    let window = position - before as i128..=position + if causal { 0 } else { after as i128 };

    let mut seen = Vec::new();
    for (key, [k, v]) in keys.iter().enumerate().filter(|(key, _)| window.contains(&(*key as i128))) {
        let element = |of: &Option<Tensor>, or| of.as_ref().map_or(or, |of| of.get([sequence.batch, head, query, key]));
        let (mut product, mut mass, bias) = (0.0, 0.0, element(&problem.bias, 0.0));
        if element(&problem.mask, 1.0) == 1.0 && bias != f64::NEG_INFINITY {
            for i in 0..head_size {
                (product, mass) = (product + q[i] * k[i], mass + (q[i] * k[i]).abs());
            }
            let (mut score, mut summing) = (scale * product, (head_size + 4) as f64 * scale.abs() * mass);
            if let Some(cap) = problem.recipe.softcap {
                score = cap * (score / cap).tanh();
                summing += score.abs() * if dtype == DType::F32 { 8.0 } else { 0.5f64.powi(11) / EPSILON };
            }
            seen.push((score + bias, summing, (gain(key), v)));
        }
    }
    let nothing = vec![0.0; value_size];
    if let Some(sink) = problem.sinks.as_ref().map(|sinks| sinks.get([0, 0, 0, head])).filter(|sink| sink.is_finite()) {
        let greatest = seen.iter().map(|key| key.0.abs()).fold(0.0, f64::max);
        seen.push((sink, 4.0 * (greatest + (keys.len() as f64).ln_1p()), (0.0, &nothing)));
    }
    if seen.is_empty() {
        return (vec![Target(0.0, 0.0); value_size], Target(f64::NEG_INFINITY, 0.0));
    }

    let (n, max) = (seen.len() as f64, seen.iter().map(|key| key.0).fold(f64::NEG_INFINITY, f64::max));
    let sum: f64 = seen.iter().map(|key| (key.0 - max).exp()).sum();
    let weigh = |(score, summing, v): (f64, f64, _)| {
        let weight = (score - max).exp() / sum;
        let slip = EPSILON * (summing + 4.0 * (score.abs() + max.abs()) + keys.len() as f64 / 4.0 + 16.0);
        (weight, if weight == 0.0 { 0.0 } else { weight * slip.exp_m1() }, v)
    };
    let weights: Vec<(f64, f64, Value)> = seen.into_iter().map(weigh).collect();
    let kept = (1.0 - weights.iter().map(|weight| weight.1).sum::<f64>()).max(0.0);
    let (roundoff, least) = precision(dtype);
    let adding = 2.0 * (n + 8.0) * EPSILON;
    let column = |i: usize| {
        let (mut want, mut error) = (0.0, 0.0);
        for (weight, _, (gain, v)) in &weights {
            want += weight * gain * v[i];
        }
        for (weight, slip, (gain, v)) in &weights {
            let v = gain * v[i];
            error += (slip * (v - want).abs() + ((roundoff + adding) * (weight + slip) + least) * v.abs()) / kept;
        }
        Target(want, error + roundoff * (want.abs() + error) + least)
    };
    let lse = Target(max + sum.ln(), adding - kept.ln() + 4.0 * EPSILON * (max.abs() + sum.ln()));
    ((0..value_size).map(column).collect(), lse)
}

impl Reference {
    pub fn new(problem: &Problem) -> Self {
        Self::of_every(1, problem)
    }

    /// For the last row, and one in each `spacing` before it.
    pub fn of_every(spacing: usize, problem: &Problem) -> Self {
        let (recipe, mut rows) = (&problem.recipe, Vec::new());
        let mut left = problem.lse.layout.len();
        let sequences = recipe.sequences();
        for [.., index, kv_head] in indices(&[sequences.len(), recipe.kv_heads]) {
            let sequence = &sequences[index];
            let keys = std::cell::LazyCell::new(|| keys_of(problem, sequence, kv_head));
            for [.., member, query] in indices(&[recipe.group, sequence.queries]) {
                left -= 1;
                if left.is_multiple_of(spacing) {
                    let head = kv_head * recipe.group + member;
                    let (out, lse) = targets(problem, sequence, [head, query], &keys);
                    rows.push(([sequence.batch, head, sequence.first_query + query], out, lse));
                }
            }
        }
        Self(rows)
    }

    /// Rows that it lacks must at least have been written.
    pub fn check(&self, out: &Tensor, lse: &Tensor) -> Outcome {
        for (row, targets, lse_target) in &self.0 {
            for (column, (got, target)) in out.row(*row).into_iter().zip(targets).enumerate() {
                ensure!(target.accepts(got), "column {column} of row {row:?} is {got}, and misses {target:?}");
            }
            let got = lse.get([0, row[0], row[1], row[2]]);
            ensure!(lse_target.accepts(got), "the log-sum-exp of row {row:?} is {got}, and misses {lse_target:?}");
        }
        ensure!(!out.memory.iter().chain(&lse.memory).any(|value| value.is_nan()), "some other row holds NaN");
        Ok(())
    }

    /// Its own values, rounded as the outputs are.
    fn rounded(&self, problem: &Problem) -> (Tensor, Tensor) {
        let (mut out, mut lse) = (problem.out.clone(), problem.lse.clone());
        for &([a, b, c], ref targets, lse_target) in &self.0 {
            targets.iter().enumerate().for_each(|(d, target)| out.set([a, b, c, d], target.0));
            lse.set([0, a, b, c], lse_target.0);
        }
        (out, lse)
    }
}

fn refuses_nan_and_a_dropped_key(_: &Gpu) -> Outcome {
    let recipe = Recipe::new(DType::BF16, 8, 300, 32);
    let (problem, shorter) = (recipe.random(), Recipe { lengths: Some(vec![299]), ..recipe.clone() }.random());
    let reference = Reference::new(&problem);
    let ((out, lse), (short_out, short_lse)) =
        (reference.rounded(&problem), Reference::new(&shorter).rounded(&shorter));
    reference.check(&out, &lse)?;
    assert!(reference.check(&short_out, &lse).is_err() && reference.check(&out, &short_lse).is_err());
    for wrong in [f64::NAN, f64::INFINITY] {
        let mut spoilt = out.clone();
        spoilt.set([0, 0, 7, 31], wrong);
        assert!(reference.check(&spoilt, &lse).is_err());
    }
    Ok(())
}
