//! A short cut for the commonest calls on PyTorch's tensors: a linear layer, its gradients, and plain attention.
//!
//! A small model runs only as fast as the host can queue its work. So this reads tensors and makes results with no Python
//! code in between. It declines whatever is unusual, and the package then takes its general way, which also words errors.

use crate::attention::Inputs;
use crate::dlpack::Exchange;
use crate::error::Result;
use crate::matmul::{Options, multiply};
use crate::operand::{Operand, layout_of, with_view};
use crate::stream::Stream;
use crate::weights::Weights;
use ferrogemm::{Layout, bf16, f16, ops};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

type Tensor<'py> = Bound<'py, PyAny>;

/// What the short cut needs of PyTorch.
#[pyclass(frozen, module = "ferrogemm._native")]
pub struct Tensors {
    /// PyTorch has had this since 2.10. Without it, a tensor's attributes are read.
    exchange: Option<Exchange>,
    /// The name of each type whose product has the same type.
    dtypes: Py<PyDict>,
    /// From a GPU's number to the handle of its current stream.
    current_handle: Py<PyAny>,
    /// From a GPU's number and a handle to a [`Stream`].
    borrow: Py<PyAny>,
    /// Gives the number of the current GPU.
    current_device: Py<PyAny>,
    /// From sizes, strides and a type to a tensor on the current GPU. It skips the dispatcher, which takes 2 µs.
    allocate: Py<PyAny>,
}

#[pymethods]
impl Tensors {
    #[new]
    fn new(
        py: Python,
        plain_types: Vec<Py<PyAny>>,
        dtypes: Py<PyDict>,
        current_handle: Py<PyAny>,
        borrow: Py<PyAny>,
        current_device: Py<PyAny>,
        allocate: Py<PyAny>,
    ) -> Self {
        Self { exchange: Exchange::of(py, plain_types), dtypes, current_handle, borrow, current_device, allocate }
    }

    /// Whether it can tell at once that all which are given are plain and dense. Most that hold floats on a GPU are.
    fn are_plain(&self, tensors: &Bound<PyTuple>) -> bool {
        self.exchange.as_ref().is_some_and(|exchange| {
            let is_plain = |tensor: &Tensor| exchange.read(tensor).is_some_and(|(_, operand)| operand.address != 0);
            tensors.iter_borrowed().all(|tensor| tensor.is_none() || is_plain(&tensor))
        })
    }

