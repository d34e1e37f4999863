//! cuBLAS, the peer that benchmarks compare with. It gets our stream, our buffers and our precision.

/// Calls a function of [`Api`], and turns its status into a `Result`.
macro_rules! call {
    ($api:expr, $name:ident($($argument:expr),* $(,)?)) => {
        $crate::cublas::status(stringify!($name), ($api.$name)($($argument),*))
    };
}

mod api;
mod grouped;
mod lt;
mod product;

pub use product::Addresses;

use crate::{
    case::Case,
    failure::{Failure, Result},
    number::Dtype,
    timing,
};
use api::{Api, Handle};
use ferrogemm::{Buffer, Graph, Stream};
use product::{Product, Types};
use std::{cell::Cell, ptr::null_mut};

const WORKSPACE_BYTES: usize = 32 << 20;

fn status(call: &'static str, status: i32) -> Result<()> {
    if status == 0 { Ok(()) } else { Err(Failure::Cublas { call, status }) }
}

pub struct Cublas {
    api: Api,
    handle: Handle,
    stream: Cell<Handle>,
    workspace: u64,
    _workspace_owner: Buffer<u8>,
    /// For example `cuBLAS 13.1.0`.
    pub name: String,
}

impl Cublas {
    /// Starts cuBLAS on the GPU of `stream`, for this thread. Gives `None` if it is not installed.
    pub fn load(stream: &Stream) -> Result<Option<Self>> {
        let Some(api) = Api::find() else { return Ok(None) };
        let mut owner = stream.zeros::<u8>(WORKSPACE_BYTES)?;
        let workspace = owner.view_mut([WORKSPACE_BYTES])?.device_ptr(stream)? as u64;
        let (mut context, mut handle, mut version) = (null_mut(), null_mut(), 0);
        // SAFETY: the stream is alive, and each handle is used only after the call that makes it has succeeded.
        unsafe {
            call!(api, cuStreamGetCtx(stream.as_raw().cast(), &mut context))?;
            call!(api, cuCtxSetCurrent(context))?;
            call!(api, cublasCreate_v2(&mut handle))?;
            call!(api, cublasSetMathMode(handle, api::MATH_NO_REDUCED_PRECISION_REDUCTION))?;
            call!(api, cublasGetVersion_v2(handle, &mut version))?;
        }
        let name = format!("cuBLAS {}.{}.{}", version / 10000, version / 100 % 100, version % 100);
        Ok(Some(Self { api, handle, stream: Cell::new(null_mut()), workspace, _workspace_owner: owner, name }))
    }

