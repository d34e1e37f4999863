//! The kernel for aligned f64, whose operands the TMA brings.
//!
//! f64 needs twice the bytes of f32 for the same work, and copies that the warps issue themselves then hold up their
//! reads of shared memory. Here a producer warp fills the ring, and the others never wait for each other.
//!
//! A stage is made of blocks of 16×16, whose rows of 128 bytes are swizzled. Lanes may take the 16 k in any order that
//! A and B agree on, and one order is free of bank conflicts in both layouts: see [`Reader`].

use super::mainloop::{Factors, accumulate};
use super::{Element, share, write};
use crate::abi::dmma::{STEP, Shape, TmaParams};
use crate::abi::{Policy, SWIZZLE_BYTES};
use crate::gemm::groups::GroupTile;
use crate::ptx::float::{hidden, keep_rolled};
use crate::ptx::memory::{dynamic_shared, shared};
use crate::ptx::{grid, tma, warp};
use crate::tile::{self, Region, RegisterShares, Ring, RingLayout, Role, Stage};
use core::marker::PhantomData;
use cuda_std::thread;

/// The side of a block, and its size.
const SIDE: u32 = SWIZZLE_BYTES / 8;
const BLOCK_BYTES: u32 = SIDE * SWIZZLE_BYTES;

/// A stage, which is addressed by its index.
#[derive(Clone, Copy)]
struct Blocks;

impl Stage for Blocks {
    const BYTES: u32 = 0;

    #[inline(always)]
    fn at(_: Region) -> Self {
        Self
    }
}

struct Shares<S>(PhantomData<S>);

impl<S: Shape> RegisterShares for Shares<S> {
    const SHARES: Option<[u32; 2]> = S::TILE.registers();
}

/// Computes one item of work. A thread has `SUMS` sums, and finishes `PART` results at once.
///
/// # Safety
/// The launch is as the variant's row says. `p` describes live memory, with no groups, and k is not 0.
#[inline(always)]
pub unsafe fn run<T: Element, S: Shape, const SUMS: usize, const PART: usize>(p: &TmaParams) {
    const { assert!(T::BYTES == 8, "the order of the reads suits f64 alone") };
    const { assert!(S::TILE.depth == SIDE && S::TILE.warps[2] == 1, "a stage is one block deep, and every warp reads it") };
    let (tile, readers) = (S::TILE, S::TILE.threads() / 32);
    let layout = RingLayout::of::<Blocks>(0, tile.stages, tile.data_bytes(tile.stages));
    let ring = Ring::<Blocks>::new(RingLayout { stage_bytes: tile.stage_bytes(), ..layout });
    // Hidden, so that it is worked out again and not held throughout the main loop.
    let locate = || {
        let item = p.gemm.scheduler.item(hidden(thread::block_idx_x()));
        GroupTile { item, row: item.tile_row * tile.rows, end: p.gemm.m }
    };
    // SAFETY: every thread is here. The barriers are used only after the prologue, and global memory only after the wait
    // for the kernel ahead. Once every consumer has left its main loop, all copies have landed and been read.
    unsafe {
        let warp = tile::prologue(|warp| match warp.checked_sub(readers) {
            None => ring.init(warp, readers, readers),
            Some(_) => p.maps.iter().for_each(tma::prefetch_map),
        });
        match Role::take::<Shares<S>>(warp, readers / 4) {
            Role::Producer(0) if warp::elect() => produce::<S>(p, ring, &locate()),
            Role::Producer(_) => {}
            Role::Consumer(_) => {
                let (work, mut sums) = (locate(), [0.0; SUMS]);
                grid::wait_for_previous();
                write::prefetch_terms::<S>(&p.gemm, &work);
                multiply::<S, SUMS>(p, ring, work.item.k_blocks, &mut sums);
                super::sync::<S>();
                write::all::<T, S, SUMS, PART>(&p.gemm, &locate(), &sums);
            }
        }
    }
}

/// Whether A and B are K-major.
#[inline(always)]
fn k_major(p: &TmaParams) -> [bool; 2] {
    [p.gemm.a.col_stride == 8, p.gemm.b.row_stride == 8]
}

