//! Prints rows as they come, so that a run that is cut short loses nothing, and sums them up at the end.

use super::plot::{self, Panel};
pub use super::row::{Outcome, Row};
use super::{drawn, suites::Suite};
use crate::{
    case::{Case, Tally},
    failure::{Failure, Result},
    session::Session,
    table::{Column, Table},
};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Value, json};
use std::{collections::BTreeMap, path::Path};

/// The geometric mean of some rows' figures, and the worst of them.
struct Summary<'r> {
    rows: usize,
    mean: f64,
    worst: f64,
    worst_name: &'r str,
}

impl<'r> Summary<'r> {
    /// Of figures where more is better. `None` if no row has the figure.
    fn of(rows: impl IntoIterator<Item = &'r Row>, figure: impl Fn(&Row) -> Option<f64>) -> Option<Self> {
        let figures: Vec<_> = rows.into_iter().filter_map(|row| Some((figure(row)?, row.name.as_str()))).collect();
        let &(worst, worst_name) = figures.iter().min_by(|a, b| a.0.total_cmp(&b.0))?;
        let mean = (figures.iter().map(|(figure, _)| figure.ln()).sum::<f64>() / figures.len() as f64).exp();
        Some(Self { rows: figures.len(), mean, worst, worst_name })
    }

    fn text(&self) -> String {
        format!("geometric mean {:.3} over {} rows, worst {:.3}", self.mean, self.rows, self.worst)
    }

    fn json(&self) -> Value {
        json!({ "rows": self.rows, "geometric_mean": self.mean, "worst": self.worst, "worst_row": self.worst_name })
    }
}

struct Section {
    name: String,
    /// Set where the shapes are drawn at random.
    seed: Option<u64>,
    rows: Vec<Row>,
}

impl Section {
    /// Each figure's key in JSON, what the text adds to the suite's name for it, and the figure.
    fn summaries(&self) -> impl Iterator<Item = (&'static str, &'static str, Summary<'_>)> {
        let is_aligned =
            |row: &&Row| self.name == Suite::Random.name() && row.case.as_ref().is_some_and(Case::is_aligned);
        let [all, blocks] = [Tally::Speed, Tally::BlockScaled].map(|tally| self.ratios(tally));
        let aligned = Summary::of(self.rows.iter().filter(is_aligned), Row::ratio);
        // cuBLAS has no grouped call for fp8, which flatters those rows.
        let has_grouped_peer =
            |row: &&Row| row.case.as_ref().is_some_and(|case| case.is_grouped() && case.dtype.bytes() == 2);
        let sixteen_bit = Summary::of(self.rows.iter().filter(has_grouped_peer), Row::ratio);
        let model = Summary::of(&self.rows, |row| row.model_loss().map(f64::recip));
        [
            ("ratio", "", all),
            ("aligned_ratio", ", aligned", aligned),
            ("block_scaled_ratio", ", block scales against per-tensor", blocks),
            ("sixteen_bit_ratio", ", f16 and bf16", sixteen_bit),
            ("model", ", choice against best variant", model),
        ]
        .into_iter()
        .filter_map(|(key, title, summary)| Some((key, title, summary?)))
    }

