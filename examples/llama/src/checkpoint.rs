//! A model's files: a folder of safetensors, or one GGUF file. Both are given the names of `transformers`.

use crate::{config::Config, hub, vocabulary};
use anyhow::{Context, Error, Result, bail, ensure};
use gguf_rs_lib::prelude::{GGUFFileReader, MetadataValue};
use memmap2::Mmap;
use safetensors::SafeTensors;
use serde_json::{Value, json};
use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::{borrow::Cow, fs::File, io::Cursor};

#[derive(Clone)]
pub struct Tensor {
    /// Such as `BF16` or `Q4_K`.
    pub kind: String,
    pub sizes: Vec<usize>,
    pub bytes: Cow<'static, [u8]>,
}

pub struct Checkpoint {
    pub config: Config,
    pub tensors: HashMap<String, Tensor>,
    pub tokenizer: tokenizers::Tokenizer,
    /// The tokens that end a text.
    pub ends: Vec<u64>,
}

impl Checkpoint {
    /// Opens a folder, a file, the hub's repository `owner/name`, or its file `owner/name/file.gguf`.
    pub fn open(model: &str) -> Result<Self> {
        match (Path::new(model), model.splitn(3, '/').collect::<Vec<_>>().as_slice()) {
            (path, _) if path.is_dir() => Self::safetensors(|name| Ok(path.join(name))),
            (path, _) if path.exists() => Self::gguf(path),
            (_, [owner, ..]) if owner.is_empty() || owner.starts_with('.') => bail!("no such file or folder"),
            (_, [owner, name, file]) => Self::gguf(&hub::fetch(&format!("{owner}/{name}"), file)?),
            _ => Self::safetensors(|name| hub::fetch(model, name)),
        }
    }

    fn safetensors(find: impl Fn(&str) -> Result<PathBuf>) -> Result<Self> {
        let read = |name: &str| find(name).and_then(|path| map(&path)).context(name.to_owned());
        let json = |name| serde_json::from_slice::<Value>(read(name)?).context(name);
        let description = json("config.json")?;
        let config = Config::new(&description)?;
        let index = json("model.safetensors.index.json").unwrap_or(json!({"weight_map": {"": "model.safetensors"}}));
        let files = index["weight_map"].as_object().into_iter().flatten().filter_map(|(_, file)| file.as_str());
        let mut tensors = HashMap::new();
        for file in files.collect::<BTreeSet<_>>() {
            for (name, view) in SafeTensors::deserialize(read(file)?).context(file.to_owned())?.tensors() {
                let (kind, sizes) = (view.dtype().to_string(), view.shape().to_vec());
                tensors.insert(name, Tensor { kind, sizes, bytes: view.data().into() });
            }
        }
        let ends = &json("generation_config.json").unwrap_or(description)["eos_token_id"];
        let ends = ends.as_array().into_iter().flatten().chain([ends]).filter_map(Value::as_u64).collect();
        let tokenizer = tokenizers::from_bytes(read("tokenizer.json")?).map_err(Error::from_boxed);
        Ok(Self { config, tensors, tokenizer: tokenizer.context("tokenizer.json")?, ends })
    }

