//! Layouts of fragments, boxes and descriptors, against the formulas of the PTX ISA.

use crate::hopper_checks::{LOAD, mbarriers, wait};
use crate::rig::{Rig, module};
use ferrogemm_emulator::FaultKind;

fn a(row: usize, k: usize) -> f32 {
    ((row * 7 + k * k) % 11) as f32 - 5.0
}

fn b(column: usize, k: usize) -> f32 {
    ((column * column + k * 5) % 13) as f32 - 6.0
}

fn product(row: usize, column: usize) -> f32 {
    (0..16).map(|k| a(row, k) * b(column, k)).sum()
}

/// A rig whose input is bf16, with A and B where the two functions put them, in bytes.
fn operands(
    threads: u32,
    columns: usize,
    a_at: impl Fn(usize, usize) -> usize,
    b_at: impl Fn(usize, usize) -> usize,
) -> Rig {
    let mut bytes = vec![0xff; 1 << 15];
    let mut put = |at: usize, value: f32| bytes[at..at + 2].copy_from_slice(&value.to_le_bytes()[2..]);
    for k in 0..16 {
        (0..threads as usize / 2).for_each(|row| put(a_at(row, k), a(row, k)));
        (0..columns).for_each(|column| put(b_at(column, k), b(column, k)));
    }
    Rig::new(1, threads).with_input(bytes)
}

/// Copies the input to shared memory.
pub fn staged() -> String {
    format!(
        "{} @%first mbarrier.arrive.expect_tx.shared.b64 _, [%r60], 31744;
        @%first cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%smem], [%in], 31744, [%r60];
        bar.sync 0; {}",
        mbarriers(1, 1),
        wait("%r60", 0)
    )
}

pub fn registers(range: std::ops::Range<usize>) -> String {
    format!("{{{}}}", range.map(|index| format!("%r{index}")).collect::<Vec<_>>().join(", "))
}

/// Runs a body that leaves an accumulator fragment in `%r0` and on.
#[track_caller]
fn check_sums(rig: &Rig, columns: usize, body: &str) {
    let threads = rig.launch.block[0] as usize;
    let stores: String =
        (0..columns / 2).map(|i| format!("st.global.u32 [%mine_out+{}], %r{i};", 4 * threads * i)).collect();
    let counters = rig.run(&format!("{} {body} {stores}", staged()));
    assert_eq!(counters.tensor_flops as usize, 2 * (threads / 2) * columns * 16);
    for (index, word) in rig.words(threads * columns / 2).into_iter().enumerate() {
        let (i, warp, lane) = (index / threads, index % threads / 32, index % 32);
        let (row, column) = (16 * warp + lane / 4 + 8 * (i / 2 % 2), 8 * (i / 4) + 2 * (lane % 4) + i % 2);
        assert_eq!(f32::from_bits(word), product(row, column), "row {row}, column {column} of {body}");
    }
}

/// Loads the A fragment of each warp, from rows of 32 bytes at the start of shared memory, into `%r40` to `%r43`.
pub const LOAD_A: &str = "shr.u32 %r50, %id, 5; and.b32 %r51, %lane, 15; mad.lo.u32 %r50, %r50, 16, %r51;
    and.b32 %r51, %lane, 16; add.u32 %r51, %r51, %smem; mad.lo.u32 %r50, %r50, 32, %r51;
    ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%r40, %r41, %r42, %r43}, [%r50];";

#[test]
fn mma_with_ldmatrix() {
    let rig = operands(32, 8, |row, k| 32 * row + 2 * k, |column, k| 1024 + 16 * k + 2 * column);
    let load = format!(
        "{LOAD_A} mad.lo.u32 %r50, %lane, 16, %smem; ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {{%r44, %r45}}, [%r50+1024];"
    );
    let (sums, zeros, types) =
        (registers(0..4), "{0f00000000, 0f00000000, 0f00000000, 0f00000000}", "row.col.f32.bf16.bf16.f32");
    let deep =
        format!("{load} mma.sync.aligned.m16n8k16.{types} {sums}, {}, {{%r44, %r45}}, {zeros};", registers(40..44));
    check_sums(&rig, 8, &deep);
    let shallow = format!(
        "{load} mma.sync.aligned.m16n8k8.{types} {sums}, {{%r40, %r41}}, {{%r44}}, {zeros};
        mma.sync.aligned.m16n8k8.{types} {sums}, {{%r42, %r43}}, {{%r45}}, {sums};"
    );
    check_sums(&rig, 8, &shallow);
}

