//! The emulator against a GPU, an instruction at a time, on the values where implementations tend to differ.

mod tensor_cores;

use crate::harness::{Case, Outcome};
use anyhow::ensure;
use ferrogemm::Gpu;
use ferrogemm::internal::abi::Arch;

/// Each reads `a`, `b` and `c` and writes `d`, at the width in the register's name: `%a16`, `%a32` or `%a64`.
const INTEGERS: &[&str] = &[
    "mad.hi.s32 %d32, %a32, %b32, %c32",
    "mad.wide.s32 %d64, %a32, %b32, %c64",
    "mul.wide.s16 %d32, %a16, %b16",
    "mul.hi.u64 %d64, %a64, %b64",
    "mul.hi.s64 %d64, %a64, %b64",
    "add.sat.s32 %d32, %a32, %b32",
    "div.u32 %d32, %a32, %b32",
    "or.b64 %b64, %b64, 2; rem.u64 %d64, %a64, %b64",
    "shr.u32 %b32, %b32, 1; add.u32 %b32, %b32, 1; div.s32 %d32, %a32, %b32",
    "min.s16 %d16, %a16, %b16",
    "abs.s32 %d32, %a32",
    "sub.cc.u64 %a64, %a64, %b64; subc.u64 %d64, %c64, 0",
    "shl.b64 %d64, %a64, %b32",
    "shr.s16 %d16, %a16, %b32",
    "shr.s64 %d64, %a64, %b32",
    "shf.l.clamp.b32 %d32, %a32, %b32, %c32",
    "shf.r.wrap.b32 %d32, %a32, %b32, %c32",
    "prmt.b32 %d32, %a32, %b32, %c32",
    "prmt.b32.b4e %d32, %a32, %b32, %c32",
    "lop3.b32 %d32, %a32, %b32, %c32, 0x9c",
    "bfe.u32 %d32, %a32, %b32, %c32",
    "bfe.s32 %d32, %a32, %b32, %c32",
    "bfi.b32 %d32, %a32, 0x12345678, %b32, %c32",
    "bfind.shiftamt.s32 %d32, %a32",
    "clz.b64 %d32, %a64",
    "cvt.sat.s8.s32 %d32, %a32",
    "cvt.s64.s16 %d64, %a16",
    "dp4a.s32.u32 %d32, %a32, %b32, %c32",
    "cvt.pack.sat.s8.s32.b32 %d32, %a32, %b32, %c32",
];

const FLOATS: &[&str] = &[
    "add.rn.f32 %d32, %a32, %b32",
    "add.rm.f32 %d32, %a32, %b32",
    "mul.rn.ftz.f32 %d32, %a32, %b32",
    "fma.rn.f32 %d32, %a32, %b32, %c32",
    "fma.rz.f32 %d32, %a32, %b32, %c32",
    "fma.rn.sat.f32 %d32, %a32, %b32, %c32",
    "div.rn.f32 %d32, %a32, %b32",
    "sqrt.rn.f32 %d32, %a32",
    "min.f32 %d32, %a32, %b32",
    "max.NaN.f32 %d32, %a32, %b32",
    "copysign.f32 %d32, %a32, %b32",
    "setp.geu.f32 %p, %a32, %b32; selp.u32 %d32, 1, 0, %p",
    "add.rn.f16x2 %d32, %a32, %b32",
    "fma.rn.f16x2 %d32, %a32, %b32, %c32",
    "fma.rn.bf16x2 %d32, %a32, %b32, %c32",
    "max.bf16x2 %d32, %a32, %b32",
];

const CONVERSIONS: &[&str] = &[
    "cvt.f32.f16 %d32, %a16",
    "cvt.f32.bf16 %d32, %a16",
    "cvt.rn.f16x2.f32 %d32, %a32, %b32",
    "cvt.rn.bf16x2.f32 %d32, %a32, %b32",
    "cvt.rz.f16.f32 %d16, %a32",
    "cvt.rn.relu.bf16.f32 %d16, %a32",
    "cvt.rni.f32.f32 %d32, %a32",
    "cvt.rzi.s32.f32 %d32, %a32",
    "cvt.rzi.u16.f32 %d16, %a32",
    "cvt.rzi.s64.f32 %d64, %a32",
    "cvt.rni.u32.f64 %d32, %a64",
    "cvt.rzi.u64.f64 %d64, %a64",
    "cvt.rn.f32.s64 %d32, %a64",
    "cvt.rz.f32.u32 %d32, %a32",
    "cvt.rn.f64.u64 %d64, %a64",
    "cvt.rn.f16.s32 %d16, %a32",
    "cvt.rni.sat.s8.f32 %d32, %a32",
    "cvt.rna.tf32.f32 %d32, %a32",
];

const FP8: &[&str] = &[
    "cvt.rn.satfinite.e4m3x2.f32 %d16, %a32, %b32",
    "cvt.rn.satfinite.e5m2x2.f32 %d16, %a32, %b32",
    "cvt.rn.satfinite.relu.e4m3x2.f16x2 %d16, %a32",
    "cvt.rn.f16x2.e4m3x2 %d32, %a16",
    "cvt.rn.f16x2.e5m2x2 %d32, %a16",
];

/// A GPU keeps the payload of an `f64` NaN and the emulator need not, so these count any NaN as one.
const DOUBLES: &[&str] = &[
    "add.rn.f64 %d64, %a64, %b64",
    "fma.rn.f64 %d64, %a64, %b64, %c64",
    "div.rn.f64 %d64, %a64, %b64",
    "max.f64 %d64, %a64, %b64",
    "cvt.rn.f32.f64 %d32, %a64; cvt.f64.f32 %d64, %d32; mov.b32 %d32, 0",
    "cvt.rn.f16.f64 %d16, %a64; cvt.f64.f16 %d64, %d16; mov.b16 %d16, 0",
];

