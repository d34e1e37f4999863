//! Attention on four axes.

use crate::error::Result;
use crate::operand::{Operand, by_type, with_view};
use crate::stream::Stream;
use ferrogemm::{Attention, bf16, f16};
use pyo3::prelude::*;

/// Queues attention. With a `lookahead`, the last query is that far past the last key, and none sees past itself.
#[pyfunction]
pub fn attention(
    stream: &Bound<Stream>,
    inputs: (Operand, Operand, Operand),
    mask: Option<Operand>,
    out: Operand,
    lse: Option<Operand>,
    scale: Option<f64>,
    lookahead: Option<usize>,
) -> Result<()> {
    let ((query, key, value), queue) = (inputs, stream.get().queue());

    // Each row gives the type of the inputs, and those of a mask that is added.
    macro_rules! attentions {
        ($($type:ty, $biases:tt;)+) => {
            by_type!(query as "query": $($type => {
                let q = with_view!(query.view("query") in [$type], |q| q);
                let k = with_view!(key.view("key") in [$type], |k| k);
                let v = with_view!(value.view("value") in [$type], |v| v);
                let mut attention = match lookahead {
                    Some(after @ 1..) => Attention::new(q, k, v).window(usize::MAX, after),
                    _ => Attention::new(q, k, v).causal(lookahead.is_some()),
                };
                if let Some(scale) = scale {
                    attention = attention.scale(scale);
                }
                attention = match &mask {
                    Some(mask) if mask.dtype() == "bool" => {
                        with_view!(mask.view("attn_mask") in [bool], |mask| attention.mask(mask))
                    }
                    Some(bias) => with_view!(bias.view("attn_mask") in $biases, |bias| attention.bias(bias)),
                    None => attention,
                };
                let out = with_view!(out.view_mut("out") in [$type], |out| out);
                Ok(match &lse {
                    Some(lse) => with_view!(lse.view_mut("lse") in [f32], |lse| attention.run_with_lse(queue, out, lse)),
                    None => attention.run(queue, out),
                }?)
            }),+)
        };
    }
    stream.py().detach(|| {
        attentions! {
            f16, [f16, f32];
            bf16, [bf16, f32];
            f32, [f32];
        }
    })
}
