// Memory that a thread will touch soon. The products fetch a little of it before each panel, so
// that waiting for memory overlaps arithmetic.
#pragma once

#include <algorithm>

#include "simd.h"

namespace heptrkx::network {

class Lookahead {
 public:
  void clear() { next_ = end_ = spans_; }

  // The rows [begin, end) of a table.
  void add_run(const float* table, int stride, int64_t begin, int64_t end) {
    add({table + begin * stride, 0, nullptr,
         int(ceil_div((end - begin) * stride, kAtOnce * kPiece))});
  }

  // The start of each of `count` rows.
  void add_rows(const float* table, int stride, const int32_t* rows, int count) {
    for (int c = 0; c < std::min(stride, kLongestStart); c += kPiece)
      add({table + c, stride, rows, count / kAtOnce});
  }

  HEPTRKX_INLINE void fetch() {
    if (next_ == end_) return;
    Span& span = *next_;
    if (span.rows) {
      unrolled<kAtOnce>(
          [&] HEPTRKX_EACH(k) { fetch_piece(span.base + span.rows[k] * span.stride); });
      span.rows += kAtOnce;
    } else {
      unrolled<kAtOnce>([&] HEPTRKX_EACH(k) { fetch_piece(span.base + k * kPiece); });
      span.base += kAtOnce * kPiece;
    }
    next_ += --span.turns == 0;
  }

 private:
  struct Span {
    const float* base;
    ptrdiff_t stride;
    const int32_t* rows;  // null for a run
    int turns;
  };
  static constexpr int kPiece = 2 * kLine / 4;  // floats
  static constexpr int kAtOnce = 6;             // pieces
  static constexpr int kLongestStart = 128;     // the hardware follows a longer row by itself
  static constexpr int kMostSpans = 32;

  HEPTRKX_INLINE static void fetch_piece(const float* at) {
    __builtin_prefetch(at, 0, 2), __builtin_prefetch(at + kPiece / 2, 0, 2);
  }

  void add(const Span& span) {
    if (span.turns > 0 && end_ < spans_ + kMostSpans) *end_++ = span;
  }

  Span spans_[kMostSpans];
  Span *next_ = nullptr, *end_ = nullptr;
};

}  // namespace heptrkx::network
