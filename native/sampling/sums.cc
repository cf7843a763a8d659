// Adding messages to the sums of a block of nodes, in any number of instalments.
#include <algorithm>
#include <cmath>

#include "threads.h"

namespace {

constexpr int64_t kAhead = 8;               // messages between asking memory for a sum and using it
constexpr int64_t kThreadValues = 1 << 18;  // the least work that is worth a thread
constexpr float kLeak = 0.2f;               // as in the attention of training

}  // namespace

// A thread owns a run of nodes, so each node's messages are summed in one order.
void heptrkx_add_messages(const int32_t* to, const int32_t* source, int64_t messages,
                          const float* values, int64_t width, const float* sending, int64_t heads,
                          float* sums, int64_t nodes, const float* receiving, float* top,
                          float* total, int64_t threads) {
  threads = std::clamp<int64_t>(messages * width * heads / kThreadValues, 1, threads);
  in_threads(nodes, threads, [=](int64_t begin, int64_t end) {
    std::vector<int32_t> own(messages + 1);
    int64_t count = 0;
    for (int64_t m = 0; m < messages; ++m) {
      own[count] = int32_t(m);
      count += begin <= to[m] && to[m] < end;
    }
    for (int64_t i = 0; i < count; ++i) {
      const int64_t node = to[own[i]], from = source[own[i]];
      const int64_t later = to[own[std::min(i + kAhead, count - 1)]];
      const float* __restrict row = values + from * width;
      for (int64_t h = 0; h < heads; ++h) {
        for (int64_t c = 0; c < std::min<int64_t>(width, 256); c += 16)
          __builtin_prefetch(sums + (h * nodes + later) * width + c, 1);
        float weight = sending[from * heads + h], fade = 1;
        if (const int64_t at = node * heads + h; receiving) {
          const float score = std::max(weight + receiving[at], kLeak * (weight + receiving[at]));
          if (score > top[at]) fade = std::exp(top[at] - score), top[at] = score;
          weight = std::exp(score - top[at]);
          total[at] = total[at] * fade + weight;
        }
        float* __restrict sum = sums + (h * nodes + node) * width;
        for (int64_t c = 0; c < width; ++c) sum[c] = sum[c] * fade + weight * row[c];
      }
    }
  });
}
