//! The product of activations and [`Weights`].

use super::plan::{self, Plan, Shape};
use super::{Weights, launch, whole};
use crate::call::Call;
use crate::gemm::lower::Problems;
use crate::view::Operand;
use crate::{Activation, Element, Error, Float, Gemm, Layout, Result, Stream, View, ViewMut};
use ferrogemm_kernels::abi::DType;
use std::fmt;

/// A linear layer with quantised weights: `out = activation(alpha·x·Wᵀ + beta·out + bias) + residual`.
///
/// `x` holds f16 or bf16 and is `[.., k]`, and the output is `[.., n]`, of that type or f32. Views, options and sums
/// are as in a [`Gemm`]. The weights are decoded as they are read, and the activations are not rounded. See [`Weights`]
/// for an example.
#[derive(Clone, Copy)]
#[must_use = "a `WeightsGemm` does nothing until it is run"]
pub struct WeightsGemm<'a, T> {
    /// The same product with [stand-ins](stand_in), which checks and lowers it.
    gemm: Gemm<'a, T>,
    weights: &'a Weights,
    gate: Option<&'a Weights>,
}

/// A view of the weights' sizes, as the right operand, that leads to the first record of each matrix and no further.
fn stand_in<T: Element>(weights: &Weights) -> View<'_, T> {
    let layout = match *weights.sizes() {
        [experts, n, k] => {
            Layout::strided([experts, k, n], [(weights.records.len() / experts / size_of::<T>()) as isize, 0, 0])
        }
        _ => Layout::strided(weights.sizes(), [0, 0]).t(),
    };
    View::new(Operand { dtype: T::DTYPE, layout, ..whole(&weights.records) })
}

impl<'a, T: Float> WeightsGemm<'a, T> {
    /// The product of `x` and the transpose of `weights`. A dimension of experts is a batch, unless there are
    /// [groups](Self::groups).
    pub fn new(x: View<'a, T>, weights: &'a Weights) -> Self {
        Self { gemm: Gemm::new(x, stand_in(weights)), weights, gate: None }
    }

    /// As [`Gemm::alpha`].
    pub fn alpha(self, alpha: f64) -> Self {
        Self { gemm: self.gemm.alpha(alpha), ..self }
    }

    /// As [`Gemm::beta`].
    pub fn beta(self, beta: f64) -> Self {
        Self { gemm: self.gemm.beta(beta), ..self }
    }

    /// As [`Gemm::bias`].
    pub fn bias<B: Float>(self, bias: View<'a, B>) -> Self {
        Self { gemm: self.gemm.bias(bias), ..self }
    }

    /// As [`Gemm::activation`].
    pub fn activation(self, activation: Activation) -> Self {
        Self { gemm: self.gemm.activation(activation), ..self }
    }

    /// As [`Gemm::residual`].
    pub fn residual<R: Float>(self, residual: View<'a, R>) -> Self {
        Self { gemm: self.gemm.residual(residual), ..self }
    }

    /// As [`Gemm::gate`]. It takes one launch if both weights were quantised in the same way, and otherwise two.
    pub fn gate(self, gate: &'a Weights) -> Self {
        Self { gemm: self.gemm.gate(stand_in(gate)), gate: Some(gate), ..self }
    }

    /// As [`Gemm::groups`]: `x` is `[m, k]`, and each of the weights' experts takes the next `sizes[i]` rows.
    pub fn groups(self, sizes: View<'a, i32>) -> Self {
        Self { gemm: self.gemm.groups(sizes), ..self }
    }

    /// Queues the product on `stream`, and returns.
    pub fn run<O: Element>(&self, stream: &Stream, out: ViewMut<'_, O>) -> Result<()> {
        self.run_by(stream, &out.operand(), None)
    }

    /// Says, for people to read, which kernel [`run`](Self::run) would choose. It queues nothing.
    pub fn explain<O: Element>(&self, stream: &Stream, out: ViewMut<'_, O>) -> Result<String> {
        let lines = self.plans(stream, &out.operand())?.into_iter().take(5).enumerate().map(|(rank, plan)| {
            format!("{} {plan}, modelled at {:.1} µs", if rank == 0 { "Runs" } else { "  not" }, plan.seconds * 1e6)
        });
        Ok(lines
            .reduce(|text, line| text + "\n" + &line)
            .unwrap_or_else(|| "The output is empty, so nothing runs.".into()))
    }

    /// Loads the kernels that the first [`run`](Self::run) would otherwise wait for. It queues nothing.
    pub fn preload<O: Element>(&self, stream: &Stream, out: ViewMut<'_, O>) -> Result<()> {
        let problems = self.lower(&out.operand())?;
        launch::preload(&mut stream.begin()?, problems, self.weights, self.gate)
    }

    /// Every plan for its main launch, the best first.
    pub(crate) fn plans(&self, stream: &Stream, out: &Operand) -> Result<Vec<Plan>> {
        let Some(problem) = self.lower(out)?.next() else { return Ok(Vec::new()) };
        let is_gated = self.gate.is_some_and(|gate| gate.is_stored_like(self.weights));
        plan::ranked(&Shape::of(&problem, self.weights, is_gated), stream.gpu().limits(), stream.scratch_limit())
    }

    /// Runs it by one of its [plans](Self::plans), or by the best.
    pub(crate) fn run_by(&self, stream: &Stream, out: &Operand, plan: Option<&Plan>) -> Result<()> {
        self.check(out)?;
        let (mut call, problems) = self.gemm.request.begin(stream, out)?;
        [self.weights].into_iter().chain(self.gate).try_for_each(|weights| weights.record_use(&mut call))?;
        call.with_scratch(|call: &mut Call| launch::all(call, problems.clone(), self.weights, self.gate, plan))
    }

    fn lower(&self, out: &Operand) -> Result<Problems> {
        self.check(out)?;
        self.gemm.request.lower(out)
    }

    /// Refuses, in this type's terms, what the [`Gemm`] would take or would describe by its stand-ins.
    fn check(&self, out: &Operand) -> Result<()> {
        let (request, sizes) = (&self.gemm.request, self.weights.sizes());
        let (x, [n, k]) =
            (request.a.layout.sizes(), [self.weights.packed.n, self.weights.packed.k].map(|side| side as usize));
        if !matches!(T::DTYPE, DType::F16 | DType::BF16) {
            return Err(Error::invalid("x", format!("holds {}; quantised weights take f16 or bf16", T::DTYPE.name())));
        }
        for (name, own, last) in [("x", x, k), ("out", out.layout.sizes(), n)] {
            if own.last() != Some(&last) {
                return Err(Error::invalid(
                    name,
                    format!("has sizes {own:?}; for weights of {sizes:?} it must end in {last}"),
                ));
            }
        }
        if let Some(gate) = self.gate.map(Weights::sizes).filter(|&gate| gate != sizes) {
            return Err(Error::invalid("gate", format!("has sizes {gate:?}; it must have the weights', {sizes:?}")));
        }
        match request.groups.as_ref().map(|groups| groups.layout.sizes()) {
            Some(groups) if groups != &sizes[..sizes.len() - 2] || groups.is_empty() => {
                let problem =
                    format!("has sizes {groups:?}; it needs one size for each expert, and the weights are {sizes:?}");
                Err(Error::invalid("groups", problem))
            }
            _ => Ok(()),
        }
    }
}

impl<T> fmt::Debug for WeightsGemm<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("WeightsGemm");
        fields.field("x", &self.gemm.request.a.layout).field("weights", self.weights).field("gate", &self.gate);
        fields.finish_non_exhaustive()
    }
}
