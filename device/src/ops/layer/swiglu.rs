//! SwiGLU: `gate·σ(gate)·up`, where σ is the logistic function.

use super::{Access, Single, Stored, Vector};
use crate::abi::ops::{BATCH, SwiGlu, Walk};
use crate::number::Real;
use crate::ops::for_each_batch;
use crate::ptx::memory::{Words, load_if, store_if};

#[inline(always)]
fn logistic(x: f32) -> f32 {
    (1.0 + Real::exp(-x)).reciprocal()
}

#[inline(always)]
pub(crate) fn gated<A: Access>(gate: Words, up: Words) -> Words {
    A::round(|lane| A::widen(gate, lane) * logistic(A::widen(gate, lane)) * A::widen(up, lane))
}

/// Those of `gate` and `up`, from that of the output; and the output.
#[inline(always)]
pub(crate) fn gradients<A: Access>(gate: Words, up: Words, grad: Words) -> [Words; 3] {
    let (mut silu, mut slope) = ([0.0; 8], [0.0; 8]);
    for lane in 0..A::WIDTH {
        let share = logistic(A::widen(gate, lane));
        silu[lane] = A::widen(gate, lane) * share;
        slope[lane] = silu[lane].fma(1.0 - share, share);
    }
    let (up, grad) = (|lane| A::widen(up, lane), |lane| A::widen(grad, lane));
    [
        A::round(|lane| grad(lane) * up(lane) * slope[lane]),
        A::round(|lane| grad(lane) * silu[lane]),
        A::round(|lane| silu[lane] * up(lane)),
    ]
}

#[inline(always)]
pub unsafe fn forward<T: Stored>(params: &SwiGlu<3>) {
    // SAFETY: the host sets `vector` only if each step of the walk is 16 aligned bytes of every array.
    unsafe { if params.vector { forward_by::<Vector<T>>(&params.walk) } else { forward_by::<Single<T>>(&params.walk) } }
}

/// # Safety
/// Each step of the walk is an `A` of every array.
#[inline(always)]
unsafe fn forward_by<A: Access>(walk: &Walk<3>) {
    const STEPS: usize = BATCH / 2;
    for_each_batch::<STEPS>(
        walk.steps,
        #[inline(always)]
        |steps| {
            let (addresses, mut gates, mut ups) = (walk.at_each(steps), [[0; 4]; STEPS], [[0; 4]; STEPS]);
            // SAFETY: a step of the walk is an `A` of each source, and one of the target that no other step names.
            unsafe {
                for i in 0..STEPS {
                    gates[i] = load_if(steps[i] < walk.steps, addresses[i][0], A::BYTES);
                    ups[i] = load_if(steps[i] < walk.steps, addresses[i][1], A::BYTES);
                }
                for i in 0..STEPS {
                    store_if(steps[i] < walk.steps, addresses[i][2], A::BYTES, gated::<A>(gates[i], ups[i]));
                }
            }
        },
    );
}

/// Both gradients, and the output again if the call has one.
#[inline(always)]
pub unsafe fn backward<T: Stored>(params: &SwiGlu<6>) {
    // SAFETY: the host sets `vector` only if each step of the walk is 16 aligned bytes of every array.
    unsafe {
        if params.vector { backward_by::<Vector<T>>(&params.walk) } else { backward_by::<Single<T>>(&params.walk) }
    }
}

/// # Safety
/// Each step of the walk is an `A` of every array that the call has.
#[inline(always)]
unsafe fn backward_by<A: Access>(walk: &Walk<6>) {
    for_each_batch::<1>(
        walk.steps,
        #[inline(always)]
        |[step]| {
            let ([gate, up, grad, out, grad_gate, grad_up], exists) = (walk.at(step), step < walk.steps);
            // SAFETY: a step of the walk is an `A` of each source.
            let inputs = unsafe {
                [load_if(exists, gate, A::BYTES), load_if(exists, up, A::BYTES), load_if(exists, grad, A::BYTES)]
            };
            let results = gradients::<A>(inputs[0], inputs[1], inputs[2]);
            // SAFETY: and one of each target, which no other step names.
            unsafe {
                store_if(exists, grad_gate, A::BYTES, results[0]);
                store_if(exists, grad_up, A::BYTES, results[1]);
                store_if(exists & (walk.starts[3] != 0), out, A::BYTES, results[2]);
            }
        },
    );
}
