//! One lane's share of a record, and its decoding.
//!
//! A *step* is 16 k, of which a lane has four pairs: its first and second channel at the low k, then both at the high
//! k. The two codes of a pair lie 16 bits apart, so one mask leaves them as two 16-bit floats. Read so, a number below
//! 256 is subnormal, and proportional to itself. One multiply-add therefore brings both into range and takes off the
//! zero point, exactly: nine instructions for eight 4-bit weights. The values come out too small by the `shrinkage`.
//!
//! | Bits | Pairs 0 to 3 of a step start at |
//! |---|---|
//! | 4 | bits 0, 4, 8 and 12 of its word |
//! | 8 | bits 0 and 8 of its two words |
//! | 6 | the same, but of every four such words the last is spread over the top bits of the others' bytes |

use crate::abi::weights::{FORMATS, Format, Packing, Scaling, code_word_offset, fraction_bits};
use crate::number::Half;
use crate::ptx::bits::{permute, select};
use crate::ptx::float::{fma_f32, from_f16, opaque};
use crate::ptx::half2::fma_pairs;
use crate::ptx::memory::{Words, load_shared, shared};
use core::marker::PhantomData;

/// The addend that changes no product.
pub const MINUS_ZEROS: u32 = 0x8000_8000;

/// The same 16 bits in both halves of a word.
const fn twice(half: u32) -> u32 {
    half * 0x1_0001
}

/// The exponent's bias in `T`.
const fn bias<T: Half>() -> u32 {
    (1 << (14 - fraction_bits(T::DTYPE))) - 1
}

/// Two `T`s that are the largest power of two, halved so many times.
const fn largest_power<T: Half>(halvings: u32) -> u32 {
    twice((2 * bias::<T>() - halvings) << fraction_bits(T::DTYPE))
}

/// What a pair of ones would decode to.
pub const fn ones<T: Half>() -> u32 {
    largest_power::<T>(bias::<T>() + fraction_bits(T::DTYPE) - 1)
}

/// The word that is spread over the top two bits of each byte of three others.
#[inline(always)]
pub fn fourth_word([a, b, c]: [u32; 3]) -> u32 {
    (a >> 6 & 0x0303_0303) | (b >> 4 & 0x0c0c_0c0c) | (c >> 2 & 0x3030_3030)
}

/// What [`raised`] adds to a signed byte, which is stored plus 128.
const RAISE: f32 = 32768.0 + 128.0;

/// A group's byte, set into the f32 of 32768.
#[inline(always)]
fn raised(bytes: u32, group: u32) -> f32 {
    f32::from_bits(permute(0x4700_0000, bytes, 0x3040 | (group % 4) << 4))
}

/// What turns a group's codes into weights: `(code − zero)·scale + offset`.
#[derive(Clone, Copy)]
pub struct Factors {
    pub scale: f32,
    /// Only its lowest byte counts.
    pub zero: u32,
    pub offset: f32,
}

impl Factors {
    /// From an entry of [`Scaling::Word`].
    #[inline(always)]
    pub fn of_word(word: u32, is_float: bool) -> Self {
        Self { scale: f32::from_bits(if is_float { word } else { word & !0xff }), zero: word, offset: 0.0 }
    }

    /// From the 16 bits of an entry of [`Scaling::Half`], for codes with this `middle`.
    #[inline(always)]
    pub fn of_half(half: u32, middle: u32) -> Self {
        let scale = if middle == 0 { f32::from_bits(half << 16) } else { from_f16(half as u16) };
        Self { scale, zero: middle, offset: 0.0 }
    }

    /// From a channel's `word` and `bytes` of [`Scaling::TwoLevel`].
    #[inline(always)]
    pub fn of_two_levels(word: u32, bytes: [u32; 2], group: u32, bits: u32) -> Self {
        // The factor is short, so both products are exact.
        let times = |factor: f32, bytes: u32| fma_f32(raised(bytes, group), factor, factor * -RAISE);
        if bits == 4 {
            let (scale, offset) = (from_f16(word as u16), from_f16((word >> 16) as u16));
            Self { scale: times(scale, bytes[0]), zero: 0, offset: times(offset, bytes[1]) }
        } else {
            let bytes = select(group < 4, bytes[0], bytes[1]);
            Self { scale: times(f32::from_bits(word), bytes), zero: 1 << (bits - 1), offset: 0.0 }
        }
    }

