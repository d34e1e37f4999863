//! Any sizes, options and strides agree with the reference, on each architecture. Every kernel has a case of its own.

use super::TYPES;
use super::loaded::{check, check_against};
use super::recipe::Recipe;
use super::reference::Reference;
use crate::harness::{Case, Outcome};
use crate::ops::array::Placement;
use crate::ops::property;
use ferrogemm::internal::abi::DType;
use ferrogemm::{Gpu, internal};
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::select;

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for dtype in TYPES {
        let name = dtype.name();
        cases.push(Case::new(format!("any_call::{name}"), move |gpu| holds(gpu, 24, any_recipe(dtype, true))));
        cases.push(Case::new(format!("dense_call::{name}"), move |gpu| holds(gpu, 12, any_recipe(dtype, false))));
        cases.push(Case::new(format!("decoding::{name}"), move |gpu| holds(gpu, 8, any_decoding(dtype))));
        cases.push(Case::new(format!("packed_call::{name}"), move |gpu| holds(gpu, 10, any_packing(dtype))));
        for head_size in [64, 128, 256] {
            let case = move |gpu: &Gpu| several_tiles(gpu, dtype, head_size);
            cases.push(Case::new(format!("several_tiles::{name}_{head_size}"), case));
        }
    }
    for (dtype, head_size, causal) in [(DType::BF16, 64, true), (DType::F16, 128, true), (DType::BF16, 64, false)] {
        let name = format!("more_tiles_than_fit::{}_{head_size}{}", dtype.name(), if causal { "_causal" } else { "" });
        cases.push(Case::new(name, move |gpu| more_tiles_than_fit(gpu, dtype, head_size, causal)).heavy());
    }
    for dtype in [DType::F16, DType::BF16] {
        for (head_size, value_size) in [(96, 96), (192, 128)] {
            let recipe = Recipe { causal: true, value_size, ..Recipe::new(dtype, 70, 330, head_size) };
            let name = format!("several_tiles::{}_{head_size}", dtype.name());
            cases.push(Case::new(name, move |gpu| check(gpu, &recipe.random())));
        }
    }
    cases.push(Case::new("more_packed_tiles_than_fit", more_packed_tiles_than_fit).heavy());
    for arch in [75, 80, 86, 120] {
        let any_type = || select(&TYPES[..]).prop_flat_map(|dtype| any_recipe(dtype, true));
        cases.push(Case::new(format!("any_call::sm_{arch}"), move |gpu| holds(gpu, 4, any_type())).posing_as(arch));
        // The widest tiles need the most shared memory.
        let widest = |gpu: &Gpu| check(gpu, &Recipe::new(DType::BF16, 3, 130, 256).random());
        cases.push(Case::new(format!("widest::sm_{arch}"), widest).posing_as(arch));
    }
    cases
}

/// A GPU has time for more cases than the emulator.
fn holds(gpu: &Gpu, cases: u32, recipes: impl Strategy<Value = Recipe>) -> Outcome {
    let recipes = recipes.prop_flat_map(with_any_extras);
    property(if gpu.is_emulated() { cases } else { 3 * cases }, recipes, |recipe| check(gpu, &recipe.random()))
}

/// More rows than a tile has and more keys than a ring holds, with a ragged end to both; then a mask and a bias, whose
/// rows are aligned pairs.
fn several_tiles(gpu: &Gpu, dtype: DType, head_size: usize) -> Outcome {
    let (causal, bias) = (dtype != DType::F16, if head_size == 128 { DType::F32 } else { dtype });
    check(gpu, &Recipe { causal, ..Recipe::new(dtype, 9000 / head_size + 1, 430, head_size) }.random())?;
    let (mask, bias) = (Some([true; 4]), Some(([true; 4], bias)));
    check(gpu, &Recipe { group: 2, mask, bias, ..Recipe::new(dtype, 9, 270, head_size) }.random())
}

/// Each CTA of a persistent kernel takes several tiles, which a causal mask and the lengths make short and uneven.
fn more_tiles_than_fit(gpu: &Gpu, dtype: DType, head_size: usize, causal: bool) -> Outcome {
    let batch = 3 + internal::limits(gpu).multiprocessors as usize / 2;
    let lengths = causal.then(|| (0..batch).map(|sequence| 150 - sequence * 37 % 151).collect());
    let problem = Recipe { batch, group: 2, causal, lengths, ..Recipe::new(dtype, 130, 150, head_size) }.random();
    check_against(gpu, &problem, &Reference::of_every(7, &problem))
}

/// More sequences than a warp looks at in one go, some of them empty, with padding after them.
fn more_packed_tiles_than_fit(gpu: &Gpu) -> Outcome {
    let count = 35.max(internal::limits(gpu).multiprocessors as usize);
    let lengths: Vec<_> = (0..count).map(|index| [if index % 16 == 9 { 210 } else { index * 7 % 13 }; 2]).collect();
    let tokens = 3 + lengths.iter().map(|[tokens, _]| tokens).sum::<usize>();
    let recipe =
        Recipe { group: 2, causal: true, packed: Some(lengths), ..Recipe::new(DType::BF16, tokens, tokens, 16) };
    let problem = recipe.random();
    check_against(gpu, &problem, &Reference::of_every(3, &problem))
}

