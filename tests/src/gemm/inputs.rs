//! A problem's inputs on a device, and the `Gemm` that they make.

use super::array::Array;
use super::problem::Problem;
use super::stored::{OnDevice, with_type};
use ferrogemm::internal::abi::DType;
use ferrogemm::internal::{self, Candidate};
use ferrogemm::{Buffer, Element, F8E4M3, F8E5M2, Gemm, Multiplies, Result, Stream};

/// How to run a product: as a given candidate, or as the planner chooses.
pub type Path = Option<Candidate>;

/// What to do with a product.
#[derive(Clone, Copy)]
pub enum Action<'a> {
    ListCandidates,
    Run(&'a Path),
}

pub struct Inputs {
    pub a: OnDevice,
    b: OnDevice,
    gate: Option<OnDevice>,
    bias: Option<OnDevice>,
    residual: Option<OnDevice>,
    scales: [Option<OnDevice>; 3],
    /// The sizes of the groups, in every other element.
    sizes: Option<Buffer<i32>>,
}

/// Puts a size that no group could have between each two, so that a wrong stride shows.
fn spaced(sizes: &[i32]) -> Vec<i32> {
    sizes.iter().flat_map(|&size| [-7, size]).collect()
}

impl Inputs {
    pub fn upload(stream: &Stream, problem: &Problem) -> Result<Self> {
        let optional = |array: &Option<Array>| array.as_ref().map(|array| array.load(stream)).transpose();
        Ok(Self {
            a: problem.a.load(stream)?,
            b: problem.b.load(stream)?,
            gate: optional(&problem.gate)?,
            bias: optional(&problem.bias)?,
            residual: optional(&problem.residual)?,
            scales: [optional(&problem.scales[0])?, optional(&problem.scales[1])?, optional(&problem.scales[2])?],
            sizes: problem.groups.as_ref().map(|sizes| stream.upload(&spaced(sizes))).transpose()?,
        })
    }

    /// Overwrites the sizes of the groups.
    pub fn regroup(&mut self, stream: &Stream, sizes: &[i32]) -> Result<()> {
        let buffer = self.sizes.as_mut().expect("the problem has no groups");
        stream.write(&spaced(sizes), buffer.view_mut([2 * sizes.len()])?)
    }

    /// Returns the candidates, if it was asked for them.
    pub fn call(
        &self,
        problem: &Problem,
        stream: &Stream,
        out: &mut OnDevice,
        action: Action,
    ) -> Result<Vec<Candidate>> {
        let call = match (self.a.dtype, self.b.dtype) {
            (DType::E4M3, DType::E4M3) => Self::call_as::<F8E4M3, F8E4M3>,
            (DType::E4M3, DType::E5M2) => Self::call_as::<F8E4M3, F8E5M2>,
            (DType::E5M2, DType::E4M3) => Self::call_as::<F8E5M2, F8E4M3>,
            (DType::E5M2, DType::E5M2) => Self::call_as::<F8E5M2, F8E5M2>,
            (DType::I8, _) => Self::call_as::<i8, i8>,
            (dtype, _) => with_type!(dtype, float T => Self::call_as::<T, T>),
        };
        call(self, problem, stream, out, action)
    }

    fn call_as<A: Multiplies<B>, B: Element>(
        &self,
        problem: &Problem,
        stream: &Stream,
        out: &mut OnDevice,
        action: Action,
    ) -> Result<Vec<Candidate>> {
        let gemm = self.gemm::<A, B>(problem)?;
        with_type!(out.dtype, O => match action {
            Action::ListCandidates => return internal::candidates(&gemm, stream, &out.view_mut::<O>()?),
            Action::Run(Some(candidate)) => internal::run_candidate(&gemm, stream, out.view_mut::<O>()?, candidate)?,
            Action::Run(None) => gemm.run(stream, out.view_mut::<O>()?)?,
        });
        Ok(Vec::new())
    }

    fn gemm<A: Multiplies<B>, B: Element>(&self, problem: &Problem) -> Result<Gemm<'_, A, B>> {
        let gemm = Gemm::new(self.a.view()?, self.b.view()?).precision(problem.precision);
        let gemm = problem.rung.map_or(gemm, |rung| gemm.rung(rung));
        let mut gemm = gemm.alpha(problem.alpha).beta(problem.beta).activation(problem.activation);
        if let Some(gate) = &self.gate {
            gemm = gemm.gate(gate.view()?);
        }
        if let Some(bias) = &self.bias {
            gemm = with_type!(bias.dtype, float T => gemm.bias(bias.view::<T>()?));
        }
        if let Some(residual) = &self.residual {
            gemm = with_type!(residual.dtype, float T => gemm.residual(residual.view::<T>()?));
        }
        for (scales, set) in self.scales.iter().zip([Gemm::scale_a, Gemm::scale_b, Gemm::scale_gate]) {
            if let Some(scales) = scales {
                gemm = set(gemm, scales.view()?);
            }
        }
        if let Some(sizes) = &self.sizes {
            let layout = ferrogemm::Layout::strided([sizes.len() / 2], [2]).offset(sizes.len().min(1));
            gemm = if problem.along_k { Gemm::groups_along_k } else { Gemm::groups }(gemm, sizes.view(layout)?);
        }
        Ok(gemm)
    }
}
