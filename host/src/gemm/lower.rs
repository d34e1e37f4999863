//! From views of any rank to [`Problem`]s, merging what dimensions it can.

use super::problem::{Factor, GroupSizes, Origin, Problem, Role, Typed};
use super::validate::MOST_SIZE;
use super::{Precision, Request};
use crate::Result;
use crate::view::Operand;
use ferrogemm_kernels::abi::gemm::{Format, SCALE_BLOCK, Scale};
use ferrogemm_kernels::abi::{DType, Matrix};

/// The most 8×8 blocks of output in one launch, unless one matrix has more. It keeps tile numbers within 31 bits.
const MOST_BLOCKS: usize = 1 << 28;
/// A view's highest rank.
const AXES: usize = 8;

// Indices into the arrays that have an entry for each matrix.
const A: usize = Role::A as usize;
const B: usize = Role::B as usize;
const GATE: usize = Role::Gate as usize;
const OUT: usize = Role::Out as usize;
const BIAS: usize = Role::Bias as usize;
const RESIDUAL: usize = Role::Residual as usize;
const SCALE_A: usize = Role::ScaleA as usize;
const SCALE_B: usize = Role::ScaleB as usize;
const SCALE_GATE: usize = Role::ScaleGate as usize;
const MATRICES: usize = Role::COUNT;

/// A dimension of the output, with each matrix's stride along it in bytes.
#[derive(Clone, Copy, Debug)]
struct Axis {
    size: usize,
    strides: [i64; MATRICES],
    /// In a batch dimension, the output's matrices from one index to the next.
    matrices: usize,
}

impl Axis {
    const UNIT: Self = Self { size: 1, strides: [0; MATRICES], matrices: 0 };

    /// One axis that walks as `outer` and this one do together, if there is one of at most `most`.
    fn merged(&self, outer: &Self, most: usize) -> Option<Self> {
        let follows = |i: usize| self.strides[i].checked_mul(self.size as i64) == Some(outer.strides[i]);
        let first = if self.size == 1 { outer } else { self };
        let size = self.size * outer.size;
        (size <= most && (self.size == 1 || (0..MATRICES).all(follows))).then_some(Self { size, ..*first })
    }
}

/// The launches of one call, of which there is nearly always one.
#[derive(Clone, Debug)]
pub(crate) struct Problems {
    first: Problem,
    /// The batch dimensions, largest first. A launch takes up to `first.batches` of the first two, and one of the rest.
    axes: [Axis; AXES],
    numbers: std::ops::Range<usize>,
}

impl Problems {
    /// The first, if the output is not empty. None of the others is larger.
    pub fn first(&self) -> Option<&Problem> {
        (self.numbers.end > 0).then_some(&self.first)
    }

    fn step(&self, axis: usize) -> usize {
        self.first.batches.get(axis).map_or(1, |&size| size as usize)
    }
}

impl Iterator for Problems {
    type Item = Problem;

    fn next(&mut self) -> Option<Problem> {
        let (mut number, mut p) = (self.numbers.next()?, self.first);
        for (index, axis) in self.axes.iter().enumerate() {
            if number == 0 {
                break;
            }
            let steps = axis.size.div_ceil(self.step(index));
            let start = number % steps * self.step(index);
            number /= steps;
            if let Some(size) = p.batches.get_mut(index) {
                *size = (*size as usize).min(axis.size - start) as u32;
            }
            p.origin.iter_mut().for_each(|origin| origin.batch += (axis.matrices * start) as u32);
            for (role, matrix) in p.matrices() {
                matrix.address = matrix.address.wrapping_add_signed(axis.strides[role as usize] * start as i64);
            }
        }
        Some(p)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.numbers.size_hint()
    }
}

impl ExactSizeIterator for Problems {}

/// The size and byte stride of an operand's dimension, counted from the last. One that is missing has size 1.
fn dimension(operand: &Operand, from_last: usize) -> (usize, i64) {
    let layout = &operand.layout;
    match layout.rank().checked_sub(from_last + 1) {
        Some(axis) if layout.sizes()[axis] > 1 && !layout.is_empty() => {
            (layout.sizes()[axis], layout.strides()[axis] as i64 * operand.dtype.bytes() as i64)
        }
        Some(axis) => (layout.sizes()[axis], 0),
        None => (1, 0),
    }
}

fn group_sizes(sizes: Operand) -> GroupSizes {
    GroupSizes { address: sizes.address, stride: dimension(&sizes, 0).1, fault: 0 }
}

