//! Complex products. The parts are small integers, so every result is exact.

use crate::harness::{Case, Outcome, cases};
use crate::ops::array::{Array, Placement, noise, small};
use crate::ops::{assert_refuses, property};
use anyhow::ensure;
use ferrogemm::internal::{self, PanelCounts, abi::Arch};
use ferrogemm::{Activation, Complex, Float, Gemm, Gpu, HostGemm, Layout, Precision, Scalar, Stream, ops};
use proptest::prelude::*;

type Z = Complex<f64>;

const FACTORS: [Z; 4] = [Z::ZERO, Z::ONE, Z::new(-2.0, 0.0), Z::new(0.5, -3.0)];

pub fn cases() -> Vec<Case> {
    let mut cases = cases![
        split_is_exact_on_small_integers,
        doubles_are_read_in_place.needs(Arch::Sm90a),
        split_reads_any_layout_in_place.needs(Arch::Sm80),
        split_falls_back_panel_by_panel.needs(Arch::Sm80),
        split_cuts_a_long_k.needs(Arch::Sm80).gpu_only(),
        an_infinite_part_spoils_only_its_own_results,
        only_a_product_reads_a_conjugated_view,
        other_options_are_refused,
    ];
    cases.extend([
        Case::new("any_layout::f32", any_layout::<f32>),
        Case::new("any_layout::f64", any_layout::<f64>),
        Case::new("on_the_host::f32", on_the_host::<f32>),
        Case::new("on_the_host::f64", on_the_host::<f64>),
        Case::new("copies::f32", copies::<f32>),
        Case::new("copies::f64", copies::<f64>),
    ]);
    cases
}

fn number<T: Float>(index: usize) -> Complex<T> {
    Complex::new(small(2 * index), small(2 * index + 1))
}

fn wide<T: Float>(z: Complex<T>) -> Z {
    Z::new(z.re.as_f64(), z.im.as_f64())
}

/// The options of a product, and its sizes.
#[derive(Clone, Copy, Debug)]
struct Recipe {
    sizes: [usize; 3],
    conjugates: [bool; 2],
    alpha: Z,
    beta: Z,
}

impl Recipe {
    /// Element `at` of the result, where all three arrays are packed.
    fn result<T: Float>(&self, [a, b, old]: [&[Complex<T>]; 3], at: usize) -> Z {
        let [m, n, k] = self.sizes;
        let read = |which: usize, z| if self.conjugates[which] { wide::<T>(z).conj() } else { wide(z) };
        let term = |i| read(0, a[at / n * k + i]) * read(1, b[(at / (m * n) * k + i) * n + at % n]);
        self.alpha * (0..k).map(term).sum::<Z>()
            + if self.beta == Z::ZERO { Z::ZERO } else { self.beta * wide(old[at]) }
    }

    fn check<T: Float>(&self, stream: &Stream, layouts: [Layout; 3], precision: Precision) -> Outcome
    where
        Complex<T>: Scalar,
    {
        self.check_on::<T>(stream, layouts, precision, [&number, &|i| number(i + 999)]).map(drop)
    }

    /// The same, with these `entries` of A and B. Returns whether they were read with no repack.
    fn check_on<T: Float>(
        &self,
        stream: &Stream,
        layouts: [Layout; 3],
        precision: Precision,
        entries: [&dyn Fn(usize) -> Complex<T>; 2],
    ) -> anyhow::Result<bool>
    where
        Complex<T>: Scalar,
    {
        let ([m, n, k], batch) = (self.sizes, layouts[2].sizes()[0]);
        let nan = Complex::new(T::nan(), T::nan());
        let a = Array::new(stream, layouts[0], nan, entries[0])?;
        let b = Array::new(stream, layouts[1], nan, entries[1])?;
        let old = |i| if self.beta == Z::ZERO { nan } else { number(i + 77) };
        let mut out = Array::new(stream, layouts[2], number(1), old)?;
        let values = [a.values(&[batch, m, k])?, b.values(&[batch, k, n])?, out.values(&[batch, m, n])?];

        let views = [a.view()?, b.view()?];
        let [a, b] = [0, 1].map(|which| if self.conjugates[which] { views[which].conj() } else { views[which] });
        let gemm = Gemm::new(a, b).complex_alpha(self.alpha).complex_beta(self.beta).precision(precision);
        gemm.preload(stream, out.view_mut()?)?;
        let explanation = gemm.explain(stream, out.view_mut()?)?;
        ensure!(m * n == 0 || explanation.contains("repack"));
        gemm.run(stream, out.view_mut()?)?;
        // A large product is sampled.
        let (step, values) = ((m * n * k / 4_000_000) | 1, values.each_ref().map(Vec::as_slice));
        out.check(stream, |at, got| at % step != 0 || wide(got) == self.result(values, at))?;
        Ok(explanation.contains("no repack"))
    }

    /// Packed, with each of A, B and the output transposed or not.
    fn layouts(&self, batch: usize, transposed: [bool; 3]) -> [Layout; 3] {
        let [m, n, k] = self.sizes;
        [(0, m, k), (1, k, n), (2, m, n)].map(|(which, rows, cols)| match transposed[which] {
            true => Layout::packed([batch, cols, rows]).t(),
            false => Layout::packed([batch, rows, cols]),
        })
    }
}

