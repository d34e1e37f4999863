//! Rounding weights to the nearest code, a warp for each group.

use super::pack::read;
use crate::abi::weights::{Code, Quantize, RECORD_THREADS};
use crate::ptx::float::keep_rolled;
use crate::ptx::memory::global;
use crate::ptx::warp;
use cuda_std::thread;

/// The nearest integer, ties to even, to a `value` of small magnitude.
#[inline(always)]
fn nearest(value: f32) -> f32 {
    const SHIFT: f32 = (3 << 22) as f32;
    value + SHIFT - SHIFT
}

/// The greatest value of a code.
#[inline(always)]
fn greatest(code: Code) -> f32 {
    match code {
        Code::Int4 | Code::Int6 | Code::Int8 => ((1 << code.bits()) - 1) as f32,
        Code::Fp4 => 6.0,
        Code::Fp8 => 448.0,
    }
}

/// The code that is nearest to `value`, which has been divided by the scale.
#[inline(always)]
fn encode(code: Code, value: f32, zero: f32) -> u32 {
    let Some((bias, fraction)) = code.float() else { return (nearest(value) + zero).min(greatest(code)) as u32 };
    // Subnormals are as far apart as the numbers of the first binade.
    let (magnitude, least) = (value.abs().min(greatest(code)), 128 - bias);
    let exponent = (magnitude.to_bits() >> 23).max(least);
    let steps = nearest(magnitude * f32::from_bits((254 + fraction - exponent) << 23)) as u32;
    u32::from(value < 0.0) << (code.bits() - 1) | (((exponent - least) << fraction) + steps)
}

/// Integers span a group's range, widened to hold zero, and floats its greatest magnitude. The scale is rounded up, so
/// nothing is clipped. That of a group with a number that is not finite is NaN.
///
/// # Safety
/// `p` describes live memory, and the launch has a warp for each group.
#[inline(always)]
pub unsafe fn quantize(p: &Quantize) {
    let index = thread::block_idx_x() * (RECORD_THREADS / 32) + warp::index();
    if index >= p.groups {
        return;
    }
    let (row, first) = (index / p.row_groups.max(1), index % p.row_groups.max(1) * p.group);
    let (batch, own_row) = ([row / p.n.max(1), 0], row % p.n.max(1));
    let columns = || (first + warp::lane()..p.k.min(first + p.group)).step_by(32).inspect(|_| keep_rolled());
    // SAFETY: only elements of the group are read, and its codes, its scale and its zero point are this warp's.
    unsafe {
        let (mut above, mut below) = (0.0, 0.0);
        for col in columns() {
            let weight = read(&p.from, batch, own_row, col);
            (above, below) = (max_or_nan(above, weight), max_or_nan(below, -weight));
        }
        let (above, below) = (warp::combine(above, 32, max_or_nan), warp::combine(below, 32, max_or_nan));
        let exact = match p.code.float() {
            Some(_) => max_or_nan(above, below) / greatest(p.code),
            // Halves, whose sum cannot overflow.
            None => (above / 2.0 + below / 2.0) / (greatest(p.code) / 2.0),
        };
        let spare = (1 << p.spare_bits) - 1;
        let scale = if exact.is_finite() { f32::from_bits((exact.abs().to_bits() + spare) & !spare) } else { f32::NAN };
        let scaled = |value: f32| if scale > 0.0 { value / scale } else { 0.0 };
        let zero = if p.code.float().is_some() { 0.0 } else { nearest(scaled(below)) };
        for col in columns() {
            let code = encode(p.code, scaled(read(&p.from, batch, own_row, col)), zero);
            global::<u8>(p.codes + u64::from(row) * u64::from(p.k) + u64::from(col)).write(code as u8);
        }
        if warp::lane() == 0 {
            global::<f32>(p.scales).add(index as usize).write(scale);
            global::<u8>(p.zeros).add(index as usize).write(zero as u8);
        }
    }
}

/// The instruction for this came with sm_80.
#[inline(always)]
fn max_or_nan(a: f32, b: f32) -> f32 {
    if a.is_nan() | b.is_nan() { f32::NAN } else { a.max(b) }
}
