//! Types, precisions, scales and groups that do not go together, and GPUs that lack a format.

use super::errors::refused;
use super::loaded::load;
use super::mode::{E4M3, E5M2, INT8, Mode};
use super::recipe::Recipe;
use crate::harness::{Case, Outcome, cases};
use anyhow::{bail, ensure};
use ferrogemm::{Activation, Error, F8E4M3, Gemm, Gpu, Layout, Precision, Rung, bf16, f16};

pub fn cases() -> Vec<Case> {
    let mut cases = cases![
        a_precision_must_suit_the_type,
        the_output_must_suit_the_operands,
        exact_sums_take_no_epilogue,
        int8_has_a_greatest_depth,
        scales_must_suit_their_operand,
        groups_must_suit_the_operands,
        rungs_take_neither_groups_nor_bytes,
        scales_and_sizes_belong_to_one_gpu.emulator_only(),
    ];
    for (mode, arch, needs) in [(E4M3, 86, "8.9"), (E5M2, 80, "8.9"), (E4M3, 75, "8.9"), (INT8, 75, "8.0")] {
        let name = format!("too_old_on_sm_{arch}");
        cases.push(mode.case(&name, move |gpu, mode| an_old_gpu_says_what_it_lacks(gpu, mode, needs)).posing_as(arch));
    }
    cases
}

fn an_old_gpu_says_what_it_lacks(gpu: &Gpu, mode: Mode, needs: &str) -> Outcome {
    let plain = Recipe::new(mode, [9, 8, 16]);
    for recipe in
        [Recipe { groups: Some(vec![4, 5]), ..plain.clone() }, Recipe { gate: Some(plain.b), ..plain.clone() }, plain]
    {
        let problem = recipe.problem();
        let mut loaded = load(gpu, &problem)?;
        let Err(error) = loaded.run(&None) else { bail!("{problem} ran") };
        let Some(Error::Unsupported(message)) = error.downcast_ref() else { return Err(error) };
        ensure!(
            message.contains(needs) && message.contains(mode.dtype.name()),
            "\"{message}\" lacks {needs} or the type"
        );
        loaded.stream.synchronize()?;
    }
    Ok(())
}

fn a_precision_must_suit_the_type(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    let (halves, singles, bytes) = (stream.zeros::<f16>(1)?, stream.zeros::<f32>(1)?, stream.zeros::<i8>(1)?);
    let (halves, singles, bytes) = (halves.view([1, 1])?, singles.view([1, 1])?, bytes.view([1, 1])?);
    let mut out = stream.upload(&[7.0f32])?;
    for (precision, words) in [
        (Precision::Split, ["Split", "f32"]),
        (Precision::Tf32, ["Tf32", "f32"]),
        (Precision::FastAccumulation, ["Fast", "fp8"]),
    ] {
        let words = |has| ["`precision`", words[0], words[1], has];
        refused(Gemm::new(halves, halves).precision(precision).run(&stream, out.view_mut([1, 1])?), &words("f16"))?;
        refused(Gemm::new(bytes, bytes).precision(precision).run(&stream, out.view_mut([1, 1])?), &words("i8"))?;
    }
    let fast = Gemm::new(singles, singles).precision(Precision::FastAccumulation);
    refused(fast.run(&stream, out.view_mut([1, 1])?), &["`precision`", "fp8", "f32"])?;
    assert_eq!(stream.download(&out)?, [7.0]);
    Ok(())
}

