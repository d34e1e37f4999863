//! From global to shared memory: Q once, then keys and values in turn through a ring of stages.
//!
//! Rows lie in the permuted layout that `ldmatrix` reads. Whatever is past a row's end, or past the work's last key,
//! becomes zero. Turing has no `cp.async`, so there an item waits in registers while the one before is used.

use super::{Held, layout, readers, thread_here};
use crate::abi::Matrix;
use crate::abi::attention::tiled::{Params, Shape};
use crate::attention::work::Work;
use crate::ptx::float::{hidden, hidden_stride, keep_rolled};
use crate::ptx::memory::{Words, dynamic_shared, load_if, store_shared};
use crate::ptx::{async_copy, warp};
use crate::tile::global::{gather, step};
use core::marker::PhantomData;
use cuda_std::thread;

/// The most passes that wait in registers. Q has the most.
const MAX_HELD: usize = 16;

/// Q, K or V.
#[derive(Clone, Copy)]
struct Source<'a> {
    matrix: &'a Matrix,
    columns: u32,
    aligned: bool,
}

/// The ring, as one thread sees it. Its items are the first step's keys, then its values, then the next step's keys.
///
/// The CTA covers an item in passes of 16 bytes a thread, so a thread has the same columns in every pass.
pub struct Ring<S> {
    first: u32,
    /// The stage that was read last, and so is filled next.
    spent: u32,
    /// What the page table says of the row that this lane locates in the step being fetched. It is loaded early, or
    /// each step would wait for it.
    page: u32,
    /// Without `cp.async`: this thread's chunks of the last rows that set out, if they have yet to be stored.
    held: [Words; MAX_HELD],
    is_holding: bool,
    shape: PhantomData<S>,
}

impl<S: Shape> Ring<S> {
    /// The elements in a chunk of 16 bytes, and the chunks in a row.
    const CHUNK: u32 = 16 / S::TILE.element_bytes;
    const CHUNKS: u32 = S::TILE.row_bytes() / 16;
    /// The rows that a warp has a part in, in one pass.
    const TOGETHER: u32 = 32u32.div_ceil(Self::CHUNKS);
    const ROWS_PER_PASS: u32 = S::TILE.threads() / Self::CHUNKS;

    /// Starts to copy Q, and the first items to all stages but the last.
    ///
    /// # Safety
    /// The whole CTA calls it. `params` describes live memory, and no copy is in flight.
    #[inline(always)]
    pub unsafe fn start(params: &Params, work: &Work) -> Self {
        // A warp's lanes locate all its rows at once.
        const { assert!(S::TILE.rows <= S::TILE.threads() && S::TILE.keys <= S::TILE.threads()) };
        const { assert!(S::SM80 || S::TILE.stages == 2, "registers hold one item") };
        let (p, tile) = (&params.problem, S::TILE);
        let q = Source { matrix: &p.q, columns: p.head_size, aligned: params.aligned[0] };
        let (queries, first) = (Self::queries(), dynamic_shared() + tile.ring_offset());
        let (spent, held) = (first + (tile.stages - 1) * tile.stage_bytes(), [[0; 4]; MAX_HELD]);
        let mut ring = Self { first, spent, page: 0, held, is_holding: false, shape: PhantomData };
        thread::sync_threads();
        // SAFETY: the barrier ended the last tile's use of shared memory. Q's copies join the first item's group.
        unsafe {
            ring.page = work.page(p, Self::located_key(work.keys.start));
            ring.copy_any(q, queries, tile.rows, work.query(p, Self::located_row()).at(&p.q, 0));
            ring.land(queries, tile.rows);
            for item in 0..hidden(tile.stages - 1) {
                keep_rolled();
                let key = work.keys.start + item / 2 * tile.keys;
                ring.fetch(params, work, first + item * tile.stage_bytes(), key, item % 2 == 1);
            }
        }
        ring
    }

    /// Where Q lands.
    #[inline(always)]
    pub fn queries() -> u32 {
        dynamic_shared() + if S::TILE.holds_queries() { (S::TILE.stages - 1) * S::TILE.stage_bytes() } else { 0 }
    }

