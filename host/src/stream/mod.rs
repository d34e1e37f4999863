//! Streams: ordered queues of work on a GPU.

mod event;
mod graph;
mod lend;

pub use event::Event;
pub use graph::Graph;

use crate::call::{Call, ScratchAllocator, Shared};
use crate::driver::types::Handle;
use crate::driver::{Checked, Owned, Queue, Scope, check, lock, release_deferred, sys};
use crate::{Error, Gpu, Result};
use cust::event::EventFlags;
use std::ffi::c_void;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;

/// A queue of work on a GPU, run in order. Work on different streams may overlap.
///
/// Threads may share a stream; each call's work is queued as a whole. Dropping a stream does not cancel its work.
///
/// ```
/// use ferrogemm::Gpu;
///
/// let stream = Gpu::emulated()?.stream()?;
/// let (sender, receiver) = std::sync::mpsc::channel();
/// let x = stream.upload(&[1, 2, 3])?;
/// stream.callback(move || sender.send("uploaded").unwrap())?;
/// assert_eq!(stream.download(&x)?, [1, 2, 3]);
/// assert_eq!(receiver.try_recv(), Ok("uploaded"));
/// # Ok::<(), ferrogemm::Error>(())
/// ```
pub struct Stream {
    shared: Arc<Owned<Shared>>,
    /// Whether this is the handle that a capture gave to its closure.
    in_capture: bool,
}

/// Which stream's blocks the GPU starts first when several have some waiting. Running blocks are not interrupted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Priority {
    /// The default, and the lowest that CUDA has.
    #[default]
    Normal,
    /// The highest that the GPU has.
    High,
}

impl Gpu {
    /// A new stream. It is independent of all others, CUDA's default stream included.
    pub fn stream(&self) -> Result<Stream> {
        self.stream_with_priority(Priority::Normal)
    }

    /// A new stream with a priority.
    pub fn stream_with_priority(&self, priority: Priority) -> Result<Stream> {
        let _entered = self.context().enter()?;
        let (mut normal, mut high) = (0, 0);
        // SAFETY: the driver writes two integers.
        check(unsafe { sys::cuCtxGetStreamPriorityRange(&mut normal, &mut high) })?;
        Stream::new(self, Queue::new(if priority == Priority::High { high } else { normal })?, None)
    }

    /// A handle on a stream that the GPU keeps, for calls that are too short to pay for one of their own.
    pub(crate) fn common_stream(&self) -> Result<Stream> {
        let _entered = self.context().enter()?;
        // SAFETY: the queue is of this context, and the result keeps the GPU, which owns it, alive.
        unsafe { Stream::from_raw(self, self.common_queue()?.handle().pointer()) }
    }
}

impl Stream {
    fn new(gpu: &Gpu, queue: Queue, allocator: Option<Box<dyn ScratchAllocator>>) -> Result<Self> {
        let shared = Shared::new(gpu, queue, allocator)?;
        Ok(Self { shared: Arc::new(Owned::new(gpu.context(), shared)), in_capture: false })
    }

    /// Borrows another library's `CUstream` or `cudaStream_t`. Null is the default stream.
    ///
    /// Keep the result for as long as the stream is used: it holds the scratch and the caches.
    ///
    /// # Safety
    /// The stream belongs to the primary context of `gpu`'s device, and outlives the result. If it is the per-thread
    /// default stream, the result and the buffers used on it stay on this thread, and no other thread calls
    /// [`Gpu::trim`]. A graph that other code captures from it is not tracked: whatever the captured calls use, `gpu`
    /// included, must outlive that graph's launches and not be raced with. The result is not dropped during a capture
    /// or in a callback.
    pub unsafe fn from_raw(gpu: &Gpu, stream: *mut c_void) -> Result<Self> {
        let _entered = gpu.context().enter()?;
        // SAFETY: the stream outlives the result, which owns the queue.
        Self::new(gpu, unsafe { Queue::borrow(Handle::from_pointer(stream)) }, None)
    }

    /// As [`from_raw`](Self::from_raw), for a library that has an allocator of its own. The stream keeps at most 1 MiB
    /// of scratch, and a call that needs more borrows it from `allocator`.
    ///
    /// # Safety
    /// As for `from_raw`.
    pub unsafe fn from_raw_with_allocator(
        gpu: &Gpu,
        stream: *mut c_void,
        allocator: impl ScratchAllocator,
    ) -> Result<Self> {
        let _entered = gpu.context().enter()?;
        // SAFETY: the stream outlives the result, which owns the queue.
        Self::new(gpu, unsafe { Queue::borrow(Handle::from_pointer(stream)) }, Some(Box::new(allocator)))
    }

