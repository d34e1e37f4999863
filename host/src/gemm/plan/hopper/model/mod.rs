//! How long a Hopper kernel takes.
//!
//! The main loop is bound by [the busiest SM](sm), or by what [the whole GPU](gpu) shares: the power limit, L2 and memory.
//! The launch and the last tile's epilogue come on top. Where no unit is named it is clocks.

mod features;
mod gpu;
mod load;
mod sm;

pub(in crate::gemm::plan) use features::features;

use super::{Setup, Tensor};
use crate::costs::{Costs, Machine};
use crate::gemm::plan::{Choice, barely_fits_l2};
use crate::gemm::problem::Problem;
use crate::limits::Limits;
use ferrogemm_kernels::abi::gemm::Format;
use ferrogemm_kernels::abi::hopper::Schedule;
use load::Load;

/// The results for which an SM's tensor cores take a clock, in a k-block of 128 bytes.
const RESULTS_PER_CLOCK: f64 = 32.0;
/// A product is thin if m or n is at most this.
const THIN: u32 = 128;

/// A maximum in which the lesser terms still count, as limits that are close all bite.
fn blend<const N: usize>(terms: [f64; N]) -> f64 {
    terms.into_iter().map(|term| term.powi(6)).sum::<f64>().sqrt().cbrt()
}

fn one_if(condition: bool) -> f64 {
    u8::from(condition).into()
}

/// The groups that are likely to have rows.
fn busy_groups(problem: &Problem) -> f64 {
    let groups = f64::from(problem.batches[0]);
    groups * (1.0 - (-f64::from(problem.m) / groups).exp())
}

/// The rows of tiles in one output. A group's last is half full, on average, unless it is also its first.
fn tile_rows(problem: &Problem, height: u32) -> f64 {
    if problem.groups.is_none() {
        return problem.m.div_ceil(height).into();
    }
    let (groups, full) = (busy_groups(problem), f64::from(problem.m) / f64::from(height));
    full + groups * (0.5 + 0.5 * (-2.0 * full / groups).exp())
}

struct Model<'a> {
    problem: &'a Problem,
    limits: &'a Limits,
    costs: &'a Costs,
    choice: &'a Choice,
    setup: &'a Setup,
    loads: [Load; 2],
    /// CTAs for each SM.
    fill: f64,
    /// The CTAs that a multicast joins, which share a tile of the schedule; and the number of such tiles.
    sharers: f64,
    tiles: f64,
    /// The bytes of a, of b with the gate, and of the output.
    bytes: [f64; 3],
    /// The share of them that comes from memory on a repeated call.
    missed: f64,
}

pub(in crate::gemm::plan) fn seconds(problem: &Problem, machine: Machine, choice: &Choice, setup: &Setup) -> f64 {
    let (model, costs) = (Model::new(problem, machine, choice, setup), &machine.costs.hopper_gpu);
    let (second, fill) = (machine.costs.hopper_mainloop.sustained_clock * machine.limits.clock_hz, model.fill);
    let (main, rest) = model.busiest_sm();
    // The SMs that get a second CTA finish loading after the others have stopped.
    let uneven = 1.0 + costs.uneven_fill * one_if(fill > 1.0) * (2.0 / fill - 1.0);
    let bound = blend([main.max(model.power()), model.l2() * uneven, model.memory_seconds() * second * uneven]);
    // Neighbouring SMs then have different columns of a group, and no longer read its b together.
    let estranged = match problem.groups.is_some() && setup.multicast[0] > 1 {
        true => (tile_rows(problem, setup.shape.rows) / busy_groups(problem) - 1.0).clamp(0.0, 2.0),
        false => 0.0,
    };
    1e-6 * model.launch_microseconds(bound / second * 1e6)
        + (bound * (1.0 + costs.grouped_multicast * estranged) + rest) / second
}

impl<'a> Model<'a> {
    fn new(problem: &'a Problem, Machine { limits, costs }: Machine<'a>, choice: &'a Choice, setup: &'a Setup) -> Self {
        let (shape, fill) = (setup.shape, f64::from(choice.grid) / f64::from(limits.multiprocessors));
        let mut bytes = problem.bytes();
        if problem.groups.is_some() {
            bytes[1] *= busy_groups(problem) / f64::from(problem.batches[0]);
        }
        let loads = [
            Load::new(costs, &Tensor::of_a(problem), shape.rows, setup.multicast[0], setup.trims[0]),
            Load::new(costs, &Tensor::of_b(problem, problem.b), shape.width, setup.multicast[1], setup.trims[1]),
        ];
        let sharers = if setup.joins_in_cluster() { 1.0 } else { setup.cluster.into() };
        let (kept, of_l2) = (costs.hopper_gpu.l2_capacity, bytes.iter().sum::<f64>() / limits.l2_bytes as f64);
        let least_missed = costs.hopper_gpu.thin_misses * one_if(problem.m.min(problem.n) <= THIN);
        let missed = ((of_l2 - kept) / (1.0 - kept)).max(least_missed).min(1.0);
        let across = f64::from(problem.n.div_ceil(choice.tile[1]));
        let tiles = tile_rows(problem, choice.tile[0]) * across * problem.outputs() as f64;
        Self { problem, limits, costs, choice, setup, loads, fill, sharers, tiles, bytes, missed }
    }

    /// For a main loop of so many `microseconds`.
    fn launch_microseconds(&self, microseconds: f64) -> f64 {
        let (costs, fill) = (&self.costs.hopper_gpu, self.fill);
        // With over half the SMs busy, some of the next kernel's CTAs start late, and on whichever SMs come free.
        let growth = costs.late_start_growth * microseconds.min(costs.late_start_saturation);
        let late = one_if(fill > 0.5 && !barely_fits_l2(self.problem, self.limits))
            * (costs.late_start + growth * (costs.late_start_fill - fill).max(0.0));
        let cluster = match self.setup.cluster {
            1 => 0.0,
            _ if self.setup.joins_in_cluster() => costs.launch_split_k_cluster,
            2 => costs.launch_cluster_of_two,
            _ => costs.launch_cluster_of_four,
        };
        costs.launch + costs.launch_fill * fill + late + cluster
    }

    /// The tensor cores' time for a k-block, against that for f16.
    fn effort(&self) -> f64 {
        match self.problem.format {
            Format::Split => self.costs.hopper_mainloop.split_effort,
            Format::F16 | Format::Bf16 | Format::Tf32 | Format::Fp8 | Format::Int8 => 1.0,
            Format::F32 | Format::F64 => unreachable!("`wgmma` does not multiply plain f32 or f64"),
        }
    }

    /// The share of the tiles' rows that are multiplied: a consumer with none of a group's sits the tile out.
    fn working_share(&self) -> f64 {
        match self.problem.groups.is_some() && self.setup.shape.schedule == Schedule::Cooperative {
            true => tile_rows(self.problem, 64) * 64.0 / (self.tiles_across()[0] * f64::from(self.choice.tile[0])),
            false => 1.0,
        }
    }

    /// The tiles of the schedule down and across one matrix.
    fn tiles_across(&self) -> [f64; 2] {
        [tile_rows(self.problem, self.choice.tile[0]), self.problem.n.div_ceil(self.choice.tile[1]).into()]
    }
}
