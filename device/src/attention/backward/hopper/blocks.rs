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

/// The address of the first block of the half tile that starts at `strip`.
#[inline(always)]
fn address(blocks: &Blocks, gradient: Gradient, strip: u32) -> u64 {
    blocks.addresses[gradient as usize]
        .wrapping_add(u64::from(first_block(strip, blocks.width)) * u64::from(BLOCK_BYTES))
}

/// Stores a consumer `warp`'s sums, of the tile that starts at `strip`.
///
/// # Safety
/// Scratch memory has that tile's blocks, and they are this CTA's.
#[inline(always)]
pub(super) unsafe fn store(blocks: &Blocks, gradient: Gradient, strip: u32, warp: u32, sums: &[f32]) {
    let start = address(blocks, gradient, strip + warp) + u64::from(offset(0, warp % 4 * 32 + warp::lane_here()));
    for vector in 0..sums.len() / 4 {
        // SAFETY: these places are this thread's.
        unsafe { store_if(true, start + u64::from(offset(vector as u32, 0)), 16, f32::pack(&sums[4 * vector..][..4])) };
    }
}

/// Rounds half a tile of dQ, or sums and rounds the parts of half a tile of dK and dV.
///
/// # Safety
/// `p` describes live memory, with aligned gradients. The kernel ahead writes the blocks.
#[inline(always)]
pub unsafe fn finish(p: &Finish) {
    grid::wait_for_previous();
    grid::release_next();
    let (common, cta) = (&p.common, thread::block_idx_x());
    let query_ctas = 2 * common.schedules[Side::Queries as usize].items;
    // SAFETY: each half tile is in its schedule. A block of dQ was written if any of its queries reaches a key.
    unsafe {
        if cta < query_ctas {
            let work = Work::find_half(common, Side::Queries, cta);
            let reach = Band::new(&common.problem, Side::Queries, &work.sequence).reach(work.first, HALF_TILE);
            let plane = work.plane(common, Side::Queries);
            round(p, Gradient::Queries, Side::Queries, &work, plane, (reach.count() != 0).into());
        } else {
            let work = Work::find_half(common, Side::Keys, cta - query_ctas);
            for gradient in [Gradient::Keys, Gradient::Values] {
                round(p, gradient, Side::Keys, &work, work.plane(common, Side::Keys) * p.parts, p.parts);
            }
        }
    }
}

/// Stores the sum of the work's blocks in so many `planes` from the `first`. A thread takes what four threads wrote: 8
/// columns of two rows.
///
/// # Safety
/// Those blocks have been written if the work has a token. The gradient is live and aligned.
#[inline(always)]
unsafe fn round(p: &Finish, gradient: Gradient, side: Side, work: &Work, first: u32, planes: u32) {
    let (common, thread) = (&p.common, thread::thread_idx_x());
    let (array, factor, quad) = (gradient.array(common), gradient.factor(common), thread / 8);
    let (token, mut vector) = (work.first + (quad / 8 * STRIP + quad % 8) as i32, thread % 8);
    while 8 * vector < array.columns && token + 8 >= 0 {
        keep_rolled();
        let mut sums = [[0.0; 8]; 2];
        for plane in first..first + planes {
            keep_rolled();
            let start = address(&p.blocks, gradient, common.strip(side, plane, &work.sequence, work.first));
            for lane in 0..4 {
                // SAFETY: the block has been written.
                let words = unsafe { load_if(true, start + u64::from(offset(vector, 4 * quad + lane as u32)), 16) };
                for i in 0..4 {
                    sums[i / 2][2 * lane + i % 2] += f32::unpack(words, i);
                }
            }
        }
        for half in 0..2 {
            let (token, values) = (token + 8 * half as i32, sums[half].map(|sum| sum * factor));
            let words = if common.problem.dtype == DType::F16 { <F16>::pack(&values) } else { <Bf16>::pack(&values) };
            // SAFETY: an aligned row has whole runs of 16 bytes, and this one is this thread's.
            unsafe {
                store_if(token >= 0, array.matrix.at(work.batch(common, side), token as u32, 8 * vector), 16, words)
            };
        }
        vector += BLOCK_WIDTH / 8;
    }
}
