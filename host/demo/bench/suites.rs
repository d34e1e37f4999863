//! The suites, and the cases in each.

use super::{cliffs, drawn, formats};
use crate::{
    case::{Case, Order},
    number::{
        Dtype::{self, Bf16, F16, F32, F64, Int8},
        Precision, name_of,
    },
    timing::Effort,
};
use clap::ValueEnum;
use ferrogemm::Activation;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Suite {
    /// f16 and bf16 at 2048³, 4096³ and 8192³, in all four layouts
    Square,
    /// Plain f32 at 2048³, 4096³ and 8192³, in all four layouts
    F32,
    /// f32 split for the tensor cores, against cuBLAS's plain f32: speed from 4096³, and errors on four kinds of data
    Split,
    /// The shapes of `f32`, in tf32
    Tf32,
    /// The shapes of `f32`, in f64
    F64,
    /// The same shapes in complex f32 and f64, and with `Split`
    Complex,
    /// e4m3 at 2048³ to 8192³, with accurate and fast sums, per-tensor and per-row scales; and block scales
    Fp8,
    /// int8 at 2048³ to 8192³, with exact i32 results
    Int8,
    /// Mixtures of 8 to 128 experts of uneven size, in f16, bf16 and fp8
    Grouped,
    /// DeepBench's 248 shapes, in f16
    Deepbench,
    /// The linear layers of four language models, from 1 to 4096 tokens, in bf16
    Llm,
    /// Large shapes whose rows are not multiples of 16 bytes
    Odd,
    /// Batches from 16³ to 512³, and attention's products
    Batched,
    /// Bias, activations and residuals, against cuBLASLt's own epilogues
    Fused,
    /// SwiGLU, against cuBLAS's plain product with both weights
    Gated,
    /// Layers with 4-bit weights against bf16, from 1 to 2048 tokens, and GGUF's kinds; needs `kernels-weights`
    Quantized,
    /// 4096³ with the kernels that Ampere and Ada get
    Portable,
    /// 200 bf16 shapes drawn from a seed
    Random,
    /// 200 linear layers drawn from a seed, with 1 to 3000 tokens, in bf16
    Layers,
    /// Products of every type, form, layout, alignment and epilogue, drawn from a seed and summed up by kind
    Sweep,
    /// 200 products of awkward kinds, and random ones in f32 and f64, drawn from a seed and summed up by kind
    Cliffs,
    /// The products of a training step of Llama-3.2-1B on 8192 tokens, in bf16
    Training,
    /// What a repeated call costs the host
    Calls,
    /// Add, copy, transpose, AoS↔SoA, sum and softmax on 1 GiB of f32, against the nominal bandwidth
    Ops,
    /// The same in bf16, the other operations, and awkward layouts
    OpsExtra,
    /// 16384³ in bf16 from host memory, against one upload of A and B
    Host,
    /// The shapes in the file given by --shapes
    Custom,
}

const NN: [bool; 2] = [false, false];
pub const NT: [bool; 2] = [false, true];
const TN: [bool; 2] = [true, false];
pub const LAYOUTS: [[bool; 2]; 4] = [NN, NT, TN, [true, true]];
pub const SIDES: [usize; 3] = [2048, 4096, 8192];

impl Suite {
    pub fn name(self) -> String {
        name_of(&self)
    }

    pub fn effort(self) -> Effort {
        match self {
            Self::Square | Self::Portable => Effort::CAREFUL,
            Self::F32 | Self::Split | Self::Tf32 | Self::F64 | Self::Fp8 | Self::Int8 => Effort::CAREFUL,
            Self::Sweep | Self::Cliffs => Effort::NORMAL.quick(),
            _ => Effort::NORMAL,
        }
    }

    pub fn is_drawn(self) -> bool {
        matches!(self, Self::Random | Self::Layers | Self::Sweep | Self::Cliffs)
    }

