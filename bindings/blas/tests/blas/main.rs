//! Runs C and Fortran programs against the shared library: on the GPU if there is one, and otherwise in the emulator.

mod programs;
mod testers;

use ferrogemm::Gpu;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

/// The library that `FERROGEMM_BLAS_LIBRARY` names, or else the one that cargo built beside this program.
fn library() -> PathBuf {
    let built = || env::current_exe().unwrap().with_file_name("libferrogemm_blas.so");
    fs::canonicalize(env::var_os("FERROGEMM_BLAS_LIBRARY").map_or_else(built, PathBuf::from)).unwrap()
}

/// A program that says where each call goes.
fn command(program: &Path) -> Command {
    static DEVICE: LazyLock<String> = LazyLock::new(|| {
        env::var("FERROGEMM_DEVICE").unwrap_or_else(|_| if Gpu::new(0).is_ok() { "0" } else { "emulator" }.into())
    });
    let mut command = Command::new(program);
    command.env("FERROGEMM_DEVICE", &*DEVICE).env("FERROGEMM_BLAS_VERBOSE", "1").env_remove("FERROGEMM_BLAS_MIN_FLOPS");
    command
}

#[derive(Debug)]
struct Run {
    stdout: String,
    stderr: String,
}

/// Runs a command, which must succeed.
#[track_caller]
fn run(command: &mut Command) -> Run {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let [stdout, stderr] = [output.stdout, output.stderr].map(|text| String::from_utf8_lossy(&text).into_owned());
    assert!(output.status.success(), "{command:?}: {}\n{stdout}\n{stderr}", output.status);
    Run { stdout, stderr }
}

impl Run {
    /// How many calls went to the device, to the next BLAS, and to the built-in CPU code.
    fn places(&self) -> [usize; 3] {
        [" on the device", " on the next BLAS", " on the built-in"].map(|place| self.stderr.matches(place).count())
    }
}

#[test]
fn only_the_four_functions_are_exported() {
    let symbols = run(Command::new("nm").args(["--dynamic", "--defined-only", "--just-symbols"]).arg(library())).stdout;
    assert_eq!(symbols.lines().collect::<Vec<_>>(), ["cblas_dgemm", "cblas_sgemm", "dgemm_", "sgemm_"]);
}
