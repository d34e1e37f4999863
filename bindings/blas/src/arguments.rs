//! BLAS's rules for a call's arguments.

use crate::product::{Product, Real};
use std::ffi::{c_char, c_int};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    RowMajor,
    ColumnMajor,
}

impl Order {
    pub fn from_code(code: c_int) -> Option<Self> {
        match code {
            101 => Some(Self::RowMajor),
            102 => Some(Self::ColumnMajor),
            _ => None,
        }
    }
}

/// For real numbers, the conjugate transpose is the transpose.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transpose {
    No,
    Yes,
}

impl Transpose {
    pub fn from_letter(letter: c_char) -> Option<Self> {
        match letter.to_ne_bytes()[0].to_ascii_uppercase() {
            b'N' => Some(Self::No),
            b'T' | b'C' => Some(Self::Yes),
            _ => None,
        }
    }

    pub fn from_code(code: c_int) -> Option<Self> {
        match code {
            111 => Some(Self::No),
            112 | 113 => Some(Self::Yes),
            _ => None,
        }
    }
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

/// `None` stands for a letter or a code that means nothing.
pub struct Arguments {
    pub order: Option<Order>,
    pub transposes: [Option<Transpose>; 2],
    /// m, n and k.
    pub sizes: [c_int; 3],
    /// Of A, B and C.
    pub leading: [c_int; 3],
}

impl Arguments {
    /// The product that they describe, or the first that is wrong.
    pub fn product<T: Real>(
        &self,
        [alpha, beta]: [T; 2],
        a: *const T,
        b: *const T,
        c: *mut T,
    ) -> Result<Product<T>, Argument> {
        let order = self.order.ok_or(Argument::Layout)?;
        let [of_a, of_b] = [self.transposes[0].ok_or(Argument::TransA)?, self.transposes[1].ok_or(Argument::TransB)?];
        let size = |index: usize, name| usize::try_from(self.sizes[index]).or(Err(name));
        let [m, n, k] = [size(0, Argument::M)?, size(1, Argument::N)?, size(2, Argument::K)?];

        let strides = |index: usize, name, transpose, [rows, columns]: [usize; 2]| {
            let leading = self.leading[index] as isize;
            let has_contiguous_rows = (order == Order::RowMajor) == (transpose == Transpose::No);
            let (line, strides) = if has_contiguous_rows { (columns, [leading, 1]) } else { (rows, [1, leading]) };
            if leading >= line.max(1) as isize { Ok(strides) } else { Err(name) }
        };
        let strides = [
            strides(0, Argument::Lda, of_a, [m, k])?,
            strides(1, Argument::Ldb, of_b, [k, n])?,
            strides(2, Argument::Ldc, Transpose::No, [m, n])?,
        ];
        // With a zero alpha, A and B must not be read, and need not exist.
        let k = if alpha.is_zero() { 0 } else { k };
        let alpha = if k == 0 { T::zero() } else { alpha };
        Ok(Product { sizes: [m, n, k], alpha, beta, a, b, c, strides })
    }
}
