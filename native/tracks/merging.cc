// Merging hits into tracks along the best edges. reconstruction/building/merging.py has the rules.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "heptrkx.h"

namespace {

using Hit = heptrkx_track_hit;
using Track = std::vector<int64_t>;  // hits, by rising depth

constexpr int64_t kMostHits = 256;  // of a track, which bounds the time for an edge

struct Rules {
  const Hit* hits;
  int64_t n_hits;
  double overlap;
  std::vector<int64_t> edges;  // as earlier * n_hits + later, sorted

  bool may_share_a_track(const Hit& a, const Hit& b) const {
    if (a.layer != b.layer) return true;
    if (a.module == b.module) return false;
    const double slope = std::fabs(a.z) / std::max(std::hypot(a.x, a.y), 1e-9);
    return std::hypot(a.x - b.x, a.y - b.y) <= overlap &&
           std::fabs(a.z - b.z) <= overlap * std::max(1.0, slope);
  }

  bool is_beside(const Hit& a, const Hit& b) const {
    const double apart = std::hypot(a.x - b.x, a.y - b.y, a.z - b.z);
    return apart <= overlap && b.depth - a.depth > 0.02 * apart;
  }

  // A crossing is the hits from `start` up to `end`, and the previous one began at `before`.
  bool is_a_chain(const Track& track) const {
    size_t before = 0;
    for (size_t start = 0, end = 1; start < track.size(); before = start, start = end++) {
      while (end < track.size() && is_beside(hits[track[end - 1]], hits[track[end]])) ++end;
      bool joined = start == 0;
      for (size_t at = start; at < end; ++at) {
        const Hit& hit = hits[track[at]];
        for (size_t other = start; other < at; ++other)
          if (hits[track[other]].module == hit.module && hits[track[other]].layer == hit.layer)
            return false;
        for (size_t other = before; other < start && !joined; ++other)
          joined =
              std::binary_search(edges.begin(), edges.end(), track[other] * n_hits + track[at]);
      }
      if (!joined) return false;
    }
    return true;
  }
};

}  // namespace

void heptrkx_merge_tracks(const Hit* hits, int64_t n_hits, const int64_t* earlier,
                          const int64_t* later, int64_t n_edges, int32_t rule, double overlap,
                          int64_t* group) {
  const bool by_layers = rule != RULE_CHAINS;
  Rules rules{hits, n_hits, overlap, {}};
  for (int64_t edge = 0; !by_layers && edge < n_edges; ++edge)
    rules.edges.push_back(earlier[edge] * n_hits + later[edge]);
  std::sort(rules.edges.begin(), rules.edges.end());
  std::iota(group, group + n_hits, 0);
  // Each group is a list, from its first hit through the next of each.
  Track first(group, group + n_hits), next(n_hits, -1), size(n_hits, 1), merged;
  // A hit that a chain has no place for may fit once another has filled the gap beside it.
  for (int sweep = 0; sweep < (by_layers ? 1 : 2); ++sweep)
    for (int64_t edge = 0; edge < n_edges; ++edge) {
      const int64_t inner = group[earlier[edge]], outer = group[later[edge]];
      bool allowed = inner != outer && size[inner] + size[outer] <= kMostHits;
      const bool is_free = rule == RULE_CLAIMS && std::min(size[inner], size[outer]) == 1;
      for (int64_t a = first[inner]; by_layers && !is_free && allowed && a >= 0; a = next[a])
        for (int64_t b = first[outer]; allowed && b >= 0; b = next[b])
          allowed = rules.may_share_a_track(hits[a], hits[b]);
      if (!allowed) continue;
      merged.clear();
      for (int64_t a = first[inner], b = first[outer]; a >= 0 || b >= 0;) {
        int64_t& least = b < 0 || (a >= 0 && a < b) ? a : b;
        merged.push_back(least), least = next[least];
      }
      if (!by_layers && !rules.is_a_chain(merged)) continue;
      const int64_t name = by_layers ? inner : merged[0];
      first[name] = merged[0], size[name] = merged.size();
      for (size_t at = 0; at < merged.size(); ++at)
        group[merged[at]] = name, next[merged[at]] = at + 1 < merged.size() ? merged[at + 1] : -1;
    }
}
