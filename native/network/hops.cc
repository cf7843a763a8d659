// Listing a convolution's messages, weighing them by attention, and summing them.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "workspace.h"

namespace heptrkx::network {
namespace {

using Hop = heptrkx_hop;
using ByHead = heptrkx_by_head;

struct Matrix {
  const float* data;
  int width;
};

constexpr float kLeak = 0.2f;
constexpr int kTaskRows = 256;
constexpr int kAhead = 8;            // messages between asking memory for a row and using it
constexpr int kFetchedValues = 256;  // of each; the hardware follows a longer row by itself

// Calls body(begin, end) on runs of the outputs.
template <class Body>
void by_outputs(const Hop& hop, Crew& crew, Body body) {
  crew.run(int(ceil_div(hop.outputs, kTaskRows)), [&](int task) {
    body(int64_t(task) * kTaskRows, std::min(int64_t(task + 1) * kTaskRows, hop.outputs));
  });
}

// Clears to[inputs, width], and calls body(output, message, input) for each message, and for each
// own row with the message -1. A thread owns a run of inputs, so each sums in one order.
template <class Body>
void by_inputs(const Hop& hop, float* to, int width, Crew& crew, Body body) {
  crew.run(crew.count(), [&](int part) {
    const int64_t low = hop.inputs * part / crew.count();
    const uint64_t count = hop.inputs * (part + 1) / crew.count() - low;
    std::fill(to + low * width, to + (low + count) * width, 0.f);
    for (int64_t o = 0; o < hop.outputs; ++o) {
      if (uint64_t(hop.own[o] - low) < count) body(o, -1, int64_t(hop.own[o]));
      for (int64_t m = hop.starts[o]; m < hop.starts[o + 1]; ++m)
        if (uint64_t(hop.source[m] - low) < count) body(o, m, int64_t(hop.source[m]));
    }
  });
}

// The row of `values` that a message reads. That of a later one is fetched meanwhile.
HEPTRKX_INLINE const float* source_row(const Hop& hop, Matrix values, int64_t message) {
  const int64_t later =
      hop.source[std::min<int64_t>(message + kAhead, hop.starts[hop.outputs] - 1)];
  for (int c = 0; c < std::min(values.width, kFetchedValues); c += kLine / 4)
    __builtin_prefetch(values.data + later * values.width + c);
  return values.data + int64_t(hop.source[message]) * values.width;
}

HEPTRKX_INLINE void add_scaled(float* to, float factor, const float* row, int width) {
  across(width,
         [&] HEPTRKX_LANES { lanes.put(to + c, lanes.get(to + c) + factor * lanes.get(row + c)); });
}

// Writes dot products one after another. Summing the lanes of many at once is far faster.
class Dots {
 public:
  explicit Dots(float* to) : to_(to) {}
  ~Dots() { flush(); }

  HEPTRKX_INLINE void add(const float* a, const float* b, int width) {
    Vec sum{};
    across(width, [&] HEPTRKX_LANES { sum += lanes.get(a + c) * lanes.get(b + c); });
    parts_[count_++] = sum;
    if (count_ == kLanes) flush();
  }

 private:
  void flush() {
    if (count_) Tail{count_}.put(to_, totals(parts_));
    to_ += count_, count_ = 0;
  }

