// Products of a tile with a weight matrix, and the weight's gradient. All that the layers know of
// how those are multiplied.
#pragma once

#include "tile.h"

namespace heptrkx::network {

// Memory that the next tile will touch. The products fetch it a line at a time as they run, so
// that waiting for memory overlaps arithmetic.
class Lookahead {
 public:
  void clear() { count_ = next_ = 0; }
  void add(const float* data, int64_t begin, int64_t end, int width) {
    if (!data || begin >= end || count_ == kMost) return;
    spans_[count_++] = {reinterpret_cast<uintptr_t>(data + begin * width),
                        reinterpret_cast<uintptr_t>(data + end * width)};
  }
  // Where to fetch `lines` from; `idle` once nothing is left.
  HEPTRKX_INLINE uintptr_t take(int lines, const void* idle) {
    if (next_ == count_) return reinterpret_cast<uintptr_t>(idle);
    Span& span = spans_[next_];
    const uintptr_t at = span.begin;
    span.begin += lines * kLine;
    next_ += span.begin >= span.end;
    return at;
  }

 private:
  struct Span {
    uintptr_t begin, end;
  };
  static constexpr int kMost = 32;
  Span spans_[kMost];
  int count_ = 0, next_ = 0;
};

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
