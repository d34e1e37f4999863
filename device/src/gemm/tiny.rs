//! GEMM for small matrices in large batches, and for a short k.
//!
//! A CTA's tile would be mostly padding there. So the results of the whole batch are dealt out to threads in their own
//! order, and each thread reads its operands through L1, with no shared memory and no barrier. If there are few results
//! or k is contiguous, neighbouring lanes take turns along k, and shuffles add up their sums.

use super::epilogue::{Place, Spaced};
use super::operand;
use crate::abi::tiny::{Params, THREADS};
use crate::number::{Number, Real};
use crate::ptx::float::{keep_rolled, opaque_address};
use crate::ptx::memory::{advance, load_if};
use crate::ptx::warp;
use cuda_std::thread;

/// Computes this thread's share of a tile of `ROWS`, `DEPTH` k at a time.
///
/// # Safety
/// The launch is as the variant's row says, with a lane for each share. `p` describes live memory. The operands' strides
/// within a matrix are from 0 to 2³² − 1, and stay so when multiplied by the lanes of a tile.
#[inline(always)]
pub unsafe fn run<T: Number, const ROWS: usize, const DEPTH: usize>(p: &Params) {
    let (g, id, lanes) = (&p.gemm, thread::thread_idx_x(), 1 << p.spread);
    let (tile, turn) = (thread::block_idx_x() * (THREADS >> p.spread) + (id >> p.spread), id & (lanes - 1));
    // Lanes past the last tile repeat it, as the shuffles need the whole warp.
    let (above, col) = p.sizes[0].divide(tile.min(p.tiles - 1));
    let (matrix, row) = p.sizes[1].divide(above);
    let (outer, inner) = p.sizes[2].divide(matrix);
    let (batch, spacing) = ([inner, outer], p.sizes[1].get());

    let of_a = advance(g.a.at(batch, 0, 0), turn, g.a.col_stride as u32);
    let mut a: [u64; ROWS] =
        core::array::from_fn(|i| advance(of_a, (row + i as u32 * spacing).min(g.m - 1), g.a.row_stride as u32));
    let mut b = advance(advance(g.b.at(batch, 0, 0), turn, g.b.row_stride as u32), col, g.b.col_stride as u32);
    let strides = [g.a.col_stride, g.b.row_stride].map(|stride| (stride as u32) << p.spread);
    let mut left = ((g.k + lanes - 1 - turn) >> p.spread) as i32;
    let mut sums = [T::Sum::ZERO; ROWS];
    operand::begin(g, a[0] ^ b);

    while left > 0 {
        keep_rolled();
        let (mut factors, mut others) = ([[T::ZERO; ROWS]; DEPTH], [T::ZERO; DEPTH]);
        for step in 0..DEPTH {
            // SAFETY: the row and the column are inside their matrices, and only a k that is inside is read.
            let load = |address: u64| T::unpack(unsafe { load_if((step as i32) < left, address, T::BYTES) }, 0);
            (others[step], b) = (load(b), opaque_address(b.wrapping_add(strides[1].into())));
            for i in 0..ROWS {
                (factors[step][i], a[i]) = (load(a[i]), opaque_address(a[i].wrapping_add(strides[0].into())));
            }
        }
        for step in 0..DEPTH {
            for i in 0..ROWS {
                sums[i] = factors[step][i].widen().fma(others[step].widen(), sums[i]);
            }
        }
        left -= DEPTH as i32;
    }

    for bit in 0..p.spread {
        keep_rolled();
        for i in 0..ROWS {
            sums[i] = sums[i] + from_partner(sums[i], 1 << bit);
        }
    }
    if turn == 0 && tile < p.tiles {
        // SAFETY: the place is bounded by the output's edges, and one lane of one tile has these results.
        unsafe { Spaced::<T>::new(Place::new(g, batch, row, col), spacing, true).finish(&g.epilogue, sums) };
    }
}

/// The `value` of the lane whose number differs from ours in the bits of `mask`. Every lane must call it.
#[inline(always)]
pub(super) fn from_partner<R: Real>(value: R, mask: u32) -> R {
    let [low, high, ..] = R::pack(&[value]);
    let high = if R::BYTES == 8 { warp::from_partner(high, mask) } else { 0 };
    R::unpack([warp::from_partner(low, mask), high, 0, 0], 0)
}
