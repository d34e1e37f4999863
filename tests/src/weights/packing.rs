//! Packing and quantising, seen through `dequantize`.

use super::layer::{Data, KINDS, Kind, PLAIN, shuffled, value_of};
use crate::harness::{Case, Outcome, cases};
use crate::ops::array::noise;
use anyhow::{Result, ensure};
use ferrogemm::{Code, Float, Gpu, Layout, Stream, WeightParts, Weights, bf16, f16};

const CODES: [Code; 5] = [Code::Int4, Code::Int6, Code::Int8, Code::Fp4, Code::Fp8];

pub fn cases() -> Vec<Case> {
    let mut cases = cases![views_may_have_any_strides, a_group_that_is_not_finite_becomes_nan];
    cases.extend(KINDS.map(|kind| Case::new(format!("is_exact::{}", kind.name), move |gpu| is_exact(gpu, &kind))));
    cases.extend(CODES.map(|code| {
        Case::new(format!("quantize_takes_the_nearest::{code:?}"), move |gpu| {
            quantize_takes_the_nearest::<bf16>(gpu, code, 128)?;
            quantize_takes_the_nearest::<f16>(gpu, code, 32)?;
            quantize_takes_the_nearest::<f32>(gpu, code, 1000)
        })
    }));
    cases
}

fn dequantized<T: Float>(stream: &Stream, weights: &Weights) -> Result<Vec<T>> {
    let mut out = stream.upload(&vec![T::nan(); weights.sizes().iter().product()])?;
    weights.dequantize(stream, out.view_mut(Layout::packed(weights.sizes()))?)?;
    Ok(stream.download(&out)?)
}

fn is_exact(gpu: &Gpu, kind: &Kind) -> Outcome {
    let (stream, order) = (gpu.stream()?, shuffled(300));
    let layer = kind.draw(&stream, &[2, 19, 300], Data::Rough(0.01), Some(&order), 0)?;
    assert_eq!(dequantized::<f32>(&stream, &layer.weights)?, layer.values);

    let layer = kind.draw(&stream, &[16, 256], Data::Rough(0.01), None, 1)?;
    assert_eq!(8.0 * layer.weights.bytes() as f64 / 4096.0, kind.bits);
    assert!(
        dequantized::<f16>(&stream, &layer.weights)?.into_iter().eq(layer.values.iter().map(|&w| f16::from_f32(w)))
    );
    assert!(
        dequantized::<bf16>(&stream, &layer.weights)?.into_iter().eq(layer.values.iter().map(|&w| bf16::from_f32(w)))
    );
    Ok(())
}

fn views_may_have_any_strides(gpu: &Gpu) -> Outcome {
    let (stream, [n, k]) = (gpu.stream()?, [5, 70]);
    let codes: Vec<u8> = (0..n * k).map(|i| noise(i) as u8 % 16).collect();
    let (on_device, scales) = (stream.upload(&codes)?, stream.upload(&[0.5f32, 2.0, -3.0])?);
    let parts = WeightParts::new(PLAIN.code, on_device.view([k, n])?.t(), scales.view([3])?.broadcast([n, 3])?, 32);
    let mut out = stream.zeros::<f32>(n * k)?;
    Weights::new(&stream, &parts)?.dequantize(&stream, out.view_mut([k, n])?.t())?;
    let want = codes.iter().enumerate().map(|(i, &code)| (f32::from(code) - 8.0) * [0.5, 2.0, -3.0][i / n / 32]);
    assert_eq!(stream.download(&out)?, want.collect::<Vec<_>>());
    Ok(())
}

/// Row 0 is zero and row 1 positive. The others differ in size.
fn quantize_takes_the_nearest<T: Float>(gpu: &Gpu, code: Code, group: usize) -> Outcome {
    let (stream, [n, k]) = (gpu.stream()?, [6, 200]);
    let draw = |i: usize| (noise(i) % 2001) as f64 / 1e3 - f64::from(i / k != 1);
    let values: Vec<T> =
        (0..n * k).map(|i| T::round_from(draw(i) * [0.0, 1.0, 1e-3, 0.02, 3.0, 500.0][i / k])).collect();
    let weights = Weights::quantize(&stream, stream.upload(&values)?.view([2, n / 2, k])?, code, group)?;
    let got = dequantized::<f32>(&stream, &weights)?;

    for (values, got) in values.chunks(k).zip(got.chunks(k)).flat_map(|(a, b)| a.chunks(group).zip(b.chunks(group))) {
        let [low, high] = [f64::min, f64::max].map(|pick| values.iter().map(|value| value.as_f64()).fold(0.0, pick));
        for (value, &got) in values.iter().map(|value| value.as_f64()).zip(got) {
            // The gap between the codes around the value, before the scale is rounded up to as few as 8 digits.
            let gap = match code {
                Code::Fp4 | Code::Fp8 => {
                    let grid: Vec<f64> =
                        (0..if code == Code::Fp4 { 8 } else { 127 }).map(|bits| value_of(code, bits).into()).collect();
                    let scale = high.max(-low) / grid[grid.len() - 1];
                    let above = grid.partition_point(|point| point * scale < value.abs()).clamp(1, grid.len() - 1);
                    (grid[above] - grid[above - 1]) * scale
                }
                _ => (high - low) / f64::from((1 << code.bits()) - 1),
            };
            let error = (f64::from(got) - value).abs();
            ensure!(error <= gap / 2.0 * (1.0 + 1.0 / 127.0), "{value} became {got}, in a gap of {gap}");
        }
    }
    Ok(())
}

fn a_group_that_is_not_finite_becomes_nan(gpu: &Gpu) -> Outcome {
    let (stream, mut values) = (gpu.stream()?, [1.0f32; 96]);
    [values[3], values[70]] = [f32::NAN, f32::NEG_INFINITY];
    for code in CODES {
        let weights = Weights::quantize(&stream, stream.upload(&values)?.view([1, 96])?, code, 32)?;
        let is_right = |(i, got): (usize, &f32)| if i / 32 == 1 { (got - 1.0).abs() < 0.04 } else { got.is_nan() };
        ensure!(dequantized::<f32>(&stream, &weights)?.iter().enumerate().all(is_right), "{code:?}");
    }
    Ok(())
}
