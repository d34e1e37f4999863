//! `libferrogemm_blas.so`: BLAS's `sgemm`, `dgemm`, `cgemm` and `zgemm` on host memory, computed on the GPU.
//!
//! A call is caught as it was made (`entry`), read (`arguments`) and offered to the GPU (`device`). Whatever that
//! declines, valid or not, goes on untouched to the BLAS that its caller would have reached without us (`next`). Where
//! there is none, the crate `matrixmultiply` does the work, and `handlers` reports bad arguments.
#![warn(missing_docs)]

mod arguments;
mod device;
mod entry;
mod handlers;
mod libraries;
mod next;
mod number;
mod product;
mod reset;
mod settings;

use arguments::{Arguments, Interface};
use entry::Frame;
use ferrogemm::Complex;
use next::Next;
use number::Number;
use std::ffi::CStr;

/// One exported function.
struct Routine {
    name: &'static CStr,
    interface: Interface,
    next: Next,
}

impl Routine {
    /// Gives the address of the function that must take the call, or 0 if the call is done.
    ///
    /// # Safety
    /// The frame is that of a call of this routine, whose pointers are valid as BLAS requires.
    unsafe fn serve<T: Number>(&self, frame: Frame) -> usize {
        let next = self.next.of_caller(self.name, self.interface, frame.return_address());
        let address = next.map_or(0, |next| next.address);
        // SAFETY: a caller's integers are at least as wide as those of the BLAS that it was built for.
        let arguments =
            unsafe { Arguments::<T>::read(frame, self.interface, next.is_some_and(|next| next.has_64_bits)) };
        // SAFETY: alpha and beta can be read if the sizes are valid and C is not empty.
        let product = match unsafe { arguments.product() } {
            Ok(Some(product)) => product,
            // Libraries differ in what they accept, so only the caller's own may judge.
            Err(bad) if next.is_none() => {
                handlers::report(self.name, self.interface, bad);
                return 0;
            }
            Ok(None) | Err(_) => return address,
        };
        let trace = |place: &str, reason: &str| settings::trace(self.name, product.sizes, place, reason);
        // SAFETY: the arguments passed BLAS's rules, so the matrices hold the elements that the product names.
        let Err(declined) = (unsafe { device::offer(&product) }) else {
            trace("the device", "");
            return 0;
        };
        trace(if next.is_some() { "the next BLAS" } else { "the built-in CPU code" }, &declined.reason);
        if next.is_some() && declined.written.is_empty() {
            return address;
        }
        for part in product.without(&declined.written) {
            // SAFETY: a part lies in the product, and `address` is a function of this routine's interface and type.
            unsafe { if next.is_some() { part.run_in(address, self.interface) } else { T::run_on_cpu(&part) } }
        }
        0
    }
}

macro_rules! export {
    ($name:ident, $text:literal, $number:ty, $interface:ident) => {
        /// `C = alpha·op(A)·op(B) + beta·C`, with the parameters that `ferrogemm_blas.h` declares.
        ///
        /// # Safety
        /// The call has those arguments, and its pointers are valid as BLAS requires.
        #[unsafe(no_mangle)]
        #[unsafe(naked)]
        pub unsafe extern "C" fn $name() {
            // Only the program's own `xerbla_` unwinds through this.
            unsafe extern "C-unwind" fn serve(frame: Frame) -> usize {
                static ROUTINE: Routine = Routine { name: $text, interface: Interface::$interface, next: Next::new() };
                // SAFETY: the frame is that of the call of the function around this one.
                unsafe { ROUTINE.serve::<$number>(frame) }
            }
            entry::trampoline!(serve)
        }
    };
}

export!(sgemm_, c"sgemm_", f32, Fortran);
export!(dgemm_, c"dgemm_", f64, Fortran);
export!(cblas_sgemm, c"cblas_sgemm", f32, Cblas);
export!(cblas_dgemm, c"cblas_dgemm", f64, Cblas);
export!(cgemm_, c"cgemm_", Complex<f32>, Fortran);
export!(zgemm_, c"zgemm_", Complex<f64>, Fortran);
export!(cblas_cgemm, c"cblas_cgemm", Complex<f32>, Cblas);
export!(cblas_zgemm, c"cblas_zgemm", Complex<f64>, Cblas);
