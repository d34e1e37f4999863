//! The kernel that runs between timed calls, as a model's element-wise kernels do between its products.
//!
//! Like another library's kernel, it neither starts early nor lets the next kernel do so. The ladder's kernels are of
//! that kind, so this is an outer product on one of its rungs.

use crate::failure::Result;
use crate::timing::{self, Contender, Effort};
use ferrogemm::{Buffer, Gemm, Rung, Stream};
use std::cell::RefCell;

/// About a CTA for each SM.
const SIDE: usize = 352;

pub struct Foreign {
    vector: Buffer<f32>,
    out: RefCell<Buffer<f32>>,
    /// Its own time, from a graph.
    seconds: f64,
}

impl Foreign {
    pub fn new(stream: &Stream) -> Result<Self> {
        let mut foreign =
            Self { vector: stream.zeros(SIDE)?, out: RefCell::new(stream.zeros(SIDE * SIDE)?), seconds: 0.0 };
        if !stream.gpu().is_emulated() {
            foreign.queue(stream)?;
            foreign.seconds = timing::race(stream, &[&|stream, _| foreign.queue(stream)], 1, Effort::NORMAL)?[0];
        }
        Ok(foreign)
    }

    pub fn queue(&self, stream: &Stream) -> Result<()> {
        let outer = Gemm::new(self.vector.view([SIDE, 1])?, self.vector.view([1, SIDE])?).rung(Rung::Coalesced);
        Ok(outer.run(stream, self.out.borrow_mut().view_mut([SIDE, SIDE])?)?)
    }

    /// What a call adds to the foreign kernel before it, given the `seconds` of both.
    pub fn without(&self, seconds: f64) -> f64 {
        // Noise must not make the time of a tiny call vanish.
        (seconds - self.seconds).max(seconds / 10.0)
    }

    /// As [`timing::race`], with this kernel before each call.
    pub fn race(&self, stream: &Stream, contenders: &[Contender], cycle: usize, effort: Effort) -> Result<Vec<f64>> {
        let after = |index: usize| {
            move |stream: &Stream, call| self.queue(stream).and_then(|()| contenders[index](stream, call))
        };
        let runs: Vec<_> = (0..contenders.len()).map(after).collect();
        let seconds =
            timing::race(stream, &runs.iter().map(|run| run as Contender).collect::<Vec<_>>(), cycle, effort)?;
        Ok(seconds.into_iter().map(|seconds| self.without(seconds)).collect())
    }
}
