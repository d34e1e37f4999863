//! The 16×8 tile product that `mma`, `wmma` and `wgmma` come down to, bit for bit.
//!
//! A tensor core adds a block of exact products to the sum in one step. It lines all of them up with the largest
//! exponent, cuts off what lies more than a fixed number of bits below, adds, and truncates the result. The widths
//! are those that Khattak and Mikaitis measured ("Accurate Models of NVIDIA Tensor Cores").

use crate::float::{canonical, e4m3_to_f32, f16_to_f32};
use crate::lanes::Row;
use crate::machine::{Value, both_halves, either_half};
use std::ops::Range;

/// The exponent of a zero, which is too low to count even when it is added to the highest.
const NO_EXPONENT: i32 = -1000;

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

/// The type of an operand.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Element {
    F16,
    Bf16,
    Tf32,
    E4m3,
    E5m2,
    S8,
    U8,
}

impl Element {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "f16" => Self::F16,
            "bf16" => Self::Bf16,
            "tf32" => Self::Tf32,
            "e4m3" => Self::E4m3,
            "e5m2" => Self::E5m2,
            "s8" => Self::S8,
            "u8" => Self::U8,
            _ => return None,
        })
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Self::S8 | Self::U8)
    }

    pub fn is_fp8(self) -> bool {
        matches!(self, Self::E4m3 | Self::E5m2)
    }

    pub fn per_word(self) -> usize {
        match self {
            Self::Tf32 => 1,
            Self::F16 | Self::Bf16 => 2,
            _ => 4,
        }
    }

    /// The exponent of its subnormals.
    fn least_exponent(self) -> i32 {
        match self {
            Self::E4m3 => -6,
            Self::F16 | Self::E5m2 => -14,
            _ => -126,
        }
    }

    /// The `index`th element of each word.
    #[inline(always)]
    fn unpack(self, words: &Grid<u32>, index: usize) -> Grid<f32> {
        match self {
            Self::F16 => grid(|at| f16_to_f32(words[at] >> (16 * index))),
            Self::Bf16 => grid(|at| f32::from_bits(words[at] >> (16 * index) << 16)),
            Self::Tf32 => grid(|at| f32::from_bits(words[at] & !0x1fff)),
            Self::E4m3 => grid(|at| e4m3_to_f32(words[at] >> (8 * index))),
            Self::E5m2 => grid(|at| f16_to_f32(words[at] >> (8 * index) << 8)),
            Self::S8 => grid(|at| ((words[at] << (24 - 8 * index)) as i32 >> 24) as f32),
            Self::U8 => grid(|at| (words[at] >> (8 * index) & 0xff) as i32 as f32),
        }
    }
}

/// Eight rows of A or eight columns of B, with up to 32 bytes of k each.
#[derive(Clone, Copy, Default)]
pub(super) struct Strip {
    /// Indexed by the word along k, then by row or column.
    words: [[u32; 8]; 8],
    /// The rows or columns that have an undefined element.
    pub undefined: u8,
}

impl Strip {
    /// Takes in the `part`th 16 bytes of k, laid out as `ldmatrix` leaves them.
    #[inline(always)]
    pub fn set_part(&mut self, part: usize, matrix: &Value) {
        for word in 0..4 {
            self.words[part % 2 * 4 + word] = std::array::from_fn(|line| matrix.row[4 * line + word]);
        }
        if matrix.undefined != 0 {
            let lanes = either_half(matrix.undefined);
            self.undefined |= (0..8).fold(0, |lines, line| lines | u8::from(lanes >> (4 * line) & 15 != 0) << line);
        }
    }

