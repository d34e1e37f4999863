//! What is refused, and under which argument's name.

use super::layer::{Data, PLAIN};
use crate::harness::{Case, Outcome, cases};
use crate::ops::assert_refuses;
use ferrogemm::{Code, Error, Gpu, WeightParts, Weights, WeightsGemm, bf16, f16};

pub fn cases() -> Vec<Case> {
    cases![bad_parts, int4_bad_products, int4_a_graph_can_multiply_but_not_pack]
}

fn bad_parts(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    let (bytes, small) = (stream.upload(&[1u8; 128])?, stream.upload(&[1i8; 8])?);
    let (numbers, doubles) = (stream.upload(&[1.0f32; 128])?, stream.upload(&[1.0f64; 128])?);
    let (codes, scales, zeros) = (bytes.view([2, 64])?, numbers.view([2, 2])?, bytes.view([2, 2])?);
    let (good, order) = (WeightParts::new(Code::Int4, codes, scales, 32), Vec::from_iter(0..65));
    let (repeated, large, nan) = ([0; 64], stream.upload(&[16u8; 128])?, stream.upload(&[0xffu8; 128])?);
    for (name, parts) in [
        ("codes", WeightParts::new(Code::Int4, bytes.view([128])?, scales, 32)),
        ("codes", WeightParts::new(Code::Int4, bytes.view([0, 64])?, scales, 32)),
        ("codes", WeightParts::new(Code::Int4, large.view([2, 64])?, scales, 32)),
        ("codes", WeightParts::new(Code::Fp8, nan.view([2, 64])?, scales, 32)),
        ("group", WeightParts::new(Code::Int4, codes, scales, 40)),
        ("group", WeightParts::new(Code::Int4, codes, scales, 0)),
        ("scales", WeightParts::new(Code::Int4, codes, scales, 16)),
        ("scales", WeightParts::new(Code::Int4, codes, doubles.view([2, 2])?, 32)),
        ("zeros", WeightParts::new(Code::Fp4, codes, scales, 32).zeros(zeros)),
        ("zeros", good.zeros(bytes.view([2, 3])?)),
        ("zeros", good.zeros(zeros).offsets(scales)),
        ("offsets", good.offsets(numbers.view([2])?)),
        ("sub_group", good.sub_scales(small.view([2, 2])?, 48)),
        ("sub_scales", good.sub_scales(small.view([2, 2])?, 16)),
        ("sub_offsets", good.sub_offsets(small.view([2, 2])?)),
        ("order", good.order(&order)),
        ("order", good.order(&order[1..])),
        ("order", good.order(&repeated)),
    ] {
        assert_refuses(Weights::new(&stream, &parts).map(drop), name);
    }
    assert_refuses(Weights::quantize(&stream, doubles.view([2, 64])?, Code::Int4, 32).map(drop), "weights");
    assert_refuses(Weights::quantize(&stream, numbers.view([2, 64])?, Code::Int4, 8).map(drop), "group");
    let mut out = stream.zeros::<f32>(128)?;
    assert_refuses(Weights::new(&stream, &good)?.dequantize(&stream, out.view_mut([64, 2])?), "out");
    Ok(())
}

fn int4_bad_products(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    let weights = PLAIN.draw(&stream, &[4, 32], Data::Exact, None, 0)?.weights;
    let other = PLAIN.draw(&stream, &[5, 32], Data::Exact, None, 0)?.weights;
    let (x, wide, sizes) = (stream.zeros::<bf16>(64)?, stream.zeros::<f32>(64)?, stream.upload(&[2])?);
    let (good, mut out) = (WeightsGemm::new(x.view([2, 32])?, &weights), stream.zeros::<f32>(12)?);
    assert_refuses(WeightsGemm::new(wide.view([2, 32])?, &weights).run(&stream, out.view_mut([2, 4])?), "x");
    assert_refuses(WeightsGemm::new(x.view([2, 31])?, &weights).run(&stream, out.view_mut([2, 4])?), "x");
    assert_refuses(good.run(&stream, out.view_mut([2, 5])?), "out");
    assert_refuses(good.run(&stream, out.view_mut([3, 4])?), "out");
    assert_refuses(good.run(&stream, stream.zeros::<f16>(8)?.view_mut([2, 4])?), "out");
    assert_refuses(good.gate(&other).run(&stream, out.view_mut([2, 4])?), "gate");
    assert_refuses(good.bias(wide.view([5])?).run(&stream, out.view_mut([2, 4])?), "bias");
    assert_refuses(good.groups(sizes.view([1])?).run(&stream, out.view_mut([2, 4])?), "groups");
    assert!(good.explain(&stream, out.view_mut([2, 4])?)?.starts_with("Runs weights_bf16_int4"));
    Ok(WeightsGemm::new(x.view([0, 32])?, &weights).run(&stream, out.view_mut([0, 4])?)?)
}

fn int4_a_graph_can_multiply_but_not_pack(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    let layer = PLAIN.draw(&stream, &[4, 32], Data::Exact, None, 0)?;
    let (x, mut out) = (stream.upload(&[bf16::ONE; 32])?, stream.zeros::<f32>(4)?);
    let gemm = WeightsGemm::new(x.view([32])?, &layer.weights);
    gemm.preload(&stream, out.view_mut([4])?)?;
    let graph = stream.capture(|stream| {
        assert!(matches!(Weights::quantize(stream, x.view([1, 32])?, Code::Int4, 32), Err(Error::Capturing { .. })));
        gemm.run(stream, out.view_mut([4])?)
    })?;
    let want: Vec<f32> = layer.values.chunks(32).map(|row| row.iter().sum()).collect();
    // The graph keeps the weights alive.
    drop(layer);
    graph.launch(&stream)?;
    assert_eq!(stream.download(&out)?, want);
    Ok(())
}