    /// The fields of the package's `Operand`, for a tensor that the short cut could read on this GPU.
    fn describe<'py>(&self, tensor: &Tensor<'py>, device: usize) -> PyResult<Option<Bound<'py, PyTuple>>> {
        let (py, mut reader) = (tensor.py(), Reader { tensors: self, device: Some(device) });
        let Some(operand) = reader.read(tensor) else { return Ok(None) };
        let (sizes, strides) = (PyTuple::new(py, operand.layout.sizes())?, PyTuple::new(py, operand.layout.strides())?);
        (operand.address, operand.dtype(), sizes, strides).into_pyobject(py).map(Some)
    }

    /// The product of `a` and a matrix `b`, or if it is `transposed` that of `a` and `bᵀ`, as a new tensor.
    fn product<'py>(
        &self,
        a: &Tensor<'py>,
        b: &Tensor<'py>,
        bias: Option<&Tensor<'py>>,
        options: Options,
        transposed: bool,
    ) -> Result<Option<Tensor<'py>>> {
        let mut reader = Reader { tensors: self, device: None };
        let (Some(left), Some(right), Some(bias)) = (reader.read(a), reader.read(b), reader.read_any(bias)) else {
            return Ok(None);
        };
        let right = if transposed && right.layout.rank() == 2 { right.with_layout(right.layout.t()) } else { right };
        let (Some((k, batch)), &[depth, n]) = (left.layout.sizes().split_last(), right.layout.sizes()) else {
            return Ok(None);
        };
        if *k != depth {
            return Ok(None);
        }
        let (result, out) = reader.empty(a, &left, Layout::packed(&[batch, &[n]].concat()[..]))?;
        let stream = reader.stream(a.py())?;
        let queue = stream.get().queue()?;
        a.py().detach(|| multiply(queue, &left, &right, bias.as_ref(), &out, options))?;
        Ok(Some(result))
    }

    /// The product of `a` and one matrix of quantised weights, as a new tensor.
    fn product_with_weights<'py>(
        &self,
        a: &Tensor<'py>,
        b: &Weights,
        gate: Option<&Weights>,
        bias: Option<&Tensor<'py>>,
        residual: Option<&Tensor<'py>>,
        options: Options,
    ) -> Result<Option<Tensor<'py>>> {
        let mut reader = Reader { tensors: self, device: None };
        let (Some(left), Some(bias), Some(residual)) =
            (reader.read(a), reader.read_any(bias), reader.read_any(residual))
        else {
            return Ok(None);
        };
        let (Some((_, batch)), &[n, _]) = (left.layout.sizes().split_last(), b.sizes()) else {
            return Ok(None);
        };
        let (result, out) = reader.empty(a, &left, Layout::packed(&[batch, &[n]].concat()[..]))?;
        let stream = reader.stream(a.py())?;
        let queue = stream.get().queue()?;
        a.py().detach(|| b.serve(queue, (&left, gate), &(bias, residual, None), &out, options, false))?;
        Ok(Some(result))
    }

    /// Writes any product to `out`, and says whether it did.
    fn product_into(
        &self,
        a: &Tensor,
        b: &Tensor,
        bias: Option<&Tensor>,
        out: &Tensor,
        options: Options,
    ) -> Result<bool> {
        let (py, mut reader) = (a.py(), Reader { tensors: self, device: None });
        let (Some(a), Some(b), Some(bias), Some(out)) =
            (reader.read(a), reader.read(b), reader.read_any(bias), reader.read(out))
        else {
            return Ok(false);
        };
        if [&a, &b].into_iter().chain(&bias).any(|input| input.meets(&out)) {
            return Ok(false);
        }
        let stream = reader.stream(py)?;
        let queue = stream.get().queue()?;
        py.detach(|| multiply(queue, &a, &b, bias.as_ref(), &out, options))?;
        Ok(true)
    }

    /// The gradients of a [`product`](Self::product) with no activation: that of `a` if `b` is given, that of `b` if
    /// `a` is given, and that of a bias for each column if it is wanted. That of `b` lies in memory as `b` does.
    fn gradients<'py>(
        &self,
        grad: &Tensor<'py>,
        a: Option<&Tensor<'py>>,
        b: Option<&Tensor<'py>>,
        b_is_transposed: bool,
        wants_bias: bool,
        options: Options,
    ) -> Result<Option<[Option<Tensor<'py>>; 3]>> {
        let mut reader = Reader { tensors: self, device: None };
        let (Some(whole), Some(a), Some(b)) = (reader.read(grad), reader.read_any(a), reader.read_any(b)) else {
            return Ok(None);
        };
        // As more rows, the batch is summed inside the product.
        let (Some(rows), Some(a)) = (as_matrix(&whole), a.map_or(Some(None), |a| as_matrix(&a).map(Some))) else {
            return Ok(None);
        };
        let (batch, n) = whole.layout.sizes().split_at(whole.layout.rank() - 1);
        let new = |layout| reader.empty(grad, &whole, layout);

        let for_a = b.as_ref().map(|b| new(Layout::packed(&[batch, &b.layout.sizes()[..1]].concat()[..])));
        let for_b = a.as_ref().map(|a| match (a.layout.sizes()[1], n[0]) {
            (k, n) if b_is_transposed => new(Layout::packed([n, k]).t()),
            (k, n) => new(Layout::packed([k, n])),
        });
        let for_bias = wants_bias.then(|| new(Layout::packed(n)));
        let [(grad_a, for_a), (grad_b, for_b), (grad_bias, for_bias)] =
            [for_a.transpose()?.unzip(), for_b.transpose()?.unzip(), for_bias.transpose()?.unzip()];

        let stream = reader.stream(grad.py())?;
        let queue = stream.get().queue()?;
        grad.py().detach(|| -> Result<()> {
            if let Some((b, out)) = b.zip(for_a) {
                multiply(queue, &whole, &b.with_layout(b.layout.t()), None, &out, options)?;
            }
            if let Some((a, out)) = a.zip(for_b) {
                multiply(queue, &a.with_layout(a.layout.t()), &rows, None, &out, options)?;
            }
            if let Some(out) = for_bias {
                with_view!(rows.view("grad") in [f16, bf16, f32, f64], |rows| {
                    with_view!(out.view_mut("grad") in [f16, bf16, f32, f64], |out| ops::sum(queue, rows, out))
                })?;
            }
            Ok(())
        })?;
        Ok(Some([grad_a, grad_b, grad_bias]))
    }

    /// Attention on four axes with no mask, as a new tensor. It is laid out as `_attention_passes` would have it.
    fn attention<'py>(
        &self,
        inputs: (Tensor<'py>, Tensor<'py>, Tensor<'py>),
        is_causal: bool,
        scale: Option<f64>,
        enable_gqa: bool,
    ) -> Result<Option<Tensor<'py>>> {
        let (py, mut reader) = (inputs.0.py(), Reader { tensors: self, device: None });
        let (Some(q), Some(k), Some(v)) = (reader.read(&inputs.0), reader.read(&inputs.1), reader.read(&inputs.2))
        else {
            return Ok(None);
        };
        let (&[batch, heads, queries, _], &[_, key_heads, keys, _], &[_, _, _, size]) =
            (q.layout.sizes(), k.layout.sizes(), v.layout.sizes())
        else {
            return Ok(None);
        };
        if (is_causal && queries != keys) || (key_heads != heads && !enable_gqa) {
            return Ok(None);
        }
        let sizes = [batch, heads, queries, size];
        let layout = match (1..q.layout.strides()[2]).contains(&q.layout.strides()[1]) {
            true => Layout::strided(sizes, [queries * heads * size, size, heads * size, 1].map(|step| step as isize)),
            false => Layout::packed(sizes),
        };
        let (result, out) = reader.empty(&inputs.0, &q, layout)?;
        let (stream, settings) = (reader.stream(py)?, (scale, None, is_causal.then_some(0), None, 0.0));
        let queue = stream.get().queue()?;
        py.detach(|| Inputs::plain(q, k, v).run(queue, settings, &out, None))?;
        Ok(Some(result))
    }
}

