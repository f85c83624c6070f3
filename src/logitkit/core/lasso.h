// Coordinate descent on the lasso's quadratic model, by its Hessian or by its columns.
#pragma once

#include "solvers.h"

// The lasso's quadratic model g @ d + d @ (H + diag(ridge)) @ d / 2 + lasso @ |start + d|.
// QuadraticModel in iterations.py writes these fields in this order.
struct QuadraticModel {
  Size size, length;                                          // of d, and of `state`
  const double *gradient, *start, *ridge, *lasso, *diagonal;  // the last is that of H
  // start + d and then whatever yields H @ d; the same before the last sweep; and three numbers:
  // the sweeps since the momentum was last reset, the model's value, and the last sweep's largest
  // slope as a share of its coordinate's penalty.
  double *state, *previous, *progress;

  // Takes sweeps of coordinate descent with Nesterov's momentum, which is reset when the value
  // rises. Most sweeps pass over the zeros.
  INLINE void descend(Size sweeps, double step_share, auto product_at, auto move,
                      auto quadratic) const {
    for (Size count = 0; count < sweeps; count++) {
      across(length, [&, momentum = progress[0] / (progress[0] + 3)](Size k, auto at) {
        Doubles now = at.load(state + k);
        at.store(state + k, now + momentum * (now - at.load(previous + k)));
        at.store(previous + k, now);
      });
      double value = 0, violation = 0;
      for (Size j = 0; j < size; j++) {
        double curvature = (diagonal[j] + ridge[j]) / step_share, &b = state[j];
        if (curvature > 0 && (b != 0 || lasso[j] == 0 || count % 8 == 0)) {
          double unshrunk = curvature * b - gradient[j] - product_at(j) - ridge[j] * (b - start[j]);
          double excess = __builtin_fabs(unshrunk) - lasso[j];
          double moved = excess <= 0 ? 0 : __builtin_copysign(excess, unshrunk) / curvature;
          double slope = __builtin_fabs(moved - b) * curvature;
          if (slope > violation * lasso[j] && lasso[j] > 0) violation = slope / lasso[j];
          if (moved != b) move(j, moved - b), b = moved;
        }
        if (double step = b - start[j]; step != 0)
          value += (gradient[j] + ridge[j] * step / 2) * step +
                   lasso[j] * (__builtin_fabs(b) - __builtin_fabs(start[j]));
      }
      value += quadratic() / 2;
      progress[0] = value > progress[1] ? 0 : progress[0] + 1;
      progress[1] = value, progress[2] = violation;
    }
  }
};

template <class T>
void descend_gram(const QuadraticModel& m, Size sweeps, const T* hessian, Size pitch) {
  constexpr double STEP_SHARE = 0.7;  // whole steps would make a large momentum unstable
  double* const product = m.state + m.size;
  auto move = [&](Size j, double by) { add_multiple(product, m.size, by, hessian + j * pitch); };
  m.descend(
      sweeps, STEP_SHARE, [&](Size j) { return product[j]; }, move,
      [&] {
        double sum = 0;
        for (Size j = 0; j < m.size; j++) sum += (m.state[j] - m.start[j]) * product[j];
        return sum;
      });
}

// The columns of a working set, one for each coordinate, times the roots of their rows' weights.
// With r the sum of a class's columns times their steps, the quadratic form is the sum of r**2 over
// rows and classes, less for several classes the square of each row's sum of shares * r.
// WorkingColumns in iterations.py writes these fields in this order.
struct WorkingColumns {
  Size size, rows, classes;
  const Size *starts, *lines;  // of each coordinate: its first entry, and its class
  const double *roots,
      *shares;  // with a line for each class; the roots of weights and probabilities
  uint32_t* indices;
  float* values;  // each column has length 1, so single precision has the range for it
  double* lengths;
  double* border;  // for each coordinate, its second derivatives with the classes' intercepts
};

// Fills the coordinates of `w` from `begin` up to `end`, from those rows of `d` that `columns`
// lists, and gives the Hessian's diagonal. For several classes, `pulls` has for each row the
// probabilities times the root of the row's weight.
template <bool Binary>
bool pack_columns(const WorkingColumns& w, const Design& d, const Size* columns,
                  const double* pulls, double* diagonal, Size begin, Size end, double* work) {
  for (Size j = begin; j < end; j++) {
    const Size first = w.starts[j], count = w.starts[j + 1] - first, line = w.lines[j] * w.rows;
    uint32_t* const indices = w.indices + first;
    double *const scaled = work, *const roots = work + count,
                  *const border = w.border + j * w.classes;
    bool is_valid = sparse_rows(d, columns[j], 1, [&](Size, auto x) INLINED {
      Size at = 0;
      return Size(x.end - x.begin) == count && x.each([&](Size i, double value) INLINED {
        indices[at] = i, scaled[at] = value, roots[at++] = w.roots[line + i];
      });
    });
    if (!is_valid) return false;
    Doubles squares = 0, sums = 0;
    across(count, [&](Size k, auto at) {
      Doubles value = at.load(scaled + k) * at.load(roots + k);
      at.store(scaled + k, value), squares += value * value, sums += value * at.load(roots + k);
    });
    const double length = w.lengths[j] = __builtin_sqrt(diagonal[j] = total(squares));
    across(count, [&, inverse = length > 0 ? 1 / length : 0](Size k, auto at) {
      at.store(w.values + first + k, at.load(scaled + k) * inverse);
    });
    border[w.lines[j]] = total(sums);
    for (Size k = 0; !Binary && k < count; k++) {
      double shared = scaled[k] * w.shares[line + indices[k]];
      diagonal[j] -= shared * shared;
      add_multiple(border, w.classes, -shared, pulls + indices[k] * w.classes);
    }
  }
  return true;
}

