//! A C program of our own, for what the reference testers do not reach.

use crate::{Run, command, library, run};
use std::fs;
use std::process::Command;
use tempfile::TempDir;

const EVERYTHING: (&str, &str) = ("FERROGEMM_BLAS_MIN_FLOPS", "0");
/// What the program prints when we multiply, and when the stand-in BLAS does.
const OURS: &str = "6 6 6 6\n";
const THEIRS: &str = "106 106 106 106\n";

/// `caller.c`, built in a folder of its own.
struct Caller(TempDir);

impl Caller {
    /// `ferrogemm_blas` and `stand_in` are the libraries that it may link to.
    fn linked_to(libraries: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        for (name, text) in [
            ("ferrogemm_blas.h", include_str!("../../include/ferrogemm_blas.h")),
            ("caller.c", include_str!("caller.c")),
            ("stand_in.c", include_str!("stand_in.c")),
        ] {
            fs::write(folder.path().join(name), text).unwrap();
        }
        std::os::unix::fs::symlink(library(), folder.path().join("libferrogemm_blas.so")).unwrap();
        let compile = |arguments: &str| run(Command::new("cc").args(arguments.split(' ')).current_dir(folder.path()));
        compile("-shared -fPIC stand_in.c -o libstand_in.so");
        let options = "-O1 -Wall -Werror -pthread -L. -Wl,-rpath,$ORIGIN,--no-as-needed";
        compile(&format!("{options} caller.c -o caller -ldl -l{}", libraries.join(" -l")));
        Self(folder)
    }

    #[track_caller]
    fn run(&self, task: &str, environment: &[(&str, &str)]) -> Run {
        let mut command = command(&self.0.path().join("caller"));
        run(command.args(task.split(' ')).current_dir(self.0.path()).envs(environment.iter().copied()))
    }
}

#[test]
fn interleaved_matrices_and_zero_scalars_are_right_on_the_device_and_with_no_other_blas() {
    let caller = Caller::linked_to(&["ferrogemm_blas"]);
    assert_eq!(caller.run("products", &[EVERYTHING]).places(), [20, 0, 0]);
    assert_eq!(caller.run("products", &[]).places(), [0, 0, 20]);
}

#[test]
#[ignore = "takes minutes in the emulator"]
fn a_large_call_goes_to_the_gpu_unasked() {
    assert_eq!(Caller::linked_to(&["ferrogemm_blas", "stand_in"]).run("large", &[]).places(), [1, 0, 0]);
}

#[test]
fn the_threshold_decides_between_the_device_and_the_next_blas() {
    let preload = ("LD_PRELOAD", "./libferrogemm_blas.so");
    for (libraries, preload) in [(&["ferrogemm_blas", "stand_in"][..], None), (&["stand_in"], Some(preload))] {
        let caller = Caller::linked_to(libraries);
        for (flops, printed, places) in [("", THEIRS, [0, 4, 0]), ("3", THEIRS, [0, 4, 0]), ("2e0", OURS, [4, 0, 0])] {
            let environment: Vec<_> = preload.into_iter().chain([(EVERYTHING.0, flops)]).collect();
            let run = caller.run("print", &environment);
            assert_eq!((run.stdout.as_str(), run.places()), (printed, places), "{run:#?}");
        }
    }
}

#[test]
fn a_blas_that_came_with_a_plug_in_is_found() {
    assert_eq!(Caller::linked_to(&["ferrogemm_blas"]).run("print ./libstand_in.so", &[]).stdout, THEIRS);
}

#[test]
fn two_copies_of_the_library_do_not_pass_a_call_to_and_fro() {
    let caller = Caller::linked_to(&["ferrogemm_blas"]);
    fs::copy(library(), caller.0.path().join("copy.so")).unwrap();
    assert_eq!(caller.run("print ./copy.so", &[]).stdout, OURS);
}

#[test]
fn with_no_gpu_every_call_stays_on_the_cpu_without_a_word() {
    let no_gpu = [EVERYTHING, ("FERROGEMM_DEVICE", ""), ("CUDA_VISIBLE_DEVICES", ""), ("FERROGEMM_BLAS_VERBOSE", "0")];
    for (libraries, printed) in [(&["ferrogemm_blas", "stand_in"][..], THEIRS), (&["ferrogemm_blas"], OURS)] {
        let run = Caller::linked_to(libraries).run("print", &no_gpu);
        assert_eq!((run.stdout.as_str(), run.stderr.as_str()), (printed, ""));
    }
}

#[test]
fn a_bad_setting_is_named_once_and_calls_still_work() {
    let caller = Caller::linked_to(&["ferrogemm_blas", "stand_in"]);
    for setting in
        [("FERROGEMM_BLAS_MIN_FLOPS", "many"), ("FERROGEMM_BLAS_MIN_FLOPS", "nan"), ("FERROGEMM_DEVICE", "x")]
    {
        let run = caller.run("print", &[EVERYTHING, ("FERROGEMM_BLAS_VERBOSE", "0"), setting]);
        assert_eq!((run.stdout.as_str(), run.stderr.matches(setting.0).count()), (THEIRS, 1), "{run:#?}");
    }
}

#[test]
fn threads_share_the_device() {
    assert_eq!(Caller::linked_to(&["ferrogemm_blas"]).run("threads", &[EVERYTHING]).places(), [8 * 4 * 4, 0, 0]);
}

#[test]
fn a_forked_child_uses_the_cpu_and_its_parent_keeps_the_device() {
    assert_eq!(Caller::linked_to(&["ferrogemm_blas"]).run("fork", &[EVERYTHING]).places(), [8, 0, 4]);
}

#[test]
fn calls_work_while_the_process_exits() {
    let run = Caller::linked_to(&["ferrogemm_blas"]).run("exit", &[EVERYTHING]);
    assert_eq!(run.places().iter().sum::<usize>(), 8, "{run:#?}");
    assert!(!run.stderr.contains("panic"), "{run:#?}");
}

#[test]
fn with_no_handler_a_bad_argument_is_named_and_c_is_left_alone() {
    let run = Caller::linked_to(&["ferrogemm_blas"]).run("bad", &[EVERYTHING]);
    assert_eq!(run.stderr.lines().count(), 2, "{run:#?}");
    assert!(run.stderr.contains("10 of SGEMM, ldb") && run.stderr.contains("4 of cblas_sgemm, m"), "{run:#?}");
}
