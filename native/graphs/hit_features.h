// What further measured columns say of a pair of hits. Trained models rely on every formula here.
#pragma once

#include <algorithm>

#include "helix_features.h"

namespace heptrkx {

constexpr int kOfAPair = 2, kOfATriplet = 1 + 2 * kOfAPair;  // values for each column
constexpr int kMostHitFeatures = 16;

// Calls write(value) for each column: with its change, and with how far the size of that is from
// the usual for the distance, as a time of flight is.
template <class Write>
void describe_pair(const heptrkx_hit_features& features, int64_t from, int64_t to, Write write) {
  const float *a = features.points + 3 * from, *b = features.points + 3 * to;
  const float x = b[0] - a[0], y = b[1] - a[1], z = b[2] - a[2],
              length = std::sqrt(x * x + y * y + z * z);
  for (int at = 0; at < features.count; ++at) {
    const float change =
        features.values[to * features.count + at] - features.values[from * features.count + at];
    write(squashed(10 * change));
    write(squashed((std::fabs(change) - features.slope[at] * length) * features.sharpness[at]));
  }
}

inline void describe_triplets(const heptrkx_hit_features& features, const Triplet* triplets,
                              int count, Row* out) {
  constexpr float kWidest = 8;
  for (int t = 0; t < kTile; ++t) {
    const int32_t* hit = triplets[std::min(t, count - 1)].hit;
    Row* row = out;
    const auto write = [&](float value) { (*row++)[t] = value; };
    for (int at = 0; at < features.count; ++at)
      write(std::clamp(features.values[int64_t{hit[1]} * features.count + at], -kWidest, kWidest));
    describe_pair(features, hit[0], hit[1], write), describe_pair(features, hit[1], hit[2], write);
  }
}

}  // namespace heptrkx