    /// From an entry of [`Scaling::Pair`].
    #[inline(always)]
    pub fn of_pair(scale: u32, second: u32, offset_mask: u32) -> Self {
        Self { scale: f32::from_bits(scale), zero: second & !offset_mask, offset: f32::from_bits(second & offset_mask) }
    }

    /// The addend that takes the zero point off a pair.
    #[inline(always)]
    pub fn minus_zero<T: Half>(&self) -> u32 {
        fma_pairs::<T>(permute(self.zero, 0, 0x4040), const { largest_power::<T>(0) | MINUS_ZEROS }, MINUS_ZEROS)
    }
}

/// A lane's codes of one [piece](Format::piece) of a record of format `F`, to be decoded to `T`.
pub struct Piece<T, const F: usize> {
    /// Its record, and its place there.
    record: u32,
    index: u32,
    lane: u32,
    /// Those that have been read.
    codes: [Words; 2],
    /// Those of its scales that are read at once: two words, and with two levels also the bytes.
    words: [u32; 2],
    bytes: Words,
    decodes_to: PhantomData<T>,
}

impl<T: Half, const F: usize> Piece<T, F> {
    const FORMAT: Format = FORMATS[F];

    /// Starts to read it from shared memory.
    ///
    /// # Safety
    /// A record that has such a piece has landed at `record`, and stays there for as long as this is used.
    #[inline(always)]
    pub unsafe fn load(record: u32, index: u32, lane: u32) -> Self {
        let (scales, pair) = (record + const { Self::FORMAT.code_bytes() }, lane / 4);
        // SAFETY: all of this is inside the record, and aligned.
        let (words, bytes) = unsafe {
            match const { Self::FORMAT.scaling } {
                Scaling::Half => (two_words(scales + pair * 16 + index * 8), [0; 4]),
                // Opaque, or their upper halves would be shifted out of one 64-bit number.
                Scaling::TwoLevel => (two_words(scales + pair * 8).map(opaque), load_shared(scales + 64 + pair * 16)),
                Scaling::Word | Scaling::Pair => ([0; 2], [0; 4]),
            }
        };
        Self { record, index, lane, codes: [[0; 4]; 2], words, bytes, decodes_to: PhantomData }
    }

    /// Another piece of the same record, if its scales have two levels: those are the whole record's.
    ///
    /// # Safety
    /// The record has such a piece.
    #[inline(always)]
    pub unsafe fn sibling(&self, index: u32) -> Self {
        Self { index, ..*self }
    }

    /// The offsets of both channels in one of the record's groups, if they have two levels: a unit, and its multiple.
    #[inline(always)]
    pub fn offsets(&self, group: u32) -> [(f32, f32); 2] {
        let of = |i: usize| (from_f16((self.words[i] >> 16) as u16), raised(self.bytes[2 * i + 1], group) - RAISE);
        [of(0), of(1)]
    }

    /// The factors of both channels in one of its spans of k.
    #[inline(always)]
    pub fn factors(&self, span: u32, packing: &Packing) -> [Factors; 2] {
        let (code, in_record) = (const { Self::FORMAT.code }, self.index * const { Self::FORMAT.spans() } + span);
        let group = (in_record * const { Self::FORMAT.span }) >> packing.group_log;
        let (scales, entry) = (self.record + const { Self::FORMAT.code_bytes() }, group * 8 + self.lane / 4);
        let [a, b, c, d] = self.bytes;
        match const { Self::FORMAT.scaling } {
            Scaling::Word => {
                // SAFETY: the record is still there, and has this group.
                let [first, second] = unsafe { two_words(scales + entry * 8) };
                [Factors::of_word(first, code.float().is_some()), Factors::of_word(second, code.float().is_some())]
            }
            Scaling::Half => {
                let both = self.words[span as usize % 2];
                [Factors::of_half(both & 0xffff, code.middle()), Factors::of_half(both >> 16, code.middle())]
            }
            Scaling::TwoLevel => [
                Factors::of_two_levels(self.words[0], [a, b], in_record, code.bits()),
                Factors::of_two_levels(self.words[1], [c, d], in_record, code.bits()),
            ],
            Scaling::Pair => {
                // SAFETY: the record is still there, and has this group.
                let [a, b, c, d] = unsafe { load_shared(scales + entry * 16) };
                [Factors::of_pair(a, b, packing.offset_mask), Factors::of_pair(c, d, packing.offset_mask)]
            }
        }
    }

