// Products of a tile with a weight matrix, and the weight's gradient. All that the layers know of
// how those are multiplied.
#pragma once

#include "lookahead.h"
#include "tile.h"

namespace heptrkx::network {

// What a product is added to: element (i, j) is data[i * stride + j]. Stride 0 gives a bias.
struct Start {
  const float* data;
  ptrdiff_t stride;

  Start from(int i, int j) const { return {data ? data + i * stride + j : nullptr, stride}; }
};

// How a layer multiplies. In bfloat16 the factors of a product are rounded to that type, where the
// weight matrix has at least kLeastForBfloat16 rows and columns. Sums stay float32.
struct Method {
  bool in_bfloat16;
  bool skips_zeros;  // whether to look for columns that a ReLU has zeroed
};
constexpr int kLeastForBfloat16 = 32;

// How a [depth, width] weight matrix is laid out for the products. One of a single row is just
// that row, followed by zeros.
class Panels {
 public:
  Panels(int depth, int width, Method method);

  size_t floats() const;

  // Lays out a row-major matrix, which is [width, depth] if it is `transposed`.
  void pack(const float* matrix, bool transposed, float* panels) const;

  // to = start + left panels
  void multiply(Rows left, const float* panels, Start start, Rows to, Lookahead& ahead) const;

 private:
  int depth_, width_;
  bool paired_, skips_zeros_;
  int steps_;  // a step is one row of the matrix, or two in bfloat16
};

// to[left.width, right.width] += left^T right. The rows of `to` are stride_for(right.width) apart.
void add_outer_products(Rows left, Rows right, float* to, Method method, Lookahead& ahead);

}  // namespace heptrkx::network
