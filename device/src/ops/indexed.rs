//! Gather and scatter: copies from and to the rows of a table that indices name.

use super::{for_each_batch, with_unit};
use crate::abi::ops::{BATCH, Claim, Indexed, Indices};
use crate::abi::{DType, Fault, by_dtype};
use crate::fault;
use crate::ptx::atomic;
use crate::ptx::memory::{load_if, store_if, take_turn};
use cuda_std::thread;

/// Copies rows of the table to the dense array, or for a `SCATTER` the other way, after [`claim`].
#[inline(always)]
pub unsafe fn transfer<const SCATTER: bool>(params: &Indexed) {
    let (walk, indices) = (&params.walk, &params.indices);
    for_each_batch::<BATCH>(
        walk.steps,
        #[inline(always)]
        |steps| {
            let addresses = walk.at_each(steps);
            let mut rows = [0; BATCH];
            for i in 0..BATCH {
                // SAFETY: a step of the walk has an index.
                rows[i] = unsafe { load_integer(indices.dtype, steps[i] < walk.steps, addresses[i][0]) };
            }
            let mut moves = [(false, 0, 0); BATCH];
            for i in 0..BATCH {
                let [_, position, in_first_row, dense] = addresses[i];
                let in_table = in_first_row.wrapping_add(rows[i].wrapping_mul(params.row_stride_bytes as u64));
                let (exists, owner) = (steps[i] < walk.steps, owner_of(indices, rows[i]));
                let wanted = exists && owner.is_some();
                moves[i] = match SCATTER {
                    // SAFETY: `claim` wrote the owner of every row in the window that an index names.
                    true => (
                        wanted & (unsafe { load_if(wanted, owner.unwrap_or(0), 4) }[0] == position as u32),
                        dense,
                        in_table,
                    ),
                    false => (wanted, in_table, dense),
                };
                if exists && rows[i] >= indices.rows {
                    // SAFETY: the host keeps the record for this purpose.
                    unsafe { fault::report(params.fault, Fault::Index, rows[i] as i64, indices.rows) };
                }
            }
            // SAFETY: the rows are in the table, and no unit of the target is moved to twice.
            unsafe { with_unit!(params.unit_bytes, copy(moves)) }
        },
    );
}

/// # Safety
/// Each move that is wanted goes between aligned units of `bytes`, and its target is this thread's alone.
#[inline(always)]
unsafe fn copy(bytes: usize, moves: [(bool, u64, u64); BATCH]) {
    let mut units = [[0; 4]; BATCH];
    // SAFETY: each move that is wanted has a readable source, and a target that is this thread's alone.
    unsafe {
        for i in 0..BATCH {
            units[i] = load_if(moves[i].0, moves[i].1, bytes);
        }
        for i in 0..BATCH {
            store_if(moves[i].0, moves[i].2, bytes, units[i]);
        }
    }
}

/// Gives each row that a scatter names to the last position that names it, so that duplicates do not race.
///
/// Only the named rows' owners are cleared, as the table may be far longer than the list of indices. All clearing
/// must end before any claiming starts, in every CTA: hence the barrier across the grid.
#[inline(always)]
pub unsafe fn claim(params: &Claim) {
    // SAFETY: every thread of a cooperative launch is here, and each row of the window has an owner. Owners are
    // accessed atomically.
    unsafe {
        for_each_owner(params, |owner, _| atomic::store(owner, 0));
        sync_grid(params.barrier);
        for_each_owner(params, |owner, position| atomic::raise(owner, position));
    }
}

/// # Safety
/// Each step of the walk is the address of a live index.
#[inline(always)]
unsafe fn for_each_owner(params: &Claim, visit: impl Fn(u64, u32)) {
    for_each_batch::<1>(
        params.walk.steps,
        #[inline(always)]
        |[step]| {
            let ([index, position], exists) = (params.walk.at(step), step < params.walk.steps);
            // SAFETY: a step of the walk has an index.
            let row = unsafe { load_integer(params.indices.dtype, exists, index) };
            if exists && let Some(owner) = owner_of(&params.indices, row) {
                visit(owner, position as u32);
            }
        },
    );
}

/// A barrier across the grid. The last CTA to arrive wraps the counter to zero, which the others wait to see.
///
/// # Safety
/// Every thread calls it, once. The launch is cooperative: otherwise a CTA might wait for one that cannot start
/// until it ends.
#[inline(always)]
unsafe fn sync_grid(counter: u64) {
    thread::sync_threads();
    if thread::thread_idx_x() == 0 {
        // SAFETY: the counter starts at zero, and is accessed atomically.
        unsafe {
            take_turn(counter, thread::grid_dim_x() - 1);
            while atomic::acquire(counter) != 0 {}
        }
    }
    thread::sync_threads();
}

/// An index, widened so that a negative one is past the end of any table.
///
/// # Safety
/// If it `exists`, `address` is that of a live index of that type.
#[inline(always)]
pub(super) unsafe fn load_integer(dtype: DType, exists: bool, address: u64) -> u64 {
    let is_wide = by_dtype!(dtype, {
        I64 | U64 => true,
    } else I32 | U32 => false, never F16 | BF16 | F32 | F64 | I8 | U8 | I16 | U16 | Bool | E4M3 | E5M2);
    // SAFETY: the index is read only if it `exists`, and with the width of its type.
    let (narrow, wide) =
        unsafe { (load_if(exists && !is_wide, address, 4)[0], load_if(exists && is_wide, address, 8)) };
    let narrow = if dtype == DType::I32 { narrow as i32 as u64 } else { narrow.into() };
    narrow | u64::from(wide[0]) | u64::from(wide[1]) << 32
}

/// The address of a row's owner, if the row is in the window.
#[inline(always)]
fn owner_of(indices: &Indices, row: u64) -> Option<u64> {
    let offset = row.wrapping_sub(indices.window[0]);
    (offset < indices.window[1]).then_some(indices.owners.wrapping_add(offset.wrapping_mul(4)))
}
