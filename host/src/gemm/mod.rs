//! Matrix multiplication: [`validate`] and [`lower`], [`plan`], then [`launch`].

mod complex;
pub(crate) mod gated;
pub(crate) mod ladder;
pub(crate) mod launch;
mod lower;
mod options;
mod own;
mod parked;
pub(crate) mod plan;
mod powers;
pub(crate) mod problem;
mod swiglu;
mod validate;
pub(crate) mod weights;
mod window;

pub use ladder::Rung;
pub use options::{Activation, Precision};
pub use own::{Epilogue, EpilogueArgument};
pub(crate) use powers::LossChunk;
pub use swiglu::{linear_swiglu, swiglu_linear_backward};
pub use weights::{Code, WeightParts, Weights, WeightsGemm};

use crate::call::Call;
use crate::view::Operand;
use crate::{Element, Float, Multiplies, Result, Stream, View, ViewMut};
use lower::Problems;
use own::Applied;
use std::fmt;
use std::marker::PhantomData;

/// A matrix product: `out = activation(alpha·A·B + beta·out + bias) + residual`.
///
/// The last two dimensions of a view are its rows and columns. Those before are batch dimensions, which broadcast to
/// the output's as in NumPy. A view of rank 1 is a vector, and the output then lacks that dimension. Any strides work,
/// and m, n and k may each be up to 2³¹ − 1.
///
/// Sums are kept in f32, or in f64 for f64, and rounded once. The output has the operands' type; for f16 and bf16 it
/// may also be f32. For 8-bit operands it is f16, bf16 or f32. For `i8` it may also be `i32`, which holds the exact sums
/// and so takes no scale and no epilogue; k is at most 131071, so that they cannot overflow.
///
/// ```
/// use ferrogemm::{Gemm, Gpu};
///
/// # fn main() -> ferrogemm::Result<()> {
/// let stream = Gpu::emulated()?.stream()?;
/// let a = stream.upload(&[1.0f32, 2.0, 3.0, 4.0])?;
/// let mut out = stream.zeros::<f32>(4)?;
/// Gemm::new(a.view([2, 2])?, a.view([2, 2])?.t()).run(&stream, out.view_mut([2, 2])?)?;
/// assert_eq!(stream.download(&out)?, [5.0, 11.0, 11.0, 25.0]);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Copy)]
#[must_use = "a `Gemm` does nothing until it is run"]
pub struct Gemm<'a, A, B = A> {
    pub(crate) request: Request<'a>,
    types: PhantomData<(A, B)>,
}

/// A [`Gemm`] without its types.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    a: Operand<'a>,
    b: Operand<'a>,
    gate: Option<Operand<'a>>,
    bias: Option<Operand<'a>>,
    residual: Option<Operand<'a>>,
    /// Of a, b and the gate.
    scales: [Option<Operand<'a>>; 3],
    groups: Option<Operand<'a>>,
    k_groups: Option<Operand<'a>>,
    precision: Precision,
    alpha: f64,
    beta: f64,
    /// The imaginary parts of alpha and beta.
    pub imaginary: [f64; 2],
    activation: Activation,
    pub epilogue: Option<Applied<'a>>,
    rung: Option<Rung>,
}

impl<'a, A: Multiplies<B>, B: Element> Gemm<'a, A, B> {
    /// The product of `a`, which is m×k, and `b`, which is k×n.
    pub fn new(a: View<'a, A>, b: View<'a, B>) -> Self {
        let request = Request {
            a: a.operand(),
            b: b.operand(),
            gate: None,
            bias: None,
            residual: None,
            scales: [None; 3],
            groups: None,
            k_groups: None,
            precision: Precision::Full,
            alpha: 1.0,
            beta: 0.0,
            imaginary: [0.0; 2],
            activation: Activation::Identity,
            epilogue: None,
            rung: None,
        };
        Self { request, types: PhantomData }
    }

    /// Scales the product; 1 by default. If it rounds to 0 in the type of the sums, the operands are not read.
    pub fn alpha(mut self, alpha: f64) -> Self {
        (self.request.alpha, self.request.imaginary[0]) = (alpha, 0.0);
        self
    }

    /// Scales what the output held; 0 by default. If it rounds to 0 in the type of the sums, the output is not read.
    pub fn beta(mut self, beta: f64) -> Self {
        (self.request.beta, self.request.imaginary[1]) = (beta, 0.0);
        self
    }