// The Hessian's product with a step d, kept without a Hessian. The intercepts are no coordinates:
// they follow every move exactly, which takes (border @ d)**2 from the quadratic form once the
// caller has whitened the border. The state is that product, then r, and for several classes the
// rows' sums.
template <bool Binary>
struct ColumnProducts {
  const WorkingColumns& w;
  double* const intercepts;
  const Size rows = w.rows, classes = Binary ? 1 : w.classes;
  double *const moves = intercepts + classes, *const means = moves + classes * rows;
  const uint32_t* const indices = w.indices;
  const float* const values = w.values;

  INLINED double at(Size j) const {
    const Size line = Binary ? 0 : w.lines[j] * rows, end = w.starts[j + 1];
    auto term = [&, own = moves + line, shares = w.shares + line](Size entry) INLINED {
      const Size i = indices[entry];
      return values[entry] * (Binary ? own[i] : own[i] - shares[i] * means[i]);
    };
    double sums[4] = {};  // so that an addition need not wait for the last
    Size entry = w.starts[j];
    for (; entry + 4 <= end; entry += 4) {
      UNROLL for (int part = 0; part < 4; part++) sums[part] += term(entry + part);
    }
#pragma clang loop vectorize(disable) unroll(disable)
    for (; entry < end; entry++) sums[0] += term(entry);
    double product = w.lengths[j] * ((sums[0] + sums[1]) + (sums[2] + sums[3]));
    for (Size k = 0; k < classes; k++) product -= w.border[j * classes + k] * intercepts[k];
    return product;
  }

  INLINED void move(Size j, double change) const {
    for (Size k = 0; k < classes; k++) intercepts[k] += change * w.border[j * classes + k];
    const Size line = Binary ? 0 : w.lines[j] * rows, end = w.starts[j + 1];
    const double factor = change * w.lengths[j];
#pragma clang loop vectorize(disable) unroll_count(4)
    for (Size entry = w.starts[j]; entry < end; entry++) {
      const Size i = indices[entry];
      moves[line + i] += factor * values[entry];
      if (!Binary) means[i] += factor * values[entry] * w.shares[line + i];
    }
  }

  INLINED double quadratic() const {
    auto squared = [](const double* vector, Size count) {
      Doubles sum = 0;
      across(count, [&](Size i, auto at) { sum += at.load(vector + i) * at.load(vector + i); });
      return total(sum);
    };
    return squared(moves, classes * rows) - squared(means, Binary ? 0 : rows) -
           squared(intercepts, classes);
  }
};

template <bool Binary>
void descend_columns(const QuadraticModel& m, Size sweeps, const WorkingColumns& w) {
  constexpr double STEP_SHARE = 0.85;  // centred sparse columns bear longer steps than dense ones
  const ColumnProducts<Binary> products{w, m.state + m.size};
  m.descend(
      sweeps, STEP_SHARE, [&](Size j) INLINED { return products.at(j); },
      [&](Size j, double change) INLINED { products.move(j, change); },
      [&] { return products.quadratic(); });
}

// Gives the Hessian of the `chosen` coordinates, and their part of its product with the step so
// far. `zeros` is room for the products' state.
template <bool Binary>
void restrict_columns(const QuadraticModel& m, const WorkingColumns& w, Size count,
                      const Size* chosen, double* zeros, double* hessian, double* product) {
  const ColumnProducts<Binary> step{w, m.state + m.size}, unit{w, zeros};
  for (Size a = 0; a < count; a++) {
    product[a] = step.at(chosen[a]);
    unit.move(chosen[a], 1);
    for (Size b = 0; b <= a; b++)
      hessian[a * count + b] = hessian[b * count + a] = unit.at(chosen[b]);
    unit.move(chosen[a], -1);
  }
}

// Sets the `chosen` coordinates, in the previous state too, so that they have no momentum.
template <bool Binary>
void place_columns(const QuadraticModel& m, const WorkingColumns& w, Size count, const Size* chosen,
                   const double* values) {
  double* const states[] = {m.state, m.previous};
  for (double* state : states) {
    const ColumnProducts<Binary> products{w, state + m.size};
    for (Size a = 0; a < count; a++) {
      products.move(chosen[a], values[a] - state[chosen[a]]);
      state[chosen[a]] = values[a];
    }
  }
}
