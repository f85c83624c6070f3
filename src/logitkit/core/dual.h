// Coordinate ascent on the dual of ridge regression, which has one unknown for each row and class.
#pragma once

#include "solvers.h"

// A row's Newton step on its logits is no longer than this, since longer steps can cycle.
constexpr double LONGEST_DUAL_STEP = 2;
// A row is solved well enough once a step is shorter than this.
constexpr double LAST_DUAL_STEP = 0.1;
// No row takes more steps than this in one sweep.
constexpr int MOST_DUAL_STEPS = 20;

// Solves t + reach * (softmax(t) - before) = predictors by Newton's method, from `t` and its
// softmax `p`, which it updates.
INLINE void solve_dual_row(Size n, double reach, const double* predictors, const double* before,
                           double* t, double* p, double* step) {
  for (int iteration = 0; iteration < MOST_DUAL_STEPS; iteration++) {
    double shared = 0, spare = 1, longest = 0, top = -__builtin_inf(), sum = 0;
    for (Size k = 0; k < n; k++) {  // the Jacobian is a diagonal less a matrix of rank one
      double inverse = 1 / (1 + reach * p[k]);
      step[k] = (predictors[k] - t[k] - reach * (p[k] - before[k])) * inverse;
      shared += reach * p[k] * step[k], spare -= reach * p[k] * p[k] * inverse;
    }
    for (Size k = 0; k < n; k++) {
      step[k] += shared / spare * p[k] / (1 + reach * p[k]);
      longest = __builtin_fabs(step[k]) > longest ? __builtin_fabs(step[k]) : longest;
    }
    for (Size k = 0; k < n; k++) {
      t[k] += longest > LONGEST_DUAL_STEP ? step[k] * (LONGEST_DUAL_STEP / longest) : step[k];
      top = t[k] > top ? t[k] : top;
    }
    across(n, [&](Size k, auto at) { at.store(p + k, exp_of_negative(at.load(t + k) - top)); });
    for (Size k = 0; k < n; k++) sum += p[k];
    for (Size k = 0; k < n; k++) p[k] /= sum;
    if (!(longest > LAST_DUAL_STEP)) return;
  }
}

// The same for two classes, where `t` is the logit of the event's probability `p`.
INLINE void solve_dual_row(double reach, double predictor, double& t, double& p) {
  const double before = p;
  for (int iteration = 0; iteration < MOST_DUAL_STEPS; iteration++) {
    double step = (predictor - t - reach * (p - before)) / (1 + reach * p * (1 - p));
    double length = __builtin_fabs(step);
    t += length > LONGEST_DUAL_STEP ? __builtin_copysign(LONGEST_DUAL_STEP, step) : step;
    double odds = exp_of_negative(Doubles(-__builtin_fabs(t)))[0];
    p = (t > 0 ? 1 : odds) / (1 + odds);
    if (!(length > LAST_DUAL_STEP)) return;
  }
}

// Rows in random order come from memory, so the next is fetched while this one is solved.
INLINE void prefetch_row(const Design& d, Size i) {
  if (uint64_t(i) >= uint64_t(d.rows)) return;
  sparse_rows(d, i, 1, [](Size, auto row) INLINED {
    for (uint64_t entry = row.begin; entry < row.end; entry += CACHE_LINE / sizeof(float)) {
      __builtin_prefetch(row.indices + entry);
      __builtin_prefetch(row.values + entry);
    }
    return true;
  });
}

// What a sweep reads and updates. DualAscent in iterations.py writes these fields in this order.
struct DualRows {
  Size classes;
  double constant;      // the value in the intercept's column
  const double* reach;  // each row's weight times its squared length
  const double *weights, *offset;
  double *logits, *probabilities, *coef, *work;
  double* gaps;  // about twice each row's part of the duality gap, just before its last update
};

// One sweep over the `count` rows in `order`. The columns are a constant and sparse ones, all with
// a ridge of 1. Each change of a row's probabilities, times its weight and its values, is taken
// from `coef`. Returns the sum of those rows' `gaps`, or -1 if an index is out of range.
template <bool Binary>
double sweep_dual(const Design& d, const DualRows& rows, Size count, const Size* order) {
  const Size n = Binary ? 1 : rows.classes;
  double *const predictors = rows.work, *const before = predictors + n, *const change = before + n;
  double *const intercepts = rows.coef, *const coef = rows.coef + n, gap = 0;

  auto update = [&](Size i, auto row) INLINED {
    double *const t = rows.logits + i * n, *const p = rows.probabilities + i * n;
    double older = 0, newer = 0;  // two sums, so that an addition need not wait for the last
    for (Size k = 0; k < n; k++)
      predictors[k] = rows.constant * intercepts[k] + (rows.offset ? rows.offset[i * n + k] : 0);
    bool is_valid = row.each([=, &older, &newer](Size j, double value) INLINED {
      if (!Binary) return add_multiple(predictors, n, value, coef + j * n);
      double sum = older + value * coef[j];
      older = newer, newer = sum;
    });
    predictors[0] += older + newer;

    double mean = 0, square = 0;
    for (Size k = 0; k < n; k++) {
      double apart = predictors[k] - t[k];
      before[k] = p[k], mean += p[k] * apart, square += p[k] * apart * apart;
    }
    gap += rows.gaps[i] = rows.weights[i] * (square - mean * mean);
    Binary ? solve_dual_row(rows.reach[i], predictors[0], *t, *p)
           : solve_dual_row(n, rows.reach[i], predictors, before, t, p, change);

    for (Size k = 0; k < n; k++) {
      change[k] = rows.weights[i] * (before[k] - p[k]);
      intercepts[k] += rows.constant * change[k];
    }
    return is_valid && row.each([=, first = change[0]](Size j, double value) INLINED {
      if (!Binary) return add_multiple(coef + j * n, n, value, change);
      coef[j] += value * first;
    });
  };

  for (Size place = 0; place < count; place++) {
    if (place + 2 < count) {
      const Size later = order[place + 2];
      __builtin_prefetch(d.starts.data + later * d.starts.stride);
      __builtin_prefetch(rows.reach + later), __builtin_prefetch(rows.weights + later);
      __builtin_prefetch(rows.logits + later * n),
          __builtin_prefetch(rows.probabilities + later * n);
      prefetch_row(d, order[place + 1]);
    }
    const Size i = order[place];
    if (uint64_t(i) >= uint64_t(d.rows)) return -1;
    if (!sparse_rows(d, i, 1, [&](Size, auto row) INLINED { return update(i, row); })) return -1;
  }
  return __builtin_fabs(gap);
}
