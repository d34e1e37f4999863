//! A GPU, real or emulated.

use crate::driver::{Context, Lazy, Owned, Queue, Scope, check, lock, release_deferred, sys, variable};
use crate::kernels::{Kernels, Loaded, resident_clusters};
use crate::limits::{Limits, compute_capability};
use crate::order::{Faults, Timeline};
use crate::pool::Pool;
use crate::{Error, MemoryUsage, Result};
use ferrogemm_kernels::abi::Entry;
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
    _probe: Option<Loaded>,
    pool: Pool,
    faults: Arc<Faults>,
    /// For calls that are too short to pay for a stream of their own.
    common_queue: Lazy<Queue>,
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
        let mut limits = Limits::query(&context, &String::from_utf8_lossy(name))?;
        let probe = match (limits.arch >= 90 && !context.is_emulated()).then(|| resident_clusters(&context, &limits)) {
            Some(Ok((clusters, probe))) => {
                limits.resident_clusters = clusters;
                Some(probe)
            }
            // To go on with the estimate would make every later plan depend on how full the GPU was just now.
            Some(Err(error @ Error::OutOfMemory { .. })) => return Err(error),
            _ => None,
        };
        let device = Device {
            name: String::from_utf8_lossy(name).into_owned(),
            compute_capability: compute_capability(&context)?,
            launches_early: limits.arch >= 90 && variable("FERROGEMM_PDL").as_deref() != Some("0"),
            limits,
            kernels: Kernels::default(),
            _probe: probe,
            pool: Pool::new(&context)?,
            faults: Arc::new(Faults::new(&context)),
            common_queue: Lazy::default(),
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

    /// Its memory's nominal bandwidth, in bytes a second.
    pub fn memory_bandwidth(&self) -> f64 {
        self.limits().memory_bytes_per_second
    }

    /// How much memory it has, and how much of that is taken.
    pub fn memory(&self) -> Result<MemoryUsage> {
        release_deferred();
        let _entered = self.context().enter()?;
        self.pool().usage()
    }

    /// Limits the memory that stays in the pool, for later buffers, while nothing uses it.
    ///
    /// The default is an eighth of the GPU's memory. What is dropped beyond the limit goes back to the driver at the
    /// next wait for the stream that used it.
    pub fn set_cache_limit(&self, bytes: usize) {
        self.pool().set_cache_limit(bytes);
    }

    /// Waits for this GPU's streams, gives the pool's unused memory back to the driver, and reports any failure.
    ///
    /// A stream keeps its scratch until it is dropped or [trimmed](crate::Stream::trim), or its limit is lowered.
    pub fn trim(&self) -> Result<()> {
        Scope::may_wait("trimming the pool")?;
        release_deferred();
        let (_entered, timelines) = (self.context().enter()?, self.timelines());
        timelines.iter().try_for_each(|timeline| timeline.drain())?;
        self.pool().trim_to(0)?;
        self.report(&timelines)
    }

    /// Blocks until all of the process's work on this GPU has finished, other libraries' too, and reports any failure.
    ///
    /// CUDA does not allow that while any thread captures a graph: both this and the capture then fail.
    pub fn synchronize(&self) -> Result<()> {
        Scope::may_wait("waiting for the GPU")?;
        let (_entered, timelines) = (self.context().enter()?, self.timelines());
        let calls: Vec<_> = timelines.iter().map(|timeline| timeline.before_device_wait()).collect();
        // SAFETY: the call takes no argument, and the context is entered.
        check(unsafe { sys::cuCtxSynchronize() })?;
        timelines.iter().zip(calls).for_each(|(timeline, call)| timeline.note_completed(call));
        release_deferred();
        self.pool().settle()?;
        self.report(&timelines)
    }

    fn timelines(&self) -> Vec<Arc<Timeline>> {
        lock(&self.0.timelines).iter().filter_map(Weak::upgrade).collect()
    }

    fn report(&self, timelines: &[Arc<Timeline>]) -> Result<()> {
        timelines.iter().try_for_each(|timeline| timeline.report())?;
        self.faults().report_foreign()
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

    /// Loads a kernel, unless that has been done.
    pub(crate) fn load(&self, kernel: &'static Entry) -> Result<Arc<Loaded>> {
        self.kernels().load(kernel, None, self.context(), self.limits())
    }

    #[inline]
    pub(crate) fn faults(&self) -> &Arc<Faults> {
        &self.0.faults
    }

    pub(crate) fn pool(&self) -> &Pool {
        &self.0.pool
    }

    /// The context is entered.
    pub(crate) fn common_queue(&self) -> Result<&Queue> {
        self.0.common_queue.get_or_make(|| Queue::new(0))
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