fn any_recipe(longest: usize) -> impl Strategy<Value = Recipe> {
    let (side, factor) = (|| prop_oneof![1 => 0..3usize, 3 => 1..longest], || 0..FACTORS.len());
    ([side(), side(), side()], any::<[bool; 2]>(), prop_oneof![factor(), Just(3)], factor()).prop_map(
        |(sizes, conjugates, alpha, beta)| Recipe { sizes, conjugates, alpha: FACTORS[alpha], beta: FACTORS[beta] },
    )
}

/// The small limits cut every axis into panels.
fn any_layout<T: Float>(gpu: &Gpu) -> Outcome
where
    Complex<T>: Scalar,
{
    let (count, longest) = if gpu.is_emulated() { (40, 24) } else { (120, 150) };
    let limit = prop_oneof![Just(0), Just(longest * longest * 12), Just(256 << 20)];
    let places = [Placement::any(), Placement::any(), Placement::any()];
    property(count, (any_recipe(longest), 1..4usize, places, limit), |(recipe, batch, [a, b, out], limit)| {
        let (stream, [m, n, k]) = (gpu.stream()?, recipe.sizes);
        stream.set_scratch_limit(limit);
        let layouts = [a.input(&[batch, m, k]), b.input(&[batch, k, n]), out.output(&[batch, m, n])];
        recipe.check::<T>(&stream, layouts, Precision::Full)
    })
}

fn split_is_exact_on_small_integers(gpu: &Gpu) -> Outcome {
    let sizes @ [m, n, k] = if gpu.is_emulated() { [9, 10, 70] } else { [700, 600, 130] };
    let recipe = Recipe { sizes, conjugates: [true, false], alpha: FACTORS[3], beta: Z::ONE };
    recipe.check::<f32>(&gpu.stream()?, [[1, m, k], [1, k, n], [1, m, n]].map(Layout::packed), Precision::Split)
}

/// With no scratch memory, a plan that needs none is taken however small the product.
fn doubles_are_read_in_place(gpu: &Gpu) -> Outcome {
    let (stream, emulated) = (gpu.stream()?, gpu.is_emulated());
    let shapes =
        if emulated { [[131, 5, 9], [3, 67, 2], [9, 10, 75]] } else { [[300, 130, 77], [2, 67, 2], [130, 200, 300]] };
    stream.set_scratch_limit(0);
    for index in 0..32 {
        let [of_a, of_b, of_out, first, second] = std::array::from_fn(|bit| index >> bit & 1 != 0);
        let recipe = Recipe {
            sizes: shapes[index % 3],
            conjugates: [first, second],
            alpha: FACTORS[2],
            beta: FACTORS[index / 3 % 4],
        };
        let layouts = recipe.layouts(1 + usize::from(index % 5 == 0), [of_a, of_b, of_out]);
        ensure!(
            recipe.check_on::<f64>(&stream, layouts, Precision::Full, [&number, &|i| number(i + 999)])?,
            "{recipe:?}"
        );
    }
    Ok(())
}

/// A stream, and sizes at which splitting is its fastest plan. In the emulator, one SM of an A100 needs the smallest.
fn splitting(gpu: &Gpu, small: [usize; 3], large: [usize; 3]) -> anyhow::Result<(Stream, [usize; 3])> {
    Ok(match gpu.is_emulated() {
        true => (internal::emulated(80, 1)?.stream()?, small),
        false => (gpu.stream()?, large),
    })
}

/// Checks a split product that needs no repack, and counts its panels. B's entries have low halves if `k` leaves room.
fn check_split(
    stream: &Stream,
    recipe: Recipe,
    layouts: [Layout; 3],
    a: &dyn Fn(usize) -> Complex<f32>,
) -> anyhow::Result<PanelCounts> {
    let factor = if recipe.sizes[2] < 100 { 2049.0 } else { 1.0 };
    internal::count_panels(stream)?;
    ensure!(
        recipe.check_on(stream, layouts, Precision::Split, [a, &|i| number::<f32>(i + 999) * factor])?,
        "{recipe:?} is repacked"
    );
    Ok(internal::take_panel_counts(stream)?)
}

fn split_reads_any_layout_in_place(gpu: &Gpu) -> Outcome {
    let (stream, [m, n, k]) = splitting(gpu, [126, 126, 66], [2046, 2046, 96])?;
    for index in 0..8 {
        let ([of_a, of_b, is_odd], odd) = (std::array::from_fn(|bit| index >> bit & 1 != 0), index / 4);
        let (conjugates, beta) = ([of_a ^ is_odd, index % 3 == 0], FACTORS[index % 2]);
        let recipe = Recipe { sizes: [m, n, k].map(|size| size + odd), conjugates, alpha: FACTORS[2], beta };
        let counts = check_split(&stream, recipe, recipe.layouts(1, [of_a, of_b, index % 3 == 1]), &number)?;
        ensure!(counts == PanelCounts { split: 1, fell_back: 0 }, "{recipe:?}: {counts:?}");
    }
    Ok(())
}

