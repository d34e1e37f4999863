//! A product or an attention as one line of text, such as `gemm bf16 m=16 n=4096 k=4096 b_t bias`.
//!
//! `cargo xtask fit` and `cargo xtask diff` compile this file too, the latter against old revisions of the library. So it
//! uses the public interface alone.

use ferrogemm::{
    Activation, Attention, Element, F8E4M3, Float, Gemm, Layout, Multiplies, Precision, Result, View, ViewMut, bf16,
    f16,
};
use std::{fmt, str::FromStr};

/// The formats of products, each with the bytes of an operand's element. Attention has the first three.
pub const FORMATS: [(&str, usize); 9] = [
    ("f16", 2),
    ("bf16", 2),
    ("f32", 4),
    ("split", 4),
    ("tf32", 4),
    ("f64", 8),
    ("fp8", 1),
    ("fp8_fast", 1),
    ("int8", 1),
];

/// The other words of a line. `_t` marks a column-major matrix, `one_a` a batch that shares its A, `cold` weights that
/// are not in L2, and `portable` a product that is kept from the kernels that only Hopper runs.
const WORDS: &str = "m n k batch groups a_t b_t out_t f32_out beta bias residual gate relu gelu gelu_tanh silu \
    tensor_scales row_scales block_scales one_a cold portable heads kv_heads queries keys size causal window \
    lengths page";

/// The side of a block of elements that share a scale.
const BLOCK: usize = 128;

#[derive(Clone, Debug, PartialEq)]
pub struct Workload {
    pub is_attention: bool,
    pub format: &'static str,
    pub element_bytes: usize,
    words: Vec<(&'static str, usize)>,
}

/// Device addresses, each a multiple of 256.
#[derive(Clone, Copy)]
pub struct Memory {
    /// A or Q; B with the gate after it, or K with V after it; and the output. [`Workload::bytes`] gives their sizes.
    pub arrays: [u64; 3],
    /// A bias or a residual, no larger than the output or the scores of one head.
    pub terms: u64,
    /// f32: one for each 128 of k, in each row of A or column of B.
    pub scales: u64,
    /// i32: the sizes of groups or the lengths of sequences, and then the page table.
    pub integers: u64,
}

impl Memory {
    /// For an action that queues nothing.
    pub const NOWHERE: Self =
        Self { arrays: [1 << 40, 2 << 40, 3 << 40], terms: 4 << 40, scales: 5 << 40, integers: 6 << 40 };
}

/// Something to do with a workload, once it has its types.
pub trait Action {
    type Output;
    fn product<A: Multiplies<A>, O: Element>(self, gemm: Gemm<A>, out: ViewMut<O>) -> Result<Self::Output>;
    fn attention<T: Float>(self, attention: Attention<T>, out: ViewMut<T>) -> Result<Self::Output>;
}

impl Workload {
    /// A word's value. It is 1 for a word that stands alone, and 0 for one that is absent.
    pub fn get(&self, word: &str) -> usize {
        self.words.iter().find(|(name, _)| *name == word).map_or(0, |&(_, value)| value)
    }

    pub fn has(&self, word: &str) -> bool {
        self.get(word) > 0
    }

    pub fn batch(&self) -> usize {
        self.get("batch").max(1)
    }

    /// Of the three [`Memory::arrays`]. That of the output is an upper bound.
    pub fn bytes(&self) -> [usize; 3] {
        let [m, n, k, size] = ["m", "n", "k", "size"].map(|word| self.get(word));
        let [a, b, out] = if self.is_attention {
            let queries = self.get("heads") * self.get("queries") * size;
            [queries, 2 * self.get("kv_heads") * self.get("keys") * size, queries]
        } else {
            [m * k, k * n * self.get("groups").max(1) * (1 + self.get("gate")), m * n]
        };
        let bytes = self.element_bytes;
        [a * bytes, b * bytes, out * if self.is_attention { bytes } else { bytes.max(4) }]
            .map(|bytes| self.batch() * bytes + 256)
    }

