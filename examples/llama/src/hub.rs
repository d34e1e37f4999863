//! Downloads from the Hugging Face Hub, into the cache that its other clients use.

use anyhow::{Context, Result, ensure};
use hf_hub::Cache;
use indicatif::{ProgressBar, ProgressStyle};
use serde::Deserialize;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

#[derive(Deserialize)]
struct Revision {
    sha: String,
    siblings: Vec<File>,
}

#[derive(Deserialize)]
struct File {
    rfilename: String,
}

/// The folder of the repository `owner/name`, or the file `owner/name/file.gguf`.
pub fn fetch(model: &str) -> Result<PathBuf> {
    let (repository, gguf) = match model.match_indices('/').nth(1) {
        Some((at, _)) => (&model[..at], Some(&model[at + 1..])),
        None => (model, None),
    };
    ensure!(!model.starts_with(['/', '.']) && gguf.is_some() == model.ends_with(".gguf"), "no such file or folder");
    #[allow(deprecated, reason = "its successor takes minutes to compile")]
    rustls::crypto::ring::default_provider().install_default().ok();
    let cache = env::var_os("HF_HUB_CACHE").map_or_else(Cache::from_env, |path| Cache::new(path.into()));
    let cache = cache.model(repository.into());
    let revision: Revision = match get(&format!("api/models/{repository}/revision/main")) {
        Ok(body) => serde_json::from_reader(body.into_reader())?,
        Err(error) => {
            // An earlier download still serves without a network.
            let cached = cache.get(gguf.unwrap_or("config.json")).ok_or(error);
            let file = cached.context("no such file or folder, and the hub does not give it")?;
            return Ok(if gguf.is_some() { file } else { file.with_file_name("") });
        }
    };
    let is_needed = |name: &str| match gguf {
        Some(file) => name == file,
        None => {
            ["config.json", "generation_config.json", "tokenizer.json"].contains(&name)
                || name.starts_with("model") && name.contains(".safetensors") && !name.contains('/')
        }
    };
    ensure!(revision.sha.chars().all(|digit| digit.is_ascii_hexdigit()), "the hub names no commit");
    let folder = cache.pointer_path(&revision.sha);
    for File { rfilename: name } in revision.siblings {
        if is_needed(&name) && !folder.join(&name).exists() {
            let body = get(&format!("{repository}/resolve/{}/{name}", revision.sha));
            body.and_then(|body| save(body, &folder.join(&name), &name)).context(format!("downloading {name}"))?;
        }
    }
    cache.create_ref(&revision.sha)?;
    Ok(folder.join(gguf.unwrap_or("")))
}

fn get(path: &str) -> Result<Body> {
    let offline = env::var("HF_HUB_OFFLINE").unwrap_or_default().to_uppercase();
    ensure!(!["1", "ON", "YES", "TRUE"].contains(&&*offline), "HF_HUB_OFFLINE is set");
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build();
    let config = Agent::config_builder().tls_config(tls).timeout_connect(Some(Duration::from_secs(10))).build();
    let endpoint = env::var("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
    let mut request = config.new_agent().get(format!("{}/{path}", endpoint.trim_end_matches('/')));
    if let Some(token) = env::var("HF_TOKEN").ok().or_else(|| Cache::from_env().token()) {
        request = request.header("Authorization", format!("Bearer {token}"));
    }
    match request.call() {
        Err(error @ ureq::Error::StatusCode(401 | 403)) => Err(error).context("check the name, or set HF_TOKEN"),
        response => Ok(response?.into_body()),
    }
}

/// The file appears only once it is whole.
fn save(body: Body, path: &Path, name: &str) -> Result<()> {
    let folder = path.with_file_name("");
    fs::create_dir_all(&folder)?;
    eprintln!("Downloading {name}");
    let style = ProgressStyle::with_template("{wide_bar} {bytes} of {total_bytes}, {eta} left")?;
    let bar = ProgressBar::new(body.content_length().unwrap_or(0)).with_style(style);
    let mut part = tempfile::NamedTempFile::new_in(folder)?;
    io::copy(&mut bar.wrap_read(body.into_reader()), &mut part)?;
    part.persist(path)?;
    Ok(())
}
