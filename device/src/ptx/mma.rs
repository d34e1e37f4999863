//! Tensor cores driven by one warp (sm_80, and for f16 sm_75). Every lane must make these calls.

use super::memory::Words;
use super::warpgroup::Input;
use crate::number::Half;
use core::arch::asm;

/// `ldmatrix.x4`: loads four 8×8 matrices of 16-bit elements, a register each. Lane l gives the address of row l % 8
/// of matrix l / 8, and receives from each the pair at row l / 4, column 2·(l % 4), or that of its transpose.
///
/// # Safety
/// Each address is that of 16 aligned bytes of shared memory, whose writes are ordered before this.
#[inline(always)]
pub unsafe fn load_matrices(address: u32, transpose: bool) -> Words {
    let (a, b, c, d);
    macro_rules! load {
        ($modifier:literal) => {
            asm!(
                concat!("ldmatrix.sync.aligned.m8n8.x4", $modifier, ".shared.b16 {{{}, {}, {}, {}}}, [{}];"),
                out(reg32) a, out(reg32) b, out(reg32) c, out(reg32) d, in(reg32) address,
            )
        };
    }
    // SAFETY: every lane is here, and gives 16 aligned bytes of shared memory whose writes are ordered before this.
    unsafe { if transpose { load!(".trans") } else { load!("") } };
    [a, b, c, d]
}

/// An `mma` on 16 rows, 8 columns and 32 bytes of k, with sums of 4 bytes. It evaluates to the new sums.
macro_rules! multiply {
    ($shape:literal, $types:literal, $a:ident, $b:ident, $sums:ident) => {{
        let [mut w, mut x, mut y, mut z] = $sums;
        // SAFETY: it touches no memory.
        unsafe {
            asm!(
                concat!(
                    "mma.sync.aligned.", $shape, ".row.col.", $types,
                    " {{{0}, {1}, {2}, {3}}}, {{{4}, {5}, {6}, {7}}}, {{{8}, {9}}}, {{{0}, {1}, {2}, {3}}};",
                ),
                inout(reg32) w, inout(reg32) x, inout(reg32) y, inout(reg32) z,
                in(reg32) $a[0], in(reg32) $a[1], in(reg32) $a[2], in(reg32) $a[3], in(reg32) $b[0], in(reg32) $b[1],
                options(nomem, nostack),
            )
        };
        [w, x, y, z]
    }};
}

/// `mma.m16n8k16`: returns `sums` plus the product of a 16×16 and a 16×8 matrix.
///
/// Each register of `a` and `b` is an 8×8 matrix as [`load_matrices`] gives it, with k along its rows. Those of `a`
/// are the top and bottom halves for the first 8 k, then for the second. The sums lie as `epilogue::Fragments` says.
#[inline(always)]
pub fn multiply<T: Half>(a: Words, b: [u32; 2], sums: [f32; 4]) -> [f32; 4] {
    let is_f16 = const {
        match T::INPUT {
            Input::F16 => true,
            Input::Bf16 => false,
            Input::Tf32 | Input::E4M3 | Input::E5M2 | Input::I8 => panic!("this instruction takes 16 bits"),
        }
    };
    const { assert!(T::SM80 || matches!(T::INPUT, Input::F16), "Turing has no bf16") };
    match is_f16 {
        true if const { !T::SM80 } => multiply_8([a[2], a[3]], b[1], multiply_8([a[0], a[1]], b[0], sums)),
        true => multiply!("m16n8k16", "f32.f16.f16.f32", a, b, sums),
        false => multiply!("m16n8k16", "f32.bf16.bf16.f32", a, b, sums),
    }
}

/// `mma.m16n8k8` in f16: half of [`multiply`]'s k, which is all that Turing takes at once.
#[inline(always)]
fn multiply_8(a: [u32; 2], b: u32, [mut w, mut x, mut y, mut z]: [f32; 4]) -> [f32; 4] {
    // SAFETY: it touches no memory.
    unsafe {
        asm!(
            "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32",
            "{{{0}, {1}, {2}, {3}}}, {{{4}, {5}}}, {{{6}}}, {{{0}, {1}, {2}, {3}}};",
            inout(reg32) w, inout(reg32) x, inout(reg32) y, inout(reg32) z,
            in(reg32) a[0], in(reg32) a[1], in(reg32) b, options(nomem, nostack),
        )
    };
    [w, x, y, z]
}

