// From the triplets that the filters kept to the graph's edges, and to the hits that are used up.
// Trained networks rely on every formula here, as filters do on features.h.
#pragma once

#include <algorithm>
#include <vector>

#include "features.h"

namespace heptrkx {

constexpr float kSure = 2;  // a logit; the score is 0.88

struct Found {
  Triplet triplet;
  float logit, kink, curvature, impact;  // the last three as the filter had them
};

// edges.py says what these are. One that has no triplet to come from is 0.
struct EdgeFeatures {
  struct Side {
    float best[2], summed, curvature, impact, kink;
  } sides[2];
  float curvature_gap, impact_gap;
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
      const int32_t* hit = found[at].triplet.hit;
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
inline void mark_used_hits(const Found* found, int64_t count, int32_t n_hits, uint8_t* used) {
  for_each_pair(found, count, n_hits, [&](int32_t, const Use* first, const Use* last) {
    bool is_sure[3] = {};
    for (const Use* use = first; use != last; ++use)
      is_sure[use->role] |= found[use->triplet].logit > kSure;
    if (!(is_sure[kStart] && is_sure[kEnd])) return;
    for (const Use* use = first; use != last; ++use)
      if (use->role != kAcross && found[use->triplet].logit > kSure)
        for (const int32_t hit : found[use->triplet].triplet.hit) used[hit] = 1;
  });
}

inline float gap(float one, float other, float scale) {
  const auto plain = [](float x) { return std::copysign(std::exp(2 * std::fabs(x)) - 1, x); };
  return 0.2f + squashed(std::fabs(plain(one) - plain(other)) * scale);
}

// Every pair of a triplet is an edge, unless it only skips the middle hit of a sure one.
inline int64_t edges_of(const Found* found, int64_t count, int64_t of_first_pass, int32_t n_hits,
                        float cut, int32_t* ends, EdgeFeatures* features) {
  int64_t edges = 0;
  for_each_pair(found, count, n_hits, [&](int32_t outer, const Use* first, const Use* last) {
    if (std::any_of(first, last, [](const Use& use) { return use.role == kAcross; })) return;
    EdgeFeatures own{};
    for (const Use* use = first; use != last; ++use) {
      const Found& each = found[use->triplet];
      EdgeFeatures::Side& side = own.sides[use->role];
      const float margin = (each.logit - cut) / 8 + 0.25f;
      if (margin > std::max(side.best[0], side.best[1]))
        side.curvature = each.curvature, side.impact = each.impact, side.kink = each.kink;
      float& best = side.best[use->triplet >= of_first_pass];
      best = std::max(best, margin);
      side.summed += 1 / (1 + std::exp(-each.logit));
    }
    auto& [one, other] = own.sides;
    if (one.summed > 0 && other.summed > 0) {
      own.curvature_gap = gap(one.curvature, other.curvature, 20);
      own.impact_gap = gap(one.impact, other.impact, 0.5f);
    }
    one.summed = quick_log(1 + one.summed), other.summed = quick_log(1 + other.summed);
    ends[2 * edges] = first->inner, ends[2 * edges + 1] = outer, features[edges++] = own;
  });
  return edges;
}

}  // namespace heptrkx
