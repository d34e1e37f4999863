//! The four types of BLAS, and what differs between them.

use crate::product::Product;
use ferrogemm::{Complex, HostGemm, Scalar};
use matrixmultiply::CGemmOption::Standard;
use num_traits::{One, Zero};

pub trait Number: Scalar + Zero + One {
    /// A complex product takes four real ones, and CBLAS passes its alpha and beta by pointer.
    const IS_COMPLEX: bool;

    /// Gives the GPU's product the alpha, beta and conjugates of `product`.
    fn with_factors<'a>(gemm: HostGemm<'a, Self>, product: &Product<Self>) -> HostGemm<'a, Self>;

    /// # Safety
    /// As [`Product`] says.
    unsafe fn run_on_cpu(product: &Product<Self>);
}

macro_rules! numbers {
    ($($real:ty: $real_gemm:ident, $complex_gemm:ident;)+) => {$(
        impl Number for $real {
            const IS_COMPLEX: bool = false;

            fn with_factors<'a>(gemm: HostGemm<'a, Self>, product: &Product<Self>) -> HostGemm<'a, Self> {
                gemm.alpha(product.alpha.into()).beta(product.beta.into())
            }

            unsafe fn run_on_cpu(product: &Product<Self>) {
                let Product { sizes: [m, n, k], alpha, beta, a, b, c } = *product;
                let [[a0, a1], [b0, b1], [c0, c1]] = [a, b, c].map(|matrix| matrix.strides());
                // SAFETY: these strides name just each matrix's elements, and the leading dimension keeps C's distinct.
                unsafe { matrixmultiply::$real_gemm(m, k, n, alpha, a.start, a0, a1, b.start, b0, b1, beta, c.start, c0, c1) }
            }
        }

        impl Number for Complex<$real> {
            const IS_COMPLEX: bool = true;

            fn with_factors<'a>(gemm: HostGemm<'a, Self>, product: &Product<Self>) -> HostGemm<'a, Self> {
                let wide = |z: Self| Complex::new(z.re.into(), z.im.into());
                let gemm = gemm.complex_alpha(wide(product.alpha)).complex_beta(wide(product.beta));
                gemm.conjugate(product.a.is_conjugated, product.b.is_conjugated)
            }

            /// The crate has no conjugates, so a conjugated operand is copied, a block at a time.
            unsafe fn run_on_cpu(product: &Product<Self>) {
                let mut copies = [Vec::new(), Vec::new()];
                for block in product.in_blocks() {
                    let Product { sizes: [m, n, k], alpha, beta, a, b, c } = block;
                    let [of_a, of_b] = &mut copies;
                    // SAFETY: a block's operands are parts of the product's, or are the copies. A `Complex` is laid out
                    // as an array of two.
                    unsafe {
                        let (a, b) = (a.resolved([m, k], of_a, |z| z.conj()), b.resolved([k, n], of_b, |z| z.conj()));
                        let [[a0, a1], [b0, b1], [c0, c1]] = [a, b, c].map(|matrix| matrix.strides());
                        let (alpha, beta) = ([alpha.re, alpha.im], [beta.re, beta.im]);
                        let (a, b, c) = (a.start.cast(), b.start.cast(), c.start.cast());
                        matrixmultiply::$complex_gemm(Standard, Standard, m, k, n, alpha, a, a0, a1, b, b0, b1, beta, c, c0, c1);
                    }
                }
            }
        }
    )+};
}

numbers! {
    f32: sgemm, cgemm;
    f64: dgemm, zgemm;
}
