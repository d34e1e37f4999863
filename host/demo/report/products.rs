//! The products that a report checks, and those that it races.

use super::{checked, family};
use crate::bench::report::Report;
use crate::bench::suites::{NT, Suite};
use crate::bench::{preload, variants};
use crate::case::{Case, Scaling};
use crate::failure::Result;
use crate::number::Dtype::{Bf16, F16, F32, F64, Fp8, Int8};
use crate::number::{Input, Precision, with_dtype};
use crate::problem::{Problem, pool_for};
use crate::session::Session;
use ferrogemm::{Activation, f16, internal};
use std::collections::HashSet;

/// A product of these sizes in each format.
fn formats(sizes: [usize; 3]) -> [Case; 8] {
    let of = |dtype| Case::new(dtype, sizes).transposed(NT);
    let [tf32, split] = [Precision::Tf32, Precision::Split].map(|precision| Case { precision, ..of(F32) });
    let fp8 = Case { scaling: Some(Scaling::Tensor), ..of(Fp8) };
    [of(F16), of(Bf16), of(F32), tf32, split, fp8, of(Int8), of(F64)]
}

/// A cube in each format, and then every seventh layer of `llm`, which has six counts of tokens.
pub fn race() -> Vec<Case> {
    let mut cubes = formats([4096; 3]);
    // Most GPUs would take seconds over that in f64.
    cubes[7] = Case::new(F64, [2048; 3]).transposed(NT);
    cubes.into_iter().chain(Suite::Llm.cases(0, 0, &[]).into_iter().step_by(7)).collect()
}

/// In each format, checks the best plan of each family: on a product with ragged tiles, or else on a thin or a tiny one.
/// Gates and groups have kernels of their own.
pub fn check(session: &Session, report: &mut Report) -> Result<()> {
    let shapes = [[136, 264, 400], [1, 264, 400], [8, 8, 16]].map(formats);
    for format in 0..shapes[0].len() {
        let cases = shapes.each_ref().map(|formats| formats[format].clone());
        with_dtype!(cases[0].dtype, check_format(session, &cases, report))?;
    }
    let plain = Case::new(F16, [40, 72, 136]).transposed(NT);
    let gated = Case { origin: "gated".into(), gate: true, activation: Activation::Silu, ..plain.clone() };
    let grouped = Case { groups: vec![23, 0, 17], ..plain };
    [gated, grouped].into_iter().try_for_each(|case| check_format::<f16>(session, &[case], report))
}

fn check_format<T: Input>(session: &Session, cases: &[Case], report: &mut Report) -> Result<()> {
    let (stream, pool, mut seen) = (&session.stream, pool_for::<T>(session, cases)?, HashSet::new());
    for case in cases {
        let problem = Problem::new(session, &pool, case)?;
        let mut plans = problem.with_gemm(0, |gemm, out| internal::candidates(&gemm, stream, &out))?;
        plans.retain(|plan| internal::is_built(plan.kernel) && seen.insert(family(plan.kernel)));
        preload::by_name(session, plans.iter().map(|plan| plan.kernel).collect());
        for plan in &plans {
            let result = problem.check(stream, || variants::run(stream, &problem, plan, 0));
            report.add(checked(case.name(), Some(&plan.label), result));
        }
    }
    Ok(())
}
