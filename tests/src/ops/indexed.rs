//! The operations whose rows the device chooses: `ops::gather`, `ops::scatter` and `ops::zero_past_groups`.

use super::array::{Array, Placement, noise};
use super::{assert_refuses, property};
use crate::harness::{Case, Outcome, cases};
use ferrogemm::ops::{self, Index};
use ferrogemm::{Element, Error, Gpu, Layout, Stream};
use proptest::{collection::vec, prop_oneof, strategy::Just};

pub fn cases() -> Vec<Case> {
    let mut cases = cases![
        a_long_table_is_reversed,
        many_ctas_scatter_to_few_rows,
        a_scatter_works_with_little_scratch,
        a_scatter_replays_from_a_graph,
        a_bad_index_is_skipped_and_reported,
        an_empty_table_has_no_good_index,
        bad_arguments_are_refused,
        only_rows_past_the_groups_become_zeros,
    ];
    cases.extend([
        Case::new("any_layout::u8_by_i32", |gpu| any_layout(gpu, |bits| bits as u8, |row| row as i32)),
        Case::new("any_layout::u16_by_u32", |gpu| any_layout(gpu, |bits| bits as u16, |row| row as u32)),
        Case::new("any_layout::f32_by_i64", |gpu| any_layout(gpu, |bits| bits as f32, |row| row as i64)),
        Case::new("any_layout::u64_by_u64", |gpu| any_layout(gpu, |bits| bits, |row| row as u64)),
    ]);
    cases
}

/// Gathers, and then scatters other rows back. The indices repeat, and the last of each must win.
fn check<T: Element, I: Index>(
    stream: &Stream,
    layouts: [Layout; 3],
    element: fn(u64) -> T,
    index: fn(usize) -> I,
) -> Outcome {
    let [table, indices, dense] = layouts;
    let (rows, row_len) = (table.sizes()[0], table.sizes()[1..].iter().product::<usize>());
    let row_at = |position: usize| noise(position) as usize % rows;
    let (old, new) = (|i: usize| element(noise(i)), |i: usize| element(!noise(i)));
    let mut table = Array::new(stream, table, element(1), old)?;
    let count = indices.len();
    let indices = Array::new(stream, indices, index(usize::MAX), |position| index(row_at(position)))?;

    let mut out = Array::new(stream, dense, element(2), |_| element(2))?;
    ops::gather(stream, table.view()?, indices.view()?, out.view_mut()?)?;
    out.check_equals(stream, |i| old(row_at(i / row_len) * row_len + i % row_len))?;

    ops::scatter(stream, Array::new(stream, dense, element(3), new)?.view()?, indices.view()?, table.view_mut()?)?;
    let mut last = vec![None; rows];
    (0..count).for_each(|position| last[row_at(position)] = Some(position));
    table.check_equals(stream, |i| last[i / row_len].map_or(old(i), |position| new(position * row_len + i % row_len)))
}

fn any_layout<T: Element, I: Index>(gpu: &Gpu, element: fn(u64) -> T, index: fn(usize) -> I) -> Outcome {
    let stream = gpu.stream()?;
    check(&stream, [[20, 32].into(), [50].into(), [50, 32].into()], element, index)?;
    let sizes = (1..30usize, vec(prop_oneof![0..7usize, Just(16)], 0..3), vec(0..9usize, 0..3));
    property(16, (sizes, [Placement::any(), Placement::any(), Placement::any()]), |((rows, row, indices), places)| {
        let sizes = [[&[rows][..], &row].concat(), indices.clone(), [indices, row].concat()];
        check(&stream, [0, 1, 2].map(|i| places[i].output(&sizes[i])), element, index)
    })
}

fn many_ctas_scatter_to_few_rows(gpu: &Gpu) -> Outcome {
    let count = if gpu.is_emulated() { 3000 } else { 100_000 };
    check(&gpu.stream()?, [[500, 3].into(), [count].into(), [count, 3].into()], |bits| bits as u32, |row| row as u32)
}

fn a_scatter_works_with_little_scratch(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    stream.set_scratch_limit(0);
    check(&stream, [[2500].into(), [900].into(), [900].into()], |bits| bits as u32, |row| row as u32)
}

fn a_scatter_replays_from_a_graph(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    let (rows, mut indices, mut table) =
        (stream.upload(&[1, 2, 3])?, stream.upload(&[0, 0, 1])?, stream.zeros::<i32>(3)?);
    let graph =
        stream.capture(|stream| ops::scatter(stream, rows.view([3])?, indices.view([3])?, table.view_mut([3])?))?;
    graph.launch(&stream)?;
    assert_eq!(stream.download(&table)?, [2, 3, 0]);
    stream.write(&[1, 2, 2], indices.view_mut([3])?)?;
    graph.launch(&stream)?;
    assert_eq!(stream.download(&table)?, [2, 1, 3]);
    Ok(())
}

