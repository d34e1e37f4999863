//! An emulated GPU: its memory, and launches on it.

use crate::check::lock;
use crate::float_mode::DefaultFloatMode;
use crate::heap::Heap;
use crate::memory::{Map, Memory};
use crate::{Config, Counters, Fault, Kernel, Launch};
use std::io::Write;
use std::sync::{Arc, Mutex, MutexGuard};

/// An emulated GPU. Clones share it.
///
/// Every call is finished when it returns. As on a GPU, callers must order calls that touch the same bytes.
#[derive(Clone)]
pub struct Device {
    config: Config,
    memory: Arc<Mutex<Memory>>,
    /// Locked during a launch: one that is undone and started again must not take back another's atomics.
    heap: Arc<Mutex<Heap>>,
}

impl Device {
    /// A device with nothing allocated.
    pub fn new(config: Config) -> Self {
        Self { memory: Arc::new(Mutex::new(Memory::new(config.memory_bytes))), heap: Arc::default(), config }
    }

    /// What it poses as.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// How many more bytes can be allocated.
    pub fn free_bytes(&self) -> u64 {
        self.memory().free_bytes
    }

    /// Allocates memory, aligned to 512 bytes, whose content is unspecified. No address is ever given out twice.
    pub fn allocate(&self, bytes: u64) -> Result<u64, Fault> {
        self.memory().allocate(bytes)
    }

    /// Frees the allocation that starts at `address`.
    pub fn free(&self, address: u64) -> Result<(), Fault> {
        self.memory().free(address)
    }

    /// Lets kernels reach host memory at its host address, which is returned.
    ///
    /// # Safety
    /// The bytes stay valid for reads and writes until [`unmap_host`](Self::unmap_host) and every call begun before
    /// it have returned.
    pub unsafe fn map_host(&self, pointer: *mut u8, bytes: u64) -> Result<u64, Fault> {
        self.memory().map_host(pointer, bytes)
    }

    /// Ends the mapping that starts at `address`.
    pub fn unmap_host(&self, address: u64) -> Result<(), Fault> {
        self.memory().unmap_host(address)
    }

    /// The start and size of the allocation or mapping that holds `address`.
    pub fn allocation(&self, address: u64) -> Option<(u64, u64)> {
        self.memory().map.find(address, 1).map(|span| (span.start, span.bytes))
    }

    /// Copies device memory to the host.
    pub fn read(&self, address: u64, to: &mut [u8]) -> Result<(), Fault> {
        let (from, _alive) = self.locate(address, to.len() as u64)?;
        // SAFETY: `locate` found that many bytes, and `_alive` keeps them.
        unsafe { from.copy_to(to.as_mut_ptr(), to.len()) };
        Ok(())
    }

    /// Copies host memory to the device.
    pub fn write(&self, address: u64, from: &[u8]) -> Result<(), Fault> {
        let (to, _alive) = self.locate(address, from.len() as u64)?;
        // SAFETY: `locate` found that many bytes, and `_alive` keeps them.
        unsafe { to.copy_from(from.as_ptr(), from.len()) };
        Ok(())
    }

    /// Copies `bytes` within the device.
    pub fn copy(&self, to: u64, from: u64, bytes: u64) -> Result<(), Fault> {
        let (to, _to_alive) = self.locate(to, bytes)?;
        let (from, _from_alive) = self.locate(from, bytes)?;
        // SAFETY: `locate` found that many bytes on each side, and the two maps keep them.
        unsafe { to.copy_from(from, bytes as usize) };
        Ok(())
    }

    /// Writes `count` copies of `pattern`, one after another.
    pub fn fill(&self, address: u64, pattern: &[u8], count: u64) -> Result<(), Fault> {
        let bytes = count.saturating_mul(pattern.len() as u64);
        let (to, _alive) = self.locate(address, bytes)?;
        match pattern {
            [] => {}
            // SAFETY: `locate` found that many bytes, and `_alive` keeps them.
            [first, rest @ ..] if rest.iter().all(|byte| byte == first) => unsafe {
                to.write_bytes(*first, bytes as usize)
            },
            _ => (0..bytes as usize).step_by(pattern.len()).for_each(|offset| {
                // SAFETY: as above; each copy ends within the total.
                unsafe { to.add(offset).copy_from(pattern.as_ptr(), pattern.len()) }
            }),
        }
        Ok(())
    }

    /// Runs a kernel to its end. `parameters` is laid out as [`Kernel::parameter_layout`] says. What the kernel prints
    /// goes to standard output, even if it faults.
    pub fn launch(&self, kernel: &Kernel, launch: &Launch, parameters: &[u8]) -> Result<Counters, Fault> {
        let mut printed = Vec::new();
        let result = self.launch_capturing(kernel, launch, parameters, &mut printed);
        if !printed.is_empty() {
            // A GPU's launch does not fail for a closed output either.
            let _ = std::io::stdout().write_all(&printed).and_then(|()| std::io::stdout().flush());
        }
        result
    }

    /// The same, but what the kernel prints is added to `printed`.
    pub fn launch_capturing(
        &self,
        kernel: &Kernel,
        launch: &Launch,
        parameters: &[u8],
        printed: &mut Vec<u8>,
    ) -> Result<Counters, Fault> {
        launch.validate(&self.config, kernel)?;
        let _mode = DefaultFloatMode::enter();
        crate::machine::run(self, kernel, launch, parameters, &mut lock(&self.heap), printed)
    }

    pub(crate) fn memory(&self) -> MutexGuard<'_, Memory> {
        lock(&self.memory)
    }

    /// The host pointer to `bytes` at `address`, and a map that keeps them allocated.
    fn locate(&self, address: u64, bytes: u64) -> Result<(*mut u8, Map), Fault> {
        let memory = self.memory();
        let pointer = match memory.map.find(address, bytes) {
            _ if bytes == 0 => std::ptr::dangling_mut(),
            Some(span) => span.pointer(address),
            None => return Err(memory.explain(address, bytes)),
        };
        Ok((pointer, memory.map.clone()))
    }
}
