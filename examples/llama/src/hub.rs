//! Downloads from the Hugging Face Hub. The client in `hf-hub` would not trust the system's certificates.

use anyhow::{Context, Result, ensure};
use hf_hub::Cache;
use indicatif::{ProgressBar, ProgressStyle};
use std::{env, fs, io, path::PathBuf, time::Duration};
use ureq::Agent;
use ureq::tls::{RootCerts, TlsConfig};

/// A file of a repository. One that is in the hub's cache already, from whichever client, needs no network.
pub fn fetch(repository: &str, name: &str) -> Result<PathBuf> {
    ensure!(!name.starts_with('/') && !name.contains(".."), "{name} is outside the repository");
    let cache = env::var_os("HF_HUB_CACHE").map_or_else(Cache::from_env, |path| Cache::new(path.into()));
    let cache = cache.model(repository.into());
    let path = cache.get(name).unwrap_or(cache.pointer_path("main").join(name));
    if path.exists() {
        return Ok(path);
    }
    let offline = env::var("HF_HUB_OFFLINE").unwrap_or_default().to_uppercase();
    ensure!(!["1", "ON", "YES", "TRUE"].contains(&&*offline), "no such file here, and HF_HUB_OFFLINE is set");
    #[allow(deprecated, reason = "its successor takes minutes to compile")]
    rustls::crypto::ring::default_provider().install_default().ok();
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build();
    let config = Agent::config_builder().tls_config(tls).timeout_connect(Some(Duration::from_secs(10))).build();
    let endpoint = env::var("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
    let url = format!("{}/{repository}/resolve/main/{name}", endpoint.trim_end_matches('/'));
    let mut request = config.new_agent().get(url);
    if let Some(token) = env::var("HF_TOKEN").ok().or_else(|| Cache::from_env().token()) {
        request = request.header("Authorization", format!("Bearer {token}"));
    }
    let body = request.call().context("no such file here or on the hub; check the name, or set HF_TOKEN")?.into_body();

    eprintln!("Downloading {name}");
    let style = ProgressStyle::with_template("{wide_bar} {bytes} of {total_bytes}, {eta} left")?;
    let bar = ProgressBar::new(body.content_length().unwrap_or(0)).with_style(style);
    fs::create_dir_all(path.with_file_name(""))?;
    let mut part = tempfile::NamedTempFile::new_in(path.with_file_name(""))?;
    io::copy(&mut bar.wrap_read(body.into_reader()), &mut part)?;
    part.persist(&path)?;
    Ok(path)
}
