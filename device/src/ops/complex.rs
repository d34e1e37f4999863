//! Turns complex matrices into the real ones that stand for them in a product.

use super::for_each_batch;
use crate::abi::ops::{BATCH, Repack};
use crate::number::Real;
use crate::ptx::memory::{load_if, store_if};

#[inline(always)]
pub unsafe fn repack<T: Real>(params: &Repack) {
    let (walk, bytes) = (&params.walk, 2 * T::BYTES);
    let (of_re, of_im) = (T::constant(params.factor[0]), T::constant(params.factor[1]));
    let signed = |value: T, negates: bool| if negates { -value } else { value };
    for_each_batch::<BATCH>(
        walk.steps,
        #[inline(always)]
        |steps| {
            let (addresses, mut loaded) = (walk.at_each(steps), [[0; 4]; BATCH]);
            for i in 0..BATCH {
                // SAFETY: a step of the walk is a number of the source.
                loaded[i] = unsafe { load_if(steps[i] < walk.steps, addresses[i][0], bytes) };
            }
            for i in 0..BATCH {
                let (re, im) = (T::unpack(loaded[i], 0), signed(T::unpack(loaded[i], 1), params.conjugates));
                // A factor of 1 would turn an infinity's other part into NaN.
                let (re, im) = match params.scales {
                    true => (re.fma(of_re, -(im * of_im)), re.fma(of_im, im * of_re)),
                    false => (re, im),
                };
                let first = T::pack(&[re, signed(im, params.negates[0])]);
                let second = T::pack(&[signed(im, params.negates[1]), signed(re, params.negates[2])]);
                let (exists, to) = (steps[i] < walk.steps, addresses[i][1]);
                // SAFETY: a step's pairs are in the target, and no other step names them.
                unsafe {
                    store_if(exists, to, bytes, first);
                    store_if(
                        exists & (params.second_bytes != 0),
                        to.wrapping_add_signed(params.second_bytes),
                        bytes,
                        second,
                    );
                }
            }
        },
    );
}
