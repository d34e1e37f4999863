//! The reference BLAS's own testers, from Debian's `libblas-test` or the folder that `BLAS_TESTERS` names.

use crate::{TURN, command, library, run};
use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::PoisonError;
use std::{env, ffi::OsString};
use tempfile::TempDir;

/// Of the 17496 calls for each layout, those that have an effect: m and n are not 0, nor is beta 1 with nothing to add.
fn effective_calls(input: &str) -> usize {
    let line = input.lines().find(|line| line.contains("VALUES OF N") && !line.contains("NUMBER")).unwrap();
    let sizes: Vec<usize> = line.split_whitespace().map_while(|word| word.parse().ok()).collect();
    let filled = sizes.iter().filter(|&&size| size > 0).count();
    // There are 9 pairs of transposes, and 9 of alpha and beta, each of which is 0, 1 or something else.
    let scalars = |&k: &usize| if k == 0 { 9 - 3 } else { 9 - 1 };
    filled * filled * 9 * sizes.iter().map(scalars).sum::<usize>()
}

/// `name` is the tester's own for the routine, and `passes` how many layouts it tries.
fn check(program: &str, input: &str, symbol: &str, name: &str, passes: &[&str]) {
    let installed = || format!("/usr/lib/{}-linux-gnu/blas", env::consts::ARCH).into();
    let (testers, folder) =
        (env::var_os("BLAS_TESTERS").map_or_else(installed, PathBuf::from), TempDir::new().unwrap());
    let stock = fs::read_to_string(testers.join(input)).expect("the reference testers are installed");
    let only_gemm = |line: &str| match line.to_lowercase().contains("gemm") {
        true => format!("{line}\n"),
        false => format!("{}\n", line.replace(" T PUT F", " F PUT F")),
    };
    fs::write(folder.path().join(input), stock.lines().map(only_gemm).collect::<String>()).unwrap();

    let mut libraries = OsString::from(format!("{0}:{0}/..", testers.display()));
    libraries.extend(env::var_os("LD_LIBRARY_PATH").into_iter().flat_map(|others| [":".into(), others]));
    let _shared = TURN.read().unwrap_or_else(PoisonError::into_inner);
    let run = run(command(&testers.join(program))
        .current_dir(folder.path())
        .stdin(File::open(folder.path().join(input)).unwrap())
        .env("LD_LIBRARY_PATH", libraries)
        .env("LD_PRELOAD", library())
        .env("FERROGEMM_BLAS_MIN_FLOPS", "0"));

    // The Fortran testers write a file, and all of them exit with 0 whatever they find.
    let file = fs::read(folder.path().join(input).with_extension("out")).unwrap_or_default();
    let report = format!("{}{}", run.stdout, String::from_utf8_lossy(&file));
    let report = report.split_whitespace().collect::<Vec<_>>().join(" ");
    let computed = passes.iter().map(|pass| format!("{name} PASSED THE {pass}COMPUTATIONAL TESTS ( 17496 CALLS)"));
    for line in computed.chain([format!("{name} PASSED THE TESTS OF ERROR-EXITS"), "END OF TESTS".into()]) {
        assert!(report.contains(&line), "no {line:?} in {report}");
        println!("{line}");
    }
    assert!(!report.contains("*****"), "{report}");

    // Had the preload failed, the reference BLAS would have passed in our place.
    let calls = effective_calls(&stock) * passes.len();
    assert_eq!(run.places(), [calls, 0, 0]);
    assert_eq!(run.stderr.matches(&format!("ferrogemm-blas: {symbol} ")).count(), calls);
}

const LAYOUTS: [&str; 2] = ["COLUMN-MAJOR ", "ROW-MAJOR "];

#[test]
#[ignore = "needs Debian's libblas-test"]
fn sgemm() {
    check("xblat3s", "sblat3.in", "sgemm_", "SGEMM", &[""]);
}

#[test]
#[ignore = "needs Debian's libblas-test"]
fn dgemm() {
    check("xblat3d", "dblat3.in", "dgemm_", "DGEMM", &[""]);
}

#[test]
#[ignore = "needs Debian's libblas-test"]
fn cblas_sgemm() {
    check("xscblat3", "sin3", "cblas_sgemm", "cblas_sgemm", &LAYOUTS);
}

#[test]
#[ignore = "needs Debian's libblas-test"]
fn cblas_dgemm() {
    check("xdcblat3", "din3", "cblas_dgemm", "cblas_dgemm", &LAYOUTS);
}

#[test]
#[ignore = "needs Debian's libblas-test"]
fn cgemm() {
    check("xblat3c", "cblat3.in", "cgemm_", "CGEMM", &[""]);
}

#[test]
#[ignore = "needs Debian's libblas-test"]
fn cblas_cgemm() {
    check("xccblat3", "cin3", "cblas_cgemm", "cblas_cgemm", &LAYOUTS);
}

#[test]
#[ignore = "needs Debian's libblas-test"]
fn zgemm() {
    check("xblat3z", "zblat3.in", "zgemm_", "ZGEMM", &[""]);
}

#[test]
#[ignore = "needs Debian's libblas-test"]
fn cblas_zgemm() {
    check("xzcblat3", "zin3", "cblas_zgemm", "cblas_zgemm", &LAYOUTS);
}
