//! Timing the plans of one workload against each other. Their results are left to the tests.
//!
//! Each plan is timed in the two ways that programs call: as in a model, behind a foreign kernel and on cold weights; and
//! repeated back to back. The foreign kernel is the one that notes the time, so each call has its own.

use super::arena::Filled;
use super::timings::Times;
use super::workload::{Action, Memory, Workload};
use crate::failure::Result;
use crate::timing::{capture, median, paired_medians, turn_order};
use ferrogemm::internal::{self, Modelled};
use ferrogemm::{Attention, Buffer, Element, Float, Gemm, Graph, Multiplies, Stream, ViewMut};

/// Longer calls are timed one at a time, since what comes before them hardly matters. They need no graph either.
const LONG_SECONDS: f64 = 60e-6;
/// The calls of a turn, as in a model. The first only brings the kernel's code into the caches.
const SINGLE_CALLS: usize = 3;
/// Calls are repeated for about this long, and at least twice.
const REPEATED_SECONDS: f64 = 60e-6;
const MOST_REPEATS: usize = 8;
const ROUNDS: usize = 3;

/// The calls in each timed part of a turn, for a plan of so many `seconds`.
fn parts(seconds: f64) -> Vec<usize> {
    let repeats = ((REPEATED_SECONDS / seconds).ceil() as usize).clamp(2, MOST_REPEATS);
    if seconds > LONG_SECONDS { vec![1] } else { [vec![1; SINGLE_CALLS], vec![repeats]].concat() }
}

/// About how long a plan of so many `seconds` keeps the GPU in a race.
pub fn duration(seconds: f64) -> f64 {
    (ROUNDS * parts(seconds).iter().sum::<usize>()) as f64 * seconds
}

/// Queues one call by a plan.
pub struct Run<'a>(pub &'a Stream, pub &'a Modelled);

impl Action for Run<'_> {
    type Output = ();

    fn product<A: Multiplies<A>, O: Element>(self, gemm: Gemm<A>, out: ViewMut<O>) -> ferrogemm::Result<()> {
        let Modelled::Product(candidate) = self.1 else { unreachable!("a product's plans are for products") };
        internal::run_candidate(&gemm, self.0, out, candidate)
    }

    fn attention<T: Float>(self, attention: Attention<T>, out: ViewMut<T>) -> ferrogemm::Result<()> {
        let key = self.1.key();
        internal::run_attention(&attention, self.0, out, None, |plans| plans.iter().position(|plan| plan.key() == key))
    }
}

/// Queues one call by the plan with this number.
pub type Caller<'a> = &'a dyn Fn(&Stream, usize, Memory) -> Result<()>;

/// A race that has been queued. The host prepares the next while the GPU runs it.
pub struct Race {
    parts: Vec<usize>,
    plans: usize,
    stamps: Buffer<u64>,
    _graphs: Vec<Graph>,
}

impl Race {
    /// Queues a race of so many `plans`, of which the fastest should take about `seconds`. It calls `before` once the host's
    /// slow work is done.
    pub fn start(
        stream: &Stream,
        (workload, memory): (&Workload, &Filled),
        (plans, seconds): (usize, f64),
        call: Caller,
        before: impl FnOnce() -> Result<()>,
    ) -> Result<Self> {
        let parts = if stream.gpu().is_emulated() { vec![1] } else { parts(seconds) };
        // A turn has an empty part too, which shows what noting the time takes.
        let (mut stamps, mut copy) = (stream.zeros(1 + ROUNDS * plans * (parts.len() + 2))?, 0);
        let mut turn = |stream: &Stream, plan: usize| -> Result<()> {
            for &calls in parts.iter().chain(&[0]) {
                internal::stamp(stream, &mut stamps)?;
                for _ in 0..calls {
                    copy += usize::from(calls == 1 || workload.has("cold"));
                    call(stream, plan, memory.with_copy(copy))?;
                }
            }
            Ok(internal::stamp(stream, &mut stamps)?)
        };
        let graphs = (0..plans).filter(|_| parts.len() > 1).map(|plan| capture(stream, |stream| turn(stream, plan)));
        let graphs = graphs.collect::<Result<Vec<_>>>()?;
        before()?;
        for plan in turns(plans) {
            match graphs.get(plan) {
                Some(graph) => graph.launch(stream)?,
                None => turn(stream, plan)?,
            }
        }
        Ok(Self { parts, plans, stamps, _graphs: graphs })
    }

    /// Waits for its end, and gives each plan's times. The emulator gives none.
    pub fn finish(self, stream: &Stream) -> Result<Vec<Times>> {
        let stamps = stream.download(&self.stamps)?;
        if stream.gpu().is_emulated() {
            return Ok(Vec::new());
        }
        let lengths = |stamps: &[u64]| stamps.windows(2).map(|ends| (ends[1] - ends[0]) as f64 / 1e9).collect();
        let lengths: Vec<Vec<f64>> = stamps[1..].chunks(self.parts.len() + 2).map(lengths).collect();
        let (last, empty) = (self.parts.len() - 1, median(lengths.iter().map(|turn| turn[self.parts.len()]).collect()));
        let time = |parts: std::ops::RangeInclusive<usize>| {
            let mut rounds = vec![vec![0.0; self.plans]; ROUNDS];
            for (index, (plan, turn)) in turns(self.plans).zip(&lengths).enumerate() {
                // Noise must not make the time of a tiny call vanish.
                let all: f64 = turn[parts.clone()].iter().map(|length| (length - empty).max(empty / 4.0)).sum();
                rounds[index / self.plans][plan] = all / self.parts[parts.clone()].iter().sum::<usize>() as f64;
            }
            paired_medians(&rounds)
        };
        let (in_model, repeated) = (time(last.min(1)..=last.saturating_sub(1)), time(last..=last));
        Ok(in_model.into_iter().zip(repeated).map(|(in_model, repeated)| Times { in_model, repeated }).collect())
    }
}

/// Whose turn it is, round after round.
fn turns(plans: usize) -> impl Iterator<Item = usize> {
    (0..ROUNDS).flat_map(move |round| turn_order(round, plans))
}
