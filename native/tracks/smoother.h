// The least-squares solution of a track's linear model: an information filter from the last hit to
// the first, and a smoother back. Neither needs a prior, so no hit is counted twice.
#pragma once

#include <vector>

#include "hit_errors.h"
#include "transport.h"

namespace heptrkx {

inline Ellipse offsets_in(const Matrix& matrix) {
  return {matrix[0][0], matrix[0][1], matrix[1][1]};
}

// What the later hits say of one noise, and what the fit made of it.
struct NoiseFit {
  Column coupling;  // their information, times its effect
  Reals information, pull, damping;
  Reals found, expected;  // its square over its variance, and the mean of that
  bool is_absent;         // in every lane, as the second kink of most segments is
};

// One place on a track, with what was measured there and the segment to the next.
struct Node {
  State reference;
  Frame<Reals> frame;  // of that
  Link link;
  Reals measured_u, measured_v;  // from the reference
  Ellipse weight;                // of that measurement, or 0
  Column deviation;
  Matrix covariance;
  NoiseFit noises[Link::kNoises];

  Ellipse squared_residual() const {
    return Ellipse::of(measured_u - deviation[kOffsetU], measured_v - deviation[kOffsetV]);
  }
};

// Of a positive definite matrix, by Gauss and Jordan.
inline Matrix inverted(Matrix matrix) {
  for (int pivot = 0; pivot < kParameters; ++pivot) {
    const Reals scale = 1 / matrix[pivot][pivot];
    matrix[pivot][pivot] = all(1);
    for (Reals& value : matrix[pivot].values) value *= scale;
    for (int other = 0; other < kParameters; ++other) {
      if (other == pivot) continue;
      const Reals factor = matrix[other][pivot];
      matrix[other][pivot] = all(0);
      matrix[other].add(matrix[pivot], -factor);
    }
  }
  return matrix;
}

// Fills in each node's deviation, and returns chi2. `start` is what else is known of the parameters
// at the first node, with these weights. That node's covariance is always found.
inline Reals smooth(Node* nodes, size_t count, const Column& start, const Column& start_weights,
                    bool with_covariances) {
  Matrix information{};
  Column pull{};
  for (size_t at = count; at--;) {
    Node& node = nodes[at];
    if (at + 1 < count) {
      for (int each = 0; each < Link::kNoises; ++each) {
        const auto& [effect, variance] = node.link.noises[each];
        NoiseFit& fit = node.noises[each];
        if ((fit.is_absent = !any(variance))) continue;
        fit.coupling = information * effect;
        fit.information = effect.dot(fit.coupling), fit.pull = effect.dot(pull);
        fit.damping = 1 / (1 + variance * fit.information);
        information.add_square(fit.coupling, -variance * fit.damping);
        pull.add(fit.coupling, -variance * fit.damping * fit.pull);
      }
      pull.add(information * node.link.offset, all(-1));
      const Column later = pull;
      for (int by = 0; by < kParameters; ++by) pull[by] = node.link.jacobian[by].dot(later);
      information = node.link.jacobian.around(information);
    }
    const auto& [uu, uv, vv] = node.weight;
    information[0][0] += uu, information[1][1] += vv, information[1][0] = information[0][1] += uv;
    pull[kOffsetU] += uu * node.measured_u + uv * node.measured_v;
    pull[kOffsetV] += uv * node.measured_u + vv * node.measured_v;
  }
  for (int at = 0; at < kParameters; ++at)
    information[at][at] += start_weights[at], pull[at] += start_weights[at] * start[at];

  Matrix covariance = nodes[0].covariance = inverted(information);
  Column deviation = covariance * pull;
  Reals chi2{};
  for (size_t at = 0;; ++at) {
    Node& node = nodes[at];
    node.deviation = deviation;
    if (with_covariances) node.covariance = covariance;
    chi2 += node.weight.dot(node.squared_residual());
    if (at + 1 == count) return chi2;
    deviation = node.link.jacobian * deviation;
    deviation.add(node.link.offset, all(1));
    if (with_covariances) covariance = node.link.jacobian.transposed().around(covariance);
    for (int each = Link::kNoises; each--;) {
      const auto& [effect, variance] = node.link.noises[each];
      NoiseFit& fit = node.noises[each];
      if (fit.is_absent) {
        fit.found = fit.expected = Reals{};
        continue;
      }
      const Reals slope = (fit.pull - fit.coupling.dot(deviation)) * fit.damping;
      deviation.add(effect, variance * slope);
      chi2 += fit.found = variance * slope * slope;
      if (!with_covariances) continue;
      const Column spread = covariance * fit.coupling;
      const Reals gain = variance * fit.damping, doubt = fit.coupling.dot(spread);
      fit.expected = gain * (fit.information - doubt * fit.damping);
      const Reals own = gain * (1 + gain * doubt);
      for (int a = 0; a < kParameters; ++a) {
        const Reals by_effect = own * effect[a] - gain * spread[a], by_spread = gain * effect[a];
        for (int b = 0; b <= a; ++b)
          covariance[b][a] = covariance[a][b] += by_effect * effect[b] - by_spread * spread[b];
      }
    }
  }
}

}  // namespace heptrkx
