//! Attention's backward pass: validate and [`lower`], [`plan`], then [`launch`].

mod hopper;
mod launch;
mod lower;
pub(crate) mod plan;
mod schedule;

use super::{Attention, Request};
use crate::call::Call;
use crate::ops::{Region, copy_strided};
use crate::view::Operand;
use crate::{Float, Result, Stream, View, ViewMut};
use ferrogemm_kernels::abi::attention::backward::Params;
use std::fmt;
use std::marker::PhantomData;

/// The gradients of an [`Attention`], which [`Attention::backward`] starts to describe.
///
/// The same arguments give the same bits on every run, and the memory that it needs is linear in the number of tokens.
/// Its kernels come with the feature `kernels-backward`.
#[must_use = "an `AttentionBackward` does nothing until it is run"]
pub struct AttentionBackward<'a, T> {
    pub(crate) request: Backward<'a>,
    element: PhantomData<T>,
}

/// An [`AttentionBackward`] without its type.
pub(crate) struct Backward<'a> {
    forward: Request<'a>,
    out: Operand<'a>,
    lse: Operand<'a>,
    grad_out: Operand<'a>,
    grad_lse: Option<Operand<'a>>,
    grad_bias: Option<Operand<'a>>,
    grad_sinks: Option<Operand<'a>>,
}

impl<'a, T: Float> Attention<'a, T> {
    /// The backward pass of this attention, whose [`run_with_lse`](Self::run_with_lse) gave `out` and `lse`. `grad_out`
    /// is the gradient of a loss with respect to `out`. Every option but [`pages`](Self::pages) is allowed.
    ///
    /// ```
    /// use ferrogemm::{Attention, Gpu};
    ///
    /// # fn main() -> ferrogemm::Result<()> {
    /// let stream = Gpu::emulated()?.stream()?;
    /// let (zeros, v, ones) = (stream.zeros::<f32>(2)?, stream.upload(&[1.0f32, 3.0])?, stream.upload(&[1.0f32; 2])?);
    /// let sizes = [1, 1, 2, 1];
    /// let attention = Attention::new(zeros.view(sizes)?, zeros.view(sizes)?, v.view(sizes)?).causal(true);
    /// let (mut out, mut lse) = (stream.zeros(2)?, stream.zeros(2)?);
    /// attention.run_with_lse(&stream, out.view_mut(sizes)?, lse.view_mut([1, 1, 2])?)?;
    ///
    /// let (mut dq, mut dk, mut dv) = (stream.zeros(2)?, stream.zeros(2)?, stream.zeros(2)?);
    /// attention
    ///     .backward(out.view(sizes)?, lse.view([1, 1, 2])?, ones.view(sizes)?)
    ///     .run(&stream, dq.view_mut(sizes)?, dk.view_mut(sizes)?, dv.view_mut(sizes)?)?;
    /// // The first value has all of the first query's weight, and half of the second's.
    /// let dv = stream.download(&dv)?;
    /// assert!((dv[0] - 1.5).abs() < 1e-6 && (dv[1] - 0.5).abs() < 1e-6);
    /// # Ok(())
    /// # }
    /// ```
    pub fn backward(&self, out: View<'a, T>, lse: View<'a, f32>, grad_out: View<'a, T>) -> AttentionBackward<'a, T> {
        let request = Backward {
            forward: self.request,
            out: out.operand(),
            lse: lse.operand(),
            grad_out: grad_out.operand(),
            grad_lse: None,
            grad_bias: None,
            grad_sinks: None,
        };
        AttentionBackward { request, element: PhantomData }
    }
}

impl<'a, T: Float> AttentionBackward<'a, T> {
    /// Gives the gradient with respect to the log-sum-exp, for a loss that uses that too.
    pub fn grad_lse(mut self, grad_lse: View<'a, f32>) -> Self {
        self.request.grad_lse = Some(grad_lse.operand());
        self
    }

    /// Asks for the gradient of the [bias](Attention::bias). It has the bias's own sizes, and is summed along the axes
    /// on which that broadcasts. It has Q's type or f32.
    pub fn grad_bias<B: Float>(mut self, grad_bias: ViewMut<'a, B>) -> Self {
        self.request.grad_bias = Some(grad_bias.operand());
        self
    }

    /// Asks for the gradient of the [sinks](Attention::sinks). It has the sizes `[heads]`, and Q's type or f32.
    pub fn grad_sinks<S: Float>(mut self, grad_sinks: ViewMut<'a, S>) -> Self {
        self.request.grad_sinks = Some(grad_sinks.operand());
        self
    }

    /// Queues the work on `stream`, and returns. Each gradient has the sizes of its array, and is overwritten. That of
    /// a key past its sequence's length, or of a token after the last packed sequence, is zero.
    pub fn run(
        self,
        stream: &Stream,
        grad_q: ViewMut<'_, T>,
        grad_k: ViewMut<'_, T>,
        grad_v: ViewMut<'_, T>,
    ) -> Result<()> {
        let gradients = [grad_q.operand(), grad_k.operand(), grad_v.operand()];
        let Some((mut call, params)) = self.request.begin(stream, &gradients)? else { return Ok(()) };
        call.with_scratch(|call| plan::best(&params, call.limits(), call.scratch_limit()).launch(call, &params))
    }
}

impl<T> fmt::Debug for AttentionBackward<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Backward { forward: Request { q, k, v, .. }, .. } = &self.request;
        let mut fields = f.debug_struct("AttentionBackward");
        fields.field("q", &q.layout).field("k", &k.layout).field("v", &v.layout).finish_non_exhaustive()
    }
}

impl Backward<'_> {
    /// Validates the request, takes the stream and records the use of each buffer. With no queries there is nothing to
    /// plan, and it queues the zeros itself.
    pub fn begin<'s>(&self, stream: &'s Stream, gradients: &[Operand; 3]) -> Result<Option<(Call<'s>, Params)>> {
        let (params, mut call) = (self.lower(gradients)?, stream.begin()?);
        let outputs = || gradients.iter().chain(&self.grad_bias).chain(&self.grad_sinks);
        for operand in self.forward.inputs().chain([&self.out, &self.lse, &self.grad_out]).chain(&self.grad_lse) {
            call.reads(operand)?;
        }
        outputs().try_for_each(|operand| call.writes(operand))?;
        let Some(mut params) = params else {
            let zero = call.counters(1)?;
            return outputs().try_for_each(|operand| fill(&mut call, zero, operand)).map(|()| None);
        };
        if self.forward.lengths.is_some() || self.forward.packed.is_some() {
            params.problem.fault = call.error_word()?;
        }
        Ok(Some((call, params)))
    }
}

/// Copies the element at `address` to every element of `operand`.
fn fill(call: &mut Call, address: u64, operand: &Operand) -> Result<()> {
    let to = Region::of(operand);
    copy_strided(call, Region { address, strides: &[0; 4][..to.sizes.len()], ..to }, to)
}