/// The same with a cap, sinks or dropout, or with none of them.
pub fn with_any_extras(recipe: Recipe) -> impl Strategy<Value = Recipe> {
    let (cap, sinks) = (select(&[0.5, 5.0, 50.0][..]), select(vec![recipe.dtype, DType::F32]));
    let dropout = (select(&[0.1, 0.5, 0.9][..]), any::<i64>());
    (weighted(0.2, cap), weighted(0.3, sinks), weighted(0.2, dropout))
        .prop_map(move |(softcap, sinks, dropout)| Recipe { softcap, sinks, dropout, ..recipe.clone() })
}

/// A few packed sequences, with or without pages and padding.
pub fn any_packing(dtype: DType) -> impl Strategy<Value = Recipe> {
    let length = |most: usize| prop_oneof![1 => 0..3usize, 3 => 0..most];
    let sequences = prop::collection::vec([length(90), length(200)], 0..4);
    let layout = (weighted(0.4, any_page_size()), prop::array::uniform5(weighted(0.2, Placement::any())));
    (sequences, [0..3usize, 0..3usize], 1..3usize, any_head_sizes(), (any::<bool>(), any_window()), layout).prop_map(
        move |(sequences, padding, group, (head_size, value_size), (causal, window), (page_size, placements))| {
            let total = |side: usize| padding[side] + sequences.iter().map(|lengths| lengths[side]).sum::<usize>();
            let recipe = Recipe::new(dtype, total(0), total(1), head_size);
            Recipe { group, value_size, causal, window, page_size, placements, packed: Some(sequences), ..recipe }
        },
    )
}

fn any_head_sizes() -> impl Strategy<Value = (usize, usize)> {
    let size = || prop_oneof![2 => 1..40usize, 2 => (1..=16usize).prop_map(|chunks| 8 * chunks), 1 => 129..=256usize];
    prop_oneof![select(&[64, 64, 128, 256][..]).prop_map(|size| (size, size)), (size(), size())]
}

fn any_window() -> impl Strategy<Value = [usize; 2]> {
    let side = || prop_oneof![2 => Just(usize::MAX), 1 => 0..4usize, 1 => 0..200usize];
    prop_oneof![Just([usize::MAX; 2]), [side(), side()]]
}

/// Shares of the room for keys, with both extremes.
fn any_lengths(batch: usize, keys: usize) -> impl Strategy<Value = Option<Vec<usize>>> {
    weighted(0.4, prop::collection::vec(prop_oneof![1 => Just(0), 1 => Just(keys), 4 => 0..=keys], batch))
}

fn any_page_size() -> impl Strategy<Value = usize> {
    prop_oneof![1..20usize, select(&[8, 16, 48, 64, 256][..])]
}

/// Only a `general` one has masks in memory, pages, odd scales and odd strides.
pub fn any_recipe(dtype: DType, general: bool) -> impl Strategy<Value = Recipe> {
    let chance = move |chance: f64| if general { chance } else { f64::MIN_POSITIVE };
    let rows = (1..3usize, 1..3usize, select(&[1, 1, 2, 3, 5][..]), prop_oneof![1..6usize, 1..200usize]);
    (rows, prop_oneof![1..70usize, 1..330usize], any_head_sizes()).prop_flat_map(move |(rows, keys, sizes)| {
        let ((batch, kv_heads, group, queries), (head_size, value_size)) = (rows, sizes);
        // Wide heads and many heads get fewer queries.
        let queries = queries.min(1 + 12_000 / (batch * kv_heads * group * head_size.max(value_size).max(48)));
        let axes = || prop::array::uniform4(prop::bool::weighted(0.7));
        let scores = (weighted(chance(0.3), axes()), weighted(chance(0.3), (axes(), select(vec![dtype, DType::F32]))));
        let scale = weighted(0.4, if general { -0.5..0.5 } else { 0.01..0.5 });
        let cache = (any_lengths(batch, keys), weighted(chance(0.3), any_page_size()));
        let placements = prop::array::uniform5(weighted(chance(0.5), Placement::any()));
        (scale, any::<bool>(), any_window(), scores, cache, placements).prop_map(
            move |(scale, causal, window, (mask, bias), (lengths, page_size), placements)| Recipe {
                batch,
                kv_heads,
                group,
                value_size: if general { value_size } else { head_size },
                scale,
                causal,
                window,
                mask,
                bias,
                lengths,
                page_size,
                placements,
                ..Recipe::new(dtype, queries, keys, head_size)
            },
        )
    })
}

/// A few queries, and keys enough to cut.
fn any_decoding(dtype: DType) -> impl Strategy<Value = Recipe> {
    let rows = (1..4usize, 1..3usize, select(&[1, 4, 8][..]), 1..3usize);
    (rows, 200..700usize, any_head_sizes()).prop_flat_map(move |((batch, kv_heads, group, queries), keys, sizes)| {
        let (head_size, value_size) = sizes;
        let options = (any_window(), any_lengths(batch, keys), weighted(0.5, any_page_size()));
        options.prop_map(move |(window, lengths, page_size)| Recipe {
            batch,
            kv_heads,
            group,
            value_size,
            causal: true,
            window,
            lengths,
            page_size,
            ..Recipe::new(dtype, queries, keys, head_size)
        })
    })
}
