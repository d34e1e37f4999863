//! Times each kernel that the planner weighed, to show how good its cost model is.

use super::measure::Method;
use crate::{
    failure::Result,
    number::Input,
    problem::Problem,
    session::Session,
    timing::{self, Contender, Effort},
};
use ferrogemm::{
    Stream,
    internal::{self, Candidate},
};

/// There are many candidates, so each gets little time.
const BURST_SECONDS: f64 = 120e-6;
const ROUNDS: usize = 3;
/// A candidate this many times slower than the fastest keeps the time of a single call.
const HOPELESS: f64 = 3.0;
/// The clock drifts over a long list. So candidates race in heats of this many, each beside the same pacemaker.
const HEAT: usize = 6;
/// How many of the fastest race again, for longer, with the planner's choice.
const FINALISTS: usize = 3;

pub struct Variant {
    pub label: String,
    pub modelled_seconds: f64,
    pub seconds: Option<f64>,
    pub failure: Option<String>,
}

pub fn run<T: Input>(stream: &Stream, problem: &Problem<T>, candidate: &Candidate, call: usize) -> Result<()> {
    problem.with_gemm(call, |gemm, out| internal::run_candidate(&gemm, stream, out, candidate))
}

/// A variant for each candidate, in the same order, up to one that leaves the device unusable.
pub fn measure<T: Input>(
    session: &Session,
    problem: &Problem<T>,
    candidates: &[Candidate],
    method: &Method,
) -> Vec<Variant> {
    let stream = &session.stream;
    let mut variants = Vec::new();
    for candidate in candidates {
        let run = |stream: &Stream, call| run(stream, problem, candidate, call);
        let time = |()| (!session.is_emulated()).then(|| timing::once(stream, &run)).transpose();
        let timed = problem.check(stream, || run(stream, 0)).and_then(time);
        variants.push(Variant {
            label: candidate.label.clone(),
            modelled_seconds: candidate.seconds,
            seconds: timed.as_ref().ok().copied().flatten(),
            failure: timed.as_ref().err().map(ToString::to_string),
        });
        if timed.is_err() && stream.synchronize().is_err() {
            return variants;
        }
    }
    let race = |ranks: &[usize], effort| {
        let contender = |&rank: &usize| move |stream: &Stream, call| run(stream, problem, &candidates[rank], call);
        let runs: Vec<_> = ranks.iter().map(contender).collect();
        let contenders: Vec<_> = runs.iter().map(|run| run as Contender).collect();
        method.race(session, &contenders, problem.cycle(), effort)
    };
    if let Err(failure) = refine(&mut variants, method.effort, race) {
        variants.iter_mut().for_each(|variant| variant.seconds = None);
        variants[0].failure = Some(format!("while the variants raced: {failure}"));
    }
    variants
}

/// Replaces the times of single calls by those of races, which `race` runs between the variants of some ranks.
pub fn refine(
    variants: &mut [Variant],
    effort: Effort,
    race: impl Fn(&[usize], Effort) -> Result<Vec<f64>>,
) -> Result<()> {
    let rough = fastest_first(variants);
    let Some((&(pacemaker, fastest), others)) = rough.split_first() else { return Ok(()) };
    let hopeful = |&&(rank, seconds): &&(usize, f64)| rank == 0 || seconds < BURST_SECONDS.max(HOPELESS * fastest);
    let hopefuls: Vec<_> = others.iter().filter(hopeful).map(|&(rank, _)| rank).collect();

    let pace = race(&[pacemaker], effort.quick())?[0];
    variants[pacemaker].seconds = Some(pace);
    let run_heat = |variants: &mut [Variant], ranks: &[usize], effort| -> Result<()> {
        let times = race(&[&[pacemaker], ranks].concat(), effort)?;
        ranks.iter().zip(&times[1..]).for_each(|(&rank, time)| variants[rank].seconds = Some(time / times[0] * pace));
        Ok(())
    };
    for ranks in hopefuls.chunks(HEAT) {
        run_heat(variants, ranks, Effort { burst_seconds: BURST_SECONDS, rounds: ROUNDS, ..effort })?;
    }
    let placed = fastest_first(variants).into_iter().map(|(rank, _)| rank).enumerate();
    let finalists = placed.filter(|&(place, rank)| rank != pacemaker && (place < FINALISTS || rank == 0));
    run_heat(variants, &finalists.map(|(_, rank)| rank).collect::<Vec<_>>(), effort.quick())
}

/// The rank and time of each variant that has one.
fn fastest_first(variants: &[Variant]) -> Vec<(usize, f64)> {
    let timed = variants.iter().enumerate().filter_map(|(rank, variant)| Some((rank, variant.seconds?)));
    let mut timed: Vec<_> = timed.collect();
    timed.sort_by(|a, b| a.1.total_cmp(&b.1));
    timed
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::cell::Cell;

    #[test]
    fn a_drifting_clock_does_not_change_the_standings() {
        let truth = |rank: usize| 1e-3 * (1.0 + ((rank + 7) % 20) as f64 / 100.0);
        let variant = |_| Variant { label: String::new(), modelled_seconds: 0.0, seconds: Some(1e-3), failure: None };
        let mut variants: Vec<_> = (0..20).map(variant).collect();
        variants[5].seconds = None;
        let slowdown = Cell::new(1.0);
        let race = |ranks: &[usize], _| {
            let slowdown = slowdown.replace(slowdown.get() * 1.1);
            Ok(ranks.iter().map(|&rank| truth(rank) * slowdown).collect())
        };
        refine(&mut variants, Effort::NORMAL, race).unwrap();
        let timed = fastest_first(&variants);
        assert_eq!((timed.len(), variants[5].seconds), (19, None));
        assert!(timed.iter().all(|&(rank, seconds)| (seconds / truth(rank) - 1.0).abs() < 1e-12), "{timed:?}");
    }
}
