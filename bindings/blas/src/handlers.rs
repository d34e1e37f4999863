//! Reports bad arguments, in a process that has no other BLAS to do it.

use crate::arguments::{Argument, Interface};
use crate::libraries::symbol;
use crate::settings;
use std::ffi::{CStr, c_char, c_int};
use std::mem::transmute;

/// A handler may leave by `longjmp` or an exception, so nothing that needs dropping is alive when one is called.
pub fn report(routine: &CStr, interface: Interface, bad: Argument) {
    match interface {
        Interface::Fortran => {
            let is_this = |name: &&CStr| name.to_bytes()[0].eq_ignore_ascii_case(&routine.to_bytes()[0]);
            report_to_fortran(
                [c"SGEMM ", c"DGEMM ", c"CGEMM ", c"ZGEMM "].into_iter().find(is_this).unwrap_or(routine),
                bad,
            );
        }
        Interface::Cblas => report_to_cblas(routine, bad),
    }
}

/// `name` is padded to six letters, as `xerbla_` expects.
fn report_to_fortran(name: &CStr, bad: Argument) {
    type Handler = unsafe extern "C-unwind" fn(*const c_char, &c_int, usize);
    let place = bad as c_int - 1;
    match symbol(libc::RTLD_DEFAULT, c"xerbla_") {
        // SAFETY: BLAS fixes the signature of a function of this name.
        Some(handler) => unsafe { transmute::<usize, Handler>(handler)(name.as_ptr(), &place, name.count_bytes()) },
        None => report_to_user(name, bad, place),
    }
}

fn report_to_cblas(name: &CStr, bad: Argument) {
    type Handler = unsafe extern "C-unwind" fn(c_int, *const c_char, *const c_char, ...);
    let Some(handler) = symbol(libc::RTLD_DEFAULT, c"cblas_xerbla") else {
        return report_to_user(name, bad, bad as c_int);
    };
    // The reference CBLAS swaps the operands of a row-major call. While this flag is set, its handler swaps them back.
    // SAFETY: where a variable of this name exists, it is an `int`.
    let swaps = symbol(libc::RTLD_DEFAULT, c"RowMajorStrg").is_some_and(|flag| unsafe { *(flag as *const c_int) } != 0);
    let reported = match (swaps, bad) {
        (true, Argument::M) => Argument::N,
        (true, Argument::N) => Argument::M,
        (true, Argument::Lda) => Argument::Ldb,
        (true, Argument::Ldb) => Argument::Lda,
        _ => bad,
    };
    // SAFETY: CBLAS fixes the signature of a function of this name, and the format asks for no more arguments.
    unsafe { transmute::<usize, Handler>(handler)(reported as c_int, name.as_ptr(), c"".as_ptr()) }
}

fn report_to_user(name: &CStr, bad: Argument, place: c_int) {
    let (name, bad) = (name.to_string_lossy(), format!("{bad:?}").to_lowercase());
    settings::say(format_args!("argument {place} of {}, {bad}, is invalid; C is unchanged", name.trim_end()));
}
