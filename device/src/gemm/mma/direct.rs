//! The way out for every format but the 16-bit ones: straight from the fragments, two at a time.

use super::{Work, share, warp_index};
use crate::abi::by_dtype;
use crate::abi::gemm::Params;
use crate::abi::mma::Shape;
use crate::gemm::epilogue::{self, Epilogue, Fragments, Place, Scaled, Terms};
use crate::gemm::split_k;
use crate::number::Summand;
use crate::ptx::float::{hidden, keep_rolled};
use crate::ptx::warp;

/// A thread's sums in 16 rows by 16 columns.
const PART: usize = 8;

/// Finishes a tile of floating-point sums.
///
/// # Safety
/// The whole CTA calls it. `p` describes live memory, with terms that `T` allows.
#[inline(always)]
pub unsafe fn reals<T: Terms, S: Shape, const SUMS: usize>(
    p: &Params,
    function: &impl Epilogue<T::Real>,
    work: &Work,
    sums: &mut [T::Real; SUMS],
) {
    // SAFETY: the whole CTA is here, and each place is bounded by the edges of a live output whose terms `T` allows.
    // Each part is one thread's.
    unsafe { for_each_part::<S, _>(p, work, sums, |at, values| finish::<T>(p, function, at, values)) }
}

/// Finishes a tile of integer sums.
///
/// # Safety
/// The whole CTA calls it. `p` describes live memory.
#[inline(always)]
pub unsafe fn integers<S: Shape, const SUMS: usize>(
    p: &Params,
    function: &impl Epilogue<f32>,
    work: &Work,
    sums: &mut [i32; SUMS],
) {
    // SAFETY: the whole CTA is here, each place is bounded by the edges of the live output, and each arm has the
    // output's type. Each part is one thread's.
    unsafe {
        for_each_part::<S, _>(p, work, sums, |at, values| {
            by_dtype!(p.epilogue.out().dtype, {
                I32 => epilogue::store_exact::<Fragments, PART>(&p.epilogue, at, &values),
            } else F16 | BF16 | F32 => finish::<Scaled<false>>(p, function, at, values.map(|sum| sum as f32)),
            never F64 | I8 | U8 | I16 | U16 | U32 | I64 | U64 | Bool | E4M3 | E5M2)
        })
    }
}

/// # Safety
/// `p` describes live memory, with terms that `T` allows. `at` is bounded by the output's edges, and its part is this
/// thread's alone.
#[inline(always)]
unsafe fn finish<T: Terms>(p: &Params, function: &impl Epilogue<T::Real>, at: &Place, mut values: [T::Real; PART]) {
    // SAFETY: `at` is bounded by the edges of the live output and terms, and these elements are this thread's alone.
    unsafe {
        epilogue::finish_at::<T, Fragments, PART>(&p.epilogue, function, at, &mut values, None);
        epilogue::store::<T, Fragments, PART>(&p.epilogue, at, &values);
    }
}

/// Adds up split-K's slices. The warps that then hold totals pass them to `write`, up to the last row of the output.
///
/// # Safety
/// The whole CTA calls it. If tiles are cut, the scheduler has counters and room for each reduction of each warp.
#[inline(always)]
unsafe fn for_each_part<S: Shape, R: Summand>(
    p: &Params,
    work: &Work,
    sums: &mut [R],
    write: impl Fn(&Place, [R; PART]),
) {
    const { assert!(S::TILE.warps[2] == 1 && !S::TILE.gated, "a warp holds whole sums of one product") };
    let (reductions, mut totalled) = (S::TILE.reductions(), 0u32);
    let (length, teams) = (sums.len() / reductions as usize, reductions * S::TILE.finishing_warps());
    for reduction in 0..reductions {
        let (team, sums) =
            (reductions * warp_index::<S>() + reduction, &mut sums[reduction as usize * length..][..length]);
        // SAFETY: the whole warp is here, and the scheduler has counters and room for `teams`. The planner counts each
        // reduction as a warp.
        totalled |=
            u32::from(unsafe { split_k::reduce_in_tree(&p.scheduler, &work.item, team, teams, sums) }) << reduction;
    }
    let ([rows, cols, _], [row, col], lane) = (S::TILE.per_warp(), work.corner::<S>(share::<S>()), warp::lane_here());
    let (strips, across) = (rows.min(work.end.saturating_sub(row)).div_ceil(16), cols / 16);
    for index in 0..hidden(strips * across) {
        keep_rolled();
        let at = work.place(p, row + index / across * 16 + lane / 4, col + index % across * 16 + lane % 4 * 2);
        if totalled >> (index / (length / PART) as u32) & 1 != 0 {
            write(&at, epilogue::part(sums, index));
        }
    }
}
