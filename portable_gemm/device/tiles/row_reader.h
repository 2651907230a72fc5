// A Copier's reader for a matrix whose rows are whole vectors, and may lie anywhere. Its tiles span
// the rows, and follow each other down them. `find(row, down, valid)` gives the Source of the
// start of the row that lies `down` from `row`.
template <class Op, class Find>
struct RowReader {
  Find find;
  int row, end, columns;
  int skipped = 0;

  PG_DEVICE Source at(int /*member*/, int down, int along) const {
    const Source start = find(row, down, down < end - row);
    return {start.address + (skipped + along) * sizeof(typename Op::Stored),
            start.valid && along < columns - skipped};
  }

  PG_DEVICE void move_by(int down, int along) {
    row += down;
    skipped += along;
  }

  PG_DEVICE void next_tile() { row += Op::OUTER; }
};

template <class Op, int THREADS, class Find>
PG_DEVICE auto row_copier(Find find, int first_row, int end_row, int columns) {
  return Copier<Op, THREADS, RowReader<Op, Find>>({find, first_row, end_row, columns});
}
