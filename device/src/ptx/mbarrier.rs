//! Barriers in shared memory (sm_90) that count both arrivals and bytes of asynchronous copies.

use core::arch::asm;

/// An `mbarrier`, by its address: 8 aligned bytes of shared memory. A phase ends when all its arrivals and all the
/// bytes that it expects have come, and the next begins at once.
///
/// Every method but `init` needs the barrier initialised, and that ordered before the call.
#[derive(Clone, Copy)]
pub struct Mbarrier(pub u32);

impl Mbarrier {
    /// Starts phase 0. Each phase takes `arrivals` arrivals.
    ///
    /// # Safety
    /// No other thread is using these bytes.
    #[inline(always)]
    pub unsafe fn init(self, arrivals: u32) {
        // SAFETY: no other thread is using these 8 bytes, so no phase is under way.
        unsafe { asm!("mbarrier.init.shared::cta.b64 [{}], {};", in(reg32) self.0, in(reg32) arrivals) }
    }

    /// Arrives, and keeps the phase open until `bytes` more have landed.
    ///
    /// # Safety
    /// Copies of exactly `bytes` in all signal this phase.
    #[inline(always)]
    pub unsafe fn arrive_expecting(self, bytes: u32) {
        // SAFETY: the barrier is initialised, and exactly `bytes` will signal this phase, so it ends once they have
        // landed.
        unsafe { asm!("mbarrier.arrive.expect_tx.shared::cta.b64 _, [{}], {};", in(reg32) self.0, in(reg32) bytes) }
    }

    /// Arrives once this thread's `cp.async` copies so far have landed.
    ///
    /// # Safety
    /// The phase still lacks this arrival.
    #[inline(always)]
    pub unsafe fn arrive_after_copies(self) {
        // SAFETY: the barrier is initialised, and its count for this phase includes this arrival.
        unsafe { asm!("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [{}];", in(reg32) self.0) }
    }

    /// Arrives if `on`.
    ///
    /// # Safety
    /// The phase still lacks this arrival.
    #[inline(always)]
    pub unsafe fn arrive_if(self, on: bool) {
        // SAFETY: the barrier is initialised, and if `on` its count for this phase includes this arrival.
        unsafe {
            asm!(
                "{{ .reg .pred p; setp.ne.b32 p, {}, 0; @p mbarrier.arrive.shared::cta.b64 _, [{}]; }}",
                in(reg32) u32::from(on), in(reg32) self.0,
            )
        }
    }

    /// Arrives if `on`, where the address is one of the cluster's: see
    /// [`cluster::address_in`](super::cluster::address_in).
    ///
    /// # Safety
    /// The phase still lacks this arrival, and the barrier's CTA is still running.
    #[inline(always)]
    pub unsafe fn arrive_in_cluster_if(self, on: bool) {
        // SAFETY: the barrier is initialised in a CTA that is still running, and if `on` its count for this phase
        // includes this arrival.
        unsafe {
            asm!(
                "{{ .reg .pred p; setp.ne.b32 p, {}, 0; @p mbarrier.arrive.shared::cluster.b64 _, [{}]; }}",
                in(reg32) u32::from(on), in(reg32) self.0,
            )
        }
    }

    /// Waits for the end of the phase whose number has this `parity`. A new barrier counts as having ended phase 1.
    ///
    /// # Safety
    /// The barrier is in that phase or the one after.
    #[inline(always)]
    #[allow(named_asm_labels)] // PTX scopes a label to its braces.
    pub unsafe fn wait(self, parity: u32) {
        // SAFETY: the barrier is initialised and at most one phase further on, so the parity names the phase that is
        // meant.
        unsafe {
            asm!(
                "{{ .reg .pred done; AGAIN:",
                "mbarrier.try_wait.parity.shared::cta.b64 done, [{}], {};",
                "@!done bra AGAIN; }}",
                in(reg32) self.0, in(reg32) parity,
            )
        }
    }

    /// As [`wait`](Self::wait), and makes what other CTAs' threads stored visible.
    ///
    /// # Safety
    /// As for `wait`.
    #[inline(always)]
    #[allow(named_asm_labels)] // PTX scopes a label to its braces.
    pub unsafe fn wait_for_cluster(self, parity: u32) {
        // SAFETY: the barrier is initialised and at most one phase further on, so the parity names the phase that is
        // meant.
        unsafe {
            asm!(
                "{{ .reg .pred done; AGAIN:",
                "mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 done, [{}], {};",
                "@!done bra AGAIN; }}",
                in(reg32) self.0, in(reg32) parity,
            )
        }
    }
}

/// Makes this thread's `init`s visible to the copy engine, and to the cluster after its next barrier.
#[inline(always)]
pub fn publish() {
    // SAFETY: fences only order.
    unsafe { asm!("fence.mbarrier_init.release.cluster;", "fence.proxy.async.shared::cta;") }
}
