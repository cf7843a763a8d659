// One hop of neighbour sampling. edge_drawing.py has the same in NumPy, with the same results.
#include <algorithm>
#include <numeric>

#include "threads.h"

namespace {

constexpr int64_t kThreadPicks = 1 << 16;  // the least work that is worth a thread
constexpr int64_t kAhead = 16;             // nodes between asking memory for a slot and using it

struct Range {
  int64_t first, count;
};

// `most` different numbers below `degree`, by Floyd's algorithm. `uniforms` are `stride` apart.
void pick(int64_t degree, int64_t most, const double* uniforms, int64_t stride, int64_t* picks) {
  for (int64_t turn = 0, top = degree - most; turn < most; ++turn, ++top) {
    const int64_t drawn = int64_t(uniforms[turn * stride] * double(top + 1));
    int64_t repeats = 0;
    for (int64_t i = 0; i < turn; ++i) repeats += picks[i] == drawn;
    picks[turn] = repeats ? top : drawn;
  }
}

}  // namespace

int64_t heptrkx_draw_edges(const int64_t* in_ranges, const int64_t* out_ranges,
                           const int64_t* order, int64_t nodes, int64_t crowded, int64_t most,
                           const double* uniforms, int32_t* drawers, int64_t* rows,
                           int64_t threads) {
  const auto* incoming = reinterpret_cast<const Range*>(in_ranges);
  const auto* outgoing = reinterpret_cast<const Range*>(out_ranges);
  const int64_t calm = nodes - crowded;
  threads = std::clamp<int64_t>((calm + crowded * most) / kThreadPicks, 1, threads);
  std::vector<int64_t> picks(crowded * most), inward(nodes + 1), outward(nodes + 1);
  for (int64_t i = 0; i < calm; ++i)
    inward[i + 1] = incoming[order[i]].count, outward[i + 1] = outgoing[order[i]].count;
  in_threads(crowded, threads, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t node = order[calm + i], split = incoming[node].count;
      int64_t* const own = picks.data() + i * most;
      pick(split + outgoing[node].count, most, uniforms + i, crowded, own);
      inward[calm + i + 1] = std::count_if(own, own + most, [=](int64_t x) { return x < split; });
      outward[calm + i + 1] = most - inward[calm + i + 1];
    }
  });
  std::partial_sum(inward.begin(), inward.end(), inward.begin());
  outward[0] = inward[nodes];
  std::partial_sum(outward.begin(), outward.end(), outward.begin());
  in_threads(nodes, threads, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const Range in = incoming[order[i]], out = outgoing[order[i]];
      int64_t next[2] = {inward[i], outward[i]};
      const int64_t firsts[2] = {in.first, out.first - in.count};
      for (int64_t k = 0; k < (i < calm ? in.count + out.count : most); ++k) {
        const int64_t picked = i < calm ? k : picks[(i - calm) * most + k];
        const bool way = picked >= in.count;
        drawers[next[way]] = int32_t(order[i]);
        rows[next[way]++] = firsts[way] + picked;
      }
    }
  });
  return inward[nodes];
}

int64_t heptrkx_number_nodes(const int32_t* nodes, int64_t known, int64_t count, int32_t* places,
                             int32_t* numbered, uint64_t* slots, int64_t bits) {
  const uint64_t mask = (uint64_t(1) << bits) - 1;
  auto home = [=](int64_t i) { return uint64_t(nodes[i]) * 0x9E3779B97F4A7C15 >> (64 - bits); };
  // A slot holds a node plus one, and the entry that stands for it.
  auto enter = [&](int64_t i, int64_t later) {
    __builtin_prefetch(slots + home(later), 1);
    const uint64_t key = uint64_t(nodes[i]) + 1;
    uint64_t at = home(i);
    while (slots[at] && slots[at] >> 32 != key) at = (at + 1) & mask;
    if (!slots[at]) slots[at] = key << 32 | uint64_t(i);
    places[i] = int32_t(slots[at]);
  };
  for (int64_t i = 0; i < known; ++i) enter(i, std::min(i + kAhead, known - 1));
  for (int64_t i = count - 1; i >= known; --i) enter(i, std::max(i - kAhead, known));
  std::vector<int32_t> numbers(count);
  std::iota(numbers.begin(), numbers.begin() + known, 0);
  int64_t added = 0;
  for (int64_t i = known; i < count; ++i) {
    numbers[i] = int32_t(known + added), numbered[added] = nodes[i];
    added += places[i] == i;
  }
  for (int64_t i = known; i < count; ++i) places[i] = numbers[places[i]];
  return added;
}
