//! `ferrogemm._native`: the library's calls on raw device addresses.
//!
//! The Python package reads each kind of array, and decides where a call runs. It alone calls this module, and it keeps
//! the promises that the `unsafe` blocks here rely on: an [`Operand`](operand::Operand) describes live memory of the
//! stream's device that is safe to use in the stream's order, and an output overlaps no input.

mod allocator;
mod attention;
mod dlpack;
mod error;
mod layer;
mod matmul;
mod operand;
mod ops;
mod stream;
mod tensors;
mod weights;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::attention::{attention, attention_backward};
    #[pymodule_export]
    use crate::dlpack::{describe_capsule, new_capsule};
    #[pymodule_export]
    use crate::layer::{
        linear_cross_entropy, linear_swiglu, rescale, rms_norm, rms_norm_backward, rotary, swiglu, swiglu_backward,
        swiglu_linear_backward,
    };
    #[pymodule_export]
    use crate::matmul::{complex_matmul, matmul};
    #[pymodule_export]
    use crate::ops::{copy, may_overlap, quantize, zero_past_groups};
    #[pymodule_export]
    use crate::stream::{Gpu, Memory, Stream};
    #[pymodule_export]
    use crate::tensors::Tensors;
    #[pymodule_export]
    use crate::weights::Weights;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
