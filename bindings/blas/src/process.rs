//! What the rest of the process provides: another BLAS, and handlers for bad arguments.

use crate::arguments::Argument;
use crate::settings;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem::transmute;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};

/// Another BLAS's function, looked for on first use.
///
/// Threads that race both look: a lock would deadlock with one that calls us from a library's initialiser.
pub struct Next {
    name: &'static CStr,
    address: AtomicPtr<c_void>,
    is_known: AtomicBool,
}

impl Next {
    pub const fn new(name: &'static CStr) -> Self {
        Self { name, address: AtomicPtr::new(null_mut()), is_known: AtomicBool::new(false) }
    }

    pub fn name(&self) -> &'static CStr {
        self.name
    }

    pub fn address(&self) -> Option<*mut c_void> {
        if !self.is_known.load(Ordering::Acquire) {
            let found = symbol(libc::RTLD_NEXT, self.name).or_else(|| in_any_library(self.name));
            self.address.store(found.unwrap_or_default(), Ordering::Relaxed);
            self.is_known.store(true, Ordering::Release);
        }
        NonNull::new(self.address.load(Ordering::Relaxed)).map(NonNull::as_ptr)
    }
}

fn symbol(library: *mut c_void, name: &CStr) -> Option<*mut c_void> {
    // SAFETY: the handle is open or one of the loader's constants, and the name ends in a zero.
    NonNull::new(unsafe { libc::dlsym(library, name.as_ptr()) }).map(NonNull::as_ptr)
}

/// `RTLD_NEXT` misses a BLAS that came with a plug-in, as NumPy's does. The library that has it is kept open.
fn in_any_library(name: &CStr) -> Option<*mut c_void> {
    let ours = library_of(in_any_library as *const c_void);
    loaded_libraries().iter().find_map(|path| {
        // SAFETY: this only takes a reference to a library that is loaded, and so runs none of its code.
        let library = NonNull::new(unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) })?;
        let found = symbol(library.as_ptr(), name).filter(|&address| library_of(address) != ours);
        if found.is_none() {
            // SAFETY: this gives that reference back.
            unsafe { libc::dlclose(library.as_ptr()) };
        }
        found
    })
}

fn loaded_libraries() -> Vec<CString> {
    unsafe extern "C" fn add(library: *mut libc::dl_phdr_info, _: usize, paths: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid record, whose name is a C string, and the vector given below.
        unsafe { (*paths.cast::<Vec<CString>>()).push(CStr::from_ptr((*library).dlpi_name).to_owned()) };
        0
    }
    let mut paths = Vec::<CString>::new();
    // SAFETY: `add` takes this vector, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut paths).cast()) };
    paths
}

/// The base address of the library that holds `address`.
fn library_of(address: *const c_void) -> *mut c_void {
    // SAFETY: the record is all pointers, for which zero is valid, and the loader only writes it.
    unsafe {
        let mut record: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(address, &mut record);
        record.dli_fbase
    }
}

/// `name` is padded to six letters, as `xerbla_` expects.
pub fn report_to_fortran(name: &CStr, bad: Argument) {
    type Handler = unsafe extern "C" fn(*const c_char, &c_int, usize);
    let place = bad as c_int - 1;
    match symbol(libc::RTLD_DEFAULT, c"xerbla_") {
        // SAFETY: BLAS fixes the signature of a function of this name.
        Some(handler) => unsafe {
            transmute::<*mut c_void, Handler>(handler)(name.as_ptr(), &place, name.count_bytes())
        },
        None => report_to_user(name, bad, place),
    }
}

pub fn report_to_cblas(name: &CStr, bad: Argument) {
    type Handler = unsafe extern "C" fn(c_int, *const c_char, *const c_char, ...);
    let Some(handler) = symbol(libc::RTLD_DEFAULT, c"cblas_xerbla") else {
        return report_to_user(name, bad, bad as c_int);
    };
    // The reference CBLAS swaps the operands of a row-major call. While this flag is set, its handler swaps them back.
    // SAFETY: where a variable of this name exists, it is an `int`.
    let swaps = symbol(libc::RTLD_DEFAULT, c"RowMajorStrg").is_some_and(|flag| unsafe { *flag.cast::<c_int>() } != 0);
    let reported = match (swaps, bad) {
        (true, Argument::M) => Argument::N,
        (true, Argument::N) => Argument::M,
        (true, Argument::Lda) => Argument::Ldb,
        (true, Argument::Ldb) => Argument::Lda,
        _ => bad,
    };
    // SAFETY: CBLAS fixes the signature of a function of this name, and the format asks for no more arguments.
    unsafe { transmute::<*mut c_void, Handler>(handler)(reported as c_int, name.as_ptr(), c"".as_ptr()) }
}

fn report_to_user(name: &CStr, bad: Argument, place: c_int) {
    let (name, bad) = (name.to_string_lossy(), format!("{bad:?}").to_lowercase());
    settings::say(format_args!("argument {place} of {}, {bad}, is invalid; C is unchanged", name.trim_end()));
}
