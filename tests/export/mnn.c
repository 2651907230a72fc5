// Calls each of MNN's kernels in the library, from two threads at once, and checks it against
// plain loops. KERNELS lists them as X(name, bytes of an operand, of the result, lowest, highest).

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "pg_kernels.h"

enum { M = 70, N = 72, K = 136, HUGE_SUM = 1 << 20 };

typedef int Function(int64_t, int64_t, int64_t, double, const void*, int64_t, const void*, int64_t,
                     double, const void*, int64_t, const void*, void*, int64_t, void*);
#define X(name, ...) {#name, pg_##name, __VA_ARGS__},
static const struct Kernel {
  const char* name;
  Function* function;
  int operand_bytes, result_bytes, lowest, highest;
} kernels[] = {KERNELS};

static int value(int row, int column, int seed) { return (row * row + 3 * column + seed) % 5 - 2; }

// Whole numbers below 2,048 are exact in f16.
static void store(void* array, int bytes, int index, int number) {
  const float single = (float)number;
  uint32_t bits;
  memcpy(&bits, &single, 4);
  const uint16_t half =
      number ? (uint16_t)((bits >> 16 & 0x8000) | ((bits & 0x7fffffff) >> 13) - (112 << 10)) : 0;
  memcpy((char*)array + bytes * index, bytes == 2 ? (const void*)&half : &single, bytes);
}

static void* matrix(int bytes, int rows, int columns, int seed) {
  void* array = malloc(bytes * rows * columns);
  for (int i = 0; i < rows * columns; ++i)
    store(array, bytes, i, value(i / columns, i % columns, seed));
  return array;
}

// As MNN does, it passes the bias as c.
static int is_right(const struct Kernel* x, int seed) {
  void *a = matrix(x->operand_bytes, M, K, seed), *b = matrix(x->operand_bytes, N, K, 1);
  void* bias = matrix(x->result_bytes, 1, N, 2);
  void *d = matrix(x->result_bytes, M, N, 3), *wanted = matrix(x->result_bytes, M, N, 4);
  for (int i = 0; i < M * N; ++i) {
    int sum = value(0, i % N, 2);
    for (int k = 0; k < K; ++k) sum += value(i / N, k, seed) * value(i % N, k, 1);
    store(wanted, x->result_bytes, i,
          sum < x->lowest    ? x->lowest
          : sum > x->highest ? x->highest
                             : sum);
  }
  const int status = x->function(M, N, K, 1, a, K, b, K, 1, bias, 0, NULL, d, N, NULL);
  const int result = !status && !memcmp(d, wanted, x->result_bytes * M * N);
  if (status) printf("%s: %s\n", portable_gemm_message(status), portable_gemm_last_error());
  free(a), free(b), free(bias), free(d), free(wanted);
  return result;
}

static void* check_all(void* seed) {
  for (size_t i = 0; i < sizeof kernels / sizeof *kernels; ++i) {
    printf("%s %s\n", kernels[i].name, is_right(&kernels[i], *(int*)seed) ? "right" : "wrong");
  }
  return NULL;
}

int main(void) {
  int seeds[] = {0, 3};
  pthread_t other;
  pthread_create(&other, NULL, check_all, &seeds[0]);
  check_all(&seeds[1]);
  return pthread_join(other, NULL);
}
