//! `gemm-demo bench`: checks and times suites of shapes, beside cuBLAS.

mod cliffs;
mod complex;
mod drawn;
mod formats;
mod host_cost;
mod host_gemm;
pub mod measure;
mod memory_bound;
mod ops;
mod plot;
pub mod preload;
mod quantized;
pub mod report;
pub mod row;
mod shapes_file;
mod size_cell;
pub mod suites;
pub mod variants;

use crate::{
    atomic_file,
    case::Case,
    failure::{Failure, Result},
    number::{Dtype, Input, Precision, with_dtype},
    problem::{Problem, pool_for},
    session::Session,
    table,
    timing::Effort,
};
use measure::{Method, measure};
use report::{Outcome, Report, Row};
use std::{num::NonZeroUsize, path::PathBuf};
use suites::Suite;

/// The emulator takes seconds over this much work, and would take days over a suite.
const MOST_EMULATED_FLOPS: f64 = (1 << 28) as f64;
const MOST_EMULATED_BYTES: f64 = (1 << 24) as f64;

#[derive(clap::Args)]
pub struct Arguments {
    /// The suites to run
    #[arg(required = true, value_name = "SUITE")]
    suites: Vec<Suite>,
    /// For `custom`: a CSV file with columns m, n and k, and optionally batch, a_t, b_t and name
    #[arg(long, value_name = "FILE.csv")]
    shapes: Option<PathBuf>,
    /// For `custom`: the number type
    #[arg(long, default_value = "bf16", requires = "shapes")]
    dtype: Dtype,
    /// For `custom`: the arithmetic
    #[arg(long, default_value = "full", requires = "shapes")]
    precision: Precision,
    /// For `random`, `layers`, `sweep` and `cliffs`: the seed [default: a fresh one]
    #[arg(long)]
    seed: Option<u64>,
    /// For `sweep`: how many rows to draw
    #[arg(long, value_name = "N", default_value = "2000", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    rows: u32,
    /// Time calls as a model makes them: each after another library's kernel, and on weights that are not in L2
    #[arg(long)]
    in_model: bool,
    /// Print JSON on stdout, and the table on stderr
    #[arg(long)]
    json: bool,
    /// Draw every row's ratio to cuBLAS
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
    /// Keep only rows whose name contains TEXT, or each of its parts between commas; repeat it to keep more
    #[arg(long, value_name = "TEXT")]
    filter: Vec<String>,
    /// Keep only every Nth row of each suite
    #[arg(long, value_name = "N", default_value = "1")]
    every: NonZeroUsize,
    /// Time fewer and shorter bursts
    #[arg(long)]
    quick: bool,
    /// The length of a burst in milliseconds; long ones show the speed at the GPU's power limit
    #[arg(long, value_name = "MS", value_parser = clap::value_parser!(u16).range(1..=10_000))]
    burst: Option<u16>,
    /// Launch short kernels one by one, not from graphs
    #[arg(long)]
    no_graphs: bool,
    /// Also check and time every kernel that the planner weighed, or its best N
    #[arg(long, value_name = "N", require_equals = true)]
    variants: Option<Option<NonZeroUsize>>,
    /// With --variants: besides the planner's choice, only kernels whose label contains TEXT; repeat it to keep more
    #[arg(long, value_name = "TEXT", requires = "variants")]
    kernel: Vec<String>,
    /// Print the planner's choice for each row, and its reasons
    #[arg(long)]
    explain: bool,
}

impl Arguments {
    fn custom_cases(&self) -> Result<Vec<Case>> {
        match (&self.shapes, self.suites.contains(&Suite::Custom)) {
            (Some(path), true) => {
                self.precision.check_suits(self.dtype)?;
                let cases = shapes_file::read(path, self.dtype)?.into_iter();
                Ok(cases.map(|case| Case { precision: self.precision, ..case }).collect())
            }
            (None, false) => Ok(Vec::new()),
            (None, true) => Err(Failure::Input("the custom suite needs --shapes FILE.csv".into())),
            (Some(_), false) => Err(Failure::Input("--shapes is for the custom suite: `bench custom --shapes`".into())),
        }
    }

    fn check_outputs(&self) -> Result<()> {
        let plot = self.plot.as_deref();
        self.shapes.iter().try_for_each(|shapes| atomic_file::check_spares(shapes, plot))?;
        match plot {
            Some(plot) if self.json && atomic_file::is_stdout(plot) => {
                Err(Failure::in_file(plot, "cannot take the plot, as stdout and its JSON go there; name another file"))
            }
            _ => plot.map_or(Ok(()), atomic_file::check_writable),
        }
    }

    fn nothing_selected(&self) -> Failure {
        Failure::Input(format!("no row's name contains {:?}", self.filter.join("\" or \"")))
    }

    /// The rows that `--filter` and `--every` leave.
    fn select<R>(&self, rows: Vec<R>, name: impl Fn(&R) -> String) -> Vec<R> {
        let matches = |row: &R, text: &str| text.split(',').all(|part| name(row).contains(part));
        let wanted = |row: &R| self.filter.is_empty() || self.filter.iter().any(|text| matches(row, text));
        rows.into_iter().filter(wanted).step_by(self.every.get()).collect()
    }

