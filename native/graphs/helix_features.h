// The features of a triplet in a solenoid. Trained filters rely on every formula here, so a change
// needs a new version of construction.json that keeps this one working.
#pragma once

#include <algorithm>

#include "hits.h"
#include "quick_maths.h"

namespace heptrkx {

constexpr int kTile = 64;  // triplets that are computed side by side
constexpr int kFeatures = HELIX_SLACK + 1;

using Row = float[kTile];

// Series, which are good for the angles of under a radian that two joined hits span.
inline float sine(float x) {
  const float s = x * x;
  return x * (1 - s * (1.f / 6) * (1 - s * (1.f / 20) * (1 - s * (1.f / 42))));
}
inline float cosine(float x) {
  const float s = x * x;
  return 1 - s * 0.5f * (1 - s * (1.f / 12) * (1 - s * (1.f / 30) * (1 - s * (1.f / 56))));
}

// Fills out[feature][triplet] for `count` triplets, from 1 to kTile. Lengths are in mm.
inline void describe(const Event& event, const Triplet* triplets, int count, Row* __restrict out) {
  alignas(64) Row r[3], phi[3], z[3], in_barrel[3], width[3], length[3], log_path[3], per_slope[3];
  alignas(64) Row slope;  // |dz / ds|, with s the path across the beam
  for (int t = 0; t < kTile; ++t) {
    const int32_t* ids = triplets[std::min(t, count - 1)].hit;
    for (int at = 0; at < 3; ++at) {
      const Hit& hit = event.hits[ids[at]];
      r[at][t] = hit.r, phi[at][t] = hit.phi, z[at][t] = hit.z, in_barrel[at][t] = hit.in_barrel;
      width[at][t] = hit.width, length[at][t] = hit.length, log_path[at][t] = hit.log_path;
      per_slope[at][t] = hit.cells_per_slope;
    }
    for (int at = 0; at < 2; ++at)
      out[HELIX_INNER_RARITY + at][t] =
          event.rarity[event.layer[ids[at]] * event.n_layers + event.layer[ids[at + 1]]];
  }
  for (int t = 0; t < kTile; ++t) {
    // The two chords, in a frame whose x axis runs from the beam through the middle hit.
    const float turn1 = wrapped(phi[1][t] - phi[0][t]), turn2 = wrapped(phi[2][t] - phi[1][t]);
    const float x1 = r[1][t] - r[0][t] * cosine(turn1), y1 = r[0][t] * sine(turn1);
    const float x2 = r[2][t] * cosine(turn2) - r[1][t], y2 = r[2][t] * sine(turn2);
    const float chord1 = std::sqrt(x1 * x1 + y1 * y1 + 1e-6f);
    const float chord2 = std::sqrt(x2 * x2 + y2 * y2 + 1e-6f);
    const float chord = std::sqrt((x1 + x2) * (x1 + x2) + (y1 + y2) * (y1 + y2) + 1e-6f);
    const float curvature = 2 * (x1 * y2 - y1 * x2) / (chord1 * chord2 * chord);
    const float bend = curvature * curvature * (1.f / 24);  // an arc is longer than its chord
    const float cot1 = (z[1][t] - z[0][t]) / (chord1 * (1 + bend * chord1 * chord1));
    const float cot2 = (z[2][t] - z[1][t]) / (chord2 * (1 + bend * chord2 * chord2));
    const float cot = (cot1 * chord1 + cot2 * chord2) / (chord1 + chord2);
    const float side = std::copysign(1.f, cot), cosh_eta = std::sqrt(1 + cot * cot);
    const float kink = side * (cot2 - cot1) / cosh_eta;  // in eta
    // The curvature that each pair would have if it came from the beam; then how far this misses.
    const float from_beam1 = 2 * sine(turn1) / chord1, from_beam2 = 2 * sine(turn2) / chord2;
    const float impact =
        std::copysign(0.5f, curvature) * (from_beam1 - curvature) * r[0][t] * r[1][t];
    const float scatter = std::fabs(curvature) + 1e-4f, lever = chord1 * chord2 / (chord1 + chord2);
    slope[t] = std::fabs(cot);
    out[HELIX_SLACK][t] = event.slack * 5;
    out[HELIX_KINK][t] = squashed(kink * 2000);
    out[HELIX_CURVATURE][t] = squashed(curvature * 5000);
    out[HELIX_IMPACT][t] = squashed(impact * 20);
    out[HELIX_KINK_SIZE][t] = std::fabs(out[HELIX_KINK][t]);
    out[HELIX_CURVATURE_SIZE][t] = std::fabs(out[HELIX_CURVATURE][t]);
    out[HELIX_IMPACT_SIZE][t] = std::fabs(out[HELIX_IMPACT][t]);
    out[HELIX_KINK_OVER_SCATTERING][t] = squashed(std::fabs(kink) / scatter);
    out[HELIX_IMPACT_OVER_SCATTERING][t] = squashed(std::fabs(impact) / scatter * 0.01f);
    out[HELIX_Z0][t] = side * (z[0][t] - cot * r[0][t]) * 0.01f;
    out[HELIX_LOG_COSH_ETA][t] = quick_log(cosh_eta) - 1;
    out[HELIX_INNER_R][t] = r[0][t] * 0.02f - 1, out[HELIX_INNER_Z][t] = side * z[0][t] * 0.002f;
    out[HELIX_MIDDLE_R][t] = r[1][t] * 0.02f - 2, out[HELIX_MIDDLE_Z][t] = side * z[1][t] * 0.002f;
    out[HELIX_OUTER_R][t] = r[2][t] * 0.02f - 2, out[HELIX_OUTER_Z][t] = side * z[2][t] * 0.002f;
    out[HELIX_LOG_INNER_CHORD][t] = quick_log(chord1) - 3;
    out[HELIX_LOG_OUTER_CHORD][t] = quick_log(chord2) - 3;
    out[HELIX_RESIDUAL_ALONG_BEAM][t] = squashed(std::fabs(kink) * lever * 50);
    out[HELIX_RESIDUAL_ACROSS_BEAM][t] =
        squashed(std::fabs(from_beam1 - from_beam2) * lever * r[1][t] * 25);
  }
  for (int at = 0; at < 3; ++at) {
    Row* own = out + at * (HELIX_MIDDLE_CLUSTER - HELIX_INNER_CLUSTER);
    for (int t = 0; t < kTile; ++t) {
      const float known = width[at][t] > 0 ? 1.f : 0.f;
      const float tangent = in_barrel[at][t] > 0 ? slope[t] : 1 / (slope[t] + 1e-3f);
      own[HELIX_INNER_CLUSTER][t] = known;
      own[HELIX_INNER_WIDTH][t] = known * squashed(width[at][t] - 1);
      own[HELIX_INNER_LENGTH_PULL][t] =
          known * squashed((length[at][t] - 1 - per_slope[at][t] * tangent) * 2);
      own[HELIX_INNER_CHARGE_PULL][t] =
          known * squashed((log_path[at][t] - quick_log(1 + tangent * tangent) / 2) * 20);
    }
  }
}

}  // namespace heptrkx
