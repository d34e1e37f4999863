//! `gemm-demo report`: checks, races and gathers timings on any GPU, into one file that says nothing about its owner.

mod layers;
mod products;

use crate::bench::{measure::Method, preload, report::Report, row::Outcome, row::Row, run_cases};
use crate::failure::{Failure, Result};
use crate::number::with_dtype;
use crate::{atomic_file, gather, session::Session, timing::Effort};
use ferrogemm::{Error, internal};
use serde_json::json;
use std::path::PathBuf;
use std::time::Instant;

#[derive(clap::Args)]
pub struct Arguments {
    /// The file to write
    #[arg(value_name = "FILE.json", default_value = "ferrogemm-report.json")]
    output: PathBuf,
    /// About how long to take. The checks always run to their end.
    #[arg(long, default_value = "110")]
    seconds: u32,
}

pub fn run(arguments: &Arguments, emulate: bool) -> Result<()> {
    if atomic_file::is_stdout(&arguments.output) {
        return Err(Failure::in_file(&arguments.output, "cannot take the report, as the tables go there; name a file"));
    }
    atomic_file::check_writable(&arguments.output)?;
    let (start, session) = (Instant::now(), Session::open(emulate)?);
    let (mut report, mut timings) = (Report::new(&session, false), Vec::new());
    // What was found before a failure of the device is worth the most, so the file is written all the same.
    let outcome = examine(&session, &mut report, &mut timings, start, arguments.seconds);

    let (limits, timings) = (internal::limits(&session.gpu), String::from_utf8_lossy(&timings));
    let mut file = report.json();
    file["version"] = json!(env!("CARGO_PKG_VERSION"));
    file["architecture"] = json!(format!("sm_{}", limits.arch));
    file["cuda"] = json!(format!("{}.{}", limits.cuda_version.0, limits.cuda_version.1));
    file["error"] = json!(outcome.as_ref().err().map(Failure::to_string));
    file["timings"] = timings.lines().collect();
    let verdict = report.finish(None);
    atomic_file::write(&arguments.output, |out| writeln!(out, "{file:#}"))?;
    println!("Wrote {}.", arguments.output.display());
    outcome.and(verdict)
}

/// The checks come first. The race may take half of the time that is then left, and loading kernels half of the rest.
/// The timings keep to the kernels that are loaded by then, as the driver may take a second to compile each.
fn examine(session: &Session, report: &mut Report, timings: &mut Vec<u8>, start: Instant, seconds: u32) -> Result<()> {
    report.begin("checks", "each family of kernels that this build has for this GPU", 0);
    products::check(session, report)?;
    layers::check(session, report)?;
    session.stream.synchronize()?;

    let for_half_of_the_rest = || {
        let until = f64::midpoint(start.elapsed().as_secs_f64(), seconds.into());
        move || start.elapsed().as_secs_f64() < until
    };
    let mut loaded = None;
    if !session.is_emulated() {
        let (cases, has_time) = (products::race(), for_half_of_the_rest());
        let method = Method { effort: Effort::NORMAL.quick(), in_model: true, ..Method::default() };
        report.begin("race", "as in a model", cases.len());
        for cases in cases.chunk_by(|a, b| a.dtype == b.dtype).flat_map(|alike| alike.chunks(4)) {
            if has_time() {
                with_dtype!(cases[0].dtype, run_cases(session, cases, &method, report))?;
            }
        }
        report.say("\nLoading kernels.");
        loaded = Some(preload::in_order(session, gather::kernels(session), for_half_of_the_rest()));
    }
    report.say("\nTiming the planner's candidates.");
    let may_use = |name: &str| loaded.as_ref().map_or(internal::is_built(name), |loaded| loaded.contains(name));
    gather::record(session, &gather::Arguments::for_report(session, seconds), start, &may_use, timings)
}

/// The words of a kernel's name before its type or its sizes, such as `hopper` or `attention_decode`.
fn family(kernel: &str) -> String {
    let is_word = |word: &&str| *word != "split" && !word.contains(|letter: char| letter.is_ascii_digit());
    kernel.split('_').take_while(is_word).collect::<Vec<_>>().join("_")
}

/// The row of a check. It is skipped if the GPU or the build lacks a kernel.
fn checked(name: String, kernel: Option<&str>, result: Result<()>) -> Row {
    let outcome = match result {
        Ok(()) => Outcome::Correct,
        Err(Failure::Library(Error::Unsupported(reason))) => Outcome::Skipped(reason),
        Err(failure) => Outcome::Failed(failure.to_string()),
    };
    Row { name, kernel: kernel.map(Into::into), outcome, ..Row::default() }
}
