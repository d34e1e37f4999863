//! A product as the planner and the kernels see it: addresses and byte strides, with two batch dimensions.

use ferrogemm_kernels::abi::gemm::{EpilogueParams, Format, Params, Scale, Scheduler, Term};
use ferrogemm_kernels::abi::{Activation, DType, Divisor, Matrix, Segments, Signs};

/// An m×n matrix of the epilogue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Typed {
    pub matrix: Matrix,
    pub dtype: DType,
}

/// A factor, which can be part of a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Factor(u64);

impl Factor {
    pub fn new(value: f64) -> Self {
        Self(value.to_bits())
    }

    pub fn get(self) -> f64 {
        f64::from_bits(self.0)
    }
}

/// The i32 sizes of groups: one for each inner batch index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct GroupSizes {
    pub address: u64,
    pub stride: i64,
    /// Where a bad one is reported. It is 0 until the launch.
    pub fault: u64,
}

/// Where a problem lies in the product that the user asked for: see `abi::own::Origin`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Origin {
    pub transposed: bool,
    pub first: [u32; 2],
    pub sides: [u32; 2],
    pub batch: u32,
    pub batch_strides: [u32; 2],
}

/// One launch's worth of work. No size is 0 but `k`, which is 0 when the operands are not to be read.
///
/// A dimension of size 1 has the stride that suits kernels best: one element if no other dimension has it, else 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Problem {
    /// Of `a`, and of `b` and `gate`. The two differ only in fp8.
    pub dtype: DType,
    pub b_dtype: DType,
    pub format: Format,
    /// Whether fp8's sums must be moved to true f32 as they go.
    pub promotes: bool,
    /// Whether f32 may be split into high and low halves.
    pub may_split: bool,
    pub m: u32,
    pub n: u32,
    pub k: u32,
    /// Inner, then outer.
    pub batches: [u32; 2],
    pub a: Matrix,
    pub b: Matrix,
    pub gate: Option<Matrix>,
    pub out: Typed,
    pub bias: Option<Typed>,
    pub residual: Option<Typed>,
    pub alpha: Factor,
    /// Exactly 0 when the output is not to be read.
    pub beta: Factor,
    pub activation: Activation,
    /// Of `a`, `b` and `gate`.
    pub scales: [Option<Scale>; 3],
    /// If there are groups, `a` and the output are the same for every batch index, and each group has some of the rows.
    pub groups: Option<GroupSizes>,
    /// With these, `a` and `b` are the same for every batch index, and each sums over its own part of k.
    pub k_groups: Option<GroupSizes>,
    /// What takes the activation's place when the gate's product was a launch of its own: see `gated`.
    pub factor: Option<Typed>,
    /// As in [`Params`].
    pub fallback_flag: u64,
    /// Present if a user's epilogue needs to know each element's position.
    pub origin: Option<Origin>,
    /// Present if `a` and `b` are still complex. Along k and n, sizes are then twice theirs, and strides half.
    pub complex: Option<Signs>,
}

/// Which of a problem's matrices one is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    A,
    B,
    Gate,
    Out,
    Bias,
    Residual,
    ScaleA,
    ScaleB,
    ScaleGate,
    Factor,
}

impl Role {
    pub const COUNT: usize = Self::Factor as usize + 1;

    pub fn is_scale(self) -> bool {
        matches!(self, Self::ScaleA | Self::ScaleB | Self::ScaleGate)
    }
}

/// The power of two, up to 16, that divides the address of every contiguous row, or else column. It is 0 if neither is
/// contiguous.
pub(crate) fn alignment(matrix: &Matrix, dtype: DType) -> u32 {
    let leading = match dtype.bytes() as i64 {
        element if matrix.col_stride == element => matrix.row_stride,
        element if matrix.row_stride == element => matrix.col_stride,
        _ => return 0,
    };
    let [inner, outer] = matrix.batch_strides;
    1 << (matrix.address as i64 | inner | outer | leading | 16).trailing_zeros()
}

impl Typed {
    /// Whether neighbours in a row are neighbours in memory.
    pub fn has_contiguous_rows(&self) -> bool {
        self.matrix.col_stride == self.dtype.bytes() as i64
    }

    /// The aligned runs of elements in which rows of `n` can be accessed.
    pub fn run(&self, n: u32) -> u32 {
        match self.has_contiguous_rows() {
            true => {
                (alignment(&self.matrix, self.dtype) / self.dtype.bytes() as u32).min(1 << n.trailing_zeros()).max(1)
            }
            false => 1,
        }
    }
}

