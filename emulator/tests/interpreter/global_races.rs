//! Races on global memory. Each kernel is sound, and faults without any one of its marked lines.

use crate::hopper_checks::{mbarriers, wait};
use crate::rig::{Rig, module};
use ferrogemm_emulator::FaultKind;

/// Two lanes of a warp, two warps of a block, and two blocks. `%p7` is true in the second, and other threads exit.
fn two_threads() -> [(Rig, &'static str); 3] {
    [
        (Rig::new(1, 2), "setp.eq.u32 %p7, %id, 1;"),
        (Rig::new(1, 33), "setp.ne.u32 %p6, %lane, 0; @%p6 ret; setp.eq.u32 %p7, %id, 32;"),
        (Rig::new(2, 1), "setp.eq.u32 %p7, %block, 1;"),
    ]
}

const READ: &str = "ld.global.u32 %r0, [%in+8];";
const WRITE: &str = "st.global.u32 [%in+8], %block;";
const ADD: &str = "red.global.add.u32 [%in+8], 1;";
const CONFLICTS: [(&str, &str); 9] = [
    (READ, WRITE),
    (WRITE, READ),
    (WRITE, WRITE),
    ("st.u8 [%in+11], 1;", "ld.v4.u32 {%r0, %r1, %r2, %r3}, [%in];"),
    ("ld.global.u16 %h0, [%in+10];", "st.global.u8 [%in+11], 1;"),
    (WRITE, ADD),
    (ADD, WRITE),
    (READ, ADD),
    (ADD, READ),
];

#[test]
fn a_sum_without_atomics_is_a_race() {
    for (blocks, threads) in [(1, 2), (1, 64), (64, 1)] {
        let text = module("ld.global.u32 %r0, [%out]; add.u32 %r0, %r0, 32; st.global.u32 [%out], %r0;");
        let fault = Rig::new(blocks, threads).try_text(&text).unwrap_err();
        assert_eq!(fault.kind, FaultKind::Race);
        assert!(fault.message.contains("global address") && fault.message.contains("of thread"), "{fault}");
    }
}

#[test]
fn a_flag_orders_every_conflict_between_any_two_threads() {
    let flags = [
        ("st.release.gpu.global.u32 [%out], 1;", "ld.acquire.gpu.global.u32 %r9, [%out];", ""),
        ("membar.gl; st.volatile.u32 [%out], 1;", "ld.volatile.u32 %r9, [%out];", "membar.gl;"),
    ];
    for (rig, roles) in two_threads() {
        for ((earlier, later), (release, poll, fence)) in CONFLICTS.into_iter().flat_map(|c| flags.map(|f| (c, f))) {
            rig.device.fill(rig.output, &[0], 4).unwrap();
            rig.needs(&format!(
                "{roles} @%p7 bra SECOND; {earlier} {release} ret; SECOND:
                SPIN: {poll} setp.eq.u32 %p0, %r9, 0; @%p0 bra SPIN; {fence} // needed: Race
                {later}"
            ));
        }
    }
}

#[test]
fn relaxed_atomics_order_nothing() {
    for (rig, roles) in two_threads() {
        rig.needs(&format!(
            "{roles} @%p7 bra SECOND; {READ}
            fence.acq_rel.gpu; // needed: Race
            st.relaxed.gpu.global.u32 [%out], 1; ret;
            SECOND: ld.acquire.gpu.global.u32 %r9, [%out]; setp.eq.u32 %p0, %r9, 0; @%p0 bra SECOND; {WRITE}"
        ));
    }
}

#[test]
fn barriers_order_global_memory_too() {
    for (distance, barrier) in [(128, "bar.sync 0;"), (4, "bar.warp.sync -1;")] {
        Rig::new(1, 64).needs(&format!(
            "xor.b64 %d0, %mine_in, {distance}; ld.global.u32 %r0, [%d0];
            {barrier} // needed: Race
            st.global.u32 [%mine_in], %r0;
            {barrier} // needed: Race
            st.global.u32 [%d0], %r0;
            {barrier} // needed: Race
            ld.global.u32 %r0, [%mine_in];"
        ));
    }
}

#[test]
fn neighbouring_bytes_do_not_race() {
    Rig::new(5, 33).needs(
        "cvt.u64.u32 %d0, %id; add.u64 %d0, %d0, %out;
        mad.wide.u32 %d0, %block, 33, %d0; // needed: Race
        ld.global.u8 %r0, [%d0]; st.global.u8 [%d0], %id; ld.global.u8 %r0, [%d0];",
    );
}

#[test]
fn a_kernel_may_say_that_its_wide_loads_take_too_much() {
    Rig::new(1, 4).needs(
        "// emulator: overreads; // needed: Race
        ld.global.v4.u32 {%r0, %r1, %r2, %r3}, [%in]; st.global.u32 [%mine_in], %id;",
    );
}

#[test]
fn lanes_may_store_to_one_address_only_the_same() {
    Rig::new(1, 32).needs(
        "mov.u32 %id, 7; // needed: Race
        st.global.u32 [%out], %id;",
    );
}

#[test]
fn one_reader_among_many_is_remembered() {
    // Block 0 reads once and block 1 many times, but only block 1's reads are before its barrier.
    let mut rig = Rig::new(2, 1024);
    rig.launch.cooperative = true;
    rig.needs(&format!(
        "setp.eq.u32 %p1, %block, 0; mov.u32 %r1, 0;
        @%p1 ret; // needed: Race
        AGAIN: {READ} @%p1 ret; add.u32 %r1, %r1, 1; setp.lt.u32 %p0, %r1, 50; @%p0 bra AGAIN;
        bar.sync 0; // needed: Race
        @%first {WRITE}"
    ));
}

#[test]
fn a_lock_orders_the_threads_that_take_it() {
    let rig = Rig::new(6, 40);
    let body = "SPIN: atom.acquire.gpu.global.cas.b32 %r1, [%out], 0, 1; setp.ne.u32 %p0, %r1, 0; @%p0 bra SPIN;
        ld.global.u32 %r0, [%out+4]; add.u32 %r0, %r0, 1; st.global.u32 [%out+4], %r0;
        membar.gl; // needed: Race
        atom.global.exch.b32 %r1, [%out], 0;";
    rig.run(body);
    assert_eq!(rig.words(2), [0, 240]);
    rig.needs(body);
}

#[test]
fn a_compare_and_swap_loop_may_start_with_a_plain_load() {
    let rig = Rig::new(3, 40);
    rig.run(
        "ld.global.u32 %r0, [%out+4];
        AGAIN: mov.u32 %r1, %r0; add.u32 %r2, %r1, 1; atom.global.cas.b32 %r0, [%out+4], %r1, %r2;
        setp.ne.u32 %p0, %r0, %r1; @%p0 bra AGAIN;",
    );
    assert_eq!(rig.words(2), [0, 120]);
}

#[test]
fn the_last_arriver_may_reset_its_counter() {
    let rig = Rig::new(300, 1);
    rig.run("atom.global.add.u32 %r0, [%out], 1; setp.eq.u32 %p0, %r0, 299; @%p0 st.global.u32 [%out], 7;");
    assert_eq!(rig.words(1), [7]);
}

#[test]
fn an_update_in_place_happens_once() {
    let rig = Rig::new(50, 32);
    rig.run(
        "red.global.add.u32 [%out], 1; mad.wide.u32 %d0, %block, 128, %mine_in; ld.global.u32 %r0, [%d0];
        add.u32 %r0, %r0, 1; st.global.u32 [%d0], %r0; red.global.add.u32 [%out+4], %r0;",
    );
    assert_eq!(rig.words(2), [1600, 1600 * 1601 / 2]);
}

#[test]
fn copies_are_over_only_after_their_waits() {
    Rig::new(1, 1).needs(&format!(
        "cp.async.ca.shared.global [%slot], [%in+8], 4;
        cp.async.wait_all; // needed: Race
        {WRITE} {} mbarrier.arrive.expect_tx.shared.b64 _, [%r60], 64; fence.proxy.async;
        cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%smem], [%in], 64, [%r60];
        {full} // needed: Race
        {WRITE} {full} cp.async.bulk.global.shared::cta.bulk_group [%in], [%smem], 64;
        cp.async.bulk.global.shared::cta.bulk_group [%in+48], [%smem+48], 16; cp.async.bulk.commit_group;
        cp.async.bulk.wait_group 0; // needed: Race
        {READ}",
        mbarriers(1, 1),
        full = wait("%r60", 0)
    ));
}

#[test]
fn bulk_sums_must_be_in_order() {
    let (rig, add) =
        (Rig::new(1, 1), "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%out], [%smem], 16;");
    let body = format!(
        "st.shared.v4.f32 [%smem], {{0f3F800000, 0f40000000, 0f40400000, 0f40800000}}; fence.proxy.async;
        {add} cp.async.bulk.commit_group;
        cp.async.bulk.wait_group 0; // needed: Race
        {add} cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
    );
    rig.run(&body);
    assert_eq!(rig.words(4), [2.0, 4.0, 6.0, 8.0].map(f32::to_bits));
    rig.needs(&body);
}

#[test]
fn bulk_stores_may_overlap_only_with_the_same_bytes() {
    Rig::new(1, 2).needs(
        "mov.u32 %r0, %id; mad.lo.u32 %r1, %id, 16, %smem;
        mov.u32 %r0, 7; // needed: Race
        st.shared.v4.u32 [%r1], {%r0, 1, 2, 3}; fence.proxy.async;
        cp.async.bulk.global.shared::cta.bulk_group [%out], [%r1], 16; cp.async.bulk.commit_group;
        cp.async.bulk.wait_group 0;",
    );
}