    fn ratios(&self, tally: Tally) -> Option<Summary<'_>> {
        Summary::of(self.rows.iter().filter(|row| row.tally() == tally), Row::ratio)
    }

    /// Of `sweep` and `cliffs`: each kind's figures, the lowest mean first.
    fn kinds(&self) -> Vec<(String, Summary<'_>)> {
        let mut kinds = BTreeMap::<String, Vec<&Row>>::new();
        for row in self.rows.iter().filter(|_| self.name == Suite::Sweep.name()) {
            row.case.iter().flat_map(drawn::kinds).for_each(|kind| kinds.entry(kind).or_default().push(row));
        }
        for row in self.rows.iter().filter(|_| self.name == Suite::Cliffs.name()) {
            row.case.iter().for_each(|case| kinds.entry(case.origin.clone()).or_default().push(row));
        }
        let timed = kinds.into_iter().filter_map(|(kind, rows)| Some((kind, Summary::of(rows, Row::ratio)?)));
        let mut kinds: Vec<_> = timed.collect();
        kinds.sort_by(|(_, one), (_, other)| one.mean.total_cmp(&other.mean));
        kinds
    }

    /// The row whose error is the largest multiple of the peer's.
    fn worst_error(&self) -> Option<(f64, &str)> {
        let ratios = self.rows.iter().filter_map(|row| Some((row.accuracy.as_ref()?.ratio()?, row.name.as_str())));
        ratios.max_by(|a, b| a.0.total_cmp(&b.0))
    }

    fn json(&self) -> Value {
        let mut section = json!({ "name": self.name, "seed": self.seed });
        self.summaries().for_each(|(key, _, summary)| section[key] = summary.json());
        self.kinds().iter().for_each(|(kind, summary)| section["kinds"][kind] = summary.json());
        self.worst_error().into_iter().for_each(|(ratio, _)| section["worst_error_ratio"] = json!(ratio));
        section
    }

    fn panel(&self) -> Panel {
        let summary = self.ratios(Tally::Speed).map_or(String::new(), |all| format!(": {}", all.text()));
        let bars = self.rows.iter().filter_map(|row| Some((row.name.clone(), row.ratio()?))).collect();
        Panel { title: format!("{}{summary}", self.name), bars }
    }
}

pub struct Report {
    gpu: String,
    peer: Option<String>,
    /// False in the emulator, whose times would say nothing about a GPU.
    timed: bool,
    json: bool,
    table: Table,
    progress: ProgressBar,
    sections: Vec<Section>,
}

impl Report {
    /// With `json`, stdout gets one JSON object, with a row to a line, and the text goes to stderr.
    pub fn new(session: &Session, json: bool) -> Self {
        let peer = session.cublas().map(|cublas| cublas.name.clone());
        Self::against(session, json, peer, ["m×n×k", "TFLOP/s", "cuBLAS", "kernel"])
    }

