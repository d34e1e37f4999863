//! The tokenizer of a GGUF file, which has its vocabulary but only names its rules.

use anyhow::{Context, Error, Result, bail};
use gguf_rs_lib::prelude::{Metadata, MetadataValue};
use serde_json::{Value, json};
use std::collections::HashMap;

/// Restores the `tokenizer.json` that the file was converted from, and loads that.
pub fn tokenizer(metadata: &Metadata) -> Result<tokenizers::Tokenizer> {
    let get = |key: &str| metadata.get(&format!("tokenizer.ggml.{key}"));
    let text = |key: &str| get(key).and_then(MetadataValue::as_str).unwrap_or("unnamed");
    let list = |key: &str| match get(key) {
        Some(MetadataValue::Array(array)) => array.values.iter(),
        _ => [].iter(),
    };
    let texts = |key: &str| list(key).filter_map(MetadataValue::as_str).collect::<Vec<_>>();
    let (tokens, is_llama_3) = (texts("tokens"), matches!(text("pre"), "llama-bpe" | "llama3"));
    let vocab: HashMap<_, _> = tokens.iter().copied().zip(0..).collect();
    let words = |digits: &str| {
        let pattern = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|".to_owned() + digits;
        let pattern = pattern + r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
        json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated"})
    };
    let bytes = |split: bool| json!({"type": "ByteLevel", "add_prefix_space": false, "use_regex": split});
    let byte_level = |steps: &[Value], normalizer: Value| {
        json!({"normalizer": normalizer, "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
            "decoder": bytes(true), "model": {"merges": texts("merges"), "ignore_merges": is_llama_3}})
    };
    let digits = json!({"type": "Digits", "individual_digits": true});
    let mut json = match (text("model"), text("pre")) {
        ("gpt2", _) if is_llama_3 => byte_level(&[words(r"\p{N}{1,3}"), bytes(false)], Value::Null),
        ("gpt2", "qwen2" | "deepseek-r1-qwen") => byte_level(&[words(r"\p{N}"), bytes(false)], json!({"type": "NFC"})),
        ("gpt2", "smollm") => byte_level(&[digits, bytes(true)], Value::Null),
        ("gpt2", "gpt-2" | "default" | "unnamed") => byte_level(&[bytes(true)], Value::Null),
        ("llama", _) => {
            // SentencePiece joins first the neighbours that make the token with the best score.
            let mut ranked: Vec<_> = list("scores").filter_map(MetadataValue::as_f64).zip(&tokens).collect();
            ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
            let cuts = ranked.iter().flat_map(|(_, token)| token.char_indices().map(|(at, _)| token.split_at(at)));
            let merges: Vec<_> = cuts.filter(|(a, b)| vocab.contains_key(a) && vocab.contains_key(b)).collect();
            let spaced = get("add_space_prefix").and_then(MetadataValue::as_bool).unwrap_or(true);
            json!({"model": {"merges": merges, "byte_fallback": true},
                "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "split": false,
                    "prepend_scheme": if spaced { "first" } else { "never" }},
                "decoder": {"type": "Sequence", "decoders": [
                    {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"}]}})
        }
        (model, rules) => bail!("the tokenizer is {model} with {rules} rules, which is not supported"),
    };

    // Control tokens (3) and users' tokens (4) are matched whole.
    let kinds = list("token_type").filter_map(MetadataValue::as_i64).zip(&tokens).enumerate();
    let added = kinds.filter(|(_, (kind, _))| matches!(kind, 3 | 4)).map(|(id, (kind, token))| {
        json!({"id": id, "content": token, "special": kind == 3, "normalized": false,
            "single_word": false, "lstrip": false, "rstrip": false})
    });
    json["added_tokens"] = added.collect();
    if get("add_bos_token").and_then(MetadataValue::as_bool).unwrap_or(is_llama_3 || text("model") == "llama") {
        let id = get("bos_token_id").and_then(MetadataValue::as_u64).context("the tokenizer has no start token")?;
        let [start, a, b] = [("SpecialToken", "start"), ("Sequence", "A"), ("Sequence", "B")]
            .map(|(kind, id)| json!({kind: {"id": id, "type_id": 0}}));
        json["post_processor"] = json!({"type": "TemplateProcessing", "single": [start, a], "pair": [start, a, b],
            "special_tokens": {"start": {"id": "start", "ids": [id], "tokens": [tokens.get(id as usize)]}}});
    }
    (json["version"], json["model"]["type"], json["model"]["vocab"]) = ("1.0".into(), "BPE".into(), json!(vocab));
    tokenizers::from_str(&json.to_string()).map_err(Error::from_boxed)
}
