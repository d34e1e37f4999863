//! Linear layers on the GPU, in bf16 or in few bits, and how tensors get there.

use crate::checkpoint::Tensor;
use anyhow::{Context, Result, ensure};
use ferrogemm::{Buffer, Code, Float, Gemm, Stream, View, ViewMut, Weights, WeightsGemm, bf16, f16, ops};
use zerocopy::{FromBytes, Immutable};

enum Matrix {
    Dense(Buffer<bf16>),
    Quantized(Box<Weights>),
}

/// A layer's rows of weights, in runs of one format, each with its number of rows.
pub struct Linear {
    runs: Vec<(Matrix, usize)>,
    bias: Option<Buffer<bf16>>,
}

impl Linear {
    /// `out = x·Wᵀ + bias + beta·out`
    pub fn run<T: Float>(
        &self,
        stream: &Stream,
        x: View<bf16>,
        beta: f64,
        mut out: ViewMut<T>,
    ) -> ferrogemm::Result<()> {
        let mut first = 0;
        for &(ref matrix, n) in &self.runs {
            let out = out.reborrow().narrow(1, first, n)?;
            let bias = self.bias.as_ref().map(|bias| bias.view([bias.len()])?.narrow(0, first, n)).transpose()?;
            match matrix {
                Matrix::Dense(w) => {
                    let product = Gemm::new(x, w.view([n, w.len() / n])?.t()).beta(beta);
                    bias.into_iter().fold(product, Gemm::bias).run(stream, out)?
                }
                Matrix::Quantized(w) => {
                    bias.into_iter().fold(WeightsGemm::new(x, w).beta(beta), WeightsGemm::bias).run(stream, out)?
                }
            }
            first += n;
        }
        Ok(())
    }

    pub fn bytes(&self) -> usize {
        let bytes = |(matrix, _): &(Matrix, usize)| match matrix {
            Matrix::Dense(w) => w.len() * size_of::<bf16>(),
            Matrix::Quantized(w) => w.bytes(),
        };
        self.runs.iter().map(bytes).sum()
    }
}

/// Finds the tensor of this name, which should have these sizes.
type Find<'a> = &'a dyn Fn(&str, &[usize]) -> Option<Tensor>;

pub struct Loader<'a> {
    pub stream: &'a Stream,
    /// What to quantise linear layers' floats to.
    pub bits: Option<u32>,
    pub find: Find<'a>,
}

impl Loader<'_> {
    /// A module's weight, in bf16.
    pub fn floats(&self, module: &str, sizes: &[usize]) -> Result<Buffer<bf16>> {
        self.join(&[self.tensor(module, "weight", sizes)?]).context(module.to_owned())
    }

    /// One layer for several modules of the same `k` inputs, each with its number of outputs.
    pub fn linear(&self, modules: &[(String, usize)], k: usize) -> Result<Linear> {
        let weights: Vec<_> =
            modules.iter().map(|(it, n)| self.tensor(it, "weight", &[*n, k])).collect::<Result<_>>()?;
        let runs = weights.chunk_by(|a, b| a.kind == b.kind).map(|run| {
            let n = run.iter().map(|tensor| tensor.sizes[0]).sum();
            let matrix = match (run[0].kind.as_str(), self.bits) {
                ("BF16" | "F16" | "F32", None) => Matrix::Dense(self.join(run)?),
                ("BF16" | "F16" | "F32", Some(bits)) => {
                    let code = if bits == 4 { Code::Int4 } else { Code::Int8 };
                    Matrix::Quantized(Weights::quantize(self.stream, self.join(run)?.view([n, k])?, code, 128)?.into())
                }
                _ => Matrix::Quantized(self.blocks(run, n)?.into()),
            };
            Ok((matrix, n))
        });
        let runs = runs.collect::<Result<_>>().context(modules[0].0.clone())?;
        let biases: Result<Vec<_>> = modules.iter().map(|(it, n)| self.tensor(it, "bias", &[*n])).collect();
        let has_bias = modules.iter().any(|(it, n)| (self.find)(&format!("{it}.bias"), &[*n]).is_some());
        Ok(Linear { runs, bias: has_bias.then(|| self.join(&biases?)).transpose()? })
    }

    fn tensor(&self, module: &str, part: &str, sizes: &[usize]) -> Result<Tensor> {
        let name = format!("{module}.{part}");
        let tensor = (self.find)(&name, sizes).context(format!("the model has no {name}"))?;
        ensure!(tensor.sizes == sizes && !sizes.contains(&0), "{name} is {:?}, and not {sizes:?}", tensor.sizes);
        Ok(tensor)
    }

    /// The tensors end to end, in bf16.
    fn join(&self, tensors: &[Tensor]) -> Result<Buffer<bf16>> {
        let len = |tensor: &Tensor| tensor.sizes.iter().product::<usize>();
        let (mut joined, mut first) = (self.stream.zeros(tensors.iter().map(len).sum())?, 0);
        for tensor in tensors {
            let to = joined.view_mut(ferrogemm::Layout::packed(&tensor.sizes).offset(first))?;
            match tensor.kind.as_str() {
                "BF16" => self.convert::<bf16>(&tensor.bytes, to)?,
                "F16" => self.convert::<f16>(&tensor.bytes, to)?,
                "F32" => self.convert::<f32>(&tensor.bytes, to)?,
                _ => self.blocks(std::slice::from_ref(tensor), tensor.sizes[0])?.dequantize(self.stream, to)?,
            }
            first += len(tensor);
        }
        Ok(joined)
    }

    fn convert<T: Float + FromBytes + Immutable>(&self, bytes: &[u8], to: ViewMut<bf16>) -> Result<()> {
        let values = match <[T]>::ref_from_bytes(bytes) {
            Ok(values) => self.stream.upload(values)?,
            // Old files do not align their tensors.
            Err(_) => {
                self.stream.upload(&bytes.chunks(size_of::<T>()).flat_map(T::read_from_bytes).collect::<Vec<_>>())?
            }
        };
        Ok(ops::copy(self.stream, values.view(to.sizes())?, to)?)
    }

    /// The `n` rows of GGUF tensors of one kind.
    fn blocks(&self, tensors: &[Tensor], n: usize) -> Result<Weights> {
        let data = self.stream.upload(&tensors.iter().map(|tensor| &*tensor.bytes).collect::<Vec<_>>().concat())?;
        Ok(Weights::from_gguf(self.stream, data.view([n, data.len() / n])?, &tensors[0].kind)?)
    }
}
