//! Timing the plans of one workload against each other, as in a model. Their results are left to the tests.

use super::arena::Filled;
use super::workload::{Action, Workload};
use crate::failure::Result;
use crate::session::Session;
use crate::timing::{capture, paired_medians, turn_order};
use ferrogemm::internal::{self, Modelled};
use ferrogemm::{Attention, Element, Event, Float, Gemm, Graph, Multiplies, Stream, ViewMut};

/// A plan's turn lasts about this long, or for one call.
const BURST_SECONDS: f64 = 80e-6;
const MOST_CALLS: usize = 10;
/// Shorter calls are replayed from a graph, or the host's cost would be what is measured.
const GRAPH_BELOW_SECONDS: f64 = 100e-6;
/// The turns that are timed. One more goes first, and lets the host get ahead of the GPU.
const ROUNDS: usize = 3;

/// About how long a plan of so many `seconds` keeps the GPU in a race.
pub fn duration(seconds: f64) -> f64 {
    (ROUNDS + 1) as f64 * seconds.max(BURST_SECONDS)
}

/// Queues one call by a plan.
struct Run<'a>(&'a Stream, &'a Modelled);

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

/// A race that has been queued. The host prepares the next while the GPU runs it.
pub struct Race {
    /// Each plan's calls in a turn, and its graph of them.
    calls: Vec<usize>,
    _graphs: Vec<Option<Graph>>,
    /// Whose turn lies between each event and the next.
    turns: Vec<usize>,
    events: Vec<Event>,
}

impl Race {
    /// Queues a race of the `plans`, which come with their modelled times. Each call follows the foreign kernel.
    pub fn start(session: &Session, workload: &Workload, memory: &Filled, plans: &[(Modelled, f64)]) -> Result<Self> {
        let (stream, foreign) = (&session.stream, session.foreign()?);
        // All have as many calls as they can alike, so that what a burst itself costs does not change their order.
        let most_calls = if session.is_emulated() { 1 } else { MOST_CALLS };
        let calls = |seconds: f64| ((BURST_SECONDS / seconds).ceil() as usize).clamp(1, most_calls);
        let fastest = plans.iter().map(|&(_, seconds)| seconds).fold(f64::INFINITY, f64::min);
        let calls: Vec<_> = plans.iter().map(|&(_, seconds)| calls(fastest.max(seconds / 2.0))).collect();

        let mut queued = 0;
        let mut burst = |stream: &Stream, index: usize| -> Result<()> {
            for _ in 0..calls[index] {
                queued += 1;
                if !session.is_emulated() {
                    foreign.queue(stream)?;
                }
                // SAFETY: the arena made this memory for the workload and is borrowed. Only this stream uses it, so the
                // next workload's use follows ours.
                unsafe { workload.act(memory.for_call(queued), Run(stream, &plans[index].0)) }?;
            }
            Ok(())
        };
        let is_short = fastest < GRAPH_BELOW_SECONDS;
        let graph = |index| is_short.then(|| capture(stream, |stream| burst(stream, index))).transpose();
        let graphs = (0..plans.len()).map(graph).collect::<Result<Vec<_>>>()?;

        let turns: Vec<usize> = (0..=ROUNDS).flat_map(|round| turn_order(round, plans.len())).collect();
        let mut events = vec![stream.record()?];
        for &index in &turns {
            match &graphs[index] {
                Some(graph) => graph.launch(stream)?,
                None => burst(stream, index)?,
            }
            events.push(stream.record()?);
        }
        Ok(Self { calls, _graphs: graphs, turns, events })
    }

    /// Waits for its end, and gives the seconds of one call by each plan. The emulator gives none.
    pub fn finish(self, session: &Session) -> Result<Vec<f64>> {
        self.events[self.turns.len()].synchronize()?;
        if session.is_emulated() {
            return Ok(Vec::new());
        }
        let (plans, foreign) = (self.calls.len(), session.foreign()?);
        let mut rounds = vec![vec![0.0; plans]; ROUNDS + 1];
        for (turn, (&index, ends)) in self.turns.iter().zip(self.events.windows(2)).enumerate() {
            rounds[turn / plans][index] = ends[1].elapsed_since(&ends[0])?.as_secs_f64() / self.calls[index] as f64;
        }
        Ok(paired_medians(&rounds[1..]).into_iter().map(|seconds| foreign.without(seconds)).collect())
    }
}
