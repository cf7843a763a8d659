// Taking a row's mean away.
#pragma once

#include <numeric>

namespace heptrkx::network {

inline void centre(float* row, int width) {
  const float mean = float(std::accumulate(row, row + width, 0.) / width);
  for (int c = 0; c < width; ++c) row[c] -= mean;
}

}  // namespace heptrkx::network
