//! The choices for a product whose groups cut k. Only the device knows their sizes, so all are taken to have the mean.

use super::choice::{Choice, Extra};
use super::hopper;
use crate::costs::Machine;
use crate::gemm::problem::Problem;
use ferrogemm_kernels::abi::{Entry, k_groups};

pub(super) fn choices(problem: &Problem, machine: Machine, offer: &mut dyn FnMut(Choice)) {
    let typical = Problem { k: problem.k.div_ceil(problem.batches[0]), ..*problem };
    hopper::choices(&typical, machine, offer);

    // These get all the shared memory that they can use, as one group may have all of k.
    let mut whole = |kernel: &'static Entry, tile: [u32; 3], shared_bytes: u32, extra: Extra| {
        if let Some(choice) = Choice::new(kernel, problem, tile).filter(|_| machine.limits.runs(kernel.arch)) {
            let choice = Choice { shared_bytes, ..choice.with(extra) };
            offer(Choice { seconds: choice.seconds_on(&typical, machine), ..choice });
        }
    };
    let alignments = problem.alignments();
    for variant in k_groups::MMA.iter().filter(|variant| variant.tile.format == problem.format && problem.k > 0) {
        let tile = variant.tile;
        if !tile.is_large() || alignments[..2] == [16; 2] {
            let shared_bytes = tile.shared_bytes(alignments, tile.stages);
            whole(&variant.kernel, [tile.rows, tile.cols, tile.depth], shared_bytes, Extra::Mma(variant));
        }
    }
    for variant in k_groups::SIMT.iter().filter(|variant| variant.dtype == problem.dtype) {
        let tile = variant.tile;
        whole(&variant.kernel, [tile.rows, tile.cols, tile.depth], variant.kernel.shared_bytes, Extra::Simt(variant));
    }
}
