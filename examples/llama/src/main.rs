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
use clap::builder::{PossibleValuesParser, TypedValueParser};
use ferrogemm::{Gpu, Stream};
use linear::Loader;
use model::{Model, Sequence};
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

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
    #[arg(long, value_parser = PossibleValuesParser::new(["4", "8"]).try_map(|bits| bits.parse::<u32>()))]
    bits: Option<u32>,
    /// Times Llama-3-8B's shape with random weights
    #[arg(long, conflicts_with_all = ["model", "prompt", "tokens", "temperature"])]
    bench: bool,
}

fn main() -> ExitCode {
    let Err(error) = run(&Options::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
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
    match (&options.model, &options.prompt) {
        (Some(model), Some(prompt)) => generate(&gpu.stream()?, model, prompt, options),
        _ => bench::run(&gpu.stream()?, options.bits),
    }
}

fn generate(stream: &Stream, name: &str, text: &str, options: &Options) -> Result<()> {
    let path = if Path::new(name).exists() { Ok(name.into()) } else { hub::fetch(name) };
    let opened = path.and_then(|path| Checkpoint::open(&path));
    let Checkpoint { config, tensors, tokenizer, ends } = opened.context(format!("cannot open {name}"))?;
    let prompt = tokenizer.encode(text, &Default::default()).wait().map_err(Error::from_boxed)?[0].ids().to_vec();
    let context = config.max_position_embeddings;
    ensure!((1..=context).contains(&prompt.len()), "the prompt has {} tokens, not 1 to {context}", prompt.len());
    let tokens = options.tokens.min(context - prompt.len() + 1);

    let model =
        Model::load(config, &Loader { stream, bits: options.bits, find: &|name, _| tensors.get(name).cloned() })?;
    let sampling = (options.temperature, options.seed.unwrap_or_else(|| fastrand::u64(..)));
    let mut sequence = Sequence::new(&model, stream, prompt.len() + tokens, sampling)?;
    let (mut decoder, mut out) = (tokenizer.decode_stream(prompt.clone(), Default::default()), io::stdout());
    let mut show = |piece: &str| out.write_all(piece.as_bytes()).and_then(|()| out.flush());
    show(text)?;
    let mut has_ended = false;
    sequence.generate(&prompt, tokens, |token| {
        has_ended = ends.contains(&token.into());
        if !has_ended {
            show(&decoder.step(&[token]).map_err(Error::from_boxed)?.unwrap_or_default())?;
        }
        Ok(!has_ended)
    })?;
    show("\n")?;
    if !has_ended && tokens < options.tokens {
        eprintln!("The text has filled the model's context of {context} tokens.");
    }
    Ok(())
}