    fn cases(&self, suite: Suite, seed: u64, custom: &[Case]) -> Vec<Case> {
        // cuBLAS's grouped call is bound to one set of weights.
        let cooled = |case: Case| Case { rotate_b: case.rotate_b || (self.in_model && !case.is_grouped()), ..case };
        self.select(suite.cases(seed, self.rows as usize, custom), Case::name).into_iter().map(cooled).collect()
    }

    fn effort(&self, suite: Suite) -> Effort {
        let effort = if self.quick { suite.effort().quick() } else { suite.effort() };
        let burst_seconds = self.burst.map_or(effort.burst_seconds, |milliseconds| f64::from(milliseconds) / 1e3);
        Effort { burst_seconds, graphs: !self.no_graphs, ..effort }
    }

    fn method(&self, suite: Suite) -> Method {
        Method {
            effort: self.effort(suite),
            in_model: self.in_model,
            portable: suite == Suite::Portable,
            host_cost: suite == Suite::Calls,
            variants: self.variants.map_or(0, |best| best.map_or(usize::MAX, NonZeroUsize::get)),
            labels: self.kernel.clone(),
            explain: self.explain,
        }
    }
}

pub fn run(arguments: &Arguments, emulate: bool) -> Result<()> {
    arguments.check_outputs()?;
    let custom = arguments.custom_cases()?;
    if arguments.suites.iter().any(|suite| matches!(suite, Suite::Ops | Suite::OpsExtra | Suite::Host)) {
        return memory_bound::run(arguments, emulate);
    }
    if arguments.suites.contains(&Suite::Quantized) {
        return quantized::run(arguments, emulate);
    }
    if arguments.suites.contains(&Suite::Complex) {
        return complex::run(arguments, emulate);
    }
    let seed = arguments.seed.unwrap_or_else(|| fastrand::u32(..).into());
    let select = |&suite: &Suite| (suite, arguments.cases(suite, seed, &custom));
    let suites: Vec<_> = arguments.suites.iter().map(select).filter(|(_, cases)| !cases.is_empty()).collect();
    if suites.is_empty() {
        return Err(arguments.nothing_selected());
    }

    let session = Session::open_quietly(emulate)?;
    let memory = session.memory_bytes()?;
    if let Some(case) = custom.iter().find(|case| case.bytes() > memory && !session.is_emulated()) {
        let [needed, memory] = [case.bytes(), memory].map(table::bytes);
        return Err(Failure::Input(format!(
            "{} is too large: it needs {needed}, and the GPU has {memory}",
            case.name()
        )));
    }
    let mut report = Report::new(&session, arguments.json);
    report.say(&session.banner);
    for (suite, cases) in suites {
        let remarks = [
            suite.is_drawn().then(|| format!("--seed {seed}")),
            (suite == Suite::Calls).then(|| "the host's time for one call".to_owned()),
            (suite != Suite::Calls && arguments.in_model).then(|| "as in a model".to_owned()),
        ];
        report.begin(&suite.name(), &remarks.into_iter().flatten().collect::<Vec<_>>().join(", "), cases.len());
        report.set_seed(suite.is_drawn().then_some(seed));
        let method = arguments.method(suite);
        let run = |cases: &[Case]| with_dtype!(cases[0].dtype, run_cases(&session, cases, &method, &mut report));
        if let Err(failure) = cases.chunk_by(|a, b| (a.dtype, a.data) == (b.dtype, b.data)).try_for_each(run) {
            return report.finish(arguments.plot.as_deref()).and(Err(failure));
        }
    }
    report.finish(arguments.plot.as_deref())
}

/// Why a case cannot run on this device, if it cannot.
fn obstacle(session: &Session, memory_bytes: f64, case: &Case) -> Option<&'static str> {
    if session.is_emulated() {
        (case.flops() > MOST_EMULATED_FLOPS || case.bytes() > MOST_EMULATED_BYTES).then_some("too large to emulate")
    } else {
        // One pool holds the largest inputs and the largest output, which may come from two cases.
        (case.bytes() > 0.45 * memory_bytes).then_some("too large for this GPU's memory")
    }
}

pub fn run_cases<T: Input>(session: &Session, cases: &[Case], method: &Method, report: &mut Report) -> Result<()> {
    let memory = session.memory_bytes()?;
    let runnable = || cases.iter().filter(|case| obstacle(session, memory, case).is_none());
    let pool = pool_for::<T>(session, runnable())?;
    if !session.is_emulated() {
        preload::kernels(session, runnable().filter_map(|case| Problem::new(session, &pool, case).ok()), method);
    }
    for case in cases {
        let row = match obstacle(session, memory, case) {
            Some(reason) => Row { outcome: Outcome::Skipped(reason.into()), ..Row::of(case) },
            None => measure(session, &Problem::new(session, &pool, case)?, method),
        };
        let failed = row.has_failure();
        report.add(row);
        // After a fault in a kernel, the driver fails every later call in the process.
        if failed && session.stream.synchronize().is_err() {
            return Err(Failure::Wrong(format!("the device cannot go on after {}", case.name())));
        }
    }
    Ok(())
}
