//! What only products of hundreds of MiB reach through the public interface, on a small scale.

use super::*;
use crate::Float;
use crate::bf16;
use crate::internal::{Config, emulated_with};

const KEPT_BYTES: usize = 16 << 10;

/// The bits of an inexact product, on a GPU with `memory_bytes`. Little must be left in its pool.
fn run<T: Float>(tiling: Tiling, memory_bytes: usize) -> Result<Vec<u64>> {
    let gpu = emulated_with(Config { memory_bytes: memory_bytes as u64, ..Config::hopper() })?;
    let [m, n, k] = tiling.shape.sizes;
    let x: Vec<_> = (0..m * k).map(|index| T::round_from((index as f64).sin())).collect();
    let mut out = x[..m * n].to_vec();
    let matrix = |start: *const T, sizes: [usize; 2]| Matrix::<T>::new("a", Unchecked::new(start, None, sizes));
    let (a, b, c) = (matrix(x.as_ptr(), [m, k])?, matrix(x.as_ptr(), [k, n])?, matrix(out.as_mut_ptr(), [m, n])?);
    let job = Job {
        gpu: &gpu,
        tiling,
        a,
        b,
        out: c,
        alpha: 0.5.into(),
        beta: 3.0.into(),
        conjugates: [false; 2],
        written: None,
    };
    beside_captures(&gpu, || run_in_free_memory(job, KEPT_BYTES))??;
    assert!(gpu.memory()?.pooled <= KEPT_BYTES, "{:?}", gpu.memory()?);
    Ok(out.iter().map(|value| value.as_f64().to_bits()).collect())
}

fn check<T: Float>() -> Result<()> {
    let (sizes, bytes) = ([130, 120, 1200], size_of::<T>());
    let shape = Shape {
        sizes,
        operand_bytes: bytes,
        out_bytes: bytes,
        column_major: [false; 3],
        reads_out: true,
        is_complex: false,
    };
    let tiling = Tiling::choose(shape, 2 * LEAST_LIMIT_BYTES);
    let least_bytes = tiling.narrowed().bytes();
    assert!(least_bytes + KEPT_BYTES < tiling.bytes(), "{tiling:?}");
    let bits = run::<T>(tiling, tiling.bytes())?;
    assert!(run::<T>(tiling, least_bytes)? == bits);
    assert!(run::<T>(tiling.in_tiles_of([2, 2, 3]), 1 << 30)? == bits);
    Ok(())
}

#[test]
fn wide_plain_and_narrow_tiles_give_the_same_bits_and_leave_little_in_the_pool() -> Result<()> {
    check::<bf16>().and(check::<f32>())
}
