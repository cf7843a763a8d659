// Fitting lists of tracks, for their parameters or for what they say of the detector.
#include <atomic>
#include <new>
#include <numeric>

#include "../sampling/threads.h"
#include "track_batch.h"

using namespace heptrkx;

namespace {

constexpr int64_t kMostHits = 1000;      // of a track that is fitted, which bounds the memory
constexpr int64_t kTracksAThread = 256;  // fewer are not worth starting one

constexpr size_t kPool = 128;  // tracks that are sorted into batches
constexpr int kSums = 8;       // of each surface's evidence

struct TrackList {
  const Detector detector;
  const heptrkx_fit_hit* hits;
  const int64_t* offsets;
  const heptrkx_true_start* truth;

  int64_t size_of(int64_t track) const { return offsets[track + 1] - offsets[track]; }

  bool is_sound(int64_t n_tracks) const {
    if (!heptrkx::is_sound(detector) || offsets[0] != 0) return false;
    if (!std::is_sorted(offsets, offsets + n_tracks + 1)) return false;
    return std::all_of(hits, hits + offsets[n_tracks], [&](const heptrkx_fit_hit& hit) {
      return has_surface(detector, hit.surface);
    });
  }

  // Calls finish(batch, lane, track) for each of these tracks that can be fitted. Returns false if
  // there is no memory.
  template <class Finish>
  bool fit(int64_t begin, int64_t end, Finish finish) const try {
    std::vector<int64_t> order(end - begin);
    std::iota(order.begin(), order.end(), begin);
    std::stable_sort(order.begin(), order.end(),
                     [&](int64_t a, int64_t b) { return size_of(a) < size_of(b); });
    TrackBatch batch(detector, hits);
    std::vector<FirstGuess> pool(std::min<size_t>(kPool, order.size()));
    std::vector<std::pair<double, const FirstGuess*>> waiting;
    for (size_t at = 0; at < order.size() && size_of(order[at]) <= kMostHits; ++at) {
      if (FirstGuess& guess = pool[waiting.size()]; guess.make(detector, hits, offsets, order[at]))
        waiting.emplace_back(larger(std::fabs(guess.qop), 0.0), &guess);
      const bool is_last = at + 1 == order.size() || size_of(order[at + 1]) != size_of(order[at]);
      if (waiting.size() < pool.size() && !is_last) continue;
      // Soft tracks need more steps and more rounds, for which a batch's other tracks would wait.
      std::sort(waiting.begin(), waiting.end());
      for (size_t first = 0; first < waiting.size(); first += kTracks) {
        const int count = std::min<size_t>(kTracks, waiting.size() - first);
        for (int lane = 0; lane < count; ++lane) batch.guesses[lane] = waiting[first + lane].second;
        batch.fit(count, truth, [&](int lane) { finish(batch, lane, batch.guesses[lane]->track); });
      }
      waiting.clear();
    }
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }
};

// A batch's tracks after their last step. All lanes are done at once, for each new solution.
struct Results {
  State perigee, last;
  Points bending;
  struct Residual {
    Reals u, v;
  };
  std::vector<Residual> residuals;  // of each node
  int64_t solution = -1;

  void update(const Detector& detector, const TrackBatch& batch) {
    if (solution == batch.solutions) return;
    solution = batch.solutions;
    perigee = batch.nodes[0].reference, last = batch.nodes.back().reference;
    perigee.move_by(batch.nodes[0].deviation), last.move_by(batch.nodes.back().deviation);
    Target::z_axis(detector).approach(detector, perigee);
    bending = perigee.bending(field_at(detector, perigee.position));
    residuals.resize(batch.nodes.size());
    for (size_t at = 1; at < batch.nodes.size(); ++at) {
      const Node& node = batch.nodes[at];
      const Measurement& hit = batch.measurements[at];
      const Points miss = node.frame.u * (node.measured_u - node.deviation[kOffsetU]) +
                          node.frame.v * (node.measured_v - node.deviation[kOffsetV]);
      const Points normal = hit.u.cross(hit.v);
      const Reals cosine = node.frame.along.dot(normal);
      const Points within =
          miss - node.frame.along * (miss.dot(normal) * cosine / (cosine * cosine + 1e-12));
      residuals[at] = {within.dot(hit.u), within.dot(hit.v)};
    }
  }

