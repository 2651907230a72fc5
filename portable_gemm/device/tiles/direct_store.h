// The warp loop's short way out, for an instruction that gives a lane two neighbours in each of two
// rows. B's columns were loaded in such an order that the neighbours from several of its tiles make
// up a whole run, so the sums go straight from their registers to the result.

template <class P>
struct DirectStore {
  using Mma = typename P::Mma;
  static constexpr int RUN = P::RESULT_RUN;

  // A lane's sums in one row of the instruction's tiles, run by run.
  struct Spread {
    static constexpr int COUNT = P::B::TILES * Mma::SUMS;
    static constexpr bool ALONG_ROW = true;
    static PG_CONSTEXPR int tile(int i) { return i / (2 * RUN) * (RUN / 2) + i % RUN / 2; }
    static PG_CONSTEXPR int sum(int i) { return i / RUN % 2 * 2 + i % 2; }
    static PG_CONSTEXPR int row(int i) { return P::A::position(Mma::sum_m(0, sum(i))); }
    static PG_CONSTEXPR int column(int i) {
      return P::B::position(tile(i) * Mma::N + Mma::sum_n(0, sum(i)));
    }
  };

  const WarpPlace<P>& warp;

  // Indexing by `pass` instead would move the sums out of registers.
  static PG_DEVICE auto choose(const Accumulator<P>& sums, int pass) {
    Values<typename P::Total, Spread::COUNT> chosen;
    PG_UNROLL for (int p = 0; p < P::A::TILES; ++p) {
      if (p != 0 && p != pass) continue;
      PG_UNROLL for (int i = 0; i < Spread::COUNT; ++i) {
        chosen[i] = sums.at(p, Spread::tile(i), Spread::sum(i));
      }
    }
    return chosen;
  }

  template <class Epilogue>
  PG_DEVICE void store(const Epilogue& epilogue, const Work& work,
                       const Accumulator<P>& sums) const {
    const s64 row = work.m + warp.m * P::WARP_M + sums.row(warp.lane, 0, 0);
    const s64 column = work.n + warp.n * P::WARP_N + sums.column(warp.lane, 0, 0);
    const int rows = within(end_of_m<P>(epilogue.args, work) - row, P::WARP_M);
    const int columns = within(end_of_n<P>(epilogue.args, work) - column, P::WARP_N);
    PG_STORE_PASSES for (int pass = 0; pass < P::A::TILES; ++pass) {
      const int down = P::A::position(pass * Mma::M);
      if (down >= rows) continue;
      const Place place = {work.result_batch, work.inner_batch, row + down, column};
      const Site<Spread> site = {place, rows - down, columns};
      epilogue.write(site, epilogue.compute(site, choose(sums, pass)));
    }
  }
};
