//! Each tuned kernel on its own, whether or not the planner would choose it.

use super::inputs::Path;
use super::loaded::load;
use super::mode::{BF16, F32, F64, SPLIT};
use super::placement::Placement;
use super::recipe::{Recipe, Scaling};
use super::table::{Groups, Kind, Row, rows};
use crate::harness::{Case, Outcome};
use anyhow::ensure;
use ferrogemm::internal::abi::Arch;
use ferrogemm::internal::{self, Candidate};
use ferrogemm::{Activation, Gpu};
use std::collections::HashSet;

pub fn cases() -> Vec<Case> {
    let case = |group: &str, row: Row, body: fn(&Gpu, &Row) -> Outcome| {
        Case::new(format!("{group}::{}", row.kernel.name), move |gpu| body(gpu, &row)).needs(row.kernel.arch)
    };
    let older = |row: Row| match row.kernel.arch {
        Arch::Sm75 => Some(case("on_sm_75", row, passes_the_largest_trial).posing_as(75)),
        Arch::Sm80 => Some(case("on_sm_86", row, passes_the_largest_trial).posing_as(86)),
        Arch::Sm89 => Some(case("on_sm_89", row, passes_the_largest_trial).posing_as(89)),
        Arch::Sm90 | Arch::Sm90a => None,
    };
    let mut cases: Vec<_> = rows().map(|row| case("trials", row, passes_its_trials)).collect();
    cases.extend(rows().filter_map(older));
    let some = rows()
        .filter(|row| ["hopper_bf16_64x32", "hopper_f16_128x80", "hopper_int8_128x128"].contains(&row.kernel.name));
    cases.extend(some.map(|row| case("multicast_split_k", row, cuts_tiles_that_share_an_operand)));
    let some = rows().filter(|row| {
        ["hopper_bf16_64x32", "hopper_f16_128x96", "hopper_bf16_64x64_pingpong", "hopper_f16_64x128_gated"]
            .contains(&row.kernel.name)
    });
    cases.extend(some.map(|row| case("multicast_to_four", row, shares_an_operand_among_four)));
    cases.extend(rows().map(|row| case("full_gpu", row, keeps_a_whole_gpu_busy).gpu_only().heavy()));
    cases.extend(rows().map(|row| case("like_emulator", row, agrees_with_the_emulator).gpu_only().heavy()));
    cases.extend(smallest_tiles().into_iter().map(|row| case("many_slices", row, adds_up_many_slices)));
    cases
}

/// Of each family that splits k, in bf16, f32 and f64.
fn smallest_tiles() -> Vec<Row> {
    let is_plain = |row: &Row| [BF16, F32, F64].contains(&row.mode) && !row.gated && row.groups != Groups::Only;
    let splits = |row: &Row| is_plain(row) && !row.kernel.name.starts_with("tiny");
    let (mut rows, mut seen) = (rows().filter(splits).collect::<Vec<_>>(), HashSet::new());
    rows.sort_by_key(|row| row.tile.iter().product::<usize>());
    rows.retain(|row| seen.insert((row.kernel.name.split('_').next(), row.mode, row.kernel.name.contains("tma"))));
    rows
}

/// With a slice for each SM of an H100, split-K's tree has more than one level, whatever its fan-in.
fn adds_up_many_slices(gpu: &Gpu, row: &Row) -> Outcome {
    let gpu = if gpu.is_emulated() { internal::emulated(internal::limits(gpu).arch, 132)? } else { gpu.clone() };
    // A matrix-vector kernel has longer k-blocks for fewer rows.
    let rows = if matches!(row.kind, Kind::Vector { .. }) { 20 } else { 3 };
    let problem = row.suit(Recipe { shape: [rows, 1, 270 * row.tile[2] - 5], ..row.deep() }).problem();
    let mut loaded = load(&gpu, &problem)?;
    let pieces = |candidate: &Candidate| {
        candidate.label.split_once(" pieces").and_then(|(before, _)| before.rsplit(' ').next()?.parse::<u32>().ok())
    };
    let candidates = own(row, loaded.candidates()?).into_iter().filter(|candidate| pieces(candidate) <= Some(132));
    let most = candidates.max_by_key(pieces).filter(|most| pieces(most) > Some(64.min(gpu.multiprocessors() / 2)));
    ensure!(most.is_some(), "it does not cut {problem} into many pieces");
    // Twice, as the first run must leave every counter zero.
    (0..2).try_for_each(|_| loaded.check(&most).map(drop))
}

