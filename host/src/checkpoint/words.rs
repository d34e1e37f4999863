//! The formats that pack integers into 32-bit words, from the low bits up: GPTQ, AWQ and compressed-tensors.

use super::bits::{Array, Bits, Rows};
use super::expect_sizes;
use crate::{Code, Error, Float, Result, Stream, View, WeightParts, Weights};

/// How a GPTQ checkpoint stores its zero points: `checkpoint_format` in its `quantization_config`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum GptqVersion {
    /// `gptq`, or none named. Zero points are stored one too low.
    #[default]
    V1,
    /// `gptq_v2`.
    V2,
}

impl Weights {
    /// From GPTQ, in 4 or 8 bits. `qweight` is `[k·bits/32, n]`, `qzeros` is `[groups, n·bits/32]` and `scales` is
    /// `[groups, n]`; all may have a first axis of experts. `g_idx` names each input's group. Without it, the groups
    /// are runs of equal length.
    pub fn from_gptq<S: Float>(
        stream: &Stream,
        qweight: View<i32>,
        qzeros: View<i32>,
        scales: View<S>,
        g_idx: Option<&[i32]>,
        version: GptqVersion,
    ) -> Result<Self> {
        Rows::new("qweight", &qweight, 1)?;
        Rows::new("qzeros", &qzeros, 1)?;
        let ([words, n], [groups, zero_words]) = (last_two(qweight.sizes()), last_two(qzeros.sizes()));
        let bits = bits_of("qzeros", zero_words, n)?;
        let wanted = |columns| [&qweight.sizes()[..qweight.sizes().len() - 2], &[groups, columns]].concat();
        expect_sizes("qzeros", qzeros.sizes(), &wanted(zero_words), "`qweight`")?;
        expect_sizes("scales", scales.sizes(), &wanted(n), "`qweight` and `qzeros`")?;
        let groups = Groups::new(words * 32 / bits, groups, g_idx, ["scales", "g_idx"])?;

        // GPTQModel takes the ones off a whole word, so a zero point of 0 has borrowed from its neighbour.
        let ones = match version {
            GptqVersion::V1 => u32::MAX / ((1 << bits) - 1),
            GptqVersion::V2 => 0,
        };
        let qzeros = Array::mapping(stream, qzeros, |word| Ok(word.wrapping_add_unsigned(ones)))?;
        let zeros = Rows::new("qzeros", &qzeros.view()?, 1)?.unpack(stream, n, in_order(bits))?;
        groups.import(stream, &Rows::new("qweight", &qweight.t(), 1)?, bits, scales.t(), Some(zeros.view()?.t()))
    }

    /// From AWQ in 4 bits, in the layout that its `quantization_config` calls `gemm`. `qweight` is `[k, n/8]`, `qzeros`
    /// is `[groups, n/8]` and `scales` is `[groups, n]`; all may have a first axis of experts.
    pub fn from_awq<S: Float>(stream: &Stream, qweight: View<i32>, qzeros: View<i32>, scales: View<S>) -> Result<Self> {
        let (codes, zeros) = (Rows::new("qweight", &qweight, 1)?, Rows::new("qzeros", &qzeros, 1)?);
        let ([k, words], [groups, _]) = (last_two(qweight.sizes()), last_two(qzeros.sizes()));
        let wanted = |columns| [&qweight.sizes()[..qweight.sizes().len() - 2], &[groups, columns]].concat();
        expect_sizes("qzeros", qzeros.sizes(), &wanted(words), "`qweight`")?;
        expect_sizes("scales", scales.sizes(), &wanted(8 * words), "`qweight` and `qzeros`")?;
        let group = Groups::new(k, groups, None, ["scales", ""])?.size;

        // A word's nibbles hold the outputs 0, 2, 4, 6, 1, 3, 5, 7.
        let place = |output: usize| Bits::at(output / 8 * 4, output % 8 / 2 * 4 + output % 2 * 16, 4);
        let (codes, zeros) = (codes.unpack(stream, 8 * words, place)?, zeros.unpack(stream, 8 * words, place)?);
        Self::new(stream, &WeightParts::new(Code::Int4, codes.view()?.t(), scales.t(), group).zeros(zeros.view()?.t()))
    }

