//! Products of the kinds on which a tiled GEMM is easily slow, drawn from a seed.

use super::drawn::{log_uniform, one_of};
use super::suites::LAYOUTS;
use crate::case::Case;
use crate::number::Dtype::{self, Bf16, F16, F32, F64};
use fastrand::Rng;

const MOST_BYTES: f64 = (1 << 28) as f64;
const MOST_FLOPS: f64 = 2e10;

const ROWS_OF_KIND: usize = 20;

const ANY: &[Dtype] = &[F16, Bf16, F32, F32, F64, F64];

/// The least and the most of a batch, m, n and k.
type Ranges = [[usize; 2]; 4];

/// Each kind's name, types and sizes.
const KINDS: [(&str, &[Dtype], Ranges); 10] = [
    ("tiny", ANY, [[4096, 1 << 20], [1, 16], [1, 16], [1, 16]]),
    ("tall", ANY, [[1, 1], [65536, 2 << 20], [1, 32], [1, 32]]),
    ("short-k", ANY, [[1, 1], [1024, 16384], [1024, 16384], [1, 32]]),
    ("huge-k", ANY, [[1, 1], [4, 256], [4, 256], [32768, 1 << 20]]),
    ("one-a", ANY, [[64, 4096], [8, 256], [8, 256], [8, 512]]),
    ("thin", ANY, [[1, 1], [2, 32], [1024, 16384], [64, 4096]]),
    ("vectors", ANY, [[1024, 65536], [1, 1], [4, 256], [8, 512]]),
    ("beta", ANY, [[1, 1], [128, 4096], [128, 4096], [16, 1024]]),
    ("random", &[F32, F64], [[1, 1], [1, 8192], [1, 8192], [1, 8192]]),
    ("middle", &[F32, F64], [[1, 1], [64, 4096], [64, 4096], [64, 4096]]),
];

/// The kinds in turn, with those of one type together. Half have m and n exchanged, and a third have
/// sides that are multiples of 8 where they are longer than that.
pub fn cases(seed: u64) -> Vec<Case> {
    let mut random = Rng::with_seed(seed);
    let draw = |&(kind, dtypes, ranges): &(&str, &[Dtype], [[usize; 2]; 4])| {
        let (dtype, grain) = (one_of(&mut random, dtypes), one_of(&mut random, &[1, 1, 8]));
        loop {
            let [batch, m, n, k] = ranges.map(|range| log_uniform(&mut random, range));
            let sides = if random.bool() { [m, n, k] } else { [n, m, k] };
            let sides = sides.map(|side| if side > 8 { side.next_multiple_of(grain) } else { side });
            let plain = Case::new(dtype, sides).transposed(one_of(&mut random, &LAYOUTS));
            let case =
                Case { origin: kind.into(), batch, shares_a: kind == "one-a", accumulates: kind == "beta", ..plain };
            if case.bytes() <= MOST_BYTES && case.flops() <= MOST_FLOPS {
                return case;
            }
        }
    };
    let mut cases: Vec<_> = KINDS.iter().cycle().take(ROWS_OF_KIND * KINDS.len()).map(draw).collect();
    cases.sort_by_key(|case| case.dtype as u8);
    cases
}

#[cfg(test)]
#[test]
fn the_rows_follow_the_seed_and_only_one_kind_shares_its_a() {
    let names = |seed| cases(seed).iter().map(Case::name).collect::<Vec<_>>();
    assert!(names(7) == names(7) && names(7) != names(8));
    let shared = cases(7).into_iter().filter(|case| case.batch > 1 && case.a().batch_stride() == 0);
    assert_eq!(shared.map(|case| case.origin).collect::<Vec<_>>(), ["one-a"; ROWS_OF_KIND]);
}
