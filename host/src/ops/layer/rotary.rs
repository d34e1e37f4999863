//! Rotary embedding, and the writing of a KV cache.

use super::{Strided, begin, check_sizes, kernel_for};

use crate::ops::{Index, filling, launch};
use crate::view::Operand;
use crate::{Error, Float, Result, Stream, View, ViewMut};
use ferrogemm_kernels::abi::layer::ROTARY;
use ferrogemm_kernels::abi::ops::{self, Heads, MAX_STEPS, ROTARY_HEADS, ROTARY_THREADS};
use ferrogemm_kernels::abi::{DType, Divisor};
use std::marker::PhantomData;
use std::{array, fmt};

/// Rotary embedding of queries and keys, in one launch, in f16, bf16 or f32.
///
/// They have the axes `[batch, heads, tokens, head size]`, with any strides, and may differ in their heads. As in
/// Llama, element i of a head's first half and element i of its second are a point `(a, b)`, which becomes `(a·cos −
/// b·sin, b·cos + a·sin)`. It is computed in f32 and rounded once.
///
/// Token i takes row i of the tables, unless it has [a position](Self::positions) or its sequence
/// [a length](Self::key_lengths). The GPU reads those as it runs. A token whose row is out of range is skipped, and the
/// stream's next wait returns [`Error::BadIndex`].
///
/// ```
/// use ferrogemm::{Gpu, ops::Rotary};
///
/// let stream = Gpu::emulated()?.stream()?;
/// // Position 1 is a quarter turn.
/// let (cos, sin) = (stream.upload(&[1f32, 0.])?, stream.upload(&[0f32, 1.])?);
/// let (mut q, k, v) = (stream.upload(&[1f32, 2.])?, stream.upload(&[3f32, 4.])?, stream.upload(&[5f32, 6.])?);
/// let (mut keys, mut values, length) = (stream.zeros(4)?, stream.zeros(4)?, stream.upload(&[2])?);
/// let (one, cache) = ([1, 1, 1, 2], [1, 1, 2, 2]);
/// let (key_cache, value_cache) = (keys.view_mut(cache)?, values.view_mut(cache)?);
/// Rotary::new(cos.view([2, 1])?, sin.view([2, 1])?)
///     .key_lengths(length.view([1])?)
///     .run_into_cache(&stream, q.view_mut(one)?, k.view(one)?, v.view(one)?, key_cache, value_cache)?;
/// assert_eq!(stream.download(&q)?, [-2., 1.]);
/// assert_eq!(stream.download(&keys)?, [0., 0., -4., 3.]);
/// assert_eq!(stream.download(&values)?, [0., 0., 5., 6.]);
/// # Ok::<(), ferrogemm::Error>(())
/// ```
#[derive(Clone, Copy)]
#[must_use = "a `Rotary` does nothing until it is run"]
pub struct Rotary<'a, T> {
    request: Request<'a>,
    element: PhantomData<T>,
}

/// A [`Rotary`] without its type.
#[derive(Clone, Copy)]
struct Request<'a> {
    tables: [Operand<'a>; 2],
    positions: Option<Operand<'a>>,
    lengths: Option<Operand<'a>>,
    backward: bool,
}

