// The trained perceptron, on a tile of triplets at a time, with a triplet in each vector lane.
#pragma once

#include <vector>

#include "features.h"

namespace heptrkx {

struct Perceptron {
  const float* weights;   // for each layer [inputs, outputs], and then its [outputs] biases
  const int32_t* widths;  // n_layers + 1, from kFeatures to 1
  int32_t n_layers;
};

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
#if defined(__AVX512F__)
  static constexpr int kLanes = 16, kVectors = 4, kUnits = 4;
#elif defined(__AVX__)
  static constexpr int kLanes = 8, kVectors = 2, kUnits = 4;
#else
  static constexpr int kLanes = 4, kVectors = 2, kUnits = 4;
#endif
  typedef float Vector __attribute__((vector_size(4 * kLanes), may_alias));
  struct alignas(64) AlignedRow {
    Row row;
  };

  template <int kCount>
  static void units(const Row* in, int inputs, const float* weights, int stride, float floor,
                    Row* out) {
    for (int first = 0; first < kTile; first += kLanes * kVectors) {
      Vector sums[kCount][kVectors];
      for (int u = 0; u < kCount; ++u)
        for (int v = 0; v < kVectors; ++v) sums[u][v] = Vector{} + weights[inputs * stride + u];
      for (int i = 0; i < inputs; ++i) {
        const Vector* values = reinterpret_cast<const Vector*>(in[i] + first);
        for (int u = 0; u < kCount; ++u)
          for (int v = 0; v < kVectors; ++v) sums[u][v] += values[v] * weights[i * stride + u];
      }
      const Vector least = Vector{} + floor;
      for (int u = 0; u < kCount; ++u)
        for (int v = 0; v < kVectors; ++v)
          reinterpret_cast<Vector*>(out[u] + first)[v] = sums[u][v] > least ? sums[u][v] : least;
    }
  }

  Perceptron model_;
  int widest_;
  std::vector<AlignedRow> values_;
};

}  // namespace heptrkx