    fn gguf(path: &Path) -> Result<Self> {
        let file = map(path)?;
        let reader = GGUFFileReader::new(Cursor::new(file)).context("it is neither a folder nor a whole GGUF file")?;
        let (metadata, mut tensors) = (reader.metadata(), HashMap::new());
        for info in reader.tensor_infos() {
            let rest = file.get(reader.tensor_data_offset().saturating_add(info.data_offset) as usize..);
            let bytes = rest.and_then(|rest| rest.get(..info.expected_data_size() as usize));
            let (kind, bytes) = (info.tensor_type.name().into(), bytes.context("the file is cut short")?.into());
            let sizes = info.shape.dims().iter().rev().map(|&size| size as usize).collect();
            let parts = info.name.split('.').map(|part| NAMES.iter().find(|it| it.0 == part).map_or(part, |it| it.1));
            tensors.insert(parts.collect::<Vec<_>>().join("."), Tensor { kind, sizes, bytes });
        }

        let family = metadata.get_string("general.architecture").unwrap_or("unnamed");
        let get = |key: &str| match metadata.get(&format!("{family}.{key}")) {
            Some(MetadataValue::String(text)) => json!(text),
            value => value.map_or(Value::Null, |it| it.as_u64().map_or(json!(it.as_f64()), Value::from)),
        };
        let mut config = Config::new(&json!({"model_type": family, "num_hidden_layers": get("block_count"),
            "vocab_size": tensors.get("model.embed_tokens.weight").and_then(|it| it.sizes.first()),
            "hidden_size": get("embedding_length"), "intermediate_size": get("feed_forward_length"),
            "num_attention_heads": get("attention.head_count"), "num_key_value_heads": get("attention.head_count_kv"),
            "head_dim": get("attention.key_length"), "rms_norm_eps": get("attention.layer_norm_rms_epsilon"),
            "max_position_embeddings": get("context_length"), "num_local_experts": get("expert_count"),
            "tie_word_embeddings": !tensors.contains_key("lm_head.weight"), "rope_theta": get("rope.freq_base"),
            "rope_scaling": {"type": get("rope.scaling.type"), "factor": get("rope.scaling.factor")}}))?;
        if let Some(Tensor { bytes, .. }) = tensors.get("rope_freqs.weight") {
            let slowed = config.frequencies.iter_mut().zip(bytes.as_chunks().0);
            slowed.for_each(|(frequency, factor)| *frequency /= f64::from(f32::from_le_bytes(*factor)));
        }
        // GGUF's Llama turns neighbours in a head, where `transformers` pairs the first half with the second.
        let is_turned = |name: &str| family == "llama" && (name.contains("q_proj") || name.contains("k_proj"));
        for (name, Tensor { sizes, bytes, .. }) in tensors.iter_mut().filter(|(name, _)| is_turned(name)) {
            ensure!(!bytes.is_empty() && !sizes.is_empty(), "{name} is empty");
            let rows: Vec<_> = bytes.chunks(bytes.len().div_ceil(sizes[0])).collect();
            let halves = rows.chunks(config.head_size).flat_map(|head| [0, 1].map(|i| head.iter().skip(i).step_by(2)));
            *bytes = halves.flatten().copied().collect::<Vec<_>>().concat().into();
        }

        let ends = ["eos", "eot"].iter().filter_map(|end| metadata.get_u64(&format!("tokenizer.ggml.{end}_token_id")));
        Ok(Self { config, tensors, tokenizer: vocabulary::tokenizer(metadata)?, ends: ends.collect() })
    }
}

/// The parts of a tensor's name, in GGUF and in `transformers`.
#[rustfmt::skip]
const NAMES: [(&str, &str); 15] = [
    ("token_embd", "model.embed_tokens"), ("blk", "model.layers"), ("output_norm", "model.norm"), ("output", "lm_head"),
    ("attn_q", "self_attn.q_proj"), ("attn_k", "self_attn.k_proj"), ("attn_v", "self_attn.v_proj"),
    ("attn_q_norm", "self_attn.q_norm"), ("attn_k_norm", "self_attn.k_norm"), ("attn_output", "self_attn.o_proj"),
    ("ffn_gate", "mlp.gate_proj"), ("ffn_up", "mlp.up_proj"), ("ffn_down", "mlp.down_proj"),
    ("attn_norm", "input_layernorm"), ("ffn_norm", "post_attention_layernorm"),
];

/// A file's bytes, which stay mapped until the program ends.
fn map(path: &Path) -> Result<&'static [u8]> {
    // SAFETY: like every program that maps its weights, this one relies on nobody rewriting them while it runs.
    Ok(Box::leak(Box::new(unsafe { Mmap::map(&File::open(path)?) }?)))
}
