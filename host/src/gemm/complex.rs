//! A complex product, as a real one of twice the width and depth.
//!
//! A row of complex numbers is already a row of twice as many real ones, so A and the output are used where they lie.
//! Each element of B becomes a 2×2 matrix in scratch memory, which multiplies as that element does:
//!
//! ```text
//! (a, a′) · ⎡  b   b′ ⎤ = (ab − a′b′, ab′ + a′b)
//!           ⎣ −b′  b  ⎦
//! ```
//!
//! Those are four real products, on whichever kernel suits their shape. Both conjugates and a complex alpha go into the
//! 2×2 matrix. If A's rows or the output's are not contiguous, they pass through scratch too.
//!
//! Two kinds of plan need no such repack, as they make the 2×2 matrices on the way: the pre-pass of `Precision::Split`,
//! and one of Hopper's kernels for f64. They get a real [`Problem`] whose operands are still complex.

use super::problem::{Factor, Problem, Typed};
use super::{Activation, Gemm, Request, launch, plan};
use crate::call::Call;
use crate::costs::Machine;
use crate::limits::Limits;
use crate::ops::Rewrite;
use crate::view::Operand;
use crate::{Complex, Error, Result, Scalar, Stream};
use ferrogemm_kernels::abi::{DType, Matrix, Signs};

/// A size along the inner batch, the outer batch, m, n and k.
type Size = [u32; 5];

/// The axes of a [`Size`] that are the rows and columns of A, B and the output.
const SIDES: [[usize; 2]; 3] = [[2, 4], [4, 3], [2, 3]];
/// Twice this is still a side of a real product.
const LONGEST_SIDE: u32 = (1 << 30) - 64;
/// No panel fits in less scratch than the first. Under such a limit, panels take the second.
const LEAST_BYTES: [usize; 2] = [1 << 10, 1 << 20];
/// A split product that takes several panels is cut along k beyond this. Its panels would be narrow, and each would
/// split A again.
const LONGEST_SPLIT_DEPTH: u32 = 2048;

impl<T> Gemm<'_, Complex<T>>
where
    Complex<T>: Scalar,
{
    /// As [`alpha`](Self::alpha), for a factor that is not real.
    ///
    /// ```
    /// use ferrogemm::{Complex, Gemm, Gpu};
    ///
    /// let stream = Gpu::emulated()?.stream()?;
    /// let (z, mut out) = (stream.upload(&[Complex::new(3f32, 4.)])?, stream.zeros::<Complex<f32>>(1)?);
    /// let z = z.view([1, 1])?;
    /// Gemm::new(z.t().conj(), z).complex_alpha(Complex::I).run(&stream, out.view_mut([1, 1])?)?;
    /// assert_eq!(stream.download(&out)?, [Complex::new(0., 25.)]);
    /// # Ok::<(), ferrogemm::Error>(())
    /// ```
    pub fn complex_alpha(mut self, alpha: Complex<f64>) -> Self {
        (self.request.alpha, self.request.imaginary[0]) = (alpha.re, alpha.im);
        self
    }

    /// As [`beta`](Self::beta), for a factor that is not real.
    pub fn complex_beta(mut self, beta: Complex<f64>) -> Self {
        (self.request.beta, self.request.imaginary[1]) = (beta.re, beta.im);
        self
    }
}

/// A problem in complex elements, with what a [`Problem`] cannot say.
#[derive(Clone, Copy)]
struct Product {
    problem: Problem,
    /// Of A and B.
    conjugates: [bool; 2],
    /// Alpha and beta, where they are not real. The problem then has 1 in their place.
    factors: [Option<Complex<f64>>; 2],
    /// Whether A and B are left as they are.
    is_in_place: bool,
}

/// A product that is cut into panels, whose copies take turns with the same scratch memory.
#[derive(Clone, Copy)]
struct Panels {
    whole: Product,
    size: Size,
}

