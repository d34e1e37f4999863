//! ferrogemm's handles on candle's streams, kept for their scratch memory and caches.

use candle_core::cuda_backend::cudarc::driver::CudaStream;
use ferrogemm::{Gpu, Result, Stream};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

/// By ordinal. Threads share them, so that each kernel is loaded once.
static GPUS: Mutex<BTreeMap<usize, Gpu>> = Mutex::new(BTreeMap::new());

struct Borrowed {
    /// First, so that it is dropped before what it borrows.
    stream: Stream,
    owner: Arc<CudaStream>,
}

thread_local! {
    /// Each thread has its own, since candle's usual stream is CUDA's per-thread one.
    static BORROWED: RefCell<Vec<Borrowed>> = const { RefCell::new(Vec::new()) };
}

pub fn with(owner: &Arc<CudaStream>, work: impl FnOnce(&Stream) -> Result<()>) -> Result<()> {
    BORROWED.with_borrow_mut(|borrowed| {
        if let Some(known) = borrowed.iter().find(|known| Arc::ptr_eq(&known.owner, owner)) {
            return work(&known.stream);
        }
        // Devices that candle has dropped give up their scratch.
        borrowed.retain(|known| Arc::strong_count(&known.owner) > 1);
        // SAFETY: cudarc uses the primary context, and `owner` is kept beside the result, which never leaves this
        // thread. No other code has the `Gpu`, so none trims it.
        let stream = unsafe { Stream::from_raw(&gpu(owner.context().ordinal())?, owner.cu_stream().cast()) }?;
        work(&borrowed.push_mut(Borrowed { stream, owner: owner.clone() }).stream)
    })
}

fn gpu(ordinal: usize) -> Result<Gpu> {
    let mut gpus = GPUS.lock().unwrap_or_else(PoisonError::into_inner);
    let gpu = gpus.get(&ordinal).cloned().map_or_else(|| Gpu::new(ordinal), Ok)?;
    Ok(gpus.entry(ordinal).or_insert(gpu).clone())
}