impl Request<'_> {
    /// Validates the request and turns it into launches.
    pub fn lower(&self, out: &Operand) -> Result<Problems> {
        self.check_types(out)?;
        self.check_precision()?;
        self.check_k_groups(out)?;
        let per_group = self.groups.as_ref().map(|groups| self.check_groups(groups, out)).transpose()?;
        let out = per_group.as_ref().unwrap_or(out);
        let (has_m, has_n) = self.check_sizes(out)?;
        self.check_quantised(&out.layout.sizes()[..out.layout.rank() - has_m - has_n])?;
        self.check_epilogue(out, out.layout.rank() - has_m - has_n)?;
        let (dtype, has_own) = (self.a.dtype, self.epilogue.is_some());
        // A user's epilogue and groups along k have no kernels for the faster modes of f32.
        let precision = if has_own || self.k_groups.is_some() { Precision::Full } else { self.precision };
        let vanishes = |factor: f64| if dtype.part() == DType::F64 { factor == 0.0 } else { factor as f32 == 0.0 };
        let k = if vanishes(self.alpha) { 0 } else { dimension(&self.a, 0).0 };

        let mut operands = [None; MATRICES];
        [operands[A], operands[B], operands[OUT]] = [&self.a, &self.b, out].map(Some);
        [operands[GATE], operands[BIAS], operands[RESIDUAL]] =
            [&self.gate, &self.bias, &self.residual].map(Option::as_ref);
        [operands[SCALE_A], operands[SCALE_B], operands[SCALE_GATE]] =
            self.scales.each_ref().map(|scale| scale.as_ref().filter(|_| k > 0));
        let stride =
            |which: usize, from_last: usize| operands[which].map_or(0, |operand| dimension(operand, from_last).1);
        // The output's dimension `at`, which is dimension `in_a` of a and `in_b` of b, if they have it.
        let axis = |at: usize, in_a: Option<usize>, in_b: Option<usize>| Axis {
            size: dimension(out, at).0.max(1),
            matrices: (has_m + has_n..at).map(|inner| dimension(out, inner).0).product(),
            strides: std::array::from_fn(|which| match which {
                A | SCALE_A => in_a.map_or(0, |at| stride(which, at)),
                B | GATE | SCALE_B | SCALE_GATE => in_b.map_or(0, |at| stride(which, at)),
                _ => stride(which, at),
            }),
        };
        let mut rows = if has_m == 1 { axis(has_n, Some(1), None) } else { Axis::UNIT };
        let mut cols = if has_n == 1 { axis(0, None, Some(0)) } else { Axis::UNIT };
        // Whether blocks of rows or columns share a scale. Those of the next matrix would not follow on from them.
        let blocked = [(SCALE_A, 1, rows), (SCALE_B, 0, cols), (SCALE_GATE, 0, cols)].map(|(which, at, side)| {
            side.strides[which] != 0 && operands[which].is_some_and(|scale| dimension(scale, at).0 != side.size)
        });

        // A user's epilogue finds the number of an element's matrix from its row or column, or from its batch indices.
        let sides = [rows.size, cols.size];
        let is_next = |batch: &Axis, matrices: usize| !has_own || batch.matrices == matrices;

        let (mut axes, mut count) = ([Axis::UNIT; AXES], 0);
        let batch_rank = if out.layout.is_empty() { 0 } else { out.layout.rank() - has_m - has_n };
        for batch in
            (0..batch_rank).map(|i| axis(has_m + has_n + i, Some(2 + i), Some(2 + i))).filter(|axis| axis.size > 1)
        {
            // A batch that shares b is more rows, and one that shares a is more columns.
            let shares = |matrices: &[usize]| self.groups.is_none() && matrices.iter().all(|&i| batch.strides[i] == 0);
            let (shares_a, shares_b) = (shares(&[A, SCALE_A]), shares(&[B, GATE, SCALE_B, SCALE_GATE]));
            if let Some(more) = rows
                .merged(&batch, MOST_SIZE)
                .filter(|_| shares_b && !shares_a && !blocked[0] && is_next(&batch, rows.size / sides[0]))
            {
                rows = more;
            } else if let Some(more) = cols.merged(&batch, MOST_SIZE).filter(|_| {
                shares_a && !shares_b && blocked[1..] == [false; 2] && is_next(&batch, cols.size / sides[1])
            }) {
                cols = more;
            } else if let Some(longer) = axes[..count]
                .last()
                .filter(|inner| is_next(&batch, inner.matrices * inner.size))
                .and_then(|inner| inner.merged(&batch, usize::MAX))
            {
                axes[count - 1] = longer;
            } else {
                (axes[count], count) = (batch, count + 1);
            }
        }
        axes[..count].sort_by_key(|axis| std::cmp::Reverse(axis.size));
        let room = (MOST_BLOCKS / (rows.size.div_ceil(8) * cols.size.div_ceil(8))).max(1);
        let inner = if self.groups.or(self.k_groups).is_some() { axes[0].size } else { axes[0].size.min(room) };
        let outer = axes[1].size.min(room / inner).max(1);
        let launches = axes[0].size.div_ceil(inner) * axes[1].size.div_ceil(outer);
        let launches = launches * axes[2..].iter().map(|axis| axis.size).product::<usize>();

        let typed = |which: usize| {
            let operand = operands[which]?;
            let (down, across) = ((rows.size, rows.strides[which]), (cols.size, cols.strides[which]));
            let (down, across) = match which {
                A => (down, (k, stride(A, 0))),
                B | GATE => ((k, stride(which, has_n)), across),
                _ => (down, across),
            };
            let (row_stride, col_stride) = best_strides(down, across, operand.dtype.bytes() as i64);
            let batch_strides = [axes[0].strides[which], axes[1].strides[which]];
            Some(Typed {
                matrix: Matrix { address: operand.address, batch_strides, row_stride, col_stride },
                dtype: operand.dtype,
            })
        };
        let always = |which: usize| typed(which).expect("a, b and out are always given");
        let scale = |index: usize| {
            let (which, side) = (SCALE_A + index, if index == 0 { rows } else { cols });
            let matrix = Matrix {
                address: operands[which]?.address,
                batch_strides: [axes[0].strides[which], axes[1].strides[which]],
                row_stride: side.strides[which],
                col_stride: stride(which, if index == 0 { 0 } else { has_n }),
            };
            let shift = if blocked[index] { SCALE_BLOCK.ilog2() } else { 0 };
            Some(Scale { matrix, shift, last: (side.size as u32 - 1) >> shift })
        };
        let first = Problem {
            dtype,
            b_dtype: self.b.dtype,
            format: match precision {
                Precision::Tf32 => Format::Tf32,
                Precision::Full | Precision::Split | Precision::FastAccumulation => {
                    Format::of(dtype).expect("only such types make a `Gemm`")
                }
            },
            promotes: precision != Precision::FastAccumulation,
            may_split: precision == Precision::Split,
            m: rows.size as u32,
            n: cols.size as u32,
            k: k as u32,
            batches: [inner as u32, outer as u32],
            a: always(A).matrix,
            b: always(B).matrix,
            gate: typed(GATE).map(|gate| gate.matrix),
            out: always(OUT),
            bias: typed(BIAS),
            residual: typed(RESIDUAL),
            // An empty sum is 0 even if alpha is not finite.
            alpha: Factor::new(if k == 0 { 0.0 } else { self.alpha }),
            beta: Factor::new(if vanishes(self.beta) { 0.0 } else { self.beta }),
            activation: self.activation,
            scales: std::array::from_fn(scale),
            groups: self.groups.map(group_sizes),
            k_groups: self.k_groups.filter(|_| !vanishes(self.alpha)).map(group_sizes),
            factor: None,
            fallback_flag: 0,
            complex: None,
            origin: has_own.then(|| Origin {
                sides: sides.map(|side| side as u32),
                batch_strides: [axes[0].matrices as u32, axes[1].matrices as u32],
                ..Origin::default()
            }),
        };
        Ok(Problems { first, axes, numbers: 0..if out.layout.is_empty() { 0 } else { launches } })
    }
}

/// The row and column strides of a matrix, given each side's size and stride. A side of 1 has any stride we like.
fn best_strides((rows, row_stride): (usize, i64), (cols, col_stride): (usize, i64), element: i64) -> (i64, i64) {
    let beside = |other: i64| if other == element { 0 } else { element };
    match (rows, cols) {
        (..=1, ..=1) => (0, element),
        (..=1, _) => (beside(col_stride), col_stride),
        (_, ..=1) => (row_stride, beside(row_stride)),
        _ => (row_stride, col_stride),
    }
}
