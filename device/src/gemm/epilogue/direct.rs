//! The epilogue's inputs and its output, accessed straight from a thread's registers, at any strides.
//!
//! Types and strides are run-time parameters, so the code is long. A kernel with many sums a thread calls it from a loop
//! that is not unrolled, on a few at a time: see [`part`].

use super::{Input, Inputs, Scale, Step};
use crate::abi::DType;
use crate::abi::gemm::{EpilogueParams, Params, Term};
use crate::number::{Bf16, F16, Number, Real, Summand};
use crate::ptx::float::{hidden, hidden_stride, opaque, opaque_address};
use crate::ptx::memory::{global, load_if, store_if};
use crate::tile::fragment_offset;
use core::marker::PhantomData;

/// What a kernel's output, bias and residual may hold: a narrow type, another, or the type of the results.
pub trait Terms {
    type Real: Real;
    type Narrow: Number<Sum = Self::Real>;
    type Other: Number<Sum = Self::Real>;
    /// Whether the operands may have scales.
    const SCALED: bool;
}

/// Operands of a floating-point type have terms of that type, or of their sums'.
impl<T: Number> Terms for T {
    type Real = T::Sum;
    type Narrow = T;
    type Other = T;
    const SCALED: bool = false;
}

/// The terms of 8-bit operands, f16, bf16 or f32; or if `WIDE` those of split f32, f32 alone.
pub struct Scaled<const WIDE: bool>;

impl Terms for Scaled<false> {
    type Real = f32;
    type Narrow = Bf16;
    type Other = F16;
    const SCALED: bool = true;
}

impl Terms for Scaled<true> {
    type Real = f32;
    type Narrow = f32;
    type Other = f32;
    const SCALED: bool = true;
}

/// Whether `term` holds the type of the results, though it might be narrower.
#[inline(always)]
pub(super) fn is_wide<T: Terms>(term: &Term) -> bool {
    T::Narrow::BYTES == 2 && term.dtype == DType::F32
}

/// Whether `term` holds the second of two narrow types.
#[inline(always)]
pub fn is_other<T: Terms>(term: &Term) -> bool {
    T::Other::DTYPE as u32 != T::Narrow::DTYPE as u32 && term.dtype == T::Other::DTYPE
}

/// How a thread's values lie in the output.
pub trait Spread {
    /// Values come in runs of this many adjacent columns, each starting at a multiple of it. A run of sums is at most
    /// 16 bytes.
    const RUN: usize;
    /// The row and column of value `index`, from value 0.
    fn offset(index: usize) -> (u32, u32);
}

/// The accumulators of `mma` and `wgmma`, for 16 rows.
pub struct Fragments;

impl Spread for Fragments {
    const RUN: usize = 2;

    #[inline(always)]
    fn offset(index: usize) -> (u32, u32) {
        fragment_offset(index)
    }
}

/// Where a thread's value 0 belongs.
#[derive(Clone, Copy)]
pub struct Place {
    pub batch: [u32; 2],
    pub row: u32,
    pub col: u32,
    /// Values this many rows or columns on, or more, are outside, and are left alone.
    pub rows: u32,
    pub cols: u32,
}

impl Place {
    /// A place bounded by the edges of the output.
    #[inline(always)]
    pub fn new(p: &Params, batch: [u32; 2], row: u32, col: u32) -> Self {
        Self { batch, row, col, rows: p.m.saturating_sub(row), cols: p.n.saturating_sub(col) }
    }

    /// Gives, for a value's index, whether it is inside and its address in `term`, which is accessed `run` at a time.
    ///
    /// Left to itself LLVM would work out every value's guard and offset ahead of the caller's loops, in more registers
    /// than there are. Hiding the inputs keeps it to one comparison and at most one addition for each access.
    #[inline(always)]
    fn locator<U: Number, S: Spread>(&self, term: &Term, run: usize) -> impl Fn(usize) -> (bool, u64) {
        let (rows, cols, row_stride) = (hidden(self.rows), self.cols, hidden_stride(term.matrix.row_stride));
        let first = opaque_address(term.matrix.at(self.batch, hidden(self.row), self.col));
        let col_stride = if run > 1 { U::BYTES as i64 } else { hidden_stride(term.matrix.col_stride) };
        move |index| {
            let (down, across) = S::offset(index);
            let row = opaque_address(first.wrapping_add_signed(i64::from(down).wrapping_mul(row_stride)));
            let inside = across < opaque(if down < rows { cols } else { 0 });
            (inside, row.wrapping_add_signed(i64::from(across).wrapping_mul(col_stride)))
        }
    }
}

