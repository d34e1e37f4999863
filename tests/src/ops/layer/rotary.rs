//! `ops::Rotary`.

use super::{check_near, draw, for_types, term, total};
use crate::harness::{Case, Outcome, cases};
use crate::ops::array::{Array, Placement};
use crate::ops::{assert_refuses, property};
use ferrogemm::ops::Rotary;
use ferrogemm::{Error, Float, Gpu, Layout, Stream};
use proptest::{bool::ANY, prop_oneof, strategy::Just};

pub fn cases() -> Vec<Case> {
    let mut cases = cases![a_bad_position_is_skipped_and_reported, bad_arguments_are_refused];
    cases.extend(for_types![any_layout, slices_of_one_projection, a_graph_fills_a_cache]);
    cases
}

/// Tables of `[batch or 1, rows, columns]`. Their entries are unrelated, so that none can stand in for another.
struct Tables<T: Float> {
    arrays: [Array<T>; 2],
    values: [Vec<f64>; 2],
    sizes: [usize; 3],
}

impl<T: Float> Tables<T> {
    fn new(stream: &Stream, sizes: [usize; 3]) -> ferrogemm::Result<Self> {
        let (cos, sin) = (draw(stream, sizes, 8, 1.0)?, draw(stream, sizes, 9, 1.0)?);
        Ok(Self { arrays: [cos.0, sin.0], values: [cos.1, sin.1], sizes })
    }

    fn rotary(&self) -> ferrogemm::Result<Rotary<'_, T>> {
        Ok(Rotary::new(self.arrays[0].view()?, self.arrays[1].view()?))
    }

    /// Element `index` of `x`, once turned. `row` gives that of the tables for a sequence and a token.
    fn turn(
        &self,
        x: &[f64],
        sizes: &[usize],
        index: usize,
        row: impl Fn(usize, usize) -> usize,
        backward: bool,
    ) -> (f64, f64) {
        let ([batches, rows, columns], size) = (self.sizes, sizes[3]);
        let (batch, token) = (index / (sizes[1] * sizes[2] * size), index / size % sizes[2]);
        let entry = |table: usize, at: usize| {
            self.values[table][(batch % batches * rows + row(batch, token)) * columns + at % size % columns]
        };
        let (partner, sign) = if index % size < size / 2 { (index + size / 2, -1.0) } else { (index - size / 2, 1.0) };
        let sine = if backward { -entry(1, partner) } else { entry(1, index) };
        total([x[index] * entry(0, index), sign * x[partner] * sine])
    }
}

fn check<T: Float>(stream: &Stream, inputs: [Layout; 2], outs: [Layout; 2], options: [bool; 4]) -> Outcome {
    let ([backward, has_positions, is_shared, is_half], sizes) = (options, inputs[0].sizes());
    let (batch, tokens) = (sizes[0], sizes[2]);
    let tables = [if is_shared { 1 } else { batch }, tokens + 3, sizes[3] / (1 + usize::from(is_half))];
    let tables = Tables::<T>::new(stream, tables)?;
    let row = |batch: usize, token: usize| if has_positions { (5 * token + batch) % (tokens + 3) } else { token };
    let positions = Array::new(stream, [batch, tokens], -1, |i| row(i / tokens, i % tokens) as i64)?;
    let rotary = tables.rotary()?.backward(backward);
    let rotary = if has_positions { rotary.positions(positions.view()?) } else { rotary };
    let check = |got: &Array<T>, x: &[f64], part: usize| {
        check_near(stream, got, 1.0, |i| tables.turn(x, outs[part].sizes(), i, row, backward))
    };

    let (q, k) = (draw::<T>(stream, inputs[0], 1, 4.0)?, draw::<T>(stream, inputs[1], 2, 4.0)?);
    let (mut q_out, mut k_out) = (Array::of_nan(stream, outs[0])?, Array::of_nan(stream, outs[1])?);
    rotary.run(stream, q.0.view()?, k.0.view()?, q_out.view_mut()?, k_out.view_mut()?)?;
    check(&q_out, &q.1, 0).and(check(&k_out, &k.1, 1))?;
    let (mut q, mut k) = (draw::<T>(stream, outs[0], 3, 4.0)?, draw::<T>(stream, outs[1], 4, 4.0)?);
    rotary.run_in_place(stream, q.0.view_mut()?, k.0.view_mut()?)?;
    check(&q.0, &q.1, 0).and(check(&k.0, &k.1, 1))
}

fn any_layout<T: Float>(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    let sizes = (1..3usize, [0..6usize, 0..3], 0..7usize, prop_oneof![Just(2), Just(6), Just(16), Just(48)]);
    property(10, (sizes, Placement::any(), Placement::any(), [ANY; 4]), |(sizes, input, out, options)| {
        let sizes = sizes.1.map(|heads| [sizes.0, heads, sizes.2, sizes.3]);
        check::<T>(&stream, sizes.map(|sizes| input.input(&sizes)), sizes.map(|sizes| out.output(&sizes)), options)
    })
}

