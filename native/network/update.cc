// One step of Shampoo, Adam or SGD, with clipping, decay and the moving average.
// heptrkx/training/update.py has the same in TensorFlow's ops, for the other engines.
#include <cmath>
#include <numeric>

#include "shampoo.h"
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

// Works out the changes of `count` weights, which are the vector's from `at` on. `scale` makes
// `total` the gradient.
void find_changes(const heptrkx_optimiser o, const float* weights, const float* total, int64_t at,
                  int count, float scale, const float* factors, float* changes) {
  const float decay = o.decays_apart ? 0 : o.decay;
  const float of_mean = factors[2], of_square = o.square ? factors[3] : 0;
  across(count, [&] HEPTRKX_LANES {
    Vec change = lanes.get(total + at + c) * scale + decay * lanes.get(weights + c);
    if (o.square) {
      Vec mean = o.betas[0] * lanes.get(o.mean + at + c) + (1 - o.betas[0]) * change;
      const Vec square =
          o.betas[1] * lanes.get(o.square + at + c) + (1 - o.betas[1]) * (change * change);
      lanes.put(o.mean + at + c, mean), lanes.put(o.square + at + c, square);
      if (o.looks_ahead) mean = o.betas[0] * mean + (1 - o.betas[0]) * change;
      change = mean / (square_root(of_square * square) + o.epsilon);
    } else if (o.mean) {
      lanes.put(o.mean + at + c, change += o.betas[0] * lanes.get(o.mean + at + c));
    }
    lanes.put(changes + at + c, of_mean * change);
  });
}

bool blocks_fit(const heptrkx_optimiser& o) {
  const int64_t size = std::accumulate(o.sizes, o.sizes + o.n_weights, int64_t(0));
  const auto within = [](int64_t x, int64_t least, int64_t most) {
    return least <= x && x <= most;
  };
  return std::all_of(o.blocks, o.blocks + o.n_blocks, [&](const heptrkx_block& b) {
    return o.square && within(b.rows, 1, shampoo::kSide) && within(b.columns, 1, shampoo::kSide) &&
           within(b.stride, b.columns, size) &&
           within(b.first, 0, size - (b.rows - 1) * b.stride - b.columns);
  });
}

void update(const heptrkx_optimiser& o, const float* total, const float* factors, float* figures,
            Workspace& workspace) {
  Crew& crew = workspace.crew;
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
  const auto in_runs = [&](const auto& body) {  // of neighbouring weights
    crew.in_parts(size, parts, [&](int64_t begin, int64_t end) {
      for (int64_t k = 0, first = 0; k < o.n_weights; first += o.sizes[k++]) {
        const int64_t at = std::max(begin, first), count = std::min(end, first + o.sizes[k]) - at;
        if (count > 0) body(o.weights[k] + (at - first), at, int(count));
      }
    });
  };
  float* const changes =
      reinterpret_cast<float*>(workspace.region.hold(ceil_div(4 * size, kLine) * kLine));
  if (has_weight) {
    in_runs([&](const float* weights, int64_t at, int count) {
      find_changes(o, weights, total, at, count, scale, factors, changes);
    });
    if (o.n_blocks)
      crew.run(o.n_blocks, [&](int k) { shampoo::turn(o, k, total, scale, factors[1], changes); });
  }
  const float decay = o.decays_apart ? factors[1] * o.decay : 0;
  in_runs([&](float* weights, int64_t at, int count) {
    for (int i = 0; has_weight && i < count; ++i)
      weights[i] -= changes[at + i] + decay * weights[i];
    for (int i = 0; o.average && i < count; ++i)
      o.average[at + i] += factors[0] * (weights[i] - o.average[at + i]);
  });
}

}  // namespace
}  // namespace heptrkx::network

int32_t heptrkx_update(const heptrkx_optimiser* optimiser, const float* total, const float* factors,
                       float* figures, int32_t threads) {
  using namespace heptrkx::network;
  if (!blocks_fit(*optimiser)) return HEPTRKX_BAD_INPUT;
  return in_a_workspace(threads, [&](Workspace& workspace) {
    update(*optimiser, total, factors, figures, workspace);
  });
}
