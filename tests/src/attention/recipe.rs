//! Describing a call in a few numbers, and making its arrays.

use super::tensor::{Index, Tensor, indices};
use crate::ops::array::{Placement, noise};
use ferrogemm::Layout;
use ferrogemm::internal::abi::DType;

#[derive(Clone, Debug)]
pub struct Recipe {
    pub dtype: DType,
    pub batch: usize,
    pub kv_heads: usize,
    /// Query heads for each head of keys.
    pub group: usize,
    pub queries: usize,
    /// With pages, it is rounded up to whole ones.
    pub keys: usize,
    pub head_size: usize,
    pub value_size: usize,
    pub scale: Option<f64>,
    pub softcap: Option<f64>,
    pub sinks: Option<DType>,
    /// The probability and the seed.
    pub dropout: Option<(f64, i64)>,
    /// The queries and the keys of each sequence that is packed into a batch of one. Any tokens left over are padding.
    pub packed: Option<Vec<[usize; 2]>>,
    pub scratch_limit: Option<usize>,
    pub causal: bool,
    pub window: [usize; 2],
    /// Which axes each has in full; it broadcasts along the others.
    pub mask: Option<[bool; 4]>,
    pub bias: Option<([bool; 4], DType)>,
    pub lengths: Option<Vec<usize>>,
    pub page_size: Option<usize>,
    /// Of Q, K, V, the output and the rest. Each is packed unless it is given.
    pub placements: [Option<Placement>; 5],
}

/// A recipe's arrays. Every slot of K and V that is not in use holds NaN, and every such entry of the page table −1.
#[derive(Clone)]
pub struct Problem {
    pub recipe: Recipe,
    pub q: Tensor,
    pub k: Tensor,
    pub v: Tensor,
    pub mask: Option<Tensor>,
    pub bias: Option<Tensor>,
    pub lengths: Option<Tensor>,
    pub pages: Option<Tensor>,
    pub sinks: Option<Tensor>,
    pub starts: Option<[Tensor; 2]>,
    pub out: Tensor,
    pub lse: Tensor,
}

/// One sequence. Its tokens lie in the `batch` of that number, from its `first_query` and its `first_key` on.
#[derive(Clone, Copy, Default)]
pub struct Sequence {
    pub index: usize,
    pub batch: usize,
    pub first_query: usize,
    pub queries: usize,
    pub first_key: usize,
    pub keys: usize,
}

/// Evenly from −2 to 2, and unrelated for each `seed`.
pub fn random(seed: usize) -> impl Fn(Index) -> f64 {
    move |[a, b, c, d]| {
        (noise((((seed * 1009 + a) * 251 + b) * 1_000_003 + c) * 65_537 + d) % 65536) as f64 / 16384.0 - 2.0
    }
}

impl Recipe {
    /// One head of one sequence, with no options.
    pub fn new(dtype: DType, queries: usize, keys: usize, head_size: usize) -> Self {
        Self {
            dtype,
            batch: 1,
            kv_heads: 1,
            group: 1,
            queries,
            keys,
            head_size,
            value_size: head_size,
            scale: None,
            softcap: None,
            sinks: None,
            dropout: None,
            packed: None,
            scratch_limit: None,
            causal: false,
            window: [usize::MAX; 2],
            mask: None,
            bias: None,
            lengths: None,
            page_size: None,
            placements: Default::default(),
        }
    }

    pub fn heads(&self) -> usize {
        self.kv_heads * self.group
    }

    /// Every sequence. Packed ones end with the padding, which has no keys.
    pub fn sequences(&self) -> Vec<Sequence> {
        let Some(packed) = &self.packed else {
            let keys = |index: usize| self.lengths.as_ref().map_or(self.room(), |lengths| lengths[index]);
            let whole = Sequence { queries: self.queries, ..Sequence::default() };
            return (0..self.batch).map(|index| Sequence { index, batch: index, keys: keys(index), ..whole }).collect();
        };
        let (mut sequences, mut next) = (Vec::new(), Sequence::default());
        for &[queries, keys] in packed {
            sequences.push(Sequence { queries, keys, ..next });
            (next.index, next.first_query, next.first_key) =
                (next.index + 1, next.first_query + queries, next.first_key + keys);
        }
        sequences.push(Sequence { queries: self.queries - next.first_query, ..next });
        sequences
    }

    /// The rows of the page table.
    fn count(&self) -> usize {
        self.packed.as_ref().map_or(self.batch, Vec::len)
    }

    fn room(&self) -> usize {
        self.keys.next_multiple_of(self.page_size.unwrap_or(1))
    }

    pub fn random(&self) -> Problem {
        self.with(random(1), random(2), random(3))
    }

