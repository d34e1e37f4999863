//! Products, by every kernel and in every arrangement that the planner has.

use super::layer::{Data, KINDS, Kind, Layer, PLAIN, Q4_K, shuffled};
use crate::harness::{Case, Outcome};
use crate::ops::array::noise;
use anyhow::{Context, ensure};
use ferrogemm::internal::{self, WeightsPlan};
use ferrogemm::{Activation, Error, Float, Gpu, Layout, Stream, WeightsGemm, bf16, f16};
use ferrogemm_oracle::{self as oracle, Product, Sample};
use std::collections::HashSet;

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    macro_rules! for_halves {
        ($name:expr, $function:ident($($argument:expr),*) $(.$option:ident($($value:expr),*))*) => {
            cases.push(
                Case::new(format!("{}::f16", $name), move |gpu| $function::<f16>(gpu, $($argument),*))
                    $(.$option($($value),*))*
            );
            cases.push(
                Case::new(format!("{}::bf16", $name), move |gpu| $function::<bf16>(gpu, $($argument),*))
                    $(.$option($($value),*))*
            );
        };
    }
    for kind in KINDS {
        for_halves!(format!("each_kernel::{}", kind.name), each_kernel(kind));
        for_halves!(format!("large::{}", kind.name), large(kind).gpu_only());
    }
    for_halves!("int4_each_arrangement", each_arrangement());
    for_halves!("int4_epilogues", epilogues());
    for_halves!("int4_experts", experts());
    for_halves!("int4_any_views", any_views());
    for_halves!("int4_on_a_consumer_card", on_a_consumer_card().posing_as(86));
    cases.push(Case::new("int4_on_turing", on_a_consumer_card::<f16>).posing_as(75));
    for_halves!("int4_extreme_scales", extreme_scales());
    for_halves!("gguf_gate_of_another_kind", gate_of_another_kind());
    cases
}

/// Which of a product's plans are run.
#[derive(Clone, Copy)]
enum Plans {
    Best,
    EachKernel,
    /// Each spread and each number of slices of each kernel, though not in every combination.
    EachArrangement,
    All,
}

impl Plans {
    fn select(self, mut plans: Vec<WeightsPlan>) -> Vec<WeightsPlan> {
        let mut seen = HashSet::new();
        plans.retain(|plan| {
            let mut is_new = |key| seen.insert((plan.kernel().name, key));
            match self {
                Self::Best => seen.insert(("", [0; 2])),
                Self::EachKernel => is_new([0; 2]),
                Self::EachArrangement => is_new([0, plan.spread]) | is_new([1, plan.slices]),
                Self::All => true,
            }
        });
        plans
    }
}

/// A product of small integers and weights that are [exact](Data::Exact).
#[derive(Clone, Copy)]
struct Trial<'a> {
    layer: &'a Layer,
    gate: Option<&'a Layer>,
    /// Of the activations, within a buffer that is NaN elsewhere. The last two sizes are m and k.
    x: Layout,
    /// Whether it has alpha, beta, a bias, an activation and a residual.
    is_fused: bool,
    /// Whether the activations are of ten magnitudes, so that their sums have many digits.
    is_wide: bool,
    alpha: f64,
    groups: Option<&'a [i32]>,
    plans: Plans,
}

fn small(index: usize) -> f64 {
    (noise(index) % 7) as f64 - 3.0
}

impl<'a> Trial<'a> {
    fn new(layer: &'a Layer, m: usize, plans: Plans) -> Self {
        let k = layer.weights.sizes()[layer.weights.sizes().len() - 1];
        let x = Layout::packed([m, k]);
        Self { layer, gate: None, x, is_fused: false, is_wide: false, alpha: 1.0, groups: None, plans }
    }

