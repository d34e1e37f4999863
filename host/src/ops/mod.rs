//! Copies, sums and the other operations that surround a multiplication.
//!
//! Each takes any views, queues its work on the stream and returns. The same inputs give the same bits on every run.
//!
//! ```
//! # fn main() -> ferrogemm::Result<()> {
//! use ferrogemm::{Gpu, ops};
//!
//! let stream = Gpu::emulated()?.stream()?;
//! let x = stream.upload(&[1f32, 2., 3., 4., 5., 6.])?;
//! let mut row_sums = stream.zeros::<f32>(2)?;
//! ops::sum(&stream, x.view([2, 3])?, row_sums.view_mut([2, 1])?)?;
//! assert_eq!(stream.download(&row_sums)?, [6., 15.]);
//! # Ok(()) }
//! ```

mod complex;
mod copy;
mod elementwise;
mod indexed;
mod layer;
mod nest;
mod past_groups;
mod quantize;
mod reduce;
mod region;
mod softmax;
mod split;
mod strips;

pub(crate) use complex::Rewrite;
pub(crate) use copy::{copy_strided, load_copies};
pub use layer::*;
pub use past_groups::zero_past_groups;
pub(crate) use region::Region;
pub(crate) use split::{Splitting, load_split, split_halves, unsplit};

use crate::call::{Call, Launch};
use crate::layout::MAX_RANK;
use crate::view::Operand;
use crate::{Element, Error, F8E4M3, F8E5M2, Float, Result, Stream, View, ViewMut};
use ferrogemm_kernels::abi::Kernel;
use ferrogemm_kernels::abi::ops::Reduction;
use indexed::Lookup;
use quantize::Quantization;

/// The type of indices, positions and labels: `i32`, `u32`, `i64` or `u64`.
pub trait Index: Element {}

impl Index for i32 {}
impl Index for u32 {}
impl Index for i64 {}
impl Index for u64 {}

/// A type that [`quantize`] converts to: [`F8E4M3`], [`F8E5M2`] or `i8`.
pub trait Quantized: Element {}

impl Quantized for F8E4M3 {}
impl Quantized for F8E5M2 {}
impl Quantized for i8 {}

/// `out = input`, which broadcasts to the sizes of `out`.
///
/// The layouts may differ in any way, so this also transposes, and turns an array of structures into a structure of
/// arrays. One float type converts to another with a single rounding, to nearest; other types must be the same.
///
/// ```
/// use ferrogemm::{Gpu, ops};
///
/// let stream = Gpu::emulated()?.stream()?;
/// let (x, mut y) = (stream.upload(&[1f64, 2., 3., 4.])?, stream.zeros::<f32>(4)?);
/// ops::copy(&stream, x.view([2, 2])?.t(), y.view_mut([2, 2])?)?;
/// assert_eq!(stream.download(&y)?, [1., 3., 2., 4.]);
/// # Ok::<(), ferrogemm::Error>(())
/// ```
pub fn copy<S: Element, T: Element>(stream: &Stream, input: View<S>, out: ViewMut<T>) -> Result<()> {
    copy::check_cast(S::DTYPE, T::DTYPE)?;
    let (input, out) = (filling("input", input.operand(), out.sizes())?, out.operand());
    copy_strided(&mut begin(stream, &[&input], &out)?, Region::of(&input), Region::of(&out))
}

/// `out = a + b`. Both broadcast to the sizes of `out`.
///
/// ```
/// use ferrogemm::{Gpu, ops};
///
/// let stream = Gpu::emulated()?.stream()?;
/// let (x, mut y) = (stream.upload(&[1f32, 10.])?, stream.zeros(4)?);
/// ops::add(&stream, x.view([2, 1])?, x.view([2])?, y.view_mut([2, 2])?)?;
/// assert_eq!(stream.download(&y)?, [2., 11., 11., 20.]);
/// # Ok::<(), ferrogemm::Error>(())
/// ```
pub fn add<T: Float>(stream: &Stream, a: View<T>, b: View<T>, out: ViewMut<T>) -> Result<()> {
    let (a, b) = (filling("a", a.operand(), out.sizes())?, filling("b", b.operand(), out.sizes())?);
    let out = out.operand();
    elementwise::add(&mut begin(stream, &[&a, &b], &out)?, Region::of(&a), Region::of(&b), Region::of(&out))
}

/// `out += input`, which broadcasts to the sizes of `out`.
pub fn add_in_place<T: Float>(stream: &Stream, input: View<T>, out: ViewMut<T>) -> Result<()> {
    let (input, out) = (filling("input", input.operand(), out.sizes())?, out.operand());
    elementwise::add(&mut begin(stream, &[&input], &out)?, Region::of(&out), Region::of(&input), Region::of(&out))
}

