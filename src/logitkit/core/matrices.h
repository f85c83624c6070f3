// Products of a design with a matrix, and its Gram matrix.
//
// A tile of centred rows is copied in the order of its storage, and never transposed. One of two
// register-blocked kernels then fits each product: outer() if a line of the tile runs along the
// result, and inner() if it runs along the index that is summed.
#pragma once

#include "design.h"

// Lines that are padded with zeros to whole vectors.
template <class T>
struct Matrix {
  T* data;
  Size pitch;

  // The pitch is an odd number of cache lines, or lines would compete for a few cache sets.
  static Matrix of(Size lines, Size length, Scratch& scratch) {
    constexpr Size unit = CACHE_LINE / sizeof(T);
    Size pitch = (round_up(length, unit) / unit | 1) * unit;
    return {scratch.take<T>(lines * pitch), pitch};
  }
  T* operator[](Size line) const { return data + line * pitch; }
};

// How much of a line inner() works on at once: nine such pieces fit in the first-level cache.
constexpr Size DEPTH_BYTES = 2560;
// In single precision a smaller share of a sum is left out, since its products would be denormal.
constexpr double NEGLIGIBLE_SHARE = 1e-14;

template <class T, int M, int N>
void outer_block(Size count, Size depth, const T* a, Size a_line, Size a_depth, Matrix<T> b,
                 Matrix<double> c, double factor) {
  if constexpr (M > 1)
    if (count < M) return outer_block<T, M / 2, N>(count, depth, a, a_line, a_depth, b, c, factor);
  Vector<T> sums[M][N] = {};
#pragma clang loop unroll(disable)
  for (Size k = 0; k < depth; k++) {
    Vector<T> right[N];
    UNROLL for (int j = 0; j < N; j++) right[j] = get<Vector<T>>(b[k] + j * LANES<T>);
    UNROLL for (int i = 0; i < M; i++) {
      UNROLL for (int j = 0; j < N; j++) sums[i][j] += a[i * a_line + k * a_depth] * right[j];
    }
  }
  UNROLL for (int i = 0; i < M; i++) {
    UNROLL for (int j = 0; j < N; j++) {
      using Wide = Vector<double, LANES<T>>;
      double* to = c[i] + j * LANES<T>;
      put(to, get<Wide>(to) + factor * __builtin_convertvector(sums[i][j], Wide));
    }
  }
  if (count > M)
    outer_block<T, M, N>(count - M, depth, a + M * a_line, a_line, a_depth, b, {c[M], c.pitch},
                         factor);
}

// c[i][j] += factor * sum over k of a[i * a_line + k * a_depth] * b[k][j], for i < m and j < n.
// With `lower`, blocks above the diagonal are left out.
template <class T>
void outer(Size m, Size n, Size depth, const T* a, Size a_line, Size a_depth, Matrix<T> b,
           Matrix<double> c, double factor = 1, bool lower = false) {
  constexpr int M = REGISTERS == 32 ? 8 : 3;  // M by 3 sums leave registers for the operands
  constexpr int L = LANES<T>;
  for (Size j = 0; j < n; j += 3 * L) {
    for (Size i = lower ? j : 0; i < m; i += M) {
      Size length = min(n, lower ? i + M : n) - j;
      auto block = length > 2 * L ? outer_block<T, M, 3>
                   : length > L   ? outer_block<T, M, 2>
                                  : outer_block<T, M, 1>;
      block(min(M, m - i), depth, a + i * a_line, a_line, a_depth, {b.data + j, b.pitch},
            {c[i] + j, c.pitch}, factor);
    }
  }
}

template <class T, int M>
void inner_block(Size count, Size n, Size depth, Matrix<T> a, Matrix<T> b, Matrix<double> c,
                 double factor) {
  if constexpr (M > 1)
    if (count < M) return inner_block<T, M - 1>(count, n, depth, a, b, c, factor);
  for (Size first = 0; first < n; first += 4) {
    const T* lines[4];
    UNROLL for (int j = 0; j < 4; j++) lines[j] = b[min(first + j, n - 1)];
    Vector<T> sums[M][4] = {};
#pragma clang loop unroll(disable)
    for (Size k = 0; k < depth; k += LANES<T>) {
      Vector<T> left[M];
      UNROLL for (int i = 0; i < M; i++) left[i] = get<Vector<T>>(a[i] + k);
      UNROLL for (int j = 0; j < 4; j++) {
        Vector<T> right = get<Vector<T>>(lines[j] + k);
        UNROLL for (int i = 0; i < M; i++) sums[i][j] += left[i] * right;
      }
    }
    UNROLL for (int i = 0; i < M; i++) {
      Vector<double, 4> found;
      totals<T>(sums[i], found);
      put(c[i] + first, get<Vector<double, 4>>(c[i] + first) + factor * found);
    }
  }
}

