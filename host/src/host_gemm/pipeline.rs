//! Uploading, multiplying and downloading at once.
//!
//! Each stage has a thread and a stream, and buffers travel between them through channels. Threads, because moving
//! pageable memory takes the CPU. A stage that fails drops its channels, and that stops the others.

use super::matrix::{Matrix, Tile};
use super::mover::{Direction, Mover};
use super::tiling::{Launch, Step, Tiling};
use super::{Written, spawn};
use crate::driver::{OUT_OF_MEMORY, UNKNOWN};
use crate::view::Operand;
use crate::{Buffer, Complex, Error, Gemm, Gpu, Result, Scalar, Stream, View};
use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvError, Sender, channel};
use std::thread;

/// A product whose matrices have the tiling's sizes. `out` is mutable.
#[derive(Clone, Copy)]
pub(super) struct Job<'a, T, O> {
    pub gpu: &'a Gpu,
    pub tiling: Tiling,
    pub a: Matrix<'a, T>,
    pub b: Matrix<'a, T>,
    pub out: Matrix<'a, O>,
    pub alpha: Complex<f64>,
    pub beta: Complex<f64>,
    /// Of A and B.
    pub conjugates: [bool; 2],
    pub written: Option<Written<'a>>,
}

/// Room for a tile: a buffer for each of its blocks.
type Slot<T> = Vec<Buffer<T>>;

/// Where a stage takes one matrix's slots from, and where it passes them on.
struct Link<T> {
    from: Receiver<Slot<T>>,
    to: Sender<Slot<T>>,
}

/// Why a stage ended early.
enum Stop {
    Failed(Error),
    /// The stage that feeds it ended.
    Starved,
}

