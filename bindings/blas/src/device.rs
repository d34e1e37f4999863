//! The GPU: opened by the first call that is large enough, and used by one call at a time.

use crate::number::Number;
use crate::product::{Product, Rectangle};
use crate::{reset, settings};
use ferrogemm::{Error, Gpu};
use std::borrow::Cow;
use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

/// A GPU that has failed this often in a row is tried only now and then.
const PROMPT_ATTEMPTS: u32 = 8;
/// It then rests for this many times as long as the last attempt took.
const REST: u32 = 10;

/// The process that first wanted the GPU. Its forked children have neither its threads nor a usable driver.
static OWNER: AtomicU32 = AtomicU32::new(0);

/// One call fills the bus, so calls take turns.
static DEVICE: Mutex<Device> = Mutex::new(Device { gpu: None, failures: 0, rests_until: None, has_warned: [false; 2] });

struct Device {
    /// With the [`reset::context_id`] that it had when it was opened.
    gpu: Option<(Gpu, Option<u64>)>,
    /// Since the last success.
    failures: u32,
    rests_until: Option<Instant>,
    /// Of a lack of memory, and of any other failure.
    has_warned: [bool; 2],
}

/// Why the CPU must do a product.
pub struct Declined {
    pub reason: Cow<'static, str>,
    /// The parts of C that got their results before the GPU failed. The rest is as it was, unless beta is 0.
    pub written: Vec<Rectangle>,
}

/// Does the product on the GPU.
///
/// # Safety
/// Every element of A, B and C is in host memory, and C is ours to write.
pub unsafe fn offer<T: Number>(product: &Product<T>) -> Result<(), Declined> {
    if let Some(reason) = objection(product) {
        return Err(Declined { reason: reason.into(), written: Vec::new() });
    }
    let written = Mutex::new(Vec::new());
    let note = |rectangle| written.lock().unwrap_or_else(PoisonError::into_inner).push(rectangle);
    let outcome = unnoticed(|| {
        // SAFETY: the matrices are valid, and an overlap would have been an objection.
        DEVICE.lock().unwrap_or_else(PoisonError::into_inner).attempt(|gpu| unsafe { product.run_on(gpu, note) })
    });
    let written = written.into_inner().unwrap_or_else(PoisonError::into_inner);
    let after = if written.is_empty() { "" } else { ", after part of C was done" };
    outcome.map_err(|reason| Declined { reason: reason + after, written })
}

fn objection<T: Number>(product: &Product<T>) -> Option<&'static str> {
    let is_forked =
        |this| OWNER.compare_exchange(0, this, Ordering::Relaxed, Ordering::Relaxed).is_err_and(|owner| owner != this);
    Some(if !settings::is_worth_sending(product.flops(), product.bytes()) {
        "too small"
    } else if product.sizes.iter().any(|&size| size > i32::MAX as usize) {
        "a size is 2^31 or more"
    } else if product.may_be_in_place() {
        "C overlaps A or B"
    } else if fegetround() != FE_TONEAREST {
        "the GPU only rounds to nearest"
    } else if is_forked(process::id()) {
        "a forked child cannot use its parent's GPU"
    } else {
        return None;
    })
}

impl Device {
    /// No failure is final. Memory comes free, and a GPU that is opened afresh may have recovered from a fault.
    fn attempt(&mut self, work: impl FnOnce(&Gpu) -> ferrogemm::Result<()>) -> Result<(), Cow<'static, str>> {
        let start = Instant::now();
        if self.rests_until.is_some_and(|end| start < end) {
            return Err("the GPU has failed repeatedly, and is tried again later".into());
        }
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            let (gpu, id) = self.take_gpu()?;
            let outcome = work(&gpu);
            self.gpu = outcome.as_ref().err().is_none_or(is_full).then_some((gpu, id));
            outcome
        }));
        let error = match outcome {
            Ok(Ok(())) => {
                self.failures = 0;
                return Ok(());
            }
            Ok(Err(error)) => error,
            Err(_) => Error::Unsupported("a panic".to_owned()),
        };
        self.failures = self.failures.saturating_add(1);
        self.rests_until = (self.failures >= PROMPT_ATTEMPTS).then(|| Instant::now() + REST * start.elapsed());
        self.warn(&error);
        Err(describe(&error).into())
    }

    fn take_gpu(&mut self) -> ferrogemm::Result<(Gpu, Option<u64>)> {
        match self.gpu.take() {
            Some((gpu, id)) if reset::context_id(&gpu) == id => return Ok((gpu, id)),
            // Dropping it would destroy what the reset already has.
            stale => std::mem::forget(stale),
        }
        let gpu = Gpu::from_env()?;
        let id = reset::context_id(&gpu);
        Ok((gpu, id))
    }

    fn warn(&mut self, error: &Error) {
        let has_no_gpu = match error {
            // A driver that loads but does not start has given an error code.
            Error::NoDriver { reason, .. } => !reason.contains("CUDA error"),
            _ => matches!(error, Error::NoDevice { .. }),
        };
        if has_no_gpu && settings::variable("FERROGEMM_DEVICE").is_none() {
            return;
        }
        if !std::mem::replace(&mut self.has_warned[usize::from(!is_full(error))], true) {
            let reason = describe(error);
            settings::say(format_args!(
                "the CPU does the calls that fail on the GPU, which later ones try again: {reason}"
            ));
        }
    }
}

/// Opening the GPU and loading a kernel take memory too, and fail with the driver's own code.
fn is_full(error: &Error) -> bool {
    matches!(error, Error::OutOfMemory { .. } | Error::Driver { code: 2, .. })
}

/// The library's advice on memory is for Rust programs.
fn describe(error: &Error) -> String {
    if is_full(error) { "the GPU is out of memory".to_owned() } else { error.to_string() }
}

const FE_TONEAREST: c_int = 0;
const PTHREAD_CANCEL_DISABLE: c_int = 1;

/// Room for C's `fenv_t`.
type FloatEnvironment = [u64; 8];

unsafe extern "C" {
    safe fn fegetround() -> c_int;
    safe fn feholdexcept(saved: &mut FloatEnvironment) -> c_int;
    fn fesetenv(saved: &FloatEnvironment) -> c_int;
    safe fn pthread_setcancelstate(state: c_int, before: &mut c_int) -> c_int;
}

/// Runs our own code so that the calling thread does not notice: its `errno` and floating-point flags stay, our
/// arithmetic springs none of its traps, and a cancellation waits, as it cannot unwind through Rust.
fn unnoticed<R>(work: impl FnOnce() -> R) -> R {
    let (mut environment, mut cancel_state) = (FloatEnvironment::default(), 0);
    // SAFETY: the address is that of this thread's `errno`.
    let errno = unsafe { libc::__errno_location().read() };
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut cancel_state);
    feholdexcept(&mut environment);
    let result = work();
    pthread_setcancelstate(cancel_state, &mut 0);
    // SAFETY: both are put back as they were saved.
    unsafe {
        fesetenv(&environment);
        libc::__errno_location().write(errno);
    }
    result
}
