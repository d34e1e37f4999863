//! Cuts a product into steps that fit a memory limit, so as to finish soonest. The bus is what is scarce.
//!
//! A pass holds a panel of A's rows and streams B past it, so A crosses the bus once and B once a pass. Passes
//! alternate in direction, and the tiles of B at each turn stay on the GPU. With all of k in one step, each result is
//! final at once, and goes home while uploads continue. Only when that leaves too few rows is k cut too.
//!
//! A tile is made of blocks, each with a buffer and a launch of its own. The blocks alone decide the result's bits, so
//! tiles can grow and shrink with the memory that is free.

use super::matrix::{Tile, device_pitch};
use std::iter::successors;
use std::ops::Range;

// Only the ratios matter: they are those of a data-centre GPU on PCIe 5, and near those of most others.
const BUS_BYTES_PER_SECOND: f64 = 50e9;
const HALF_FLOPS: f64 = 600e12;
const OTHER_FLOPS: f64 = 50e12;
/// What the bus loses at the start of each row or column of a block, unless that continues the one before.
const RUN_COST_BYTES: f64 = 1024.0;
/// What a stage loses in passing a tile on.
const HANDOVER_SECONDS: f64 = 60e-6;
/// What a stream allocates besides its scratch.
const STREAM_BYTES: usize = 16 << 10;
/// Allocations are rounded up to this.
const ALLOCATION_BYTES: usize = 512;

/// A product. Arrays of three are in the order m, n, k, or A, B, out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Shape {
    pub sizes: [usize; 3],
    pub operand_bytes: usize,
    pub out_bytes: usize,
    pub column_major: [bool; 3],
    pub reads_out: bool,
    pub is_complex: bool,
}

