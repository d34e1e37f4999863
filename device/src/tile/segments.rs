//! Finding a tile among segments: runs of rows, such as a grouped product's, whose lengths only the device knows.
//!
//! Tiles are counted segment by segment, and each segment's first tile starts at its first row, so nothing is padded. A
//! warp looks at 32 segments at once: running totals of their rows and tiles show which of them holds a tile.

use crate::abi::{Fault, Segments};
use crate::fault;
use crate::ptx::memory::load_if;
use crate::ptx::{float, warp};
use core::ops::Range;

/// One segment, among the rows and among the tiles of all.
#[derive(Clone, Copy)]
pub struct Segment {
    pub index: u32,
    pub start: u32,
    pub end: u32,
    pub first_tile: u32,
    pub tiles: u32,
}

/// Segments of `rows` rows in all, cut into tiles of `height` rows.
#[derive(Clone, Copy)]
pub struct Tiled<'a> {
    pub segments: &'a Segments,
    pub rows: u32,
    pub height: u32,
}

/// How far a warp has got through the segments. A CTA that does many tiles need not start each search afresh.
#[derive(Clone, Copy, Default)]
pub struct Search {
    /// A multiple of 32, and the rows and the tiles of the segments before it.
    segment: u32,
    rows: u32,
    tiles: u32,
}

/// The 32 segments that a warp has read last, one to a lane, and the number of the next.
#[derive(Clone, Copy, Default)]
pub struct Cursor {
    start: u32,
    end: u32,
    next: u32,
}

/// The sum of `value` over this lane and those below it, or `most` if that is less. Both are below 2³¹.
#[inline(always)]
fn running_total(mut value: u32, lane: u32, most: u32) -> u32 {
    for step in 0..5 {
        let below = warp::from_below(value, 1 << step);
        value = (value + if lane >= 1 << step { below } else { 0 }).min(most);
    }
    value
}

impl Tiled<'_> {
    /// Reads the 32 segments from `at`. Returns this lane's with its length as given, and the place after them all.
    ///
    /// # Safety
    /// The whole warp calls it, and the lengths are live memory.
    #[inline(always)]
    unsafe fn look(&self, at: &Search, lane: u32) -> (Segment, i32, Search) {
        let (segments, index) = (self.segments, at.segment + lane);
        let address = segments.lengths.wrapping_add(u64::from(index).wrapping_mul(segments.stride as u64));
        // SAFETY: only a segment that exists is read.
        let length = unsafe { load_if(index < segments.count, address, 4) }[0] as i32;
        let end = at.rows + running_total(length.max(0) as u32, lane, self.rows - at.rows);
        let start = (warp::from_below(end, 1) * lane.min(1)).max(at.rows);
        let tiles = (end - start).div_ceil(self.height);
        let tiles_end = at.tiles + running_total(tiles, lane, self.rows);
        let next =
            Search { segment: at.segment + 32, rows: warp::from_lane(end, 31), tiles: warp::from_lane(tiles_end, 31) };
        (Segment { index, start, end, first_tile: tiles_end - tiles, tiles }, length, next)
    }

    /// The rows of the segment numbered `index`, clamped as by [`find`](Self::find).
    ///
    /// # Safety
    /// As for [`count`](Self::count). `cursor` is new, or was last used for no later a segment.
    #[inline(always)]
    pub unsafe fn rows_of(&self, cursor: &mut Cursor, index: u32) -> Range<u32> {
        while cursor.next <= index {
            float::keep_rolled();
            let at = Search { segment: cursor.next, rows: warp::from_lane(cursor.end, 31), tiles: 0 };
            // SAFETY: the whole warp is here, and the lengths are ready.
            let Segment { start, end, .. } = unsafe { self.look(&at, warp::lane_here()) }.0;
            *cursor = Cursor { start, end, next: cursor.next + 32 };
        }
        warp::from_lane(cursor.start, index % 32)..warp::from_lane(cursor.end, index % 32)
    }

    /// The number of tiles.
    ///
    /// # Safety
    /// The whole warp calls it, after waiting for the kernel ahead. The segments describe live memory.
    #[inline(always)]
    pub unsafe fn count(&self) -> u32 {
        let mut at = Search::default();
        while at.segment < self.segments.count {
            float::keep_rolled();
            // SAFETY: the whole warp is here, and the lengths are ready.
            at = unsafe { self.look(&at, warp::lane_here()) }.2;
        }
        at.tiles
    }

    /// The segment that holds `tile`, unless there are fewer tiles. A length that is negative, or that overruns the rows
    /// that are left, is clamped. If the search `reports`, it reads all lengths and tells the host of the first such.
    ///
    /// # Safety
    /// As for [`count`](Self::count). `search` is new, or was last used for no later a tile.
    #[inline(always)]
    pub unsafe fn find(&self, search: &mut Search, tile: u32, mut reports: bool) -> Option<Segment> {
        let (mut at, mut found, lane) = (*search, None, warp::lane_here());
        while at.segment < self.segments.count && (found.is_none() || reports) {
            float::keep_rolled();
            // SAFETY: the whole warp is here, and the lengths are ready.
            let (own, length, next) = unsafe { self.look(&at, lane) };

            let bad = warp::ballot(reports && length as u32 != own.end - own.start);
            if lane == bad.trailing_zeros() {
                // SAFETY: the host keeps the record for this purpose.
                unsafe {
                    fault::report(self.segments.fault, Fault::Size, length.into(), (self.rows - own.start).into())
                };
            }
            reports &= bad == 0;

            let holders = warp::ballot(tile < own.first_tile + own.tiles);
            if found.is_none() && holders != 0 {
                let holder = holders.trailing_zeros();
                let [start, end, first_tile, tiles] =
                    [own.start, own.end, own.first_tile, own.tiles].map(|value| warp::from_lane(value, holder));
                (*search, found) = (at, Some(Segment { index: at.segment + holder, start, end, first_tile, tiles }));
            }
            at = next;
        }
        found
    }
}