  void write_residuals(const TrackBatch& batch, int lane, heptrkx_residual* written) const {
    for (size_t at = 1; at < residuals.size(); ++at)
      written[batch.guesses[lane]->points[at - 1].hit] = {
          residuals[at].u[lane], residuals[at].v[lane], !batch.measurements[at].is_used[lane]};
  }
};

bool is_usable(const heptrkx_fit& fit) {
  double sum = std::accumulate(fit.parameters, fit.parameters + kParameters, fit.chi2);
  sum = std::accumulate(fit.covariance, fit.covariance + 15, sum);
  for (int diagonal : {0, 5, 9, 12, 14}) sum += fit.covariance[diagonal] > 0 ? 0 : NAN;
  return std::isfinite(sum);
}

// Adds one squared pull to a pair of sums. Clipping it keeps the tails from widening the core.
void add_pull(double found, double expected, double share, double* sums) {
  constexpr double kClip = 6.25, kClippedMean = 0.9776;
  if (!(expected > 0 && found >= 0 && share > 0)) return;
  sums[0] += share * smaller(found, kClip * expected), sums[1] += share * kClippedMean * expected;
}

void add_evidence(const Detector& detector, const TrackBatch& batch, int lane, double* evidence) {
  for (size_t at = 0; at < batch.nodes.size(); ++at) {
    const Node& node = batch.nodes[at];
    const Measurement& hit = batch.measurements[at];
    const int32_t surface = batch.surface_of(at, lane);
    if (at) {
      const Ellipse found = node.weight.around(node.squared_residual());
      const Ellipse expected =
          node.weight + node.weight.around(offsets_in(node.covariance)) * all(-1);
      double* sums = evidence + kSums * surface;
      add_pull(found.dot(hit.errors.by_u)[lane], expected.dot(hit.errors.by_u)[lane], 1, sums + 2);
      const double in_v[] = {found.dot(hit.errors.by_v)[lane], expected.dot(hit.errors.by_v)[lane]};
      add_pull(in_v[0], in_v[1], 1 - hit.errors.head_on_share[lane], sums + 4);
      add_pull(in_v[0], in_v[1], hit.errors.head_on_share[lane], sums + 6);
    }
    if (at + 1 == batch.nodes.size()) break;
    const auto add_kink = [&](int first, double share, int32_t to) {
      for (const NoiseFit* fit : {node.noises + first, node.noises + first + 1})
        add_pull(fit->found[lane], fit->expected[lane], share, evidence + kSums * to);
    };
    const Segment segment = batch.segment_from(at, lane);
    const Material material(detector, segment, batch.slab_of(at, lane));
    const double own_share = material.at_start > 0 ? material.own / material.at_start : 0;
    if (at) add_kink(Link::kFirstKink, own_share, surface);
    segment.for_each_crossing(detector, [&](int32_t crossed, double, Slab slab) {
      const double share = slab.scattering() / material.crossed;
      add_kink(Link::kFirstKink, share * (1 - own_share), crossed);
      add_kink(Link::kSecondKink, share, crossed);
    });
  }
}

}  // namespace

int32_t heptrkx_fit_tracks(const heptrkx_detector* detector, const heptrkx_fit_hit* hits,
                           const int64_t* offsets, int64_t n_tracks, heptrkx_fit* fits,
                           heptrkx_residual* residuals, int32_t threads) {
  const TrackList list{Detector(*detector), hits, offsets, nullptr};
  if (!list.is_sound(n_tracks)) return HEPTRKX_BAD_INPUT;
  std::fill(fits, fits + n_tracks, heptrkx_fit{});
  std::fill(residuals, residuals + offsets[n_tracks], heptrkx_residual{NAN, NAN, false});
  std::atomic<bool> had_memory = true;
  const int64_t used = std::clamp<int64_t>(n_tracks / kTracksAThread, 1, std::max(threads, 1));
  in_threads(n_tracks, used, [&](int64_t begin, int64_t end) {
    Results results;
    const auto finish = [&](const TrackBatch& batch, int lane, int64_t track) {
      results.update(list.detector, batch);
      const Node &first = batch.nodes[0], &last = batch.nodes.back();
      heptrkx_fit fit{
          {},   {}, batch.chi2[lane], batch.ndf(lane), batch.holes[lane], batch.outliers[lane],
          true, {}};
      write_perigee(list.detector, results.perigee, results.bending, first.reference.direction,
                    first.covariance, lane, fit);
      const int32_t surface = batch.surface_of(batch.nodes.size() - 1, lane);
      write_state(results.last, last.covariance, lane, surface, fit.last);
      if (is_usable(fit)) fits[track] = fit, results.write_residuals(batch, lane, residuals);
    };
    if (!list.fit(begin, end, finish)) had_memory = false;
  });
  return had_memory ? HEPTRKX_DONE : HEPTRKX_NO_MEMORY;
}

int32_t heptrkx_weigh_detector(const heptrkx_detector* detector, const heptrkx_fit_hit* hits,
                               const int64_t* offsets, int64_t n_tracks,
                               const heptrkx_true_start* truth, double* evidence) {
  const TrackList list{Detector(*detector), hits, offsets, truth};
  if (!list.is_sound(n_tracks)) return HEPTRKX_BAD_INPUT;
  const auto finish = [&](const TrackBatch& batch, int lane, int64_t) {
    add_evidence(list.detector, batch, lane, evidence);
  };
  return list.fit(0, n_tracks, finish) ? HEPTRKX_DONE : HEPTRKX_NO_MEMORY;
}
