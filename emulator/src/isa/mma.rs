//! `mma.sync`.

use super::tensor_core::{Element, Factors, Operation, Strip, TensorCore, spoil};
use super::{Decoded, Instruction, refuse, warp_wide};
use crate::Fault;
use crate::fault::require;
use crate::lanes::{ALL, Row, vectorized};
use crate::machine::{Context, Value};
use crate::program::Reg;
use crate::types::Type;

#[inline(always)]
fn strip<'r>(context: &Context, registers: impl Iterator<Item = &'r Reg>) -> Result<Strip, Fault> {
    let mut strip = Strip::default();
    for (part, register) in registers.enumerate() {
        strip.set_part(part, &context.read(register.low, ALL)?);
    }
    Ok(strip)
}

/// Sixteen rows of A, from registers that alternate between the upper and the lower eight.
#[inline(always)]
pub(super) fn left_strips(context: &Context, registers: &[Reg]) -> Result<[Strip; 2], Fault> {
    Ok([strip(context, registers.iter().step_by(2))?, strip(context, registers.iter().skip(1).step_by(2))?])
}

/// Takes the types of the sums, of A and of B.
pub(super) fn operation(i: &mut Instruction, depth: usize) -> Result<Operation, Fault> {
    let sums = i.one_of(&["f32", "s32"])?;
    let (Some(a), Some(b)) = (i.take(Element::named), i.take(Element::named)) else {
        return refuse("is not modelled for these types");
    };
    let paired = a == b || a.is_fp8() && b.is_fp8() || a.is_integer() && b.is_integer();
    require!(paired && a.is_integer() == (sums == "s32"), InvalidPtx, "is not modelled for these types");
    let saturates = a.is_integer() && i.flag("satfinite");
    Ok(Operation { elements: [a, b], depth, negates: false, saturates, by_warpgroup: i.name == "wgmma" })
}

/// `d = a·b + c` in registers, where `b`, `c` and `d` hold one or more tiles of eight columns.
pub(super) fn product(i: &mut Instruction, operation: Operation, [d, a, b, c]: [Vec<Reg>; 4]) -> Decoded {
    let (tiles, parts) = (d.len() / 4, a.len() / 2);
    warp_wide(i, move |context| {
        vectorized(
            #[inline(always)]
            || {
                let core = TensorCore::new(operation, context.grid.device.config().arch());
                let (mut left, mut right) = (<[Factors; 2]>::default(), Factors::default());
                for (strip, factors) in left_strips(context, &a)?.iter().zip(&mut left) {
                    core.prepare(0, strip, factors);
                }
                let mut sums = [[Value::default(); 4]; 2];
                for (sum, source) in sums.as_flattened_mut().iter_mut().zip(&c) {
                    *sum = context.read(source.low, ALL)?;
                }
                for (tile, b) in sums.iter_mut().zip(b.chunks(parts)) {
                    core.prepare(1, &strip(context, b.iter())?, &mut right);
                    core.multiply(&left, &right, tile);
                }
                for (sum, target) in sums.as_flattened().iter().zip(&d) {
                    context.warp.registers.set(target.low, sum, ALL);
                }
                context.cluster.counters.tensor_flops += (2 * 16 * 8 * tiles * operation.depth) as u64;
                Ok(())
            },
        )
    })
}

pub(super) fn decode(i: &mut Instruction) -> Decoded {
    let (rows, depth) = match i.one_of(&["m16n8k32", "m16n8k16", "m16n8k8", "m16n8k4", "m8n8k4"])? {
        "m16n8k32" => (16, 32),
        "m16n8k16" => (16, 16),
        "m16n8k8" => (16, 8),
        "m16n8k4" => (16, 4),
        _ => (8, 4),
    };
    i.one_of(&["row"])?;
    i.one_of(&["col"])?;
    if depth <= 16 && i.flag("f64") {
        return doubles(i, rows / 8, depth / 4);
    }
    let operation = operation(i, depth)?;
    let element = operation.elements[0];
    i.one_of(&[if element.is_integer() { "s32" } else { "f32" }])?;
    let parts = depth / (4 * element.per_word());
    require!(rows == 16 && matches!(parts, 1 | 2), InvalidPtx, "is not modelled for this shape and type");
    i.needs(match element {
        Element::F16 if depth == 8 => 75,
        Element::E4m3 | Element::E5m2 => 89,
        _ => 80,
    })?;
    let (d, a, b) = (i.targets(4)?, i.sources(2 * parts, Type::U32)?, i.sources(parts, Type::U32)?);
    let c = i.sources(4, Type::F32)?;
    product(i, operation, [d, a, b, c])
}