  Vec parts_[kLanes] = {};
  float* to_;
  int count_ = 0;
};

float leaky(float x) { return std::max(x, kLeak * x); }

// The marked nodes, and in `places` the place of each among them.
std::vector<int32_t> listed(const std::vector<uint8_t>& marks, std::vector<int32_t>& places) {
  std::vector<int32_t> nodes;
  for (size_t node = 0; node < marks.size(); ++node)
    if (marks[node]) places[node] = int32_t(nodes.size()), nodes.push_back(int32_t(node));
  return nodes;
}

struct TrimmedHop {
  std::vector<int32_t> starts, source, own, to, nodes;
};

std::vector<TrimmedHop> trim(const int32_t* const (&ends)[kEnds], int64_t rows, int64_t nodes,
                             const bool* passed, const bool* needed, int layers) {
  auto each_message = [&](auto body) {
    for (int end = 0; end < kEnds; ++end)
      for (int64_t row = 0; row < rows; ++row)
        if (passed[row * kEnds + end]) body(ends[end][row], ends[1 - end][row]);
  };
  std::vector<int32_t> firsts(nodes + 2), places(nodes);
  each_message([&](int32_t to, int32_t) { ++firsts[to + 2]; });
  std::partial_sum(firsts.begin(), firsts.end(), firsts.begin());
  std::vector<int32_t> sources(firsts.back());
  each_message([&](int32_t to, int32_t source) { sources[firsts[to + 1]++] = source; });

  std::vector<uint8_t> marks(needed, needed + nodes);
  std::vector<int32_t> outputs = listed(marks, places);
  std::vector<TrimmedHop> hops(layers);
  for (int layer = layers - 1; layer >= 0; --layer) {
    TrimmedHop& hop = hops[layer];
    hop.own = outputs, hop.starts = {0};
    for (const int32_t node : outputs)
      hop.starts.push_back(hop.starts.back() + firsts[node + 1] - firsts[node]);
    hop.source.resize(hop.starts.back()), hop.to.resize(hop.starts.back());
    for (size_t o = 0; o < outputs.size(); ++o)
      for (int32_t m = hop.starts[o], at = firsts[outputs[o]]; m < hop.starts[o + 1]; ++m, ++at)
        hop.source[m] = sources[at], hop.to[m] = int32_t(o);
    if (layer == 0) break;
    for (const int32_t node : hop.source) marks[node] = true;
    hop.nodes = outputs = listed(marks, places);
    for (int32_t& node : hop.source) node = places[node];
    for (int32_t& node : hop.own) node = places[node];
  }
  return hops;
}

void spread(const Hop& hop, Matrix values, ByHead weights, float* const* outs, Crew& crew) {
  const int heads = weights.heads;
  by_outputs(hop, crew, [&](int64_t begin, int64_t end) {
    with_width(values.width, [&](auto width) {
      for (int64_t o = begin; o < end; ++o) {
        const float* own = values.data + int64_t(hop.own[o]) * width;
        if (!weights.own) std::copy_n(own, int(width), outs[heads] + o * width);
        for (int h = 0; h < heads; ++h) {
          std::fill_n(outs[h] + o * width, int(width), 0.f);
          if (weights.own) add_scaled(outs[h] + o * width, weights.own[o * heads + h], own, width);
        }
        for (int64_t m = hop.starts[o]; m < hop.starts[o + 1]; ++m) {
          const float* row = source_row(hop, values, m);
          for (int h = 0; h < heads; ++h)
            add_scaled(outs[h] + o * width, weights.messages[m * heads + h], row, width);
        }
      }
    });
  });
}

void spread_back_to_values(const Hop& hop, int width, ByHead weights, const float* const* upstream,
                           float* d_values, Crew& crew) {
  const int heads = weights.heads;
  by_inputs(hop, d_values, width, crew, [&](int64_t o, int64_t m, int64_t input) {
    float* to = d_values + input * width;
    if (m < 0 && !weights.own) return add_scaled(to, 1, upstream[heads] + o * width, width);
    const float* factors = m < 0 ? weights.own + o * heads : weights.messages + m * heads;
    for (int h = 0; h < heads; ++h) add_scaled(to, factors[h], upstream[h] + o * width, width);
  });
}

void spread_back_to_weights(const Hop& hop, Matrix values, const float* const* upstream,
                            ByHead d_weights, Crew& crew) {
  const int heads = d_weights.heads;
  by_outputs(hop, crew, [&](int64_t begin, int64_t end) {
    Dots of_messages(d_weights.messages + int64_t(hop.starts[begin]) * heads);
    Dots of_own(d_weights.own ? d_weights.own + begin * heads : nullptr);
    with_width(values.width, [&](auto width) {
      for (int64_t o = begin; o < end; ++o) {
        for (int h = 0; h < heads && d_weights.own; ++h)
          of_own.add(upstream[h] + o * width, values.data + int64_t(hop.own[o]) * width, width);
        for (int64_t m = hop.starts[o]; m < hop.starts[o + 1]; ++m) {
          const float* row = source_row(hop, values, m);
          for (int h = 0; h < heads; ++h) of_messages.add(upstream[h] + o * width, row, width);
        }
      }
    });
  });
}

void attend(const Hop& hop, const float* as_target, const float* as_source, ByHead weights,
            Crew& crew) {
  const int heads = weights.heads;
  by_outputs(hop, crew, [&](int64_t begin, int64_t end) {
    for (int64_t o = begin; o < end; ++o) {
      const float* target = as_target + o * heads;
      for (int64_t m = hop.starts[o]; m < hop.starts[o + 1]; ++m) {
        const float* source = source_row(hop, {as_source, heads}, m);
        for (int h = 0; h < heads; ++h)
          weights.messages[m * heads + h] = leaky(target[h] + source[h]);
      }
      for (int h = 0; h < heads; ++h) {
        float* const scores = weights.messages;
        const int64_t first = int64_t(hop.starts[o]) * heads + h;
        const int64_t stop = int64_t(hop.starts[o + 1]) * heads;
        float own = leaky(target[h] + as_source[int64_t(hop.own[o]) * heads + h]), top = own;
        for (int64_t at = first; at < stop; at += heads) top = std::max(top, scores[at]);
        float total = own = std::exp(own - top);
        for (int64_t at = first; at < stop; at += heads)
          total += scores[at] = std::exp(scores[at] - top);
        const float share = 1 / total;
        for (int64_t at = first; at < stop; at += heads) scores[at] *= share;
        weights.own[o * heads + h] = own * share;
      }
    }
  });
}

void attend_backward(const Hop& hop, const float* as_target, const float* as_source, ByHead weights,
                     ByHead upstream, float* d_target, float* d_source, Crew& crew) {
  const int heads = weights.heads;
  const int64_t messages = hop.starts[hop.outputs];
  // The gradient of each score: those of the messages, and then those of the own rows.
  std::vector<float> d_scores((messages + hop.outputs) * heads);
  float* const d_own = d_scores.data() + messages * heads;
  by_outputs(hop, crew, [&](int64_t begin, int64_t end) {
    for (int64_t o = begin; o < end; ++o)
      for (int h = 0; h < heads; ++h) {
        const int64_t own = o * heads + h;
        float mean = weights.own[own] * upstream.own[own];
        for (int64_t m = hop.starts[o]; m < hop.starts[o + 1]; ++m)
          mean += weights.messages[m * heads + h] * upstream.messages[m * heads + h];
        auto slope = [&](float source) {
          return kLeak + (1 - kLeak) * (as_target[own] + source > 0);
        };
        float total = d_own[own] = weights.own[own] * (upstream.own[own] - mean) *
                                   slope(as_source[int64_t(hop.own[o]) * heads + h]);
        for (int64_t m = hop.starts[o]; m < hop.starts[o + 1]; ++m) {
          const int64_t at = m * heads + h;
          total += d_scores[at] = weights.messages[at] * (upstream.messages[at] - mean) *
                                  slope(source_row(hop, {as_source, heads}, m)[h]);
        }
        d_target[own] = total;
      }
  });
  by_inputs(hop, d_source, heads, crew, [&](int64_t o, int64_t m, int64_t input) {
    const float* from = m < 0 ? d_own + o * heads : d_scores.data() + m * heads;
    for (int h = 0; h < heads; ++h) d_source[input * heads + h] += from[h];
  });
}

template <class Function, class... Arguments>
int32_t on_threads(int threads, Function function, Arguments... arguments) {
  return in_a_workspace(threads, [&](Workspace& own) { function(arguments..., own.crew); });
}

}  // namespace
}  // namespace heptrkx::network

