//! What the ranker is told of a Hopper kernel: how it is set up, and how near it comes to each limit.

use super::{Model, Setup, one_if};
use crate::costs::Machine;
use crate::gemm::plan::Choice;
use crate::gemm::problem::Problem;
use ferrogemm_kernels::abi::hopper::{Route, Schedule};

/// For a choice that is modelled at so many `seconds`.
pub(in crate::gemm::plan) fn features(
    problem: &Problem,
    machine: Machine,
    choice: &Choice,
    setup: &Setup,
    seconds: f64,
) -> [f64; 24] {
    let model = Model::new(problem, machine, choice, setup);
    let (clocks, (main, rest), [a, b]) = (seconds * machine.limits.clock_hz, model.busiest_sm(), &model.loads);
    let (items, shape) = (model.tiles * model.sharers / f64::from(choice.grid), setup.shape);
    let k_blocks = items * f64::from(problem.k.div_ceil(shape.depth())) / clocks;
    [
        main / clocks,
        rest / clocks,
        model.power() / clocks,
        model.l2() / clocks,
        k_blocks * model.k_block_math(),
        k_blocks * (a.issuing + b.issuing),
        k_blocks * (a.landing + b.landing),
        k_blocks * machine.costs.hopper_mainloop.refill / f64::from(setup.shared.stages.get()),
        items.ln(),
        f64::from(setup.shared.stages.get()).ln(),
        f64::from(shape.width).ln(),
        f64::from(shape.width.next_multiple_of(64) - shape.width) / 64.0,
        setup.producers.into(),
        setup.blocks_per_sm.into(),
        a.misalignment as f64,
        b.misalignment as f64,
        setup.multicast[0].ilog2().into(),
        setup.multicast[1].ilog2().into(),
        one_if(model.sharers > 2.0),
        one_if(setup.joins_in_cluster()),
        one_if(shape.schedule == Schedule::Cooperative),
        one_if(shape.schedule == Schedule::PingPong),
        one_if(setup.route == Route::General),
        one_if(setup.outlet == Some(16)),
    ]
}
