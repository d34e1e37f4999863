//! A ring of pipeline stages in shared memory, between the threads that have the TMA fill them and the warps that read
//! them.
//!
//! Each stage has two barriers. `full` ends a phase when the stage's bytes have landed, and `empty` when every warp that
//! reads them, in every CTA of a multicast, has done so. Both turn over once a lap, so a parity tells laps apart.

use super::Region;
use crate::abi::Divisor;
use crate::ptx::mbarrier::Mbarrier;
use crate::ptx::{cluster, float, memory, warp};
use core::marker::PhantomData;

/// What one stage holds: a [`SharedTile`](super::SharedTile), or a pair of them.
pub trait Stage: Copy {
    /// Its size, a multiple of 1024.
    const BYTES: u32;

    /// The one that lies at `start`.
    fn at(start: Region) -> Self;
}

impl<A: Stage, B: Stage> Stage for (A, B) {
    const BYTES: u32 = A::BYTES + B::BYTES;

    #[inline(always)]
    fn at(start: Region) -> Self {
        (A::at(start), B::at(start.after(A::BYTES)))
    }
}

/// Where a ring lies, in bytes from the start of dynamic shared memory, and who uses it. The numbers may be constants,
/// or come from a kernel's parameters.
#[derive(Clone, Copy)]
pub struct RingLayout {
    pub start: u32,
    pub stages: u32,
    pub stage_bytes: u32,
    /// The `full` barriers, of 8 bytes each, and how many there is room for before the `empty` ones.
    pub barriers: u32,
    pub most_stages: u32,
    /// The arrivals that fill a stage.
    pub writers: u32,
    /// The CTAs, the first of the cluster, that multicast into each other's stages, or 1.
    pub ctas: u32,
}

impl RingLayout {
    /// The usual layout: stages of `S`, which one thread of this CTA fills.
    #[inline(always)]
    pub fn of<S: Stage>(start: u32, stages: u32, barriers: u32) -> Self {
        Self { start, stages, stage_bytes: S::BYTES, barriers, most_stages: stages, writers: 1, ctas: 1 }
    }
}

/// One thread's position in a ring. Each role walks round with a copy of its own.
#[derive(Clone, Copy)]
pub struct Ring<S> {
    layout: RingLayout,
    stage: u32,
    parity: u32,
    holds: PhantomData<S>,
}

impl<S: Stage> Ring<S> {
    /// The start of the first lap.
    #[inline(always)]
    pub fn new(layout: RingLayout) -> Self {
        Self { layout, stage: 0, parity: 0, holds: PhantomData }
    }

    /// The same ring, in a cluster of `ctas` that multicast into each other's stages. A stage is then
    /// empty only once all have released it.
    #[inline(always)]
    pub fn multicast(self, ctas: u32) -> Self {
        Self { layout: RingLayout { ctas, ..self.layout }, ..self }
    }

    /// Sets up this warp's share of the barriers, for stages that `readers` warps of each CTA read. One takes some 70
    /// clocks, whichever lanes do it, so several warps help.
    ///
    /// # Safety
    /// One thread of each of `warps` warps calls it, in the [prologue](super::prologue).
    #[inline(always)]
    pub unsafe fn init(mut self, warp: u32, warps: u32, readers: u32) {
        self.stage = warp;
        while self.stage < self.layout.stages {
            float::keep_rolled();
            // SAFETY: this stage is this warp's to set up, and nobody uses it before the prologue ends.
            unsafe {
                self.full().init(self.layout.writers);
                self.empty().init(readers * self.layout.ctas);
            }
            self.stage += warps;
        }
    }

    /// Waits until the next stage may be filled. On the first lap it may.
    ///
    /// # Safety
    /// The stage before was filled, and this is the ring's only producer.
    #[inline(always)]
    pub unsafe fn acquire(&mut self) -> Empty<S> {
        // SAFETY: a lone producer has waited for this stage on every lap.
        unsafe { self.acquire_every(1) }
    }

    /// The same for one of several producers, which takes every `step`th stage.
    ///
    /// # Safety
    /// The stage has been released from the lap before last. A producer knows that from its previous wait, if stages are
    /// released in order or it fills the same stages on every lap.
    #[inline(always)]
    pub unsafe fn acquire_every(&mut self, step: u32) -> Empty<S> {
        let stage = *self;
        // SAFETY: the barrier is not a lap behind, and cannot be ahead until we fill the stage.
        unsafe { stage.empty().wait(stage.parity ^ 1) };
        self.advance(step);
        Empty(stage)
    }

    /// Waits until every stage has been released. A producer that multicasts ends so: its CTA's barriers must outlive
    /// the other CTAs' last arrivals on them.
    ///
    /// # Safety
    /// As for [`acquire`](Self::acquire).
    #[inline(always)]
    pub unsafe fn drain(mut self) {
        for _ in 0..self.layout.stages {
            // SAFETY: the lone producer waits for each stage once more, and no consumer waits for it to be filled.
            let _ = unsafe { self.acquire() };
        }
    }

