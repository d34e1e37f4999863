/* A BLAS that can be told from ours: for 1 x 1 matrices, it gives 100 more than the product. */
#include "ferrogemm_blas.h"

#define DEFINE(real, fortran, cblas)                                                                                   \
    void fortran(const char *transa, const char *transb, const int *m, const int *n, const int *k, const real *alpha,  \
                 const real *a, const int *lda, const real *b, const int *ldb, const real *beta, real *c,              \
                 const int *ldc) {                                                                                     \
        *c = 100 + *alpha * *a * *b + *beta * *c;                                                                      \
    }                                                                                                                  \
    void cblas(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE transa, CBLAS_TRANSPOSE transb, int m, int n, int k, real alpha,   \
               const real *a, int lda, const real *b, int ldb, real beta, real *c, int ldc) {                          \
        *c = 100 + alpha * *a * *b + beta * *c;                                                                        \
    }

DEFINE(float, sgemm_, cblas_sgemm)
DEFINE(double, dgemm_, cblas_dgemm)
