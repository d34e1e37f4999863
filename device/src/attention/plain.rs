//! Attention in f32 on CUDA cores: the whole algorithm, and little else.
//!
//! A CTA keeps 16 queries in shared memory, and takes them through their keys 32 at a time. Each warp has 4 of the
//! queries. For the scores a lane stands for one key; for the output it stands for every 32nd column.

use super::softmax::{Softmax, biased, exact_tanh};
use super::work::{self, Stowed, Work};
use super::{dropout, element};
use crate::abi::DType;
use crate::abi::attention::tiled::{PLAIN_TILE as TILE, Params, plain_pitch};
use crate::abi::attention::{MAX_HEAD_SIZE, Problem};
use crate::number::{Number, Real};
use crate::ptx::float::{hidden, keep_rolled};
use crate::ptx::memory::{dynamic_shared, load_if, load_shared, shared};
use crate::ptx::warp;
use crate::tile::global::step;
use cuda_std::thread;

const WARPS: u32 = TILE.warps[0];
/// The rows of a warp, and the most columns of a lane.
const ROWS: usize = (TILE.rows / WARPS) as usize;
const COLUMNS: usize = MAX_HEAD_SIZE as usize / 32;

/// Computes one CTA's split.
///
/// # Safety
/// The launch is as the variant's row says, with `plain_shared_bytes`. `params` describes live memory.
#[inline(always)]
pub unsafe fn run(params: &Params) {
    // SAFETY: the whole CTA is here, and `for_each` gives only work that is within the live problem.
    unsafe {
        work::for_each(
            params,
            TILE,
            #[inline(always)]
            |work| attend(params, &work.here()),
        )
    }
}

/// Takes a taller tile, of so many `rows`, through its keys.
///
/// # Safety
/// As for [`attend`]. The CTA has this kernel's threads, and at least its shared memory.
#[inline(always)]
pub(super) unsafe fn attend_rows(params: &Params, work: &Stowed, rows: u32) {
    let mut first = 0;
    while first < rows && work.here().has_row(&params.problem, first) {
        keep_rolled();
        // SAFETY: these rows are in the work.
        unsafe { attend(params, &work.here().below(first)) };
        first = hidden(first + TILE.rows);
    }
}

/// Takes one tile of queries through its keys.
///
/// # Safety
/// The whole CTA calls it, with the kernel's shared memory. The work is within the problem, which is live.
#[inline(always)]
unsafe fn attend(params: &Params, work: &Work) {
    // SAFETY: the work is within the problem. Barriers part each filling of shared memory from the reads around it.
    unsafe {
        let (p, lane, first_row) = (&params.problem, warp::lane_here(), warp::index() * ROWS as u32);
        let queries = Floats { start: dynamic_shared(), pitch: plain_pitch(p.head_size, p.value_size) };
        // Keys and values take turns in one buffer.
        let buffer = Floats { start: queries.at(TILE.rows, 0), ..queries };
        queries.fill(TILE.rows, p.dtype, work.query(p, lane).at(&p.q, 0), p.q.col_stride, p.head_size);

        let (mut softmax, mut out) = ([Softmax::EMPTY; ROWS], [[0.0; COLUMNS]; ROWS]);
        for turn in 0..work.keys.count().div_ceil(TILE.keys) {
            let key = work.keys.start + turn * TILE.keys + lane;
            let page = work.page(p, key);
            buffer.fill(TILE.keys, p.dtype, work.locate(p, &p.k, key, page), p.k.col_stride, p.head_size);
            let mut weights = products(queries, first_row, buffer, p.head_size);
            for i in 0..ROWS {
                let score = score(p, work, hidden(first_row) + i as u32, key, weights[i]);
                let shrink = softmax[i].raise(warp::combine(score, 32, f32::max), &p.scale);
                weights[i] = softmax[i].weight(score, &p.scale);
                softmax[i].sum += weights[i];
                for j in 0..COLUMNS {
                    out[i][j] *= shrink;
                }
            }
            if p.dropout.seed != 0 {
                let salts = dropout::salts(&p.dropout, work.sequence.index);
                for i in 0..ROWS {
                    let query = salts.of_query(work.dropout_row(p, hidden(first_row) + i as u32));
                    weights[i] = if p.dropout.keeps(query, salts.of_key(key)) { weights[i] } else { 0.0 };
                }
            }
            buffer.fill(TILE.keys, p.dtype, work.locate(p, &p.v, key, page), p.v.col_stride, p.value_size);
            add_weighted(&mut out, weights, buffer, p.value_size);
        }

        for i in 0..ROWS {
            softmax[i].sum = warp::combine(softmax[i].sum, 32, |a, b| a + b);
            let outlet = work.finish(params, first_row + i as u32, &softmax[i], lane == 0);
            for j in 0..COLUMNS {
                let column = 32 * j as u32 + lane;
                let address = step(outlet.address, column, outlet.stride);
                element::store(outlet.dtype, column < outlet.columns, address, out[i][j] * outlet.factor);
            }
        }
    }
}

