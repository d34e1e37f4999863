//! Linear layers on the GPU, in bf16 or in few bits, and how tensors get there.

use crate::checkpoint::Tensor;
use anyhow::{Context, Result, ensure};
use ferrogemm::{Buffer, Code, Float, Gemm, Layout, Stream, View, ViewMut, Weights, WeightsGemm, bf16, f16, ops};
use std::borrow::Cow;
use zerocopy::{FromBytes, Immutable};

enum Matrix {
    Dense(Buffer<bf16>),
    Packed(Box<Weights>),
}

pub struct Linear {
    /// Its weights in runs of one format, each with its number of rows.
    runs: Vec<(Matrix, usize)>,
    bias: Option<Buffer<bf16>>,
    pub bytes: usize,
}

impl Linear {
    /// `out = x·Wᵀ + bias + beta·out`
    pub fn run<T: Float>(&self, stream: &Stream, x: View<bf16>, beta: f64, out: ViewMut<T>) -> ferrogemm::Result<()> {
        let (mut all, mut first) = (out, 0);
        for &(ref matrix, n) in &self.runs {
            let bias = self.bias.as_ref().map(|bias| bias.view(Layout::packed([n]).offset(first))).transpose()?;
            let (bias, out, sizes) = (bias.into_iter(), all.reborrow().narrow(1, first, n)?, [n, x.sizes()[1]]);
            match matrix {
                Matrix::Dense(w) => bias.fold(Gemm::new(x, w.view(sizes)?.t()), Gemm::bias).beta(beta).run(stream, out),
                Matrix::Packed(w) => bias.fold(WeightsGemm::new(x, w), WeightsGemm::bias).beta(beta).run(stream, out),
            }?;
            first += n;
        }
        Ok(())
    }
}

/// Finds the tensor of this name, which should have these sizes.
type Find<'a> = &'a dyn Fn(&str, &[usize]) -> Option<Tensor>;

pub struct Loader<'a> {
    pub stream: &'a Stream,
    /// What to quantise linear layers' floats to.
    pub code: Option<Code>,
    pub find: Find<'a>,
}

impl Loader<'_> {
    /// A module's weight, in bf16.
    pub fn floats(&self, module: &str, sizes: &[usize]) -> Result<Buffer<bf16>> {
        self.join(&[self.tensor(module, "weight", sizes)?]).context(module.to_owned())
    }

    /// One layer for several modules of the same `k` inputs, each with its number of outputs.
    pub fn linear(&self, modules: &[(String, usize)], k: usize) -> Result<Linear> {
        let weights: Result<Vec<_>> = modules.iter().map(|(it, n)| self.tensor(it, "weight", &[*n, k])).collect();
        let biases: Result<Vec<_>> = modules.iter().map(|(it, n)| self.tensor(it, "bias", &[*n])).collect();
        let has_bias = modules.iter().any(|(it, n)| (self.find)(&format!("{it}.bias"), &[*n]).is_some());
        let (mut runs, mut bytes) = (Vec::new(), 0);
        for run in weights?.chunk_by(|a, b| a.kind == b.kind) {
            let n = run.iter().map(|tensor| tensor.sizes[0]).sum();
            let quantize = |code| anyhow::Ok(Weights::quantize(self.stream, self.join(run)?.view([n, k])?, code, 128)?);
            let matrix = match (run[0].kind.as_str(), self.code) {
                ("BF16" | "F16" | "F32", None) => Matrix::Dense(self.join(run)?),
                ("BF16" | "F16" | "F32", Some(code)) => Matrix::Packed(quantize(code)?.into()),
                _ => Matrix::Packed(self.blocks(run, n).context(modules[0].0.clone())?.into()),
            };
            bytes += if let Matrix::Packed(weights) = &matrix { weights.bytes() } else { n * k * size_of::<bf16>() };
            runs.push((matrix, n));
        }
        Ok(Linear { runs, bias: has_bias.then(|| self.join(&biases?)).transpose()?, bytes })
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
            let to = joined.view_mut(Layout::packed(&tensor.sizes).offset(first))?;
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
        // Old files do not align their tensors.
        let aligned = |_| bytes.chunks(size_of::<T>()).flat_map(T::read_from_bytes).collect();
        let values = self.stream.upload(&<[T]>::ref_from_bytes(bytes).map_or_else(aligned, Cow::Borrowed))?;
        Ok(ops::copy(self.stream, values.view(to.sizes())?, to)?)
    }

    /// The `n` rows of GGUF tensors of one kind.
    fn blocks(&self, tensors: &[Tensor], n: usize) -> Result<Weights> {
        let data = self.stream.upload(&tensors.iter().map(|tensor| &*tensor.bytes).collect::<Vec<_>>().concat())?;
        Ok(Weights::from_gguf(self.stream, data.view([n, data.len() / n])?, &tensors[0].kind)?)
    }
}
