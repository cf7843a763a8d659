// Evidence is the log of a ratio of likelihoods: that a hit is a track's, or is there by chance.
#pragma once

#include "../graphs/quick_maths.h"
#include "vectors.h"

namespace heptrkx::evidence {

// The least ratios at which a free hit, and one that another track has taken, are of interest.
struct Least {
  float free, taken;
};

// How many times the usual variances a track has, by its chi2 so far. A slow proton has several
// times more. Without a field, which would tell the momentum, a soft particle has hundreds.
inline double misfit(double chi2, double degrees, bool bends) {
  constexpr double kLeast = 0.6;
  const double prior = bends ? 4 : 2;
  return smaller(larger((prior + chi2) / (prior + degrees), kLeast), bends ? 25.0 : 500.0);
}

// The density of a residual, by Student's distribution with six degrees of freedom.
inline float likelihood(double chi2, double determinant, double misfit) {
  const float tail = 1 + float(chi2 / (6 * misfit)), squared = tail * tail;
  return 1 / (float(2 * kPi * misfit) * std::sqrt(float(determinant)) * squared * squared);
}

// The chi2 at which that has fallen to this share of its peak, but at most six standard deviations.
inline float chi2_at(float share, double misfit) {
  return 6 * misfit * smaller(1 / std::sqrt(std::sqrt(share)) - 1, 6.f);
}

// `inside` is the chance that the surface covers the place.
inline float of_hole(float inside) { return quick_log(1 - 0.96f * inside); }

// Another track's hit is at best a little better than a hole, unless hits may be shared.
inline float discounted(float evidence, bool is_taken, bool may_share) {
  return is_taken ? smaller(evidence - 4, may_share ? 0.5f : -1.5f) : evidence;
}

}  // namespace heptrkx::evidence
