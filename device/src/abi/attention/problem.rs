//! What every attention kernel is told, and which keys a query may see.

use super::dropout::Dropout;
use crate::abi::{DType, Divisor, Matrix};

/// The largest head size, of keys and of values.
pub const MAX_HEAD_SIZE: u32 = 256;
/// The most queries, and the most keys, in a sequence. A window this wide hides nothing.
pub const MAX_TOKENS: u32 = 1 << 30;

/// One call. A matrix's batch index is `[head, sequence]`, and its rows are tokens. An absent one has the address 0.
///
/// Where sequences are packed, the stride from sequence to sequence is that from token to token. So a [`Sequence`]'s
/// origins serve as batch indices either way.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Problem {
    pub q: Matrix,
    /// With `pages`, these two have a page in place of the sequence, and that page's tokens as rows.
    pub k: Matrix,
    pub v: Matrix,
    pub out: Matrix,
    /// One column of f32.
    pub lse: Matrix,
    /// A row for each query and a column for each key, of `bool` and of `bias_dtype`.
    pub mask: Matrix,
    pub bias: Matrix,
    /// A row of i32 for each sequence: its length, and its pages.
    pub lengths: Matrix,
    pub pages: Matrix,
    /// Of packed queries and of their keys, a column of i32: where each sequence starts, and where the last ends.
    pub starts: [Matrix; 2],
    /// An element of `sink_dtype` for each head.
    pub sinks: Matrix,
    pub dropout: Dropout,
    /// Where a bad length or page is reported.
    pub fault: u64,
    /// The rows of all sequences and query heads together number less than 2³¹.
    pub sequences: u32,
    pub kv_heads: Divisor,
    /// Query head h uses the keys and values of head h / `group`.
    pub group: Divisor,
    /// Those of one sequence, or of all if they are packed.
    pub queries: u32,
    /// The room for keys in a sequence, which is its length unless `lengths` or `starts` says otherwise.
    pub keys: u32,
    pub head_size: u32,
    pub value_size: u32,
    /// How far a query sees before and after its own position, up to [`MAX_TOKENS`]. A causal one sees 0 after.
    pub before: u32,
    pub after: u32,
    /// Without `pages`, each sequence counts as one page.
    pub page_size: Divisor,
    pub page_count: u32,
    /// Unless this is 0, each product of a query and a key gives way to the tanh of its product with this. The scale
    /// is then the cap.
    pub softcap: f32,
    pub scale: Scale,
    pub dtype: DType,
    pub bias_dtype: DType,
    pub sink_dtype: DType,
}

/// One sequence: where its tokens are, and how many.
#[derive(Clone, Copy, Debug)]
pub struct Sequence {
    pub index: u32,
    /// Its batch index in Q, the output and the log-sum-exp.
    pub query_origin: u32,
    pub queries: u32,
    /// Its batch index in K and V, or in the page table if there is one.
    pub key_origin: u32,
    pub keys: u32,
}

/// How the products of queries and keys become powers of two.
///
/// A positive scale keeps the order of scores, so it can wait for the exponential, where it costs nothing. Any other
/// scale cannot, nor can one that a bias follows.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Scale {
    /// Multiplies each product before it is biased or masked. It is 1 if the scale can wait.
    pub early: f32,
    /// The rest of the scale, which is positive.
    pub late: f32,
    /// `late`·log₂e.
    pub exponent: f32,
}

impl Scale {
    pub fn new(scale: f64, biased: bool) -> Self {
        let exponent = |late: f64| (late * core::f64::consts::LOG2_E) as f32;
        // Kernels also divide by the exponent, and that must neither overflow a score nor underflow.
        let waits = !biased && (1e-27..1e30).contains(&scale);
        let (early, late) = if waits { (1.0, scale) } else { (scale, 1.0) };
        Self { early: early as f32, late: late as f32, exponent: exponent(late) }
    }
}

/// The keys from `start` to before `end`, which is not less.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    #[inline(always)]
    pub fn count(self) -> u32 {
        self.end - self.start
    }

    #[inline(always)]
    pub fn contains(self, key: u32) -> bool {
        key.wrapping_sub(self.start) < self.count()
    }

    /// The part of it that is in `other`.
    #[inline(always)]
    pub fn within(self, other: Self) -> Self {
        Self { start: self.start.max(other.start).min(other.end), end: self.end.max(other.start).min(other.end) }
    }
}

impl Problem {
    /// The number of query heads.
    #[inline(always)]
    pub fn heads(&self) -> u32 {
        self.kv_heads.get() * self.group.get()
    }

    /// How many rows of Q share one head of keys.
    #[inline(always)]
    pub fn rows(&self) -> u32 {
        self.queries * self.group.get()
    }

    #[inline(always)]
    pub fn is_packed(&self) -> bool {
        self.starts[0].address != 0
    }

    /// A sequence that is not packed, and has `length` keys.
    #[inline(always)]
    pub fn sequence(&self, index: u32, length: u32) -> Sequence {
        Sequence { index, query_origin: index, queries: self.queries, key_origin: index, keys: length }
    }

    /// Whether scores need more than the window's mask: a cap, an early scale, a bias or a mask in memory.
    #[inline(always)]
    pub fn adjusts_scores(&self) -> bool {
        (self.softcap != 0.0) | (self.scale.early != 1.0) | (self.bias.address | self.mask.address != 0)
    }

    /// The keys within the window of any query from `first` to `last`, in a sequence of so many `queries` and `keys`.
    /// Its last query stands at its last key. Both queries are below `queries`.
    #[inline(always)]
    pub fn seen(&self, first: u32, last: u32, queries: u32, keys: u32) -> Span {
        Span {
            start: (first + keys).saturating_sub(queries + self.before),
            end: (last + keys + 1 + self.after).saturating_sub(queries).min(keys),
        }
    }

    /// [`seen`](Self::seen), for a sequence that is not packed, and has `length` keys.
    #[inline(always)]
    pub fn visible(&self, first: u32, last: u32, length: u32) -> Span {
        self.seen(first, last, self.queries, length)
    }
}
