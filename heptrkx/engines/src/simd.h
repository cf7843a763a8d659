// One vector type for AVX-512, AVX2, SSE and NEON, through the compiler's vector extensions.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#define HEPTRKX_INLINE inline __attribute__((always_inline))

namespace heptrkx {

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

constexpr int padded(int width) { return (width + kLanes - 1) / kLanes * kLanes; }

HEPTRKX_INLINE Vec splat(float x) { return x - Vec{}; }
HEPTRKX_INLINE Vec load(const float* p) { return *reinterpret_cast<const UnalignedVec*>(p); }
HEPTRKX_INLINE void store(float* p, Vec v) { *reinterpret_cast<UnalignedVec*>(p) = v; }

// A whole vector of a row that lives in a tensor.
struct Whole {
  HEPTRKX_INLINE Vec get(const float* p) const { return load(p); }
  HEPTRKX_INLINE void put(float* p, Vec v) const { store(p, v); }
  HEPTRKX_INLINE Vec mask(Vec v) const { return v; }
};

// The last few values of such a row. The other lanes read as zero and are never written.
struct Tail {
  int count;
  HEPTRKX_INLINE Vec get(const float* p) const {
    Vec v{};
    for (int i = 0; i < count; ++i) v[i] = p[i];
    return v;
  }
  HEPTRKX_INLINE void put(float* p, Vec v) const {
    for (int i = 0; i < count; ++i) p[i] = v[i];
  }
  HEPTRKX_INLINE Vec mask(Vec v) const {
    for (int i = count; i < kLanes; ++i) v[i] = 0;
    return v;
  }
};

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

// Lists `first` + each lane that is not zero, and returns how many. It may write kLanes entries.
HEPTRKX_INLINE int append_nonzero(Vec v, int first, int* list) {
  const Bits nonzero = (Bits)(v != Vec{});
  int count = 0;
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) {
    list[count] = first + i;
    count += nonzero[i] & 1;
  }
  return count;
}

HEPTRKX_INLINE float total(Vec v) {
  typedef float Quad __attribute__((vector_size(16)));
  Quad parts[kLanes / 4];
  std::memcpy(parts, &v, sizeof v);
  Quad sum = parts[0];
  for (int i = 1; i < kLanes / 4; ++i) sum += parts[i];
  return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

// Comparisons are written so that a NaN passes through, for the trainer to catch.
HEPTRKX_INLINE Vec relu(Vec x) { return x < Vec{} ? Vec{} : x; }

// 1 / (1 + exp(-x)), to 2e-7. exp(-x) is 2^n exp(r), with |r| <= ln(2) / 2.
HEPTRKX_INLINE Vec sigmoid(Vec x) {
  const Vec limit = splat(80.f), rounder = splat(12582912.f);  // 1.5 * 2^23
  x = x > limit ? limit : x;
  x = x < -limit ? -limit : x;
  const Vec shifted = x * -1.44269504f + rounder;  // holds n in its low bits
  const Vec r = (shifted - rounder) * -0.693147181f - x;
  Vec series = r * (1.f / 720) + 1.f / 120;
  series = series * r + 1.f / 24;
  series = series * r + 1.f / 6;
  series = series * r + 0.5f;
  series = series * r + 1.f;
  series = series * r + 1.f;
  const Vec power = (Vec)(((Bits)shifted + 127) << 23);
  return 1.f / (series * power + 1.f);
}

}  // namespace heptrkx
