//! A call's arguments, and the reference BLAS's rules for them.

use crate::entry::Frame;
use crate::number::Number;
use crate::product::{Matrix, Product};

// CBLAS's codes. For real numbers, the conjugate transpose is the transpose.
pub const ROW_MAJOR: i32 = 101;
pub const COLUMN_MAJOR: i32 = 102;
pub const NO_TRANSPOSE: i32 = 111;
pub const TRANSPOSE: i32 = 112;
pub const CONJUGATE_TRANSPOSE: i32 = 113;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Interface {
    /// Column-major, with every argument behind a pointer.
    Fortran,
    Cblas,
}

/// An argument that can be wrong, numbered by its place in CBLAS. Fortran has no layout, so there each is one less.
#[derive(Clone, Copy, Debug)]
pub enum Argument {
    Layout = 1,
    TransA = 2,
    TransB = 3,
    M = 4,
    N = 5,
    K = 6,
    Lda = 9,
    Ldb = 11,
    Ldc = 14,
}

/// In CBLAS's terms.
pub struct Arguments<T> {
    layout: i32,
    transposes: [i32; 2],
    /// m, n and k.
    sizes: [i64; 3],
    /// Where alpha and beta are.
    scalars: [*const T; 2],
    /// A, B and C.
    matrices: [*mut T; 3],
    leading: [i64; 3],
}

impl<T: Number> Arguments<T> {
    /// # Safety
    /// The frame is that of a GEMM of `T` in this interface, whose integers have 64 bits if `has_64_bits`.
    pub unsafe fn read(frame: Frame, interface: Interface, has_64_bits: bool) -> Self {
        // SAFETY: the places below are those of the interface's parameters, and each is read as its type. The low half
        // of an integer comes first, so a wide one may be read as narrow.
        unsafe {
            let pointer = |place| frame.integer::<*mut T>(place).read();
            let integer = |at: *const i64| {
                if has_64_bits { at.read_unaligned() } else { at.cast::<i32>().read_unaligned().into() }
            };
            let code = |place| frame.integer::<i32>(place).read();
            let letter = |place| match pointer(place).cast::<u8>().read().to_ascii_uppercase() {
                b'N' => NO_TRANSPOSE,
                b'T' => TRANSPOSE,
                b'C' => CONJUGATE_TRANSPOSE,
                _ => 0,
            };
            match interface {
                Interface::Fortran => Self {
                    layout: COLUMN_MAJOR,
                    transposes: [0, 1].map(letter),
                    sizes: [2, 3, 4].map(|place| integer(pointer(place).cast())),
                    scalars: [5, 10].map(|place| pointer(place).cast_const()),
                    matrices: [6, 8, 11].map(pointer),
                    leading: [7, 9, 12].map(|place| integer(pointer(place).cast())),
                },
                Interface::Cblas if T::IS_COMPLEX => Self {
                    layout: code(0),
                    transposes: [1, 2].map(code),
                    sizes: [3, 4, 5].map(|place| integer(frame.integer(place))),
                    scalars: [6, 11].map(|place| pointer(place).cast_const()),
                    matrices: [7, 9, 12].map(pointer),
                    leading: [8, 10, 13].map(|place| integer(frame.integer(place))),
                },
                Interface::Cblas => Self {
                    layout: code(0),
                    transposes: [1, 2].map(code),
                    sizes: [3, 4, 5].map(|place| integer(frame.integer(place))),
                    scalars: [0, 1].map(|place| frame.float(place)),
                    matrices: [6, 8, 10].map(pointer),
                    leading: [7, 9, 11].map(|place| integer(frame.integer(place))),
                },
            }
        }
    }

    /// The product that they describe, unless it changes nothing, or else the first that is wrong.
    ///
    /// # Safety
    /// If they are valid and C has elements, alpha and beta can be read.
    pub unsafe fn product(&self) -> Result<Option<Product<T>>, Argument> {
        let is_row_major = match self.layout {
            ROW_MAJOR => true,
            COLUMN_MAJOR => false,
            _ => return Err(Argument::Layout),
        };
        let is_transposed = |index: usize, name| match self.transposes[index] {
            NO_TRANSPOSE => Ok(false),
            TRANSPOSE | CONJUGATE_TRANSPOSE => Ok(true),
            _ => Err(name),
        };
        let [of_a, of_b] = [is_transposed(0, Argument::TransA)?, is_transposed(1, Argument::TransB)?];
        let size = |index: usize, name| usize::try_from(self.sizes[index]).or(Err(name));
        let [m, n, k] = [size(0, Argument::M)?, size(1, Argument::N)?, size(2, Argument::K)?];

        let matrix = |index: usize, name, is_transposed: bool, [rows, columns]: [usize; 2]| {
            let (start, leading) = (self.matrices[index], self.leading[index] as isize);
            let is_row_major = is_row_major != is_transposed;
            let least = if is_row_major { columns } else { rows }.max(1);
            let is_conjugated = T::IS_COMPLEX && self.transposes.get(index) == Some(&CONJUGATE_TRANSPOSE);
            if leading >= least as isize {
                Ok(Matrix { start, leading, is_row_major, is_conjugated })
            } else {
                Err(name)
            }
        };
        let a = matrix(0, Argument::Lda, of_a, [m, k])?;
        let b = matrix(1, Argument::Ldb, of_b, [k, n])?;
        let c = matrix(2, Argument::Ldc, false, [m, n])?;
        if m == 0 || n == 0 {
            return Ok(None);
        }
        // SAFETY: the arguments are valid, and C has elements.
        let [alpha, beta] = self.scalars.map(|scalar| unsafe { scalar.read_unaligned() });
        // With a zero alpha, A and B must not be read, and need not exist.
        let k = if alpha.is_zero() { 0 } else { k };
        let alpha = if k == 0 { T::zero() } else { alpha };
        Ok((k > 0 || !beta.is_one()).then_some(Product { sizes: [m, n, k], alpha, beta, a, b, c }))
    }
}
