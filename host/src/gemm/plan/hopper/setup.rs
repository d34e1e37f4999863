//! How a Hopper kernel's shared memory and caches are used for one problem.

use super::{Tensor, scales_by_column};
use crate::gemm::plan::Choice;
use crate::gemm::problem::{Problem, Typed};
use crate::limits::Limits;
use ferrogemm_kernels::abi::SWIZZLE_BYTES;
use ferrogemm_kernels::abi::hopper::{
    BARRIER_BYTES, MOST_STAGES, Route, SHARED_BYTES, SLOT_BYTES, Schedule, Shape, Shared,
};
use ferrogemm_kernels::abi::{Activation, Divisor};
use std::fmt;

/// What L2 delivers to each SM when all ask. It is no cost, as a refit must not change what a plan does.
const L2_BYTES_PER_CLOCK: f64 = 24.0;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Setup {
    pub shape: Shape,
    /// How many neighbouring blocks load a together, and b.
    pub multicast: [u32; 2],
    /// Blocks in a cluster: those that share operands, or the pieces of a tile.
    pub cluster: u32,
    pub shared: Shared,
    /// If the output is staged, the run of its [`Outlet`](ferrogemm_kernels::abi::hopper::Outlet).
    pub outlet: Option<u32>,
    /// The warps that load.
    pub producers: u32,

    pub blocks_per_sm: u32,
    /// Whether a and b pass through L2 once, being too large for it. They then make way for other data.
    pub streams: [bool; 2],
    /// Whether what lies past the edges of a and b is left out of the loads.
    pub trims: [bool; 2],
    /// By how many k-blocks two consumers that share a tile end apart.
    pub stagger: u32,
    pub route: Route,
}

impl Setup {
    /// Gives the ring all the shared memory that is left. There is no setup if that is too little.
    pub fn new(
        problem: &Problem,
        limits: &Limits,
        shape: Shape,
        multicast: [u32; 2],
        choice: &Choice<()>,
        cluster: u32,
        blocks_per_sm: u32,
    ) -> Option<Self> {
        let joins = multicast == [1; 2] && cluster > 1;
        // Columns are staged by a whole warpgroup, and the warps of a cut tile finish in different blocks.
        let out = Tensor::of_out(problem);
        let stageable = shape.can_stage() && !(out.transposed && (choice.cut > 0 || problem.groups.is_some()));
        let run = out.run().filter(|_| stageable && (!shape.is_16_bit() || out.bytes == 2));
        let route = if run == Some(16) && shape.can_unroll() {
            route(problem, shape)
        } else if shape.has_narrow_route() && problem.is_plain() && out.bytes == 2 && problem.out.run(problem.n) == 1 {
            Route::Plain
        } else {
            Route::General
        };
        // Four-byte results fill whole sectors straight from registers, so the general route does not stage them.
        let outlet = run.filter(|_| out.bytes == 2 || route != Route::General);
        let b_lines =
            if Tensor::of_b(problem, problem.b).transposed { shape.width.next_multiple_of(64) } else { shape.width };
        let stage_bytes = (shape.rows + b_lines) * SWIZZLE_BYTES;
        let b_scales = if scales_by_column(problem) { shape.width } else { 2 };
        let stage_scale_bytes = if problem.scales_along_k() { 4 * (shape.rows + b_scales) } else { 0 };
        let inbox_bytes =
            if joins { shape.tile_warps().div_ceil(cluster) * (cluster - 1) * 128 * shape.sums() } else { 0 };
        let share = limits.shared_bytes_per_multiprocessor / blocks_per_sm - limits.reserved_shared_bytes_per_block;
        let room = share.min(SHARED_BYTES).checked_sub(inbox_bytes + BARRIER_BYTES)?;

        let staging_bytes = if outlet.is_some() { shape.consumers() * shape.slots() * SLOT_BYTES } else { 0 };
        let most_stages = room.saturating_sub(staging_bytes) / (stage_bytes + stage_scale_bytes);
        if most_stages < 3 {
            return None;
        }
        // Stages that would never be used are not set up.
        let items = choice.schedule(problem).items.div_ceil(if joins { choice.grid } else { choice.grid / cluster });
        let k_blocks = problem.k.div_ceil(shape.depth()).div_ceil(if items == 1 { choice.pieces } else { 1 });
        let stages = most_stages.min(MOST_STAGES).min(k_blocks.saturating_mul(items).max(2));
        let producers = producers(problem, limits, shape, k_blocks.saturating_mul(items)).min(stages);
        let stages = if shape.schedule == Schedule::PingPong { stages - stages % producers } else { stages };

        // Data that will not fit in L2, and that one tile alone reads, should not push out what is read again.
        let bytes = |side: u32, operand| {
            u64::from(side) * u64::from(problem.k) * problem.copies_of(operand) * u64::from(shape.formats[0].bytes())
        };
        let streams = |side: u32, operand, readers: bool| {
            !readers && problem.copies_of(operand) == problem.batch() && bytes(side, operand) > limits.l2_bytes
        };
        let rows = problem.groups.map_or(problem.m, |_| 2 * problem.m.div_ceil(problem.batches[0]));
        let streams = [
            streams(problem.m, &problem.a, problem.n > choice.tile[1]),
            streams(problem.n, &problem.b, rows > choice.tile[0]),
        ];
        // Sums that go through global memory are all stored, so none may come from a stage's stale lines.
        let trims = choice.scratch_bytes() == 0;

        let staging = stages * stage_bytes;
        let inboxes = staging + staging_bytes;
        let scales = inboxes + inbox_bytes;
        let (stages_divisor, barriers) = (Divisor::new(stages), scales + stages * stage_scale_bytes);
        let shared =
            Shared { stages: stages_divisor, stage_bytes, staging, inboxes, barriers, scales, stage_scale_bytes };

        Some(Self {
            shape,
            multicast,
            cluster,
            shared,
            outlet,
            producers,
            streams,
            trims: [trims && problem.groups.is_none(), trims && !shape.gated],
            blocks_per_sm,
            // It pays only where another tile follows.
            stagger: if shape.width >= 96 && items > 1 && stages > 3 { 3 } else { 0 },
            route,
        })
    }

