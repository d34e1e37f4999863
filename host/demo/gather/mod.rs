//! `gemm-demo gather`: times the planner's candidates for random workloads, for `cargo xtask fit`.

mod arena;
mod draw;
#[cfg(test)]
mod fleet;
mod race;
mod suites;
mod timings;
mod workload;

use crate::bench::preload;
use crate::failure::{Failure, Result};
use crate::session::Session;
use arena::Arena;
use ferrogemm::Stream;
use ferrogemm::internal::{self, COSTS, Modelled, abi};
use race::{Race, Run};
use std::collections::HashSet;
use std::fs::File;
use std::io::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Instant;
use timings::{DRAWN, Device, Row, tag};
use workload::Workload;

/// What each plan that is asked for may add to a race, on average. So slow workloads get fewer plans.
const SECONDS_PER_PLAN: f64 = 1e-3;
/// A random workload whose best plan is modelled to take longer is left out, as it would hold up the end.
const SLOWEST_SECONDS: f64 = 0.05;
/// So many workloads rank the kernels.
const RANKING_WORKLOADS: usize = 120;
/// The emulator takes only workloads that are no larger.
const MOST_EMULATED_BYTES: usize = 1 << 16;

#[derive(clap::Args)]
pub struct Arguments {
    /// The file to write, which must not exist
    #[arg(value_name = "FILE.tsv")]
    output: PathBuf,
    /// Stop after this long
    #[arg(long, default_value = "120")]
    seconds: u32,
    /// Stop after this many random workloads
    #[arg(long, value_name = "N")]
    workloads: Option<usize>,
    /// The most plans to time for one workload: half are the model's best, and half are drawn from the others
    #[arg(long, value_name = "N", default_value = "48")]
    plans: NonZeroUsize,
    /// The seed of the draw [default: a fresh one]
    #[arg(long)]
    seed: Option<u64>,
    /// Keep only workloads whose line has each of these words, as in `gemm,bf16`; repeat it to keep more
    #[arg(long, value_name = "WORDS")]
    filter: Vec<String>,
    /// First time the rows of the benchmark suites, which a fit is judged on but not fitted to
    #[arg(long)]
    suites: bool,
}

impl Arguments {
    /// A report has few workloads in the emulator, which times none.
    pub fn for_report(session: &Session, seconds: u32) -> Self {
        let (workloads, plans) = if session.is_emulated() { (Some(3), 2) } else { (None, 24) };
        let (output, plans) = ("the timings".into(), NonZeroUsize::new(plans).expect("it is not 0"));
        let seconds = if session.is_emulated() { u32::MAX } else { seconds };
        Self {
            output,
            seconds,
            workloads,
            plans,
            seed: session.is_emulated().then_some(5),
            filter: Vec::new(),
            suites: false,
        }
    }
}

pub fn run(arguments: &Arguments, emulate: bool) -> Result<()> {
    let (start, session) = (Instant::now(), Session::open(emulate)?);
    let mut file = File::create_new(&arguments.output).map_err(|error| Failure::in_file(&arguments.output, error))?;
    if !session.is_emulated() {
        let kernels = abi::kernels().filter(|kernel| kernel.tuned && internal::limits(&session.gpu).runs(kernel.arch));
        preload::by_name(&session, kernels.map(|kernel| kernel.name).collect());
    }
    record(&session, arguments, start, &internal::is_built, &mut file)
}

fn device(session: &Session) -> Device {
    let limits = internal::limits(&session.gpu).clone();
    Device { name: session.gpu.name().into(), limits, scratch_limit: session.stream.scratch_limit() }
}

/// The kernels that drawn workloads may use, starting with those that the planner likes best.
pub fn kernels(session: &Session) -> Vec<&'static str> {
    let (device, mut seen) = (device(session), HashSet::new());
    let plans = draw::workloads(0).take(RANKING_WORKLOADS).flat_map(|workload| device.plans(&workload));
    let mut ranked: Vec<_> = plans.flat_map(|plans| plans.into_iter().map(|it| it.kernel().name).enumerate()).collect();
    ranked.sort_by_key(|&(rank, _)| rank);
    ranked.into_iter().map(|(_, name)| name).filter(|&name| seen.insert(name)).collect()
}