    /// `seed` is for those that are drawn, `rows` for [`Self::Sweep`], and `custom` for [`Self::Custom`].
    pub fn cases(self, seed: u64, rows: usize, custom: &[Case]) -> Vec<Case> {
        match self {
            Self::Square => cubes(&[F16, Bf16], &SIDES, &LAYOUTS),
            Self::F32 => cubes(&[F32], &SIDES, &LAYOUTS),
            Self::Split => formats::split(),
            Self::Tf32 => formats::f32_cubes(Precision::Tf32, &SIDES),
            Self::F64 => cubes(&[F64], &SIDES, &LAYOUTS),
            Self::Fp8 => formats::fp8(),
            Self::Int8 => cubes(&[Int8], &SIDES, &[NT]),
            Self::Grouped => formats::grouped(),
            Self::Deepbench => deepbench(),
            Self::Llm => llm(),
            Self::Odd => odd(),
            Self::Batched => batched(),
            Self::Fused => fused(),
            Self::Gated => gated(),
            Self::Portable => cubes(&[F16, Bf16], &[4096], &LAYOUTS),
            Self::Random => drawn::random(seed),
            Self::Layers => drawn::layers(seed),
            Self::Sweep => drawn::sweep(seed, rows),
            Self::Cliffs => cliffs::cases(seed),
            Self::Training => training(),
            Self::Calls => calls(),
            Self::Custom => custom.to_vec(),
            Self::Ops | Self::OpsExtra | Self::Host | Self::Quantized | Self::Complex => Vec::new(),
        }
    }
}

pub fn cubes(dtypes: &[Dtype], sides: &[usize], layouts: &[[bool; 2]]) -> Vec<Case> {
    let cubes = dtypes.iter().flat_map(|&dtype| sides.iter().map(move |&side| Case::new(dtype, [side; 3])));
    cubes.flat_map(|cube| layouts.iter().map(move |&layout| cube.clone().transposed(layout))).collect()
}

/// The rows of one of our own lists, under its header.
pub fn listed(csv: &str) -> impl Iterator<Item = Vec<&str>> {
    csv.lines().skip(1).map(|line| line.split(',').collect())
}

pub fn size(field: &str) -> usize {
    field.parse().expect("the built-in lists hold whole numbers")
}

fn deepbench() -> Vec<Case> {
    let case = |row: Vec<&str>| Case {
        order: Order::ColumnMajor,
        ..Case::new(F16, [row[1], row[2], row[3]].map(size)).transposed([row[4] == "1", row[5] == "1"])
    };
    listed(include_str!("shapes/deepbench.csv")).map(case).collect()
}

/// X·Wᵀ, with the weights stored n×k.
fn linear(origin: &str, sizes: [usize; 3]) -> Case {
    Case { origin: origin.to_owned(), ..Case::new(Bf16, sizes).transposed(NT) }
}

fn llm() -> Vec<Case> {
    let layer = |row: Vec<&str>| {
        let (origin, n, k) = (row[..2].join(" "), size(row[2]), size(row[3]));
        [1, 16, 64, 128, 512, 4096].map(|tokens| Case { rotate_b: true, ..linear(&origin, [tokens, n, k]) })
    };
    listed(include_str!("shapes/llm.csv")).flat_map(layer).collect()
}

/// Each layer's output, and the gradients of its input and of its weights; each of them also added to a matrix.
fn training() -> Vec<Case> {
    const TOKENS: usize = 8192;
    let layers =
        [("q", 2048, 2048), ("kv", 512, 2048), ("up", 8192, 2048), ("down", 2048, 8192), ("head", 128_256, 2048)];
    let products = |(layer, outputs, inputs)| {
        let case = |what: &str, sizes, layout| linear(&format!("{layer} {what}"), sizes).transposed(layout);
        [
            case("forward", [TOKENS, outputs, inputs], NT),
            case("input", [TOKENS, inputs, outputs], NN),
            case("weights", [outputs, inputs, TOKENS], TN),
            Case { residual: true, ..case("forward+residual", [TOKENS, outputs, inputs], NT) },
            Case { accumulates: true, ..case("input+beta", [TOKENS, inputs, outputs], NN) },
            Case { accumulates: true, ..case("weights+beta", [outputs, inputs, TOKENS], TN) },
        ]
    };
    layers.into_iter().flat_map(products).filter(|case| !case.residual || case.n == 2048).collect()
}

