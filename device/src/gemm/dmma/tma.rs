//! The kernel for aligned f64, whose operands the TMA brings.
//!
//! f64 needs twice the bytes of f32 for the same work, and copies that the warps issue themselves then hold up their
//! reads of shared memory. Here producer warps fill the ring, and the others never wait for each other.
//!
//! A stage is made of blocks of 16×16, whose rows of 128 bytes are swizzled. Lanes may take the 16 k in any order that
//! A and B agree on, and one order is free of bank conflicts in both layouts: see [`Reader`].
//!
//! Since lanes pick their own elements, complex operands need no repack. A lane reads the part of B that its place in
//! the 2×2 matrix calls for, and flips its sign.

use super::{Element, share, write};
use crate::abi::dmma::{Shape, TmaParams};
use crate::abi::{Policy, SWIZZLE_BYTES};
use crate::gemm::groups::GroupTile;
use crate::ptx::float::{hidden, keep_rolled};
use crate::ptx::memory::{dynamic_shared, load_shared_f64};
use crate::ptx::{grid, mma, tma, warp};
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
            Role::Producer(own) if own < p.producers && warp::elect() => produce::<S>(p, ring, own, &locate()),
            Role::Producer(_) => {}
            Role::Consumer(_) => {
                let (work, mut sums) = (locate(), [0.0; SUMS]);
                grid::wait_for_previous();
                write::prefetch_terms::<S>(&p.gemm, &work);
                match const { S::TILE.takes_complex() } && p.is_complex {
                    true => multiply::<S, SUMS, true>(p, ring, work.item.k_blocks, &mut sums),
                    false => multiply::<S, SUMS, false>(p, ring, work.item.k_blocks, &mut sums),
                }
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

/// Fills a stage for each k-block that falls to this producer, from the one numbered `own`. A K-major operand is one
/// box, and any other a box for each block.
///
/// # Safety
/// One thread of each producer warp calls it, after the prologue. The maps describe live memory.
#[inline(always)]
unsafe fn produce<S: Shape>(p: &TmaParams, mut ring: Ring<Blocks>, own: u32, GroupTile { item, row, .. }: &GroupTile) {
    let (tile, k_major, halving) = (S::TILE, k_major(p), u32::from(p.is_complex));
    let (cols, side) = (tile.cols >> halving, SIDE >> halving);
    let operands = [(*row, tile.rows, 0), (item.tile_col * cols, cols, tile.operand_bytes(tile.rows))];
    let mut k_block = item.first_k_block + own;
    ring.advance(own);
    grid::wait_for_previous();
    while k_block < item.first_k_block + item.k_blocks {
        keep_rolled();
        // SAFETY: stages are released in order. This one is empty, and the boxes cover it, with zeros for what is
        // outside a matrix.
        unsafe {
            let stage = ring.acquire_every(p.producers);
            stage.barrier().arrive_expecting((tile.rows + cols) * SWIZZLE_BYTES);
            for which in 0..2 {
                let (first, width, start) = operands[which];
                let [inner, outer] = [0, 1].map(|axis| item.batch[axis] & p.batch_masks[which][axis]);
                let to = dynamic_shared() + stage.index() * tile.stage_bytes() + start;
                let load =
                    |to, x, y| tma::load(to, &p.maps[which], [x, y, inner, outer], stage.barrier(), Policy::Normal);
                match k_major[which] {
                    true => load(to, k_block * SIDE, first),
                    false => (0..hidden((width << halving) / SIDE)).for_each(|block| {
                        keep_rolled();
                        load(to + block * side * SWIZZLE_BYTES, (first << halving) + block * SIDE, k_block * side)
                    }),
                }
            }
        }
        k_block += p.producers;
    }
}

/// Where in a stage one lane finds its elements of an operand.
///
/// Half a warp reads at once: four k of four rows of A. The four lanes of a row take k = 0, 3, 12 and 15, with the bits
/// of 0, 1, 4 or 5 flipped. Under the swizzle that touches every bank once, whether k runs along a block's rows or down.
/// It is all exclusive-or, so one loop serves every layout. For complex numbers they take 0, 1, 8 and 9, and flip 0, 2,
/// 4 or 6.
struct Reader {
    first: u32,
    /// What to flip for the next 8 rows, and for each of the two bits that are flipped in k.
    lower: u32,
    along: [u32; 2],
    /// To the next 16 rows.
    pitch: u32,
}

impl Reader {
    /// For a warp whose first block is at `start`.
    #[inline(always)]
    fn real(start: u32, k_major: bool) -> Self {
        let lane = warp::lane_here();
        let place = |across: u32, k: u32| if k_major { swizzle(across, k) } else { swizzle(k, across) };
        Self {
            first: start + place(lane / 4, lane % 2 * 3 + lane / 2 % 2 * 12),
            lower: place(8, 0),
            along: [place(0, 1), 4 * place(0, 1)],
            pitch: BLOCK_BYTES,
        }
    }

    /// The same for complex numbers, each of which serves two columns if they are B's.
    #[inline(always)]
    fn complex(start: u32, k_major: bool, is_b: bool) -> Self {
        let lane = warp::lane_here();
        let place = |across: u32, k: u32, part: u32| match k_major {
            true => swizzle(across, 2 * k + part),
            false => swizzle(k, 2 * across + part),
        };
        let (across, part) = if is_b { (lane / 8, (lane ^ (lane / 4)) % 2) } else { (lane / 4, lane % 2) };
        Self {
            first: start + place(across, lane / 2 % 2 * 4, part),
            lower: if is_b { place(4, 0, 0) } else { BLOCK_BYTES / 2 },
            along: [place(0, 1, 0), 2 * place(0, 1, 0)],
            pitch: if is_b { BLOCK_BYTES / 2 } else { BLOCK_BYTES },
        }
    }

    /// Of the lane's element in the warp's `eight`th 8 rows, and in the `four`th 4 k.
    #[inline(always)]
    fn offset(&self, eight: u32, four: u32) -> u32 {
        let flipped = self.first ^ (eight % 2 * self.lower);
        (flipped ^ (four % 2 * self.along[0]) ^ (four / 2 * self.along[1])) + eight / 2 * self.pitch
    }
}

/// Of an element within a block.
#[inline(always)]
fn swizzle(row: u32, element: u32) -> u32 {
    (row * SWIZZLE_BYTES) | ((element * 8) ^ (row % 8 * 16))
}

/// Adds the product of so many `k_blocks` to `sums`.
///
/// A warp holds its part of B for one step along k, and goes down A in strips of 16 rows. At the last strip, each 8
/// columns of B make way for those of the next step as soon as they have been used.
///
/// # Safety
/// Every consumer warp calls it, whole, for as many k-blocks as the producers load, and at least one.
#[inline(always)]
unsafe fn multiply<S: Shape, const SUMS: usize, const COMPLEX: bool>(
    p: &TmaParams,
    mut ring: Ring<Blocks>,
    mut k_blocks: u32,
    sums: &mut [f64; SUMS],
) {
    let (tile, [down, across, _], k_major) = (S::TILE, share::<S>(), k_major(p));
    let starts = [down, tile.rows + (across >> u32::from(COMPLEX))].map(|row| row * SWIZZLE_BYTES);
    let readers = [0, 1].map(|which| match COMPLEX {
        true => Reader::complex(starts[which], k_major[which], which == 1),
        false => Reader::real(starts[which], k_major[which]),
    });
    // Through a shuffle, or ptxas would read it from a slow special register for each stage.
    let lane = warp::from_partner(warp::lane() ^ 1, 1);
    let signs = [0, if COMPLEX { u64::from(p.signs.mask(lane % 2, lane / 4 % 2)) << 32 } else { 0 }];
    let (strips, cols, fours) = (tile.per_warp()[0] / 16, tile.per_warp()[1] / 8, tile.step() / 4);
    let read = |stage: u32, operand: usize, eight: u32, step: u32| {
        let mut elements = [0.0; 4];
        for four in 0..fours {
            let offset = stage * tile.stage_bytes() + readers[operand].offset(eight, step * fours + four);
            // SAFETY: the element is inside the stage, which is full.
            let element = unsafe { load_shared_f64(dynamic_shared() + offset) };
            elements[four as usize] = f64::from_bits(element.to_bits() ^ signs[operand]);
        }
        elements
    };
    let read_strip = |stage: u32, strip: u32, step: u32| [0, 1].map(|half| read(stage, 0, 2 * strip + half, step));
    let mut add = |a: [[f64; 4]; 2], b: [f64; 4], strip: u32, col: u32| {
        let at = 4 * (strip * cols + col) as usize;
        let fragment = [sums[at], sums[at + 1], sums[at + 2], sums[at + 3]];
        [sums[at], sums[at + 1], sums[at + 2], sums[at + 3]] = match tile.step() {
            16 => mma::multiply_f64_16x16(a, b, fragment),
            _ => mma::multiply_f64_16x8(a.map(|row| [row[0], row[1]]), [b[0], b[1]], fragment),
        };
    };
    // SAFETY: the warp waits for each stage in turn, and releases it once all its lanes have read it.
    unsafe {
        let (mut stage, steps) = (ring.wait(), SIDE / tile.step());
        let (mut a, mut b) = (read_strip(stage.index(), 0, 0), [[0.0; 4]; 4]);
        (0..cols).for_each(|col| b[col as usize] = read(stage.index(), 1, col, 0));
        let mut step = 0;
        loop {
            keep_rolled();
            for strip in 1..strips {
                (0..cols).for_each(|col| add(a, b[col as usize], strip - 1, col));
                a = read_strip(stage.index(), strip, step);
            }
            step = (step + 1) % steps;
            if step == 0 {
                warp::sync();
                stage.release_if(true, lane);
                k_blocks -= 1;
                if k_blocks == 0 {
                    break;
                }
                stage = ring.wait();
            }
            for col in 0..cols {
                add(a, b[col as usize], strips - 1, col);
                b[col as usize] = read(stage.index(), 1, col, step);
            }
            a = read_strip(stage.index(), 0, step);
        }
        (0..cols).for_each(|col| add(a, b[col as usize], strips - 1, col));
    }
}
