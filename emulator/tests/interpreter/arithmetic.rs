//! Results of single instructions, worked out by hand from the PTX ISA.

use crate::rig::Rig;

#[track_caller]
fn table(cases: &[(&str, u32)]) {
    let rig = Rig::new(1, 1);
    cases.iter().for_each(|&(body, result)| rig.expect(body, |_| result));
}

#[test]
fn constants_with_exponents() {
    table(&[
        ("mov.f32 %r0, 2.5e-1;", 0x3e80_0000),
        ("mov.f32 %r0, -2E+0;", 0xc000_0000),
        ("mov.f32 %r0, 1e1;", 0x4120_0000),
        ("mov.u32 %r0, 0x1e;", 30),
    ]);
}

#[test]
fn integers() {
    table(&[
        ("mul.hi.u32 %r0, 0xffffffff, 0xffffffff;", 0xffff_fffe),
        ("mul.hi.s32 %r0, -2, 3;", u32::MAX),
        ("mul.wide.s16 %r0, -2, 3;", -6i32 as u32),
        ("mul.hi.u64 %d0, -1, -1; cvt.u32.u64 %r0, %d0;", 0xffff_fffe),
        ("mad.wide.s32 %d0, -2, 3, 0x500000000; mov.b64 {%r1, %r0}, %d0;", 4),
        ("dp4a.s32.u32 %r0, 0x80ff0102, 0x01ff0304, 5;", (5 - 128 - 255 + 3 + 8i32) as u32),
        ("dp2a.hi.s32.u32 %r0, 0xfffe0003, 0xff020000, 1;", (1 + 6 - 510i32) as u32),
        ("mul24.lo.s32 %r0, 0x01ffffff, 3;", -3i32 as u32),
        ("mul24.hi.u32 %r0, 0xffffff, 0x10000;", 0xff_ffff),
        ("mad.hi.sat.s32 %r0, 0x40000000, 16, 0x7ffffffe;", 0x7fff_ffff),
        ("sad.s32 %r0, -2, 5, 10;", 17),
        ("cnot.b32 %r0, 0;", 1),
        ("min.relu.s32 %r0, -2, 5;", 0),
        ("add.s16x2 %r0, 0x1ffff, 0x10002;", 0x2_0001),
        ("max.s16x2 %r0, 0x1ffff, 0x80000002;", 0x1_0002),
        ("set.lt.u32.s32 %r0, -1, 0;", u32::MAX),
        ("set.gt.f32.f32 %r0, 2.0, 1.0;", 0x3f80_0000),
        ("slct.u32.s32 %r0, 1, 2, -1;", 2),
        ("div.s32 %r0, -7, 2;", -3i32 as u32),
        ("rem.s32 %r0, -7, 2;", u32::MAX),
        ("add.sat.s32 %r0, 0x7fffffff, 1;", 0x7fff_ffff),
        ("add.u16 %h0, 0xffff, 2; shr.u16 %h0, %h0, 1; cvt.u32.u16 %r0, %h0;", 0),
        ("min.s16 %h0, 0x8000, 1; cvt.s32.s16 %r0, %h0;", 0xffff_8000),
        ("add.cc.u64 %d0, -1, 1; addc.u64 %d1, 2, 3; cvt.u32.u64 %r0, %d1;", 6),
        ("sub.cc.u32 %r1, 0, 1; subc.u32 %r0, 9, 3;", 5),
        (
            "setp.lt.s32 %p0, -1, 0; setp.lo.or.u32 %p1|%p2, -1, 0, !%p0; selp.u32 %r1, 1, 0, %p1; selp.u32 %r0, %r1, 7, %p2;",
            0,
        ),
    ]);
}

#[test]
fn bits() {
    table(&[
        ("shl.b32 %r0, 1, 32;", 0),
        ("shr.s32 %r0, -8, 99;", u32::MAX),
        ("shf.l.wrap.b32 %r0, 0x80000000, 1, 33;", 3),
        ("shf.r.clamp.b32 %r0, 5, 6, 40;", 6),
        ("prmt.b32 %r0, 0x33221100, 0x87665544, 0xf714;", 0xff87_1144),
        ("prmt.b32.f4e %r0, 0x33221100, 0x77665544, 1;", 0x4433_2211),
        ("lop3.b32 %r0, 0xf0, 0xcc, 0xaa, 0x6a;", 0x6a),
        ("bfe.u32 %r0, 0xabcd, 4, 8;", 0xbc),
        ("bfe.s32 %r0, 0xabcd, 4, 8;", 0xffff_ffbc),
        ("bfe.s32 %r0, 0x80000000, 28, 9;", 0xffff_fff8),
        ("bfi.b32 %r0, 0xff, 0x1000, 4, 4;", 0x10f0),
        ("fns.b32 %r0, 0xaaaaaaaa, 3, 2;", 5),
        ("fns.b32 %r0, 0xaaaaaaaa, 2, -1;", 1),
        ("fns.b32 %r0, 0xaaaaaaaa, 2, 0;", u32::MAX),
        ("clz.b64 %r0, 1;", 63),
        ("bfind.s32 %r0, -9;", 3),
        ("brev.b32 %r0, 6;", 0x6000_0000),
        ("mov.b64 %d0, 0x4444333322221111; mov.b64 {%h0, %h1, %h2, %h3}, %d0; mov.b32 %r0, {%h3, %h1};", 0x2222_4444),
    ]);
}

