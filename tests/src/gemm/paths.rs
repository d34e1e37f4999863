//! Which of the ways to run a product a test takes.

use super::inputs::Path;
use super::loaded::{label, load};
use super::mode::Mode;
use super::problem::{Problem, same};
use super::table::row_of;
use crate::harness::Outcome;
use anyhow::ensure;
use ferrogemm::Gpu;
use ferrogemm::internal::Candidate;
use std::collections::HashSet;

/// The planner's choice, and the best candidate of each family of kernels in each mode. A family is the first word of
/// a name.
pub fn each_family(candidates: Vec<Candidate>) -> Vec<Path> {
    let mut seen = HashSet::new();
    let kind = |name: &'static str| (name.split('_').next(), row_of(name).mode);
    let firsts = candidates.into_iter().filter(|candidate| seen.insert(kind(candidate.kernel)));
    // The best of all is the planner's choice.
    [None].into_iter().chain(firsts.skip(1).map(Some)).collect()
}

/// Checks a problem against the reference, on each family of kernels.
pub fn check(gpu: &Gpu, problem: &Problem) -> Outcome {
    let mut loaded = load(gpu, problem)?;
    each_family(loaded.candidates()?).iter().try_for_each(|path| loaded.check(path).map(drop))
}

/// Requires the output at each `[flat batch, row, column]` to equal `want`, on each family of kernels. Where `want`
/// is NaN, the output must be NaN too.
pub fn expect(gpu: &Gpu, problem: &Problem, want: impl Fn([usize; 3]) -> f64) -> Outcome {
    let (mut loaded, positions) = (load(gpu, problem)?, problem.positions());
    for path in each_family(loaded.candidates()?) {
        let memory = loaded.run(&path)?;
        for index in problem.samples().iter().flat_map(|sample| sample.indices()) {
            let (got, want) = (memory[positions.of(index)], want(index));
            ensure!(same(got, want), "{} on {problem}: element {index:?} is {got} and should be {want}", label(&path));
        }
    }
    Ok(())
}

impl Mode {
    /// [`check`] at this precision.
    pub fn check(self, gpu: &Gpu, problem: &Problem) -> Outcome {
        check(gpu, &Problem { precision: self.precision, ..problem.clone() })
    }

    /// [`expect`] at this precision.
    pub fn expect(self, gpu: &Gpu, problem: &Problem, want: impl Fn([usize; 3]) -> f64) -> Outcome {
        expect(gpu, &Problem { precision: self.precision, ..problem.clone() }, want)
    }
}
