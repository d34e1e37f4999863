//! One tile of queries, and the steps in which it goes through its keys.

use super::coordinates;
use crate::abi::attention::dropout::Salts;
use crate::abi::attention::hopper::{Array, Params, Shape};
use crate::abi::attention::{Problem, Span};
use crate::ptx::memory::{self, Words};
use crate::ptx::warp;

/// A tile of queries.
#[derive(Clone, Copy)]
pub struct Work {
    /// The head and the origin of the queries, or for the producers those of the keys.
    pub batch: [u32; 2],
    /// It may be negative.
    pub first_query: i32,
    /// The queries and the keys in its sequence.
    pub queries: u32,
    pub length: u32,
    /// Which [piece](crate::abi::attention::hopper::Pieces) of the tile it is, and that piece's first step.
    pub piece: u32,
    pub step: Step,
    pub salts: Salts,
}

impl Work {
    /// The note which says that there is no more work.
    pub const NONE: [Words; 3] = [[0; 4]; 3];

    /// What the dispatcher tells the others.
    #[inline(always)]
    pub fn note(&self) -> [Words; 3] {
        let ([head, origin], Salts([of_queries, of_keys])) = (self.batch, self.salts);
        let steps = [self.length, self.piece, self.step.first_key as u32, self.step.start as u32];
        [[head, origin, self.first_query as u32, self.queries], steps, [of_queries, of_keys, 0, 0]]
    }

    /// Reads a note. The shuffles tell ptxas that all lanes agree.
    ///
    /// # Safety
    /// The whole warp calls it, once the note has been written.
    #[inline(always)]
    pub unsafe fn read(address: u32, shape: Shape) -> Self {
        // SAFETY: the note is 48 aligned bytes, whose writes the inbox's barrier has ordered before this.
        let vector = |index: u32| unsafe { memory::load_shared(address + 16 * index) };
        let note = [vector(0), vector(1), if shape.adjusts { vector(2) } else { [0; 4] }];
        let word = |index: usize| warp::from_lane(note[index / 4][index % 4], 0);
        let salts = if shape.adjusts { Salts([word(8), word(9)]) } else { Salts::default() };
        let (batch, step) = ([word(0), word(1)], Step { first_key: word(6) as i32, start: word(7) as i32 });
        Self { batch, first_query: word(2) as i32, queries: word(3), length: word(4), piece: word(5), step, salts }
    }

    /// Whether this is a tile, and not [`NONE`](Self::NONE).
    #[inline(always)]
    pub fn exists(&self) -> bool {
        self.queries != 0
    }

    /// The TMA's coordinates of the tile's `row`, in Q or the output.
    #[inline(always)]
    pub fn coordinates(&self, p: &Params, array: Array, row: u32) -> [u32; 4] {
        coordinates(p, array, self.token(row), self.batch)
    }

    /// The token of the tile's `row`. If there is no such query it is not below their number, as a negative one wraps.
    #[inline(always)]
    pub fn token(&self, row: u32) -> u32 {
        row.wrapping_add_signed(self.first_query)
    }

    /// Whether any of the tile's `count` rows from `first` on is a query.
    #[inline(always)]
    pub fn has_rows(&self, first: u32, count: u32) -> bool {
        self.token(first + count - 1) < self.queries + count - 1
    }

    /// The query that is nearest to `row`.
    #[inline(always)]
    pub fn query(&self, row: u32) -> u32 {
        ((self.token(row) as i32).max(0) as u32).min(self.queries - 1)
    }

    /// The keys that one row sees.
    #[inline(always)]
    pub fn sees(&self, p: &Problem, row: u32) -> Span {
        p.seen(self.query(row), self.query(row), self.queries, self.length)
    }

    /// Works out the first step of its piece. There is one even if that has no keys: it then lies before key 0.
    #[inline(always)]
    pub fn first_step(&self, p: &Params, shape: Shape) -> Step {
        let keys = p.problem.seen(self.query(0), self.query(shape.rows() - 1), self.queries, self.length);
        let end = (keys.end + p.page_box - 1) & p.page_box.wrapping_neg();
        let steps = (end - keys.start).div_ceil(shape.keys);
        let (each, over) = p.pieces.count.divide(steps);
        let (before, own) = (self.piece * each + self.piece.min(over), each + u32::from(self.piece < over));
        let end = if own == 0 { 0 } else { (end - before * shape.keys) as i32 };
        Step { first_key: end - shape.keys as i32, start: (end - (own * shape.keys) as i32).max(keys.start as i32) }
    }
}

/// One stage of keys, with their values.
///
/// Steps go backwards from the last key that the tile sees. So nothing past a sequence's length is ever loaded, which
/// matters as a weight of zero would not hide a NaN there. The last step may begin below key 0, where the TMA gives
/// zeros, even if sequences are packed. With pages, steps end where a box does.
#[derive(Clone, Copy, Default)]
pub struct Step {
    pub first_key: i32,
    /// The first key that the piece sees.
    pub start: i32,
}

impl Step {
    #[inline(always)]
    pub fn is_last(&self) -> bool {
        self.first_key <= self.start
    }

    #[inline(always)]
    pub fn advance(&mut self, shape: Shape) {
        self.first_key -= shape.keys as i32;
    }
}
