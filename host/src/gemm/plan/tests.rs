use super::*;
use ferrogemm_kernels::abi::DType;

const SCRATCH: usize = 256 << 20;

fn on_h100(dtype: DType, sizes: [u32; 3], scratch: usize) -> Plan {
    cached(&Problem::packed(dtype, sizes), &Limits::h100(), scratch).unwrap()
}

#[test]
fn a_large_aligned_product_takes_a_large_hopper_tile_and_fills_the_gpu() {
    let plan = on_h100(DType::BF16, [8192; 3], SCRATCH);
    assert!(matches!(plan.product().choice.extra, Extra::Hopper(_, setup) if setup.shape.sums() >= 128), "{plan}");
    assert!(plan.steps.len() == 1 && plan.product().choice.grid >= 120, "{plan}");
}

#[test]
fn a_large_odd_product_is_repacked() {
    let plan = on_h100(DType::F16, [4095; 3], SCRATCH);
    assert!(
        matches!(*plan.steps, [Step::Repack(_), .., Step::Product(_)])
            && matches!(plan.product().choice.extra, Extra::Hopper(..)),
        "{plan}"
    );
}

#[test]
fn a_deep_product_is_split() {
    let plan = on_h100(DType::F16, [512, 16, 500_000], SCRATCH);
    assert!(plan.product().choice.pieces >= 8, "{plan}");
}

#[test]
fn every_plan_keeps_to_the_limits() {
    let limits = Limits::h100();
    for scratch in [0, 1 << 16, 3 << 20, SCRATCH] {
        for sizes in [[1, 1, 1], [35, 8457, 1760], [4097, 4095, 4099], [16, 512, 500_000], [70_000, 8, 8]] {
            for plan in ranked(&Problem::packed(DType::BF16, sizes), &limits, scratch) {
                assert!(plan.scratch_bytes <= scratch, "{plan}");
                assert!(plan.product().choice.shared_bytes <= plan.product().choice.kernel.shared_bytes, "{plan}");
                assert!(plan.seconds > 0.0 && plan.seconds.is_finite(), "{plan}");
            }
        }
    }
}

#[test]
fn the_explanation_names_the_kernel_and_a_rival() {
    let problem = Problem::packed(DType::BF16, [1024; 3]);
    let text = explain(&problem, &Limits::h100(), SCRATCH);
    assert!(text.contains(on_h100(DType::BF16, [1024; 3], SCRATCH).product().choice.kernel.name), "{text}");
    assert!(text.contains("\nNot "), "{text}");
}

#[test]
fn f32_is_split_where_that_is_faster_and_as_exact() {
    let plan = |sizes, scratch| {
        let problem = Problem { may_split: true, ..Problem::packed(DType::F32, sizes) };
        let plan = cached(&problem, &Limits::h100(), scratch).unwrap();
        assert!(plan.scratch_bytes <= scratch, "{plan}");
        let splits = matches!(*plan.steps, [Step::Split(_), Step::Product(_), Step::Fallback { .. }]);
        (plan, splits)
    };
    for sizes in [[1024; 3], [4095; 3], [8192; 3], [4096, 4096, 128], [512, 512, 65536]] {
        assert!(plan(sizes, SCRATCH).1, "{sizes:?}");
    }
    for sizes in [[256; 3], [16, 4096, 4096], [4096, 4096, 127], [512, 512, 4096]] {
        assert!(!plan(sizes, SCRATCH).1, "{sizes:?}");
    }
    assert!(!plan([4096; 3], 1 << 20).1);
    assert!(plan([8192; 3], SCRATCH).0.seconds < 1.15 * plan([8192; 3], 4 * SCRATCH).0.seconds);
}

