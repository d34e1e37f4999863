//! Chooses the kernel for a copy.

use super::nest::Nest;
use super::{Region, elementwise, launch};
use crate::call::Call;
use crate::{Error, Result};
use ferrogemm_kernels::abi::ops::{
    BATCH, CAST, COPY_ROWS, COPY_UNITS, Cast, CopyRows, CopyUnits, MAX_STEPS, ROW_BATCH, THREADS, TILE_ELEMENTS,
    TRANSPOSE_REGISTERS, TRANSPOSE_SHARED, Transpose,
};
use ferrogemm_kernels::abi::{DType, Divisor};

/// Copies between regions that have the same sizes and no byte in common. Float types may differ.
///
/// It writes only the target's elements, and reads only between the source's lowest address and its highest.
pub(crate) fn copy_strided(call: &mut Call, from: Region, to: Region) -> Result<()> {
    debug_assert_eq!(from.sizes, to.sizes);
    if to.is_empty() {
        return Ok(());
    }
    let nest = Nest::over([from, to]);
    if from.dtype != to.dtype {
        return cast(call, &nest, from.dtype, to.dtype);
    }
    let bytes = to.dtype.bytes();
    nest.for_each_piece(MAX_STEPS as usize / bytes, &mut |piece| copy(call, &piece, bytes))
}

/// Loads the kernels that a copy within one type may launch.
pub(crate) fn load_copies(call: &mut Call, dtype: DType) -> Result<()> {
    let width = dtype.bytes().ilog2() as usize;
    let in_registers = width.checked_sub(1).map(|index| &TRANSPOSE_REGISTERS[index].entry);
    let others = [&COPY_UNITS.entry, &COPY_ROWS[width.min(1)].entry, &TRANSPOSE_SHARED[width].entry];
    others.into_iter().chain(in_registers).try_for_each(|kernel| call.load(kernel))
}

/// Refuses a pair of types that no kernel converts between.
pub(super) fn check_cast(from: DType, to: DType) -> Result<()> {
    let is_float = |dtype| matches!(dtype, DType::F16 | DType::BF16 | DType::F32 | DType::F64);
    if from == to || (is_float(from) && is_float(to)) {
        return Ok(());
    }
    let problem = format!("holds {}, but the source holds {}; only float types convert", to.name(), from.name());
    Err(Error::invalid("out", problem))
}

fn cast(call: &mut Call, nest: &Nest<2>, from: DType, to: DType) -> Result<()> {
    check_cast(from, to)?;
    elementwise::for_each_launch(nest, [from.bytes(), to.bytes()], |walk, vector| {
        let ctas = elementwise::ctas(call, walk.steps, BATCH);
        launch(call, &CAST[from as usize], ctas, &Cast { walk, to, vector })
    })
}

fn copy(call: &mut Call, nest: &Nest<2>, bytes: usize) -> Result<()> {
    /// Shorter rows are mostly edges.
    const SHORTEST_ROW_BYTES: usize = 32;
    let (units, unit_bytes) = widest_units(nest, [bytes; 2], 16);
    let row_bytes = nest.inner().size * bytes;
    if unit_bytes < 16 && nest.inner().stride_bytes == [bytes as i64; 2] && row_bytes >= SHORTEST_ROW_BYTES {
        return copy_rows(call, nest, bytes);
    }
    if let Some(matrices) = Matrices::find(nest, bytes) {
        return matrices.transpose(call);
    }
    let walk = units.walk();
    let ctas = elementwise::ctas(call, walk.steps, BATCH);
    launch(call, &COPY_UNITS, ctas, &CopyUnits { walk, unit_bytes })
}

/// The nest in the widest units that it allows, up to `most_bytes`, and their size. The last array sets the element.
pub(super) fn widest_units<const N: usize>(nest: &Nest<N>, bytes: [usize; N], most_bytes: usize) -> (Nest<N>, u32) {
    let element_bytes = bytes[N - 1];
    let mut units = [16, 8, 4, 2].into_iter().filter(|&unit| unit > element_bytes && unit <= most_bytes);
    units
        .find_map(|unit| Some((nest.widened(bytes, unit / element_bytes)?, unit as u32)))
        .unwrap_or((*nest, element_bytes as u32))
}

