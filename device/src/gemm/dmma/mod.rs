//! GEMM in f32 and f64 on Hopper's f64 tensor cores, whose instruction is `DMMA`.
//!
//! They have the peak rate of the CUDA cores for f32, and come much nearer to it: one instruction does the work of 32,
//! and small tiles do not wait for shared memory. So f32 is widened in registers, which makes its products exact.
//!
//! All threads copy k-blocks into a ring of stages with `cp.async`, at any alignment and strides. An instruction keeps
//! a tensor core busy for so long that there is time to work out every address, so one loop serves all layouts. In a
//! small tile the warps share out k as well. Sums leave through shared memory, laid out as the output is.
//! Aligned f64, real or complex, has a [kernel of its own](tma).

mod load;
mod mainloop;
mod slices;
pub mod tma;
mod write;

use super::groups::{self, GroupTile};
use super::operand;
use crate::abi::dmma::Shape;
use crate::abi::gemm::Params;
use crate::number::Real;
use crate::ptx::{barrier, grid};
use cuda_std::thread;
use mainloop::Pipeline;

/// An element, which the tensor cores take as an f64.
pub trait Element: Real {
    fn to_f64(self) -> f64;
}

impl Element for f32 {
    #[inline(always)]
    fn to_f64(self) -> f64 {
        self.into()
    }
}

impl Element for f64 {
    #[inline(always)]
    fn to_f64(self) -> f64 {
        self
    }
}

/// Computes one item of work. A thread has `SUMS` sums, and finishes `PART` results at once.
///
/// # Safety
/// The launch is as the variant's row says, with the shared memory that its tile asks for. `p` describes live memory,
/// and k is not 0.
#[inline(always)]
pub unsafe fn run<T: Element, S: Shape, const SUMS: usize, const PART: usize>(p: &Params) {
    // SAFETY: every thread of the CTA takes each step, and `p` is live. The main loop ends with a barrier, after which
    // shared memory is free.
    unsafe {
        let Some(work) = locate::<S>(p, thread::block_idx_x()) else { return };
        let mut pipeline = Pipeline::<T, S>::new(p, &work);
        operand::begin(p, pipeline.addresses());
        pipeline.fill();
        write::prefetch_terms::<S>(p, &work);
        let mut sums = [0.0; SUMS];
        pipeline.multiply(&mut sums);
        write::all::<T, S, SUMS, PART>(p, &work, &sums);
    }
}

/// The item numbered `index`. Groups may have fewer than there are CTAs.
///
/// # Safety
/// The whole warp calls it. `p` describes live memory.
#[inline(always)]
unsafe fn locate<S: Shape>(p: &Params, index: u32) -> Option<GroupTile> {
    if p.groups.count == 0 {
        let item = p.scheduler.item(index);
        return Some(GroupTile { item, row: item.tile_row * S::TILE.rows, end: p.m });
    }
    grid::wait_for_previous();
    // SAFETY: the whole warp is here, and the groups' sizes are live and, after that wait, ready.
    unsafe { groups::find(p, &mut Default::default(), S::TILE.rows, index) }
}

/// This warp's first row and first column within the tile, and which of the warps along k it is.
#[inline(always)]
fn share<S: Shape>() -> [u32; 3] {
    let (warp, [down, across, along], [rows, cols]) = (thread::thread_idx_x() / 32, S::TILE.warps, S::TILE.per_warp());
    [warp % down * rows, warp / down % across * cols, warp / (down * across) % along]
}

/// A barrier for the threads that multiply.
///
/// # Safety
/// They all call it.
#[inline(always)]
unsafe fn sync<S: Shape>() {
    const { assert!(matches!(S::TILE.threads(), 128 | 256), "one or two warpgroups multiply") };
    // SAFETY: so many threads come.
    unsafe { if S::TILE.threads() == 128 { barrier::sync::<128>(1) } else { barrier::sync::<256>(1) } }
}
