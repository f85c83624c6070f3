// The inner loops of models with random effects.
#pragma once

#include "solvers.h"

struct Group {
  Size count;
  const double *scores, *shares, *weights;

  // Calls body(i, lanes, terms) for the rows, with `shift` added to their scores.
  INLINE void each(double shift, auto body) const {
    across(count, [&](Size i, auto at) INLINED {
      body(i, at,
           BinaryTerms(at.load(scores + i) + shift, at.load(shares + i), at.load(weights + i)));
    });
  }

  // Minimises h(u) = loss(scores + sd * u) + u**2 / 2 from `u`, by Newton's method or bisection.
  double mode(double sd, double u) const {
    constexpr double LAST_STEP = 1e-6;  // in log-odds; the error is then about its square
    double low = -__builtin_inf(), high = -low, last = high;
    for (int iteration = 0; iteration < 200; iteration++) {
      Doubles residual = 0, curvature = 0;
      each(sd * u,
           [&](Size, auto, BinaryTerms t) { residual += t.residual, curvature += t.curvature; });
      double slope = u + sd * total(residual), step = slope / (1 + sd * sd * total(curvature));
      if (!(__builtin_fabs(sd * step) > LAST_STEP)) return u - step;
      // As h'' >= 1, the mode is between u and u - slope.
      if (slope > 0) {
        high = u, low = u - slope > low ? u - slope : low;
      } else {
        low = u, high = u - slope < high ? u - slope : high;
      }
      if (u - step < low || u - step > high || __builtin_fabs(step) > 0.7 * last)
        step = u - (low + high) / 2;
      u -= step, last = __builtin_fabs(step);
    }
    return u;
  }
};

// Adaptive Gauss-Hermite quadrature of exp(-h(u)) for one group. The nodes are mode + x / sqrt(H),
// with H = h''(mode), and the integral is mass * exp(-h(mode)) / sqrt(H). Writes the derivatives of
// minus its log by the scores, which allow for the nodes moving with the mode and with H. Writes
// h(mode) to results[0], and the derivative by `sd` to results[1].
inline void integrate_intercept(const Group& group, double sd, Size points, const double* nodes,
                                const double* node_weights, double& mode, double& hessian,
                                double& mass, double* slopes, double* work, double* results) {
  const double u = mode = group.mode(sd, mode);
  Doubles sums[4] = {};
  group.each(sd * u, [&](Size, auto, BinaryTerms t) {
    sums[0] += t.loss, sums[1] += t.residual, sums[2] += t.curvature, sums[3] += t.skew;
  });
  const double least = total(sums[0]) + u * u / 2, residual = total(sums[1]);
  const double curvature = total(sums[2]), skew = total(sums[3]);
  const double spread = 1 / __builtin_sqrt(hessian = 1 + sd * sd * curvature);

  // Sums over the nodes, each weighted by its term of the integral.
  double central = 0, by_shift = 0, by_spread = 0, by_sd = 0;
  mass = 0, fill(slopes, group.count, 0);
  for (Size k = 0; k < points; k++) {
    double v = u + spread * nodes[k], weight = node_weights[k], sum = residual;
    if (nodes[k] == 0) {
      central = weight;
    } else {
      Doubles loss = 0, residuals = 0;
      group.each(sd * v, [&](Size i, auto at, BinaryTerms t) {
        loss += t.loss, residuals += t.residual, at.store(work + i, t.residual);
      });
      weight *= exp_of_negative(Doubles(least - total(loss) - v * v / 2))[0],
          sum = total(residuals);
      add_multiple(slopes, group.count, weight, work);
    }
    const double slope = weight * (v + sd * sum);
    mass += weight, by_shift += slope, by_spread += slope * nodes[k], by_sd += weight * v * sum;
  }
  // The derivatives by H, and by h'(mode), through which a parameter moves the mode.
  const double by_hessian = (1 - spread * by_spread / mass) / (2 * hessian);
  const double by_slope = -(by_shift / mass + by_hessian * sd * sd * sd * skew) / hessian;
  group.each(sd * u, [&, scale = 1 / mass](Size i, auto at, BinaryTerms t) {
    at.store(slopes + i, (at.load(slopes + i) + central * t.residual) * scale +
                             sd * (by_hessian * sd * t.skew + by_slope * t.curvature));
  });
  results[0] = least;
  results[1] = by_sd / mass + by_hessian * sd * (2 * curvature + sd * u * skew) +
               by_slope * (residual + sd * u * curvature);
}

// A rule for several effects. `features` has `count` lines of `points` values. The first line is
// all ones, the next `width` are the nodes' coordinates, and the rest are their products.
struct Cubature {
  Size width, count, points;
  const double *features, *weights;
};

// Sums exp(-h) over the nodes for one group. At a node, h is the rise in the loss when each row's
// score moves by its `loadings` times the coordinates, plus `prior` times the features. It must be
// least at the origin. Writes the sum of each feature to `sums`. For each row, writes to `moments`
// the sums of its residual times 1 and times each coordinate. Each lane holds a node, as most
// groups have fewer rows than a vector has lanes. `work` holds (width + 2) vectors for each row,
// and two for each feature.
inline void integrate_effects(const Group& group, const double* loadings, const double* prior,
                              const Cubature& rule, double* sums, double* moments, double* work) {
  const Size lines = rule.width + 1;
  double* const by_feature = work;
  double* const by_row = by_feature + rule.count * W;
  double* const features = by_row + group.count * lines * W;
  double* const residuals = features + rule.count * W;
  fill(work, features - work, 0);
  Doubles least = 0;
  group.each(0, [&](Size, auto, BinaryTerms t) { least += t.loss; });
  const double origin = total(least);

  across(rule.points, [&](Size k, auto at) INLINED {
    Doubles h = -origin;
    for (Size f = 0; f < rule.count; f++) {
      const Doubles feature = at.load(rule.features + f * rule.points + k);
      put(features + f * W, feature), h += prior[f] * feature;
    }
    for (Size i = 0; i < group.count; i++) {
      Doubles score = group.scores[i];
      for (Size j = 0; j < rule.width; j++)
        score += loadings[i * rule.width + j] * get<Doubles>(features + (j + 1) * W);
      const BinaryTerms t(score, Doubles(group.shares[i]), Doubles(group.weights[i]));
      h += t.loss, put(residuals + i * W, t.residual);
    }
    const Doubles mass = at.load(rule.weights + k) * exp_of_negative(-h);
    for (Size f = 0; f < rule.count; f++) {
      const Doubles weighted = mass * get<Doubles>(features + f * W);
      put(features + f * W, weighted);
      put(by_feature + f * W, get<Doubles>(by_feature + f * W) + weighted);
    }
    for (Size i = 0; i < group.count; i++) {
      const Doubles residual = get<Doubles>(residuals + i * W);
      for (Size j = 0; j < lines; j++) {
        double* const sum = by_row + (i * lines + j) * W;
        put(sum, get<Doubles>(sum) + residual * get<Doubles>(features + j * W));
      }
    }
  });
  for (Size f = 0; f < rule.count; f++) sums[f] = total(get<Doubles>(by_feature + f * W));
  for (Size j = 0; j < group.count * lines; j++) moments[j] = total(get<Doubles>(by_row + j * W));
}
