// Dense matrix products, a panel of registers at a time.
#pragma once

#include "products.h"

namespace heptrkx::network {

constexpr int kPanelRows = 6;
constexpr int kPanelWidth = kPanelVectors * kLanes;

// c[rows, width] = start + a[rows, depth] b[depth, width], where `width` is whole vectors.
// Element (k, j) of b is b[j / kPanelWidth * b_panel + k * b_step + j % kPanelWidth].
struct Product {
  const float* a;
  ptrdiff_t a_stride;
  const float* b;
  ptrdiff_t b_step, b_panel;
  int rows, depth, width;
  Start start;
  float* c;
  ptrdiff_t c_stride;
};

// One step of a sum, on floats. bfloat16.h has the other kind.
struct Singles {
  HEPTRKX_INLINE static Vec add_product(Vec sum, Vec a, Vec b) { return sum + a * b; }
};

namespace detail {

// Hides a value's history from the compiler, which would otherwise spend more instructions on
// deriving addresses from one another than on arithmetic.
template <class T>
HEPTRKX_INLINE void opaque(T& value) {
  asm volatile("" : "+r"(value));
}

// Keeps a vector in a register, where the compiler would load it again for each row.
HEPTRKX_INLINE void held([[maybe_unused]] Vec& value) {
#if defined(__x86_64__) && !defined(HEPTRKX_VECTOR_LANES)
  asm("" : "+v"(value));
#endif
}

// A panel of sums that the compiler keeps in vector registers.
template <int kRows, int kVectors>
struct Registers {
  Vec at[kRows][kVectors];

  template <class Body>
  HEPTRKX_INLINE void each(Body body) {
#pragma GCC unroll 12
    for (int i = 0; i < kRows; ++i)
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j) body(at[i][j], i, j * kLanes);
  }

  HEPTRKX_INLINE explicit Registers(Start start) {
    if (!start.data) {
      each([](Vec& sum, int, int) { sum = Vec{}; });
      return;
    }
    each([&](Vec& sum, int i, int c) {
      if (i && !c) opaque(start.data += start.stride);
      sum = load(start.data + c);
    });
  }

  // Adds left(i) times `row` to each row i.
  template <class Kind, class Left>
  HEPTRKX_INLINE void add_outer(Left left, const float* row) {
    Vec right[kVectors];
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) right[j] = load(row + j * kLanes), held(right[j]);
#pragma GCC unroll 12
    for (int i = 0; i < kRows; ++i) {
      const Vec factor = left(i);
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j)
        at[i][j] = Kind::add_product(at[i][j], factor, right[j]), held(at[i][j]);
    }
  }

  HEPTRKX_INLINE void put(float* to, ptrdiff_t stride) {
    each([&](Vec& sum, int i, int c) {
      if (i && !c) opaque(to += stride);
      store(to + c, sum);
    });
  }
};

// A panel's rows of the left factor, from one step of the sum on.
template <int kRows, bool kTransposed>
class Cursor {
 public:
  HEPTRKX_INLINE Cursor(const float* a, ptrdiff_t stride, int first) : bytes_(4 * stride) {
#pragma GCC unroll 4
    for (int g = 0; g < kGroups; ++g)
      at_[g] = reinterpret_cast<const char*>(a + (kTransposed ? first : (first + 3 * g) * stride));
  }
  // Row i at the current step. `step` counts those taken since `advance`.
  HEPTRKX_INLINE Vec get(int i, int step) const {
    const char* from = kTransposed ? at_[0] + 4 * i : at_[i / 3] + i % 3 * bytes_ + 4 * step;
    return broadcast(reinterpret_cast<const float*>(from));
  }
  HEPTRKX_INLINE void end_step() {
    if (kTransposed) opaque(at_[0] += bytes_);
    opaque(bytes_);
  }
  HEPTRKX_INLINE void advance(int steps) {
#pragma GCC unroll 4
    for (int g = 0; g < kGroups && !kTransposed; ++g) opaque(at_[g] += 4 * steps);
  }

 private:
  static constexpr int kGroups = kTransposed ? 1 : (kRows + 2) / 3;  // one address reaches three
  const char* at_[kGroups];
  ptrdiff_t bytes_;
};

// Panels of kRows rows from row `first` on, in the columns from j, while `stop` leaves room.
template <class Kind, bool kTransposed, int kRows, int kVectors>
__attribute__((noinline)) int run_panels(const Product& p, int first, int stop, int j,
                                         Lookahead& ahead) {
  // Lines fetched in so many steps: enough to cover a tile, and no more, which would cost time.
  constexpr int kUnrolled = 4, kLines = kLanes < 16 ? 1 : kRows > kPanelRows ? 4 : 2;
  const float* const columns = p.b + j / kPanelWidth * p.b_panel;
  const ptrdiff_t b_step = p.b_step;
  for (; first + kRows <= stop; first += kRows) {
    uintptr_t fetch = ahead.take(p.depth / kUnrolled * kLines, columns);
    Registers<kRows, kVectors> sum(p.start.from(first, j));
    Cursor<kRows, kTransposed> a(p.a, p.a_stride, first);
    const float* b = columns;
    auto step = [&](int u) __attribute__((always_inline)) {
      sum.template add_outer<Kind>([&](int i) { return a.get(i, u); }, b);
      a.end_step();
      opaque(b += b_step);
    };
    int left = p.depth;
    for (; left >= kUnrolled; left -= kUnrolled, fetch += kLines * kLine) {
#pragma GCC unroll 4
      for (int u = 0; u < kUnrolled; ++u) {
        if (u * kLines % kUnrolled == 0)
          __builtin_prefetch(reinterpret_cast<const char*>(fetch) + u * kLines / kUnrolled * kLine,
                             0, 2);
        step(u);
      }
      a.advance(kUnrolled);
    }
#pragma GCC unroll 1
    for (; left > 0; --left) step(0), a.advance(1);
    sum.put(p.c + first * p.c_stride + j, p.c_stride);
  }
  return first;
}

// The columns from j on that one panel holds. A narrow one is twice as tall.
template <class Kind, bool kTransposed, int kVectors = kPanelVectors>
void run_columns(const Product& p, int j, Lookahead& ahead) {
  if constexpr (kVectors > 1)
    if (p.width - j < kVectors * kLanes)
      return run_columns<Kind, kTransposed, kVectors - 1>(p, j, ahead);
  constexpr int kTall = 2 * kVectors > kPanelVectors ? kPanelRows : 2 * kPanelRows;
  constexpr int kShort = kTall * 2 / 3;
  // Two short panels keep the multipliers busier than a tall one and a stub.
  const int stop = p.rows % kTall == kShort / 2 ? p.rows - 2 * kShort : p.rows;
  int row = run_panels<Kind, kTransposed, kTall, kVectors>(p, 0, stop, j, ahead);
  if (row < p.rows) row = run_panels<Kind, kTransposed, kShort, kVectors>(p, row, p.rows, j, ahead);
  if (row < p.rows) row = run_panels<Kind, kTransposed, 3, kVectors>(p, row, p.rows, j, ahead);
  if (row < p.rows) run_panels<Kind, kTransposed, 1, kVectors>(p, row, p.rows, j, ahead);
}

}  // namespace detail

// Each element sums over k in order. With kTransposed, `a` is stored as [depth, rows].
template <class Kind, bool kTransposed>
void multiply_dense(const Product& p, Lookahead& ahead) {
  for (int j = 0; j < p.width; j += kPanelWidth)
    detail::run_columns<Kind, kTransposed>(p, j, ahead);
}

}  // namespace heptrkx::network