// c[i][j] += factor * sum over k of a[i][k] * b[j][k], for i < m and j < n.
template <class T>
void inner(Size m, Size n, Size depth, Matrix<T> a, Matrix<T> b, Matrix<double> c,
           double factor = 1, bool lower = false) {
  constexpr int M = REGISTERS == 32 ? 5 : 2;
  constexpr Size piece = DEPTH_BYTES / sizeof(T);
  for (Size k = 0; k < depth; k += piece)
    for (Size i = 0; i < m; i += M)
      inner_block<T, M>(m - i, min(n, lower ? i + M : n), min(piece, depth - k),
                        {a[i] + k, a.pitch}, {b.data + k, b.pitch}, {c[i], c.pitch}, factor);
}

// Some columns of a design, in ascending order; all of them if `list` is null.
struct Columns {
  const Size* list;
  Size count;
  Size operator[](Size place) const { return list ? list[place] : place; }
  Size count_below(Size column) const {
    Size found = list ? 0 : min(column, count);
    while (found < count && (*this)[found] < column) found++;
    return found;
  }
};

// A copy of some rows of the chosen ones and dense columns: centred, each row times a factor.
// In single precision each column is also divided by its spread, so that it stays in range.
template <class T>
class Tile {
 public:
  const Columns columns;
  const Size ones, width;
  const bool by_row;
  Matrix<T> values = {};

  Tile(const Design& design, Columns chosen, Size rows, bool as_rows, Scratch& scratch)
      : columns(chosen),
        ones(chosen.count_below(design.ones)),
        width(chosen.count_below(design.first_sparse())),
        by_row(as_rows),
        d(design),
        picks(scratch.take<Size>(width)),
        centre(scratch.take(width)),
        scale(scratch.take(width)),
        buffer(scratch.take(max(rows, width))) {}

  void allocate(Size rows, Scratch& scratch) {
    values = by_row ? Matrix<T>::of(rows, width, scratch) : Matrix<T>::of(width, rows, scratch);
  }

  // To be called once the scratch memory is ready.
  void prepare() {
    for (Size j = 0; j < width - ones; j++) {
      picks[j] = columns[ones + j] - d.ones;
      centre[j] = d.centre[picks[j]], scale[j] = 1 / unit(ones + j);
    }
  }

  double unit(Size place) const {
    return sizeof(T) == 8 || place < ones ? 1 : d.spread[columns[place] - d.ones];
  }

  // Copies the listed `rows`, or if that is null those from `start`.
  void load(Size start, const Size* rows, Size count, const double* factors) {
    for (Size i = 0; ones && i < count; i++)
      values.data[by_row ? i * values.pitch : i] = factors[i];
    d.by_row ? load_rows(start, rows, count, factors) : load_columns(start, rows, count, factors);
  }

  // Zeroes what a longer tile left in the last vector of each column.
  void pad(Size count) {
    for (Size j = 0; !by_row && j < width; j++)
      fill(values[j] + count, round_up(count, LANES<T>) - count, 0);
  }

 private:
  const Design& d;
  Size* const picks;
  double *const centre, *const scale, *const buffer;

  INLINE void with_values(Line line, Size start, const Size* chosen, Size count, auto body) {
    if (!chosen && line.is_packed(F32)) return body(view<float>(line, start, count, buffer));
    body(chosen ? read(line, 0, chosen, count, buffer) : view<double>(line, start, count, buffer));
  }