impl<T: Scalar, O: Scalar> Job<'_, T, O> {
    /// Only [`Error::Driver`] leaves the output partly written.
    pub fn run(&self) -> Result<()> {
        let has_written = AtomicBool::new(false);
        self.run_stages(&has_written).map_err(|error| match error {
            Error::Driver { .. } => error,
            _ if !has_written.into_inner() => error,
            Error::OutOfMemory { .. } => {
                Error::Driver { call: "a host GEMM", code: OUT_OF_MEMORY, message: error.to_string() }
            }
            _ => Error::Driver { call: "a host GEMM", code: UNKNOWN, message: error.to_string() },
        })
    }

    fn run_stages(&self, has_written: &AtomicBool) -> Result<()> {
        // A single step has nothing to overlap with, and would take less time than starting streams and threads.
        let overlaps = self.tiling.steps().nth(1).is_some();
        let work = if overlaps { self.gpu.stream() } else { self.gpu.common_stream() }?;
        let others = if overlaps { Some([self.gpu.stream()?, self.gpu.stream()?]) } else { None };
        let [up, down] = others.as_ref().map_or([&work; 2], <[_; 2]>::each_ref);
        work.set_scratch_limit(self.tiling.scratch_bytes);
        work.keep_plans();
        if overlaps {
            // A later step must not be the one to find that there is no room.
            work.begin()?.scratch(self.tiling.scratch_bytes)?;
        }
        let ([a_up, a_work], [b_up, b_work]) = (self.ring(up, 0)?, self.ring(up, 1)?);
        // An output that is not read skips the upload.
        let (out_up, out_work, out_down) = if self.tiling.shape.reads_out {
            let [out_up, out_work, out_down] = self.ring(up, 2)?;
            (Some(out_up), out_work, out_down)
        } else {
            let [out_work, out_down] = self.ring(up, 2)?;
            (None, out_work, out_down)
        };
        let upload = || self.upload(up, [a_up, b_up], out_up);
        let multiply = || self.multiply(&work, [a_work, b_work], out_work);
        let download = || self.download(down, out_down, has_written);

        let outcomes = if overlaps {
            up.synchronize()?;
            thread::scope(|scope| -> Result<_> {
                let (uploaded, downloaded) = (spawn(self.gpu, scope, upload)?, spawn(self.gpu, scope, download)?);
                Ok([multiply(), uploaded(), downloaded()])
            })?
        } else {
            [upload(), multiply(), download()]
        };
        // The pool gives up only memory whose release has been waited for. A failure here cannot touch the result.
        others.iter().flatten().chain(overlaps.then_some(&work)).for_each(|stream| _ = stream.synchronize());
        outcomes.into_iter().try_for_each(|outcome| match outcome {
            Err(Stop::Failed(error)) => Err(error),
            Ok(()) | Err(Stop::Starved) => Ok(()),
        })
    }

    fn slot<E: Scalar>(&self, stream: &Stream, matrix: usize) -> Result<Slot<E>> {
        (0..self.tiling.blocks_in_slot(matrix)).map(|_| stream.zeros(self.tiling.block_len(matrix))).collect()
    }

    /// Joins stages in a circle, with a matrix's slots waiting for the first.
    fn ring<E: Scalar, const STAGES: usize>(&self, stream: &Stream, matrix: usize) -> Result<[Link<E>; STAGES]> {
        let mut links = [(); STAGES].map(|()| channel()).map(|(to, from)| Link { from, to });
        for _ in 0..self.tiling.slots[matrix] {
            links[0].pass_on(self.slot(stream, matrix)?);
        }
        for stage in 1..STAGES {
            let (earlier, later) = links.split_at_mut(stage);
            std::mem::swap(&mut earlier[stage - 1].to, &mut later[0].to);
        }
        Ok(links)
    }

    fn upload(&self, stream: &Stream, operands: [Link<T>; 2], out: Option<Link<O>>) -> Result<(), Stop> {
        let mut movers = [&self.a, &self.b].map(|matrix| Mover::new(matrix, stream, Direction::Up));
        let mut out_mover = Mover::new(&self.out, stream, Direction::Up);
        for step in self.tiling.steps() {
            // B goes first: at a turn, A's slot is the last to come free.
            for index in [1, 0].into_iter().filter(|&index| step.loads[index]) {
                // SAFETY: a step's blocks are in the matrices, and the operands are borrowed for reading.
                let transfer = |block: &Tile, buffer: &mut Buffer<T>| unsafe { movers[index].transfer(block, buffer) };
                operands[index].relay(&self.tiling.blocks(&step, index), transfer)?;
            }
            if let Some(out) = out.as_ref().filter(|_| step.is_first) {
                // SAFETY: this tile of the output is written only after its slot has been passed on.
                out.relay(&self.tiling.blocks(&step, 2), |block, buffer| unsafe { out_mover.transfer(block, buffer) })?;
            }
        }
        Ok(())
    }

    fn multiply(&self, stream: &Stream, operands: [Link<T>; 2], out: Link<O>) -> Result<(), Stop> {
        let mut partials = if self.tiling.has_partial_sums() { self.slot(stream, 2)? } else { Slot::new() };
        let (mut kept, mut unfinished) = (HashMap::<(usize, Tile), Slot<T>>::new(), None);
        for step in self.tiling.steps() {
            let key = |index: usize| (index, step.tiles[index].clone());
            let mut take = |index: usize| kept.remove(&key(index)).map_or_else(|| operands[index].from.recv(), Ok);
            let (a, b) = (take(0)?, take(1)?);
            let mut results = unfinished.take().map_or_else(|| out.from.recv(), Ok)?;
            self.multiply_tiles(stream, &step, [&a, &b], &mut results, &mut partials)?;

            for (index, slot) in [a, b].into_iter().enumerate() {
                match step.keeps[index] {
                    true => _ = kept.insert(key(index), slot),
                    false => operands[index].pass_on(slot),
                }
            }
            match step.is_last {
                true => out.pass_on(results),
                false => unfinished = Some(results),
            }
        }
        Ok(())
    }

    /// Runs a step's launches, and waits. `partials` is empty unless the tiling has partial sums.
    fn multiply_tiles(
        &self,
        stream: &Stream,
        step: &Step,
        [a, b]: [&Slot<T>; 2],
        results: &mut Slot<O>,
        partials: &mut Slot<f32>,
    ) -> Result<()> {
        for Launch { blocks: [of_a, of_b, (block, place)], is_first, is_last } in self.tiling.launches(step) {
            let views =
                [a[of_a.1].view(self.a.device_layout(&of_a.0))?, b[of_b.1].view(self.b.device_layout(&of_b.0))?];
            let [a, b] =
                [0, 1].map(|i| View::<T>::new(Operand { is_conjugated: self.conjugates[i], ..views[i].operand() }));
            let with_beta = |beta: Complex<f64>| {
                let mut gemm = Gemm::new(a, b).alpha(self.alpha.re).beta(beta.re);
                gemm.request.imaginary = [self.alpha.im, beta.im];
                gemm
            };
            let continuing = |first_beta| with_beta(if is_first { first_beta } else { Complex::ONE });
            let layout = self.out.device_layout(&block);
            let results = results[place].view_mut(layout)?;
            match partials.get_mut(place) {
                None => continuing(self.beta).run(stream, results)?,
                Some(partial) if !is_last => continuing(Complex::ZERO).run(stream, partial.view_mut(layout)?)?,
                // As a bias, the earlier sums join the last ones before the one rounding.
                Some(partial) => with_beta(self.beta).bias(partial.view(layout)?).run(stream, results)?,
            }
        }
        stream.synchronize()
    }

    fn download(&self, stream: &Stream, out: Link<O>, has_written: &AtomicBool) -> Result<(), Stop> {
        let written = self.written.unwrap_or(&|_| ());
        let keeps_the_rest = self.written.is_some() && self.tiling.shape.reads_out;
        let mut mover = Mover::new(&self.out, stream, Direction::Down { written, keeps_the_rest });
        self.tiling.steps().filter(|step| step.is_last).try_for_each(|step| {
            out.relay(&self.tiling.blocks(&step, 2), |block, buffer| {
                has_written.store(true, Ordering::Relaxed);
                // SAFETY: the output is mutable, its blocks are disjoint, and this one's upload is over.
                unsafe { mover.transfer(block, buffer) }
            })
        })
    }
}

impl<T> Link<T> {
    /// The next stage may have finished, and then the slot is freed.
    fn pass_on(&self, slot: Slot<T>) {
        _ = self.to.send(slot);
    }

    /// Takes a slot, works on each block's buffer, and passes it on.
    fn relay(&self, blocks: &[Tile], mut work: impl FnMut(&Tile, &mut Buffer<T>) -> Result<()>) -> Result<(), Stop> {
        let mut slot = self.from.recv()?;
        blocks.iter().zip(&mut slot).try_for_each(|(block, buffer)| work(block, buffer))?;
        self.pass_on(slot);
        Ok(())
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<RecvError> for Stop {
    fn from(_: RecvError) -> Self {
        Self::Starved
    }
}
