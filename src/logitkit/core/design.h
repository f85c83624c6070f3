// How a design is stored and read, and its products with one vector.
#pragma once

#include "vectors.h"

// In the order of TYPES in kernels.py.
enum Type : Size { F64, F32, I8, I16, I32, I64, U8, U16, U32, U64 };

// A row or a column of the user's memory. The stride is in bytes, and may be zero or negative.
struct Line {
  const char* data;
  Size stride;
  Type type;
  bool is_packed(Type wanted) const { return type == wanted && stride == (type == F64 ? 8 : 4); }
};

// Columns of three kinds in turn: ones (0 or 1), dense ones less their centre, and sparse ones.
// Descriptor in kernels.py writes these fields in this order.
struct Design {
  Size rows, ones, dense, sparse;
  Size by_row;  // whether the dense lines are rows or columns
  Line first;
  Size step;          // in bytes, from each line of a matrix to the next
  const Line* lines;  // in place of those two, for separate columns
  const double *centre, *spread;
  const Size* summed;  // the dense columns whose sums are needed, or null for all
  Size summed_count;
  Line starts, indices, values;  // CSR; with no values, each is 1
  Size stored, entries;          // of all rows of the matrix, and of these

  Size first_sparse() const { return ones + dense; }
  Size width() const { return ones + dense + sparse; }
  Line line(Size index) const {
    return lines ? lines[index] : Line{first.data + index * step, first.stride, first.type};
  }
  bool is_single_precision() const {
    for (Size j = 0; j < (lines ? dense : 1); j++)
      if (!line(j).is_packed(F32)) return false;
    return true;
  }
  // How many rows to work on at once, so that they are still in cache for a second read.
  Size tile_rows(Size classes) const {
    Size per_row = first_sparse() + entries / max(rows, 1) + classes;
    // Each tile reads all the coefficients and writes all the sums, so many classes need many rows.
    Size fewest = classes == 1 ? 16 : min(max(round_up(classes, 16), 32), 128);
    Size count = min(max(28000 / per_row / 16 * 16, fewest), 512);
    // Columns are read in runs, which must be long enough for the prefetcher.
    if (dense && !by_row) count = per_row > 400 ? (classes == 1 ? 4096 : 128) : 512;
    if (dense && !by_row && classes > 1) count = min(count, 256);
    return min(count, round_up(max(rows, 1), 16));
  }
};

template <class T>
void convert(Line line, Size start, const Size* picks, Size count, double* __restrict out) {
  if (picks) {
#pragma clang loop vectorize(disable)
    for (Size i = 0; i < count; i++) out[i] = double(get<T>(line.data + picks[i] * line.stride));
  } else if (line.stride == sizeof(T)) {
    for (Size i = 0; i < count; i++) out[i] = double(get<T>(line.data + (start + i) * sizeof(T)));
  } else {
#pragma clang loop vectorize(disable)
    for (Size i = 0; i < count; i++) out[i] = double(get<T>(line.data + (start + i) * line.stride));
  }
}

// Converts the values of a line at `picks`, or if that is null those from `start`.
inline double* read(Line line, Size start, const Size* picks, Size count, double* out) {
  static constexpr decltype(&convert<double>) by_type[] = {
      convert<double>,  convert<float>,   convert<int8_t>,   convert<int16_t>,  convert<int32_t>,
      convert<int64_t>, convert<uint8_t>, convert<uint16_t>, convert<uint32_t>, convert<uint64_t>};
  by_type[line.type](line, start, picks, count, out);
  return out;
}

// The values from `start`, in place if possible. T is float only if the line is packed floats.
template <class T>
INLINE const T* view(Line line, Size start, Size count, double* buffer) {
  if constexpr (sizeof(T) == 8)
    if (!line.is_packed(F64)) [[unlikely]]
      return read(line, start, nullptr, count, buffer);
  return reinterpret_cast<const T*>(line.data) + start;
}

struct One {};  // the type of values that are not stored

template <class Index, class Value>
struct SparseRow {
  const Index* indices;
  const Value* values;
  uint64_t begin, end, width;

  INLINE double value(uint64_t entry) const {
    if constexpr (__is_same(Value, One)) {
      return 1;
    } else {
      return values[entry];
    }
  }
  // Calls body(column, value) for each entry, and returns whether every column was in range.
  // The test is made at every read, since the user may edit the matrix at any time.
  // The loop is scalar because gather instructions are slower than loads on many processors.
  template <class Body>
  INLINE bool each(Body body) const {
    auto visit = [&](uint64_t entry) INLINED {
      uint64_t column = indices[entry];
      if (column >= width) [[unlikely]]
        return false;
      body(column, value(entry));
      return true;
    };
    uint64_t entry = begin;
    for (; entry + 1 < end; entry += 2)
      if (!visit(entry) || !visit(entry + 1)) return false;
    return entry == end || visit(entry);
  }
};

