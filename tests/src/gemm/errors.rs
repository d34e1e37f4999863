//! Bad input gets an error that names the argument, queues nothing, and leaves the stream usable.

use crate::harness::{Case, Outcome, cases};
use anyhow::{bail, ensure};
use ferrogemm::{Error, Gemm, Gpu, Layout, f16};

pub fn cases() -> Vec<Case> {
    cases![
        shapes_must_agree,
        terms_must_fit_the_output,
        sizes_have_a_limit,
        an_output_cannot_overlap_itself,
        buffers_belong_to_one_gpu.emulator_only()
    ]
}

/// Requires a refusal whose message has each of `words`.
pub fn refused(outcome: ferrogemm::Result<()>, words: &[&str]) -> Outcome {
    let Err(error @ Error::InvalidArgument { .. }) = outcome else { bail!("{outcome:?} is no refusal of {words:?}") };
    ensure!(words.iter().all(|word| error.to_string().contains(word)), "\"{error}\" lacks one of {words:?}");
    Ok(())
}

fn shapes_must_agree(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    let (ones, mut out) = (stream.upload(&[1.0f32; 400])?, stream.zeros::<f32>(400)?);
    let mut multiply = |a: &[usize], b: &[usize], sizes: &[usize]| {
        Gemm::new(ones.view(a)?, ones.view(b)?).run(&stream, out.view_mut(sizes)?)
    };
    refused(multiply(&[2, 13], &[17, 3], &[2, 3]), &["13", "17"])?;
    refused(multiply(&[2, 0], &[17, 3], &[2, 3]), &["17"])?;
    refused(multiply(&[0, 13], &[17, 3], &[0, 3]), &["13", "17"])?;
    refused(multiply(&[2, 4], &[4, 3], &[3, 2]), &["`out`"])?;
    refused(multiply(&[2, 4], &[4, 3], &[1, 3]), &["`out`"])?;
    refused(multiply(&[5, 2, 4], &[7, 4, 3], &[7, 2, 3]), &["5", "7"])?;
    refused(multiply(&[5, 2, 4], &[4, 3], &[2, 3]), &["5"])?;
    refused(multiply(&[5, 2, 4], &[4, 3], &[1, 2, 3]), &["5"])?;
    refused(multiply(&[], &[1, 3], &[1, 3]), &["`a`"])?;
    multiply(&[1, 4], &[4, 1], &[1, 1])?;
    assert_eq!(stream.download(&out)?, [&[4.0][..], &[0.0; 399]].concat());
    Ok(())
}

fn terms_must_fit_the_output(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    let (ones, doubles, mut out) = (stream.upload(&[f16::ONE; 64])?, stream.zeros::<f64>(64)?, stream.zeros::<f16>(6)?);
    let gemm = || anyhow::Ok(Gemm::new(ones.view([2, 4])?, ones.view([4, 3])?));
    let mut run = |gemm: Gemm<f16>| gemm.run(&stream, out.view_mut([2, 3])?);
    refused(run(gemm()?.bias(ones.view([2])?)), &["`bias`", "2"])?;
    refused(run(gemm()?.bias(ones.view([5, 1, 3])?)), &["`bias`", "5"])?;
    refused(run(gemm()?.bias(doubles.view([3])?)), &["`bias`", "f64"])?;
    refused(run(gemm()?.residual(ones.view([3, 2])?)), &["`residual`"])?;
    refused(run(gemm()?.residual(doubles.view([2, 3])?)), &["`residual`", "f64"])?;
    refused(run(gemm()?.gate(ones.view([3, 4])?)), &["`gate`"])?;
    assert_eq!(stream.download(&out)?, [f16::ZERO; 6]);
    Ok(())
}

fn sizes_have_a_limit(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    let (one, mut out) = (stream.upload(&[1.0f32])?, stream.zeros::<f32>(1)?);
    [1 << 31, (1 << 32) + 1].into_iter().try_for_each(|k: usize| {
        let row = one.view(Layout::strided([1, k], [0, 0]))?;
        refused(Gemm::new(row, row.t()).run(&stream, out.view_mut([1, 1])?), &[&k.to_string()])
    })
}

fn an_output_cannot_overlap_itself(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    let (ones, mut out) = (stream.upload(&[1.0f32; 16])?, stream.zeros::<f32>(16)?);
    let gemm = Gemm::new(ones.view([4, 4])?, ones.view([4, 4])?);
    [[0, 1], [3, 1], [1, 1]].into_iter().try_for_each(|strides| {
        refused(out.view_mut(Layout::strided([4, 4], strides)).and_then(|out| gemm.run(&stream, out)), &["twice"])
    })
}

fn buffers_belong_to_one_gpu(gpu: &Gpu) -> Outcome {
    let (stream, elsewhere) = (gpu.stream()?, Gpu::emulated()?.stream()?);
    let (near, far, mut out) = (stream.upload(&[1.0f32])?, elsewhere.upload(&[1.0f32])?, stream.zeros::<f32>(1)?);
    let (near, far) = (near.view([1, 1])?, far.view([1, 1])?);
    let gemms =
        [Gemm::new(far, near), Gemm::new(near, far), Gemm::new(near, near).bias(far), Gemm::new(near, near).gate(far)];
    gemms.into_iter().try_for_each(|gemm| refused(gemm.run(&stream, out.view_mut([1, 1])?), &["GPU"]))
}
