//! The 16×8 tile product that `mma`, `wmma` and `wgmma` come down to, bit for bit.
//!
//! A tensor core adds a block of exact products to the sum in one step. It lines all of them up with the largest
//! exponent, cuts off what lies more than a fixed number of bits below, adds, and truncates the result. The widths
//! are those that Khattak and Mikaitis measured ("Accurate Models of NVIDIA Tensor Cores").

mod block;
mod operands;

use crate::float::canonical;
use crate::lanes::Row;
use crate::machine::{Value, both_halves};
use block::{Block, take_apart};
pub(super) use operands::{Element, Strip};

/// Eight by eight values. Whole grids are worked on at once, which suits the CPU's vectors.
type Grid<T> = [T; 64];

#[inline(always)]
fn grid<T: Copy + Default>(value: impl Fn(usize) -> T) -> Grid<T> {
    let mut values = [T::default(); 64];
    for (index, slot) in values.iter_mut().enumerate() {
        *slot = value(index);
    }
    values
}

/// A strip taken apart. Each grid has one element of every word of the strip.
pub(super) struct Factors {
    values: [Grid<f32>; 4],
    significands: [Grid<f32>; 4],
    exponents: [Grid<i32>; 4],
    all_finite: bool,
    undefined: u8,
}

impl Default for Factors {
    fn default() -> Self {
        let zeros = [[0.0; 64]; 4];
        Self { values: zeros, significands: zeros, exponents: [[0; 64]; 4], all_finite: true, undefined: 0 }
    }
}

/// What an instruction multiplies.
#[derive(Clone, Copy)]
pub(super) struct Operation {
    /// The types of A and B.
    pub elements: [Element; 2],
    pub depth: usize,
    pub negates: bool,
    /// Whether an integer sum stops at its limits.
    pub saturates: bool,
    pub by_warpgroup: bool,
}

/// An [`Operation`] on the tensor cores of one architecture.
pub(super) struct TensorCore {
    operation: Operation,
    /// The products that are added in one step: which elements of a word, and how many words.
    block: [usize; 2],
    /// How many bits below the largest exponent take part.
    fraction_bits: i32,
    /// Hopper's `mma` has no fp8. It widens to `f16`, sums the low and then the high halves of the words from zero,
    /// and adds that to the accumulator on the CUDA cores.
    widens: bool,
}

impl TensorCore {
    pub fn new(operation: Operation, arch: u32) -> Self {
        let is_fp8 = operation.elements[0].is_fp8();
        let widens = is_fp8 && arch >= 90 && !operation.by_warpgroup;
        let per_word = operation.elements[0].per_word();
        let block = [if widens { 2 } else { per_word }, if arch < 90 { 4 } else { operation.depth / per_word }];
        let fraction_bits = if is_fp8 && !widens { 13 } else { 24 + i32::from(arch >= 90) };
        Self { operation, block, fraction_bits, widens }
    }

    /// Takes apart a strip of A (`side` 0) or of B (1).
    #[inline(always)]
    pub fn prepare(&self, side: usize, strip: &Strip, factors: &mut Factors) {
        let (element, sign) =
            (self.operation.elements[side], if self.operation.negates && side == 1 { -1.0 } else { 1.0 });
        let least_exponent = if self.widens { Element::F16 } else { element }.least_exponent();
        (factors.all_finite, factors.undefined) = (true, strip.undefined);
        let words = grid(|at| strip.words.as_flattened()[at]);
        for index in 0..element.per_word() {
            factors.values[index] = element.unpack(&words, index);
            let parts = factors.significands[index].iter_mut().zip(&mut factors.exponents[index]);
            let mut greatest = 0;
            for (value, (significand, exponent)) in factors.values[index].iter_mut().zip(parts) {
                *value *= sign;
                (*significand, *exponent) = take_apart(*value, least_exponent);
                greatest = greatest.max(value.abs().to_bits());
            }
            factors.all_finite &= greatest < f32::INFINITY.to_bits();
        }
    }

    /// Adds the product to a 16×8 tile. Register `2h + p` of lane `4r + q` holds row `8h + r`, column `2q + p`.
    #[inline(always)]
    pub fn multiply(&self, left: &[Factors; 2], right: &Factors, tile: &mut [Value; 4]) {
        for (left, pair) in left.iter().zip(tile.as_chunks_mut::<2>().0) {
            let mut before = [0; 64];
            for (lane, adjacent) in before.as_chunks_mut().0.iter_mut().enumerate() {
                *adjacent = [pair[0].row[lane], pair[1].row[lane]];
            }
            let sums = self.add([left, right], &before);
            for (parity, value) in pair.iter_mut().enumerate() {
                value.row = Row::from_fn(|lane| sums[2 * lane + parity]);
            }
            spoil(pair, left.undefined, right.undefined);
        }
    }

    #[inline(always)]
    fn add(&self, factors: [&Factors; 2], before: &Grid<u32>) -> Grid<u32> {
        let Operation { elements: [element, _], depth, saturates, .. } = self.operation;
        let (per_word, words) = (element.per_word(), depth / element.per_word());
        if element.is_integer() {
            // The products of one instruction total less than 2²⁴, so these sums are exact.
            let sums = Block { factors, elements: 0..per_word, words: 0..words }.plain_sums(f32::MAX);
            return grid(|at| {
                let (before, sum) = (before[at] as i32, sums[at] as i32);
                (if saturates { before.saturating_add(sum) } else { before.wrapping_add(sum) }) as u32
            });
        }
        let mut sums = grid(|at| if self.widens { 0.0 } else { f32::from_bits(before[at]) });
        for element in (0..per_word).step_by(self.block[0]) {
            for word in (0..words).step_by(self.block[1]) {
                let block =
                    Block { factors, elements: element..element + self.block[0], words: word..word + self.block[1] };
                sums = block.add_to(&sums, self.fraction_bits);
            }
        }
        grid(|at| canonical(if self.widens { f32::from_bits(before[at]) + sums[at] } else { sums[at] }).to_bits())
    }
}

/// Marks the sums of undefined `rows` and `columns`, in the two registers that hold eight rows of a tile.
#[inline(always)]
pub(super) fn spoil(pair: &mut [Value; 2], rows: u8, columns: u8) {
    if rows | columns == 0 {
        return;
    }
    let in_rows = (0..8).fold(0, |lanes, row| lanes | (u32::from(rows >> row & 1) * 15) << (4 * row));
    for (parity, value) in pair.iter_mut().enumerate() {
        let in_quad = (0..4).fold(0, |lanes, q| lanes | u32::from(columns >> (2 * q + parity) & 1) << q);
        value.undefined |= both_halves(in_rows | (in_quad * 0x1111_1111));
    }
}
