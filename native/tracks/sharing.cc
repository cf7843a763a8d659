// Tracks from the claims that the network has accepted, where several may have one hit.
#include <algorithm>
#include <new>
#include <numeric>
#include <vector>

#include "heptrkx.h"

namespace {

using Hits = std::vector<int64_t>;  // rising

constexpr size_t kMostHits = 256;  // of a track, which bounds the time for an edge

// Two candidates are of one particle if they have two hits in common, and no layer on
// which each has a hit of its own. Two particles that part would have such a layer.
bool are_one(const Hits& a, const Hits& b, const int64_t* layer) {
  Hits only_a, only_b;
  std::set_difference(a.begin(), a.end(), b.begin(), b.end(), std::back_inserter(only_a));
  std::set_difference(b.begin(), b.end(), a.begin(), a.end(), std::back_inserter(only_b));
  for (const int64_t one : only_a)
    for (const int64_t other : only_b)
      if (layer[one] == layer[other]) return false;
  return a.size() - only_a.size() >= 2 && a.size() + only_b.size() <= kMostHits;
}

}  // namespace

int64_t heptrkx_share_hits(const int64_t* layer, int64_t n_hits, const int64_t* anchors,
                           const int64_t* claimed, int64_t n_edges, int64_t* members) try {
  std::vector<Hits> tracks(n_hits);
  for (int64_t edge = 0; edge < n_edges; ++edge) {
    Hits& own = tracks[anchors[edge]];
    if (own.empty()) own.push_back(anchors[edge]);
    if (own.size() < kMostHits) own.push_back(claimed[edge]);
  }
  for (Hits& own : tracks)
    std::sort(own.begin(), own.end()), own.erase(std::unique(own.begin(), own.end()), own.end());

  Hits merged_into(n_hits), holder(n_hits, -1), both;
  std::iota(merged_into.begin(), merged_into.end(), 0);
  const auto track_of = [&](int64_t anchor) {
    while (merged_into[anchor] != anchor)
      anchor = merged_into[anchor] = merged_into[merged_into[anchor]];
    return anchor;
  };
  for (int64_t edge = 0; edge < n_edges; ++edge) {
    const int64_t hit = claimed[edge];
    holder[anchors[edge]] = holder[anchors[edge]] < 0 ? anchors[edge] : holder[anchors[edge]];
    if (holder[hit] < 0) holder[hit] = tracks[hit].empty() ? anchors[edge] : hit;
    const int64_t one = track_of(holder[hit]), other = track_of(anchors[edge]);
    if (one == other || !are_one(tracks[one], tracks[other], layer)) continue;
    both.clear();
    std::set_union(tracks[one].begin(), tracks[one].end(), tracks[other].begin(),
                   tracks[other].end(), std::back_inserter(both));
    tracks[one] = both, tracks[other].clear(), merged_into[other] = one;
  }
  int64_t count = 0;
  for (int64_t track = 0; track < n_hits; ++track)
    for (const int64_t hit : tracks[track])
      members[2 * count] = track, members[2 * count++ + 1] = hit;
  return count;
} catch (const std::bad_alloc&) {
  return -1;
}
