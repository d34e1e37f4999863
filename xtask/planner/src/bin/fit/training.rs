//! Trains the ranker on the shortlists' timings, by stochastic gradient descent with Adam.
//!
//! The loss has two parts. One is how far each corrected time is from the measured one, beyond the error that a workload's
//! plans share. The other is the regret of a choice that is made at random, with the plans that seem faster more likely.

use crate::race::Race;
use ferrogemm::internal::{Costs, FEATURES, Ranker, WIDTHS};

pub const EPOCHS: usize = 60;
/// The workloads in a step.
const BATCH: usize = 16;
/// It falls to 0 along a line.
const FIRST_RATE: f32 = 4e-3;
const WEIGHT_DECAY: f32 = 0.5;
/// Errors above this count in proportion, and not by their square.
const OUTLIER: f32 = 0.03;
/// A plan that seems this much slower than another, as a logarithm, is e times less likely to be chosen.
const TEMPERATURE: f32 = 0.025;
/// The weights of the regret and of the shared error, against that of the other errors.
const REGRET_WEIGHT: f32 = 0.5;
const SHARED_WEIGHT: f32 = 0.1;

/// A timed plan, with the logarithms of its times.
struct Sample {
    features: [f32; FEATURES],
    modelled: f32,
    measured: f32,
}

/// The weights of a [`Ranker`] that corrects these `costs`. There are none if no race has a shortlist.
pub fn train(races: &[&Race], costs: &Costs, epochs: usize) -> Option<Vec<f32>> {
    let samples = |race: &&Race| -> Vec<Sample> {
        let sample = |(plan, seconds): &(ferrogemm::internal::Modelled, f64)| {
            let (modelled, measured) = (plan.seconds(race.limits(), costs).ln() as f32, seconds.ln() as f32);
            Some(Sample { features: plan.features(race.limits(), costs)?, modelled, measured })
        };
        race.timed.iter().filter_map(sample).collect()
    };
    let mut lists: Vec<_> = races.iter().map(samples).filter(|list| list.len() > 1).collect();
    lists.first()?;
    let scales = standardise(&mut lists);

    let (mut random, mut weights) = (fastrand::Rng::with_seed(0), Vec::new());
    for &[inputs, outputs] in WIDTHS.array_windows() {
        let spread = if outputs == 1 { 0.01 } else { (6.0 / inputs as f32).sqrt() };
        weights.extend((0..outputs * (inputs + 1)).map(|_| spread * (random.f32() - 0.5)));
    }
    let (mut moments, steps, mut step) = (vec![[0f32; 2]; weights.len()], epochs * lists.len().div_ceil(BATCH), 0);
    for _ in 0..epochs {
        random.shuffle(&mut lists);
        for batch in lists.chunks(BATCH) {
            let mut gradient = vec![0.0; weights.len()];
            batch.iter().for_each(|list| add_gradient(&mut gradient, &weights, list));
            step += 1;
            let rate = FIRST_RATE * (1.0 - step as f32 / steps as f32);
            let [first_share, second_share] = [0.9f32, 0.99].map(|decay| 1.0 - decay.powi(step));
            for ((weight, slope), [first, second]) in weights.iter_mut().zip(gradient).zip(&mut moments) {
                // Subnormal numbers are slow, and a unit that never fires would decay to them.
                (*first, *second) = (0.9 * *first + 0.1 * slope + 1e-20, 0.99 * *second + 0.01 * slope * slope + 1e-20);
                *weight -= rate * (*first / first_share / (*second / second_share).sqrt() + WEIGHT_DECAY * *weight);
            }
        }
    }

    // The first layer takes over the standardising.
    for own in weights.chunks_mut(FEATURES + 1).take(WIDTHS[1]) {
        for (feature, [mean, deviation]) in scales.into_iter().enumerate() {
            own[feature] /= deviation;
            own[FEATURES] -= own[feature] * mean;
        }
    }
    Some(weights)
}

