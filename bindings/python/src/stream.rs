//! GPUs, streams and device memory. Whatever can block lets go of the GIL.

use crate::allocator::Allocator;
use crate::error::Result;
use ferrogemm::Buffer;
use pyo3::prelude::*;
use std::mem::ManuallyDrop;
use std::{ptr, slice};

/// The memory that is kept for later calls on host arrays. The rest of the GPU is for PyTorch and the like.
const CACHE_LIMIT: usize = 256 << 20;

/// Dropping this much brings the cache within its limit at once. Less waits for the next call.
const LARGE_BYTES: usize = 16 << 20;

/// A GPU or the emulator.
#[pyclass(frozen, module = "ferrogemm._native")]
pub struct Gpu(ferrogemm::Gpu);

#[pymethods]
impl Gpu {
    /// The GPU with this number, or with none what `FERROGEMM_DEVICE` names.
    #[new]
    fn new(py: Python, ordinal: Option<usize>) -> Result<Self> {
        let gpu = py.detach(|| ordinal.map_or_else(ferrogemm::Gpu::from_env, ferrogemm::Gpu::new))?;
        gpu.set_cache_limit(CACHE_LIMIT);
        Ok(Self(gpu))
    }

    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    /// The bytes that the pool holds, in use or not.
    #[getter]
    fn pooled(&self) -> Result<usize> {
        Ok(self.0.memory()?.pooled)
    }

    /// Gives back the pool's unused memory and that of `streams`.
    fn trim(&self, py: Python, streams: Vec<Py<Stream>>) -> Result<()> {
        Ok(py.detach(|| {
            // After this wait no stream is touched, and a borrowed one may no longer exist.
            self.0.synchronize()?;
            streams.iter().try_for_each(|stream| stream.get().queue.trim())?;
            self.0.trim()
        })?)
    }

    /// A new stream, which is kept until the process ends.
    fn stream(&self) -> Result<Stream> {
        Ok(Stream { queue: ManuallyDrop::new(self.0.stream()?), owner: None })
    }

    /// Another library's stream on this GPU. It must live as long as `owner`, or with none as long as it is used.
    fn borrow(&self, handle: usize, owner: Option<Py<PyAny>>, allocator: Bound<PyAny>) -> Result<Stream> {
        let (handle, allocator) = (ptr::with_exposed_provenance_mut(handle), Allocator::new(allocator)?);
        // SAFETY: the package passes a stream of the primary context, and never the per-thread one. The result touches
        // it only in calls and, if an owner keeps it alive, in the drop, which the package keeps out of captures.
        let queue = unsafe { ferrogemm::Stream::from_raw_with_allocator(&self.0, handle, allocator) }?;
        Ok(Stream { queue: ManuallyDrop::new(queue), owner })
    }
}

/// A stream, with its scratch memory and caches.
#[pyclass(frozen, weakref, module = "ferrogemm._native")]
pub struct Stream {
    queue: ManuallyDrop<ferrogemm::Stream>,
    owner: Option<Py<PyAny>>,
}

impl Stream {
    /// Where a call queues its work. A stream's own library waits for it without us, so this is where a bad index
    /// that an earlier kernel found becomes an error.
    pub fn queue(&self) -> Result<&ferrogemm::Stream> {
        self.queue.check()?;
        Ok(&self.queue)
    }

    fn lend(
        this: Bound<Self>,
        make: impl FnOnce(&ferrogemm::Stream) -> ferrogemm::Result<Buffer<u8>> + Send,
    ) -> Result<Memory> {
        let queue = this.get().queue()?;
        let (buffer, address) = this.py().detach(|| -> Result<_> {
            let mut buffer = make(queue)?;
            let len = buffer.len();
            let address = buffer.view_mut([len])?.device_ptr(queue)?.expose_provenance();
            Ok((ManuallyDrop::new(buffer), address))
        })?;
        Ok(Memory { buffer, address, stream: this.unbind() })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // A drop records an event on the stream, and only an owner proves that a borrowed one still exists.
        if self.owner.is_some() {
            // SAFETY: the field is not used again.
            unsafe { ManuallyDrop::drop(&mut self.queue) };
        }
    }
}

#[pymethods]
impl Stream {
    #[getter]
    fn handle(&self) -> usize {
        self.queue.as_raw().expose_provenance()
    }

    fn synchronize(&self, py: Python) -> Result<()> {
        Ok(py.detach(|| self.queue.synchronize())?)
    }

    fn zeros(this: Bound<Self>, size: usize) -> Result<Memory> {
        Self::lend(this, |queue| queue.zeros(size))
    }

    /// Copies `size` bytes from the host, and waits.
    fn upload(this: Bound<Self>, address: usize, size: usize) -> Result<Memory> {
        // SAFETY: the package passes the bytes of an array that it holds, and NumPy gives even an empty one an address.
        let bytes = unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(address), size) };
        Self::lend(this, |queue| queue.upload(bytes))
    }

    /// Copies all of `memory` to the host, and waits.
    fn download(&self, py: Python, memory: &Memory, address: usize) -> Result<()> {
        let size = memory.buffer.len();
        // SAFETY: as for an upload; the array is writable and has the memory's size.
        let bytes = unsafe { slice::from_raw_parts_mut(ptr::with_exposed_provenance_mut(address), size) };
        Ok(py.detach(|| self.queue.read(memory.buffer.view([size])?, bytes))?)
    }
}

/// Device memory for work on the stream that made it. It is freed in that stream's order.
#[pyclass(frozen, module = "ferrogemm._native")]
pub struct Memory {
    buffer: ManuallyDrop<Buffer<u8>>,
    #[pyo3(get)]
    address: usize,
    stream: Py<Stream>,
}

impl Drop for Memory {
    fn drop(&mut self) {
        let (is_large, queue) = (self.buffer.len() >= LARGE_BYTES, &self.stream.get().queue);
        // SAFETY: the field is not used again.
        unsafe { ManuallyDrop::drop(&mut self.buffer) };
        if is_large {
            // A failure here is the device's, which the next call reports too.
            Python::try_attach(|py| py.detach(|| queue.trim()));
        }
    }
}