impl Request<'_> {
    /// Checks and launches a complex product.
    pub(super) fn run_complex(&self, stream: &Stream, out: &Operand) -> Result<()> {
        let (stored, products) = self.lower_complex(out)?;
        let mut call = stream.begin()?;
        [&stored.a, &stored.b].into_iter().try_for_each(|operand| call.reads(operand))?;
        call.writes(out)?;
        call.with_scratch(|call| {
            let (limits, limit) = (call.limits(), call.scratch_limit());
            let all = products.clone().map(|product| Panels::best(product, limits, limit));
            let copy_bytes = all.clone().map(|panels| panels.bytes(panels.size)).max().unwrap_or(0);
            let plan_for = |real: &Problem| plan::cached(real, limits, limit.saturating_sub(copy_bytes));
            // Nothing is queued unless every panel has a plan, and the scratch for it.
            let mut most_bytes = 0;
            for real in all.clone().flat_map(Panels::reals) {
                most_bytes = most_bytes.max(plan_for(&real)?.scratch_bytes);
            }
            let copies = if copy_bytes + most_bytes == 0 { 0 } else { call.scratch(copy_bytes + most_bytes)? };
            all.clone().try_for_each(|panels| {
                panels.run(call, copies, |call, real| {
                    launch::one(call, real, &plan_for(real)?, copies + copy_bytes as u64)
                })
            })
        })
    }

    /// What [`Gemm::explain`] says of one.
    pub(super) fn explain_complex(&self, stream: &Stream, out: &Operand) -> Result<Option<String>> {
        let (mut products, call) = (self.lower_complex(out)?.1, stream.begin()?);
        Ok(products.next().and_then(|product| {
            let panels = Panels::best(product, call.limits(), call.scratch_limit());
            let limit = call.scratch_limit().saturating_sub(panels.bytes(panels.size));
            let (real, count) = (plan::explain(&panels.reals().next()?, call.limits(), limit), panels.starts().count());
            let repack = if panels.whole.is_in_place { "With no" } else { "After a" };
            Some(format!("{repack} repack, the complex product is {count} of this real one.\n{real}"))
        }))
    }

    /// What [`Gemm::preload`] does for one.
    pub(super) fn preload_complex(&self, stream: &Stream, out: &Operand) -> Result<()> {
        let (mut products, mut call) = (self.lower_complex(out)?.1, stream.begin()?);
        let limit = call.scratch_limit();
        call.load(&Rewrite::kernel(out.dtype).entry)?;
        products.try_for_each(|product| {
            let panels = Panels::best(product, call.limits(), limit);
            let limit = limit.saturating_sub(panels.bytes(panels.size));
            panels.reals().try_for_each(|real| launch::load(&mut call, None, &real, limit))
        })
    }

    /// The request with its operands as they are stored, and its launches.
    fn lower_complex(&self, out: &Operand) -> Result<(Self, impl Iterator<Item = Product> + Clone + use<>)> {
        let options = [
            ("bias", self.bias.is_some()),
            ("residual", self.residual.is_some()),
            ("activation", self.activation != Activation::Identity),
            ("gate", self.gate.is_some()),
            ("groups", self.groups.or(self.k_groups).is_some()),
            ("epilogue", self.epilogue.is_some()),
            ("rung", self.rung.is_some()),
        ];
        if let Some((name, _)) = options.into_iter().find(|&(_, is_set)| is_set) {
            return Err(Error::invalid(name, "is set, but a complex product takes only alpha, beta and a precision"));
        }
        let is_real = |im: f64| if self.a.dtype == DType::C64 { im == 0.0 } else { im as f32 == 0.0 };
        let factors = [(self.alpha, self.imaginary[0]), (self.beta, self.imaginary[1])]
            .map(|(re, im)| (!is_real(im)).then_some(Complex::new(re, im)));
        let stored = Self {
            a: Operand { is_conjugated: false, ..self.a },
            b: Operand { is_conjugated: false, ..self.b },
            alpha: factors[0].map_or(self.alpha, |_| 1.0),
            beta: factors[1].map_or(self.beta, |_| 1.0),
            ..*self
        };
        let conjugates = [self.a.is_conjugated, self.b.is_conjugated];
        Ok((
            stored,
            stored.lower(out)?.map(move |problem| Product { problem, conjugates, factors, is_in_place: false }),
        ))
    }
}

