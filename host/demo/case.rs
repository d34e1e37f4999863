//! A multiplication to measure, as plain data: sizes, layouts and epilogue.

use crate::{
    number::{Dtype, Precision, name_of},
    pool::Data,
};
use ferrogemm::Activation;
use std::ops::Range;

/// How a packed matrix lies in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    RowMajor,
    ColumnMajor,
}

impl Order {
    pub fn transposed_if(self, transposed: bool) -> Self {
        if (self == Self::RowMajor) == transposed { Self::ColumnMajor } else { Self::RowMajor }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::RowMajor => "row-major",
            Self::ColumnMajor => "column-major",
        }
    }
}

/// A batch of packed matrices.
#[derive(Clone, Copy, Debug)]
pub struct Matrices {
    pub batch: usize,
    pub rows: usize,
    pub columns: usize,
    pub order: Order,
}

impl Matrices {
    pub fn elements(self) -> usize {
        self.batch * self.rows * self.columns
    }

    /// The length of a contiguous row or column: BLAS's leading dimension.
    pub fn leading(self) -> usize {
        match self.order {
            Order::RowMajor => self.columns,
            Order::ColumnMajor => self.rows,
        }
    }

    /// The distance between matrices, between rows and between columns.
    pub fn strides(self) -> [usize; 3] {
        match self.order {
            Order::RowMajor => [self.rows * self.columns, self.columns, 1],
            Order::ColumnMajor => [self.rows * self.columns, 1, self.rows],
        }
    }

    /// The distance between matrices as a batched call takes it: 0 if one stands for all.
    pub fn batch_stride(self) -> usize {
        self.offset([1, 0, 0])
    }

    /// Where the element at a matrix, row and column lies. A single matrix stands for all of a batch.
    pub fn offset(self, [matrix, row, column]: [usize; 3]) -> usize {
        let index = [if self.batch == 1 { 0 } else { matrix }, row, column];
        index.into_iter().zip(self.strides()).map(|(at, stride)| at * stride).sum()
    }

    /// The matrix, row and column of the element at `offset`.
    pub fn index_of(self, offset: usize) -> [usize; 3] {
        let [matrix, row, column] = self.strides();
        [offset / matrix, offset / row % self.rows, offset / column % self.columns]
    }
}

/// What the scales of 8-bit operands cover.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scaling {
    Tensor,
    /// Each row of A, and each column of B.
    Rows,
    /// 1×128 of A and 128×128 of B. A's scales are stored in this order.
    Blocks(Order),
}

/// Which of a suite's figures a row counts towards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tally {
    Speed,
    /// Its peer has less to do, so it has a figure of its own.
    BlockScaled,
    /// It is not timed.
    Accuracy,
}

#[derive(Clone, Debug)]
pub struct Case {
    /// Where the shape comes from, such as a model's layer. May be empty.
    pub origin: String,
    pub dtype: Dtype,
    pub precision: Precision,
    pub scaling: Option<Scaling>,
    pub data: Data,
    pub tally: Tally,
    pub batch: usize,
    /// Whether one A serves the whole batch.
    pub shares_a: bool,
    /// The rows of each group, which add up to m and have a B each. Empty for a plain product.
    pub groups: Vec<usize>,
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub a_transposed: bool,
    pub b_transposed: bool,
    /// The order of the output, and of each operand that is not transposed.
    pub order: Order,
    /// Whether the product is added to what the output holds: beta = 1.
    pub accumulates: bool,
    pub bias: bool,
    pub activation: Activation,
    pub residual: bool,
    pub gate: bool,
    /// Whether each call reads another copy of B, so that B comes from memory and not from the L2 cache.
    pub rotate_b: bool,
}

impl Case {
    /// A plain row-major product of m×k by k×n.
    pub fn new(dtype: Dtype, [m, n, k]: [usize; 3]) -> Self {
        Self {
            origin: String::new(),
            dtype,
            precision: Precision::Full,
            scaling: None,
            data: Data::Normal,
            tally: Tally::Speed,
            batch: 1,
            shares_a: false,
            groups: Vec::new(),
            m,
            n,
            k,
            a_transposed: false,
            b_transposed: false,
            order: Order::RowMajor,
            accumulates: false,
            bias: false,
            activation: Activation::Identity,
            residual: false,
            gate: false,
            rotate_b: false,
        }
    }

