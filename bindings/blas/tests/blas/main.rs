//! Runs C and Fortran programs against the shared library: on the GPU if there is one, and otherwise in the emulator.

mod plug_ins;
mod programs;
mod testers;

use ferrogemm::Gpu;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, PoisonError, RwLock};
use std::{env, fs};
use tempfile::TempDir;

const EVERYTHING: (&str, &str) = ("FERROGEMM_BLAS_MIN_FLOPS", "0");
const PRELOAD: (&str, &str) = ("LD_PRELOAD", "./libferrogemm_blas.so");

/// A program that fills the GPU, or counts its memory, needs it to itself.
static TURN: RwLock<()> = RwLock::new(());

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

    /// For each call in turn.
    fn were_on_the_device(&self) -> Vec<bool> {
        let traces = self.stderr.lines().filter(|line| line.contains("gemm_ ") || line.contains("cblas_"));
        traces.map(|line| line.contains(" on the device")).collect()
    }
}

/// The C sources and our library, in a folder of their own where they are built and run.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(TempDir::new().unwrap());
        for (name, text) in [
            ("ferrogemm_blas.h", include_str!("../../include/ferrogemm_blas.h")),
            ("caller.c", include_str!("caller.c")),
            ("complex.c", include_str!("complex.c")),
            ("gpu.h", include_str!("gpu.h")),
            ("loader.c", include_str!("loader.c")),
            ("plug_in.c", include_str!("plug_in.c")),
            ("require.h", include_str!("require.h")),
            ("stand_in.c", include_str!("stand_in.c")),
        ] {
            fs::write(folder.path().join(name), text).unwrap();
        }
        std::os::unix::fs::symlink(library(), folder.path().join("libferrogemm_blas.so")).unwrap();
        folder
    }

    /// With `caller.c` as its program. It may link to `ferrogemm_blas`, to `stand_in`, which adds 100, and to `exact`.
    fn with_caller(libraries: &[&str]) -> Self {
        let folder = Self::new();
        folder.compile("-shared stand_in.c -DINTEGER=int -DMARK=100 -o libstand_in.so");
        if libraries.contains(&"exact") {
            folder.compile("-shared stand_in.c -DINTEGER=int -DMARK=0 -o libexact.so");
        }
        folder.compile(&format!("caller.c -o program -ldl -lm -l{}", libraries.join(" -l")));
        folder
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn compile(&self, arguments: &str) {
        // An old-style rpath comes before cargo's `LD_LIBRARY_PATH`, where another build of the library may be.
        let options = "-O1 -fPIC -Wall -Werror -pthread -L. -Wl,-rpath,$ORIGIN,--disable-new-dtags,--no-as-needed";
        run(Command::new("cc").args(options.split(' ')).args(arguments.split(' ')).current_dir(self.path()));
    }

    #[track_caller]
    fn run(&self, arguments: &str, environment: &[(&str, &str)]) -> Run {
        let _shared = TURN.read().unwrap_or_else(PoisonError::into_inner);
        run(&mut self.command(arguments, environment))
    }

    #[track_caller]
    fn run_alone(&self, arguments: &str, environment: &[(&str, &str)]) -> Run {
        let _alone = TURN.write().unwrap_or_else(PoisonError::into_inner);
        run(&mut self.command(arguments, environment))
    }

    fn command(&self, arguments: &str, environment: &[(&str, &str)]) -> Command {
        let mut command = command(&self.path().join("program"));
        command.args(arguments.split(' ')).current_dir(self.path()).envs(environment.iter().copied());
        command
    }
}

#[test]
fn only_the_gemms_are_exported() {
    let symbols = run(Command::new("nm").args(["--dynamic", "--defined-only", "--just-symbols"]).arg(library())).stdout;
    let gemms = ["cblas_cgemm", "cblas_dgemm", "cblas_sgemm", "cblas_zgemm", "cgemm_", "dgemm_", "sgemm_", "zgemm_"];
    assert_eq!(symbols.lines().collect::<Vec<_>>(), gemms);
}
