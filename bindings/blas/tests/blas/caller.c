/* A BLAS user. Its first argument says what to do, and it exits with 1 at the first wrong result. */
#include <dlfcn.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ferrogemm_blas.h"

#define REQUIRE(condition) ((condition) ? (void)0 : (printf("line %d: %s\n", __LINE__, #condition), exit(1)))

/* Small integers, whose products and sums are exact. */
static double value(int seed, int row, int column) { return (seed + 3 * row + 7 * column + row * column / 5) % 9 - 4; }

/* A, B and C lie above one another in one column-major array, as LAPACK's operands do, with a row of NaN below them.
 * The Fortran function computes A * B; the CBLAS one, which takes the array as row-major, its transpose. */
#define DEFINE_PRODUCT(name, real, fortran, cblas)                                                                     \
    static void name(int through_cblas, int m, int n, int k, real alpha, real beta) {                                  \
        int ld = m + k + m + 1, columns = n > k ? n : k;                                                               \
        real *a = malloc(sizeof(real) * ld * columns), *b = a + m, *c = b + k;                                         \
        for (int j = 0; j < columns; j++)                                                                              \
            for (int i = 0; i < ld; i++) {                                                                             \
                int is_unread = i == ld - 1 || (i < m + k ? alpha == 0 : beta == 0);                                   \
                a[i + j * ld] = is_unread ? NAN : value(n, i, j);                                                      \
            }                                                                                                          \
        if (through_cblas)                                                                                             \
            cblas(CblasRowMajor, CblasNoTrans, CblasNoTrans, n, m, k, alpha, b, ld, a, ld, beta, c, ld);               \
        else                                                                                                           \
            fortran("n", "N", &m, &n, &k, &alpha, a, &ld, b, &ld, &beta, c, &ld);                                      \
        for (int j = 0; j < n; j++) {                                                                                  \
            for (int i = m > 1000 ? j % 97 : 0; i < m; i += m > 1000 ? 97 : 1) { /* a sample of a large product */     \
                double sum = 0;                                                                                        \
                for (int l = 0; l < k; l++) sum += value(n, i, l) * value(n, m + l, j);                                \
                REQUIRE(c[i + j * ld] == alpha * sum + beta * value(n, m + k + i, j));                                 \
            }                                                                                                          \
            REQUIRE(isnan(c[m + j * ld]));                                                                             \
        }                                                                                                              \
        free(a);                                                                                                       \
    }

DEFINE_PRODUCT(single_product, float, sgemm_, cblas_sgemm)
DEFINE_PRODUCT(double_product, double, dgemm_, cblas_dgemm)

/* Four calls, one of each function. */
static void products(int m, int n, int k, double alpha, double beta) {
    for (int through_cblas = 0; through_cblas < 2; through_cblas++) {
        single_product(through_cblas, m, n, k, alpha, beta);
        double_product(through_cblas, m, n, k, alpha, beta);
    }
}

static void *thread_main(void *number) {
    for (int round = 0; round < 4; round++) products(9 + round, 5 + (int)(size_t)number, 17, 1, 0.5);
    return NULL;
}

/* Four calls whose results are printed, to show who computed them: 6, unless it was the stand-in BLAS. */
static void print_products(void) {
    int one = 1;
    float s[] = {1, 2, 3, 0, 0};
    double d[] = {1, 2, 3, 0, 0};
    sgemm_("N", "N", &one, &one, &one, s, s + 1, &one, s + 2, &one, s, s + 3, &one);
    dgemm_("N", "N", &one, &one, &one, d, d + 1, &one, d + 2, &one, d, d + 3, &one);
    cblas_sgemm(CblasColMajor, CblasNoTrans, CblasTrans, 1, 1, 1, 1, s + 1, 1, s + 2, 1, 1, s + 4, 1);
    cblas_dgemm(CblasColMajor, CblasNoTrans, CblasTrans, 1, 1, 1, 1, d + 1, 1, d + 2, 1, 1, d + 4, 1);
    printf("%g %g %g %g\n", s[3], d[3], s[4], d[4]);
}

static void product_at_exit(void) { products(5, 6, 7, 1, 2); }

int main(int count, char **words) {
    const char *task = words[1];
    if (!strcmp(task, "products")) {
        products(131, 70, 257, 2, -1);
        products(67, 130, 66, 1, 0);
        products(20, 30, 40, 0, 2);
        products(20, 30, 40, 0, 0);
        products(20, 30, 0, 1, 2);
    } else if (!strcmp(task, "large")) {
        single_product(0, 1800, 1700, 1701, 1, 1);
    } else if (!strcmp(task, "threads")) {
        pthread_t threads[8];
        for (size_t i = 0; i < 8; i++) REQUIRE(!pthread_create(&threads[i], NULL, thread_main, (void *)i));
        for (size_t i = 0; i < 8; i++) REQUIRE(!pthread_join(threads[i], NULL));
    } else if (!strcmp(task, "fork")) {
        int status;
        products(5, 6, 7, 1, 2);
        pid_t child = fork();
        alarm(60);
        products(5, 6, 7, 1, 2);
        if (child) REQUIRE(waitpid(child, &status, 0) == child && status == 0);
    } else if (!strcmp(task, "exit")) {
        atexit(product_at_exit);
        products(5, 6, 7, 1, 2);
    } else if (!strcmp(task, "bad")) {
        int two = 2, one = 1;
        float x[4] = {1, 1, 1, 1}, c[4] = {5, 5, 5, 5};
        sgemm_("N", "N", &two, &two, &two, x, x, &two, x, &one, x, c, &two);
        cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, -1, 2, 2, 1, x, 2, x, 2, 1, c, 2);
        cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, 0, 2, 2, 1, NULL, 2, NULL, 2, 1, NULL, 2);
        REQUIRE(c[0] == 5 && c[3] == 5);
    } else {
        REQUIRE(!strcmp(task, "print"));
        if (count > 2) REQUIRE(dlopen(words[2], RTLD_NOW | RTLD_LOCAL));
        print_products();
    }
    return 0;
}
