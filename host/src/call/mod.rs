//! One operation's exclusive hold on a stream, from its first launch to its last.

mod allocator;
mod copy;
mod launch;
mod scratch;
mod state;
mod workspace;

pub use allocator::{Loan, ScratchAllocator};
pub(crate) use copy::Pitched;
pub(crate) use launch::Launch;
pub(crate) use state::{Capture, Shared, Used};

use crate::driver::{Checked, Entered, Queue, Scope, lock};
use crate::limits::Limits;
use crate::order::{Access, OPEN_ENDED, Timeline, Uses};
use crate::resource::{Kind, Resource, Tracked};
use crate::tensor_map::TensorMapDescription;
use crate::view::Operand;
use crate::{Error, Gpu, Result};
use ferrogemm_kernels::abi::TensorMap;
use scratch::Scratch;
use state::State;
use std::sync::{Arc, MutexGuard};

/// Holds a stream's lock, with its context current. Record every operand with [`reads`](Self::reads) or
/// [`writes`](Self::writes) before queueing the work that uses it.
pub(crate) struct Call<'a> {
    stream: &'a Shared,
    pub state: MutexGuard<'a, State>,
    /// Dropped once the stream is unlocked, as that may wait.
    scratch: Scratch,
    entered: Entered,
}

impl<'a> Call<'a> {
    #[inline]
    fn new(stream: &'a Shared, state: MutexGuard<'a, State>, entered: Entered) -> Self {
        Self { stream, state, scratch: Scratch::default(), entered }
    }

    #[inline]
    pub fn gpu(&self) -> &'a Gpu {
        &self.stream.gpu
    }

    #[inline]
    pub fn limits(&self) -> &'a Limits {
        self.gpu().limits()
    }

    #[inline]
    pub fn queue(&self) -> &'a Queue {
        &self.stream.queue
    }

    #[inline]
    pub fn timeline(&self) -> &'a Arc<Timeline> {
        &self.stream.timeline
    }

    /// This call's number on its stream.
    #[inline]
    pub fn number(&self) -> u64 {
        self.timeline().submitted() + 1
    }

    #[inline]
    pub fn reads(&mut self, operand: &Operand) -> Result<()> {
        operand.check_stored()?;
        operand.resource.map_or(Ok(()), |resource| self.uses(resource, Access::Read))
    }

    /// A write covers a read.
    #[inline]
    pub fn writes(&mut self, operand: &Operand) -> Result<()> {
        operand.resource.map_or(Ok(()), |resource| self.uses(resource, Access::Write))
    }

    #[inline]
    pub fn uses(&mut self, resource: &Arc<Resource>, access: Access) -> Result<()> {
        self.track(resource, access, self.number())
    }

    /// Records a use by work that other code will queue after this call.
    pub fn lends(&mut self, operand: &Operand, access: Access) -> Result<()> {
        operand.check_stored()?;
        operand.resource.map_or(Ok(()), |resource| self.track(resource, access, OPEN_ENDED))
    }

    #[inline]
    fn track(&mut self, resource: &Arc<Resource>, access: Access, number: u64) -> Result<()> {
        if !resource.context().is(self.gpu().context()) {
            let (theirs, ours) = (resource.gpu.name(), self.gpu().name());
            let problem = format!("runs on one GPU ({ours}), and was given memory or a kernel of another ({theirs})");
            return Err(Error::invalid("stream", problem));
        }
        match &mut self.state.capture {
            Some(capture) => capture.add(resource, access),
            None => self.add_use(&mut lock(&resource.uses), access, number)?,
        }
        Ok(())
    }

    #[inline]
    pub fn add_use(&mut self, uses: &mut Uses, access: Access, number: u64) -> Result<()> {
        uses.add(&self.stream.timeline, &self.stream.queue, &mut self.state.awaited, number, access)
    }

    #[inline]
    pub fn tensor_map(&mut self, description: &TensorMapDescription) -> Result<TensorMap> {
        self.state.tensor_maps.get(description)
    }

    /// Device memory of unspecified content. Under a capture it is zeroed, and exists whether or not the graph runs.
    pub fn allocate(&mut self, bytes: usize) -> Result<Arc<Resource>> {
        let (gpu, queue) = (self.gpu(), self.queue());
        self.entered.relax();
        let (allocation, earlier_uses) = match queue.is_capturing()? {
            true => (gpu.pool().allocate_now(bytes)?, Uses::default()),
            false => gpu.pool().allocate(bytes, queue)?,
        };
        let resource = Tracked::share(gpu, allocation.address, Kind::Pooled(allocation));
        *lock(&resource.uses) = earlier_uses;
        // Other streams must wait for the allocation as for a write.
        self.uses(&resource, Access::Write)?;
        Ok(resource)
    }

    /// Refuses what cannot go into a graph, whether we or other code are capturing it.
    pub fn refuse_capture(&self, operation: &'static str) -> Result<()> {
        if self.state.capture.is_some() || self.queue().is_capturing()? {
            return Err(Error::Capturing { operation });
        }
        Ok(())
    }

    /// Refuses an operation that is going to wait, where that is not possible.
    pub fn may_wait(&self, operation: &'static str) -> Result<()> {
        Scope::may_wait(operation)?;
        self.entered.relax();
        self.refuse_capture(operation)
    }

    /// Blocks until the stream is idle, and reports any failure of its work.
    pub fn wait(&mut self) -> Result<()> {
        self.may_wait("waiting for a stream")?;
        self.queue().synchronize().checked()?;
        self.timeline().note_completed(self.timeline().submitted());
        self.gpu().pool().settle()?;
        self.timeline().report()
    }
}

impl Drop for Call<'_> {
    #[inline]
    fn drop(&mut self) {
        self.free_in_graph();
        self.timeline().advance();
    }
}
