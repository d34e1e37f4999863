//! Products that also apply SwiGLU, or its gradients, for training.
//!
//! These epilogues store three matrices, and the backward one loads two. At a tile's end that would leave the tensor
//! cores idle for a third of the time. So a warp only rounds its sums there and parks them, half in shared memory and
//! half in registers. It works them off in small steps between the next tile's k-blocks, while those are being
//! multiplied:
//!
//! ```text
//! tensor cores   tile 0: k-blocks 0 1 2 3 ... | tile 1: k-blocks 0 1 2 3 4 5 ... |
//! CUDA cores                             park |     tile 0: step 0   1   2   ... park | tile 1: all steps
//! ```
//!
//! A step is the body of the kernel that stands alone, on the same rounded values, so the results have the same bits.

use super::stage::{self, Ring};
use super::tiles::{self, Tiles};
use super::{Config, Consumer, Shares, producer, set_up, wait_to_consume};
use crate::abi::hopper::{SwiGluParams, VectorRows, swiglu_steps};
use crate::number::Half;
use crate::ops::layer::Vector;
use crate::ops::layer::swiglu::{gated, gradients};
use crate::ptx::memory::{self, Words, advance, load_if, prefetch_l2_if, store_if};
use crate::ptx::{float, warp, warpgroup};
use crate::tile::segments::Search;
use crate::tile::{Fragment, KMajor, MnMajor, Role, swizzled};
use core::marker::PhantomData;

/// A warp's 16 rows of 64 columns, in shared memory. It has two of these.
const SLOT_BYTES: u32 = 16 * 128;
/// By how many steps a prefetch comes before its use.
const LEAD: u32 = 3;

/// The whole kernel. A gated `C` makes the forward pass, whose b is K-major. The backward pass's is MN-major.
///
/// # Safety
/// As for [`gemm`](super::gemm), with a K-major a, whole tiles and room to stage the output. A target overlaps no other
/// array, unless it is the very matrix of a source.
#[inline(always)]
pub unsafe fn product<C: Config, T: Half>(params: &SwiGluParams) {
    const { assert!(C::SHAPE.slots() == 2 && C::SHAPE.width == 256, "a warp parks four parts, in two slots") };
    let (p, ring) = (&params.product, stage::ring::<C>(&params.product));
    // SAFETY: every thread is here. A consumer uses the barriers and global memory only after its wait.
    unsafe {
        let warp = set_up::<C>(p, ring);
        match Role::take::<Shares<C>>(warp, C::SHAPE.consumers()) {
            Role::Producer(warp) => producer::run::<C>(p, ring, warp),
            Role::Consumer(warp) => {
                wait_to_consume::<C>(p);
                consume::<C, T>(params, ring, Consumer::new::<C>(warp));
            }
        }
    }
}

/// # Safety
/// As for the kernel. Each consumer's whole warpgroup calls it.
#[inline(always)]
unsafe fn consume<C: Config, T: Half>(params: &SwiGluParams, mut ring: Ring<C>, me: Consumer) {
    let (p, lane, mut sums) = (&params.product, warp::lane(), Fragment::<64, 256>::default());
    let mut parked = Parked::<C, T>::new(params, me);
    // SAFETY: a stage is read only once full, and released only after the wait that covers its group. The sums are not
    // touched before the last wait. Whole warps take the steps, and have taken them all before they park again.
    unsafe {
        for work in Tiles::of_this_cta::<C>(p) {
            let (tile, col) = tiles::locate::<C>(p, &mut Search::default(), work.index).unwrap_unchecked();
            let (corner, mut previous, mut next_step) = ([tile.row + me.row, col], ring.peek(), 0);
            let mut ahead = LEAD;
            for k_block in 0..work.k_blocks {
                float::keep_rolled();
                let stage = ring.wait();
                if C::SHAPE.gated {
                    let (a, b) = stage.tiles().operands::<(T, KMajor), (T, KMajor), 64, 256, 64>(me.first_row);
                    sums.mma(a, b, k_block > 0);
                } else {
                    let (a, b) = stage.tiles().operands::<(T, KMajor), (T, MnMajor), 64, 256, 64>(me.first_row);
                    sums.mma(a, b, k_block > 0);
                }
                warpgroup::wait::<1>();
                previous.release_if(k_block > 0, lane);
                previous = stage;
                if k_block == next_step {
                    parked.step();
                    parked.prefetch(corner, ahead);
                    (next_step, ahead) = (next_step + params.period, ahead + 1);
                }
            }
            sums.wait();
            previous.release_if(true, lane);
            parked.finish();
            parked.park(&sums, corner);
        }
        parked.finish();
    }
}

/// A warp's 16 rows of the last tile, as four parts of 64 columns. Two at a time lie in its slots.
///
/// In the forward pass those two are the same columns of the linear part and of the gate, and a step takes four rows of
/// both. In the backward pass they lie side by side, and a step takes two rows.
struct Parked<'a, C, T> {
    params: &'a SwiGluParams,
    slots: u32,
    /// The first row and column.
    corner: [u32; 2],
    /// The steps that have been taken.
    done: u32,
    /// The parts that wait for the slots.
    held: [[Words; 4]; 2],
    /// What the next step needs of the sources.
    loaded: [Words; 2],
    types: PhantomData<(C, T)>,
}

/// A lane's share of a step.
struct Spot {
    /// Its 16 bytes of the slots.
    shared: u32,
    row: u32,
    col: u32,
    exists: bool,
}