    /// Waits until the next stage may be read.
    ///
    /// # Safety
    /// Every stage before this one has been seen full, by this warp or by one that it has since waited for.
    #[inline(always)]
    pub unsafe fn wait(&mut self) -> Full<S> {
        let stage = *self;
        // SAFETY: the barrier is not a lap behind, and cannot be ahead until we release the stage.
        unsafe { stage.full().wait(stage.parity) };
        *self = stage.next();
        Full(stage)
    }

    /// The same position, from one lane. ptxas then knows that all agree, and keeps it in uniform registers.
    #[doc(hidden)]
    #[inline(always)]
    pub fn agreed(self) -> Self {
        Self { stage: warp::from_lane(self.stage, 0), parity: warp::from_lane(self.parity, 0), ..self }
    }

    /// One stage on. Unlike `advance`, this stays in uniform registers.
    #[inline(always)]
    fn next(&self) -> Self {
        let wraps = self.stage + 1 == self.layout.stages;
        Self { stage: if wraps { 0 } else { self.stage + 1 }, parity: self.parity ^ u32::from(wraps), ..*self }
    }

    /// The next stage, without waiting for it or moving on.
    ///
    /// # Safety
    /// It is neither read nor released unless it is known to be full.
    #[inline(always)]
    pub unsafe fn peek(&self) -> Full<S> {
        Full(*self)
    }

    /// Moves on by at most a lap.
    #[inline(always)]
    pub fn advance(&mut self, stages: u32) {
        self.stage += stages;
        if self.stage >= self.layout.stages {
            (self.stage, self.parity) = (self.stage - self.layout.stages, self.parity ^ 1);
        }
    }

    /// Passes over stages that another consumer reads. `lap` is the number of stages.
    #[inline(always)]
    pub fn skip(&mut self, stages: u32, lap: &Divisor) {
        let (laps, stage) = lap.divide(self.stage + stages);
        (self.stage, self.parity) = (stage, self.parity ^ (laps & 1));
    }

    #[inline(always)]
    fn tiles(&self) -> S {
        S::at(Region::at(self.layout.start).after(self.stage * self.layout.stage_bytes))
    }

    #[inline(always)]
    fn full(&self) -> Mbarrier {
        Mbarrier(memory::dynamic_shared() + self.layout.barriers + self.stage * 8)
    }

    #[inline(always)]
    fn empty(&self) -> Mbarrier {
        Mbarrier(self.full().0 + self.layout.most_stages * 8)
    }
}

/// A stage that a producer holds, and must fill.
#[must_use = "the consumers wait for this stage"]
pub struct Empty<S>(Ring<S>);

impl<S: Stage> Empty<S> {
    /// Its number in the ring.
    #[inline(always)]
    pub fn index(&self) -> u32 {
        self.0.stage
    }

    /// Its tiles.
    #[inline(always)]
    pub fn tiles(&self) -> S {
        self.0.tiles()
    }

    /// The barrier on which copies into it count.
    #[inline(always)]
    pub fn barrier(&self) -> Mbarrier {
        self.0.full()
    }

    /// Says that the stage is full once all its bytes have landed. Returns its tiles, and the barrier for their copies.
    ///
    /// # Safety
    /// One thread calls it, and copies of exactly those bytes follow.
    #[inline(always)]
    pub unsafe fn fill(self) -> (S, Mbarrier) {
        // SAFETY: this is the phase's one arrival, and the copies bring these bytes.
        unsafe { self.barrier().arrive_expecting(S::BYTES) };
        (self.tiles(), self.barrier())
    }
}

/// A stage that a consumer's warp holds, and must release.
#[must_use = "the producer waits for this stage"]
pub struct Full<S>(Ring<S>);

impl<S: Stage> Full<S> {
    /// Its number in the ring.
    #[inline(always)]
    pub fn index(&self) -> u32 {
        self.0.stage
    }

    /// Its tiles.
    #[inline(always)]
    pub fn tiles(&self) -> S {
        self.0.tiles()
    }

    /// Tells each producer that writes this stage that our warp is done with it.
    ///
    /// # Safety
    /// The whole warp calls it, after its last read: a `wgmma`'s reads end at the wait that covers it.
    #[inline(always)]
    pub unsafe fn release(self) {
        // SAFETY: the warp is done with the stage, and taking `self` makes this the only release.
        unsafe { self.release_if(true, warp::lane()) }
    }

    /// [`release`](Self::release) if `on`, with no branch, for the thread whose `lane` this is.
    ///
    /// # Safety
    /// As for that, and it is `on` once.
    #[inline(always)]
    pub unsafe fn release_if(&self, on: bool, lane: u32) {
        let (ctas, empty) = (self.0.layout.ctas, self.0.empty());
        // SAFETY: each barrier counts on one arrival from this warp. A producer that multicasts stays until its last
        // stage is released.
        unsafe {
            empty.arrive_if(on & (ctas == 1) & (lane == 0));
            Mbarrier(cluster::address_in(if lane < ctas { lane } else { 0 }, empty.0))
                .arrive_in_cluster_if(on & (ctas > 1) & (lane < ctas));
        }
    }
}
