//! A C program of our own, for what the reference testers do not reach.

use crate::{EVERYTHING, Folder, PRELOAD, library};
use std::fs;

/// What the program prints when we multiply, and when the stand-in BLAS does.
const OURS: &str = "6 6 6 6\n";
const THEIRS: &str = "106 106 106 106\n";

#[test]
fn interleaved_matrices_and_zero_scalars_are_right_on_the_device_and_with_no_other_blas() {
    let caller = Folder::with_caller(&["ferrogemm_blas"]);
    assert_eq!(caller.run("products", &[EVERYTHING]).places(), [20, 0, 0]);
    assert_eq!(caller.run("products", &[]).places(), [0, 0, 20]);
}

#[test]
#[ignore = "takes minutes in the emulator"]
fn a_large_call_goes_to_the_gpu_unasked() {
    assert_eq!(Folder::with_caller(&["ferrogemm_blas", "stand_in"]).run("large", &[]).places(), [1, 0, 0]);
}

#[test]
fn the_threshold_decides_between_the_device_and_the_next_blas() {
    for (libraries, preload) in [(&["ferrogemm_blas", "stand_in"][..], None), (&["stand_in"], Some(PRELOAD))] {
        let caller = Folder::with_caller(libraries);
        for (flops, printed, places) in [("", THEIRS, [0, 4, 0]), ("3", THEIRS, [0, 4, 0]), ("2e0", OURS, [4, 0, 0])] {
            let environment: Vec<_> = preload.into_iter().chain([(EVERYTHING.0, flops)]).collect();
            let run = caller.run("print", &environment);
            assert_eq!((run.stdout.as_str(), run.places()), (printed, places), "{run:#?}");
        }
    }
}

#[test]
fn a_blas_that_came_with_a_plug_in_is_found() {
    assert_eq!(Folder::with_caller(&["ferrogemm_blas"]).run("print ./libstand_in.so", &[]).stdout, THEIRS);
}

#[test]
fn two_copies_of_the_library_do_not_pass_a_call_to_and_fro() {
    let caller = Folder::with_caller(&["ferrogemm_blas"]);
    fs::copy(library(), caller.path().join("copy.so")).unwrap();
    assert_eq!(caller.run("print ./copy.so", &[]).stdout, OURS);
}

#[test]
fn with_no_gpu_every_call_stays_on_the_cpu_without_a_word() {
    let no_gpu = [EVERYTHING, ("FERROGEMM_DEVICE", ""), ("CUDA_VISIBLE_DEVICES", ""), ("FERROGEMM_BLAS_VERBOSE", "0")];
    for (libraries, printed) in [(&["ferrogemm_blas", "stand_in"][..], THEIRS), (&["ferrogemm_blas"], OURS)] {
        let run = Folder::with_caller(libraries).run("print", &no_gpu);
        assert_eq!((run.stdout.as_str(), run.stderr.as_str()), (printed, ""));
    }
}

#[test]
fn a_bad_setting_is_named_once_and_calls_still_work() {
    let caller = Folder::with_caller(&["ferrogemm_blas", "stand_in"]);
    for setting in
        [("FERROGEMM_BLAS_MIN_FLOPS", "many"), ("FERROGEMM_BLAS_MIN_FLOPS", "nan"), ("FERROGEMM_DEVICE", "x")]
    {
        let run = caller.run("print", &[EVERYTHING, ("FERROGEMM_BLAS_VERBOSE", "0"), setting]);
        assert_eq!((run.stdout.as_str(), run.stderr.matches(setting.0).count()), (THEIRS, 1), "{run:#?}");
    }
}

#[test]
fn threads_share_the_device() {
    assert_eq!(Folder::with_caller(&["ferrogemm_blas"]).run("threads", &[EVERYTHING]).places(), [8 * 4 * 4, 0, 0]);
}

#[test]
fn a_forked_child_uses_the_cpu_and_its_parent_keeps_the_device() {
    assert_eq!(Folder::with_caller(&["ferrogemm_blas"]).run("fork", &[EVERYTHING]).places(), [8, 0, 4]);
}

#[test]
fn calls_work_while_the_process_exits() {
    let run = Folder::with_caller(&["ferrogemm_blas"]).run("exit", &[EVERYTHING]);
    assert_eq!(run.places().iter().sum::<usize>(), 8, "{run:#?}");
    assert!(!run.stderr.contains("panic"), "{run:#?}");
}

#[test]
fn with_no_handler_a_bad_argument_is_named_and_c_is_left_alone() {
    let run = Folder::with_caller(&["ferrogemm_blas"]).run("bad", &[EVERYTHING]);
    assert_eq!(run.stderr.lines().count(), 2, "{run:#?}");
    assert!(run.stderr.contains("10 of SGEMM, ldb") && run.stderr.contains("4 of cblas_sgemm, m"), "{run:#?}");
}

