//! Finds the costs by which the models best give the measured times, with the Levenberg–Marquardt method.
//!
//! The unknowns are the logarithms of the costs, which so stay positive. An error is the logarithm of a modelled time over
//! the measured one. The planner only compares the plans of one workload, so an error that they share counts for little,
//! and so does that of a plan that is far from the fastest.

use crate::race::{Judge, Race};
use ferrogemm::internal::{Costs, Unit};

/// How firmly a cost is held to its old value, in workloads that would have to be as far off. One that the timings say
/// nothing about stays as it is.
pub const CAUTION: f64 = 0.05;
/// The weight of the error that a workload's plans share, against that of the differences among them.
const SHARED_WEIGHT: f64 = 0.1;
/// Errors above this count about in proportion, and not by their square.
const OUTLIER: f64 = 0.05;
/// The change in a logarithm from which a derivative is taken.
const NUDGE: f64 = 1e-3;
const MOST_STEPS: usize = 30;
/// A step that gains less than this share of the loss is the last.
const LEAST_GAIN: f64 = 1e-3;

/// `start` with each cost multiplied by the exponential of its `change`.
fn changed(start: &Costs, change: impl Fn(usize) -> f64) -> Costs {
    let mut costs = start.clone();
    for (index, cost) in costs.fields().into_iter().enumerate() {
        *cost.value *= change(index).exp();
    }
    costs
}

/// A race, with what the fit keeps of it from step to step.
struct Terms<'a> {
    race: &'a Race<'a>,
    /// Of each plan. They add up to 1.
    weights: Vec<f64>,
}

impl<'a> Terms<'a> {
    fn new(race: &'a Race<'a>) -> Self {
        let fastest = race.fastest();
        let weights: Vec<f64> = race.timed.iter().map(|(_, seconds)| (fastest / seconds).powi(3)).collect();
        let total: f64 = weights.iter().sum();
        Self { race, weights: weights.iter().map(|weight| weight / total).collect() }
    }

    /// What is to be made small: each plan's error beyond their mean, and then that mean.
    fn residuals(&self, mut errors: Vec<f64>) -> Vec<f64> {
        let mean: f64 = errors.iter().zip(&self.weights).map(|(error, weight)| error * weight).sum();
        errors.iter_mut().for_each(|error| *error -= mean);
        errors.push(mean);
        errors
    }

    fn weight(&self, residual: usize) -> f64 {
        self.weights.get(residual).copied().unwrap_or(SHARED_WEIGHT)
    }

    /// The pseudo-Huber loss, which is the square for a small residual.
    fn loss(&self, costs: &Costs) -> f64 {
        let loss = |residual: f64| 2.0 * OUTLIER * (OUTLIER.hypot(residual) - OUTLIER);
        let residuals = self.residuals(self.race.errors(Judge { costs, ranker: None })).into_iter().enumerate();
        residuals.map(|(index, residual)| self.weight(index) * loss(residual)).sum()
    }

    /// Adds to the normal equations, whose last column is the right-hand side.
    fn add_to(&self, equations: &mut [Vec<f64>], costs: &Costs, nudges: &Nudges) {
        let (errors, limits) = (self.race.errors(Judge { costs, ranker: None }), self.race.limits());
        let mut slopes = vec![Vec::new(); equations.len()];
        for (index, (plan, _)) in self.race.timed.iter().enumerate() {
            let seconds = plan.seconds(limits, costs);
            // A plan depends on few parts of the costs.
            for (_, fields) in nudges.parts.iter().filter(|(nudged, _)| plan.seconds(limits, nudged) != seconds) {
                for &field in fields {
                    let slope = (plan.seconds(limits, &nudges.fields[field]) / seconds).ln() / NUDGE;
                    if slope != 0.0 {
                        slopes[field].resize(errors.len(), 0.0);
                        slopes[field][index] = slope;
                    }
                }
            }
        }
        let used = slopes.into_iter().enumerate().filter(|(_, slopes)| !slopes.is_empty());
        let mut columns: Vec<_> = used.map(|(field, slopes)| (field, self.residuals(slopes))).collect();
        let residuals = self.residuals(errors);
        let weights =
            residuals.iter().enumerate().map(|(index, &value)| self.weight(index) * OUTLIER / OUTLIER.hypot(value));
        let weights: Vec<f64> = weights.collect();
        columns.push((equations.len(), residuals));
        for (row, of_row) in &columns[..columns.len() - 1] {
            for (column, of_column) in &columns {
                equations[*row][*column] +=
                    (0..weights.len()).map(|at| weights[at] * of_row[at] * of_column[at]).sum::<f64>();
            }
        }
    }
}

