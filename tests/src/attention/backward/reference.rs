//! The gradients in f64, with a bound on what rounding may do to each.
//!
//! They follow from the output and the log-sum-exp as rounded, which are the kernels' inputs. With ε the spacing of f32
//! at 1, u the unit roundoff of the type, and d a head size:
//!
//! - A weight is off by the factor 1 ± η, with ln(1 + η) = ε·((d + 4)·|scale|·Σ|q·k| + 4·|s| + 4·|LSE| + 16).
//! - dP and D are sums of d products, each off by ε·(d + 4) times the sum of their magnitudes.
//! - P and dS are rounded to the type, and n of their products are added in f32: (u + 2·(n + 8)·ε) of each term. One
//!   that underflows adds the least spacing of the type.
//! - The result is rounded once.

use crate::attention::recipe::{Problem, Recipe, Sequence, random};
use crate::attention::reference::{EPSILON, Target, gains, precision};
use crate::attention::tensor::{Index, Tensor, indices};
use crate::harness::{Case, Outcome, cases};
use crate::ops::array::Placement;
use anyhow::ensure;
use ferrogemm::internal::abi::DType;
use ferrogemm::{Gpu, Layout};

pub fn cases() -> Vec<Case> {
    cases![agrees_with_finite_differences, refuses_nan_and_a_dropped_key]
}

pub const NAMES: [&str; 5] = ["dQ", "dK", "dV", "the bias's gradient", "the sinks' gradient"];

/// What a backward pass is given beside its problem, and what it should make of that.
pub struct Reference {
    pub out: Tensor,
    pub lse: Tensor,
    pub grad_out: Tensor,
    pub grad_lse: Option<Tensor>,
    /// In the order of [`NAMES`].
    pub gradients: [Option<Gradient>; 5],
}

/// One output: blank, and the sums that belong in it.
pub struct Gradient {
    pub blank: Tensor,
    sums: Vec<Sum>,
}

#[derive(Clone, Copy, Default)]
struct Sum {
    want: f64,
    /// What the terms may be off by, the sum of their magnitudes, and their number.
    error: f64,
    mass: f64,
    count: f64,
}

impl Gradient {
    fn new(like: &Tensor, placement: &Option<Placement>) -> Self {
        let sizes = like.layout.sizes();
        let layout = placement.as_ref().map_or(Layout::packed(sizes), |placement| placement.output(sizes));
        Self { blank: Tensor::output(like.dtype, layout), sums: vec![Sum::default(); layout.len()] }
    }

    /// The place in `sums` of an index, which may be along an axis that broadcasts.
    fn place(&self, index: Index) -> usize {
        let sizes = self.blank.layout.sizes();
        sizes.iter().zip(&index[4 - sizes.len()..]).fold(0, |place, (&size, &index)| place * size + index.min(size - 1))
    }

    /// Adds `term` times each of the `factors`, to the elements from `first` on.
    fn add(&mut self, first: Index, Target(term, error): Target, factors: &[f64]) {
        let first = if factors.is_empty() { 0 } else { self.place(first) };
        for (sum, factor) in self.sums[first..].iter_mut().zip(factors) {
            sum.want += term * factor;
            sum.error += error * factor.abs();
            sum.mass += (term.abs() + error) * factor.abs();
            sum.count += 1.0;
        }
    }

    fn targets(&self) -> impl Iterator<Item = (Index, Target)> {
        let (roundoff, least) = precision(self.blank.dtype);
        indices(self.blank.layout.sizes()).zip(&self.sums).map(move |(index, sum)| {
            let error = sum.error + 2.0 * (sum.count + 8.0) * EPSILON * sum.mass;
            (index, Target(sum.want, error + roundoff * (sum.want.abs() + error) + least * sum.count.min(1.0)))
        })
    }

    pub fn check(&self, got: &Tensor) -> Outcome {
        self.targets().try_for_each(|(index, target)| {
            ensure!(target.accepts(got.get(index)), "element {index:?} is {}, and misses {target:?}", got.get(index));
            Ok(())
        })
    }
}

/// A key that a query sees.
struct Seen {
    key: usize,
    score: Target,
    /// The derivative of the cap.
    slope: Target,
    gain: f64,
}

/// The sum of products, and what f32 may lose of it.
fn dot(one: &[f64], other: &[f64]) -> Target {
    let (mut sum, mut mass) = (0.0, 0.0);
    for i in 0..one.len() {
        (sum, mass) = (sum + one[i] * other[i], mass + (one[i] * other[i]).abs());
    }
    Target(sum, EPSILON * (one.len() + 4) as f64 * mass)
}

/// One query, with its head's keys and values.
struct Row<'a> {
    problem: &'a Problem,
    sequence: &'a Sequence,
    head: usize,
    query: usize,
    keys: &'a [[Vec<f64>; 2]],
}

