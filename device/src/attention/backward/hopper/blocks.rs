//! Gradients that wait in scratch memory in f32, and the kernel that rounds them.
//!
//! A block is 64 tokens by 64 columns. It lies as a warpgroup holds it, four sums of every thread at a time, so writing
//! one takes no shuffle and meets no bank conflict.

use crate::abi::DType;
use crate::abi::attention::backward::hopper::{BLOCK_BYTES, BLOCK_WIDTH, Blocks, Finish, first_block};
use crate::abi::attention::backward::{Band, HALF_TILE, STRIP, Side};
use crate::attention::backward::output::Gradient;
use crate::attention::backward::work::Work;
use crate::number::{Bf16, F16, Number};
use crate::ptx::float::keep_rolled;
use crate::ptx::memory::{load_if, store_if};
use crate::ptx::{grid, warp};
use cuda_std::thread;

/// Where one `thread` of a warpgroup has its four sums from 4·`vector` on. They go on into the next block.
#[inline(always)]
pub(super) fn offset(vector: u32, thread: u32) -> u32 {
    16 * (128 * vector + thread)
}

/// The address of the first sums of this lane of a consumer `warp`, in the tile that starts at `strip`.
#[inline(always)]
fn place(blocks: &Blocks, gradient: Gradient, strip: u32, warp: u32) -> u64 {
    let before = u64::from(first_block(strip + warp, blocks.width)) * u64::from(BLOCK_BYTES);
    blocks.addresses[gradient as usize].wrapping_add(before + u64::from(offset(0, warp % 4 * 32 + warp::lane_here())))
}

/// Stores a consumer `warp`'s sums, of the tile that starts at `strip`.
///
/// # Safety
/// Scratch memory has that tile's blocks, and they are this CTA's.
#[inline(always)]
pub(super) unsafe fn store(blocks: &Blocks, gradient: Gradient, strip: u32, warp: u32, sums: &[f32]) {
    let start = place(blocks, gradient, strip, warp);
    for vector in 0..sums.len() / 4 {
        // SAFETY: these places are this thread's.
        unsafe { store_if(true, start + u64::from(offset(vector as u32, 0)), 16, f32::pack(&sums[4 * vector..][..4])) };
    }
}

/// Rounds a tile of dQ, or sums and rounds the parts of a tile of dK and dV. Each thread takes what the consumer of its
/// number wrote.
///
/// # Safety
/// `p` describes live memory, with aligned gradients. The kernel ahead writes the blocks.
#[inline(always)]
pub unsafe fn finish(p: &Finish) {
    grid::wait_for_previous();
    grid::release_next();
    let (common, cta) = (&p.common, thread::block_idx_x());
    let query_ctas = common.schedules[Side::Queries as usize].items;
    // SAFETY: each tile is in its schedule. A block of dQ was written if any of its queries reaches a key.
    unsafe {
        if cta < query_ctas {
            let work = Work::find(common, Side::Queries, cta);
            let first = work.first + (warp::index() / 4 * HALF_TILE) as i32;
            let reach = Band::new(&common.problem, Side::Queries, &work.sequence).reach(first, HALF_TILE);
            round(p, Gradient::Queries, &work, work.plane(common, Side::Queries), (reach.count() != 0).into());
        } else {
            let work = Work::find(common, Side::Keys, cta - query_ctas);
            for gradient in [Gradient::Keys, Gradient::Values] {
                round(p, gradient, &work, work.plane(common, Side::Keys) * p.parts, p.parts);
            }
        }
    }
}

/// Stores the sum of this warp's strip of the work in so many `planes` from the `first`.
///
/// # Safety
/// The whole warp calls it. Those blocks have been written if the strip has a token. The gradient is live and aligned.
#[inline(always)]
unsafe fn round(p: &Finish, gradient: Gradient, work: &Work, first: u32, planes: u32) {
    let (common, side, warp) = (&p.common, gradient.side(), warp::index());
    let (batch, token, mut column) = (work.batch(common, side), work.first + (warp * STRIP) as i32, 0);
    while column < gradient.array(common).columns && token > -(STRIP as i32) {
        keep_rolled();
        let mut sums = [0.0; BLOCK_WIDTH as usize / 2];
        for plane in first..first + planes {
            keep_rolled();
            let start = place(&p.blocks, gradient, common.strip(side, plane, &work.sequence, work.first), warp);
            for vector in 0..sums.len() / 4 {
                // SAFETY: the block has been written.
                let words = unsafe { load_if(true, start + u64::from(offset(column / 8 + vector as u32, 0)), 16) };
                for i in 0..4 {
                    sums[4 * vector + i] += f32::unpack(words, i);
                }
            }
        }
        // SAFETY: the rows are this warp's.
        unsafe {
            match common.problem.dtype == DType::F16 {
                true => gradient.store::<F16>(common, batch, (token, column), &sums),
                false => gradient.store::<Bf16>(common, batch, (token, column), &sums),
            }
        }
        column += BLOCK_WIDTH;
    }
}