template <class Index, class Value, class Body>
INLINE bool typed_rows(const Design& d, Size start, Size count, Body body) {
  SparseRow<Index, Value> row{reinterpret_cast<const Index*>(d.indices.data),
                              reinterpret_cast<const Value*>(d.values.data), 0, 0,
                              uint64_t(d.sparse)};
  const Line starts = d.starts;
  const uint64_t stored = d.stored;
  auto edge = [&](Size i) -> uint64_t {
    return starts.stride == 4 ? get<uint32_t>(starts.data + 4 * i)
                              : get<uint64_t>(starts.data + 8 * i);
  };
  row.end = edge(start);
  for (Size i = 0; i < count; i++) {
    row.begin = row.end, row.end = edge(start + i + 1);
    if (row.begin > row.end || row.end > stored || !body(i, row)) [[unlikely]]
      return false;
  }
  return true;
}

// Calls body(i, row) for `count` sparse rows from `start`, and returns whether all were valid.
template <class Body>
INLINE bool sparse_rows(const Design& d, Size start, Size count, Body body) {
  auto with_index = [&]<class Index>(Index) INLINED {
    if (!d.values.data) return typed_rows<Index, One>(d, start, count, body);
    if (d.values.type == F32) return typed_rows<Index, float>(d, start, count, body);
    return typed_rows<Index, double>(d, start, count, body);
  };
  if (!d.sparse || !count) return true;
  if (d.indices.stride == 2) return with_index(uint16_t{});
  return d.indices.stride == 4 ? with_index(uint32_t{}) : with_index(uint64_t{});
}

// out[i] += the sparse row start + i times `table`.
inline bool sparse_scores(const Design& d, Size start, Size count, const double* table,
                          double* out) {
  return sparse_rows(d, start, count, [=](Size i, auto row) {
    double older = out[i], newer = 0;  // two sums, so that an addition need not wait for the last
    bool is_valid = row.each([&](Size column, double value) {
      double sum = older + value * table[column];
      older = newer, newer = sum;
    });
    out[i] = older + newer;
    return is_valid;
  });
}

// Products of tiles of rows with a vector. `coef` and `sums` have one value per design column.
class VectorProducts {
 public:
  const Size tile;

  VectorProducts(const Design& design, Scratch& scratch)
      : tile(design.tile_rows(1)),
        d(design),
        is_single(d.is_single_precision()),
        length(d.by_row ? d.dense : tile),
        buffer(scratch.take(8 * length)) {}

  // out[i] = X[start + i] @ coef
  bool scores(Size start, Size count, const double* coef, double* out) const {
    fill(out, count, d.ones ? coef[0] : 0);
    if (d.by_row) {
      rows<true, false>(start, count, coef, out, 0, nullptr, nullptr);
    } else {
      is_single ? column_scores<float>(start, count, coef + d.ones, out)
                : column_scores<double>(start, count, coef + d.ones, out);
    }
    return sparse_scores(d, start, count, coef + d.first_sparse(), out);
  }

  // sums += X[start : start + count].T @ values
  bool add_sums(Size start, Size count, const double* values, double* sums) const {
    if (d.by_row) {
      rows<false, true>(0, count, nullptr, nullptr, start, values, sums);
    } else {
      is_single ? column_sums<float>(start, count, values, sums + d.ones)
                : column_sums<double>(start, count, values, sums + d.ones);
    }
    return other_sums(start, count, values, sums);
  }

  // add_sums() of one tile, then scores() of the next. For dense rows these share a loop, so that
  // the arithmetic on the tile in cache is done while the next is on its way from memory.
  bool add_sums_then_score(Size start, Size count, const double* values, double* sums,
                           const double* coef, double* out) const {
    Size next = start + count, following = min(tile, d.rows - next);
    if (!d.by_row || following != count)
      return add_sums(start, count, values, sums) && scores(next, following, coef, out);
    fill(out, count, d.ones ? coef[0] : 0);
    rows<true, true>(next, count, coef, out, start, values, sums);
    return other_sums(start, count, values, sums) &&
           sparse_scores(d, next, count, coef + d.first_sparse(), out);
  }

  // sums += (X[start : start + count] ** 2).T @ weights
  bool add_squares(Size start, Size count, const double* weights, double* sums) const {
    double* dense = sums + d.ones;
    for (Size i = 0; d.by_row && i < count; i++) {
      const double *x = view<double>(d.line(start + i), 0, d.dense, buffer), *centre = d.centre;
      across(d.dense, [&, weight = weights[i]](Size j, auto lanes) {
        Doubles value = lanes.load(x + j) - lanes.load(centre + j);
        lanes.store(dense + j, lanes.load(dense + j) + weight * value * value);
      });
    }
    for (Size j = 0; !d.by_row && j < d.dense; j++) {
      const double* x = view<double>(d.line(j), start, count, buffer);
      Doubles sum = 0;
      across(count, [&](Size i, auto lanes) {
        Doubles value = lanes.load(x + i) - d.centre[j];
        sum += lanes.load(weights + i) * value * value;
      });
      dense[j] += total(sum);
    }
    return other_sums<true>(start, count, weights, sums);
  }

