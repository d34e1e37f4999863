//! The warp that loads keys and values.

use super::pages::PageBox;
use super::work::{Step, Work};
use super::{Tile, Tokens, coordinates, inbox, note, ring};
use crate::abi::attention::hopper::{Array, Params, SLAB_WIDTH};
use crate::ptx::mbarrier::Mbarrier;
use crate::ptx::{float, grid, warp};
use crate::tile::{Ring, Stage};

/// Loads the steps of every tile that the dispatcher announces.
///
/// # Safety
/// As for the kernel. One whole warp calls it.
#[inline(always)]
pub unsafe fn run<T: Tile, const KEYS: usize, const WIDTH: usize, const VALUES: usize>(p: &Params) {
    let (shape, mut ring, mut inbox) = (T::SHAPE, ring::<T, KEYS, WIDTH>(), inbox::<T, WIDTH>(T::SHAPE.consumers));
    grid::wait_for_previous();
    // SAFETY: the whole warp is here. The note is read while the inbox is full, and each step is one of its tile's.
    unsafe {
        loop {
            let announced = inbox.wait();
            let work = Work::read(note::<T>(shape.consumers), shape);
            if !work.exists() {
                return;
            }
            // One lane releases the note that all have read.
            warp::sync();
            let mut step = work.step;
            loop {
                float::keep_rolled();
                announced.release_if(step.is_last(), warp::lane());
                if p.problem.pages.address == 0 {
                    load::<T, KEYS, WIDTH, WIDTH>(p, &mut ring, Array::Keys, &work, &step);
                    load::<T, KEYS, WIDTH, VALUES>(p, &mut ring, Array::Values, &work, &step);
                } else {
                    let own = PageBox::find(p, &work, &step, shape.keys);
                    load_pages::<T, KEYS, WIDTH, WIDTH>(p, &mut ring, Array::Keys, &work, &own);
                    load_pages::<T, KEYS, WIDTH, VALUES>(p, &mut ring, Array::Values, &work, &own);
                }
                if step.is_last() {
                    break;
                }
                step.advance(shape);
            }
        }
    }
}

/// Waits for the next stage, of which heads of `USED` elements fill only a part. Returns that, and its barrier.
///
/// # Safety
/// The whole warp calls it, and is the ring's only producer.
#[inline(always)]
unsafe fn acquire<T: Tile, const KEYS: usize, const WIDTH: usize, const USED: usize>(
    ring: &mut Ring<Tokens<T, KEYS, WIDTH>>,
) -> (Tokens<T, KEYS, USED>, Mbarrier) {
    // SAFETY: this warp is the only producer.
    let stage = unsafe { ring.acquire() };
    (stage.tiles().rows::<USED>(0), stage.barrier())
}

/// Loads one step's keys or values into the next stage.
///
/// # Safety
/// As for [`acquire`]. The array's map has boxes of `KEYS` tokens.
#[inline(always)]
unsafe fn load<T: Tile, const KEYS: usize, const WIDTH: usize, const USED: usize>(
    p: &Params,
    ring: &mut Ring<Tokens<T, KEYS, WIDTH>>,
    array: Array,
    work: &Work,
    step: &Step,
) {
    // SAFETY: the stage is empty, and the copies bring the bytes that are expected.
    unsafe {
        let (tile, full) = acquire::<T, KEYS, WIDTH, USED>(ring);
        if warp::elect() {
            full.arrive_expecting(Tokens::<T, KEYS, USED>::BYTES);
            tile.load(&p.maps[array as usize], coordinates(p, array, step.first_key as u32, work.batch), full);
        }
    }
}

/// The same from pages.
///
/// # Safety
/// As for [`acquire`]. Each lane has found its `own` box of the step.
#[inline(always)]
unsafe fn load_pages<T: Tile, const KEYS: usize, const WIDTH: usize, const USED: usize>(
    p: &Params,
    ring: &mut Ring<Tokens<T, KEYS, WIDTH>>,
    array: Array,
    work: &Work,
    own: &PageBox,
) {
    // SAFETY: the stage is empty, and the whole warp is here.
    unsafe {
        let (tile, full) = acquire::<T, KEYS, WIDTH, USED>(ring);
        own.load(p, array, work.batch[0], [tile.slab(0), (USED as u32).div_ceil(SLAB_WIDTH), KEYS as u32], full);
    }
}
