//! Launches of the kernel that rewrites complex matrices.

use super::nest::{Axis, Nest};
use super::{elementwise, launch};
use crate::call::Call;
use crate::{Complex, Result};
use ferrogemm_kernels::abi::ops::{BATCH, COMPLEX, Repack};
use ferrogemm_kernels::abi::{DType, Kernel, Matrix};

/// What becomes of each number: see [`Repack`]. By default it is copied.
#[derive(Clone, Copy, Default)]
pub(crate) struct Rewrite {
    pub conjugates: bool,
    pub factor: Option<Complex<f64>>,
    pub second_bytes: i64,
    pub negates: [bool; 3],
}

impl Rewrite {
    pub fn kernel(dtype: DType) -> &'static Kernel<Repack> {
        &COMPLEX[usize::from(dtype == DType::C64)]
    }

    /// `sizes` are the two batch sizes, the rows and the columns, none of them 0.
    pub fn run(self, call: &mut Call, dtype: DType, sizes: [u32; 4], from: Matrix, to: Matrix) -> Result<()> {
        let strides = [from, to].map(|x| [x.batch_strides[0], x.batch_strides[1], x.row_stride, x.col_stride]);
        let axis = |axis: usize| Axis { size: sizes[axis] as usize, stride_bytes: strides.map(|all| all[axis]) };
        let Self { conjugates, factor, second_bytes, negates } = self;
        let (scales, factor) = (factor.is_some(), factor.map_or([1.0, 0.0], |factor| [factor.re, factor.im]));
        Nest::new([from.address, to.address], (0..4).map(axis)).for_each_piece(usize::MAX, &mut |piece| {
            let params = Repack { walk: piece.walk(), factor, second_bytes, conjugates, scales, negates };
            launch(call, Self::kernel(dtype), elementwise::ctas(call, params.walk.steps, BATCH), &params)
        })
    }
}
