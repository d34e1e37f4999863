//! The network: its weights, and the work that turns tokens into the next one.

use crate::config::Config;
use crate::linear::{Linear, Loader};
use anyhow::Result;
use ferrogemm::ops::{self, Rotary};
use ferrogemm::{Attention, Buffer, Stream, bf16};

/// The most tokens of a prompt that pass through the layers at once. It bounds the activations' memory.
const CHUNK: usize = 2048;

struct Layer {
    attention_norm: Buffer<bf16>,
    /// Queries, keys and values, side by side.
    qkv: Linear,
    /// Qwen3 normalises each head of the queries and of the keys.
    head_norms: Vec<Buffer<bf16>>,
    output: Linear,
    mlp_norm: Buffer<bf16>,
    /// The two halves of SwiGLU, side by side.
    gate_up: Linear,
    down: Linear,
}

pub struct Model {
    pub config: Config,
    embedding: Buffer<bf16>,
    layers: Vec<Layer>,
    norm: Buffer<bf16>,
    head: Linear,
}

impl Model {
    pub fn load(config: Config, loader: &Loader) -> Result<Self> {
        let Config { vocab_size, hidden_size: width, intermediate_size: inner, head_size, .. } = config;
        let (queries, keys) = (config.num_attention_heads * head_size, config.key_heads * head_size);
        let head_norms = ["self_attn.q_norm", "self_attn.k_norm"].into_iter().filter(|_| config.model_type == "qwen3");
        let layer = |index| {
            let name = |part: &str| format!("model.layers.{index}.{part}");
            let norm = |part, size| loader.floats(&name(part), &[size]);
            let linear = |part, n, k| loader.linear(&[(name(part), n)], k);
            let qkv = [("self_attn.q_proj", queries), ("self_attn.k_proj", keys), ("self_attn.v_proj", keys)];
            Ok(Layer {
                attention_norm: norm("input_layernorm", width)?,
                qkv: loader.linear(&qkv.map(|(part, n)| (name(part), n)), width)?,
                head_norms: head_norms.clone().map(|part| norm(part, head_size)).collect::<Result<_>>()?,
                output: linear("self_attn.o_proj", width, queries)?,
                mlp_norm: norm("post_attention_layernorm", width)?,
                gate_up: loader.linear(&["mlp.gate_proj", "mlp.up_proj"].map(|part| (name(part), inner)), width)?,
                down: linear("mlp.down_proj", width, inner)?,
            })
        };
        let head = if config.tie_word_embeddings { "model.embed_tokens" } else { "lm_head" };
        Ok(Self {
            layers: (0..config.num_hidden_layers).map(layer).collect::<Result<_>>()?,
            embedding: loader.floats("model.embed_tokens", &[vocab_size, width])?,
            norm: loader.floats("model.norm", &[width])?,
            head: loader.linear(&[(head.into(), vocab_size)], width)?,
            config,
        })
    }

    /// The bytes of the weights that each token is multiplied by.
    pub fn streamed_bytes(&self) -> usize {
        let linears = self.layers.iter().flat_map(|it| [&it.qkv, &it.output, &it.gate_up, &it.down]);
        linears.chain([&self.head]).map(|linear| linear.bytes).sum()
    }
}

/// One text as it grows. All that changes from token to token is on the GPU, so one graph serves every step.
pub struct Sequence<'a> {
    model: &'a Model,
    stream: &'a Stream,
    /// The temperature and the seed.
    sampling: (f64, u64),
    /// The most tokens that the caches hold.
    capacity: usize,
    /// Each layer's keys and values.
    caches: Vec<[Buffer<bf16>; 2]>,
    /// The cosines and sines of each position's angles.
    angles: [Buffer<bf16>; 2],
    /// The tokens that go in next, and the length of the text that they end.
    tokens: Buffer<u32>,
    length: Buffer<i32>,
    hidden: Buffer<bf16>,
    normed: Buffer<bf16>,
    /// What a block's first product gives, and what its last one takes.
    wide: Buffer<bf16>,
    inner: Buffer<bf16>,
    logits: Buffer<f32>,
}

impl<'a> Sequence<'a> {
    pub fn new(model: &'a Model, stream: &'a Stream, capacity: usize, sampling: (f64, u64)) -> Result<Self> {
        let Config { num_attention_heads: heads, key_heads, head_size, ref frequencies, .. } = model.config;
        let rows = |width: usize| stream.zeros(capacity.min(CHUNK) * width);
        let cache = || stream.zeros(key_heads * capacity * head_size);
        let table = |wave: fn(f64) -> f64| {
            let angles = (0..capacity).flat_map(|position| frequencies.iter().map(move |turn| position as f64 * turn));
            stream.upload(&angles.map(|angle| bf16::from_f64(wave(angle))).collect::<Vec<_>>())
        };
        Ok(Self {
            model,
            stream,
            sampling,
            capacity,
            caches: model.layers.iter().map(|_| Ok([cache()?, cache()?])).collect::<Result<_>>()?,
            angles: [table(f64::cos)?, table(f64::sin)?],
            tokens: stream.zeros(CHUNK)?,
            length: stream.zeros(1)?,
            hidden: rows(model.config.hidden_size)?,
            normed: rows(model.config.hidden_size)?,
            wide: rows((2 * model.config.intermediate_size).max((heads + 2 * key_heads) * head_size))?,
            inner: rows(model.config.intermediate_size.max(heads * head_size))?,
            logits: stream.zeros(model.config.vocab_size)?,
        })
    }

