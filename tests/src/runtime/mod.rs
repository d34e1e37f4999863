//! Memory, streams, threads and graphs: that work happens in the right order, and that misuse is an error.
//!
//! The emulator runs queued work as late as it may, so a missing wait always shows there. On a GPU, [`stall`] holds
//! back the stream that should be waited for.

mod drivers;
mod failures;
mod foreign;
mod graphs;
mod heap;
mod host;
mod modules;
mod scratch;
mod stamps;
mod streams;
mod transfers;

use crate::harness::{Case, Outcome, within};
use ferrogemm::internal::{self, Candidate};
use ferrogemm::{Buffer, Error, Gemm, Layout, Result, Stream, f16};
use std::time::Duration;

pub fn cases() -> Vec<Case> {
    within(vec![
        ("drivers", drivers::cases()),
        ("failures", failures::cases()),
        ("foreign", foreign::cases()),
        ("graphs", graphs::cases()),
        ("heap", heap::cases()),
        ("host", host::cases()),
        ("modules", modules::cases()),
        ("scratch", scratch::cases()),
        ("stamps", stamps::cases()),
        ("streams", streams::cases()),
        ("transfers", transfers::cases()),
    ])
}

const LEN: usize = 256;

fn stall(stream: &Stream) -> Outcome {
    if !stream.gpu().is_emulated() {
        stream.callback(|| std::thread::sleep(Duration::from_millis(20)))?;
    }
    Ok(())
}

fn filled(stream: &Stream, value: i32) -> Result<Buffer<i32>> {
    stream.upload(&[value; LEN])
}

fn copy(stream: &Stream, from: &Buffer<i32>, to: &mut Buffer<i32>) -> Result<()> {
    stream.copy(from.view([LEN])?, to.view_mut([LEN])?)
}

fn is_invalid<T>(result: Result<T>, name: &str) -> bool {
    matches!(result, Err(Error::InvalidArgument { argument, .. }) if argument == name)
}

/// The position of each element, in row-major order.
fn positions(layout: &Layout) -> Vec<usize> {
    layout.sizes().iter().zip(layout.strides()).fold(vec![layout.start()], |outer, (&size, &stride)| {
        let along = |base: usize| (0..size as isize).map(move |index| base.wrapping_add_signed(index * stride));
        outer.into_iter().flat_map(along).collect()
    })
}

/// A product that uses scratch, because its plan repacks A.
struct Product {
    a: Buffer<f16>,
    b: Buffer<f16>,
    plan: Candidate,
}

impl Product {
    const SIDE: usize = 16;
    const K: usize = 1024;

    /// Every output is `value` times [`K`](Self::K).
    fn new(stream: &Stream, value: f32) -> Result<Self> {
        let filled = |value, len| stream.upload(&vec![f16::from_f32(value); len]);
        let (a, b) = (filled(value, 4 * Self::SIDE * Self::K)?, filled(1.0, Self::SIDE * Self::K)?);
        let mut out = stream.zeros::<f32>(LEN)?;
        let plans = internal::candidates(&Self::gemm(&a, &b)?, stream, &out.view_mut([Self::SIDE; 2])?)?;
        let plan = plans.into_iter().find(|plan| plan.label.contains("repacking")).expect("a plan that repacks");
        Ok(Self { a, b, plan })
    }

    fn gemm<'a>(a: &'a Buffer<f16>, b: &'a Buffer<f16>) -> Result<Gemm<'a, f16>> {
        let a = a.view(Layout::strided([Self::SIDE, Self::K], [3 * Self::K as isize + 2, 3]))?;
        Ok(Gemm::new(a, b.view([Self::K, Self::SIDE])?))
    }

    fn run(&self, stream: &Stream, out: &mut Buffer<f32>) -> Result<()> {
        internal::run_candidate(&Self::gemm(&self.a, &self.b)?, stream, out.view_mut([Self::SIDE; 2])?, &self.plan)
    }
}
