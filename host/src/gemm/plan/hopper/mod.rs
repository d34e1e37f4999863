//! The choices of the Hopper family: which tile, which operands are multicast, and how k is split.

mod model;
mod setup;
mod tensor;

pub(super) use model::{features, seconds};
pub(crate) use setup::Setup;
pub(crate) use tensor::Tensor;

use super::choice::{Choice, Extra};
use crate::costs::Machine;
use crate::gemm::problem::Problem;
use ferrogemm_kernels::abi::gemm::Format;
use ferrogemm_kernels::abi::hopper::{Schedule, Shape, VARIANTS, Variant};
use ferrogemm_kernels::abi::{Arch, k_groups};

/// To how many CTAs a and b may be multicast. A cluster has at most eight.
const TO_TWO: [[u32; 2]; 4] = [[1, 1], [2, 1], [1, 2], [2, 2]];
const TO_FOUR: [[u32; 2]; 4] = [[4, 1], [1, 4], [4, 2], [2, 4]];

pub(super) fn choices(problem: &Problem, machine: Machine, offer: &mut dyn FnMut(Choice)) {
    if !machine.limits.runs(Arch::Sm90a) || problem.k == 0 {
        return;
    }
    let (a, b) = (Tensor::of_a(problem), Tensor::of_b(problem, problem.b));
    // The gate is loaded as b is.
    let like_b = |gate: Tensor| {
        let broadcast = |tensor: &Tensor| tensor.batch_strides.map(|stride| stride == 0);
        gate.can_be_mapped() && gate.transposed == b.transposed && broadcast(&gate) == broadcast(&b)
    };
    if !a.can_be_mapped() || !b.can_be_mapped() || !problem.gate.is_none_or(|gate| like_b(Tensor::of_b(problem, gate)))
    {
        return;
    }
    let variants = if problem.k_groups.is_some() { k_groups::HOPPER } else { VARIANTS };
    for variant in variants.iter().filter(|variant| suits(problem, [a, b], variant.shape)) {
        let is_plain = variant.shape.is_16_bit() && problem.groups.is_none() && problem.k_groups.is_none();
        for multicast in TO_TWO.into_iter().chain(TO_FOUR.into_iter().filter(|_| is_plain)) {
            // Two CTAs with one b would pad every group to their two tiles.
            if problem.groups.is_none() || multicast[1] == 1 {
                with_tile(problem, machine, variant, multicast, offer);
            }
        }
    }
}

/// The fastest way for the kernel of this shape to do a problem in whole tiles, if its operands have tensor maps.
pub(crate) fn in_whole_tiles(problem: &Problem, machine: Machine, shape: Shape) -> Option<(Choice, Setup)> {
    let (variant, mut best) = (VARIANTS.iter().find(|variant| variant.shape == shape)?, None::<(Choice, Setup)>);
    for multicast in [[1, 1], [2, 1], [1, 2]] {
        with_tile(problem, machine, variant, multicast, &mut |choice| {
            if let (Extra::Hopper(_, setup), 0) = (choice.extra, choice.cut)
                && best.is_none_or(|(best, _)| choice.seconds < best.seconds)
            {
                best = Some((choice, setup));
            }
        });
    }
    best
}

/// Whether a kernel can do the problem.
fn suits(problem: &Problem, operands: [Tensor; 2], shape: Shape) -> bool {
    let groups = match problem.groups {
        // A group starts at any row, and a box only at a multiple of 16 bytes.
        Some(_) => shape.takes_groups() && !operands[0].transposed,
        None if shape.groups_along_k() => operands[0].transposed && operands[1].transposed,
        None => !shape.needs_groups(),
    };
    let must_promote = problem.format == Format::Fp8 && (problem.promotes || problem.scales_along_k());
    shape.formats == [problem.format; 2]
        && shape.gated == problem.gate.is_some()
        && groups
        && (0..2).all(|which| shape.can_be_mn_major(which) || !operands[which].transposed)
        && (shape.promotion.is_some() || !must_promote)
        && (shape.can_scale_columns() || !scales_by_column(problem))
}

/// Whether the main loop needs a scale for each column.
pub(crate) fn scales_by_column(problem: &Problem) -> bool {
    problem.scales_along_k() && problem.scales[1].is_some_and(|scale| scale.shift == 0 && scale.matrix.row_stride != 0)
}

