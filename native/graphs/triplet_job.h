// Finding an event's triplets on several threads, and keeping some. A triplet is stored only if it
// is kept, so memory follows the result and not the combinatorics. Each middle hit is done on its
// own, so the result does not depend on the number of threads or on how the hits are shared out.
//
// A Source says where triplets come from. It has n_hits(), kFeatures, describe(triplets, count,
// rows), and search(), which gives each thread something with around(middle, triplets).
#pragma once

#include <atomic>
#include <memory>
#include <new>
#include <system_error>
#include <thread>

#include "edges.h"
#include "filter.h"
#include "hit_features.h"

namespace heptrkx {
namespace {

using Choice = heptrkx_choice;
using Result = heptrkx_search_result;

constexpr int kHitsAShare = 128;  // middle hits that a thread takes at once
// The features that edges inherit, which both kinds of filter have in the same places.
constexpr int kKink = HELIX_KINK, kCurvature = HELIX_CURVATURE, kImpact = HELIX_IMPACT;

struct Share {
  std::vector<Found> found;
  int64_t counts[2] = {0, 0};
};

Found as_found(const Triplet& t, float logit, float kink, float curvature, float impact) {
  return {{t.hit[0], t.hit[1], t.hit[2]}, logit, kink, curvature, impact, 0};
}

// A random number in [0, 1), which is the same for the same hits.
float lot_of(const Triplet& triplet) {
  uint64_t mixed = 0;
  for (const int32_t hit : triplet.hit) {
    mixed = (mixed + hit + 1) * 0x9E3779B97F4A7C15;
    mixed ^= mixed >> 29;
  }
  return (mixed * 0x9E3779B97F4A7C15 >> 40) * 0x1p-24f;
}

void sample(const std::vector<Triplet>& triplets, const Choice& choice, Share& share) {
  for (const Triplet& triplet : triplets) {
    const int32_t owner = choice.particle[triplet.hit[1]];
    const bool is_true = owner >= 0 && owner == choice.particle[triplet.hit[0]] &&
                         owner == choice.particle[triplet.hit[2]];
    ++share.counts[is_true];
    if (lot_of(triplet) < choice.shares[is_true])
      share.found.push_back(as_found(triplet, 0, 0, 0, 0));
  }
}

template <class Source>
void score(const Source& source, const std::vector<Triplet>& triplets, Filter& filter,
           const Choice& choice, Share& share) {
  alignas(64) Row features[Source::kFeatures + kOfATriplet * kMostHitFeatures];
  for (size_t first = 0; first < triplets.size(); first += kTile) {
    const int count = std::min<size_t>(kTile, triplets.size() - first);
    source.describe(&triplets[first], count, features);
    if (const auto* further = choice.features)
      describe_triplets(*further, &triplets[first], count,
                        features + choice.filter->widths[0] - kOfATriplet * further->count);
    const float* logits = filter.logits(features);
    for (int t = 0; t < count; ++t)
      if (logits[t] > choice.cut)
        share.found.push_back(as_found(triplets[first + t], logits[t], features[kKink][t],
                                       features[kCurvature][t], features[kImpact][t]));
  }
}

// Keeps the best `most` around each middle hit. Those from `start` on are grouped by that hit.
void keep_best(std::vector<Found>& found, size_t start, int most) {
  auto kept = found.begin() + start;
  for (auto first = kept; first != found.end();) {
    const auto last = std::find_if(
        first, found.end(), [=](const Found& each) { return each.hits[1] != first->hits[1]; });
    if (last - first > most)
      std::stable_sort(first, last, [](auto& a, auto& b) { return a.logit > b.logit; });
    for (auto each = first; each != last && each - first < most; ++each) *kept++ = *each;
    first = last;
  }
  found.erase(kept, found.end());
}

template <class Source>
class Job {
 public:
  Job(const Source& source, const Choice& choice)
      : source_(source),
        choice_(choice),
        shares((source.n_hits() + kHitsAShare - 1) / kHitsAShare) {}

  void work() noexcept {
    try {
      auto search = source_.search();
      std::unique_ptr<Filter> filter(choice_.filter ? new Filter(*choice_.filter) : nullptr);
      for (size_t at; status == HEPTRKX_DONE && (at = next_++) < shares.size();)
        fill(at, search, filter.get());
    } catch (const std::bad_alloc&) {
      status = HEPTRKX_NO_MEMORY;
    }
  }

 private:
  template <class Search>
  void fill(size_t at, Search& search, Filter* filter) {
    Share& share = shares[at];
    std::vector<Triplet> waiting;
    const int32_t end = std::min<int64_t>((at + 1) * kHitsAShare, source_.n_hits());
    for (int32_t middle = at * kHitsAShare; middle < end; ++middle) {
      const size_t before = waiting.size();
      if (middle % (choice_.passed_over + 1) == 0 && !search.around(middle, waiting)) {
        waiting.resize(before);
        if (++skipped > choice_.may_skip) {
          densest_hit = middle, status = HEPTRKX_TOO_DENSE;
          return;
        }
      }
      if (waiting.size() < 32 * kTile && middle + 1 < end) continue;
      if (filter) {
        const size_t start = share.found.size();
        score(source_, waiting, *filter, choice_, share);
        keep_best(share.found, start, choice_.most);
      } else {
        sample(waiting, choice_, share);
      }
      waiting.clear();
    }
    share.found.shrink_to_fit();
  }

  const Source& source_;
  const Choice& choice_;
  std::atomic<size_t> next_{0};

 public:
  std::vector<Share> shares;
  std::atomic<int32_t> status{HEPTRKX_DONE}, densest_hit{0}, skipped{0};
};

// Returns the handle for heptrkx_take_triplets, or null if the status is not HEPTRKX_DONE.
template <class MakeSource>
void* find(MakeSource make_source, const Choice& choice, int32_t threads, Result* result) try {
  const auto source = make_source();
  Job job(source, choice);
  std::vector<std::thread> helpers;
  helpers.reserve(threads);
  try {
    for (int at = 1; at < std::min<int64_t>(threads, job.shares.size()); ++at)
      helpers.emplace_back([&] { job.work(); });
  } catch (const std::system_error&) {  // fewer threads give the same result
  }
  job.work();
  for (std::thread& helper : helpers) helper.join();
  *result = {0, 0, 0, job.status, job.densest_hit, job.skipped};
  for (const Share& share : job.shares) {
    result->kept += share.found.size();
    result->fakes += share.counts[0], result->trues += share.counts[1];
  }
  return job.status == HEPTRKX_DONE ? new std::vector<Share>(std::move(job.shares)) : nullptr;
} catch (const std::bad_alloc&) {
  result->status = HEPTRKX_NO_MEMORY;
  return nullptr;
}

// `out` is [count, kCount].
template <int kCount, class Describe>
void describe_all(Describe describe, const int32_t* hits, int64_t count, float* out) {
  const auto* triplets = reinterpret_cast<const Triplet*>(hits);
  alignas(64) Row features[kCount];
  for (int64_t first = 0; first < count; first += kTile) {
    const int size = std::min<int64_t>(kTile, count - first);
    describe(triplets + first, size, features);
    for (int t = 0; t < size; ++t)
      for (int at = 0; at < kCount; ++at) *out++ = features[at][t];
  }
}

}  // namespace
}  // namespace heptrkx
