//! The parameters of a Hopper kernel: tensor maps, and how the producer walks them.

use super::head_start;
use crate::Result;
use crate::call::Call;
use crate::gemm::plan::hopper::{Setup, Tensor, scales_by_column};
use crate::gemm::plan::{self, Choice};
use crate::gemm::problem::Problem;
use crate::tensor_map::TensorMapDescription;
use ferrogemm_kernels::abi::gemm::{Format, Scheduler};
use ferrogemm_kernels::abi::hopper::{Cluster, Load, Outlet, Params, Route};
use ferrogemm_kernels::abi::{DType, Policy, TensorMap, dmma};

/// Where consumers that promote in turn come to their barrier: the first once it has queued its second chunk, and the
/// second once its first is done.
const ORDERING_POINTS: u32 = 1 << 4 | 1 << 10;

pub(crate) fn params(
    call: &mut Call,
    problem: &Problem,
    choice: &Choice,
    setup: &Setup,
    schedule: Scheduler,
) -> Result<Params> {
    let (mut maps, mut maps_in_use) = ([TensorMap::default(); 6], 0);
    let mut map = |index: usize, lines: &Tensor, box_rows: u32, streams: bool| -> Result<()> {
        let dtype = match lines.bytes {
            4 if problem.format == Format::Tf32 && index != Params::OUT => DType::F32,
            4 => DType::U32,
            2 => DType::U16,
            _ => DType::U8,
        };
        maps[index] = call.tensor_map(&describe(problem, lines, dtype, box_rows, streams))?;
        maps_in_use |= 1 << index;
        Ok(())
    };

    let mut loads = [Load::default(); 2];
    let operands = [
        (Tensor::of_a(problem), problem.m, setup.shape.rows),
        (Tensor::of_b(problem, problem.b), problem.n, setup.shape.cols()),
    ];
    for (which, (mut lines, extent, side)) in operands.into_iter().enumerate() {
        // A group's first k takes the place of the outer batch index.
        if problem.k_groups.is_some() {
            lines.batch_strides[1] = lines.pitch.max(16);
        }
        // A multicast operand is cut across its rows, so that each share keeps the swizzle's pattern.
        let (ctas, stage_rows) = (setup.multicast[which], if lines.transposed { setup.shape.depth() } else { side });
        let (box_rows, streams) = (stage_rows / ctas, setup.streams[which]);
        let rank_shift = if which == 0 { setup.multicast[1].ilog2() } else { 0 };
        map(which, &lines, box_rows, streams)?;
        if setup.trims[which] && !lines.transposed && !extent.is_multiple_of(box_rows) {
            map(Params::EDGES + which, &lines, extent % box_rows, streams)?;
        }
        if let (1, Some(gate)) = (which, problem.gate) {
            map(Params::GATE, &Tensor::of_b(problem, gate), box_rows, streams)?;
        }
        loads[which] = Load {
            mn_major: lines.transposed.into(),
            rank_bits: (ctas - 1) << rank_shift,
            rank_shift,
            share_rows: box_rows,
            ranks: (0..ctas).map(|share| 1 << (share << rank_shift)).sum(),
            extent: if setup.trims[which] { extent } else { u32::MAX },
            batch_masks: lines.batch_strides.map(|stride| if stride == 0 { 0 } else { u32::MAX }),
            policy: if streams { Policy::EvictFirst } else { Policy::Normal },
        };
    }
    let outlet = setup.outlet.map_or_else(Outlet::default, |run| Tensor::of_out(problem).outlet(run));
    if outlet.run == 16 {
        map(Params::OUT, &Tensor::of_out(problem), 16, false)?;
    }

    let last_cols = setup.shape.cols() % Tensor::of_out(problem).box_length();
    if last_cols > 0 && setup.shape.can_unroll() && outlet.run == 16 && outlet.transposed == 0 {
        let whole = describe(problem, &Tensor::of_out(problem), DType::U16, 16, false);
        let narrow = TensorMapDescription { box_sizes: [last_cols, 16, 1, 1, 0], swizzle_bytes: 0, ..whole };
        maps[Params::LAST_PART] = call.tensor_map(&narrow)?;
        maps_in_use |= 1 << Params::LAST_PART;
    }

    let multicast_log = (setup.multicast[0] * setup.multicast[1]).ilog2();
    let cluster = match setup.cluster {
        1 => Cluster::None,
        _ if setup.joins_in_cluster() => Cluster::SplitK,
        _ => Cluster::Multicast,
    };
    // No plan depends on alpha, so the plain route is settled here.
    let route = if setup.route == Route::Plain && problem.alpha.get() != 1.0 { Route::Fused } else { setup.route };
    let (shared, producers, gemm) = (setup.shared, setup.producers, problem.params(schedule));
    Ok(Params {
        head_start: head_start::lines(problem, call.limits(), choice, choice.grid >> multicast_log),
        maps,
        maps_in_use,
        shared,
        loads,
        cluster,
        multicast_ctas: 1 << multicast_log,
        multicast_log,
        outlet,
        producers,
        stagger: setup.stagger,
        ordering_points: ORDERING_POINTS,
        route,
        scales_by_column: scales_by_column(problem).into(),
        gemm,
    })
}

/// The parameters of an f64 kernel.
pub(crate) fn for_f64(
    call: &mut Call,
    problem: &Problem,
    tile: dmma::Tile,
    schedule: Scheduler,
) -> Result<dmma::TmaParams> {
    let (operands, is_complex) = (plan::dmma::tensors(problem), problem.complex.is_some());
    let [cols, depth] = [tile.cols, tile.depth].map(|size| if is_complex { size / 2 } else { size });
    let mut map = |lines: &Tensor, side: u32| {
        call.tensor_map(&describe(problem, lines, DType::F64, if lines.transposed { depth } else { side }, false))
    };
    let maps = [map(&operands[0], tile.rows)?, map(&operands[1], cols)?];
    let batch_masks = operands.map(|lines| lines.batch_strides.map(|stride| u32::from(stride != 0).wrapping_neg()));
    let (signs, producers) = (problem.complex.unwrap_or_default(), (tile.launched_threads() - tile.threads()) / 32);
    Ok(dmma::TmaParams { maps, batch_masks, is_complex, signs, producers, gemm: problem.params(schedule) })
}

/// A map whose box is 128 bytes of `box_rows` rows.
fn describe(problem: &Problem, lines: &Tensor, dtype: DType, box_rows: u32, streams: bool) -> TensorMapDescription {
    // A dimension with no stride has one element, and any stride will do for it.
    let batches = if problem.k_groups.is_some() { [problem.batches[0], problem.k] } else { problem.batches };
    let batch = |axis: usize| if lines.batch_strides[axis] == 0 { 1 } else { batches[axis].into() };
    let [pitch, inner, outer] =
        [lines.pitch, lines.batch_strides[0], lines.batch_strides[1]].map(|bytes| bytes.max(16) as u64);
    // Memory is faster in longer runs. Along k, the other half of such a run is the same CTA's next stage.
    let reads_ahead = streams && !lines.transposed && pitch.is_multiple_of(256);
    TensorMapDescription {
        dtype,
        address: lines.address,
        rank: 4,
        sizes: [lines.length.into(), lines.count.into(), batch(0), batch(1), 0],
        strides_bytes: [pitch, inner, outer, 0],
        box_sizes: [lines.box_length(), box_rows, 1, 1, 0],
        swizzle_bytes: 128,
        l2_promotion_bytes: if reads_ahead { 256 } else { 128 },
    }
}
