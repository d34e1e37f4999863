//! Attention on Hopper, for f16 and bf16.
//!
//! The design is FlashAttention-3's. A CTA stays on its SM and works through the tiles of queries that its
//! [`dispatcher`] picks. Two [`producer`]s have the TMA fill a ring with keys and values, alternately. Each [`consumer`] is
//! a warpgroup with 64 of the tile's queries. They take turns on the tensor cores, so that while one multiplies, the
//! others turn their scores into [`weights`] or store their [`output`].

mod consumer;
mod dispatcher;
pub mod join;
mod mask;
mod output;
mod pages;
mod producer;
mod schedule;
mod weights;
mod work;

use crate::abi::attention::hopper::{Array, GROUP_ROWS, MOST_STAGES, Params, Shape};
use crate::number::Half;
use crate::ptx::{memory, tma};
use crate::tile::{self, MnMajor, NamedBarriers, RegisterShares, Ring, RingLayout, Role, SharedTile};
use core::marker::PhantomData;

/// The compile-time choices of one kernel.
pub trait Tile {
    type Element: Half;
    const SHAPE: Shape;
}

/// Where each consumer waits for its turn on the tensor cores.
const TURNS: NamedBarriers<256> = NamedBarriers::new(4);

/// `COUNT` tokens of one head, as columns. So seen, a head need not fill its last slab.
type Tokens<T, const COUNT: usize, const WIDTH: usize> = SharedTile<<T as Tile>::Element, WIDTH, COUNT, MnMajor>;
/// One consumer's queries.
type Queries<T, const WIDTH: usize> = Tokens<T, { GROUP_ROWS as usize }, WIDTH>;

/// The ring of keys and values. It starts shared memory.
#[inline(always)]
fn ring<T: Tile, const KEYS: usize, const WIDTH: usize>() -> Ring<Tokens<T, KEYS, WIDTH>> {
    let layout = RingLayout::of::<Tokens<T, KEYS, WIDTH>>(0, T::SHAPE.stages, T::SHAPE.barriers_offset());
    Ring::new(RingLayout { most_stages: MOST_STAGES, ..layout })
}

/// A ring of one stage, which brings one consumer its queries and a [`note`] of which they are. The
/// producers count as one more consumer, which gets only the note.
#[inline(always)]
fn inbox<T: Tile, const WIDTH: usize>(consumer: u32) -> Ring<Queries<T, WIDTH>> {
    let start = T::SHAPE.queries_offset() + consumer * T::SHAPE.bytes(GROUP_ROWS);
    Ring::new(RingLayout::of::<Queries<T, WIDTH>>(start, 1, T::SHAPE.inbox_offset(consumer)))
}

/// The address of a consumer's note, after its inbox's barriers.
#[inline(always)]
fn note<T: Tile>(consumer: u32) -> u32 {
    memory::dynamic_shared() + T::SHAPE.inbox_offset(consumer) + 16
}

/// The TMA's coordinates of one token of an array.
#[inline(always)]
fn coordinates(p: &Params, array: Array, token: u32, [head, sequence]: [u32; 2]) -> [u32; 4] {
    let masks = p.batch_masks[array as usize];
    [0, token, head & masks[0], sequence & masks[1]]
}

struct Shares<T>(PhantomData<T>);

impl<T: Tile> RegisterShares for Shares<T> {
    /// For two, three and four consumers. They add up to what the CTA starts with.
    const SHARES: Option<[u32; 2]> = Some([[40, 232], [32, 160], [32, 112]][T::SHAPE.consumers as usize - 2]);
}

/// The whole kernel. A step has `KEYS` keys, and heads have up to `WIDTH` elements, or `VALUES` in V.
///
/// # Safety
/// `p` describes live memory, and the launch has the threads and shared memory that `T` calls for.
#[inline(always)]
pub unsafe fn run<T: Tile, const KEYS: usize, const WIDTH: usize, const VALUES: usize>(p: &Params) {
    const { assert!(KEYS as u32 == T::SHAPE.keys && WIDTH as u32 == T::SHAPE.width, "the shape differs") };
    const { assert!(VALUES as u32 == T::SHAPE.value_width, "the shape differs") };
    let (consumers, consumer_warps) = (T::SHAPE.consumers, 4 * T::SHAPE.consumers);
    // SAFETY: every thread is here. The barriers are set up in the prologue, and used only after it.
    unsafe {
        let warp = tile::prologue(|warp| {
            if warp < consumer_warps {
                return ring::<T, KEYS, WIDTH>().init(warp, consumer_warps, consumer_warps);
            }
            let own = warp - consumer_warps;
            tma::prefetch_map(p.maps.get_unchecked(own as usize));
            if own < consumers {
                inbox::<T, WIDTH>(own).init(0, 1, 4);
            }
            if own == 3 {
                inbox::<T, WIDTH>(consumers).init(0, 1, 2);
            }
        });
        match Role::take::<Shares<T>>(warp, consumers) {
            Role::Producer(which @ 0..2) => producer::run::<T, KEYS, WIDTH>(p, which == 1),
            Role::Producer(2) => dispatcher::run::<T, WIDTH>(p),
            Role::Producer(3..) => {}
            Role::Consumer(warp) => consumer::run::<T, KEYS, WIDTH, VALUES>(p, warp),
        }
    }
}