/// The queries, the keys or the values, and where they go.
struct Part<'a> {
    names: [&'static str; 2],
    arrays: [Operand<'a>; 2],
    is_cached: bool,
}

impl<'a, T: Float> Rotary<'a, T> {
    /// The tables have the sizes `[rows, columns]`, or `[batch, rows, columns]` if each sequence has its own. They have
    /// a column for each point, or, as in `transformers`, for each element of a head.
    pub fn new(cos: View<'a, T>, sin: View<'a, T>) -> Self {
        let request =
            Request { tables: [cos.operand(), sin.operand()], positions: None, lengths: None, backward: false };
        Self { request, element: PhantomData }
    }

    /// Gives each token its row of the tables. `positions` broadcasts to `[batch, tokens]`.
    pub fn positions<I: Index>(mut self, positions: View<'a, I>) -> Self {
        self.request.positions = Some(positions.operand());
        self
    }

    /// Makes the tokens the last of their sequences, as [attention](crate::Attention::key_lengths) does: of n tokens,
    /// token i stands at `length − n + i`. `lengths` has the sizes `[batch]`.
    pub fn key_lengths(mut self, lengths: View<'a, i32>) -> Self {
        self.request.lengths = Some(lengths.operand());
        self
    }

    /// Applies the transpose, which takes the gradients of the results to those of the queries and keys.
    pub fn backward(mut self, backward: bool) -> Self {
        self.request.backward = backward;
        self
    }

    /// Turns `q` into `q_out`, and `k` into `k_out`.
    pub fn run(&self, stream: &Stream, q: View<T>, k: View<T>, q_out: ViewMut<T>, k_out: ViewMut<T>) -> Result<()> {
        let q = Part { names: ["q", "q_out"], arrays: [q.operand(), q_out.operand()], is_cached: false };
        let k = Part { names: ["k", "k_out"], arrays: [k.operand(), k_out.operand()], is_cached: false };
        self.request.run(stream, &[q, k])
    }

    /// Turns both where they are. To turn only the start of each head, narrow the views.
    pub fn run_in_place(&self, stream: &Stream, q: ViewMut<T>, k: ViewMut<T>) -> Result<()> {
        self.request.run(stream, &[Part::in_place("q", q.operand()), Part::in_place("k", k.operand())])
    }

    /// Turns `q` where it is, and writes the turned `k` and the plain `v` to their caches, at the places where the
    /// tokens [stand](Self::key_lengths). The caches have the axes `[batch, heads, capacity, head size]`.
    ///
    /// A token that stands outside them is not written, and the stream's next wait returns [`Error::BadIndex`].
    pub fn run_into_cache(
        &self,
        stream: &Stream,
        q: ViewMut<T>,
        k: View<T>,
        v: View<T>,
        key_cache: ViewMut<T>,
        value_cache: ViewMut<T>,
    ) -> Result<()> {
        let k = Part { names: ["k", "key_cache"], arrays: [k.operand(), key_cache.operand()], is_cached: true };
        let v = Part { names: ["v", "value_cache"], arrays: [v.operand(), value_cache.operand()], is_cached: true };
        self.request.run(stream, &[Part::in_place("q", q.operand()), k, v])
    }
}

impl<T> fmt::Debug for Rotary<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Request { tables: [cos, _], backward, .. } = &self.request;
        f.debug_struct("Rotary").field("tables", &cos.layout).field("backward", backward).finish_non_exhaustive()
    }
}

impl<'a> Part<'a> {
    fn in_place(name: &'static str, array: Operand<'a>) -> Self {
        Self { names: [name; 2], arrays: [array; 2], is_cached: false }
    }

    /// The sizes of the source or the target.
    fn sizes(&self, side: usize) -> Result<[usize; 4]> {
        let sizes = self.arrays[side].layout.sizes();
        let problem = || format!("has the sizes {sizes:?}; it needs the axes [batch, heads, tokens, head size]");
        sizes.try_into().map_err(|_| Error::invalid(self.names[side], problem()))
    }

    /// Checks it against the queries' sizes and the caches' `capacity`.
    fn check(&self, [batch, _, tokens, size]: [usize; 4], capacity: usize) -> Result<()> {
        let heads = self.sizes(0)?[1];
        let named = |side: usize| [(self.names[side], Some(&self.arrays[side]))];
        check_sizes(&named(0), &[batch, heads, tokens, size], "`q` but for the heads")?;
        if self.arrays[0].layout.len() > 2 * MAX_STEPS as usize {
            return Err(Error::invalid(self.names[0], "has more than 2^31 elements"));
        }
        match self.is_cached {
            true => check_sizes(&named(1), &[batch, heads, capacity, size], "its source, with the keys' capacity"),
            false => check_sizes(&named(1), &[batch, heads, tokens, size], "its source"),
        }
    }

    /// `steps_per_run` threads cover a run of heads in all tokens.
    fn lower(&self, steps_per_run: usize, rotates: bool) -> Heads {
        let (arrays, heads) =
            (self.arrays.each_ref().map(|own| Strided::of(Some(own))), self.arrays[0].layout.sizes()[1]);
        let runs = heads.div_ceil(ROTARY_HEADS);
        Heads {
            starts: arrays.map(|array| array.start),
            stride_bytes: arrays.map(|array| [0, 2, 1, 3].map(|axis| array.stride_bytes[axis])),
            heads: heads as u32,
            runs: Divisor::new(runs.max(1) as u32),
            steps: (runs * steps_per_run) as u32,
            rotates,
            is_cached: self.is_cached,
        }
    }
}

