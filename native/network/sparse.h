// Products that skip what a ReLU has zeroed.
//
// Neighbouring edges share a receiver and so switch off much the same units: a group of six rows
// is typically all zero in 40% of its columns. Leaving out those terms changes no sum.
#pragma once

#include <vector>

#include "matmul.h"

namespace heptrkx::network {
namespace detail {

constexpr int kLiveAtOnce = 2;  // also what lists are padded to

// A pointer to each row of the left factor, so that one index reads a column.
template <int kRows>
struct RowPointers {
  const float* at[kRows];

  HEPTRKX_INLINE RowPointers(const float* data, ptrdiff_t stride) {
    unrolled<kRows>([&] HEPTRKX_EACH(i) { opaque(at[i] = data + i * stride); });
  }
};

// c[kRows, kVectors] = start + a[kRows, live] b[live, kVectors]
template <int kRows, int kVectors>
struct LivePanel {
  __attribute__((noinline)) static void run(const float* a, ptrdiff_t a_stride, const int* live,
                                            int count, const float* b, ptrdiff_t b_step,
                                            Start start, float* c, ptrdiff_t stride) {
    Registers<kRows, kVectors> sum(start);
    const RowPointers<kRows> rows(a, a_stride);
    for (const int* end = live + count; live < end; live += kLiveAtOnce) {
#pragma GCC unroll 2
      for (int u = 0; u < kLiveAtOnce; ++u) {
        const ptrdiff_t k = live[u];
        sum.template add_outer<Singles>([&](int i) { return broadcast(rows.at[i] + k); },
                                        b + k * b_step);
      }
    }
    sum.put(c, stride);
  }
};

// c[live, kVectors] += a[kRows, live]^T b[kRows, kVectors], with b held in registers.
template <int kRows, int kVectors>
struct LiveOuter {
  __attribute__((noinline)) static void run(const float* a, ptrdiff_t a_stride, const int* live,
                                            int count, Start b, float* c, ptrdiff_t stride) {
    Registers<kRows, kVectors> right(b);
    const RowPointers<kRows> rows(a, a_stride);
    for (const int* end = live + count; live < end; live += kLiveAtOnce) {
#pragma GCC unroll 2
      for (int u = 0; u < kLiveAtOnce; ++u) {
        const ptrdiff_t k = live[u];
        float* const to = c + k * stride;
        Vec sum[kVectors];
        unrolled<kVectors>([&] HEPTRKX_EACH(j) { sum[j] = load(to + j * kLanes); });
        unrolled<kRows>([&] HEPTRKX_EACH(i) {
          const Vec left = broadcast(rows.at[i] + k);
          unrolled<kVectors>([&] HEPTRKX_EACH(j) { sum[j] += left * right.at[i][j]; });
        });
        unrolled<kVectors>([&] HEPTRKX_EACH(j) { store(to + j * kLanes, sum[j]); });
      }
    }
  }
};

}  // namespace detail

// Rows in groups of kPanelRows, each with a list of the columns in which it is not all zero.
// One may exist in a thread.
class SparseRows {
 public:
  // Whether enough of the first row is zero, and both factors are wide enough, to pay for lists.
  static bool pays(Rows rows, int other_width) {
    if (rows.width < 32 || rows.width % detail::kLiveAtOnce || other_width % kPanelWidth)
      return false;
    int zeros = 0;
    for (int k = 0; k < rows.width; ++k) zeros += rows.data[k] == 0;
    return zeros * 4 >= rows.width && rows.count % kPanelRows == 0;
  }

  explicit SparseRows(Rows rows) : rows_(rows) {
    thread_local std::vector<int> lists;
    lists.resize(std::max(lists.size(), size_t(rows.count / kPanelRows) * list_stride()));
    lists_ = lists.data();
    for (int i = 0; i < rows.count; i += kPanelRows) list_group(i);
  }

  // The product whose `a` is these rows.
  void multiply(const Product& p, Lookahead& ahead) const {
    const float* b = p.b;
    for (int j = 0; j < p.width; j += kPanelWidth, b += p.b_panel)
      for (int i = 0; i < rows_.count; i += kPanelRows) {
        const int* list = list_of(i);
        ahead.fetch();
        detail::LivePanel<kPanelRows, kPanelVectors>::run(rows_.row(i), rows_.stride, list + 1,
                                                          *list, b, p.b_step, p.start.from(i, j),
                                                          p.c + i * p.c_stride + j, p.c_stride);
      }
  }

  // The product whose `a` is their transpose, and which starts from its `c`.
  void add_transposed(const Product& p, Lookahead& ahead) const {
    for (int j = 0; j < p.width; j += kPanelWidth)
      for (int i = 0; i < rows_.count; i += kPanelRows) {
        const int* list = list_of(i);
        ahead.fetch();
        detail::LiveOuter<kPanelRows, kPanelVectors>::run(rows_.row(i), rows_.stride, list + 1,
                                                          *list, Start{p.b, p.b_step}.from(i, j),
                                                          p.c + j, p.c_stride);
      }
  }

 private:
  int list_stride() const { return padded(rows_.width) + 2; }
  int* list_of(int row) const { return lists_ + row / kPanelRows * list_stride(); }

  // Writes the count and then the columns. A dead column makes the count even.
  void list_group(int first) {
    int* const list = list_of(first) + 1;
    const Rows rows = rows_;
    int count = 0;
    across(rows.width, [&] HEPTRKX_LANES {
      Bits any{};
      for (int i = 0; i < kPanelRows; ++i) any |= (Bits)lanes.get(rows.row(first + i) + c);
      count += append_nonzero((Vec)any, c, list + count);
    });
    if (count % detail::kLiveAtOnce) {
      int dead = 0;
      while (dead < count && list[dead] == dead) ++dead;
      list[count++] = dead;
    }
    list[-1] = count;
  }

  Rows rows_;
  int* lists_;
};

}  // namespace heptrkx::network