/// Part `index` of `sums`, `N` to a part, with zeros past the end. A register cannot be chosen by a run-time index,
/// so this is a branch for each part.
#[inline(always)]
pub fn part<R: Summand, const N: usize>(sums: &[R], index: u32) -> [R; N] {
    let mut values = [R::NOTHING; N];
    for candidate in 0..sums.len().div_ceil(N) {
        if candidate as u32 == index {
            for i in 0..N.min(sums.len() - candidate * N) {
                // Hidden, or LLVM would merge the branches into one indexed load, from local memory.
                let words = R::to_words(&[sums[candidate * N + i]]);
                values[i] =
                    R::from_words([hidden(words[0]), if size_of::<R>() == 8 { hidden(words[1]) } else { 0 }, 0, 0], 0);
            }
        }
    }
    values
}

/// The inputs of values that are spread as `S` says, read from memory when they are needed.
pub struct InMemory<'a, T, S> {
    at: &'a Place,
    types: PhantomData<(T, S)>,
}

impl<'a, T: Terms, S: Spread> InMemory<'a, T, S> {
    /// `at` is bounded by the output's edges.
    #[inline(always)]
    pub fn new(at: &'a Place) -> Self {
        Self { at, types: PhantomData }
    }

    /// Combines the values with a term of `U`s, loaded `run` at a time.
    ///
    /// # Safety
    /// The term holds `U`s for the whole output, in aligned runs of `run`, which divides n.
    #[inline(always)]
    unsafe fn zip_as<U: Number>(
        &self,
        term: &Term,
        run: usize,
        values: &mut [U::Sum],
        combine: impl Fn(U::Sum, U::Sum) -> U::Sum,
    ) {
        let locate = self.at.locator::<U, S>(term, run);
        for start in (0..values.len() / run).map(|i| i * run) {
            let (inside, address) = locate(start);
            // SAFETY: a run that starts inside ends inside, since `run` divides n.
            let words = unsafe { load_if(inside, address, run * U::BYTES) };
            for i in 0..run {
                values[start + i] = combine(values[start + i], U::unpack(words, i).widen());
            }
        }
    }
}

