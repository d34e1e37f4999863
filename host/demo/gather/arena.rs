//! The device memory that one workload after another runs in.

use super::workload::{Memory, Workload};
use crate::failure::Result;
use ferrogemm::{Buffer, F8E4M3, Layout, Stream, bf16, f16};
use std::collections::HashMap;

/// The data repeats after this many words. It is prime, so that rows of a matrix do not repeat each other.
const PERIOD: usize = 32749;
/// Cold weights go round this many times the size of L2.
const COLD_ROUND: usize = 4;
/// The most popular group is up to this many times as large as the least.
const UNEVENNESS: f64 = 8.0;

pub struct Arena<'a> {
    stream: &'a Stream,
    l2_bytes: usize,
    words: Buffer<u64>,
    /// One period of random numbers for each format, and of scales. The speed of a GPU at its power limit depends on them.
    periods: HashMap<&'static str, Buffer<u64>>,
    integers: Buffer<i32>,
}

/// Where a workload's arrays are, for as long as the arena is borrowed.
pub struct Filled<'a> {
    memory: Memory,
    /// The bytes of B, and how many copies there are.
    b_copies: [usize; 2],
    _arena: &'a Arena<'a>,
}

impl<'a> Arena<'a> {
    pub fn new(stream: &'a Stream, l2_bytes: usize) -> Result<Self> {
        Ok(Self { stream, l2_bytes, words: stream.zeros(1)?, periods: HashMap::new(), integers: stream.zeros(1)? })
    }

    pub fn fill(&mut self, workload: &Workload) -> Result<Filled<'_>> {
        let [a, b, out] = workload.bytes().map(|bytes| bytes.next_multiple_of(256));
        let copies = if self.stream.gpu().is_emulated() { 2 } else { (COLD_ROUND * self.l2_bytes).div_ceil(b) };
        let [m, n, k, queries, keys] = ["m", "n", "k", "queries", "keys"].map(|word| workload.get(word));
        let terms = match (workload.has("residual"), workload.has("bias")) {
            (true, _) => out,
            (false, true) => 8 * n + 4 * queries * keys,
            (false, false) => 0,
        };
        let scales = if workload.element_bytes == 1 { 4 * m.max(n) * k.div_ceil(128) } else { 0 };
        let parts = [(workload.format, a + b * copies), ("scales", scales), ("zeros", terms), ("zeros", out)];
        // A part starts on a multiple of 256 bytes.
        let words = |bytes: usize| (bytes.div_ceil(8 * PERIOD) * PERIOD).next_multiple_of(32);
        let needed = parts.iter().map(|&(_, bytes)| words(bytes)).sum();
        if self.words.len() < needed {
            self.words = self.stream.zeros(1)?;
            self.words = self.stream.zeros(needed)?;
        }

        let (base, mut start) = (self.words.view([1])?.device_ptr(self.stream)? as u64, 0);
        let mut addresses = [0; 4];
        for ((format, bytes), address) in parts.into_iter().zip(&mut addresses) {
            if !self.periods.contains_key(format) {
                self.periods.insert(format, self.stream.upload(&period(format))?);
            }
            let sizes = [words(bytes) / PERIOD, PERIOD];
            let to = self.words.view_mut(Layout::packed(sizes).offset(start))?;
            self.stream.copy(self.periods[format].view([PERIOD])?.broadcast(sizes)?, to)?;
            (*address, start) = (base + 8 * start as u64, start + words(bytes));
        }
        self.integers = self.stream.upload(&integers(workload))?;
        let ([inputs, scales, terms, out], integers) =
            (addresses, self.integers.view([1])?.device_ptr(self.stream)? as u64);
        let memory = Memory { arrays: [inputs, inputs + a as u64, out], terms, scales, integers };
        Ok(Filled { memory, b_copies: [b, copies], _arena: self })
    }
}

impl Filled<'_> {
    /// The memory for one call, with one of the copies of B. They go round, and are cold by the time that they come again.
    pub fn with_copy(&self, copy: usize) -> Memory {
        let ([a, b, out], [bytes, copies]) = (self.memory.arrays, self.b_copies);
        Memory { arrays: [a, b + (copy % copies * bytes) as u64, out], ..self.memory }
    }
}

fn period(format: &str) -> Vec<u64> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut element = || -> Vec<u8> {
        // This is near enough to normal.
        let x = (0..12).map(|_| random.f32()).sum::<f32>() - 6.0;
        match format {
            "f16" => f16::from_f32(x).to_le_bytes().into(),
            "bf16" => bf16::from_f32(x).to_le_bytes().into(),
            "f32" | "split" | "tf32" => x.to_le_bytes().into(),
            "f64" => f64::from(x).to_le_bytes().into(),
            "fp8" | "fp8_fast" => vec![F8E4M3::from_f32(x).to_bits()],
            "int8" => vec![(32.0 * x) as i8 as u8],
            "scales" => 1f32.to_le_bytes().into(),
            "zeros" => vec![0; 8],
            _ => unreachable!("{format} is in `FORMATS`, and has no data"),
        }
    };
    let bytes: Vec<u8> = std::iter::repeat_with(&mut element).flatten().take(8 * PERIOD).collect();
    bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect()
}

/// Uneven sizes of groups; or uneven lengths of sequences, and a page table.
fn integers(workload: &Workload) -> Vec<i32> {
    let mut random = fastrand::Rng::with_seed(1);
    if workload.is_attention {
        let (batch, keys) = (workload.batch(), workload.get("keys"));
        let lengths = (0..batch).map(|sequence| if sequence == 0 { keys } else { random.usize(1..=keys) });
        let pages = 0..batch * keys.checked_div(workload.get("page")).unwrap_or(0);
        return lengths.chain(pages).map(|integer| integer as i32).collect();
    }
    let appeal: Vec<f64> = (0..workload.get("groups")).map(|_| UNEVENNESS.powf(-random.f64())).collect();
    let mut sizes = vec![0; appeal.len().max(1)];
    let mut rows = if appeal.is_empty() { 0 } else { workload.get("m") };
    while rows > 0 {
        let group = random.usize(..appeal.len());
        if random.f64() < appeal[group] {
            (sizes[group], rows) = (sizes[group] + 1, rows - 1);
        }
    }
    sizes
}