#[test]
fn what_the_reference_refuses_is_for_the_next_blas_to_judge() {
    let run = Folder::with_caller(&["stand_in"]).run("lenient", &[EVERYTHING, PRELOAD]);
    assert_eq!((run.stdout.as_str(), run.stderr.as_str()), ("110 5 106 100\n", ""));
}

#[test]
#[ignore = "needs Debian's libopenblas0"]
fn openblas_still_takes_what_the_reference_refuses() {
    let caller = Folder::with_caller(&[":libopenblas.so.0"]);
    let (stock, run) = (caller.run("lenient", &[]), caller.run("lenient", &[EVERYTHING, PRELOAD]));
    assert_eq!((run.stdout, run.stderr), (stock.stdout, stock.stderr));
}

#[test]
fn what_the_gpu_would_do_differently_goes_to_the_next_blas() {
    let caller = Folder::with_caller(&["stand_in"]);
    assert_eq!(caller.run("upward", &[EVERYTHING, PRELOAD]).stdout, THEIRS);
    assert_eq!(caller.run("in-place", &[EVERYTHING, PRELOAD]).stdout, "106\n");
}

#[test]
fn the_calling_thread_keeps_its_traps_its_errno_and_its_cancellation() {
    let (caller, quiet) = (Folder::with_caller(&["stand_in"]), ("FERROGEMM_BLAS_VERBOSE", "0"));
    assert_eq!(caller.run("traps", &[EVERYTHING, PRELOAD, quiet]).stdout, OURS);
    assert_eq!(caller.run("cancel", &[EVERYTHING, PRELOAD, quiet]).stderr, "");
}

/// The program checks every element of C, in which beta would show twice, or not at all.
#[test]
fn the_cpu_finishes_what_a_failed_gpu_left() {
    for (libraries, place) in [(&["ferrogemm_blas", "exact"][..], 1), (&["ferrogemm_blas"], 2)] {
        let run = Folder::with_caller(libraries).run("faults", &[EVERYTHING, ("FERROGEMM_DEVICE", "emulator")]);
        assert_eq!([run.places()[0], run.places()[place]], [2, 12], "{run:#?}");
        assert_eq!(run.stderr.matches("after part of C was done").count(), 2, "{run:#?}");
    }
}

#[test]
fn a_gpu_that_was_full_is_used_once_it_has_room() {
    let run = Folder::with_caller(&["ferrogemm_blas"]).run_alone("full", &[EVERYTHING]);
    assert!(matches!(run.were_on_the_device()[..], [false, true] | [false, true, false, true]), "{run:#?}");
    assert_eq!(run.stderr.matches("the CPU does the calls that fail").count(), 1, "{run:#?}");
}

#[test]
fn the_gpus_bits_do_not_depend_on_its_free_memory() {
    let run = Folder::with_caller(&["ferrogemm_blas", "stand_in"]).run_alone("hashes", &[EVERYTHING]);
    let hashes = run.stdout.lines().zip(run.were_on_the_device());
    let hashes: Vec<_> = hashes.filter_map(|(hash, was_on_the_device)| was_on_the_device.then_some(hash)).collect();
    assert!(hashes.len() >= 3 && hashes.iter().all(|hash| *hash == hashes[0]), "{run:#?}");
}

#[test]
#[ignore = "needs a GPU"]
fn a_large_call_gives_its_memory_back() {
    assert_eq!(Folder::with_caller(&["ferrogemm_blas"]).run_alone("keeps", &[EVERYTHING]).places(), [5, 0, 0]);
}

#[test]
#[ignore = "needs a GPU"]
fn a_global_capture_survives_calls_from_its_own_thread_and_from_another() {
    assert_eq!(Folder::with_caller(&["ferrogemm_blas"]).run("capture", &[]).places(), [2, 0, 0]);
}

#[test]
#[ignore = "needs a GPU"]
fn calls_use_the_gpu_after_the_program_has_reset_it() {
    assert_eq!(Folder::with_caller(&["ferrogemm_blas"]).run("reset", &[EVERYTHING]).places(), [8, 0, 0]);
}

#[test]
fn complex_products_are_right_on_the_device_and_with_no_other_blas() {
    let folder = Folder::new();
    folder.compile("complex.c -o program -lm -lferrogemm_blas");
    assert_eq!(folder.run("", &[EVERYTHING]).places(), [2, 0, 0]);
    assert_eq!(folder.run("", &[]).places(), [0, 0, 2]);
}