/// The kernel's candidates that keep the operands in the order that the trials were sized for.
pub fn own(row: &Row, mut candidates: Vec<Candidate>) -> Vec<Candidate> {
    candidates.retain(|candidate| candidate.kernel == row.kernel.name && !candidate.label.contains("swapped"));
    candidates
}

/// Enough of them that each way to share or split the work appears, whatever its numbers.
fn each_kind(mut candidates: Vec<Candidate>) -> Vec<Candidate> {
    let mut seen = HashSet::new();
    candidates.retain(|candidate| seen.insert(candidate.label.replace(char::is_numeric, "")));
    candidates
}

/// Checks the candidates that `choose` keeps, and says whether there were any.
fn attempt(
    gpu: &Gpu,
    row: &Row,
    recipe: &Recipe,
    choose: fn(Vec<Candidate>) -> Vec<Candidate>,
) -> anyhow::Result<bool> {
    let problem = row.suit(recipe.clone()).problem();
    let mut loaded = load(gpu, &problem)?;
    let candidates = choose(own(row, loaded.candidates()?));
    if row.mode == SPLIT {
        internal::count_panels(&loaded.stream)?;
    }
    candidates.iter().try_for_each(|candidate| loaded.check(&Some(candidate.clone())).map(drop))?;
    let fell_back = row.mode == SPLIT && internal::take_panel_counts(&loaded.stream)?.fell_back > 0;
    ensure!(!fell_back, "another kernel took its place for {problem}");
    Ok(!candidates.is_empty())
}

/// The best candidate that leaves k whole and the operands where they are, if there is one, as the trial intends.
fn best(mut candidates: Vec<Candidate>) -> Vec<Candidate> {
    candidates.sort_by_key(|candidate| (candidate.label.contains("repacking"), candidate.label.contains("pieces")));
    candidates.truncate(1);
    candidates
}

fn passes_its_trials(gpu: &Gpu, row: &Row) -> Outcome {
    // The emulator has time for several candidates only where they differ most.
    let (wide, narrow) = match gpu.is_emulated() {
        true => (each_kind as fn(_) -> _, best as fn(_) -> _),
        false => (std::convert::identity as fn(_) -> _, each_kind as fn(_) -> _),
    };
    let cut_blocks = row.scaled_blocks().into_iter().take(row.block_scales.into());
    let main = row.main_trials().into_iter().chain(cut_blocks).map(|recipe| (recipe, wide));
    for (recipe, choose) in main.chain(row.further_trials().into_iter().map(|recipe| (recipe, narrow))) {
        ensure!(attempt(gpu, row, &recipe, choose)?, "it is no candidate for {}", row.suit(recipe).problem());
    }
    row.optional_trials().try_for_each(|recipe| attempt(gpu, row, &recipe, narrow).map(drop))
}

fn passes_the_largest_trial(gpu: &Gpu, row: &Row) -> Outcome {
    let recipe = row.many_tiles(2);
    ensure!(attempt(gpu, row, &recipe, best)?, "it is no candidate for {}", recipe.problem());
    Ok(())
}

/// Each of two CTAs that multicast has its own partial sums. The second's tile is ragged.
fn cuts_tiles_that_share_an_operand(gpu: &Gpu, row: &Row) -> Outcome {
    let [rows, cols, depth] = row.tile;
    let cut_and_shared = |mut candidates: Vec<Candidate>| {
        candidates.retain(|candidate| candidate.label.contains("pieces") && candidate.label.contains("multicast"));
        each_kind(candidates)
    };
    [[rows + 9, cols - 8], [rows - 3, cols + 8]].into_iter().try_for_each(|[m, n]| {
        let recipe = row.recipe(2, [m, n, 4 * depth + 5], Placement::aligned);
        ensure!(attempt(gpu, row, &recipe, cut_and_shared)?, "it has no such candidate for {}", recipe.problem());
        Ok(())
    })
}

