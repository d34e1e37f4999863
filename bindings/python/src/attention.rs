//! Attention on four axes, and its gradients.

use crate::error::Result;
use crate::operand::{Named, Operand, by_type, with_view};
use crate::stream::Stream;
use ferrogemm::{Attention, Float, bf16, f16};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

type Optional = Option<Operand>;

/// The operands of `ferrogemm._attention.Inputs`, in its order.
#[derive(FromPyObject)]
pub struct Inputs(Operand, Operand, Operand, Optional, Optional, Optional, Optional, Optional, Optional, Optional);

/// The scale, the keys seen before and after a query, the soft cap, and the chance of dropout.
pub type Settings = (Option<f64>, Option<usize>, Option<usize>, Option<f64>, f64);

/// Evaluates `$body` with `$type` as the type of the query.
macro_rules! by_query {
    ($query:expr, |$type:ident| $body:expr) => {{
        let query = $query;
        by_type!(query as "query":
            f16 => { type $type = f16; $body },
            bf16 => { type $type = bf16; $body },
            f32 => { type $type = f32; $body })
    }};
}

impl Inputs {
    pub fn plain(query: Operand, key: Operand, value: Operand) -> Self {
        Self(query, key, value, None, None, None, None, None, None, None)
    }

    fn request<T: Float + Named>(&self, settings: Settings) -> Result<Attention<'_, T>> {
        let Self(query, key, value, mask, sinks, key_lengths, pages, query_starts, key_starts, seed) = self;
        let (scale, before, after, softcap, dropout) = settings;
        let mut attention = Attention::new(query.typed::<T>("query")?, key.typed("key")?, value.typed("value")?);
        attention = attention.window(before.unwrap_or(usize::MAX), after.unwrap_or(usize::MAX));
        attention = scale.into_iter().fold(attention, Attention::scale);
        attention = softcap.into_iter().fold(attention, Attention::softcap);
        if let Some(mask) = mask {
            attention = match mask.dtype() {
                "bool" => attention.mask(mask.typed("attn_mask")?),
                "float32" => attention.bias(mask.typed::<f32>("attn_mask")?),
                dtype if dtype == T::NAME => attention.bias(mask.typed::<T>("attn_mask")?),
                _ => return Err(mask.wrong_type("attn_mask", &["bool", "the type of `query`", "float32"])),
            };
        }
        if let Some(sinks) = sinks {
            attention = with_view!(sinks.view("sinks") in [f16, bf16, f32], |sinks| attention.sinks(sinks));
        }
        if let Some(lengths) = key_lengths {
            attention = attention.key_lengths(lengths.typed("key_lengths")?);
        }
        if let Some(table) = pages {
            attention = attention.pages(table.typed("pages")?);
        }
        if let (Some(queries), Some(keys)) = (query_starts, key_starts) {
            attention = attention.packed(queries.typed("cu_seqlens_q")?, keys.typed("cu_seqlens_k")?);
        }
        match seed {
            Some(seed) => Ok(attention.dropout(dropout, seed.as_word("seed")?)),
            None if dropout == 0.0 => Ok(attention),
            None => Err(PyValueError::new_err("dropout needs a seed").into()),
        }
    }

    pub fn run(
        &self,
        queue: &ferrogemm::Stream,
        settings: Settings,
        out: &Operand,
        lse: Option<&Operand>,
    ) -> Result<()> {
        by_query!(&self.0, |T| {
            let (attention, out) = (self.request::<T>(settings)?, out.typed_mut("out")?);
            Ok(match lse {
                Some(lse) => attention.run_with_lse(queue, out, lse.typed_mut("lse")?),
                None => attention.run(queue, out),
            }?)
        })
    }
}

/// Queues the forward pass.
#[pyfunction]
pub fn attention(
    stream: &Bound<Stream>,
    inputs: Inputs,
    settings: Settings,
    out: Operand,
    lse: Optional,
) -> Result<()> {
    let queue = stream.get().queue()?;
    stream.py().detach(|| inputs.run(queue, settings, &out, lse.as_ref()))
}

/// Queues the backward pass. `results` are the forward pass's two, and then their gradients.
#[pyfunction]
pub fn attention_backward(
    stream: &Bound<Stream>,
    inputs: Inputs,
    settings: Settings,
    results: (Operand, Operand, Operand, Optional),
    gradients: (Operand, Operand, Operand, Optional, Optional),
) -> Result<()> {
    let ((out, lse, grad, grad_lse), (of_query, of_key, of_value, of_mask, of_sinks)) = (results, gradients);
    let queue = stream.get().queue()?;
    stream.py().detach(|| {
        by_query!(&inputs.0, |T| {
            let attention = inputs.request::<T>(settings)?;
            let mut pass = attention.backward(out.typed("out")?, lse.typed("lse")?, grad.typed("grad")?);
            if let Some(grad_lse) = &grad_lse {
                pass = pass.grad_lse(grad_lse.typed("grad")?);
            }
            if let Some(of_mask) = &of_mask {
                pass = with_view!(of_mask.view_mut("grad") in [f16, bf16, f32], |view| pass.grad_bias(view));
            }
            if let Some(of_sinks) = &of_sinks {
                pass = with_view!(of_sinks.view_mut("grad") in [f16, bf16, f32], |view| pass.grad_sinks(view));
            }
            Ok(pass.run(queue, of_query.typed_mut("grad")?, of_key.typed_mut("grad")?, of_value.typed_mut("grad")?)?)
        })
    })
}
