//! `wgmma`: 64 rows by N columns by 32 bytes of k, on the tensor cores, while the warpgroup carries on.

use crate::abi::DType;
use crate::number::Half;
use crate::ptx::memory::Words;
use core::arch::asm;
use seq_macro::seq;

/// An operand of `wgmma`, in shared memory, in lines of 128 bytes under the 128-byte swizzle.
///
/// A line holds 128 bytes of k of one row or column. If the operand is transposed, which 16-bit types alone can be, it
/// holds 64 rows or columns of one k.
#[derive(Clone, Copy)]
pub struct Descriptor(u32);

impl Descriptor {
    /// Describes the operand at `address`, a multiple of 1024. If it is transposed, it is 64 k deep.
    #[inline(always)]
    pub fn new(address: u32) -> Self {
        Self::with_slabs(address, 8192)
    }

    /// Describes a transposed operand whose next 64 rows or columns lie `slab_bytes` on.
    #[inline(always)]
    pub fn with_slabs(address: u32, slab_bytes: u32) -> Self {
        Self((address & 0x3ffff) >> 4 | (slab_bytes >> 4) << 16)
    }

    /// The operand that lies `bytes` further on.
    #[inline(always)]
    pub fn offset(self, bytes: u32) -> Self {
        Self(self.0 + (bytes >> 4))
    }

    /// What is left after `steps` instructions. Unless it is transposed, a line has four.
    #[inline(always)]
    pub fn after(self, steps: u32, transposed: bool) -> Self {
        self.offset(steps * if transposed { 2048 } else { 32 })
    }

    /// The instruction's form.
    #[inline(always)]
    fn bits(self) -> u64 {
        /// 1024 bytes from one 8 lines to the next, and the 128-byte swizzle.
        const HIGH: u32 = 1024 >> 4 | 1 << 30;
        let both;
        // SAFETY: a move between registers. It keeps LLVM from doing the sums in 64 bits.
        unsafe { asm!("mov.b64 {}, {{{}, {}}};", out(reg64) both, in(reg32) self.0, const HIGH, options(pure, nomem)) };
        both
    }
}

/// The types that an instruction multiplies.
pub trait Operands {
    /// Of a, which also settles how deep the instruction is. f32 is read as tf32.
    const DTYPE: DType;
}

impl<T: Half> Operands for T {
    const DTYPE: DType = T::DTYPE;
}

/// A thread's share of a 64×N product: N/2 sums, laid out as `epilogue::Fragments` says, with 16 rows to a warp.
pub trait Accumulators {
    /// Starts one `wgmma`: adds `a·b` to the sums, or replaces them unless `accumulate`. `TA` and `TB` say which operands
    /// are transposed.
    ///
    /// # Safety
    /// The whole warpgroup calls it, after [`fence`](super::fence). The operands have landed; they and the sums are left
    /// alone until a wait covers the group.
    unsafe fn step<T: Operands, const TA: bool, const TB: bool>(
        &mut self,
        a: Descriptor,
        b: Descriptor,
        accumulate: bool,
    );

    /// The same with `a` in registers. A thread of row r and place q in its quad holds word q of the 32 bytes of rows r
    /// and r + 8, and then word q + 4 of each.
    ///
    /// # Safety
    /// As for [`step`](Self::step). `a` was written before the fence.
    unsafe fn step_from_registers<T: Operands, const TB: bool>(&mut self, a: Words, b: Descriptor, accumulate: bool);

    /// Four [steps](Self::step): 128 bytes of k.
    ///
    /// # Safety
    /// As for `step`.
    #[inline(always)]
    unsafe fn multiply<T: Operands, const TA: bool, const TB: bool>(
        &mut self,
        a: Descriptor,
        b: Descriptor,
        accumulate: bool,
    ) {
        for step in 0..4 {
            // SAFETY: the caller's promise.
            unsafe { self.step::<T, TA, TB>(a.after(step, TA), b.after(step, TB), accumulate || step > 0) };
        }
    }
}

/// One instruction, given the text before its sums and after them.
macro_rules! wgmma {
    ($n:literal, $sums:literal, $d:ident, $accumulate:ident, $types:literal, $rest:literal, $($operands:tt)*) => {
        seq!(I in 1..$sums {
            asm!(
                "{{ .reg .pred keep; setp.ne.b32 keep, {keep}, 0;",
                concat!("wgmma.mma_async.sync.aligned.m64n", $n, $types, " {{{0}", #(", {", I, "}",)* "}}, ", $rest, "; }}"),
                inout(reg32) $d[0], #(inout(reg32) $d[I],)*
                keep = in(reg32) u32::from($accumulate), $($operands)*
            )
        })
    };
}

macro_rules! widths {
    ($($n:literal: $sums:literal),*) => {$(
        impl Accumulators for [f32; $sums] {
            #[inline(always)]
            unsafe fn step<T: Operands, const TA: bool, const TB: bool>(&mut self, a: Descriptor, b: Descriptor, accumulate: bool) {
                let (d, a, b) = (self, a.bits(), b.bits());
                macro_rules! half {
                    ($types:literal) => {
                        wgmma!(
                            $n, $sums, d, accumulate, $types, "{a}, {b}, keep, 1, 1, {ta}, {tb}",
                            a = in(reg64) a, b = in(reg64) b, ta = const TA as u32, tb = const TB as u32
                        )
                    };
                }
                // SAFETY: the caller's promise.
                unsafe { if const { matches!(T::DTYPE, DType::F16) } { half!("k16.f32.f16.f16") } else { half!("k16.f32.bf16.bf16") } }
            }

            #[inline(always)]
            unsafe fn step_from_registers<T: Operands, const TB: bool>(&mut self, a: Words, b: Descriptor, accumulate: bool) {
                let (d, b) = (self, b.bits());
                macro_rules! half {
                    ($types:literal) => {
                        wgmma!(
                            $n, $sums, d, accumulate, $types, "{{{a0}, {a1}, {a2}, {a3}}}, {b}, keep, 1, 1, {tb}",
                            a0 = in(reg32) a[0], a1 = in(reg32) a[1], a2 = in(reg32) a[2], a3 = in(reg32) a[3],
                            b = in(reg64) b, tb = const TB as u32
                        )
                    };
                }
                // SAFETY: the caller's promise.
                unsafe { if const { matches!(T::DTYPE, DType::F16) } { half!("k16.f32.f16.f16") } else { half!("k16.f32.bf16.bf16") } }
            }
        }
    )*};
}

widths!(8: 4, 16: 8, 32: 16, 48: 24, 64: 32, 80: 40, 96: 48, 112: 56, 128: 64);
widths!(144: 72, 160: 80, 176: 88, 192: 96, 208: 104, 224: 112, 240: 120, 256: 128);