/// The costs with one of them nudged, for each; and with all of a part nudged, beside that part's fields.
struct Nudges {
    fields: Vec<Costs>,
    parts: Vec<(Costs, Vec<usize>)>,
}

impl Nudges {
    fn new(costs: &Costs, only: &str) -> Self {
        let mut copy = costs.clone();
        let numbered: Vec<_> = copy.fields().into_iter().map(|cost| cost.part).enumerate().collect();
        let parts =
            numbered.chunk_by(|one, other| one.1 == other.1).filter(|part| part[0].1.contains(only)).map(|part| {
                let fields: Vec<usize> = part.iter().map(|&(field, _)| field).collect();
                // By unequal amounts, so that a rate and a time cannot cancel.
                let change =
                    |field: usize| if fields.contains(&field) { NUDGE * (2.0 + field as f64).ln() } else { 0.0 };
                (changed(costs, change), fields)
            });
        let one = |field: usize| changed(costs, |other| if other == field { NUDGE } else { 0.0 });
        Self { fields: (0..numbered.len()).map(one).collect(), parts: parts.collect() }
    }
}

/// Gauss–Jordan elimination, which needs no pivoting as the matrix is positive definite.
fn solve(mut equations: Vec<Vec<f64>>) -> Vec<f64> {
    for index in 0..equations.len() {
        let pivot: Vec<f64> = equations[index].iter().map(|entry| entry / equations[index][index]).collect();
        for row in equations.iter_mut().filter(|row| row[index] != 0.0) {
            let factor = row[index];
            row.iter_mut().zip(&pivot).for_each(|(entry, pivot)| *entry -= factor * pivot);
        }
        equations[index] = pivot;
    }
    equations.iter().map(|row| row[equations.len()]).collect()
}

/// Changes the parts of the costs whose names contain `only`. `caution` is as [`CAUTION`].
pub fn fit(races: &[&Race], start: &Costs, only: &str, caution: f64) -> Costs {
    let all: Vec<Terms> = races.iter().map(|race| Terms::new(race)).collect();
    let ceiling =
        |cost: &ferrogemm::internal::Cost| if cost.unit == Unit::Share { -cost.value.ln() } else { f64::INFINITY };
    let ceilings: Vec<f64> = start.clone().fields().iter().map(ceiling).collect();
    let loss = |changes: &[f64]| {
        let costs = changed(start, |field| changes[field]);
        all.iter().map(|terms| terms.loss(&costs)).sum::<f64>() + caution * changes.iter().map(|x| x * x).sum::<f64>()
    };

    let (count, mut damping) = (ceilings.len(), 1e-2);
    let mut changes = vec![0.0; count];
    let mut least = loss(&changes);
    for _ in 0..MOST_STEPS {
        let costs = changed(start, |field| changes[field]);
        let (nudges, mut equations) = (Nudges::new(&costs, only), vec![vec![0.0; count + 1]; count]);
        all.iter().for_each(|terms| terms.add_to(&mut equations, &costs, &nudges));
        let step = |damping: f64| -> Vec<f64> {
            let mut equations = equations.clone();
            for (field, row) in equations.iter_mut().enumerate() {
                // The last term keeps a cost that the timings say little about from running off in the first steps.
                row[field] = (row[field] + caution) * (1.0 + damping) + damping;
                row[count] += caution * changes[field];
            }
            let steps = solve(equations).into_iter().enumerate();
            steps.map(|(field, step)| (changes[field] - step).min(ceilings[field])).collect()
        };
        // The step is shortened until it gains.
        let tries = (0..8).map(|attempt| damping * 4f64.powi(attempt)).map(|damping| (damping, step(damping)));
        let gaining = tries.map(|(damping, next)| (damping, loss(&next), next)).find(|(_, loss, _)| *loss < least);
        let Some((used, lower, next)) = gaining else { break };
        let gain = 1.0 - lower / least;
        (damping, least, changes) = (used / 4.0, lower, next);
        if gain < LEAST_GAIN {
            break;
        }
    }
    changed(start, |field| changes[field])
}
