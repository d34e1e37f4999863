//! Plans and launches of the Hopper kernels.

use super::launch::launch;
use super::{plan, schedule};
use crate::Result;
use crate::attention::hopper::Tokens;
use crate::call::Call;
use crate::limits::Limits;
use ferrogemm_kernels::abi::attention::backward::hopper::{self, BLOCK_BYTES, Blocks, Finish, first_block};
use ferrogemm_kernels::abi::attention::backward::{Band, FINISH, HALF_TILE, HOPPER, Hopper, Params, Pass, Side, TILE};
use ferrogemm_kernels::abi::attention::{Problem, Sequence};
use ferrogemm_kernels::abi::{Divisor, TensorMap};

/// What a tile of keys costs beside its steps, in queries: to start and end it, and to send its sums through scratch
/// memory as one part of a group.
const TILE_COST: f64 = 128.0;
const PART_COST: f64 = 320.0;

#[derive(Clone, Copy, Debug)]
pub(super) struct Setup {
    pub variant: &'static Hopper,
    /// Into how many parts each group of query heads is cut, for more tiles of keys than there would be.
    pub parts: u32,
    /// How many heads of keys, counted through the sequences, one launch takes. Scratch memory has their dQ.
    planes: u32,
}

/// Each kernel that can do the problem, with each number of parts whose sums fit within `scratch_limit`.
pub(super) fn setups(params: &Params, limits: &Limits, scratch_limit: usize) -> impl Iterator<Item = Setup> {
    let problem = &params.problem;
    let movable = inputs(params).as_flattened().iter().all(Tokens::suits_tma)
        && params.gradients.iter().all(|array| array.aligned);
    let suits = move |Hopper { kernel, dtype, shape }: &&Hopper| {
        let holds = (*dtype, shape.width) == (problem.dtype, plan::width(problem));
        let has_options = shape.adjusts || !problem.adjusts_scores() && shape.drops == (problem.dropout.seed != 0);
        movable && holds && has_options && limits.runs(kernel.arch)
    };
    HOPPER.iter().filter(suits).flat_map(move |variant| {
        let group = problem.group.get();
        let parts = (1..=group.min(limits.multiprocessors)).filter(|&parts| group.is_multiple_of(parts));
        let mut setups: Vec<_> =
            parts.filter_map(|parts| Setup::within(scratch_limit, params, variant, parts)).collect();
        setups.sort_by(|one, other| one.span(problem, limits).total_cmp(&other.span(problem, limits)));
        setups
    })
}

