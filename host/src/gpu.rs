//! A GPU, real or emulated.

use crate::driver::{Context, Owned, Queue, Scope, check, lock, release_deferred, sys};
use crate::kernels::Kernels;
use crate::limits::{Limits, compute_capability};
use crate::memory::Pool;
use crate::order::{OPEN_ENDED, Timeline};
use crate::{Error, MemoryUsage, Result, Stream};
use std::fmt;
use std::sync::{Arc, Mutex, Weak};

/// A GPU, with its memory pool and its loaded kernels. Clones share them.
///
/// It uses the device's primary context, as PyTorch and the CUDA runtime do. Streams and buffers keep it alive.
///
/// ```
/// use ferrogemm::Gpu;
///
/// let gpu = Gpu::emulated()?; // or `Gpu::new(0)`
/// let buffer = gpu.stream()?.zeros::<f32>(1000)?;
/// assert!(gpu.memory()?.in_use >= 4 * buffer.len());
/// # Ok::<(), ferrogemm::Error>(())
/// ```
#[derive(Clone)]
pub struct Gpu(Arc<Owned<Device>>);

struct Device {
    name: String,
    compute_capability: (u32, u32),
    limits: Limits,
    launches_early: bool,
    kernels: Kernels,
    pool: Pool,
    /// For calls that are too short to pay for a stream of their own.
    common_queue: Queue,
    timelines: Mutex<Vec<Weak<Timeline>>>,
}

impl Gpu {
    /// Opens the GPU with this number, counted from 0. It needs compute capability 7.5 or later.
    pub fn new(ordinal: usize) -> Result<Self> {
        Self::open(Context::primary(ordinal)?)
    }

    /// A new emulated GPU, which runs the same kernels on the CPU and checks them. It poses as a small Hopper.
    #[cfg(feature = "emulator")]
    pub fn emulated() -> Result<Self> {
        Self::open(Context::emulated(ferrogemm_emulator::Config::hopper())?)
    }

    /// Opens what `FERROGEMM_DEVICE` names: a number, or `emulator`. If that is not set, it opens GPU 0.
    pub fn from_env() -> Result<Self> {
        const NAME: &str = "FERROGEMM_DEVICE";
        match variable(NAME).as_deref() {
            None => Self::new(0),
            #[cfg(feature = "emulator")]
            Some("emulator") => Self::emulated(),
            #[cfg(not(feature = "emulator"))]
            Some("emulator") => Err(Error::invalid(NAME, "is `emulator`, but this build lacks the feature `emulator`")),
            Some(text) => {
                let unknown =
                    |_| Error::invalid(NAME, format!("is {text:?}; set it to a GPU's number or to `emulator`"));
                Self::new(text.parse().map_err(unknown)?)
            }
        }
    }

    pub(crate) fn open(context: Context) -> Result<Self> {
        let context = Arc::new(context);
        let _entered = context.enter()?;
        let mut name = [0u8; 256];
        // SAFETY: the driver writes at most that many bytes.
        check(unsafe { sys::cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, context.device) })?;
        let name = name.split(|&byte| byte == 0).next().unwrap_or_default();
        let limits = Limits::query(&context)?;
        let device = Device {
            name: String::from_utf8_lossy(name).into_owned(),
            compute_capability: compute_capability(&context)?,
            launches_early: limits.arch >= 90 && variable("FERROGEMM_PDL").as_deref() != Some("0"),
            limits,
            kernels: Kernels::default(),
            pool: Pool::new(context.device, context.is_emulated())?,
            common_queue: Queue::new(0)?,
            timelines: Mutex::default(),
        };
        Ok(Self(Arc::new(Owned::new(&context, device))))
    }

    /// Its name, such as `NVIDIA H100 80GB HBM3`.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Whether this is the emulator.
    pub fn is_emulated(&self) -> bool {
        self.context().is_emulated()
    }

    /// Major and minor: `(9, 0)` for Hopper.
    pub fn compute_capability(&self) -> (u32, u32) {
        self.0.compute_capability
    }

    /// The number of its SMs.
    pub fn multiprocessors(&self) -> u32 {
        self.limits().multiprocessors
    }

    /// How much memory it has, and how much of that is taken.
    pub fn memory(&self) -> Result<MemoryUsage> {
        release_deferred();
        let _entered = self.context().enter()?;
        self.pool().usage()
    }

    /// Waits for this GPU's streams, then gives the pool's unused memory back to the driver.
    ///
    /// A stream keeps its scratch until it is dropped, or until its limit is lowered.
    pub fn trim(&self) -> Result<()> {
        Scope::may_wait("trimming the pool")?;
        release_deferred();
        let _entered = self.context().enter()?;
        let timelines: Vec<_> = lock(&self.0.timelines).iter().filter_map(Weak::upgrade).collect();
        timelines.iter().try_for_each(|timeline| timeline.wait(OPEN_ENDED))?;
        self.pool().trim()
    }

    #[inline]
    pub(crate) fn limits(&self) -> &Limits {
        &self.0.limits
    }

    /// Whether a kernel that waits for the one ahead of it may be launched before that one has ended.
    #[inline]
    pub(crate) fn launches_early(&self) -> bool {
        self.0.launches_early
    }

    #[inline]
    pub(crate) fn context(&self) -> &Arc<Context> {
        self.0.context()
    }

    pub(crate) fn kernels(&self) -> &Kernels {
        &self.0.kernels
    }

    pub(crate) fn pool(&self) -> &Pool {
        &self.0.pool
    }

    pub(crate) fn common_stream(&self) -> Result<Stream> {
        // SAFETY: the queue is of this context, and the result keeps the GPU, which owns it, alive.
        unsafe { Stream::from_raw(self, self.0.common_queue.handle().pointer()) }
    }

    pub(crate) fn add_timeline(&self, timeline: &Arc<Timeline>) {
        let mut timelines = lock(&self.0.timelines);
        timelines.retain(|known| known.strong_count() > 0);
        timelines.push(Arc::downgrade(timeline));
    }
}

impl fmt::Debug for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Gpu").field(&self.name()).finish()
    }
}

/// An environment variable, unless it is unset or empty.
pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(|value| value.to_string_lossy().into_owned())
}
