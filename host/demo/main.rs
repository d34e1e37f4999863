//! `gemm-demo`: multiplies, checks and times matrices with ferrogemm, beside cuBLAS where that is installed.

#[macro_use]
mod console;

mod allocator;
mod atomic_file;
mod bench;
mod case;
mod cublas;
mod device;
mod failure;
mod foreign;
mod gather;
mod ladder;
mod multiply;
mod number;
mod occupancy;
mod overview;
mod plot;
mod pool;
mod problem;
mod report;
mod session;
mod table;
mod timing;
mod transfers;

use clap::{Parser, Subcommand};
use failure::{Failure, Result};
use session::Session;
use std::process::ExitCode;

/// Matrix multiplication on NVIDIA GPUs, with every kernel in Rust.
///
/// With no command: climbs the ladder from the naive kernel to the tuned one, checking and timing each.
#[derive(Parser)]
#[command(name = "gemm-demo", version, after_help = AFTER_HELP)]
struct Arguments {
    /// Run the kernels in the CPU emulator, even if there is a GPU
    #[arg(long, global = true)]
    emulate: bool,
    #[command(flatten)]
    climb: ladder::Arguments,
    #[command(subcommand)]
    command: Option<Command>,
}

const AFTER_HELP: &str = "FERROGEMM_DEVICE chooses the device: 0, 1, ... or emulator.
Exit status: 0 fine, 1 a wrong result or a device failure, 2 bad input or unwritable output.";

#[derive(Subcommand)]
enum Command {
    /// Multiply two NumPy .npy files
    Multiply(multiply::Arguments),
    /// Check and time suites of shapes, beside cuBLAS
    Bench(bench::Arguments),
    /// Say why a rung of the ladder, or the tuned kernel, is as fast as it is
    Explain(ladder::explain::Arguments),
    /// Work out how many blocks of a kernel fit on an SM
    Occupancy(occupancy::Arguments),
    /// Time pageable, pinned and managed memory, and what streams overlap
    Transfers,
    /// Time the planner's candidates for random workloads, to refit its costs
    Gather(gather::Arguments),
    /// Check and time this GPU for two minutes, and write a file to share
    Report(report::Arguments),
    /// Describe the GPU
    Device,
}

fn run(Arguments { emulate, climb, command }: Arguments) -> Result<()> {
    match command {
        None => ladder::run(&climb, emulate),
        Some(_) if climb.any() => Err(Failure::Input("a command's options go after its name".into())),
        Some(Command::Explain(arguments)) => ladder::explain::run(&arguments, emulate),
        Some(Command::Occupancy(arguments)) => occupancy::run(&arguments),
        Some(Command::Multiply(arguments)) => multiply::run(&arguments, emulate),
        Some(Command::Bench(arguments)) => bench::run(&arguments, emulate),
        Some(Command::Gather(arguments)) => gather::run(&arguments, emulate),
        Some(Command::Report(arguments)) => report::run(&arguments, emulate),
        Some(Command::Transfers) => transfers::run(&Session::open(emulate)?),
        Some(Command::Device) => device::run(&Session::open(emulate)?),
    }
}

fn main() -> ExitCode {
    // SAFETY: these install no handler, and no other thread exists yet.
    unsafe {
        // `gemm-demo | head` ends quietly, as other tools do.
        libc::signal(libc::SIGPIPE, libc::SIG_DFL);
        // A write past `ulimit -f` then fails, and is reported.
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
    }
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(misuse) if misuse.use_stderr() => misuse.exit(),
        Err(help) => {
            print!("{help}");
            return ExitCode::SUCCESS;
        }
    };
    match run(arguments) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            eprintln!("error: {failure}");
            failure.exit_code()
        }
    }
}