 private:
  const Design& d;
  const bool is_single;
  const Size length;
  double* const buffer;  // for up to eight lines that cannot be read in place

  // Of the ones and the sparse columns.
  template <bool Squared = false>
  bool other_sums(Size start, Size count, const double* values, double* sums) const {
    Doubles sum = 0;
    across(count, [&](Size i, auto lanes) { sum += lanes.load(values + i); });
    if (d.ones) sums[0] += total(sum);
    return sparse_rows(d, start, count, [=, table = sums + d.first_sparse()](Size i, auto row) {
      return row.each([&, factor = values[i]](Size column, double value) {
        table[column] += (Squared ? value * value : value) * factor;
      });
    });
  }

  template <bool Scores, bool Sums>
  void rows(auto... arguments) const {
    is_single ? four_rows<float, Scores, Sums>(arguments...)
              : four_rows<double, Scores, Sums>(arguments...);
  }

  // Scores the rows from `scored`, and sums those from `summed`. The four rows of a step are a
  // quarter of a tile apart, since memory delivers four distant streams faster than one.
  template <class T, bool Scores, bool Sums>
  void four_rows(Size scored, Size count, const double* coef, double* out, Size summed,
                 const double* values, double* sums) const {
    const Size gap = (count + 3) / 4, width = d.dense, ones = d.ones, step = d.step;
    const double* centre = d.centre;
    const Line first = d.first;
    auto row = [&](Size i, Size slot) {
      Line line{first.data + i * step, first.stride, first.type};
      return view<T>(line, 0, width, buffer + slot * width);
    };
    for (Size i = 0; i < gap; i++) {
      const T *ahead[4], *behind[4];
      double factors[4];
      Doubles parts[4] = {};
      UNROLL for (int k = 0; k < 4; k++) {
        Size own = i + k * gap, safe = min(own, count - 1);
        if (Scores) ahead[k] = row(scored + safe, k);
        if (Sums) behind[k] = row(summed + safe, 4 + k), factors[k] = own == safe ? values[own] : 0;
      }
      across(width, [&](Size j, auto lanes) {
        Doubles m = lanes.load(centre + j), slope = 0, sum = 0;
        if (Scores) slope = lanes.load(coef + ones + j);
        UNROLL for (int k = 0; k < 4; k++) {
          if (Scores) parts[k] += (lanes.load(ahead[k] + j) - m) * slope;
          if (Sums) sum += (lanes.load(behind[k] + j) - m) * factors[k];
        }
        if (Sums) lanes.store(sums + ones + j, lanes.load(sums + ones + j) + sum);
      });
      Vector<double, 4> found;
      totals<double>(parts, found);
      UNROLL for (int k = 0; k < 4; k++) {
        if (Scores && i + k * gap < count) out[i + k * gap] += found[k];
      }
    }
  }

  // Reads four columns at a time, and none whose coefficient is zero.
  template <class T>
  void column_scores(Size start, Size count, const double* coef, double* out) const {
    for (Size j = 0; j < d.dense;) {
      const T* x[4] = {};
      double m[4], slope[4];
      UNROLL for (int k = 0; k < 4; k++) {
        while (j < d.dense && coef[j] == 0) j++;
        if (j < d.dense) {
          x[k] = view<T>(d.line(j), start, count, buffer + k * length);
          m[k] = d.centre[j], slope[k] = coef[j++];
        } else if (k) {
          x[k] = x[0], m[k] = m[0], slope[k] = 0;
        } else {
          return;
        }
      }
      across(count, [&](Size i, auto lanes) {
        Doubles sum = lanes.load(out + i);
        UNROLL for (int k = 0; k < 4; k++) sum += (lanes.load(x[k] + i) - m[k]) * slope[k];
        lanes.store(out + i, sum);
      });
    }
  }

  template <class T>
  void column_sums(Size start, Size count, const double* values, double* sums) const {
    const Size wanted = d.summed ? d.summed_count : d.dense;
    for (Size first = 0; first < wanted; first += 4) {
      const T* x[4];
      Size column[4];
      Doubles parts[4] = {};
      double m[4];
      UNROLL for (int k = 0; k < 4; k++) {
        Size place = min(first + k, wanted - 1), j = column[k] = d.summed ? d.summed[place] : place;
        x[k] = view<T>(d.line(j), start, count, buffer + k * length), m[k] = d.centre[j];
      }
      across(count, [&](Size i, auto lanes) {
        Doubles value = lanes.load(values + i);
        UNROLL for (int k = 0; k < 4; k++) parts[k] += (lanes.load(x[k] + i) - m[k]) * value;
      });
      Vector<double, 4> found;
      totals<double>(parts, found);
      UNROLL for (int k = 0; k < 4; k++) {
        if (first + k < wanted) sums[column[k]] += found[k];
      }
    }
  }
};