    /// The same for 16-bit elements, from a matrix whose rows go along m or n.
    #[inline(always)]
    pub fn set_transposed_part(&mut self, part: usize, matrix: &Row) {
        let element = |k: usize, line: usize| matrix[4 * k + line / 2] >> (line % 2 * 16) & 0xffff;
        for word in 0..4 {
            self.words[part % 2 * 4 + word] =
                std::array::from_fn(|line| element(2 * word, line) | element(2 * word + 1, line) << 16);
        }
    }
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

/// Twice the significand, so below 4, and the exponent. Infinities and NaNs count as zero.
#[inline(always)]
fn take_apart(value: f32, least_exponent: i32) -> (f32, i32) {
    let value = if value.is_finite() { value } else { 0.0 };
    let exponent = ((value.to_bits() >> 23 & 0xff) as i32 - 127).max(least_exponent);
    (value * power_of_two(1 - exponent), if value == 0.0 { NO_EXPONENT } else { exponent })
}

/// Zero below the normal numbers.
#[inline(always)]
fn power_of_two(exponent: i32) -> f32 {
    f32::from_bits(((exponent + 127).max(0) as u32) << 23)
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

/// The products that are added in one step.
struct Block<'a> {
    factors: [&'a Factors; 2],
    elements: Range<usize>,
    words: Range<usize>,
}

impl Block<'_> {
    /// For each k, which grid holds it and where its eight lines start.
    #[inline(always)]
    fn terms(&self) -> impl Iterator<Item = (usize, usize)> {
        self.elements.clone().flat_map(|element| self.words.clone().map(move |word| (element % 4, word % 8 * 8)))
    }

    /// Sums in `f32`, of factors whose finite magnitudes are first held to `limit`.
    #[inline(always)]
    fn plain_sums(&self, limit: f32) -> Grid<f32> {
        let ([a, b], mut sums) = (self.factors, [0.0; 64]);
        let tame = |value: f32| if value.is_finite() { value.clamp(-limit, limit) } else { value };
        for (element, start) in self.terms() {
            let (a, b) = (by_rows(&a.values[element], start), by_columns(&b.values[element], start));
            for at in 0..64 {
                sums[at] = tame(a[at]).mul_add(tame(b[at]), sums[at]);
            }
        }
        sums
    }

    #[inline(always)]
    fn add_to(&self, before: &Grid<f32>, bits: i32) -> Grid<f32> {
        let [a, b] = self.factors;
        // Nothing below 2⁻¹⁵⁸ ever takes part.
        let mut top = grid(|at| take_apart(before[at], -126).1.max(bits - 158));
        for (element, start) in self.terms() {
            let (a, b) = (by_rows(&a.exponents[element], start), by_columns(&b.exponents[element], start));
            for at in 0..64 {
                top[at] = top[at].max(a[at] + b[at]);
            }
        }
        // A term in whole units of the last bit that takes part.
        let units = |significand: f32, exponent: i32, at: usize| {
            // SAFETY: the term is finite and, as `top` is the largest exponent, below 4 · 2^bits, which is 2²⁷ at most.
            unsafe { (significand * power_of_two(exponent + bits - top[at])).to_int_unchecked::<i32>() }
        };
        let mut products = [0; 64];
        for (element, start) in self.terms() {
            let left = (by_rows(&a.significands[element], start), by_rows(&a.exponents[element], start));
            let right = (by_columns(&b.significands[element], start), by_columns(&b.exponents[element], start));
            for (at, sum) in products.iter_mut().enumerate() {
                *sum += units(left.0[at] * right.0[at], left.1[at] + right.1[at] - 2, at);
            }
        }
        let mut sums = [0.0; 64];
        for (at, sum) in sums.iter_mut().enumerate() {
            let (significand, exponent) = take_apart(before[at], -126);
            let total = f64::from(products[at]) + f64::from(units(significand, exponent - 1, at));
            let rounded = truncate(total * f64::from_bits(((top[at] - bits + 1023) as u64) << 52), bits.min(23));
            *sum = if before[at].is_finite() { rounded } else { before[at] };
        }
        if a.all_finite && b.all_finite {
            return sums;
        }
        let plain = self.plain_sums(1.0);
        grid(|at| match (plain[at].is_finite(), before[at].is_finite()) {
            (true, _) => sums[at],
            (false, true) => plain[at],
            (false, false) => plain[at] + before[at],
        })
    }
}

/// Eight values, each repeated along its row.
#[inline(always)]
fn by_rows<T: Copy>(values: &Grid<T>, start: usize) -> Grid<T> {
    let mut rows = *values;
    rows.as_chunks_mut::<8>().0.iter_mut().zip(&values[start..][..8]).for_each(|(row, &value)| *row = [value; 8]);
    rows
}

/// Eight values, each repeated down its column.
#[inline(always)]
fn by_columns<T: Copy>(values: &Grid<T>, start: usize) -> Grid<T> {
    let mut rows = *values;
    rows.as_chunks_mut::<8>().0.fill(values.as_chunks().0[start / 8]);
    rows
}

/// Rounds towards zero, to an `f32` with this many bits of fraction.
#[inline(always)]
fn truncate(value: f64, fraction_bits: i32) -> f32 {
    const SMALLEST: f64 = f32::from_bits(1) as f64;
    let short = f64::from_bits(value.to_bits() & u64::MAX << (52 - fraction_bits));
    ((short * SMALLEST.recip()).trunc() * SMALLEST) as f32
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
