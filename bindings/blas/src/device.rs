//! The GPU: opened by the first call that is large enough, and used by one call at a time.

use crate::product::{Product, Real};
use crate::settings;
use ferrogemm::{Error, Gpu, Stream};
use std::borrow::Cow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{LazyLock, Mutex, Once, PoisonError};

/// The process that first wanted the GPU. Its forked children have neither its threads nor a usable driver.
static OWNER: AtomicU32 = AtomicU32::new(0);

/// One call fills the bus, and takes up to half of the free memory, so calls take turns. The stream serves only
/// to ask whether the GPU still works.
static GPU: LazyLock<Result<Mutex<Stream>, String>> = LazyLock::new(|| {
    let opened =
        catch_unwind(|| Gpu::from_env()?.stream()).map_err(|_| "a panic while the GPU was opened".to_owned())?;
    if let (Err(error), Some(_)) = (&opened, settings::variable("FERROGEMM_DEVICE")) {
        settings::say(format_args!("{error}; every call stays on the CPU"));
    }
    opened.map(Mutex::new).map_err(|error| error.to_string())
});

/// Does the product on the GPU, or says why the CPU must.
///
/// # Safety
/// The product's pointers are valid as BLAS requires.
pub unsafe fn offer<T: Real>(product: &Product<T>) -> Result<(), Cow<'static, str>> {
    if !settings::is_worth_sending(product.flops(), product.bytes()) {
        return Err("too small".into());
    }
    let this = process::id();
    if OWNER.compare_exchange(0, this, Ordering::Relaxed, Ordering::Relaxed).is_err_and(|owner| owner != this) {
        return Err("a forked child cannot use its parent's GPU".into());
    }
    let stream = GPU.as_ref().map_err(String::as_str)?.lock().unwrap_or_else(PoisonError::into_inner);

    let mut has_started = false;
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        // A GPU that failed earlier, or whose driver has shut down, fails here, while C is still whole.
        stream.synchronize()?;
        has_started = true;
        // SAFETY: the caller's promise.
        unsafe { product.run_on(stream.gpu()) }
    }));
    let (reason, may_have_written) = match outcome {
        Ok(Ok(())) => return Ok(()),
        Ok(Err(error)) => (error.to_string(), matches!(error, Error::Driver { .. })),
        Err(_) => ("a panic".to_owned(), true),
    };
    if has_started && may_have_written && !product.beta.is_zero() {
        // BLAS has no way to report a failure, and to return would be to give a wrong result.
        settings::say(format_args!("the GPU failed while it was updating C, which is lost: {reason}"));
        process::abort();
    }
    static WARNING: Once = Once::new();
    WARNING.call_once(|| settings::say(format_args!("calls that fail on the GPU are done on the CPU: {reason}")));
    Err(reason.into())
}
