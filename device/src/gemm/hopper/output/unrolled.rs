//! The common epilogues, for an output that the TMA can store.
//!
//! Each step is one unrolled pass over the accumulators, skipped if not needed. What the steps read has been fetched
//! during the main loop, and what the slots have no room for is kept, rounded, and stored during the next one.

use super::staging::Staging;
use super::{Config, Epilogue, Format, Output, Rows};
use crate::abi::SWIZZLE_BYTES;
use crate::abi::hopper::{Params, Route};
use crate::gemm::epilogue::{self, Inputs, Terms};
use crate::number::Number;
use crate::ptx::memory::Words;
use crate::tile::fragment_offset;

/// The registers that a thread has beside its accumulators.
#[derive(Default)]
pub struct Held {
    pub(super) bias: [u32; 4],
    /// A warp's rows of four parts. First they hold the last tile's results, and then what this one's epilogue reads.
    pub(super) parts: [[Words; 4]; 4],
    /// Whether those results have yet to be stored.
    has_results: bool,
}

/// Which inputs the epilogue can have fetched into [`Held`]. The host takes this route only if there are no others.
///
/// The whole warp calls both methods, under the kernel's conditions.
#[allow(clippy::missing_safety_doc)]
pub trait Prefetch {
    /// Starts to fetch those of a warp's `rows`, while no results are held.
    unsafe fn fetch<C: Config>(p: &Params, rows: &Rows, held: &mut Held);

    /// What was fetched.
    unsafe fn inputs<'a, C: Config>(
        p: &'a Params,
        rows: &'a Rows,
        held: &'a Held,
        staging: &'a Staging<'a, C>,
    ) -> impl Inputs<f32>;
}

/// The rows and columns from a thread's first sum to the one numbered `index`.
#[inline(always)]
pub fn offset<C: Config>(index: usize) -> (u32, u32) {
    let own = C::SHAPE.cols() as usize / 2;
    let (down, across) = fragment_offset(index % own);
    ((index / own) as u32 * 64 + down, across)
}

/// The block and first column of part `index`, of results with `bytes` each.
const fn place<C: Config>(bytes: usize, index: usize) -> (u32, u32) {
    let width = SWIZZLE_BYTES / bytes as u32;
    let across = C::SHAPE.cols().div_ceil(width);
    (index as u32 / across, index as u32 % across * width)
}

/// Its squares, of 32 bytes in each row. A tile's last part may have fewer than four.
const fn squares<C: Config>(bytes: usize, index: usize) -> usize {
    let left = (C::SHAPE.cols() - place::<C>(bytes, index).1) as usize * bytes / 32;
    if left < 4 { left } else { 4 }
}

type Narrow<C> = <super::Terms<C> as Terms>::Narrow;

