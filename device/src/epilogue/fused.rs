//! A user's function as a kernel's [`Epilogue`]: finding each value's position, and passing the arguments.

use super::Position;
use super::parameters::{Parameter, Reach};
use crate::abi::Fault;
use crate::abi::own::{self, MOST_ARGUMENTS, Origin};
use crate::fault;
use crate::gemm::epilogue::{Epilogue, Place};
use crate::ptx::{float, mark, memory};
use core::marker::PhantomData;

/// A function of a value, its position and the parameters in the tuple `P`.
#[diagnostic::on_unimplemented(
    message = "this function cannot be an epilogue",
    note = "it must take an f32, a `Position` and up to eight scalars or `View`s, and return an f32"
)]
pub trait Function<P> {
    /// A byte for each parameter, and each one's rank.
    const SIGNATURE: u64;
    const RANKS: &[usize];

    /// # Safety
    /// The arguments are as the signature says, and describe live memory.
    unsafe fn call(&self, value: f32, at: Position, own: &own::Params, reaches: &[Reach; MOST_ARGUMENTS]) -> f32;
}

macro_rules! functions {
    ($(($($P:ident $index:literal)*))*) => {$(
        // The first bound lets the compiler find the parameters' types, and the second lends views for just one call.
        impl<F, $($P: Parameter),*> Function<($($P,)*)> for F
        where
            F: Fn(f32, Position, $($P),*) -> f32 + for<'a> Fn(f32, Position, $($P::Lent<'a>),*) -> f32,
        {
            const SIGNATURE: u64 = 0 $(| ($P::KIND as u64) << (8 * $index))*;
            const RANKS: &[usize] = &[$($P::RANK),*];

            #[inline(always)]
            #[allow(unused_variables, unused_unsafe, non_snake_case, clippy::too_many_arguments)]
            unsafe fn call(&self, value: f32, at: Position, own: &own::Params, reaches: &[Reach; MOST_ARGUMENTS]) -> f32 {
                #[inline(always)]
                fn call<$($P),*>(function: &impl Fn(f32, Position, $($P),*) -> f32, value: f32, at: Position, $($P: $P),*) -> f32 {
                    function(value, at, $($P),*)
                }
                // SAFETY: each argument is of its parameter's kind, and is live.
                unsafe { call::<$($P::Lent<'_>),*>(self, value, at, $($P::lend(&own.arguments[$index], &reaches[$index])),*) }
            }
        }
    )*};
}

functions! {
    () (A 0) (A 0 B 1) (A 0 B 1 C 2) (A 0 B 1 C 2 D 3) (A 0 B 1 C 2 D 3 E 4) (A 0 B 1 C 2 D 3 E 4 G 5)
    (A 0 B 1 C 2 D 3 E 4 G 5 H 6) (A 0 B 1 C 2 D 3 E 4 G 5 H 6 I 7)
}

pub struct Fused<'a, F, P> {
    function: F,
    own: &'a own::Params,
    parameters: PhantomData<P>,
}

impl<F: Function<P>, P> mark::Numbers for Fused<'_, F, P> {
    const NUMBERS: [u64; 2] = [own::VERSION as u64, F::SIGNATURE];
}

impl<'a, F: Function<P>, P> Fused<'a, F, P> {
    #[inline(always)]
    pub fn new(function: F, own: &'a own::Params) -> Self {
        mark::epilogue::<Self>();
        Self { function, own, parameters: PhantomData }
    }
}

/// Where the element that lies `down` and `across` from a kernel's `place` is in the user's output.
#[inline(always)]
fn locate(origin: &Origin, place: &Place, (down, across): (u32, u32)) -> Position {
    let (row, col) = (place.row + down, place.col + across);
    let (row, col) = if origin.transposed != 0 { (col, row) } else { (row, col) };
    let (above, row) = origin.sides[0].divide(origin.first[0] + row);
    let (before, col) = origin.sides[1].divide(origin.first[1] + col);
    let batch = origin.batch + place.batch[0] * origin.batch_strides[0] + place.batch[1] * origin.batch_strides[1];
    Position { batch: batch + above + before, row, col }
}

impl<F: Function<P>, P> Epilogue<f32> for Fused<'_, F, P> {
    /// A parameter's first use misses in the constant cache, and would do so between the last product and the store.
    #[inline(always)]
    unsafe fn warm_up(&self) {
        let (origin, arguments) = (&self.own.origin, &self.own.arguments[..F::RANKS.len()]);
        let words = arguments.iter().fold(self.own.fault, |all, one| all & one.bits & u64::from(one.sizes[0]));
        // SAFETY: `transposed` is 0 or 1, so nothing is fetched. The test only gives the loads a use.
        unsafe { memory::prefetch_l2_if(origin.transposed > 1, words) };
    }

    #[inline(always)]
    unsafe fn apply(&self, values: &mut [f32], place: &Place, offset: impl Fn(usize) -> (u32, u32)) {
        let (own, reaches) = (self.own, <[Reach; MOST_ARGUMENTS]>::default());
        // SAFETY: the host has checked the arguments against the signature, and keeps them alive.
        let call = |value: &mut f32, at: Position| *value = unsafe { self.function.call(*value, at, own, &reaches) };
        let is_inside = |(down, across): (u32, u32)| (down < place.rows) & (across < place.cols);
        let corner = (0..values.len())
            .map(&offset)
            .fold((0, 0), |(rows, cols), (down, across)| (rows.max(down), cols.max(across)));
        let first = locate(&own.origin, place, (0, 0));

        // Away from the edges, a position is the first plus constants. The compiler then sees which values share a row
        // or a column, and does once what the function does for that alone.
        if !is_inside(corner) || locate(&own.origin, place, corner).batch != first.batch {
            // The code for a part is kept once, and the values rotate through its registers.
            let parts = if values.len() >= 16 && values.len().is_multiple_of(4) { 4 } else { 1 };
            let part = values.len() / parts;
            for step in 0..if parts == 1 { 1 } else { float::hidden(parts as u32) as usize } {
                float::keep_rolled();
                for i in 0..part {
                    let offset = offset(step * part + i);
                    if is_inside(offset) {
                        call(&mut values[i], locate(&own.origin, place, offset));
                    }
                }
                (part..values.len()).for_each(|i| (values[i - part], values[i]) = (values[i], values[i - part]));
            }
        } else if own.origin.transposed == 0 {
            for i in 0..values.len() {
                call(&mut values[i], Position { row: first.row + offset(i).0, col: first.col + offset(i).1, ..first });
            }
        } else {
            for i in 0..values.len() {
                call(&mut values[i], Position { row: first.row + offset(i).1, col: first.col + offset(i).0, ..first });
            }
        }

        for index in 0..F::RANKS.len() {
            for axis in 0..F::RANKS[index] {
                let (reach, size) = (reaches[index].get()[axis], own.arguments[index].sizes[axis]);
                // SAFETY: the host keeps the record for this purpose.
                unsafe { fault::report_if(reach >= size, own.fault, Fault::Index, reach.into(), size.into()) };
            }
        }
    }
}