  void load_rows(Size start, const Size* rows, Size count, const double* factors) {
    const Size gap = (count + 3) / 4, length = width - ones;
    const double *m = centre, *s = scale;
    for (Size first = 0; first < gap; first++) {
      for (Size i = first; i < count; i += gap) {  // four distant streams, as in four_rows()
        Line line = d.line(rows ? rows[i] : start + i);
        with_values(line, 0, length == d.dense ? nullptr : picks, length, [&](auto* x) {
          across(length, [&, to = values[i] + ones, factor = factors[i]](Size j, auto lanes) {
            Doubles value = lanes.load(x + j) - lanes.load(m + j);
            lanes.store(to + j, (sizeof(T) == 8 ? value : value * lanes.load(s + j)) * factor);
          });
        });
      }
    }
  }

  void load_columns(Size start, const Size* rows, Size count, const double* factors) {
    for (Size j = 0; j < width - ones; j++) {
      const Line next = d.line(picks[min(j + 1, width - ones - 1)]);
      with_values(d.line(picks[j]), start, rows, count, [&, m = centre[j], s = scale[j]](auto* x) {
        if (by_row) {
#pragma clang loop vectorize(disable)
          for (Size i = 0; i < count; i++)
            values[i][ones + j] = (get<__typeof__(+*x)>(x + i) - m) * s * factors[i];
          return;
        }
        across(count, [&, to = values[ones + j]](Size i, auto lanes) {
          __builtin_prefetch(next.data + (start + i) * next.stride);
          lanes.store(to + i, (lanes.load(x + i) - m) * s * lanes.load(factors + i));
        });
      });
    }
  }
};

// Products of tiles of rows with a matrix. Outside, coefficients and sums are width x classes.
// The dense products of a tile are in precision T, and tiles are added up in double precision.
template <class T>
class ClassProducts {
 public:
  const Size tile;
  const Matrix<double> values;  // one line per class: scores, or what is to be summed

  ClassProducts(const Design& design, Size count, Scratch& scratch)
      : tile(design.tile_rows(max(count, 2))),
        values(Matrix<double>::of(count, tile, scratch)),
        ones(scratch.take(tile)),
        d(design),
        classes(count),
        x(d, {nullptr, d.width()}, tile, d.by_row, scratch),
        slopes(Matrix<T>::of(classes, x.width, scratch)),
        rounded(Matrix<float>::of(sizeof(T) == 4 ? classes : 0, tile, scratch)),
        dense_sums(Matrix<double>::of(classes, round_up(x.width, LANES<T>), scratch)),
        one_row(scratch.take(classes)) {
    x.allocate(tile, scratch);
  }

  double* const ones;

  void prepare(const double* coef) {
    x.prepare();
    fill(ones, tile, 1);
    for (Size j = 0; coef && j < x.width; j++)
      for (Size k = 0; k < classes; k++) slopes[k][j] = coef[j * classes + k] * x.unit(j);
  }

  // Moves to these rows, and sets `values` from `given` (rows x classes), or to zero.
  void load(Size first, Size rows, const double* given) {
    start = first, count = rows;
    x.load(start, nullptr, count, ones);
    x.pad(count);
    for (Size k = 0; k < classes; k++) {
      fill(values[k], round_up(count, W), 0);
      for (Size i = 0; given && i < count; i++) values[k][i] = given[(start + i) * classes + k];
    }
  }

  // values += (X @ coef).T
  bool add_scores(const double* coef) {
    x.by_row ? inner(classes, count, x.width, slopes, x.values, values)
             : outer(classes, count, x.width, slopes.data, slopes.pitch, 1, x.values, values);
    const double* table = coef + x.width * classes;
    return sparse_rows(d, start, count, [=, n = classes, to = values](Size i, auto row) {
      bool is_valid = true;
      across(n, [&](Size k, auto lanes) {
        Doubles sum = 0;
        is_valid &= row.each([&](Size j, double v) { sum += v * lanes.load(table + j * n + k); });
        for (Size lane = 0; lane < min(W, n - k); lane++) to[k + lane][i] += sum[lane];
      });
      return is_valid;
    });
  }

  // sums += X.T @ values.T, where the dense part waits for finish().
  bool add_sums(double* sums) {
    if constexpr (sizeof(T) == 4) {
      add_dense_sums(rounded, round_values());
    } else {
      add_dense_sums(values, 1);
    }
    double *table = sums + x.width * classes, *own = one_row;
    return sparse_rows(d, start, count, [=, n = classes, from = values](Size i, auto row) {
      bool is_valid = true;
      for (Size k = 0; k < n; k++) own[k] = from[k][i];
      across(n, [&](Size k, auto lanes) {
        is_valid &= row.each([&, factors = lanes.load(own + k)](Size j, double v) {
          lanes.store(table + j * n + k, lanes.load(table + j * n + k) + v * factors);
        });
      });
      return is_valid;
    });
  }

