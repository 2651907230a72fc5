// What a generated Epilogue stands on: reading its inputs, applying it, and writing its results.

// Neighbouring elements of a matrix.
template <class T, int N>
struct Run {
  Pack<T, N> pack;

  PG_DEVICE void load(const char* address, s64) { pack = load_global<T, N>(address); }
  template <class To> PG_DEVICE To get(int i) const { return widen<To>(pack.get(i)); }

  template <class From>
  static PG_DEVICE void store(char* address, s64, const From* values) {
    store_global(address, convert_all<T, N>(values));
  }
};

// The elements of a planar matrix, or of a pair.
template <class T> struct TwoPlanes { T in_each; };

template <class T, int N>
struct Run<TwoPlanes<T>, N> {
  Run<T, N> first, second;

  PG_DEVICE void load(const char* address, s64 to_second) {
    first.load(address, 0);
    second.load(address + to_second, 0);
  }

  template <class To>
  PG_DEVICE To get(int i) const {
    using Part = typename To::Part;
    return {first.template get<Part>(i), second.template get<Part>(i)};
  }

  template <class Part>
  static PG_DEVICE void store(char* address, s64 to_second, const Complex<Part>* values) {
    Part real[N], imaginary[N];
    PG_UNROLL for (int i = 0; i < N; ++i) real[i] = values[i].real;
    PG_UNROLL for (int i = 0; i < N; ++i) imaginary[i] = values[i].imaginary;
    Run<T, N>::store(address, 0, real);
    Run<T, N>::store(address + to_second, 0, imaginary);
  }
};

// A matrix that repeats a row or a column costs fewer addresses, and its loads are shared.
enum Repeats { NOTHING, A_ROW, A_COLUMN };

// A thread's values of an input. They stay packed until they are used, to spare registers.
template <class Compute, class T, int WIDTH, int COUNT>
struct Input {
  Run<T, WIDTH> runs[COUNT / WIDTH];

  PG_DEVICE Compute operator[](int i) const {
    return runs[i / WIDTH].template get<Compute>(i % WIDTH);
  }
};

// A Spread says where a thread's COUNT values lie: value i is row(i) down and column(i) along from
// the first. Those that one access takes are neighbours: in a row if ALONG_ROW, else in a column.
template <int LENGTH, bool IN_A_ROW>
struct OneRun {
  static constexpr int COUNT = LENGTH;
  static constexpr bool ALONG_ROW = IN_A_ROW;
  static PG_CONSTEXPR int row(int i) { return IN_A_ROW ? 0 : i; }
  static PG_CONSTEXPR int column(int i) { return IN_A_ROW ? i : 0; }
};

// A thread's places in the result: the first, and how many rows and columns exist from there.
// Matrices of T are reached in accesses of WIDTH elements.
template <class Spread>
struct Site {
  static constexpr int COUNT = Spread::COUNT;
  Place first;
  int rows, columns;

  template <class T, int WIDTH, class AnyMatrix>
  PG_DEVICE s64 offset(const AnyMatrix& matrix, int row, int column) const {
    return matrix.rows_down(first.row, row) *
               (WIDTH > 1 && !Spread::ALONG_ROW ? sizeof(T) : matrix.strides.row) +
           column * (WIDTH > 1 && Spread::ALONG_ROW ? sizeof(T) : matrix.strides.column);
  }

  // A matrix that is absent or not wanted gives zeros.
  template <class Compute, class T, int WIDTH, Repeats REPEATS, class AnyMatrix>
  PG_DEVICE auto read(const AnyMatrix& matrix, bool is_wanted = true) const {
    Input<Compute, T, WIDTH, COUNT> input = {};
    const char* start = matrix.at({first.outer_batch, first.inner_batch,
                                   REPEATS == A_ROW ? 0 : first.row,
                                   REPEATS == A_COLUMN ? 0 : first.column});
    const int columns_read = is_wanted && matrix.address ? columns : 0;
    PG_UNROLL for (int i = 0; i < COUNT; i += WIDTH) {
      const int row = REPEATS == A_ROW ? 0 : Spread::row(i);
      const int column = REPEATS == A_COLUMN ? 0 : Spread::column(i);
      if (row >= rows || column >= columns_read) continue;
      input.runs[i / WIDTH].load(start + offset<T, WIDTH>(matrix, row, column), matrix.to_second);
    }
    return input;
  }

  // Only one run may be written to an interleaved matrix.
  template <class T, int WIDTH, int INTERLEAVE = 1, class Compute, class AnyMatrix>
  PG_DEVICE void write(const AnyMatrix& matrix, const Values<Compute, COUNT>& values) const {
    char* start = matrix.at(first) + (Spread::ALONG_ROW
        ? interleaving<INTERLEAVE, T>(first.column, matrix.strides.column)
        : interleaving<INTERLEAVE, T>(first.row, matrix.strides.row));
    PG_UNROLL for (int i = 0; i < COUNT; i += WIDTH) {
      const int row = Spread::row(i), column = Spread::column(i);
      if (row >= rows || column >= columns) continue;
      Run<T, WIDTH>::store(start + offset<T, WIDTH>(matrix, row, column), matrix.to_second,
                           values.each + i);
    }
  }

  // Gives each result's values.
  template <class Epilogue, class... Given>
  static PG_DEVICE auto apply(const Epilogue& epilogue, const Given&... given) {
    Values<Values<typename Epilogue::Compute, COUNT>, Epilogue::RESULTS> results;
    PG_UNROLL for (int i = 0; i < COUNT; ++i) {
      const auto one = epilogue.apply(given[i]...);
      PG_UNROLL for (int r = 0; r < Epilogue::RESULTS; ++r) results[r][i] = one[r];
    }
    return results;
  }
};

// Takes one run of sums through the epilogue, and stores it. It must lie wholly in the result.
template <bool ALONG_ROW, class Epilogue, class Total, int COUNT>
PG_DEVICE void finish_run(const Epilogue& epilogue, const Values<Total, COUNT>& sums,
                          const Place& place) {
  const Site<OneRun<COUNT, ALONG_ROW>> site = {place, COUNT, COUNT};
  epilogue.write(site, epilogue.compute(site, sums));
}
