//! The launches of a product with quantised weights.

use super::Weights;
use super::plan::{Engine, Plan, Shape};
use crate::call::{Call, Launch};
use crate::gemm::lower::Problems;
use crate::gemm::problem::{Factor, Problem, Typed, alignment};
use crate::tensor_map::TensorMapDescription;
use crate::{Error, Result};
use ferrogemm_kernels::abi::gemm::Scheduler;
use ferrogemm_kernels::abi::weights::{self as abi, BARRIER_BYTES, Gather, HopperParams, Params, Tile};
use ferrogemm_kernels::abi::{DType, Divisor, Matrix, Policy};

/// CTAs that run together take so many tiles of tokens, and so share both operands in L2.
const BAND_ROWS: u32 = 8;

/// One kernel's share of a product.
#[derive(Clone, Copy)]
struct Pass<'a> {
    weights: &'a Weights,
    gate: Option<&'a Weights>,
}

impl<'a> Pass<'a> {
    /// The gate's, if it needs one of its own, and the main one.
    fn both(weights: &'a Weights, gate: Option<&'a Weights>) -> (Option<Self>, Self) {
        let apart = gate.filter(|gate| !gate.is_stored_like(weights));
        (apart.map(|weights| Self { weights, gate: None }), Self { weights, gate: gate.filter(|_| apart.is_none()) })
    }

    fn plan(&self, call: &Call, problem: &Problem) -> Result<Plan> {
        self.weights.last_plan.get(
            &Shape::of(problem, self.weights, self.gate.is_some()),
            call.limits(),
            call.scratch_limit(),
        )
    }

    /// Whether the kernels cannot read the activations where they are.
    fn gathers(&self, problem: &Problem) -> bool {
        let (a, is_whole) = (&problem.a, problem.k.is_multiple_of(8));
        let is_aligned = a.col_stride == 2 && alignment(a, problem.dtype) == 16;
        // The TMA takes no other stride.
        let steps_forward = problem.m == 1 || (1..1 << 40).contains(&a.row_stride);
        problem.k > 0 && !(self.weights.order.is_none() && is_whole && is_aligned && steps_forward)
    }
}

/// Loads the kernels that [`all`] would launch.
pub(super) fn preload(call: &mut Call, problems: Problems, weights: &Weights, gate: Option<&Weights>) -> Result<()> {
    let ((first, main), Some(problem)) = (Pass::both(weights, gate), problems.first()) else { return Ok(()) };
    for pass in first.into_iter().chain([main]) {
        call.load(pass.plan(call, problem)?.kernel())?;
        if pass.gathers(problem) {
            call.load(&abi::GATHER)?;
        }
    }
    Ok(())
}

/// Launches each matrix of the batch in turn. A `forced` plan takes the place of the main launch's best.
pub(super) fn all(
    call: &mut Call,
    problems: Problems,
    weights: &Weights,
    gate: Option<&Weights>,
    forced: Option<&Plan>,
) -> Result<()> {
    let ((first, main), Some(&sample)) = (Pass::both(weights, gate), problems.first()) else { return Ok(()) };
    let (first, plan) =
        (first.map(|pass| pass.plan(call, &sample).map(|plan| (pass, plan))).transpose()?, main.plan(call, &sample)?);
    let plan = match forced {
        Some(forced) if forced.shape != plan.shape => {
            return Err(Error::invalid("plan", "was made for another product"));
        }
        _ => forced.copied().unwrap_or(plan),
    };

    let passes = || first.into_iter().chain([(main, plan)]);
    let gathers = problems.clone().any(|problem| passes().any(|(pass, _)| pass.gathers(&problem)));
    let mut rows_of = |is_needed: bool, cols: u32, element: u32| -> Result<Matrix> {
        let row_stride = i64::from(cols) * i64::from(element);
        let address =
            if is_needed { call.scratch((sample.m as usize).saturating_mul(row_stride as usize))? } else { 0 };
        Ok(Matrix { address, row_stride, col_stride: element.into(), ..Matrix::default() })
    };
    let copy = rows_of(gathers, sample.k.next_multiple_of(8), 2)?;
    let factor = Typed { matrix: rows_of(first.is_some(), sample.n, 4)?, dtype: DType::F32 };
    let partial_bytes = passes().map(|(_, plan)| plan.scratch_bytes()).max().unwrap_or(0);
    let partials = if partial_bytes > 0 { call.scratch(partial_bytes)? } else { 0 };

    for mut problem in problems.flat_map(matrices) {
        if let Some(groups) = &mut problem.groups {
            groups.fault = call.error_word()?;
        }
        if let Some((pass, plan)) = &first {
            let (b, beta) = (problem.gate.take().unwrap_or(problem.b), Factor::new(0.0));
            one(
                call,
                Problem { b, out: factor, bias: None, residual: None, beta, ..problem },
                pass,
                plan,
                (copy, partials),
            )?;
            problem.factor = Some(factor);
        }
        one(call, problem, &main, &plan, (copy, partials))?;
    }
    Ok(())
}

/// The products of a batch, one by one. Groups stay together.
fn matrices(problem: Problem) -> impl Iterator<Item = Problem> {
    let [inner, outer] = if problem.groups.is_some() { [1, 1] } else { problem.batches };
    (0..outer).flat_map(move |outer| (0..inner).map(move |inner| [inner, outer])).map(move |batch| {
        let mut one = problem;
        one.matrices().for_each(|(_, matrix)| matrix.address = matrix.at(batch, 0, 0));
        one
    })
}

