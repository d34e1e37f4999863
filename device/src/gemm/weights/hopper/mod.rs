//! Quantised weights times many tokens, on Hopper: persistent, warp-specialised, with the TMA and `wgmma`.
//!
//! The last warp has the TMA fill a ring of stages, each with 128 k of the activations and a record of every strip. A
//! consumer's warp decodes its two records in registers, which `wgmma` takes as its first operand. Here the sums are
//! many and the weights few, so it is the weights that are scaled, and thereby rounded to the activations' type.

mod mainloop;
mod split_k;

use super::{Config, by_format, output, work};
use crate::abi::weights::{BLOCK, HopperParams};
use crate::gemm::epilogue;
use crate::number::Half;
use crate::ptx::{float, grid, tma, warp};
use crate::tile::segments::Search;
use crate::tile::{self, Fragment, RegisterShares, Ring, Role, SharedTile};
use core::marker::PhantomData;
use cuda_std::thread;

/// The activations of a stage. Its records follow them.
type Activations<T, const TOKENS: usize> = SharedTile<T, TOKENS, { BLOCK as usize }>;

/// The sums of a warp's two strips.
type Sums<const TOKENS: usize> = [Fragment<64, TOKENS>; 2];

/// Where a stage's records start.
#[inline(always)]
fn records<T: Half, const TOKENS: usize>(activations: Activations<T, TOKENS>) -> u32 {
    activations.slab(2)
}

struct Shares<C>(PhantomData<C>);

impl<C: Config> RegisterShares for Shares<C> {
    const SHARES: Option<[u32; 2]> = if C::TILE.warps == 8 { Some([40, 232]) } else { None };
}

/// The whole kernel.
///
/// # Safety
/// `p` describes live memory, and the launch has the threads and shared memory that `C` and `p` call for. If k is
/// split, each CTA has one item, and a cluster has the slices of a tile.
#[inline(always)]
pub unsafe fn run<C: Config, const TOKENS: usize>(p: &HopperParams) {
    let (ring, warps) = (work::ring::<Activations<C::T, TOKENS>>(p), C::TILE.warps);
    // SAFETY: every thread is here. The barriers are set up in the prologue and used after it, and global memory is
    // touched only after the wait for the kernel ahead.
    unsafe {
        let warp = tile::prologue(|warp| {
            if warp < warps {
                ring.init(warp, warps, warps);
                split_k::init::<TOKENS>(p, warp);
            } else if warp == warps {
                p.maps.iter().for_each(tma::prefetch_map);
            }
        });
        match Role::take::<Shares<C>>(warp, warps / 4) {
            Role::Producer(0) => produce::<C, TOKENS>(p, ring),
            Role::Producer(_) => {}
            Role::Consumer(warp) => consume::<C, TOKENS>(p, ring, warp),
        }
    }
}

/// Keeps the ring full.
///
/// # Safety
/// As for [`run`]. One whole warp calls it.
#[inline(always)]
unsafe fn produce<C: Config, const TOKENS: usize>(p: &HopperParams, mut ring: Ring<Activations<C::T, TOKENS>>) {
    let (product, mut search, mut index) = (&p.product, Search::default(), thread::block_idx_x());
    let (bytes, is_chosen) =
        (2 * BLOCK * C::TILE.tokens + 2 * C::TILE.warps * product.packing.record_bytes, warp::elect());
    grid::wait_for_previous();
    // SAFETY: the kernel ahead has ended. One thread fills each stage once it is empty, with the bytes that it expects.
    unsafe {
        while let Some(tile) = work::find(product, &mut search, C::TILE.tokens, index) {
            if is_chosen {
                for block in tile.item.first_k_block..tile.item.first_k_block + tile.item.k_blocks {
                    float::keep_rolled();
                    let stage = ring.acquire();
                    let (activations, full) = (stage.tiles(), stage.barrier());
                    full.arrive_expecting(bytes);
                    work::load_records::<C>(p, &tile, block, records(activations), full);
                    activations.load(&p.maps[0], [block * BLOCK, tile.row, 0, 0], full);
                }
            }
            warp::sync();
            index += thread::grid_dim_x();
        }
    }
}

/// Multiplies the CTA's tiles, and stores their results 16 tokens at a time.
///
/// # Safety
/// As for [`run`]. Each of the consumers' warps calls it, whole.
#[inline(always)]
unsafe fn consume<C: Config, const TOKENS: usize>(
    p: &HopperParams,
    mut ring: Ring<Activations<C::T, TOKENS>>,
    warp: u32,
) {
    let (product, mut index) = (&p.product, thread::block_idx_x());
    let own = work::own_strips(product, warp).map(|strip| strip * product.packing.record_bytes);
    grid::wait_for_previous();
    // SAFETY: the kernel ahead has ended, and all warps find the same tiles as the producer. One warp stores each
    // result.
    unsafe {
        // A search starts afresh, as the main loop has no registers to hold one.
        while let Some(tile) = work::find(product, &mut Search::default(), C::TILE.tokens, index) {
            let mut sums: Sums<TOKENS> = [Fragment::default(); 2];
            let blocks = warp::from_lane(tile.item.k_blocks, 0);
            by_format!(C, product.packing.format, F =>
                mainloop::run::<C::T, F, TOKENS>(p, &mut ring, own, blocks, &mut sums));
            index += thread::grid_dim_x();
            if product.is_plain != 0 && tile.item.slices == 1 {
                let at = work::place(product, &tile, warp, 0);
                output::store_plain::<C::T>(product, &at, [&sums[0], &sums[1]]);
                continue;
            }
            if tile.item.slices > 1 {
                split_k::exchange(p, &tile.item, warp, &sums);
            }
            for part in 0..(tile.end - tile.row).min(C::TILE.tokens).div_ceil(16) {
                float::keep_rolled();
                let values = match tile.item.slices {
                    1 => Some(part_of(&sums, part)),
                    _ => split_k::total::<TOKENS>(p, &tile.item, warp, part),
                };
                if let Some(values) = values {
                    output::finish::<C::T, 8, 16>(product, &work::place(product, &tile, warp, 16 * part), &values);
                }
            }
        }
    }
}

/// Both strips' sums for the `index`th 16 tokens.
#[inline(always)]
fn part_of<const TOKENS: usize>(sums: &Sums<TOKENS>, index: u32) -> [f32; 16] {
    let sides: [[f32; 8]; 2] = [epilogue::part(&sums[0], index), epilogue::part(&sums[1], index)];
    let mut values = [0.0; 16];
    for i in 0..16 {
        values[i] = sides[i / 8][i % 8];
    }
    values
}