    /// Adds `bias` before the activation. It broadcasts to the output, so `[n]` gives each column a value and `[m, 1]`
    /// each row. It may have any floating-point type that the output may.
    pub fn bias<T: Float>(mut self, bias: View<'a, T>) -> Self {
        self.request.bias = Some(bias.operand());
        self
    }

    /// Applies `activation` to each result.
    pub fn activation(mut self, activation: Activation) -> Self {
        self.request.activation = activation;
        self
    }

    /// Adds `residual` after the activation. It broadcasts, and takes the same types, as the [bias](Self::bias).
    pub fn residual<T: Float>(mut self, residual: View<'a, T>) -> Self {
        self.request.residual = Some(residual.operand());
        self
    }

    /// Makes this a gated layer, with `gate` shaped as `b`:
    /// `out = activation(alpha·A·gate) ⊙ (alpha·A·B + beta·out + bias) + residual`.
    /// With [`Activation::Silu`] that is SwiGLU.
    pub fn gate(mut self, gate: View<'a, B>) -> Self {
        self.request.gate = Some(gate.operand());
        self
    }

    /// Stores what a function of your own makes of each result, after the activation and the residual. `arguments` are
    /// its parameters after the value and the position. The operands hold f16, bf16 or f32.
    ///
    /// ```no_run
    /// # fn run(stream: &ferrogemm::Stream, squared_relu: &ferrogemm::Epilogue) -> ferrogemm::Result<()> {
    /// let (a, factors) = (stream.upload(&[1.0f32, 2.0, 3.0, 4.0])?, stream.upload(&[0.5f32, 2.0])?);
    /// let mut out = stream.zeros::<f32>(4)?;
    /// ferrogemm::Gemm::new(a.view([2, 2])?, a.view([2, 2])?)
    ///     .epilogue(squared_relu, &[factors.view([2])?.into()])
    ///     .run(stream, out.view_mut([2, 2])?)
    /// # }
    /// ```
    pub fn epilogue(mut self, epilogue: &'a Epilogue, arguments: &'a [EpilogueArgument<'a>]) -> Self {
        self.request.epilogue = Some(Applied { epilogue, arguments });
        self
    }

    /// Allows a faster and less exact way to multiply. One that is not for these operands' type makes running fail.
    ///
    /// ```
    /// use ferrogemm::{Gemm, Gpu, Precision};
    ///
    /// # fn main() -> ferrogemm::Result<()> {
    /// let stream = Gpu::emulated()?.stream()?;
    /// let a = stream.upload(&[1.0f32, 2.0, 3.0, 4.0])?;
    /// let mut out = stream.zeros::<f32>(4)?;
    /// Gemm::new(a.view([2, 2])?, a.view([2, 2])?).precision(Precision::Split).run(&stream, out.view_mut([2, 2])?)?;
    /// assert_eq!(stream.download(&out)?, [7.0, 10.0, 15.0, 22.0]);
    /// # Ok(())
    /// # }
    /// ```
    pub fn precision(mut self, precision: Precision) -> Self {
        self.request.precision = precision;
        self
    }

    /// Multiplies the elements of an 8-bit `a` by `scales`, such as [`ops::quantize`](crate::ops::quantize) gives.
    ///
    /// The sizes say which elements share a scale. They broadcast to those of `a`, with two differences: along k there
    /// is no scale for each element, and a side of s may have ⌈s/128⌉, one for each 128. So `[1]` scales everything,
    /// `[m, 1]` each row, and `[m, ⌈k/128⌉]` each block of 1×128. Only fp8 has blocks along k.
    ///
    /// ```
    /// use ferrogemm::{F8E4M3, Gemm, Gpu};
    ///
    /// # fn main() -> ferrogemm::Result<()> {
    /// let stream = Gpu::emulated()?.stream()?;
    /// let a = stream.upload(&[1.0, 2.0, 3.0, 4.0].map(F8E4M3::from_f32))?;
    /// let (of_rows, of_all) = (stream.upload(&[1.0, 10.0])?, stream.upload(&[0.5])?);
    /// let mut out = stream.zeros::<f32>(4)?;
    /// Gemm::new(a.view([2, 2])?, a.view([2, 2])?.t())
    ///     .scale_a(of_rows.view([2, 1])?)
    ///     .scale_b(of_all.view([1])?)
    ///     .run(&stream, out.view_mut([2, 2])?)?;
    /// assert_eq!(stream.download(&out)?, [2.5, 5.5, 55.0, 125.0]);
    /// # Ok(())
    /// # }
    /// ```
    pub fn scale_a(mut self, scales: View<'a, f32>) -> Self {
        self.request.scales[0] = Some(scales.operand());
        self
    }

    /// As [`scale_a`](Self::scale_a), for `b`: `[n]` scales each column, and `[⌈k/128⌉, ⌈n/128⌉]` each block of 128×128.
    pub fn scale_b(mut self, scales: View<'a, f32>) -> Self {
        self.request.scales[1] = Some(scales.operand());
        self
    }

    /// As [`scale_b`](Self::scale_b), for the [gate](Self::gate).
    pub fn scale_gate(mut self, scales: View<'a, f32>) -> Self {
        self.request.scales[2] = Some(scales.operand());
        self
    }

    /// Gives each group of rows its own `b`, as in a mixture of experts. `a` is m×k, `b` is groups×k×n and the output
    /// m×n. The first `sizes[0]` rows are multiplied by the first matrix, the next `sizes[1]` by the second, and so on.
    /// Any rows that are left keep what they held. A bias, a residual and scales may have a dimension of groups too.
    ///
    /// The sizes are read on the device, so one graph serves any. A size that is negative or overruns m is clamped, and
    /// the stream's next wait returns [`Error::BadSize`](crate::Error::BadSize). There may be up to 4096 groups.
    ///
    /// ```
    /// use ferrogemm::{Gemm, Gpu};
    ///
    /// # fn main() -> ferrogemm::Result<()> {
    /// let stream = Gpu::emulated()?.stream()?;
    /// let (tokens, experts) = (stream.upload(&[1.0f32, 2.0, 3.0])?, stream.upload(&[10.0f32, 20.0, 30.0])?);
    /// let sizes = stream.upload(&[2, 0, 1])?;
    /// let mut out = stream.zeros::<f32>(3)?;
    /// Gemm::new(tokens.view([3, 1])?, experts.view([3, 1, 1])?)
    ///     .groups(sizes.view([3])?)
    ///     .run(&stream, out.view_mut([3, 1])?)?;
    /// assert_eq!(stream.download(&out)?, [10.0, 20.0, 90.0]);
    /// # Ok(())
    /// # }
    /// ```
    pub fn groups(mut self, sizes: View<'a, i32>) -> Self {
        self.request.groups = Some(sizes.operand());
        self
    }

    /// Cuts k into groups, each with its own output, as in the gradient of experts' weights. `a` is m×k, `b` is k×n and
    /// the output groups×m×n. Its first matrix is the product over the first `sizes[0]` of k, its second over the next
    /// `sizes[1]`, and so on. An empty group's product is zero, and any k that is left is not read.
    ///
    /// The sizes are read and checked as those of [`groups`](Self::groups) are. The operands hold f16, bf16, f32 or f64,
    /// and there can be no gate and no [epilogue](Self::epilogue) of your own. It needs the feature `kernels-backward`.
    ///
    /// ```no_run
    /// use ferrogemm::{Gemm, Gpu};
    ///
    /// # fn main() -> ferrogemm::Result<()> {
    /// let stream = Gpu::emulated()?.stream()?;
    /// let (tokens, gradients) = (stream.upload(&[1.0f32, 2.0, 3.0])?, stream.upload(&[10.0f32, 20.0, 30.0])?);
    /// let sizes = stream.upload(&[2, 0, 1])?;
    /// let mut out = stream.zeros::<f32>(3)?;
    /// Gemm::new(tokens.view([3, 1])?.t(), gradients.view([3, 1])?)
    ///     .groups_along_k(sizes.view([3])?)
    ///     .run(&stream, out.view_mut([3, 1, 1])?)?;
    /// assert_eq!(stream.download(&out)?, [50.0, 0.0, 90.0]);
    /// # Ok(())
    /// # }
    /// ```
    pub fn groups_along_k(mut self, sizes: View<'a, i32>) -> Self {
        self.request.k_groups = Some(sizes.operand());
        self
    }

    /// Runs a teaching kernel in place of the tuned ones.
    ///
    /// A rung takes any views, alpha and beta. With any other option, or in a type that it
    /// lacks, running fails. Each matrix of a batch is a launch of its own.
    ///
    /// ```
    /// use ferrogemm::{Gemm, Gpu, Rung};
    ///
    /// let stream = Gpu::emulated()?.stream()?;
    /// let (a, mut out) = (stream.upload(&[1.0f32, 2.0, 3.0, 4.0])?, stream.zeros::<f32>(4)?);
    /// Gemm::new(a.view([2, 2])?, a.view([2, 2])?).rung(Rung::Naive).run(&stream, out.view_mut([2, 2])?)?;
    /// assert_eq!(stream.download(&out)?, [7.0, 10.0, 15.0, 22.0]);
    /// # Ok::<(), ferrogemm::Error>(())
    /// ```
    pub fn rung(mut self, rung: Rung) -> Self {
        self.request.rung = Some(rung);
        self
    }

    /// Queues the product on `stream`, and returns.
    pub fn run<O: Element>(&self, stream: &Stream, out: ViewMut<'_, O>) -> Result<()> {
        self.request.run(stream, &out.operand())
    }

    /// Says, for people to read, which kernels [`run`](Self::run) would choose and why. It queues nothing.
    pub fn explain<O: Element>(&self, stream: &Stream, out: ViewMut<'_, O>) -> Result<String> {
        let text = self.request.explain(stream, &out.operand())?;
        Ok(text.unwrap_or_else(|| "The output is empty, so nothing runs.".into()))
    }

    /// Plans the product and loads its kernels, which the first [`run`](Self::run) would otherwise wait for. It queues
    /// nothing.
    pub fn preload<O: Element>(&self, stream: &Stream, out: ViewMut<'_, O>) -> Result<()> {
        if A::DTYPE.is_complex() {
            return self.request.preload_complex(stream, &out.operand());
        }
        let problems = self.request.lower(&out.operand())?;
        match self.request.rung {
            Some(rung) => ladder::preload(&mut stream.begin()?, rung, problems),
            None => launch::preload(&mut stream.begin()?, self.request.epilogue, problems),
        }
    }
}

impl<A, B> fmt::Debug for Gemm<'_, A, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Request { a, b, alpha, beta, activation, precision, .. } = &self.request;
        let mut fields = f.debug_struct("Gemm");
        fields.field("a", &a.layout).field("b", &b.layout).field("alpha", alpha).field("beta", beta);
        fields.field("activation", activation).field("precision", precision).finish_non_exhaustive()
    }
}

