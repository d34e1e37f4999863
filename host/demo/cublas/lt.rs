//! A cuBLASLt multiplication, described once and run often.

use super::{
    Cublas, WORKSPACE_BYTES,
    api::{self, Handle, Heuristic},
    product::{Product, Types},
    status,
};
use crate::{
    case::{Order, Scaling},
    failure::Result,
    number::Precision,
};
use ferrogemm::Activation;
use std::{ffi::c_void, ptr::null_mut};

/// One of cuBLASLt's objects, with the functions that go with its kind.
struct Descriptor {
    handle: Handle,
    set: unsafe extern "C" fn(Handle, i32, *const c_void, usize) -> i32,
    destroy: unsafe extern "C" fn(Handle) -> i32,
}

impl Descriptor {
    fn set<T>(&self, attribute: i32, value: T) -> Result<()> {
        // SAFETY: the handle is alive, and cuBLASLt checks the size against the attribute's before it copies.
        let code = unsafe { (self.set)(self.handle, attribute, (&raw const value).cast(), size_of::<T>()) };
        status("setting a cuBLASLt attribute", code)
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: this is the handle's only owner.
        unsafe { (self.destroy)(self.handle) };
    }
}

macro_rules! descriptor {
    ($api:expr, $create:ident($($argument:expr),*), $set:ident, $destroy:ident) => {{
        let mut handle = null_mut();
        // SAFETY: the function takes plain numbers, and writes only the handle.
        unsafe { call!($api, $create(&mut handle, $($argument),*)) }?;
        Descriptor { handle, set: $api.$set, destroy: $api.$destroy }
    }};
}

pub struct Plan<'c> {
    cublas: &'c Cublas,
    operation: Descriptor,
    layouts: [Descriptor; 3],
    heuristic: Heuristic,
}

impl<'c> Plan<'c> {
    /// Gives `None` where cuBLASLt has no such epilogue, or suggests no kernel.
    pub fn new(cublas: &'c Cublas, product: &Product) -> Result<Option<Self>> {
        let (api, case) = (&cublas.api, &product.case);
        let Some(epilogue) = epilogue(product) else { return Ok(None) };
        let operation = descriptor!(
            api,
            cublasLtMatmulDescCreate(product.types.compute, product.types.scalars),
            cublasLtMatmulDescSetAttribute,
            cublasLtMatmulDescDestroy
        );
        operation.set(api::MATMUL_TRANSPOSE_A, product.transposes()[0])?;
        operation.set(api::MATMUL_TRANSPOSE_B, product.transposes()[1])?;
        operation.set(api::MATMUL_EPILOGUE, epilogue)?;
        if case.bias {
            operation.set(api::MATMUL_BIAS_POINTER, product.addresses.bias)?;
        }
        if case.precision == Precision::Fast {
            operation.set(api::MATMUL_FAST_ACCUMULATION, 1i8)?;
        }
        if let Some(scaling) = case.scaling {
            let addresses = product.ordered(product.addresses.scale_a, product.addresses.scale_b[0]);
            for (side, address) in addresses.into_iter().enumerate() {
                operation.set(api::MATMUL_SCALE_POINTERS[side], address)?;
                if scaling == Scaling::Rows {
                    operation.set(api::MATMUL_SCALE_MODES[side], api::SCALE_OUTER_VECTOR)?;
                }
            }
        }

        let ([a, b, out], Types { operands, out: result, .. }) = (product.matrices(), product.types);
        let [a, b, out] = [(a, operands), (b, operands), (out, result)].map(|(matrices, element)| -> Result<_> {
            let (rows, elements) = (matrices.leading() as u64, matrices.strides()[0] as u64);
            let layout = descriptor!(
                api,
                cublasLtMatrixLayoutCreate(element, rows, elements / rows, rows as i64),
                cublasLtMatrixLayoutSetAttribute,
                cublasLtMatrixLayoutDestroy
            );
            if case.batch > 1 {
                layout.set(api::LAYOUT_BATCH_COUNT, case.batch as i32)?;
                layout.set(api::LAYOUT_BATCH_STRIDE, matrices.batch_stride() as u64)?;
            }
            Ok(layout)
        });
        let layouts = [a?, b?, out?];

        let preference = descriptor!(
            api,
            cublasLtMatmulPreferenceCreate(),
            cublasLtMatmulPreferenceSetAttribute,
            cublasLtMatmulPreferenceDestroy
        );
        preference.set(api::PREFERENCE_WORKSPACE_BYTES, WORKSPACE_BYTES as u64)?;
        if case.dtype.out().bytes() == 2 {
            // The other schemes add split-K's partial sums in the output's type.
            preference.set(api::PREFERENCE_REDUCTION_SCHEMES, api::REDUCE_IN_COMPUTE_TYPE)?;
        }

        let (mut heuristic, mut found) = (Heuristic::default(), 0);
        let [a, b, out] = layouts.each_ref().map(|layout| layout.handle);
        let (handle, suggest) = (cublas.handle, api.cublasLtMatmulAlgoGetHeuristic);
        // SAFETY: the handles are alive, a cuBLAS handle serves as cuBLASLt's, and there is room for one result.
        let code = unsafe {
            suggest(handle, operation.handle, a, b, out, out, preference.handle, 1, &mut heuristic, &mut found)
        };
        Ok((code == 0 && found == 1).then_some(Self { cublas, operation, layouts, heuristic }))
    }

    /// # Safety
    /// `product` is the one planned for, its operands are valid, and `stream` is alive.
    pub unsafe fn run(&self, stream: Handle, product: &Product, call: usize) -> Result<()> {
        let Cublas { api, handle, workspace, .. } = self.cublas;
        let ([a, b], out, [zero, one]) = (product.operands(call), product.addresses.out, product.zero_and_one());
        let beta = if product.case.residual || product.case.accumulates { one } else { zero };
        let c = if product.case.residual { product.addresses.residual } else { out };
        let [a_layout, b_layout, out_layout] = self.layouts.each_ref().map(|layout| layout.handle);
        // SAFETY: the layouts were made from this product, so cuBLASLt stays within its operands, which are valid on
        // the live `stream`. `self` owns the descriptors and borrows the handle and its workspace.
        unsafe {
            call!(
                api,
                cublasLtMatmul(
                    *handle,
                    self.operation.handle,
                    one,
                    a,
                    a_layout,
                    b,
                    b_layout,
                    beta,
                    c,
                    out_layout,
                    out,
                    out_layout,
                    &self.heuristic.algorithm,
                    *workspace,
                    WORKSPACE_BYTES,
                    stream,
                )
            )
        }
    }
}

fn epilogue(Product { case, .. }: &Product) -> Option<u32> {
    let activation = match case.activation {
        Activation::Identity => 0,
        Activation::Relu => api::EPILOGUE_RELU,
        Activation::GeluTanh => api::EPILOGUE_GELU_TANH,
        _ => return None,
    };
    // cuBLASLt adds its C before the activation, and runs its bias along the contiguous axis.
    if (case.residual && activation != 0) || (case.bias && case.order != Order::RowMajor) {
        return None;
    }
    Some((activation | if case.bias { api::EPILOGUE_BIAS } else { 0 }).max(api::EPILOGUE_NONE))
}
