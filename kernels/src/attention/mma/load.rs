//! From global to shared memory: Q once, then keys and values in turn through a ring of stages.
//!
//! Rows lie in the GEMM's permuted layout. Whatever is past a row's end, or past the work's last key, becomes zero.

use crate::abi::attention::tiled::{Params, Shape};
use crate::abi::gemm::Matrix;
use crate::attention::keys::Place;
use crate::attention::work::Work;
use crate::gemm::mma::layout::Layout;
use crate::gemm::operand::step;
use crate::ptx::async_copy;
use crate::ptx::float::{hidden, keep_rolled};
use crate::ptx::memory::{load_if, store_shared};
use core::marker::PhantomData;
use cuda_std::thread;

/// Rows whose pages are looked up together.
const LOOKUPS: usize = 4;

/// Q, K or V.
#[derive(Clone, Copy)]
struct Source<'a> {
    matrix: &'a Matrix,
    columns: u32,
    aligned: bool,
}

/// The ring, as one thread sees it. Its items are the first step's keys, then its values, then the next step's keys.
///
/// The block covers an item in passes of 16 bytes a thread, so a thread has the same columns in every pass.
pub struct Ring<S> {
    first: u32,
    /// The stage that was read last, and so is filled next.
    spent: u32,
    shape: PhantomData<S>,
}

impl<S: Shape> Ring<S> {
    const CHUNKS: u32 = S::TILE.width / 8;
    const ROWS_PER_PASS: u32 = S::TILE.threads() / Self::CHUNKS;
    const PASSES: u32 = S::TILE.keys / Self::ROWS_PER_PASS;

    /// Starts to copy Q to `queries`, and the first items to all stages but one, which follow it.
    ///
    /// # Safety
    /// The whole block calls it. `params` describes live memory, and shared memory is unused.
    #[inline(always)]
    pub unsafe fn start(params: &Params, work: &Work, queries: u32) -> Self {
        let (p, tile) = (&params.problem, S::TILE);
        let q = Source { matrix: &p.q, columns: p.head_size, aligned: params.aligned[0] };
        let first = queries + 2 * tile.rows * tile.width;
        // SAFETY: the caller's promise. Q's copies join the first item's group.
        unsafe {
            for pass in 0..hidden(tile.rows / Self::ROWS_PER_PASS) {
                keep_rolled();
                let (row, chunk) = Self::own(thread::thread_idx_x(), pass);
                Self::copy(q, Self::at(queries, row, chunk), true, work.query(p, row).at(&p.q, 0), chunk);
            }
            for item in 0..hidden(tile.stages - 1) {
                keep_rolled();
                let key = work.keys.start + item / 2 * tile.keys;
                Self::fetch(params, work, first + item * tile.stage_bytes(), key, item % 2 == 1);
            }
        }
        Self { first, spent: first + (tile.stages - 1) * tile.stage_bytes(), shape: PhantomData }
    }

    /// Waits for the next item, which is the keys or the `values` from `key` on, and gives its stage. One barrier both
    /// opens that stage and frees the one before, to which a later item then sets out.
    ///
    /// # Safety
    /// The whole block calls it, having finished with the stage before.
    #[inline(always)]
    pub unsafe fn next(&mut self, params: &Params, work: &Work, key: u32, values: bool) -> u32 {
        let (tile, later) = (S::TILE, u32::from(values) + S::TILE.stages - 1);
        async_copy::wait(tile.stages - 2);
        thread::sync_threads();
        // SAFETY: the caller's promise, and the barrier.
        unsafe { Self::fetch(params, work, self.spent, key + later / 2 * tile.keys, later % 2 == 1) };
        let is_last = self.spent == self.first + (tile.stages - 1) * tile.stage_bytes();
        self.spent = if is_last { self.first } else { self.spent + tile.stage_bytes() };
        self.spent
    }

    /// Waits for this thread's copies. Only those of Q can be left, when there are no keys.
    #[inline(always)]
    pub fn drain(self) {
        async_copy::wait(0);
    }

    /// The row and the chunk of 8 columns that a thread copies in one pass.
    #[inline(always)]
    fn own(thread: u32, pass: u32) -> (u32, u32) {
        (thread % S::TILE.threads() / Self::CHUNKS + pass * Self::ROWS_PER_PASS, thread % Self::CHUNKS)
    }