    /// From compressed-tensors' format `pack-parts`, in 4 or 8 bits. `weight_shape` is `[n, k]`, `weight_packed` is
    /// `[n, ⌈k·bits/32⌉]`, `weight_scale` is `[n, groups]` and `weight_zero_point` is `[⌈n·bits/32⌉, groups]`; all
    /// may have a first axis of experts. `weight_g_idx` is as for [GPTQ](Self::from_gptq).
    pub fn from_compressed_tensors<S: Float>(
        stream: &Stream,
        weight_packed: View<i32>,
        weight_scale: View<S>,
        weight_shape: &[usize],
        weight_zero_point: Option<View<i32>>,
        weight_g_idx: Option<&[i32]>,
    ) -> Result<Self> {
        let rows = Rows::new("weight_packed", &weight_packed, 1)?;
        let ([n, words], k) = (last_two(weight_packed.sizes()), weight_shape.last().copied().unwrap_or(0));
        if weight_shape != rows.sizes_with(k) {
            let rule = format!("it needs the rows of `weight_packed`, {:?}", weight_packed.sizes());
            return Err(Error::invalid("weight_shape", format!("is {weight_shape:?}; {rule}")));
        }
        let bits = bits_of("weight_packed", words, k)?;
        // One scale may serve the whole tensor.
        let scales =
            if weight_scale.sizes() == [1] { weight_scale.broadcast(rows.sizes_with(1))? } else { weight_scale };
        let count = scales.sizes().last().copied().unwrap_or(1);
        expect_sizes("weight_scale", scales.sizes(), &rows.sizes_with(count), "`weight_packed`")?;
        let groups = Groups::new(k, count, weight_g_idx, ["weight_scale", "weight_g_idx"])?;

        let Some(zeros) = weight_zero_point else { return groups.import(stream, &rows, bits, scales, None) };
        let wanted = [&weight_shape[..weight_shape.len() - 2], &[(n * bits).div_ceil(32), count]].concat();
        expect_sizes("weight_zero_point", zeros.sizes(), &wanted, "`weight_scale`")?;
        let zeros = Rows::new("weight_zero_point", &zeros.t(), 1)?.unpack(stream, n, in_order(bits))?;
        groups.import(stream, &rows, bits, scales, Some(zeros.view()?.t()))
    }
}

/// Which inputs share a scale.
struct Groups {
    k: usize,
    size: usize,
    /// The inputs, sorted by group, unless they are so already.
    order: Option<Vec<u32>>,
}

impl Groups {
    /// `names` are those of the scales, which have `count` groups, and of the indices.
    fn new(k: usize, count: usize, indices: Option<&[i32]>, names: [&'static str; 2]) -> Result<Self> {
        let groups = match indices {
            Some(indices) => Self::listed(k, count, indices).map_err(|problem| Error::invalid(names[1], problem))?,
            None if k.is_multiple_of(count) => Self { k, size: k / count, order: None },
            None => {
                return Err(Error::invalid(names[0], format!("has {count} groups, which do not divide {k} inputs")));
            }
        };
        if count > 1 && !groups.size.is_multiple_of(16) {
            return Err(Error::invalid(names[0], format!("has groups of {}; they need a multiple of 16", groups.size)));
        }
        Ok(groups)
    }

    fn listed(k: usize, count: usize, indices: &[i32]) -> Result<Self, String> {
        if indices.len() != k {
            return Err(format!("has {} elements; it needs one for each of the {k} inputs", indices.len()));
        }
        if let Some(index) = indices.iter().find(|&&index| !usize::try_from(index).is_ok_and(|index| index < count)) {
            return Err(format!("holds {index}; each must name one of the scales' {count} groups, counted from 0"));
        }
        let mut order: Vec<_> = (0..k as u32).collect();
        order.sort_by_key(|&input| indices[input as usize]);
        let size = indices.iter().filter(|&&index| index == 0).count().max(1);
        let is_even = order.iter().enumerate().all(|(place, &input)| indices[input as usize] as usize == place / size);
        if !is_even || k.div_ceil(size) != count {
            return Err(format!("must give each of the {count} groups as many inputs; only the last may have fewer"));
        }
        Ok(Self { k, size, order: (!order.is_sorted()).then_some(order) })
    }

    /// Each of `rows` has one output's codes. `scales` and `zeros` are `[n, groups]`.
    fn import<S: Float>(
        &self,
        stream: &Stream,
        rows: &Rows,
        bits: usize,
        scales: View<S>,
        zeros: Option<View<u8>>,
    ) -> Result<Weights> {
        let input = |column: usize| self.order.as_ref().map_or(column, |order| order[column] as usize);
        let codes = rows.unpack(stream, self.k, |column| in_order(bits)(input(column)))?;
        let code = if bits == 4 { Code::Int4 } else { Code::Int8 };
        let mut parts = WeightParts::new(code, codes.view()?, scales, self.size);
        if let Some(zeros) = zeros {
            parts = parts.zeros(zeros);
        }
        if let Some(order) = &self.order {
            parts = parts.order(order);
        }
        Weights::new(stream, &parts)
    }
}

fn in_order(bits: usize) -> impl Fn(usize) -> Bits {
    move |index| Bits::at(0, index * bits, bits)
}

/// The width of the codes, from how many words the tensor `name` has for so many.
fn bits_of(name: &'static str, words: usize, codes: usize) -> Result<usize> {
    [4, 8].into_iter().find(|bits| codes.div_ceil(32 / bits) == words).ok_or_else(|| {
        let rule = format!("that needs {} in 4 bits, or {} in 8", codes.div_ceil(8), codes.div_ceil(4));
        Error::invalid(name, format!("has {words} words for {codes} codes; {rule}, and other widths are not supported"))
    })
}

fn last_two(sizes: &[usize]) -> [usize; 2] {
    [sizes[sizes.len() - 2], sizes[sizes.len() - 1]]
}