    pub fn joins_in_cluster(&self) -> bool {
        self.multicast == [1; 2] && self.cluster > 1
    }

    pub fn shared_bytes(&self) -> u32 {
        // More than half of an SM's keeps two blocks from landing on one SM while another stands idle.
        (self.shared.barriers + BARRIER_BYTES).max(if self.blocks_per_sm == 1 { SHARED_BYTES / 2 + 1024 } else { 0 })
    }
}

/// The warps that it takes to issue a stage's copies as fast as a CTA can use its `k_blocks`. More would start together,
/// and all get their first stage late.
fn producers(problem: &Problem, limits: &Limits, shape: Shape, k_blocks: u32) -> u32 {
    if problem.scales_along_k() {
        return 4;
    }
    let boxes = Tensor::of_a(problem).boxes(shape.rows) + Tensor::of_b(problem, problem.b).boxes(shape.width);
    let (issuing_clocks, math_clocks) = (200 + 50 * boxes, (shape.rows * shape.width / 32).max(200));
    let bytes = problem.bytes()[..2].iter().sum::<f64>() / f64::from(k_blocks);
    let l2_clocks = (bytes / (L2_BYTES_PER_CLOCK * f64::from(limits.multiprocessors))) as u32;
    issuing_clocks.div_ceil((math_clocks * 4 / 5).max(l2_clocks)).min(4)
}

/// The shortest epilogue that serves, given an output with a map.
fn route(problem: &Problem, shape: Shape) -> Route {
    let fits = if shape.is_16_bit() { terms_are_aligned(problem, shape) } else { terms_are_vectors(problem) };
    match (problem.is_plain(), fits && problem.activation.unrolls()) {
        (true, _) => Route::Plain,
        (_, true) => Route::Fused,
        _ => Route::General,
    }
}

/// What the fused route asks of formats other than f16 and bf16.
fn terms_are_vectors(problem: &Problem) -> bool {
    let has_matrix = problem.reads_out() || problem.residual.is_some() || problem.factor.is_some();
    !has_matrix && problem.bias.is_none_or(|bias| bias.matrix.row_stride == 0 || bias.matrix.col_stride == 0)
}

/// What it asks of those two.
fn terms_are_aligned(problem: &Problem, shape: Shape) -> bool {
    let readable = |term: Typed, run: u32| term.dtype == problem.dtype && term.run(problem.n) >= run;
    let matrix_fits = match (problem.reads_out(), problem.residual) {
        (false, None) => true,
        (false, Some(residual)) => shape.can_hold_a_matrix() && readable(residual, 8),
        // The old output belongs before the activation.
        (true, None) => shape.can_hold_a_matrix() && problem.activation == Activation::Identity,
        (true, Some(_)) => false,
    };
    let adds = problem.reads_out() || problem.bias.is_some() || problem.residual.is_some();
    (problem.out.has_contiguous_rows() || !adds)
        && problem.bias.is_none_or(|bias| bias.matrix.row_stride == 0 && readable(bias, 2))
        && matrix_fits
}

impl fmt::Display for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} stages{}",
            self.shared.stages.get(),
            if self.blocks_per_sm > 1 { ", two CTAs to an SM" } else { "" }
        )?;
        let to_four = self.multicast.map(|ctas| if ctas == 4 { " to four" } else { "" });
        match self.multicast {
            [1, 1] if self.cluster > 1 => f.write_str(", reduced in clusters"),
            [1, 1] => Ok(()),
            [_, 1] => write!(f, ", multicast of a{}", to_four[0]),
            [1, _] => write!(f, ", multicast of b{}", to_four[1]),
            _ => write!(f, ", multicast of a{} and b{}", to_four[0], to_four[1]),
        }
    }
}