    /// Reads the warp's queries, if the tile holds them in registers. The first [`next`](Self::next) frees their stage.
    ///
    /// # Safety
    /// The whole CTA calls it, straight after [`start`](Self::start).
    #[inline(always)]
    pub unsafe fn hold_queries(&self) -> Held {
        const { assert!(!S::TILE.holds_queries() || S::SM80 && S::TILE.rows == 16 && S::TILE.row_bytes() == 256) };
        let mut held = Held::default();
        if S::TILE.holds_queries() {
            async_copy::wait(S::TILE.stages - 2);
            thread::sync_threads();
            let (reader, _) = readers::<S>();
            for step in 0..held.len() {
                // SAFETY: Q landed with the first item, before the barrier.
                held[step] = unsafe { reader.read(Self::queries(), step as u32, 1)[0] };
            }
        }
        held
    }

    /// Waits for the next item, which is the keys or the `values` from `key` on, and gives its stage. One barrier both
    /// opens that stage and frees the one before, to which a later item then sets out.
    ///
    /// # Safety
    /// The whole CTA calls it, having finished with the stage before.
    #[inline(always)]
    pub unsafe fn next(&mut self, params: &Params, work: &Work, key: u32, values: bool) -> u32 {
        let (tile, later) = (S::TILE, u32::from(values) + S::TILE.stages - 1);
        if S::SM80 {
            async_copy::wait(tile.stages - 2);
        } else {
            // SAFETY: what is held is the next item, whose stage was freed by the last barrier.
            unsafe { self.land(2 * self.first + tile.stage_bytes() - self.spent, tile.keys) };
        }
        thread::sync_threads();
        // SAFETY: every thread had finished with the spent stage before the barrier, and the work is within the live
        // problem.
        unsafe { self.fetch(params, work, self.spent, key + later / 2 * tile.keys, later % 2 == 1) };
        let is_last = self.spent == self.first + (tile.stages - 1) * tile.stage_bytes();
        self.spent = if is_last { self.first } else { self.spent + tile.stage_bytes() };
        self.spent
    }

    /// Waits for this thread's copies. Only those of Q can be left, when there are no keys.
    #[inline(always)]
    pub fn drain(self) {
        if S::SM80 {
            async_copy::wait(0);
        }
    }

    /// Starts to copy this thread's chunk in one `pass` if it is `on`, and to fill it with zeros if not.
    ///
    /// # Safety
    /// No thread is using the place `to`. If `on`, `from` is 16 live, aligned bytes.
    #[inline(always)]
    unsafe fn set_out(&mut self, pass: u32, on: bool, to: u32, from: u64) {
        // SAFETY: the place is free, and `from` is read only if it is live.
        unsafe {
            match S::SM80 {
                true => async_copy::start_if(on, to, from),
                false => (self.held[pass as usize], self.is_holding) = (load_if(on, from, 16), true),
            }
        }
    }

    /// Stores any chunks that are held, of so many `rows`.
    ///
    /// # Safety
    /// The whole warp calls it. The chunks set out for this `stage`, which no thread is using.
    #[inline(always)]
    unsafe fn land(&mut self, stage: u32, rows: u32) {
        if !S::SM80 && self.is_holding {
            let own = Self::own();
            for pass in 0..rows / Self::ROWS_PER_PASS {
                // SAFETY: the stage is free, and the chunk is this thread's.
                unsafe { store_shared(Self::target(stage, own, pass), self.held[pass as usize]) };
            }
        }
        // This ends the old chunks' lives, which frees their registers.
        (self.held, self.is_holding) = ([[0; 4]; MAX_HELD], false);
    }

    /// The row and the chunk that this thread copies in the first pass.
    #[inline(always)]
    fn own() -> (u32, u32) {
        let thread = thread_here() % S::TILE.threads();
        (thread / Self::CHUNKS, thread % Self::CHUNKS)
    }

    /// Where this thread's chunk goes in one `pass`. The permutation repeats every 8 rows.
    #[inline(always)]
    fn target(stage: u32, (row, chunk): (u32, u32), pass: u32) -> u32 {
        let below = pass * Self::ROWS_PER_PASS;
        stage
            + layout::<S>(S::TILE.keys, S::TILE.width, true).offset(row + below % 8, chunk)
            + below / 8 * 8 * S::TILE.row_bytes()
    }