/// Zeros, ones, ties, subnormals, the largest numbers, infinities and NaNs, in each half and quarter.
const VALUES: [u64; 24] = [
    0,
    1,
    7,
    0x20,
    0x0000_0001_0000_0021,
    0x8000_0000_8000_0000,
    0x3ff0_0000_3f80_0000,
    0xbff0_0000_bf80_0001,
    0x3ff0_0200_3f80_8000,
    0x4004_0000_4020_3c01,
    0x40ef_fe00_477f_f000,
    0x3e60_0000_3300_0001,
    0x000f_ffff_007f_ffff,
    0x3810_0000_0080_03ff,
    0x7fef_ffff_7f7f_ffff,
    0x47ef_ffff_7bff_fbff,
    0x7ff0_0000_7f80_7c00,
    0x7ff0_0000_0000_0000,
    0xfff8_0000_ff80_0000,
    0x7fff_ffff_7fff_ffff,
    0x41e0_0000_4f00_8000,
    0xc123_4567_c9ab_cdef,
    0x3fb9_9999_3dcc_cccd,
    u64::MAX,
];
const TRIPLES: usize = VALUES.len().pow(3);

pub fn cases() -> Vec<Case> {
    let groups = [("integers", INTEGERS), ("floats", FLOATS), ("conversions", CONVERSIONS), ("doubles", DOUBLES)];
    let case = |(name, group)| Case::new(name, move |gpu: &Gpu| agree(gpu, group)).gpu_only().heavy();
    let groups = groups.map(|group| case(group).needs(Arch::Sm80));
    groups.into_iter().chain([case(("fp8", FP8)).needs(Arch::Sm89)]).chain(tensor_cores::cases()).collect()
}

/// A kernel in which each thread runs every instruction on its own three values.
fn module(instructions: &[&str]) -> String {
    let load = |(name, offset)| {
        format!(
            "ld.global.u64 %{name}64, [%from+{offset}]; cvt.u32.u64 %{name}32, %{name}64; cvt.u16.u64 %{name}16, %{name}64;"
        )
    };
    let loads = [("a", 0), ("b", 8), ("c", 16)].map(load).concat();
    let one_nan =
        if instructions == DOUBLES { "testp.notanumber.f64 %p, %d64; selp.b64 %d64, -1, %d64, %p;" } else { "" };
    let target = if instructions == FP8 { "8.1\n.target sm_89" } else { "7.1\n.target sm_80" };
    let step = |(index, instruction)| {
        format!(
            "{loads} mov.b16 %d16, 0; mov.b32 %d32, 0; mov.b64 %d64, 0; {instruction}; {one_nan}
            cvt.u64.u16 %a64, %d16; cvt.u64.u32 %b64, %d32; or.b64 %a64, %a64, %b64; or.b64 %d64, %d64, %a64;
            st.global.u64 [%to+{}], %d64;\n",
            8 * TRIPLES * index
        )
    };
    format!(
        ".version {target}\n.address_size 64
        .visible .entry all(.param .u64 from, .param .u64 to) {{
        .reg .pred %p; .reg .b16 %a16, %b16, %c16, %d16; .reg .b32 %a32, %b32, %c32, %d32;
        .reg .b64 %a64, %b64, %c64, %d64, %from, %to;
        mov.u32 %a32, %ctaid.x; mov.u32 %b32, %tid.x; mad.lo.u32 %a32, %a32, 256, %b32;
        ld.param.u64 %from, [from]; mad.wide.u32 %from, %a32, 24, %from;
        ld.param.u64 %to, [to]; mad.wide.u32 %to, %a32, 8, %to;
        {} ret; }}",
        instructions.iter().enumerate().map(step).collect::<String>()
    )
}

fn results(gpu: &Gpu, instructions: &[&str], triples: &[u64]) -> anyhow::Result<Vec<u64>> {
    let (stream, kernel) = (gpu.stream()?, gpu.load_ptx(&module(instructions))?.function("all")?);
    let count = TRIPLES * instructions.len();
    let (from, mut to) = (stream.upload(triples)?, stream.zeros::<u64>(count)?);
    let launch = kernel.launch([TRIPLES as u32 / 256], [256]);
    // SAFETY: these are its parameters; each thread has three values, and a result for each instruction.
    unsafe { launch.view(from.view([triples.len()])?).view_mut(to.view_mut([count])?).run(&stream) }?;
    Ok(stream.download(&to)?)
}

fn agree(gpu: &Gpu, instructions: &[&str]) -> Outcome {
    let count = VALUES.len();
    let triples: Vec<_> =
        (0..TRIPLES).map(|at| [1, count, count * count].map(|step| VALUES[at / step % count])).collect();
    let real = results(gpu, instructions, triples.as_flattened())?;
    let emulated = results(&Gpu::emulated()?, instructions, triples.as_flattened())?;
    let mut differences = String::new();
    for ((instruction, real), emulated) in instructions.iter().zip(real.chunks(TRIPLES)).zip(emulated.chunks(TRIPLES)) {
        for at in (0..TRIPLES).filter(|&at| real[at] != emulated[at]).take(3) {
            let (values, real, emulated) = (triples[at], real[at], emulated[at]);
            differences += &format!("\n{instruction} on {values:x?}: the GPU has {real:x}, the emulator {emulated:x}");
        }
    }
    ensure!(differences.is_empty(), "{differences}");
    Ok(())
}
