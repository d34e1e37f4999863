//! The rows that a grouped product leaves alone.

use super::{Region, begin, launch};
use crate::{Element, Error, Result, Stream, View, ViewMut};
use ferrogemm_kernels::abi::Segments;
use ferrogemm_kernels::abi::ops::{PastGroups, ZERO_PAST_GROUPS};

/// Zeros the rows of the matrix `out` that a product with these [groups](crate::Gemm::groups) does not write. Sizes are
/// clamped as they are there, but only the product reports a bad one.
///
/// ```
/// use ferrogemm::{Gpu, ops};
///
/// let stream = Gpu::emulated()?.stream()?;
/// let (sizes, mut y) = (stream.upload(&[1, 0, 1])?, stream.upload(&[1f32, 2., 3.])?);
/// ops::zero_past_groups(&stream, sizes.view([3])?, y.view_mut([3, 1])?)?;
/// assert_eq!(stream.download(&y)?, [1., 2., 0.]);
/// # Ok::<(), ferrogemm::Error>(())
/// ```
pub fn zero_past_groups<T: Element>(stream: &Stream, sizes: View<i32>, out: ViewMut<T>) -> Result<()> {
    const MOST: usize = i32::MAX as usize;
    let (sizes, out) = (sizes.operand(), out.operand());
    let (lengths, matrix) = (Region::of(&sizes), Region::of(&out));
    let &[count @ ..=MOST] = lengths.sizes else {
        return Err(Error::invalid("sizes", format!("has the sizes {:?}; give a vector, below 2^31", lengths.sizes)));
    };
    let &[rows @ ..=MOST, columns @ ..=MOST] = matrix.sizes else {
        return Err(Error::invalid("out", format!("has the sizes {:?}; give two, each below 2^31", matrix.sizes)));
    };
    if matrix.is_empty() {
        return Ok(());
    }
    let params = PastGroups {
        groups: Segments { lengths: lengths.address, stride: lengths.stride_bytes(0), fault: 0, count: count as u32 },
        out: matrix.address,
        sizes: [rows as u32, columns as u32],
        stride_bytes: [0, 1].map(|axis| matrix.stride_bytes(axis)),
        element_bytes: size_of::<T>() as u32,
    };
    let mut call = begin(stream, &[&sizes], &out)?;
    let ctas = (4 * call.limits().multiprocessors).min(rows as u32);
    launch(&mut call, &ZERO_PAST_GROUPS, ctas, &params)
}
