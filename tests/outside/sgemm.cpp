// Fortran's SGEMM, for LD_PRELOAD. It hands each call to the test that started this process.

#include <cstdio>
#include <cstdlib>

static FILE* open_pipe(const char* variable, const char* mode) {
  return fdopen(atoi(getenv(variable)), mode);
}

extern "C" void sgemm_(const char* a_form, const char* b_form, const int* m, const int* n,
                       const int* k, const float* alpha, const float* a, const int* lda,
                       const float* b, const int* ldb, const float* beta, float* c,
                       const int* ldc) {
  static FILE *calls = open_pipe("CALLS", "w"), *results = open_pipe("RESULTS", "r");
  const int a_turned = *a_form != 'N', b_turned = *b_form != 'N';
  const int sizes[] = {a_turned, b_turned, *m, *n, *k, *lda, *ldb, *ldc};
  const size_t c_size = *ldc * *n;
  fwrite(sizes, sizeof sizes, 1, calls);
  fwrite(alpha, 4, 1, calls);
  fwrite(beta, 4, 1, calls);
  fwrite(a, 4, *lda * (a_turned ? *m : *k), calls);
  fwrite(b, 4, *ldb * (b_turned ? *k : *n), calls);
  fwrite(c, 4, c_size, calls);
  fflush(calls);
  if (fread(c, 4, c_size, results) != c_size) abort();
}
