use super::*;
use ferrogemm::internal::{Limits, Modelled};
use report::Quality;
use timings::{Times, tag};
use workload::Workload;

/// Some of each workload's plans, with these times.
fn synthetic(
    device: &Device,
    workloads: impl Iterator<Item = Workload>,
    seconds: impl Fn(&Modelled) -> f64,
) -> Vec<Row> {
    let row = |workload| {
        let mut plans = device.plans(&workload).unwrap();
        plans.sort_by_key(|plan| plan.seconds(&device.limits, &COSTS).to_bits());
        let some = plans.iter().take(6).chain(plans.iter().step_by(plans.len() / 4 + 1));
        let times = some.map(|plan| (tag(plan), Times { in_model: seconds(plan), repeated: seconds(plan) })).collect();
        Row { suite: DRAWN.into(), workload, times }
    };
    workloads.map(row).collect()
}

#[test]
fn a_fit_recovers_the_costs_that_made_the_timings() {
    let device = Device { name: String::new(), limits: Limits::h100(), scratch_limit: 1 << 28 };
    let mut truth = COSTS.clone();
    truth.hopper_mainloop.refill *= 1.5;
    truth.hopper_gpu.launch *= 1.8;
    truth.waves.launch *= 1.8;
    truth.hopper_epilogue.unrolled_sum *= 0.6;
    truth.waves.reduction *= 1.6;
    truth.steps.repack_launch *= 1.4;
    truth.tiled_attention.mma_rate *= 0.7;
    let rows = synthetic(&device, draw::workloads(1).take(120), |plan| plan.seconds(&device.limits, &truth));
    let races: Vec<_> = rows.iter().filter_map(|row| Race::new(&device, row).unwrap()).collect();
    let races: Vec<_> = races.iter().collect();
    let (fitted_to, held_out) = races.split_at(102);

    let mut fitted = least_squares::fit(fitted_to, &COSTS, "", 1e-6);
    let [before, after] = [&COSTS, &fitted].map(|costs| Quality::new(held_out, Judge { costs, ranker: None }));
    assert!(before.error > 0.02 && after.error < 1e-3 && after.regret < 1e-3, "{} to {}", before.error, after.error);
    for ((found, true_), old) in fitted.fields().into_iter().zip(truth.fields()).zip(COSTS.clone().fields()) {
        let tolerance = if true_.value == old.value { 0.15 } else { 0.03 };
        assert!((*found.value / *true_.value - 1.0).abs() < tolerance, "{found:?} should be {}", true_.value);
    }
    let partial = least_squares::fit(&fitted_to[..18], &COSTS, "attention", 1e-6);
    assert!(partial.waves == COSTS.waves && partial.tiled_attention != COSTS.tiled_attention);
    // No plan for an H100 depends on this.
    assert_eq!(fitted.mma.f64_consumer, COSTS.mma.f64_consumer);
}

#[test]
fn the_ranker_learns_what_the_models_miss() {
    let device = Device { name: String::new(), limits: Limits::h100(), scratch_limit: 1 << 28 };
    let layers = draw::workloads(2).filter(|workload| workload.element_bytes == 2 && workload.has("cold"));
    // Here ping-pong is a fifth slower than its model says.
    let penalty = |plan: &Modelled| if plan.kernel().name.ends_with("pingpong") { 1.2 } else { 1.0 };
    let rows = synthetic(&device, layers.take(100), |plan| penalty(plan) * plan.seconds(&device.limits, &COSTS));
    let races: Vec<_> = rows.iter().filter_map(|row| Race::new(&device, row).unwrap()).collect();
    let races: Vec<_> = races.iter().collect();
    let (fitted_to, held_out) = races.split_at(70);

    let weights = training::train(fitted_to, &COSTS, 20).unwrap();
    let regret = |ranker| Quality::new(held_out, Judge { costs: &COSTS, ranker }).regret;
    let (before, after) = (regret(None), regret(Some(Ranker(&weights))));
    assert!(before > 0.01 && after < before / 2.0, "{before} to {after}");
    assert_eq!(weights.len(), RANKER.0.len());
    assert!(training::train(&[], &COSTS, 1).is_none());
}

#[test]
fn only_the_values_that_change_are_rewritten() {
    let text = fs::read_to_string(root().join(COSTS_FILE)).unwrap();
    assert_eq!(source::rewritten(&text, &COSTS, &COSTS).unwrap(), text);
    // Other parts have a cost of this name too.
    let mut costs = COSTS.clone();
    costs.gemv.tile_latency = 123_456.0;
    let rewritten = source::rewritten(&text, &COSTS, &source::rounded(costs)).unwrap();
    let changed: Vec<_> = text.lines().zip(rewritten.lines()).filter(|(old, new)| old != new).collect();
    let old = format!("        tile_latency: Clocks = {:?},", COSTS.gemv.tile_latency);
    assert_eq!(changed, [(old.as_str(), "        tile_latency: Clocks = 123000.0,")]);
}
