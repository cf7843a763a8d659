// Products that skip what a ReLU has zeroed.
//
// Neighbouring edges share a receiver and so switch off much the same units: a group of six rows
// is typically all zero in 40% of its columns. Leaving out those terms changes no sum.
#pragma once

#include "matmul.h"

namespace heptrkx {
namespace detail {

constexpr int kLivePerLine = 2;  // also what lists are padded to

// c[Rows, Vectors] = start + a[Rows, live] b[live, Vectors]
template <int Rows, int Vectors>
struct LivePanel {
  __attribute__((noinline)) static void run(const float* a, ptrdiff_t a_stride, const int* live,
                                            int count, const float* b, Start start, float* c,
                                            ptrdiff_t stride, uintptr_t ahead) {
    Registers<Rows, Vectors> sum(start);
    const RowPointers<Rows> rows(a, a_stride);
    for (const int* end = live + count; live < end; live += kLivePerLine, ahead += kLine) {
      __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
#pragma GCC unroll 2
      for (int u = 0; u < kLivePerLine; ++u) {
        const ptrdiff_t k = live[u];
        sum.add_outer(rows, k, b + k * kPanelWidth);
      }
    }
    sum.put(c, stride);
  }
};

// c[live, Vectors] += a[Rows, live]^T b[Rows, Vectors], with b held in registers.
template <int Rows, int Vectors>
struct LiveOuter {
  __attribute__((noinline)) static void run(const float* a, ptrdiff_t a_stride, const int* live,
                                            int count, Start b, float* c, ptrdiff_t stride,
                                            uintptr_t ahead) {
    const Registers<Rows, Vectors> right(b);
    const RowPointers<Rows> rows(a, a_stride);
    for (const int* end = live + count; live < end; live += kLivePerLine, ahead += kLine) {
      __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
#pragma GCC unroll 2
      for (int u = 0; u < kLivePerLine; ++u) {
        const ptrdiff_t k = live[u];
        float* const to = c + k * stride;
        Vec sum[Vectors];
#pragma GCC unroll 4
        for (int j = 0; j < Vectors; ++j) sum[j] = load(to + j * kLanes);
#pragma GCC unroll 6
        for (int i = 0; i < Rows; ++i) {
          const Vec left = splat(rows.at[i][k]);
#pragma GCC unroll 4
          for (int j = 0; j < Vectors; ++j) sum[j] += left * right.at[i][j];
        }
#pragma GCC unroll 4
        for (int j = 0; j < Vectors; ++j) store(to + j * kLanes, sum[j]);
      }
    }
  }
};

}  // namespace detail

// Up to a tile of rows as the left factor of products, with each group's live columns listed if
// enough are zero. One Factor of each Purpose may exist in a thread.
template <class Purpose>
class Factor {
 public:
  Factor(const float* data, int stride, int rows, int depth)
      : data_(data), stride_(stride), rows_(rows), depth_(depth) {
    int zeros = 0;
    for (int k = 0; k < depth; ++k) zeros += data[k] == 0;
    if (depth < 32 || depth % detail::kLivePerLine || zeros * 4 < depth) return;
    thread_local std::vector<int> lists;
    lists.resize(std::max(lists.size(), size_t(rows / kPanelRows + 1) * list_stride()));
    lists_ = lists.data();
    for (int i = 0; i < rows; i += kPanelRows) list_group(i);
  }

  // c[rows, b.width] = start + this b
  void times(const Packed& packed, Start start, float* c, ptrdiff_t stride,
             Lookahead& ahead) const {
    Right b = packed;
    if (!lists_)
      return multiply(rows_of(data_, stride_), b, rows_, depth_, start, c, stride, ahead);
    for (int j = 0; j < b.width; j += kPanelWidth, b.data += b.panel)
      for (int i = 0; i < rows_; i += kPanelRows) {
        const int* list = list_of(i);
        detail::sized<detail::LivePanel>(rows_ - i, (b.width - j) / kLanes, data_ + i * stride_,
                                         stride_, list + 1, *list, b.data, start.from(i, j),
                                         c + i * stride + j, stride,
                                         ahead.take(*list / detail::kLivePerLine, b.data));
      }
  }

  // c[depth, b.width] += this^T b, for a row-major b.
  void add_transposed_times(Right b, float* c, ptrdiff_t stride, Lookahead& ahead) const {
    if (!lists_)
      return multiply(columns_of(data_, stride_), b, depth_, rows_, {c, stride}, c, stride, ahead);
    for (int j = 0; j < b.width; j += kPanelWidth)
      for (int i = 0; i < rows_; i += kPanelRows) {
        const int* list = list_of(i);
        detail::sized<detail::LiveOuter>(rows_ - i, (b.width - j) / kLanes, data_ + i * stride_,
                                         stride_, list + 1, *list,
                                         Start{b.data, b.depth}.from(i, j), c + j, stride,
                                         ahead.take(*list / detail::kLivePerLine, c));
      }
  }

 private:
  int list_stride() const { return padded(depth_) + 2; }
  int* list_of(int row) const { return lists_ + row / kPanelRows * list_stride(); }

  // Writes the count and then the columns. A dead column makes the count even.
  void list_group(int first) {
    int* const list = list_of(first) + 1;
    const float* rows[kPanelRows];
    for (int i = 0; i < kPanelRows; ++i) rows[i] = data_ + std::min(first + i, rows_ - 1) * stride_;
    int count = 0;
    across(depth_, [&] HEPTRKX_LANES {
      Bits any{};
      for (const float* row : rows) any |= (Bits)lanes.get(row + c);
      count += append_nonzero((Vec)any, c, list + count);
    });
    if (count % detail::kLivePerLine) {
      int dead = 0;
      while (dead < count && list[dead] == dead) ++dead;
      list[count++] = dead;
    }
    list[-1] = count;
  }

  const float* data_;
  ptrdiff_t stride_;
  int rows_, depth_;
  int* lists_ = nullptr;
};

}  // namespace heptrkx