    /// Q is zero, so that a row of the output is the mean of the values that it sees. Each value is its key's number.
    pub fn of_means(&self) -> Problem {
        self.with(|_| 0.0, random(2), |[.., key, _]| key as f64)
    }

    /// With these elements of Q, K and V, by their sequence whether or not there are pages.
    pub fn with(&self, q: impl Fn(Index) -> f64, k: impl Fn(Index) -> f64, v: impl Fn(Index) -> f64) -> Problem {
        let Self { dtype, batch, kv_heads, queries, head_size, value_size, .. } = *self;
        let layout = |which: usize, sizes: &[usize], place: fn(&Placement, &[usize]) -> Layout| {
            self.placements[which].as_ref().map_or(Layout::packed(sizes), |placement| place(placement, sizes))
        };
        let over_scores = |full: [bool; 4]| {
            let sizes = [batch, self.heads(), queries, self.room()];
            layout(4, &[0, 1, 2, 3].map(|axis| if full[axis] { sizes[axis] } else { 1 }), Placement::input)
        };
        let cache = |which: usize, columns: usize| {
            let (pages, rows) =
                self.page_size.map_or((batch, self.keys), |size| (self.count() * self.room() / size + 1, size));
            Tensor::blank(dtype, layout(which, &[pages, kv_heads, rows, columns], Placement::input))
        };
        let bias = |index| if random(5)(index) < -1.8 { f64::NEG_INFINITY } else { 2.0 * random(6)(index) };
        let sequences = self.sequences();
        let mut problem = Problem {
            recipe: self.clone(),
            q: Tensor::new(dtype, layout(0, &[batch, self.heads(), queries, head_size], Placement::input), q),
            k: cache(1, head_size),
            v: cache(2, value_size),
            mask: self.mask.map(|full| Tensor::new(DType::Bool, over_scores(full), |i| f64::from(random(4)(i) > -1.0))),
            bias: self.bias.map(|(full, dtype)| Tensor::new(dtype, over_scores(full), bias)),
            lengths: self.lengths.as_ref().map(|lengths| {
                Tensor::new(DType::I32, layout(4, &[batch], Placement::output), |[.., sequence]| {
                    lengths[sequence] as f64
                })
            }),
            pages: self
                .page_size
                .map(|size| self.table(size, layout(4, &[self.count(), self.room() / size], Placement::output))),
            sinks: self
                .sinks
                .map(|dtype| Tensor::new(dtype, layout(4, &[self.heads()], Placement::input), |i| 3.0 * random(7)(i))),
            starts: self.packed.as_ref().map(|_| {
                [0, 1].map(|side| {
                    Tensor::new(DType::I32, layout(4, &[sequences.len()], Placement::output), |[.., index]| {
                        [sequences[index].first_query, sequences[index].first_key][side] as f64
                    })
                })
            }),
            out: Tensor::output(dtype, layout(3, &[batch, self.heads(), queries, value_size], Placement::output)),
            lse: Tensor::output(DType::F32, layout(4, &[batch, self.heads(), queries], Placement::output)),
        };
        for sequence in &sequences {
            for [.., head, key] in indices(&[kv_heads, sequence.keys]) {
                let Some([page, head, row]) = problem.place(sequence, head, key) else { continue };
                (0..head_size).for_each(|i| problem.k.set([page, head, row, i], k([sequence.index, head, key, i])));
                (0..value_size).for_each(|i| problem.v.set([page, head, row, i], v([sequence.index, head, key, i])));
            }
        }
        problem
    }

    /// Sequences take turns at the pages, from the last down. Page 0 is never used.
    fn table(&self, size: usize, layout: Layout) -> Tensor {
        let sequences = self.sequences();
        Tensor::new(DType::I32, layout, |[.., index, entry]| {
            let Sequence { queries, keys, .. } = sequences[index];
            let first_seen = keys.saturating_sub(queries).saturating_sub(self.window[0]);
            let is_used = entry * size < keys && (entry + 1) * size > first_seen;
            if is_used { (layout.len() - entry * self.count() - index) as f64 } else { -1.0 }
        })
    }
}

impl Problem {
    /// The page or sequence, head and row of a key in K and V, unless it is not in use.
    pub fn place(&self, sequence: &Sequence, kv_head: usize, key: usize) -> Option<[usize; 3]> {
        let Some((table, size)) = self.pages.as_ref().zip(self.recipe.page_size) else {
            return Some([sequence.batch, kv_head, sequence.first_key + key]);
        };
        let page = table.get([0, 0, sequence.index, key / size]);
        (0.0..self.k.layout.sizes()[0] as f64).contains(&page).then_some([page as usize, kv_head, key % size])
    }
}
