//! Multiplication of matrices that stay in the host's memory.
//!
//! [`tiling`] cuts the product into steps that fit the GPU, and [`pipeline`] runs them.

mod matrix;
mod mover;
mod pipeline;
#[cfg(all(test, feature = "emulator"))]
mod tests;
mod tiling;

use crate::{Complex, Error, Gpu, Layout, Result, Scalar};
use matrix::{Matrix, Unchecked};
use pipeline::Job;
use std::marker::PhantomData;
use std::ops::Range;
use std::{panic, thread};
use tiling::{Shape, Tiling};

/// The least that [`HostGemm::memory_limit`] takes.
const LEAST_LIMIT_BYTES: usize = 64 << 10;
/// With no limit given, the launches are those of this limit, whatever is free.
const PLANNED_BYTES: usize = 256 << 20;
/// With no limit given, the most that is taken when much is free.
const MOST_BYTES: usize = 4 << 30;
/// With no limit given, the most that is left in the pool for the next product.
const KEPT_BYTES: usize = 64 << 20;

/// Is told the rows and columns of each part of the output that has its results.
type Written<'a> = &'a (dyn Fn([Range<usize>; 2]) + Sync);

/// `out = alpha·A·B + beta·out` for matrices in host slices, which may be larger than the GPU's memory.
///
/// Tiles are uploaded, multiplied and downloaded at the same time. Any slice and any strides work. It is fastest
/// when the slices are those of [`Pinned`](crate::Pinned) memory, and each matrix has contiguous rows or columns.
///
/// Types, scalars and rounding are as for [`Gemm`](crate::Gemm). The last bits may vary with a
/// [`memory_limit`](Self::memory_limit), and never with the memory that is free.
///
/// ```
/// use ferrogemm::{Gpu, HostGemm, Layout};
///
/// # fn main() -> ferrogemm::Result<()> {
/// let a = [1.0f32, 2.0, 3.0, 4.0];
/// let mut out = [0.0f32; 4];
/// HostGemm::new(&a, [2, 2], &a, Layout::packed([2, 2]).t())
///     .memory_limit(512 << 20)
///     .run(&Gpu::emulated()?, &mut out, [2, 2])?;
/// assert_eq!(out, [5.0, 11.0, 11.0, 25.0]);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Copy)]
#[must_use = "a `HostGemm` does nothing until it is run"]
pub struct HostGemm<'a, T> {
    a: Unchecked,
    b: Unchecked,
    operands: PhantomData<&'a [T]>,
    alpha: Complex<f64>,
    beta: Complex<f64>,
    /// Of A and B.
    conjugates: [bool; 2],
    memory_limit: Option<usize>,
}

impl<'a, T: Scalar> HostGemm<'a, T> {
    /// The product of `a`, which its layout makes m×k, and `b`, which is k×n.
    pub fn new(a: &'a [T], a_layout: impl Into<Layout>, b: &'a [T], b_layout: impl Into<Layout>) -> Self {
        Self::of(
            Unchecked::new(a.as_ptr(), Some(a.len()), a_layout),
            Unchecked::new(b.as_ptr(), Some(b.len()), b_layout),
        )
    }

    /// As [`new`](Self::new), where a slice would cover elements that other code writes, as between the columns of
    /// part of a matrix. Each layout's offset counts from its pointer.
    ///
    /// ```
    /// use ferrogemm::{Gpu, HostGemm, Layout};
    ///
    /// # fn main() -> ferrogemm::Result<()> {
    /// let mut rows = [1.0f32, 2.0, 0.0, 3.0, 4.0, 0.0];
    /// let (all, column) = (rows.as_mut_ptr(), Layout::strided([2, 1], [3, 1]));
    /// // SAFETY: every element is in `rows`, and the last column, which is written, is no part of an operand.
    /// unsafe {
    ///     let product = HostGemm::from_raw(all, Layout::strided([2, 2], [3, 1]), all, column);
    ///     product.run_raw(&Gpu::emulated()?, all, column.offset(2))?;
    /// }
    /// assert_eq!(rows, [1.0, 2.0, 7.0, 3.0, 4.0, 15.0]);
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Safety
    /// Every element is a valid `T` in host memory, which nothing writes or frees while the result is in use.
    pub unsafe fn from_raw(a: *const T, a_layout: impl Into<Layout>, b: *const T, b_layout: impl Into<Layout>) -> Self {
        Self::of(Unchecked::new(a, None, a_layout), Unchecked::new(b, None, b_layout))
    }

