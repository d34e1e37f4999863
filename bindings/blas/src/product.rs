//! A call whose arguments are in order, and how it runs on the GPU or the CPU.

use crate::arguments::{COLUMN_MAJOR, CONJUGATE_TRANSPOSE, Interface, NO_TRANSPOSE, ROW_MAJOR, TRANSPOSE};
use crate::number::Number;
use ferrogemm::{Gpu, HostGemm, Layout};
use std::mem::transmute;
use std::ops::Range;

/// Rows and columns of C.
pub type Rectangle = [Range<usize>; 2];

/// Any transpose is already applied. It stays a raw pointer: LAPACK passes interleaved parts of one array, which slices
/// cannot describe.
#[derive(Clone, Copy)]
pub struct Matrix<T> {
    pub start: *mut T,
    /// The leading dimension, which is positive.
    pub leading: isize,
    pub is_row_major: bool,
    /// BLAS conjugates only what it also transposes.
    pub is_conjugated: bool,
}

impl<T> Matrix<T> {
    /// Between rows, and between columns.
    pub fn strides(&self) -> [isize; 2] {
        if self.is_row_major { [self.leading, 1] } else { [1, self.leading] }
    }

    fn starting_at(self, row: usize, column: usize) -> Self {
        let [down, across] = self.strides();
        Self { start: self.start.wrapping_offset(row as isize * down + column as isize * across), ..self }
    }

    /// The matrix itself or, if it is conjugated, its values in `copy`.
    ///
    /// # Safety
    /// It has these sizes, and its elements can be read.
    pub unsafe fn resolved(self, [rows, columns]: [usize; 2], copy: &mut Vec<T>, conjugate: impl Fn(T) -> T) -> Self
    where
        T: Copy,
    {
        if !self.is_conjugated {
            return self;
        }
        copy.clear();
        // SAFETY: each row and column is in the matrix.
        copy.extend(
            (0..rows * columns)
                .map(|at| conjugate(unsafe { self.starting_at(at / columns, at % columns).start.read() })),
        );
        Self { start: copy.as_mut_ptr(), leading: columns.max(1) as isize, is_row_major: true, is_conjugated: false }
    }

    /// In bytes: its address, a contiguous row or column, the leading dimension, and its end.
    fn footprint(&self, [rows, columns]: [usize; 2]) -> [i128; 4] {
        let (count, len) = if self.is_row_major { (rows, columns) } else { (columns, rows) };
        let (start, bytes) = (self.start.addr() as i128, size_of::<T>() as i128);
        let (len, pitch) = (len as i128 * bytes, self.leading as i128 * bytes);
        [start, len, pitch, (count as i128 - 1).saturating_mul(pitch).saturating_add(start + len)]
    }
}

/// The `unsafe` methods need every element of A, B and C to be in host memory, and C to be ours to write.
#[derive(Clone, Copy)]
pub struct Product<T> {
    /// m, n and k.
    pub sizes: [usize; 3],
    pub alpha: T,
    pub beta: T,
    pub a: Matrix<T>,
    pub b: Matrix<T>,
    pub c: Matrix<T>,
}

impl<T: Number> Product<T> {
    pub fn flops(&self) -> f64 {
        self.sizes.iter().fold(if T::IS_COMPLEX { 8.0 } else { 2.0 }, |flops, &size| flops * size as f64)
    }

    /// What would cross the bus.
    pub fn bytes(&self) -> f64 {
        let ([m, n, k], crossings_of_c) = (self.sizes.map(|size| size as f64), if self.beta.is_zero() { 1 } else { 2 });
        (m * k + k * n + m * n * f64::from(crossings_of_c)) * size_of::<T>() as f64
    }

    /// Whether C may share elements with A or B. BLAS forbids that, but some programs get away with it.
    pub fn may_be_in_place(&self) -> bool {
        let [m, n, k] = self.sizes;
        let [c_start, c_len, c_pitch, c_end] = self.c.footprint([m, n]);
        k > 0
            && [self.a.footprint([m, k]), self.b.footprint([k, n])].into_iter().any(|[start, len, pitch, end]| {
                let are_interleaved =
                    pitch == c_pitch && (len..=pitch - c_len).contains(&(c_start - start).rem_euclid(pitch));
                start < c_end && c_start < end && !are_interleaved
            })
    }

    /// The products that give all of C but these rectangles.
    pub fn without(self, done: &[Rectangle]) -> impl Iterator<Item = Self> {
        let [m, n, k] = self.sizes;
        let left = done
            .iter()
            .fold(vec![[0..m, 0..n]], |left, hole| left.into_iter().flat_map(|one| around(one, hole)).collect());
        left.into_iter().map(move |[rows, columns]| Self {
            sizes: [rows.len(), columns.len(), k],
            a: self.a.starting_at(rows.start, 0),
            b: self.b.starting_at(0, columns.start),
            c: self.c.starting_at(rows.start, columns.start),
            ..self
        })
    }

