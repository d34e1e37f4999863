//! The importers, on tensors that are packed here. Python's tests hold them to each format's own library.

use crate::harness::{Case, Outcome, cases};
use crate::ops::assert_refuses;
use ferrogemm::{GptqVersion, Gpu, Stream, Weights, f16};

const N: usize = 40;
const K: usize = 288;
const GROUP: usize = 32;
const GROUPS: usize = K / GROUP;

pub fn cases() -> Vec<Case> {
    cases![gptq_in_act_order, gguf_experts_in_a_strided_view]
}

fn code(output: usize, input: usize) -> u32 {
    (output * 7 + input * input / 5) as u32 % 16
}

fn scale(output: usize, group: usize) -> f16 {
    f16::from_f32((1 + (output + 3 * group) % 11) as f32 / 64.0)
}

fn table<T>(rows: usize, columns: usize, at: impl Fn(usize, usize) -> T) -> Vec<T> {
    (0..rows * columns).map(|index| at(index / columns, index % columns)).collect()
}

fn word(nibble: impl Fn(usize) -> u32) -> i32 {
    (0..8).map(|place| nibble(place) << (4 * place)).sum::<u32>() as i32
}

fn values(stream: &Stream, weights: &Weights) -> ferrogemm::Result<Vec<f32>> {
    let mut out = stream.zeros(weights.sizes().iter().product())?;
    weights.dequantize(stream, out.view_mut(weights.sizes())?)?;
    stream.download(&out)
}

fn gptq_in_act_order(gpu: &Gpu) -> Outcome {
    let (stream, zero) = (gpu.stream()?, |output: usize, group: usize| (output + 5 * group) as u32 % 16);
    let g_idx: Vec<_> = (0..K).map(|input| (input * 35 % K / GROUP) as i32).collect();
    let qweight = stream.upload(&table(K / 8, N, |row, output| word(|place| code(output, 8 * row + place))))?;
    let zeros = |group, column| word(|place| zero(8 * column + place, group)).wrapping_sub(0x1111_1111);
    let qzeros = stream.upload(&table(GROUPS, N / 8, zeros))?;
    let scales = stream.upload(&table(GROUPS, N, |group, output| scale(output, group)))?;
    let (qweight, qzeros, scales) =
        (qweight.view([K / 8, N])?, qzeros.view([GROUPS, N / 8])?, scales.view([GROUPS, N])?);
    let import = |scales, g_idx| Weights::from_gptq(&stream, qweight, qzeros, scales, Some(g_idx), GptqVersion::V1);

    let wanted = table(N, K, |output, input| {
        let group = g_idx[input] as usize;
        (code(output, input) as f32 - zero(output, group) as f32) * scale(output, group).to_f32()
    });
    assert_eq!(values(&stream, &import(scales, &g_idx)?)?, wanted);
    assert_refuses(import(scales.t(), &g_idx).map(drop), "scales");
    for wrong in [&[-1; K][..], &[GROUPS as i32; K], &[0; K], &g_idx[1..]] {
        assert_refuses(import(scales, wrong).map(drop), "g_idx");
    }
    Ok(())
}

fn gguf_experts_in_a_strided_view(gpu: &Gpu) -> Outcome {
    let (stream, row_bytes) = (gpu.stream()?, GROUPS * 18);
    let transposed = stream.upload(&table(row_bytes, N, |byte, output| match (byte / 18, byte % 18) {
        (block, at @ ..2) => scale(output, block).to_le_bytes()[at],
        (block, at) => (code(output, GROUP * block + at - 2) | code(output, GROUP * block + at + 14) << 4) as u8,
    }))?;
    let data = transposed.view([row_bytes, 2, N / 2])?.permute([1, 2, 0])?;
    let wanted =
        table(N, K, |output, input| (code(output, input) as f32 - 8.0) * scale(output, input / GROUP).to_f32());
    assert_eq!(values(&stream, &Weights::from_gguf(&stream, data, "Q4_0")?)?, wanted);
    assert_refuses(Weights::from_gguf(&stream, data, "Q8_0").map(drop), "data");
    assert_refuses(Weights::from_gguf(&stream, data, "Q2_K").map(drop), "kind");
    Ok(())
}