/// In the order of [`Params::inputs`].
fn inputs(params: &Params) -> [[Tokens<'_>; 2]; 2] {
    let (p, is_packed) = (&params.problem, params.problem.is_packed());
    let (sides, batch) =
        ([(p.queries, p.heads()), (p.keys, p.kv_heads.get())], if is_packed { 1 } else { p.sequences });
    [0, 1].map(|side| {
        let (tokens, heads) = sides[side];
        let arrays = params.inputs[side].each_ref();
        arrays.map(|array| Tokens { matrix: &array.matrix, sizes: [array.columns, tokens, heads, batch], is_packed })
    })
}

impl Setup {
    /// The setup with the fewest launches, unless scratch memory is too small for any.
    fn within(scratch_limit: usize, params: &Params, variant: &'static Hopper, parts: u32) -> Option<Self> {
        let all = schedule::planes(&params.schedules[Side::Keys as usize]);
        let [dq, dk, dv] = Self { variant, parts, planes: 1 }.blocks(params);
        let fitting = scratch_limit.checked_div((dq + dk + dv) * BLOCK_BYTES as usize).unwrap_or(usize::MAX);
        let launches = (fitting != 0).then(|| (all as usize).div_ceil(fitting))?;
        Some(Self { variant, parts, planes: all.div_ceil(launches as u32) })
    }

    /// How many blocks of dQ, dK and dV one launch leaves in scratch memory.
    fn blocks(&self, params: &Params) -> [usize; 3] {
        let of_plane = |side: Side| first_block(params.strips[side as usize], self.variant.shape.width) as usize;
        let dq =
            if self.variant.shape.fused { params.problem.group.get() as usize * of_plane(Side::Queries) } else { 0 };
        let dk = if self.parts > 1 { self.parts as usize * of_plane(Side::Keys) } else { 0 };
        [dq, dk, dk].map(|blocks| blocks * self.planes as usize)
    }

    /// Roughly how many queries the busiest SM takes past a tile of keys. Packed sequences count as equal.
    fn span(&self, problem: &Problem, limits: &Limits) -> f64 {
        let (shape, sms) = (self.variant.shape, f64::from(limits.multiprocessors));
        let even = |tokens: u32| if problem.is_packed() { tokens.div_ceil(problem.sequences.max(1)) } else { tokens };
        let sequence = Sequence { queries: even(problem.queries), ..problem.sequence(0, even(problem.keys)) };
        let (band, tiles) = (Band::new(problem, Side::Keys, &sequence), sequence.keys.div_ceil(TILE));
        let [last, middle, first] = [1, tiles.div_ceil(2), tiles].map(|from_end| {
            let steps = band.steps(sequence.keys as i32 - (from_end * TILE) as i32, TILE, shape.step).count();
            f64::from(steps * shape.step) * f64::from(problem.group.get() / self.parts)
        });
        let (mean, longest) = ((first + 2.0 * middle + last) / 4.0, first.max(middle).max(last));

        let planes = if problem.is_packed() { problem.sequences } else { 1 } * self.planes * self.parts;
        let rounds = f64::from(planes) * f64::from(tiles * Pass::count_over_keys(shape.width)) / sms;
        let costs = rounds * (TILE_COST + if self.parts > 1 { PART_COST } else { 0.0 });
        // Uneven tiles fill each other's gaps, as do a split kernel's tiles of queries, which are about 3/4 as much
        // work.
        let filled = if !shape.fused {
            1.75 * rounds
        } else if mean < longest {
            rounds
        } else {
            rounds.ceil()
        };
        let launches = schedule::planes(&schedule::whole(problem, Side::Keys, 1)).div_ceil(self.planes);
        f64::from(launches) * ((filled * mean).max(longest) + costs)
    }

    /// Takes all that the launches need beside the statistics.
    pub fn reserve(self, call: &mut Call, params: &Params) -> Result<Launches> {
        let (blocks, mut addresses) = (self.blocks(params), [0; 3]);
        for (address, count) in addresses.iter_mut().zip(blocks).filter(|(_, count)| *count != 0) {
            *address = call.scratch(count * BLOCK_BYTES as usize)?;
        }
        Ok(Launches { setup: self, addresses, counters: call.counters(1 + blocks[0])? })
    }
}

/// A setup with its memory.
pub(super) struct Launches {
    setup: Setup,
    addresses: [u64; 3],
    /// That of the tickets, and one for each block of dQ.
    counters: u64,
}

impl Launches {
    /// Queues the kernels that sum dQ, dK and dV, once the statistics are on their way.
    pub fn queue(&self, call: &mut Call, params: &Params) -> Result<()> {
        let (Setup { variant: Hopper { kernel, shape, .. }, parts, planes }, problem) = (self.setup, &params.problem);
        let (inputs, mut maps) = (inputs(params), [[TensorMap::default(); 2]; 2]);
        for (map, input) in maps.as_flattened_mut().iter_mut().zip(inputs.as_flattened()) {
            *map = call.tensor_map(&input.describe(problem.dtype, HALF_TILE))?;
        }
        let batch_masks = inputs.each_ref().map(|side| side.each_ref().map(Tokens::batch_masks));
        let ([queries, keys], group) = (&params.schedules, problem.group.get());
        for first in (0..schedule::planes(keys)).step_by(planes as usize) {
            let end = (first + planes).min(schedule::planes(keys));
            let some = |whole, factor: u32, on: bool| {
                schedule::only(whole, if on { first * factor..end * factor } else { 0..0 })
            };
            // Kernels count blocks from plane 0, so the addresses move back by the planes of earlier launches.
            let before = Setup { planes: first, ..self.setup }.blocks(params).map(|blocks| blocks as u64);
            let addresses = [0, 1, 2].map(|i| self.addresses[i].wrapping_sub(before[i] * u64::from(BLOCK_BYTES)));
            let (blocks, turns) =
                (Blocks { addresses, width: shape.width }, (self.counters + 4).wrapping_sub(4 * before[0]));

            let cut = schedule::whole(problem, Side::Keys, parts);
            let mut common = Params {
                schedules: [some(queries, group, !shape.fused), some(&cut, parts, true)],
                members: Divisor::new(group / parts),
                parts: Divisor::new(parts),
                ..*params
            };
            let sum_bytes = if shape.fused { 4 * shape.width } else { 0 };
            common.schedules =
                [Side::Queries, Side::Keys].map(|side| schedule::sectioned(&common, side, sum_bytes, call.limits()));
            let items = common.schedules[0].items + Pass::count_over_keys(shape.width) * common.schedules[1].items;
            let main = hopper::Params { maps, batch_masks, tickets: self.counters, turns, blocks, common };
            launch(call, kernel, items.min(call.limits().multiprocessors), &main)?;

            let schedules = [some(queries, group, shape.fused), some(keys, 1, parts > 1)];
            let finish = Finish { blocks, parts, common: Params { schedules, ..*params } };
            launch(call, &FINISH, schedules[0].items + schedules[1].items, &finish)?;
        }
        Ok(())
    }
}
