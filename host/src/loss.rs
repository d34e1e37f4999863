//! A language model's last layer together with its loss, a chunk of tokens at a time.

use crate::gemm::LossChunk;
use crate::ops::{self, Index};
use crate::{Error, Float, Gemm, Result, Stream, View, ViewMut};

/// The [cross-entropy](ops::cross_entropy) of the logits `hidden·weightᵀ`, of which it holds only a chunk at a time.
///
/// Each chunk's logits are replaced by their gradient, which two more products use at once. So both passes take the
/// same three products as they would with all the logits, and nothing is approximated. It takes f16, bf16 and f32, and
/// needs the feature `kernels-backward`.
///
/// ```no_run
/// # fn main() -> ferrogemm::Result<()> {
/// use ferrogemm::{Gpu, LinearCrossEntropy, bf16};
///
/// let stream = Gpu::new(0)?.stream()?;
/// let (tokens, width, classes) = (8192, 2048, 128_256);
/// let (hidden, weight) = (stream.zeros::<bf16>(tokens * width)?, stream.zeros(classes * width)?);
/// let (labels, share) = (stream.zeros::<i32>(tokens)?, stream.upload(&[1.0 / tokens as f32])?);
/// let (mut chunk, mut losses) = (stream.zeros(2048 * classes)?, stream.zeros(tokens)?);
/// let (mut grad_hidden, mut grad_weight) = (stream.zeros::<bf16>(hidden.len())?, stream.zeros::<f32>(weight.len())?);
/// LinearCrossEntropy::new(hidden.view([tokens, width])?, weight.view([classes, width])?, labels.view([tokens])?)
///     .run_with_gradients(
///         &stream,
///         chunk.view_mut([2048, classes])?,
///         losses.view_mut([tokens])?,
///         share.view([1])?, // These are the gradients of the mean.
///         Some(grad_hidden.view_mut([tokens, width])?),
///         Some(grad_weight.view_mut([classes, width])?),
///     )
/// # }
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use = "a `LinearCrossEntropy` does nothing until it is run"]
pub struct LinearCrossEntropy<'a, T: Float, I: Index> {
    hidden: View<'a, T>,
    weight: View<'a, T>,
    labels: View<'a, I>,
    ignored: i64,
}

impl<'a, T: Float, I: Index> LinearCrossEntropy<'a, T, I> {
    /// `hidden` has the sizes `[tokens, width]`, `weight` has `[classes, width]`, and `labels` has `[tokens]`.
    pub fn new(hidden: View<'a, T>, weight: View<'a, T>, labels: View<'a, I>) -> Self {
        Self { hidden, weight, labels, ignored: -100 }
    }

    /// The label of the tokens that have no loss and no gradient; −100 by default.
    pub fn ignore_index(self, ignored: i64) -> Self {
        Self { ignored, ..self }
    }

    /// Writes each token's loss.
    ///
    /// `chunk` is room for logits, of the sizes `[rows, classes]`: so many tokens are taken at a time. It is fastest
    /// with 2048 rows or more, each of which starts on 16 bytes.
    pub fn run(&self, stream: &Stream, mut chunk: ViewMut<T>, mut losses: ViewMut<f32>) -> Result<()> {
        for (first, rows) in self.chunks(&chunk, &losses)? {
            let (logits, losses) = (chunk.reborrow().narrow(0, 0, rows)?, losses.reborrow().narrow(0, first, rows)?);
            self.run_chunk::<T, T>(stream, first, logits, losses, None)?;
        }
        Ok(())
    }

    /// Also writes the gradients that are given, from those of the losses, which broadcast to `[tokens]`.
    ///
    /// Each gradient holds the inputs' type or f32. The weight's is rounded to its type after each chunk, so more than
    /// a few chunks want f32.
    pub fn run_with_gradients<H: Float, W: Float>(
        &self,
        stream: &Stream,
        mut chunk: ViewMut<T>,
        mut losses: ViewMut<f32>,
        grad_losses: View<f32>,
        mut grad_hidden: Option<ViewMut<H>>,
        mut grad_weight: Option<ViewMut<W>>,
    ) -> Result<()> {
        let chunks = self.chunks(&chunk, &losses)?;
        check_gradient("grad_hidden", grad_hidden.as_ref(), &self.hidden)?;
        check_gradient("grad_weight", grad_weight.as_ref(), &self.weight)?;
        let grad_losses = View::<f32>::new(ops::filling("grad_losses", grad_losses.operand(), losses.sizes())?);
        for (first, rows) in chunks {
            let (logits, losses) = (chunk.reborrow().narrow(0, 0, rows)?, losses.reborrow().narrow(0, first, rows)?);
            let gradients = Gradients {
                losses: grad_losses.narrow(0, first, rows)?,
                hidden: grad_hidden.as_mut().map(|out| out.reborrow().narrow(0, first, rows)).transpose()?,
                weight: grad_weight.as_mut().map(ViewMut::reborrow),
            };
            self.run_chunk(stream, first, logits, losses, Some(gradients))?;
        }
        Ok(())
    }

