// Functions for the features of small networks, which need speed more than accuracy.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

namespace heptrkx {

// Within 1e-4 of the logarithm, and in operations that a compiler vectorises.
inline float quick_log(float x) {
  int32_t bits;
  std::memcpy(&bits, &x, 4);
  const float exponent = (bits >> 23) - 127;
  bits = (bits & 0x7FFFFF) | 0x3F800000;
  std::memcpy(&x, &bits, 4);
  const float t = (x - 1) / (x + 1), s = t * t;
  return exponent * 0.69314718f + 2 * t * (1 + s * (1.f / 3 + s * (0.2f + s * (1.f / 7))));
}

// Linear near 0 and logarithmic beyond 1, which suits a residual with long tails.
inline float squashed(float x) { return std::copysign(0.5f * quick_log(1 + std::fabs(x)), x); }

}  // namespace heptrkx
