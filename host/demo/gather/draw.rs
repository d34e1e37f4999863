//! Random workloads of every format and kind, none of which takes an H100 much over a millisecond.

use super::workload::{FORMATS, Workload};
use fastrand::Rng;

/// No array of a workload is larger.
pub const MOST_BYTES: usize = 1 << 29;

/// An endless draw. One in six is an attention, and one in three a model's layer. Half of the other products are
/// large enough to fill a GPU.
pub fn workloads(seed: u64) -> impl Iterator<Item = Workload> {
    let mut random = Rng::with_seed(seed);
    (0usize..).map(move |index| {
        let format =
            if random.bool() { FORMATS[random.usize(..2)].0 } else { FORMATS[random.usize(2..FORMATS.len())].0 };
        loop {
            let line = match index % 6 {
                5 => attention(&mut random),
                1 | 4 => layer(&mut random, format),
                turn => product(&mut random, format, turn != 3 && index % 12 != 0),
            };
            let workload = line.map(|line| line.parse::<Workload>().expect("a drawn line has only known words"));
            if let Some(workload) =
                workload.filter(|workload| workload.bytes().iter().all(|&bytes| bytes <= MOST_BYTES))
            {
                return workload;
            }
        }
    })
}

fn log_uniform(random: &mut Rng, least: usize, most: usize) -> usize {
    (least as f64 * (most as f64 / least as f64).powf(random.f64())).round() as usize
}

fn one_of<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

/// Each of the words, with its chance.
fn some_of(random: &mut Rng, words: &[(&str, f64)]) -> String {
    words.iter().filter(|&&(_, chance)| random.f64() < chance).map(|(word, _)| format!(" {word}")).collect()
}

/// The work, weighted by how much slower than f16 the format is.
fn weighted_flops(format: &str, [m, n, k]: [usize; 3]) -> f64 {
    let slowness = [("f32", 12.0), ("f64", 12.0), ("split", 3.0), ("tf32", 2.0)].iter().find(|slow| slow.0 == format);
    2.0 * m as f64 * n as f64 * k as f64 * slowness.map_or(1.0, |slow| slow.1)
}

/// A linear layer, unless it came out too large. Most have cold weights; those of a small model stay in L2.
fn layer(random: &mut Rng, format: &str) -> Option<String> {
    let (least, grain) = (one_of(random, &[1, 1, 64]), one_of(random, &[64, 128, 256, 512, 1024]));
    let m = log_uniform(random, least, 4096);
    let is_small = random.usize(..3) == 0;
    let [n, k] = if is_small { [12288, 6144] } else { [32768, 20480] }
        .map(|most| log_uniform(random, 512, most).next_multiple_of(grain));
    let scales = if format.starts_with("fp8") { " row_scales" } else { "" };
    // The exact sums of int8 take no epilogue.
    let bias = if format == "int8" { 0.0 } else { 0.1 };
    let words = if is_small { some_of(random, &[("b_t", 0.6), ("bias", bias)]) } else { " b_t cold".into() };
    (weighted_flops(format, [m, n, k]) < 3e11).then(|| format!("gemm {format} m={m} n={n} k={k}{words}{scales}"))
}

/// There is none if the sizes came out too large or too small.
fn product(random: &mut Rng, format: &str, large: bool) -> Option<String> {
    let grain = one_of(random, &[1, 8, 8, 8, 16, 64, 128, 256]);
    // Some are very tall or very deep, or come in a very large batch.
    let (most, most_batch) = if random.usize(..8) == 0 { ([1 << 21; 3], 1 << 18) } else { ([16384; 3], 4096) };
    let [m, n, k] = most.map(|most| match log_uniform(random, 1, most) {
        few @ ..=16 => few,
        size => size.next_multiple_of(grain).min(most),
    });
    let (batch, groups) = match random.usize(..14) {
        0 | 1 => (log_uniform(random, 2, most_batch), 0),
        2 => (1, log_uniform(random, 4, 128)),
        _ => (1, 0),
    };
    let is_8_bit = matches!(format, "fp8" | "fp8_fast" | "int8");
    let flops = batch as f64 * weighted_flops(format, [m, n, k]);
    let could_overflow = format == "int8" && k >= 1 << 17;
    if flops > 6e11 || (flops > 2e9) != large || could_overflow {
        return None;
    }

    let mut line =
        format!("gemm {format} m={m} n={n} k={k} batch={} groups={groups}", if batch > 1 { batch } else { 0 });
    let [a_t, b_t] = if is_8_bit || groups > 0 { [0.1, 0.9] } else { [0.3, 0.6] };
    line += &some_of(random, &[("a_t", a_t), ("b_t", b_t), ("out_t", 0.2), ("cold", 0.5)]);
    let scaling = match format {
        "int8" => one_of(random, &["", " tensor_scales", " row_scales"]),
        _ if is_8_bit => one_of(random, &[" tensor_scales", " row_scales", " block_scales"]),
        _ => "",
    };
    line += scaling;
    // The exact sums of int8 take no epilogue.
    if random.f64() < 0.3 && (format != "int8" || !scaling.is_empty()) {
        line +=
            &some_of(random, &[("bias", 0.6), ("residual", 0.25), ("beta", 0.2), ("gate", 0.15), ("f32_out", 0.15)]);
        line += one_of(random, &["", "", "", " relu", " gelu", " gelu_tanh", " silu"]);
    }
    Some(line)
}

fn attention(random: &mut Rng) -> Option<String> {
    let format = one_of(random, &["f16", "f16", "f16", "bf16", "bf16", "bf16", "f32"]);
    let (batch, kv_heads) = (log_uniform(random, 1, 128), log_uniform(random, 1, 32));
    let (heads, size) =
        (kv_heads * one_of(random, &[1, 1, 4, 8]), one_of(random, &[32, 64, 64, 80, 100, 128, 128, 256]));
    let page = one_of(random, &[0, 0, 0, 0, 0, 16, 64]);
    let keys = log_uniform(random, 32, 32768).next_multiple_of(page.max(1));
    let chunk = log_uniform(random, 2, keys);
    let queries = one_of(random, &[1, 1, chunk, keys, keys]);
    let flops = 4.0 * (batch * heads * size) as f64 * (queries * keys) as f64;
    let window = if random.f64() < 0.1 { log_uniform(random, 16, keys) } else { 0 };
    let bias = if queries * keys <= 1 << 24 { 0.1 } else { 0.0 };
    let options =
        some_of(random, &[("causal", 0.5), ("lengths", if queries < keys { 0.3 } else { 0.0 }), ("bias", bias)]);
    (flops < if format == "f32" { 1e10 } else { 4e11 }).then(|| {
        format!(
            "attention {format} batch={batch} heads={heads} kv_heads={kv_heads} queries={queries} keys={keys} \
             size={size} page={page} window={window}{options}"
        )
    })
}