    fn of(a: Unchecked, b: Unchecked) -> Self {
        let (alpha, beta) = (Complex::ONE, Complex::ZERO);
        Self { a, b, operands: PhantomData, alpha, beta, conjugates: [false; 2], memory_limit: None }
    }

    /// Scales the product; 1 by default. With 0, the operands are not read.
    pub fn alpha(self, alpha: f64) -> Self {
        Self { alpha: alpha.into(), ..self }
    }

    /// Scales what the output held; 0 by default. With 0, the output is not read.
    pub fn beta(self, beta: f64) -> Self {
        Self { beta: beta.into(), ..self }
    }

    /// The most GPU memory to allocate, scratch included: at least 64 KiB. It stays in the GPU's pool afterwards. A
    /// limit above what is free may give [`Error::OutOfMemory`].
    ///
    /// With no limit, a product needs at most 256 MiB, borrows up to 4 GiB while that is under half of what is free,
    /// and leaves at most 64 MiB more in the pool.
    pub fn memory_limit(self, bytes: usize) -> Self {
        Self { memory_limit: Some(bytes), ..self }
    }

    /// Computes the product, on streams and threads of its own, and returns when `out` holds it.
    ///
    /// After an [`Error::Driver`], part of `out` may have been written. Any other error leaves it as it was.
    pub fn run<'s, O: Scalar>(&'s self, gpu: &Gpu, out: &'s mut [O], out_layout: impl Into<Layout>) -> Result<()> {
        // SAFETY: the slice is ours to write.
        unsafe { self.run_into::<O>(gpu, Unchecked::new(out.as_mut_ptr(), Some(out.len()), out_layout), None) }
    }

    /// As [`run`](Self::run), for an output that is no slice. [`from_raw`](Self::from_raw) has an example.
    ///
    /// # Safety
    /// Every element of the output is in host memory that may be written, is valid unless beta is 0, is no element of
    /// an operand, and is touched by nothing else during the call.
    pub unsafe fn run_raw<O: Scalar>(&self, gpu: &Gpu, out: *mut O, out_layout: impl Into<Layout>) -> Result<()> {
        // SAFETY: the output's elements are valid, writable and ours alone, as this function requires.
        unsafe { self.run_into::<O>(gpu, Unchecked::new(out, None, out_layout), None) }
    }

    /// As [`run_raw`](Self::run_raw), for a caller that finishes the product by other means if the GPU fails.
    ///
    /// `written` is called, on any thread, with the rows and columns of each rectangle of the output once that holds its
    /// results. No two overlap. If beta is not 0, every other element still has its old value after any failure.
    ///
    /// # Safety
    /// As for [`run_raw`](Self::run_raw).
    pub unsafe fn run_raw_reporting<O: Scalar>(
        &self,
        gpu: &Gpu,
        out: *mut O,
        out_layout: impl Into<Layout>,
        written: impl Fn([Range<usize>; 2]) + Sync,
    ) -> Result<()> {
        // SAFETY: the output's elements are valid, writable and ours alone, as this function requires.
        unsafe { self.run_into::<O>(gpu, Unchecked::new(out, None, out_layout), Some(&written)) }
    }

    /// # Safety
    /// As for [`run_raw`](Self::run_raw).
    unsafe fn run_into<'s, O: Scalar>(&'s self, gpu: &Gpu, out: Unchecked, written: Option<Written>) -> Result<()> {
        let (a, b, out) = (Matrix::new("a", self.a)?, Matrix::new("b", self.b)?, Matrix::new_mut("out", out)?);
        let ([m, k], [b_rows, n]) = (a.sizes(), b.sizes());
        if b_rows != k {
            return Err(Error::invalid(
                "b",
                format!("has {b_rows} rows; it needs one for each of the {k} columns of `a`"),
            ));
        }
        if out.sizes() != [m, n] {
            return Err(Error::invalid(
                "out",
                format!("has the sizes {:?}; the product's are {:?}", out.sizes(), [m, n]),
            ));
        }
        if m.max(n).max(k) > i32::MAX as usize {
            return Err(Error::invalid(
                "a",
                format!("and `b` make m, n and k {m}, {n} and {k}; each must be below 2^31"),
            ));
        }
        let limit_bytes = self.memory_limit.unwrap_or(PLANNED_BYTES);
        if limit_bytes < LEAST_LIMIT_BYTES {
            return Err(Error::invalid(
                "memory_limit",
                format!("is {limit_bytes} bytes; the least is {LEAST_LIMIT_BYTES}"),
            ));
        }
        if m == 0 || n == 0 {
            return Ok(());
        }
        let job = |a: Matrix<'s, T>, b: Matrix<'s, T>, out: Matrix<'s, O>, conjugates, written| {
            let shape = Shape {
                sizes: [a.sizes()[0], b.sizes()[1], if self.alpha == Complex::ZERO { 0 } else { k }],
                operand_bytes: size_of::<T>(),
                out_bytes: size_of::<O>(),
                column_major: [a.is_column_major(), b.is_column_major(), out.is_column_major()],
                reads_out: self.beta != Complex::ZERO,
                is_complex: T::DTYPE.is_complex(),
            };
            Job {
                gpu,
                tiling: Tiling::choose(shape, limit_bytes),
                a,
                b,
                out,
                alpha: self.alpha,
                beta: self.beta,
                conjugates,
                written,
            }
        };
        // The transposed product holds B and streams A, which may move longer rows or columns.
        let turned = written.map(|written| move |[rows, columns]: [Range<usize>; 2]| written([columns, rows]));
        let [of_a, of_b] = self.conjugates;
        let plain = job(a, b, out, [of_a, of_b], written);
        let transposed = job(b.t(), a.t(), out.t(), [of_b, of_a], turned.as_ref().map(|turned| turned as Written));
        let job = if transposed.tiling.seconds() < plain.tiling.seconds() { transposed } else { plain };
        beside_captures(
            gpu,
            || if self.memory_limit.is_some() { job.run() } else { run_in_free_memory(job, KEPT_BYTES) },
        )?
    }
}