    /// Its `CUstream`, which is also a `cudaStream_t`. It is valid while this stream lives.
    pub fn as_raw(&self) -> *mut c_void {
        self.shared.queue.handle().pointer()
    }

    /// The GPU that it runs on.
    pub fn gpu(&self) -> &Gpu {
        &self.shared.gpu
    }

    /// Blocks until all work queued so far has finished, and reports any failure of it, or of other streams' work that
    /// it had to follow.
    pub fn synchronize(&self) -> Result<()> {
        let call = self.shared.begin(self.in_capture)?;
        call.may_wait("waiting for a stream")?;
        // Waiting on an event leaves the stream to other threads meanwhile.
        let event = Event::record(&call, EventFlags::DISABLE_TIMING)?;
        drop(call);
        event.finish()?;
        release_deferred();
        let _entered = self.shared.context().enter()?;
        self.gpu().pool().settle()?;
        self.shared.timeline.report()
    }

    /// Reports a failure that the work has left so far, such as [`Error::BadIndex`], and does not wait. It makes no
    /// call to the driver, and suits a stream for which other code does the waiting.
    pub fn check(&self) -> Result<()> {
        self.shared.timeline.report()
    }

    /// Limits the device memory that one call on this stream may use for repacked operands and partial sums.
    ///
    /// The default is 256 MiB, of which only what calls need is allocated. Under a lower limit they work in smaller
    /// panels; one smallest panel is always allowed. Scratch above the new limit returns to the pool. A call that finds
    /// the GPU too full for its scratch lowers the limit for itself.
    pub fn set_scratch_limit(&self, bytes: usize) {
        self.shared.scratch_limit.store(bytes, Ordering::Relaxed);
        if let Ok(mut call) = self.shared.begin(self.in_capture) {
            call.state.workspace.shrink(bytes);
        }
    }

    /// The limit set by [`set_scratch_limit`](Self::set_scratch_limit).
    pub fn scratch_limit(&self) -> usize {
        self.shared.scratch_limit()
    }

    /// Waits for the stream, returns its scratch to the pool, and brings the pool within its
    /// [cache limit](Gpu::set_cache_limit). A failure that its work has left stays for the next wait.
    ///
    /// If it has had no call since [`Gpu::synchronize`], the driver's stream is not touched.
    pub fn trim(&self) -> Result<()> {
        let operation = "trimming a stream";
        Scope::may_wait(operation)?;
        let (_entered, mut state) = (self.shared.context().enter()?, lock(&self.shared.state));
        if state.capture.is_some() {
            return Err(Error::Capturing { operation });
        }
        self.shared.timeline.drain()?;
        state.workspace.release();
        drop(state);
        let pool = self.gpu().pool();
        pool.trim_to(pool.cache_limit())
    }

    /// Makes a call fail when its scratch cannot be had, so that no result depends on how full the GPU is.
    pub(crate) fn keep_plans(&self) {
        lock(&self.shared.state).keeps_plans = true;
    }

    /// Runs `function` on one of the driver's threads, after the work queued so far. Later work waits for it.
    ///
    /// The function cannot use a GPU: calls of this library fail in it, and its drops are put off until a later wait.
    /// If it panics, the next wait gives [`Error::CallbackPanicked`]. If the device fails first, the function is
    /// neither called nor dropped.
    pub fn callback(&self, function: impl FnOnce() + Send + 'static) -> Result<()> {
        let call = self.begin()?;
        call.refuse_capture("a callback")?;
        let panics = call.state.panics.clone();
        call.timeline().watch(panics.clone());
        let guarded = move || {
            Scope::Callback.run(|| catch_unwind(AssertUnwindSafe(function)).unwrap_or_else(|panic| panics.note(panic)));
        };
        call.queue().add_callback(Box::new(guarded)).checked()
    }

    /// Starts a call, unless another library's graph has left a failure to report. While another thread captures this
    /// stream, that waits for the capture to end.
    #[inline]
    pub(crate) fn begin(&self) -> Result<Call<'_>> {
        let call = self.shared.begin(self.in_capture)?;
        self.gpu().faults().report_foreign()?;
        Ok(call)
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("gpu", self.gpu()).field("raw", &self.as_raw()).finish()
    }
}