fn odd() -> Vec<Case> {
    let others = [
        ([4096, 50257, 768], NN),
        ([4096, 50257, 768], NT),
        ([4096, 768, 50257], NN),
        ([50257, 768, 4096], TN),
        ([4096, 4097, 4096], NN),
        ([4096, 4096, 4097], NT),
        ([5001, 3003, 7007], NN),
    ];
    let others = others.map(|(sizes, layout)| Case::new(Bf16, sizes).transposed(layout));
    [cubes(&[Bf16], &[4095, 4097], &LAYOUTS), cubes(&[Bf16], &[3001, 8191], &[NN]), others.to_vec()].concat()
}

fn batched() -> Vec<Case> {
    let mut cases = Vec::new();
    for (side, batches) in
        [(16, [256, 16384]), (32, [256, 8192]), (64, [128, 4096]), (128, [64, 1024]), (256, [32, 256]), (512, [8, 64])]
    {
        cases.extend(batches.map(|batch| Case { batch, ..Case::new(Bf16, [side; 3]) }));
    }
    // Sequences times heads, queries, keys, and the size of a head.
    for [batch, queries, keys, head] in [
        [384, 128, 128, 64],
        [96, 512, 512, 64],
        [96, 1024, 1024, 64],
        [32, 2048, 2048, 128],
        [384, 197, 197, 64],
        [256, 1, 2048, 128],
    ] {
        let scores = Case::new(Bf16, [queries, keys, head]).transposed(NT);
        cases.push(Case { batch, origin: "scores".into(), ..scores });
        cases.push(Case { batch, origin: "values".into(), ..Case::new(Bf16, [queries, head, keys]) });
    }
    cases
}

fn fused() -> Vec<Case> {
    let epilogues = [
        ("bias", Activation::Identity, false),
        ("bias+relu", Activation::Relu, false),
        ("bias+gelu_tanh", Activation::GeluTanh, false),
        ("bias+residual", Activation::Identity, true),
    ];
    let shapes = [
        [4096, 4096, 4096],
        [8192, 3072, 768],
        [8192, 768, 3072],
        [2048, 4096, 1024],
        [512, 3072, 768],
        [16, 4096, 4096],
    ];
    let with_each = |sizes| {
        epilogues.map(|(name, activation, residual)| Case { bias: true, activation, residual, ..linear(name, sizes) })
    };
    shapes.into_iter().flat_map(with_each).collect()
}

fn gated() -> Vec<Case> {
    let swiglu = |sizes| Case { gate: true, activation: Activation::Silu, rotate_b: true, ..linear("swiglu", sizes) };
    [1, 16, 128, 512, 4096].map(|tokens| swiglu([tokens, 14336, 4096])).to_vec()
}

fn calls() -> Vec<Case> {
    let shapes = [[64, 64, 64], [1, 1024, 1024], [16, 1024, 1024], [512, 512, 512], [127, 129, 131]];
    let mut cases = shapes.map(|sizes| linear("", sizes)).to_vec();
    cases.push(Case::new(F32, [128; 3]));
    cases
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lists_are_whole() {
        let count = |suite: Suite| suite.cases(0, 0, &[]).len();
        assert_eq!([Suite::Square, Suite::Deepbench, Suite::Llm].map(count), [24, 248, 120]);
    }

    #[test]
    fn deepbench_has_the_leading_dimensions_of_blas() {
        for case in deepbench() {
            assert_eq!(case.a().leading(), if case.a_transposed { case.k } else { case.m });
            assert_eq!(case.b().leading(), if case.b_transposed { case.n } else { case.k });
            assert_eq!(case.out().leading(), case.m);
        }
    }
}