    /// Does the tokens from `first` on, one for each row of `logits`.
    fn run_chunk<H: Float, W: Float>(
        &self,
        stream: &Stream,
        first: usize,
        mut logits: ViewMut<T>,
        losses: ViewMut<f32>,
        gradients: Option<Gradients<H, W>>,
    ) -> Result<()> {
        let (rows, beta) = (logits.sizes()[0], if first == 0 { 0.0 } else { 1.0 });
        let (hidden, labels) = (self.hidden.narrow(0, first, rows)?, self.labels.narrow(0, first, rows)?);
        let whole = LossChunk {
            hidden: hidden.operand(),
            weight: self.weight.operand(),
            labels: labels.operand(),
            ignored: self.ignored,
            logits: logits.operand(),
            losses: losses.operand(),
            grad_losses: gradients.as_ref().map(|own| own.losses.operand()),
            grad_hidden: gradients.as_ref().and_then(|own| Some(own.hidden.as_ref()?.operand())),
            grad_weight: gradients.as_ref().and_then(|own| Some(own.weight.as_ref()?.operand())),
            beta,
        };
        if whole.run_by_powers(stream)? {
            return Ok(());
        }
        Gemm::new(hidden, self.weight.t()).run(stream, logits.reborrow())?;
        let Some(gradients) = gradients else {
            return ops::cross_entropy(stream, logits.as_view(), labels, self.ignored, losses);
        };
        ops::cross_entropy_backward(stream, logits.reborrow(), labels, self.ignored, gradients.losses, losses)?;
        if let Some(out) = gradients.hidden {
            Gemm::new(logits.as_view(), self.weight).run(stream, out)?;
        }
        gradients.weight.map_or(Ok(()), |out| Gemm::new(logits.as_view().t(), hidden).beta(beta).run(stream, out))
    }

    /// Checks the arguments, and gives each chunk's first token and its rows. No tokens are one empty chunk, which
    /// clears the weight's gradient.
    fn chunks(
        &self,
        chunk: &ViewMut<T>,
        losses: &ViewMut<f32>,
    ) -> Result<impl Iterator<Item = (usize, usize)> + use<T, I>> {
        if size_of::<T>() > 4 {
            return Err(Error::invalid("hidden", "holds f64; it must hold f16, bf16 or f32"));
        }
        let &[tokens, width] = self.hidden.sizes() else {
            return Err(wrong_sizes("hidden", self.hidden.sizes(), "[tokens, width]"));
        };
        let classes = match *self.weight.sizes() {
            [classes @ (1..), own] if own == width => classes,
            _ => return Err(wrong_sizes("weight", self.weight.sizes(), &format!("[1 or more, {width}]"))),
        };
        let rows = match *chunk.sizes() {
            [rows @ (1..), own] if own == classes => rows,
            _ => return Err(wrong_sizes("chunk", chunk.sizes(), &format!("[1 or more, {classes}]"))),
        };
        match [("labels", self.labels.sizes()), ("losses", losses.sizes())].into_iter().find(|own| own.1 != [tokens]) {
            Some((name, sizes)) => Err(wrong_sizes(name, sizes, &format!("[{tokens}]"))),
            None => Ok((0..tokens.max(1)).step_by(rows).map(move |first| (first, rows.min(tokens - first)))),
        }
    }
}

/// The gradient of a chunk's losses, and where the others go.
struct Gradients<'a, H: Float, W: Float> {
    losses: View<'a, f32>,
    hidden: Option<ViewMut<'a, H>>,
    weight: Option<ViewMut<'a, W>>,
}

fn check_gradient<G: Float, T: Float>(name: &'static str, gradient: Option<&ViewMut<G>>, of: &View<T>) -> Result<()> {
    match gradient {
        Some(own) if own.sizes() != of.sizes() => Err(wrong_sizes(name, own.sizes(), &format!("{:?}", of.sizes()))),
        Some(_) if G::DTYPE != T::DTYPE && size_of::<G>() != 4 => {
            Err(Error::invalid(name, format!("holds {}; it must hold the inputs' type or f32", G::DTYPE.name())))
        }
        _ => Ok(()),
    }
}

fn wrong_sizes(name: &'static str, sizes: &[usize], needed: &str) -> Error {
    Error::invalid(name, format!("has the sizes {sizes:?}; it needs {needed}"))
}
