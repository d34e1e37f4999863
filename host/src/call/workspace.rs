//! Device memory that a stream keeps for its kernels, so that a repeated call allocates nothing.

use super::Call;
use crate::driver::{Checked, sys};
use crate::memory::Resource;
use crate::order::Access;
use crate::{Error, Result};
use ferrogemm_kernels::abi::Fault;
use std::sync::Arc;

const SCRATCH_ALIGNMENT: usize = 256;
const LEAST_COUNTER_BYTES: usize = 16 << 10;

/// The [`Fault`] that a kernel met, or 0; the bad number; and its bound.
type ErrorWord = [i64; 3];

#[derive(Clone)]
struct Block {
    resource: Arc<Resource>,
    bytes: usize,
}

/// A stream's memory for kernels. A capture starts with an empty one, which its graph then owns.
#[derive(Default)]
pub(crate) struct Workspace {
    scratch: Option<Block>,
    counters: Option<Block>,
    error_word: Option<Block>,
    tally: Option<Block>,
    /// The error words that kernels may have written since the last wait: this one's, and those of graphs.
    watched: Vec<Arc<Resource>>,
}

impl Workspace {
    /// Lets go of scratch that is larger than `bytes`.
    pub fn shrink(&mut self, bytes: usize) {
        self.scratch.take_if(|block| block.bytes > bytes);
    }

    pub fn watch(&mut self, word: &Arc<Resource>) {
        if !self.watched.iter().any(|known| Arc::ptr_eq(known, word)) {
            self.watched.push(word.clone());
        }
    }

    pub fn watched(&self) -> &[Arc<Resource>] {
        &self.watched
    }
}

impl Call<'_> {
    /// How much scratch a call should plan for. [`scratch`](Self::scratch) gives more if asked.
    #[inline]
    pub fn scratch_limit(&self) -> usize {
        self.stream.scratch_limit()
    }

    /// The address of `bytes` of unspecified content, aligned to 256 and this call's until it ends.
    pub fn scratch(&mut self, bytes: usize) -> Result<u64> {
        let start = self.scratch_used;
        let end = start.checked_add(bytes.max(1)).and_then(|end| end.checked_next_multiple_of(SCRATCH_ALIGNMENT));
        let end = end.ok_or(Error::OutOfMemory { bytes })?;
        if self.in_foreign_capture()? {
            return self.transient(end - start, false);
        }
        // A new block has room for this call's earlier regions as well, so that it serves all of the next such call.
        let roomy = end.checked_next_power_of_two().unwrap_or(end).min(self.scratch_limit()).max(end);
        let address = self.block(|workspace| &mut workspace.scratch, end, roomy, false)?;
        self.scratch_used = end;
        Ok(address + start as u64)
    }

    /// The address of `count` `u32`s that are zero at launch. Every kernel must leave them so, as all share them.
    pub fn counters(&mut self, count: usize) -> Result<u64> {
        let bytes = crate::element::bytes_of::<u32>(count.max(1))?;
        if self.in_foreign_capture()? {
            return self.transient(bytes, true);
        }
        self.block(|workspace| &mut workspace.counters, bytes, bytes.next_power_of_two().max(LEAST_COUNTER_BYTES), true)
    }

    /// The address of three `u64`s. A kernel that meets a bad index or size stores its [`Fault`], it and its
    /// bound, and the stream's next wait reports it. In another library's graph the report is lost.
    pub fn error_word(&mut self) -> Result<u64> {
        const BYTES: usize = size_of::<ErrorWord>();
        if self.in_foreign_capture()? {
            return self.transient(BYTES, true);
        }
        let address = self.block(|workspace| &mut workspace.error_word, BYTES, BYTES, true)?;
        if let Some(block) = self.state.workspace.error_word.clone() {
            self.state.workspace.watch(&block.resource);
        }
        Ok(address)
    }

    /// The address of two `u32`s that count split panels: those multiplied as pairs, and those that fell back. It is 0
    /// in a graph, whose launches nobody counts.
    pub fn tally(&mut self) -> Result<u64> {
        const BYTES: usize = size_of::<[u32; 2]>();
        if self.queue().is_capturing()? {
            return Ok(0);
        }
        self.block(|workspace| &mut workspace.tally, BYTES, BYTES, true)
    }

    /// Waits, then reads and clears the [`tally`](Self::tally).
    pub fn take_tally(&mut self) -> Result<[u32; 2]> {
        self.wait()?;
        let (address, mut counts) = (self.tally()?, [0; 2]);
        // SAFETY: both sides hold two counts, and the copy is waited for at once.
        unsafe { self.copy((&raw mut counts).expose_provenance() as u64, address, size_of_val(&counts)) }?;
        self.queue().synchronize().checked()?;
        self.zero(address, size_of_val(&counts)).map(|()| counts)
    }

    /// Reads and clears the error words that may have been written.
    pub(super) fn report_bad_index(&mut self) -> Result<()> {
        let mut outcome = Ok(());
        for resource in std::mem::take(&mut self.state.workspace.watched) {
            self.uses(&resource, Access::Write)?;
            let mut word = ErrorWord::default();
            // SAFETY: both sides hold one word, and the copy is waited for at once.
            unsafe { self.copy((&raw mut word).expose_provenance() as u64, resource.address, size_of_val(&word)) }?;
            self.queue().synchronize().checked()?;
            if let [fault, value, bound] = word
                && fault != 0
            {
                self.zero(resource.address, size_of_val(&word))?;
                outcome = Err(match fault == Fault::Size as i64 {
                    true => Error::BadSize { size: value, most: bound as usize },
                    false => Error::BadIndex { index: value, rows: bound as usize },
                });
            }
        }
        outcome
    }

    /// The address of one part of the workspace, which is replaced by `roomy` bytes if it has fewer than `least`.
    fn block(
        &mut self,
        part: fn(&mut Workspace) -> &mut Option<Block>,
        least: usize,
        roomy: usize,
        zeroed: bool,
    ) -> Result<u64> {
        if let Some(block) = part(&mut self.state.workspace).clone().filter(|block| block.bytes >= least) {
            self.uses(&block.resource, Access::Write)?;
            return Ok(block.resource.address);
        }
        let resource = self.allocate(roomy)?;
        let address = resource.address;
        if zeroed && self.state.capture.is_none() {
            self.zero(address, roomy)?;
        }
        let outgrown = part(&mut self.state.workspace).replace(Block { resource, bytes: roomy });
        self.outgrown.extend(outgrown.map(|block| block.resource));
        Ok(address)
    }

    /// Another library's graph may run on any stream, and after this one is gone, so it must not use the workspace.
    fn in_foreign_capture(&self) -> Result<bool> {
        Ok(self.state.capture.is_none() && self.queue().is_capturing()?)
    }

    /// Memory that the graph being captured allocates and frees by itself, in each launch.
    fn transient(&mut self, bytes: usize, zeroed: bool) -> Result<u64> {
        let address = self.gpu().pool().allocate(bytes, self.queue())?;
        self.transient.push(address);
        if zeroed {
            self.zero(address, bytes)?;
        }
        Ok(address)
    }

    pub(super) fn free_transient(&mut self) {
        for address in std::mem::take(&mut self.transient) {
            // SAFETY: only this call's work uses it, and that is all queued. A failure spoils the capture, whose end
            // reports it.
            unsafe { sys::cuMemFreeAsync(address, self.queue().handle()) };
        }
    }
}