/// Offers the ways to split k for one kernel and multicast.
fn with_tile(
    problem: &Problem,
    machine: Machine,
    variant: &'static Variant,
    multicast: [u32; 2],
    offer: &mut dyn FnMut(Choice),
) {
    let limits = machine.limits;
    let (shape, k_blocks) = (variant.shape, problem.k.div_ceil(variant.shape.depth()));
    let [across, down] = multicast;
    let (tile, cluster) = ([down * shape.rows, across * shape.cols(), shape.depth()], across * down);
    // A share of b is whole groups of 8 columns, unless b is cut along k. Most of a cluster must have work.
    let is_cut_along_k = shape.cols() >= 16 && Tensor::of_b(problem, problem.b).transposed;
    let cuts_b = shape.cols().is_multiple_of(8 * down) || is_cut_along_k;
    if !cuts_b || problem.n <= across / 2 * shape.cols() || problem.m <= down / 2 * shape.rows {
        return;
    }
    let Some(whole) = Choice::new(&variant.kernel, problem, tile) else { return };
    let tiles = whole.tiles;
    let resident =
        |cluster: u32| if cluster == 1 { limits.multiprocessors } else { limits.resident_clusters[cluster as usize] };
    let most_ctas = if shape.is_16_bit() && super::needs_fixed_places(problem, limits) { 1 } else { shape.resident() };
    // Each choice is offered with an SM to itself, and with room left for another CTA or the next kernel's.
    let mut finish = |choice: Choice<()>, cluster: u32| {
        for blocks_per_sm in (1..=most_ctas).filter(|blocks| choice.grid <= blocks * cluster * resident(cluster)) {
            if let Some(setup) = Setup::new(problem, limits, shape, multicast, &choice, cluster, blocks_per_sm) {
                let choice =
                    Choice { shared_bytes: setup.shared_bytes(), ..choice }.with(Extra::Hopper(&variant.kernel, setup));
                offer(Choice { seconds: seconds(problem, machine, &choice, &setup), ..choice });
            }
        }
    };

    let workers = resident(cluster);
    // Clusters of four or more leave a tenth of the SMs idle. In a long run that costs more than their multicast saves.
    let most_waves = if multicast.contains(&4) { 2 } else { 8 };
    if workers == 0 || (cluster >= 4 && tiles > most_waves * workers) {
        return;
    }
    // No more CTAs than finish in the same number of waves, if that is known.
    let persistent = |workers: u32| {
        let needed =
            if problem.groups.is_some() { tiles.min(workers) } else { tiles.div_ceil(tiles.div_ceil(workers)) };
        Choice { grid: needed * cluster, ..whole }
    };
    finish(persistent(workers), cluster);
    if cluster == 1 && tiles > workers {
        finish(persistent(2 * workers), 1);
    }
    // Large clusters cut k only where they would leave half the GPU idle.
    let may_cut = cluster <= 2 || (shape.is_16_bit() && 2 * tiles <= workers);
    if !may_cut || problem.groups.is_some() || !shape.can_split_k() {
        return;
    }

    // Split-K, with fewer tiles than SMs: a cluster for each, whose pieces are reduced in shared memory.
    if cluster == 1 && shape.can_reduce_in_cluster() && tiles <= workers {
        for pieces in [2, 3, 4, 6, 8].into_iter().filter(|&pieces| pieces <= k_blocks) {
            finish(Choice { cut: tiles, pieces, grid: tiles * pieces, ..whole }, pieces);
        }
    }

    // Stream-K: the last wave's tiles are spread over the SMs that it would leave idle.
    let last_wave = tiles % workers;
    let most_pieces = (workers / last_wave.max(1)).min(k_blocks / 2);
    if last_wave > 0 && shape.schedule != Schedule::PingPong {
        let counts = [most_pieces, most_pieces / 2, most_pieces / 4].into_iter().take(if cluster > 2 { 1 } else { 3 });
        for pieces in counts.filter(|&pieces| pieces > 1) {
            let cut = whole.split(last_wave, pieces, cluster * shape.tile_warps(), 4 * shape.sums());
            finish(Choice { grid: cut.grid.min(workers) * cluster, ..cut }, cluster);
        }
    }
}
