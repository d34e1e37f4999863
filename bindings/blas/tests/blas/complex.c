/* Conjugate transposes in both interfaces, longer than a block of the built-in code and aligned only as doubles are. */
#include "ferrogemm_blas.h"
#include "require.h"
#include <complex.h>

enum { M = 3, N = 2, K = 600 };

static struct {
    _Alignas(16) double shift;
    double complex a[K * M], b[N * K], c[M * N];
} all;

int main(void) {
    const double complex alpha = 2 - I, beta = I;
    const int m = M, n = N, k = K;
    for (int i = 0; i < K * M; i++) all.a[i] = i % 5 + (i % 7) * I;
    for (int i = 0; i < N * K; i++) all.b[i] = i % 3 - (i % 11) * I;
    for (int is_fortran = 0; is_fortran < 2; is_fortran++) {
        for (int i = 0; i < M * N; i++) all.c[i] = i + I;
        if (is_fortran) {
            zgemm_("C", "c", &m, &n, &k, &alpha, all.a, &k, all.b, &n, &beta, all.c, &m);
        } else {
            cblas_zgemm(CblasColMajor, CblasConjTrans, CblasConjTrans, M, N, K, &alpha, all.a, K, all.b, N, &beta, all.c, M);
        }
        for (int i = 0; i < M * N; i++) {
            double complex sum = 0;
            for (int at = 0; at < K; at++) sum += conj(all.a[i % M * K + at] * all.b[at * N + i / M]);
            REQUIRE(all.c[i] == alpha * sum + beta * (i + I));
        }
    }
    return 0;
}
