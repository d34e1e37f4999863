//! `libferrogemm_blas.so`: BLAS's `sgemm` and `dgemm` on host memory, computed on the GPU.
//!
//! A call is checked (`arguments`), then offered to the GPU (`device`). What that declines goes to the next BLAS in
//! the process (`process`), and where there is none, to the crate `matrixmultiply`.
#![warn(missing_docs)]

mod arguments;
mod device;
mod process;
mod product;
mod settings;

use arguments::{Arguments, Order, Transpose};
use process::Next;
use product::{Product, Real};
use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::transmute;
use std::thread::LocalKey;

/// What belongs to one exported function.
struct Routine {
    next: Next,
    /// Whether this thread is in the next BLAS's function. If that calls ours, sending it back would never end.
    is_forwarding: &'static LocalKey<Cell<bool>>,
}

impl Routine {
    /// `forward` makes the same call of the function at an address.
    ///
    /// # Safety
    /// The product's pointers are valid as BLAS requires.
    unsafe fn serve<T: Real>(&self, product: &Product<T>, forward: impl FnOnce(*mut c_void)) {
        if product.changes_nothing() {
            return;
        }
        let trace = |place: &str, reason: &str| settings::trace(self.next.name(), product.sizes, place, reason);
        // SAFETY: the caller's promise.
        let Err(reason) = (unsafe { device::offer(product) }) else { return trace("the device", "") };
        match self.next.address().filter(|_| !self.is_forwarding.get()) {
            Some(address) => {
                trace("the next BLAS", &reason);
                self.is_forwarding.set(true);
                forward(address);
                self.is_forwarding.set(false);
            }
            None => {
                trace("the built-in CPU code", &reason);
                // SAFETY: the caller's promise.
                unsafe { product.run_on_cpu() };
            }
        }
    }
}

/// The [`Routine`] of the exported function with this name.
macro_rules! routine {
    ($name:ident) => {{
        const NAME: &CStr = match CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()) {
            Ok(name) => name,
            Err(_) => unreachable!(),
        };
        thread_local!(static IS_FORWARDING: Cell<bool> = const { Cell::new(false) });
        static ROUTINE: Routine = Routine { next: Next::new(NAME), is_forwarding: &IS_FORWARDING };
        &ROUTINE
    }};
}

macro_rules! export {
    ($real:ty, $fortran:ident, $reported_as:literal, $cblas:ident) => {
        /// Fortran's `C = alpha·op(A)·op(B) + beta·C`, for column-major matrices.
        ///
        /// # Safety
        /// Every pointer is valid as the reference BLAS requires, and C shares no element with A or B.
        #[unsafe(no_mangle)]
        #[rustfmt::skip]
        pub unsafe extern "C" fn $fortran(
            transa: &c_char, transb: &c_char, m: &c_int, n: &c_int, k: &c_int, alpha: *const $real, a: *const $real,
            lda: &c_int, b: *const $real, ldb: &c_int, beta: *const $real, c: *mut $real, ldc: &c_int,
        ) {
            /// Fortran compilers add the length of each string.
            type Function = unsafe extern "C" fn(
                &c_char, &c_char, &c_int, &c_int, &c_int, *const $real, *const $real, &c_int, *const $real, &c_int,
                *const $real, *mut $real, &c_int, usize, usize,
            );
            let arguments = Arguments {
                order: Some(Order::ColumnMajor),
                transposes: [*transa, *transb].map(Transpose::from_letter),
                sizes: [*m, *n, *k],
                leading: [*lda, *ldb, *ldc],
            };
            // SAFETY: the caller's promise, and any BLAS's function of this name has this signature.
            unsafe {
                match arguments.product([*alpha, *beta], a, b, c) {
                    Ok(product) => routine!($fortran).serve(&product, |next| {
                        let next = transmute::<*mut c_void, Function>(next);
                        next(transa, transb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc, 1, 1)
                    }),
                    Err(bad) => process::report_to_fortran($reported_as, bad),
                }
            }
        }

        /// CBLAS's `C = alpha·op(A)·op(B) + beta·C`.
        ///
        /// # Safety
        /// Every pointer is valid as the reference BLAS requires, and C shares no element with A or B.
        #[unsafe(no_mangle)]
        #[rustfmt::skip]
        pub unsafe extern "C" fn $cblas(
            layout: c_int, transa: c_int, transb: c_int, m: c_int, n: c_int, k: c_int, alpha: $real, a: *const $real,
            lda: c_int, b: *const $real, ldb: c_int, beta: $real, c: *mut $real, ldc: c_int,
        ) {
            type Function = unsafe extern "C" fn(
                c_int, c_int, c_int, c_int, c_int, c_int, $real, *const $real, c_int, *const $real, c_int, $real,
                *mut $real, c_int,
            );
            let arguments = Arguments {
                order: Order::from_code(layout),
                transposes: [transa, transb].map(Transpose::from_code),
                sizes: [m, n, k],
                leading: [lda, ldb, ldc],
            };
            let routine = routine!($cblas);
            match arguments.product([alpha, beta], a, b, c) {
                // SAFETY: the caller's promise, and any BLAS's function of this name has this signature.
                Ok(product) => unsafe {
                    routine.serve(&product, |next| {
                        let next = transmute::<*mut c_void, Function>(next);
                        next(layout, transa, transb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc)
                    })
                },
                Err(bad) => process::report_to_cblas(routine.next.name(), bad),
            }
        }
    };
}

export!(f32, sgemm_, c"SGEMM ", cblas_sgemm);
export!(f64, dgemm_, c"DGEMM ", cblas_dgemm);
