//! Finding a tile among packed sequences, whose starts only the device knows.
//!
//! Tiles are counted sequence by sequence, so none holds tokens of two. A warp looks at 32 sequences at once. The tokens
//! after the last sequence are padding, and so are all from the first sequence whose bounds are bad. The padding counts
//! as one more sequence, which has no tokens on the other side. So every token is in exactly one tile, whatever the
//! starts hold.

use crate::abi::Fault;
use crate::abi::attention::{Problem, Sequence};
use crate::fault::report_if;
use crate::ptx::float::keep_rolled;
use crate::ptx::memory::load_if;
use crate::ptx::warp;

/// The queries (`side` 0) or the keys (1) of packed sequences, cut into tiles of `height` rows. Its methods are for whole
/// warps.
#[derive(Clone, Copy)]
pub struct Tiling<'a> {
    pub p: &'a Problem,
    pub side: usize,
    pub rows_per_token: u32,
    pub height: u32,
}

/// How far a warp has got through the sequences. A CTA that does many tiles need not start each search afresh.
#[derive(Clone, Copy, Default)]
pub struct Search {
    /// A multiple of 32, and the tiles of the sequences before it.
    sequence: u32,
    tiles: u32,
}

/// A sequence, among the tiles of all.
#[derive(Clone, Copy)]
pub struct Found {
    pub sequence: Sequence,
    pub first_tile: u32,
    pub tiles: u32,
}

impl Tiling<'_> {
    /// The number of tiles.
    ///
    /// # Safety
    /// The whole warp calls it, after waiting for the kernel ahead. The problem is packed, and describes live memory.
    #[inline(always)]
    pub unsafe fn count(&self) -> u32 {
        let mut search = Search::default();
        // SAFETY: the same conditions, and the search is new.
        unsafe { self.find(&mut search, u32::MAX) };
        search.tiles
    }

    /// The sequence that holds `tile`, unless there are fewer tiles. If the search meets a bad start it reports that.
    ///
    /// # Safety
    /// As for [`count`](Self::count). `search` is new, or has found no later a tile.
    #[inline(always)]
    pub unsafe fn find(&self, search: &mut Search, tile: u32) -> Option<Found> {
        loop {
            keep_rolled();
            let lane = warp::lane_here();
            // SAFETY: the whole warp is here, the starts are live and ready, and those before these were good.
            let (own, ended) = unsafe { self.look(search.sequence, lane) };
            let tiles = self.tiles_of(&own);
            let end = search.tiles + warp::running_sum(tiles);
            let holders = warp::ballot(tile < end);
            if holders != 0 {
                // Only a shuffle from a constant lane tells ptxas that all lanes agree.
                let theirs = |value| warp::from_lane(warp::from_lane(value, holders.trailing_zeros()), 0);
                let sequence = Sequence {
                    index: theirs(own.index),
                    query_origin: theirs(own.query_origin),
                    queries: theirs(own.queries),
                    key_origin: theirs(own.key_origin),
                    keys: theirs(own.keys),
                };
                return Some(Found { sequence, first_tile: theirs(end - tiles), tiles: theirs(tiles) });
            }
            *search = Search { sequence: search.sequence + 32, tiles: warp::from_lane(end, 31) };
            if ended {
                return None;
            }
        }
    }

    /// How many tiles go before one of a `found` sequence, if those with more `left` to their sequence's end go first.
    ///
    /// # Safety
    /// As for [`count`](Self::count).
    #[inline(always)]
    pub unsafe fn place(&self, found: &Found, left: u32) -> u32 {
        let (mut first, mut ahead) = (0, 0);
        loop {
            keep_rolled();
            // SAFETY: the whole warp is here, the starts are live and ready, and those before these were good.
            let (own, ended) = unsafe { self.look(first, warp::lane_here()) };
            ahead += (self.tiles_of(&own) + u32::from(own.index < found.sequence.index)).saturating_sub(left);
            if ended {
                return warp::from_lane(warp::running_sum(ahead), 31);
            }
            first += 32;
        }
    }

    #[inline(always)]
    fn tiles_of(&self, sequence: &Sequence) -> u32 {
        let tokens = if self.side == 0 { sequence.queries } else { sequence.keys };
        (tokens * self.rows_per_token).div_ceil(self.height)
    }

    /// Reads the 32 sequences from `first`. Returns this lane's, and whether the padding is among them.
    ///
    /// # Safety
    /// As for [`count`](Self::count). The sequences before `first` exist, and have good bounds.
    #[inline(always)]
    unsafe fn look(&self, first: u32, lane: u32) -> (Sequence, bool) {
        let (p, index, is_paged) = (self.p, first + lane, self.p.pages.address != 0);
        // SAFETY: there is one entry more than there are sequences.
        let entry =
            |side: usize, at: u32| unsafe { load_if(at <= p.sequences, p.starts[side].at([0, 0], at, 0), 4)[0] };
        let queries = Bounds::new(index, [entry(0, index), entry(0, index + 1)], p.queries, true);
        let keys = Bounds::new(index, [entry(1, index), entry(1, index + 1)], p.keys, !is_paged);
        let (exists, worse) = (index < p.sequences, if queries.is_bad() { queries } else { keys });
        let last = warp::ballot(!exists | worse.is_bad()).trailing_zeros();
        // SAFETY: a packed call has a record for faults.
        unsafe {
            report_if(exists & (lane == last), p.fault, Fault::Size, (worse.size as i32).into(), worse.most.into())
        };

        let count = |side: usize, bounds: Bounds, all: u32| {
            let padding = if (lane == last) & (side == self.side) { all - bounds.start } else { 0 };
            if lane < last { bounds.size } else { padding }
        };
        let sequence = Sequence {
            index: if lane < last { index } else { p.sequences },
            query_origin: queries.start,
            queries: count(0, queries, p.queries),
            key_origin: if is_paged { index } else { keys.start },
            keys: count(1, keys, p.keys),
        };
        (sequence, last < 32)
    }
}

/// A sequence's queries or keys, given that the sequences before it are good.
#[derive(Clone, Copy)]
struct Bounds {
    start: u32,
    /// As an unsigned number, a negative one is too large.
    size: u32,
    most: u32,
}

impl Bounds {
    /// Sequences either `share` the `room`, or have that much each. A first start other than 0 is itself the bad size.
    #[inline(always)]
    fn new(index: u32, [start, end]: [u32; 2], room: u32, share: bool) -> Self {
        if (index == 0) & (start != 0) {
            return Self { start: 0, size: start, most: 0 };
        }
        Self { start, size: end.wrapping_sub(start), most: if share { room.wrapping_sub(start) } else { room } }
    }

    #[inline(always)]
    fn is_bad(self) -> bool {
        self.size > self.most
    }
}