/// `out[i] = table[indices[i]]`, along the first axis of `table`.
///
/// `out` has the sizes of `indices`, followed by those of one row. An index that is negative or past the table leaves
/// its row of `out` as it was, and the stream's next wait returns [`Error::BadIndex`].
///
/// ```
/// use ferrogemm::{Gpu, ops};
///
/// let stream = Gpu::emulated()?.stream()?;
/// let (table, indices) = (stream.upload(&[1f32, 2., 3., 4., 5., 6.])?, stream.upload(&[2, 0])?);
/// let mut rows = stream.zeros(4)?;
/// ops::gather(&stream, table.view([3, 2])?, indices.view([2])?, rows.view_mut([2, 2])?)?;
/// assert_eq!(stream.download(&rows)?, [5., 6., 1., 2.]);
/// # Ok::<(), ferrogemm::Error>(())
/// ```
pub fn gather<T: Element, I: Index>(stream: &Stream, table: View<T>, indices: View<I>, out: ViewMut<T>) -> Result<()> {
    let (table, indices, out) = (table.operand(), indices.operand(), out.operand());
    let lookup = Lookup::new(Region::of(&table), Region::of(&indices), Region::of(&out), "out")?;
    lookup.gather(&mut begin(stream, &[&table, &indices], &out)?)
}

/// `table[indices[i]] = rows[i]`, along the first axis of `table`, for up to 2³⁰ indices.
///
/// `rows` has the sizes of `indices`, followed by those of one row. Of equal indices the last, in row-major order,
/// gives the whole row. An index that is negative or past the table is skipped, and the stream's next wait returns
/// [`Error::BadIndex`].
///
/// ```
/// use ferrogemm::{Gpu, ops};
///
/// let stream = Gpu::emulated()?.stream()?;
/// let (rows, indices) = (stream.upload(&[1f32, 2., 3., 4.])?, stream.upload(&[2, 0])?);
/// let mut table = stream.zeros(6)?;
/// ops::scatter(&stream, rows.view([2, 2])?, indices.view([2])?, table.view_mut([3, 2])?)?;
/// assert_eq!(stream.download(&table)?, [3., 4., 0., 0., 1., 2.]);
/// # Ok::<(), ferrogemm::Error>(())
/// ```
pub fn scatter<T: Element, I: Index>(
    stream: &Stream,
    rows: View<T>,
    indices: View<I>,
    table: ViewMut<T>,
) -> Result<()> {
    let (rows, indices, table) = (rows.operand(), indices.operand(), table.operand());
    let lookup = Lookup::new(Region::of(&table), Region::of(&indices), Region::of(&rows), "rows")?;
    begin(stream, &[&rows, &indices], &table)?.with_scratch(|call| lookup.scatter(call))
}

/// Sums `input` along every axis where `out` has the size 1, or has no axis: the reverse of broadcasting.
///
/// Of an `[m, n]` input, `[m, 1]` takes the sum of each row, `[n]` that of each column, and `[1]` the total. Sums are
/// kept in f32, or f64 for f64 input, and rounded once. The sum of nothing is 0. `input` may have up to 2⁴⁰ elements.
pub fn sum<S: Float, T: Float>(stream: &Stream, input: View<S>, out: ViewMut<T>) -> Result<()> {
    reduce(stream, Reduction::Sum, input.operand(), out.operand())
}

/// The largest element along the axes that [`sum`] would add up. It is NaN if any of them is, and −∞ if there are none.
pub fn max<S: Float, T: Float>(stream: &Stream, input: View<S>, out: ViewMut<T>) -> Result<()> {
    reduce(stream, Reduction::Max, input.operand(), out.operand())
}

/// `exp(x) / Σ exp(x)` along the last axis, for rows of up to 2³⁰ elements. `out` has the sizes of `input`.
///
/// It is computed in f32, or f64 for f64. An element of −∞ gives 0. A row that holds NaN or +∞, or only −∞, gives NaN.
///
/// ```
/// use ferrogemm::{Gpu, ops};
///
/// let stream = Gpu::emulated()?.stream()?;
/// let (x, mut y) = (stream.upload(&[3., f32::NEG_INFINITY, 3.])?, stream.zeros(3)?);
/// ops::softmax(&stream, x.view([3])?, y.view_mut([3])?)?;
/// assert_eq!(stream.download(&y)?, [0.5, 0., 0.5]);
/// # Ok::<(), ferrogemm::Error>(())
/// ```
pub fn softmax<T: Float>(stream: &Stream, input: View<T>, out: ViewMut<T>) -> Result<()> {
    if input.sizes() != out.sizes() {
        let problem = format!("has the sizes {:?}; it needs those of the input, {:?}", out.sizes(), input.sizes());
        return Err(Error::invalid("out", problem));
    }
    let (input, out) = (input.operand(), out.operand());
    begin(stream, &[&input], &out)?.with_scratch(|call| softmax::softmax(call, Region::of(&input), Region::of(&out)))
}