fn a_long_table_is_reversed(gpu: &Gpu) -> Outcome {
    let (stream, rows) = (gpu.stream()?, 70_000);
    let table = Array::new(&stream, [rows, 4], 0.0, |i| (i / 4) as f32)?;
    let indices = Array::new(&stream, [rows], 0, |i| (rows - 1 - i) as u32)?;
    let mut out = Array::of_nan(&stream, [rows, 4])?;
    ops::gather(&stream, table.view()?, indices.view()?, out.view_mut()?)?;
    out.check_equals(&stream, |i| (rows - 1 - i / 4) as f32)
}

fn a_bad_index_is_skipped_and_reported(gpu: &Gpu) -> Outcome {
    fn with<I: Index + From<i32> + Into<i64>>(stream: &Stream, bad: I) -> Outcome {
        let is_reported = |result| matches!(result, Err(Error::BadIndex { index, rows: 3, .. }) if index == bad.into());
        let (source, indices) = (stream.upload(&[10, 20, 30])?, stream.upload(&[2.into(), bad, 0.into()])?);
        let mut target = stream.upload(&[-1; 3])?;
        ops::gather(stream, source.view([3])?, indices.view([3])?, target.view_mut([3])?)?;
        assert!(is_reported(stream.synchronize()));
        assert_eq!(stream.download(&target)?, [30, -1, 10]);

        let mut target = stream.upload(&[-1; 3])?;
        ops::scatter(stream, source.view([3])?, indices.view([3])?, target.view_mut([3])?)?;
        assert!(is_reported(stream.synchronize()));
        assert_eq!(stream.download(&target)?, [30, -1, 10]);
        Ok(())
    }
    let stream = gpu.stream()?;
    [3, -1, i32::MAX, i32::MIN].into_iter().try_for_each(|bad| with(&stream, bad))?;
    [1 << 32, i64::MIN].into_iter().try_for_each(|bad| with(&stream, bad))
}

fn an_empty_table_has_no_good_index(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    let (mut table, index, mut row) = (stream.zeros::<f32>(0)?, stream.zeros::<u32>(1)?, stream.zeros::<f32>(2)?);
    ops::gather(&stream, table.view([0, 2])?, index.view([1])?, row.view_mut([1, 2])?)?;
    assert!(matches!(stream.synchronize(), Err(Error::BadIndex { index: 0, .. })));
    ops::scatter(&stream, row.view([1, 2])?, index.view([1])?, table.view_mut([0, 2])?)?;
    assert!(matches!(stream.synchronize(), Err(Error::BadIndex { index: 0, .. })));
    Ok(())
}

fn bad_arguments_are_refused(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    let (input, indices, mut out) = (stream.zeros::<f32>(6)?, stream.zeros::<u32>(2)?, stream.zeros::<f32>(6)?);
    assert_refuses(ops::gather(&stream, input.view([2, 3])?, indices.view([2])?, out.view_mut([3, 2])?), "out");
    assert_refuses(ops::gather(&stream, input.view([0; 0])?, indices.view([2])?, out.view_mut([2])?), "table");
    assert_refuses(ops::scatter(&stream, input.view([2, 2])?, indices.view([2])?, out.view_mut([2, 3])?), "rows");
    Ok(())
}

fn only_rows_past_the_groups_become_zeros(gpu: &Gpu) -> Outcome {
    let (stream, [rows, columns]) = (gpu.stream()?, [50, 300]);
    for (sizes, used) in [(&[][..], 0), (&[3, -9, 4], 7), (&[1; 41], 41), (&[i32::MAX; 3], 50)] {
        let groups = stream.upload(sizes)?;
        let mut out = Array::new(&stream, Layout::packed([columns, rows]).t(), 1u16, |_| 2)?;
        ops::zero_past_groups(&stream, groups.view([sizes.len()])?, out.view_mut()?)?;
        out.check_equals(&stream, |i| if i / columns < used { 2 } else { 0 })?;
    }
    let (groups, mut out) = (stream.upload(&[1])?, stream.zeros::<f32>(1)?);
    assert_refuses(ops::zero_past_groups(&stream, groups.view([1, 1])?, out.view_mut([1, 1])?), "sizes");
    assert_refuses(ops::zero_past_groups(&stream, groups.view([1])?, out.view_mut([1])?), "out");
    Ok(())
}
