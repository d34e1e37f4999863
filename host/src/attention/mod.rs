//! Attention: validate and [`lower`], [`plan`], then launch.

pub(crate) mod backward;
mod hopper;
mod lower;
pub(crate) mod plan;
mod repack;
mod slices;
mod tiled;

use crate::call::Call;
use crate::view::Operand;
use crate::{Float, Result, Stream, View, ViewMut};
use ferrogemm_kernels::abi::attention::Problem;
use std::fmt;
use std::marker::PhantomData;

/// Scaled dot-product attention: `out = softmax(scale·Q·Kᵀ + bias)·V`, in `f16`, `bf16` or `f32`.
///
/// Q, K, V and the output have the axes `[batch, heads, tokens, head size]`, with any strides. K and V may have fewer
/// heads than Q, each shared by a run of query heads, and V's head size may differ from that of Q and K. Head sizes may
/// be up to 256, a sequence may have up to 2³⁰ queries and keys, and Q may have up to 2³¹ − 1 rows in all.
///
/// A query sees the keys that all of [`causal`](Self::causal), [`window`](Self::window), [`mask`](Self::mask) and
/// [`key_lengths`](Self::key_lengths) allow. If there are none, its row of the output is zero. Scores and sums are kept
/// in f32, and scores never reach memory.
///
/// ```
/// use ferrogemm::{Attention, Gpu};
///
/// # fn main() -> ferrogemm::Result<()> {
/// let stream = Gpu::emulated()?.stream()?;
/// let (zeros, values) = (stream.zeros::<f32>(2)?, stream.upload(&[1.0f32, 3.0])?);
/// let mut out = stream.zeros::<f32>(2)?;
/// let sizes = [1, 1, 2, 1];
/// Attention::new(zeros.view(sizes)?, zeros.view(sizes)?, values.view(sizes)?)
///     .causal(true)
///     .run(&stream, out.view_mut(sizes)?)?;
/// // All scores are equal, so each query gets the mean of the values that it sees.
/// assert_eq!(stream.download(&out)?, [1.0, 2.0]);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Copy)]
#[must_use = "an `Attention` does nothing until it is run"]
pub struct Attention<'a, T> {
    pub(crate) request: Request<'a>,
    element: PhantomData<T>,
}