impl Problem {
    /// How many matrices there are.
    pub fn batch(&self) -> u64 {
        u64::from(self.batches[0]) * u64::from(self.batches[1])
    }

    /// How many m×n results there are. Groups share one.
    pub fn outputs(&self) -> u64 {
        if self.groups.is_some() { 1 } else { self.batch() }
    }

    /// `a`, `b` and the gate, each with its rows and columns.
    pub fn operands(&self) -> [Option<(Matrix, [u32; 2])>; 3] {
        let right = |matrix| (matrix, [self.k, self.n]);
        [Some((self.a, [self.m, self.k])), Some(right(self.b)), self.gate.map(right)]
    }

    /// Whether one of the [`operands`](Self::operands) is broadcast along a side, so that a copy would expand it.
    pub fn repeats(&self, which: usize) -> bool {
        self.operands()[which].is_some_and(|(matrix, [rows, cols])| {
            (rows > 1 && matrix.row_stride == 0) || (cols > 1 && matrix.col_stride == 0)
        })
    }

    /// The bytes of `a`, of `b` with the gate, and of the output.
    pub fn bytes(&self) -> [f64; 3] {
        let [a, b, gate] = self.operands().map(|operand| {
            let Some((matrix, [rows, cols])) = operand else { return 0.0 };
            f64::from(rows) * f64::from(cols) * self.copies_of(&matrix) as f64 * self.dtype.bytes() as f64
        });
        [a, b + gate, f64::from(self.m) * f64::from(self.n) * self.outputs() as f64 * self.out.dtype.bytes() as f64]
    }

    /// Whether a scale varies along k, so that the main loop must apply them.
    pub fn scales_along_k(&self) -> bool {
        self.scales.iter().flatten().any(|scale| scale.matrix.col_stride != 0)
    }

    /// Whether the epilogue has scales to apply.
    pub fn scales_results(&self) -> bool {
        self.scales.iter().any(Option::is_some) && !self.scales_along_k()
    }

    /// How many different matrices of `operand` there are.
    pub fn copies_of(&self, operand: &Matrix) -> u64 {
        (0..2).map(|axis| if operand.batch_strides[axis] == 0 { 1 } else { u64::from(self.batches[axis]) }).product()
    }

    /// The [`alignment`] of `a`, `b` and the gate. A group starts at any row or any k, which may be anywhere along the
    /// contiguous axis.
    pub fn alignments(&self) -> [u32; 3] {
        let [a, b, gate] = [self.a, self.b, self.gate.unwrap_or(self.b)].map(|matrix| alignment(&matrix, self.dtype));
        let element = self.dtype.bytes() as u32;
        let starts_anywhere = self.groups.is_some() && self.a.col_stride != i64::from(element);
        let cuts = |k_stride: i64| self.k_groups.is_some() && k_stride == i64::from(element);
        let at_most = |alignment: u32, is_cut: bool| if is_cut { alignment.min(element) } else { alignment };
        [at_most(a, starts_anywhere || cuts(self.a.col_stride)), at_most(b, cuts(self.b.row_stride)), gate]
    }

    pub fn reads_out(&self) -> bool {
        self.beta.get() != 0.0
    }

    /// How many of the old output and the residual are read.
    pub fn matrix_terms(&self) -> u32 {
        u32::from(self.reads_out()) + u32::from(self.residual.is_some())
    }

    /// Whether the activation takes more than an instruction or two.
    pub fn has_smooth_activation(&self) -> bool {
        !matches!(self.activation, Activation::Identity | Activation::Relu)
    }

    /// Whether the operands hold plain numbers of `dtype`, which CUDA cores can multiply as they are.
    pub fn suits_cuda_cores(&self) -> bool {
        match self.format {
            Format::F16 | Format::Bf16 | Format::F32 | Format::Tf32 | Format::F64 => true,
            Format::Split | Format::Fp8 | Format::Int8 => false,
        }
    }

    /// Whether scaling by alpha is the whole epilogue.
    pub fn is_plain(&self) -> bool {
        let adds = self.reads_out() || self.bias.is_some() || self.residual.is_some();
        let multiplies = self.gate.is_some() || self.factor.is_some() || self.scales_results();
        !adds && !multiplies && self.activation == Activation::Identity && self.origin.is_none()
    }

