//! The epilogue of a transposed product.

use crate::abi::weights::{Params, STRIP};
use crate::gemm::epilogue::{self, Place, Spread, Terms};
use crate::number::Half;
use crate::ptx::float::{opaque, opaque_address};
use crate::ptx::memory::{advance, store_if};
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

/// Stores each strip's accumulators times alpha, in a [plain](Params::is_plain) product.
///
/// # Safety
/// As for [`finish`].
#[inline(always)]
pub unsafe fn store_plain<T: Half>(p: &Params, at: &Place, strips: [&[f32]; 2]) {
    let (out, alpha) = (&p.gemm.epilogue.out().matrix, p.gemm.epilogue.alpha.single);
    let (first, rows) = (
        opaque_address(out.at([0; 2], at.row, at.col)),
        [0, STRIP].map(|col| opaque(if col < at.cols { at.rows } else { 0 })),
    );
    for token in 0..strips[0].len() / 2 {
        let (down, index) = (token as u32 / 2 * 8 + token as u32 % 2, token / 2 * 4 + token % 2);
        let row = advance(first, down, out.row_stride as u32);
        for side in 0..2 {
            let pair = T::pair(strips[side][index] * alpha, strips[side][index + 2] * alpha);
            // SAFETY: a pair that starts inside ends inside, and is aligned.
            unsafe { store_if(down < rows[side], row + u64::from(2 * STRIP * side as u32), 4, [pair, 0, 0, 0]) };
        }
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
        if p.is_plain != 0 {
            store_plain::<T>(p, at, [&sums[..SIDE], &sums[SIDE..]]);
        } else if p.gated != 0 {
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
