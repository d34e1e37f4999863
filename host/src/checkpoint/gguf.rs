//! GGUF's kinds of block, under the names of ggml's `ggml-common.h`.

use super::bits::{Array, Bits, Rows};
use crate::{Code, Element, Error, Result, Stream, View, WeightParts, Weights, f16};

/// Where the `i`th value of some part of a block lies.
type Place = fn(usize) -> Bits;

struct Kind {
    name: &'static str,
    weights: usize,
    bytes: usize,
    code: Code,
    codes: Place,
    /// The byte at which the block's f16 scale starts.
    scale: usize,
    shift: Shift,
    /// How many weights share a small integer that multiplies the scale, and where those lie.
    sub_scales: Option<(usize, Place)>,
}

/// What moves a block's unsigned codes to either side of zero. An offset is the f16 after the scale.
enum Shift {
    /// Half of the codes' range is taken off.
    Middle,
    Zero(u8),
    Offset,
    /// The offset is subtracted, times a small integer for each sub-scale.
    SubOffsets(Place),
}

/// Rows of the table below, for blocks of 32 weights and of 256.
const fn small(name: &'static str, bytes: usize, code: Code, shift: Shift, codes: Place) -> Kind {
    Kind { name, weights: 32, bytes, code, codes, scale: 0, shift, sub_scales: None }
}

const fn with_minima(name: &'static str, bytes: usize, code: Code, codes: Place) -> Kind {
    let kind = small(name, bytes, code, Shift::SubOffsets(|j| six_bits(j, 1)), codes);
    Kind { weights: 256, sub_scales: Some((32, |j| six_bits(j, 0))), ..kind }
}

static KINDS: [Kind; 8] = [
    small("Q4_0", 18, Code::Int4, Shift::Middle, |i| nibble(2, 16, i)),
    small("Q4_1", 20, Code::Int4, Shift::Offset, |i| nibble(4, 16, i)),
    small("Q5_0", 22, Code::Int6, Shift::Zero(16), |i| nibble(6, 16, i).below(Bits::at(2, i, 1))),
    small("Q5_1", 24, Code::Int6, Shift::Offset, |i| nibble(8, 16, i).below(Bits::at(4, i, 1))),
    small("Q8_0", 34, Code::Int8, Shift::Middle, |i| Bits::byte(2 + i).flip(0x80)),
    with_minima("Q4_K", 144, Code::Int4, |i| nibble(16, 32, i)),
    with_minima("Q5_K", 176, Code::Int6, |i| nibble(48, 32, i).below(Bits::at(16 + i % 32, i / 32, 1))),
    Kind {
        name: "Q6_K",
        weights: 256,
        bytes: 210,
        code: Code::Int6,
        codes: |i| nibble(0, 64, i).below(Bits::at(128 + i / 128 * 32 + i % 32, i / 32 % 4 * 2, 2)),
        scale: 208,
        shift: Shift::Middle,
        sub_scales: Some((16, |j| Bits::byte(192 + j))),
    },
];

/// From `start` on, each `run` bytes hold that many codes in their low nibbles, and the next in their high ones.
fn nibble(start: usize, run: usize, i: usize) -> Bits {
    Bits::at(start + i / (2 * run) * run + i % run, i / run % 2 * 4, 4)
}

/// The `j`th of eight sub-scales (set 0) or sub-offsets (set 1). The first four of a set have a byte each, whose two
/// spare bits top up a nibble for each of the others.
fn six_bits(j: usize, set: usize) -> Bits {
    let byte = 4 + 4 * set + j % 4;
    if j < 4 { Bits::at(byte, 0, 6) } else { Bits::at(8 + j, 4 * set, 4).below(Bits::at(byte, 6, 2)) }
}

impl Weights {
    /// From a tensor of a GGUF file. `data` is `[n, bytes of a row]`, and may have a first axis of experts. `kind` is
    /// `Q4_0`, `Q4_1`, `Q5_0`, `Q5_1`, `Q8_0`, `Q4_K`, `Q5_K` or `Q6_K`.
    ///
    /// ```
    /// use ferrogemm::Weights;
    ///
    /// # fn load(stream: &ferrogemm::Stream, bytes: &[u8], n: usize) -> ferrogemm::Result<Weights> {
    /// let data = stream.upload(bytes)?;
    /// Weights::from_gguf(stream, data.view([n, bytes.len() / n])?, "Q4_K")
    /// # }
    /// ```
    pub fn from_gguf(stream: &Stream, data: View<u8>, kind: &str) -> Result<Self> {
        let Some(kind) = KINDS.iter().find(|known| known.name == kind) else {
            let names = KINDS.each_ref().map(|known| known.name).join(", ");
            return Err(Error::invalid("kind", format!("is {kind:?}; it must be one of {names}")));
        };
        let (rows, bytes) = (Rows::new("data", &data, 1)?, data.sizes()[data.sizes().len() - 1]);
        if !bytes.is_multiple_of(kind.bytes) {
            let rule = format!("{} needs whole blocks of {}", kind.name, kind.bytes);
            return Err(Error::invalid("data", format!("has rows of {bytes} bytes; {rule}")));
        }
        let blocks = Blocks { stream, rows, count: bytes / kind.bytes, bytes: kind.bytes };
        let half = |at: usize, sign: u8| blocks.part::<f16>(1, |i| Bits::byte(at + i).flip([0, sign][i]));

        let (codes, scales) = (blocks.part(kind.weights, kind.codes)?, half(kind.scale, 0)?);
        let mut parts = WeightParts::new(kind.code, codes.view()?, scales.view()?, kind.weights);
        let (zeros, offsets, sub_scales, sub_offsets);
        if let Some((sub_group, place)) = kind.sub_scales {
            sub_scales = blocks.part(kind.weights / sub_group, place)?;
            parts = parts.sub_scales(sub_scales.view()?, sub_group);
        }
        parts = match kind.shift {
            Shift::Middle => parts,
            Shift::Zero(zero) => {
                zeros = stream.upload(&[zero])?;
                parts.zeros(zeros.view([1])?.broadcast(scales.view()?.sizes())?)
            }
            Shift::Offset => {
                offsets = half(kind.scale + 2, 0)?;
                parts.offsets(offsets.view()?)
            }
            Shift::SubOffsets(place) => {
                (offsets, sub_offsets) = (half(kind.scale + 2, 0x80)?, blocks.part(8, place)?);
                parts.offsets(offsets.view()?).sub_offsets(sub_offsets.view()?)
            }
        };
        Self::new(stream, &parts)
    }
}

/// Rows of `count` blocks, each of so many `bytes`.
struct Blocks<'a> {
    stream: &'a Stream,
    rows: Rows<'a>,
    count: usize,
    bytes: usize,
}

impl Blocks<'_> {
    /// Takes `len` values from each block. `place` is asked for each byte of those.
    fn part<T: Element>(&self, len: usize, place: impl Fn(usize) -> Bits) -> Result<Array<T>> {
        let each = len * size_of::<T>();
        self.rows.unpack(self.stream, self.count * len, |byte| place(byte % each).after(byte / each * self.bytes))
    }
}
