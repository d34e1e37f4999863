//! Random quantised weights of each kind, with their values as the host works them out.

use crate::ops::array::noise;
use anyhow::Result;
use ferrogemm::{Code, F8E4M3, Float, Layout, Stream, WeightParts, Weights, bf16, f16};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scales {
    F16,
    Bf16,
    F32,
}

/// What a group has besides its scale.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Extra {
    Nothing,
    Zeros,
    Offsets,
}

#[derive(Clone, Copy, Debug)]
pub struct Kind {
    /// It starts with the family of its kernels.
    pub name: &'static str,
    pub code: Code,
    pub scales: Scales,
    pub group: usize,
    pub extra: Extra,
    pub sub_group: Option<usize>,
    /// The bits that a weight should take in memory.
    pub bits: f64,
}

const fn kind(name: &'static str, code: Code, scales: Scales, group: usize, extra: Extra, bits: f64) -> Kind {
    Kind { name, code, scales, group, extra, sub_group: None, bits }
}

pub const PLAIN: Kind = kind("int4_128", Code::Int4, Scales::F16, 128, Extra::Zeros, 4.25);
pub const Q4_K: Kind =
    Kind { sub_group: Some(32), ..kind("gguf_q4_k", Code::Int4, Scales::F16, 256, Extra::Offsets, 4.75) };