#[test]
fn stmatrix_undoes_ldmatrix() {
    for (load, store) in [("", ""), (".trans", ".trans"), (".trans", "")] {
        let body = format!(
            "{} mad.lo.u32 %r50, %lane, 16, %smem; ldmatrix.sync.aligned.m8n8.x4{load}.shared.b16 {all}, [%r50];
            stmatrix.sync.aligned.m8n8.x4{store}.shared.b16 [%r50+1024], {all}; bar.warp.sync -1;
            mad.lo.u32 %r50, %lane, 2, %smem; ld.shared.u16 %r0, [%r50+1408];",
            staged(),
            all = registers(1..5)
        );
        let rig = Rig::new(1, 32).with_input((0..256).flat_map(u16::to_le_bytes));
        rig.expect(&body, |id| 192 + if load == store { id } else { id % 8 * 8 + id / 8 });
    }
}

#[test]
fn wmma_in_every_layout() {
    let at = |by_lines: bool, start: usize| {
        move |outer: usize, k: usize| start + if by_lines { 48 * outer + 2 * k } else { 48 * k + 2 * outer }
    };
    for (left, right, out) in
        [("row", "row", "row"), ("row", "col", "col"), ("col", "row", "col"), ("col", "col", "row")]
    {
        let rig = operands(32, 16, at(left == "row", 0), at(right == "col", 1024));
        let (sums, a, b) = (registers(0..8), registers(10..14), registers(20..24));
        rig.run(&format!(
            "wmma.load.a.sync.aligned.{left}.m16n16k16.global.bf16 {a}, [%in], 24;
            wmma.load.b.sync.aligned.{right}.m16n16k16.global.bf16 {b}, [%in+1024], 24;
            wmma.load.c.sync.aligned.{out}.m16n16k16.global.f32 {sums}, [%out];
            wmma.mma.sync.aligned.{left}.{right}.m16n16k16.f32.bf16.bf16.f32 {sums}, {a}, {b}, {sums};
            wmma.store.d.sync.aligned.{out}.m16n16k16.global.f32 [%out], {sums}, 16;"
        ));
        for (index, word) in rig.words(256).into_iter().enumerate() {
            let (row, column) = if out == "row" { (index / 16, index % 16) } else { (index % 16, index / 16) };
            assert_eq!(f32::from_bits(word), product(row, column));
        }
    }
}

/// The ISA's canonical layouts, for a swizzle of `chunks` 16-byte chunks (1 for none): the offset of an element, and
/// the descriptor's bits apart from the address.
fn canonical(chunks: usize, mn_major: bool) -> (impl Fn(usize, usize) -> usize + Copy, u64) {
    let (leading, stride) = if mn_major && chunks > 1 { (2048, 1024) } else { (128, 1024) };
    let offset = move |mn: usize, k: usize| {
        let plain = match (mn_major, chunks) {
            (false, 1) => mn % 8 * 16 + mn / 8 * stride + k % 8 * 2 + k / 8 * leading,
            (false, _) => mn % 8 * 16 * chunks + mn / 8 * stride + k * 2,
            (true, 1) => mn % 8 * 2 + mn / 8 * stride + k % 8 * 16 + k / 8 * leading,
            (true, _) => mn % (8 * chunks) * 2 + mn / (8 * chunks) * leading + k % 8 * 16 * chunks + k / 8 * stride,
        };
        plain ^ (plain / 128 % chunks * 16)
    };
    let mode = [0, 3, 2, 1][chunks.ilog2() as usize];
    (offset, (leading as u64 / 16) << 16 | (stride as u64 / 16) << 32 | mode << 62)
}

