//! Accesses to words that other CTAs are using.

use core::arch::asm;

/// `ld.acquire`: reads a word. What its writer did before releasing it is then visible.
///
/// # Safety
/// The address is that of a `u32` which all threads access atomically.
#[inline(always)]
pub unsafe fn acquire(address: u64) -> u32 {
    let value;
    // SAFETY: the word is live, and every access to it is atomic, so this one races with none.
    unsafe { asm!("ld.acquire.gpu.global.u32 {}, [{}];", out(reg32) value, in(reg64) address) };
    value
}

/// `st.release`: writes a word, after all that this thread has done or seen done.
///
/// # Safety
/// The address is that of a `u32` which all threads access atomically.
#[inline(always)]
pub unsafe fn release(address: u64, value: u32) {
    // SAFETY: the word is live, and every access to it is atomic, so this one races with none.
    unsafe { asm!("st.release.gpu.global.u32 [{}], {};", in(reg64) address, in(reg32) value) }
}

/// `st.relaxed`: writes a word that other threads may be writing too.
///
/// # Safety
/// The address is that of a `u32` which all threads access atomically.
#[inline(always)]
pub unsafe fn store(address: u64, value: u32) {
    // SAFETY: the word is live, and every access to it is atomic, so this one races with none.
    unsafe { asm!("st.relaxed.gpu.global.u32 [{}], {};", in(reg64) address, in(reg32) value) }
}

/// `red.max`: raises a word to at least `value`.
///
/// # Safety
/// The address is that of a `u32` which all threads access atomically.
#[inline(always)]
pub unsafe fn raise(address: u64, value: u32) {
    // SAFETY: the word is live, and every access to it is atomic, so this one races with none.
    unsafe { asm!("red.relaxed.gpu.global.max.u32 [{}], {};", in(reg64) address, in(reg32) value) }
}

/// `atom.inc`: adds one to a counter, or wraps it to zero from `last`, and returns what it held. It orders nothing.
///
/// # Safety
/// The address is that of a `u32` which all threads access atomically.
#[inline(always)]
pub unsafe fn draw(counter: u64, last: u32) -> u32 {
    let held;
    // SAFETY: the word is live, and every access to it is atomic, so this one races with none.
    unsafe {
        asm!("atom.relaxed.gpu.global.inc.u32 {}, [{}], {};", out(reg32) held, in(reg64) counter, in(reg32) last)
    };
    held
}

/// `red.max`, in shared memory.
///
/// # Safety
/// The address is that of a `u32` which all threads access atomically, until a barrier.
#[inline(always)]
pub unsafe fn raise_shared(address: u32, value: u32) {
    // SAFETY: the word is in shared memory, and every access to it until the next barrier is atomic.
    unsafe { asm!("red.shared.max.u32 [{}], {};", in(reg32) address, in(reg32) value) }
}

/// `red.add`: adds to a word of shared memory.
///
/// # Safety
/// As for [`raise_shared`].
#[inline(always)]
pub unsafe fn add_shared(address: u32, value: u32) {
    // SAFETY: the word is in shared memory, and every access to it until the next barrier is atomic.
    unsafe { asm!("red.shared.add.u32 [{}], {};", in(reg32) address, in(reg32) value) }
}
