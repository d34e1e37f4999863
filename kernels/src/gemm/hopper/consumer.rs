//! The warpgroups that multiply.

use super::output::{self, Rows};
use super::staging::Staging;
use super::unrolled::Held;
use super::{Ring, Tile, corner, join, wait_for_cluster, walk};
use crate::abi::hopper::{BLOCK_K, Cluster, Params, SLAB_BYTES, Team};
use crate::gemm::split;
use crate::ptx::warpgroup::{self, Accumulators, Descriptor};
use crate::ptx::{float, grid, memory, warp};
use core::ops::Range;

/// Computes and stores this warp's rows of every item that falls to its warpgroup.
///
/// # Safety
/// As for the kernel. Every consumer thread calls it, with its warp's number.
#[inline(always)]
pub unsafe fn run<T: Tile, const BLOCKS: usize, const SUMS: usize>(p: &Params, mut ring: Ring, warp: u32)
where
    [f32; SUMS]: Accumulators,
{
    let schedule = &p.gemm.schedule;
    let (together, pingpong) = (matches!(T::SHAPE.team, Team::Together), matches!(T::SHAPE.team, Team::PingPong));
    let (group, tile_warp) = (warp / 4, warp % T::SHAPE.tile_warps());
    let first_block = tile_warp / 4 * BLOCKS as u32;
    let (first, step) = walk(p);
    let (mut staging, mut held, mut rows) = (Staging::new(p, warp, T::SHAPE.slots()), Held::default(), Rows::default());
    let mut sums = [[0.0; SUMS]; BLOCKS];

    // SAFETY: the caller's promise. Every branch goes the same way in a whole warpgroup, but for the one on `complete`,
    // after which only the warp acts together. Each wait for a turn meets one handing over.
    unsafe {
        wait_for_cluster(p);
        grid::wait_for_previous();
        let (mut next, mut theirs) = (first, pingpong && group == 1);
        while next < schedule.items {
            let (index, blocks) = (next, schedule.item(next).blocks);
            (next, theirs) = (next + step, pingpong && !theirs);
            if pingpong && !theirs {
                ring.skip(blocks, &p.shared.stages);
                continue;
            }

            // Whatever is not multiplying waits for a pause in the main loop. Two consumers that share a tile pause at
            // different k-blocks, so one always feeds the tensor cores. Others have time to spare before they start.
            let pause = if together && index != first { blocks.min(2 + 2 * group) } else { 0 };
            // Such two also end apart, the second waiting before its last k-blocks, so that each one's epilogue runs
            // beside the other's multiplying. With more k-blocks than stages, the first cannot get a whole item ahead.
            let staggers = together && p.stagger > 0 && blocks > p.shared.stages.get().max(4 + p.stagger);
            let (hands_over, last) = match group {
                _ if pingpong => ((next < schedule.items).then_some(2 - group), blocks),
                0 => (staggers.then_some(2), blocks),
                _ => (None, if staggers { blocks - p.stagger } else { blocks }),
            };
            let (mut stretch, mut paused) = (0..pause, false);
            loop {
                float::keep_rolled();
                if !stretch.is_empty() {
                    let hands_over = hands_over.filter(|_| paused);
                    multiply::<T, BLOCKS, SUMS>(p, &mut ring, &mut sums, first_block, stretch.clone(), hands_over);
                }
                if paused && (!together || stretch.end == blocks) {
                    break;
                }
                if !paused {
                    held.settle::<T>(&rows, &staging);
                    let item = schedule.item(float::hidden(index));
                    let (row, col) = corner::<T>(p, &item);
                    rows = Rows { batch: item.batch, row: row + first_block * 64 + warp % 4 * 16, col };
                    output::prefetch::<T>(p, &rows, &mut held);
                }
                if (together && paused) || (pingpong && index != first) {
                    warpgroup::wait_for_turn(1 + group);
                }
                // Hidden, or LLVM would copy the main loop for each stretch.
                (stretch, paused) =
                    (stretch.end..if paused { blocks } else { last }, !together || float::hidden(1) != 0);
            }

            let (item, own) = (schedule.item(float::hidden(index)), sums.as_flattened_mut());
            let complete = match T::SHAPE.can_join_in_cluster() && p.cluster == Cluster::Pieces {
                true => join::in_cluster::<T>(p, &item, tile_warp, own),
                false => pingpong || split::join(schedule, &item, tile_warp, T::SHAPE.tile_warps(), own),
            };
            if complete {
                output::store::<T, BLOCKS, SUMS>(p, &rows, &mut sums, &mut held, &mut staging);
            }
        }
        held.settle::<T>(&rows, &staging);
    }
    staging.finish();
}