using namespace heptrkx::network;

int32_t heptrkx_trim(const int32_t* receivers, const int32_t* senders, int64_t edges, int64_t nodes,
                     const bool* passed, const bool* needed, int32_t layers,
                     void (*take)(void*, int32_t, int32_t, const int32_t*, int64_t), void* taker) {
  return in_a_workspace(1, [&](Workspace&) {
    int layer = 0;
    for (const TrimmedHop& hop : trim({receivers, senders}, edges, nodes, passed, needed, layers)) {
      int array = 0;
      for (const auto* values : {&hop.starts, &hop.source, &hop.own, &hop.to, &hop.nodes})
        take(taker, layer, array++, values->data(), values->size());
      ++layer;
    }
  });
}

int32_t heptrkx_spread(Hop hop, const float* values, int32_t width, ByHead weights,
                       float* const* outs, int32_t threads) {
  return on_threads(threads, spread, hop, Matrix{values, width}, weights, outs);
}

int32_t heptrkx_spread_back_to_values(Hop hop, int32_t width, ByHead weights,
                                      const float* const* upstream, float* d_values,
                                      int32_t threads) {
  return on_threads(threads, spread_back_to_values, hop, width, weights, upstream, d_values);
}

int32_t heptrkx_spread_back_to_weights(Hop hop, const float* values, int32_t width,
                                       const float* const* upstream, ByHead d_weights,
                                       int32_t threads) {
  return on_threads(threads, spread_back_to_weights, hop, Matrix{values, width}, upstream,
                    d_weights);
}

int32_t heptrkx_attend(Hop hop, const float* as_target, const float* as_source, ByHead weights,
                       int32_t threads) {
  return on_threads(threads, attend, hop, as_target, as_source, weights);
}

int32_t heptrkx_attend_backward(Hop hop, const float* as_target, const float* as_source,
                                ByHead weights, ByHead upstream, float* d_target, float* d_source,
                                int32_t threads) {
  return on_threads(threads, attend_backward, hop, as_target, as_source, weights, upstream,
                    d_target, d_source);
}
