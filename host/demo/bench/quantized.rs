//! The suite `quantized`: cold layers with 4-bit weights against cuBLAS in bf16, and GGUF's kinds against those.

use super::{
    Arguments,
    measure::Method,
    report::{Outcome, Report, Row},
    suites::{NT, Suite},
    variants::{self, Variant},
};
use crate::{
    case::Case,
    failure::{Failure, Result},
    number::Dtype,
    pool::Pool,
    problem::{Problem, pool_for},
    session::Session,
    timing::{self, Contender, Effort},
};
use ferrogemm::internal::{self, WeightsPlan};
use ferrogemm::{Code, Layout, Stream, ViewMut, WeightParts, Weights, WeightsGemm, bf16, f16};
use std::ops::RangeInclusive;

/// The n and k of the layers of Llama 3 8B, and of two of 70B.
const LAYERS: [[usize; 2]; 6] = [[4096, 4096], [6144, 4096], [28672, 4096], [4096, 14336], [8192, 8192], [8192, 28672]];
const EMULATED_LAYER: [usize; 2] = [32, 256];
const GROUP: usize = 128;
/// A check compares so many tokens and channels.
const CHECKED: usize = 8;

/// A kind of GGUF's.
#[derive(Clone, Copy)]
struct Gguf {
    name: &'static str,
    code: Code,
    /// Those of a weight in a file, by which its speed is judged.
    bits: f64,
    sub_group: Option<usize>,
}

const GGUF: [Gguf; 4] = [
    Gguf { name: "Q4_0", code: Code::Int4, bits: 4.5, sub_group: None },
    Gguf { name: "Q4_K", code: Code::Int4, bits: 4.5, sub_group: Some(32) },
    Gguf { name: "Q6_K", code: Code::Int6, bits: 6.5625, sub_group: Some(16) },
    Gguf { name: "Q8_0", code: Code::Int8, bits: 8.5, sub_group: None },
];

/// One row. Without a kind, its weights are int4 in groups of 128.
struct Setting {
    kind: Option<Gguf>,
    case: Case,
}

/// Each part of the suite has a figure of its own.
fn sections(is_emulated: bool) -> [(&'static str, Vec<Setting>); 4] {
    let settings = |kinds: &[Option<Gguf>], tokens: &[usize]| {
        let layers = if is_emulated { &[EMULATED_LAYER] } else { &LAYERS[..] };
        let rows = kinds
            .iter()
            .flat_map(|kind| layers.iter().flat_map(move |layer| tokens.iter().map(move |m| (kind, layer, m))));
        let setting = |(&kind, &[n, k], &m): (&Option<Gguf>, &[usize; 2], _)| {
            let origin = kind.map_or("int4", |kind| kind.name).to_owned();
            Setting { kind, case: Case { origin, rotate_b: true, ..Case::new(Dtype::Bf16, [m, n, k]).transposed(NT) } }
        };
        rows.map(setting).collect()
    };
    [
        ("1 to 16 tokens", settings(&[None], &[1, 4, 8, 16])),
        ("64 tokens", settings(&[None], &[64])),
        ("512 tokens and more", settings(&[None], &[512, 2048])),
        ("GGUF against int4's bandwidth", settings(&GGUF.map(Some), &[1, 16])),
    ]
}

pub fn run(arguments: &Arguments, emulate: bool) -> Result<()> {
    if arguments.suites != [Suite::Quantized] {
        return Err(Failure::Input("`quantized` has peers of its own; run it alone".into()));
    }
    if !internal::has_weights_kernels() {
        let advice = "build or install it with `--features kernels-weights`";
        return Err(Failure::Input(format!("this gemm-demo lacks the kernels for quantised weights; {advice}")));
    }
    let session = Session::open_quietly(emulate)?;
    let sections =
        sections(session.is_emulated()).map(|(name, rows)| (name, arguments.select(rows, |row| row.case.name())));
    if sections.iter().all(|(_, rows)| rows.is_empty()) {
        return Err(arguments.nothing_selected());
    }
    let pool = pool_for::<bf16>(&session, sections.iter().flat_map(|(_, rows)| rows).map(|row| &row.case))?;
    let peer = session.cublas().map(|cublas| format!("{} in bf16", cublas.name));
    let mut report = Report::against(&session, arguments.json, peer, ["m×n×k", "TB/s", "peer", "kernel"]);
    report.say(&session.banner);
    let bench = Bench { session: &session, pool: &pool, method: arguments.method(Suite::Quantized) };
    let outcome = sections.iter().filter(|(_, rows)| !rows.is_empty()).try_for_each(|(name, rows)| {
        report.begin(&format!("quantized, {name}"), if arguments.in_model { "as in a model" } else { "" }, rows.len());
        let layer = |row: &Setting| (row.case.origin.clone(), row.case.n, row.case.k);
        rows.chunk_by(|a, b| layer(a) == layer(b)).try_for_each(|rows| bench.layer(rows, &mut report))
    });
    report.finish(arguments.plot.as_deref()).and(outcome)
}

struct Bench<'a> {
    session: &'a Session,
    /// Its inputs start with the activations.
    pool: &'a Pool<bf16>,
    method: Method,
}

