//! A model's sizes and options, under the names of `config.json`.

use anyhow::{Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use std::f64::consts::TAU;

#[derive(Deserialize)]
pub struct Config {
    pub model_type: String,
    pub vocab_size: usize,
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub num_hidden_layers: usize,
    pub num_attention_heads: usize,
    pub max_position_embeddings: usize,
    pub rms_norm_eps: f64,
    #[serde(default)]
    pub tie_word_embeddings: bool,
    #[serde(skip)]
    pub key_heads: usize,
    #[serde(skip)]
    pub head_size: usize,
    /// The angle by which each pair of a head turns from one position to the next.
    #[serde(skip)]
    pub frequencies: Vec<f64>,
}

impl Config {
    /// Refuses whatever this program would compute wrongly.
    pub fn new(json: &Value) -> Result<Self> {
        let rope = if json["rope_scaling"].is_object() { &json["rope_scaling"] } else { &json["rope_parameters"] };
        let kind = &json["model_type"];
        ensure!(matches!(kind.as_str(), Some("llama" | "qwen2" | "qwen3")), "it is {kind}, not llama, qwen2 or qwen3");
        ensure!(json["quantization_config"].is_null(), "it is quantised; give the original with --bits, or GGUF");
        let fixed = json!({"hidden_act": "silu", "use_sliding_window": false,
            "partial_rotary_factor": 1.0, "num_local_experts": 0});
        for (key, only) in fixed.as_object().into_iter().flatten() {
            let value = rope.get(key).unwrap_or(&json[key]);
            let is_same = value == only || value.is_number() && value.as_f64() == only.as_f64();
            ensure!(value.is_null() || is_same, "{key} is {value}, and only {only} is supported");
        }

        let mut config = Self::deserialize(json)?;
        let size = |key: &str| json[key].as_u64().map(|size| size as usize);
        let heads = config.num_attention_heads;
        config.key_heads = size("num_key_value_heads").unwrap_or(heads);
        config.head_size = size("head_dim").unwrap_or(config.hidden_size / heads.max(1));
        let Self { key_heads, head_size, .. } = config;
        ensure!(heads > 0 && heads.is_multiple_of(key_heads), "{heads} heads cannot share {key_heads} key heads");
        ensure!((2..=256).contains(&head_size) && head_size % 2 == 0, "a head of {head_size} is odd, or over 256");

        let theta = rope["rope_theta"].as_f64().or(json["rope_theta"].as_f64()).unwrap_or(10000.0);
        let plain = (0..head_size).step_by(2).map(|i| theta.powf(-(i as f64) / head_size as f64));
        config.frequencies = plain.map(|frequency| scaled(frequency, rope)).collect::<Result<_>>()?;
        Ok(config)
    }
}

/// Slows a rotation down, for a model whose context was lengthened after its first training.
fn scaled(frequency: f64, rope: &Value) -> Result<f64> {
    let number = |key: &str| rope[key].as_f64().ok_or_else(|| anyhow::anyhow!("the rope scaling has no {key}"));
    Ok(match rope["rope_type"].as_str().or(rope["type"].as_str()).unwrap_or("default") {
        "default" | "none" => frequency,
        "linear" => frequency / number("factor")?,
        "llama3" => {
            // Pairs that turned many times in the first context keep their speed.
            let turns = frequency * number("original_max_position_embeddings")? / TAU;
            let (low, high) = (number("low_freq_factor")?, number("high_freq_factor")?);
            let kept = ((turns - low) / (high - low)).clamp(0.0, 1.0);
            frequency * (kept + (1.0 - kept) / number("factor")?)
        }
        other => bail!("the rope scaling is {other}, and only linear and llama3 are supported"),
    })
}
