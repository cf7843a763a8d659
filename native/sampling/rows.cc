// Copying scattered rows of a table, on several threads.
#include <algorithm>
#include <cstdint>
#include <cstring>

#include "threads.h"

#ifdef __F16C__
#include <immintrin.h>
#endif

namespace {

constexpr int64_t kAhead = 12;             // rows between asking memory for one and using it
constexpr int64_t kFetchedBytes = 512;     // of each; the hardware follows a longer row by itself
constexpr int64_t kThreadBytes = 1 << 20;  // the least work that is worth a thread

float widened(uint16_t half) {
  const uint32_t sign = uint32_t(half & 0x8000) << 16, rest = uint32_t(half & 0x7fff) << 13;
  uint32_t bits = rest + ((half & 0x7c00) == 0x7c00 ? 0x70000000 : 0x38000000);
  float value;
  if ((half & 0x7c00) == 0) {  // a multiple of 2^-24, with no leading one
    value = float(half & 0x3ff) / 16777216.f;
    std::memcpy(&bits, &value, sizeof bits);
  }
  bits |= sign;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

void widen(const char* from, float* to, int64_t count) {
  int64_t i = 0;
#ifdef __F16C__
  for (; i + 8 <= count; i += 8)
    _mm256_storeu_ps(to + i, _mm256_cvtph_ps(_mm_loadu_si128((const __m128i*)(from + 2 * i))));
#endif
  for (uint16_t half; i < count; ++i) {
    std::memcpy(&half, from + 2 * i, sizeof half);
    to[i] = widened(half);
  }
}

}  // namespace

void heptrkx_copy_rows(const void* source, const int64_t* rows, void* target, const int64_t* places,
                       int64_t count, int64_t bytes, bool halves, int64_t threads) {
  const char* const table = static_cast<const char*>(source);
  char* const out = static_cast<char*>(target);
  const int64_t worth = count * std::max<int64_t>(bytes, 64) / kThreadBytes;
  in_threads(count, std::clamp<int64_t>(worth, 1, threads), [=](int64_t begin, int64_t end) {
    const int64_t out_bytes = bytes << halves, fetched = std::min(bytes, kFetchedBytes);
    for (int64_t i = begin; i < end; ++i) {
      for (int64_t at = 0; i + kAhead < end && at < fetched; at += 64) {
        if (rows) __builtin_prefetch(table + rows[i + kAhead] * bytes + at);
        if (places) __builtin_prefetch(out + places[i + kAhead] * out_bytes + at, 1);
      }
      const char* from = table + (rows ? rows[i] : i) * bytes;
      char* to = out + (places ? places[i] : i) * out_bytes;
      if (halves)
        widen(from, reinterpret_cast<float*>(to), bytes / 2);
      else if (bytes == 4)
        std::memcpy(to, from, 4);
      else if (bytes == 8)
        std::memcpy(to, from, 8);
      else
        std::memcpy(to, from, bytes);
    }
  });
}
