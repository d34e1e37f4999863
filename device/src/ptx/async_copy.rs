//! `cp.async` (sm_80): copies from global to shared memory that pass no register, and that the thread does not wait
//! for.
//!
//! None takes an L2 cache hint: ptxas 12.2 to 13.3 can miscompile that form for sm_90 and later.

use core::arch::asm;

/// Starts to copy 16 bytes.
///
/// # Safety
/// Both addresses are aligned to 16 and `from` is readable. Nothing else uses `to` until the copy has been waited for.
#[inline(always)]
pub unsafe fn start(to: u32, from: u64) {
    // SAFETY: `from` is 16 readable bytes, both addresses are aligned, and nothing else uses `to` until the wait.
    unsafe { asm!("cp.async.cg.shared.global.L2::128B [{}], [{}], 16;", in(reg32) to, in(reg64) from) }
}

/// [`start`] if `on`, and nothing if not.
///
/// # Safety
/// As for [`start`], if `on`.
#[inline(always)]
pub unsafe fn start_only_if(on: bool, to: u32, from: u64) {
    // SAFETY: unless `on` no copy starts. If one does, `from` is 16 readable bytes, both addresses are aligned, and
    // nothing else uses `to` until the wait.
    unsafe {
        asm!(
            "{{ .reg .pred p; setp.ne.b32 p, {}, 0; @p cp.async.cg.shared.global.L2::128B [{}], [{}], 16; }}",
            in(reg32) u32::from(on), in(reg32) to, in(reg64) from,
        )
    }
}

/// Starts to copy `bytes`, from 0 to 16, and to fill the rest of 16 with zeros.
///
/// # Safety
/// As for [`start`], but only `bytes` need be readable.
#[inline(always)]
pub unsafe fn start_padded(to: u32, from: u64, bytes: u32) {
    // SAFETY: only the readable `bytes` of `from` are read. Both addresses are aligned, and nothing else uses `to`
    // until the wait.
    unsafe {
        asm!("cp.async.cg.shared.global.L2::128B [{}], [{}], 16, {};", in(reg32) to, in(reg64) from, in(reg32) bytes)
    }
}

/// Starts to copy 16 bytes if `on`, and to fill them with zeros if not.
///
/// # Safety
/// As for [`start`], but `from` matters only if `on`.
#[inline(always)]
pub unsafe fn start_if(on: bool, to: u32, from: u64) {
    // SAFETY: `from` is read only if `on`, and is then 16 aligned readable bytes. `to` is aligned, and nothing else
    // uses it until the wait.
    unsafe {
        asm!(
            "{{ .reg .pred p; setp.eq.b32 p, {2}, 0;",
            "cp.async.cg.shared.global.L2::128B [{0}], [{1}], 16, p; }}",
            in(reg32) to, in(reg64) from, in(reg32) u32::from(on),
        )
    }
}

/// [`start_padded`], by way of L1.
///
/// # Safety
/// As for [`start_padded`].
#[inline(always)]
pub unsafe fn start_cached(to: u32, from: u64, bytes: u32) {
    // SAFETY: only the readable `bytes` of `from` are read. Both addresses are aligned, and nothing else uses `to`
    // until the wait.
    unsafe {
        asm!("cp.async.ca.shared.global.L2::256B [{}], [{}], 16, {};", in(reg32) to, in(reg64) from, in(reg32) bytes)
    }
}

/// Makes a group of the copies that this thread has started since the last one. It may be empty.
#[inline(always)]
pub fn commit() {
    // SAFETY: it only marks a place.
    unsafe { asm!("cp.async.commit_group;") }
}

/// Waits for all but the newest `pending` of this thread's groups, or 4 at most. Other threads need a barrier after
/// that to see the data. The instruction takes an immediate, so `pending` should be a constant.
#[inline(always)]
pub fn wait(pending: u32) {
    // SAFETY: it only waits.
    unsafe {
        match pending {
            0 => asm!("cp.async.wait_group 0;"),
            1 => asm!("cp.async.wait_group 1;"),
            2 => asm!("cp.async.wait_group 2;"),
            3 => asm!("cp.async.wait_group 3;"),
            _ => asm!("cp.async.wait_group 4;"),
        }
    }
}

/// Starts to copy 4 bytes.
///
/// # Safety
/// As for [`start`], with addresses aligned to 4.
#[inline(always)]
pub unsafe fn start_word(to: u32, from: u64) {
    // SAFETY: `from` is 4 readable bytes, both addresses are aligned to 4, and nothing else uses `to` until the wait.
    unsafe { asm!("cp.async.ca.shared.global [{}], [{}], 4;", in(reg32) to, in(reg64) from) }
}

/// Starts to copy the first `read` of 4 or 8 `bytes`, and to fill the rest with zeros.
///
/// # Safety
/// As for [`start_padded`], with addresses aligned to `bytes`.
#[inline(always)]
pub unsafe fn start_element(to: u32, from: u64, bytes: u32, read: u32) {
    // SAFETY: only `read` bytes of `from` are read, and they are readable. Both addresses are aligned, and nothing else
    // uses `to` until the wait.
    unsafe {
        match bytes {
            4 => asm!(
                "cp.async.ca.shared.global.L2::128B [{}], [{}], 4, {};", in(reg32) to, in(reg64) from, in(reg32) read,
            ),
            _ => asm!(
                "cp.async.ca.shared.global.L2::128B [{}], [{}], 8, {};", in(reg32) to, in(reg64) from, in(reg32) read,
            ),
        }
    }
}