  void finish(double* sums) const {
    for (Size j = 0; j < x.width; j++)
      for (Size k = 0; k < classes; k++) sums[j * classes + k] = dense_sums[k][j] * x.unit(j);
  }

 private:
  const Design& d;
  const Size classes;
  Tile<T> x;
  const Matrix<T> slopes;
  const Matrix<float> rounded;  // `values` in single precision
  const Matrix<double> dense_sums;
  double* const one_row;
  Size start = 0, count = 0;

  void add_dense_sums(Matrix<T> from, double factor) {
    x.by_row
        ? outer(classes, x.width, count, from.data, from.pitch, 1, x.values, dense_sums, factor)
        : inner(classes, x.width, count, from, x.values, dense_sums, factor);
  }

  // Fills `rounded` with `values` over their total size, which keeps them in range, and returns it.
  double round_values() {
    Doubles sizes = 0;
    for (Size k = 0; k < classes; k++)
      across(count, [&](Size i, auto lanes) {
        sizes += __builtin_elementwise_abs(lanes.load(values[k] + i));
      });
    const double size = total(sizes) + 1e-300, scale = 1 / size;
    for (Size k = 0; k < classes; k++) {
      across(count, [&](Size i, auto lanes) {
        Doubles share = lanes.load(values[k] + i) * scale;
        lanes.store(rounded[k] + i,
                    __builtin_elementwise_abs(share) < NEGLIGIBLE_SHARE ? Doubles(0) : share);
      });
      fill(rounded[k] + count, round_up(count, LANES<T>) - count, 0);
    }
    return size;
  }
};

// The chosen sparse columns of one side of a Gram matrix, and their entries in one row.
struct SparseSide {
  Size count, found = 0;
  uint32_t *slots, *places;  // slots[column] is 1 more than its place, or 0 if it is not chosen
  double* values;
  Matrix<double> cross;  // their products with the other side's dense columns

  SparseSide(const Design& d, Size chosen, Size other_dense, Scratch& scratch)
      : count(chosen),
        slots(scratch.take<uint32_t>(count ? d.sparse : 0)),
        places(scratch.take<uint32_t>(count + 1)),
        values(scratch.take(count + 1)),
        cross(Matrix<double>::of(count, other_dense, scratch)) {}

  void prepare(const Design& d, Columns columns) {
    for (Size k = 0; k < count; k++)
      slots[columns[columns.count - count + k] - d.first_sparse()] = k + 1;
  }

  // Finds a row's entries, times `root`, and adds their products with the `dense` values.
  template <class T>
  INLINE bool add(auto row, double root, const T* dense, Size length, double factor) {
    Size n = 0;
    bool is_valid = !count || row.each([&](Size column, double value) {
      places[n] = slots[column] - 1, values[n] = value * root;
      n = min(n + (slots[column] > 0), count);
    });
    found = n;
    for (Size k = 0; k < n; k++) {
      double *to = cross[places[k]], value = values[k] * factor;
      for (Size j = 0; j < length; j += W)
        put(to + j, get<Doubles>(to + j) + value * AllLanes{}.load(dense + j));
    }
    return is_valid;
  }
};

// What is wanted of a Gram matrix. `out` is left.count x right.count, and starts as zeros.
struct GramRequest {
  Columns left, right;
  bool is_symmetric;
  bool with_dense;  // false if the caller computes the block of dense by dense columns
  double* out;
};

// X[:, left].T @ diag(weights) @ X[:, right], with the dense products of a tile in precision T.
template <class T>
class Gram {
 public:
  Gram(const Design& design, const GramRequest& request, Scratch& scratch)
      : d(design),
        wanted(request),
        by_row(d.by_row || d.sparse),
        capacity(min(by_row ? 128 : DEPTH_BYTES / sizeof(T), max(d.rows, 1))),
        left(d, wanted.left, capacity, by_row, scratch),
        right(d, wanted.right, capacity, by_row, scratch),
        sparse_left(d, wanted.left.count - left.width, right.width, scratch),
        sparse_right(d, wanted.is_symmetric ? 0 : wanted.right.count - right.width, left.width,
                     scratch),
        sums(Matrix<double>::of(left.width * wanted.with_dense, right.width + 16, scratch)),
        rows(scratch.take<Size>(capacity)),
        roots(scratch.take(capacity)) {
    left.allocate(capacity, scratch);
    wanted.is_symmetric ? void(right.values = left.values) : right.allocate(capacity, scratch);
  }

