//! From the warps' fragments to the output, by way of shared memory and, if k is split, of scratch memory.

use super::slices::Slices;
use super::{Element, share, sync};
use crate::abi::Activation;
use crate::abi::dmma::Shape;
use crate::abi::gemm::{EpilogueParams, Params};
use crate::gemm::epilogue::{Place, Spaced};
use crate::gemm::groups::GroupTile;
use crate::ptx::float::{hidden, keep_rolled, opaque};
use crate::ptx::memory::{dynamic_shared, prefetch_l2_if, shared};
use crate::ptx::warp;
use crate::tile::fragment_offset;
use cuda_std::thread;

/// The tile as the output lies: a staged row is a row of the output if its elements are adjacent, and otherwise a column.
#[derive(Clone, Copy)]
struct Staging {
    row_major: bool,
}

impl Staging {
    #[inline(always)]
    fn of<S: Shape>(p: &Params) -> Self {
        Self { row_major: p.epilogue.out().matrix.row_stride != S::TILE.element_bytes.into() }
    }

    /// Evaluates `function` of the elements in a staged row. Each arm has a constant, so a division by it is a shift.
    #[inline(always)]
    fn with_length<S: Shape, R>(self, function: impl Fn(u32) -> R) -> R {
        if self.row_major { function(S::TILE.cols) } else { function(S::TILE.rows) }
    }

    /// The place in the output of one element of one staged row.
    #[inline(always)]
    fn place<S: Shape>(self, p: &Params, work: &GroupTile, staged_row: u32, element: u32) -> Place {
        let (down, across) = if self.row_major { (staged_row, element) } else { (element, staged_row) };
        let (row, col) = (work.row + down, work.item.tile_col * S::TILE.cols + across);
        Place { rows: work.end.saturating_sub(row), ..Place::new(p, work.item.batch, row, col) }
    }
}

/// Starts to bring the tile's part of the old output and of the residual into L2, where the product has them.
///
/// # Safety
/// `p` describes live memory, and the kernel ahead has ended.
#[inline(always)]
pub unsafe fn prefetch_terms<S: Shape>(p: &Params, work: &GroupTile) {
    const MATRICES: u32 = 1 << EpilogueParams::OUT | 1 << EpilogueParams::RESIDUAL;
    let (staging, mut left) = (Staging::of::<S>(p), hidden(p.epilogue.reads & MATRICES));
    while left != 0 {
        keep_rolled();
        // SAFETY: `reads` has a bit for each of the terms, and no other.
        let term = unsafe { p.epilogue.terms.get_unchecked(left.trailing_zeros() as usize) };
        // One thread for each 64 bytes.
        let (run, mut first) = (64 / S::TILE.element_bytes, thread::thread_idx_x());
        while first * run < S::TILE.rows * S::TILE.cols {
            keep_rolled();
            let (row, element) = staging.with_length::<S, _>(|length| (first * run / length, first * run % length));
            let at = staging.place::<S>(p, work, row, element);
            // SAFETY: only an element inside the term is named.
            unsafe { prefetch_l2_if(at.rows > 0 && at.cols > 0, term.matrix.at(at.batch, at.row, at.col)) };
            first += S::TILE.threads();
        }
        left &= left - 1;
    }
}

