//! What differs between number formats: how a step's factors become sums, and how those leave.

use super::scales::Scales;
use super::{Work, direct, write};
use crate::abi::DType;
use crate::abi::gemm::Params;
use crate::abi::mma::Shape;
use crate::gemm::epilogue::{Epilogue, Scaled};
use crate::number::{F16, Half, Summand};
use crate::ptx::memory::Words;
use crate::ptx::{float, mma};
use crate::tile::ldmatrix::Square;

/// What a warp needs for one step: for each of one or two squares along k, those of A, B and the gate side by side.
pub type Factors<A> = [[[<A as Arithmetic>::Square; 4]; 3]; 2];

/// One format's way to multiply.
pub trait Arithmetic: Sized {
    type Square: Square;
    type Sum: Summand;
    /// What the epilogue computes in.
    type Real;

    /// Adds the products of one step to `sums`: for B and then the gate, for each 16 rows, the fragments from left to
    /// right.
    fn accumulate<S: Shape, const SUMS: usize>(factors: &Factors<Self>, scales: &Scales, sums: &mut [Self::Sum; SUMS]);

    /// Adds up split-K's slices, runs the epilogue and stores the results.
    ///
    /// # Safety
    /// The whole CTA calls it, with shared memory free. `p` describes live memory.
    unsafe fn finish<S: Shape, const SUMS: usize>(
        p: &Params,
        function: &impl Epilogue<Self::Real>,
        work: &Work,
        sums: &mut [Self::Sum; SUMS],
    );
}

/// The operands of one fragment of sums, for each square of a step, and where it lies in the warp's share.
struct Fragment<Q: Square> {
    a: [Q; 2],
    b: [Q::Half; 2],
    down: usize,
    across: usize,
}

/// Passes each fragment of `sums` through `update`. Snaking through them makes each share a factor with the one before.
/// On an H100 a large tile takes 4% fewer clocks going down the columns than along the rows.
#[inline(always)]
fn for_each_fragment<A: Arithmetic, S: Shape, const SUMS: usize>(
    factors: &Factors<A>,
    sums: &mut [A::Sum; SUMS],
    update: impl Fn(Fragment<A::Square>, [A::Sum; 4]) -> [A::Sum; 4],
) {
    let [rows, cols, _] = S::TILE.per_warp();
    let (strips, width) = (rows as usize / 16, cols as usize / 8);
    for column in 0..SUMS / (4 * strips) {
        for turn in 0..strips {
            let (product, across) = (column / width, column % width);
            let down = if column % 2 == 0 { turn } else { strips - 1 - turn };
            let b = |square: usize| factors[square][1 + product][across / 2].half(across % 2);
            let fragment = Fragment { a: [factors[0][0][down], factors[1][0][down]], b: [b(0), b(1)], down, across };
            let at = 4 * ((product * strips + down) * width + across);
            [sums[at], sums[at + 1], sums[at + 2], sums[at + 3]] =
                update(fragment, [sums[at], sums[at + 1], sums[at + 2], sums[at + 3]]);
        }
    }
}

impl<T: Half> Arithmetic for T {
    type Square = Words;
    type Sum = f32;
    type Real = f32;

    #[inline(always)]
    fn accumulate<S: Shape, const SUMS: usize>(factors: &Factors<Self>, _: &Scales, sums: &mut [f32; SUMS]) {
        for_each_fragment::<Self, S, SUMS>(factors, sums, |f, sums| mma::multiply::<T>(f.a[0], f.b[0], sums));
    }

    #[inline(always)]
    unsafe fn finish<S: Shape, const SUMS: usize>(
        p: &Params,
        function: &impl Epilogue<Self::Real>,
        work: &Work,
        sums: &mut [f32; SUMS],
    ) {
        // SAFETY: the whole CTA is here with shared memory free, `p` is live, and the arm matches how the warps share
        // out k.
        unsafe {
            match const { S::TILE.warps[2] > 1 } {
                true => write::from_warps_along_k::<T, S, SUMS>(p, function, work, sums),
                false => write::through_shared::<T, S, SUMS>(p, function, work, sums),
            }
        }
    }
}

/// f64. Hopper runs these instructions at half its speed, and has [kernels of its own](crate::gemm::dmma).
pub struct Double;

impl Arithmetic for Double {
    type Square = [f64; 2];
    type Sum = f64;
    type Real = f64;

    #[inline(always)]
    fn accumulate<S: Shape, const SUMS: usize>(factors: &Factors<Self>, _: &Scales, sums: &mut [f64; SUMS]) {
        for_each_fragment::<Self, S, SUMS>(factors, sums, |f, sums| {
            let [w, x] = mma::multiply_f64_8x4(f.a[0][0], f.b[0], [sums[0], sums[1]]);
            let [y, z] = mma::multiply_f64_8x4(f.a[0][1], f.b[0], [sums[2], sums[3]]);
            [w, x, y, z]
        });
    }

    #[inline(always)]
    unsafe fn finish<S: Shape, const SUMS: usize>(
        p: &Params,
        function: &impl Epilogue<Self::Real>,
        work: &Work,
        sums: &mut [f64; SUMS],
    ) {
        // SAFETY: the whole CTA is here, and the terms of an f64 product are live f64.
        unsafe { direct::reals::<f64, S, SUMS>(p, function, work, sums) }
    }
}

/// f32, rounded to 10 bits of fraction. Left to themselves, tensor cores would cut off the rest.
pub struct Tf32;

