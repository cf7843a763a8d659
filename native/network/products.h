// Products of a tile with a weight matrix, and the weight's gradient. All that the layers know of
// how those are multiplied.
#pragma once

#include <vector>

#include "kernel.h"
#include "tile.h"

namespace heptrkx {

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
  static constexpr int kMost = 16;
  Span spans_[kMost];
  int count_ = 0, next_ = 0;
};

// What a product is added to: element (i, j) is data[i * stride + j]. Stride 0 gives a bias.
struct Start {
  const float* data;
  ptrdiff_t stride;

  static Start of(const Tile& tile) { return {tile.data, tile.stride}; }
  Start from(int i, int j) const { return {data ? data + i * stride + j : nullptr, stride}; }
};
constexpr Start kFromZero{nullptr, 0};

// How a layer multiplies.
struct Method {
  Precision precision;
  bool skips_zeros;  // whether to look for columns that a ReLU has zeroed
};

// A [depth, width] weight matrix, laid out for the products.
class Weight {
 public:
  static Weight of(const float* matrix, int rows, int columns, Method method) {
    return Weight(matrix, columns, 1, rows, columns, method);
  }
  static Weight transposed(const float* matrix, int rows, int columns, Method method) {
    return Weight(matrix, 1, columns, columns, rows, method);
  }

  // to[left.count, padded(width)] = start + left this
  void multiply(Rows left, Start start, float* to, ptrdiff_t stride, Lookahead& ahead) const;

  // The same into a tensor's rows. They go through `spare` unless they are whole vectors.
  void multiply_out(Rows left, Start start, float* to, Tile spare, Lookahead& ahead) const {
    if (width_ == padded(width_)) return multiply(left, start, to, width_, ahead);
    spare.width = width_;
    multiply(left, start, spare.data, spare.stride, ahead);
    write_tile(spare, to, left.count);
  }

 private:
  Weight(const float* data, ptrdiff_t depth_step, ptrdiff_t width_step, int depth, int width,
         Method method);

  std::vector<Vec> panels_;
  int steps_, width_;  // a step is one row of the matrix, or two in bfloat16
  bool paired_, skips_zeros_;
};

// to[left.width, right.width] += left^T right. The rows of `right` and `to` are padded as a Tile's.
void add_outer_products(Rows left, Rows right, float* to, Method method, Lookahead& ahead);

}  // namespace heptrkx
