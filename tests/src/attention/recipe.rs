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
    pub out: Tensor,
    pub lse: Tensor,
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

    pub fn length(&self, sequence: usize) -> usize {
        self.lengths.as_ref().map_or(self.room(), |lengths| lengths[sequence])
    }

    fn room(&self) -> usize {
        self.keys.next_multiple_of(self.page_size.unwrap_or(1))
    }

    /// The first key that any query's window holds.
    fn first_key(&self, sequence: usize) -> usize {
        self.length(sequence).saturating_sub(self.queries).saturating_sub(self.window[0])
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
                self.page_size.map_or((batch, self.keys), |size| (batch * self.room() / size + 1, size));
            Tensor::blank(dtype, layout(which, &[pages, kv_heads, rows, columns], Placement::input))
        };
        let bias = |index| if random(5)(index) < -1.8 { f64::NEG_INFINITY } else { 2.0 * random(6)(index) };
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
                .map(|size| self.table(size, layout(4, &[batch, self.room() / size], Placement::output))),
            out: Tensor::output(dtype, layout(3, &[batch, self.heads(), queries, value_size], Placement::output)),
            lse: Tensor::output(DType::F32, layout(4, &[batch, self.heads(), queries], Placement::output)),
        };
        for [_, sequence, head, key] in indices(&[batch, kv_heads, self.room()]) {
            if let Some([page, head, row]) = problem.place(sequence, head, key) {
                (0..head_size).for_each(|i| problem.k.set([page, head, row, i], k([sequence, head, key, i])));
                (0..value_size).for_each(|i| problem.v.set([page, head, row, i], v([sequence, head, key, i])));
            }
        }
        problem
    }

    /// Sequences take turns at the pages, from the last down. Page 0 is never used.
    fn table(&self, size: usize, layout: Layout) -> Tensor {
        Tensor::new(DType::I32, layout, |[.., sequence, entry]| {
            let is_used = entry * size < self.length(sequence) && (entry + 1) * size > self.first_key(sequence);
            if is_used { (layout.len() - entry * self.batch - sequence) as f64 } else { -1.0 }
        })
    }
}

impl Problem {
    /// The page or sequence, head and row of a key in K and V, unless it is not in use.
    pub fn place(&self, sequence: usize, kv_head: usize, key: usize) -> Option<[usize; 3]> {
        if key >= self.recipe.length(sequence) {
            return None;
        }
        let Some((table, size)) = self.pages.as_ref().zip(self.recipe.page_size) else {
            return Some([sequence, kv_head, key]);
        };
        let page = table.get([0, 0, sequence, key / size]);
        (0.0..self.k.layout.sizes()[0] as f64).contains(&page).then_some([page as usize, kv_head, key % size])
    }
}
