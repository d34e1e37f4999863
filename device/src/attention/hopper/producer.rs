//! The two warps that load: one the keys, and one the values. With small pages, one could not issue the boxes of both.

use super::pages::PageBox;
use super::work::Work;
use super::{Tile, coordinates, inbox, note, ring};
use crate::abi::attention::hopper::{Array, Params, SLAB_WIDTH};
use crate::abi::{Policy, SWIZZLE_BYTES};
use crate::ptx::{float, grid, tma, warp};

/// Loads the keys, or the `values`, of every tile that the dispatcher announces.
///
/// # Safety
/// As for the kernel. One whole warp calls it for each.
#[inline(always)]
pub unsafe fn run<T: Tile, const KEYS: usize, const WIDTH: usize>(p: &Params, values: bool) {
    // A producer that has seen its last stage released then knows that its next is not two laps behind.
    const { assert!(T::SHAPE.stages >= 4, "two producers need four stages") };
    let (shape, mut ring, mut inbox) = (T::SHAPE, ring::<T, KEYS, WIDTH>(), inbox::<T, WIDTH>(T::SHAPE.consumers));
    let (array, width) = if values { (Array::Values, shape.value_width) } else { (Array::Keys, shape.width) };
    let slabs = width.div_ceil(SLAB_WIDTH);
    ring.advance(values.into());
    grid::wait_for_previous();
    // SAFETY: the whole warp is here. The note is read while the inbox is full, and each step is one of its tile's. A
    // stage is filled once it is empty, with the bytes that are expected: the map has boxes of `KEYS` tokens unless there
    // are pages.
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
                if p.problem.pages.address != 0 {
                    let (own, stage) = (PageBox::find(p, &work, &step, shape.keys), ring.acquire_every(2));
                    own.load(p, array, work.batch[0], [stage.tiles().slab(0), slabs, shape.keys], stage.barrier());
                } else {
                    let stage = ring.acquire_every(2);
                    let [_, token, head, origin] = coordinates(p, array, step.first_key as u32, work.batch);
                    if warp::elect() {
                        stage.barrier().arrive_expecting(slabs * shape.keys * SWIZZLE_BYTES);
                        for slab in (0..shape.slabs()).filter(|&slab| slab < slabs) {
                            let (to, at) = (stage.tiles().slab(slab), [slab * SLAB_WIDTH, token, head, origin]);
                            tma::load(to, &p.maps[array as usize], at, stage.barrier(), Policy::Normal);
                        }
                    }
                }
                if step.is_last() {
                    break;
                }
                step.advance(shape);
            }
        }
    }
}
