//! Continues a prompt with a Llama or Qwen model. Start reading at `Sequence::forward`, in `model.rs`.

mod bench;
mod checkpoint;
mod config;
mod hub;
mod linear;
mod model;
mod vocabulary;

use anyhow::{Context, Error, Result, ensure};
use checkpoint::Checkpoint;
use clap::Parser;
use ferrogemm::{Code, Gpu, Stream};
use linear::Loader;
use model::{Model, Sequence};
use std::io::{Write, stdout};

/// Continues a prompt with a Llama or Qwen model, on the GPU that FERROGEMM_DEVICE names
#[derive(Parser)]
struct Options {
    /// A folder of safetensors or a GGUF file; or on the Hugging Face Hub, OWNER/NAME or OWNER/NAME/FILE.gguf
    #[arg(long, required_unless_present = "bench")]
    model: Option<String>,
    /// The text to continue, to which no chat template is added
    #[arg(long, required_unless_present = "bench", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// The most tokens to add
    #[arg(long, default_value_t = 100)]
    tokens: usize,
    /// Samples at this temperature; 0 takes the likeliest token
    #[arg(long, default_value_t = 0.0)]
    temperature: f64,
    /// Makes sampling repeatable
    #[arg(long)]
    seed: Option<u64>,
    /// Quantises float weights on loading
    #[arg(long, value_parser = ["4", "8"])]
    bits: Option<String>,
    /// Times Llama-3-8B's shape with random weights
    #[arg(long, conflicts_with_all = ["model", "prompt", "tokens", "temperature"])]
    bench: bool,
}

fn main() {
    if let Err(error) = run(&Options::parse()) {
        eprintln!("error: {error:#}");
        std::process::exit(1);
    }
}

fn run(options: &Options) -> Result<()> {
    ensure!((0.0..f64::INFINITY).contains(&options.temperature), "--temperature must be finite, and 0 or more");
    let gpu = Gpu::from_env().or_else(|error| match error {
        ferrogemm::Error::NoDriver { .. } | ferrogemm::Error::NoDevice { count: 0, .. } => {
            eprintln!("There is no GPU, so this runs in the emulator, which takes seconds for each token.");
            Gpu::emulated()
        }
        error => Err(error),
    })?;
    let code = options.bits.as_ref().map(|bits| if bits == "4" { Code::Int4 } else { Code::Int8 });
    match (&options.model, &options.prompt) {
        (Some(model), Some(prompt)) => generate(&gpu.stream()?, model, prompt, code, options),
        _ => bench::run(&gpu.stream()?, code),
    }
}

fn generate(stream: &Stream, name: &str, text: &str, code: Option<Code>, options: &Options) -> Result<()> {
    let Checkpoint { config, tensors, tokenizer, ends } = Checkpoint::open(name).context(name.to_owned())?;
    let prompt = tokenizer.encode(text, &Default::default()).wait().map_err(Error::from_boxed)?[0].ids().to_vec();
    let context = config.max_position_embeddings;
    ensure!((1..=context).contains(&prompt.len()), "the prompt has {} tokens, not 1 to {context}", prompt.len());
    let count = options.tokens.min(context - prompt.len() + 1);
    let model = Model::load(config, &Loader { stream, code, find: &|name, _| tensors.get(name).cloned() })?;
    let sampling = (options.temperature, options.seed.unwrap_or_else(|| fastrand::u64(..)));

    let (mut decoder, mut has_ended) = (tokenizer.decode_stream(prompt.clone(), Default::default()), false);
    let show = |piece: &str| stdout().write_all(piece.as_bytes()).and_then(|()| stdout().flush());
    show(text)?;
    Sequence::new(&model, stream, prompt.len() + count, sampling)?.generate(&prompt, count, |token| {
        has_ended = ends.contains(&token.into());
        let piece = if has_ended { None } else { decoder.step(&[token]).map_err(Error::from_boxed)? };
        Ok(show(&piece.unwrap_or_default()).map(|()| !has_ended)?)
    })?;
    show("\n")?;
    if !has_ended && count < options.tokens {
        eprintln!("The text has filled the model's context of {context} tokens.");
    }
    Ok(())
}