fn the_output_must_suit_the_operands(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    let (fp8, int8, halves) = (stream.zeros::<F8E4M3>(1)?, stream.zeros::<i8>(1)?, stream.zeros::<f16>(1)?);
    let (fp8, int8, halves) = (fp8.view([1, 1])?, int8.view([1, 1])?, halves.view([1, 1])?);
    let (fp8, int8, halves) = (Gemm::new(fp8, fp8), Gemm::new(int8, int8), Gemm::new(halves, halves));
    macro_rules! into {
        ($gemm:expr, $type:ty) => {
            $gemm.run(&stream, stream.zeros::<$type>(1)?.view_mut([1, 1])?)
        };
    }
    refused(into!(fp8, F8E4M3), &["`out`", "e4m3", "f16 or bf16 or f32"])?;
    refused(into!(fp8, i32), &["`out`", "i32"])?;
    refused(into!(int8, i8), &["`out`", "f32 or i32"])?;
    refused(into!(int8, f64), &["`out`", "f64"])?;
    refused(into!(halves, bf16), &["`out`", "bf16", "f16 or f32"])?;
    refused(into!(halves, i32), &["`out`", "i32"])?;
    let doubles = stream.zeros::<f64>(1)?;
    refused(into!(fp8.bias(doubles.view([1])?), f32), &["`bias`", "f64"])?;
    refused(into!(int8.residual(doubles.view([1])?), f32), &["`residual`", "f64"])
}

fn exact_sums_take_no_epilogue(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    let (bytes, ones, mut out) = (stream.upload(&[1i8])?, stream.upload(&[1.0f32])?, stream.upload(&[7])?);
    let (bytes, ones) = (bytes.view([1, 1])?, ones.view([1, 1])?);
    let gemm = Gemm::new(bytes, bytes);
    for (gemm, name) in [
        (gemm.alpha(2.0), "`alpha`"),
        (gemm.beta(1.0), "`beta`"),
        (gemm.bias(ones), "`bias`"),
        (gemm.activation(Activation::Relu), "`activation`"),
        (gemm.residual(ones), "`residual`"),
        (gemm.gate(bytes), "`gate`"),
        (gemm.scale_a(ones), "`scale_a`"),
        (gemm.scale_b(ones), "`scale_b`"),
    ] {
        refused(gemm.run(&stream, out.view_mut([1, 1])?), &[name, "i32"])?;
    }
    assert_eq!(stream.download(&out)?, [7]);
    Ok(())
}

fn int8_has_a_greatest_depth(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    let (one, mut out) = (stream.upload(&[1i8])?, stream.zeros::<f32>(1)?);
    let row = one.view(Layout::strided([1, 131_072], [0, 0]))?;
    refused(Gemm::new(row, row.t()).run(&stream, out.view_mut([1, 1])?), &["131072", "131071"])
}

fn scales_must_suit_their_operand(gpu: &Gpu) -> Outcome {
    let (stream, [m, n, k]) = (gpu.stream()?, [130, 5, 300]);
    let (fp8, int8, singles) =
        (stream.zeros::<F8E4M3>(m * k)?, stream.zeros::<i8>(m * k)?, stream.zeros::<f32>(m * k)?);
    let (mut out, scales) = (stream.zeros::<f32>(m * n)?, |sizes: &[usize]| singles.view(sizes));
    let gemm = Gemm::new(fp8.view([m, k])?, fp8.view([k, n])?);
    for sizes in [&[m][..], &[m, k], &[m, 2], &[3, 3], &[129, 1], &[2, 1, 1], &[0, 1]] {
        refused(
            gemm.scale_a(scales(sizes)?).run(&stream, out.view_mut([m, n])?),
            &["`scale_a`", &format!("{sizes:?}")],
        )?;
    }
    for sizes in [&[k, 1][..], &[n, 1], &[3, 2], &[4]] {
        let (scales, sizes) = (scales(sizes)?, format!("{sizes:?}"));
        refused(gemm.scale_b(scales).run(&stream, out.view_mut([m, n])?), &["`scale_b`", &sizes, "128"])?;
        let gated = gemm.gate(fp8.view([k, n])?).scale_gate(scales);
        refused(gated.run(&stream, out.view_mut([m, n])?), &["`scale_gate`", &sizes])?;
    }
    refused(gemm.scale_gate(scales(&[1])?).run(&stream, out.view_mut([m, n])?), &["`scale_gate`", "without a gate"])?;
    let blocks = Gemm::new(int8.view([m, k])?, int8.view([k, n])?).scale_a(scales(&[m, 3])?);
    refused(blocks.run(&stream, out.view_mut([m, n])?), &["`scale_a`", "one scale along k"])?;
    let wide = Gemm::new(singles.view([m, k])?, singles.view([k, n])?).scale_b(scales(&[1])?);
    refused(wide.run(&stream, out.view_mut([m, n])?), &["`scale_b`", "8-bit", "f32"])
}

