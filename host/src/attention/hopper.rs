//! Plans and launches of the Hopper kernel.

use super::plan::{self, Plan};
use super::repack::Repacks;
use super::slices::Slices;
use crate::Result;
use crate::call::{Call, Launch};
use crate::costs::Machine;
use crate::tensor_map::TensorMapDescription;
use ferrogemm_kernels::abi::attention::Problem;
use ferrogemm_kernels::abi::attention::hopper::{
    Array, GROUP_ROWS, JOIN, JOIN_THREADS, Join, Params, Pieces, SLAB_WIDTH, Schedule, Shape, VARIANTS, Variant,
    WARP_ROWS,
};
use ferrogemm_kernels::abi::{DType, Divisor, Matrix, TensorMap};
use std::fmt;

/// The keys and values of a section fill this share of L2, each half of which keeps its own copy of what its SMs read.
const SHARE_OF_L2: f64 = 0.33;

#[derive(Clone, Copy, Debug)]
pub(super) struct Setup {
    variant: &'static Variant,
    repacks: Repacks,
    slices: Slices,
    /// Into how many pieces each tile is cut, if it is.
    pub pieces: Option<u32>,
}

/// Offers the narrowest kernels that hold the heads, if the TMA can move every array or a copy of it.
pub(super) fn offer(problem: &Problem, machine: Machine, scratch_limit: usize, offer: &mut dyn FnMut(Plan)) {
    let adjusts = problem.adjusts_scores() || problem.dropout.seed != 0;
    let suitable = VARIANTS.iter().filter(|Variant { kernel, dtype, shape }| {
        let holds = problem.head_size <= shape.width && problem.value_size <= shape.value_width;
        (*dtype, shape.adjusts) == (problem.dtype, adjusts) && holds && machine.limits.runs(kernel.arch)
    });
    let Some(width) = suitable.clone().map(|variant| variant.shape.width).min() else { return };
    let Some(repacks) = Repacks::of(problem) else { return };
    let copied_bytes = repacks.scratch_bytes(problem);
    let Some(slices) = Slices::within(problem, copied_bytes, scratch_limit) else { return };
    // A box is whole periods of the swizzle.
    if problem.pages.address != 0 && !problem.page_size.get().is_multiple_of(8) {
        return;
    }
    for variant in suitable.filter(|variant| variant.shape.width == width) {
        let (whole, kernel) = (Setup { variant, repacks, slices, pieces: None }, &variant.kernel);
        let cuts = whole.useful_cuts(problem, machine).map(|pieces| Setup { pieces: Some(pieces), ..whole });
        let room = scratch_limit.saturating_sub(copied_bytes);
        for setup in [whole].into_iter().chain(cuts.filter(|cut| cut.scratch_bytes(problem) <= room)) {
            offer(Plan { kernel, seconds: setup.seconds(problem, machine), setup: plan::Setup::Hopper(setup) });
        }
    }
}

/// As in [`Params::page_box`]: the most keys that divide both a page and a step.
fn page_box(problem: &Problem, shape: &Shape) -> u32 {
    if problem.pages.address == 0 { 1 } else { 1 << (problem.page_size.get() | shape.keys).trailing_zeros() }
}

/// The rows of all heads of all sequences, which are not packed.
fn rows(problem: &Problem) -> u32 {
    problem.sequences * problem.heads() * problem.queries
}

/// One of Q, K, V and the output.
pub(super) struct Tokens<'a> {
    pub matrix: &'a Matrix,
    /// The head size, tokens, heads and sequences or pages.
    pub sizes: [u32; 4],
    /// Whether its one sequence is all the packed ones, whose origins are its last coordinate.
    pub is_packed: bool,
}

/// In the order of [`Params::maps`].
pub(super) fn arrays(p: &Problem) -> [Tokens<'_>; 4] {
    let (is_packed, is_paged) = (p.is_packed(), p.pages.address != 0);
    let (batch, rows) = (if is_packed { 1 } else { p.sequences }, if is_paged { p.page_size.get() } else { p.keys });
    let of_queries = |matrix, columns| Tokens { matrix, sizes: [columns, p.queries, p.heads(), batch], is_packed };
    let of_keys = |matrix, columns| Tokens {
        matrix,
        sizes: [columns, rows, p.kv_heads.get(), p.page_count],
        is_packed: is_packed && !is_paged,
    };
    let (d, dv) = (p.head_size, p.value_size);
    [of_queries(&p.q, d), of_keys(&p.k, d), of_keys(&p.v, dv), of_queries(&p.out, dv)]
}