/// As [`multiply`], with one tf32 in each register.
#[inline(always)]
pub fn multiply_tf32(a: Words, b: [u32; 2], sums: [f32; 4]) -> [f32; 4] {
    multiply!("m16n8k8", "f32.tf32.tf32.f32", a, b, sums)
}

/// As [`multiply`], with four i8 in each register.
#[inline(always)]
pub fn multiply_i8(a: Words, b: [u32; 2], sums: [i32; 4]) -> [i32; 4] {
    multiply!("m16n8k32", "s32.s8.s8.s32", a, b, sums)
}

/// As [`multiply`], with four e5m2 or e4m3 in each register (sm_89).
#[inline(always)]
pub fn multiply_fp8<const A_E5M2: bool, const B_E5M2: bool>(a: Words, b: [u32; 2], sums: [f32; 4]) -> [f32; 4] {
    match (A_E5M2, B_E5M2) {
        (false, false) => multiply!("m16n8k32", "f32.e4m3.e4m3.f32", a, b, sums),
        (false, true) => multiply!("m16n8k32", "f32.e4m3.e5m2.f32", a, b, sums),
        (true, false) => multiply!("m16n8k32", "f32.e5m2.e4m3.f32", a, b, sums),
        (true, true) => multiply!("m16n8k32", "f32.e5m2.e5m2.f32", a, b, sums),
    }
}

/// `mma.m8n8k4`, on an 8×4 `a`. Lane l holds k = l % 4 of row or column l / 4, and the upper two sums of a fragment.
#[inline(always)]
pub fn multiply_f64_8x4(a: f64, b: f64, [mut x, mut y]: [f64; 2]) -> [f64; 2] {
    // SAFETY: it touches no memory.
    unsafe {
        asm!(
            "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {{{0}, {1}}}, {{{2}}}, {{{3}}}, {{{0}, {1}}};",
            inout(reg64) x, inout(reg64) y, in(reg64) a, in(reg64) b, options(nomem, nostack),
        )
    };
    [x, y]
}

/// `mma.m16n8k16` (sm_90): two of [`multiply_f64_16x8`], for which the sums are read and written once.
#[inline(always)]
pub fn multiply_f64_16x16([a, c]: [[f64; 4]; 2], b: [f64; 4], [mut w, mut x, mut y, mut z]: [f64; 4]) -> [f64; 4] {
    // SAFETY: it touches no memory.
    unsafe {
        asm!(
            "mma.sync.aligned.m16n8k16.row.col.f64.f64.f64.f64 {{{0}, {1}, {2}, {3}}},",
            "{{{4}, {5}, {6}, {7}, {8}, {9}, {10}, {11}}}, {{{12}, {13}, {14}, {15}}}, {{{0}, {1}, {2}, {3}}};",
            inout(reg64) w, inout(reg64) x, inout(reg64) y, inout(reg64) z,
            in(reg64) a[0], in(reg64) c[0], in(reg64) a[1], in(reg64) c[1],
            in(reg64) a[2], in(reg64) c[2], in(reg64) a[3], in(reg64) c[3],
            in(reg64) b[0], in(reg64) b[1], in(reg64) b[2], in(reg64) b[3], options(nomem, nostack),
        )
    };
    [w, x, y, z]
}

/// `mma.m16n8k8` (sm_90). `a` has the upper 8 rows and the lower. Each of those and `b` has an element for each 4 k,
/// which lies as for [`multiply_f64_8x4`].
#[inline(always)]
pub fn multiply_f64_16x8([a, c]: [[f64; 2]; 2], b: [f64; 2], [mut w, mut x, mut y, mut z]: [f64; 4]) -> [f64; 4] {
    // SAFETY: it touches no memory.
    unsafe {
        asm!(
            "mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64",
            "{{{0}, {1}, {2}, {3}}}, {{{4}, {5}, {6}, {7}}}, {{{8}, {9}}}, {{{0}, {1}, {2}, {3}}};",
            inout(reg64) w, inout(reg64) x, inout(reg64) y, inout(reg64) z,
            in(reg64) a[0], in(reg64) c[0], in(reg64) a[1], in(reg64) c[1], in(reg64) b[0], in(reg64) b[1],
            options(nomem, nostack),
        )
    };
    [w, x, y, z]
}