fn groups_must_suit_the_operands(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    let (ones, sizes, mut out) =
        (stream.upload(&[1.0f32; 5000])?, stream.upload(&[1; 5000])?, stream.zeros::<f32>(99)?);
    let mut multiply = |groups: &[usize], a: &[usize], b: &[usize], result: &[usize]| {
        Gemm::new(ones.view(a)?, ones.view(b)?).groups(sizes.view(groups)?).run(&stream, out.view_mut(result)?)
    };
    refused(multiply(&[3, 1], &[5, 4], &[3, 4, 2], &[5, 2]), &["`groups`", "[3, 1]", "vector"])?;
    refused(multiply(&[4097], &[5, 1], &[4097, 1, 1], &[5, 1]), &["`groups`", "4097", "4096"])?;
    refused(multiply(&[3], &[5, 4], &[2, 4, 2], &[5, 2]), &["`b`", "[3, k, n]"])?;
    refused(multiply(&[3], &[5, 4], &[4, 2], &[5, 2]), &["`b`", "[3, k, n]"])?;
    refused(multiply(&[3], &[3, 5, 4], &[3, 4, 2], &[5, 2]), &["`a`", "[m, k]"])?;
    refused(multiply(&[3], &[5, 4], &[3, 4, 2], &[3, 5, 2]), &["`out`", "[m, n]"])?;
    refused(multiply(&[3], &[5, 4], &[3, 7, 2], &[5, 2]), &["`b`", "4 rows"])?;
    refused(multiply(&[3], &[5, 4], &[3, 4, 2], &[6, 2]), &["`out`"])?;
    let gemm = Gemm::new(ones.view([5, 4])?, ones.view([3, 4, 2])?).groups(sizes.view([3])?);
    refused(gemm.bias(ones.view([2, 1, 2])?).run(&stream, out.view_mut([5, 2])?), &["`bias`", "[2, 1, 2]"])?;
    assert_eq!(stream.download(&out)?, [0.0; 99]);
    Ok(())
}

fn rungs_take_neither_groups_nor_bytes(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    let (ones, bytes, sizes) = (stream.upload(&[1.0f32])?, stream.upload(&[1i8])?, stream.upload(&[1])?);
    let (mut out, bytes) = (stream.zeros::<f32>(1)?, bytes.view([1, 1])?);
    let grouped = Gemm::new(ones.view([1, 1])?, ones.view([1, 1, 1])?).groups(sizes.view([1])?);
    refused(grouped.rung(Rung::Naive).run(&stream, out.view_mut([1, 1])?), &["`rung`", "groups"])?;
    refused(Gemm::new(bytes, bytes).rung(Rung::Naive).run(&stream, out.view_mut([1, 1])?), &["`rung`", "i8"])
}

fn scales_and_sizes_belong_to_one_gpu(gpu: &Gpu) -> Outcome {
    let (stream, elsewhere) = (gpu.stream()?, Gpu::emulated()?.stream()?);
    let (near, mut out) = (stream.upload(&[1i8])?, stream.zeros::<f32>(1)?);
    let (scales, sizes) = (elsewhere.upload(&[1.0f32])?, elsewhere.upload(&[1])?);
    let (gemm, scales) = (Gemm::new(near.view([1, 1])?, near.view([1, 1, 1])?), scales.view([1])?);
    refused(gemm.groups(sizes.view([1])?).run(&stream, out.view_mut([1, 1])?), &["GPU"])?;
    let gemms = [gemm.scale_a(scales), gemm.scale_b(scales)];
    gemms.into_iter().try_for_each(|gemm| refused(gemm.run(&stream, out.view_mut([1, 1, 1])?), &["GPU"]))
}
