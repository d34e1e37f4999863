//! Streams: ordered queues of work on a GPU.

mod event;
mod graph;
mod transfer;

pub use event::Event;
pub use graph::Graph;

use crate::call::{Call, Readied, Workspace};
use crate::driver::types::Handle;
use crate::driver::{Checked, Owned, Queue, Scope, check, lock, release_deferred, sys};
use crate::order::{Awaited, Timeline};
use crate::tensor_map::TensorMapCache;
use crate::{Gpu, Result};
use cust::event::EventFlags;
use graph::Capture;
use std::collections::HashMap;
use std::ffi::c_void;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

const DEFAULT_SCRATCH_LIMIT: usize = 256 << 20;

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

pub(crate) struct Shared {
    state: Mutex<State>,
    capture_ended: Condvar,
    scratch_limit: AtomicUsize,
    pub timeline: Arc<Timeline>,
    pub queue: Queue,
    pub gpu: Gpu,
}

/// What a [`Call`] has to itself.
#[derive(Default)]
pub(crate) struct State {
    pub awaited: Awaited,
    pub workspace: Workspace,
    pub capture: Option<Capture>,
    /// By the address of the kernel's row in the table.
    pub kernels: HashMap<usize, Readied>,
    pub tensor_maps: TensorMapCache,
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
        Stream::new(self, Queue::new(if priority == Priority::High { high } else { normal })?)
    }
}

impl Stream {
    fn new(gpu: &Gpu, queue: Queue) -> Result<Self> {
        // SAFETY: `Shared` freezes the timeline before it drops the queue.
        let timeline = Arc::new(unsafe { Timeline::new(gpu.context(), &queue) }?);
        gpu.add_timeline(&timeline);
        let (state, capture_ended) = Default::default();
        let scratch_limit = DEFAULT_SCRATCH_LIMIT.into();
        let shared = Shared { state, capture_ended, scratch_limit, timeline, queue, gpu: gpu.clone() };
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
        // SAFETY: the caller's promise.
        Self::new(gpu, unsafe { Queue::borrow(Handle::from_pointer(stream)) })
    }

    /// Its `CUstream`, which is also a `cudaStream_t`. It is valid while this stream lives.
    pub fn as_raw(&self) -> *mut c_void {
        self.shared.queue.handle().pointer()
    }

    /// The GPU that it runs on.
    pub fn gpu(&self) -> &Gpu {
        &self.shared.gpu
    }

    /// Blocks until all work queued so far has finished, and reports any failure of it.
    pub fn synchronize(&self) -> Result<()> {
        let mut call = self.begin()?;
        call.may_wait("waiting for a stream")?;
        if call.state.workspace.watched().is_empty() {
            // Waiting on an event leaves the stream to other threads meanwhile.
            let event = Event::record(&call, EventFlags::DISABLE_TIMING)?;
            drop(call);
            event.synchronize()?;
        } else {
            call.wait()?;
            drop(call);
        }
        release_deferred();
        Ok(())
    }

    /// Limits the device memory that one call on this stream may use for repacked operands and partial sums.
    ///
    /// The default is 256 MiB, of which only what calls need is allocated. Under a lower limit they work in smaller
    /// panels; one smallest panel is always allowed. Scratch above the new limit returns to the pool.
    pub fn set_scratch_limit(&self, bytes: usize) {
        self.shared.scratch_limit.store(bytes, Ordering::Relaxed);
        if let Ok(mut call) = self.begin() {
            call.state.workspace.shrink(bytes);
        }
    }

    /// The limit set by [`set_scratch_limit`](Self::set_scratch_limit).
    pub fn scratch_limit(&self) -> usize {
        self.shared.scratch_limit()
    }

    /// Runs `function` on one of the driver's threads, after the work queued so far. Later work waits for it.
    ///
    /// The function cannot use a GPU: calls of this library fail in it, and its drops are put off until a later wait.
    /// A panic ends at the callback. If the device fails first, the function is neither called nor dropped.
    pub fn callback(&self, function: impl FnOnce() + Send + 'static) -> Result<()> {
        let call = self.begin()?;
        call.refuse_capture("a callback")?;
        let guarded = move || {
            // Dropping the panic's payload could panic again.
            Scope::Callback.run(|| std::mem::forget(catch_unwind(AssertUnwindSafe(function))));
        };
        call.queue().add_callback(Box::new(guarded)).checked()
    }

    /// Starts a call. While another thread captures this stream, that waits for the capture to end.
    #[inline]
    pub(crate) fn begin(&self) -> Result<Call<'_>> {
        let entered = self.shared.context().enter()?;
        let mut state = lock(&self.shared.state);
        while !self.in_capture && state.capture.as_ref().is_some_and(Capture::is_on_another_thread) {
            state = self.shared.capture_ended.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
        Ok(Call::new(&self.shared, state, entered))
    }
}

impl Shared {
    #[inline]
    pub fn scratch_limit(&self) -> usize {
        self.scratch_limit.load(Ordering::Relaxed)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // A failure here is the device's, which every later call reports too.
        _ = self.timeline.freeze();
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("gpu", self.gpu()).field("raw", &self.as_raw()).finish()
    }
}
