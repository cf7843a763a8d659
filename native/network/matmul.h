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
  // Left to choose the instruction, the compiler moves sums between registers or spills them.
  HEPTRKX_INLINE static Vec add_product(Vec sum, Vec a, Vec b) {
#if defined(__FMA__) && !defined(HEPTRKX_VECTOR_LANES)
    asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else
    return sum + a * b;
#endif
  }
};

namespace detail {

constexpr int kUnrolled = 4;  // steps of a sum

// Hides a value's history from the compiler, which would otherwise spend more instructions on
// deriving addresses from one another than on arithmetic.
template <class T>
HEPTRKX_INLINE void opaque(T& value) {
  asm volatile("" : "+r"(value));
}

// A panel of sums that the compiler keeps in vector registers.
template <int kRows, int kVectors>
struct Registers {
  Vec at[kRows][kVectors];

  template <class Body>
  HEPTRKX_INLINE void each(Body body) {
    unrolled<kRows * kVectors>([&] HEPTRKX_EACH(k) {
      body(at[k / kVectors][k % kVectors], k / kVectors, k % kVectors * kLanes);
    });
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
    unrolled<kVectors>(
        [&] HEPTRKX_EACH(j) { right[j] = load(row + j * kLanes), pinned(right[j]); });
    unrolled<kRows>([&] HEPTRKX_EACH(i) {
      const Vec factor = left(i);
      unrolled<kVectors>(
          [&] HEPTRKX_EACH(j) { at[i][j] = Kind::add_product(at[i][j], factor, right[j]); });
    });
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
  HEPTRKX_INLINE Cursor(const float* a, ptrdiff_t stride) : bytes_(4 * stride) {
    unrolled<kGroups>([&] HEPTRKX_EACH(g) {
      at_[g] = reinterpret_cast<const char*>(a + 3 * g * stride), opaque(at_[g]);
    });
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
    if (!kTransposed) unrolled<kGroups>([&] HEPTRKX_EACH(g) { opaque(at_[g] += 4 * steps); });
  }

 private:
  static constexpr int kGroups = kTransposed ? 1 : (kRows + 2) / 3;  // one address reaches three
  const char* at_[kGroups];
  ptrdiff_t bytes_;
};

// Adds a panel's products to `sum`, for factors of any stride.
struct AnyStrides {
  template <class Kind, bool kTransposed, int kRows, int kVectors>
  HEPTRKX_INLINE static void add(Registers<kRows, kVectors>& sum, const float* left,
                                 ptrdiff_t a_stride, const float* b, ptrdiff_t b_step, int depth) {
    Cursor<kRows, kTransposed> a(left, a_stride);
    auto step = [&](int u) __attribute__((always_inline)) {
      sum.template add_outer<Kind>([&](int i) { return a.get(i, u); }, b);
      a.end_step();
      opaque(b += b_step);
    };
    for (; depth >= kUnrolled; depth -= kUnrolled) unrolled<kUnrolled>(step), a.advance(kUnrolled);
#pragma GCC unroll 1
    for (; depth > 0; --depth) step(0), a.advance(1);
  }
};

// The same where the strides are constants, as in the default model. Narrow products then spend
// hardly an instruction on addresses, which matters where two threads share a core.
template <int kAStride, int kBStep>
struct FixedStrides {
  static bool suit(const Product& p) {
    return p.a_stride == kAStride && p.b_step == kBStep && p.depth % kUnrolled == 0 && p.depth;
  }