impl<T> HostGemm<'_, Complex<T>>
where
    Complex<T>: Scalar,
{
    /// As [`alpha`](Self::alpha), for a factor that is not real.
    pub fn complex_alpha(self, alpha: Complex<f64>) -> Self {
        Self { alpha, ..self }
    }

    /// As [`beta`](Self::beta), for a factor that is not real.
    pub fn complex_beta(self, beta: Complex<f64>) -> Self {
        Self { beta, ..self }
    }

    /// Whether to multiply the conjugate of `a`, and whether that of `b`.
    pub fn conjugate(self, a: bool, b: bool) -> Self {
        Self { conjugates: [a, b], ..self }
    }
}

/// Runs a job's launches in as much memory as can be spared, and gives back all but `kept_bytes`.
fn run_in_free_memory<T: Scalar, O: Scalar>(job: Job<T, O>, kept_bytes: usize) -> Result<()> {
    // Asking the driver what is free takes longer than a small product.
    let memory = (job.tiling.bytes() > kept_bytes / 2).then(|| job.gpu.memory()).transpose()?;
    let spare_bytes = memory.map(|memory| (memory.free + memory.pooled).saturating_sub(memory.in_use) / 2);
    let wide = spare_bytes.map_or(job.tiling, |bytes| job.tiling.widened(bytes.min(MOST_BYTES)));
    let mut tilings = vec![wide, job.tiling, job.tiling.narrowed()];
    tilings.dedup();
    let mut outcome = Ok(());
    for tiling in tilings {
        outcome = Job { tiling, ..job }.run();
        if !matches!(outcome, Err(Error::OutOfMemory { .. })) {
            break;
        }
    }
    if let Some(before) = memory {
        // A failure here is the device's, which the next call reports. It cannot touch the result.
        _ = job.gpu.pool().trim_to(before.pooled.saturating_sub(before.in_use).max(kept_bytes));
    }
    outcome
}

/// Our waits and allocations touch no stream but our own, yet would spoil any graph that is being captured meanwhile.
fn beside_captures<R>(gpu: &Gpu, work: impl FnOnce() -> R) -> Result<R> {
    let _entered = gpu.context().enter()?;
    Ok(work())
}

/// Starts a thread that uses the GPU, and gives a function that waits for its result.
fn spawn<'scope, E: From<Error> + Send + 'scope>(
    gpu: &'scope Gpu,
    scope: &'scope thread::Scope<'scope, '_>,
    work: impl FnOnce() -> Result<(), E> + Send + 'scope,
) -> Result<impl FnOnce() -> Result<(), E>> {
    let thread = thread::Builder::new().spawn_scoped(scope, move || beside_captures(gpu, work)?);
    let thread = thread.map_err(|error| Error::Unsupported(format!("a host GEMM cannot start a thread: {error}")))?;
    Ok(|| thread.join().unwrap_or_else(|bug| panic::resume_unwind(bug)))
}

impl<T> std::fmt::Debug for HostGemm<'_, T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("HostGemm").field("a", &self.a.layout).field("b", &self.b.layout).finish_non_exhaustive()
    }
}
