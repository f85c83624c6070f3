// The inner loops of the solvers. Matrices are in C order.
#pragma once

#include "vectors.h"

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

// One sweep of coordinate descent on g @ d + d @ (H + diag(ridge)) @ d / 2 + lasso @ |start + d|.
// `target` is start + d, and `bend` is H @ d. Returns the sum of curvature times squared change.
template <class T>
double sweep(Size n, const T* hessian, Size pitch, const double* ridge, const double* gradient,
             const double* start, const double* lasso, double* target, T* __restrict bend) {
  double gained = 0;
  for (Size j = 0; j < n; j++) {
    const T* row = hessian + j * pitch;
    double curvature = row[j] + ridge[j];
    if (curvature <= 0) continue;
    double slope = gradient[j] + bend[j] + ridge[j] * (target[j] - start[j]);
    double pull = curvature * target[j] - slope, excess = __builtin_fabs(pull) - lasso[j];
    double moved = excess <= 0 ? 0 : __builtin_copysign(excess, pull) / curvature;
    if (moved == target[j]) continue;
    double change = moved - target[j];
    gained += curvature * change * change;
    for (Size k = 0; k < n; k++) bend[k] += T(change) * row[k];
    target[j] = moved;
  }
  return gained;
}
