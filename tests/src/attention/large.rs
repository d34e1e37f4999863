//! Sizes beyond the emulator.

use super::loaded::check_against;
use super::recipe::Recipe;
use super::reference::Reference;
use crate::harness::{Case, Outcome, cases};
use ferrogemm::internal::abi::DType;
use ferrogemm::{Attention, Gpu, Layout, bf16, f16};

pub fn cases() -> Vec<Case> {
    let cases = cases![more_sequences_than_a_grid_has_rows, long_prompts, long_decoding, offsets_past_32_bits];
    cases.into_iter().map(|case| case.gpu_only().heavy()).collect()
}

fn more_sequences_than_a_grid_has_rows(gpu: &Gpu) -> Outcome {
    let (stream, sizes) = (gpu.stream()?, [65536, 1, 1, 64]);
    let values: Vec<_> = (0..65536 * 64).map(|i| bf16::from_f32((i / 64 % 251) as f32)).collect();
    let (v, zeros, mut out) = (stream.upload(&values)?, stream.zeros(values.len())?, stream.zeros(values.len())?);
    Attention::new(zeros.view(sizes)?, zeros.view(sizes)?, v.view(sizes)?).run(&stream, out.view_mut(sizes)?)?;
    assert!(stream.download(&out)? == values);
    Ok(())
}

fn long_prompts(gpu: &Gpu) -> Outcome {
    [(DType::BF16, 128, true), (DType::F16, 64, false), (DType::F16, 256, true)].into_iter().try_for_each(
        |(dtype, head_size, causal)| {
            let problem =
                Recipe { group: 2, causal, ..Recipe::new(dtype, 200_000 / head_size, 2100, head_size) }.random();
            check_against(gpu, &problem, &Reference::of_every(223, &problem))
        },
    )
}

fn long_decoding(gpu: &Gpu) -> Outcome {
    [None, Some(16)].into_iter().try_for_each(|page_size| {
        let lengths = Some(vec![17_001, 3, 2500]);
        let problem =
            Recipe { batch: 3, group: 4, lengths, page_size, ..Recipe::new(DType::F16, 1, 17_008, 64) }.random();
        check_against(gpu, &problem, &Reference::new(&problem))
    })
}

/// Two keys lie over 4 GiB apart, as tokens and as pages.
fn offsets_past_32_bits(gpu: &Gpu) -> Outcome {
    const FAR: isize = (1 << 31) + 64;
    let stream = gpu.stream()?;
    let (mut cache, table) = (stream.zeros::<f16>(FAR as usize + 64)?, stream.upload(&[1, 0])?);
    stream.write(&[f16::from_f32(3.0); 64], cache.view_mut(Layout::packed([64]).offset(FAR as usize))?)?;
    let (q, sizes) = (stream.zeros::<f16>(200 * 64)?, [1, 1, 200, 64]);
    let tokens = cache.view(Layout::strided([1, 1, 2, 64], [0, 0, FAR, 1]))?;
    let (q, pages) = (q.view(sizes)?, tokens.permute([2, 1, 0, 3])?);
    for attention in [Attention::new(q, tokens, tokens), Attention::new(q, pages, pages).pages(table.view([1, 2])?)] {
        let mut out = stream.zeros::<f16>(200 * 64)?;
        attention.run(&stream, out.view_mut(sizes)?)?;
        assert!(stream.download(&out)?.iter().all(|value| value.to_f32() == 1.5));
    }
    Ok(())
}
