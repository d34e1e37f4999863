//! Loads, stores and atomics.

use core::arch::asm;

unsafe extern "C" {
    safe fn __nvvm_global_pointer(address: u64) -> *mut u8;
    safe fn __nvvm_shared_pointer(address: u32) -> *mut u8;
    safe fn __nvvm_shared_address(pointer: *const u8) -> u32;
}

/// Up to 16 bytes in registers, lowest address first.
pub type Words = [u32; 4];

/// A pointer through which accesses compile to `ld.global` and `st.global`.
#[inline(always)]
pub fn global<T>(address: u64) -> *mut T {
    __nvvm_global_pointer(address).cast()
}

/// A pointer through which accesses compile to `ld.shared` and `st.shared`.
#[inline(always)]
pub fn shared<T>(address: u32) -> *mut T {
    __nvvm_shared_pointer(address).cast()
}

/// The shared-memory address of a pointer into shared memory.
#[inline(always)]
pub fn shared_address<T>(pointer: *const T) -> u32 {
    __nvvm_shared_address(pointer.cast())
}

/// The start of the CTA's dynamic shared memory. It is aligned to 1024 bytes.
#[inline(always)]
pub fn dynamic_shared() -> u32 {
    shared_address(cuda_std::shared::dynamic_shared_mem::<u8>())
}

/// `mad.wide`: `base + index·stride_bytes` in one instruction, where LLVM would regroup the terms into 64-bit ones.
#[inline(always)]
pub fn advance(base: u64, index: u32, stride_bytes: u32) -> u64 {
    let address;
    // SAFETY: a function of its operands alone.
    unsafe {
        asm!(
            "mad.wide.u32 {}, {}, {}, {};",
            out(reg64) address, in(reg32) index, in(reg32) stride_bytes, in(reg64) base, options(pure, nomem, nostack),
        )
    };
    address
}

/// One instruction under a predicate, which is named `{on}`.
macro_rules! guarded {
    ($on:expr, $text:literal, $($operands:tt)*) => {
        asm!(concat!("{{ .reg .pred p; setp.ne.b32 p, {on}, 0; @p ", $text, "; }}"), $($operands)*, on = in(reg32) u32::from($on))
    };
}

/// Loads 1, 2, 4, 8 or 16 `bytes` from global memory if `on`, and gives zeros if not. A predicate in place of a branch
/// lets many such loads be in flight together.
///
/// # Safety
/// If `on`, the bytes are readable and aligned to their size.
#[inline(always)]
pub unsafe fn load_if(on: bool, address: u64, bytes: usize) -> Words {
    let [mut a, mut b, mut c, mut d] = [0u32; 4];
    // SAFETY: nothing is read unless `on`, and then the bytes are readable and aligned to their size.
    unsafe {
        match bytes {
            1 => guarded!(on, "ld.global.u8 {}, [{}]", inout(reg32) a, in(reg64) address),
            2 => guarded!(on, "ld.global.u16 {}, [{}]", inout(reg32) a, in(reg64) address),
            4 => guarded!(on, "ld.global.b32 {}, [{}]", inout(reg32) a, in(reg64) address),
            8 => guarded!(on, "ld.global.v2.b32 {{{}, {}}}, [{}]", inout(reg32) a, inout(reg32) b, in(reg64) address),
            _ => guarded!(
                on, "ld.global.v4.b32 {{{}, {}, {}, {}}}, [{}]",
                inout(reg32) a, inout(reg32) b, inout(reg32) c, inout(reg32) d, in(reg64) address
            ),
        }
    }
    [a, b, c, d]
}

/// Stores 1, 2, 4, 8 or 16 `bytes` to global memory if `on`.
///
/// # Safety
/// If `on`, the bytes are this thread's to write, and aligned to their size.
#[inline(always)]
pub unsafe fn store_if(on: bool, address: u64, bytes: usize, [a, b, c, d]: Words) {
    // SAFETY: nothing is written unless `on`, and then the bytes are this thread's and aligned to their size.
    unsafe {
        match bytes {
            1 => guarded!(on, "st.global.u8 [{}], {}", in(reg64) address, in(reg32) a),
            2 => guarded!(on, "st.global.u16 [{}], {}", in(reg64) address, in(reg32) a),
            4 => guarded!(on, "st.global.b32 [{}], {}", in(reg64) address, in(reg32) a),
            8 => guarded!(on, "st.global.v2.b32 [{}], {{{}, {}}}", in(reg64) address, in(reg32) a, in(reg32) b),
            _ => guarded!(
                on, "st.global.v4.b32 [{}], {{{}, {}, {}, {}}}",
                in(reg64) address, in(reg32) a, in(reg32) b, in(reg32) c, in(reg32) d
            ),
        }
    }
}

/// `st.relaxed`: stores a word that other threads may be storing too, if `on`. One of their values stays, whole.
///
/// # Safety
/// If `on`, the address is that of a `u64` which all threads access so.
#[inline(always)]
pub unsafe fn store_whole_if(on: bool, address: u64, value: u64) {
    // SAFETY: if `on`, the `u64` is live and every access to it is atomic.
    unsafe { guarded!(on, "st.relaxed.gpu.global.b64 [{}], {}", in(reg64) address, in(reg64) value) }
}

/// Loads 16 bytes from L2, past this SM's L1, which does not see other SMs' writes.
///
/// # Safety
/// The bytes are readable and aligned to 16.
#[inline(always)]
pub unsafe fn load_from_l2(address: u64) -> Words {
    let (a, b, c, d);
    // SAFETY: the 16 bytes are readable and aligned.
    unsafe {
        asm!(
            "ld.global.cg.v4.b32 {{{}, {}, {}, {}}}, [{}];",
            out(reg32) a, out(reg32) b, out(reg32) c, out(reg32) d, in(reg64) address,
        )
    };
    [a, b, c, d]
}