/// Adds up the warps and the slices that share the tile, runs the epilogue and stores the results.
///
/// # Safety
/// All threads that multiply call it, with shared memory free. `p` describes live memory. For each cut tile the scheduler has
/// the counters of a tree, and room for each slice.
#[inline(always)]
pub unsafe fn all<T: Element, S: Shape, const SUMS: usize, const PART: usize>(
    p: &Params,
    work: &GroupTile,
    sums: &[f64; SUMS],
) {
    let (tile, staging, id) = (S::TILE, Staging::of::<S>(p), hidden(thread::thread_idx_x()));
    let pitch = staging.with_length::<S, _>(|length| tile.staging_pitch_bytes(length));
    // SAFETY: shared memory is free, and all are here.
    unsafe {
        stage::<T, S, SUMS>(staging, pitch, sums);
        sync::<S>();
    }

    // Neighbouring threads have neighbouring results, and each has one in every so many staged rows.
    let (own_row, element, spacing) =
        staging.with_length::<S, _>(|length| (id / length, id % length, tile.threads() / length));
    let corner = staging.place::<S>(p, work, 0, 0);
    let rows = if staging.row_major { corner.rows.min(tile.rows) } else { corner.cols.min(tile.cols) };
    let e = &p.epilogue;
    if work.item.slices == 1 && e.reads & e.reads.wrapping_sub(1) == 0 && e.activation == Activation::Identity {
        let places = Spaced::<T>::new(staging.place::<S>(p, work, own_row, element), spacing, staging.row_major);
        let mut address = own_row * pitch + element * tile.element_bytes;
        // SAFETY: a barrier follows the staging. The sums are read in order, no more of them than a thread has, and their
        // places are this thread's alone.
        return unsafe {
            places.finish_linear(e, tile.results(), || {
                let [sum] = staged::<T, S, 1>(address, 0);
                address = opaque(address + spacing * pitch);
                sum
            })
        };
    }
    let mut slices = Slices::<T, S>::new(&p.scheduler, &work.item);
    loop {
        keep_rolled();
        let (mut row, mut offset) = (own_row, 16 * id);
        while row < rows {
            keep_rolled();
            // SAFETY: a barrier follows the staging, and a turn the slices' stores. Each place in the scratch memory and
            // in the output is this thread's alone.
            unsafe {
                let values = match slices.is_leaf() {
                    true => staged::<T, S, PART>(row * pitch + element * tile.element_bytes, spacing * pitch),
                    false => slices.sum::<PART>(offset),
                };
                if slices.is_root() {
                    let first = staging.place::<S>(p, work, row, element);
                    Spaced::<T>::new(first, spacing, staging.row_major).finish(&p.epilogue, values);
                } else {
                    slices.store(offset, &values);
                }
            }
            row += PART as u32 * spacing;
            offset += tile.threads() * (PART as u32 * tile.element_bytes).max(16);
        }
        // SAFETY: all are here, and have stored their node's sums.
        if slices.is_root() || !unsafe { slices.climb() } {
            return;
        }
    }
}

/// Rounds a thread's sums, and leaves them in shared memory.
///
/// # Safety
/// No thread is using shared memory.
#[inline(always)]
unsafe fn stage<T: Element, S: Shape, const SUMS: usize>(staging: Staging, pitch: u32, sums: &[f64; SUMS]) {
    let ([row, col, along], lane, bytes) = (share::<S>(), warp::lane_here(), S::TILE.element_bytes);
    let (down, across) = if staging.row_major { (pitch, bytes) } else { (bytes, pitch) };
    let first = along * S::TILE.staging_bytes() + (row + lane / 4) * down + (col + lane % 4 * 2) * across;
    let (mut strip, length) = (dynamic_shared() + first, S::TILE.per_warp()[1] as usize / 2);
    for start in (0..SUMS / length).map(|i| i * length) {
        for i in 0..length {
            let (below, beside) = fragment_offset(i);
            // SAFETY: each place has one thread to write it.
            unsafe { *shared(strip + below * down + beside * across) = T::constant(sums[start + i]) };
        }
        strip = opaque(strip + 16 * down);
    }
}

/// The staged results from `offset` on, `stride` apart, each added up over the warps along k.
///
/// # Safety
/// They are inside the tile, and a barrier has followed their writes.
#[inline(always)]
unsafe fn staged<T: Element, S: Shape, const PART: usize>(offset: u32, stride: u32) -> [T; PART] {
    let (mut values, mut address) = ([T::ZERO; PART], dynamic_shared() + offset);
    for i in 0..PART {
        // SAFETY: each of the warps along k has staged this result.
        let of_warp = |along: u32| unsafe { *shared::<T>(address + along * S::TILE.staging_bytes()) };
        values[i] = (1..S::TILE.warps[2]).fold(of_warp(0), |sum, along| sum + of_warp(along));
        address = opaque(address + stride);
    }
    values
}