    /// Starts to copy the keys or the `values` from `key` on, as one group. Past the last key the group is empty.
    ///
    /// # Safety
    /// The whole warp calls it, and no thread is using the stage. The work is within the problem, which is live.
    #[inline(always)]
    unsafe fn fetch(&mut self, params: &Params, work: &Work, stage: u32, key: u32, values: bool) {
        let p = &params.problem;
        let source = match values {
            false => Source { matrix: &p.k, columns: p.head_size, aligned: params.aligned[1] },
            true => Source { matrix: &p.v, columns: p.value_size, aligned: params.aligned[2] },
        };
        // SAFETY: the caller has freed the stage, and the work's keys are in the sequence.
        unsafe {
            if source.aligned & (p.pages.address == 0) & (key + S::TILE.keys <= work.keys.end) {
                self.copy_regular(source, stage, source.matrix.at([work.kv_head, work.sequence.key_origin], key, 0));
            } else if key < work.keys.end {
                let located = work.locate(p, source.matrix, Self::located_key(key), self.page);
                self.copy_any(source, stage, S::TILE.keys, located);
                if values {
                    self.page = work.page(p, Self::located_key(key + S::TILE.keys));
                }
            }
        }
        if S::SM80 {
            async_copy::commit();
        }
    }

    /// Copies a whole step of aligned rows that lie at even distances from `first` on.
    ///
    /// # Safety
    /// No thread is using the stage, and the source has a whole step of live, aligned rows from `first` on.
    #[inline(always)]
    unsafe fn copy_regular(&mut self, source: Source, stage: u32, first: u64) {
        let own @ (row, chunk) = Self::own();
        let mut address = step(first, row, source.matrix.row_stride) + u64::from(16 * chunk);
        for pass in 0..S::TILE.keys / Self::ROWS_PER_PASS {
            // SAFETY: the stage is free, and every row is live and aligned. A chunk is wholly in the row or wholly past
            // it.
            unsafe {
                self.set_out(pass, Self::CHUNK * chunk < source.columns, Self::target(stage, own, pass), address)
            };
            address = step(address, Self::ROWS_PER_PASS, source.matrix.row_stride);
        }
    }

    /// The row whose address this lane works out: one of those that its warp copies.
    #[inline(always)]
    fn located_row() -> u32 {
        let (thread, together) = (thread_here(), Self::TOGETHER);
        thread / 32 * 32 / Self::CHUNKS + thread % together + thread % 32 / together * Self::ROWS_PER_PASS
    }

    /// The key of that row, in the step from `key` on. Lanes that are left over repeat the step's last.
    #[inline(always)]
    fn located_key(key: u32) -> u32 {
        key + Self::located_row().min(S::TILE.keys - 1)
    }

    /// Copies `rows` rows, wherever they are. Each lane has the address of its [`located_row`](Self::located_row), or 0
    /// for a row of zeros.
    ///
    /// # Safety
    /// The whole warp calls it, and no thread is using the stage. Each address but 0 is that of a live row of the
    /// source.
    #[inline(always)]
    unsafe fn copy_any(&mut self, source: Source, stage: u32, rows: u32, located: u64) {
        let (own @ (row, chunk), together) = (Self::own(), Self::TOGETHER);
        let address = |pass: u32| warp::address_from_lane(located, pass * together + row % together);
        let passes = rows / Self::ROWS_PER_PASS;
        // SAFETY: only elements of rows that were located are read, and each chunk of the stage is one thread's.
        unsafe {
            if source.aligned {
                for pass in 0..passes {
                    let (to, from) = (Self::target(stage, own, pass), address(pass));
                    let exists = (from != 0) & (Self::CHUNK * chunk < source.columns);
                    self.set_out(pass, exists, to, from + u64::from(16 * chunk));
                }
                return;
            }
            for pass in 0..hidden(passes) {
                keep_rolled();
                let (from, stride) = (address(pass), hidden_stride(source.matrix.col_stride));
                let count = if from == 0 { 0 } else { source.columns.saturating_sub(Self::CHUNK * chunk) };
                store_shared(
                    Self::target(stage, own, pass),
                    gather(step(from, Self::CHUNK * chunk, stride), stride, count, S::TILE.element_bytes),
                );
            }
        }
    }
}
