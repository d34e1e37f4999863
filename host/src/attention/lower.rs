//! Checks types and sizes, and leaves addresses and byte strides.

use super::Request;
use crate::ops::Region;
use crate::view::Operand;
use crate::{Error, Result};
use ferrogemm_kernels::abi::attention::dropout::Dropout;
use ferrogemm_kernels::abi::attention::{MAX_HEAD_SIZE, MAX_TOKENS, Problem, Scale};
use ferrogemm_kernels::abi::{DType, Divisor, Matrix};

const AXES: &str = "[batch, heads, tokens, head size]";
/// The most rows of Q, and the most pages.
const MAX_COUNT: usize = i32::MAX as usize;

impl Request<'_> {
    /// The problem, unless there is nothing to write. Its `fault` is left to the caller.
    pub(crate) fn lower(&self, out: &Operand, lse: Option<&Operand>) -> Result<Option<Problem>> {
        self.check_types()?;
        let [batch, heads, queries, head_size] = sizes("q", &self.q, AXES)?;
        let [page_count, kv_heads, page_size, _] = sizes("k", &self.k, AXES)?;
        let [.., value_size] = sizes::<4>("v", &self.v, AXES)?;
        let sequences = self.sequences(batch)?;
        let (k_batch, keys) = match &self.pages {
            None => (batch, page_size),
            Some(table) => {
                let [_, entries] = sizes("pages", table, "[batch, pages per sequence]")?;
                expect("pages", table, &[sequences, entries], "a row for each sequence of `q`")?;
                (page_count, entries.saturating_mul(page_size))
            }
        };
        let like_q = if self.pages.is_some() { "the head size of `q`" } else { "the batch and head size of `q`" };
        expect("k", &self.k, &[k_batch, kv_heads, page_size, head_size], like_q)?;
        expect("v", &self.v, &[k_batch, kv_heads, page_size, value_size], "those of `k` but for the head size")?;
        expect("out", out, &[batch, heads, queries, value_size], "those of `q` with the head size of `v`")?;
        if let Some(lse) = lse {
            expect("lse", lse, &[batch, heads, queries], "one for each query")?;
        }
        if let Some(lengths) = &self.lengths {
            expect("key_lengths", lengths, &[batch], "one for each sequence")?;
        }
        if let Some(sinks) = &self.sinks {
            expect("sinks", sinks, &[heads], "one for each head of `q`")?;
        }
        if !heads.is_multiple_of(kv_heads) {
            return Err(Error::invalid("k", format!("has {kv_heads} heads, which must divide the {heads} of `q`")));
        }
        let scores = [batch, heads, queries, keys];
        let (mask, bias) = (over_scores("mask", &self.mask, scores)?, over_scores("bias", &self.bias, scores)?);

        let rows = batch.saturating_mul(heads).saturating_mul(queries);
        // Each packed sequence may add a tile to each head, as may the padding.
        let tiles = if self.packed.is_some() { rows.saturating_add(heads.saturating_mul(sequences + 1)) } else { 0 };
        for (name, what, size, most) in [
            ("q", "columns in a head", head_size, MAX_HEAD_SIZE as usize),
            ("v", "columns in a head", value_size, MAX_HEAD_SIZE as usize),
            ("q", "queries in a sequence", queries, MAX_TOKENS as usize),
            ("k", "tokens", page_size, MAX_TOKENS as usize),
            ("pages", "room for keys in a sequence", keys, MAX_TOKENS as usize),
            ("q", "rows in all", rows, MAX_COUNT),
            ("packed", "queries and starts in all heads", tiles, MAX_COUNT),
            ("k", "pages", page_count, MAX_COUNT),
        ] {
            if size > most {
                return Err(Error::invalid(name, format!("has {size} {what}; the limit is {most}")));
            }
        }
        let ((softcap, scale), dropout) = (self.scales(head_size)?, self.lower_dropout()?);
        if rows == 0 || value_size == 0 && lse.is_none() {
            return Ok(None);
        }

        let [before, after] = self.window.map(|side| side.min(MAX_TOKENS as usize) as u32);
        let table = |operand: &Option<Operand>| operand.as_ref().map_or_else(Matrix::default, |table| matrix(table, 2));
        let (packs_queries, packs_keys) = (self.packed.is_some(), self.packed.is_some() && self.pages.is_none());
        Ok(Some(Problem {
            q: tokens(&self.q, packs_queries),
            k: tokens(&self.k, packs_keys),
            v: tokens(&self.v, packs_keys),
            out: tokens(out, packs_queries),
            lse: lse.map_or_else(Matrix::default, |lse| tokens(lse, packs_queries)),
            mask,
            bias,
            lengths: table(&self.lengths),
            pages: table(&self.pages),
            starts: self.packed.map_or_else(Default::default, |sides| sides.map(|starts| matrix(&starts, 2))),
            sinks: self.sinks.map_or_else(Matrix::default, |sinks| matrix(&sinks, 1)),
            dropout,
            fault: 0,
            sequences: sequences as u32,
            kv_heads: Divisor::new(kv_heads as u32),
            group: Divisor::new((heads / kv_heads) as u32),
            queries: queries as u32,
            keys: keys as u32,
            head_size: head_size as u32,
            value_size: value_size as u32,
            before,
            after: if self.causal { 0 } else { after },
            page_size: Divisor::new(page_size.max(1) as u32),
            page_count: page_count as u32,
            softcap,
            scale,
            dtype: self.q.dtype,
            bias_dtype: self.bias.map_or(DType::F32, |bias| bias.dtype),
            sink_dtype: self.sinks.map_or(DType::F32, |sinks| sinks.dtype),
        }))
    }

    /// How many sequences there are, in a Q of this `batch`.
    fn sequences(&self, batch: usize) -> Result<usize> {
        let Some([of_queries, of_keys]) = &self.packed else { return Ok(batch) };
        let [entries] = sizes("packed", of_queries, "[sequences + 1]")?;
        expect("packed", of_queries, &[entries.max(1)], "the start of each sequence, and the end of the last")?;
        expect("packed", of_keys, &[entries], "as many starts of keys as of queries")?;
        if batch != 1 {
            return Err(Error::invalid("q", format!("has a batch of {batch}; packed sequences lie in a batch of 1")));
        }
        let others = [("mask", &self.mask), ("bias", &self.bias), ("key_lengths", &self.lengths)];
        match others.into_iter().find(|(_, operand)| operand.is_some()) {
            Some((name, _)) => Err(Error::invalid(name, "cannot be used with packed sequences")),
            None => Ok(entries - 1),
        }
    }

    /// What multiplies the products of queries and keys.
    pub(super) fn scale(&self, head_size: usize) -> f64 {
        self.scale.unwrap_or(1.0 / (head_size.max(1) as f64).sqrt())
    }

    /// [`Problem::softcap`] and [`Problem::scale`].
    fn scales(&self, head_size: usize) -> Result<(f32, Scale)> {
        let (scale, biased) = (self.scale(head_size), self.bias.is_some());
        if !(scale as f32).is_finite() {
            return Err(Error::invalid("scale", format!("is {scale:e}; it must be finite in f32")));
        }
        let Some(cap) = self.softcap else { return Ok((0.0, Scale::new(scale, biased))) };
        let softcap = (scale / cap) as f32;
        if !(cap > 0.0 && (cap as f32).is_finite() && softcap.is_finite()) {
            let rule = "it must be positive, and it and the scale over it must be finite in f32";
            return Err(Error::invalid("softcap", format!("is {cap:e}; {rule}")));
        }
        // A cap so far above the scale changes no score, and the tanh's argument would underflow.
        Ok(if softcap.abs() < 1e-30 { (0.0, Scale::new(scale, biased)) } else { (softcap, Scale::new(cap, biased)) })
    }

    fn lower_dropout(&self) -> Result<Dropout> {
        let Some((probability, seed)) = &self.dropout else { return Ok(Dropout::NONE) };
        if !(0.0..=1.0).contains(probability) {
            return Err(Error::invalid(
                "dropout",
                format!("has the probability {probability}; it must be from 0 to 1"),
            ));
        }
        if seed.layout.len() != 1 {
            return Err(Error::invalid(
                "seed",
                format!("has the sizes {:?}; it needs one element", seed.layout.sizes()),
            ));
        }
        Ok(if *probability == 0.0 { Dropout::NONE } else { Dropout::new(*probability, seed.address) })
    }

    fn check_types(&self) -> Result<()> {
        let (dtype, name) = (self.q.dtype, self.q.dtype.name());
        if !matches!(dtype, DType::F16 | DType::BF16 | DType::F32) {
            return Err(Error::invalid("q", format!("holds {name}; attention takes f16, bf16 or f32")));
        }
        for (argument, operand) in [("bias", &self.bias), ("sinks", &self.sinks)] {
            if let Some(other) =
                operand.map(|operand| operand.dtype).filter(|other| ![dtype, DType::F32].contains(other))
            {
                let problem = format!("holds {}; it must hold f32, or {name} as `q` does", other.name());
                return Err(Error::invalid(argument, problem));
            }
        }
        Ok(())
    }
}

