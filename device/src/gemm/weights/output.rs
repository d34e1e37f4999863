//! The epilogue of a transposed product.

use crate::abi::weights::{Params, STRIP};
use crate::gemm::epilogue::{self, Place, Spread, Terms};
use crate::number::Half;
use core::marker::PhantomData;

/// Terms of `T` or f32, and the factor that a gate's own launch may have left.
struct WithFactor<T>(PhantomData<T>);

impl<T: Half> Terms for WithFactor<T> {
    type Real = f32;
    type Narrow = T;
    type Other = T;
    const SCALED: bool = true;
}

/// `SIDE` values for each strip. A lane's two channels are neighbours in the output, so it stores them together.
struct Transposed<const SIDE: usize>;

impl<const SIDE: usize> Spread for Transposed<SIDE> {
    const RUN: usize = 2;

    #[inline(always)]
    fn offset(index: usize) -> (u32, u32) {
        let (strip, index) = ((index / SIDE) as u32, (index % SIDE) as u32);
        (index / 4 * 8 + index / 2 % 2, strip * STRIP + index % 2)
    }
}

/// Finishes and stores a lane's `sums`: `SIDE` accumulators of its first strip, and then as many of its second.
///
/// # Safety
/// `p` describes live memory, `at` is bounded by the output's edges, and these results are this lane's alone.
#[inline(always)]
pub unsafe fn finish<T: Half, const SIDE: usize, const BOTH: usize>(p: &Params, at: &Place, sums: &[f32; BOTH]) {
    // Accumulators come token by token within a channel, and values the other way round.
    let value = |index: usize| sums[index / 4 * 4 + index % 2 * 2 + index / 2 % 2];
    let e = &p.gemm.epilogue;
    // SAFETY: `at` keeps every access inside its matrix.
    unsafe {
        if p.gated != 0 {
            let (mut values, mut gate) = ([0.0; SIDE], [0.0; SIDE]);
            for i in 0..SIDE {
                (values[i], gate[i]) = (value(i), value(SIDE + i));
            }
            epilogue::finish_at::<T, Transposed<SIDE>, SIDE>(e, &(), at, &mut values, Some(&mut gate));
            epilogue::store::<T, Transposed<SIDE>, SIDE>(e, at, &values);
        } else {
            let mut values = [0.0; BOTH];
            for i in 0..BOTH {
                values[i] = value(i);
            }
            epilogue::finish_at::<WithFactor<T>, Transposed<SIDE>, BOTH>(e, &(), at, &mut values, None);
            epilogue::store::<T, Transposed<SIDE>, BOTH>(e, at, &values);
        }
    }
}
