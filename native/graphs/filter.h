// The trained perceptron, on a tile of triplets at a time, with a triplet in each vector lane.
#pragma once

#include <vector>

#include "helix_features.h"
#include "lanes.h"

namespace heptrkx {

using Perceptron = heptrkx_perceptron;

class Filter {
 public:
  explicit Filter(const Perceptron& model)
      : model_(model),
        widest_(*std::max_element(model.widths, model.widths + model.n_layers + 1)),
        values_(2 * widest_) {}

  // Every layer but the last ends in a ReLU.
  const float* logits(const Row* features) {
    const float* weights = model_.weights;
    const Row* in = features;
    for (int layer = 0; layer < model_.n_layers; ++layer) {
      const int inputs = model_.widths[layer], outputs = model_.widths[layer + 1];
      const float floor = layer + 1 < model_.n_layers ? 0 : -INFINITY;
      Row* out = &values_[layer % 2 * widest_].row;
      int at = 0;
      for (; at + kUnits <= outputs; at += kUnits)
        units<kUnits>(in, inputs, weights + at, outputs, floor, out + at);
      for (; at < outputs; ++at) units<1>(in, inputs, weights + at, outputs, floor, out + at);
      weights += (inputs + 1) * outputs, in = out;
    }
    return in[0];
  }

 private:
  // As many sums as the registers hold.
  static constexpr int kVectors = kLanes == 16 ? 4 : 2, kUnits = 4;
  struct alignas(64) AlignedRow {
    Row row;
  };

  template <int kCount>
  static void units(const Row* in, int inputs, const float* weights, int stride, float floor,
                    Row* out) {
    for (int first = 0; first < kTile; first += kLanes * kVectors) {
      Lanes sums[kCount][kVectors];
      for (int u = 0; u < kCount; ++u)
        for (int v = 0; v < kVectors; ++v) sums[u][v] = Lanes{} + weights[inputs * stride + u];
      for (int i = 0; i < inputs; ++i) {
        const Lanes* values = reinterpret_cast<const Lanes*>(in[i] + first);
        for (int u = 0; u < kCount; ++u)
          for (int v = 0; v < kVectors; ++v) sums[u][v] += values[v] * weights[i * stride + u];
      }
      const Lanes least = Lanes{} + floor;
      for (int u = 0; u < kCount; ++u)
        for (int v = 0; v < kVectors; ++v)
          reinterpret_cast<Lanes*>(out[u] + first)[v] = higher(sums[u][v], least);
    }
  }

  Perceptron model_;
  int widest_;
  std::vector<AlignedRow> values_;
};

}  // namespace heptrkx
