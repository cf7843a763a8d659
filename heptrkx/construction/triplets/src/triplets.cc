// The functions that kernel.py calls. No pair is ever stored, and a triplet only if it is kept, so
// memory follows the result and not the combinatorics. Each middle hit is done on its own, so the
// result does not depend on the number of threads or on how the hits are shared out.
#include <atomic>
#include <memory>
#include <new>
#include <system_error>
#include <thread>

#include "edges.h"
#include "filter.h"
#include "search.h"

namespace heptrkx {
namespace {

constexpr int kSector = 128;  // middle hits, next to each other in phi, that a thread takes at once

// Which of the triplets within the windows are kept.
struct Choice {
  const Perceptron* filter;  // those over `cut`, and at most the best `most` around a middle hit
  float cut;
  int32_t most;
  const int32_t* particle;  // or, without a filter, a share of the fake ones and one of the true
  float shares[2];
};

enum Status : int32_t { kDone, kTooDense, kNoMemory };

struct Result {
  int64_t kept, fakes, trues;  // without a filter, the last two count those within the windows
  int32_t status, culprit;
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

void score(const Event& event, const std::vector<Triplet>& triplets, Filter& filter, float cut,
           Sector& sector) {
  alignas(64) Row features[kFeatures];
  for (size_t first = 0; first < triplets.size(); first += kTile) {
    const int count = std::min<size_t>(kTile, triplets.size() - first);
    describe(event, &triplets[first], count, features);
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

class Job {
 public:
  Job(const Event& event, const Windows& windows, const uint8_t* usable, const Choice& choice)
      : event_(event),
        windows_(windows),
        usable_(usable),
        choice_(choice),
        layers_(layers_of(event, windows, usable)),
        sectors((event.n_hits + kSector - 1) / kSector) {}

  void work() noexcept {
    try {
      Search search(event_, windows_, layers_);
      std::unique_ptr<Filter> filter(choice_.filter ? new Filter(*choice_.filter) : nullptr);
      for (size_t at; status == kDone && (at = next_++) < sectors.size();)
        fill(at, search, filter.get());
    } catch (const std::bad_alloc&) {
      status = kNoMemory;
    }
  }

 private:
  void fill(size_t at, Search& search, Filter* filter) {
    Sector& sector = sectors[at];
    std::vector<Triplet> waiting;
    const int32_t end = std::min<int64_t>((at + 1) * kSector, event_.n_hits);
    for (int32_t middle = at * kSector; middle < end; ++middle) {
      if (usable_[middle] && !search.around(middle, waiting)) {
        culprit = middle, status = kTooDense;
        return;
      }
      if (waiting.size() < 32 * kTile && middle + 1 < end) continue;
      if (filter) {
        const size_t start = sector.found.size();
        score(event_, waiting, *filter, choice_.cut, sector);
        keep_best(sector.found, start, choice_.most);
      } else {
        sample(waiting, choice_, sector);
      }
      waiting.clear();
    }
    sector.found.shrink_to_fit();
  }

  const Event& event_;
  const Windows& windows_;
  const uint8_t* usable_;
  const Choice& choice_;
  const std::vector<Layer> layers_;
  std::atomic<size_t> next_{0};

 public:
  std::vector<Sector> sectors;
  std::atomic<int32_t> status{kDone}, culprit{0};
};

}  // namespace

extern "C" {

// Returns what `take_triplets` must then be given, or null if the status is not kDone.
void* find_triplets(const Event* event, const Windows* windows, const uint8_t* usable,
                    const Choice* choice, int32_t threads, Result* result) {
  try {
    Job job(*event, *windows, usable, *choice);
    std::vector<std::thread> helpers;
    helpers.reserve(threads);
    try {
      for (int at = 1; at < std::min<int64_t>(threads, job.sectors.size()); ++at)
        helpers.emplace_back(&Job::work, &job);
    } catch (const std::system_error&) {  // fewer threads give the same result
    }
    job.work();
    for (std::thread& helper : helpers) helper.join();
    *result = {0, 0, 0, job.status, job.culprit};
    for (const Sector& sector : job.sectors) {
      result->kept += sector.found.size();
      result->fakes += sector.counts[0], result->trues += sector.counts[1];
    }
    return job.status == kDone ? new std::vector<Sector>(std::move(job.sectors)) : nullptr;
  } catch (const std::bad_alloc&) {
    result->status = kNoMemory;
    return nullptr;
  }
}

// Copies them to `out`, unless that is null, and frees them.
void take_triplets(void* found, Found* out) {
  const std::unique_ptr<std::vector<Sector>> sectors(static_cast<std::vector<Sector>*>(found));
  if (!out) return;
  for (const Sector& sector : *sectors)
    out = std::copy(sector.found.begin(), sector.found.end(), out);
}

int32_t mark_used(const Found* found, int64_t count, int32_t n_hits, uint8_t* used) try {
  mark_used_hits(found, count, n_hits, used);
  return kDone;
} catch (const std::bad_alloc&) {
  return kNoMemory;
}

// `ends` and `features` need room for 2 * count edges. Returns how many there are, or -1.
int64_t make_edges(const Found* found, int64_t count, int64_t of_first_pass, int32_t n_hits,
                   float cut, int32_t* ends, EdgeFeatures* features) try {
  return edges_of(found, count, of_first_pass, n_hits, cut, ends, features);
} catch (const std::bad_alloc&) {
  return -1;
}

int32_t feature_count() { return kFeatures; }

// `out` is [count, kFeatures].
void describe_triplets(const Event* event, const Triplet* triplets, int64_t count, float* out) {
  alignas(64) Row features[kFeatures];
  for (int64_t first = 0; first < count; first += kTile) {
    const int size = std::min<int64_t>(kTile, count - first);
    describe(*event, triplets + first, size, features);
    for (int t = 0; t < size; ++t)
      for (int at = 0; at < kFeatures; ++at) *out++ = features[at][t];
  }
}

}  // extern "C"
}  // namespace heptrkx
