//! ferrogemm and cudarc both use the device's primary context, so each can work on the other's memory and streams.

use cudarc::driver::{CudaContext, CudaStream, DevicePtr, DevicePtrMut, result, sys};
use ferrogemm::{Gemm, Gpu, Stream, View, ViewMut};
use std::sync::Arc;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const SIDE: usize = 512;
const SHAPE: [usize; 2] = [SIDE, SIDE];

fn main() -> Result<()> {
    let gpu = Gpu::new(0)?;
    let context = CudaContext::new(0)?;
    let matrix: Vec<f32> = (0..SIDE * SIDE).map(|index| (index % 7) as f32 - 3.0).collect();

    check(&matrix, &on_theirs(&gpu, &context.new_stream()?, &matrix)?)?;
    println!("ferrogemm multiplied in cudarc's buffers, on cudarc's stream.");
    context.bind_to_thread()?;
    check(&matrix, &on_ours(&gpu.stream()?, &matrix)?)?;
    println!("cudarc filled and read ferrogemm's buffers, on ferrogemm's stream.");

    let refusal = CudaContext::new(9999).err().map(|error| error.0);
    assert_eq!(refusal, Some(sys::CUresult::CUDA_ERROR_INVALID_DEVICE));
    println!("cudarc gets the driver's own error codes.");
    Ok(())
}

/// Squares a matrix. cudarc owns the memory and the stream.
fn on_theirs(gpu: &Gpu, theirs: &Arc<CudaStream>, matrix: &[f32]) -> Result<Vec<f32>> {
    // A real program keeps this for as long as it has the stream, as it holds the scratch memory.
    // SAFETY: the stream is of this GPU's primary context, and outlives the result.
    let stream = unsafe { Stream::from_raw(gpu, theirs.cu_stream().cast()) }?;
    let (a, mut out) = (theirs.clone_htod(matrix)?, theirs.alloc_zeros::<f32>(matrix.len())?);
    {
        // cudarc records each use when its guard is dropped, which must be after the product is queued.
        let (a, _reading) = a.device_ptr(theirs);
        let (out, _writing) = out.device_ptr_mut(theirs);
        // SAFETY: both slices have this shape's elements, and cudarc frees them only after their recorded uses.
        let (a, out) = unsafe { (View::from_raw(a as *const f32, SHAPE)?, ViewMut::from_raw(out as *mut f32, SHAPE)?) };
        Gemm::new(a, a).run(&stream, out)?;
    }
    let product = theirs.clone_dtoh(&out)?;
    theirs.synchronize()?;
    Ok(product)
}

/// Squares a matrix. ferrogemm owns the memory and the stream.
fn on_ours(stream: &Stream, matrix: &[f32]) -> Result<Vec<f32>> {
    let (mut a, mut out) = (stream.zeros::<f32>(matrix.len())?, stream.zeros::<f32>(matrix.len())?);
    let (raw, mut product) = (stream.as_raw().cast(), vec![0.0; matrix.len()]);
    // SAFETY: the buffer is as long as the slice, and `device_ptr` orders this use with its others.
    unsafe { result::memcpy_htod_async(a.view_mut(SHAPE)?.device_ptr(stream)? as u64, matrix, raw) }?;
    Gemm::new(a.view(SHAPE)?, a.view(SHAPE)?).run(stream, out.view_mut(SHAPE)?)?;
    // SAFETY: likewise, and the vector is not touched until the stream has been waited for.
    unsafe { result::memcpy_dtoh_async(&mut product, out.view(SHAPE)?.device_ptr(stream)? as u64, raw) }?;
    stream.synchronize()?;
    Ok(product)
}

/// The elements are small integers, so the product is exact.
fn check(matrix: &[f32], square: &[f32]) -> Result<()> {
    let want = |at: usize| (0..SIDE).map(|k| matrix[at / SIDE * SIDE + k] * matrix[k * SIDE + at % SIDE]).sum::<f32>();
    match (0..square.len()).step_by(101).find(|&at| square[at] != want(at)) {
        Some(at) => Err(format!("element {at} is {}, and should be {}", square[at], want(at)).into()),
        None => Ok(()),
    }
}