/// Gives each feature a mean of 0 and a deviation of 1, and returns those that it had. One that never varies becomes 0.
fn standardise(lists: &mut [Vec<Sample>]) -> [[f32; 2]; FEATURES] {
    std::array::from_fn(|feature| {
        let values: Vec<f64> = lists.iter().flatten().map(|sample| sample.features[feature].into()).collect();
        let mean = values.iter().sum::<f64>() / values.len() as f64;
        let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / values.len() as f64;
        let [mean, deviation] = [mean as f32, if variance > 1e-9 { variance.sqrt() as f32 } else { f32::INFINITY }];
        lists
            .iter_mut()
            .flatten()
            .for_each(|sample| sample.features[feature] = (sample.features[feature] - mean) / deviation);
        [mean, deviation]
    })
}

/// Adds the gradient of one workload's loss.
fn add_gradient(gradient: &mut [f32], weights: &[f32], list: &[Sample]) {
    let layers: Vec<_> = list.iter().map(|sample| Ranker(weights).layers(&sample.features)).collect();
    let expected: Vec<_> =
        list.iter().zip(&layers).map(|(sample, values)| sample.modelled + values[values.len() - 1]).collect();
    let measured: Vec<_> = list.iter().map(|sample| sample.measured).collect();
    let errors: Vec<_> = expected.iter().zip(&measured).map(|(expected, measured)| expected - measured).collect();
    // The errors of plans that are far from the fastest matter less.
    let (cares, chances) = (softmin(&measured, 0.25), softmin(&expected, TEMPERATURE));
    let mean =
        |values: &[f32], shares: &[f32]| values.iter().zip(shares).map(|(value, share)| value * share).sum::<f32>();
    let (shared, chosen, huber) =
        (mean(&errors, &cares), mean(&measured, &chances), |x: f32| (x / OUTLIER).clamp(-1.0, 1.0));
    let pulls: Vec<_> = errors.iter().map(|error| huber(error - shared)).collect();
    let all = SHARED_WEIGHT * huber(shared) - mean(&pulls, &cares);
    for (plan, values) in layers.iter().enumerate() {
        let regret = REGRET_WEIGHT * chances[plan] * (chosen - measured[plan]) / TEMPERATURE;
        back_propagate(gradient, weights, values, cares[plan] * (pulls[plan] + all) + regret);
    }
}

/// Shares that add up to 1, and fall by a factor of e with each `temperature`.
fn softmin(values: &[f32], temperature: f32) -> Vec<f32> {
    let least = values.iter().copied().fold(f32::INFINITY, f32::min);
    let terms = values.iter().map(|value| ((least - value) / temperature).max(-20.0).exp());
    let total: f32 = terms.clone().sum();
    terms.map(|term| term / total).collect()
}

/// Adds the gradient for one plan, given the `values` of its layers and the loss's `slope` at the last.
fn back_propagate(gradient: &mut [f32], weights: &[f32], values: &[f32], slope: f32) {
    let (mut slopes, mut weights_end, mut values_end) = (vec![slope], weights.len(), values.len() - 1);
    for &[inputs, outputs] in WIDTHS.array_windows().rev() {
        (weights_end, values_end) = (weights_end - outputs * (inputs + 1), values_end - inputs);
        let (values, mut earlier) = (&values[values_end..][..inputs], vec![0.0; inputs]);
        for (output, &slope) in slopes.iter().enumerate().filter(|&(_, &slope)| slope != 0.0) {
            let start = weights_end + output * (inputs + 1);
            gradient[start..].iter_mut().zip(values).for_each(|(sum, value)| *sum += slope * value);
            gradient[start + inputs] += slope;
            if values_end > 0 {
                earlier.iter_mut().zip(&weights[start..]).for_each(|(sum, weight)| *sum += slope * weight);
            }
        }
        slopes = earlier.iter().zip(values).map(|(&slope, &value)| if value > 0.0 { slope } else { 0.0 }).collect();
    }
}