impl Tokens<'_> {
    /// How many coordinates the tokens, the heads and the sequences have.
    fn counts(&self) -> [u32; 3] {
        let [_, tokens, heads, sequences] = self.sizes;
        [tokens, heads, if self.is_packed { tokens + 1 } else { sequences }]
    }

    /// From token to token, head to head and sequence to sequence. It is 0 where there is only one.
    fn strides(&self) -> [i64; 3] {
        let strides = [self.matrix.row_stride, self.matrix.batch_strides[0], self.matrix.batch_strides[1]];
        std::array::from_fn(|axis| if self.counts()[axis] > 1 { strides[axis] } else { 0 })
    }

    pub fn suits_tma(&self) -> bool {
        let strides = self.strides();
        let aligned = self.matrix.address.is_multiple_of(16) && strides.iter().all(|stride| stride % 16 == 0);
        let forwards = strides.iter().all(|stride| (0..1 << 40).contains(stride));
        let distinct_tokens = strides[0] != 0 || self.sizes[1] == 1;
        self.matrix.col_stride == 2 && aligned && forwards && distinct_tokens && !self.sizes.contains(&0)
    }

    pub fn batch_masks(&self) -> [u32; 2] {
        let [_, batch @ ..] = self.strides();
        batch.map(|stride| if stride == 0 { 0 } else { u32::MAX })
    }

    /// A map whose box is one slab of `box_tokens` tokens. An axis with no stride has one element, and any stride
    /// will do for it.
    pub fn describe(&self, dtype: DType, box_tokens: u32) -> TensorMapDescription {
        let strides = self.strides();
        let size = |axis: usize| if strides[axis - 1] == 0 { 1 } else { self.counts()[axis - 1].into() };
        let [token, head, sequence] = strides.map(|bytes| bytes.max(16) as u64);
        TensorMapDescription {
            dtype,
            address: self.matrix.address,
            rank: 4,
            sizes: [self.sizes[0].into(), size(1), size(2), size(3), 0],
            strides_bytes: [token, head, sequence, 0],
            box_sizes: [SLAB_WIDTH, box_tokens, 1, 1, 0],
            swizzle_bytes: 128,
            l2_promotion_bytes: 128,
        }
    }

    /// The map through which the kernel moves this `array`.
    fn describe_as(&self, array: Array, problem: &Problem, shape: &Shape) -> TensorMapDescription {
        let keys = if problem.pages.address == 0 { shape.keys } else { page_box(problem, shape) };
        let mut map = self.describe(problem.dtype, [GROUP_ROWS, keys, keys, WARP_ROWS][array as usize]);
        if matches!(array, Array::Out) {
            map.sizes[0] = map.sizes[0].next_multiple_of(8);
        }
        map
    }
}

impl Setup {
    /// The tiles of one head.
    fn tiles(&self, problem: &Problem) -> u32 {
        problem.queries.div_ceil(self.variant.shape.rows())
    }

    /// Of packed sequences, the most that there can be.
    fn items(&self, problem: &Problem) -> u32 {
        let (tiles, sequences) = (self.tiles(problem), problem.sequences);
        problem.heads() * if problem.is_packed() { tiles + sequences } else { tiles * sequences }
    }

    /// The numbers of pieces that just fill one round of the SMs, or failing that two or three.
    fn useful_cuts(&self, problem: &Problem, machine: Machine) -> impl Iterator<Item = u32> + use<> {
        let (items, sms) = (self.items(problem), machine.limits.multiprocessors);
        let most = if problem.is_packed() { 1 } else { self.steps(problem)[1] / 2 };
        let mut last = 1;
        let cuts = (1..=3).map(move |rounds| (rounds * sms / items).min(most));
        cuts.filter(move |&pieces| pieces > std::mem::replace(&mut last, pieces).max(1)).take(if 4 * items <= sms {
            1
        } else {
            2
        })
    }

    fn pieces_at(&self, problem: &Problem, address: u64) -> Pieces {
        let (count, vectors) = (Divisor::new(self.pieces.unwrap_or(1)), Divisor::new(problem.value_size.div_ceil(4)));
        Pieces { address, count, vectors }
    }

    /// For the partial results of pieces.
    fn scratch_bytes(&self, problem: &Problem) -> usize {
        self.pieces.map_or(0, |_| self.pieces_at(problem, 0).at(rows(problem), 0) as usize)
    }

    /// The steps of a head's first tile, and of its last.
    fn steps(&self, problem: &Problem) -> [u32; 2] {
        let shape = self.variant.shape;
        [0, self.tiles(problem) - 1].map(|tile| {
            let query = |row: u32| (tile * shape.rows() + row).saturating_sub(shape.spare_rows(problem.queries, false));
            let (first, last) = (query(0), query(shape.rows()).min(problem.queries) - 1);
            problem.visible(first, last, problem.keys).count().div_ceil(shape.keys).max(1)
        })
    }

    /// Whether some tiles may take more steps than others.
    fn is_uneven(&self, problem: &Problem) -> bool {
        let sees_all = |query| problem.visible(query, query, problem.keys).count() == problem.keys;
        problem.lengths.address != 0 || problem.is_packed() || !sees_all(0) || !sees_all(problem.queries - 1)
    }