impl Shape {
    /// Of outᵀ = Bᵀ·Aᵀ.
    #[cfg(test)]
    fn t(self) -> Self {
        let ([m, n, k], [a, b, out]) = (self.sizes, self.column_major);
        Self { sizes: [n, m, k], column_major: [!b, !a, !out], ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Tiling {
    pub shape: Shape,
    /// The sizes of a launch.
    block: [usize; 3],
    /// The sizes of a step: whole blocks, or all of a dimension.
    tile: [usize; 3],
    /// Steps along each dimension.
    counts: [usize; 3],
    /// How many tiles of each matrix the GPU has room for.
    pub slots: [usize; 3],
    /// The limit for the multiplying stream.
    pub scratch_bytes: usize,
}

/// One multiplication of tiles.
pub(super) struct Step {
    /// Of A, B and the output.
    pub tiles: [Tile; 3],
    /// For A and B: whether the tile must be uploaded, and whether a later step finds it still there.
    pub loads: [bool; 2],
    pub keeps: [bool; 2],
    /// Whether it has the first terms of its results, and whether the last.
    pub is_first: bool,
    pub is_last: bool,
}

/// One multiplication of blocks.
pub(super) struct Launch {
    /// Of A, B and the output: the block, and its place among its tile's [`blocks`](Tiling::blocks).
    pub blocks: [(Tile, usize); 3],
    /// Whether it has the first terms of its results, and whether the last.
    pub is_first: bool,
    pub is_last: bool,
}

/// The dimensions of the rows and the columns of A, B and the output.
const AXES: [[usize; 2]; 3] = [[0, 2], [2, 1], [0, 1]];

impl Tiling {
    /// For a product with an output, and a limit of at least 64 KiB. Each tile is one block.
    pub fn choose(shape: Shape, limit_bytes: usize) -> Self {
        // A complex product repacks one operand.
        let scratch_bytes = (limit_bytes / if shape.is_complex { 8 } else { 32 }).min(256 << 20);
        let budget = limit_bytes - scratch_bytes - STREAM_BYTES;
        // A cube with this side fits, whatever the types.
        let (least, grain) = match (budget / 128).isqrt() {
            512.. => (512, 128),
            side => (side / 8 * 8, 8),
        };
        let side = shape.sizes.map(|size| size.clamp(1, least));
        let tiled = |tile, a_slots| Self::new(shape, tile, tile, a_slots, scratch_bytes);
        tiled(side, 2).or_faster(shape.sizes.map(|size| sides(size, least, grain)), tiled, budget)
    }

    /// The same launches, in tiles of several blocks if a larger limit makes that faster.
    pub fn widened(self, limit_bytes: usize) -> Self {
        let Self { shape, block, scratch_bytes, .. } = self;
        let multiples = |i: usize| {
            let counts = sides(shape.sizes[i].div_ceil(block[i]), 1, 1);
            counts.into_iter().map(|count| (count * block[i]).min(shape.sizes[i]).max(1)).collect()
        };
        let tiled = |tile, a_slots| Self::new(shape, block, tile, a_slots, scratch_bytes);
        self.or_faster([0, 1, 2].map(multiples), tiled, limit_bytes.saturating_sub(scratch_bytes + STREAM_BYTES))
    }

    /// The same launches, with this many blocks along each side of a tile.
    #[cfg(all(test, feature = "emulator"))]
    pub fn in_tiles_of(self, blocks: [usize; 3]) -> Self {
        let tile = [0, 1, 2].map(|i| self.shape.sizes[i].min(blocks[i] * self.block[i]));
        Self::new(self.shape, self.block, tile, 2, self.scratch_bytes)
    }

    /// The same launches in the least memory. The stages then take turns.
    pub fn narrowed(self) -> Self {
        Self { slots: [1; 3], ..Self::new(self.shape, self.block, self.block, 1, self.scratch_bytes) }
    }

    /// The fastest of this and the tilings with these sides that fit. `tiled` takes a tile and the slots for A.
    fn or_faster(self, sides: [Vec<usize>; 3], tiled: impl Fn([usize; 3], usize) -> Self, budget: usize) -> Self {
        let [rows, columns, depths] = sides;
        // A single slot for A needs all of k in one step.
        let choices: Vec<_> = depths.iter().step_by(2).map(|&k| (k, 2)).chain([(depths[0], 1)]).collect();
        let mut best = (self.seconds(), self);
        for (&m, &n) in rows.iter().flat_map(|m| columns.iter().map(move |n| (m, n))) {
            for tiling in choices.iter().filter_map(|&(k, slots)| tiled([m, n, k], slots).fitting(budget)) {
                let seconds = tiling.seconds();
                if seconds < best.0 {
                    best = (seconds, tiling);
                }
            }
        }
        best.1
    }

    /// With the slots that let the stages overlap: two of each, and a third where the output goes both ways.
    fn new(shape: Shape, block: [usize; 3], tile: [usize; 3], a_slots: usize, scratch_bytes: usize) -> Self {
        let counts = [0, 1, 2].map(|i| shape.sizes[i].div_ceil(tile[i]).max(1));
        let [passes, columns, depths] = counts;
        let slots = [
            a_slots.min(passes * depths),
            2.min(columns * depths),
            (2 + usize::from(shape.reads_out)).min(passes * columns),
        ];
        Self { shape, block, tile, counts, slots, scratch_bytes }
    }

    /// What the budget has to spare goes to keeping tiles of B.
    fn fitting(mut self, budget: usize) -> Option<Self> {
        let spare = budget.checked_sub(self.buffer_bytes())?;
        if let [passes, columns, 1] = self.counts
            && passes > 1
        {
            self.slots[1] = columns.min(self.slots[1] + spare / self.slot_bytes(1));
        }
        Some(self)
    }

    /// For A, B or the output: the dimension that is strided, and the one that is contiguous.
    fn dimensions(&self, matrix: usize) -> (usize, usize) {
        let [rows, columns] = AXES[matrix];
        if self.shape.column_major[matrix] { (columns, rows) } else { (rows, columns) }
    }

    /// The elements in a buffer for a block of A, B or the output.
    pub fn block_len(&self, matrix: usize) -> usize {
        let (across, along) = self.dimensions(matrix);
        self.block[across] * device_pitch(self.block[along], self.element_bytes(matrix))
    }

    /// The buffers in a slot for a tile of A, B or the output.
    pub fn blocks_in_slot(&self, matrix: usize) -> usize {
        AXES[matrix].iter().map(|&i| self.tile[i].div_ceil(self.block[i])).product()
    }

    /// Whether sums wait between launches in a buffer of f32, because the output's type would round them.
    pub fn has_partial_sums(&self) -> bool {
        self.shape.sizes[2] > self.block[2] && self.shape.out_bytes < 4
    }

    fn element_bytes(&self, matrix: usize) -> usize {
        if matrix == 2 { self.shape.out_bytes } else { self.shape.operand_bytes }
    }

    fn slot_bytes(&self, matrix: usize) -> usize {
        let bytes = self.block_len(matrix).saturating_mul(self.element_bytes(matrix));
        let bytes = bytes.checked_next_multiple_of(ALLOCATION_BYTES).unwrap_or(usize::MAX);
        bytes.saturating_mul(self.blocks_in_slot(matrix))
    }

    /// All the GPU memory that it takes.
    pub fn bytes(&self) -> usize {
        self.buffer_bytes().saturating_add(self.scratch_bytes + STREAM_BYTES)
    }

    fn buffer_bytes(&self) -> usize {
        let slots = [self.slots[0], self.slots[1], self.slots[2] + 2 * usize::from(self.has_partial_sums())];
        (0..3).fold(0usize, |bytes, matrix| bytes.saturating_add(self.slot_bytes(matrix).saturating_mul(slots[matrix])))
    }

    /// The tiles of B that stay from one pass to the next.
    fn kept(&self) -> usize {
        if self.counts[2] == 1 { self.slots[1] } else { 0 }
    }

    fn transfer_seconds(&self, matrix: usize) -> f64 {
        let (across, along) = self.dimensions(matrix);
        let runs = if self.block[along] < self.shape.sizes[along] { self.block[across] } else { 1 };
        let overhead = runs as f64 * RUN_COST_BYTES / BUS_BYTES_PER_SECOND + HANDOVER_SECONDS;
        self.slot_bytes(matrix) as f64 / BUS_BYTES_PER_SECOND + self.blocks_in_slot(matrix) as f64 * overhead
    }

    /// The time by a model: the busiest stage, with what it must wait for at the start, at each turn and at the end.
    pub fn seconds(&self) -> f64 {
        let [passes, columns, depths] = self.counts.map(|count| count as f64);
        let [m, n, k] = self.shape.sizes.map(|size| size as f64);
        let [a, b, out] = [0, 1, 2].map(|matrix| self.transfer_seconds(matrix));
        let flops = if self.shape.operand_bytes == 2 { HALF_FLOPS } else { OTHER_FLOPS };
        let flops = if self.shape.is_complex { flops / 4.0 } else { flops };
        let steps = passes * columns * depths;
        let step = 2.0 * m * n * k / flops / steps + HANDOVER_SECONDS;

        let a_loads = if depths > 1.0 { steps } else { passes };
        let b_loads = steps - (passes - 1.0) * self.kept() as f64;
        let downloads = passes * columns * out;
        let uploads = a_loads * a + b_loads * b + if self.shape.reads_out { downloads } else { 0.0 };
        // With one buffer for A, uploading and multiplying take turns between passes.
        let turns = if self.slots[0] == 1 { passes - 1.0 } else { 0.0 };
        let uploading = uploads + (turns + 1.0) * step;
        let the_rest = (turns + 1.0) * a + b + (steps * step).max(downloads);
        uploading.max(the_rest) + out
    }

    pub fn steps(&self) -> impl Iterator<Item = Step> {
        let ([passes, columns, depths], kept) = (self.counts, self.kept());
        let range = |i: usize, index: usize| index * self.tile[i]..self.shape.sizes[i].min((index + 1) * self.tile[i]);
        let places = (0..passes).flat_map(move |pass| (0..columns).map(move |place| (pass, place)));
        places.flat_map(move |(pass, place)| {
            let (m, n) = (range(0, pass), range(1, if pass % 2 == 0 { place } else { columns - 1 - place }));
            (0..depths).map(move |depth| Step {
                tiles: [[m.clone(), range(2, depth)], [range(2, depth), n.clone()], [m.clone(), n.clone()]],
                loads: [depths > 1 || place == 0, pass == 0 || place >= kept],
                keeps: [depths == 1 && place + 1 < columns, pass + 1 < passes && place + kept >= columns],
                is_first: depth == 0,
                is_last: depth + 1 == depths,
            })
        })
    }

    /// A range of one dimension, cut into blocks. An empty range is one empty block.
    fn cut(&self, dimension: usize, range: &Range<usize>) -> Vec<Range<usize>> {
        let side = self.block[dimension];
        let starts = (range.start..range.end.max(range.start + 1)).step_by(side);
        starts.map(|start| start..range.end.min(start + side)).collect()
    }

    /// The blocks of a step's tile of A, B or the output, row by row.
    pub fn blocks(&self, step: &Step, matrix: usize) -> Vec<Tile> {
        let [rows, columns] = [0, 1].map(|axis| self.cut(AXES[matrix][axis], &step.tiles[matrix][axis]));
        rows.iter().flat_map(|rows| columns.iter().map(|columns| [rows.clone(), columns.clone()])).collect()
    }

    pub fn launches(&self, step: &Step) -> Vec<Launch> {
        let [a, b, out] = [0, 1, 2].map(|matrix| self.blocks(step, matrix));
        let depths = self.cut(2, &step.tiles[0][1]).len();
        let columns = b.len() / depths;
        let launch = |place: usize, depth: usize| {
            let (of_a, of_b) = (place / columns * depths + depth, depth * columns + place % columns);
            Launch {
                blocks: [(a[of_a].clone(), of_a), (b[of_b].clone(), of_b), (out[place].clone(), place)],
                is_first: step.is_first && depth == 0,
                is_last: step.is_last && depth + 1 == depths,
            }
        };
        (0..out.len() * depths).map(|index| launch(index / depths, index % depths)).collect()
    }
}

/// The sides that cut `size` into ever more parts, nearly equal, down to `least`.
fn sides(size: usize, least: usize, grain: usize) -> Vec<usize> {
    let counts = successors(Some(1usize), |count| Some(count + count.div_ceil(4)));
    let counts = counts.take_while(|&count| count == 1 || size / count >= least);
    let mut sides: Vec<_> = counts.map(|count| size.div_ceil(count).next_multiple_of(grain).min(size).max(1)).collect();
    sides.dedup();
    sides
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::HashSet;

    fn shape(sizes: [usize; 3], bytes: usize, reads_out: bool) -> Shape {
        Shape {
            sizes,
            operand_bytes: bytes,
            out_bytes: bytes,
            column_major: [false, true, false],
            reads_out,
            is_complex: bytes == 16,
        }
    }

    #[test]
    fn steps_cover_the_product_within_the_limit() {
        let sizes = [0, 1, 9, 100, 333];
        let all = sizes[1..].iter().flat_map(|&m| sizes[1..].iter().flat_map(move |&n| sizes.map(|k| [m, n, k])));
        for (sizes, (bytes, limit)) in
            all.flat_map(|s| [(2, 64 << 10), (8, 64 << 10), (16, 64 << 10), (4, 300 << 10)].map(|c| (s, c)))
        {
            let tiling = Tiling::choose(shape(sizes, bytes, bytes == 8), limit);
            assert!(tiling.bytes() <= limit, "{tiling:?}");
            let (mut seen, mut volume, mut held) = (HashSet::new(), 0, [HashSet::new(), HashSet::new()]);
            for step in tiling.steps() {
                assert!(seen.insert(step.tiles.clone()));
                volume += step.tiles[0][0].len() * step.tiles[1][0].len() * step.tiles[1][1].len();
                for (i, held) in held.iter_mut().enumerate() {
                    assert_eq!(held.insert(step.tiles[i].clone()), step.loads[i], "{tiling:?}");
                    assert!(held.len() <= tiling.slots[i], "{tiling:?}");
                    held.retain(|tile| step.keeps[i] || *tile != step.tiles[i]);
                }
            }
            assert_eq!(volume, sizes.iter().product());
        }
    }

    #[test]
    fn each_block_of_the_output_gets_the_same_launches_in_any_memory() {
        let launches = |tiling: Tiling| {
            let all = tiling.steps().flat_map(|step| tiling.launches(&step));
            let mut all: Vec<_> =
                all.map(|one| (one.blocks.map(|(block, _)| block), one.is_first, one.is_last)).collect();
            // The sort is stable, so the order along k counts.
            all.sort_by_key(|([_, _, out], ..)| (out[0].start, out[1].start));
            all
        };
        for (sizes, bytes) in
            [([16384; 3], 2), ([9001, 8003, 7005], 8), ([3000, 2000, 100_000], 4), ([20_000, 9000, 0], 4)]
        {
            let tiling = Tiling::choose(shape(sizes, bytes, true), 256 << 20);
            assert!(launches(tiling.narrowed()) == launches(tiling), "{tiling:?}");
            for limit in [300 << 20, 1 << 30, 4 << 30] {
                let wide = tiling.widened(limit);
                assert!(launches(wide) == launches(tiling) && wide.bytes() <= limit, "{wide:?}");
            }
        }
    }

    #[test]
    fn spare_memory_spares_the_bus_nearly_as_well_as_larger_blocks_would() {
        for shape in [shape([16384; 3], 2, false), shape([8192; 3], 8, true), shape([32768; 3], 4, false)] {
            let best = |limit| [shape, shape.t()].map(|shape| Tiling::choose(shape, limit));
            let fastest = |pair: [Tiling; 2]| if pair[1].seconds() < pair[0].seconds() { pair[1] } else { pair[0] };
            let (wide, free) = (fastest(best(256 << 20)).widened(4 << 30), fastest(best(4 << 30)));
            assert!(wide.seconds() < 1.25 * free.seconds(), "{wide:?} {free:?}");
        }
    }

    #[test]
    fn operands_of_twice_the_limit_cross_the_bus_less_than_one_and_a_half_times() {
        let tiling = Tiling::choose(shape([16384; 3], 2, false), 512 << 20);
        let loaded =
            |step: Step| [0, 1].map(|i| usize::from(step.loads[i]) * step.tiles[i][0].len() * step.tiles[i][1].len());
        let uploaded: usize = tiling.steps().flat_map(loaded).sum();
        assert!(uploaded < 3 * 16384 * 16384, "{tiling:?}");
    }

    #[test]
    fn the_operand_whose_tiles_are_contiguous_is_the_one_to_stream() {
        let seconds =
            |column_major| Tiling::choose(Shape { column_major, ..shape([16384; 3], 2, false) }, 512 << 20).seconds();
        assert!(seconds([true; 3]) < seconds([false; 3]));
    }

    #[test]
    fn the_largest_sizes_do_not_overflow() {
        for limit in [64 << 10, 1 << 40] {
            assert!(Tiling::choose(shape([i32::MAX as usize; 3], 8, true), limit).buffer_bytes() < limit);
        }
    }
}
