//! Compares with candle's own product on the CPU, in f64. These tests need a GPU.

use candle_core::{DType, Device, Result, Tensor, Var};
use ferrogemm_candle::{Precision, matmul, matmul_with};

/// Integers from -2 to 2, whose sums are exact until they are rounded to the result's type.
fn integers(shape: &[usize], dtype: DType, device: &Device) -> Result<Tensor> {
    let values = (0..shape.iter().product::<usize>()).map(|index| ((index * index / 7 + shape[0]) % 5) as f64 - 2.0);
    Tensor::from_iter(values, &Device::Cpu)?.reshape(shape)?.to_dtype(dtype)?.to_device(device)
}

fn on_cpu(tensor: &Tensor) -> Result<Tensor> {
    tensor.to_device(&Device::Cpu)?.to_dtype(DType::F64)?.contiguous()
}

#[track_caller]
fn assert_same(got: &Tensor, want: &Tensor) -> Result<()> {
    let values = |tensor: &Tensor| on_cpu(tensor)?.flatten_all()?.to_vec1::<f64>();
    assert_eq!(got.dims(), want.dims());
    assert!(values(got)? == values(&want.to_dtype(got.dtype())?)?, "{got}\nshould be\n{want}");
    Ok(())
}

fn check(a: &Tensor, b: &Tensor) -> Result<()> {
    assert_same(&matmul(a, b)?, &on_cpu(a)?.broadcast_matmul(&on_cpu(b)?)?)
}

#[test]
fn every_type_takes_any_strides_and_broadcasts() -> Result<()> {
    let device = Device::new_cuda(0)?;
    for dtype in [DType::F16, DType::BF16, DType::F32, DType::F64] {
        let of = |shape: &[usize]| integers(shape, dtype, &device);
        check(&of(&[200, 136])?, &of(&[264, 136])?.t()?)?;
        check(&of(&[3, 1, 40, 37])?.narrow(2, 3, 33)?, &of(&[2, 50, 21])?.narrow(1, 7, 37)?)?;
    }
    Ok(())
}

#[test]
fn products_are_ordered_with_candles_own_work_on_any_stream_and_thread() -> Result<()> {
    let chain = |device: Result<Device>| -> Result<()> {
        let device = device?;
        let start = integers(&[512, 512], DType::F32, &device)?;
        let (identity, mut x) = (Tensor::eye(512, DType::F32, &device)?, start.clone());
        for _ in 0..50 {
            x = matmul(&(x + 1.0)?, &identity)?;
        }
        assert_same(&x, &(on_cpu(&start)? + 50.0)?)
    };
    std::thread::scope(|scope| {
        let threads = [Device::new_cuda, Device::new_cuda, Device::new_cuda_with_stream]
            .map(|open| scope.spawn(move || chain(open(0))));
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })
}

#[test]
fn gradients_are_candles() -> Result<()> {
    let device = Device::new_cuda(0)?;
    let shapes: [[&[usize]; 2]; 3] = [[&[9, 7], &[7, 5]], [&[2, 3, 9, 7], &[7, 5]], [&[3, 1, 9, 7], &[2, 7, 5]]];
    for shapes in shapes {
        let gradients = |device: &Device, product: fn(&Tensor, &Tensor) -> Result<Tensor>| -> Result<_> {
            let [a, b] = shapes.map(|shape| Var::from_tensor(&integers(shape, DType::F32, device)?));
            let (a, b) = (a?, b?);
            let found = product(&a, &b)?.sqr()?.sum_all()?.backward()?;
            Ok([a, b].map(|operand| found.get(&operand).unwrap().clone()))
        };
        let (got, want) = (gradients(&device, matmul)?, gradients(&Device::Cpu, Tensor::broadcast_matmul)?);
        got.iter().zip(&want).try_for_each(|(got, want)| assert_same(got, want))?;
    }
    Ok(())
}

#[test]
fn a_precision_is_passed_on() -> Result<()> {
    let a = integers(&[256, 256], DType::F32, &Device::new_cuda(0)?)?;
    assert_same(&matmul_with(&a, &a, Precision::Split)?, &on_cpu(&a)?.matmul(&on_cpu(&a)?)?)?;
    let half = a.to_dtype(DType::F16)?;
    assert!(matmul_with(&half, &half, Precision::Split).unwrap_err().to_string().contains("precision"));
    Ok(())
}

#[test]
fn an_empty_sum_is_zero_and_bad_operands_are_refused() -> Result<()> {
    let device = Device::new_cuda(0)?;
    let of = |shape: &[usize], dtype| integers(shape, dtype, &device);
    let square = of(&[4, 4], DType::F32)?;
    let zeros = matmul(&square.narrow(1, 0, 0)?, &square.narrow(0, 0, 0)?)?;
    assert_same(&zeros, &Tensor::zeros((4, 4), DType::F32, &Device::Cpu)?)?;
    for (a, b, cause) in [
        (square.clone(), of(&[5, 4], DType::F32)?, "inner sizes"),
        (square.clone(), of(&[4], DType::F32)?, "two or more"),
        (square.clone(), of(&[4, 4], DType::F64)?, "F32 by F64"),
        (of(&[2, 4, 4], DType::F32)?, of(&[3, 4, 4], DType::F32)?, "shape mismatch"),
        (on_cpu(&square)?, on_cpu(&square)?, "on the CPU"),
    ] {
        let error = matmul(&a, &b).unwrap_err().to_string();
        assert!(error.contains(cause), "no {cause:?} in {error}");
    }
    Ok(())
}
