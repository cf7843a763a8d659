// Matrix products on tiles that fit in cache.
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "simd.h"

namespace heptrkx {

constexpr int kPanelRows = 6;
constexpr int kPanelWidth = kPanelVectors * kLanes;
constexpr int kLine = 64;  // bytes of a cache line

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

// The left factor: element (i, k) is data[i * row + k * depth].
struct Left {
  const float* data;
  ptrdiff_t row, depth;
};
inline Left rows_of(const float* data, int stride) { return {data, stride, 1}; }
inline Left columns_of(const float* data, int stride) { return {data, 1, stride}; }

// The right factor, in panels of kPanelWidth columns: element (k, j) is
// data[j / kPanelWidth * panel + k * depth + j % kPanelWidth]. Its width is padded with zeros.
struct Right {
  const float* data;
  ptrdiff_t depth, panel;
  int width;
};

// A weight matrix, or its transpose, laid out as a Right.
class Packed {
 public:
  Packed(Left source, int depth, int width) : depth_(depth), width_(padded(width)) {
    const int panels = (width + kPanelWidth - 1) / kPanelWidth;
    storage_.assign(size_t(panels) * depth * kPanelVectors, Vec{});
    float* to = reinterpret_cast<float*>(storage_.data());
    for (int j = 0; j < width; j += kPanelWidth)
      for (int k = 0; k < depth; ++k, to += kPanelWidth)
        for (int c = 0; c < std::min(kPanelWidth, width - j); ++c)
          to[c] = source.data[k * source.row + (j + c) * source.depth];
  }
  operator Right() const {
    return {reinterpret_cast<const float*>(storage_.data()), kPanelWidth,
            ptrdiff_t(depth_) * kPanelWidth, width_};
  }

 private:
  std::vector<Vec> storage_;
  int depth_, width_;
};

// What a product is added to: element (i, j) is data[i * stride + j]. Stride 0 gives a bias.
struct Start {
  const float* data;
  ptrdiff_t stride;
  Start from(int i, int j) const { return {data ? data + i * stride + j : nullptr, stride}; }
};
constexpr Start kFromZero{nullptr, 0};

namespace detail {

constexpr int kDepthPerLine = 4;

// Hides a value's history from the compiler, which would otherwise spend more instructions on
// deriving addresses from one another than on arithmetic.
template <class T>
HEPTRKX_INLINE void opaque(T& value) {
  asm("" : "+r"(value));
}

// A pointer to each row of the left factor, so that one index reads a column.
template <int Rows>
struct RowPointers {
  const float* at[Rows];

  HEPTRKX_INLINE RowPointers(const float* data, ptrdiff_t stride) {
#pragma GCC unroll 6
    for (int i = 0; i < Rows; ++i) {
      at[i] = data + i * stride;
      opaque(at[i]);
    }
  }
};

// A panel of sums that the compiler keeps in vector registers.
template <int Rows, int Vectors>
struct Registers {
  Vec at[Rows][Vectors];

  HEPTRKX_INLINE explicit Registers(Start start) {
#pragma GCC unroll 6
    for (int i = 0; i < Rows; ++i)
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j)
        at[i][j] = start.data ? load(start.data + i * start.stride + j * kLanes) : Vec{};
  }

  HEPTRKX_INLINE void add_outer(const RowPointers<Rows>& a, ptrdiff_t k, const float* row) {
    Vec right[Vectors];
#pragma GCC unroll 4
    for (int j = 0; j < Vectors; ++j) right[j] = load(row + j * kLanes);
#pragma GCC unroll 6
    for (int i = 0; i < Rows; ++i) {
      const Vec left = splat(a.at[i][k]);
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j) at[i][j] += left * right[j];
    }
  }

  HEPTRKX_INLINE void put(float* to, ptrdiff_t stride) const {
#pragma GCC unroll 6
    for (int i = 0; i < Rows; ++i)
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j) store(to + i * stride + j * kLanes, at[i][j]);
  }
};

template <int Rows, int Vectors>
struct Panel {
  __attribute__((noinline)) static void run(const float* a, ptrdiff_t a_row, ptrdiff_t a_step,
                                            const float* b, ptrdiff_t b_step, int depth,
                                            Start start, float* c, ptrdiff_t stride,
                                            uintptr_t ahead) {
    Registers<Rows, Vectors> sum(start);
    const RowPointers<Rows> rows(a, a_row);
    ptrdiff_t k = 0;
    auto step = [&]() __attribute__((always_inline)) {
      sum.add_outer(rows, k, b);
      opaque(k += a_step);
      opaque(b += b_step);
    };
    for (; depth >= kDepthPerLine; depth -= kDepthPerLine, ahead += kLine) {
      __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
#pragma GCC unroll 4
      for (int u = 0; u < kDepthPerLine; ++u) step();
    }
#pragma GCC unroll 1
    for (; depth > 0; --depth) step();
    sum.put(c, stride);
  }
};

// Runs the Kernel for the largest panel that fits in `rows` and `vectors`.
template <template <int, int> class Kernel, int Rows = kPanelRows, int Vectors = kPanelVectors,
          class... Args>
HEPTRKX_INLINE void sized(int rows, int vectors, Args... args) {
  if constexpr (Rows > 1)
    if (rows < Rows) return sized<Kernel, Rows - 1, Vectors>(rows, vectors, args...);
  if constexpr (Vectors > 1)
    if (vectors < Vectors) return sized<Kernel, Rows, Vectors - 1>(rows, vectors, args...);
  Kernel<Rows, Vectors>::run(args...);
}

}  // namespace detail

// c[rows, b.width] = start + a[rows, depth] b. Each element sums over k in order.
inline void multiply(Left a, Right b, int rows, int depth, Start start, float* c, ptrdiff_t stride,
                     Lookahead& ahead) {
  for (int j = 0; j < b.width; j += kPanelWidth, b.data += b.panel) {
    for (int i = 0, height; i < rows; i += height) {
      // Two panels of four rows keep the multipliers busier than one of six and one of two.
      height = rows - i == 8 || rows - i == 7 ? 4 : std::min(kPanelRows, rows - i);
      detail::sized<detail::Panel>(height, (b.width - j) / kLanes, a.data + i * a.row, a.row,
                                   a.depth, b.data, b.depth, depth, start.from(i, j),
                                   c + i * stride + j, stride,
                                   ahead.take(depth / detail::kDepthPerLine, b.data));
    }
  }
}

}  // namespace heptrkx