/// Multiplies some of an item's k-blocks, at least one, for the rows from block `first_block` of the tile. When all are
/// queued it lets the other consumer go on at barrier `hands_over`.
#[inline(always)]
unsafe fn multiply<T: Tile, const BLOCKS: usize, const SUMS: usize>(
    p: &Params,
    ring: &mut Ring,
    sums: &mut [[f32; SUMS]; BLOCKS],
    first_block: u32,
    stretch: Range<u32>,
    hands_over: Option<u32>,
) where
    [f32; SUMS]: Accumulators,
{
    let work = Work { ring, sums, first_block, stretch, hands_over };
    // SAFETY: the caller's promise.
    unsafe {
        // Which operands are transposed is part of the instruction, so each case has its own loop.
        match (p.feeds[0].transposed != 0, p.feeds[1].transposed != 0) {
            (false, false) => work.run::<T, false, false>(),
            (false, true) => work.run::<T, false, true>(),
            (true, false) => work.run::<T, true, false>(),
            (true, true) => work.run::<T, true, true>(),
        }
    }
}

struct Work<'a, 'p, const BLOCKS: usize, const SUMS: usize> {
    ring: &'a mut Ring<'p>,
    sums: &'a mut [[f32; SUMS]; BLOCKS],
    first_block: u32,
    stretch: Range<u32>,
    hands_over: Option<u32>,
}

impl<const BLOCKS: usize, const SUMS: usize> Work<'_, '_, BLOCKS, SUMS>
where
    [f32; SUMS]: Accumulators,
{
    /// The main loop. It queues each stage behind the one before, and only then waits for that one and releases it, so
    /// that the tensor cores always have work.
    #[inline(always)]
    unsafe fn run<T: Tile, const TA: bool, const TB: bool>(self) {
        let Self { ring, sums, stretch, .. } = self;
        let start = Descriptor::new(memory::dynamic_shared());
        let (a, b) = (start.offset(self.first_block * SLAB_BYTES), start.offset(T::SHAPE.rows * BLOCK_K * 2));
        let (mut previous, mut k_block, lane) = (*ring, stretch.start, warp::lane_here());
        // SAFETY: the whole warpgroup is here. A stage is read only once full, and released only after the wait that
        // covers its group. The sums are not touched before the last wait.
        unsafe {
            loop {
                ring.wait_until_full();
                warpgroup::fence();
                for block in 0..BLOCKS {
                    let a = a.offset(ring.offset() + block as u32 * SLAB_BYTES);
                    sums[block].multiply::<T::Element, TA, TB>(a, b.offset(ring.offset()), k_block > 0);
                }
                warpgroup::commit();
                warpgroup::wait::<1>();
                previous.release_if(k_block != stretch.start, lane);
                previous = *ring;
                ring.advance(1);
                k_block += 1;
                if k_block == stretch.end {
                    break;
                }
            }
            if let Some(barrier) = self.hands_over {
                warpgroup::pass_turn(barrier);
            }
            warpgroup::wait_for_all(sums.as_flattened_mut());
            previous.release_if(true, lane);
        }
    }
}
