//! Bad input is refused by name.

use crate::attention::errors::{KV, Q, filled};
use crate::harness::{Case, Outcome, cases};
use crate::ops::assert_refuses;
use ferrogemm::{Attention, AttentionBackward, Gpu, bf16, f16};

pub fn cases() -> Vec<Case> {
    cases![wrong_arguments]
}

fn wrong_arguments(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    let (one, single, integer) = (stream.zeros::<f16>(1)?, stream.zeros::<f32>(1)?, stream.zeros::<i32>(1)?);
    let (q, kv, lse) = (filled(&one, &Q), filled(&one, &KV), filled(&single, &Q[..3]));
    let refuses = |name: &str, backward: AttentionBackward<f16>, sizes: [[usize; 4]; 3]| -> Outcome {
        let (mut dq, mut dk, mut dv) = (stream.zeros(192)?, stream.zeros(192)?, stream.zeros(192)?);
        assert_refuses(
            backward.run(&stream, dq.view_mut(sizes[0])?, dk.view_mut(sizes[1])?, dv.view_mut(sizes[2])?),
            name,
        );
        Ok(())
    };
    let (attention, right) = (Attention::new(q, kv, kv), [Q, KV, KV]);
    let backward = || attention.backward(q, lse, q);
    refuses("out", attention.backward(kv, lse, q), right)?;
    refuses("lse", attention.backward(q, filled(&single, &Q), q), right)?;
    refuses("grad_out", attention.backward(q, lse, kv), right)?;
    refuses("grad_lse", backward().grad_lse(filled(&single, &[3])), right)?;
    refuses("grad_q", backward(), [KV; 3])?;
    refuses("grad_k", backward(), [Q, Q, KV])?;
    refuses("grad_v", backward(), [Q, KV, Q])?;
    refuses("pages", attention.pages(filled(&integer, &[2, 1])).backward(q, lse, q), right)?;

    let (mut room, mut other) = (stream.zeros::<f32>(15)?, stream.zeros::<bf16>(5)?);
    let extended = attention.bias(filled(&one, &[5])).sinks(filled(&one, &[4]));
    refuses("grad_bias", backward().grad_bias(room.view_mut([5])?), right)?;
    refuses("grad_bias", extended.backward(q, lse, q).grad_bias(room.view_mut([3, 5])?), right)?;
    refuses("grad_bias", extended.backward(q, lse, q).grad_bias(other.view_mut([5])?), right)?;
    refuses("grad_sinks", backward().grad_sinks(room.view_mut([4])?), right)?;
    refuses("grad_sinks", extended.backward(q, lse, q).grad_sinks(room.view_mut([2])?), right)
}
