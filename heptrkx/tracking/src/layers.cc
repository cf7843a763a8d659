// The loop of `tracks.builder=layers`. layer_builder.py states its rule.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <vector>

namespace {

struct Hit {
  double x, y, z;
  int64_t layer, module;
};

bool may_share_a_track(const Hit& a, const Hit& b, double overlap) {
  if (a.layer != b.layer) return true;
  if (a.module == b.module) return false;
  const double slope = std::fabs(a.z) / std::max(std::hypot(a.x, a.y), 1e-9);
  return std::hypot(a.x - b.x, a.y - b.y) <= overlap &&
         std::fabs(a.z - b.z) <= overlap * std::max(1.0, slope);
}

}  // namespace

// The edges come best first. Each hit's `group` becomes the number of one hit of its track.
extern "C" void merge_along_edges(const Hit* hits, int64_t n_hits, const int64_t* inner,
                                  const int64_t* outer, int64_t n_edges, double overlap,
                                  int64_t most_hits, int64_t* group) {
  std::vector<int64_t> next(n_hits, -1), size(n_hits, 1);  // a group is a list from its first hit
  std::iota(group, group + n_hits, 0);
  for (int64_t edge = 0; edge < n_edges; ++edge) {
    const int64_t first = group[inner[edge]], second = group[outer[edge]];
    bool allowed = first != second && size[first] + size[second] <= most_hits;
    for (int64_t a = first; allowed && a >= 0; a = next[a])
      for (int64_t b = second; allowed && b >= 0; b = next[b])
        allowed = may_share_a_track(hits[a], hits[b], overlap);
    if (!allowed) continue;
    int64_t last = second;
    for (int64_t b = second; b >= 0; b = next[b]) group[b] = first, last = b;
    next[last] = next[first], next[first] = second;
    size[first] += size[second];
  }
}