impl<C: Config, E: Epilogue<f32>> Output<'_, C, E> {
    /// Whether the results may have two bytes, and whether they may have four.
    const CAN_BE_NARROW: bool = Narrow::<C>::BYTES == 2;
    const CAN_BE_WIDE: bool = Narrow::<C>::BYTES == 4 || super::Terms::<C>::SCALED;

    /// # Safety
    /// The whole warp calls it, while it holds no results.
    #[inline(always)]
    pub(super) unsafe fn fetch(&mut self) {
        if self.takes(Route::Fused) {
            // SAFETY: the whole warp is here, and has flushed what it held.
            unsafe { <C::A as Format>::Prefetch::fetch::<C>(self.p, &self.rows, self.held) }
        }
    }

    /// # Safety
    /// The whole warp calls it, after [`fetch`](Self::fetch), on a route whose output has a tensor map.
    #[inline(always)]
    pub(super) unsafe fn store_unrolled(&mut self, sums: &mut [f32]) {
        let e = &self.p.gemm.epilogue;
        let (sums, gate) = sums.split_at_mut((C::SHAPE.row_blocks() * C::SHAPE.cols() / 2) as usize);
        // SAFETY: the whole warp is here, and has fetched the inputs. The output has a map, and the type that it says.
        unsafe {
            if self.takes(Route::Fused) {
                let inputs = <C::A as Format>::Prefetch::inputs(self.p, &self.rows, self.held, &self.staging);
                epilogue::finish(e, self.epilogue, &inputs, sums, C::SHAPE.gated.then_some(gate));
            }
            if const { Self::CAN_BE_WIDE } && (!Self::CAN_BE_NARROW || self.is_wide()) {
                self.store_as::<f32>(sums)
            } else if const { Self::CAN_BE_NARROW && Self::CAN_BE_WIDE }
                && epilogue::is_other::<super::Terms<C>>(e.out())
            {
                self.store_as::<<super::Terms<C> as Terms>::Other>(sums)
            } else if const { Self::CAN_BE_NARROW } {
                self.store_as::<Narrow<C>>(sums)
            }
        }
    }

    /// Stores the results that are held, if any are.
    ///
    /// # Safety
    /// The whole warp calls it.
    #[inline(always)]
    pub(super) unsafe fn flush(&mut self) {
        if const { C::SHAPE.deferred_parts(4) > 0 } && core::mem::take(&mut self.held.has_results) {
            // SAFETY: the whole warp is here, and the results are of the size that the output has.
            unsafe {
                if const { Self::CAN_BE_WIDE } && (!Self::CAN_BE_NARROW || self.is_wide()) {
                    self.send_held::<f32>()
                } else if const { Self::CAN_BE_NARROW } {
                    self.send_held::<Narrow<C>>()
                }
            }
        }
    }

    #[inline(always)]
    fn is_wide(&self) -> bool {
        self.p.outlet.matrix.col_stride == 4
    }

    /// Rounds results to `U`, stores the first parts, and holds the others.
    ///
    /// # Safety
    /// The whole warp calls it, and the output holds `U`s and has a tensor map.
    #[inline(always)]
    unsafe fn store_as<U: Number<Sum = f32>>(&mut self, sums: &[f32]) {
        let rounded = |part: usize, square: usize| {
            let ((block, col), count) = (place::<C>(U::BYTES, part), 16 / U::BYTES);
            U::pack(&sums[(block * C::SHAPE.cols() + col) as usize / 2 + count * square..][..count])
        };
        let parts = const { C::SHAPE.parts(U::BYTES as u32) as usize };
        let now = parts - const { C::SHAPE.deferred_parts(U::BYTES as u32) as usize };
        for round in 0..now.div_ceil(2) {
            // SAFETY: the whole warp is here.
            unsafe { self.send::<U>(2 * round, rounded) };
        }
        for index in 4 * now..4 * parts {
            if index % 4 < squares::<C>(U::BYTES, index / 4) {
                self.held.parts[index / 4 - now][index % 4] = rounded(index / 4, index % 4);
            }
        }
        self.held.has_results = now < parts;
    }

    /// # Safety
    /// As for [`store_as`](Self::store_as), which left the results.
    #[inline(always)]
    unsafe fn send_held<U: Number>(&self) {
        let deferred = const { C::SHAPE.deferred_parts(U::BYTES as u32) as usize };
        let first = const { C::SHAPE.parts(U::BYTES as u32) as usize } - deferred;
        for round in 0..deferred.div_ceil(2) {
            // SAFETY: the whole warp is here.
            unsafe { self.send::<U>(first + 2 * round, |part, square| self.held.parts[part - first][square]) };
        }
    }

    /// Stores the round of parts that starts with part `first`, given the `words` of each part's four squares.
    ///
    /// # Safety
    /// As for [`store_as`](Self::store_as).
    #[inline(always)]
    unsafe fn send<U: Number>(&self, first: usize, words: impl Fn(usize, usize) -> Words) {
        let count = (const { C::SHAPE.parts(U::BYTES as u32) as usize } - first).min(2);
        let at = |index: usize| {
            let (block, col) = place::<C>(U::BYTES, first + index);
            (self.rows.at(block, col), squares::<C>(U::BYTES, first + index))
        };
        // SAFETY: the whole warp is here, and the output has a map.
        unsafe { self.staging.afresh().send_whole::<U>(count, at, |part, square| words(first + part, square)) };
    }
}