/// The sizes of an operand that must have these `axes`.
fn sizes<const RANK: usize>(name: &'static str, operand: &Operand, axes: &str) -> Result<[usize; RANK]> {
    let sizes = operand.layout.sizes();
    sizes.try_into().map_err(|_| Error::invalid(name, format!("has the sizes {sizes:?}; it needs the axes {axes}")))
}

pub(super) fn expect(name: &'static str, operand: &Operand, want: &[usize], rule: &str) -> Result<()> {
    match operand.layout.sizes() {
        sizes if sizes == want => Ok(()),
        sizes => Err(Error::invalid(name, format!("has the sizes {sizes:?}; it needs {want:?}: {rule}"))),
    }
}

/// A mask or a bias, broadcast to the sizes of the `scores`.
pub(super) fn over_scores(name: &'static str, operand: &Option<Operand>, scores: [usize; 4]) -> Result<Matrix> {
    let Some(operand) = operand else { return Ok(Matrix::default()) };
    let Ok(layout) = operand.layout.broadcast(&scores) else {
        let (sizes, axes) = (operand.layout.sizes(), "[batch, heads, queries, keys]");
        return Err(Error::invalid(name, format!("has the sizes {sizes:?}; it must broadcast to {axes}, {scores:?}")));
    };
    Ok(matrix(&operand.with_layout(layout), 0))
}

/// An operand whose axes are those of `[sequence, head, row, column]` from the one numbered `first` on.
pub(super) fn matrix(operand: &Operand, first: usize) -> Matrix {
    let (region, mut strides) = (Region::of(operand), [0; 4]);
    for axis in 0..region.sizes.len() {
        strides[first + axis] = region.stride_bytes(axis);
    }
    let [sequence, head, row_stride, col_stride] = strides;
    Matrix { address: operand.address, batch_strides: [head, sequence], row_stride, col_stride }
}

/// An operand with a row for each token. If its sequences are packed, their origins are its outer batch index.
pub(super) fn tokens(operand: &Operand, is_packed: bool) -> Matrix {
    let matrix @ Matrix { batch_strides: [head, sequence], row_stride, .. } = matrix(operand, 0);
    Matrix { batch_strides: [head, if is_packed { row_stride } else { sequence }], ..matrix }
}
