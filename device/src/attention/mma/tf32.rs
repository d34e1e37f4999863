//! The two products in f32, each as three in TF32 (3xTF32).
//!
//! A number is split in registers into its upper 11 bits and the rest, and only the product of two rests is left out:
//! under 2⁻²² of the whole. Tensor cores truncate their sums, an error that would grow in one direction. So they sum
//! only short runs, which CUDA cores then add up with rounding.
//!
//! An infinity has no rest, and nor has a number that rounds up to one: both give NaN. Guarding each split would cost
//! two more instructions in five, so a tile that ends with NaN is done again by the plain kernel's code instead.

use super::{Held, Products, Strip, layout, readers, share};
use crate::abi::attention::Problem;
use crate::abi::attention::tiled::{PLAIN_TILE, Shape, plain_shared_bytes};
use crate::ptx::float::{fma_f32, keep_rolled};
use crate::ptx::memory::{Words, load_shared_word};
use crate::ptx::{mma, warp};
use cuda_std::thread;

/// The columns after which the permutation of shared memory repeats. Those past a head's size are skipped in such runs.
const RUN: u32 = 32;

impl Products for f32 {
    #[inline(always)]
    unsafe fn score<S: Shape, const STRIPS: usize, const SCORES: usize>(
        p: &Problem,
        queries: u32,
        _: &Held,
        keys: u32,
    ) -> [[f32; SCORES]; STRIPS] {
        let ((q, k), mut scores) = (readers::<S>(), [[0.0; SCORES]; STRIPS]);
        for run in 0..p.head_size.div_ceil(RUN) {
            keep_rolled();
            let (mut sums, ahead) = ([[0.0; SCORES]; STRIPS], 4 * RUN * run);
            for step in 0..RUN / 8 {
                // SAFETY: both tiles have landed, and these squares are the warp's share of them.
                let (left, right): ([Words; 4], [Words; 4]) = unsafe {
                    (q.read(queries + ahead, step, STRIPS as u32), k.read(keys + ahead, step, SCORES as u32 / 8))
                };
                for i in 0..STRIPS {
                    accumulate(&mut sums[i], left[i], |j| [right[j / 2][j % 2 * 2], right[j / 2][j % 2 * 2 + 1]]);
                }
            }
            for i in 0..STRIPS {
                add(&mut scores[i], &sums[i]);
            }
        }
        scores
    }

    /// A lane has the weights of two neighbouring keys, where `mma` wants keys that are 4 apart. The order of a sum's
    /// terms is free, so the lane reads those neighbours' values instead.
    #[inline(always)]
    unsafe fn add_values<S: Shape, const STRIPS: usize, const SCORES: usize, const SUMS: usize>(
        p: &Problem,
        strips: &mut [Strip<SUMS>; STRIPS],
        weights: &[[f32; SCORES]; STRIPS],
        wait: impl FnOnce() -> u32,
    ) {
        let (values, tile, lane) = (wait(), S::TILE, warp::lane_here());
        let first = |key: u32| layout::<S>(tile.keys, tile.width, true).offset(key, lane / 16) + lane / 4 % 4 * 4;
        let key = share::<S>().1 + lane % 4 * 2;
        let firsts = [first(key), first(key + 1)];
        for run in 0..SUMS / 16 {
            if RUN * run as u32 >= p.value_size {
                break;
            }
            let mut sums = [[0.0; 16]; STRIPS];
            for step in 0..SCORES / 4 {
                let (start, mut right) =
                    (values + 8 * step as u32 * tile.row_bytes() + 4 * RUN * run as u32, [[0; 2]; 4]);
                for i in 0..8 {
                    // SAFETY: the stage has landed, and has these keys and columns.
                    right[i / 2][i % 2] = unsafe { load_shared_word(start + (firsts[i % 2] ^ (i as u32 / 2 * 32))) };
                }
                for i in 0..STRIPS {
                    let weight = |at: usize| weights[i][4 * step + at].to_bits();
                    accumulate(&mut sums[i], [weight(0), weight(2), weight(1), weight(3)], |j| right[j]);
                }
            }
            for i in 0..STRIPS {
                add(&mut strips[i].values[16 * run..][..16], &sums[i]);
            }
        }
    }
}

/// Whether any of the CTA's sums is not finite. The whole CTA calls it.
#[inline(always)]
pub fn has_failed<S: Shape, const SUMS: usize>(strips: &[Strip<SUMS>]) -> bool {
    const {
        let (tile, needed) = (S::TILE, plain_shared_bytes(S::TILE.width, S::TILE.width));
        let fits = tile.threads() == PLAIN_TILE.threads() && tile.shared_bytes() >= needed;
        assert!(tile.element_bytes != 4 || fits, "the plain kernel's code cannot run in this CTA");
    }
    // Zero times anything else is zero.
    let mut zero = 0.0;
    for strip in strips {
        zero = fma_f32(strip.softmax[0].sum + strip.softmax[1].sum, 0.0, zero);
        for i in 0..SUMS {
            zero = fma_f32(strip.values[i], 0.0, zero);
        }
    }
    thread::sync_threads_or(zero.is_nan().into()) != 0
}

/// The nearest TF32 to each of these f32, and what they lack. Tensor cores ignore the last 13 bits of that.
#[inline(always)]
fn split<const N: usize>(words: [u32; N]) -> [[u32; N]; 2] {
    let (mut high, mut low) = (words, words);
    for i in 0..N {
        high[i] = words[i].wrapping_add(0x1000) & !0x1fff;
        low[i] = (f32::from_bits(words[i]) - f32::from_bits(high[i])).to_bits();
    }
    [high, low]
}

/// Adds to a strip's `sums` the product of one square with the `right` operand of each 8 columns.
#[inline(always)]
pub fn accumulate(sums: &mut [f32], left: Words, right: impl Fn(usize) -> [u32; 2]) {
    let left = split(left);
    for term in 0..3 {
        let (of_left, of_right) = (usize::from(term == 0), usize::from(term == 1));
        for j in 0..sums.len() / 4 {
            let (at, right) = (4 * j, split(right(j))[of_right]);
            [sums[at], sums[at + 1], sums[at + 2], sums[at + 3]] =
                mma::multiply_tf32(left[of_left], right, [sums[at], sums[at + 1], sums[at + 2], sums[at + 3]]);
        }
    }
}

#[inline(always)]
pub fn add(totals: &mut [f32], sums: &[f32]) {
    for i in 0..sums.len() {
        totals[i] += sums[i];
    }
}
