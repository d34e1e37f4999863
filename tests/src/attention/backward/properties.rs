//! Any sizes, options and strides agree with the reference, on each architecture. Every kernel has a case of its own.

use super::loaded::check;
use crate::attention::TYPES;
use crate::attention::properties::{any_packing, any_recipe, with_any_extras};
use crate::attention::recipe::Recipe;
use crate::harness::{Case, Outcome};
use crate::ops::property;
use ferrogemm::internal::abi::DType;
use ferrogemm::{Gpu, internal};
use proptest::prelude::*;

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for dtype in TYPES {
        let name = dtype.name();
        cases.push(Case::new(format!("any_call::{name}"), move |gpu| holds(gpu, 5, any_recipe(dtype, true))));
        cases.push(Case::new(format!("dense_call::{name}"), move |gpu| holds(gpu, 2, any_recipe(dtype, false))));
        cases.push(Case::new(format!("packed_call::{name}"), move |gpu| holds(gpu, 2, any_packing(dtype))));
        for head_size in [64, 128, 256] {
            let case = move |gpu: &Gpu| several_tiles(gpu, dtype, head_size);
            cases.push(Case::new(format!("several_tiles::{name}_{head_size}"), case));
        }
    }
    for (dtype, head_size) in [DType::F16, DType::BF16].into_iter().flat_map(|dtype| [(dtype, 64), (dtype, 128)]) {
        let (causal, dropout) = (dtype == DType::BF16, Some((0.25, 11)));
        let recipe = Recipe { group: 2, causal, dropout, ..Recipe::new(dtype, 131, 133, head_size) };
        let name = format!("dropout::{}_{head_size}", dtype.name());
        cases.push(Case::new(name, move |gpu| check(gpu, &recipe.random())));
    }
    cases.push(Case::new("every_option_at_once", every_option_at_once));
    cases.push(Case::new("more_tiles_than_fit", more_tiles_than_fit).heavy());
    for (dtype, head_size, causal) in [(DType::BF16, 64, true), (DType::F16, 128, false), (DType::BF16, 256, true)] {
        let recipe = Recipe { group: 2, causal, ..Recipe::new(dtype, 1100, 1300, head_size) };
        cases.push(Case::new(format!("long_{head_size}"), move |gpu| check(gpu, &recipe.random())).gpu_only().heavy());
    }
    for arch in [75, 86] {
        // The widest tiles need the most shared memory.
        let widest = |gpu: &Gpu| check(gpu, &Recipe::new(DType::BF16, 3, 20, 256).random());
        cases.push(Case::new(format!("widest::sm_{arch}"), widest).posing_as(arch));
    }
    cases
}

/// A GPU has time for more cases than the emulator.
fn holds(gpu: &Gpu, cases: u32, recipes: impl Strategy<Value = Recipe>) -> Outcome {
    let recipes = recipes.prop_flat_map(with_any_extras).prop_map(|recipe| Recipe { page_size: None, ..recipe });
    property(if gpu.is_emulated() { cases } else { 5 * cases }, recipes, |recipe| check(gpu, &recipe.random()))
}

/// Several tiles of keys add to each block of dQ, and both sides' first tiles are ragged.
fn several_tiles(gpu: &Gpu, dtype: DType, head_size: usize) -> Outcome {
    let (causal, queries) = (dtype == DType::BF16, if dtype == DType::BF16 { 131 } else { 66 });
    let keys = if head_size == 256 || dtype == DType::F32 { 133 } else { 270 };
    check(gpu, &Recipe { causal, ..Recipe::new(dtype, queries, keys, head_size) }.random())
}

fn every_option_at_once(gpu: &Gpu) -> Outcome {
    let recipe = Recipe {
        batch: 2,
        group: 2,
        value_size: 48,
        window: [40, 9],
        lengths: Some(vec![70, 21]),
        mask: Some([true; 4]),
        bias: Some(([false, true, true, true], DType::BF16)),
        softcap: Some(5.0),
        sinks: Some(DType::F32),
        dropout: Some((0.2, 7)),
        ..Recipe::new(DType::BF16, 67, 75, 32)
    };
    check(gpu, &recipe.random())
}

/// Each CTA of a persistent kernel takes several tiles, of packed sequences whose lengths differ, with padding after
/// them. Most are empty, so a GPU's are too many to be sorted, and the emulator's more than a warp looks at in one go.
fn more_tiles_than_fit(gpu: &Gpu) -> Outcome {
    let count = 1 + internal::limits(gpu).multiprocessors as usize;
    let length = |index: usize| if index % 8 == 2 { 262 } else { index * 37 % 75 };
    let lengths: Vec<_> = (0..count).flat_map(|index| [[length(index); 2]].into_iter().chain([[0; 2]; 14])).collect();
    let tokens = 3 + lengths.iter().map(|[tokens, _]| tokens).sum::<usize>();
    let recipe = Recipe::new(DType::BF16, tokens, tokens, 8);
    check(gpu, &Recipe { group: 2, causal: true, packed: Some(lengths), ..recipe }.random())
}