impl Row<'_> {
    fn place(&self) -> [usize; 3] {
        [self.sequence.batch, self.head, self.sequence.first_query + self.query]
    }

    fn scale(&self) -> f64 {
        self.problem.recipe.scale.unwrap_or((self.problem.recipe.head_size.max(1) as f64).powf(-0.5))
    }

    fn sink(&self) -> f64 {
        self.problem.sinks.as_ref().map_or(f64::NEG_INFINITY, |sinks| sinks.get([0, 0, 0, self.head]))
    }

    fn seen(&self) -> Vec<Seen> {
        let Self { problem, sequence, head, query, keys } = *self;
        let (recipe, q, gain) =
            (&problem.recipe, problem.q.row(self.place()), gains(&problem.recipe, sequence, head, query));
        let position = (query + keys.len()) as i128 - sequence.queries as i128;
        let window =
            position - recipe.window[0] as i128..=position + if recipe.causal { 0 } else { recipe.window[1] as i128 };
        let see = |key: usize| {
            let element =
                |of: &Option<Tensor>, or| of.as_ref().map_or(or, |of| of.get([sequence.batch, head, query, key]));
            let (bias, Target(product, error)) = (element(&problem.bias, 0.0), dot(&q, &keys[key][0]));
            let (mut score, mut slope) = (Target(self.scale() * product, self.scale().abs() * error), Target(1.0, 0.0));
            if let Some(cap) = recipe.softcap {
                let tanh = (score.0 / cap).tanh();
                let error = score.1 / cap
                    + tanh.abs() * if recipe.dtype == DType::F32 { 8.0 * EPSILON } else { 0.5f64.powi(11) };
                (score, slope) = (Target(cap * tanh, cap * error), Target(1.0 - tanh * tanh, 2.0 * error + EPSILON));
            }
            let score = Target(score.0 + bias, score.1 + 4.0 * EPSILON * (score.0.abs() + bias.abs()));
            (element(&problem.mask, 1.0) == 1.0 && bias != f64::NEG_INFINITY).then(|| Seen {
                key,
                score,
                slope,
                gain: gain(key),
            })
        };
        (0..keys.len()).filter(|&key| window.contains(&(key as i128))).filter_map(see).collect()
    }
}

impl Reference {
    pub fn new(problem: &Problem) -> Self {
        let (recipe, placements) = (&problem.recipe, &problem.recipe.placements);
        let like = |of: &Tensor, which: usize, seed: usize| {
            let sizes = of.layout.sizes();
            let layout = placements[which].as_ref().map_or(Layout::packed(sizes), |placement| placement.input(sizes));
            Tensor::new(of.dtype, layout, random(seed))
        };
        let arrays =
            [Some(&problem.q), Some(&problem.k), Some(&problem.v), problem.bias.as_ref(), problem.sinks.as_ref()];
        let mut reference = Self {
            out: Tensor::blank(recipe.dtype, problem.out.layout),
            lse: Tensor::blank(DType::F32, problem.lse.layout),
            grad_out: like(&problem.out, 3, 11),
            grad_lse: (recipe.queries % 2 == 1).then(|| like(&problem.lse, 4, 12)),
            gradients: std::array::from_fn(|i| {
                arrays[i].map(|array| Gradient::new(array, &placements[[0, 1, 2, 4, 4][i]]))
            }),
        };
        for sequence in &recipe.sequences() {
            for kv_head in 0..recipe.kv_heads {
                let rows = |key| {
                    [&problem.k, &problem.v].map(|of| of.row([sequence.batch, kv_head, sequence.first_key + key]))
                };
                let keys: &Vec<_> = &(0..sequence.keys).map(rows).collect();
                for [.., member, query] in indices(&[recipe.group, sequence.queries]) {
                    let row = Row { problem, sequence, head: kv_head * recipe.group + member, query, keys };
                    let seen = row.seen();
                    reference.forward(&row, &seen);
                    reference.backward(&row, &seen);
                }
            }
        }
        reference
    }

    fn forward(&mut self, row: &Row, seen: &[Seen]) {
        let scores = || seen.iter().map(|seen| seen.score.0).chain([row.sink()]);
        let (max, [a, b, c]) = (scores().fold(f64::MIN, f64::max), row.place());
        let lse = max + scores().map(|score| (score - max).exp()).sum::<f64>().ln();
        let mut out = vec![0.0; row.problem.recipe.value_size];
        for seen in seen {
            let weight = (seen.score.0 - lse).exp() * seen.gain;
            out.iter_mut().zip(&row.keys[seen.key][1]).for_each(|(sum, value)| *sum += weight * value);
        }
        out.into_iter().enumerate().for_each(|(column, value)| self.out.set([a, b, c, column], value));
        self.lse.set([0, a, b, c], lse);
    }

