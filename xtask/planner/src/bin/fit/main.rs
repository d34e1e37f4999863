//! `cargo xtask fit`: refits the planner's costs to timings, and says what that does to its errors and its choices.

#[cfg(test)]
#[path = "../../../../../host/demo/gather/draw.rs"]
mod draw;
mod least_squares;
mod race;
mod report;
mod source;
#[cfg(test)]
mod tests;
#[path = "../../../../../host/demo/gather/timings.rs"]
mod timings;
mod training;
#[allow(dead_code, reason = "only `gemm-demo` gives a workload memory")]
#[path = "../../../../../host/demo/gather/workload.rs"]
mod workload;

use ferrogemm::internal::{COSTS, RANKER, Ranker};
use race::{Judge, Race};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs};
use timings::{DRAWN, Device, Row};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const COSTS_FILE: &str = "host/src/costs/table.rs";
const RANKER_FILE: &str = "host/src/costs/ranker_weights.in";
/// One drawn workload in this many is kept out of the fit, to judge it.
const HELD_OUT: usize = 5;

fn main() -> ExitCode {
    run().map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("this crate lies two folders down")
}

fn run() -> Result<()> {
    let (mut dry_run, mut only, mut paths) = (false, String::new(), Vec::new());
    for argument in env::args().skip(1) {
        match argument.strip_prefix("--only=") {
            Some("ranker") => only = "ranker".into(),
            Some(part) if COSTS.clone().fields().iter().any(|cost| cost.part.contains(part)) => only = part.into(),
            Some(part) => return Err(format!("no part of the costs in {COSTS_FILE} has `{part}` in its name").into()),
            None if argument == "--dry-run" => dry_run = true,
            None => paths.push(PathBuf::from(argument)),
        }
    }
    if paths.is_empty() {
        paths = fs::read_dir(root().join("timings"))?.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "tsv" || extension == "json"));
        paths.sort();
    }
    let files = paths.iter().map(|path| read(path).map_err(|error| format!("{}: {error}", path.display())));
    let files = files.collect::<std::result::Result<Vec<_>, _>>()?;

    let mut races = Vec::new();
    for (device, rows) in &files {
        let found = rows.iter().filter_map(|row| Race::new(device, row).transpose()).collect::<Result<Vec<_>>>()?;
        let [all, usable] = [rows.iter().map(|row| row.times.len()).sum(), found.iter().map(Race::len).sum::<usize>()];
        println!("{}: {} workloads, and {all} times, of which {usable} are of today's plans.", device.name, rows.len());
        races.extend(found);
    }
    let (drawn, named): (Vec<_>, Vec<_>) = races.iter().partition(|race| race.suite == DRAWN);
    let part = |held_out: bool| -> Vec<&Race> {
        let numbered = drawn.iter().enumerate();
        numbered.filter(|(index, _)| (index % HELD_OUT == HELD_OUT - 1) == held_out).map(|(_, &race)| race).collect()
    };
    let (fitted_to, held_out) = (part(false), part(true));
    if held_out.is_empty() {
        return Err(format!("a fit needs the times of at least {HELD_OUT} drawn workloads, from a GPU").into());
    }

    let costs = match only.as_str() {
        "ranker" => COSTS.clone(),
        part => source::rounded(least_squares::fit(&fitted_to, &COSTS, part, least_squares::CAUTION)),
    };
    let weights = training::train(&fitted_to, &costs, training::EPOCHS).unwrap_or_else(|| RANKER.0.to_vec());
    report::changes(&COSTS, &costs);
    let judges = [(&COSTS, RANKER), (&costs, Ranker(&weights))];
    report::quality(&fitted_to, &held_out, &named, judges.map(|(costs, ranker)| Judge { costs, ranker: Some(ranker) }));
    if !dry_run {
        let path = root().join(COSTS_FILE);
        fs::write(&path, source::rewritten(&fs::read_to_string(&path)?, &COSTS, &costs)?)?;
        fs::write(root().join(RANKER_FILE), source::array(&weights))?;
        println!("\nThe new costs are in {COSTS_FILE}, and the ranker is in {RANKER_FILE}.");
    }
    Ok(())
}

fn read(path: &Path) -> Result<(Device, Vec<Row>)> {
    let mut text = fs::read_to_string(path)?;
    // `gemm-demo report` keeps the same lines in its JSON.
    if text.trim_start().starts_with('{') {
        let lines = serde_json::from_str::<serde_json::Value>(&text)?["timings"].take();
        text = serde_json::from_value::<Vec<String>>(lines).map_err(|_| "this report has no timings")?.join("\n");
    }
    let mut lines = text.lines().zip(1..);
    let device = lines.next().unwrap_or_default().0.parse().map_err(|error| format!("line 1: {error}"))?;
    let rows = lines.map(|(line, number)| line.parse().map_err(|error| format!("line {number}: {error}").into()));
    Ok((device, rows.collect::<Result<_>>()?))
}
