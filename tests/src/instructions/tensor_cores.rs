//! Hopper's `mma.sync` on random bits, so that every way to cut, overflow and underflow a sum comes up.

use crate::harness::{Case, Outcome};
use anyhow::ensure;
use ferrogemm::Gpu;
use ferrogemm::internal::abi::Arch;
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

/// Each operand's type, k, and the type of the sums.
const FORMS: [(&str, u32, &str); 6] = [
    ("f16", 16, "f32"),
    ("bf16", 16, "f32"),
    ("tf32", 8, "f32"),
    ("s8", 32, "s32"),
    ("e4m3", 32, "f32"),
    ("e5m2", 32, "f32"),
];
const WARPS: usize = 1024;
/// Four registers of A, two of B, two unused and four of sums.
const WORDS: usize = 12;

pub fn cases() -> Vec<Case> {
    let case = |(element, k, sum)| {
        let instruction = format!("mma.sync.aligned.m16n8k{k}.row.col.{sum}.{element}.{element}.{sum}");
        let text = module(&instruction);
        Case::new(format!("mma::{element}"), move |gpu| agree(gpu, &text)).gpu_only().heavy().needs(Arch::Sm90a)
    };
    FORMS.map(case).into()
}

fn module(instruction: &str) -> String {
    format!(
        ".version 8.4\n.target sm_89\n.address_size 64
        .visible .entry all(.param .u64 from, .param .u64 to) {{
        .reg .b32 %r<12>; .reg .b64 %from, %to;
        mov.u32 %r0, %ctaid.x; mov.u32 %r1, %tid.x; mad.lo.u32 %r0, %r0, 32, %r1;
        ld.param.u64 %from, [from]; mad.wide.u32 %from, %r0, {}, %from;
        ld.param.u64 %to, [to]; mad.wide.u32 %to, %r0, 16, %to;
        ld.global.v4.b32 {{%r0, %r1, %r2, %r3}}, [%from]; ld.global.v2.b32 {{%r4, %r5}}, [%from+16];
        ld.global.v4.b32 {{%r8, %r9, %r10, %r11}}, [%from+32];
        {instruction} {{%r8, %r9, %r10, %r11}}, {{%r0, %r1, %r2, %r3}}, {{%r4, %r5}}, {{%r8, %r9, %r10, %r11}};
        st.global.v4.b32 [%to], {{%r8, %r9, %r10, %r11}}; ret; }}",
        4 * WORDS
    )
}

/// Each warp holds some bits of its operands, and of its sums, clear or set: the exponents are then close together,
/// tiny, huge or anything.
fn operands() -> Vec<u32> {
    const MASKS: [(u32, u32); 8] = [
        (!0, 0),
        (0xbfbf_bfbf, 0),
        (0xbfbf_bfbf, 0x3838_3838),
        (0xbfff_bfff, 0x3e00_3e00),
        (0x8787_8787, 0),
        (0x9fff_9fff, 0x1800_1800),
        (0xdfff_dfff, 0x5c00_5c00),
        (0x8000_0000, 0),
    ];
    let mut random = TestRng::deterministic_rng(RngAlgorithm::XorShift);
    let word = |at: usize| {
        let (clear, set) = MASKS[(at / (32 * WORDS)) >> (3 * (at % WORDS / 4)) & 7];
        random.next_u32() & clear | set
    };
    (0..WARPS * 32 * WORDS).map(word).collect()
}

fn results(gpu: &Gpu, text: &str, operands: &[u32]) -> anyhow::Result<Vec<u32>> {
    let (stream, kernel, count) = (gpu.stream()?, gpu.load_ptx(text)?.function("all")?, WARPS * 32 * 4);
    let (from, mut to) = (stream.upload(operands)?, stream.zeros::<u32>(count)?);
    let launch = kernel.launch([WARPS as u32], [32]);
    // SAFETY: these are its parameters; each thread has `WORDS` operands and four results.
    unsafe { launch.view(from.view([operands.len()])?).view_mut(to.view_mut([count])?).run(&stream) }?;
    Ok(stream.download(&to)?)
}

fn agree(gpu: &Gpu, text: &str) -> Outcome {
    let (operands, emulator) = (operands(), Gpu::emulated()?);
    let (real, emulated) = (results(gpu, text, &operands)?, results(&emulator, text, &operands)?);
    let differing: Vec<_> = (0..real.len()).filter(|&at| real[at] != emulated[at]).collect();
    let describe = |&at: &usize| {
        let before = operands[at / 4 * WORDS + 8 + at % 4];
        format!(
            "\nwarp {:o}, onto {before:08x}: the GPU has {:08x}, the emulator {:08x}",
            at / 128,
            real[at],
            emulated[at]
        )
    };
    let some: String = differing.iter().step_by(differing.len() / 24 + 1).map(describe).collect();
    ensure!(differing.is_empty(), "{} of {} sums differ:{some}", differing.len(), real.len());
    Ok(())
}
