//! Cutting a call into smaller ones, whose aligned copies fit in the scratch memory.

use ferrogemm_kernels::abi::attention::Problem;
use ferrogemm_kernels::abi::{Divisor, Matrix};

/// The most sequences, and heads of keys, in a slice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Slices {
    sequences: u32,
    kv_heads: u32,
}

impl Slices {
    /// The fewest equal ones that have `limit` each, where the whole needs `bytes`. Packed sequences, pages and dropout
    /// depend on a sequence's place in the whole, so they are not cut.
    pub fn within(problem: &Problem, bytes: usize, limit: usize) -> Option<Self> {
        let whole @ Self { sequences, kv_heads } =
            Self { sequences: problem.sequences, kv_heads: problem.kv_heads.get() };
        if bytes <= limit {
            return Some(whole);
        }
        if problem.is_packed() || problem.pages.address != 0 || problem.dropout.seed != 0 {
            return None;
        }
        let fitting = (limit / bytes.div_ceil((sequences * kv_heads) as usize)) as u32;
        let even = |all: u32, most: u32| all.div_ceil(all.div_ceil(most.clamp(1, all)));
        (fitting > 0)
            .then(|| Self { sequences: even(sequences, fitting / kv_heads), kv_heads: even(kv_heads, fitting) })
    }

    pub fn count(self, problem: &Problem) -> u32 {
        problem.sequences.div_ceil(self.sequences.max(1)).max(1) * problem.kv_heads.get().div_ceil(self.kv_heads)
    }

    /// The slice numbered `index`. None is larger than the first.
    pub fn get(self, problem: &Problem, index: u32) -> Problem {
        if self.count(problem) == 1 {
            return *problem;
        }
        let across = problem.kv_heads.get().div_ceil(self.kv_heads);
        let (sequence, kv_head) = (index / across * self.sequences, index % across * self.kv_heads);
        let (mut slice, head) = (*problem, kv_head * problem.group.get());
        let start_at = |matrix: &mut Matrix, batch: [u32; 2], row: u32| {
            matrix.address = if matrix.address == 0 { 0 } else { matrix.at(batch, row, 0) };
        };
        for matrix in [&mut slice.q, &mut slice.out, &mut slice.lse, &mut slice.mask, &mut slice.bias, &mut slice.sinks]
        {
            start_at(matrix, [head, sequence], 0);
        }
        start_at(&mut slice.k, [kv_head, sequence], 0);
        start_at(&mut slice.v, [kv_head, sequence], 0);
        start_at(&mut slice.lengths, [0, 0], sequence);
        let sequences = self.sequences.min(problem.sequences - sequence);
        let kv_heads = Divisor::new(self.kv_heads.min(problem.kv_heads.get() - kv_head));
        Problem { sequences, page_count: sequences, kv_heads, ..slice }
    }
}