    pub fn transposed(self, [a_transposed, b_transposed]: [bool; 2]) -> Self {
        Self { a_transposed, b_transposed, ..self }
    }

    pub fn a(&self) -> Matrices {
        Matrices {
            batch: if self.shares_a { 1 } else { self.batch },
            ..self.matrices(self.m, self.k, self.a_transposed)
        }
    }

    pub fn b(&self) -> Matrices {
        Matrices { batch: self.batch.max(self.groups.len()), ..self.matrices(self.k, self.n, self.b_transposed) }
    }

    pub fn out(&self) -> Matrices {
        self.matrices(self.m, self.n, false)
    }

    fn matrices(&self, rows: usize, columns: usize, transposed: bool) -> Matrices {
        Matrices { batch: self.batch, rows, columns, order: self.order.transposed_if(transposed) }
    }

    pub fn is_grouped(&self) -> bool {
        !self.groups.is_empty()
    }

    /// The number and the rows of each group that has any.
    pub fn filled_groups(&self) -> impl Iterator<Item = (usize, Range<usize>)> {
        let rows = self.groups.iter().scan(0, |end, size| {
            *end += size;
            Some(*end - size..*end)
        });
        rows.enumerate().filter(|(_, rows)| !rows.is_empty())
    }

    pub fn flops(&self) -> f64 {
        let products = if self.gate { 2 } else { 1 };
        [2, products, self.batch, self.m, self.n, self.k].map(|factor| factor as f64).iter().product()
    }

    /// The size of A, B and the output together. It is a float so that no sizes can overflow it.
    pub fn bytes(&self) -> f64 {
        let [batch, m, n, k] = [self.batch, self.m, self.n, self.k].map(|size| size as f64);
        let operands = (m * k + k * n * self.groups.len().max(1) as f64) * self.dtype.bytes() as f64;
        batch * (operands + m * n * self.dtype.out().bytes() as f64)
    }

    pub fn has_epilogue(&self) -> bool {
        self.bias || self.residual || self.gate || self.activation != Activation::Identity
    }

    /// Whether every side is a multiple of 8.
    pub fn is_aligned(&self) -> bool {
        [self.m, self.n, self.k].iter().all(|side| side.is_multiple_of(8))
    }

    /// What cuBLAS runs in this case's place, if not the same. It has no gate, so there it gets the same weights as one
    /// matrix of twice the width, and is spared the rest. In place of block scales it gets one for each operand.
    pub fn for_cublas(&self) -> Option<Self> {
        if self.gate {
            return Some(Self { n: 2 * self.n, gate: false, activation: Activation::Identity, ..self.clone() });
        }
        let per_tensor = || Self { scaling: Some(Scaling::Tensor), ..self.clone() };
        matches!(self.scaling, Some(Scaling::Blocks(_))).then(per_tensor)
    }

    /// For example `bf16 16x4096x4096 NT llama-3-8b attn_out`, or `fp8 2048x2048x2048 NT fast per-row`.
    pub fn name(&self) -> String {
        let Self { dtype, m, n, k, batch, .. } = self;
        let [a, b] = [self.a_transposed, self.b_transposed].map(|transposed| if transposed { 'T' } else { 'N' });
        let precision = match (dtype, self.precision) {
            (Dtype::Fp8, Precision::Full) => Some("accurate".to_owned()),
            (_, Precision::Full) => None,
            (_, precision) => Some(name_of(&precision)),
        };
        let scaling = self.scaling.map(|scaling| match scaling {
            Scaling::Tensor => "per-tensor".to_owned(),
            Scaling::Rows => "per-row".to_owned(),
            Scaling::Blocks(order) => format!("blocks {}", order.name()),
        });
        let words = [
            Some(format!("{dtype} {m}x{n}x{k} {a}{b}")),
            (*batch != 1).then(|| format!("batch {batch}")),
            self.is_grouped().then(|| format!("groups {}", self.groups.len())),
            precision,
            scaling,
            (self.tally == Tally::Accuracy).then(|| format!("error {}", self.data)),
            (!self.origin.is_empty()).then(|| self.origin.clone()),
        ];
        words.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }
}