#[test]
fn wgmma_in_every_layout() {
    let sums = registers(0..12);
    let multiply = |a: &str, flags: String| {
        format!(
            "wgmma.fence.sync.aligned; wgmma.mma_async.sync.aligned.m64n24k16.f32.bf16.bf16 {sums}, {a}, %d2, 0, 1, 1, {flags};
            wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
        )
    };
    for (chunks, mn_major) in [1, 2, 4, 8].into_iter().flat_map(|chunks| [(chunks, false), (chunks, true)]) {
        let ((at, bits), flag) = (canonical(chunks, mn_major), u8::from(mn_major));
        let describe =
            format!("shr.u32 %r50, %smem, 4; cvt.u64.u32 %d0, %r50; or.b64 %d1, %d0, {bits}; add.u64 %d2, %d1, 1024;");
        let rig = operands(128, 24, at, |column, k| 16384 + at(column, k));
        check_sums(&rig, 24, &format!("{describe} {}", multiply("%d1", format!("{flag}, {flag}"))));
        let rig = operands(128, 24, |row, k| 32 * row + 2 * k, |column, k| 16384 + at(column, k));
        check_sums(&rig, 24, &format!("{describe} {LOAD_A} {}", multiply(&registers(40..44), flag.to_string())));
    }
}

#[test]
fn only_the_sums_of_undefined_rows_are_undefined() {
    // Only the first core matrix of each operand is written: eight rows and eight columns.
    Rig::new(1, 128).needs(&format!(
        "st.shared.u32 [%slot], 0; fence.proxy.async; bar.sync 0;
        shr.u32 %r50, %smem, 4; cvt.u64.u32 %d0, %r50; or.b64 %d0, %d0, 0x4000080000; wgmma.fence.sync.aligned;
        wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16 {}, %d0, %d0, 0, 1, 1, 0, 0;
        wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;
        setp.ge.u32 %p0, %id, 32; @%p0 ret; // needed: Uninitialized
        mov.u32 %r2, 0; // needed: Uninitialized
        mov.u32 %r4, 0; // needed: Uninitialized
        st.global.v4.u32 [%out], {{%r0, %r1, %r2, %r4}};",
        registers(0..8)
    ));
}

#[test]
fn tensor_loads_swizzle_and_fill_with_zeros() {
    for (swizzle, words) in [(0, 12), (1, 8), (2, 16), (3, 32)] {
        let rig = Rig::new(1, 16 * words);
        let input = rig.input;
        let body = format!(
            "{} @%first mbarrier.arrive.expect_tx.shared.b64 _, [%r60], {};
            @%first {LOAD} [%smem], [%map, {{4, -2}}], [%r60]; bar.sync 0; {} ld.shared.u32 %r0, [%slot];",
            mbarriers(1, 1),
            64 * words,
            wait("%r60", 0)
        );
        rig.with_map(input, &[11, 12], &[words, 16], swizzle).expect(&body, |id| {
            let word = id ^ (id / 32 % (1 << swizzle) * 4);
            let (x, y) = (word % words + 4, (word / words).wrapping_sub(2));
            if x < 11 && y < 12 { 64 * y + x } else { 0 }
        });
    }
}

#[test]
fn tensor_stores_clip_along_five_axes() {
    let store = |corner: &str| {
        format!(
            "add.u32 %r1, %id, 1; st.shared.u32 [%slot], %r1; fence.proxy.async; bar.sync 0;
            @%first cp.async.bulk.tensor.5d.global.shared::cta.bulk_group [%map, {{{corner}}}], [%smem];
            cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
        )
    };
    let rig = Rig::new(1, 64);
    let output = rig.output;
    let rig = rig.with_map(output, &[7, 2, 2, 2, 2], &[4, 2, 2, 2, 2], 0);
    assert_eq!(rig.run(&store("4, 0, 1, 0, 1")).tma_store_bytes, 3 * 4 * 4);
    let mut expected = vec![0; 2048];
    for (x, y, w) in (0..12).map(|index| (index % 3, index / 3 % 2, index / 6)) {
        expected[4 + x + 64 * (y + 2 + 4 * w + 8)] = (1 + x + 4 * y + 16 * w) as u32;
    }
    assert_eq!(rig.words(2048), expected);
    assert_eq!(rig.try_text(&module(&store("1, 0, 0, 0, 0"))).unwrap_err().kind, FaultKind::Misaligned);
}
