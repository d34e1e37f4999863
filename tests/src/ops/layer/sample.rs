//! `ops::argmax` and `ops::sample`.

use super::{draw, for_types};
use crate::harness::{Case, Outcome, cases};
use crate::ops::array::{Array, Placement, any_sizes};
use crate::ops::{assert_refuses, property};
use ferrogemm::{Float, Gpu, Layout, Stream, ops};

pub fn cases() -> Vec<Case> {
    let mut cases = cases![
        ties_infinities_and_nan,
        draws_follow_the_softmax,
        a_draw_depends_on_its_seed_and_counter_alone,
        bad_arguments_are_refused,
    ];
    cases.extend(for_types![argmax_of_any_layout]);
    cases
}

fn check_argmax<T: Float>(stream: &Stream, logits: Layout, out: Layout) -> Outcome {
    let (length, (logits, values)) = (logits.sizes()[out.rank()], draw::<T>(stream, logits, 1, 9.0)?);
    let first_largest = |row: &[f64]| (0..length).fold(0, |best, i| if row[i] > row[best] { i } else { best });
    let mut out = Array::new(stream, out, -1i64, |_| -1)?;
    ops::argmax(stream, logits.view()?, out.view_mut()?)?;
    out.check_equals(stream, |row| first_largest(&values[row * length..]) as i64)
}

fn argmax_of_any_layout<T: Float>(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    check_argmax::<T>(&stream, [2, 9000].into(), [2].into())?;
    check_argmax::<T>(&stream, [8195].into(), [0; 0].into())?;
    property(4, (any_sizes(), Placement::any(), Placement::any()), |(sizes, logits, out)| {
        let (outer, length) = (&sizes[..sizes.len().min(1)], sizes.last().map_or(1, |&length| length.max(1)));
        check_argmax::<T>(&stream, logits.input(&[outer, &[length]].concat()), out.output(outer))
    })
}

fn ties_infinities_and_nan(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    let value = |index: usize| match (index / 5000, index % 5000) {
        (1, 4000) => -f32::NAN,
        (1, 7) => f32::INFINITY,
        (2, 2500) => -0.0,
        (2, 4999) => 0.0,
        _ => f32::NEG_INFINITY,
    };
    let (logits, mut out) = (Array::new(&stream, [3, 5000], 0.0, value)?, stream.upload(&[9u32; 3])?);
    ops::argmax(&stream, logits.view()?, out.view_mut([3])?)?;
    assert_eq!(stream.download(&out)?, [0, 4000, 2500]);
    Ok(())
}

/// Rows share their logits and differ in their number; launches of a graph differ in the counters.
fn draws_follow_the_softmax(gpu: &Gpu) -> Outcome {
    let (stream, chances) = (gpu.stream()?, [0.5, 0.25, 0.0, 0.125, 0.1, 0.025]);
    let (rows, launches) = if gpu.is_emulated() { (100, 8) } else { (10_000, 100) };
    let logits = stream.upload(&chances.map(|chance: f64| (0.5 * chance.ln() + 20.0) as f32))?;
    let (mut counters, mut out) = (stream.zeros::<i32>(rows)?, stream.zeros::<u32>(rows)?);
    let graph = stream.capture(|stream| {
        let logits = logits.view([6])?.broadcast([rows, 6])?;
        ops::sample(stream, logits, 0.5, 7, counters.view_mut([rows])?, out.view_mut([rows])?)
    })?;
    let (mut counts, mut repeats, mut before) = ([0.0; 6], 0.0, vec![9; rows]);
    for _ in 0..launches {
        graph.launch(&stream)?;
        let drawn = stream.download(&out)?;
        drawn.iter().for_each(|&column| counts[column as usize] += 1.0);
        repeats += drawn.iter().zip(&before).filter(|(now, before)| now == before).count() as f64;
        before = drawn;
    }
    let is_likely = |count: f64, draws: usize, chance: f64| {
        (count - draws as f64 * chance).abs() <= 4.5 * (draws as f64 * chance * (1.0 - chance)).sqrt()
    };
    assert!(counts.iter().zip(chances).all(|(&count, chance)| is_likely(count, rows * launches, chance)), "{counts:?}");
    assert!(is_likely(repeats, rows * (launches - 1), chances.iter().map(|p| p * p).sum()), "{repeats} repeats");
    assert_eq!(stream.download(&counters)?, vec![launches as i32; rows]);
    Ok(())
}

fn a_draw_depends_on_its_seed_and_counter_alone(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    let (packed, values) = draw::<f32>(&stream, [6001], 1, 1.0)?;
    let spread = Array::new(&stream, Layout::strided([6001], [2]), f32::NAN, |i| values[i] as f32)?;
    let choose = |logits: &Array<f32>, temperature, seed, counter: u64| -> anyhow::Result<usize> {
        let (mut counters, mut out) = (stream.upload(&[counter])?, stream.zeros::<i32>(1)?);
        ops::sample(&stream, logits.view()?, temperature, seed, counters.view_mut([0; 0])?, out.view_mut([0; 0])?)?;
        assert_eq!(stream.download(&counters)?, [counter + 1]);
        Ok(stream.download(&out)?[0] as usize)
    };
    let first = choose(&packed, 1.0, 3, 5)?;
    assert_eq!(choose(&spread, 1.0, 3, 5)?, first);
    assert_ne!(choose(&packed, 1.0, 4, 5)?, first);
    assert_ne!(choose(&packed, 1.0, 3, 5 + (1 << 32))?, first);
    assert_eq!(values[choose(&packed, 0.0, 3, 5)?], values.iter().copied().fold(0.0, f64::max));
    Ok(())
}

fn bad_arguments_are_refused(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    let (x, mut counters, mut out) = (stream.zeros::<f32>(6)?, stream.zeros::<i32>(3)?, stream.zeros::<i32>(3)?);
    assert_refuses(ops::argmax(&stream, x.view([2, 3])?, out.view_mut([3])?), "out");
    assert_refuses(ops::argmax(&stream, x.view([2, 0])?, out.view_mut([2])?), "logits");
    for (temperature, rows, name) in [(-1.0, 2, "temperature"), (f64::NAN, 2, "temperature"), (1.0, 1, "counters")] {
        let (counters, out) = (counters.view_mut([rows])?, out.view_mut([2])?);
        assert_refuses(ops::sample(&stream, x.view([2, 3])?, temperature, 0, counters, out), name);
    }
    Ok(())
}