    /// Hands `action` the call that this describes.
    ///
    /// # Safety
    /// Either `action` queues nothing, or `memory` is live device memory of the sizes that it documents, which nothing
    /// else touches until the queued work has ended.
    pub unsafe fn act<V: Action>(&self, memory: Memory, action: V) -> Result<V::Output> {
        let views = Views { workload: self, memory };
        match (self.is_attention, self.format, self.has("f32_out")) {
            (true, "f16", _) => views.attention::<f16, V>(action),
            (true, "bf16", _) => views.attention::<bf16, V>(action),
            (true, _, _) => views.attention::<f32, V>(action),
            (_, "f16", false) => views.product::<f16, f16, f16, V>(action),
            (_, "f16", true) => views.product::<f16, f32, f32, V>(action),
            (_, "bf16", false) => views.product::<bf16, bf16, bf16, V>(action),
            (_, "bf16", true) => views.product::<bf16, f32, f32, V>(action),
            (_, "f32" | "split" | "tf32", _) => views.product::<f32, f32, f32, V>(action),
            (_, "f64", _) => views.product::<f64, f64, f64, V>(action),
            (_, "fp8" | "fp8_fast", false) => views.product::<F8E4M3, bf16, bf16, V>(action),
            (_, "fp8" | "fp8_fast", true) => views.product::<F8E4M3, f32, f32, V>(action),
            (_, "int8", _) if self.has("tensor_scales") || self.has("row_scales") => {
                views.product::<i8, bf16, bf16, V>(action)
            }
            (_, "int8", _) => views.product::<i8, i32, f32, V>(action),
            (_, format, _) => unreachable!("{format} is in `FORMATS`, and has no types"),
        }
    }
}

/// Only [`Workload::act`] makes one, so its caller vouches for the memory.
struct Views<'a> {
    workload: &'a Workload,
    memory: Memory,
}

