//! Loads a suite's kernels on every core at once. The driver compiles each one's PTX, unless it has it cached.

use super::measure::Method;
use crate::{number::Input, problem::Problem, session::Session};
use ferrogemm::internal;
use std::{collections::BTreeSet, iter, panic::resume_unwind, sync::Mutex, thread};

/// Errors are left for the rows that meet them.
pub fn kernels<'p, T: Input>(session: &Session, problems: impl Iterator<Item = Problem<'p, T>>, method: &Method) {
    let candidates = problems.flat_map(|problem| method.candidates(&session.stream, &problem).unwrap_or_default());
    by_name(session, candidates.map(|candidate| candidate.kernel).collect());
}

pub fn by_name(session: &Session, names: BTreeSet<&str>) {
    in_order(session, names.into_iter().collect(), || true);
}

/// Loads kernels for as long as it `has_time`, and gives those that are loaded then.
pub fn in_order<'a>(session: &Session, names: Vec<&'a str>, has_time: impl Fn() -> bool + Sync) -> BTreeSet<&'a str> {
    let threads = thread::available_parallelism().map_or(1, usize::from).min(names.len());
    let (gpu, names) = (&session.gpu, Mutex::new(names.into_iter()));
    let next = || names.lock().ok().filter(|_| has_time())?.next();
    let load = || iter::from_fn(next).filter(|name| internal::load_kernel(gpu, name).is_ok()).collect::<Vec<_>>();
    thread::scope(|scope| {
        let loaders: Vec<_> = (0..threads).map(|_| scope.spawn(load)).collect();
        loaders.into_iter().flat_map(|loader| loader.join().unwrap_or_else(|panic| resume_unwind(panic))).collect()
    })
}
