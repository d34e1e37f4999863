//! Products whose epilogue works beside the next tile's main loop.
//!
//! SwiGLU for training stores three matrices, and a loss takes an exponential of every sum. At a tile's end that would
//! leave the tensor cores idle for up to a third of the time. So a warp only rounds its sums there and parks them, half
//! in shared memory and half in registers. It works them off in small steps between the next tile's k-blocks, while
//! those are being multiplied:
//!
//! ```text
//! tensor cores   tile 0: k-blocks 0 1 2 3 ... | tile 1: k-blocks 0 1 2 3 4 5 ... |
//! CUDA cores                             park |     tile 0: step 0   1   2   ... park | tile 1: all steps
//! ```

use super::stage::{self, Ring};
use super::tiles::{self, Tiles};
use super::{Config, Consumer, Shares, producer, set_up, wait_to_consume};
use crate::abi::hopper::{ParkedParams, VectorRows, parked_steps};
use crate::number::Half;
use crate::ptx::memory::{self, Words, advance};
use crate::ptx::{float, warp, warpgroup};
use crate::tile::segments::Search;
use crate::tile::{Fragment, KMajor, MnMajor, Role, swizzled};
use core::marker::PhantomData;

/// A warp's 16 rows of 64 columns, in shared memory. It has two of these.
const SLOT_BYTES: u32 = 16 * 128;
/// By how many steps a prefetch comes before its use.
const LEAD: u32 = 3;

/// What a step does with a lane's sums. Each method has the kernel's conditions, and the whole warp calls it.
pub trait Task {
    /// If not, b is MN-major.
    const B_IS_K_MAJOR: bool;
    /// Whether a lane takes eight sums from each slot, and not from one. A gate needs that.
    const TAKES_PAIRS: bool;
    type Results;

    /// Starts to load what the step needs of the sources.
    #[inline(always)]
    unsafe fn load(_sources: &[VectorRows; 2], _spot: &Spot) -> [Words; 2] {
        [[0; 4]; 2]
    }

    /// Has L2 fetch that.
    #[inline(always)]
    unsafe fn prefetch(_sources: &[VectorRows; 2], _spot: &Spot) {}

    /// Unless it takes pairs, both `sums` are the same.
    unsafe fn compute(sums: [Words; 2], loaded: [Words; 2], spot: &Spot) -> Self::Results;

    unsafe fn store(targets: &[VectorRows; 3], spot: &Spot, results: Self::Results);
}

/// The whole kernel.
///
/// # Safety
/// As for [`gemm`](super::gemm), with a K-major a, whole tiles and room to stage the output. A target overlaps no other
/// array, unless it is the very matrix of a source.
#[inline(always)]
pub unsafe fn product<C: Config, T: Half, W: Task>(params: &ParkedParams) {
    const { assert!(C::SHAPE.slots() == 2 && C::SHAPE.width == 256, "a warp parks four parts, in two slots") };
    let (p, ring) = (&params.product, stage::ring::<C>(&params.product));
    // SAFETY: every thread is here. A consumer uses the barriers and global memory only after its wait.
    unsafe {
        let warp = set_up::<C>(p, ring);
        match Role::take::<Shares<C>>(warp, C::SHAPE.consumers()) {
            Role::Producer(warp) => producer::run::<C>(p, ring, warp),
            Role::Consumer(warp) => {
                wait_to_consume::<C>(p);
                consume::<C, T, W>(params, ring, Consumer::new::<C>(warp));
            }
        }
    }
}

/// # Safety
/// As for the kernel. Each consumer's whole warpgroup calls it.
#[inline(always)]
unsafe fn consume<C: Config, T: Half, W: Task>(params: &ParkedParams, mut ring: Ring<C>, me: Consumer) {
    let (p, lane, mut sums) = (&params.product, warp::lane(), Fragment::<64, 256>::default());
    let mut parked = Parked::<C, T, W>::new(params, me);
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
                if W::B_IS_K_MAJOR {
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
/// With a gate those two are the same columns of the linear part and of the gate, and without one they lie side by
/// side. A step takes two rows of them, or four if its task takes pairs.
struct Parked<'a, C, T, W> {
    params: &'a ParkedParams,
    slots: u32,
    /// The first row and column.
    corner: [u32; 2],
    /// The steps that have been taken.
    done: u32,
    /// The parts that wait for the slots.
    held: [[Words; 4]; 2],
    /// What the next step needs of the sources.
    loaded: [Words; 2],
    types: PhantomData<(C, T, W)>,
}

/// A lane's share of a step.
pub struct Spot {
    /// Its 16 bytes of the slots.
    shared: u32,
    pub row: u32,
    pub col: u32,
    pub exists: bool,
    /// The matrix's columns from `col` on, if it exists.
    pub room: u32,
}

impl Spot {
    /// Where its row starts.
    #[inline(always)]
    pub fn row_of(&self, matrix: &VectorRows) -> u64 {
        advance(matrix.address, self.row, matrix.pitch_bytes)
    }

    /// Its vector of a 16-bit matrix.
    #[inline(always)]
    pub fn of(&self, matrix: &VectorRows) -> u64 {
        advance(self.row_of(matrix), self.col, 2)
    }
}

impl<'a, C: Config, T: Half, W: Task> Parked<'a, C, T, W> {
    const STEPS: u32 = parked_steps(W::TAKES_PAIRS);

    #[inline(always)]
    fn new(params: &'a ParkedParams, me: Consumer) -> Self {
        let slots = memory::dynamic_shared() + params.product.shared.staging + me.tile_warp * 2 * SLOT_BYTES;
        let (held, loaded) = Default::default();
        Self { params, slots, corner: [0; 2], done: Self::STEPS, held, loaded, types: PhantomData }
    }

    #[inline(always)]
    fn spot(&self, corner: [u32; 2], step: u32) -> Spot {
        let (lane, lanes) = (warp::lane(), if W::TAKES_PAIRS { 8 } else { 16 });
        let (row, chunk) = (step % (Self::STEPS / 2) * (32 / lanes) + lane / lanes, lane % lanes);
        let shared = self.slots + chunk / 8 * SLOT_BYTES + swizzled(row, chunk % 8 * 16);
        let (row, col) = (corner[0] + row, corner[1] + (step / (Self::STEPS / 2) * (C::SHAPE.cols() / 16) + chunk) * 8);
        let problem = &self.params.product.gemm;
        let exists = (step < Self::STEPS) & (row < problem.m) & (col < problem.n);
        Spot { shared, row, col, exists, room: problem.n.wrapping_sub(col) }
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
        // SAFETY: the whole warp is here.
        self.loaded = unsafe { W::load(&self.params.sources, &self.spot(self.corner, self.done)) };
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
        // SAFETY: the whole warp is here.
        unsafe {
            W::prefetch(&self.params.sources, &Spot { exists: spot.exists & (step < Self::STEPS + LEAD), ..spot })
        };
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
            let other = if W::TAKES_PAIRS { memory::load_shared(spot.shared + SLOT_BYTES) } else { own };
            let results = W::compute([own, other], self.loaded, &spot);
            self.done += 1;
            self.load();
            W::store(&self.params.targets, &spot, results);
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