    /// Each way in which cuBLAS does the case, or the reason why that one failed.
    ///
    /// # Safety
    /// The addresses hold the case's operands, and nothing else uses them while a peer's work runs.
    pub unsafe fn peers(&self, stream: &Stream, case: &Case, addresses: &Addresses) -> Vec<Result<Peer<'_>>> {
        let product = Product::new(case, addresses);
        let plain = |part: Product| {
            let is_plain = !case.has_epilogue() && case.dtype != Dtype::Fp8;
            Ok(is_plain.then_some(Work::Plain(part)))
        };
        let planned = |part: Product| Ok(lt::Plan::new(self, &part)?.map(|plan| Work::Planned(part, plan)));
        let ways = match case.is_grouped() {
            false => vec![("cublasGemmEx", plain(product.clone())), ("cuBLASLt", planned(product))],
            true => vec![
                (
                    "cublasGemmGroupedBatchedEx",
                    grouped::Call::new(self, stream, &product).map(|c| c.map(Work::Grouped)),
                ),
                ("graph of cublasGemmEx", self.graph(stream, product.parts().into_iter().map(plain))),
                ("graph of cuBLASLt", self.graph(stream, product.parts().into_iter().map(planned))),
            ],
        };
        let peer = |(name, work): (_, Result<Option<_>>)| {
            Some(work.transpose()?.map(|work| Peer { name, cublas: self, work }))
        };
        ways.into_iter().filter_map(peer).collect()
    }

    /// The parts one after another, if cuBLAS has a way to do each.
    fn graph<'c>(
        &self,
        stream: &Stream,
        parts: impl Iterator<Item = Result<Option<Work<'c>>>>,
    ) -> Result<Option<Work<'c>>> {
        let Some(parts) = parts.collect::<Result<Option<Vec<_>>>>()? else { return Ok(None) };
        let queue = |stream: &Stream| parts.iter().try_for_each(|part| self.queue(stream, part, 0));
        // This loads the kernels, which is better not done in a capture.
        queue(stream)?;
        Ok(Some(Work::Graph(timing::capture(stream, queue)?)))
    }

    /// Gives the handle this stream, and returns the driver's name for it.
    fn enter(&self, stream: &Stream) -> Result<Handle> {
        let (Self { api, handle, .. }, raw) = (self, stream.as_raw().cast());
        if self.stream.replace(raw) != raw {
            // SAFETY: the stream is alive, and the workspace lives as long as the handle.
            unsafe {
                // Setting the stream makes cuBLAS forget its workspace.
                call!(api, cublasSetStream_v2(*handle, raw))?;
                call!(api, cublasSetWorkspace_v2(*handle, self.workspace, WORKSPACE_BYTES))?;
            }
        }
        Ok(raw)
    }

    /// Queues a product of square, row-major, complex matrices, whose parts are in `dtype`.
    ///
    /// # Safety
    /// The addresses hold A, B and the output, and nothing else uses them while the work runs.
    pub unsafe fn complex(
        &self,
        stream: &Stream,
        dtype: Dtype,
        side: usize,
        transposed: [bool; 2],
        [a, b, c]: [u64; 3],
    ) -> Result<()> {
        /// cuBLAS's complex numbers are aligned to their size.
        #[repr(align(16))]
        struct Aligned<T>([T; 2]);
        static ZERO: Aligned<f64> = Aligned([0.0; 2]);
        static ONE_F32: Aligned<f32> = Aligned([1.0, 0.0]);
        static ONE_F64: Aligned<f64> = Aligned([1.0, 0.0]);
        let (t, compute, one): (_, _, *const _) = match dtype {
            Dtype::F64 => (api::COMPLEX_F64, api::COMPUTE_F64, ONE_F64.0.as_ptr().cast()),
            _ => (api::COMPLEX_F32, api::COMPUTE_F32, ONE_F32.0.as_ptr().cast()),
        };
        let (zero, n, [ta, tb]) = (ZERO.0.as_ptr().cast(), side as i32, transposed.map(i32::from));
        let algorithm = api::DEFAULT_ALGORITHM;
        self.enter(stream)?;
        // SAFETY: the sizes are those of the matrices, and the scalars are static.
        unsafe {
            call!(
                self.api,
                cublasGemmEx(self.handle, tb, ta, n, n, n, one, b, t, n, a, t, n, zero, c, t, n, compute, algorithm)
            )
        }
    }

    fn queue(&self, stream: &Stream, work: &Work, call: usize) -> Result<()> {
        let (handle, raw) = (&self.handle, self.enter(stream)?);
        // SAFETY: only `peers` makes work, from addresses that hold its operands while it runs. The handle has the
        // borrowed stream.
        unsafe {
            match work {
                Work::Plain(product) => self.gemm_ex(product, call),
                Work::Planned(product, plan) => plan.run(raw, product, call),
                Work::Grouped(grouped) => grouped.run(*handle),
                Work::Graph(graph) => Ok(graph.launch(stream)?),
            }
        }
    }

    /// # Safety
    /// As for [`Self::peers`], and the handle's stream is alive.
    unsafe fn gemm_ex(&self, product: &Product, call: usize) -> Result<()> {
        let Self { api, handle, .. } = self;
        let (case, Types { operands: t, out: tc, compute, .. }) = (&product.case, product.types);
        let ([ta, tb], [a, b], c) = (product.transposes(), product.operands(call), product.addresses.out);
        let ([m, n], k) = (product.ordered(case.m as i32, case.n as i32), case.k as i32);
        let [lda, ldb, ldc] = product.matrices().map(|matrices| matrices.leading() as i32);
        let [sa, sb, sc] = product.matrices().map(|matrices| matrices.batch_stride() as i64);
        let ([zero, one], algorithm) = (product.zero_and_one(), api::DEFAULT_ALGORITHM);
        let beta = if case.accumulates { one } else { zero };
        // SAFETY: the sizes and strides are those of the packed matrices at these addresses, so cuBLAS stays within
        // them. The scalars outlive the call, and the handle's stream is alive.
        unsafe {
            match case.batch as i32 {
                1 => call!(
                    api,
                    cublasGemmEx(
                        *handle, ta, tb, m, n, k, one, a, t, lda, b, t, ldb, beta, c, tc, ldc, compute, algorithm
                    )
                ),
                batch => call!(
                    api,
                    cublasGemmStridedBatchedEx(
                        *handle, ta, tb, m, n, k, one, a, t, lda, sa, b, t, ldb, sb, beta, c, tc, ldc, sc, batch,
                        compute, algorithm
                    )
                ),
            }
        }
    }
}

impl Drop for Cublas {
    fn drop(&mut self) {
        // SAFETY: peers borrow `self`, so none is left to use the handle.
        unsafe { (self.api.cublasDestroy_v2)(self.handle) };
    }
}

enum Work<'c> {
    Plain(Product),
    Planned(Product, lt::Plan<'c>),
    Grouped(grouped::Call),
    Graph(Graph),
}

/// One way for cuBLAS to do one case.
pub struct Peer<'c> {
    pub name: &'static str,
    cublas: &'c Cublas,
    work: Work<'c>,
}

impl Peer<'_> {
    pub fn run(&self, stream: &Stream, call: usize) -> Result<()> {
        self.cublas.queue(stream, &self.work, call)
    }
}
