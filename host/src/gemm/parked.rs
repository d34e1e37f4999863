//! Hopper's products whose epilogue works beside the next tile's main loop.

use super::launch::hopper;
use super::plan::Choice;
use super::plan::hopper::{Setup, Tensor, in_whole_tiles};
use super::problem::Problem;
use crate::Result;
use crate::call::{Call, Launch};
use crate::costs::Machine;
use crate::limits::Limits;
use crate::view::Operand;
use ferrogemm_kernels::abi::Arch;
use ferrogemm_kernels::abi::hopper::{ParkedParams, VectorRows};
use ferrogemm_kernels::abi::layer::ParkedProduct;

/// How such a kernel takes a problem.
pub(super) struct Parked<'a> {
    product: &'static ParkedProduct,
    problem: &'a Problem,
    choice: Choice,
    setup: Setup,
}

impl<'a> Parked<'a> {
    /// There is none unless the kernel can read the operands, and most tiles have another to hide behind.
    pub fn plan(product: &'static ParkedProduct, problem: &'a Problem, limits: &Limits) -> Option<Self> {
        let suits = |tensor: Tensor, is_k_major| tensor.can_be_mapped() && tensor.transposed != is_k_major;
        let b_suits = |b| suits(Tensor::of_b(problem, b), product.b_is_k_major);
        let operands_suit =
            suits(Tensor::of_a(problem), true) && b_suits(problem.b) && problem.gate.is_none_or(b_suits);
        if !(limits.runs(Arch::Sm90a) && operands_suit) {
            return None;
        }
        let (choice, setup) = in_whole_tiles(problem, Machine::of(limits), product.shape)?;
        (choice.tiles * setup.cluster > limits.multiprocessors && setup.outlet.is_some()).then_some(Self {
            product,
            problem,
            choice,
            setup,
        })
    }

    /// Whether each step of the epilogue has a k-block to hide behind.
    pub fn hides_all(&self) -> bool {
        self.period() > 0
    }

    fn period(&self) -> u32 {
        self.problem.k.div_ceil(self.product.shape.depth()) / self.product.steps
    }

    pub fn launch(&self, call: &mut Call, sources: [VectorRows; 2], targets: [VectorRows; 3]) -> Result<()> {
        let Self { problem, choice, setup, .. } = self;
        let product = hopper::params(call, problem, choice, setup, choice.schedule(problem))?;
        let launch =
            Launch { shared_bytes: choice.shared_bytes, cluster: setup.cluster, ..Launch::new([choice.grid, 1, 1]) };
        call.launch(
            &self.product.kernel,
            launch,
            &ParkedParams { product, sources, targets, period: self.period().max(1) },
        )
    }
}

/// A matrix whose rows are aligned runs of eight elements.
pub(super) fn vector_rows(matrix: &Operand) -> Option<VectorRows> {
    let (&[_, columns], &[pitch, 1]) = (matrix.layout.sizes(), matrix.layout.strides()) else { return None };
    let pitch_bytes = u32::try_from(pitch).ok()?.checked_mul(matrix.dtype.bytes() as u32)?;
    (matrix.address.is_multiple_of(16) && pitch_bytes.is_multiple_of(16) && columns.is_multiple_of(8))
        .then_some(VectorRows { address: matrix.address, pitch_bytes })
}
