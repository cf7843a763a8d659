// One vector type for AVX-512, AVX2, SSE and NEON, through the compiler's vector extensions.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#if defined(__AVX512F__) && !defined(HEPTRKX_VECTOR_LANES)
#define HEPTRKX_AVX512
#include <immintrin.h>
#elif defined(__AVX2__) && !defined(HEPTRKX_VECTOR_LANES)
#define HEPTRKX_AVX2
#include <immintrin.h>
#endif

#define HEPTRKX_INLINE inline __attribute__((always_inline))
// A pass over a tile is a function of its own: it has all the registers, and a name in a profile.
#define HEPTRKX_STAGE __attribute__((noinline))

namespace heptrkx::network {

// kPanelVectors is as many columns of accumulators as the registers hold beside six rows.
#if defined(HEPTRKX_VECTOR_LANES)  // another CPU's layout, for tests
constexpr int kLanes = HEPTRKX_VECTOR_LANES, kPanelVectors = HEPTRKX_PANEL_VECTORS;
#elif defined(__AVX512F__)
constexpr int kLanes = 16, kPanelVectors = 4;
#elif defined(__AVX__)
constexpr int kLanes = 8, kPanelVectors = 2;
#elif defined(__aarch64__)
constexpr int kLanes = 4, kPanelVectors = 4;
#else
constexpr int kLanes = 4, kPanelVectors = 2;
#endif

typedef float Vec __attribute__((vector_size(4 * kLanes)));
typedef uint32_t Bits __attribute__((vector_size(4 * kLanes)));
typedef float UnalignedVec __attribute__((vector_size(4 * kLanes), aligned(4)));

constexpr int kLine = 64;  // bytes of a cache line

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int padded(int width) { return (width + kLanes - 1) / kLanes * kLanes; }

HEPTRKX_INLINE Vec splat(float x) { return x - Vec{}; }
// The same bits in every lane, also where they are not a float's.
HEPTRKX_INLINE Vec broadcast(const float* p) {
  uint32_t bits;
  std::memcpy(&bits, p, sizeof bits);
  return (Vec)(bits + Bits{});
}
HEPTRKX_INLINE Vec load(const float* p) { return *reinterpret_cast<const UnalignedVec*>(p); }
HEPTRKX_INLINE void store(float* p, Vec v) { *reinterpret_cast<UnalignedVec*>(p) = v; }

// Stores that pass the cache by, for what nothing reads soon. `p` is aligned, and a thread calls
// end_streams before another may read them.
#if defined(HEPTRKX_AVX512)
HEPTRKX_INLINE void stream(float* p, Vec v) { _mm512_stream_ps(p, v); }
HEPTRKX_INLINE void end_streams() { _mm_sfence(); }
#elif defined(HEPTRKX_AVX2)
HEPTRKX_INLINE void stream(float* p, Vec v) { _mm256_stream_ps(p, v); }
HEPTRKX_INLINE void end_streams() { _mm_sfence(); }
#else
HEPTRKX_INLINE void stream(float* p, Vec v) { store(p, v); }
HEPTRKX_INLINE void end_streams() {}
#endif

// A whole vector of a row that lives in a tensor.
struct Whole {
  HEPTRKX_INLINE Vec get(const float* p) const { return load(p); }
  HEPTRKX_INLINE void put(float* p, Vec v) const { store(p, v); }
};

// The last few values of such a row. The other lanes read as zero and are never written.
struct Tail {
  int count;
#ifdef HEPTRKX_AVX512
  HEPTRKX_INLINE Vec get(const float* p) const {
    return _mm512_maskz_loadu_ps((1 << count) - 1, p);
  }
  HEPTRKX_INLINE void put(float* p, Vec v) const { _mm512_mask_storeu_ps(p, (1 << count) - 1, v); }
#else
  HEPTRKX_INLINE Vec get(const float* p) const {
    Vec v{};
    for (int i = 0; i < count; ++i) v[i] = p[i];
    return v;
  }
  HEPTRKX_INLINE void put(float* p, Vec v) const {
    for (int i = 0; i < count; ++i) p[i] = v[i];
  }
#endif
};

// Calls body(0) ... body(kCount - 1), each with a constant. An array that only such loops index
// stays in registers, which it does not always if the compiler is left to unroll them.
template <class Body, int... kEach>
HEPTRKX_INLINE void unrolled(Body&& body, std::integer_sequence<int, kEach...>) {
  (body(std::integral_constant<int, kEach>()), ...);
}
template <int kCount, class Body>
HEPTRKX_INLINE void unrolled(Body&& body) {
  unrolled(body, std::make_integer_sequence<int, kCount>());
}
#define HEPTRKX_EACH(index) (auto index) __attribute__((always_inline))

// Calls body(column, lanes) across a row of any width.
template <class Body>
HEPTRKX_INLINE void across(int width, Body body) {
  int c = 0;
  for (; c + kLanes <= width; c += kLanes) body(c, Whole{});
  if (__builtin_expect(c < width, 0)) body(c, Tail{width - c});
}
#define HEPTRKX_LANES (int c, auto lanes) __attribute__((always_inline))

// Calls body(width), with the common widths as constants so that loops across a row unroll.
template <class Body>
HEPTRKX_INLINE void with_width(int width, Body body) {
  switch (width) {
    case 16:
      return body(std::integral_constant<int, 16>());
    case 32:
      return body(std::integral_constant<int, 32>());
    case 64:
      return body(std::integral_constant<int, 64>());
    case 128:
      return body(std::integral_constant<int, 128>());
    default:
      return body(width);
  }
}

HEPTRKX_INLINE void prefetch_row(const float* row, int width) {
  for (int c = 0; c < width; c += kLine / 4) __builtin_prefetch(row + c);
}

// Lists `first` + each lane that is not zero, and returns how many. It may write kLanes entries.
HEPTRKX_INLINE int append_nonzero(Vec v, int first, int* list) {
#ifdef HEPTRKX_AVX512
  typedef int Ints __attribute__((vector_size(64)));
  const Ints columns = Ints{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} + first;
  const __mmask16 nonzero = _mm512_cmpneq_ps_mask(v, Vec{});
  _mm512_storeu_si512(list, _mm512_maskz_compress_epi32(nonzero, (__m512i)columns));
  return __builtin_popcount(nonzero);
#else
  const Bits nonzero = (Bits)(v != Vec{});
  int count = 0;
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) {
    list[count] = first + i;
    count += nonzero[i] & 1;
  }
  return count;
#endif
}