fn copy_rows(call: &mut Call, nest: &Nest<2>, bytes: usize) -> Result<()> {
    let (rows, row_bytes) = (nest.without(&[0]), (nest.inner().size * bytes) as u32);
    let most_skipped = if rows.is_aligned(1, 16) { 0 } else { 16 - bytes as u32 };
    let chunks_per_row = (most_skipped + row_bytes).div_ceil(16);
    let [lowest, highest] = nest.reach(0);
    let params = CopyRows {
        rows: rows.walk(),
        row_bytes,
        chunks_per_row: Divisor::new(chunks_per_row),
        readable: [lowest, highest + bytes as u64],
    };
    let ctas = (params.rows.steps * chunks_per_row).div_ceil(THREADS * ROW_BATCH as u32);
    launch(call, &COPY_ROWS[usize::from(bytes > 1)], ctas, &params)
}

/// A copy seen as a batch of transposes.
struct Matrices {
    batch: Nest<2>,
    size: [u32; 2],
    pitch_bytes: [u32; 2],
    element_bytes: u32,
}

impl Matrices {
    /// A smaller matrix would leave most of its CTA idle.
    const FEWEST_ELEMENTS: usize = 512;

    fn find(nest: &Nest<2>, bytes: usize) -> Option<Self> {
        let across = nest.axes().iter().rposition(|axis| axis.stride_bytes[0] == bytes as i64)?;
        let (rows, columns) = (nest.inner(), nest.axes()[across]);
        // The kernels for transposes have no element of 16 bytes.
        if bytes > 8 {
            return None;
        }
        if across == 0 || rows.stride_bytes[1] != bytes as i64 || rows.size * columns.size < Self::FEWEST_ELEMENTS {
            return None;
        }
        Some(Self {
            batch: nest.without(&[0, across]),
            size: [rows.size as u32, columns.size as u32],
            pitch_bytes: [rows.stride_bytes[0].try_into().ok()?, columns.stride_bytes[1].try_into().ok()?],
            element_bytes: bytes as u32,
        })
    }

    fn transpose(&self, call: &mut Call) -> Result<()> {
        let width = self.element_bytes.ilog2() as usize;
        let (kernel, tile) = match self.tile_of_squares() {
            Some(tile) => (&TRANSPOSE_REGISTERS[width - 1], tile),
            None => (&TRANSPOSE_SHARED[width], self.shared_tile()),
        };
        let tiles = [0, 1].map(|axis| self.size[axis].div_ceil(tile[axis]));
        let params = Transpose {
            matrices: self.batch.walk(),
            size: self.size,
            tile: tile.map(Divisor::new),
            tiles: tiles.map(Divisor::new),
            pitch_bytes: self.pitch_bytes,
        };
        launch(call, kernel, params.matrices.steps * tiles[0] * tiles[1], &params)
    }

    /// A square for each thread, if the matrices are made of aligned ones and fill such a tile.
    fn tile_of_squares(&self) -> Option<[u32; 2]> {
        let side = 16 / self.element_bytes;
        let tile = [THREADS.isqrt() * side; 2];
        let fits = |axis: usize| self.size[axis].is_multiple_of(side) && self.size[axis] >= tile[axis];
        let is_aligned = |array: usize| self.batch.is_aligned(array, 16) && self.pitch_bytes[array].is_multiple_of(16);
        (self.element_bytes > 1 && (0..2).all(|i| fits(i) && is_aligned(i))).then_some(tile)
    }

    /// As square as the matrix allows: a short side is taken whole, and the other is as long as then fits.
    fn shared_tile(&self) -> [u32; 2] {
        let [rows, columns] = self.size;
        let short = rows.min(columns).min(TILE_ELEMENTS.isqrt());
        let long = (TILE_ELEMENTS / short / 32 * 32).min(rows.max(columns));
        if rows < columns { [short, long] } else { [long, short] }
    }
}