    /// The output has a spare row and two spare columns, which must keep what they held.
    fn check<T: Float, O: Float>(&self, stream: &Stream) -> Outcome {
        let (sizes, x_sizes) = (self.layer.weights.sizes(), self.x.sizes());
        let ([n, k], m) = ([2, 1].map(|back| sizes[sizes.len() - back]), x_sizes[x_sizes.len() - 2]);
        let (batches, pitch) = (self.x.len() / (m * k), n + 2);
        let numbers = |salt: usize, len: usize| (0..len).map(move |i| small(8 * i + salt));
        let mut x = stream.upload(&vec![T::nan(); 4 * self.x.len() + 64])?;
        let magnitude = |index: usize| if self.is_wide { 0.5f64.powi(index as i32 % 10) } else { 1.0 };
        let inputs: Vec<f64> = numbers(0, self.x.len()).enumerate().map(|(i, input)| input * magnitude(i)).collect();
        stream.write(&inputs.iter().map(|&input| T::round_from(input)).collect::<Vec<_>>(), x.view_mut(self.x)?)?;
        let bias = stream.upload(&numbers(1, n).map(|value| value as f32).collect::<Vec<_>>())?;
        let residual = stream.upload(&numbers(2, m * n).map(T::round_from).collect::<Vec<_>>())?;
        let group_sizes = stream.upload(self.groups.unwrap_or(&[]))?;
        let before: Vec<O> = numbers(3, batches * (m + 1) * pitch).map(O::round_from).collect();

        let mut gemm = WeightsGemm::new(x.view(self.x)?, &self.layer.weights).alpha(self.alpha);
        let activation = if self.is_fused { Activation::Silu } else { Activation::Identity };
        if self.is_fused {
            gemm = gemm.beta(2.0).bias(bias.view([n])?).activation(activation).residual(residual.view([m, n])?);
        }
        gemm = self.gate.map_or(gemm, |gate| gemm.gate(&gate.weights));
        if let Some(groups) = self.groups {
            gemm = gemm.groups(group_sizes.view([groups.len()])?);
        }

        // Each row is a batch of its own to the oracle, so that it can have any expert.
        let ends: Vec<i32> = self
            .groups
            .unwrap_or(&[])
            .iter()
            .scan(0, |end, size| Some(*end + size).inspect(|next| *end = *next))
            .collect();
        let expert = |row: usize| match self.groups {
            Some(_) => ends.partition_point(|&end| end as usize <= row),
            None => {
                if sizes.len() == 3 {
                    row / m
                } else {
                    0
                }
            }
        };
        let place = |[row, _, col]: [usize; 3]| (row / m * (m + 1) + row % m) * pitch + col;
        let of = |layer: &'a Layer| {
            move |[row, depth, col]: [usize; 3]| f64::from(layer.values[(expert(row) * n + col) * k + depth])
        };
        let (a, b, gate) = (|[row, _, depth]: [usize; 3]| inputs[row * k + depth], of(self.layer), self.gate.map(of));
        let (of_bias, of_residual) = (
            |[.., col]: [usize; 3]| small(8 * col + 1),
            |[row, _, col]: [usize; 3]| small(8 * (row % m * n + col) + 2),
        );
        let product = Product {
            gate: gate.as_ref().map(|gate| gate as _),
            alpha: self.alpha,
            beta: if self.is_fused { 2.0 } else { 0.0 },
            before: &|index| before[place(index)].as_f64(),
            bias: self.is_fused.then_some(&of_bias as _),
            activation: oracle::Activation::like(activation),
            residual: self.is_fused.then_some(&of_residual as _),
            ..Product::new(k, &a, &b)
        };
        let rows = ends.last().map_or(batches * m, |&end| end as usize);
        let shape = [rows, 1, n];
        let reference = product.reference::<T>(if rows * n * k < 1 << 20 {
            Sample::all(shape)
        } else {
            Sample::spread(shape, [12, 1, 24])
        });

        let strides = [((m + 1) * pitch) as isize, pitch as isize, 1];
        let layout = Layout::strided(&[batches, m, n][3 - x_sizes.len()..], &strides[3 - x_sizes.len()..]);
        let original = stream.upload(&before)?;
        let mut out = stream.zeros::<O>(before.len())?;
        for plan in self.plans.select(internal::weights_plans(&gemm, stream, &out.view_mut(layout)?)?) {
            stream.copy(original.view([before.len()])?, out.view_mut([before.len()])?)?;
            internal::run_weights_plan(&gemm, stream, out.view_mut(layout)?, &plan)?;
            let got = stream.download(&out).with_context(|| plan.to_string())?;
            reference.check(|index| got[place(index)]).with_context(|| plan.to_string())?;
            for (row, (got, before)) in got.chunks(pitch).zip(before.chunks(pitch)).enumerate() {
                let first = if row % (m + 1) < m.min(rows) { n } else { 0 };
                ensure!(got[first..] == before[first..], "{plan} wrote outside row {row}");
            }
        }
        Ok(())
    }
}