    #[inline(always)]
    fn at(stage: u32, row: u32, chunk: u32) -> u32 {
        stage + Layout { element_bytes: 2, width: S::TILE.keys, depth: S::TILE.width, along_k: true }.offset(row, chunk)
    }

    /// Starts to copy the keys or the `values` from `key` on, as one group. Past the last key the group is empty.
    #[inline(always)]
    unsafe fn fetch(params: &Params, work: &Work, stage: u32, key: u32, values: bool) {
        let p = &params.problem;
        let source = match values {
            false => Source { matrix: &p.k, columns: p.head_size, aligned: params.aligned[1] },
            true => Source { matrix: &p.v, columns: p.value_size, aligned: params.aligned[2] },
        };
        // SAFETY: the caller has freed the stage.
        unsafe {
            if source.aligned & (p.pages.address == 0) & (key + S::TILE.keys <= work.keys.end) {
                Self::fetch_regular(source, work, stage, key);
            } else if key < work.keys.end {
                Self::fetch_any(params, source, work, stage, key);
            }
        }
        async_copy::commit();
    }

    /// For a whole step of aligned rows at even distances.
    #[inline(always)]
    unsafe fn fetch_regular(source: Source, work: &Work, stage: u32, key: u32) {
        let (row, chunk) = Self::own(thread::thread_idx_x(), 0);
        let mut address = source.matrix.at([work.kv_head, work.sequence], key + row, 0) + u64::from(16 * chunk);
        let pass_stride = step(0, Self::ROWS_PER_PASS, source.matrix.row_stride);
        for pass in 0..Self::PASSES {
            // The permutation repeats every 8 rows.
            let (near, far) = (pass * Self::ROWS_PER_PASS % 8, pass * Self::ROWS_PER_PASS / 8 * 8);
            let to = Self::at(stage, row + near, chunk) + far * 2 * S::TILE.width;
            // SAFETY: the caller's promise. A chunk is wholly in the row or wholly past it.
            unsafe { async_copy::start_if(8 * chunk < source.columns, to, address) };
            address = address.wrapping_add(pass_stride);
        }
    }

    /// For pages, the last step, and any strides.
    #[inline(always)]
    unsafe fn fetch_any(params: &Params, source: Source, work: &Work, stage: u32, key: u32) {
        let (p, thread) = (&params.problem, hidden(thread::thread_idx_x()));
        for round in 0..hidden(Self::PASSES / LOOKUPS as u32) {
            keep_rolled();
            let own = |i: usize| Self::own(thread, round * LOOKUPS as u32 + i as u32);
            // SAFETY: the work's keys are in the sequence, and the caller has freed the stage.
            unsafe {
                let places: [Place; LOOKUPS] = core::array::from_fn(
                    #[inline(always)]
                    |i| Place::of(p, work.sequence, key + own(i).0, key + own(i).0 < work.keys.end),
                );
                for i in 0..LOOKUPS {
                    let ((row, chunk), address) = (own(i), places[i].address(source.matrix, work.kv_head));
                    Self::copy(source, Self::at(stage, row, chunk), places[i].is_present(p), address, chunk);
                }
                Place::check(p, &places);
            }
        }
    }

    /// Copies one chunk of the row at `address`, if that is `present`. One that is not aligned goes through registers.
    #[inline(always)]
    unsafe fn copy(source: Source, to: u32, present: bool, address: u64, chunk: u32) {
        let inside = |i: u32| present & (8 * chunk + i < source.columns);
        // SAFETY: only elements of a row that is present are read, and the chunk at `to` is this thread's.
        unsafe {
            if source.aligned {
                return async_copy::start_if(inside(0), to, address.wrapping_add(u64::from(16 * chunk)));
            }
            let mut words = [0; 4];
            for i in 0..8 {
                let [element, ..] = load_if(inside(i), step(address, 8 * chunk + i, source.matrix.col_stride), 2);
                words[i as usize / 2] |= element << (i % 2 * 16);
            }
            store_shared(to, words);
        }
    }
}
