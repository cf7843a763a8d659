// The loop of `tracks.builder=chains`. chain_builder.py states its rule.
#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

// Hits are numbered in their order along any track. The edges come best first, and `sorted` has
// them again as rising keys. Each hit's `group` becomes the number of the first hit of its track.
extern "C" void merge_into_chains(int64_t n_hits, const int64_t* earlier, const int64_t* later,
                                  const int64_t* sorted, int64_t n_edges, int64_t most_hits,
                                  int64_t* group) {
  const auto linked = [=](int64_t from, int64_t to) {
    return std::binary_search(sorted, sorted + n_edges, from * n_hits + to);
  };
  std::vector<int64_t> next(n_hits, -1), size(n_hits, 1), merged;
  std::iota(group, group + n_hits, 0);
  // A hit that would not fit may do so once another has filled the gap beside it.
  for (int sweep = 0; sweep < 2; ++sweep)
    for (int64_t edge = 0; edge < n_edges; ++edge) {
      int64_t a = group[earlier[edge]], b = group[later[edge]];
      if (a == b || size[a] + size[b] > most_hits) continue;
      bool allowed = true;
      for (merged.clear(); allowed && (a >= 0 || b >= 0);) {
        int64_t& first = b < 0 || (a >= 0 && a < b) ? a : b;
        allowed = merged.empty() || next[merged.back()] == first || linked(merged.back(), first);
        merged.push_back(first), first = next[first];
      }
      if (!allowed) continue;
      size[merged[0]] = merged.size();
      for (size_t at = 0; at < merged.size(); ++at) {
        group[merged[at]] = merged[0];
        next[merged[at]] = at + 1 < merged.size() ? merged[at + 1] : -1;
      }
    }
}