#[test]
fn a_less_exact_plan_is_listed_last_and_never_explained() {
    let (problem, limits) =
        (Problem { may_split: true, ..Problem::packed(DType::F32, [512, 512, 8192]) }, Limits::h100());
    let plans = ranked(&problem, &limits, SCRATCH);
    let first_inexact = plans.iter().position(|plan| !plan.is_exact).unwrap();
    assert!(plans[first_inexact..].iter().all(|plan| !plan.is_exact));
    assert!(plans[first_inexact].seconds < plans[0].seconds, "it would win on time alone");
    assert_eq!(cached(&problem, &limits, SCRATCH).unwrap().key(), plans[0].key());
    assert!(!explain(&problem, &limits, SCRATCH).contains("splitting"));
}

#[test]
fn the_ranker_orders_only_close_plans_of_the_kinds_that_it_has_learnt() {
    let (problem, limits) = (Problem::packed(DType::BF16, [700, 2048, 2048]), Limits::h100());
    let plans = ranked(&problem, &limits, SCRATCH);
    let (shortlist, rest) = plans.split_at(plans.iter().position(|plan| plan.correction.is_none()).unwrap());
    let slowest = shortlist.iter().map(|plan| plan.seconds).fold(0.0, f64::max);
    assert!(shortlist.len() > 8 && rest.iter().all(|plan| plan.correction.is_none() && plan.seconds >= slowest));
    assert!(shortlist.is_sorted_by_key(Plan::expected_seconds));
    assert!(shortlist.iter().all(|plan| (0.5..2.0).contains(&plan.correction.unwrap())));
    assert_eq!(cached(&problem, &limits, SCRATCH).unwrap().key(), plans[0].key());

    let smaller = Limits { multiprocessors: 114, ..Limits::h100() };
    for (problem, limits) in [(problem, &smaller), (Problem::packed(DType::F32, [700, 2048, 2048]), &limits)] {
        assert!(ranked(&problem, limits, SCRATCH).iter().all(|plan| plan.correction.is_none()));
    }
}

#[test]
fn a_plan_is_priced_later_as_it_was_when_it_was_made() {
    let limits = Limits::h100();
    let split = Problem { may_split: true, ..Problem::packed(DType::F32, [2000, 1000, 512]) };
    for problem in [Problem::packed(DType::BF16, [3001, 8, 4099]), Problem::packed(DType::F16, [700; 3]), split] {
        for plan in ranked(&problem, &limits, 4 << 20) {
            assert_eq!(plan.seconds_on(&problem, Machine::of(&limits)), plan.seconds, "{plan}");
        }
    }
}

#[test]
fn times_follow_the_clock_and_the_bandwidth() {
    let limits = Limits::h100();
    let halved = Limits {
        clock_hz: limits.clock_hz / 2.0,
        memory_bytes_per_second: limits.memory_bytes_per_second / 2.0,
        ..limits.clone()
    };
    let problem = Problem { may_split: true, ..Problem::packed(DType::F32, [8191; 3]) };
    for plan in ranked(&problem, &limits, 4 * SCRATCH) {
        let slowdown = plan.seconds_on(&problem, Machine::of(&halved)) / plan.seconds;
        assert!((1.99..=2.0).contains(&slowdown), "{plan}: {slowdown}");
    }
}

#[test]
fn tiny_matrices_get_threads_and_not_tiles() {
    for dtype in [DType::BF16, DType::F32, DType::F64] {
        let mut problem = Problem { batches: [1_000_000, 1], ..Problem::packed(dtype, [3, 2, 3]) };
        problem.matrices().for_each(|(_, matrix)| matrix.batch_strides[0] = 9 * dtype.bytes() as i64);
        let plan = cached(&problem, &Limits::h100(), SCRATCH).unwrap();
        assert!(matches!(plan.product().choice.extra, Extra::Tiny(..)), "{plan}");
    }
}

#[test]
fn f32_takes_the_f64_tensor_cores_only_where_those_are_fast() {
    let problem = Problem::packed(DType::F32, [2000; 3]);
    let widens = |plan: &Plan| matches!(plan.product().choice.extra, Extra::Dmma(_));
    assert!(widens(&on_h100(DType::F32, [2000; 3], SCRATCH)));
    assert!(!ranked(&problem, &Limits { fast_f64: false, ..Limits::h100() }, SCRATCH).iter().any(widens));
}
