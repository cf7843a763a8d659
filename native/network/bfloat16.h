// Pairs of bfloat16, each held in the 32 bits of one lane. The CPU's dot products take two steps of
// a sum from such a pair, so a product in bfloat16 is a product of half the depth.
//
// Without AVX512-BF16 the same arithmetic is emulated, as Intel's manual defines it.
#pragma once

#include "simd.h"

#if defined(HEPTRKX_AVX512) && defined(__AVX512BF16__)
#define HEPTRKX_AVX512_BF16
#endif

namespace heptrkx::network {

constexpr uint32_t kUpperHalf = 0xFFFF0000;

// The nearest bfloat16, or the even one of two, in the upper half of each lane.
HEPTRKX_INLINE Bits rounded_to_bfloat16(Vec x) {
  const Bits bits = (Bits)x, nearest = bits + 0x7FFF + (bits >> 16 & 1);
  return (x == x ? nearest : bits | 0x400000) & kUpperHalf;  // a NaN stays one
}

// Lane i holds low[i] and high[i].
HEPTRKX_INLINE Vec pair(Vec low, Vec high) {
#ifdef HEPTRKX_AVX512_BF16
  const Bits lanes{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  const Bits interleaved = lanes | (lanes + 16) << 16;
  return (Vec)_mm512_permutexvar_epi16((__m512i)interleaved,
                                       (__m512i)_mm512_cvtne2ps_pbh(high, low));
#else
  return (Vec)(rounded_to_bfloat16(low) >> 16 | rounded_to_bfloat16(high));
#endif
}

struct EmulatedPairs {
  HEPTRKX_INLINE static Vec add_product(Vec sum, Vec a, Vec b) {
    sum += (Vec)((Bits)a & kUpperHalf) * (Vec)((Bits)b & kUpperHalf);
    return sum + (Vec)((Bits)a << 16) * (Vec)((Bits)b << 16);
  }
};

#ifdef HEPTRKX_AVX512_BF16
struct Pairs {
  HEPTRKX_INLINE static Vec add_product(Vec sum, Vec a, Vec b) {
    return pinned(sum = _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b)), sum;
  }
};
#else
using Pairs = EmulatedPairs;
#endif

}  // namespace heptrkx::network
