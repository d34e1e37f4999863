//! A call whose arguments are in order, and how it runs on the GPU or the CPU.

use ferrogemm::{Float, Gpu, HostGemm, Layout};

/// m, k, n; alpha; A and its strides; B and its strides; beta; C and its strides.
type CpuGemm<T> =
    unsafe fn(usize, usize, usize, T, *const T, isize, isize, *const T, isize, isize, T, *mut T, isize, isize);

pub trait Real: Float + Into<f64> {
    const CPU_GEMM: CpuGemm<Self>;
}

impl Real for f32 {
    const CPU_GEMM: CpuGemm<Self> = matrixmultiply::sgemm;
}

impl Real for f64 {
    const CPU_GEMM: CpuGemm<Self> = matrixmultiply::dgemm;
}

/// The matrices stay raw pointers: LAPACK passes interleaved parts of one array, which slices cannot describe.
pub struct Product<T> {
    /// m, n and k.
    pub sizes: [usize; 3],
    pub alpha: T,
    pub beta: T,
    pub a: *const T,
    pub b: *const T,
    pub c: *mut T,
    /// Between rows and between columns, of A, B and C.
    pub strides: [[isize; 2]; 3],
}

impl<T: Real> Product<T> {
    pub fn changes_nothing(&self) -> bool {
        let [m, n, k] = self.sizes;
        m == 0 || n == 0 || (k == 0 && self.beta.is_one())
    }

    pub fn flops(&self) -> f64 {
        self.sizes.iter().fold(2.0, |flops, &size| flops * size as f64)
    }

    /// What would cross the bus.
    pub fn bytes(&self) -> f64 {
        let ([m, n, k], crossings_of_c) = (self.sizes.map(|size| size as f64), if self.beta.is_zero() { 1 } else { 2 });
        (m * k + k * n + m * n * f64::from(crossings_of_c)) * size_of::<T>() as f64
    }

    /// # Safety
    /// The pointers are valid as BLAS requires.
    pub unsafe fn run_on(&self, gpu: &Gpu) -> ferrogemm::Result<()> {
        let ([m, n, k], [a, b, c]) = (self.sizes, self.strides);
        // SAFETY: the caller's promise.
        unsafe {
            HostGemm::from_raw(self.a, Layout::strided([m, k], a), self.b, Layout::strided([k, n], b))
                .alpha(self.alpha.into())
                .beta(self.beta.into())
                .run_raw(gpu, self.c, Layout::strided([m, n], c))
        }
    }

    /// # Safety
    /// The pointers are valid as BLAS requires.
    pub unsafe fn run_on_cpu(&self) {
        let Self { sizes: [m, n, k], alpha, beta, a, b, c, strides: [of_a, of_b, of_c] } = *self;
        // SAFETY: the caller's promise.
        unsafe { T::CPU_GEMM(m, k, n, alpha, a, of_a[0], of_a[1], b, of_b[0], of_b[1], beta, c, of_c[0], of_c[1]) }
    }
}
