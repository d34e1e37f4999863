//! The kernels of a plan, in order.

use super::plan::Plan;
use super::schedule;
use crate::call::{Call, Launch};
use crate::{Error, Result};
use ferrogemm_kernels::abi::attention::backward::{
    BiasGradient, CLEAR, HALF_TILE, HELPER_WARPS, LIST, PREPARE, Params, Pass, Portable, SINKS, STATISTICS_BYTES, Side,
    TABLE_ENTRY_BYTES,
};
use ferrogemm_kernels::abi::{Divisor, Kernel};

/// The most patches in a bias's gradient, and the most that add up to one.
const MOST_PATCHES: u64 = 1 << 30;
/// The most packed tiles that have a warp each to list them, and so are sorted.
const MOST_SORTED: u32 = 1024;

/// Queues a kernel with all the shared memory that its row allows, unless it has no CTAs.
pub(super) fn launch<P>(call: &mut Call, kernel: &'static Kernel<P>, ctas: u32, params: &P) -> Result<()> {
    match ctas {
        0 => Ok(()),
        _ => call.launch(kernel, Launch { shared_bytes: kernel.shared_bytes, ..Launch::new([ctas, 1, 1]) }, params),
    }
}

impl Plan {
    /// Queues the kernels of a plan that was made for these parameters.
    pub(crate) fn launch(&self, call: &mut Call, params: &Params) -> Result<()> {
        let (problem, [queries, keys]) = (&params.problem, &params.schedules);
        let (grad_bias, bias_ctas) = share_bias(params, self.portable)?;
        // All scratch memory comes first: once a kernel is queued, the call cannot start over with less.
        let strips = schedule::planes(queries) as usize * params.strips[0] as usize;
        let mut params = Params { grad_bias, statistics: call.scratch(strips * STATISTICS_BYTES as usize)?, ..*params };
        if problem.is_packed() {
            for (table, schedule) in params.tables.iter_mut().zip([queries, keys]) {
                *table = call.scratch(schedule.tiles as usize * TABLE_ENTRY_BYTES as usize)?;
            }
        }
        let on_hopper = self.hopper.map(|setup| setup.reserve(call, &params)).transpose()?;
        if self.hopper.is_some_and(|setup| !setup.variant.shape.adjusts) {
            params.lse_factor = std::f32::consts::LOG2_E;
        }

        let listers = queries.tiles.max(keys.tiles).min(MOST_SORTED).div_ceil(HELPER_WARPS);
        launch(call, &LIST, if problem.is_packed() { 2 * listers } else { 0 }, &params)?;
        launch(call, &CLEAR, if problem.lengths.address != 0 { keys.items } else { 0 }, &params)?;
        launch(call, &PREPARE, 2 * queries.items, &params)?;
        launch(call, &SINKS, if params.grad_sinks.address != 0 { problem.heads() } else { 0 }, &params)?;
        if let Some(launches) = on_hopper {
            launches.queue(call, &params)?;
            params.schedules = params.schedules.map(|whole| schedule::only(&whole, 0..0));
        }
        let schedules = [Side::Queries, Side::Keys].map(|side| schedule::sectioned(&params, side, 0, call.limits()));
        let half_tiles = 2 * (schedules[0].items + Pass::count_over_keys(self.portable.width) * schedules[1].items);
        launch(call, &self.portable.kernel, half_tiles + bias_ctas, &Params { schedules, ..params })
    }
}

/// Gives each patch of a bias's gradient to a CTA of this kernel. Returns their number too.
fn share_bias(params: &Params, variant: &Portable) -> Result<(BiasGradient, u32)> {
    let (p, gradient) = (&params.problem, params.grad_bias);
    if gradient.matrix.address == 0 || p.keys == 0 && !gradient.broadcasts[0] {
        return Ok((gradient, 0));
    }
    let patches = [p.keys.div_ceil(variant.step).max(1), p.queries.div_ceil(HALF_TILE), p.heads(), p.sequences];
    let [ctas, summed] = [false, true].map(|summed| {
        std::array::from_fn(|axis| Divisor::new(if gradient.broadcasts[axis] == summed { patches[axis] } else { 1 }))
    });
    let count = |axes: [Divisor; 4]| axes.iter().map(|axis| u64::from(axis.get())).product::<u64>();
    if count(ctas).max(count(summed)) > MOST_PATCHES {
        return Err(Error::invalid("grad_bias", format!("has or sums over {MOST_PATCHES} patches of the scores")));
    }
    Ok((BiasGradient { ctas, summed, ..gradient }, count(ctas) as u32))
}