    pub fn seconds(&self, problem: &Problem, machine: Machine) -> f64 {
        f64::from(self.slices.count(problem)) * self.slice_seconds(&self.slices.get(problem, 0), machine)
    }

    fn slice_seconds(&self, problem: &Problem, machine: Machine) -> f64 {
        let (shape, limits, costs) = (self.variant.shape, machine.limits, &machine.costs.hopper_attention);
        let (copies, problem) = (self.repacks.seconds(problem, machine), &plan::evened(problem));
        let score = costs.score_product * f64::from(shape.width + shape.value_width) / 2.0 + costs.score_softmax;
        let exposed = if shape.consumers == 2 && shape.width == SLAB_WIDTH { costs.exposed_softmax } else { 1.0 };
        let step = costs.step + exposed * score * f64::from(shape.rows() * shape.keys);
        let pieces = self.pieces.unwrap_or(1);
        let [first, last] = self
            .steps(problem)
            .map(|steps| costs.least_tile.max(costs.tile + f64::from(steps.div_ceil(pieces)) * step));
        let rounds = (self.items(problem) * pieces).div_ceil(limits.multiprocessors);
        let partials = self.scratch_bytes(problem) as f64 / (costs.partial_rate * f64::from(limits.multiprocessors));
        let joining = if pieces > 1 { 1e-6 * costs.join_launch + partials / limits.clock_hz } else { 0.0 };
        let busiest = (f64::from(rounds) * (first + last) / 2.0).max(first).max(last);
        copies + joining + 1e-6 * costs.launch + (costs.cta + busiest) / limits.clock_hz
    }

    fn schedule(&self, call: &mut Call, problem: &Problem, ctas: u32) -> Result<Schedule> {
        let (items, uneven, tiles) = (self.items(problem), self.is_uneven(problem), self.tiles(problem));
        let heads = problem.heads() * if problem.is_packed() { 1 } else { problem.sequences };
        let key_bytes = f64::from(2 * (problem.head_size + problem.value_size));
        let section_keys = (SHARE_OF_L2 * call.limits().l2_bytes as f64 / key_bytes) as u32;
        let fitting = if uneven { section_keys / problem.keys.max(1) } else { 1 };
        let section = fitting.max(1).saturating_mul(problem.group.get()).min(heads);
        Ok(Schedule {
            counter: if uneven && items * self.pieces.unwrap_or(1) > 2 * ctas { call.counters(1)? } else { 0 },
            items,
            section: Divisor::new(section * tiles),
            section_heads: [section, (heads % section).max(1)].map(Divisor::new),
            heads: Divisor::new(problem.heads()),
            section_keys,
        })
    }

    pub fn launch(&self, call: &mut Call, problem: &Problem) -> Result<()> {
        let bytes = self.repacks.scratch_bytes(&self.slices.get(problem, 0));
        let copies = if bytes == 0 { 0 } else { call.scratch(bytes)? };
        (0..self.slices.count(problem))
            .try_for_each(|index| self.launch_slice(call, &self.slices.get(problem, index), copies))
    }

    fn launch_slice(&self, call: &mut Call, problem: &Problem, copies: u64) -> Result<()> {
        let Variant { kernel, shape, .. } = self.variant;
        let ctas = (self.items(problem) * self.pieces.unwrap_or(1)).min(call.limits().multiprocessors);
        let schedule = self.schedule(call, problem, ctas)?;
        let partials = if self.pieces.is_some() { call.scratch(self.scratch_bytes(problem))? } else { 0 };
        let pieces = self.pieces_at(problem, partials);
        self.repacks.around(call, problem, copies, |call, problem| {
            let (arrays, mut maps) = (arrays(problem), [TensorMap::default(); 4]);
            for array in [Array::Queries, Array::Keys, Array::Values, Array::Out] {
                maps[array as usize] = call.tensor_map(&arrays[array as usize].describe_as(array, problem, shape))?;
            }
            let (batch_masks, page_box) = (arrays.each_ref().map(Tokens::batch_masks), page_box(problem, shape));
            let launch = Launch { shared_bytes: kernel.shared_bytes, ..Launch::new([ctas, 1, 1]) };
            call.launch(kernel, launch, &Params { maps, batch_masks, page_box, schedule, pieces, problem: *problem })?;
            if self.pieces.is_some() {
                let join =
                    Join { pieces, queries: Divisor::new(problem.queries), heads: schedule.heads, problem: *problem };
                let ctas = (rows(problem) * pieces.vectors.get()).div_ceil(JOIN_THREADS);
                call.launch(&JOIN, Launch::new([ctas, 1, 1]), &join)?;
            }
            Ok(())
        })
    }
}

impl fmt::Display for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "in tiles of {}x{}", self.variant.shape.rows(), self.variant.shape.keys)?;
        if let Some(pieces) = self.pieces {
            write!(f, ", with split-KV in {pieces} pieces")?;
        }
        f.write_str(if self.repacks == Repacks::default() { "" } else { ", on aligned copies" })
    }
}