/// An [`Attention`] without its type.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    q: Operand<'a>,
    k: Operand<'a>,
    v: Operand<'a>,
    mask: Option<Operand<'a>>,
    bias: Option<Operand<'a>>,
    lengths: Option<Operand<'a>>,
    pages: Option<Operand<'a>>,
    /// Where packed queries start, and their keys.
    packed: Option<[Operand<'a>; 2]>,
    sinks: Option<Operand<'a>>,
    /// The probability, and the seed.
    dropout: Option<(f64, Operand<'a>)>,
    scale: Option<f64>,
    softcap: Option<f64>,
    causal: bool,
    window: [usize; 2],
}

impl<'a, T: Float> Attention<'a, T> {
    /// The attention of the queries `q` to the keys `k`, whose values are `v`.
    pub fn new(q: View<'a, T>, k: View<'a, T>, v: View<'a, T>) -> Self {
        let request = Request {
            q: q.operand(),
            k: k.operand(),
            v: v.operand(),
            mask: None,
            bias: None,
            lengths: None,
            pages: None,
            packed: None,
            sinks: None,
            dropout: None,
            scale: None,
            softcap: None,
            causal: false,
            window: [usize::MAX; 2],
        };
        Self { request, element: PhantomData }
    }

    /// Scales the scores; 1/√(head size) by default. It may be zero or negative, but must be finite in f32.
    pub fn scale(mut self, scale: f64) -> Self {
        self.request.scale = Some(scale);
        self
    }

    /// Soft-caps each scaled score s to `cap·tanh(s / cap)`, before the bias is added. `cap` is positive.
    pub fn softcap(mut self, cap: f64) -> Self {
        self.request.softcap = Some(cap);
        self
    }

    /// Gives each head a sink: one more score in every row's softmax, which has no value and is neither scaled nor
    /// capped. The log-sum-exp includes it. `sinks` has the sizes `[heads]`, and Q's type or f32.
    pub fn sinks<S: Float>(mut self, sinks: View<'a, S>) -> Self {
        self.request.sinks = Some(sinks.operand());
        self
    }

    /// Zeroes each weight with this `probability`, after the softmax, and divides the others by 1 − `probability`.
    ///
    /// `seed` has one element, which the GPU reads as it runs, so a graph can have a new one at each launch. Which
    /// weights go depends only on it, on the number of queries and on their places, whatever the kernel or the GPU.
    pub fn dropout(mut self, probability: f64, seed: View<'a, i64>) -> Self {
        self.request.dropout = Some((probability, seed.operand()));
        self
    }

    /// Packs sequences of any lengths along the axis of tokens, in a batch of one. Sequence b has the queries from
    /// `query_starts[b]` to before `query_starts[b + 1]`, and likewise its keys. Both have the sizes `[sequences + 1]`
    /// and begin with 0: they are FlashAttention's `cu_seqlens`. Queries after the last sequence see no key.
    ///
    /// The GPU reads the starts as it runs. A sequence whose length is negative, or which overruns the tokens, counts as
    /// being after the last, and the stream's next wait gives [`Error::BadSize`](crate::Error::BadSize).
    ///
    /// With [`pages`](Self::pages), the table has a row for each sequence, and `key_starts` gives only their lengths.
    /// There can be no mask, bias or [`key_lengths`](Self::key_lengths).
    ///
    /// ```
    /// use ferrogemm::{Attention, Gpu};
    ///
    /// # fn main() -> ferrogemm::Result<()> {
    /// let stream = Gpu::emulated()?.stream()?;
    /// let (zeros, values) = (stream.zeros::<f32>(3)?, stream.upload(&[1.0f32, 3.0, 8.0])?);
    /// let (starts, mut out, sizes) = (stream.upload(&[0, 2, 3])?, stream.zeros::<f32>(3)?, [1, 1, 3, 1]);
    /// Attention::new(zeros.view(sizes)?, zeros.view(sizes)?, values.view(sizes)?)
    ///     .packed(starts.view([3])?, starts.view([3])?)
    ///     .causal(true)
    ///     .run(&stream, out.view_mut(sizes)?)?;
    /// assert_eq!(stream.download(&out)?, [1.0, 2.0, 8.0]);
    /// # Ok(())
    /// # }
    /// ```
    pub fn packed(mut self, query_starts: View<'a, i32>, key_starts: View<'a, i32>) -> Self {
        self.request.packed = Some([query_starts.operand(), key_starts.operand()]);
        self
    }

    /// Hides the keys after each query's position. The last query stands at its sequence's last key, so query i of q
    /// stands at key `i + length − q`.
    pub fn causal(mut self, causal: bool) -> Self {
        self.request.causal = causal;
        self
    }

    /// Hides all but the key at each query's [position](Self::causal), the `before` keys before it and the `after` keys
    /// after it. `usize::MAX` leaves a side open. Keys that are hidden so cost no time.
    pub fn window(mut self, before: usize, after: usize) -> Self {
        self.request.window = [before, after];
        self
    }

    /// Hides the keys where `mask` is false. It broadcasts to `[batch, heads, queries, keys]`.
    pub fn mask(mut self, mask: View<'a, bool>) -> Self {
        self.request.mask = Some(mask.operand());
        self
    }

    /// Adds `bias` to the scaled scores; −∞ hides a key. It broadcasts as the [mask](Self::mask) does, and has Q's type
    /// or f32.
    pub fn bias<B: Float>(mut self, bias: View<'a, B>) -> Self {
        self.request.bias = Some(bias.operand());
        self
    }

    /// Gives each sequence its own number of keys: `lengths` has the sizes `[batch]`. What K and V hold past a length
    /// has no effect, even if it is NaN.
    ///
    /// The GPU reads the lengths as it runs, so one graph serves every step of decoding. One that is negative, or more
    /// than there is room for, is clamped, and the stream's next wait gives [`Error::BadSize`](crate::Error::BadSize).
    pub fn key_lengths(mut self, lengths: View<'a, i32>) -> Self {
        self.request.lengths = Some(lengths.operand());
        self
    }

    /// Makes K and V a cache of pages, `[pages, heads, page size, head size]`, of any page size. `table` has the sizes
    /// `[batch, pages per sequence]`: key j of sequence b is token `j % page size` of the page
    /// `table[b, j / page size]`.
    ///
    /// Entries past a sequence's [length](Self::key_lengths), or before every query's [window](Self::window), are not
    /// read. A page that is out of range counts as zeros, and the stream's next wait gives
    /// [`Error::BadIndex`](crate::Error::BadIndex).
    ///
    /// ```
    /// use ferrogemm::{Attention, Gpu};
    ///
    /// # fn main() -> ferrogemm::Result<()> {
    /// let stream = Gpu::emulated()?.stream()?;
    /// let (q, k) = (stream.zeros::<f32>(1)?, stream.zeros::<f32>(6)?);
    /// let v = stream.upload(&[8.0, f32::NAN, f32::NAN, f32::NAN, 1.0, 3.0])?;
    /// let (table, lengths) = (stream.upload(&[2, 0, -1])?, stream.upload(&[3])?);
    /// let mut out = stream.zeros::<f32>(1)?;
    /// Attention::new(q.view([1, 1, 1, 1])?, k.view([3, 1, 2, 1])?, v.view([3, 1, 2, 1])?)
    ///     .pages(table.view([1, 3])?)
    ///     .key_lengths(lengths.view([1])?)
    ///     .window(1, 0)
    ///     .run(&stream, out.view_mut([1, 1, 1, 1])?)?;
    /// // The sequence's values are 1, 3 and 8, and the window holds the last two.
    /// assert_eq!(stream.download(&out)?, [5.5]);
    /// # Ok(())
    /// # }
    /// ```
    pub fn pages(mut self, table: View<'a, i32>) -> Self {
        self.request.pages = Some(table.operand());
        self
    }

    /// Queues the work on `stream`, and returns. `out` has Q's sizes, but V's head size.
    pub fn run(&self, stream: &Stream, out: ViewMut<'_, T>) -> Result<()> {
        self.request.run(stream, &out.operand(), None)
    }

    /// As [`run`](Self::run), and also gives each query the natural logarithm of the sum of its scores' exponentials,
    /// or −∞ if it sees no key. `lse` has the sizes `[batch, heads, queries]`.
    ///
    /// ```
    /// use ferrogemm::{Attention, Gpu};
    ///
    /// # fn main() -> ferrogemm::Result<()> {
    /// let stream = Gpu::emulated()?.stream()?;
    /// let x = stream.upload(&[2.0f32, 3.0])?;
    /// let (mask, bias) = (stream.upload(&[true, false])?, stream.upload(&[0.5f32])?);
    /// let (mut out, mut lse) = (stream.zeros::<f32>(2)?, stream.zeros::<f32>(2)?);
    /// let (x, sizes) = (x.view([1, 1, 2, 1])?, [1, 1, 2, 1]);
    /// Attention::new(x, x, x)
    ///     .scale(2.0)
    ///     .mask(mask.view([2])?)
    ///     .bias(bias.view([1])?)
    ///     .run_with_lse(&stream, out.view_mut(sizes)?, lse.view_mut([1, 1, 2])?)?;
    /// // Each query sees the first key alone, so this is its one score.
    /// assert_eq!(stream.download(&lse)?, [8.5, 12.5]);
    /// # Ok(())
    /// # }
    /// ```
    pub fn run_with_lse(&self, stream: &Stream, out: ViewMut<'_, T>, lse: ViewMut<'_, f32>) -> Result<()> {
        self.request.run(stream, &out.operand(), Some(&lse.operand()))
    }
}

impl<T> fmt::Debug for Attention<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Request { q, k, v, scale, causal, .. } = &self.request;
        let mut fields = f.debug_struct("Attention");
        fields.field("q", &q.layout).field("k", &k.layout).field("v", &v.layout);
        fields.field("scale", scale).field("causal", causal).finish_non_exhaustive()
    }
}