impl<'a> Request<'a> {
    /// The tables as `[batch, rows, columns]`, and the positions as `[batch, tokens]`.
    fn broadcast(&self, [batch, _, tokens, size]: [usize; 4]) -> Result<([Operand<'a>; 2], Option<Operand<'a>>)> {
        let ([cos, sin], sizes) = (self.tables, self.tables[0].layout.sizes());
        let (rows, columns) = match *sizes {
            [rows, columns] | [1, rows, columns] => (rows, columns),
            [own, rows, columns] if own == batch => (rows, columns),
            _ => {
                let rule = format!("it needs [rows, columns] or [{batch}, rows, columns]");
                return Err(Error::invalid("cos", format!("has the sizes {sizes:?}; {rule}")));
            }
        };
        if columns != size && columns != size / 2 {
            return Err(Error::invalid("cos", format!("has {columns} columns; it needs {} or {size}", size / 2)));
        }
        if rows < tokens && self.positions.is_none() {
            return Err(Error::invalid("cos", format!("has {rows} rows, which are too few for {tokens} tokens")));
        }
        check_sizes(&[("sin", Some(&sin))], sizes, "`cos`")?;
        check_sizes(&[("key_lengths", self.lengths.as_ref())], &[batch], "the batch")?;

        let positions =
            self.positions.map(|positions| filling("positions", positions, &[batch, tokens])).transpose()?;
        Ok(([filling("cos", cos, &[batch, rows, columns])?, filling("sin", sin, &[batch, rows, columns])?], positions))
    }

    /// The first part is the queries, and a third is the values.
    fn run(&self, stream: &Stream, parts: &[Part]) -> Result<()> {
        let (kernel, sizes) = (kernel_for(&ROTARY, "q", &parts[0].arrays[0])?, parts[0].sizes(0)?);
        let ([batch, _, tokens, size], capacity) = (sizes, parts[1].sizes(1)?[2]);
        if size % 2 != 0 {
            return Err(Error::invalid("q", format!("has heads of size {size}; they need two equal halves")));
        }
        parts.iter().try_for_each(|part| part.check(sizes, capacity))?;
        let (tables, positions) = self.broadcast(sizes)?;
        let mut call =
            begin(stream, &[Some(&tables[0]), Some(&tables[1]), positions.as_ref(), self.lengths.as_ref()], &[])?;
        for Part { arrays: [source, target], .. } in parts {
            call.reads(source)?;
            call.writes(target)?;
        }
        if parts.iter().all(|part| part.arrays[0].layout.is_empty()) {
            return Ok(());
        }

        let (half, full_width) = (size / 2, 16 / tables[0].dtype.bytes());
        let arrays = parts.iter().flat_map(|part| &part.arrays).chain(&tables);
        let vector =
            half.is_multiple_of(full_width) && arrays.filter(|array| !array.layout.is_empty()).all(has_vectors);
        let chunks = if vector { half / full_width } else { half };
        let [.., rows, columns] = *tables[0].layout.sizes() else { unreachable!("they were broadcast") };
        let (table_places, lengths) =
            (tables.each_ref().map(|own| Strided::of(Some(own))), Strided::of(self.lengths.as_ref()));
        let position_places = Strided::of(positions.as_ref());
        let heads: [_; 3] =
            array::from_fn(|index| parts[index.min(parts.len() - 1)].lower(batch * tokens * chunks, index < 2));
        let ctas = |count: usize| heads[..count].iter().map(|part| part.steps.div_ceil(ROTARY_THREADS)).sum();
        let params = ops::Rotary {
            tokens: Divisor::new(tokens as u32),
            half: half as u32,
            chunks: Divisor::new(chunks as u32),
            tables: table_places.map(|table| table.start),
            table_stride_bytes: table_places.map(|table| array::from_fn(|axis| table.stride_bytes[axis])),
            table_half: (columns - half) as u32,
            lengths: lengths.start,
            length_stride_bytes: lengths.stride_bytes[0],
            positions: position_places.start,
            position_stride_bytes: array::from_fn(|axis| position_places.stride_bytes[axis]),
            position_dtype: positions.map_or(DType::I32, |positions| positions.dtype),
            bounds: [rows as u64, capacity as u64],
            fault: call.error_word()?,
            early_ctas: call.limits().multiprocessors * 2,
            backward: self.backward,
            vector,
            first_ctas: [ctas(1), ctas(2)],
            parts: heads,
        };
        launch(&mut call, kernel, ctas(parts.len()), &params)
    }
}

/// Whether its last axis is contiguous, and starts on 16 bytes everywhere.
fn has_vectors(array: &Operand) -> bool {
    let (place, last) = (Strided::of(Some(array)), array.layout.rank() - 1);
    let is_aligned = Strided::nest(&[place], &array.layout.sizes()[..last]).is_aligned(0, 16);
    is_aligned && place.stride_bytes[last] == array.dtype.bytes() as i64
}
