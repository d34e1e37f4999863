//! GEMM on `mma.sync`: the fast path of every GPU but Hopper, and Hopper's own for 16-bit problems that
//! are small, unaligned or many.
//!
//! All threads copy k-blocks into a ring of stages in shared memory, several ahead of the one being multiplied. Each
//! warp reads its share into registers, one step ahead of the tensor cores. In a small tile the warps share out k as
//! well, which keeps many loads in flight for few results. Up to there every format is only so many bytes an element:
//! the rest is its [`Arithmetic`].

pub mod arithmetic;
mod copier;
mod direct;
mod load;
mod mainloop;
mod plain;
mod scales;
mod steady;
mod turing;
mod work;
mod write;

use super::operand;
use crate::abi::gemm::Params;
use crate::abi::mma::Shape;
use crate::gemm::epilogue::Epilogue;
use crate::number::Summand;
use crate::ptx::memory::global;
use crate::ptx::warp;
use arithmetic::Arithmetic;
use cuda_std::thread;
use mainloop::Pipeline;
use work::Work;

/// Computes one item of work.
///
/// # Safety
/// The launch is as the variant's row says, with the shared memory that its tile asks for. `p` describes live memory,
/// and k is not 0 unless the operands have 8 bits or groups cut it.
#[inline(always)]
pub unsafe fn run<A: Arithmetic, S: Shape, const SUMS: usize>(p: &Params, function: &impl Epilogue<A::Real>) {
    // SAFETY: every thread of the CTA takes each step, and `p` is live. The main loop ends with a barrier, after which
    // shared memory is free.
    unsafe {
        let Some(work) = Work::find::<S>(p, thread::block_idx_x()) else { return };
        let pipeline = Pipeline::<A, S>::new(p, &work);
        let mut sums = [A::Sum::NOTHING; SUMS];
        operand::begin(p, pipeline.addresses());
        if const { S::TILE.format.is_split() } && p.fallback_flag != 0 && *global::<u32>(p.fallback_flag) != 0 {
            return;
        }
        pipeline.multiply(&mut sums);
        // The shuffle hides that this is the same again.
        let again = || Work::find::<S>(p, warp::from_lane(thread::block_idx_x(), 0));
        if let Some(work) = if is_crowded::<S>() && S::TILE.warps[2] == 1 { again() } else { Some(work) } {
            A::finish::<S, SUMS>(p, function, &work, &mut sums);
        }
    }
}

/// Whether the main loop needs every register, so that what the epilogue needs is better worked out afresh than kept.
#[inline(always)]
fn is_crowded<S: Shape>() -> bool {
    let (sums, k_bytes) = (S::TILE.sum_registers(), S::TILE.per_warp()[2] * S::TILE.element_bytes());
    sums >= 64 || k_bytes >= 256 || (S::TILE.element_bytes() == 2 && sums >= 32 && k_bytes >= 128)
}

/// This warp's number.
#[inline(always)]
fn warp_index<S: Shape>() -> u32 {
    let warp = if is_crowded::<S>() { warp::index() } else { thread::thread_idx_x() / 32 };
    warp % (S::TILE.threads() / 32)
}

/// Which share this warp has: down the tile, across it and along k.
#[inline(always)]
fn share<S: Shape>() -> [u32; 3] {
    let (warp, [down, across, _]) = (warp_index::<S>(), S::TILE.warps);
    [warp % down, warp / down % across, warp / (down * across)]
}