impl Request<'_> {
    fn run(&self, stream: &Stream, out: &Operand, lse: Option<&Operand>) -> Result<()> {
        let Some((mut call, problem)) = self.begin(stream, out, lse)? else { return Ok(()) };
        call.with_scratch(|call| plan::best(&problem, call.limits(), call.scratch_limit()).launch(call, &problem))
    }

    /// Every array that it reads.
    fn inputs(&self) -> impl Iterator<Item = &Operand<'_>> {
        let options = [&self.mask, &self.bias, &self.lengths, &self.pages, &self.sinks].into_iter().flatten();
        let (starts, seed) = (self.packed.iter().flatten(), self.dropout.iter().map(|(_, seed)| seed));
        [&self.q, &self.k, &self.v].into_iter().chain(options).chain(starts).chain(seed)
    }

    /// Validates the request, takes the stream and records the use of each buffer. There may be nothing to compute.
    pub fn begin<'s>(
        &self,
        stream: &'s Stream,
        out: &Operand,
        lse: Option<&Operand>,
    ) -> Result<Option<(Call<'s>, Problem)>> {
        let Some(mut problem) = self.lower(out, lse)? else { return Ok(None) };
        let mut call = stream.begin()?;
        self.inputs().try_for_each(|operand| call.reads(operand))?;
        for operand in [out].into_iter().chain(lse) {
            call.writes(operand)?;
        }
        if self.lengths.is_some() || self.pages.is_some() || self.packed.is_some() {
            problem.fault = call.error_word()?;
        }
        Ok(Some((call, problem)))
    }
}