impl Arithmetic for Tf32 {
    type Square = Words;
    type Sum = f32;
    type Real = f32;

    #[inline(always)]
    fn accumulate<S: Shape, const SUMS: usize>(factors: &Factors<Self>, _: &Scales, sums: &mut [f32; SUMS]) {
        for_each_fragment::<Self, S, SUMS>(factors, sums, |f, sums| {
            mma::multiply_tf32(f.a[0].map(float::to_tf32), f.b[0].map(float::to_tf32), sums)
        });
    }

    #[inline(always)]
    unsafe fn finish<S: Shape, const SUMS: usize>(
        p: &Params,
        function: &impl Epilogue<Self::Real>,
        work: &Work,
        sums: &mut [f32; SUMS],
    ) {
        // SAFETY: the whole CTA is here, and the terms of a tf32 product are live f32.
        unsafe { direct::reals::<f32, S, SUMS>(p, function, work, sums) }
    }
}

/// f32 as two f16: a step's first square has the high halves, and its second the low.
///
/// Tensor cores round toward zero, so their error grows with the sum. Each step therefore starts from zero, with its
/// small terms first, and an ordinary addition promotes its result to the total.
pub struct Split;

impl Arithmetic for Split {
    type Square = Words;
    type Sum = f32;
    type Real = f32;

    #[inline(always)]
    fn accumulate<S: Shape, const SUMS: usize>(factors: &Factors<Self>, _: &Scales, sums: &mut [f32; SUMS]) {
        for_each_fragment::<Self, S, SUMS>(factors, sums, |f, sums| {
            let small = mma::multiply::<F16>(f.a[0], f.b[1], mma::multiply::<F16>(f.a[1], f.b[0], [0.0; 4]));
            let step = mma::multiply::<F16>(f.a[0], f.b[0], small);
            [sums[0] + step[0], sums[1] + step[1], sums[2] + step[2], sums[3] + step[3]]
        });
    }

    #[inline(always)]
    unsafe fn finish<S: Shape, const SUMS: usize>(
        p: &Params,
        function: &impl Epilogue<Self::Real>,
        work: &Work,
        sums: &mut [f32; SUMS],
    ) {
        // SAFETY: the whole CTA is here, and the terms and scales of a split product are live f32.
        unsafe { direct::reals::<Scaled<true>, S, SUMS>(p, function, work, sums) }
    }
}

/// Either 8-bit float times either. Tensor cores keep fewer bits of their sums than f32 has, so each step is promoted
/// as with [`Split`], and scaled on the way.
pub struct Fp8;

impl Fp8 {
    #[inline(always)]
    fn with_types<S: Shape, const SUMS: usize, const A_E5M2: bool, const B_E5M2: bool>(
        factors: &Factors<Self>,
        scales: &Scales,
        sums: &mut [f32; SUMS],
    ) {
        for_each_fragment::<Self, S, SUMS>(factors, sums, |f, sums| {
            let first = mma::multiply_fp8::<A_E5M2, B_E5M2>(f.a[0], f.b[0], [0.0; 4]);
            scales.promote(f.down, f.across, mma::multiply_fp8::<A_E5M2, B_E5M2>(f.a[1], f.b[1], first), sums)
        });
    }
}

impl Arithmetic for Fp8 {
    type Square = Words;
    type Sum = f32;
    type Real = f32;

    #[inline(always)]
    fn accumulate<S: Shape, const SUMS: usize>(factors: &Factors<Self>, scales: &Scales, sums: &mut [f32; SUMS]) {
        match (scales.p.dtypes[0] == DType::E5M2, scales.p.dtypes[1] == DType::E5M2) {
            (false, false) => Self::with_types::<S, SUMS, false, false>(factors, scales, sums),
            (false, true) => Self::with_types::<S, SUMS, false, true>(factors, scales, sums),
            (true, false) => Self::with_types::<S, SUMS, true, false>(factors, scales, sums),
            (true, true) => Self::with_types::<S, SUMS, true, true>(factors, scales, sums),
        }
    }

    #[inline(always)]
    unsafe fn finish<S: Shape, const SUMS: usize>(
        p: &Params,
        function: &impl Epilogue<Self::Real>,
        work: &Work,
        sums: &mut [f32; SUMS],
    ) {
        // SAFETY: the whole CTA is here, and the terms of an fp8 product are live f16, bf16 or f32.
        unsafe { direct::reals::<Scaled<false>, S, SUMS>(p, function, work, sums) }
    }
}

/// i8, with exact sums.
pub struct Int8;

impl Arithmetic for Int8 {
    type Square = Words;
    type Sum = i32;
    type Real = f32;

    #[inline(always)]
    fn accumulate<S: Shape, const SUMS: usize>(factors: &Factors<Self>, _: &Scales, sums: &mut [i32; SUMS]) {
        for_each_fragment::<Self, S, SUMS>(factors, sums, |f, sums| mma::multiply_i8(f.a[0], f.b[0], sums));
    }

    #[inline(always)]
    unsafe fn finish<S: Shape, const SUMS: usize>(
        p: &Params,
        function: &impl Epilogue<Self::Real>,
        work: &Work,
        sums: &mut [i32; SUMS],
    ) {
        // SAFETY: the whole CTA is here, and `p` describes live memory.
        unsafe { direct::integers::<S, SUMS>(p, function, work, sums) }
    }
}
