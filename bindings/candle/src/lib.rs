//! [`ferrogemm`]'s matrix product for [candle](candle_core) tensors on a CUDA device.
#![warn(missing_docs)]

mod streams;

pub use ferrogemm::Precision;

use candle_core::backend::BackendStorage;
use candle_core::cuda_backend::CudaDType;
use candle_core::cuda_backend::cudarc::driver::{DevicePtr, DevicePtrMut, DeviceRepr};
use candle_core::{CpuStorage, CudaStorage, CustomOp2, DType, Error, Layout, Result, Shape, Tensor, bail};
use ferrogemm::{Float, Gemm, View, ViewMut, bf16, f16};

/// The product of two tensors of f16, bf16, f32 or f64, as [`Tensor::broadcast_matmul`] defines it, with gradients.
///
/// It runs on the device's own stream. Any strides work, and broadcasting copies nothing.
///
/// ```no_run
/// use candle_core::{Device, Tensor};
///
/// # fn main() -> candle_core::Result<()> {
/// let a = Tensor::new(&[[1f32, 2.0], [3.0, 4.0]], &Device::new_cuda(0)?)?;
/// let product = ferrogemm_candle::matmul(&a, &a.t()?)?;
/// assert_eq!(product.to_vec2::<f32>()?, [[5.0, 11.0], [11.0, 25.0]]);
/// # Ok(()) }
/// ```
pub fn matmul(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    matmul_with(a, b, Precision::Full)
}

/// As [`matmul`], with a [`Precision`] for the product and its gradients, such as `Split` for f32.
pub fn matmul_with(a: &Tensor, b: &Tensor, precision: Precision) -> Result<Tensor> {
    a.apply_op2(b, Matmul { precision })
}

struct Matmul {
    precision: Precision,
}

impl CustomOp2 for Matmul {
    fn name(&self) -> &'static str {
        "ferrogemm-matmul"
    }

    fn cpu_fwd(&self, _: &CpuStorage, _: &Layout, _: &CpuStorage, _: &Layout) -> Result<(CpuStorage, Shape)> {
        bail!("ferrogemm multiplies tensors on a CUDA device, and these are on the CPU")
    }

    fn cuda_fwd(&self, a: &CudaStorage, of_a: &Layout, b: &CudaStorage, of_b: &Layout) -> Result<(CudaStorage, Shape)> {
        let (operands, shape) = ([(a, of_a), (b, of_b)], product_shape(of_a.shape(), of_b.shape())?);
        let storage = match (a.dtype(), b.dtype()) {
            (DType::F16, DType::F16) => self.multiply::<f16>(operands, &shape),
            (DType::BF16, DType::BF16) => self.multiply::<bf16>(operands, &shape),
            (DType::F32, DType::F32) => self.multiply::<f32>(operands, &shape),
            (DType::F64, DType::F64) => self.multiply::<f64>(operands, &shape),
            (a, b) => bail!("ferrogemm multiplies two tensors of f16, bf16, f32 or f64, not {a:?} by {b:?}"),
        };
        Ok((storage?, shape))
    }

    fn bwd(&self, a: &Tensor, b: &Tensor, _: &Tensor, gradient: &Tensor) -> Result<(Option<Tensor>, Option<Tensor>)> {
        let product = |left: &Tensor, right: &Tensor| matmul_with(left, right, self.precision);
        let of_a = || sum_to(product(gradient, &b.t()?)?, a.shape());
        let of_b = || match b.rank() {
            // Weights that a batch shares: one deep product, in place of one for each matrix and their sum.
            2 => product(&a.flatten_to(a.rank() - 2)?.t()?, &gradient.flatten_to(gradient.rank() - 2)?),
            _ => sum_to(product(&a.t()?, gradient)?, b.shape()),
        };
        Ok((a.track_op().then(of_a).transpose()?, b.track_op().then(of_b).transpose()?))
    }
}

impl Matmul {
    fn multiply<T>(&self, [(a, of_a), (b, of_b)]: [(&CudaStorage, &Layout); 2], shape: &Shape) -> Result<CudaStorage>
    where
        T: Float + CudaDType + DeviceRepr,
    {
        let (device, queue) = (a.device(), a.device().cuda_stream());
        // SAFETY: the product writes every element before anything reads one.
        let mut out = unsafe { device.alloc::<T>(shape.elem_count()) }?;
        {
            // These guards record the uses when they are dropped, after the product is queued.
            let (a, _reading_a) = a.as_cuda_slice::<T>()?.device_ptr(&queue);
            let (b, _reading_b) = b.as_cuda_slice::<T>()?.device_ptr(&queue);
            let (out, _writing) = out.device_ptr_mut(&queue);
            // SAFETY: candle's layouts lie within their storage, which it frees in the order of this same stream.
            streams::with(&queue, |stream| unsafe {
                Gemm::new(View::from_raw(a as *const T, layout(of_a))?, View::from_raw(b as *const T, layout(of_b))?)
                    .precision(self.precision)
                    .run(stream, ViewMut::from_raw(out as *mut T, shape.dims())?)
            })
            .map_err(Error::wrap)?;
        }
        Ok(CudaStorage::wrap_cuda_slice(out, device.clone()))
    }
}

fn layout(layout: &Layout) -> ferrogemm::Layout {
    let strides: Vec<_> = layout.stride().iter().map(|&stride| stride as isize).collect();
    ferrogemm::Layout::strided(layout.dims(), strides).offset(layout.start_offset())
}

fn product_shape(a: &Shape, b: &Shape) -> Result<Shape> {
    match (a.dims(), b.dims()) {
        ([a_batch @ .., m, k], [b_batch @ .., rows, n]) if k == rows => {
            let batch = Shape::from(a_batch).broadcast_shape_binary_op(&b_batch.into(), "ferrogemm-matmul")?;
            Ok(batch.extend(&[*m, *n]))
        }
        _ => bail!(
            "{a:?} cannot be multiplied by {b:?}: both need two or more dimensions, and the inner sizes must agree"
        ),
    }
}

/// Adds up the dimensions along which a tensor of this shape was broadcast.
fn sum_to(gradient: Tensor, shape: &Shape) -> Result<Tensor> {
    let added = gradient.rank() - shape.rank();
    let was_broadcast = |&axis: &usize| axis < added || shape.dims()[axis - added] != gradient.dims()[axis];
    let axes: Vec<_> = (0..gradient.rank()).filter(was_broadcast).collect();
    if axes.is_empty() { Ok(gradient) } else { gradient.sum_keepdim(axes)?.reshape(shape) }
}
