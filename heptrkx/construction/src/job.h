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

namespace heptrkx {
namespace {

constexpr int kSector = 128;  // middle hits that a thread takes at once

// Which of the triplets within the windows are kept.
struct Choice {
  const Perceptron* filter;  // those over `cut`, and at most the best `most` around a middle hit
  float cut;
  int32_t most;
  const int32_t* particle;  // or, without a filter, a share of the fake ones and one of the true
  float shares[2];
  int32_t may_skip;     // middle hits that are too dense to search around, before the job fails
  int32_t passed_over;  // for an estimate: so many middle hits after each that is searched
};

enum Status : int32_t { kDone, kTooDense, kNoMemory };

struct Result {
  int64_t kept, fakes, trues;  // without a filter, the last two count those within the windows
  int32_t status, culprit, skipped;
};

struct Sector {
  std::vector<Found> found;
  int64_t counts[2] = {0, 0};
};

// In [0, 1), and the same for the same hits.
float lot_of(const Triplet& triplet) {
  uint64_t mixed = 0;
  for (const int32_t hit : triplet.hit) {
    mixed = (mixed + hit + 1) * 0x9E3779B97F4A7C15;
    mixed ^= mixed >> 29;
  }
  return (mixed * 0x9E3779B97F4A7C15 >> 40) * 0x1p-24f;
}

void sample(const std::vector<Triplet>& triplets, const Choice& choice, Sector& sector) {
  for (const Triplet& triplet : triplets) {
    const int32_t owner = choice.particle[triplet.hit[1]];
    const bool is_true = owner >= 0 && owner == choice.particle[triplet.hit[0]] &&
                         owner == choice.particle[triplet.hit[2]];
    ++sector.counts[is_true];
    if (lot_of(triplet) < choice.shares[is_true]) sector.found.push_back({triplet, 0, 0, 0, 0});
  }
}

template <class Source>
void score(const Source& source, const std::vector<Triplet>& triplets, Filter& filter, float cut,
           Sector& sector) {
  alignas(64) Row features[Source::kFeatures];
  for (size_t first = 0; first < triplets.size(); first += kTile) {
    const int count = std::min<size_t>(kTile, triplets.size() - first);
    source.describe(&triplets[first], count, features);
    const float* logits = filter.logits(features);
    for (int t = 0; t < count; ++t)
      if (logits[t] > cut)
        sector.found.push_back({triplets[first + t], logits[t], features[kKink][t],
                                features[kCurvature][t], features[kImpact][t]});
  }
}

// Of those from `start` on, which are grouped by their middle hit.
void keep_best(std::vector<Found>& found, size_t start, int most) {
  auto kept = found.begin() + start;
  for (auto first = kept; first != found.end();) {
    const int32_t middle = first->triplet.hit[1];
    const auto last = std::find_if(
        first, found.end(), [=](const Found& each) { return each.triplet.hit[1] != middle; });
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
      : source_(source), choice_(choice), sectors((source.n_hits() + kSector - 1) / kSector) {}

  void work() noexcept {
    try {
      auto search = source_.search();
      std::unique_ptr<Filter> filter(choice_.filter ? new Filter(*choice_.filter) : nullptr);
      for (size_t at; status == kDone && (at = next_++) < sectors.size();)
        fill(at, search, filter.get());
    } catch (const std::bad_alloc&) {
      status = kNoMemory;
    }
  }

 private:
  template <class Search>
  void fill(size_t at, Search& search, Filter* filter) {
    Sector& sector = sectors[at];
    std::vector<Triplet> waiting;
    const int32_t end = std::min<int64_t>((at + 1) * kSector, source_.n_hits());
    for (int32_t middle = at * kSector; middle < end; ++middle) {
      const size_t before = waiting.size();
      if (middle % (choice_.passed_over + 1) == 0 && !search.around(middle, waiting)) {
        waiting.resize(before);
        if (++skipped > choice_.may_skip) {
          culprit = middle, status = kTooDense;
          return;
        }
      }
      if (waiting.size() < 32 * kTile && middle + 1 < end) continue;
      if (filter) {
        const size_t start = sector.found.size();
        score(source_, waiting, *filter, choice_.cut, sector);
        keep_best(sector.found, start, choice_.most);
      } else {
        sample(waiting, choice_, sector);
      }
      waiting.clear();
    }
    sector.found.shrink_to_fit();
  }

  const Source& source_;
  const Choice& choice_;
  std::atomic<size_t> next_{0};

 public:
  std::vector<Sector> sectors;
  std::atomic<int32_t> status{kDone}, culprit{0}, skipped{0};
};

// Returns what `take_triplets` must then be given, or null if the status is not kDone.
template <class MakeSource>
void* find(MakeSource make_source, const Choice& choice, int32_t threads, Result* result) try {
  const auto source = make_source();
  Job job(source, choice);
  std::vector<std::thread> helpers;
  helpers.reserve(threads);
  try {
    for (int at = 1; at < std::min<int64_t>(threads, job.sectors.size()); ++at)
      helpers.emplace_back([&] { job.work(); });
  } catch (const std::system_error&) {  // fewer threads give the same result
  }
  job.work();
  for (std::thread& helper : helpers) helper.join();
  *result = {0, 0, 0, job.status, job.culprit, job.skipped};
  for (const Sector& sector : job.sectors) {
    result->kept += sector.found.size();
    result->fakes += sector.counts[0], result->trues += sector.counts[1];
  }
  return job.status == kDone ? new std::vector<Sector>(std::move(job.sectors)) : nullptr;
} catch (const std::bad_alloc&) {
  result->status = kNoMemory;
  return nullptr;
}

// `out` is [count, kCount].
template <int kCount, class Describe>
void describe_all(Describe describe, const Triplet* triplets, int64_t count, float* out) {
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
