//! The Open Compute Project's MXFP4, as gpt-oss stores it.

use super::bits::{Array, Bits, Rows};
use super::expect_sizes;
use crate::{Code, Error, Result, Stream, View, WeightParts, Weights, bf16};

const BLOCK: usize = 32;

impl Weights {
    /// From MXFP4. `blocks` is `[n, k/32, 16]`, with even inputs in the low nibbles. `scales` is `[n, k/32]`, and its
    /// byte e stands for 2^(e − 127). Both may have a first axis of experts.
    pub fn from_mxfp4(stream: &Stream, blocks: View<u8>, scales: View<u8>) -> Result<Self> {
        let rows = Rows::new("blocks", &blocks, 2)?;
        let (all_but_last, count) =
            (&blocks.sizes()[..blocks.sizes().len() - 1], blocks.sizes()[blocks.sizes().len() - 2]);
        expect_sizes("blocks", blocks.sizes(), &[all_but_last, &[BLOCK / 2]].concat(), "blocks of 32 nibbles")?;
        expect_sizes("scales", scales.sizes(), all_but_last, "`blocks`")?;
        let scales = Array::mapping(stream, scales, power_of_two)?;
        let codes = rows.unpack(stream, count * BLOCK, |input| Bits::at(0, 4 * input, 4))?;
        Self::new(stream, &WeightParts::new(Code::Fp4, codes.view()?, scales.view()?, BLOCK))
    }
}

/// bf16 has the same exponent, so it holds every scale: the least as a subnormal number.
fn power_of_two(exponent: u8) -> Result<bf16> {
    match exponent {
        0 => Ok(bf16::from_bits(1 << 6)),
        255 => Err(Error::invalid("scales", "holds 255, which stands for NaN")),
        _ => Ok(bf16::from_bits(u16::from(exponent) << 7)),
    }
}
