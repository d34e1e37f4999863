//! How quantised weights lie in memory.
//!
//! A matrix is cut into *strips* of 16 output channels, and a strip into *records* of 128 k, one after another. A
//! record holds its codes and then their scales, so a strip is one run of bytes.
//!
//! The codes are in the order in which a warp feeds them to the tensor cores. Lane l has channels 2·(l/4) and the next,
//! which stand for rows l/4 and l/4 + 8 of the instruction. Its words come in vectors of 16 bytes, and a vector of all
//! lanes is 512 adjacent bytes. `gemm/weights/record.rs` says which bits of a word are which.

/// The output channels of a strip.
pub const STRIP: u32 = 16;
/// The k of a record.
pub const BLOCK: u32 = 128;

/// Where one of a lane's words of codes lies in a record, counted from the start of a `half` of its k.
#[inline(always)]
pub const fn code_word_offset(bits: u32, half: u32, word: u32, lane: u32) -> u32 {
    match (bits, word / 4) {
        // Each half has a vector and a half.
        (6, 1) => 1024 + half * 256 + lane * 8 + word % 4 * 4,
        (_, vector) => (half * (bits / 4) + vector) * 512 + lane * 16 + word % 4 * 4,
    }
}

/// What one quantised weight is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(u32)]
pub enum Code {
    /// An integer from 0 to 15.
    Int4,
    /// An integer from 0 to 63.
    Int6,
    /// An integer from 0 to 255.
    Int8,
    /// e2m1: bit 3 is the sign, and the magnitudes are 0, 0.5, 1, 1.5, 2, 3, 4 and 6.
    Fp4,
    /// e4m3, whose largest value is 448.
    Fp8,
}

impl Code {
    /// Its size.
    pub const fn bits(self) -> u32 {
        match self {
            Self::Int4 | Self::Fp4 => 4,
            Self::Int6 => 6,
            Self::Int8 | Self::Fp8 => 8,
        }
    }

    /// The exponent's bias and the bits of the fraction, unless it is an integer.
    #[doc(hidden)]
    pub const fn float(self) -> Option<(u32, u32)> {
        match self {
            Self::Int4 | Self::Int6 | Self::Int8 => None,
            Self::Fp4 => Some((1, 1)),
            Self::Fp8 => Some((7, 3)),
        }
    }

    /// The middle of an integer's range, which is its zero point unless it is given another. A float's is 0.
    #[doc(hidden)]
    pub const fn middle(self) -> u32 {
        if self.float().is_some() { 0 } else { 1 << (self.bits() - 1) }
    }
}

/// How a record holds its scales. Entries of a lane's two channels are neighbours.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Scaling {
    /// `[group][channel]` of f32. With integer codes, the lowest byte is the zero point instead.
    Word,
    /// `[pair][group of 32][channel of the pair]` of f16, or with fp4 codes of bf16.
    Half,
    /// A word for each channel, and then 8 signed bytes for each, which are stored plus 128. With 4-bit codes the word
    /// is a scale and an offset in f16, and the bytes are 4 multiples of each. Otherwise it is an f32, with 8
    /// multiples.
    TwoLevel,
    /// `[group][channel]` of an f32 and a second word: the zero point, or else an f32 offset.
    Pair,
}

/// The formats that share kernels. Each has a main loop of its own there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Int4,
    Gguf,
    Other,
}

/// What a main loop is compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format {
    pub code: Code,
    pub scaling: Scaling,
    /// The loop looks up a new scale after so many k. A stored group may be longer.
    pub span: u32,
    pub family: Family,
}

/// Every format, the fastest first among those that can hold the same weights.
pub const FORMATS: [Format; 13] = {
    use {Code::*, Scaling::*};
    const fn format(code: Code, scaling: Scaling, span: u32, family: Family) -> Format {
        Format { code, scaling, span, family }
    }
    [
        format(Int4, Word, 128, Family::Int4),
        format(Int4, Half, 32, Family::Gguf),
        format(Int4, Word, 32, Family::Int4),
        format(Int4, TwoLevel, 32, Family::Gguf),
        format(Int6, TwoLevel, 16, Family::Gguf),
        format(Int8, Half, 32, Family::Gguf),
        format(Int8, Word, 32, Family::Other),
        format(Fp4, Half, 32, Family::Other),
        format(Fp8, Word, 32, Family::Other),
        format(Int4, Pair, 16, Family::Other),
        format(Int8, Pair, 16, Family::Other),
        format(Fp4, Pair, 16, Family::Other),
        format(Fp8, Pair, 16, Family::Other),
    ]
};

impl Format {
    /// The bytes of a record's codes.
    pub const fn code_bytes(&self) -> u32 {
        STRIP * BLOCK * self.code.bits() / 8
    }

    /// The size of a record whose stored groups are of `group` k.
    pub const fn record_bytes(&self, group: u32) -> u32 {
        let of_channel = match self.scaling {
            Scaling::Word => 4 * BLOCK / group,
            Scaling::Half => 8,
            Scaling::TwoLevel => 12,
            Scaling::Pair => 8 * BLOCK / group,
        };
        self.code_bytes() + STRIP * of_channel
    }

    /// The k that one turn of a main loop decodes. Many scales take many registers, so then it is half a record.
    pub const fn piece(&self) -> u32 {
        if self.span == BLOCK { BLOCK } else { BLOCK / 2 }
    }

    /// The spans of a piece.
    pub const fn spans(&self) -> u32 {
        self.piece() / self.span
    }

    /// Whether it has room for offsets.
    pub const fn takes_offsets(&self) -> bool {
        match self.scaling {
            Scaling::Word | Scaling::Half => false,
            Scaling::TwoLevel => self.code.bits() == 4,
            Scaling::Pair => true,
        }
    }
}

/// How some weights are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Packing {
    /// Its place among the [`FORMATS`], and two of that one's fields.
    pub format: u32,
    pub code: Code,
    pub scaling: Scaling,
    /// The logarithm of the k that share a stored scale, from 4 to 7.
    pub group_log: u32,
    /// All ones if the weights have offsets, and 0 if they have zero points.
    pub offset_mask: u32,
    pub record_bytes: u32,
    /// The records of a strip, and the strips of a matrix.
    pub blocks: u32,
    pub strips: u32,
}

impl Packing {
    /// Where a record starts. The strips of a stack of matrices are counted through.
    #[inline(always)]
    pub fn offset(&self, strip: u32, block: u32) -> u64 {
        u64::from(strip * self.blocks + block) * u64::from(self.record_bytes)
    }
}