/// Replaces each row by its [`softmax()`].
pub fn softmax_in_place<T: Float>(stream: &Stream, rows: ViewMut<T>) -> Result<()> {
    let rows = rows.operand();
    begin(stream, &[], &rows)?.with_scratch(|call| softmax::softmax(call, Region::of(&rows), Region::of(&rows)))
}

/// Converts to 8 bits with scales, so that `from ≈ to·scale`. `to` has the sizes of `from`, of which the last two may
/// each be up to 2³¹ − 1.
///
/// The sizes of `scales` say which elements share one. Counted from the last axis, each is 1 or that of `from`; each of
/// the last two may also be that over 128, rounded up. So of an `[m, n]` matrix, `[1]` takes one scale, `[m, 1]` one
/// for each row, `[n]` one for each column, and `[m, n.div_ceil(128)]` one for each 128 elements of a row.
///
/// A scale is the largest magnitude that shares it, over 448 for e4m3, 57344 for e5m2 or 127 for i8, and at least
/// 2⁻¹²⁶. An element is its f32 quotient by that, rounded to nearest with ties to even. Zeros alone have the scale 1.
/// Where there is a NaN or an infinity the scale is NaN, and its elements are 0. f64 is first rounded to f32. If `from`
/// is empty, nothing is written.
///
/// ```
/// # fn main() -> ferrogemm::Result<()> {
/// use ferrogemm::{Gpu, ops};
///
/// let stream = Gpu::emulated()?.stream()?;
/// let x = stream.upload(&[254f32, -10., 1.5, 63.5])?;
/// let (mut to, mut scales) = (stream.zeros::<i8>(4)?, stream.zeros(2)?);
/// ops::quantize(&stream, x.view([2, 2])?, to.view_mut([2, 2])?, scales.view_mut([2, 1])?)?;
/// assert_eq!(stream.download(&to)?, [127, -5, 3, 127]);
/// assert_eq!(stream.download(&scales)?, [2., 0.5]);
/// # Ok(()) }
/// ```
pub fn quantize<S: Float, T: Quantized>(
    stream: &Stream,
    from: View<S>,
    to: ViewMut<T>,
    scales: ViewMut<f32>,
) -> Result<()> {
    let (from, to, scales) = (from.operand(), to.operand(), scales.operand());
    let quantization = Quantization::new(Region::of(&from), Region::of(&to), Region::of(&scales))?;
    let mut call = begin(stream, &[&from], &to)?;
    call.writes(&scales)?;
    call.with_scratch(|call| quantization.run(call))
}

fn reduce(stream: &Stream, reduction: Reduction, input: Operand, out: Operand) -> Result<()> {
    let (sizes, out_sizes) = (input.layout.sizes(), out.layout.sizes());
    let Ok(layout) = out.layout.broadcast(sizes) else {
        let rule = format!("counted from the last axis, each must be 1 or that of the input, {sizes:?}");
        return Err(Error::invalid("out", format!("has the sizes {out_sizes:?}; {rule}")));
    };
    if input.layout.len() > 1 << 40 {
        return Err(Error::invalid("input", format!("has {} elements; the limit is 2^40", input.layout.len())));
    }
    if out.layout.is_empty() {
        return Ok(());
    }
    let own_size = |axis: usize| (axis + out_sizes.len()).checked_sub(sizes.len()).map_or(1, |own| out_sizes[own]);
    let reduced: [bool; MAX_RANK] = std::array::from_fn(|axis| axis < sizes.len() && own_size(axis) == 1);
    let mut call = begin(stream, &[&input], &out)?;
    let out = out.with_layout(layout);
    call.with_scratch(|call| reduce::reduce(call, reduction, Region::of(&input), Region::of(&out), &reduced))
}

/// An input, broadcast to the sizes of the output.
pub(crate) fn filling<'a>(name: &'static str, input: Operand<'a>, sizes: &[usize]) -> Result<Operand<'a>> {
    let layout = input.layout.broadcast(sizes).map_err(|_| {
        let rule = format!("counted from the last axis, each must be 1 or that of the output, {sizes:?}");
        Error::invalid(name, format!("has the sizes {:?}; {rule}", input.layout.sizes()))
    })?;
    Ok(input.with_layout(layout))
}

fn begin<'a>(stream: &'a Stream, inputs: &[&Operand], out: &Operand) -> Result<Call<'a>> {
    let mut call = stream.begin()?;
    inputs.iter().try_for_each(|input| call.reads(input))?;
    call.writes(out)?;
    Ok(call)
}

pub(crate) fn launch<P: Copy>(call: &mut Call, kernel: &'static Kernel<P>, ctas: u32, params: &P) -> Result<()> {
    call.launch(kernel, Launch { shared_bytes: kernel.shared_bytes, ..Launch::new([ctas, 1, 1]) }, params)
}