    /// Continues a prompt that is not empty by `count` tokens, or until `take` answers one with false.
    pub fn generate(&mut self, prompt: &[u32], count: usize, mut take: impl FnMut(u32) -> Result<bool>) -> Result<()> {
        let stream = self.stream;
        for (index, chunk) in prompt.chunks(CHUNK).enumerate() {
            stream.write(chunk, self.tokens.view_mut([chunk.len()])?)?;
            stream.write(&[(index * CHUNK + chunk.len()) as i32], self.length.view_mut([1])?)?;
            self.forward(stream, chunk.len())?;
        }
        let (step, mut token) = (stream.capture(|stream| self.forward(stream, 1))?, stream.gpu().pinned(1)?);
        for left in (0..count).rev() {
            stream.copy(self.tokens.view([1])?, token.view_mut([1])?)?;
            let copied = stream.record()?;
            // The next step is queued before this token is read, so the GPU never waits for the host.
            if left > 0 {
                step.launch(stream)?;
            }
            copied.synchronize()?;
            if !take(token.as_slice()?[0])? {
                break;
            }
        }
        Ok(())
    }

    /// Takes in the first `m` of `tokens`, puts the next token in their place, and adds one to `length`.
    fn forward(&mut self, stream: &Stream, m: usize) -> ferrogemm::Result<()> {
        let Self { model, capacity, hidden, normed, wide, inner, angles: [cos, sin], .. } = self;
        let Config { vocab_size, hidden_size: width, intermediate_size, rms_norm_eps: epsilon, .. } = model.config;
        let Config { num_attention_heads: heads, key_heads, head_size: size, .. } = model.config;
        let (rows, cache, angles) = ([m, width], [1, key_heads, *capacity, size], [*capacity, size / 2]);
        let (all_heads, heads_first, length) = (heads + 2 * key_heads, [0, 2, 1, 3], self.length.view([1])?);

        let embedding = model.embedding.view([vocab_size, width])?;
        ops::gather(stream, embedding, self.tokens.view([m])?, hidden.view_mut(rows)?)?;
        for (layer, [keys, values]) in model.layers.iter().zip(&mut self.caches) {
            let weight = layer.attention_norm.view([width])?;
            ops::rms_norm(stream, hidden.view(rows)?, weight, epsilon, normed.view_mut(rows)?)?;
            layer.qkv.run(stream, normed.view(rows)?, 0.0, wide.view_mut([m, all_heads * size])?)?;
            let (mut q, kv) = wide.view_mut([1, m, all_heads, size])?.permute(heads_first)?.split_at(1, heads)?;
            let (mut k, v) = kv.split_at(1, key_heads)?;
            for (weight, rows) in layer.head_norms.iter().zip([q.reborrow(), k.reborrow()]) {
                ops::rms_norm_in_place(stream, weight.view([size])?, epsilon, rows)?;
            }
            let rotary = Rotary::new(cos.view(angles)?, sin.view(angles)?).key_lengths(length);
            let (k, v) = (k.as_view(), v.as_view());
            rotary.run_into_cache(stream, q.reborrow(), k, v, keys.view_mut(cache)?, values.view_mut(cache)?)?;
            Attention::new(q.as_view(), keys.view(cache)?, values.view(cache)?)
                .causal(true)
                .key_lengths(length)
                .run(stream, inner.view_mut([1, m, heads, size])?.permute(heads_first)?)?;
            // With a beta of 1, a product adds itself to the residual stream.
            layer.output.run(stream, inner.view([m, heads * size])?, 1.0, hidden.view_mut(rows)?)?;

            ops::rms_norm(stream, hidden.view(rows)?, layer.mlp_norm.view([width])?, epsilon, normed.view_mut(rows)?)?;
            layer.gate_up.run(stream, normed.view(rows)?, 0.0, wide.view_mut([m, 2 * intermediate_size])?)?;
            let (gate, up) = wide.view_mut([m, 2 * intermediate_size])?.split_at(1, intermediate_size)?;
            ops::swiglu(stream, gate.as_view(), up.as_view(), inner.view_mut([m, intermediate_size])?)?;
            layer.down.run(stream, inner.view([m, intermediate_size])?, 1.0, hidden.view_mut(rows)?)?;
        }

        let (last, (temperature, seed)) = (hidden.view(rows)?.narrow(0, m - 1, 1)?, self.sampling);
        ops::rms_norm(stream, last, model.norm.view([width])?, epsilon, normed.view_mut([1, width])?)?;
        model.head.run(stream, normed.view([1, width])?, 0.0, self.logits.view_mut([1, vocab_size])?)?;
        let logits = self.logits.view([1, vocab_size])?;
        ops::sample(stream, logits, temperature, seed, self.length.view_mut([1])?, self.tokens.view_mut([1])?)
    }
}
