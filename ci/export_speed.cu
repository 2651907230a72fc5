// Prints the host's microseconds for a call of the kernel NAME, whose file stands in front of this
// one, and for a bare launch of it. Each call has new addresses and a new number of rows. The bare
// launch has its arguments ready.

#include <chrono>
#include <cstdio>
#include <vector>

#define JOIN(a, b, c) JOINED(a, b, c)
#define JOINED(a, b, c) a##b##c
using Kernel = JOIN(portable_gemm_, NAME, _kernel)::Kernel;
using Product = Kernel::Product;

// So few calls never fill the stream's queue, so the card's own time does not count.
constexpr int CALLS = 200, ROUNDS = 101, N = 64, K = 64, STEP = 32 << 10;

template <class Call>
double microseconds(const Call& call) {
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < CALLS; ++i) call(i);
  const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
  if (cudaDeviceSynchronize() || cudaGetLastError()) std::abort();
  return time.count() / CALLS;
}

int main() {
  char* memory;
  cudaStream_t stream;
  if (cudaMalloc(&memory, 3 * CALLS * STEP) || cudaStreamCreate(&stream)) return 1;
  const auto exported = [&](int i) {
    char* a = memory + 3 * i * STEP;
    if (JOIN(pg_, NAME, )(1 + i % 64, N, K, 1, a, K, a + STEP, K, 0, nullptr, 0, nullptr,
                          a + 2 * STEP, N, stream))
      std::abort();
  };

  const portable_gemm_call call = {
      64, N, K, 1, 1, 1, 0, 0, 0, {memory, K}, {memory + STEP, K}, {}, {}, {memory + 2 * STEP, N}};
  host::Problem<Kernel> problem = {};
  Product::Arguments ready = {};
  if (host::read_problem(call, true, problem)) return 1;
  if (Product::fill(ready, problem, host::sizes_of<Product>(problem))) return 1;
  const auto bare = [&](int) {
    Product::entry()<<<1, Product::GRID.threads, Product::GRID.shared_bytes, stream>>>(ready);
  };

  std::vector<double> times[2];
  for (int round = 0; round < ROUNDS; ++round) {
    times[0].push_back(microseconds(exported));
    times[1].push_back(microseconds(bare));
  }
  for (auto& each : times) std::sort(each.begin(), each.end());
  std::printf("%f %f\n", times[0][ROUNDS / 2], times[1][ROUNDS / 2]);
}