/// Launches one product's kernel, after making a `copy` of the activations if it needs one.
fn one(call: &mut Call, mut problem: Problem, pass: &Pass, plan: &Plan, (copy, partials): (Matrix, u64)) -> Result<()> {
    if pass.gathers(&problem) {
        let chunks = problem.k.div_ceil(abi::GATHERED);
        let too_large = || Error::invalid("x", "is too large to be copied; align its rows, or multiply it in parts");
        let ctas = chunks.checked_mul(problem.m).filter(|&ctas| ctas < 1 << 31).ok_or_else(too_large)?;
        let (order, chunks) = (pass.weights.order_address(), Divisor::new(chunks));
        let params = Gather { from: problem.a, to: copy, order, k: problem.k, chunks };
        call.launch(&abi::GATHER, Launch::new([ctas, 1, 1]), &params)?;
        problem.a = copy;
    }
    let cut = if plan.slices > 1 { plan.tiles[0] * plan.tiles[1] } else { 0 };
    let mut schedule = Scheduler::new([1, 1], plan.tiles, plan.shape.blocks, BAND_ROWS, cut, plan.slices);
    if plan.scratch_bytes() > 0 {
        (schedule.partials, schedule.counters) = (partials, call.counters((cut as usize) << plan.spread)?);
    }
    let out = problem.out;
    let has_pairs =
        out.dtype == problem.dtype && out.run(problem.n) >= 2 && u32::try_from(out.matrix.row_stride).is_ok();
    let is_plain = problem.is_plain() && has_pairs;
    let params = |factor: f32| Params {
        gemm: Problem { alpha: Factor::new(problem.alpha.get() * f64::from(factor)), ..problem }.params(schedule),
        packing: pass.weights.packed.packing,
        gated: pass.gate.is_some().into(),
        spread: plan.spread,
        stages: plan.stages,
        stage_bytes: plan.stage_bytes,
        is_plain: is_plain.into(),
    };
    let launch = Launch { shared_bytes: plan.shared_bytes, ..Launch::new([plan.grid, 1, 1]) };
    let on_hopper = |call: &mut Call, product: Params, tile: &Tile, gain: f32| -> Result<HopperParams> {
        let [a, b, gate] = describe(&product, tile).map(|description| call.tensor_map(&description));
        let policy = if plan.shape.tokens() <= tile.tokens { Policy::EvictFirst } else { Policy::Normal };
        Ok(HopperParams { maps: [a?, b?, gate?], product, barriers: plan.shared_bytes - BARRIER_BYTES, gain, policy })
    };
    match plan.engine {
        Engine::Mma(variant) => call.launch(&variant.kernel, launch, &params(abi::shrinkage(problem.dtype))),
        Engine::Tma(variant) => {
            let params = on_hopper(call, params(abi::shrinkage(problem.dtype)), &variant.tile, 1.0)?;
            call.launch(&variant.kernel, launch, &params)
        }
        Engine::Wgmma(variant) => {
            let gain = gain(problem.dtype, pass.gate.map_or(0.0, |gate| gate.reach).max(pass.weights.reach));
            let params = on_hopper(call, params(gain.recip()), &variant.tile, gain)?;
            call.launch(&variant.kernel, Launch { cluster: plan.slices, ..launch }, &params)
        }
    }
}

/// The power of two that puts the greatest scale near the top of f16's range. bf16 has the range of any scale.
fn gain(dtype: DType, reach: f32) -> f32 {
    if dtype != DType::F16 || reach == 0.0 {
        return 1.0;
    }
    let exponent = libm::ilogbf(reach) + libm::ilogbf(abi::shrinkage(dtype));
    libm::scalbnf(1.0, (13 - exponent).clamp(-64, 64))
}

/// The maps of the activations, the weights and the gate. A record is taken as two halves, which a box is wide enough
/// for.
fn describe(p: &Params, tile: &Tile) -> [TensorMapDescription; 3] {
    let (gemm, record) = (&p.gemm, u64::from(p.packing.record_bytes));
    let (k, m, turns) = (u64::from(gemm.k), u64::from(gemm.m), tile.warps >> p.spread);
    // For `mma.sync`, one box has all of a round's slabs.
    let (sizes, box_sizes) = match tile.tokens {
        ..=32 => ([64, m, k / 64, 1, 0], [64, gemm.m.min(tile.tokens), 2 * turns, 1, 0]),
        _ => ([k, m, 1, 1, 0], [64, tile.tokens, 1, 1, 0]),
    };
    let activations = TensorMapDescription {
        dtype: gemm.dtypes[0],
        address: gemm.a.address,
        rank: 4,
        sizes,
        strides_bytes: [gemm.a.row_stride.max(16) as u64, 128, 16, 0],
        box_sizes,
        swizzle_bytes: 128,
        l2_promotion_bytes: 256,
    };
    let records = |address: u64| TensorMapDescription {
        dtype: DType::U64,
        address,
        sizes: [record / 16, 2, p.packing.blocks.into(), (p.packing.strips * gemm.groups.count.max(1)).into(), 0],
        strides_bytes: [record / 2, record, record * u64::from(p.packing.blocks), 0],
        box_sizes: [record as u32 / 16, 2, turns, 1 << p.spread, 0],
        swizzle_bytes: 0,
        ..activations
    };
    [activations, records(gemm.b.address), records(gemm.gate.address)]
}
