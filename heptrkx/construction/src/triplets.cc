// The functions that Python calls, for `build.method` triplets and learned.
#include "job.h"
#include "neighbour_search.h"
#include "search.h"

namespace heptrkx {
namespace {

// Triplets within the windows around the beam. No pair is ever stored.
struct InWindows {
  static constexpr int kFeatures = heptrkx::kFeatures;
  const Event& event;
  const Windows& windows;
  const uint8_t* usable;
  std::vector<Layer> layers;

  int32_t n_hits() const { return event.n_hits; }
  Search search() const { return {event, windows, usable, layers}; }
  void describe(const Triplet* triplets, int count, Row* out) const {
    heptrkx::describe(event, triplets, count, out);
  }
};

// Triplets of two pairs of neighbours that follow each other.
struct OfNeighbours {
  static constexpr int kFeatures = general::kFeatures;
  const general::Event& event;
  const general::Neighbours& neighbours;

  int32_t n_hits() const { return event.n_hits; }
  general::Search search() const { return {event, neighbours}; }
  void describe(const Triplet* triplets, int count, Row* out) const {
    general::describe(event, triplets, count, out);
  }
};

}  // namespace

extern "C" {

void* find_triplets(const Event* event, const Windows* windows, const uint8_t* usable,
                    const Choice* choice, int32_t threads, Result* result) {
  return find(
      [=] { return InWindows{*event, *windows, usable, layers_of(*event, *windows, usable)}; },
      *choice, threads, result);
}

void* find_among_neighbours(const general::Event* event, const general::Neighbours* neighbours,
                            const Choice* choice, int32_t threads, Result* result) {
  return find([=] { return OfNeighbours{*event, *neighbours}; }, *choice, threads, result);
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
int32_t general_feature_count() { return general::kFeatures; }

void describe_triplets(const Event* event, const Triplet* triplets, int64_t count, float* out) {
  describe_all<kFeatures>([=](auto... tile) { describe(*event, tile...); }, triplets, count, out);
}

void describe_in_general(const general::Event* event, const Triplet* triplets, int64_t count,
                         float* out) {
  describe_all<general::kFeatures>([=](auto... tile) { general::describe(*event, tile...); },
                                   triplets, count, out);
}

}  // extern "C"
}  // namespace heptrkx
