//! The operations between a transformer's products, and their gradients, in f16, bf16 and f32.

mod loss;
mod norm;
mod rotary;
mod rows;
mod sample;
mod swiglu;

pub use loss::{cross_entropy, cross_entropy_backward, rescale};
pub use norm::{RmsNormTargets, add_rms_norm, add_rms_norm_in_place, rms_norm, rms_norm_backward, rms_norm_in_place};
pub use rotary::Rotary;
pub use sample::{argmax, sample};
pub use swiglu::{swiglu, swiglu_backward};

use super::Region;
use super::nest::{Axis, Nest};
use crate::call::Call;
use crate::layout::MAX_RANK;
use crate::view::Operand;
use crate::{Error, Result, Stream};
use ferrogemm_kernels::abi::Kernel;
use std::array;

/// Where an array's elements lie. One that a call lacks has the address 0, and stays there.
#[derive(Clone, Copy, Default)]
struct Strided {
    start: u64,
    /// Zero past its last axis.
    stride_bytes: [i64; MAX_RANK],
}

impl Strided {
    fn of(operand: Option<&Operand>) -> Self {
        operand.map(Region::of).map_or_else(Self::default, |region| Self {
            start: region.address,
            stride_bytes: array::from_fn(|axis| if axis < region.sizes.len() { region.stride_bytes(axis) } else { 0 }),
        })
    }

    /// The loops over the first axes of some arrays, which have these `sizes`.
    fn nest<const N: usize>(arrays: &[Self; N], sizes: &[usize]) -> Nest<N> {
        let axis = |i: usize| Axis { size: sizes[i], stride_bytes: arrays.map(|array| array.stride_bytes[i]) };
        Nest::new(arrays.map(|array| array.start), (0..sizes.len()).map(axis))
    }
}

/// The kernel for the type of the argument `name`.
fn kernel_for<P>(kernels: &'static [Kernel<P>; 3], name: &'static str, array: &Operand) -> Result<&'static Kernel<P>> {
    let refusal = || Error::invalid(name, format!("holds {}; it must hold f16, bf16 or f32", array.dtype.name()));
    kernels.get(array.dtype as usize).ok_or_else(refusal)
}

/// Checks that each of the named arrays that the call has is of these `sizes`, which are those of `whose`.
pub(crate) fn check_sizes(arrays: &[(&'static str, Option<&Operand>)], sizes: &[usize], whose: &str) -> Result<()> {
    for &(name, array) in arrays {
        if let Some(own) = array.map(|array| array.layout.sizes()).filter(|&own| own != sizes) {
            return Err(Error::invalid(name, format!("has the sizes {own:?}; it needs those of {whose}, {sizes:?}")));
        }
    }
    Ok(())
}

/// Takes the stream, and records the use of each array that the call has.
fn begin<'a>(stream: &'a Stream, inputs: &[Option<&Operand>], outputs: &[Option<&Operand>]) -> Result<Call<'a>> {
    let mut call = stream.begin()?;
    inputs.iter().flatten().try_for_each(|input| call.reads(input))?;
    outputs.iter().flatten().try_for_each(|output| call.writes(output))?;
    Ok(call)
}
