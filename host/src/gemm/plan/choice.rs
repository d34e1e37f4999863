//! One way for one kernel to do a problem.

use super::hopper::Setup;
use crate::costs::Machine;
use crate::gemm::problem::Problem;
use ferrogemm_kernels::abi::gemm::Scheduler;
use ferrogemm_kernels::abi::{Entry, Kernel, dmma, gemv, hopper, mma, simt, tiny, tree};
use std::fmt;

/// A kernel, how it is launched, and how long its family's model expects that to take.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Choice<E = Extra> {
    pub kernel: &'static Entry,
    /// The rows and columns of a tile of the schedule, and the k of a k-block.
    pub tile: [u32; 3],
    pub band_rows: u32,
    pub tiles: u32,
    /// How many tiles, the last, are cut along k, and into how many pieces each.
    pub cut: u32,
    pub pieces: u32,
    /// The scratch memory of one piece, and the counters of one cut tile: see `split::join`.
    pub piece_bytes: u32,
    pub tile_counters: u32,
    /// CTAs to launch.
    pub grid: u32,
    pub shared_bytes: u32,
    /// From the end of the kernel ahead to the end of this one.
    pub seconds: f64,
    pub extra: E,
}

/// The kernel's family and row, and what it needs besides `abi::gemm::Params`.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Extra {
    Hopper(&'static Kernel<hopper::Params>, Setup),
    Mma(&'static mma::Variant),
    Dmma(&'static dmma::Variant),
    DmmaWithTma(&'static dmma::Variant<dmma::TmaParams>),
    /// With how its threads are spread over rows and k.
    Gemv(&'static gemv::Variant, u32),
    /// With how many lanes share k, as a power of two.
    Tiny(&'static tiny::Variant, u32),
    Simt(&'static simt::Variant),
}

/// The rows and columns of tiles in one matrix. With groups it is the most that there can be: each may end in a
/// tile of one row.
fn tiles_across(problem: &Problem, tile: [u32; 3]) -> [u32; 2] {
    let groups = problem.groups.map_or(1, |_| problem.batches[0].min(problem.m));
    [groups + (problem.m - groups) / tile[0], problem.n.div_ceil(tile[1])]
}

/// The tiles of the whole problem.
pub(crate) fn tiles(problem: &Problem, tile: [u32; 3]) -> u64 {
    tiles_across(problem, tile).into_iter().map(u64::from).product::<u64>() * problem.outputs()
}

impl Choice<()> {
    /// A CTA for each tile, and no time yet. There is none if the tiles are too many to number.
    pub fn new(kernel: &'static Entry, problem: &Problem, tile: [u32; 3]) -> Option<Self> {
        let grid = u32::try_from(tiles(problem, tile)).ok().filter(|&tiles| tiles < 1 << 30)?;
        Some(Self {
            kernel,
            tile,
            tiles: grid,
            // CTAs that run together then cover about a square, which reads the least.
            band_rows: (2048 / tile[0]).max(1),
            cut: 0,
            pieces: 1,
            piece_bytes: 0,
            tile_counters: 0,
            grid,
            shared_bytes: kernel.shared_bytes,
            seconds: f64::INFINITY,
            extra: (),
        })
    }

    /// The choice, complete.
    pub fn with(self, extra: Extra) -> Choice {
        let Self {
            kernel,
            tile,
            tiles,
            band_rows,
            cut,
            pieces,
            piece_bytes,
            tile_counters,
            grid,
            shared_bytes,
            seconds,
            ..
        } = self;
        Choice {
            kernel,
            tile,
            tiles,
            band_rows,
            cut,
            pieces,
            piece_bytes,
            tile_counters,
            grid,
            shared_bytes,
            seconds,
            extra,
        }
    }
}

impl<E> Choice<E> {
    /// Cuts the last `cut` tiles into `pieces` each, with a CTA for each item. In a CTA, `warps` warps hold
    /// `thread_bytes` of sums in each thread.
    pub fn split(self, cut: u32, pieces: u32, warps: u32, thread_bytes: u32) -> Self {
        let (piece_bytes, grid) = (warps * 32 * thread_bytes, self.grid + cut * (pieces - 1));
        Self { cut, pieces, piece_bytes, tile_counters: warps * tree::counters(pieces), grid, ..self }
    }

    /// On the way from a piece to its tile's totals, in a tree with this `fan_in` or else in one go: the levels, and how
    /// many pieces are read.
    pub fn reduction(&self, fan_in: Option<u32>) -> (u32, u32) {
        let (fan_in, mut left, mut path) = (fan_in.unwrap_or(u32::MAX), self.pieces, (0, 0));
        while left > 1 {
            (path, left) = ((path.0 + 1, path.1 + left.min(fan_in)), left.div_ceil(fan_in));
        }
        path
    }

    pub fn scratch_bytes(&self) -> usize {
        self.cut as usize * self.pieces as usize * self.piece_bytes as usize
    }

    /// The schedule, without its scratch memory.
    pub fn schedule(&self, problem: &Problem) -> Scheduler {
        let (tiles, k_blocks) = (tiles_across(problem, self.tile), problem.k.div_ceil(self.tile[2]));
        let batches = if problem.groups.is_some() { [1, 1] } else { problem.batches };
        Scheduler::new(batches, tiles, k_blocks, self.band_rows, self.cut, self.pieces)
    }
}

impl Choice {
    /// Its time on another machine, or by other costs.
    pub fn seconds_on(&self, problem: &Problem, machine: Machine) -> f64 {
        let with_dmma = |tile, resident| super::dmma::Model::new(problem, machine, tile, resident).seconds(self);
        let ctas = match self.extra {
            Extra::Hopper(_, setup) => return super::hopper::seconds(problem, machine, self, &setup),
            Extra::Mma(variant) => super::mma::ctas(problem, machine, variant),
            Extra::Tiny(variant, spread) => return super::tiny::seconds(problem, machine, self, variant, spread),
            Extra::Dmma(variant) => return with_dmma(variant.tile, variant.resident),
            Extra::DmmaWithTma(variant) => return with_dmma(variant.tile, variant.resident),
            Extra::Gemv(variant, spread) => super::gemv::ctas(problem, machine, variant, spread),
            Extra::Simt(variant) => super::simt::ctas(problem, machine, variant),
        };
        ctas.seconds(problem, machine, self)
    }

    /// As [`Plan::key`](super::Plan::key).
    pub fn key(&self) -> String {
        let cluster =
            if let Extra::Hopper(_, setup) = self.extra { [setup.cluster, setup.blocks_per_sm] } else { [1; 2] };
        format!("{} {:?} {:?} {cluster:?}", self.kernel.name, self.tile, [self.grid, self.cut, self.pieces])
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {} CTAs", self.kernel.name, self.grid)?;
        if let Extra::Gemv(..) = self.extra {
            write!(f, " of {} rows", self.tile[0])?;
        }
        if let Extra::Tiny(_, spread @ 1..) = self.extra {
            write!(f, ", {} lanes along k", 1 << spread)?;
        }
        if self.cut > 0 {
            let kind = if self.cut == self.tiles { "split-K of" } else { "stream-K of the last" };
            write!(f, ", {kind} {} tiles in {} pieces", self.cut, self.pieces)?;
        }
        if let Extra::Hopper(_, setup) = self.extra { write!(f, ", {setup}") } else { Ok(()) }
    }
}
