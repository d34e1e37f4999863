//! SwiGLU and its gradients.

use super::{Strided, begin, check_sizes, kernel_for};
use crate::ops::{elementwise, launch};
use crate::view::Operand;
use crate::{Float, Result, Stream, View, ViewMut};
use ferrogemm_kernels::abi::Kernel;
use ferrogemm_kernels::abi::layer::{SWIGLU, SWIGLU_BACKWARD};
use ferrogemm_kernels::abi::ops::{BATCH, SwiGlu};

/// `out = silu(gate)·up`, for arrays of the same sizes in f16, bf16 or f32. It is computed in f32 and rounded once.
///
/// Where no gradient needs `gate` and `up`, [`Gemm::gate`](crate::Gemm::gate) does this inside their product.
///
/// ```
/// use ferrogemm::{Gpu, ops};
///
/// let stream = Gpu::emulated()?.stream()?;
/// let (both, mut y) = (stream.upload(&[0f32, 32., 5., 2.])?, stream.zeros(2)?);
/// let half = |start| both.view([1, 4])?.narrow(1, start, 2);
/// ops::swiglu(&stream, half(0)?, half(2)?, y.view_mut([1, 2])?)?;
/// assert_eq!(stream.download(&y)?, [0., 64.]);
/// # Ok::<(), ferrogemm::Error>(())
/// ```
pub fn swiglu<T: Float>(stream: &Stream, gate: View<T>, up: View<T>, out: ViewMut<T>) -> Result<()> {
    let [gate, up, out] = [&gate.operand(), &up.operand(), &out.operand()];
    run(stream, &SWIGLU, BATCH / 2, gate, [("gate", Some(gate)), ("up", Some(up)), ("out", Some(out))], 2)
}

/// The gradients of [`swiglu`], from that of its output. It needs the feature `kernels-backward`.
///
/// With `out`, it also computes the output again, so that the forward pass need not keep it.
pub fn swiglu_backward<T: Float>(
    stream: &Stream,
    gate: View<T>,
    up: View<T>,
    grad_out: View<T>,
    grad_gate: ViewMut<T>,
    grad_up: ViewMut<T>,
    out: Option<ViewMut<T>>,
) -> Result<()> {
    let (gate, out) = (&gate.operand(), out.map(|out| out.operand()));
    let arrays = [
        ("gate", Some(gate)),
        ("up", Some(&up.operand())),
        ("grad_out", Some(&grad_out.operand())),
        ("out", out.as_ref()),
        ("grad_gate", Some(&grad_gate.operand())),
        ("grad_up", Some(&grad_up.operand())),
    ];
    run(stream, &SWIGLU_BACKWARD, 1, gate, arrays, 3)
}

/// Launches a kernel whose threads take `batch` steps at a time. It reads the first `inputs` of the arrays.
fn run<const N: usize>(
    stream: &Stream,
    kernels: &'static [Kernel<SwiGlu<N>>; 3],
    batch: usize,
    gate: &Operand,
    named: [(&'static str, Option<&Operand>); N],
    inputs: usize,
) -> Result<()> {
    let (kernel, arrays) = (kernel_for(kernels, "gate", gate)?, named.map(|(_, array)| array));
    check_sizes(&named, gate.layout.sizes(), "the gate")?;
    let mut call = begin(stream, &arrays[..inputs], &arrays[inputs..])?;
    if gate.layout.is_empty() {
        return Ok(());
    }
    let nest = Strided::nest(&arrays.map(Strided::of), gate.layout.sizes());
    elementwise::for_each_launch(&nest, arrays.map(|array| array.map_or(0, |own| own.dtype.bytes())), |walk, vector| {
        let ctas = elementwise::ctas(&call, walk.steps, batch);
        launch(&mut call, kernel, ctas, &SwiGlu { walk, vector })
    })
}