    /// The same work as outᵀ = Bᵀ·Aᵀ. A gate, groups and complex operands have no such form.
    pub fn transposed(&self) -> Option<Self> {
        let mut other =
            Self { m: self.n, n: self.m, a: self.b, b: self.a, dtype: self.b_dtype, b_dtype: self.dtype, ..*self };
        other.scales.swap(0, 1);
        other.origin.iter_mut().for_each(|origin| origin.transposed ^= true);
        other.matrices().filter(|(role, _)| !role.is_scale()).for_each(|(_, matrix)| *matrix = matrix.transposed());
        (self.gate.is_none() && self.groups.is_none() && self.complex.is_none()).then_some(other)
    }

    /// Every matrix that is present.
    pub fn matrices(&mut self) -> impl Iterator<Item = (Role, &mut Matrix)> {
        let [bias, residual, factor] = [&mut self.bias, &mut self.residual, &mut self.factor]
            .map(|term| term.as_mut().map(|term| &mut term.matrix));
        let [of_a, of_b, of_gate] = self.scales.each_mut().map(|scale| scale.as_mut().map(|scale| &mut scale.matrix));
        let all: [_; Role::COUNT] = [
            (Role::A, Some(&mut self.a)),
            (Role::B, Some(&mut self.b)),
            (Role::Gate, self.gate.as_mut()),
            (Role::Out, Some(&mut self.out.matrix)),
            (Role::Bias, bias),
            (Role::Residual, residual),
            (Role::ScaleA, of_a),
            (Role::ScaleB, of_b),
            (Role::ScaleGate, of_gate),
            (Role::Factor, factor),
        ];
        all.into_iter().filter_map(|(role, matrix)| Some((role, matrix?)))
    }

    /// The parameters of a kernel that follows `schedule`.
    pub fn params(&self, schedule: Scheduler) -> Params {
        let term = |typed: Option<Typed>, scale: f64| {
            typed.map_or_else(Term::default, |typed| Term {
                matrix: typed.matrix,
                scale: scale.into(),
                run: typed.run(self.n),
                dtype: typed.dtype,
            })
        };
        let scales = |on: bool| [0, 1].map(|which| self.scales[which].filter(|_| on).unwrap_or_default());
        let epilogue = EpilogueParams {
            terms: [term(Some(self.out), self.beta.get()), term(self.bias, 1.0), term(self.residual, 1.0)],
            alpha: self.alpha.get().into(),
            reads: u32::from(self.reads_out()) << EpilogueParams::OUT
                | u32::from(self.bias.is_some()) << EpilogueParams::BIAS
                | u32::from(self.residual.is_some()) << EpilogueParams::RESIDUAL,
            activation: self.activation,
            scales: scales(self.scales_results()),
            factor: term(self.factor, 1.0),
        };
        let groups = self.groups.or(self.k_groups).map_or_else(Segments::default, |sizes| Segments {
            lengths: sizes.address,
            stride: sizes.stride,
            fault: sizes.fault,
            count: self.batches[0],
        });
        let Self { m, n, k, mut a, mut b, .. } = *self;
        if self.k_groups.is_some() {
            (a.batch_strides[1], b.batch_strides[1]) = (a.col_stride, b.row_stride);
        }
        Params {
            scheduler: schedule,
            m,
            n,
            k,
            a,
            b,
            gate: self.gate.unwrap_or(b),
            alignments: self.alignments(),
            epilogue,
            dtypes: [self.dtype, self.b_dtype],
            scales: scales(self.scales_along_k()),
            groups,
            tile_cols: Divisor::new(schedule.tile_cols()),
            fallback_flag: self.fallback_flag,
        }
    }
}

#[cfg(test)]
impl Problem {
    /// Packed row-major `a` and output, and `b` with k contiguous, at aligned addresses.
    pub fn packed(dtype: DType, [m, n, k]: [u32; 3]) -> Self {
        let element = dtype.bytes() as i64;
        let rows_of =
            |cols: u32| Matrix { row_stride: element * i64::from(cols), col_stride: element, ..Matrix::default() };
        Self {
            dtype,
            b_dtype: dtype,
            format: Format::of(dtype).unwrap(),
            promotes: true,
            may_split: false,
            m,
            n,
            k,
            batches: [1, 1],
            a: rows_of(k),
            b: rows_of(k).transposed(),
            gate: None,
            out: Typed { matrix: rows_of(n), dtype },
            bias: None,
            residual: None,
            alpha: Factor::new(1.0),
            beta: Factor::new(0.0),
            activation: Activation::Identity,
            scales: [None; 3],
            groups: None,
            k_groups: None,
            factor: None,
            fallback_flag: 0,
            origin: None,
            complex: None,
        }
    }
}
