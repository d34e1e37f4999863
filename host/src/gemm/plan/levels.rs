//! The time that L2 and memory take over a product, for the families that are mostly bound by them.

use super::waves::SECTOR_BYTES;
use crate::costs::Machine;
use crate::gemm::problem::Problem;

/// The clocks for which each level is busy.
pub(super) struct Levels {
    pub l2: f64,
    pub memory: f64,
    /// The share of the problem that L2 does not keep from call to call.
    pub misses: f64,
}

impl Levels {
    /// The SMs load so many bytes of the operands, in runs of `run_bytes`, and store so many of the output.
    pub fn new(problem: &Problem, machine: Machine, [loaded, stored]: [f64; 2], run_bytes: f64) -> Self {
        let (limits, costs, [of_a, of_b, written]) = (machine.limits, &machine.costs.levels, problem.bytes());
        let terms = written * f64::from(problem.matrix_terms());
        let size = (of_a + of_b + terms + written) / limits.l2_bytes as f64;
        let misses = ((size - costs.l2_capacity) / costs.l2_overflow).clamp(0.0, 1.0);
        let read = (of_a + of_b) * (1.0 + costs.memory_short_run / run_bytes.max(SECTOR_BYTES / 2.0)) + terms;
        Self {
            l2: ((loaded + terms) / costs.l2_read + stored / costs.l2_write) / f64::from(limits.multiprocessors),
            memory: misses * (read / costs.memory_read + written) / limits.memory_bytes_per_second * limits.clock_hz,
            misses,
        }
    }
}