/// Writes the device's line, and then one for each workload, until the time since `start` is up. It times only kernels
/// that it `may_use`.
pub fn record(
    session: &Session,
    arguments: &Arguments,
    start: Instant,
    may_use: &dyn Fn(&str) -> bool,
    file: &mut dyn Write,
) -> Result<()> {
    let in_file = |error: std::io::Error| Failure::in_file(&arguments.output, error);
    let (stream, device) = (&session.stream, device(session));
    file.write_all(format!("{device}\n").as_bytes()).map_err(in_file)?;

    let most_bytes = if session.is_emulated() { MOST_EMULATED_BYTES } else { session.memory_bytes()? as usize / 4 };
    // A gate beside 8-bit operands is two products, of which a plan covers one.
    let suits = |workload: &Workload| {
        workload.bytes().iter().sum::<usize>() <= most_bytes && !(workload.has("gate") && workload.element_bytes == 1)
    };
    let seed = arguments.seed.unwrap_or_else(|| fastrand::u32(..).into());
    let wanted = |workload: &Workload| {
        let line = workload.to_string();
        let matches = |words: &String| words.split(',').all(|word| line.split([' ', '=']).any(|part| part == word));
        suits(workload) && (arguments.filter.is_empty() || arguments.filter.iter().any(matches))
    };
    let has_time = || start.elapsed().as_secs() < arguments.seconds.into();
    let named = arguments.suites.then(suites::workloads).into_iter().flatten().filter(|(_, workload)| wanted(workload));
    let drawn = draw::workloads(seed).take_while(|_| has_time()).filter(wanted);
    let drawn = drawn.take(arguments.workloads.unwrap_or(usize::MAX));
    let all = named.chain(drawn.map(|workload| (DRAWN.to_owned(), workload)));

    let (mut arena, mut random) = (Arena::new(stream, session.l2_bytes())?, fastrand::Rng::with_seed(seed));
    let (mut rows, mut plans_run, mut running) = (0, 0, None);
    let blame = |workload: &Workload, failure| Failure::Wrong(format!("{workload}: {failure}"));
    let mut write = |(suite, workload, tags, race): (String, Workload, Vec<u32>, Race)| {
        let times = race.finish(stream).map_err(|failure| blame(&workload, failure))?;
        let times = tags.into_iter().zip(times).collect();
        file.write_all(format!("{}\n", Row { suite, workload, times }).as_bytes()).map_err(in_file)
    };
    for (suite, workload) in all.take_while(|_| has_time()) {
        // A refit could only choose a suite's plan among the best.
        let most = arguments.plans.get();
        let counts = [most.div_ceil(2), if suite == DRAWN { most / 2 } else { 0 }];
        let mut plans = device.plans(&workload)?;
        plans.retain(|plan| may_use(plan.kernel().name));
        let plans = select(plans, &device, counts, &mut random);
        let is_too_slow = |&(_, seconds): &(Modelled, f64)| suite == DRAWN && seconds > SLOWEST_SECONDS;
        if plans.first().is_none_or(is_too_slow) {
            continue;
        }
        let call = |stream: &Stream, plan: usize, memory| {
            // SAFETY: the arena made this memory for the workload and is borrowed. Only this stream uses it, so the next
            // workload's use follows ours.
            let queued = unsafe { workload.act(memory, Run(stream, &plans[plan].0)) };
            queued.map_err(|error| blame(&workload, error.into()))
        };
        let (filled, finish_last) = (arena.fill(&workload)?, || running.take().map_or(Ok(()), &mut write));
        let race = Race::start(stream, (&workload, &filled), (plans.len(), plans[0].1), &call, finish_last)?;
        running = Some((suite, workload, plans.iter().map(|(plan, _)| tag(plan)).collect(), race));
        (rows, plans_run) = (rows + 1, plans_run + plans.len());
    }
    running.map_or(Ok(()), write)?;
    println!("Ran {plans_run} plans of {rows} workloads, with --seed {seed}.");
    Ok(())
}