    /// Reads the codes that `step` is the first to need. Given more, ptxas would decode ahead until it has no
    /// registers.
    #[inline(always)]
    fn read_codes(&mut self, step: u32) {
        let (bits, vector) = (const { Self::FORMAT.code.bits() }, usize::from(step > 0));
        if step == 0
            || step == const { Self::FORMAT.piece() / 32 }
                && const { Self::FORMAT.piece() * Self::FORMAT.code.bits() > 256 }
        {
            let address = self.record + code_word_offset(bits, self.index, 4 * vector as u32, self.lane);
            // SAFETY: the record is still there, and has these words.
            self.codes[vector] = unsafe {
                if bits == 6 && step > 0 {
                    let [a, b] = two_words(address);
                    [a, b, 0, 0]
                } else {
                    load_shared(address)
                }
            };
        }
    }

    #[inline(always)]
    fn word(&self, index: u32) -> u32 {
        self.codes[index as usize / 4 % 2][index as usize % 4]
    }

    /// The word that holds one of a step's pairs, and the bit at which that starts.
    #[inline(always)]
    fn locate(&self, step: u32, pair: u32) -> (u32, u32) {
        let (index, first) = (2 * step + pair / 2, step / 2 * 3);
        match const { Self::FORMAT.code.bits() } {
            4 => (self.word(step), 4 * pair),
            6 if index % 4 == 3 => {
                (fourth_word([self.word(first), self.word(first + 1), self.word(first + 2)]), pair % 2 * 8)
            }
            6 => (self.word(first + index % 4), pair % 2 * 8),
            _ => (self.word(index), pair % 2 * 8),
        }
    }

    /// The next step's codes less their zero points, exactly, as the tensor cores' first operand.
    #[inline(always)]
    pub fn decode(&mut self, step: u32, minus_zeros: [u32; 2]) -> Words {
        let (bits, mut pairs) = (const { Self::FORMAT.code.bits() }, [0; 4]);
        self.read_codes(step);
        for pair in 0..4 {
            let (word, at) = self.locate(step, pair as u32);
            pairs[pair] = if let Some((code_bias, code_fraction)) = const { Self::FORMAT.code.float() } {
                // A small float's fields, moved to where `T` has them, make the same number but for the bias.
                let (fraction, sign) = (const { fraction_bits(T::DTYPE) }, word << (16 - at - bits) & MINUS_ZEROS);
                let to = fraction - code_fraction;
                let moved = if to > at { word << (to - at) } else { word >> (at - to) };
                let magnitude = moved & twice(((1 << (bits - 1)) - 1) << to);
                fma_pairs::<T>(sign | magnitude, largest_power::<T>(code_bias + fraction - 1), MINUS_ZEROS)
            } else {
                let masked = match (bits, at) {
                    (8, 8) => permute(word, 0, 0x4341),
                    _ => word >> (at / 8 * 8) & twice(((1 << bits) - 1) << (at % 8)),
                };
                fma_pairs::<T>(masked, largest_power::<T>(at % 8), minus_zeros[pair % 2])
            };
        }
        pairs
    }
}

/// # Safety
/// These 8 bytes of shared memory are aligned, and their writes are ordered before this.
#[inline(always)]
unsafe fn two_words(address: u32) -> [u32; 2] {
    // SAFETY: the bytes are aligned, and have been written.
    let both = unsafe { shared::<u64>(address).read() };
    [both as u32, (both >> 32) as u32]
}
