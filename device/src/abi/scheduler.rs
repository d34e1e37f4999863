//! The tile scheduler: which CTA does which part of a product.

use super::Divisor;

/// How the output is cut into tiles, and tiles into items of work.
///
/// Tiles are numbered matrix by matrix, in bands of tile rows, down each column of a band before the next, so that
/// CTAs running together share operands in L2. The first `whole` tiles are one item each. Each of the others is cut
/// along k into `slices` items (split-K), which evens out the last wave, or fills a GPU that the tiles alone would not.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Scheduler {
    /// Where slices leave their sums.
    pub partials: u64,
    /// Zeroed `u32`s with which slices find out which is last.
    pub counters: u64,
    pub items: u32,
    whole: u32,
    slices: Divisor,
    k_blocks: u32,
    /// Each slice has this many k-blocks, and the first `longer_slices` one more.
    slice_k_blocks: u32,
    longer_slices: u32,
    matrix_tiles: Divisor,
    inner_batches: Divisor,
    band_tiles: Divisor,
    full_bands: u32,
    band_rows: Divisor,
    last_band_rows: Divisor,
}

/// One item of work: a range of k-blocks of one tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Item {
    pub batch: [u32; 2],
    pub tile_row: u32,
    pub tile_col: u32,
    pub first_k_block: u32,
    pub k_blocks: u32,
    /// Which slice of its tile this is, and of how many.
    pub slice: u32,
    pub slices: u32,
    /// The tile's number among those that are cut.
    pub slot: u32,
    /// The k of its group, if groups cut k, and otherwise `u32::MAX`.
    pub group_k: u32,
}

impl Scheduler {
    /// Schedules `batches` matrices of `tiles` (rows, columns) each, of which the last `cut` go in `slices` slices.
    /// All counts but `k_blocks` and `cut` are at least 1, and there are fewer than 2³¹ items.
    pub fn new(batches: [u32; 2], tiles: [u32; 2], k_blocks: u32, band_rows: u32, cut: u32, slices: u32) -> Self {
        let [rows, cols] = tiles;
        let band_rows = band_rows.min(rows);
        let whole = batches[0] * batches[1] * rows * cols - cut;
        Self {
            partials: 0,
            counters: 0,
            items: whole + cut * slices,
            whole,
            slices: Divisor::new(slices),
            k_blocks,
            slice_k_blocks: k_blocks / slices,
            longer_slices: k_blocks % slices,
            matrix_tiles: Divisor::new(rows * cols),
            inner_batches: Divisor::new(batches[0]),
            band_tiles: Divisor::new(band_rows * cols),
            full_bands: rows / band_rows,
            band_rows: Divisor::new(band_rows),
            last_band_rows: Divisor::new((rows % band_rows).max(1)),
        }
    }

    /// Into how many slices a tile is cut, if it is.
    #[inline(always)]
    pub fn slices(&self) -> &Divisor {
        &self.slices
    }

    /// Whether item `index` is a whole tile.
    #[inline(always)]
    pub fn is_whole(&self, index: u32) -> bool {
        index < self.whole
    }

    /// Where a slice starts.
    #[inline(always)]
    pub fn first_k_block(&self, slice: u32) -> u32 {
        slice * self.slice_k_blocks + slice.min(self.longer_slices)
    }

    /// The columns of tiles in one matrix.
    pub fn tile_cols(&self) -> u32 {
        self.band_tiles.get() / self.band_rows.get()
    }

    /// The item numbered `index` among those of one group of rows, which has `tile_rows` rows of tiles.
    #[inline(always)]
    pub fn item_in_group(&self, group: u32, tile_rows: u32, index: u32) -> Item {
        let (band, tile) = self.band_tiles.divide_unmasked(index);
        let top = band * self.band_rows.get();
        let height = (tile_rows - top).min(self.band_rows.get()).max(1);
        let (tile_row, tile_col) = (top + tile % height, tile / height);
        Item {
            batch: [group, 0],
            tile_row,
            tile_col,
            first_k_block: 0,
            k_blocks: self.k_blocks,
            slice: 0,
            slices: 1,
            slot: 0,
            group_k: u32::MAX,
        }
    }

    /// The item numbered `index`, which is below `items`.
    #[inline(always)]
    pub fn item(&self, index: u32) -> Item {
        let (slot, slice) = self.slices.divide_unmasked(index.saturating_sub(self.whole));
        let (tile, slices, k_blocks) = match index < self.whole {
            true => (index, 1, self.k_blocks),
            false => {
                (self.whole + slot, self.slices.get(), self.slice_k_blocks + u32::from(slice < self.longer_slices))
            }
        };
        let (matrix, tile) = self.matrix_tiles.divide_unmasked(tile);
        let (outer, inner) = self.inner_batches.divide_unmasked(matrix);
        let (band, tile) = self.band_tiles.divide_unmasked(tile);
        let (in_full, in_last) = (self.band_rows.divide_unmasked(tile), self.last_band_rows.divide_unmasked(tile));
        let (tile_col, row) = if band < self.full_bands { in_full } else { in_last };
        Item {
            batch: [inner, outer],
            tile_row: band * self.band_rows.get() + row,
            tile_col,
            first_k_block: self.first_k_block(slice),
            k_blocks,
            slice,
            slices,
            slot,
            group_k: u32::MAX,
        }
    }
}

#[cfg(test)]
mod tests {
    extern crate std;
    use super::Scheduler;
    use std::collections::BTreeSet;

    #[test]
    fn items_cover_every_k_block_of_every_tile_once() {
        for (batches, tiles) in [([1, 1], [1, 1]), ([3, 2], [5, 4]), ([1, 2], [17, 3]), ([2, 1], [8, 1])] {
            for (k_blocks, band, cut, slices) in [(1, 1, 0, 1), (7, 4, 1, 3), (9, 8, 1, 9), (5, 16, 0, 2)] {
                let schedule = Scheduler::new(batches, tiles, k_blocks, band, cut, slices);
                let mut seen = BTreeSet::new();
                for item in (0..schedule.items).map(|index| schedule.item(index)) {
                    assert!(item.batch[0] < batches[0] && item.batch[1] < batches[1]);
                    assert!(item.tile_row < tiles[0] && item.tile_col < tiles[1]);
                    for k_block in item.first_k_block..item.first_k_block + item.k_blocks {
                        assert!(k_block < k_blocks && seen.insert((item.batch, item.tile_row, item.tile_col, k_block)));
                    }
                }
                assert_eq!(seen.len() as u32, batches[0] * batches[1] * tiles[0] * tiles[1] * k_blocks);
            }
        }
    }
}
