//! Rotary embedding: each element of a head's first half, with its partner in the second, is a point that is turned.
//!
//! A thread takes one access of each half, in a few heads of one token, which share their cosines and sines.

use super::{Access, Single, Stored, Vector};
use crate::abi::ops::{ROTARY_HEADS, ROTARY_THREADS, Rotary};
use crate::abi::{DType, Fault};
use crate::fault;
use crate::number::Real;
use crate::ops::indexed::load_integer;
use crate::ptx::memory::{load_if, prefetch_l2_if, store_if};
use crate::ptx::{float, grid};
use cuda_std::thread;

/// It waits for the kernel ahead by itself, once it has worked out its addresses.
#[inline(always)]
pub unsafe fn rotate<T: Stored>(params: &Rotary) {
    // SAFETY: the host sets `vector` only if each half of every head and table row is whole aligned vectors.
    unsafe { if params.vector { rotate_by::<Vector<T>>(params) } else { rotate_by::<Single<T>>(params) } }
}

#[inline(always)]
fn offset<const N: usize>(start: u64, indices: [u64; N], stride_bytes: &[i64]) -> u64 {
    let mut address = start;
    for axis in 0..N {
        address = address.wrapping_add(indices[axis].wrapping_mul(stride_bytes[axis] as u64));
    }
    address
}

/// # Safety
/// As for the kernel, and halves are whole `A`s.
#[inline(always)]
unsafe fn rotate_by<A: Access>(params: &Rotary) {
    let (cta, [second, third]) = (thread::block_idx_x(), params.first_ctas);
    let (part, first_cta) = if cta < second {
        (0, 0)
    } else if cta < third {
        (1, second)
    } else {
        (2, third)
    };
    let (part, step) = (&params.parts[part], (cta - first_cta) * ROTARY_THREADS + thread::thread_idx_x());
    let (rest, chunk) = params.chunks.divide(step);
    let (rest, run) = part.runs.divide(rest);
    let (batch, token) = params.tokens.divide(rest);
    let (exists, column, head) = (step < part.steps, chunk * A::WIDTH as u32, run * ROTARY_HEADS as u32);
    let [batch, token] = [u64::from(batch), u64::from(token)];
    // The address of an access in the source or the target.
    let place = |side: usize, token: u64, i: usize, half: usize| {
        let strides = &part.stride_bytes[side];
        let start = offset(part.starts[side], [batch, token, u64::from(head + i as u32)], strides);
        A::address(start, column + half as u32 * params.half, strides[3])
    };
    let position = offset(params.positions, [batch, token], &params.position_stride_bytes);
    let length = offset(params.lengths, [batch], &[params.length_stride_bytes]);
    // This keeps memory busy while the kernel ahead ends.
    if cta < params.early_ctas {
        for i in 0..float::hidden(ROTARY_HEADS as u32) {
            float::keep_rolled();
            for half in 0..2 {
                // SAFETY: the access lies in the source.
                unsafe { prefetch_l2_if(exists & (head + i < part.heads), place(0, token, i as usize, half)) };
            }
        }
    }
    grid::wait_for_previous_after((place(0, token, 0, 0) ^ length) as u32);

    // SAFETY: a thread that has work reads its own elements, position and length. It reads the tables and writes
    // the target only in rows that they have, and no two tokens have the same row of the target.
    unsafe {
        let (has_positions, has_lengths) = (params.positions != 0, params.lengths != 0);
        let position = load_integer(params.position_dtype, exists & has_positions, position);
        let length = load_integer(DType::I32, exists & has_lengths, length);
        let mut values = [[[0; 4]; 2]; ROTARY_HEADS];
        for i in 0..ROTARY_HEADS {
            for half in 0..2 {
                values[i][half] =
                    load_if(exists & (head + (i as u32) < part.heads), place(0, token, i, half), A::BYTES);
            }
        }

        let slot =
            if has_lengths { length.wrapping_add(token).wrapping_sub(params.tokens.get().into()) } else { token };
        let row = if has_positions { position } else { slot };
        let (has_row, has_slot) = (row < params.bounds[0], !part.is_cached | (slot < params.bounds[1]));
        if !(exists & has_row & has_slot) {
            let (index, bound) = if has_row { (slot, params.bounds[1]) } else { (row, params.bounds[0]) };
            return fault::report_if(exists, params.fault, Fault::Index, index as i64, bound);
        }

        let target_row = if part.is_cached { slot } else { token };
        let store = |i: usize, half: usize, words| {
            store_if(head + (i as u32) < part.heads, place(1, target_row, i, half), A::BYTES, words);
        };
        if !part.rotates {
            return (0..2 * ROTARY_HEADS).for_each(|index| store(index / 2, index % 2, values[index / 2][index % 2]));
        }
        let entry = |table: usize, half: u32| {
            let strides = &params.table_stride_bytes[table];
            let start = offset(params.tables[table], [batch, row], strides);
            load_if(true, A::address(start, column + half * params.table_half, strides[2]), A::BYTES)
        };
        // The transpose swaps the two sines, and their signs.
        let (swap, sign) = if params.backward { (1, 1.0) } else { (0, -1.0) };
        let (cos, sin) = ([entry(0, 0), entry(0, 1)], [entry(1, swap), entry(1, 1 - swap)]);
        for i in 0..ROTARY_HEADS {
            for half in 0..2 {
                let turned = A::round(|lane| {
                    let sine = A::widen(sin[half], lane) * if half == 0 { sign } else { -sign };
                    let (own, partner) = (A::widen(values[i][half], lane), A::widen(values[i][1 - half], lane));
                    own.fma(A::widen(cos[half], lane), partner * sine)
                });
                store(i, half, turned);
            }
        }
    }
}
