//! Times decoding on Llama-3-8B's shape, with random weights.

use crate::model::{Model, Sequence};
use crate::{checkpoint::Tensor, config::Config, linear::Loader};
use anyhow::{Result, ensure};
use ferrogemm::{Code, Stream, bf16};
use std::time::Instant;

const KEYS: usize = 1024;
const TOKENS: usize = 64;

pub fn run(stream: &Stream, code: Option<Code>) -> Result<()> {
    ensure!(!stream.gpu().is_emulated(), "--bench needs a GPU, as the emulator gives no times");
    let config = Config::new(&serde_json::json!({"model_type": "llama", "vocab_size": 128256, "hidden_size": 4096,
        "intermediate_size": 14336, "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8,
        "max_position_embeddings": 8192, "rms_norm_eps": 1e-5, "rope_theta": 5e5}))?;
    let mut random = fastrand::Rng::with_seed(0);
    let noise = (0..1_000_003).flat_map(|_| bf16::from_f32((random.f32() - 0.5) / 16.0).to_le_bytes());
    let noise: &[u8] = noise.collect::<Vec<_>>().repeat(config.vocab_size * config.hidden_size / 1_000_000 + 1).leak();
    let ones: &[u8] = bf16::ONE.to_le_bytes().repeat(config.hidden_size).leak();
    let find = |name: &str, sizes: &[usize]| {
        let bytes = if let [n, k] = sizes { &noise[..2 * n * k] } else { ones };
        name.ends_with("weight").then(|| Tensor { kind: "BF16".into(), sizes: sizes.into(), bytes: bytes.into() })
    };
    let model = Model::load(config, &Loader { stream, code, find: &find })?;

    // The first round loads the kernels, and is never the median.
    let prompt: Vec<_> = (0..KEYS).map(|_| random.u32(..model.config.vocab_size as u32)).collect();
    let mut sequence = Sequence::new(&model, stream, KEYS + TOKENS, (0.0, 0))?;
    let (mut prefills, mut tokens) = ([0.0; 5], [0.0; 5]);
    for (prefill, token) in prefills.iter_mut().zip(&mut tokens) {
        let (start, mut arrivals) = (Instant::now(), Vec::new());
        sequence.generate(&prompt, 1 + TOKENS, |_| {
            arrivals.push(start.elapsed().as_secs_f64());
            Ok(true)
        })?;
        (*prefill, *token) = (arrivals[0], (arrivals[TOKENS] - arrivals[0]) / TOKENS as f64);
    }
    let [prefill, token] = [prefills, tokens].map(|mut rounds| *rounds.select_nth_unstable_by(2, f64::total_cmp).1);
    let (bits, rate) = (code.map_or(16, Code::bits), model.streamed_bytes() as f64 / token);
    println!("Llama-3-8B in {bits} bits on {}, at batch 1 and {KEYS} keys", stream.gpu().name());
    println!("decode:  {:.1} tokens/s, {:.3} ms each", 1.0 / token, token * 1e3);
    println!("weights: {:.0} GB/s, {:.3} of the nominal bandwidth", rate / 1e9, rate / stream.gpu().memory_bandwidth());
    println!("prefill: {:.1} ms", prefill * 1e3);
    Ok(())
}