impl Product {
    fn size(&self) -> Size {
        let [inner, outer, m, n] = self.problem.extent();
        [inner, outer, m, n, self.problem.k]
    }

    /// A, B and the output.
    fn matrices(&self) -> [Matrix; 3] {
        [self.problem.a, self.problem.b, self.problem.out.matrix]
    }

    /// Whether each of those passes through scratch.
    fn is_copied(&self) -> [bool; 3] {
        let Problem { n, k, a, out, dtype, .. } = self.problem;
        let has_gaps = |matrix: Matrix, columns| columns > 1 && matrix.col_stride != dtype.bytes() as i64;
        [!self.is_in_place && has_gaps(a, k), !self.is_in_place && k > 0, has_gaps(out.matrix, n)]
    }

    /// This, or outᵀ = Bᵀ·Aᵀ if that copies less.
    fn oriented(self) -> Self {
        let traffic = |product: &Self| {
            let passes = product.is_copied().into_iter().zip([4.0, 5.0, 4.0]);
            passes
                .zip(product.problem.bytes())
                .map(|((is_copied, passes), bytes)| f64::from(is_copied) * passes * bytes)
                .sum()
        };
        let [of_a, of_b] = self.conjugates;
        let other = self.problem.transposed().map(|problem| Self { problem, conjugates: [of_b, of_a], ..self });
        other.filter(|other| f64::lt(&traffic(other), &traffic(&self))).unwrap_or(self)
    }
}

impl Panels {
    /// With a repack or without, whichever is faster.
    fn best(product: Product, limits: &Limits, limit: usize) -> Self {
        let repacked = Self::new(product, limit);
        let in_place = Self::new(Product { is_in_place: true, ..product }, limit);
        if product.factors[0].is_some() || !in_place.reals().all(|real| plan::reads_complex(&real, limits)) {
            return repacked;
        }
        let [with, without] = [repacked, in_place].map(|panels| panels.seconds(limits, limit));
        if without < with || (without.is_finite() && limit < LEAST_BYTES[0]) { in_place } else { repacked }
    }

    /// The modelled time, which is infinite if a panel has no plan.
    fn seconds(self, limits: &Limits, limit: usize) -> f64 {
        let limit = limit.saturating_sub(self.bytes(self.size));
        let copies = [0, 1, 2].map(|which| self.copy(which, self.size, 0).1).into_iter().filter(|&bytes| bytes > 0);
        let copying: f64 = copies.map(|bytes| plan::copy_seconds(bytes, Machine::of(limits))).sum();
        let multiplying = |real| plan::cached(&real, limits, limit).map_or(f64::INFINITY, |plan| plan.seconds);
        self.reals().map(|real| copying + multiplying(real)).sum()
    }