    fn backward(&mut self, row: &Row, seen: &[Seen]) {
        let (place @ [batch, head, token], recipe) = (row.place(), &row.problem.recipe);
        let (q, grad_out, lse) =
            (row.problem.q.row(place), self.grad_out.row(place), self.lse.get([0, batch, head, token]));
        let grad_lse = self.grad_lse.as_ref().map_or(0.0, |grad_lse| grad_lse.get([0, batch, head, token]));
        let Target(sum, error) = dot(&grad_out, &self.out.row(place));
        let delta = Target(sum - grad_lse, error + EPSILON * grad_lse.abs());

        let (roundoff, least) = precision(recipe.dtype);
        let rounded = |Target(value, error): Target| Target(value, error + roundoff * (value.abs() + error) + least);
        let times = |Target(a, da): Target, Target(b, db): Target| {
            Target(a * b, da * b.abs() + (a.abs() + da) * db + EPSILON * (a * b).abs())
        };
        let weigh = |Target(score, error): Target| {
            let weight = (score - lse).exp();
            Target(
                weight,
                weight * (error + EPSILON * (4.0 * lse.abs() + 16.0)).exp_m1() + f64::from(f32::MIN_POSITIVE),
            )
        };
        let [Some(dq), Some(dk), Some(dv), bias, sinks] = &mut self.gradients else { unreachable!("all have these") };
        for seen in seen {
            let (weight, gain, [k, v]) =
                (weigh(seen.score), Target(seen.gain, EPSILON * seen.gain), &row.keys[seen.key]);
            let Target(kept, error) = times(dot(&grad_out, v), gain);
            let of_score = times(weight, Target(kept - delta.0, error + delta.1));
            let of_product = times(rounded(times(of_score, seen.slope)), Target(row.scale(), 0.0));
            let key = [batch, head / recipe.group, row.sequence.first_key + seen.key, 0];
            dq.add([batch, head, token, 0], of_product, k);
            dk.add(key, of_product, &q);
            dv.add(key, rounded(times(weight, gain)), &grad_out);
            bias.iter_mut().for_each(|bias| bias.add([batch, head, row.query, seen.key], of_score, &[1.0]));
        }
        if let Some(sinks) = sinks.as_mut().filter(|_| row.sink().is_finite()) {
            let weight = weigh(Target(row.sink(), 4.0 * EPSILON * row.sink().abs()));
            sinks.add([0, 0, 0, head], times(weight, delta), &[-1.0]);
        }
    }

    /// The loss whose gradients these are.
    fn loss(&self) -> f64 {
        let sum = |values: &Tensor, factors: &Tensor| {
            indices(values.layout.sizes()).map(|index| values.get(index) * factors.get(index)).sum::<f64>()
        };
        sum(&self.out, &self.grad_out) + self.grad_lse.as_ref().map_or(0.0, |grad_lse| sum(&self.lse, grad_lse))
    }
}

fn agrees_with_finite_differences(_: &Gpu) -> Outcome {
    const STEP: f64 = 1.0 / 256.0;
    let problem = Recipe {
        batch: 2,
        group: 2,
        causal: true,
        softcap: Some(2.0),
        dropout: Some((0.3, 5)),
        bias: Some(([false, true, true, true], DType::F64)),
        sinks: Some(DType::F64),
        ..Recipe::new(DType::F64, 3, 4, 3)
    }
    .random();
    for (which, gradient) in Reference::new(&problem).gradients.iter().flatten().enumerate() {
        for (index, Target(want, _)) in gradient.targets() {
            let loss = |step: f64| {
                let mut moved = problem.clone();
                let arrays = [&mut moved.q, &mut moved.k, &mut moved.v].into_iter();
                let array = arrays.chain(&mut moved.bias).chain(&mut moved.sinks).nth(which).expect("it has all five");
                array.set(index, array.get(index) + step);
                Reference::new(&moved).loss()
            };
            let slope = (loss(STEP) - loss(-STEP)) / (2.0 * STEP);
            ensure!((slope - want).abs() < 1e-3, "element {index:?} of {} is {want}, not {slope}", NAMES[which]);
        }
    }
    Ok(())
}

fn refuses_nan_and_a_dropped_key(_: &Gpu) -> Outcome {
    let recipe = Recipe::new(DType::BF16, 8, 300, 32);
    let (whole, shorter) =
        (Reference::new(&recipe.random()), Reference::new(&Recipe { lengths: Some(vec![299]), ..recipe }.random()));
    let rounded = |gradient: &Gradient| {
        let mut tensor = gradient.blank.clone();
        gradient.targets().for_each(|(index, target)| tensor.set(index, target.0));
        tensor
    };
    for (whole, shorter) in whole.gradients.iter().flatten().zip(shorter.gradients.iter().flatten()) {
        let mut right = rounded(whole);
        whole.check(&right)?;
        right.set([0, 0, 7, 31], f64::NAN);
        assert!(whole.check(&right).is_err() && whole.check(&rounded(shorter)).is_err());
    }
    Ok(())
}
