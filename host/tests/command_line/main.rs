//! Runs `gemm-demo` as a user would. The kernels run in the emulator, so every machine gives the same answers.

mod bench;
mod files;
mod gather;
mod ladder;
mod multiply;
mod report;

use std::{path::PathBuf, process::Command};
use tempfile::TempDir;

const DEMO: &str = env!("CARGO_BIN_EXE_gemm-demo");

/// A scratch folder to run the program in.
struct Folder(TempDir);

#[derive(Debug)]
struct Run {
    status: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    fn run(&self, arguments: &str) -> Run {
        self.run_with(&format!("--emulate {arguments}"), &[])
    }

    fn run_with(&self, arguments: &str, environment: &[(&str, &str)]) -> Run {
        let mut command = Command::new(DEMO);
        Run::of(self.within(&mut command).args(arguments.split_whitespace()).envs(environment.iter().copied()))
    }

    /// Runs a line of shell, in which `demo` is the program.
    fn shell(&self, line: &str) -> Run {
        let script = format!(r#"demo() {{ "$0" --emulate "$@"; }}; {line}"#);
        Run::of(self.within(&mut Command::new("sh")).args(["-c", &script, DEMO]))
    }

    fn within<'c>(&self, command: &'c mut Command) -> &'c mut Command {
        command.current_dir(self.0.path()).env_remove("FERROGEMM_DEVICE")
    }
}

impl Run {
    fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|text| String::from_utf8_lossy(&text).into_owned());
        Run { status: output.status.code(), stdout, stderr }
    }

    #[track_caller]
    fn succeeds(self) -> Self {
        assert_eq!(self.status, Some(0), "{self:#?}");
        self
    }

    #[track_caller]
    fn is_refused(&self, cause: &str) {
        assert_eq!(self.status, Some(2), "{self:#?}");
        assert!(self.stderr.contains(cause), "no {cause:?} in {self:#?}");
    }

    fn first_line(&self) -> &str {
        self.stdout.lines().next().unwrap_or_default()
    }
}

#[test]
fn with_no_arguments_every_type_is_checked_and_nothing_is_timed() {
    let run = Folder::new().run("").succeeds();
    assert!(run.first_line().contains("emulator"), "{run:#?}");
    for dtype in ["f16 ", "bf16 ", "f32 ", "f64 "] {
        assert!(run.stdout.lines().any(|line| line.starts_with(dtype) && line.contains(" ok ")), "{run:#?}");
    }
    assert!(!run.stdout.contains("TFLOP"), "{run:#?}");
}

#[test]
fn with_no_gpu_the_first_line_says_that_the_emulator_stands_in() {
    let run = Folder::new().run_with("device", &[("CUDA_VISIBLE_DEVICES", "")]).succeeds();
    assert!(run.first_line().contains("emulator") && run.first_line().contains("no GPU"), "{run:#?}");
    assert!(run.stdout.contains("compute capability"), "{run:#?}");
}

#[test]
fn a_gpu_that_was_asked_for_is_never_replaced_by_the_emulator() {
    let run = Folder::new().run_with("device", &[("FERROGEMM_DEVICE", "999")]);
    assert_eq!((run.status, run.stdout.as_str()), (Some(1), ""), "{run:#?}");
    assert!(run.stderr.contains("no GPU"), "{run:#?}");
    Folder::new().run_with("device", &[("FERROGEMM_DEVICE", "fastest")]).is_refused("FERROGEMM_DEVICE");
}