    /// Halves the product until its copies leave the real product its share of the limit.
    fn new(product: Product, limit: usize) -> Self {
        let whole = product.oriented();
        let limit = if limit < LEAST_BYTES[0] { LEAST_BYTES[1] } else { limit };
        // The halves of `Split` take as much again.
        let room = if whole.problem.may_split { limit / 2 } else { limit - limit / 8 };
        let mut panels = Self { whole, size: whole.size().map(|size| size.min(LONGEST_SIDE)) };
        let [of_a, of_b, _] = whole.problem.bytes();
        if whole.is_in_place && whole.problem.may_split && of_a + 2.0 * of_b > limit as f64 {
            let pieces = panels.size[4].div_ceil(LONGEST_SPLIT_DEPTH).max(1);
            panels.size[4] = panels.size[4].div_ceil(pieces).next_multiple_of(64).min(panels.size[4]);
        }
        // A cut along n costs nothing while A stays in place. One along k reads the output again.
        let weights = if whole.is_copied()[0] { [1; 3] } else { [1, 8, 1] };
        while panels.bytes(panels.size) > room {
            let halved = |axis: usize| {
                let (mut size, half) = (panels.size, panels.size[axis].div_ceil(2));
                size[axis] = if half > 64 { half.next_multiple_of(64) } else { half };
                size
            };
            let helps = |&axis: &usize| panels.elements(halved(axis)) < panels.elements(panels.size);
            let longest = [4, 3, 2]
                .into_iter()
                .filter(helps)
                .max_by_key(|&axis| u64::from(panels.size[axis]) * weights[axis - 2]);
            let Some(axis) = [1, 0].into_iter().find(helps).or(longest) else { break };
            panels.size = halved(axis);
        }
        panels
    }

    /// The sizes of a panel's part of A, B or the output. A matrix that the batch shares counts once.
    fn sizes(&self, which: usize, size: Size) -> [u32; 4] {
        let batch = |axis: usize| if self.whole.matrices()[which].batch_strides[axis] == 0 { 1 } else { size[axis] };
        [batch(0), batch(1), size[SIDES[which][0]], size[SIDES[which][1]]]
    }

    /// The numbers that a panel copies.
    fn elements(&self, size: Size) -> u128 {
        let copied = (0..3).filter(|&which| self.whole.is_copied()[which]);
        copied.map(|which| self.sizes(which, size).map(u128::from).iter().product::<u128>()).sum()
    }

    fn bytes(&self, size: Size) -> usize {
        (0..3).fold(0, |bytes, which| bytes.saturating_add(self.copy(which, size, 0).1))
    }

    /// Whether B's copy has k contiguous. It lies as B does, so that both its reads and its writes coalesce.
    fn is_k_major(&self) -> bool {
        let b = self.whole.problem.b;
        b.row_stride.unsigned_abs() < b.col_stride.unsigned_abs()
    }

    /// Where a panel's first pairs of A, B or the output lie in a copy at `address`, and the bytes of that copy.
    fn copy(&self, which: usize, size: Size, address: u64) -> (Matrix, usize) {
        let ([inner, outer, rows, columns], pair) = (self.sizes(which, size), self.whole.problem.dtype.bytes());
        let is_turned = which == 1 && self.is_k_major();
        let (lines, length) = if is_turned { (columns, rows) } else { (rows, columns) };
        // Each line of B becomes two.
        let pitch = (length as usize * pair).next_multiple_of(16) * if which == 1 { 2 } else { 1 };
        let matrix = pitch.saturating_mul(lines as usize);
        let batch = matrix.saturating_mul(inner as usize);
        let batch_strides =
            [(inner, matrix), (outer, batch)].map(|(size, bytes)| if size > 1 { bytes as i64 } else { 0 });
        let copy = Matrix { address, batch_strides, row_stride: pitch as i64, col_stride: pair as i64 };
        let bytes = batch.saturating_mul(outer as usize).min(usize::MAX / 4).next_multiple_of(256);
        (if is_turned { copy.transposed() } else { copy }, if self.whole.is_copied()[which] { bytes } else { 0 })
    }

    /// Where each panel starts. m changes fastest, so that a copy of B serves several in a row.
    fn starts(self) -> impl Iterator<Item = Size> {
        let (whole, size) = (self.whole.size(), self.size);
        let along = move |axis: usize| (0..whole[axis].max(1)).step_by(size[axis].max(1) as usize);
        let batches = along(1).flat_map(move |outer| along(0).map(move |inner| (inner, outer)));
        batches.flat_map(move |(inner, outer)| {
            along(3).flat_map(move |n| along(4).flat_map(move |k| along(2).map(move |m| [inner, outer, m, n, k])))
        })
    }

