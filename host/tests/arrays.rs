//! The feature `ndarray`, in the emulator.

use ferrogemm::{Error, Gpu, HostGemm, Result};
use ndarray::{Array, Array2, arr0, s};

/// Small integers, whose products are exact.
fn integers(rows: usize, columns: usize) -> Array2<f32> {
    Array::from_shape_fn([rows, columns], |(row, column)| ((row * 7 + column * column) % 9) as f32 - 4.0)
}

#[test]
fn any_array_comes_back_as_it_went() -> Result<()> {
    let (stream, whole) = (Gpu::emulated()?.stream()?, integers(6, 10));
    let views = [whole.view(), whole.t(), whole.slice(s![..;-2, 1..;3]), whole.slice(s![..0, ..])];
    for array in views.map(|view| view.into_dyn()).into_iter().chain([whole.broadcast(vec![2, 6, 10]).unwrap()]) {
        let buffer = stream.upload_array(&array)?;
        assert_eq!(stream.download_array(buffer.view(array.shape())?)?, array);
    }
    assert_eq!(stream.download_array(stream.upload_array(&whole)?.view([6, 10])?.t())?, whole.t().into_dyn());
    Ok(())
}

#[test]
fn a_broadcast_that_outgrows_memory_is_an_error() -> Result<()> {
    let (stream, one, huge) = (Gpu::emulated()?.stream()?, arr0(1.0f32), [1 << 31, 1 << 31]);
    assert!(matches!(stream.upload_array(&one.broadcast(huge).unwrap()), Err(Error::OutOfMemory { .. })));
    let buffer = stream.upload_array(&one)?;
    assert!(matches!(stream.download_array(buffer.view([1])?.broadcast(huge)?), Err(Error::OutOfMemory { .. })));
    Ok(())
}

#[test]
fn reversed_and_interleaved_parts_of_one_array_multiply_in_one_step_or_many() -> Result<()> {
    let (gpu, b) = (Gpu::emulated()?, integers(140, 140));
    for limit in [64 << 10, 64 << 20] {
        let (mut got, b) = (integers(90, 140), b.slice(s![..;-2, ..70]));
        let mut want = got.clone();
        let product = got.slice(s![..;-1, ..;2]).dot(&b);
        want.slice_mut(s![.., 1..;-2]).zip_mut_with(&product, |out, product| *out = 2.0 * product - *out);

        let (a, mut out) = got.multi_slice_mut((s![..;-1, ..;2], s![.., 1..;-2]));
        HostGemm::from_arrays(&a, &b).alpha(2.0).beta(-1.0).memory_limit(limit).run_array(&gpu, &mut out)?;
        assert_eq!(got, want);
    }
    Ok(())
}

#[test]
fn empty_sums_give_zeros_and_unequal_sizes_an_error() -> Result<()> {
    let (gpu, mut out) = (Gpu::emulated()?, Array2::from_elem([3, 2], f32::NAN));
    HostGemm::from_arrays(&integers(3, 0), &integers(0, 2)).run_array(&gpu, &mut out)?;
    assert_eq!(out, Array2::<f32>::zeros([3, 2]));
    let unequal = HostGemm::from_arrays(&integers(3, 4), &integers(5, 2)).run_array(&gpu, &mut out);
    assert!(matches!(unequal, Err(Error::InvalidArgument { argument: "b", .. })));
    Ok(())
}
