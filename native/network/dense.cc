// The dense layer that follows a convolution's sums.
#include "hops.h"
#include "products.h"
#include "sweep.h"

namespace heptrkx {
namespace {

int widest_of(const Dense& layer) {
  int widest = layer.width;
  for (const Matrix& input : layer.inputs) widest = std::max(widest, input.width);
  return widest;
}

}  // namespace

void dense(const Dense& layer, const float* bias, float* out, const Workers& workers) {
  const int width = layer.width;
  std::vector<Weight> packed;
  for (size_t k = 0; k < layer.inputs.size(); ++k)
    packed.push_back(
        Weight::of(layer.weights[k], layer.inputs[k].width, width, {layer.precision, false}));
  std::vector<float> start(padded(width));
  if (bias) std::copy_n(bias, width, start.begin());
  Sweep(layer.rows, widest_of(layer)).run(workers, nullptr, [&](const Task& task) {
    float* memory = scratch<Tile>(Tile::floats(width));
    const Tile sum = Tile::carve(memory, width);
    Lookahead ahead;
    task.tiles([&](int64_t row, int count, int64_t next_end) {
      ahead.clear();
      ahead.add(out, row, row + count, width);
      for (const Matrix& input : layer.inputs)
        ahead.add(input.data, row + count, next_end, input.width);
      for (size_t k = 0; k < packed.size(); ++k)
        packed[k].multiply(Rows::of(layer.inputs[k].data, row, count, layer.inputs[k].width),
                           k ? Start::of(sum) : Start{start.data(), 0}, sum.data, sum.stride,
                           ahead);
      if (!bias) return write_tile(sum, out + row * width, count);
      for (int i = 0; i < count; ++i)
        across(width, [&] HEPTRKX_LANES {
          lanes.put(out + (row + i) * width + c, relu(load(sum.row(i) + c)));
        });
    });
  });
}

void dense_backward(const Dense& layer, const float* out, const float* d_out,
                    const std::vector<float*>& d_inputs, const std::vector<float*>& d_weights,
                    float* d_bias, const Workers& workers) {
  const Method method{layer.precision, false};
  const int width = layer.width, widest = widest_of(layer);
  std::vector<Weight> transposed;
  std::vector<size_t> offsets;
  Accumulators sums;
  const size_t bias_offset = sums.reserve(d_bias, 1, width);
  for (size_t k = 0; k < layer.inputs.size(); ++k) {
    const int depth = layer.inputs[k].width;
    offsets.push_back(sums.reserve(d_weights[k], depth, width));
    if (!d_inputs.empty())
      transposed.push_back(Weight::transposed(layer.weights[k], depth, width, method));
  }
  const Sweep sweep(layer.rows, widest);
  sums.allocate(sweep.slots());
  sweep.run(workers, nullptr, [&](const Task& task) {
    float* memory = scratch<Tile>(Tile::floats(width) + Tile::floats(widest));
    const Tile d_sum = Tile::carve(memory, width), spare = Tile::carve(memory, widest);
    float* slot = sums.of(task);
    Lookahead ahead;
    task.tiles([&](int64_t row, int count, int64_t next_end) {
      ahead.clear();
      for (const Matrix& input : layer.inputs)
        ahead.add(input.data, row + count, next_end, input.width);
      ahead.add(d_out, row + count, next_end, width);
      ahead.add(out, row + count, next_end, width);
      read_tile(d_sum, d_out + row * width, count);
      for (int i = 0; out && i < count; ++i)
        across(width, [&] HEPTRKX_LANES {
          const Vec given = load(d_sum.row(i) + c);
          const Vec passed = lanes.get(out + (row + i) * width + c) > Vec{} ? given : Vec{};
          store(d_sum.row(i) + c, passed);
          store(slot + bias_offset + c, load(slot + bias_offset + c) + passed);
        });
      for (size_t k = 0; k < layer.inputs.size(); ++k) {
        const Matrix& input = layer.inputs[k];
        add_outer_products(Rows::of(input.data, row, count, input.width), d_sum.rows(count),
                           slot + offsets[k], method, ahead);
        if (!d_inputs.empty())
          transposed[k].multiply_out(d_sum.rows(count), kFromZero, d_inputs[k] + row * input.width,
                                     spare, ahead);
      }
    });
  });
  sums.finish(workers);
}

}  // namespace heptrkx
