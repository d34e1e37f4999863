//! A warp's way from sums to the output: 16 rows of every 64.
//!
//! There are two routes. The [`general`] one serves every epilogue and every output, from a short loop. The tensor cores
//! may be idle meanwhile, so the common cases have an [`unrolled`] one, which does as little as it can. Both send
//! results through shared memory if they can: see [`staging`]. The narrowest tiles have a [`narrow`] route for
//! the unrolled one.

mod general;
mod matrix;
mod narrow;
mod send;
mod staging;
mod unrolled;
mod vectors;

pub use matrix::BiasAndMatrix;
pub use unrolled::{Held, Prefetch};
pub use vectors::Vectors;

use super::format::Format;
use super::{Config, Consumer, tiles};
use crate::abi::DType;
use crate::abi::hopper::{Params, Route};
use crate::gemm::epilogue::{Epilogue, Place};
use crate::number::Summand;
use crate::ptx::{float, tma, warp};
use crate::tile::segments::Search;
use staging::Staging;

type Terms<C> = <<C as Config>::A as Format>::Terms;

/// Where 16 rows start in the output.
#[derive(Clone, Copy, Default)]
pub struct Rows {
    batch: [u32; 2],
    row: u32,
    col: u32,
    /// The row after the last of their group, or of the output.
    end: u32,
}

impl Rows {
    /// The rows of a later block of 64, from a later column.
    #[inline(always)]
    fn at(&self, block: u32, col: u32) -> Self {
        Self { row: self.row + 64 * block, col: self.col + col, ..*self }
    }

    /// Where this thread's first sum belongs, in a later block and from a later column. The output and the tile bound it.
    #[inline(always)]
    fn place<C: Config>(&self, p: &Params, block: u32, col: u32) -> Place {
        let lane = warp::lane_here();
        let own = self.at(block, col + lane % 4 * 2);
        let place = Place::new(&p.gemm, own.batch, own.row + lane / 4, own.col);
        let cols = place.cols.min(C::SHAPE.cols() - col - lane % 4 * 2);
        Place { rows: self.end::<C>(p).saturating_sub(place.row), cols, ..place }
    }

    /// The end, which most kernels need no register for.
    #[inline(always)]
    fn end<C: Config>(&self, p: &Params) -> u32 {
        if C::SHAPE.takes_groups() { self.end } else { p.gemm.m }
    }
}

/// What a consumer's warp keeps from tile to tile. The whole warp calls each method, under the kernel's conditions.
pub struct Output<'a, C, E> {
    p: &'a Params,
    epilogue: &'a E,
    /// The warp's first row in a tile, and in the output.
    first_row: u32,
    rows: Rows,
    search: Search,
    staging: Staging<'a, C>,
    held: &'a mut Held,
}

impl<'a, C: Config, E: Epilogue<f32>> Output<'a, C, E> {
    #[inline(always)]
    pub fn new(p: &'a Params, epilogue: &'a E, me: Consumer, held: &'a mut Held) -> Self {
        let (first_row, staging) = (me.row, Staging::new(p, 4 * me.index + me.quarter));
        Self { p, epilogue, first_row, rows: Rows::default(), search: Search::default(), staging, held }
    }

    /// Stores what is left of the last tile, moves on to item `index`, and starts to fetch what its epilogue will read.
    ///
    /// # Safety
    /// The item exists, and is later than the last.
    #[inline(always)]
    pub unsafe fn begin(&mut self, index: u32) {
        // SAFETY: the whole warp is here, and the item exists. Nothing is held once the last tile has been flushed.
        unsafe {
            self.flush();
            let (tile, col) = tiles::locate::<C>(self.p, &mut self.search, float::hidden(index)).unwrap_unchecked();
            self.rows = Rows { batch: tile.item.batch, row: tile.row + self.first_row, col, end: tile.end };
            if self.is_narrow() {
                self.aim()
            } else if self.is_unrolled() {
                self.fetch()
            } else {
                self.prefetch()
            }
        }
    }

    /// Whether the tile's rows from `row` on are past the end of their group, where two consumers share a tile.
    #[inline(always)]
    pub fn is_outside(&self, row: u32) -> bool {
        // The shuffle tells ptxas that all lanes agree.
        (C::SHAPE.takes_groups() && C::SHAPE.tile_warps() == 8)
            && warp::from_lane((self.rows.row - self.first_row + row >= self.rows.end).into(), 0) != 0
    }

    /// Finishes this warp's sums of the tile that was [begun](Self::begin), and stores them or leaves some for later.
    ///
    /// # Safety
    /// The sums are whole.
    #[inline(always)]
    pub unsafe fn store(&mut self, sums: &mut [f32]) {
        if <C::A as Format>::Sum::IS_INTEGER && !self.is_exact() {
            (0..sums.len()).for_each(|i| sums[i] = sums[i].to_bits() as i32 as f32);
        }
        // SAFETY: the whole warp is here, and the host has chosen a route that serves the problem.
        unsafe {
            if const { C::SHAPE.can_unroll() } && self.is_unrolled() {
                return self.store_unrolled(sums);
            }
            if const { C::SHAPE.has_narrow_route() } && self.is_narrow() {
                return self.store_narrow(sums);
            }
            self.store_general(sums);
        }
        // This route holds nothing. Saying so frees those registers for it.
        *self.held = Held::default();
    }

    /// Stores what is left, and waits until the TMA has read it: shared memory ends with the CTA.
    ///
    /// # Safety
    /// There are no more tiles.
    #[inline(always)]
    pub unsafe fn finish(mut self) {
        // SAFETY: the whole warp is here.
        unsafe { self.flush() };
        tma::wait_until_read::<0>();
    }

    /// Whether the epilogue takes `route`. Hidden, as the answers to many such questions would be worked out ahead of
    /// all loops, and not fit in the predicate registers.
    #[inline(always)]
    fn takes(&self, route: Route) -> bool {
        float::hidden(self.p.route as u32) == route as u32
    }

    #[inline(always)]
    fn is_unrolled(&self) -> bool {
        C::SHAPE.can_unroll() && !self.takes(Route::General)
    }

    #[inline(always)]
    fn is_narrow(&self) -> bool {
        C::SHAPE.has_narrow_route() && self.takes(Route::Plain)
    }

    /// Whether the sums are i32, to be stored as they are.
    #[inline(always)]
    fn is_exact(&self) -> bool {
        <C::A as Format>::Sum::IS_INTEGER && float::hidden(self.p.gemm.epilogue.out().dtype as u32) == DType::I32 as u32
    }
}
