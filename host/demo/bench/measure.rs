//! One row of a benchmark: check our result, then time it beside the peer's.

use super::{
    host_cost,
    row::{Accuracy, Outcome, Row},
    variants,
};
use crate::{
    case::Tally,
    cublas::Peer,
    failure::{Failure, Result},
    number::{Input, Precision},
    problem::Problem,
    session::Session,
    timing::{self, Contender, Effort},
};
use ferrogemm::internal::abi::{self, Arch};
use ferrogemm::{
    Error, Stream,
    internal::{self, Candidate},
};

pub struct Method {
    pub effort: Effort,
    /// Run a foreign kernel before each call.
    pub in_model: bool,
    /// Leave out the kernels that only Hopper runs.
    pub portable: bool,
    /// Time the host's part of a call, not the GPU's.
    pub host_cost: bool,
    /// How many of the planner's candidates to time one by one.
    pub variants: usize,
    /// If any, only candidates whose label contains one of these.
    pub labels: Vec<String>,
    pub explain: bool,
}

impl Default for Method {
    fn default() -> Self {
        let effort = Effort::CAREFUL;
        Self {
            effort,
            in_model: false,
            portable: false,
            host_cost: false,
            variants: 0,
            labels: Vec::new(),
            explain: false,
        }
    }
}

impl Method {
    /// The seconds of one call of each contender: see [`timing::race`].
    pub fn race(&self, session: &Session, contenders: &[Contender], cycle: usize, effort: Effort) -> Result<Vec<f64>> {
        match self.in_model {
            true => session.foreign()?.race(&session.stream, contenders, cycle, effort),
            false => timing::race(&session.stream, contenders, cycle, effort),
        }
    }

    /// The planner's choice, then the other candidates that are to be timed.
    pub fn candidates<T: Input>(&self, stream: &Stream, problem: &Problem<T>) -> Result<Vec<Candidate>> {
        let mut candidates = problem.with_gemm(0, |gemm, out| internal::candidates(&gemm, stream, &out))?;
        if self.portable {
            let needs_hopper = |name| abi::kernels().any(|kernel| kernel.name == name && kernel.arch == Arch::Sm90a);
            candidates.retain(|candidate| !needs_hopper(candidate.kernel));
        }
        let wanted = |label: &str| self.labels.is_empty() || self.labels.iter().any(|text| label.contains(text));
        let kept =
            candidates.into_iter().enumerate().filter(|(rank, candidate)| *rank == 0 || wanted(&candidate.label));
        Ok(kept.map(|(_, candidate)| candidate).take(self.variants.max(1)).collect())
    }
}

/// Any failure becomes the row's outcome, so that the other rows still run.
pub fn measure<T: Input>(session: &Session, problem: &Problem<T>, method: &Method) -> Row {
    let mut row = Row::of(&problem.case);
    row.outcome = match fill(&mut row, session, problem, method) {
        Ok(()) => Outcome::Correct,
        Err(Failure::Library(Error::Unsupported(reason))) => Outcome::Skipped(reason),
        Err(failure) => Outcome::Failed(failure.to_string()),
    };
    row
}

fn fill<T: Input>(row: &mut Row, session: &Session, problem: &Problem<T>, method: &Method) -> Result<()> {
    let stream = &session.stream;
    let candidates = method.candidates(stream, problem);
    let chosen = candidates.iter().flatten().next();
    row.kernel = chosen.map(|chosen| chosen.label.clone());
    if method.explain && chosen.is_some() {
        row.explanation = Some(problem.with_gemm(0, |gemm, out| gemm.explain(stream, out))?);
    }

    let ours = |stream: &Stream, call| match (method.portable, chosen) {
        (true, Some(chosen)) => variants::run(stream, problem, chosen, call),
        (true, None) => Err(Error::Unsupported("no portable kernel takes this product".into()).into()),
        (false, _) => problem.run(stream, call),
    };
    let checked = problem.check(stream, || ours(stream, 0));
    // After a fault in a kernel nothing else can run, and the check has said why.
    if checked.is_err() && stream.synchronize().is_err() {
        return checked;
    }
    let peers = peers(row, session, problem, method);
    if checked.is_ok() && problem.case.precision == Precision::Split {
        row.accuracy = Some(accuracy(stream, problem, &ours, &peers)?);
    }
    let is_timed = !session.is_emulated() && problem.case.tally != Tally::Accuracy;
    if is_timed {
        time(row, session, problem, checked.is_ok().then_some(&ours), &peers, method)?;
    }
    if method.variants > 0 && problem.case.tally != Tally::Accuracy {
        row.variants = variants::measure(session, problem, candidates.as_deref().unwrap_or_default(), method);
    }
    checked
}