    /// A panel in complex elements, and where the real product finds its A, B and output.
    fn panel(&self, start: Size, mut scratch: u64) -> (Product, [Matrix; 3]) {
        let [[inner, outer, m, n, k], size] = [start, self.size];
        let mut problem = self.whole.problem.window([inner, outer, m, n], [size[0], size[1], size[2], size[3]]);
        (problem.a.address, problem.b.address) = (problem.a.at([0; 2], 0, k), problem.b.at([0; 2], k, 0));
        problem.k = size[4].min(problem.k - k);
        let mut panel = Product { problem, ..self.whole };
        if k > 0 {
            (panel.problem.beta, panel.factors[1]) = (Factor::new(1.0), None);
        }
        let places = std::array::from_fn(|which| {
            let (copy, bytes) = self.copy(which, size, scratch);
            scratch += bytes as u64;
            if bytes > 0 { copy } else { panel.matrices()[which] }
        });
        (panel, places)
    }

    /// The real product that a panel becomes.
    fn real(&self, panel: &Product, [a, b, out]: [Matrix; 3]) -> Problem {
        let (Problem { m, n, k, .. }, dtype) = (panel.problem, panel.problem.dtype.part());
        let rows = |matrix: Matrix| Matrix {
            row_stride: if m > 1 { matrix.row_stride } else { 0 },
            col_stride: dtype.bytes() as i64,
            ..matrix
        };
        let b = Matrix { row_stride: b.row_stride / 2, col_stride: b.col_stride / 2, ..b };
        let out = Typed { matrix: rows(out), dtype };
        let complex = panel.is_in_place.then(|| Signs::of(panel.conjugates));
        let a = if panel.is_in_place { Matrix { col_stride: a.col_stride / 2, ..a } } else { rows(a) };
        Problem { dtype, b_dtype: dtype, n: 2 * n, k: 2 * k, a, b, out, complex, ..panel.problem }
    }

    /// Each panel's, to be planned.
    fn reals(self) -> impl Iterator<Item = Problem> {
        self.starts().map(move |start| {
            let (panel, places) = self.panel(start, super::gated::ANYWHERE);
            self.real(&panel, places)
        })
    }

    fn run(self, call: &mut Call, scratch: u64, multiply: impl Fn(&mut Call, &Problem) -> Result<()>) -> Result<()> {
        let (dtype, is_copied, copy) = (self.whole.problem.dtype, self.whole.is_copied(), Rewrite::default());
        self.starts().try_for_each(|start| {
            let (panel, places) = self.panel(start, scratch);
            let (sizes, given) = ([0, 1, 2].map(|which| self.sizes(which, panel.size())), panel.matrices());
            if is_copied[0] {
                copy.run(call, dtype, sizes[0], given[0], places[0])?;
            }
            if is_copied[1] && start[2] == 0 {
                self.expansion(&places[1]).run(call, dtype, sizes[1], given[1], places[1])?;
            }
            if panel.factors[1].is_some() || (is_copied[2] && panel.problem.reads_out()) {
                Rewrite { factor: panel.factors[1], ..copy }.run(call, dtype, sizes[2], given[2], places[2])?;
            }
            multiply(call, &self.real(&panel, places))?;
            if is_copied[2] { copy.run(call, dtype, sizes[2], places[2], given[2]) } else { Ok(()) }
        })
    }

    /// What makes B's 2×2 matrices. The conjugate of A changes the sign of their second row.
    fn expansion(&self, copy: &Matrix) -> Rewrite {
        let ([of_a, conjugates], factor) = (self.whole.conjugates, self.whole.factors[0]);
        match self.is_k_major() {
            true => Rewrite { conjugates, factor, second_bytes: copy.col_stride / 2, negates: [!of_a, false, of_a] },
            false => Rewrite { conjugates, factor, second_bytes: copy.row_stride / 2, negates: [false, !of_a, of_a] },
        }
    }
}