fn slices_of_one_projection<T: Float>(gpu: &Gpu) -> Outcome {
    let slice = |heads, first: usize| Layout::strided([2, heads, 21, 64], [21 * 448, 64, 448, 1]).offset(64 * first);
    let (stream, slices) = (gpu.stream()?, [slice(5, 0), slice(1, 5)]);
    check::<T>(&stream, slices, slices, [false, false, true, false])?;
    check::<T>(&stream, slices, slices, [true, true, false, true])
}

/// Two tokens a launch, until the first sequence runs past the cache.
fn a_graph_fills_a_cache<T: Float>(gpu: &Gpu) -> Outcome {
    let (stream, sizes, cache) = (gpu.stream()?, [2, 3, 2, 16], [2, 3, 6, 16]);
    let (tables, mut lengths) = (Tables::<T>::new(&stream, [1, 9, 8])?, stream.zeros::<i32>(2)?);
    let (mut q, k, v) =
        (draw::<T>(&stream, sizes, 1, 4.0)?, draw(&stream, sizes, 2, 4.0)?, draw(&stream, sizes, 3, 4.0)?);
    let (mut keys, mut values) = (Array::of_nan(&stream, cache)?, Array::of_nan(&stream, cache)?);
    let graph = stream.capture(|stream| {
        let rotary = tables.rotary()?.key_lengths(lengths.view([2])?);
        rotary.run_into_cache(stream, q.0.view_mut()?, k.0.view()?, v.0.view()?, keys.view_mut()?, values.view_mut()?)
    })?;
    stream.write(&[4, 2], lengths.view_mut([2])?)?;
    graph.launch(&stream)?;
    check_near(&stream, &q.0, 1.0, |i| tables.turn(&q.1, &sizes, i, |batch, token| 2 - 2 * batch + token, false))?;
    stream.write(&[7, 4], lengths.view_mut([2])?)?;
    graph.launch(&stream)?;
    assert!(matches!(stream.synchronize(), Err(Error::BadIndex { index: 6, rows: 6, .. })));

    let tokens = [[None, None, Some(0), Some(1), None, Some(0)], [Some(0), Some(1), Some(0), Some(1), None, None]];
    let source = |i: usize| tokens[i / 288][i / 16 % 6].map(|token: usize| (i / 96 * 2 + token) * 16 + i % 16);
    let turned = |i: usize, at| tables.turn(&k.1, &sizes, at, |_, _| i / 16 % 6, false);
    check_near(&stream, &keys, 1.0, |i| source(i).map_or(term(f64::NAN), |at| turned(i, at)))?;
    values.check_equals(&stream, |i| source(i).map_or(T::nan(), |at| T::round_from(v.1[at])))
}

fn a_bad_position_is_skipped_and_reported(gpu: &Gpu) -> Outcome {
    let (stream, sizes) = (gpu.stream()?, [1, 1, 2, 2]);
    let (zeros, ones) = (stream.zeros::<f32>(3)?, stream.upload(&[1f32; 3])?);
    let rotary = Rotary::new(zeros.view([3, 1])?, ones.view([3, 1])?);
    for bad in [-1, 3, i64::MIN] {
        let (mut q, mut k) = (stream.upload(&[1f32, 2.0, 3.0, 4.0])?, stream.zeros(4)?);
        let positions = stream.upload(&[bad, 2])?;
        rotary.positions(positions.view([2])?).run_in_place(&stream, q.view_mut(sizes)?, k.view_mut(sizes)?)?;
        assert!(matches!(stream.synchronize(), Err(Error::BadIndex { index, rows: 3, .. }) if index == bad));
        assert_eq!(stream.download(&q)?, [1.0, 2.0, -4.0, 3.0]);
    }
    Ok(())
}

fn bad_arguments_are_refused(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    let (x, mut q, mut k) = (stream.zeros::<f32>(24)?, stream.zeros::<f32>(24)?, stream.zeros::<f32>(24)?);
    let (lengths, good) = (stream.zeros::<i32>(3)?, [1, 1, 2, 4]);
    let tables = |sizes: &[usize]| x.view(sizes).map(|table| Rotary::new(table, table));
    let rotary = tables(&[2, 2])?;
    for (rotary, q_sizes, k_sizes, name) in [
        (rotary, &[2, 4][..], good, "q"),
        (rotary, &[1, 1, 2, 3], good, "q"),
        (rotary, &good, [1, 1, 3, 4], "k"),
        (tables(&[1, 2])?, &good, good, "cos"),
        (tables(&[2, 3])?, &good, good, "cos"),
        (tables(&[2, 2, 2])?, &good, good, "cos"),
        (Rotary::new(x.view([2, 2])?, x.view([2, 4])?), &good, good, "sin"),
        (rotary.key_lengths(lengths.view([3])?), &good, good, "key_lengths"),
        (rotary.positions(lengths.view([3])?), &good, good, "positions"),
    ] {
        assert_refuses(rotary.run_in_place(&stream, q.view_mut(q_sizes)?, k.view_mut(k_sizes)?), name);
    }
    let (keys, values) = k.view_mut([1, 1, 5, 4])?.split_at(2, 3)?;
    let uneven = rotary.run_into_cache(&stream, q.view_mut(good)?, x.view(good)?, x.view(good)?, keys, values);
    assert_refuses(uneven, "value_cache");
    Ok(())
}