/// Reads the tensors of one call.
struct Reader<'a> {
    tensors: &'a Tensors,
    /// The GPU of the first.
    device: Option<usize>,
}

impl Reader<'_> {
    /// Describes a dense tensor of floats, if it lies on the same GPU as the others.
    fn read(&mut self, tensor: &Tensor) -> Option<Operand> {
        let (device, operand) = match &self.tensors.exchange {
            Some(exchange) => exchange.read(tensor)?,
            None => self.by_attributes(tensor)?,
        };
        // A tensor of zeros may have no memory, and that of a negated view holds the wrong signs.
        let is_as_stored = (operand.address != 0 || operand.layout.is_empty())
            && !tensor.call_method0(intern!(tensor.py(), "is_neg")).ok()?.is_truthy().ok()?;
        (is_as_stored && *self.device.get_or_insert(device) == device).then_some(operand)
    }

    fn by_attributes(&self, tensor: &Tensor) -> Option<(usize, Operand)> {
        let py = tensor.py();
        let (field, call) = (|name| tensor.getattr(name).ok(), |name| tensor.call_method0(name).ok());
        if !field(intern!(py, "is_cuda"))?.is_truthy().ok()? {
            return None;
        }
        let device = call(intern!(py, "get_device"))?.extract().ok()?;
        let dtype = self.tensors.dtypes.bind(py).get_item(field(intern!(py, "dtype"))?).ok()??.extract().ok()?;
        let layout = layout_of(&field(intern!(py, "shape"))?, &call(intern!(py, "stride"))?).ok()?;
        Some((device, Operand { address: call(intern!(py, "data_ptr"))?.extract().ok()?, dtype, layout }))
    }

    /// Reads a tensor that may be left out.
    fn read_any(&mut self, tensor: Option<&Tensor>) -> Option<Option<Operand>> {
        tensor.map_or(Some(None), |tensor| self.read(tensor).map(Some))
    }

    fn stream<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, Stream>> {
        let handle = self.tensors.current_handle.bind(py).call1((self.device,))?;
        Ok(self.tensors.borrow.bind(py).call1((self.device, handle))?.cast_into()?)
    }

    /// A new tensor of the type and device of `like`, which `known` describes.
    fn empty<'py>(&self, like: &Tensor<'py>, known: &Operand, layout: Layout) -> PyResult<(Tensor<'py>, Operand)> {
        let py = like.py();
        let (sizes, strides) = (PyTuple::new(py, layout.sizes())?, PyTuple::new(py, layout.strides())?);
        let tensor = match Some(self.tensors.current_device.bind(py).call0()?.extract()?) == self.device {
            true => self.tensors.allocate.bind(py).call1((sizes, strides, like.getattr(intern!(py, "dtype"))?))?,
            false => like.call_method1(intern!(py, "new_empty_strided"), (sizes, strides))?,
        };
        let address = tensor.call_method0(intern!(py, "data_ptr"))?.extract()?;
        Ok((tensor, Operand { address, ..known.with_layout(layout) }))
    }
}

/// The same elements with all axes but the last as one, if those are evenly spaced.
fn as_matrix(operand: &Operand) -> Option<Operand> {
    let mut axes = operand.layout.sizes().iter().copied().zip(operand.layout.strides().iter().copied()).rev();
    let (columns, step) = axes.next()?;
    let mut axes = axes.filter(|&(size, _)| size != 1);
    let (mut rows, pitch) = axes.next().unwrap_or((1, 0));
    for (size, stride) in axes {
        if pitch.checked_mul(rows as isize) != Some(stride) {
            return None;
        }
        rows *= size;
    }
    Some(operand.with_layout(Layout::strided([rows, columns], [pitch, step])))
}
