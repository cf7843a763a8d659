// The loop of `tracks.builder=chains`. chain_builder.py states its rule.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <vector>

namespace {

struct Hit {
  double x, y, z, depth;
  int64_t module;  // one number for each module of the detector
};

struct Rule {
  const Hit* hits;
  int64_t n_hits;
  const int64_t* keys;  // of the edges, rising
  int64_t n_edges;
  double overlap;

  bool linked(int64_t from, int64_t to) const {
    return std::binary_search(keys, keys + n_edges, from * n_hits + to);
  }

  bool beside(int64_t first, int64_t second) const {
    const Hit &a = hits[first], &b = hits[second];
    const double apart = std::hypot(a.x - b.x, a.y - b.y, a.z - b.z);
    return apart <= overlap && b.depth - a.depth > 0.02 * apart;
  }

  // Of rising hits. A crossing is those from `start` up to `end`, and the last began at `before`.
  bool allows(const std::vector<int64_t>& track) const {
    for (size_t before = 0, start = 0, end = 1; start < track.size(); before = start, start = end++) {
      while (end < track.size() && beside(track[end - 1], track[end])) ++end;
      bool joined = start == 0;
      for (size_t at = start; at < end; ++at) {
        for (size_t other = start; other < at; ++other)
          if (hits[track[other]].module == hits[track[at]].module) return false;
        for (size_t other = before; other < start && !joined; ++other)
          joined = linked(track[other], track[at]);
      }
      if (!joined) return false;
    }
    return true;
  }
};

}  // namespace

// Hits are numbered by rising depth. The edges come best first, and `keys` has them again. Each
// hit's `group` becomes the number of the first hit of its track.
extern "C" void merge_into_chains(const Hit* hits, int64_t n_hits, const int64_t* earlier,
                                  const int64_t* later, const int64_t* keys, int64_t n_edges,
                                  double overlap, int64_t most_hits, int64_t* group) {
  const Rule rule{hits, n_hits, keys, n_edges, overlap};
  std::vector<int64_t> next(n_hits, -1), size(n_hits, 1), merged;
  std::iota(group, group + n_hits, 0);
  // A hit that would not fit may do so once another has filled the gap beside it.
  for (int sweep = 0; sweep < 2; ++sweep)
    for (int64_t edge = 0; edge < n_edges; ++edge) {
      int64_t a = group[earlier[edge]], b = group[later[edge]];
      if (a == b || size[a] + size[b] > most_hits) continue;
      for (merged.clear(); a >= 0 || b >= 0;) {
        int64_t& first = b < 0 || (a >= 0 && a < b) ? a : b;
        merged.push_back(first), first = next[first];
      }
      if (!rule.allows(merged)) continue;
      size[merged[0]] = merged.size();
      for (size_t at = 0; at < merged.size(); ++at) {
        group[merged[at]] = merged[0];
        next[merged[at]] = at + 1 < merged.size() ? merged[at + 1] : -1;
      }
    }
}