/// Fills a stage for each of the item's k-blocks. A K-major operand is one box, and any other a box for each block.
///
/// # Safety
/// One thread of the CTA calls it, after the prologue. The maps describe live memory.
#[inline(always)]
unsafe fn produce<S: Shape>(p: &TmaParams, mut ring: Ring<Blocks>, GroupTile { item, row, .. }: &GroupTile) {
    let (tile, k_major) = (S::TILE, k_major(p));
    let operands = [(*row, tile.rows, 0), (item.tile_col * tile.cols, tile.cols, tile.operand_bytes(tile.rows))];
    grid::wait_for_previous();
    for k_block in item.first_k_block..item.first_k_block + item.k_blocks {
        keep_rolled();
        // SAFETY: the stage is empty, and the boxes cover it, with zeros for what is outside a matrix.
        unsafe {
            let stage = ring.acquire();
            stage.barrier().arrive_expecting(tile.stage_bytes());
            for which in 0..2 {
                let ((first, width, start), k) = (operands[which], k_block * SIDE);
                let [inner, outer] = [0, 1].map(|axis| item.batch[axis] & p.batch_masks[which][axis]);
                let to = dynamic_shared() + stage.index() * tile.stage_bytes() + start;
                let load =
                    |to, x, y| tma::load(to, &p.maps[which], [x, y, inner, outer], stage.barrier(), Policy::Normal);
                match k_major[which] {
                    true => load(to, k, first),
                    false => (0..hidden(width / SIDE)).for_each(|block| {
                        keep_rolled();
                        load(to + block * BLOCK_BYTES, first + block * SIDE, k)
                    }),
                }
            }
        }
    }
}

/// Where in a stage one lane finds its elements of an operand.
///
/// Half a warp reads at once: four k of four rows of A. The four lanes of a row take k = 0, 3, 12 and 15, with the bits
/// of 0, 1, 4 or 5 flipped. Under the swizzle that touches every bank once, whether k runs along a block's rows or down.
/// It is all exclusive-or, so one loop serves every layout.
struct Reader {
    first: u32,
    /// What to flip for the next 8 rows, and for each bit that is flipped in k.
    lower: u32,
    along: u32,
}

impl Reader {
    /// For a warp whose first block is at `start`.
    #[inline(always)]
    fn new(start: u32, k_major: bool) -> Self {
        let (lane, swizzle) =
            (warp::lane_here(), |row: u32, element: u32| (row * SWIZZLE_BYTES) | ((element * 8) ^ (row % 8 * 16)));
        let place = |across: u32, k: u32| if k_major { swizzle(across, k) } else { swizzle(k, across) };
        Self {
            first: start + place(lane / 4, lane % 2 * 3 + lane / 2 % 2 * 12),
            lower: place(8, 0),
            along: place(0, 1),
        }
    }

    /// Of the lane's element in the warp's `eight`th 8 rows, and in the `four`th 4 k.
    #[inline(always)]
    fn offset(&self, eight: u32, four: u32) -> u32 {
        let (flipped, fours) = (self.first ^ (eight % 2 * self.lower), four / 2 * 4 * self.along);
        (flipped ^ (four % 2 * self.along) ^ fours) + eight / 2 * BLOCK_BYTES
    }
}

/// Adds the product of so many `k_blocks` to `sums`, one step behind its reads.
///
/// # Safety
/// Every consumer warp calls it, whole, for as many k-blocks as the producer loads, and at least one.
#[inline(always)]
unsafe fn multiply<S: Shape, const SUMS: usize>(
    p: &TmaParams,
    mut ring: Ring<Blocks>,
    mut k_blocks: u32,
    sums: &mut [f64; SUMS],
) {
    let (tile, [down, across, _], k_major) = (S::TILE, share::<S>(), k_major(p));
    let readers =
        [Reader::new(down * SWIZZLE_BYTES, k_major[0]), Reader::new((tile.rows + across) * SWIZZLE_BYTES, k_major[1])];
    // Through a shuffle, or ptxas would read it from a slow special register for each stage.
    let lane = warp::from_partner(warp::lane() ^ 1, 1);
    let read = |stage: u32, step: u32| {
        let (mut factors, stage) = ([Factors::default(); 2], dynamic_shared() + stage * tile.stage_bytes());
        for operand in 0..2 {
            for eight in 0..tile.per_warp()[operand] / 8 {
                for four in 0..2 {
                    let address = stage + readers[operand].offset(eight, 2 * step + four);
                    // SAFETY: the element is inside the stage, which is full.
                    factors[operand][eight as usize][four as usize] = unsafe { *shared::<f64>(address) };
                }
            }
        }
        factors
    };
    // SAFETY: the warp waits for each stage in turn, and releases it once all its lanes have read it.
    unsafe {
        let mut stage = ring.wait();
        let mut factors = read(stage.index(), 0);
        loop {
            keep_rolled();
            for step in 1..SIDE / STEP {
                let next = read(stage.index(), step);
                accumulate::<f64, S, SUMS>(&factors, sums);
                factors = next;
            }
            warp::sync();
            stage.release_if(true, lane);
            k_blocks -= 1;
            if k_blocks == 0 {
                break;
            }
            stage = ring.wait();
            let next = read(stage.index(), 0);
            accumulate::<f64, S, SUMS>(&factors, sums);
            factors = next;
        }
        accumulate::<f64, S, SUMS>(&factors, sums);
    }
}
