//! Programmatic dependent launch: a kernel sets itself up while the one ahead of it finishes.
//!
//! The instructions exist from sm_90. They are written as comments, which the host enables on GPUs that have them.

use core::arch::asm;

/// `griddepcontrol.wait`: waits until the kernel ahead has ended and its writes are visible.
/// A kernel whose row says `waits` calls this before it touches global memory.
#[inline(always)]
pub fn wait_for_previous() {
    // SAFETY: it only waits. Without `nomem`, no access moves above it.
    unsafe { asm!("\n// sm_90: griddepcontrol.wait;\n") }
}

/// Tells the emulator that this thread reads only memory that was final before the kernel ahead was queued, and so need
/// not wait for that. To a GPU it is a comment.
#[inline(always)]
pub fn declare_settled() {
    // SAFETY: it is no instruction.
    unsafe { asm!("\n// emulator: griddepcontrol.wait;\n") }
}

/// `griddepcontrol.launch_dependents`: lets the next kernel's CTAs start, once every CTA has said so or ended.
#[inline(always)]
pub fn release_next() {
    // SAFETY: a hint. The next kernel still waits for this one to end before it touches memory.
    unsafe { asm!("\n// sm_90: griddepcontrol.launch_dependents;\n") }
}

/// [`wait_for_previous`], once `value` has been computed. ptxas moves a plain wait above any arithmetic, and so loses
/// the time in which that could have run beside the kernel ahead.
#[inline(always)]
pub fn wait_for_previous_after(value: u32) {
    // SAFETY: every thread waits, under one predicate or the other.
    unsafe {
        asm!(
            "{{ .reg .pred p; setp.eq.b32 p, {}, 1;",
            "// sm_90: @p griddepcontrol.wait;",
            "// sm_90: @!p griddepcontrol.wait;",
            "}}",
            in(reg32) value,
        )
    }
}