/// The peers that work. The row is told why any other does not.
fn peers<'s, T: Input>(row: &mut Row, session: &'s Session, problem: &Problem<T>, method: &Method) -> Vec<Peer<'s>> {
    let Some(cublas) = session.cublas() else { return Vec::new() };
    let mut note = |text: String| row.explanation.get_or_insert_default().push_str(&format!("\n{text}"));
    let offered = problem.peers(session, cublas).unwrap_or_else(|failure| vec![Err(failure)]);
    if offered.is_empty() {
        note("cuBLAS has no kernel for this product".into());
    }
    let works = |peer: Result<_>| peer.inspect_err(|failure| note(format!("a peer is left out: {failure}"))).ok();
    // cuBLASLt is handed a finished plan, so it does only part of the host's work for a call.
    offered.into_iter().filter_map(works).take(if method.host_cost { 1 } else { usize::MAX }).collect()
}

fn accuracy<T: Input>(stream: &Stream, problem: &Problem<T>, ours: Contender, peers: &[Peer]) -> Result<Accuracy> {
    ferrogemm::internal::count_panels(stream)?;
    let error = problem.error(stream, || ours(stream, 0))?;
    let panels = ferrogemm::internal::take_panel_counts(stream)?;
    let fell_back = (panels.split + panels.fell_back > 0).then_some(panels.fell_back > 0);
    let theirs = peers.iter().map(|peer| problem.error(stream, || peer.run(stream, 0))).collect::<Result<Vec<_>>>()?;
    Ok(Accuracy { error, peer_error: theirs.into_iter().min_by(f64::total_cmp), fell_back })
}

/// Without `ours`, the peers are timed alone.
fn time<T: Input>(
    row: &mut Row,
    session: &Session,
    problem: &Problem<T>,
    ours: Option<Contender>,
    peers: &[Peer],
    method: &Method,
) -> Result<()> {
    // Graphs of single calls are among a grouped product's peers, and a graph cannot be captured into another.
    // So each call of ours is a graph's launch too.
    let (stream, is_grouped) = (&session.stream, problem.case.is_grouped());
    let effort = Effort { graphs: method.effort.graphs && !is_grouped, ..method.effort };
    let capture = |ours: Contender| timing::capture(stream, |stream| ours(stream, 0));
    let graph = ours.filter(|_| is_grouped && method.effort.graphs).map(capture).transpose()?;
    let replay = graph.as_ref().map(|graph| |stream: &Stream, _| Ok(graph.launch(stream)?));
    let ours = replay.as_ref().map(|replay| replay as Contender).or(ours);

    let theirs: Vec<_> = peers.iter().map(|peer| |stream: &Stream, call| peer.run(stream, call)).collect();
    let contenders: Vec<_> = ours.into_iter().chain(theirs.iter().map(|run| run as Contender)).collect();
    let mut seconds = match (contenders.is_empty(), method.host_cost) {
        (true, _) => Vec::new(),
        (_, true) => host_cost::race(stream, &contenders, effort)?,
        (_, false) => method.race(session, &contenders, problem.cycle(), effort)?,
    };
    row.seconds = ours.map(|_| seconds.remove(0));
    row.peers = peers.iter().map(|peer| peer.name).zip(seconds).collect();
    if method.explain {
        let times = row.peers.iter().map(|(name, seconds)| format!("\n{name}: {}", crate::table::time(*seconds)));
        row.explanation.get_or_insert_default().extend(times);
    }
    if method.host_cost {
        row.flops = None;
    }
    Ok(())
}