#[test]
fn floats_round_once() {
    table(&[
        // (1 + 2^-12)^2 - 1 keeps its 2^-24 only if the product is not rounded.
        ("fma.rn.f32 %r0, 0f3f800800, 0f3f800800, 0fbf800000;", 0x3a00_0400),
        ("add.rp.f32 %r0, 0f3f800000, 0f00000001;", 0x3f80_0001),
        ("add.rz.f32 %r0, 0f3f800000, 0f80000001;", 0x3f7f_ffff),
        ("sub.rm.f32 %r0, 1.0, 1.0;", 0x8000_0000),
        ("mul.rz.f32 %r0, 0f7f000000, 4.0;", 0x7f7f_ffff),
        ("mul.ftz.f32 %r0, 0f80800000, 0.5;", 0x8000_0000),
        ("mul.rn.f32 %r0, 0f7f800000, 0.0;", 0x7fff_ffff),
        ("div.rn.f32 %r0, 1.0, 3.0;", 0x3eaa_aaab),
        ("max.f32 %r0, 0f7fc00000, 2.0;", 0x4000_0000),
        ("max.NaN.f32 %r0, 0f7fc00000, 2.0;", 0x7fff_ffff),
        ("min.f32 %r0, 0f00000000, 0f80000000;", 0x8000_0000),
        ("copysign.f32 %r0, -1.0, 0f7f807c00;", 0xff80_7c00),
        ("ex2.approx.ftz.f32 %r0, 3.0;", 0x4100_0000),
        ("mov.b32 %r1, 0x40003c01; mov.b32 %r2, 0x3c00bc02; fma.rn.f16x2 %r0, %r1, %r1, %r2;", 0x4500_0010),
        (
            "setp.neu.f32 %p0, 0f7fc00000, 1.0; setp.ne.f32 %p1, 0f7fc00000, 1.0; xor.pred %p0, %p0, %p1; selp.u32 %r0, 1, 0, %p0;",
            1,
        ),
    ]);
}

#[test]
fn conversions() {
    table(&[
        ("cvt.rn.bf16x2.f32 %r0, 0f3f818000, 0f3f808000;", 0x3f82_3f80),
        ("cvt.rn.f16x2.f32 %r0, 65520.0, 65519.0;", 0x7c00_7bff),
        ("cvt.rn.satfinite.relu.f16x2.f32 %r0, 0f7f800000, -1.0;", 0x7bff_0000),
        ("cvt.rn.f16x2.f32 %r0, 0f33000001, 0f33000000;", 0x0001_0000),
        ("cvt.rn.f16.f64 %h0, 0d3ff0020000000001; cvt.u32.u16 %r0, %h0;", 0x3c01),
        ("cvt.rna.tf32.f32 %r0, 0f3f801000;", 0x3f80_2000),
        ("cvt.rna.tf32.f32 %r0, 0fff801fff;", 0xff80_0000),
        ("cvt.rn.f32.u64 %r0, 0x8000008000000001;", 0x5f00_0001),
        ("cvt.rn.f32.s32 %r0, -3;", 0xc040_0000),
        ("cvt.rni.s32.f32 %r0, 2.5;", 2),
        ("cvt.rzi.u32.f32 %r0, -4.0;", 0),
        ("cvt.rzi.s32.f32 %r0, 0f7fc00000;", 0),
        ("cvt.rmi.f32.f32 %r0, -0.5;", 0xbf80_0000),
        ("cvt.rn.satfinite.e4m3x2.f32 %h0, 0f7f800000, -17.0; cvt.u32.u16 %r0, %h0;", 0x7ed8),
        ("cvt.rn.satfinite.e4m3x2.f32 %h0, 0fffc00000, 0f3a800001; cvt.u32.u16 %r0, %h0;", 0x7f01),
        ("cvt.rn.satfinite.e5m2x2.f32 %h0, -61440.0, 1.375; cvt.u32.u16 %r0, %h0;", 0xfb3e),
        ("mov.b32 %r1, 0x5c00bc00; cvt.rn.satfinite.relu.e4m3x2.f16x2 %h0, %r1; cvt.u32.u16 %r0, %h0;", 0x7800),
        ("mov.b16 %h0, 0xfe01; cvt.rn.f16x2.e4m3x2 %r0, %h0;", 0xdf00_1800),
        ("mov.b16 %h0, 0x7cfd; cvt.rn.f16x2.e5m2x2 %r0, %h0;", 0x7c00_7fff),
        ("cvt.rni.sat.s8.f32 %r0, -300.0;", -128i32 as u32),
        ("cvt.pack.sat.s8.s32.b32 %r0, 200, -2, 0x12345678;", 0x5678_7ffe),
        ("cvt.sat.u8.s32 %r0, 300;", 255),
        ("mov.b32 %r1, 0x180; cvt.s32.s8 %r0, %r1;", 0xffff_ff80),
    ]);
}

