//! From a thread's sums to results: `epilogue(activation(alpha·scales·sum + beta·out + bias) + residual)`.
//!
//! [`finish`] is that arithmetic, for every family of kernels. Two things vary. The last function is an
//! [`Epilogue`], which may be a user's. Where the scales and terms come from is up to the [`Inputs`]: most kernels read them [from
//! memory](InMemory) as they go, and Hopper's can fetch them into registers ahead.

mod activation;
mod direct;
mod spaced;

pub use direct::{Fragments, InMemory, Place, Scaled, Spread, Terms, is_other, part, store, store_exact};
pub use spaced::Spaced;

use crate::abi::gemm::EpilogueParams;
use crate::number::Real;
use activation::activate;

/// The last step: a function of a thread's values and of where they belong. `()` is the one that changes nothing.
pub trait Epilogue<R> {
    /// Whether this is such a one, so that a kernel may leave it out.
    const IS_IDENTITY: bool = false;

    /// Uses the time in which the kernel ahead is still running.
    ///
    /// # Safety
    /// Its own parameters are as the host makes them.
    #[inline(always)]
    unsafe fn warm_up(&self) {}

    /// Applies it. Value i lies `offset(i)` rows and columns from `place`, and is never stored if that is outside.
    ///
    /// # Safety
    /// Its own parameters describe live memory.
    unsafe fn apply(&self, values: &mut [R], place: &Place, offset: impl Fn(usize) -> (u32, u32));
}

impl<R> Epilogue<R> for () {
    const IS_IDENTITY: bool = true;

    #[inline(always)]
    unsafe fn apply(&self, _: &mut [R], _: &Place, _: impl Fn(usize) -> (u32, u32)) {}
}

/// How an operand's scale varies over a thread's values.
pub enum Scale<R> {
    Absent,
    Common(R),
    Varying,
}

/// An input that has an element for each value.
#[derive(Clone, Copy)]
pub enum Input {
    /// The [varying](Scale::Varying) scale of `a`, on side 0, or of `b`.
    Scale(usize),
    /// One of [`EpilogueParams::terms`].
    Term(usize),
    /// [`EpilogueParams::factor`].
    Factor,
}

/// One of the steps that follow the scaling.
#[derive(Clone, Copy)]
pub enum Step<R> {
    /// Adds an input, times a factor.
    Add(Input, R),
    Activate,
}

/// What an epilogue reads besides the sums.
pub trait Inputs<R> {
    /// Whether the values are all of a thread's sums, so that an instruction here is repeated up to 192 times.
    const UNROLLED: bool;

    /// Where value 0 belongs.
    fn place(&self) -> Place;

    /// The rows and columns from there to value `index`.
    fn offset(index: usize) -> (u32, u32);

    /// The scale of `a`, on side 0, or of `b`.
    #[inline(always)]
    fn scale(&self, _e: &EpilogueParams, _side: usize) -> Scale<R> {
        Scale::Absent
    }

    /// Whether a [factor](Input::Factor) takes the activation's place.
    #[inline(always)]
    fn has_factor(&self, _e: &EpilogueParams) -> bool {
        false
    }

    /// Calls `step` for the old output and the bias, for the activation if it `activates`, and for the residual, as far as there are any.
    fn for_each_step(&self, e: &EpilogueParams, activates: bool, step: impl FnMut(Step<R>));

    /// Replaces each value by `combine` of it and its own element of `input`.
    ///
    /// # Safety
    /// The product has that input, in live memory. If the inputs are [unrolled](Self::UNROLLED), the whole warp calls it.
    unsafe fn zip(&self, e: &EpilogueParams, input: Input, values: &mut [R], combine: impl Fn(R, R) -> R);
}

/// Turns sums into results, all but the rounding. `gate` holds the matching sums of the gate's product, if any.
///
/// # Safety
/// `e` and `epilogue` describe live memory, and `inputs` can read whatever `e` names, for these values.
#[inline(always)]
pub unsafe fn finish<R: Real, E: Epilogue<R>, I: Inputs<R>>(
    e: &EpilogueParams,
    epilogue: &E,
    inputs: &I,
    values: &mut [R],
    mut gate: Option<&mut [R]>,
) {
    let alpha = R::scalar(&e.alpha);
    let mut common = alpha;
    for side in 0..2 {
        match inputs.scale(e, side) {
            Scale::Absent => {}
            Scale::Common(scale) => common = common * scale,
            // SAFETY: the product has this scale.
            Scale::Varying => unsafe { inputs.zip(e, Input::Scale(side), values, |sum, scale| sum * scale) },
        }
    }
    // Skipping a pass over all the accumulators is worth a branch.
    if !I::UNROLLED || common != R::constant(1.0) {
        each(values, |sum| sum * common);
    }

    let activates = gate.is_some() || inputs.has_factor(e) || activation::is_set(e);
    inputs.for_each_step(
        e,
        activates,
        #[inline(always)]
        // SAFETY: a step names only a term that the product has, and so does `has_factor`.
        |step| unsafe {
            match (step, &mut gate) {
                (Step::Add(input, factor), _) => {
                    inputs.zip(e, input, values, |value, element| element.fma(factor, value))
                }
                (Step::Activate, None) if inputs.has_factor(e) => {
                    inputs.zip(e, Input::Factor, values, |value, factor| value * factor)
                }
                (Step::Activate, None) => activate::<R, I>(e, values),
                (Step::Activate, Some(gate)) => {
                    each(gate, |sum| sum * alpha);
                    activate::<R, I>(e, gate);
                    (0..values.len()).for_each(|i| values[i] = values[i] * gate[i]);
                }
            }
        },
    );
    if const { !E::IS_IDENTITY } {
        // SAFETY: its parameters describe live memory.
        unsafe { epilogue.apply(values, &inputs.place(), I::offset) };
    }
}

/// [`finish`], for a few values whose inputs are read from memory, with the types that `T` allows.
///
/// # Safety
/// `e` and `epilogue` describe live memory, and `at` is bounded by the output's edges.
#[inline(always)]
pub unsafe fn finish_at<T: Terms, S: Spread, const N: usize>(
    e: &EpilogueParams,
    epilogue: &impl Epilogue<T::Real>,
    at: &Place,
    values: &mut [T::Real; N],
    gate: Option<&mut [T::Real]>,
) {
    // SAFETY: `at` keeps every read inside its matrix.
    unsafe { finish(e, epilogue, &InMemory::<T, S>::new(at), values, gate) }
}

/// Replaces each value by `function` of it.
#[inline(always)]
fn each<R: Real>(values: &mut [R], function: impl Fn(R) -> R) {
    for i in 0..values.len() {
        values[i] = function(values[i]);
    }
}
