//! One suite over the public API, for a GPU or the emulator alike.
//!
//! It takes the device that `FERROGEMM_DEVICE` names, or else GPU 0, or else the emulator. The binary needs no file
//! beside it, and takes the usual arguments of a Rust test binary. One more, `--light`, leaves out the cases that are
//! heavy or use the emulator, which suits `compute-sanitizer`. A filter may list several, with commas between.
//! `--receipt FILE` writes the proof that `cargo xtask check-receipt` reads, if every case passes.

mod attention;
mod gemm;
mod harness;
mod instructions;
mod occupancy;
mod ops;
mod own;
mod runtime;
mod weights;

use std::process::ExitCode;

fn main() -> ExitCode {
    harness::run(vec![
        // One line for each area: its name, which starts the names of its cases, and its cases.
        ("gemm", gemm::cases()),
        ("attention", attention::cases()),
        ("backward", attention::backward::cases()),
        ("runtime", runtime::cases()),
        ("own", own::cases()),
        ("instructions", instructions::cases()),
        ("occupancy", occupancy::cases()),
        ("ops", ops::cases()),
        ("weights", weights::cases()),
    ])
}