    /// With any peer. The titles are those of the name, the rate, the peer's time and the last column.
    pub fn against(session: &Session, json: bool, peer: Option<String>, titles: [&'static str; 4]) -> Self {
        let ([name, rate, peer_time, last], timed) = (titles, !session.is_emulated());
        let gpu = if timed { session.gpu.name().to_owned() } else { "emulator".to_owned() };
        if json {
            print!(r#"{{"gpu":{},"peer":{},"rows":["#, json!(gpu), json!(peer));
        }
        let mut columns = vec![Column::Left(name, 48)];
        if timed {
            let figures = [("time", 10), (rate, 7), (peer_time, 10), (rate, 7), ("ratio", 6)];
            columns.extend(figures.map(|(title, width)| Column::Right(title, width)));
        }
        columns.extend([Column::Left("check", 7), Column::Left(last, 0)]);
        Self { gpu, peer, timed, json, table: Table(columns), progress: ProgressBar::hidden(), sections: Vec::new() }
    }

    pub fn say(&self, text: &str) {
        self.progress.suspend(|| if self.json { eprintln!("{text}") } else { println!("{text}") });
    }

    /// Starts a suite of so many rows.
    pub fn begin(&mut self, name: &str, remark: &str, rows: usize) {
        self.progress.finish_and_clear();
        let peer = match &self.peer {
            Some(peer) => format!(", beside {peer}"),
            None if self.timed => ", alone: cuBLAS was not found on the library path".to_owned(),
            None => String::new(),
        };
        let remark = if remark.is_empty() { String::new() } else { format!(" ({remark})") };
        self.say(&format!("\n{name}{remark}{peer}\n{}", self.table.header()));
        let style = ProgressStyle::with_template("{prefix} {wide_bar} {pos}/{len}, {eta} left");
        let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
        self.progress = ProgressBar::new(rows as u64).with_style(style).with_prefix(name.to_owned());
        self.progress.tick();
        self.sections.push(Section { name: name.to_owned(), seed: None, rows: Vec::new() });
    }

    /// Records where the current suite's shapes came from.
    pub fn set_seed(&mut self, seed: Option<u64>) {
        self.sections.last_mut().into_iter().for_each(|section| section.seed = seed);
    }

    /// Adds a row to the suite that was begun last.
    pub fn add(&mut self, row: Row) {
        let timings = row.timing_cells().into_iter().filter(|_| self.timed);
        let line = self.table.row([row.name.clone()].into_iter().chain(timings).chain(row.outcome_cells()));
        self.say(&row.details().iter().fold(line, |text, detail| text + "\n    " + detail));
        let comma = if self.rows().next().is_some() { "," } else { "" };
        let section = self.sections.last_mut().expect("a suite is begun before its rows");
        if self.json {
            self.progress.suspend(|| println!("{comma}{}", row.json(&section.name)));
        }
        section.rows.push(row);
        self.progress.inc(1);
    }

    fn rows(&self) -> impl Iterator<Item = &Row> {
        self.sections.iter().flat_map(|section| &section.rows)
    }

    /// All that has been added, in the form of `--json`.
    pub fn json(&self) -> Value {
        let rows = self.sections.iter().flat_map(|section| section.rows.iter().map(|row| row.json(&section.name)));
        let suites: Value = self.sections.iter().map(Section::json).collect();
        json!({ "gpu": self.gpu, "peer": self.peer, "rows": rows.collect::<Value>(), "suites": suites })
    }

    /// Prints each suite's figures and draws the plot. Fails if any row did.
    pub fn finish(self, plot: Option<&Path>) -> Result<()> {
        self.progress.finish_and_clear();
        self.say("");
        for section in &self.sections {
            for (kind, summary) in section.kinds() {
                self.say(&format!("{kind:<26} {} ({})", summary.text(), summary.worst_name));
            }
            for (_, title, summary) in section.summaries() {
                self.say(&format!("{}{title}: {} ({})", section.name, summary.text(), summary.worst_name));
            }
            if let Some((ratio, name)) = section.worst_error() {
                self.say(&format!("{}, error: at most {ratio:.2} times the peer's ({name})", section.name));
            }
        }
        let failed = self.rows().filter(|row| row.has_failure()).count();
        let skipped = self.rows().filter(|row| matches!(row.outcome, Outcome::Skipped(_))).count();
        let rows = self.rows().count();
        self.say(&format!("{} correct, {failed} failed, {skipped} skipped.", rows - failed - skipped));
        if self.json {
            println!(r#"],"suites":{}}}"#, self.sections.iter().map(Section::json).collect::<Value>());
        }
        if let Some(path) = plot {
            let title = format!("ferrogemm against {}, on {}", self.peer.as_deref().unwrap_or("no peer"), self.gpu);
            let panels: Vec<_> = self.sections.iter().map(Section::panel).collect();
            crate::plot::save(path, plot::svg(&title, &panels))?;
        }
        if failed == 0 { Ok(()) } else { Err(Failure::Wrong(format!("{failed} of {rows} rows failed"))) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_summary_is_the_geometric_mean_and_the_worst_of_the_timed_rows() {
        let row =
            |name: &str, seconds| Row { name: name.into(), seconds, peers: vec![("peer", 4.0)], ..Row::default() };
        let rows = [row("fast", Some(0.5)), row("slow", Some(8.0)), row("untimed", None)];
        let summary = Summary::of(&rows, Row::ratio).unwrap();
        assert_eq!((summary.rows, summary.worst, summary.worst_name), (2, 0.5, "slow"));
        assert!((summary.mean - 2.0).abs() < 1e-12);
        assert!(Summary::of(&rows[2..], Row::ratio).is_none());
    }

    #[test]
    fn a_sweep_lists_its_slowest_kind_first() {
        let row = |case: &Case| {
            let is_slow = drawn::kinds(case)[0] == "f32 tall odd";
            Row { seconds: Some(if is_slow { 4.0 } else { 1.0 }), peers: vec![("peer", 1.0)], ..Row::of(case) }
        };
        let rows = drawn::sweep(1, 500).iter().map(row).collect();
        let section = Section { name: "sweep".into(), seed: Some(1), rows };
        let (kind, summary) = &section.kinds()[0];
        assert_eq!((kind.as_str(), summary.worst), ("f32 tall odd", 0.25));
        assert_eq!(section.json()["kinds"][kind]["worst"], 0.25);
    }
}