/// Between them they take every format.
pub const KINDS: [Kind; 17] = {
    use {Code::*, Extra::*, Scales::*};
    [
        PLAIN,
        kind("int4_row", Int4, Bf16, usize::MAX, Nothing, 4.25),
        kind("int4_64", Int4, Bf16, 64, Zeros, 4.5),
        kind("gguf_q4_0", Int4, F16, 32, Nothing, 4.5),
        Q4_K,
        Kind { sub_group: Some(16), ..kind("gguf_q6_k", Int6, F16, 256, Nothing, 6.75) },
        kind("gguf_q8_0", Int8, F16, 32, Nothing, 8.5),
        kind("other_int8_96", Int8, F16, 96, Zeros, 9.0),
        kind("other_int6", Int6, Bf16, 128, Nothing, 8.25),
        kind("other_mxfp4", Fp4, Bf16, 32, Nothing, 4.5),
        kind("other_fp8", Fp8, F32, 128, Nothing, 8.25),
        kind("other_int4_offsets", Int4, Bf16, 64, Offsets, 5.0),
        kind("other_int4_f32", Int4, F32, 128, Zeros, 4.5),
        kind("other_int8_16", Int8, F32, 16, Offsets, 12.0),
        kind("other_fp4_16", Fp4, F32, 16, Nothing, 8.0),
        kind("other_fp8_offsets", Fp8, F16, 32, Offsets, 10.0),
        Kind { sub_group: Some(32), ..kind("other_sub_zeros", Int4, F16, 64, Zeros, 6.0) },
    ]
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Data {
    /// Every weight, and every step towards it, is exact in bf16.
    Exact,
    /// Scales with all their digits, of about this size.
    Rough(f32),
}

pub struct Layer {
    pub weights: Weights,
    /// Row-major, in the order of the inputs.
    pub values: Vec<f32>,
    /// For each, the magnitude of what is scaled and of what is added: what its rounding is relative to.
    pub magnitudes: Vec<f32>,
}

/// The number that a code stands for.
pub fn value_of(code: Code, bits: u8) -> f32 {
    match code {
        Code::Fp4 => {
            [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0][usize::from(bits % 8)] * if bits < 8 { 1.0 } else { -1.0 }
        }
        Code::Fp8 => F8E4M3::from_bits(bits).to_f32(),
        _ => bits.into(),
    }
}

/// A permutation of `0..k`.
pub fn shuffled(k: usize) -> Vec<u32> {
    let mut order: Vec<u32> = (0..k as u32).collect();
    order.sort_by_key(|&input| noise(input as usize));
    order
}

impl Kind {
    pub fn draw(
        &self,
        stream: &Stream,
        sizes: &[usize],
        data: Data,
        order: Option<&[u32]>,
        seed: usize,
    ) -> Result<Layer> {
        match self.scales {
            Scales::F16 => self.draw_with::<f16>(stream, sizes, data, order, seed),
            Scales::Bf16 => self.draw_with::<bf16>(stream, sizes, data, order, seed),
            Scales::F32 => self.draw_with::<f32>(stream, sizes, data, order, seed),
        }
    }

    fn draw_with<S: Float>(
        &self,
        stream: &Stream,
        sizes: &[usize],
        data: Data,
        order: Option<&[u32]>,
        seed: usize,
    ) -> Result<Layer> {
        let (&k, outer) = sizes.split_last().expect("weights have sizes");
        let (rows, sub_group) = (outer.iter().product::<usize>(), self.sub_group.unwrap_or(self.group));
        let [groups, sub_groups] = [self.group, sub_group].map(|group| k.div_ceil(group));
        let draws = |array: usize, cols: usize| (0..rows * cols).map(move |i| noise((i << 8) + 8 * seed + array) >> 8);
        let (is_exact, levels) = (data == Data::Exact, 1u64 << self.code.bits());
        let is_float = matches!(self.code, Code::Fp4 | Code::Fp8);

        let code = |bits: u64| match (self.code, (bits % levels) as u8) {
            // Magnitudes from 1 to 15, so that sums stay exact.
            (Code::Fp8, code) if is_exact => (code & 0x9f) + 0x38,
            (Code::Fp8, code) if code % 128 == 127 => code - 1,
            (_, code) => code,
        };
        let number = |bits: u64| match data {
            Data::Exact => [1.0, -0.5, 2.0, 0.5][bits as usize % 4],
            Data::Rough(size) => {
                f64::from(size)
                    * ((bits % 100_003) as f64 / 1e5 + 0.25)
                    * if bits.is_multiple_of(5) { -1.0 } else { 1.0 }
            }
        };
        let codes: Vec<u8> = draws(0, k).map(code).collect();
        let scales: Vec<S> = draws(1, groups).map(|bits| S::round_from(number(bits))).collect();
        let zeros: Vec<u8> = draws(2, groups).map(|bits| (bits % levels) as u8).collect();
        let offset = |(bits, scale): (u64, &S)| match is_exact {
            true => S::round_from(scale.as_f64() * -((bits % 3) as f64)),
            false => S::round_from(number(bits) * -8.0),
        };
        let offsets: Vec<S> = draws(3, groups).zip(&scales).map(offset).collect();
        let small = |bits: u64| if is_exact { [1, -1, 2, 0][bits as usize % 4] } else { bits as i8 };
        let [sub_scales, sub_offsets]: [Vec<i8>; 2] = [4, 5].map(|array| draws(array, sub_groups).map(small).collect());

        let (mut values, mut magnitudes) = (vec![0.0; rows * k], vec![0.0; rows * k]);
        for (index, &bits) in codes.iter().enumerate() {
            let (row, col) = (index / k, index % k);
            let (group, sub) = (row * groups + col / self.group, row * sub_groups + col / sub_group);
            let factor =
                |of: &[S], subs: &[i8]| of[group].as_f64() as f32 * self.sub_group.map_or(1.0, |_| subs[sub].into());
            let middle = if is_float { 0.0 } else { (levels / 2) as f32 };
            let (zero, offset) = match self.extra {
                Extra::Nothing => (middle, 0.0),
                Extra::Zeros => (zeros[group].into(), 0.0),
                Extra::Offsets => (0.0, factor(&offsets, &sub_offsets)),
            };
            let (value, scale) = (value_of(self.code, bits) - zero, factor(&scales, &sub_scales));
            let place = row * k + order.map_or(col, |order| order[col] as usize);
            values[place] = value.mul_add(scale, offset);
            let centre = if self.extra == Extra::Offsets { middle } else { 0.0 };
            magnitudes[place] = ((value - centre) * scale).abs() + centre.mul_add(scale, offset).abs();
        }

        let layout = |cols: usize| Layout::packed([outer, &[cols]].concat());
        let (codes, zeros) = (stream.upload(&codes)?, stream.upload(&zeros)?);
        let (scales, offsets) = (stream.upload(&scales)?, stream.upload(&offsets)?);
        let (sub_scales, sub_offsets) = (stream.upload(&sub_scales)?, stream.upload(&sub_offsets)?);
        let mut parts = WeightParts::new(self.code, codes.view(layout(k))?, scales.view(layout(groups))?, self.group);
        parts = match self.extra {
            Extra::Nothing => parts,
            Extra::Zeros => parts.zeros(zeros.view(layout(groups))?),
            Extra::Offsets => parts.offsets(offsets.view(layout(groups))?),
        };
        if self.sub_group.is_some() {
            parts = parts.sub_scales(sub_scales.view(layout(sub_groups))?, sub_group);
            if self.extra == Extra::Offsets {
                parts = parts.sub_offsets(sub_offsets.view(layout(sub_groups))?);
            }
        }
        let weights = Weights::new(stream, &order.map_or(parts, |order| parts.order(order)))?;
        Ok(Layer { weights, values, magnitudes })
    }
}
