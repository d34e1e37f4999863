//! What a refit changes: the costs, the models' errors, and the times of the plans that are chosen.

use crate::race::{Judge, Race};
use ferrogemm::internal::Costs;
use std::collections::BTreeMap;

/// Costs that change by less than this factor are not listed.
const NOTABLE: f64 = 1.5;

pub fn changes(old: &Costs, new: &Costs) {
    println!("\nThe costs that change by a factor of {NOTABLE} or more:");
    for (old, new) in old.clone().fields().into_iter().zip(new.clone().fields()) {
        if (*new.value / *old.value).ln().abs() >= NOTABLE.ln() {
            println!("  {}.{}: {} → {} ({:?})", old.part, old.name, old.value, new.value, old.unit);
        }
    }
}

/// How well a judge does on some races.
pub struct Quality {
    /// The median, over the timed plans, of how far the modelled time is from the measured one, as a logarithm.
    pub error: f64,
    /// The mean, over the races, of how much slower the chosen plan is than the fastest, as a logarithm.
    pub regret: f64,
    /// The races in which a plan that was not timed would be chosen. There the best of the others stands in for it.
    pub untimed: usize,
}

impl Quality {
    pub fn new(races: &[&Race], judge: Judge) -> Self {
        let mut errors: Vec<f64> = races.iter().flat_map(|race| race.errors(judge)).map(f64::abs).collect();
        errors.sort_by(f64::total_cmp);
        let (mut regret, mut untimed) = (0.0, 0);
        for race in races {
            let (seconds, is_timed) = race.choice(judge);
            regret += (seconds / race.fastest()).ln() / races.len() as f64;
            untimed += usize::from(!is_timed);
        }
        Self { error: errors[errors.len() / 2], regret, untimed }
    }
}

/// A table that sets the old of the `judges` beside the new.
pub fn quality(fitted_to: &[&Race], held_out: &[&Race], named: &[&Race], judges: [Judge; 2]) {
    println!(
        "\nError is the median plan's. Regret is how much slower the choice is than the fastest plan, on average."
    );
    println!(
        "Speed is the change in the choices' mean. Untimed counts the choices for which the next best stands in.\n"
    );
    println!("{:22} workloads       error, %      regret, %  speed, %    untimed", "");
    let line = |name: &str, races: &[&Race]| {
        let [old, new] = judges.map(|judge| Quality::new(races, judge));
        let [errors, regrets] = [[old.error, new.error], [old.regret, new.regret]]
            .map(|pair| pair.map(|logarithm| 100.0 * logarithm.exp_m1()))
            .map(|[old, new]| format!("{old:5.1} → {new:5.1}"));
        let speed = 100.0 * (old.regret - new.regret).exp_m1();
        println!(
            "{name:22} {:9}  {errors}  {regrets}  {speed:+8.2}  {:3} → {:3}",
            races.len(),
            old.untimed,
            new.untimed
        );
    };
    let by = |races: &[&Race], name: fn(&Race) -> String| {
        let mut groups = BTreeMap::<String, Vec<&Race>>::new();
        races.iter().for_each(|race| groups.entry(name(race)).or_default().push(race));
        groups.iter().for_each(|(name, races)| line(name, races));
    };
    line("fitted to", fitted_to);
    line("held out", held_out);
    by(held_out, |race| format!("  {}", if race.workload.is_attention { "attention" } else { race.workload.format }));
    by(named, |race| format!("suite {}", race.suite));
}