impl<T: Terms, S: Spread> Inputs<T::Real> for InMemory<'_, T, S> {
    const UNROLLED: bool = false;

    #[inline(always)]
    fn place(&self) -> Place {
        *self.at
    }

    #[inline(always)]
    fn offset(index: usize) -> (u32, u32) {
        S::offset(index)
    }

    #[inline(always)]
    fn scale(&self, e: &EpilogueParams, side: usize) -> Scale<T::Real> {
        if T::SCALED && e.scales[side].is_given() { Scale::Varying } else { Scale::Absent }
    }

    #[inline(always)]
    fn has_factor(&self, e: &EpilogueParams) -> bool {
        T::SCALED && T::Narrow::BYTES == 2 && e.factor.matrix.address != 0
    }

    /// A loop, so that one copy of the loads serves all three terms.
    #[inline(always)]
    fn for_each_step(&self, e: &EpilogueParams, activates: bool, mut step: impl FnMut(Step<T::Real>)) {
        const ACTIVATE: u32 = 1 << 3;
        const BEFORE: u32 = 1 << EpilogueParams::OUT | 1 << EpilogueParams::BIAS;
        let mut left = hidden(e.reads) | if activates { ACTIVATE } else { 0 };
        while left != 0 {
            if left & (BEFORE | ACTIVATE) == ACTIVATE {
                left -= ACTIVATE;
                step(Step::Activate);
            } else {
                let term = left.trailing_zeros() as usize;
                left &= left - 1;
                // SAFETY: `reads` has a bit for each of the terms, and no other.
                let factor = T::Real::scalar(&unsafe { e.terms.get_unchecked(term) }.scale);
                step(Step::Add(Input::Term(term), factor));
            }
        }
    }

    #[inline(always)]
    unsafe fn zip(
        &self,
        e: &EpilogueParams,
        input: Input,
        values: &mut [T::Real],
        combine: impl Fn(T::Real, T::Real) -> T::Real,
    ) {
        // SAFETY: the input exists, with the type and alignment that it declares, and the place guards its edges. A row
        // or column past the edge has the last one's scale.
        unsafe {
            match input {
                Input::Scale(side) => {
                    let first = hidden([self.at.row, self.at.col][side]);
                    // Values of one row or column share a load.
                    for i in 0..values.len() {
                        let own = first + if side == 0 { S::offset(i).0 } else { S::offset(i).1 };
                        values[i] =
                            combine(values[i], global::<T::Real>(e.scales[side].at(self.at.batch, own, 0)).read());
                    }
                }
                Input::Factor => self.zip_as::<T::Real>(&e.factor, 1, values, combine),
                Input::Term(index) => {
                    let term = e.terms.get_unchecked(index);
                    if is_other::<T>(term) {
                        self.zip_as::<T::Other>(term, 1, values, combine)
                    } else if is_wide::<T>(term) {
                        self.zip_as::<T::Real>(term, 1, values, combine)
                    } else if S::RUN > 1 && term.run >= S::RUN as u32 {
                        self.zip_as::<T::Narrow>(term, S::RUN, values, combine)
                    } else {
                        self.zip_as::<T::Narrow>(term, 1, values, combine)
                    }
                }
            }
        }
    }
}

/// Rounds results and stores them straight from registers, whatever the output's strides.
///
/// # Safety
/// `e` describes a live output of a type that `T` allows, `at` is bounded by its edges, and these elements of the output are this thread's alone.
#[inline(always)]
pub unsafe fn store<T: Terms, S: Spread, const N: usize>(e: &EpilogueParams, at: &Place, values: &[T::Real; N]) {
    let out = e.out();
    // SAFETY: the elements are ours, and each arm has the type and alignment that the output declares.
    unsafe {
        match (is_wide::<T>(out), S::RUN > 1 && out.run >= S::RUN as u32) {
            (_, true) if is_other::<T>(out) => store_as::<T::Other, S, N>(out, at, values, S::RUN),
            (_, false) if is_other::<T>(out) => store_as::<T::Other, S, N>(out, at, values, 1),
            (false, true) => store_as::<T::Narrow, S, N>(out, at, values, S::RUN),
            (false, false) => store_as::<T::Narrow, S, N>(out, at, values, 1),
            (true, true) => store_as::<T::Real, S, N>(out, at, values, S::RUN),
            (true, false) => store_as::<T::Real, S, N>(out, at, values, 1),
        }
    }
}

/// Stores integer sums as they are, to an output of i32.
///
/// # Safety
/// As for [`store`].
#[inline(always)]
pub unsafe fn store_exact<S: Spread, const N: usize>(e: &EpilogueParams, at: &Place, sums: &[i32; N]) {
    let mut bits = [0.0; N];
    for i in 0..N {
        bits[i] = f32::from_bits(sums[i] as u32);
    }
    // SAFETY: the elements are ours, and have four bytes. An f32 is stored bit for bit.
    unsafe { store::<f32, S, N>(e, at, &bits) }
}

/// # Safety
/// The output holds `U`s in aligned runs of `run`, which divides n, and these places are this thread's alone.
#[inline(always)]
unsafe fn store_as<U: Number, S: Spread, const N: usize>(out: &Term, at: &Place, values: &[U::Sum; N], run: usize) {
    let locate = at.locator::<U, S>(out, run);
    for start in (0..N / run).map(|i| i * run) {
        let (inside, address) = locate(start);
        // SAFETY: a run that starts inside ends inside, since `run` divides n.
        unsafe { store_if(inside, address, run * U::BYTES, U::pack(&values[start..start + run])) };
    }
}