/// The last tiles end inside a share, and some CTAs of their cluster have no work at all.
fn shares_an_operand_among_four(gpu: &Gpu, row: &Row) -> Outcome {
    let gpu = if gpu.is_emulated() { internal::emulated(90, 32)? } else { gpu.clone() };
    let [rows, cols, depth] = row.tile;
    (0..4).try_for_each(|layouts| {
        let recipe = row.recipe(layouts, [2 * rows + 24, 3 * cols - 8, 4 * depth + 8], Placement::aligned);
        let problem = row.suit(recipe).problem();
        let mut loaded = load(&gpu, &problem)?;
        let mut candidates = own(row, loaded.candidates()?);
        candidates.retain(|candidate| candidate.label.contains("to four") && !candidate.label.contains("two CTAs"));
        ensure!(candidates.len() >= 4, "it has only {} such candidates for {problem}", candidates.len());
        candidates.into_iter().try_for_each(|candidate| loaded.check(&Some(candidate)).map(drop))
    })
}

/// A race that loses only under load needs every SM to have several tiles.
fn keeps_a_whole_gpu_busy(gpu: &Gpu, row: &Row) -> Outcome {
    let per_two_multiprocessors = if matches!(row.kind, Kind::Persistent { .. }) { 1 } else { 6 };
    let copies = gpu.multiprocessors() as usize * per_two_multiprocessors / 2 + 1;
    let choose = |candidates| each_kind(own(row, candidates)).into_iter().map(Some).collect::<Vec<Path>>();
    if row.groups != Groups::Never && (row.groups == Groups::Only || row.mode.is_8_bit()) {
        // Short groups have a tile each.
        let sizes: Vec<_> = (0..copies.max(150) as i32).map(|group| group % 7).collect();
        let shape = [3 * sizes.len(), 2 * row.tile[1] + 8, 16];
        let recipe = Recipe { groups: Some(sizes), shape, ..row.many_tiles(2) };
        ensure!(attempt(gpu, row, &recipe, each_kind)?, "it is no candidate for many groups");
    }
    let mut trials = (0..4).filter(|_| row.groups != Groups::Only);
    trials.try_for_each(|layouts| {
        // An 8-bit kernel has one layout, and meets other scales instead.
        let scales =
            [[None; 2], [Scaling::CHANNELS; 2], [Scaling::STRIPS, Scaling::SQUARES], [Scaling::TENSOR; 2]][layouts];
        let problem = row.suit(Recipe { out: Placement::default(), scales, ..row.many_tiles(layouts) }).problem();
        load(gpu, &problem)?.check_copies(copies, &choose)
    })
}

/// The emulator is only worth trusting if it gives the GPU's bits. Smooth activations use approximate instructions,
/// so this has ReLU. Only Hopper's tensor cores are known to round as the emulator's do, so others get integers.
fn agrees_with_the_emulator(gpu: &Gpu, row: &Row) -> Outcome {
    let (major, minor) = gpu.compute_capability();
    let emulator = internal::emulated(10 * major + minor, gpu.multiprocessors())?;
    let integers = major != 9 && row.kind == Kind::TensorCores;
    let Recipe { alpha, beta, bias, residual, out, .. } = row.unaligned();
    let activation = Activation::Relu;
    let scales = [Scaling::STRIPS, Scaling::SQUARES];
    let problem =
        row.suit(Recipe { alpha, beta, bias, activation, residual, out, scales, integers, ..row.deep() }).problem();
    let (mut real, mut emulated) = (load(gpu, &problem)?, load(&emulator, &problem)?);
    let twins = emulated.candidates()?;
    let pair = own(row, real.candidates()?).into_iter().find_map(|candidate| {
        twins.iter().find(|twin| twin.label == candidate.label).map(|twin| (candidate, twin.clone()))
    });
    let Some((candidate, twin)) = pair else { anyhow::bail!("the two devices share no candidate for {problem}") };
    let label = candidate.label.clone();
    let (real, emulated) = (real.check(&Some(candidate))?, emulated.run(&Some(twin))?);
    match (0..real.len()).find(|&at| real[at].to_bits() != emulated[at].to_bits()) {
        Some(at) => {
            anyhow::bail!("{label} on {problem}: at {at} the GPU has {} and the emulator {}", real[at], emulated[at])
        }
        None => Ok(()),
    }
}
