// A few dozen rows that stay in cache while a thread works on them.
#pragma once

#include <algorithm>
#include <memory>

#include "simd.h"

namespace heptrkx::network {

constexpr int kTileRows = 96;  // at most; a multiple of every panel's height and of the lanes

// Aligned memory that a thread keeps between calls, one buffer for each Purpose. It is not cleared,
// so only what is used becomes resident.
template <class Purpose>
float* scratch(size_t floats) {
  struct alignas(kLine) Line {
    float values[kLine / 4];
  };
  thread_local std::unique_ptr<Line[]> lines;
  thread_local size_t count = 0;
  const size_t needed = ceil_div(floats, kLine / 4);
  if (count < needed) count = 0, lines.reset(), lines.reset(new Line[needed]), count = needed;
  return reinterpret_cast<float*>(lines.get());
}

// Rows of `width` values, `stride` apart. Where vectors read them, each is followed by finite
// numbers up to a whole vector, and those are zeros unless a step says otherwise.
struct Rows {
  float* data;  // null where they are absent
  ptrdiff_t stride;
  int count, width;

  explicit operator bool() const { return data; }
  float* row(int64_t i) const { return data + i * stride; }
};

// The stride of a matrix in scratch memory. A spare line keeps wide rows off each other's cache
// sets.
constexpr int stride_for(int width) { return padded(width) + (width > 32 ? kLine / 4 : 0); }

// Calls body(first column, vectors) across a row, for at most kMost vectors at a time. Their number
// is a constant, so that what belongs to those columns can stay in registers.
template <int kMost = 4, class Body>
HEPTRKX_INLINE void by_columns(int width, Body body, int c = 0) {
  for (; c + (kMost - 1) * kLanes < width; c += kMost * kLanes)
    body(c, std::integral_constant<int, kMost>());
  if constexpr (kMost > 1) by_columns<kMost / 2>(width, body, c);
}
#define HEPTRKX_COLUMNS (int c, auto vectors) __attribute__((always_inline))

// Rows with no gaps and a constant width, for which loops need no arithmetic on addresses.
template <int kWidth>
struct DenseRows {
  static constexpr int width = kWidth;
  float* data;
  int count;

  explicit operator bool() const { return data; }
  float* row(int64_t i) const { return data + i * kWidth; }
};

// Calls body(all...), as DenseRows if they have the width of the default model or of its halves.
template <class Body, class... All>
HEPTRKX_INLINE void with_fixed_width(Body body, Rows first, All... others) {
  const auto are_all = [&](int width) {
    return first.width == width && first.stride == width &&
           ((!others || others.stride == width) && ...);
  };
  if (are_all(32))
    return body(DenseRows<32>{first.data, first.count},
                DenseRows<32>{others.data, others.count}...);
  if (are_all(16))
    return body(DenseRows<16>{first.data, first.count},
                DenseRows<16>{others.data, others.count}...);
  body(first, others...);
}

// Calls body(flag) with a constant, so that no loop in it has to test the flag.
template <class Body>
HEPTRKX_INLINE void with_constant(bool flag, Body body) {
  flag ? body(std::true_type()) : body(std::false_type());
}

template <int kCount>
HEPTRKX_INLINE void add_vectors(float* to, const Vec (&more)[kCount]) {
  unrolled<kCount>(
      [&] HEPTRKX_EACH(j) { store(to + j * kLanes, load(to + j * kLanes) + more[j]); });
}

// A number for each row of a tile, as the sum of a vector's lanes.
struct RowSums {
  Vec parts[kTileRows];

  // Calls body(first row, the sums of kLanes rows from there).
  template <class Body>
  HEPTRKX_INLINE void each(int rows, Body body) {
    for (int i = rows; i < padded(rows); ++i) parts[i] = Vec{};
    for (int i = 0; i < rows; i += kLanes) body(i, totals(parts + i));
  }
};

}  // namespace heptrkx::network
