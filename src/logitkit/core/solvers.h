// The inner loops of the solvers. Matrices are in C order.
#pragma once

#include "matrices.h"

// out[j] = (out[j] - sum over k < count of factors[k * step] * rows[k * pitch + j]) / divisor
inline void eliminate(double* out, Size length, const double* factors, Size step,
                      const double* rows, Size pitch, Size count, double divisor) {
  across(length, [&](Size j, auto lanes) {
    Doubles sums[4] = {lanes.load(out + j)};
    Size k = 0;
    for (; k + 4 <= count; k += 4) {
      UNROLL for (int part = 0; part < 4; part++) {
        sums[part] -= factors[(k + part) * step] * lanes.load(rows + (k + part) * pitch + j);
      }
    }
    for (; k < count; k++) sums[0] -= factors[k * step] * lanes.load(rows + k * pitch + j);
    lanes.store(out + j, ((sums[0] + sums[1]) + (sums[2] + sums[3])) * (1 / divisor));
  });
}

// Finds U with U.T @ U = S @ matrix @ S + damping * I, where S scales the diagonal to 1.
// Returns whether that is positive definite. Only the lower triangle of `matrix` is read.
inline bool cholesky(Size n, const double* matrix, double damping, double* scale, double* upper) {
  constexpr double TINY = 1e-290;
  for (Size i = 0; i < n; i++)
    scale[i] = 1 / __builtin_sqrt(matrix[i * n + i] < TINY ? TINY : matrix[i * n + i]);
  for (Size i = 0; i < n; i++) {
    double* row = upper + i * n;
    for (Size j = i; j < n; j++) row[j] = matrix[j * n + i] * scale[i] * scale[j];
    row[i] += damping;
    eliminate(row + i, n - i, upper + i, n, upper + i, n, i, 1);
    if (row[i] <= 0) return false;
    eliminate(row + i, n - i, nullptr, 0, nullptr, 0, 0, __builtin_sqrt(row[i]));
  }
  return true;
}

// Overwrites `values`, which is n x columns, with S @ inv(U.T @ U) @ S @ values.
inline void cholesky_solve(Size n, const double* upper, const double* scale, Size columns,
                           double* values) {
  auto rescale = [&] {
    for (Size i = 0; i < n; i++)
      for (Size j = 0; j < columns; j++) values[i * columns + j] *= scale[i];
  };
  rescale();
  for (Size i = 0; i < n; i++)
    eliminate(values + i * columns, columns, upper + i, n, values, columns, i, upper[i * n + i]);
  for (Size i = n - 1; i >= 0; i--) {
    double* row = values + i * columns;
    const double* diagonal = upper + i * n + i;
    eliminate(row, columns, diagonal + 1, 1, row + columns, columns, n - 1 - i, *diagonal);
  }
  rescale();
}

// Writes the inverse of a triangular matrix over the zeros in `out`.
inline void invert_upper(Size n, const double* upper, double* out) {
  for (Size i = n - 1; i >= 0; i--) {
    const Size at = i * n + i;
    out[at] = 1;
    eliminate(out + at, n - i, upper + at + 1, 1, out + at + n, n, n - 1 - i, upper[at]);
  }
}

template <class T>
INLINE void add_multiple(double* to, Size count, double factor, const T* from) {
  across(count,
         [=](Size k, auto at) { at.store(to + k, at.load(to + k) + factor * at.load(from + k)); });
}

// Conjugate gradients, in the inner product of K, for W K d + d - mean(d) = right. For a row, W is
// diag(weights) - weights * shares'. The mean is over the rows, and only `has_intercept`.
// `work` has eight matrices of a line per class: weights, shares, right, then zeros, the first for
// d. Returns whether an iteration's gain, times their number, fell to `truncation` of the whole
// gain.
inline bool row_space_step(Size rows, Size classes, Matrix<double> kernel, bool has_intercept,
                           double truncation, Size most, double* work) {
  const Size pitch = kernel.pitch, size = classes * pitch;
  double *weights = work, *shares = weights + size, *residual = shares + size, *d = residual + size;
  double *search = d + size, *k_residual = search + size, *k_search = k_residual + size;
  double *product = k_search + size, length = 1, gained = 0;
  auto dot = [&](const double* a, const double* b) {
    Doubles sum = 0;
    across(size, [&](Size i, auto at) { sum += at.load(a + i) * at.load(b + i); });
    return total(sum);
  };
  for (Size count = 1; count <= most; count++) {
    fill(k_residual, size, 0);
    inner(classes, rows, rows, Matrix<double>{residual, pitch}, kernel, {k_residual, pitch});
    const double next = dot(residual, k_residual), ratio = next / length;
    if (!((length = next) > 0)) return true;
    across(size, [&](Size i, auto at) {
      at.store(search + i, at.load(residual + i) + ratio * at.load(search + i));
      at.store(k_search + i, at.load(k_residual + i) + ratio * at.load(k_search + i));
    });
    across(rows, [&](Size i, auto at) {
      Doubles mean = 0;
      for (Size j = i; j < size; j += pitch) mean += at.load(shares + j) * at.load(k_search + j);
      for (Size j = i; j < size; j += pitch)
        at.store(product + j,
                 at.load(weights + j) * (at.load(k_search + j) - mean) + at.load(search + j));
    });
    for (Size first = 0; has_intercept && first < size; first += pitch) {
      Doubles sum = 0;
      across(rows, [&](Size i, auto at) { sum += at.load(search + first + i); });
      across(rows, [&, mean = total(sum) / rows](Size i, auto at) {
        at.store(product + first + i, at.load(product + first + i) - mean);
      });
    }
    const double step = length / dot(k_search, product);
    if (!(step > 0)) return false;
    add_multiple(d, size, step, search), add_multiple(residual, size, -step, product);
    if (gained += step* length; count * step * length <= truncation * gained) return true;
  }
  return false;
}