/// Loads 16 bytes from shared memory.
///
/// # Safety
/// The bytes are aligned to 16, and their writes are ordered before this.
#[inline(always)]
pub unsafe fn load_shared(address: u32) -> Words {
    let (a, b, c, d);
    // SAFETY: the 16 bytes are aligned, and a barrier has ordered their writes before this.
    unsafe {
        asm!(
            "ld.shared.v4.b32 {{{}, {}, {}, {}}}, [{}];",
            out(reg32) a, out(reg32) b, out(reg32) c, out(reg32) d, in(reg32) address,
        )
    };
    [a, b, c, d]
}

/// Loads 4 bytes from shared memory.
///
/// # Safety
/// As for [`load_shared`], aligned to 4.
#[inline(always)]
pub unsafe fn load_shared_word(address: u32) -> u32 {
    let word;
    // SAFETY: the word is aligned, and a barrier has ordered its write before this.
    unsafe { asm!("ld.shared.b32 {}, [{}];", out(reg32) word, in(reg32) address) };
    word
}

/// Loads an f64 from shared memory, here. LLVM would move a plain load that is a loop's last into the next turn.
///
/// # Safety
/// As for [`load_shared`], aligned to 8.
#[inline(always)]
pub unsafe fn load_shared_f64(address: u32) -> f64 {
    let value;
    // SAFETY: the value is aligned, and a barrier has ordered its write before this.
    unsafe { asm!("ld.shared.f64 {}, [{}];", out(reg64) value, in(reg32) address) };
    value
}

/// Loads two f32 from shared memory if `on`, and gives ones if not.
///
/// # Safety
/// If `on`, as for [`load_shared`], aligned to 8.
#[inline(always)]
pub unsafe fn load_shared_pair_or_ones(on: bool, address: u32) -> [f32; 2] {
    let [mut a, mut b] = [1.0; 2];
    // SAFETY: nothing is read unless `on`, and then the 8 bytes are aligned, with their writes ordered before this.
    unsafe { guarded!(on, "ld.shared.v2.b32 {{{}, {}}}, [{}]", inout(reg32) a, inout(reg32) b, in(reg32) address) };
    [a, b]
}

/// Stores 16 bytes to shared memory.
///
/// # Safety
/// The bytes are aligned to 16, and no other thread is using them.
#[inline(always)]
pub unsafe fn store_shared(address: u32, [a, b, c, d]: Words) {
    // SAFETY: the 16 bytes are aligned, and no other thread is using them.
    unsafe {
        asm!(
            "st.shared.v4.b32 [{}], {{{}, {}, {}, {}}};",
            in(reg32) address, in(reg32) a, in(reg32) b, in(reg32) c, in(reg32) d,
        )
    }
}

/// Stores 8 bytes to shared memory.
///
/// # Safety
/// As for [`store_shared`], aligned to 8.
#[inline(always)]
pub unsafe fn store_shared_pair(address: u32, [a, b]: [u32; 2]) {
    // SAFETY: the 8 bytes are aligned, and no other thread is using them.
    unsafe { asm!("st.shared.v2.b32 [{}], {{{}, {}}};", in(reg32) address, in(reg32) a, in(reg32) b) }
}

/// Stores 4 bytes to shared memory.
///
/// # Safety
/// As for [`store_shared`], aligned to 4.
#[inline(always)]
pub unsafe fn store_shared_word(address: u32, word: u32) {
    // SAFETY: the word is aligned, and no other thread is using it.
    unsafe { asm!("st.shared.b32 [{}], {};", in(reg32) address, in(reg32) word) }
}

/// Starts to bring the cache line that holds `address` into L1 if `on`.
///
/// # Safety
/// If `on`, the address is readable.
#[inline(always)]
pub unsafe fn prefetch_l1_if(on: bool, address: u64) {
    // SAFETY: it changes no memory, and if `on` the address is readable.
    unsafe { guarded!(on, "prefetch.global.L1 [{}]", in(reg64) address) }
}

/// Starts to bring the cache line that holds `address` into L2 if `on`.
///
/// # Safety
/// If `on`, the address is readable.
#[inline(always)]
pub unsafe fn prefetch_l2_if(on: bool, address: u64) {
    // SAFETY: it changes no memory, and if `on` the address is readable.
    unsafe { guarded!(on, "prefetch.global.L2 [{}]", in(reg64) address) }
}

/// `atom.acq_rel.inc`: adds one to a counter, or wraps it to zero from `last`, and returns what it held. Accesses
/// ordered before one caller's turn are visible after every later caller's.
///
/// # Safety
/// The address is that of a `u32` which all threads access atomically.
#[inline(always)]
pub unsafe fn take_turn(counter: u64, last: u32) -> u32 {
    let turn;
    // SAFETY: the counter is live, and every access to it is atomic.
    unsafe {
        asm!("atom.acq_rel.gpu.global.inc.u32 {}, [{}], {};", out(reg32) turn, in(reg64) counter, in(reg32) last)
    };
    turn
}

/// Tells the emulator that this kernel's 16-byte loads take in bytes that it drops, so that another thread may be
/// writing those. To a GPU it is a comment.
#[inline(always)]
pub fn declare_overreads() {
    // SAFETY: it is no instruction.
    unsafe { asm!("\n// emulator: overreads;\n", options(nomem, nostack)) }
}