impl Request<'_> {
    fn explain(&self, stream: &Stream, out: &Operand) -> Result<Option<String>> {
        if self.a.dtype.is_complex() {
            return self.explain_complex(stream, out);
        }
        let mut problems = self.lower(out)?;
        let call = stream.begin()?;
        match self.rung {
            Some(rung) => ladder::explain(&call, rung, problems),
            None => Ok(problems.next().map(|problem| {
                let (problem, scratch_limit) = gated::main_launch(&problem, call.scratch_limit());
                plan::explain(&problem, call.limits(), scratch_limit)
            })),
        }
    }

    fn run(&self, stream: &Stream, out: &Operand) -> Result<()> {
        if self.a.dtype.is_complex() {
            return self.run_complex(stream, out);
        }
        let (mut call, problems) = self.begin(stream, out)?;
        match self.rung {
            Some(rung) => ladder::launch(&mut call, rung, problems),
            None => call.with_scratch(|call| launch::all(call, self.epilogue, problems.clone(), plan::cached)),
        }
    }

    /// Validates the request, takes the stream and records the use of each buffer.
    pub fn begin<'s>(&self, stream: &'s Stream, out: &Operand) -> Result<(Call<'s>, Problems)> {
        let problems = self.lower(out)?;
        let mut call = stream.begin()?;
        let optional = [&self.gate, &self.bias, &self.residual, &self.groups, &self.k_groups];
        let optional = optional.into_iter().chain(&self.scales).flatten();
        for operand in [&self.a, &self.b].into_iter().chain(optional) {
            call.reads(operand)?;
        }
        self.epilogue.iter().flat_map(Applied::views).try_for_each(|view| call.reads(view))?;
        call.writes(out)?;
        Ok((call, problems))
    }
}