/// The fallback of the first panel overwrites the halves of B, which the second needs.
fn split_falls_back_panel_by_panel(gpu: &Gpu) -> Outcome {
    let (stream, sizes @ [m, n, k]) = splitting(gpu, [512, 63, 64], [8192, 1023, 96])?;
    let recipe = Recipe { sizes, conjugates: [true, false], alpha: Z::ONE, beta: Z::ZERO };
    stream.set_scratch_limit((m * 2 / 3 + 2 * n) * k * 8);
    let a = |i| number::<f32>(i) * if i / k == 3 { 2f32.powi(60) } else { 1.0 };
    let counts = check_split(&stream, recipe, recipe.layouts(1, [false; 3]), &a)?;
    ensure!(counts == PanelCounts { split: 1, fell_back: 1 }, "{counts:?}");
    Ok(())
}

fn split_cuts_a_long_k(gpu: &Gpu) -> Outcome {
    let (stream, sizes @ [m, n, k]) = (gpu.stream()?, [768, 512, 4100]);
    let recipe = Recipe { sizes, conjugates: [false, true], alpha: Z::ONE, beta: FACTORS[3] };
    stream.set_scratch_limit((m + 2 * n) * k * 7);
    let counts = check_split(&stream, recipe, recipe.layouts(1, [true, true, false]), &number)?;
    ensure!(counts == PanelCounts { split: 3, fell_back: 0 }, "{counts:?}");
    Ok(())
}

fn on_the_host<T: Float>(gpu: &Gpu) -> Outcome
where
    Complex<T>: Scalar,
{
    property(6, any_recipe(50), |recipe| {
        let [m, n, k] = recipe.sizes;
        let [a, b, old] = [m * k, k * n, m * n].map(|len| (0..len).map(|i| number::<T>(i + len)).collect::<Vec<_>>());
        let mut out = old.clone();
        HostGemm::new(&a, [m, k], &b, [k, n])
            .conjugate(recipe.conjugates[0], recipe.conjugates[1])
            .complex_alpha(recipe.alpha)
            .complex_beta(recipe.beta)
            .memory_limit(64 << 10)
            .run(gpu, &mut out, [m, n])?;
        let wrong = (0..m * n).find(|&at| wide(out[at]) != recipe.result([&a, &b, &old], at));
        ensure!(wrong.is_none(), "element {wrong:?} is wrong");
        Ok(())
    })
}

fn copies<T: Float>(gpu: &Gpu) -> Outcome
where
    Complex<T>: Scalar,
{
    let (stream, value) = (gpu.stream()?, |i| number::<T>(noise(i) as usize % 1000));
    let from = Array::new(&stream, Layout::packed([40, 32]).t(), number(1), value)?;
    let mut to = Array::new(&stream, [32, 40], number(1), |_| number(2))?;
    stream.copy(from.view()?, to.view_mut()?)?;
    to.check_equals(&stream, value)
}

fn an_infinite_part_spoils_only_its_own_results(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    let (a, b) = (stream.upload(&[Z::new(2.0, 3.0)])?, stream.upload(&[Z::new(f64::INFINITY, 1.0), Z::I])?);
    let mut out = stream.zeros::<Z>(2)?;
    Gemm::new(a.view([1, 1])?, b.view([1, 2])?).run(&stream, out.view_mut([1, 2])?)?;
    assert_eq!(stream.download(&out)?, [Z::new(f64::INFINITY, f64::INFINITY), Z::new(-3.0, 2.0)]);
    Ok(())
}

fn only_a_product_reads_a_conjugated_view(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    let (z, mut out, mut host) = (stream.upload(&[Z::I])?, stream.zeros::<Z>(1)?, [Z::ZERO]);
    let conjugated = z.view([1])?.conj();
    assert_refuses(stream.read(conjugated, &mut host), "view");
    assert_refuses(stream.copy(conjugated, out.view_mut([1])?), "view");
    assert_refuses(ops::copy(&stream, conjugated, out.view_mut([1])?), "view");
    assert_refuses(conjugated.device_ptr(&stream).map(drop), "view");
    stream.read(conjugated.conj(), &mut host)?;
    assert_eq!(host, [Z::I]);
    Ok(())
}

fn other_options_are_refused(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    let (z, mut out, mut real) = (stream.upload(&[Z::I])?, stream.zeros::<Z>(1)?, stream.zeros::<f64>(1)?);
    let gemm = Gemm::new(z.view([1, 1])?, z.view([1, 1])?);
    assert_refuses(gemm.run(&stream, real.view_mut([1, 1])?), "out");
    for (gemm, name) in [
        (gemm.bias(real.view([1])?), "bias"),
        (gemm.activation(Activation::Relu), "activation"),
        (gemm.gate(z.view([1, 1])?), "gate"),
        (gemm.precision(Precision::Split), "precision"),
    ] {
        assert_refuses(gemm.run(&stream, out.view_mut([1, 1])?), name);
    }
    Ok(())
}
