//! The epilogue's inputs and its output, for values that are evenly spaced by a distance that only the launch decides.
//! An access is then one addition and one comparison, whatever the strides.

use super::direct::is_wide;
use super::{Fragments, InMemory, Input, Inputs, Place, Step, finish};
use crate::abi::gemm::{EpilogueParams, Term};
use crate::number::{Number, Real};
use crate::ptx::float::{hidden, keep_rolled, opaque_address};
use crate::ptx::memory::{load_if, store_if};
use core::marker::PhantomData;

/// Where some of a thread's results belong, in a product of `T`s.
pub struct Spaced<T> {
    first: Place,
    /// The rows and columns from one value to the next.
    spacing: [u32; 2],
    /// Value i is inside if i times their sum is less than this.
    reach: u32,
    operands: PhantomData<T>,
}

impl<T: Number> Spaced<T> {
    /// Values that are `spacing` rows apart, or else so many columns. `first` is bounded by the output's edges.
    #[inline(always)]
    pub fn new(first: Place, spacing: u32, down: bool) -> Self {
        let (along, beside) = if down { (first.rows, first.cols) } else { (first.cols, first.rows) };
        let spacing = if down { [spacing, 0] } else { [0, spacing] };
        Self { first, spacing, reach: if beside > 0 { along } else { 0 }, operands: PhantomData }
    }

    /// Calls `access` with each index below `count`, whether that value is inside, and its address in `term`.
    #[inline(always)]
    fn for_each(&self, term: &Term, count: usize, mut access: impl FnMut(usize, bool, u64)) {
        // Hidden, or LLVM would work out every term's addresses and guards ahead of the caller's loops.
        let (Place { batch, row, col, .. }, [down, across]) = (self.first, self.spacing.map(hidden));
        let mut address = term.matrix.at(batch, hidden(row), col);
        let stride = term.matrix.at([0; 2], down, across).wrapping_sub(term.matrix.address);
        for i in 0..count {
            access(i, i as u32 * (down + across) < self.reach, address);
            address = opaque_address(address.wrapping_add(stride));
        }
    }

    /// Combines the values with a term of `U`s.
    ///
    /// # Safety
    /// The term holds `U`s for the whole output.
    #[inline(always)]
    unsafe fn zip_as<U: Number>(&self, term: &Term, values: &mut [U::Sum], combine: impl Fn(U::Sum, U::Sum) -> U::Sum) {
        self.for_each(term, values.len(), |i, inside, address| {
            // SAFETY: only elements inside the term are read.
            values[i] = combine(values[i], U::unpack(unsafe { load_if(inside, address, U::BYTES) }, 0).widen());
        });
    }

    /// # Safety
    /// The output holds `U`s, and these places are this thread's alone.
    #[inline(always)]
    unsafe fn store_as<U: Number>(&self, out: &Term, values: &[U::Sum]) {
        self.for_each(out, values.len(), |i, inside, address| {
            // SAFETY: only elements inside the output are written, and no other thread has them.
            unsafe { store_if(inside, address, U::BYTES, U::pack(&[values[i]])) }
        });
    }

    /// Turns sums into results, and stores them.
    ///
    /// # Safety
    /// `e` describes live memory, with terms of `T` or of its sums' type. These places are this thread's alone.
    #[inline(always)]
    pub unsafe fn finish<const N: usize>(&self, e: &EpilogueParams, mut values: [T::Sum; N]) {
        // SAFETY: `reach` keeps every access inside its matrix, and each arm has the type that the output declares.
        unsafe {
            finish(e, &(), self, &mut values, None);
            match is_wide::<T>(e.out()) {
                true => self.store_as::<T::Sum>(e.out(), &values),
                false => self.store_as::<T>(e.out(), &values),
            }
        }
    }
}

impl<T: Real> Spaced<T> {
    /// [`finish`](Self::finish) for `count` sums that `next` gives in turn, if there is no activation and at most one
    /// term. It finds the addresses only once, and with many sums has more of the term's loads in flight.
    ///
    /// # Safety
    /// As for that, and `e` is so simple. `count` is a power of two, and should be a constant.
    #[inline(always)]
    pub unsafe fn finish_linear(&self, e: &EpilogueParams, count: u32, mut next: impl FnMut() -> T) {
        const MOST: usize = 16;
        let (Place { batch, row, col, .. }, [down, across]) = (self.first, self.spacing);
        let walk = |term: &Term| {
            (term.matrix.at(batch, row, col), term.matrix.at([0; 2], down, across).wrapping_sub(term.matrix.address))
        };
        let term = &e.terms[(e.reads as usize / 2).min(2)];
        let ((mut to, to_stride), (mut from, from_stride)) = (walk(e.out()), walk(term));
        let (alpha, factor, run) =
            (T::scalar(&e.alpha), T::scalar(&term.scale), count.min(if count > 16 { 16 } else { 8 }) as usize);
        let (spacing, mut left) = ((down + across) as i32, self.reach.min(count * (down + across)) as i32);
        while left > 0 {
            keep_rolled();
            let (mut values, inside) = ([T::ZERO; MOST], |i: usize| (i as i32) * spacing < left);
            (0..run).for_each(|i| values[i] = next() * alpha);
            if e.reads != 0 {
                for i in 0..run {
                    // SAFETY: only elements inside the term are read.
                    values[i] = T::unpack(unsafe { load_if(inside(i), from, T::BYTES) }, 0).fma(factor, values[i]);
                    from = opaque_address(from.wrapping_add(from_stride));
                }
            }
            for i in 0..run {
                // SAFETY: only elements inside the output are written, and no other thread has them.
                unsafe { store_if(inside(i), to, T::BYTES, T::pack(&[values[i]])) };
                to = opaque_address(to.wrapping_add(to_stride));
            }
            left -= run as i32 * spacing;
        }
    }
}

impl<T: Number> Inputs<T::Sum> for Spaced<T> {
    const UNROLLED: bool = false;

    #[inline(always)]
    fn place(&self) -> Place {
        self.first
    }

    /// Only a user's epilogue would ask, and [`Spaced::finish`] takes none.
    #[inline(always)]
    fn offset(_: usize) -> (u32, u32) {
        (0, 0)
    }

    #[inline(always)]
    fn for_each_step(&self, e: &EpilogueParams, activates: bool, step: impl FnMut(Step<T::Sum>)) {
        InMemory::<T, Fragments>::new(&self.first).for_each_step(e, activates, step)
    }

    #[inline(always)]
    unsafe fn zip(
        &self,
        e: &EpilogueParams,
        input: Input,
        values: &mut [T::Sum],
        combine: impl Fn(T::Sum, T::Sum) -> T::Sum,
    ) {
        // These operands have no scales and no factor.
        let Input::Term(index) = input else { return };
        // SAFETY: the product has that term, and each arm has the type that it declares.
        unsafe {
            let term = e.terms.get_unchecked(index);
            match is_wide::<T>(term) {
                true => self.zip_as::<T::Sum>(term, values, combine),
                false => self.zip_as::<T>(term, values, combine),
            }
        }
    }
}
