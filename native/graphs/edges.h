// From the triplets that the filters kept to the graph's edges, and to the hits that are used up.
// Trained networks rely on every formula here.
#pragma once

#include <algorithm>
#include <vector>

#include "helix_features.h"

namespace heptrkx {

constexpr float kSure = 2;  // a logit; the score is 0.88

// An edge has features for the triplets that start with it, and for those that end with it: each
// pass's best margin over the cut, and then these. Two gaps between the sides' best come last.
struct Side {
  float summed, curvature, impact, kink;
};

// The part that a pair of hits plays in a triplet.
enum Role : int32_t { kStart, kEnd, kAcross };
struct Use {
  int32_t inner;
  Role role;
  int64_t triplet;
};

// Calls visit(outer, first, last) with all the uses of each pair, by rising outer and inner hit.
// Only sure triplets are looked across.
template <class Visit>
void for_each_pair(const Found* found, int64_t count, int32_t n_hits, Visit visit) {
  const auto each_use = [&](auto take) {
    for (int64_t at = 0; at < count; ++at) {
      const int32_t* hit = found[at].hits;
      take(hit[1], Use{hit[0], kStart, at}), take(hit[2], Use{hit[1], kEnd, at});
      if (found[at].logit > kSure) take(hit[2], Use{hit[0], kAcross, at});
    }
  };
  std::vector<int64_t> starts(n_hits + 2);
  each_use([&](int32_t outer, Use) { ++starts[outer + 2]; });
  for (int32_t at = 2; at < n_hits + 2; ++at) starts[at] += starts[at - 1];
  std::vector<Use> uses(starts.back());
  each_use([&](int32_t outer, Use use) { uses[starts[outer + 1]++] = use; });
  for (int32_t outer = 0; outer < n_hits; ++outer) {
    Use *first = uses.data() + starts[outer], *const end = uses.data() + starts[outer + 1];
    std::sort(first, end, [](const Use& a, const Use& b) {
      return a.inner != b.inner ? a.inner < b.inner : a.triplet < b.triplet;
    });
    for (Use* last = first; first != end; first = last) {
      while (last != end && last->inner == first->inner) ++last;
      visit(outer, first, last);
    }
  }
}

// Marks the hits of two sure triplets that follow each other, and so make a track of four.
inline void mark_used_hits(const Found* found, int64_t count, int32_t n_hits, bool* used) {
  for_each_pair(found, count, n_hits, [&](int32_t, const Use* first, const Use* last) {
    bool is_sure[3] = {};
    for (const Use* use = first; use != last; ++use)
      is_sure[use->role] |= found[use->triplet].logit > kSure;
    if (!(is_sure[kStart] && is_sure[kEnd])) return;
    for (const Use* use = first; use != last; ++use)
      if (use->role != kAcross && found[use->triplet].logit > kSure)
        for (const int32_t hit : found[use->triplet].hits) used[hit] = true;
  });
}

inline float gap(float one, float other, float scale) {
  const auto plain = [](float x) { return std::copysign(std::exp(2 * std::fabs(x)) - 1, x); };
  return 0.2f + squashed(std::fabs(plain(one) - plain(other)) * scale);
}

// Every pair of a triplet is an edge, unless it only skips the middle hit of a sure one.
inline int64_t edges_of(const Found* found, int64_t count, int32_t passes, int32_t n_hits,
                        float cut, int32_t* ends, float* features) {
  int64_t edges = 0;
  const int width = passes + sizeof(Side) / sizeof(float);
  for_each_pair(found, count, n_hits, [&](int32_t outer, const Use* first, const Use* last) {
    if (std::any_of(first, last, [](const Use& use) { return use.role == kAcross; })) return;
    float *const row = features + edges * (2 * width + 2), *const gaps = row + 2 * width;
    std::fill(row, gaps + 2, 0.f);
    Side sides[2]{};
    for (const Use* use = first; use != last; ++use) {
      const Found& each = found[use->triplet];
      Side& side = sides[use->role];
      float* const best = row + use->role * width;
      const float margin = (each.logit - cut) / 8 + 0.25f;
      if (margin > *std::max_element(best, best + passes))
        side.curvature = each.curvature, side.impact = each.impact, side.kink = each.kink;
      best[each.pass] = std::max(best[each.pass], margin);
      side.summed += 1 / (1 + std::exp(-each.logit));
    }
    auto& [one, other] = sides;
    if (one.summed > 0 && other.summed > 0) {
      gaps[0] = gap(one.curvature, other.curvature, 20);
      gaps[1] = gap(one.impact, other.impact, 0.5f);
    }
    one.summed = quick_log(1 + one.summed), other.summed = quick_log(1 + other.summed);
    for (const int role : {kStart, kEnd})
      std::memcpy(row + role * width + passes, sides + role, sizeof(Side));
    ends[2 * edges] = first->inner, ends[2 * edges++ + 1] = outer;
  });
  return edges;
}

}  // namespace heptrkx