  void prepare() {
    left.prepare(), right.prepare();
    sparse_left.prepare(d, wanted.left), sparse_right.prepare(d, wanted.right);
  }

  // Adds `count` rows from `start`, except those of no weight.
  void add(Size start, Size count, const double* weights) {
    Size n = pending;
    for (Size i = 0; i < count; i++) {
      double weight = weights[i];
      if (sizeof(T) == 4 && weight > largest) [[unlikely]]
        largest = weight;
      rows[n] = start + i, roots[n] = weight;
      n += weight > (sizeof(T) == 4 ? largest * NEGLIGIBLE_SHARE : 0);
      if (n == capacity) flush(n), n = 0;
    }
    pending = n;
  }

  // Writes the result, and returns whether every sparse row was valid.
  bool finish() {
    if (pending) flush(pending);
    const Matrix<double> out{wanted.out, wanted.right.count};
    const SparseSide& above = wanted.is_symmetric ? sparse_left : sparse_right;
    for (Size i = 0; i < left.width; i++) {
      for (Size j = 0; wanted.with_dense && j < right.width; j++) {
        double sum = wanted.is_symmetric && j > i ? sums[j][i] : sums[i][j];
        out[i][j] = sum * (left.unit(i) * right.unit(j));
      }
      for (Size k = 0; k < above.count; k++)
        out[i][right.width + k] = above.cross[k][i] * left.unit(i);
    }
    for (Size k = 0; k < sparse_left.count; k++)
      for (Size j = 0; j < right.width; j++)
        out[left.width + k][j] = sparse_left.cross[k][j] * right.unit(j);
    return is_valid;
  }

 private:
  const Design& d;
  const GramRequest wanted;
  const bool by_row;
  const Size capacity;
  Tile<T> left, right;
  SparseSide sparse_left, sparse_right;
  const Matrix<double> sums;  // with room for a last vector of floats
  Size* const rows;
  double* const roots;
  Size pending = 0;
  double largest = sizeof(T) == 4 ? 0 : 1;  // weights are divided by this, to keep them in range
  bool is_valid = true;

  void flush(Size count) {
    across(count, [&](Size i, auto lanes) {
      Doubles weight = lanes.load(roots + i);
      lanes.store(roots + i,
                  __builtin_elementwise_sqrt(sizeof(T) == 4 ? weight / largest : weight));
    });
    const Size* listed = rows[count - 1] - rows[0] == count - 1 ? nullptr : rows;
    left.load(rows[0], listed, count, roots), left.pad(count);
    if (!wanted.is_symmetric) right.load(rows[0], listed, count, roots), right.pad(count);
    if (wanted.with_dense && by_row) {
      outer(left.width, right.width, count, left.values.data, 1, left.values.pitch, right.values,
            sums, largest, wanted.is_symmetric);
    } else if (wanted.with_dense) {
      inner(left.width, right.width, count, left.values, right.values, sums, largest,
            wanted.is_symmetric);
    }
    // Rows that are not one run are visited one at a time.
    for (Size i = 0; d.sparse && i < (listed ? count : 1); i++)
      is_valid &= sparse_rows(d, rows[i], listed ? 1 : count,
                              [&](Size k, auto row) { return add_sparse(i + k, row); });
  }

  bool add_sparse(Size i, auto row) {
    if (!sparse_left.add(row, roots[i], right.values[i], right.width, largest) ||
        !sparse_right.add(row, roots[i], left.values[i], left.width, largest))
      return false;
    const SparseSide &a = sparse_left, &b = wanted.is_symmetric ? a : sparse_right;
    for (Size j = 0; j < a.found; j++) {
      double* to = wanted.out + (left.width + a.places[j]) * wanted.right.count + right.width;
      double value = a.values[j] * largest;
      for (Size k = 0; k < b.found; k++) to[b.places[k]] += value * b.values[k];
    }
    return true;
  }
};
