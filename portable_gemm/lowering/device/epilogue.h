// activation(alpha * sum + beta * c + bias), rounded once to the result's type.

// Every comparison here is false for a NaN, which therefore passes through.
template <class T> PG_DEVICE T no_activation(T x) { return x; }
template <class T> PG_DEVICE T relu(T x) { return x < 0 ? T(0) : x; }
template <class T> PG_DEVICE T relu6(T x) { return x > 6 ? T(6) : relu(x); }

// x * Phi(x), written as relu(x) - t * Phi(-t) for t = |x| so that nothing cancels. The polynomial
// is a weighted minimax fit of log2(Phi(-t)), and keeps the result's absolute error near 1e-7.
PG_DEVICE float gelu(float x) {
  const float t = smaller(larger(x, -x), 16.0f);  // Phi(-16) is zero in f32; infinity * 0 is not.
  float exponent = -7.34375817e-07f;
  exponent = exponent * t + 1.33036856e-05f;
  exponent = exponent * t - 6.00487874e-05f;
  exponent = exponent * t - 4.40754287e-04f;
  exponent = exponent * t + 7.44884461e-03f;
  exponent = exponent * t - 5.27457781e-02f;
  exponent = exponent * t - 4.59135473e-01f;
  exponent = exponent * t - 1.15111196f;
  return relu(x) - t * power_of_two(exponent * t - 1.0f);
}

// x * sigmoid(gate). Where the sigmoid is zero so is the result, for an infinite x too.
PG_DEVICE float gated(float x, float gate) {
  constexpr float LOG2_E = 1.44269504f;
  const float sigmoid = reciprocal(1.0f + power_of_two(-LOG2_E * gate));
  return sigmoid == 0 ? 0.0f : x * sigmoid;
}

PG_DEVICE float silu(float x) { return gated(x, x); }

// (1 + tanh(u)) / 2 is sigmoid(2u), for u = sqrt(2 / pi) * (x + 0.044715 * x^3).
PG_DEVICE float gelu_tanh(float x) { return gated(x, x * (1.59576912f + 0.0713548163f * x * x)); }

// Where a thread's first value lies in the result.
struct Place {
  s64 outer_batch, inner_batch, m, n;
};

// A Spread says where a thread's COUNT values lie: value i is row(i) down and column(i) along from
// the first, and each RUN of them are neighbours, in a row if ALONG_ROW and else in a column.
template <int LENGTH, bool IN_A_ROW>
struct OneRun {
  static constexpr int COUNT = LENGTH, RUN = LENGTH;
  static constexpr bool ALONG_ROW = IN_A_ROW;
  static PG_CONSTEXPR int row(int i) { return IN_A_ROW ? 0 : i; }
  static PG_CONSTEXPR int column(int i) { return IN_A_ROW ? i : 0; }
};

// Adds factor times a matrix of T, in accesses of WIDTH elements.
template <class T, class Spread, int WIDTH>
PG_DEVICE void add_runs(Compute (&values)[Spread::COUNT], Compute factor, const char* first,
                        const Strides& strides, int rows, int columns) {
  PG_UNROLL for (int i = 0; i < Spread::COUNT; i += WIDTH) {
    const int row = Spread::row(i), column = Spread::column(i);
    Pack<T, WIDTH> run = {};
    if (row < rows && column < columns) {
      run = load_global<T, WIDTH>(first + strides.offset(0, 0, row, column));
    }
    PG_UNROLL for (int j = 0; j < WIDTH; ++j) {
      values[i + j] = multiply_add(factor, convert<Compute>(run.get(j)), values[i + j]);
    }
  }
}

template <class T, class Spread>
PG_DEVICE void add_matrix(Compute (&values)[Spread::COUNT], Compute factor, const char* matrix,
                          const Strides& strides, const Arguments& args, const Place& place) {
  constexpr int WIDTH = smaller<int>(Spread::RUN, 16 / sizeof(T));
  const char* first = matrix + strides.offset(place.outer_batch, place.inner_batch, place.m, place.n);
  const int rows = within(args.m - place.m, TILE_M), columns = within(args.n - place.n, TILE_N);
  if (WIDTH > 1 && (Spread::ALONG_ROW ? strides.run_along : strides.run_down) >= WIDTH) {
    add_runs<T, Spread, WIDTH>(values, factor, first, strides, rows, columns);
  } else {
    add_runs<T, Spread, 1>(values, factor, first, strides, rows, columns);
  }
}

struct Epilogue {
  const Arguments& args;
  Compute alpha, beta;

  PG_DEVICE explicit Epilogue(const Arguments& args)
      : args(args), alpha(args.alpha.get()), beta(args.c ? args.beta.get() : 0) {}

  template <class Spread>
  PG_DEVICE Pack<Result, Spread::COUNT> apply(const Sum (&sums)[Spread::COUNT],
                                              const Place& place) const {
    Compute values[Spread::COUNT];
    PG_UNROLL for (int i = 0; i < Spread::COUNT; ++i) {
      values[i] = multiply_add(alpha, convert<Compute>(sums[i]), Compute(0));
    }
    // With beta = 0, C may hold anything, NaN included, so it must not be read.
    if (beta != 0) add_matrix<Addend, Spread>(values, beta, args.c, args.c_strides, args, place);
    if (args.bias) add_matrix<Bias, Spread>(values, 1, args.bias, args.bias_strides, args, place);
    PG_UNROLL for (int i = 0; i < Spread::COUNT; ++i) values[i] = PG_ACTIVATION(values[i]);
    return convert_all<Result>(values);
  }
};