/// The `best` plans by the model, and `others` at random, each with its modelled time. Among the others, the best of each
/// family of kernels goes first, and then those on the shortlist.
fn select(
    plans: Vec<Modelled>,
    device: &Device,
    [best, others]: [usize; 2],
    random: &mut fastrand::Rng,
) -> Vec<(Modelled, f64)> {
    let (mut tags, mut families) = (HashSet::new(), HashSet::new());
    let distinct = plans.into_iter().filter(|plan| tags.insert(tag(plan)));
    let mut plans: Vec<_> =
        distinct.map(|plan| (!families.insert(plan.kernel().name.split('_').next()), plan)).collect();
    let mut rest = plans.split_off(best.min(plans.len()));
    random.shuffle(&mut rest);
    rest.sort_by_key(|(follows, plan)| (*follows, !plan.is_shortlisted()));
    // The two kinds take turns, so that both are there if time runs out.
    let mut turns: Vec<_> = plans.into_iter().enumerate().chain(rest.into_iter().take(others).enumerate()).collect();
    turns.sort_by_key(|&(turn, _)| turn);

    let first = turns.first().map_or(0.0, |(_, (_, plan))| plan.seconds(&device.limits, &COSTS));
    let mut left = SECONDS_PER_PLAN * (best + others) as f64 + 3.0 * race::duration(first);
    let mut chosen = Vec::new();
    for (_, (_, plan)) in turns {
        let seconds = plan.seconds(&device.limits, &COSTS);
        if race::duration(seconds) <= left {
            left -= race::duration(seconds);
            chosen.push((plan, seconds));
        }
    }
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    fn h100() -> Device {
        Device { name: "an H100".into(), limits: internal::Limits::h100(), scratch_limit: 1 << 28 }
    }

    #[test]
    fn a_file_reads_back_as_it_was_written() {
        let mut device = h100();
        (device.limits.multiprocessors, device.limits.resident_clusters[4], device.limits.clock_hz) =
            (114, 28, 1.755e9);
        assert_eq!(device.to_string().parse(), Ok(device));
        let workload = "gemm fp8 m=3 n k=128 b_t row_scales".parse().unwrap();
        let times = [(0xabc, 1.5e-6, 1e-6), (7, 0.25, 0.25)];
        let times = times.map(|(tag, in_model, repeated)| (tag, timings::Times { in_model, repeated })).into();
        let row = Row { suite: DRAWN.into(), workload, times };
        assert_eq!(row.to_string().parse(), Ok(row));
        for wrong in ["drawn\tgemm fp4 m=3", "drawn\tgemm f16 mm=3", "drawn\tgemm f16 m=3\tabc=0", "drawn"] {
            assert!(wrong.parse::<Row>().is_err(), "{wrong}");
        }
    }

    #[test]
    fn the_plans_to_time_start_with_the_choice_and_have_every_family() {
        let plans = h100().plans(&"gemm f16 m=1024 n=8 k=1024".parse().unwrap()).unwrap();
        let chosen = select(plans.clone(), &h100(), [4, 6], &mut fastrand::Rng::with_seed(0));
        let families: HashSet<_> = chosen.iter().map(|(plan, _)| plan.kernel().name.split('_').next()).collect();
        assert_eq!((chosen.len(), families.len(), chosen[0].0.key()), (10, 5, plans[0].key()));
    }

    #[test]
    fn every_drawn_workload_is_a_valid_call() {
        // A T4 has few plans to list. It lacks some formats, but a call's arguments are checked first.
        let device = Device { limits: internal::Limits { arch: 75, ..internal::Limits::h100() }, ..h100() };
        for workload in draw::workloads(3).take(3000) {
            assert!(matches!(device.plans(&workload), Ok(_) | Err(ferrogemm::Error::Unsupported(_))), "{workload}");
        }
    }

    #[test]
    fn every_suite_has_workloads_with_plans() {
        let mut workloads = suites::workloads();
        workloads.dedup_by(|(suite, _), (earlier, _)| suite == earlier);
        assert!(workloads.len() >= 18);
        for (suite, workload) in workloads {
            assert!(!h100().plans(&workload).unwrap().is_empty(), "{suite}: {workload}");
        }
    }
}
