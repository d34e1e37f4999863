//! The mode of the host's floating-point unit, which the emulator's arithmetic depends on.
//!
//! A caller may flush subnormals to zero or round in one direction: `torch.set_flush_denormal` does the first, and so
//! does loading a library that was linked with `-ffast-math`. A GPU's results do not change with either.

use std::ffi::c_int;

/// Room for C's `fenv_t`, which has 32 bytes on x86-64 and 8 on AArch64.
type Environment = [u64; 4];

/// Its value in glibc and musl, on both.
const FE_DFL_ENV: *const Environment = std::ptr::without_provenance(usize::MAX);

unsafe extern "C" {
    fn fegetenv(environment: *mut Environment) -> c_int;
    fn fesetenv(environment: *const Environment) -> c_int;
}

/// While this lives, its thread rounds to nearest and keeps subnormals, as do the threads that it starts.
pub(crate) struct DefaultFloatMode(Environment);

impl DefaultFloatMode {
    pub fn enter() -> Self {
        let mut callers = Environment::default();
        // SAFETY: `callers` has room for an environment, and the default one is what Rust assumes.
        unsafe {
            fegetenv(&raw mut callers);
            fesetenv(FE_DFL_ENV);
        }
        Self(callers)
    }
}

impl Drop for DefaultFloatMode {
    fn drop(&mut self) {
        // SAFETY: `fegetenv` wrote this environment, and the code that follows is the caller's, who chose it.
        unsafe { fesetenv(&raw const self.0) };
    }
}
