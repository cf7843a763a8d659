// An event's hits as hits.py lays them out: sorted by layer, and by phi within each.
#pragma once

#include <cmath>
#include <cstdint>

namespace heptrkx {

constexpr float kPi = 3.14159265358979f;

struct Hit {
  float r, phi, z;
  float in_barrel;        // 1, or 0 on a disk
  float width, length;    // of its cluster in cells; 0 where it has none
  float log_path;         // its charge, as the log of a path through the sensor over the thickness
  float cells_per_slope;  // what a unit of slope against the sensor's normal adds to `length`
};

struct Event {
  const Hit* hits;
  const int32_t* layer;  // of each hit, from 0
  const float* rarity;   // [layers, layers]: how seldom a track goes from one layer to the other
  int32_t n_hits, n_layers;
};

struct Triplet {
  int32_t hit[3];  // from the inside out
};

// For the difference of two angles that are each within [-pi, pi].
inline float wrapped(float angle) {
  return angle > kPi ? angle - 2 * kPi : angle < -kPi ? angle + 2 * kPi : angle;
}

}  // namespace heptrkx
