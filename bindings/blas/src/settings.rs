//! What the environment asks for, and messages to the user.

use std::ffi::CStr;
use std::io::Write;
use std::sync::LazyLock;
use std::{env, fmt, io};

/// A large call spends some 30 ms on pinning and filling memory, and a CPU of 300 GFLOP/s does this much in that time.
const DEFAULT_MIN_FLOPS: f64 = 1e10;
/// Pageable memory crosses the bus at about 10 GB/s, so below this a CPU of 300 GFLOP/s would finish first.
const DEFAULT_MIN_FLOPS_PER_BYTE: f64 = 32.0;

static MIN_FLOPS: LazyLock<Option<f64>> = LazyLock::new(|| {
    let text = variable("FERROGEMM_BLAS_MIN_FLOPS")?;
    let flops = text.trim().parse().ok().filter(|&flops| flops >= 0.0);
    if flops.is_none() {
        say(format_args!("FERROGEMM_BLAS_MIN_FLOPS is {text:?} and is ignored; set it to a number, such as 0 or 1e9"));
    }
    flops
});

static IS_VERBOSE: LazyLock<bool> =
    LazyLock::new(|| variable("FERROGEMM_BLAS_VERBOSE").is_some_and(|text| text != "0"));

/// An environment variable, unless it is unset or empty.
pub fn variable(name: &str) -> Option<String> {
    env::var_os(name).filter(|value| !value.is_empty()).map(|value| value.to_string_lossy().into_owned())
}

pub fn is_worth_sending(flops: f64, bytes: f64) -> bool {
    flops >= MIN_FLOPS.unwrap_or(DEFAULT_MIN_FLOPS.max(DEFAULT_MIN_FLOPS_PER_BYTE * bytes))
}

/// Says where a call goes, if the user wants to know.
pub fn trace(routine: &CStr, [m, n, k]: [usize; 3], place: &str, reason: &str) {
    if *IS_VERBOSE {
        let separator = if reason.is_empty() { "" } else { ": " };
        say(format_args!("{} {m}x{n}x{k} on {place}{separator}{reason}", routine.to_string_lossy()));
    }
}

/// One write, so that threads' lines stay whole. Unlike `eprintln!`, this does not panic if it fails.
pub fn say(message: fmt::Arguments) {
    _ = io::stderr().write_all(format!("ferrogemm-blas: {message}\n").as_bytes());
}