impl Spot {
    #[inline(always)]
    fn of(&self, matrix: &VectorRows) -> u64 {
        advance(advance(matrix.address, self.row, matrix.pitch_bytes), self.col, 2)
    }
}

impl<'a, C: Config, T: Half> Parked<'a, C, T> {
    const STEPS: u32 = swiglu_steps(C::SHAPE);

    #[inline(always)]
    fn new(params: &'a SwiGluParams, me: Consumer) -> Self {
        let slots = memory::dynamic_shared() + params.product.shared.staging + me.tile_warp * 2 * SLOT_BYTES;
        let (held, loaded) = Default::default();
        Self { params, slots, corner: [0; 2], done: Self::STEPS, held, loaded, types: PhantomData }
    }

    #[inline(always)]
    fn spot(&self, corner: [u32; 2], step: u32) -> Spot {
        let (lane, lanes) = (warp::lane(), C::SHAPE.cols() / 16);
        let (row, chunk) = (step % (Self::STEPS / 2) * (32 / lanes) + lane / lanes, lane % lanes);
        let shared = self.slots + chunk / 8 * SLOT_BYTES + swizzled(row, chunk % 8 * 16);
        let (row, col) = (corner[0] + row, corner[1] + (step / (Self::STEPS / 2) * lanes + chunk) * 8);
        let problem = &self.params.product.gemm;
        Spot { shared, row, col, exists: (step < Self::STEPS) & (row < problem.m) & (col < problem.n) }
    }

    /// # Safety
    /// The whole warp calls it, once all steps have been taken. The sums are whole.
    #[inline(always)]
    unsafe fn park(&mut self, sums: &[f32], corner: [u32; 2]) {
        let part = |index: usize| [0, 1, 2, 3].map(|square| T::pack(&sums[32 * index + 8 * square..][..8]));
        let (now, later) = if C::SHAPE.gated { ([0, 2], [1, 3]) } else { ([0, 1], [2, 3]) };
        // SAFETY: the whole warp is here, and has no more use for what the slots hold.
        unsafe {
            self.fill([part(now[0]), part(now[1])]);
            (self.corner, self.done, self.held) = (corner, 0, [part(later[0]), part(later[1])]);
            self.load();
        }
    }

    /// # Safety
    /// The whole warp calls it, once it has taken the steps for what the slots hold.
    #[inline(always)]
    unsafe fn fill(&self, parts: [[Words; 4]; 2]) {
        let lane = warp::lane();
        warp::sync();
        for index in 0..8 {
            let place = index as u32 / 4 * SLOT_BYTES + swizzled(lane % 16, index as u32 % 4 * 32 + lane / 16 * 16);
            // SAFETY: the slots are this warp's, and barriers part these writes from its reads.
            unsafe { warpgroup::store_matrices::<false>(self.slots + place, parts[index / 4][index % 4]) };
        }
        warp::sync();
    }

    /// Starts to load what the next step needs.
    ///
    /// # Safety
    /// As for the kernel.
    #[inline(always)]
    unsafe fn load(&mut self) {
        let spot = self.spot(self.corner, self.done);
        for source in 0..if C::SHAPE.gated { 0 } else { 2 } {
            // SAFETY: a vector that starts inside a matrix ends inside, and no thread has written this one.
            self.loaded[source] = unsafe { load_if(spot.exists, spot.of(&self.params.sources[source]), 16) };
        }
    }

    /// Has L2 fetch what a later step needs. The steps go on into the tile at `next_corner`.
    ///
    /// ptxas makes a warp wait for its loads before the next k-block, and only L2 answers that soon.
    ///
    /// # Safety
    /// As for the kernel.
    #[inline(always)]
    unsafe fn prefetch(&self, next_corner: [u32; 2], step: u32) {
        let is_next = step >= Self::STEPS;
        let corner = [0, 1].map(|axis| if is_next { next_corner[axis] } else { self.corner[axis] });
        let spot = self.spot(corner, step % Self::STEPS);
        for source in 0..if C::SHAPE.gated { 0 } else { 2 } {
            // SAFETY: the address lies in the matrix.
            unsafe { prefetch_l2_if(spot.exists & (step < Self::STEPS + LEAD), spot.of(&self.params.sources[source])) };
        }
    }

    /// Takes the next step, if any is left.
    ///
    /// # Safety
    /// As for the kernel, and the whole warp calls it.
    #[inline(always)]
    unsafe fn step(&mut self) {
        if self.done == Self::STEPS {
            return;
        }
        let spot = self.spot(self.corner, self.done);
        // SAFETY: the slots hold this step's parts, and a vector of the targets belongs to one lane of one step.
        unsafe {
            let own = memory::load_shared(spot.shared);
            let results = if C::SHAPE.gated {
                let gate = memory::load_shared(spot.shared + SLOT_BYTES);
                [gate, own, gated::<Vector<T>>(gate, own)]
            } else {
                gradients::<Vector<T>>(self.loaded[0], self.loaded[1], own)
            };
            self.done += 1;
            self.load();
            for target in 0..3 {
                store_if(spot.exists, spot.of(&self.params.targets[target]), 16, results[target]);
            }
            if self.done == Self::STEPS / 2 {
                self.fill(self.held);
            }
        }
    }

    /// Takes all the steps that are left.
    ///
    /// # Safety
    /// As for [`step`](Self::step).
    #[inline(always)]
    unsafe fn finish(&mut self) {
        while self.done < Self::STEPS {
            float::keep_rolled();
            // SAFETY: the whole warp has taken the same steps, and so is here.
            unsafe { self.step() };
        }
    }
}