/// The products of the warp's queries with this lane's key.
///
/// # Safety
/// Both have been filled, with zeros after the last column.
#[inline(always)]
unsafe fn products(queries: Floats, first_row: u32, keys: Floats, head_size: u32) -> [f32; ROWS] {
    let mut sums = [0.0; ROWS];
    for vector in 0..head_size.div_ceil(4) {
        // SAFETY: the caller has filled both, with zeros after the last column.
        unsafe {
            let key = load_shared(keys.at(warp::lane(), 4 * vector));
            for i in 0..ROWS {
                let query = load_shared(queries.at(first_row + i as u32, 4 * vector));
                for e in 0..4 {
                    sums[i] = f32::unpack(query, e).fma(f32::unpack(key, e), sums[i]);
                }
            }
        }
    }
    sums
}

/// The score of one `product`: −∞ if the query in `row` may not see the key.
///
/// # Safety
/// `p` describes live memory, and the work is within it.
#[inline(always)]
unsafe fn score(p: &Problem, work: &Work, row: u32, key: u32, product: f32) -> f32 {
    let (query, visible) = (work.query(p, row), work.visible(p, row).contains(key));
    let product = if p.softcap == 0.0 { product } else { exact_tanh(product * p.softcap) };
    // SAFETY: the mask and the bias have an element for each visible key.
    unsafe {
        let allowed = p.mask.address == 0 || load_if(visible, query.at(&p.mask, key), 1)[0] != 0;
        let bias = element::load(p.bias_dtype, visible & (p.bias.address != 0), query.at(&p.bias, key));
        if visible & allowed { biased(product * p.scale.early, bias) } else { f32::NEG_INFINITY }
    }
}

/// Adds each key's row of `values`, times the weights that its lane holds.
///
/// # Safety
/// The whole warp calls it, once `values` has been filled with `value_size` columns.
#[inline(always)]
unsafe fn add_weighted(out: &mut [[f32; COLUMNS]; ROWS], weights: [f32; ROWS], values: Floats, value_size: u32) {
    for key in 0..hidden(TILE.keys) {
        keep_rolled();
        let weights = weights.map(|weight| f32::from_bits(warp::from_lane(weight.to_bits(), key)));
        for j in 0..COLUMNS {
            let address = values.at(key, 32 * j as u32 + warp::lane());
            // SAFETY: the caller has filled it, up to a multiple of 32 columns.
            let value = if 32 * (j as u32) < value_size { unsafe { shared::<f32>(address).read() } } else { 0.0 };
            for i in 0..ROWS {
                out[i][j] = weights[i].fma(value, out[i][j]);
            }
        }
    }
}

/// Rows of f32 in shared memory.
#[derive(Clone, Copy)]
struct Floats {
    start: u32,
    pitch: u32,
}

impl Floats {
    #[inline(always)]
    fn at(&self, row: u32, column: u32) -> u32 {
        self.start + 4 * (row * self.pitch + column)
    }

    /// Fills `rows` rows, each with the `size` elements at the `address` that the lane of its number holds, and then
    /// zeros up to a multiple of 32. The address 0 gives only zeros.
    ///
    /// # Safety
    /// The whole CTA calls it. Each address but 0 has `size` readable elements, and shared memory has room for the
    /// rows.
    #[inline(always)]
    unsafe fn fill(&self, rows: u32, dtype: DType, address: u64, stride: i64, size: u32) {
        let first_row = warp::index();
        thread::sync_threads();
        for column in (0..size.div_ceil(32)).map(|run| 32 * run + warp::lane()) {
            keep_rolled();
            for row in (0..rows / WARPS).map(|turn| turn * WARPS + first_row) {
                let start = warp::address_from_lane(address, row);
                // SAFETY: the caller has those elements. The barrier ended all reads, and this place is this thread's.
                unsafe {
                    let value = element::load(dtype, (start != 0) & (column < size), step(start, column, stride));
                    shared::<f32>(self.at(row, column)).write(value);
                }
            }
        }
        thread::sync_threads();
    }
}