/// A layer's weights, often enough that each has left L2 before its next turn.
struct Cold {
    copies: Vec<Weights>,
    /// Those that count towards its speed.
    bytes: f64,
    /// Some channels, and their weights.
    sample: Vec<(usize, Vec<f32>)>,
}

/// A few of a range, with both its ends.
fn spread(range: RangeInclusive<usize>) -> Vec<usize> {
    let mut picks: Vec<_> =
        (0..CHECKED).map(|i| range.start() + i * (range.end() - range.start()) / (CHECKED - 1)).collect();
    picks.dedup();
    picks
}

impl Bench<'_> {
    /// Adds rows that differ only in their tokens.
    fn layer(&self, settings: &[Setting], report: &mut Report) -> Result<()> {
        let Setting { kind, case } = &settings[0];
        let plain = self.cold(None, [case.n, case.k])?;
        let gguf = kind.map(|kind| self.cold(Some(kind), [case.n, case.k])).transpose()?;
        for Setting { case, .. } in settings {
            let mut row = Row { name: case.name(), ..Row::default() };
            if let Err(failure) = self.fill(&mut row, case, &plain, gguf.as_ref()) {
                row.outcome = Outcome::Failed(failure.to_string());
            }
            report.add(row);
        }
        Ok(())
    }

    fn cold(&self, kind: Option<Gguf>, sizes @ [n, k]: [usize; 2]) -> Result<Cold> {
        let stream = &self.session.stream;
        let make = || match kind {
            Some(kind) => random_weights(stream, kind, sizes),
            None => Ok(Weights::quantize(stream, self.pool.inputs.view(sizes)?, Code::Int4, GROUP)?),
        };
        let mut copies = vec![make()?];
        while copies.len() * copies[0].bytes() < 3 * self.session.l2_bytes() && !self.session.is_emulated() {
            copies.push(make()?);
        }
        let mut whole = stream.zeros::<f32>(n * k)?;
        copies[0].dequantize(stream, whole.view_mut(sizes)?)?;
        let mut sample: Vec<_> = spread(0..=n - 1).into_iter().map(|channel| (channel, vec![0.0; k])).collect();
        for (channel, weights) in &mut sample {
            stream.read(whole.view(sizes)?.narrow(0, *channel, 1)?, weights)?;
        }
        let bytes = kind.map_or(copies[0].bytes() as f64, |kind| (n * k) as f64 * kind.bits / 8.0);
        Ok(Cold { copies, bytes, sample })
    }

    /// Hands `action` the product of call number `call`, and its output.
    fn with_gemm<R>(
        &self,
        (case, cold): (&Case, &Cold),
        call: usize,
        action: impl FnOnce(WeightsGemm<bf16>, ViewMut<bf16>) -> ferrogemm::Result<R>,
    ) -> Result<R> {
        let gemm = WeightsGemm::new(self.pool.inputs.view([case.m, case.k])?, &cold.copies[call % cold.copies.len()]);
        Ok(action(gemm, self.pool.output.borrow_mut().view_mut([case.m, case.n])?)?)
    }

    fn fill(&self, row: &mut Row, case: &Case, plain: &Cold, gguf: Option<&Cold>) -> Result<()> {
        let (session, cold, effort) = (self.session, gguf.unwrap_or(plain), self.method.effort);
        let stream = &session.stream;
        let of =
            |cold| move |stream: &Stream, call| self.with_gemm((case, cold), call, |gemm, out| gemm.run(stream, out));
        let (ours, int4) = (of(cold), of(plain));
        let plans = self.with_gemm((case, cold), 0, |gemm, out| internal::weights_plans(&gemm, stream, &out))?;
        row.kernel = Some(plans[0].to_string());
        if self.method.explain {
            row.explanation = Some(self.with_gemm((case, cold), 0, |gemm, out| gemm.explain(stream, out))?);
        }
        let expected = self.expected(case, cold);
        self.check(case, &expected, &ours)?;
        if session.is_emulated() {
            return Ok(());
        }

        let problem = Problem::new(session, self.pool, case)?;
        let peers =
            session.cublas().filter(|_| gguf.is_none()).map(|cublas| problem.peers(session, cublas)).transpose()?;
        let peers: Vec<_> = peers.into_iter().flatten().flatten().collect();
        let theirs: Vec<_> = peers.iter().map(|peer| |stream: &Stream, call| peer.run(stream, call)).collect();
        let mut contenders: Vec<Contender> = vec![&ours];
        contenders.extend(theirs.iter().map(|run| run as Contender));
        if gguf.is_some() {
            int4(stream, 0)?;
            contenders.push(&int4);
        }
        let seconds = self.method.race(session, &contenders, plain.copies.len(), effort)?;
        (row.seconds, row.bytes) = (Some(seconds[0]), Some(cold.bytes));
        row.peers = match gguf {
            Some(gguf) => vec![("these bytes at int4's bandwidth", seconds[1] * gguf.bytes / plain.bytes)],
            None => peers.iter().map(|peer| peer.name).zip(seconds[1..].iter().copied()).collect(),
        };
        if self.method.variants > 0 {
            let labels = &self.method.labels;
            let is_wanted =
                |plan: &WeightsPlan| labels.is_empty() || labels.iter().any(|text| plan.to_string().contains(text));
            let others = plans[1..].iter().copied().filter(is_wanted);
            let plans: Vec<_> = [plans[0]].into_iter().chain(others).take(self.method.variants).collect();
            row.variants = self.variants((case, cold), &plans, &expected, effort)?;
        }
        Ok(())
    }

    fn variants(
        &self,
        of: (&Case, &Cold),
        plans: &[WeightsPlan],
        expected: &[Expected],
        effort: Effort,
    ) -> Result<Vec<Variant>> {
        let stream = &self.session.stream;
        let by = |plan| {
            move |stream: &Stream, call| {
                self.with_gemm(of, call, |gemm, out| internal::run_weights_plan(&gemm, stream, out, plan))
            }
        };
        let (runs, mut variants) = (Vec::from_iter(plans.iter().map(by)), Vec::new());
        for (plan, run) in plans.iter().zip(&runs) {
            let timed = self.check(of.0, expected, run).and_then(|()| timing::once(stream, run));
            let (seconds, failure) = (timed.as_ref().ok().copied(), timed.err().map(|failure| failure.to_string()));
            variants.push(Variant { label: plan.to_string(), modelled_seconds: plan.seconds, seconds, failure });
        }
        let race = |ranks: &[usize], effort| {
            let contenders: Vec<_> = ranks.iter().map(|&rank| &runs[rank] as Contender).collect();
            self.method.race(self.session, &contenders, of.1.copies.len(), effort)
        };
        variants::refine(&mut variants, effort, race).map(|()| variants)
    }

    /// A kernel may round each scale and each weight to bf16, and then rounds the sum. The activations' signs are
    /// random, so those errors add up as squares.
    fn expected(&self, case: &Case, cold: &Cold) -> Vec<Expected> {
        let (epsilon, mut expected) = (bf16::EPSILON.to_f64(), Vec::new());
        for token in spread(0..=case.m - 1) {
            let x: Vec<_> = (0..case.k).map(|k| self.pool.value(token * case.k + k)).collect();
            for (channel, weights) in &cold.sample {
                let (mut value, mut squares) = (0.0, 0.0);
                for k in 0..case.k {
                    let term = x[k] * f64::from(weights[k]);
                    (value, squares) = (value + term, squares + term * term);
                }
                let bound = epsilon * (3.0 * f64::sqrt(squares) + f64::abs(value) / 2.0);
                expected.push(Expected { token, channel: *channel, value, bound });
            }
        }
        expected
    }

    fn check(&self, case: &Case, expected: &[Expected], run: Contender) -> Result<()> {
        let (stream, sizes, mut got) = (&self.session.stream, [case.m, case.n], vec![bf16::NAN; case.n]);
        stream.copy(
            stream.upload(&[bf16::NAN])?.view([1])?.broadcast(sizes)?,
            self.pool.output.borrow_mut().view_mut(sizes)?,
        )?;
        run(stream, 0)?;
        for of_token in expected.chunk_by(|a, b| a.token == b.token) {
            stream.read(self.pool.output.borrow().view(sizes)?.narrow(0, of_token[0].token, 1)?, &mut got)?;
            for &Expected { token, channel, value, bound } in of_token {
                let is_close = (got[channel].to_f64() - value).abs() <= bound;
                if !is_close {
                    return Err(Failure::Wrong(format!(
                        "[{token}, {channel}] is {}, and should be {value}",
                        got[channel]
                    )));
                }
            }
        }
        Ok(())
    }
}