impl Views<'_> {
    fn view<T: Element>(&self, address: u64, layout: impl Into<Layout>) -> Result<View<'_, T>> {
        // SAFETY: each layout fits the size that `Memory` documents for its address, or else nothing is queued.
        unsafe { View::from_raw(address as *const T, layout) }
    }

    fn out<T: Element>(&self, layout: impl Into<Layout>) -> Result<ViewMut<'_, T>> {
        // SAFETY: as in `view`, and no other view covers the output.
        unsafe { ViewMut::from_raw(self.memory.arrays[2] as *mut T, layout) }
    }

    /// Where the second of two arrays of `elements` starts, in the memory of B.
    fn second<T>(&self, elements: usize) -> u64 {
        self.memory.arrays[1] + (elements * size_of::<T>()).next_multiple_of(256) as u64
    }

    /// With operands of `A`, an output of `O`, and a bias and a residual of `T`.
    fn product<A: Multiplies<A>, O: Element, T: Float, V: Action>(&self, action: V) -> Result<V::Output> {
        let (w, Memory { arrays: [a, b, _], terms, scales, integers }) = (self.workload, self.memory);
        let [m, n, k, groups] = ["m", "n", "k", "groups"].map(|word| w.get(word));
        let matrices = |count: usize, rows: usize, cols: usize, word: &str| match (count, w.has(word)) {
            (1, false) => Layout::packed([rows, cols]),
            (1, true) => Layout::packed([cols, rows]).t(),
            (_, false) => Layout::packed([count, rows, cols]),
            (_, true) => Layout::packed([count, cols, rows]).t(),
        };
        let (of_b, of_out) = (matrices(w.batch().max(groups), k, n, "b_t"), matrices(w.batch(), m, n, "out_t"));
        let activations = [
            ("relu", Activation::Relu),
            ("gelu", Activation::Gelu),
            ("gelu_tanh", Activation::GeluTanh),
            ("silu", Activation::Silu),
        ];
        let precisions =
            [("split", Precision::Split), ("tf32", Precision::Tf32), ("fp8_fast", Precision::FastAccumulation)];
        let of_a = matrices(if w.has("one_a") { 1 } else { w.batch() }, m, k, "a_t");
        let mut gemm = Gemm::new(self.view::<A>(a, of_a)?, self.view::<A>(b, of_b)?)
            .beta(w.get("beta") as f64 / 2.0)
            .activation(activations.iter().find(|(word, _)| w.has(word)).map(|found| found.1).unwrap_or_default())
            .precision(precisions.iter().find(|(name, _)| *name == w.format).map(|found| found.1).unwrap_or_default());
        if w.has("bias") {
            gemm = gemm.bias(self.view::<T>(terms, [n])?);
        }
        if w.has("residual") {
            gemm = gemm.residual(self.view::<T>(terms, of_out)?);
        }
        if w.has("gate") {
            gemm = gemm.gate(self.view(self.second::<A>(of_b.len()), of_b)?);
        }
        if groups > 0 {
            gemm = gemm.groups(self.view(integers, [groups])?);
        }
        let scalings = [
            ("tensor_scales", [1, 1], [1, 1]),
            ("row_scales", [m, 1], [1, n]),
            ("block_scales", [m, k.div_ceil(BLOCK)], [k.div_ceil(BLOCK), n.div_ceil(BLOCK)]),
        ];
        if let Some(&(_, of_a, of_b)) = scalings.iter().find(|(word, ..)| w.has(word)) {
            gemm = gemm.scale_a(self.view(scales, of_a)?).scale_b(self.view(scales, of_b)?);
            if w.has("gate") {
                gemm = gemm.scale_gate(self.view(scales, of_b)?);
            }
        }
        action.product(gemm, self.out::<O>(of_out)?)
    }

    fn attention<T: Float, V: Action>(&self, action: V) -> Result<V::Output> {
        let (w, Memory { arrays: [q, k, _], terms, integers, .. }) = (self.workload, self.memory);
        let [heads, kv_heads, queries, keys, size, page] =
            ["heads", "kv_heads", "queries", "keys", "size", "page"].map(|word| w.get(word));
        let (batch, pages) = (w.batch(), keys.checked_div(page));
        let of_keys = pages.map_or([batch, kv_heads, keys, size], |pages| [batch * pages, kv_heads, page, size]);
        let (of_queries, v) = ([batch, heads, queries, size], self.second::<T>(of_keys.iter().product()));
        let mut attention = Attention::new(self.view(q, of_queries)?, self.view(k, of_keys)?, self.view(v, of_keys)?)
            .causal(w.has("causal"));
        if w.has("window") {
            attention = attention.window(w.get("window"), 0);
        }
        if w.has("bias") {
            attention = attention.bias(self.view::<T>(terms, [queries, keys])?);
        }
        if w.has("lengths") {
            attention = attention.key_lengths(self.view(integers, [batch])?);
        }
        if let Some(pages) = pages {
            attention = attention.pages(self.view(integers + 4 * batch as u64, [batch, pages])?);
        }
        action.attention(attention, self.out::<T>(of_queries)?)
    }
}

impl FromStr for Workload {
    type Err = String;

    fn from_str(line: &str) -> std::result::Result<Self, String> {
        let (mut parts, wrong) = (line.split_whitespace(), || format!("`{line}` is no workload"));
        let is_attention =
            parts.next().filter(|kind| ["gemm", "attention"].contains(kind)).ok_or_else(wrong)? != "gemm";
        let formats = &FORMATS[..if is_attention { 3 } else { FORMATS.len() }];
        let name = parts.next();
        let &(format, element_bytes) = formats.iter().find(|format| Some(format.0) == name).ok_or_else(wrong)?;
        let word = |part: &str| {
            let (name, value) = part.split_once('=').unwrap_or((part, "1"));
            Some((WORDS.split_whitespace().find(|&word| word == name)?, value.parse::<u32>().ok()? as usize))
        };
        Ok(Self {
            is_attention,
            format,
            element_bytes,
            words: parts.map(word).collect::<Option<_>>().ok_or_else(wrong)?,
        })
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", if self.is_attention { "attention" } else { "gemm" }, self.format)?;
        self.words.iter().try_for_each(|&(word, value)| match value {
            0 => Ok(()),
            1 => write!(f, " {word}"),
            _ => write!(f, " {word}={value}"),
        })
    }
}
