//! A chunk of a language model's loss on Hopper, in bf16, with no pass over its logits.
//!
//! The product stores their exponentials, which differ from their gradient in one element and by a factor for each row.
//! `device/src/ops/layer/powers.rs` has the arithmetic.

use super::parked::{Parked, vector_rows};
use super::{Gemm, launch, plan};
use crate::call::Call;
use crate::view::Operand;
use crate::{Layout, Result, Stream, View, bf16, ops};
use ferrogemm_kernels::abi::DType;
use ferrogemm_kernels::abi::hopper::VectorRows;
use ferrogemm_kernels::abi::layer::{LINEAR_POWERS, LOSS_FROM_POWERS, SCALE_ROWS};
use ferrogemm_kernels::abi::ops::{ByToken, LossFromPowers, SEGMENT, SUMMARY_BYTES, ScaleRows};

/// With fewer classes for each column of the hidden states, scaling those costs more than a pass over the logits.
const LEAST_CLASSES_PER_COLUMN: usize = 4;

/// The arrays of [`LinearCrossEntropy`](crate::LinearCrossEntropy) for one chunk of tokens, whose sizes agree.
pub(crate) struct LossChunk<'a> {
    pub hidden: Operand<'a>,
    pub weight: Operand<'a>,
    pub labels: Operand<'a>,
    pub ignored: i64,
    pub logits: Operand<'a>,
    pub losses: Operand<'a>,
    pub grad_losses: Option<Operand<'a>>,
    pub grad_hidden: Option<Operand<'a>>,
    pub grad_weight: Option<Operand<'a>>,
    /// Scales what the weight's gradient held.
    pub beta: f64,
}

impl LossChunk<'_> {
    /// Does the whole chunk if it can, and says whether it did.
    pub fn run_by_powers(&self, stream: &Stream) -> Result<bool> {
        let (&[tokens, width], &[classes, _]) = (self.hidden.layout.sizes(), self.weight.layout.sizes()) else {
            return Ok(false);
        };
        let mut matrices = [Some(&self.hidden), Some(&self.logits), self.grad_hidden.as_ref()].into_iter().flatten();
        let suits = self.hidden.dtype == DType::BF16
            && width > 0
            && classes >= LEAST_CLASSES_PER_COLUMN * width
            && matrices.all(|matrix| vector_rows(matrix).is_some());
        let Some(labels) = as_rows(by_token(&self.labels)).filter(|_| suits) else { return Ok(false) };
        let logits = Gemm::new(view(self.hidden), view(self.weight).t());
        let (mut call, problems) = logits.request.begin(stream, &self.logits)?;
        let Some(product) = problems.first().and_then(|own| Parked::plan(&LINEAR_POWERS, own, call.limits())) else {
            return Ok(false);
        };
        [Some(self.labels), self.grad_losses].iter().flatten().try_for_each(|input| call.reads(input))?;
        [Some(self.losses), self.grad_hidden, self.grad_weight]
            .iter()
            .flatten()
            .try_for_each(|out| call.writes(out))?;

        // A token's record has the vector with its label's logit, its factor, and its segments' summaries.
        let record_bytes = (32 + classes.div_ceil(SEGMENT as usize) * SUMMARY_BYTES as usize).next_multiple_of(32);
        let room_bytes = if self.grad_losses.is_some() { 4 * width } else { 0 };
        let (bytes, mut is_done) = (tokens.saturating_mul(record_bytes + room_bytes), false);
        call.with_scratch(|call| {
            let Some(spare_bytes) = call.scratch_limit().checked_sub(bytes) else { return Ok(()) };
            let room = call.scratch(bytes)?;
            let records = room + (tokens * room_bytes) as u64;
            let [chosen, factors, summaries] =
                [0, 16, 32].map(|offset| ByToken { start: records + offset, stride_bytes: record_bytes as i64 });
            let params = LossFromPowers {
                labels: by_token(&self.labels),
                grad_losses: self.grad_losses.as_ref().map(by_token).unwrap_or_default(),
                losses: by_token(&self.losses),
                powers: self.grad_losses.map(|_| by_token(&self.logits)).unwrap_or_default(),
                summaries,
                chosen,
                factors,
                classes: classes as u32,
                label_dtype: self.labels.dtype,
                ignored: self.ignored,
                fault: call.error_word()?,
            };
            let targets = [params.powers, summaries, chosen].map(|own| as_rows(own).unwrap_or_default());
            product.launch(call, [labels, VectorRows::default()], targets)?;
            is_done = true;
            ops::launch(call, &LOSS_FROM_POWERS, tokens as u32, &params)?;
            self.gradients(call, factors, room, spare_bytes)
        })?;
        Ok(is_done)
    }

    /// `room` has four bytes for each element of the hidden states.
    fn gradients(&self, call: &mut Call, factors: ByToken, room: u64, spare_bytes: usize) -> Result<()> {
        let (powers, sizes) = (view(self.logits), self.hidden.layout.sizes());
        let in_room = |dtype| Operand::foreign(dtype, room, Layout::packed(sizes));
        let scale = |call: &mut Call, matrices: [&Operand; 2]| {
            let are_wide = matrices.map(|matrix| matrix.dtype == DType::F32);
            let params = ScaleRows { factors, matrices: matrices.map(by_token), are_wide, width: sizes[1] as u32 };
            ops::launch(call, &SCALE_ROWS, sizes[0] as u32, &params)
        };
        let multiply = |call: &mut Call, product: Gemm<bf16, bf16>, out: &Operand| {
            let problems = product.request.lower(out)?;
            launch::all(call, None, problems, |problem, limits, _| plan::cached(problem, limits, spare_bytes))
        };
        if let Some(out) = &self.grad_hidden {
            let sums = in_room(DType::F32)?;
            multiply(call, Gemm::new(powers, view(self.weight)), &sums)?;
            scale(call, [&sums, out])?;
        }
        if let Some(out) = &self.grad_weight {
            let scaled = in_room(DType::BF16)?;
            scale(call, [&self.hidden, &scaled])?;
            multiply(call, Gemm::new(powers.t(), view(scaled)).beta(self.beta), out)?;
        }
        Ok(())
    }
}

fn view(matrix: Operand) -> View<bf16> {
    View::new(matrix)
}

fn by_token(array: &Operand) -> ByToken {
    ByToken { start: array.address, stride_bytes: array.layout.strides()[0] as i64 * array.dtype.bytes() as i64 }
}

fn as_rows(array: ByToken) -> Option<VectorRows> {
    Some(VectorRows { address: array.start, pitch_bytes: array.stride_bytes.try_into().ok()? })
}