struct Expected {
    token: usize,
    channel: usize,
    value: f64,
    bound: f64,
}

/// Each row of each part starts one element after the last, so that a few random numbers make a whole layer.
fn random_weights(stream: &Stream, kind: Gguf, [n, k]: [usize; 2]) -> Result<Weights> {
    let mut random = fastrand::Rng::with_seed(1);
    let bytes: Vec<u8> = (0..n + k).map(|_| random.u8(..) >> (8 - kind.code.bits())).collect();
    let halves: Vec<f16> = (0..n + k).map(|_| f16::from_f32(random.f32() / 64.0 - 0.005)).collect();
    let small: Vec<i8> = (0..n + k).map(|_| random.i8(0..64)).collect();
    let (codes, halves, small) = (stream.upload(&bytes)?, stream.upload(&halves)?, stream.upload(&small)?);
    let (per, group) = (|group: usize| Layout::strided([n, k / group], [1, 1]), kind.sub_group.map_or(32, |_| 256));
    let mut parts = WeightParts::new(kind.code, codes.view(per(1))?, halves.view(per(group))?, group);
    if let Some(sub_group) = kind.sub_group {
        parts = parts.sub_scales(small.view(per(sub_group))?, sub_group);
        if kind.code == Code::Int4 {
            parts =
                parts.offsets(halves.view(per(group).offset(1))?).sub_offsets(small.view(per(sub_group).offset(1))?);
        }
    }
    Ok(Weights::new(stream, &parts)?)
}
