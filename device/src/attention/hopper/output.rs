//! A warp's finished rows, on their way to global memory.

use super::work::Work;
use super::{Tile, Tokens};
use crate::abi::SWIZZLE_BYTES;
use crate::abi::attention::hopper::{Array, Params, SLAB_WIDTH, WARP_ROWS};
use crate::attention::fragments;
use crate::attention::softmax::Softmax;
use crate::attention::work::Query;
use crate::number::Number;
use crate::ptx::bits::select;
use crate::ptx::memory::{Words, load_shared, store_if};
use crate::ptx::{float, tma, warp};
use crate::tile::{Region, Stage, swizzled};

/// Normalises this warp's rows of a tile and stores them, with their log-sum-exp if that is wanted.
///
/// # Safety
/// As for the kernel. The whole warp calls it.
#[inline(always)]
pub unsafe fn store<T: Tile, const WIDTH: usize>(
    p: &Params,
    work: &Work,
    warp: u32,
    softmax: &mut [Softmax; 2],
    sums: &[f32],
) {
    // Hidden, or all that follows from it would wait in registers throughout the main loop.
    let warp = float::hidden(warp);
    if !work.has_rows(warp * WARP_ROWS, WARP_ROWS) {
        return;
    }
    let ([head, sequence], lane, mut factors) = (work.batch, warp::lane_here(), [0.0; 2]);
    fragments::total(softmax);
    if p.pieces.address != 0 {
        // SAFETY: there are pieces, and these rows of this one are the warp's.
        return unsafe { leave_piece(p, work, warp * WARP_ROWS + lane / 4, softmax, sums) };
    }
    for half in 0..2 {
        let token = work.token(warp * WARP_ROWS + lane / 4 + 8 * half as u32);
        let leads = (token < work.queries) & lane.is_multiple_of(4);
        // SAFETY: the head exists, and so does the query of a lane that leads.
        factors[half] = unsafe { Query { sequence, head, token }.conclude(&p.problem, &softmax[half], leads) };
    }
    let square = |index: u32| {
        let mut values = [0.0; 8];
        values.copy_from_slice(&sums[8 * index as usize..][..8]);
        fragments::shrink(&mut values, factors);
        fragments::operand::<T::Element>(&values, 0)
    };
    // SAFETY: the whole warp is here, and only rows that exist are written.
    unsafe {
        if T::SHAPE.stages_output {
            by_tma::<T, WIDTH>(p, work, warp, lane, square);
        } else {
            by_lanes::<T>(p, work, work.token(warp * WARP_ROWS), lane, square);
        }
    }
}

/// Stores this lane's part of two rows' partial results, as they are.
///
/// # Safety
/// There are pieces. `row` is the lane's upper one in the tile, and the sums of weights are whole.
#[inline(always)]
unsafe fn leave_piece(p: &Params, work: &Work, row: u32, softmax: &[Softmax; 2], sums: &[f32]) {
    let ([head, sequence], column) = (work.batch, fragments::first_column());
    for half in 0..2 {
        let token = work.token(row + 8 * half as u32);
        let columns = if token < work.queries { 4 * p.pieces.vectors.get() } else { 0 };
        let address =
            p.pieces.at(((sequence * p.schedule.heads.get() + head) * work.queries).wrapping_add(token), work.piece);
        let own = address + u64::from(16 + 4 * column);
        // SAFETY: a row that exists has room for these columns, and one of its lanes has column 0.
        unsafe {
            store_if((columns != 0) & (column == 0), address, 8, f32::pack(&[softmax[half].max, softmax[half].sum]));
            for j in 0..sums.len() / 4 {
                let pair = f32::pack(&sums[4 * j + 2 * half..][..2]);
                store_if(column + (8 * j as u32) < columns, own + 32 * j as u64, 8, pair);
            }
        }
    }
}

/// Stores each `square` of 16 columns by way of this warp's own place in shared memory.
///
/// # Safety
/// The whole warp calls it, with its own number and rows. The kernel has room to stage its output, which has a map.
#[inline(always)]
unsafe fn by_tma<T: Tile, const WIDTH: usize>(
    p: &Params,
    work: &Work,
    warp: u32,
    lane: u32,
    square: impl Fn(u32) -> Words,
) {
    let place = Region::at(T::SHAPE.output_offset() + warp * T::SHAPE.output_bytes(WARP_ROWS));
    let tile = Tokens::<T, { WARP_ROWS as usize }, WIDTH>::at(place).t();
    tma::wait_until_read::<0>();
    warp::sync();
    // SAFETY: the TMA is done with the tile before it is written, and every write is fenced before the barrier.
    unsafe {
        for step in 0..WIDTH as u32 / 16 {
            tile.write_square(0, step, lane, square(step));
        }
        tma::fence_writes();
        warp::sync();
        let first = work.token(warp * WARP_ROWS);
        if (first as i32) < 0 {
            copy_last_rows::<T>(p, work, first, lane, tile.slab(0));
        } else if warp::elect() {
            tile.store(&p.maps[Array::Out as usize], work.coordinates(p, Array::Out, warp * WARP_ROWS));
        }
    }
    tma::commit();
}

/// Copies the rows from token 0 on out of a warp's staged `tile`, whose `first` token is negative. The TMA does not store
/// a box that starts outside its map.
///
/// # Safety
/// The whole warp calls it, once the tile is written. The output is live, in rows of whole aligned runs of 16 bytes.
#[inline(always)]
unsafe fn copy_last_rows<T: Tile>(p: &Params, work: &Work, first: u32, lane: u32, tile: u32) {
    let (row, out) = (lane / 2, &p.problem.out);
    let token = first.wrapping_add(row);
    for turn in 0..float::hidden(T::SHAPE.value_width / 16) {
        float::keep_rolled();
        let column = 16 * turn + lane % 2 * 8;
        let from = tile + column / SLAB_WIDTH * WARP_ROWS * SWIZZLE_BYTES + swizzled(row, column % SLAB_WIDTH * 2);
        let inside = (token < work.queries) & (column < p.problem.value_size);
        // SAFETY: the run is in the tile, and it is stored only if it starts inside the output.
        unsafe { store_if(inside, out.at(work.batch, token, column), 16, load_shared(from)) };
    }
}

/// Stores each `square` of 16 columns from registers. Neighbours trade words first, so that the four lanes of a row
/// write a whole sector of 32 bytes at once.
///
/// # Safety
/// The whole warp calls it, with its own rows. The output is live, in rows of whole aligned runs of 16 bytes.
#[inline(always)]
unsafe fn by_lanes<T: Tile>(p: &Params, work: &Work, row: u32, lane: u32, square: impl Fn(u32) -> Words) {
    let (problem, odd) = (&p.problem, lane % 2 == 1);
    let (row, column) = (row.wrapping_add(lane / 4), lane % 2 * 8 + (lane & 2) * 2);
    let starts = [problem.out.at(work.batch, row, column), problem.out.at(work.batch, row.wrapping_add(8), column)];
    for index in 0..T::SHAPE.value_width / 16 {
        let words = square(index);
        for half in 0..2 {
            let (left, right) = (words[half], words[2 + half]);
            let theirs = warp::from_partner(select(odd, left, right), 1);
            let run = [select(odd, theirs, left), select(odd, right, theirs), 0, 0];
            let inside =
                (row.wrapping_add(8 * half as u32) < work.queries) & (column + 16 * index < problem.value_size);
            // SAFETY: rows have room for a multiple of 8, so a run that starts inside the output ends inside.
            unsafe { store_if(inside, starts[half].wrapping_add(u64::from(32 * index)), 8, run) };
        }
    }
}
