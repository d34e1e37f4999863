//! Copies of the arrays that the TMA cannot move as they are, such as those whose head size is no multiple of 8.

use super::hopper::{Tokens, arrays};
use crate::Result;
use crate::call::Call;
use crate::costs::Machine;
use crate::ops::{Region, copy_strided};
use ferrogemm_kernels::abi::Matrix;
use ferrogemm_kernels::abi::attention::Problem;

/// Which of Q, K, V and the output go by way of scratch memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Repacks([bool; 4]);

impl Repacks {
    /// Those that a problem needs, unless one is empty or a cache of pages.
    pub fn of(problem: &Problem) -> Option<Self> {
        let arrays = arrays(problem);
        let mut needed = arrays.each_ref().map(|array| !array.suits_tma());
        // The TMA stores whole runs of 16 bytes.
        needed[3] |= !problem.value_size.is_multiple_of(8);
        let copies_pages = problem.pages.address != 0 && (needed[1] || needed[2]);
        (!copies_pages && !arrays.iter().any(|array| array.sizes.contains(&0))).then_some(Self(needed))
    }

    /// The size of each copy.
    fn bytes(self, problem: &Problem) -> impl Iterator<Item = usize> {
        arrays(problem).into_iter().zip(self.0).filter(|(_, needed)| *needed).map(|(array, _)| dense(&array).1)
    }

    pub fn scratch_bytes(self, problem: &Problem) -> usize {
        self.bytes(problem).fold(0, usize::saturating_add)
    }

    pub fn seconds(self, problem: &Problem, machine: Machine) -> f64 {
        let costs = &machine.costs.steps;
        let rate = costs.repack_efficiency * machine.limits.memory_bytes_per_second;
        self.bytes(problem).map(|bytes| 1e-6 * costs.repack_launch + 2.0 * bytes as f64 / rate).sum()
    }

    /// Queues the copies, with what `attend` queues between those of the inputs and that of the output. They lie
    /// from `address` on.
    pub fn around(
        self,
        call: &mut Call,
        problem: &Problem,
        mut address: u64,
        attend: impl FnOnce(&mut Call, &Problem) -> Result<()>,
    ) -> Result<()> {
        if self == Self::default() {
            return attend(call, problem);
        }
        let (given, mut repacked) = (arrays(problem), *problem);
        for (index, matrix) in
            [&mut repacked.q, &mut repacked.k, &mut repacked.v, &mut repacked.out].into_iter().enumerate()
        {
            if self.0[index] {
                let (layout, bytes) = dense(&given[index]);
                *matrix = Matrix { address, ..layout };
                address += bytes as u64;
            }
        }
        for (index, to) in [&repacked.q, &repacked.k, &repacked.v].into_iter().enumerate() {
            if self.0[index] {
                copy(call, problem, given[index].sizes, [given[index].matrix, to])?;
            }
        }
        attend(call, &repacked)?;
        if self.0[3] { copy(call, problem, given[3].sizes, [&repacked.out, &problem.out]) } else { Ok(()) }
    }
}

/// The strides of a copy whose rows start at whole sectors, and its size.
fn dense(array: &Tokens) -> (Matrix, usize) {
    let [columns, tokens, heads, sequences] = array.sizes.map(i64::from);
    let row_stride = (2 * columns + 31) / 32 * 32;
    let head = tokens * row_stride;
    let sequence = heads.saturating_mul(head);
    let batch_strides = [head, if array.is_packed { row_stride } else { sequence }];
    (Matrix { address: 0, batch_strides, row_stride, col_stride: 2 }, sequences.saturating_mul(sequence) as usize)
}

/// Copies the first matrix to the second. The `sizes` are as in [`Tokens`].
fn copy(call: &mut Call, problem: &Problem, mut sizes: [u32; 4], matrices: [&Matrix; 2]) -> Result<()> {
    sizes.reverse();
    let (sizes, dtype) = (&sizes.map(|size| size as usize), problem.dtype);
    let strides = matrices.map(|&Matrix { batch_strides: [head, sequence], row_stride, col_stride, .. }| {
        [sequence, head, row_stride, col_stride].map(|bytes| bytes as isize / 2)
    });
    let [from, to] =
        [0, 1].map(|side| Region { address: matrices[side].address, dtype, sizes, strides: &strides[side] });
    copy_strided(call, from, to)
}