// Within each span of lanes: the even (kFirst 0) or odd units of `a`, and then those of `b`.
template <int kFirst, int kUnit, int kSpan, size_t... kLane>
HEPTRKX_INLINE Vec every_other(Vec a, Vec b, std::index_sequence<kLane...>) {
  constexpr auto source = [](uint32_t lane) {
    const uint32_t at = (lane % kSpan / kUnit * 2 + kFirst) * kUnit + lane % kUnit;
    return lane / kSpan * kSpan + at % kSpan + at / kSpan * kLanes;
  };
#ifdef __clang__
  return __builtin_shufflevector(a, b, source(kLane)...);
#else
  return __builtin_shuffle(a, b, Bits{source(kLane)...});
#endif
}
template <int kFirst, int kUnit = 1, int kSpan = kLanes>
HEPTRKX_INLINE Vec every_other(Vec a, Vec b) {
  return every_other<kFirst, kUnit, kSpan>(a, b, std::make_index_sequence<kLanes>());
}

// Lane i is the sum of the lanes of parts[i]. That takes three instructions for each sum, most of
// which stay within four lanes, where shuffles are fastest.
template <int kCount = kLanes>
HEPTRKX_INLINE Vec totals(const Vec* parts) {
  if constexpr (kCount == 1) {
    return *parts;
  } else {
    constexpr int kUnit = kCount > 4 ? 4 : 1, kSpan = kCount > 4 ? kLanes : 4;
    const Vec a = totals<kCount / 2>(parts), b = totals<kCount / 2>(parts + kCount / 2);
    return every_other<0, kUnit, kSpan>(a, b) + every_other<1, kUnit, kSpan>(a, b);
  }
}

HEPTRKX_INLINE Vec square_root(Vec x) {
#ifdef HEPTRKX_AVX512
  return _mm512_sqrt_ps(x);
#elif defined(HEPTRKX_AVX2)
  return _mm256_sqrt_ps(x);
#else
  for (int i = 0; i < kLanes; ++i) x[i] = __builtin_sqrtf(x[i]);
  return x;
#endif
}

// Comparisons are written so that a NaN passes through, for the trainer to catch.
HEPTRKX_INLINE Vec relu(Vec x) { return x < Vec{} ? Vec{} : x; }

// Keeps a vector in a register, and its computation in the place where it is written.
HEPTRKX_INLINE void pinned([[maybe_unused]] Vec& value) {
#if defined(__x86_64__) && !defined(HEPTRKX_VECTOR_LANES)
  asm volatile("" : "+v"(value));
#endif
}

HEPTRKX_INLINE Vec clamped(Vec x, float limit) {
#ifdef HEPTRKX_AVX512
  return _mm512_max_ps(splat(-limit), _mm512_min_ps(splat(limit), x));
#elif defined(HEPTRKX_AVX2)
  return _mm256_max_ps(splat(-limit), _mm256_min_ps(splat(limit), x));
#else
  x = x > limit ? splat(limit) : x;
  return x < -limit ? splat(-limit) : x;
#endif
}

HEPTRKX_INLINE Vec quotient(Vec above, Vec below) {
#ifdef HEPTRKX_AVX512  // one step of Newton's method is faster there than a division
  const Vec guess = _mm512_rcp14_ps(below);
  return above * guess * (2.f - below * guess);
#else
  return above / below;
#endif
}

// Replaces each x by 1 / (1 + exp(-x)), to 2e-7. exp(-x) is 2^n 2^r with |r| <= 1 / 2, and 2^r is
// (q + r) / (q - r) for a parabola q, so one division serves both. Each is a long chain of
// dependent instructions, and the CPU overlaps the chains only if they advance in step.
template <int kCount>
HEPTRKX_INLINE void sigmoids(Vec (&x)[kCount]) {
  const Vec rounder = splat(12582912.f + 127);  // a sum with 1.5 * 2^23 is a whole number
  Vec power[kCount];
  auto each = [&](auto next) __attribute__((always_inline)) {
#pragma GCC unroll 8
    for (int k = 0; k < kCount; ++k) x[k] = next(x[k], power[k]), pinned(x[k]);
  };
  each([](Vec x, Vec&) { return x * -1.44269504f; });
  each([](Vec t, Vec&) { return clamped(t, 115); });
  each([&](Vec t, Vec& power) { return power = t + rounder, pinned(power), t; });
  each([&](Vec t, Vec& power) { return t - (power - rounder); });
  each([](Vec r, Vec& power) {
    const Vec q = r * r * 0.11523545f + 2.88540815f, below = q - r;
    power = (q + r) * (Vec)((Bits)power << 23) + below;  // the low bits were 2^n's exponent
    return below;
  });
  each([](Vec below, Vec& sum) { return quotient(below, sum); });
}

}  // namespace heptrkx::network
