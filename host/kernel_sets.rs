//! Which of the library's kernels a build has. `build.rs` reads this.

use std::env;

/// A feature `kernels-NAME`, with how the names of its kernels begin.
type Set = (&'static str, &'static [&'static str]);

/// A build has these unless it names some set. So does one that names `kernels-standard`.
const STANDARD: [Set; 9] = [
    ("f16", &["hopper_f16", "mma_f16", "simt_f16", "gemv_f16", "tiny_f16"]),
    ("bf16", &["hopper_bf16", "mma_bf16", "simt_bf16", "gemv_bf16", "tiny_bf16"]),
    (
        "f32",
        &[
            "simt_f32",
            "gemv_f32",
            "tiny_f32",
            "dmma_f32",
            "hopper_tf32",
            "mma_tf32",
            "hopper_split",
            "mma_split",
            "ops_complex_f32",
            "ops_split",
            "ops_check_range",
        ],
    ),
    ("f64", &["mma_f64", "simt_f64", "gemv_f64", "tiny_f64", "dmma_f64", "ops_complex_f64"]),
    ("fp8", &["hopper_fp8", "mma_fp8", "ops_quantize"]),
    ("int8", &["hopper_int8", "mma_i8", "ops_quantize"]),
    ("attention", &["attention_", "flash_"]),
    ("ops", &["ops_"]),
    ("ladder", &["ladder_", "ops_cast"]),
];

/// A build has these only if it names them, or `kernels-all`.
const FURTHER: [Set; 3] = [("none", &[]), ("backward", &["backward_"]), ("weights", &["weights_", "ops_cast"])];

/// Streams copy with these, and products repack their operands.
const ALWAYS: [&str; 2] = ["ops_copy", "ops_transpose"];

/// The patterns that select the kernels to build. If there are none, all are built.
pub fn wanted() -> Vec<String> {
    // While working on a few kernels, `FERROGEMM_KERNELS=part,part` leaves out all others.
    println!("cargo::rerun-if-env-changed=FERROGEMM_KERNELS");
    let listed = env::var("FERROGEMM_KERNELS").unwrap_or_default();
    let listed: Vec<_> = listed.split(',').map(str::trim).filter(|part| !part.is_empty()).map(String::from).collect();

    let is_on = |set: &str| env::var_os(format!("CARGO_FEATURE_KERNELS_{}", set.to_uppercase())).is_some();
    if !listed.is_empty() || is_on("all") {
        return listed;
    }
    let mut sets: Vec<_> = STANDARD.into_iter().chain(FURTHER).filter(|(set, _)| is_on(set)).collect();
    if sets.is_empty() || is_on("standard") {
        sets.extend(STANDARD);
    }
    sets.into_iter().flat_map(|(_, starts)| starts).chain(&ALWAYS).map(|start| format!("^{start}")).collect()
}