  template <class Kind, bool kTransposed, int kRows, int kVectors>
  HEPTRKX_INLINE static void add(Registers<kRows, kVectors>& sum, const float* a, ptrdiff_t,
                                 const float* b, ptrdiff_t, int depth) {
    constexpr int kDown = kTransposed ? 1 : kAStride, kAlong = kTransposed ? kAStride : 1;
    const float* const end = b + depth * kBStep;
    do {
      unrolled<kUnrolled>([&] HEPTRKX_EACH(u) {
        sum.template add_outer<Kind>([&](int i) { return broadcast(a + i * kDown + u * kAlong); },
                                     b + u * kBStep);
      });
      opaque(a += kUnrolled * kAlong), opaque(b += kUnrolled * kBStep);
    } while (b < end);
  }
};

// Panels of kRows rows from row `first` on, in the columns from j, while `stop` leaves room.
template <class Kind, class Strides, bool kTransposed, int kRows, int kVectors>
__attribute__((noinline)) int run_panels(const Product& product, int first, int stop, int j,
                                         Lookahead& ahead) {
  const Product p = product;
  const ptrdiff_t down = kTransposed ? 1 : p.a_stride;
  const float *a = p.a + first * down, *const b = p.b + j / kPanelWidth * p.b_panel;
  Start start = p.start.from(first, j);
  // A deep product with few columns has few panels, and much to fetch before each.
  const int turns =
      ceil_div(int64_t(kRows) * p.depth * kPanelWidth, 6 * 32 * std::max(p.width, kPanelWidth));
  for (float* c = p.c + first * p.c_stride + j; first + kRows <= stop; first += kRows) {
    for (int turn = 0; turn < turns; ++turn) ahead.fetch();
    Registers<kRows, kVectors> sum(start);
    Strides::template add<Kind, kTransposed>(sum, a, p.a_stride, b, p.b_step, p.depth);
    sum.put(c, p.c_stride);
    a += kRows * down, c += kRows * p.c_stride, start = start.from(kRows, 0);
  }
  return first;
}

// The columns from j on that one panel holds. A narrow one is twice as tall.
template <class Kind, class Strides, bool kTransposed, int kVectors = kPanelVectors>
void run_columns(const Product& p, int j, Lookahead& ahead) {
  if constexpr (kVectors > 1)
    if (p.width - j < kVectors * kLanes)
      return run_columns<Kind, Strides, kTransposed, kVectors - 1>(p, j, ahead);
  constexpr int kTall = 2 * kVectors > kPanelVectors ? kPanelRows : 2 * kPanelRows;
  constexpr int kShort = kTall * 2 / 3;
  // Two short panels keep the multipliers busier than a tall one and a stub.
  const int stop = p.rows % kTall == kShort / 2 ? p.rows - 2 * kShort : p.rows;
  int row = run_panels<Kind, Strides, kTransposed, kTall, kVectors>(p, 0, stop, j, ahead);
  if (row < p.rows)
    row = run_panels<Kind, Strides, kTransposed, kShort, kVectors>(p, row, p.rows, j, ahead);
  if (row < p.rows)
    row = run_panels<Kind, AnyStrides, kTransposed, 3, kVectors>(p, row, p.rows, j, ahead);
  if (row < p.rows)
    run_panels<Kind, AnyStrides, kTransposed, 1, kVectors>(p, row, p.rows, j, ahead);
}

// By the first of these kinds of strides that suits.
template <class Kind, bool kTransposed, class Strides = AnyStrides, class... Others>
void run_product(const Product& p, Lookahead& ahead) {
  if constexpr (!std::is_same_v<Strides, AnyStrides>)
    if (!Strides::suit(p)) return run_product<Kind, kTransposed, Others...>(p, ahead);
  for (int j = 0; j < p.width; j += kPanelWidth)
    run_columns<Kind, Strides, kTransposed>(p, j, ahead);
}

}  // namespace detail

// Each element sums over k in order. With kTransposed, `a` is stored as [depth, rows].
template <class Kind, bool kTransposed>
void multiply_dense(const Product& p, Lookahead& ahead) {
  using namespace detail;
  constexpr int kStep = kTransposed ? 32 : std::min(kPanelWidth, 32);
  if constexpr (!std::is_same_v<Kind, Singles> && kLanes < 16)  // it is only emulated there
    run_product<Kind, kTransposed>(p, ahead);
  else
    run_product<Kind, kTransposed, FixedStrides<32, kStep>, FixedStrides<16, kStep>,
                FixedStrides<32, 16>>(p, ahead);
}

}  // namespace heptrkx::network
