// What the filter of `build.method=learned` is told of a triplet, in any detector. Trained filters
// rely on every formula here, as those of `triplets` do on features.h.
#pragma once

#include "features.h"

namespace heptrkx::general {

// In mm, in the fitted frame: w is along the axis that tracks come from.
struct Hit {
  float u, v, w;
  int32_t layer, module;  // a module of -1 is unknown
};

struct Event {
  const Hit* hits;      // by rising depth
  const float* rarity;  // [layers, layers]: how seldom a track goes from one layer to the other
  // Of each feature. With none they are given as they are, which is what these are fitted to.
  const float *centre, *gain;
  float field[3];  // the direction along which tracks bend least
  int32_t n_hits, n_layers;
};

struct Vector {
  float u, v, w;
};
inline Vector operator+(Vector a, Vector b) { return {a.u + b.u, a.v + b.v, a.w + b.w}; }
inline Vector operator-(Vector a, Vector b) { return {a.u - b.u, a.v - b.v, a.w - b.w}; }
inline Vector operator*(Vector a, float by) { return {a.u * by, a.v * by, a.w * by}; }
inline float dot(Vector a, Vector b) { return a.u * b.u + a.v * b.v + a.w * b.w; }
inline Vector cross(Vector a, Vector b) {
  return {a.v * b.w - a.w * b.v, a.w * b.u - a.u * b.w, a.u * b.v - a.v * b.u};
}
inline float length(Vector a) { return std::sqrt(dot(a, a) + 1e-12f); }
inline Vector across(Vector a) { return {a.u, a.v, 0}; }

// learned/features.py names them, in this order.
constexpr int kFeatures = 31;
constexpr float kSameModule = 3;  // as a rarity

inline void describe(const Event& event, const Triplet* triplets, int count, Row* __restrict out) {
  alignas(64) Row u[3], v[3], w[3];
  for (int t = 0; t < kTile; ++t) {
    const int32_t* ids = triplets[std::min(t, count - 1)].hit;
    for (int at = 0; at < 3; ++at) {
      const Hit& hit = event.hits[ids[at]];
      u[at][t] = hit.u, v[at][t] = hit.v, w[at][t] = hit.w;
    }
    for (int at = 0; at < 2; ++at) {
      const Hit &a = event.hits[ids[at]], &b = event.hits[ids[at + 1]];
      const bool same = a.module >= 0 && a.module == b.module && a.layer == b.layer;
      out[25 + at][t] = same ? kSameModule : event.rarity[a.layer * event.n_layers + b.layer];
    }
  }
  const Vector field{event.field[0], event.field[1], event.field[2]};
  for (int t = 0; t < kTile; ++t) {
    const Vector p0{u[0][t], v[0][t], w[0][t]}, p1{u[1][t], v[1][t], w[1][t]};
    const Vector p2{u[2][t], v[2][t], w[2][t]}, one = p1 - p0, two = p2 - p1, both = p2 - p0;
    const float l1 = length(one), l2 = length(two), lever = l1 * l2 / (l1 + l2);
    const float kink = length(two * (1 / l2) - one * (1 / l1));
    // A helix about the field: its chords across that, and the arcs over them.
    const float h1 = dot(one, field), h2 = dot(two, field), turn = dot(cross(one, two), field);
    const float c1 = length(one - field * h1), c2 = length(two - field * h2);
    const float curvature = 2 * turn / (c1 * c2 * length(both - field * (h1 + h2)));
    const float x1 = std::min(curvature * curvature * c1 * c1, 4.f);
    const float x2 = std::min(curvature * curvature * c2 * c2, 4.f);
    const float s1 = c1 * (1 + x1 * (1.f / 24 + x1 * (3.f / 640)));
    const float s2 = c2 * (1 + x2 * (1.f / 24 + x2 * (3.f / 640)));
    const float unbent = std::copysign(1.f, h1 + h2) * (s1 * h2 - s2 * h1) / (l1 * l2);
    const float bent = turn / std::sqrt(c1 * c2 * l1 * l2);
    // Seen along the axis: how far the circle through the hits misses it, and how far their line.
    const float r0 = length(across(p0)), r1 = length(across(p1)), r2 = length(across(p2));
    const float a1 = length(across(one)), a2 = length(across(two)), a = length(across(both));
    const float swept1 = cross(p0, p1).w, swept2 = cross(p1, p2).w;
    const float circle = cross(one, two).w / (a1 * a2 * a);
    const float impact = std::copysign(1.f, circle) * (swept1 / a1 - circle * r0 * r1);
    out[kKink][t] = unbent, out[1][t] = std::fabs(unbent);
    out[kCurvature][t] = curvature, out[3][t] = std::fabs(curvature);
    out[kImpact][t] = impact, out[5][t] = std::fabs(impact);
    out[6][t] = bent, out[7][t] = std::fabs(bent), out[8][t] = kink;
    out[9][t] = kink * lever, out[10][t] = std::fabs(unbent) * lever;
    out[11][t] = std::fabs(cross(p0, p2).w) / a;
    out[12][t] = std::fabs(swept1) / (r0 * r1), out[13][t] = std::fabs(swept2) / (r1 * r2);
    out[14][t] = p0.w - both.w * dot(across(p0), both) / (a * a);
    out[15][t] = std::copysign(quick_log((std::fabs(both.w) + length(both)) / a), both.w);
    out[16][t] = dot(across(p1), both) / (r1 * a);
    out[17][t] = quick_log(r0), out[18][t] = quick_log(r1), out[19][t] = quick_log(r2);
    out[20][t] = p0.w, out[21][t] = p1.w, out[22][t] = p2.w;
    out[23][t] = quick_log(l1), out[24][t] = quick_log(l2);
    out[27][t] = p1.u, out[28][t] = p1.v;
    out[29][t] = both.u / length(both), out[30][t] = both.v / length(both);
  }
  if (!event.gain) return;
  for (int at = 0; at < kFeatures; ++at)
    for (int t = 0; t < kTile; ++t)
      out[at][t] = squashed((out[at][t] - event.centre[at]) * event.gain[at]);
}

}  // namespace heptrkx::general