    /// Small products that, one after another, do this one.
    pub fn in_blocks(self) -> impl Iterator<Item = Self> {
        const SIDE: usize = 512;
        let [m, n, k] = self.sizes;
        let along = |size: usize| (0..size.max(1)).step_by(SIDE).map(move |start| (start, SIDE.min(size - start)));
        let corners = along(m).flat_map(move |rows| along(n).map(move |columns| (rows, columns)));
        corners.flat_map(move |((row, m), (column, n))| {
            along(k).map(move |(depth, k)| Self {
                sizes: [m, n, k],
                alpha: self.alpha,
                beta: if depth == 0 { self.beta } else { T::one() },
                a: self.a.starting_at(row, depth),
                b: self.b.starting_at(depth, column),
                c: self.c.starting_at(row, column),
            })
        })
    }

    /// # Safety
    /// As the type says, and C shares no element with A or B.
    pub unsafe fn run_on(&self, gpu: &Gpu, written: impl Fn(Rectangle) + Sync) -> ferrogemm::Result<()> {
        let Self { sizes: [m, n, k], a, b, c, .. } = *self;
        // SAFETY: each layout names just its matrix's elements, and only C's are written.
        unsafe {
            let (of_a, of_b) = (Layout::strided([m, k], a.strides()), Layout::strided([k, n], b.strides()));
            let gemm = T::with_factors(HostGemm::from_raw(a.start, of_a, b.start, of_b), self);
            gemm.run_raw_reporting(gpu, c.start, Layout::strided([m, n], c.strides()), written)
        }
    }

    /// Calls another BLAS. It is given integers of 64 bits, whose low halves serve a BLAS of 32.
    ///
    /// # Safety
    /// As the type says, and `address` is that of a GEMM of `T` in the interface that this product came through.
    #[rustfmt::skip]
    pub unsafe fn run_in(&self, address: usize, interface: Interface) {
        /// Fortran compilers add the length of each string.
        type Fortran<T> = unsafe extern "C" fn(
            &u8, &u8, &usize, &usize, &usize, &T, *mut T, &isize, *mut T, &isize, &T, *mut T, &isize, usize, usize,
        );
        /// Alpha and beta are an `F`.
        type Cblas<T, F> =
            unsafe extern "C" fn(i32, i32, i32, usize, usize, usize, F, *mut T, isize, *mut T, isize, F, *mut T, isize);
        let Self { sizes: [m, n, k], alpha, beta, a, b, c } = *self;
        let [(a_letter, a_code), (b_letter, b_code)] = [a, b].map(|operand| match operand.is_row_major == c.is_row_major {
            true => (b'N', NO_TRANSPOSE),
            false if operand.is_conjugated => (b'C', CONJUGATE_TRANSPOSE),
            false => (b'T', TRANSPOSE),
        });
        let layout = if c.is_row_major { ROW_MAJOR } else { COLUMN_MAJOR };
        // SAFETY: BLAS fixes these signatures, and the arguments describe this product. Fortran's C is column-major.
        unsafe {
            match interface {
                Interface::Fortran => transmute::<usize, Fortran<T>>(address)(
                    &a_letter, &b_letter, &m, &n, &k, &alpha, a.start, &a.leading, b.start, &b.leading, &beta, c.start,
                    &c.leading, 1, 1,
                ),
                Interface::Cblas if T::IS_COMPLEX => transmute::<usize, Cblas<T, &T>>(address)(
                    layout, a_code, b_code, m, n, k, &alpha, a.start, a.leading, b.start, b.leading, &beta, c.start,
                    c.leading,
                ),
                Interface::Cblas => transmute::<usize, Cblas<T, T>>(address)(
                    layout, a_code, b_code, m, n, k, alpha, a.start, a.leading, b.start, b.leading, beta, c.start,
                    c.leading,
                ),
            }
        }
    }
}

/// What is left of a rectangle around a hole.
fn around([rows, columns]: Rectangle, hole: &Rectangle) -> Vec<Rectangle> {
    let common = |one: &Range<usize>, other: &Range<usize>| one.start.max(other.start)..one.end.min(other.end);
    let (inner_rows, inner_columns) = (common(&rows, &hole[0]), common(&columns, &hole[1]));
    if inner_rows.is_empty() || inner_columns.is_empty() {
        return vec![[rows, columns]];
    }
    let sides = [
        [rows.start..inner_rows.start, columns.clone()],
        [inner_rows.end..rows.end, columns.clone()],
        [inner_rows.clone(), columns.start..inner_columns.start],
        [inner_rows, inner_columns.end..columns.end],
    ];
    sides.into_iter().filter(|side| !side.iter().any(Range::is_empty)).collect()
}
