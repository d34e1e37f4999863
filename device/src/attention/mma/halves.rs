//! The two products in f16 and bf16.

use super::{Held, Products, Strip, layout, share};
use crate::abi::attention::Problem;
use crate::abi::attention::tiled::Shape;
use crate::attention::fragments;
use crate::number::Half;
use crate::ptx::memory::Words;
use crate::ptx::mma;
use crate::tile::ldmatrix::Reader;

impl<T: Half> Products for T {
    #[inline(always)]
    unsafe fn score<S: Shape, const STRIPS: usize, const SCORES: usize>(
        _: &Problem,
        queries: u32,
        held: &Held,
        keys: u32,
    ) -> [[f32; SCORES]; STRIPS] {
        let ((q, k), mut scores) = (super::readers::<S>(), [[0.0; SCORES]; STRIPS]);
        for step in 0..S::TILE.width / 16 {
            // SAFETY: both tiles have landed, and these squares are the warp's share of them.
            let (left, right) = unsafe {
                let left = match S::TILE.holds_queries() {
                    true => [held[step as usize]; 4],
                    false => q.read(queries, step, STRIPS as u32),
                };
                (left, k.read(keys, step, SCORES as u32 / 8))
            };
            for i in 0..STRIPS {
                accumulate::<T>(&mut scores[i], left[i], &right);
            }
        }
        scores
    }

    #[inline(always)]
    unsafe fn add_values<S: Shape, const STRIPS: usize, const SCORES: usize, const SUMS: usize>(
        _: &Problem,
        strips: &mut [Strip<SUMS>; STRIPS],
        weights: &[[f32; SCORES]; STRIPS],
        wait: impl FnOnce() -> u32,
    ) {
        let mut rounded = [[[0; 4]; 4]; STRIPS];
        for i in 0..STRIPS {
            for step in 0..SCORES / 8 {
                rounded[i][step] = fragments::operand::<T>(&weights[i], step);
            }
        }
        let v = Reader::new(layout::<S>(S::TILE.width, S::TILE.keys, false), 0, 0, share::<S>().1, false);
        let values = wait();
        for step in 0..SCORES / 8 {
            // The layout's permutation repeats every 64 columns.
            for run in 0..SUMS.div_ceil(32) {
                let count = SUMS.min(32);
                // SAFETY: the stage has landed, and these squares are the warp's share of it.
                let right = unsafe { v.read(values + 128 * run as u32, step as u32, count as u32 / 8) };
                for i in 0..STRIPS {
                    accumulate::<T>(&mut strips[i].values[32 * run..][..count], rounded[i][step], &right);
                }
            }
        }
    }
}

/// Adds to a strip's `sums` the product of one square with a row of them.
#[inline(always)]
pub fn accumulate<T: Half>(sums: &mut [f32], left: Words, right: &[Words; 4]) {
    for j in 0..sums.len() / 4 {
        let (at, right) = (4 * j, [right[j / 2][j % 2 * 2], right[j / 2][j % 2 * 2 + 1]]);
        [sums[at], sums[at + 1], sums[at + 2], sums[at + 3]] =
            mma::multiply::<T>(left, right, [sums[at], sums[at + 1], sums[at + 2], sums[at + 3]]);
    }
}
