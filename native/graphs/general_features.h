// The features of a triplet in any detector. Trained filters rely on every formula here.
#pragma once

#include "helix_features.h"

namespace heptrkx::general {

using Hit = heptrkx_general_hit;
using Event = heptrkx_general_event;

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

constexpr int kFeatures = GENERAL_DIRECTION_V + 1;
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
      out[GENERAL_INNER_RARITY + at][t] =
          same ? kSameModule : event.rarity[a.layer * event.n_layers + b.layer];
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
    const auto set = [=](int feature, float value) { out[feature][t] = value; };
    set(GENERAL_KINK_ALONG_FIELD, unbent), set(GENERAL_KINK_ALONG_FIELD_SIZE, std::fabs(unbent));
    set(GENERAL_CURVATURE, curvature), set(GENERAL_CURVATURE_SIZE, std::fabs(curvature));
    set(GENERAL_IMPACT, impact), set(GENERAL_IMPACT_SIZE, std::fabs(impact));
    set(GENERAL_KINK_AROUND_FIELD, bent), set(GENERAL_KINK_AROUND_FIELD_SIZE, std::fabs(bent));
    set(GENERAL_WHOLE_KINK, kink), set(GENERAL_RESIDUAL, kink * lever);
    set(GENERAL_RESIDUAL_ALONG_FIELD, std::fabs(unbent) * lever);
    set(GENERAL_LINE_IMPACT, std::fabs(cross(p0, p2).w) / a);
    set(GENERAL_INNER_TURN, std::fabs(swept1) / (r0 * r1));
    set(GENERAL_OUTER_TURN, std::fabs(swept2) / (r1 * r2));
    set(GENERAL_W0, p0.w - both.w * dot(across(p0), both) / (a * a));
    set(GENERAL_ETA, std::copysign(quick_log((std::fabs(both.w) + length(both)) / a), both.w));
    set(GENERAL_OUTWARDNESS, dot(across(p1), both) / (r1 * a));
    set(GENERAL_LOG_INNER_R, quick_log(r0)), set(GENERAL_INNER_W, p0.w);
    set(GENERAL_LOG_MIDDLE_R, quick_log(r1)), set(GENERAL_MIDDLE_W, p1.w);
    set(GENERAL_LOG_OUTER_R, quick_log(r2)), set(GENERAL_OUTER_W, p2.w);
    set(GENERAL_LOG_INNER_CHORD, quick_log(l1)), set(GENERAL_LOG_OUTER_CHORD, quick_log(l2));
    set(GENERAL_MIDDLE_U, p1.u), set(GENERAL_DIRECTION_U, both.u / length(both));
    set(GENERAL_MIDDLE_V, p1.v), set(GENERAL_DIRECTION_V, both.v / length(both));
  }
  if (!event.gain) return;
  for (int at = 0; at < kFeatures; ++at)
    for (int t = 0; t < kTile; ++t)
      out[at][t] = squashed((out[at][t] - event.centre[at]) * event.gain[at]);
}

}  // namespace heptrkx::general
