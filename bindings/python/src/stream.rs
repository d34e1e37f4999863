//! GPUs, streams and device memory. Whatever can block lets go of the GIL.

use crate::error::Result;
use ferrogemm::Buffer;
use pyo3::prelude::*;
use std::mem::ManuallyDrop;
use std::{ptr, slice};

/// A GPU or the emulator.
#[pyclass(frozen, module = "ferrogemm._native")]
pub struct Gpu(ferrogemm::Gpu);

#[pymethods]
impl Gpu {
    /// The GPU with this number, or with none what `FERROGEMM_DEVICE` names.
    #[new]
    fn new(py: Python, ordinal: Option<usize>) -> Result<Self> {
        Ok(Self(py.detach(|| ordinal.map_or_else(ferrogemm::Gpu::from_env, ferrogemm::Gpu::new))?))
    }

    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    /// A new stream, which is kept until the process ends.
    fn stream(&self) -> Result<Stream> {
        Ok(Stream { queue: ManuallyDrop::new(self.0.stream()?), owner: None })
    }

    /// Another library's stream on this GPU. It must live as long as `owner`, or with none as long as it is used.
    fn borrow(&self, handle: usize, owner: Option<Py<PyAny>>) -> Result<Stream> {
        // SAFETY: the package passes a stream of the primary context, and never the per-thread one. The result touches
        // it only in calls and, if an owner keeps it alive, in the drop, which the package keeps out of captures.
        let queue = unsafe { ferrogemm::Stream::from_raw(&self.0, ptr::with_exposed_provenance_mut(handle)) }?;
        Ok(Stream { queue: ManuallyDrop::new(queue), owner })
    }
}

/// A stream, with its scratch memory and caches.
#[pyclass(frozen, module = "ferrogemm._native")]
pub struct Stream {
    queue: ManuallyDrop<ferrogemm::Stream>,
    owner: Option<Py<PyAny>>,
}

impl Stream {
    pub fn queue(&self) -> &ferrogemm::Stream {
        &self.queue
    }

    fn lend(&self, mut buffer: Buffer<u8>) -> Result<Memory> {
        let len = buffer.len();
        let address = buffer.view_mut([len])?.device_ptr(&self.queue)?.expose_provenance();
        Ok(Memory { buffer, address })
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

    fn zeros(&self, py: Python, size: usize) -> Result<Memory> {
        py.detach(|| self.lend(self.queue.zeros(size)?))
    }

    /// Copies `size` bytes from the host, and waits.
    fn upload(&self, py: Python, address: usize, size: usize) -> Result<Memory> {
        // SAFETY: the package passes the bytes of an array that it holds, and NumPy gives even an empty one an address.
        let bytes = unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(address), size) };
        py.detach(|| self.lend(self.queue.upload(bytes)?))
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
    buffer: Buffer<u8>,
    #[pyo3(get)]
    address: usize,
}