fn each_kernel<T: Float>(gpu: &Gpu, kind: Kind) -> Outcome {
    let stream = gpu.stream()?;
    let layer = kind.draw(&stream, &[35, 192], Data::Exact, None, 0)?;
    Trial::new(&layer, 11, Plans::EachKernel).check::<T, f32>(&stream)?;
    if kind.sub_group.is_some() {
        // A single token has a loop of its own.
        Trial::new(&layer, 1, Plans::EachKernel).check::<T, f32>(&stream)?;
        // Sums of activations meet the offsets in two parts.
        Trial { is_wide: true, ..Trial::new(&layer, 11, Plans::EachKernel) }.check::<T, f32>(&stream)?;
    }
    within_rounding::<T>(&stream, &kind, 0.01, if gpu.is_emulated() { Plans::Best } else { Plans::EachKernel })
}

/// With rough scales, a kernel may round a group's scale, its offset and each weight to the activations' type.
fn within_rounding<T: Float>(stream: &Stream, kind: &Kind, size: f32, plans: Plans) -> Outcome {
    let [n, k] = [16, 64];
    let layer = kind.draw(stream, &[n, k], Data::Rough(size), None, 2)?;
    // An identity picks out each weight.
    let x = stream.upload(&(0..k * k).map(|i| T::round_from((i % (k + 1) == 0).into())).collect::<Vec<_>>())?;
    let (gemm, mut out) = (WeightsGemm::new(x.view([k, k])?, &layer.weights), stream.zeros::<f32>(n * k)?);
    let largest = layer.magnitudes.iter().copied().fold(0.0, f32::max);
    for plan in plans.select(internal::weights_plans(&gemm, stream, &out.view_mut([n, k])?.t())?) {
        internal::run_weights_plan(&gemm, stream, out.view_mut([n, k])?.t(), &plan)?;
        let epsilon = if plan.kernel().name.contains("wgmma") { T::epsilon().as_f64() as f32 } else { 0.0 };
        for ((got, want), magnitude) in stream.download(&out)?.into_iter().zip(&layer.values).zip(&layer.magnitudes) {
            let bound = epsilon * 1.01 * magnitude + 2.0 * f32::EPSILON * largest;
            ensure!((got - want).abs() <= bound, "{plan} took {want} for {got}");
        }
    }
    Ok(())
}

/// Weights far outside the range of f16 keep their digits.
fn extreme_scales<T: Float>(gpu: &Gpu) -> Outcome {
    let (stream, kind) = (gpu.stream()?, Kind { scales: super::layer::Scales::Bf16, ..PLAIN });
    [1e-12, 1e9].into_iter().try_for_each(|size| within_rounding::<T>(&stream, &kind, size, Plans::EachKernel))
}

fn each_arrangement<T: Float>(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    let layer = PLAIN.draw(&stream, &[40, 1088], Data::Exact, None, 0)?;
    let plans = if gpu.is_emulated() { Plans::EachArrangement } else { Plans::All };
    Trial::new(&layer, 5, plans).check::<T, T>(&stream)?;
    // Several tiles each way, and more than the emulator's SMs.
    let layer = PLAIN.draw(&stream, &[270, 64], Data::Exact, None, 1)?;
    Trial::new(&layer, 260, Plans::EachKernel).check::<T, T>(&stream)
}

fn large<T: Float>(gpu: &Gpu, kind: Kind) -> Outcome {
    let stream = gpu.stream()?;
    let [layer, gate] = [0, 1].map(|seed| kind.draw(&stream, &[40, 1472], Data::Exact, None, seed));
    let (layer, gate) = (layer?, gate?);
    Trial::new(&layer, 1, Plans::Best).check::<T, f32>(&stream)?;
    Trial::new(&layer, 13, Plans::EachArrangement).check::<T, f32>(&stream)?;
    Trial { gate: Some(&gate), ..Trial::new(&layer, 150, Plans::EachKernel) }.check::<T, f32>(&stream)
}

