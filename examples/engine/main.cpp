// Runs a small network on exported kernels, and checks it against plain loops: a layer with ReLU,
// a SwiGLU block with a residual, and a classifier.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <random>

#include "device.h"
#include "pg_kernels.h"

using Values = std::vector<float>;
constexpr int BATCH = 37, FEATURES = 96, HIDDEN = 128, INNER = 256, CLASSES = 10;

Values drawn(int count, float scale) {
  static std::mt19937 generator;
  Values values(count);
  for (float& x : values) x = std::normal_distribution<float>(0, scale)(generator);
  return values;
}

// Its weights have a row for each output, which makes them a column-major b.
struct Layer {
  int inputs, outputs;
  Values weights = drawn(outputs * inputs, 1 / std::sqrt(inputs)), bias = drawn(outputs, 0.1f);
  Buffer device_weights{weights}, device_bias{bias};

  Values on_host(const Values& x) const {
    Values y(BATCH * outputs);
    for (int i = 0; i < BATCH * outputs; ++i) {
      const int row = i / outputs, column = i % outputs;
      y[i] = bias[column];
      for (int k = 0; k < inputs; ++k) y[i] += x[row * inputs + k] * weights[column * inputs + k];
    }
    return y;
  }
};

void check(int status) {
  if (status) throw std::runtime_error(portable_gemm_last_error());
}

template <class Kernel>
void linear(Kernel kernel, const Layer& layer, const Buffer& x, const void* residual, Buffer& y) {
  const int n = layer.outputs, k = layer.inputs;
  check(kernel(BATCH, n, k, 1, x.get(), k, layer.device_weights.get(), k, 1, residual, n,
               layer.device_bias.get(), y.get(), n, nullptr));
}

// A pair needs the long form.
void swiglu(const Layer& gate, const Layer& up, const Buffer& x, Buffer& y) {
  portable_gemm_call call = portable_gemm_new_call();
  call.m = BATCH, call.n = gate.outputs, call.k = gate.inputs;
  call.a = {x.get(), call.k};
  call.b = {gate.device_weights.get(), call.k, 0, up.device_weights.get()};
  call.bias = {gate.device_bias.get(), 0, 0, up.device_bias.get()};
  call.d = {y.get(), call.n};
  check(pg_gated_run(&call, nullptr));
}

struct Network {
  Layer first{FEATURES, HIDDEN}, gate{HIDDEN, INNER}, up{HIDDEN, INNER}, down{INNER, HIDDEN};
  Layer classifier{HIDDEN, CLASSES};

  Values on_device(const Values& input) const {
    Buffer x(input), hidden(BATCH * HIDDEN), inner(BATCH * INNER), scores(BATCH * CLASSES);
    linear(pg_GemmTensor_F32_F32_Relu_AlignTensor_Sm75, first, x, nullptr, hidden);
    swiglu(gate, up, hidden, inner);
    // This kernel stores element by element, so it takes any number of outputs.
    linear(pg_GemmTensor_F32_F32_Linear_AlignCuda_Sm75, down, inner, hidden.get(), hidden);
    linear(pg_GemmTensor_F32_F32_Linear_AlignCuda_Sm75, classifier, hidden, nullptr, scores);
    return scores.read();
  }

  Values on_host(const Values& input) const {
    Values hidden = first.on_host(input);
    for (float& x : hidden) x = std::max(x, 0.0f);
    Values inner = gate.on_host(hidden);
    const Values ups = up.on_host(hidden);
    for (size_t i = 0; i < inner.size(); ++i) inner[i] *= ups[i] / (1 + std::exp(-inner[i]));
    const Values added = down.on_host(inner);
    for (size_t i = 0; i < hidden.size(); ++i) hidden[i] += added[i];
    return classifier.on_host(hidden);
  }
};

int main() try {
  const Network network;
  const Values input = drawn(BATCH * FEATURES, 1);
  const Values got = network.on_device(input), wanted = network.on_host(input);
  int close = 0;  // The kernels round their operands to f16.
  for (size_t i = 0; i < got.size(); ++i) close += std::fabs(got[i] - wanted[i]) < 0.01f;
  std::printf("%d of %zu scores agree with plain loops\n", close, got.size());
  return close != BATCH * CLASSES;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
