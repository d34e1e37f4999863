//! Quantised weights, and products with them.

use crate::error::Result;
use crate::matmul::{Options, choose};
use crate::operand::{Operand, by_type, with_view};
use crate::stream::Stream;
use ferrogemm::{Activation, Code, GptqVersion, WeightsGemm, bf16, f16};
use pyo3::prelude::*;

const CODES: [(&str, Code); 4] = [("int4", Code::Int4), ("int8", Code::Int8), ("fp4", Code::Fp4), ("fp8", Code::Fp8)];
const VERSIONS: [(&str, GptqVersion); 2] = [("gptq", GptqVersion::V1), ("gptq_v2", GptqVersion::V2)];

type Optional = Option<Operand>;

/// A layer's weights on a GPU. Streams' uses of them are tracked.
#[pyclass(frozen, module = "ferrogemm._native")]
pub struct Weights(ferrogemm::Weights);

impl Weights {
    /// Making them waits for the GPU, so it lets go of the GIL.
    fn make(
        stream: &Bound<Stream>,
        make: impl FnOnce(&ferrogemm::Stream) -> Result<ferrogemm::Weights> + Send,
    ) -> Result<Self> {
        let queue = stream.get().queue()?;
        stream.py().detach(|| make(queue)).map(Self)
    }

    /// Queues a product or, if it `explains`, gives the planner's reasons alone. `terms` are the bias, the residual and
    /// the groups.
    pub fn serve(
        &self,
        queue: &ferrogemm::Stream,
        (a, gate): (&Operand, Option<&Self>),
        (bias, residual, groups): &(Optional, Optional, Optional),
        out: &Operand,
        (alpha, beta, activation, precision): Options,
        explains: bool,
    ) -> Result<Option<String>> {
        let activation = choose("activation", activation, Activation::NAMED)?;
        choose("precision", precision, &[("full", ())])?;
        macro_rules! product {
            ($type:ty) => {{
                let mut gemm = WeightsGemm::new(a.typed::<$type>("a")?, &self.0);
                gemm = gemm.alpha(alpha).beta(beta).activation(activation);
                if let Some(gate) = gate {
                    gemm = gemm.gate(&gate.0);
                }
                if let Some(bias) = bias {
                    gemm = with_view!(bias.view("bias") in [$type, f32], |bias| gemm.bias(bias));
                }
                if let Some(residual) = residual {
                    gemm = with_view!(residual.view("residual") in [$type, f32], |residual| gemm.residual(residual));
                }
                if let Some(groups) = groups {
                    gemm = gemm.groups(groups.typed("groups")?);
                }
                with_view!(out.view_mut("out") in [$type, f32], |out| Ok(match explains {
                    true => Some(gemm.explain(queue, out)?),
                    false => gemm.run(queue, out).map(|()| None)?,
                }))
            }};
        }
        by_type!(a as "a": f16 => product!(f16), bf16 => product!(bf16))
    }

    pub fn sizes(&self) -> &[usize] {
        self.0.sizes()
    }
}

#[pymethods]
impl Weights {
    #[staticmethod]
    fn quantize(stream: &Bound<Stream>, w: Operand, code: &str, group: usize) -> Result<Self> {
        let code = choose("code", code, &CODES)?;
        Self::make(
            stream,
            |queue| with_view!(w.view("w") in [f16, bf16, f32], |w| Ok(ferrogemm::Weights::quantize(queue, w, code, group)?)),
        )
    }

    #[staticmethod]
    fn from_gptq(
        stream: &Bound<Stream>,
        qweight: Operand,
        qzeros: Operand,
        scales: Operand,
        g_idx: Option<Vec<i32>>,
        checkpoint_format: &str,
    ) -> Result<Self> {
        let version = choose("checkpoint_format", checkpoint_format, &VERSIONS)?;
        Self::make(stream, |queue| {
            let (qweight, qzeros) = (qweight.typed("qweight")?, qzeros.typed("qzeros")?);
            with_view!(scales.view("scales") in [f16, bf16, f32], |scales| {
                Ok(ferrogemm::Weights::from_gptq(queue, qweight, qzeros, scales, g_idx.as_deref(), version)?)
            })
        })
    }

    #[staticmethod]
    fn from_awq(stream: &Bound<Stream>, qweight: Operand, qzeros: Operand, scales: Operand) -> Result<Self> {
        Self::make(stream, |queue| {
            let (qweight, qzeros) = (qweight.typed("qweight")?, qzeros.typed("qzeros")?);
            with_view!(scales.view("scales") in [f16, bf16, f32], |scales| {
                Ok(ferrogemm::Weights::from_awq(queue, qweight, qzeros, scales)?)
            })
        })
    }

    #[staticmethod]
    fn from_compressed_tensors(
        stream: &Bound<Stream>,
        packed: Operand,
        scale: Operand,
        zeros: Optional,
        shape: Vec<usize>,
        g_idx: Option<Vec<i32>>,
    ) -> Result<Self> {
        Self::make(stream, |queue| {
            let (packed, g_idx) = (packed.typed("weight_packed")?, g_idx.as_deref());
            let zeros = zeros.as_ref().map(|zeros| zeros.typed("weight_zero_point")).transpose()?;
            with_view!(scale.view("weight_scale") in [f16, bf16, f32], |scale| {
                Ok(ferrogemm::Weights::from_compressed_tensors(queue, packed, scale, &shape, zeros, g_idx)?)
            })
        })
    }

    #[staticmethod]
    fn from_mxfp4(stream: &Bound<Stream>, blocks: Operand, scales: Operand) -> Result<Self> {
        Self::make(stream, |queue| {
            Ok(ferrogemm::Weights::from_mxfp4(queue, blocks.typed("blocks")?, scales.typed("scales")?)?)
        })
    }

    #[staticmethod]
    fn from_gguf(stream: &Bound<Stream>, data: Operand, kind: &str) -> Result<Self> {
        Self::make(stream, |queue| Ok(ferrogemm::Weights::from_gguf(queue, data.typed("data")?, kind)?))
    }

    #[getter]
    fn shape(&self) -> Vec<usize> {
        self.sizes().to_vec()
    }

    #[getter]
    fn nbytes(&self) -> usize {
        self.0.bytes()
    }

    fn dequantize(&self, stream: &Bound<Stream>, out: Operand) -> Result<()> {
        let queue = stream.get().queue()?;
        stream
            .py()
            .detach(|| with_view!(out.view_mut("out") in [f16, bf16, f32], |out| Ok(self.0.dequantize(queue, out)?)))
    }

    fn matmul(
        &self,
        stream: &Bound<Stream>,
        inputs: (Operand, Option<Py<Self>>),
        terms: (Optional, Optional, Optional),
        out: Operand,
        options: Options,
        explains: bool,
    ) -> Result<Option<String>> {
        let (queue, inputs) = (stream.get().queue()?, (&inputs.0, inputs.1.as_ref().map(Py::get)));
        stream.py().detach(|| self.serve(queue, inputs, &terms, &out, options, explains))
    }
}