fn epilogues<T: Float>(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    for n in [38, 21] {
        let [layer, gate] = [0, 1].map(|seed| PLAIN.draw(&stream, &[n, 192], Data::Exact, None, seed));
        let (layer, gate) = (layer?, gate?);
        let fused = Trial { is_fused: true, alpha: 1.0 / 64.0, ..Trial::new(&layer, 19, Plans::EachKernel) };
        fused.check::<T, T>(&stream)?;
        Trial { gate: Some(&gate), ..fused }.check::<T, f32>(&stream)?;
        Trial { alpha: 0.0, ..fused }.check::<T, T>(&stream)?;
    }
    Ok(())
}

fn gate_of_another_kind<T: Float>(gpu: &Gpu) -> Outcome {
    let (stream, sizes) = (gpu.stream()?, [2, 20, 64]);
    let layer = Q4_K.draw(&stream, &sizes, Data::Exact, None, 0)?;
    let reordered = Q4_K.draw(&stream, &sizes, Data::Exact, Some(&shuffled(64)), 1)?;
    let fused = Trial {
        is_fused: true,
        alpha: 1.0 / 64.0,
        groups: Some(&[2, 17]),
        ..Trial::new(&layer, 20, Plans::EachKernel)
    };
    Trial { gate: Some(&reordered), ..fused }.check::<T, T>(&stream)?;
    let other = PLAIN.draw(&stream, &sizes, Data::Exact, None, 2)?;
    Trial { gate: Some(&other), plans: Plans::Best, ..fused }.check::<T, T>(&stream)
}

fn experts<T: Float>(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    let [layer, gate] = [0, 1].map(|seed| PLAIN.draw(&stream, &[4, 40, 64], Data::Exact, None, seed));
    let (layer, gate) = (layer?, gate?);
    let grouped = Trial { groups: Some(&[3, 0, 35, 1]), ..Trial::new(&layer, 41, Plans::EachKernel) };
    grouped.check::<T, T>(&stream)?;
    Trial { gate: Some(&gate), is_fused: true, alpha: 1.0 / 64.0, ..grouped }.check::<T, f32>(&stream)?;
    // Without groups, the experts are a batch.
    Trial { x: Layout::packed([4, 3, 64]), ..Trial::new(&layer, 3, Plans::Best) }.check::<T, T>(&stream)?;

    let (x, sizes, mut out) = (stream.zeros::<T>(128)?, stream.upload(&[1, -1, 9, 0])?, stream.zeros::<T>(80)?);
    WeightsGemm::new(x.view([2, 64])?, &layer.weights).groups(sizes.view([4])?).run(&stream, out.view_mut([2, 40])?)?;
    assert!(matches!(stream.synchronize(), Err(Error::BadSize { size: -1, .. })));
    Ok(())
}

fn any_views<T: Float>(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    let layer = PLAIN.draw(&stream, &[17, 40], Data::Exact, None, 0)?;
    for x in [
        Layout::packed([3, 40]).offset(1),
        Layout::packed([40, 3]).t(),
        Layout::strided([3, 40], [-40, 1]).offset(80),
        Layout::strided([2, 3, 40], [168, 48, 1]),
        Layout::packed([1, 40]),
    ] {
        Trial { x, ..Trial::new(&layer, 0, Plans::EachKernel) }
            .check::<T, T>(&stream)
            .with_context(|| format!("{x:?}"))?;
    }
    for (k, order) in [(1, None), (37, None), (530, Some(shuffled(530)))] {
        let layer = PLAIN.draw(&stream, &[3, k], Data::Exact, order.as_deref(), 0)?;
        Trial::new(&layer, 2, Plans::Best).check::<T, T>(&stream)?;
    }
    Ok(())
}

fn on_a_consumer_card<T: Float>(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    let layer = PLAIN.draw(&stream, &[70, 300], Data::Exact, None, 0)?;
    Trial::new(&layer, 35, Plans::EachKernel).check::<T, T>(&stream)
}