/// An `f64` of each lane.
struct Doubles {
    values: [f64; 32],
    /// Which of the eight quads of lanes, each a row of A or a column of B, have an undefined value.
    undefined_lines: u8,
}

#[inline(always)]
fn read_doubles(context: &Context, register: Reg) -> Result<Doubles, Fault> {
    let (low, high) = (context.read(register.low, ALL)?, context.read(register.high, ALL)?);
    let mut strip = Strip::default();
    if low.undefined | high.undefined != 0 {
        strip.set_part(0, &Value { undefined: low.undefined | high.undefined, ..low });
    }
    let mut values = [0.0; 32];
    for (lane, value) in values.iter_mut().enumerate() {
        *value = f64::from_bits(u64::from(high.row[lane]) << 32 | u64::from(low.row[lane]));
    }
    Ok(Doubles { values, undefined_lines: strip.undefined })
}

/// `f64`, whose products are added one at a time, in order, as `fma` does. The tile has `halves` of eight rows, and
/// each register of A or B holds one of `parts` of four k.
fn doubles(i: &mut Instruction, halves: usize, parts: usize) -> Decoded {
    (0..3).try_for_each(|_| i.one_of(&["f64"]).map(drop))?;
    i.ignore(&["rn"]);
    i.needs(if halves == 1 { 80 } else { 90 })?;
    let (d, a, b) = (i.targets(2 * halves)?, i.sources(halves * parts, Type::F64)?, i.sources(parts, Type::F64)?);
    let c = i.sources(2 * halves, Type::F64)?;
    warp_wide(i, move |context| {
        vectorized(
            #[inline(always)]
            || {
                let (mut sums, mut marks) = ([[0.0; 32]; 4], [[Value::default(); 2]; 2]);
                for ((sum, mark), &source) in sums.iter_mut().zip(marks.as_flattened_mut()).zip(&c) {
                    let registers = &context.warp.registers;
                    mark.undefined = registers.undefined(source.low) | registers.undefined(source.high);
                    *sum = read_doubles(context, source)?.values;
                }
                for (a, &b) in a.chunks(halves).zip(&b) {
                    let b = read_doubles(context, b)?;
                    for ((&a, pair), marks) in a.iter().zip(sums.as_chunks_mut::<2>().0).zip(&mut marks) {
                        let a = read_doubles(context, a)?;
                        add_doubles(&a.values, &b.values, pair);
                        spoil(marks, a.undefined_lines, b.undefined_lines);
                    }
                }
                for ((sum, mark), target) in sums.iter().zip(marks.as_flattened()).zip(&d) {
                    for (row, shift) in [(target.low, 0), (target.high, 32)] {
                        let words = Row::from_fn(|lane| (sum[lane].to_bits() >> shift) as u32);
                        context.warp.registers.set(row, &Value { row: words, ..*mark }, ALL);
                    }
                }
                context.cluster.counters.tensor_flops += (2 * 8 * 8 * 4 * halves * parts) as u64;
                Ok(())
            },
        )
    })
}

/// Adds an 8×8×4 product. Lane `4r + k` holds row `r` of A and column `r` of B.
#[inline(always)]
fn add_doubles(a: &[f64; 32], b: &[f64; 32], pair: &mut [[f64; 32]; 2]) {
    for k in 0..4 {
        for (parity, sums) in pair.iter_mut().enumerate() {
            for (lane, sum) in sums.iter_mut().enumerate() {
                *sum = a[lane / 4 * 4 + k].mul_add(b[4 * (lane % 4 * 2 + parity) + k], *sum);
            }
        }
    }
}
