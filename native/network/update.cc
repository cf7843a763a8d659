// One step of Adam or SGD, with clipping, decay and the moving average. heptrkx/training/update.py
// has the same in TensorFlow's ops, for the other engines.
#include <cmath>
#include <numeric>

#include "workspace.h"

namespace heptrkx::network {
namespace {

constexpr int kMostParts = 64;
constexpr int64_t kLeastInAPart = 4096;

struct Extent {
  double squares = 0;
  float largest = 0;
};

Extent extent_of(const float* values, int64_t count) {
  constexpr int kChains = 8;
  double squares[kChains] = {};
  float largest[kChains] = {};
  const auto take = [&](int chain, float value) {
    squares[chain] += double(value) * value;
    largest[chain] = std::max(largest[chain], std::fabs(value));
  };
  int64_t i = 0;
  for (; i + kChains <= count; i += kChains)
    for (int chain = 0; chain < kChains; ++chain) take(chain, values[i + chain]);
  for (; i < count; ++i) take(0, values[i]);
  return {std::accumulate(squares, squares + kChains, 0.),
          *std::max_element(largest, largest + kChains)};
}

// Moves `count` weights, which are the vector's from `at` on. `scale` makes `total` the gradient.
void descend(const heptrkx_optimiser o, float* weights, const float* total, int64_t at, int count,
             float scale, const float* factors) {
  const float within = o.decays_apart ? 0 : o.decay, apart = factors[1] * (o.decay - within);
  const float of_mean = factors[2], of_square = o.square ? factors[3] : 0;
  across(count, [&] HEPTRKX_LANES {
    const Vec weight = lanes.get(weights + c);
    Vec change = lanes.get(total + at + c) * scale + within * weight;
    if (o.square) {
      const Vec mean = o.betas[0] * lanes.get(o.mean + at + c) + (1 - o.betas[0]) * change;
      const Vec square =
          o.betas[1] * lanes.get(o.square + at + c) + (1 - o.betas[1]) * (change * change);
      lanes.put(o.mean + at + c, mean), lanes.put(o.square + at + c, square);
      change = mean / (square_root(of_square * square) + o.epsilon);
    } else if (o.mean) {
      lanes.put(o.mean + at + c, change += o.betas[0] * lanes.get(o.mean + at + c));
    }
    lanes.put(weights + c, weight - (of_mean * change + apart * weight));
  });
}

void update(const heptrkx_optimiser& o, const float* total, const float* factors, float* figures,
            Crew& crew) {
  const int64_t size = std::accumulate(o.sizes, o.sizes + o.n_weights, int64_t(0));
  const int parts = int(std::clamp<int64_t>(size / kLeastInAPart, 1, kMostParts));
  Extent extents[kMostParts], whole;
  crew.run(parts, [&](int part) {
    const int64_t begin = size * part / parts;
    extents[part] = extent_of(total + begin, size * (part + 1) / parts - begin);
  });
  for (const Extent& part : extents)
    whole = {whole.squares + part.squares, std::max(whole.largest, part.largest)};

  const bool has_weight = total[size + 1] > 0;  // a step with no edges has nothing to learn from
  const float divisor = has_weight ? total[size + 1] : 1;
  const float loss = total[size] / divisor, norm = float(std::sqrt(whole.squares) / divisor);
  const bool sound = *o.sound > 0 && std::isfinite(loss) && std::isfinite(norm) &&
                     whole.largest / divisor < o.largest_gradient;
  figures[0] = loss, figures[1] = norm, figures[2] = *o.sound = sound;
  if (!sound) return;
  const float scale = (o.clip_norm ? o.clip_norm / std::max(norm, o.clip_norm) : 1) / divisor;
  crew.in_parts(size, parts, [&](int64_t begin, int64_t end) {
    for (int64_t k = 0, first = 0; k < o.n_weights; first += o.sizes[k++]) {
      const int64_t at = std::max(begin, first), count = std::min(end, first + o.sizes[k]) - at;
      if (count <= 0) continue;
      float* const weights = o.weights[k] + (at - first);
      if (has_weight) descend(o, weights, total, at, int(count), scale, factors);
      for (int64_t i = 0; o.average && i < count; ++i)
        o.average[at + i] += factors[0] * (weights[i] - o.average[at + i]);
    }
  });
}

}  // namespace
}  // namespace heptrkx::network

int32_t heptrkx_update(const heptrkx_optimiser* optimiser, const float* total, const float* factors,
                       float* figures, int32_t threads) {
  using namespace heptrkx::network;
  return in_a_workspace(threads, [&](Workspace& workspace) {
    update(*optimiser, total, factors, figures, workspace.crew);
  });
}