#[test]
fn every_finite_f16_survives_a_round_trip() {
    let body = "mov.u32 %r0, 0; mov.u32 %r1, %id;
        NEXT: cvt.u16.u32 %h0, %r1; cvt.f32.f16 %r2, %h0; cvt.rn.f16.f32 %h1, %r2;
        testp.finite.f32 %p0, %r2; setp.eq.and.b16 %p0, %h0, %h1, %p0; @%p0 add.u32 %r0, %r0, 1;
        add.u32 %r1, %r1, 1024; setp.lt.u32 %p1, %r1, 65536; @%p1 bra NEXT;";
    Rig::new(1, 1024).expect(body, |_| 62);
}

#[test]
fn narrow_and_vector_accesses() {
    table(&[
        ("st.shared.u32 [%smem], 0x8001ff02; ld.shared.s8 %r0, [%smem+1];", u32::MAX),
        ("st.shared.u32 [%smem], 0x8001ff02; ld.shared.s16 %d0, [%smem+2]; mov.b64 {%r1, %r0}, %d0;", u32::MAX),
        (
            "st.shared.v4.u8 [%smem], {1, 2, 3, 4}; ld.shared.v2.u16 {%h0, %h1}, [%smem]; mov.b32 %r0, {%h1, %h0};",
            0x0201_0403,
        ),
        ("ld.global.nc.L1::no_allocate.L2::128B.v2.u64 {%d0, %d1}, [%in+16]; mov.b64 {%r1, %r0}, %d1;", 7),
        (
            "{ .local .align 4 .b8 stack[8]; cvta.local.u64 %d0, stack; st.u32 [%d0+4], 9; ld.local.u32 %r0, [stack+4]; }",
            9,
        ),
        ("cvt.u64.u32 %d0, %smem; cvta.shared.u64 %d0, %d0; st.u32 [%d0], 5; ld.shared.u32 %r0, [dynamic];", 5),
    ]);
}

#[test]
fn doubles_round_in_every_mode() {
    let (one, tiny, largest) = (1f64, 2f64.powi(-200), f64::MAX);
    let (third, root) = (1.0 / 3f64, 2f64.sqrt());
    // The operation, its operands, and the results of rounding down and up.
    let cases: [(&str, &[f64], f64, f64); 10] = [
        ("add", &[one, tiny], one, one.next_up()),
        ("sub", &[one, tiny], one.next_down(), one),
        ("sub", &[one, one], -0.0, 0.0),
        ("mul", &[largest, -2.0], f64::NEG_INFINITY, -largest),
        ("mul", &[1e-200, 1e-200], 0.0, 5e-324),
        ("mul", &[0.0, 2.0], 0.0, 0.0),
        ("fma", &[-tiny, tiny, -one], -one.next_up(), -one),
        ("div", &[one, -3.0], -third.next_up(), -third),
        ("rcp", &[0.0], f64::INFINITY, f64::INFINITY),
        ("sqrt", &[2.0], root.next_down(), root),
    ];
    let rig = Rig::new(1, 1);
    let check = |instruction: String, expected: f64| {
        rig.run(&format!("{instruction}; st.global.f64 [%out], %d0;"));
        assert_eq!(rig.words(2), [expected.to_bits() as u32, (expected.to_bits() >> 32) as u32], "{instruction}");
    };
    for (name, operands, down, up) in cases {
        let operands: Vec<_> = operands.iter().map(|operand| format!("0d{:016x}", operand.to_bits())).collect();
        for (mode, expected) in [("rm", down), ("rp", up), ("rz", if down.abs() < up.abs() { down } else { up })] {
            check(format!("{name}.{mode}.f64 %d0, {}", operands.join(", ")), expected);
        }
    }
    check("cvt.rz.f64.u64 %d0, -1".to_owned(), 2f64.powi(64).next_down());
}
