//! The benchmarks' rows as workloads. No cost is fitted to them: they show what a refit would do to each suite.

use super::workload::Workload;
use crate::bench::suites::Suite;
use crate::case::{Case, Order, Scaling, Tally};
use crate::number::{Dtype, Precision};
use clap::ValueEnum;
use ferrogemm::Activation;

/// Each with its suite's name.
pub fn workloads() -> Vec<(String, Workload)> {
    let of_gpu =
        Suite::value_variants().iter().filter(|&&suite| ![Suite::Calls, Suite::Sweep, Suite::Cliffs].contains(&suite));
    let products = of_gpu.flat_map(|&suite| {
        let timed = suite.cases(0, 0, &[]).into_iter().filter(|case| case.tally != Tally::Accuracy);
        timed.map(move |case| (suite.name(), product(&case, suite == Suite::Portable)))
    });
    let parse = |(suite, line): (String, String)| (suite, line.parse().expect("a suite's line has only known words"));
    products.chain(attention()).map(parse).collect()
}

fn product(case: &Case, portable: bool) -> String {
    let Case { m, n, k, batch, .. } = *case;
    let format = match (case.precision, case.dtype) {
        (Precision::Full, dtype) => dtype.to_string(),
        (Precision::Split, _) => "split".into(),
        (Precision::Tf32, _) => "tf32".into(),
        (Precision::Fast, _) => format!("{}_fast", Dtype::Fp8),
    };
    let words = [
        ("a_t", case.a().order == Order::ColumnMajor),
        ("b_t", case.b().order == Order::ColumnMajor),
        ("out_t", case.out().order == Order::ColumnMajor),
        ("bias", case.bias),
        ("residual", case.residual),
        ("gate", case.gate),
        ("relu", case.activation == Activation::Relu),
        ("gelu", case.activation == Activation::Gelu),
        ("gelu_tanh", case.activation == Activation::GeluTanh),
        ("silu", case.activation == Activation::Silu),
        ("tensor_scales", case.scaling == Some(Scaling::Tensor)),
        ("row_scales", case.scaling == Some(Scaling::Rows)),
        ("block_scales", matches!(case.scaling, Some(Scaling::Blocks(_)))),
        ("beta", case.accumulates),
        ("cold", case.rotate_b),
        ("portable", portable),
    ];
    let words: String = words.iter().filter(|(_, holds)| *holds).map(|(word, _)| format!(" {word}")).collect();
    format!("gemm {format} m={m} n={n} k={k} batch={batch} groups={}{words}", case.groups.len())
}

/// The rows of `python -m ferrogemm.bench.attention`.
fn attention() -> Vec<(String, String)> {
    let mut rows = Vec::new();
    for (size, causal) in [64, 128, 256].into_iter().flat_map(|size| [(size, ""), (size, " causal")]) {
        rows.extend([1024, 2048, 4096, 8192, 16384].map(|tokens| {
            let (batch, heads) = (16384 / tokens, 2048 / size);
            let sizes =
                format!("batch={batch} heads={heads} kv_heads={heads} queries={tokens} keys={tokens} size={size}");
            ("attention".into(), format!("attention bf16 {sizes}{causal}"))
        }));
    }
    for batch in [1, 4, 16, 32] {
        rows.extend([8192, 16384, 65536].map(|keys| {
            let sizes = format!("batch={batch} heads=32 kv_heads=8 queries=1 keys={keys} size=128");
            ("decoding".into(), format!("attention bf16 {sizes} cold"))
        }));
    }
    rows
}
