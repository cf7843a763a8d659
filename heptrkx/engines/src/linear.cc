// The linear operations around a Block: projections of rows, and sums of edges into nodes.
#include "sweep.h"

namespace heptrkx {

int vector_lanes() { return kLanes; }

int64_t first_bad_edge(const Edges& edges, int64_t rows) {
  uint32_t largest = 0;  // a negative index turns into a large one
  for (const int32_t* ends : edges.ends)
    for (int64_t row = 0; row < rows; ++row) largest = std::max(largest, uint32_t(ends[row]));
  if (largest < std::min<int64_t>(edges.nodes, INT32_MAX)) return -1;
  for (int64_t row = 0; row < rows; ++row)
    for (const int32_t* ends : edges.ends)
      if (ends[row] < 0 || ends[row] >= edges.nodes) return row;
  return -1;
}

void sum_edges(Matrix values, int64_t rows, const Edges& edges, float* const sums[kEnds],
               const Workers& workers) {
  const NodeSums adder{edges, {sums[0], sums[1]}, values.width, values.data};
  Sweep(rows).run(workers, &adder, [](const Task&) {});
}

void project(Matrix input, int64_t rows, const std::vector<Matrix>& weights,
             const std::vector<float*>& outs, const Workers& workers) {
  std::vector<Packed> packed;
  int widest = 1;
  for (const Matrix& w : weights) {
    packed.emplace_back(rows_of(w.data, w.width), input.width, w.width);
    widest = std::max(widest, w.width);
  }
  Sweep(rows).run(workers, nullptr, [&](const Task& task) {
    float* memory = scratch<Tile>(Tile::floats(widest));
    const Tile product = Tile::carve(memory, widest);
    Lookahead ahead;
    task.tiles([&](int64_t row, int count) {
      const int64_t next = row + count, stop = std::min(next + count, task.horizon);
      ahead.clear();
      ahead.add(input.data, next, stop, input.width);
      for (size_t k = 0; k < weights.size(); ++k) ahead.add(outs[k], next, stop, weights[k].width);
      const Factor<Values> values(input.data + row * input.width, input.width, count, input.width);
      for (size_t k = 0; k < weights.size(); ++k)
        multiply_out(values, packed[k], count, kFromZero, outs[k] + row * weights[k].width,
                     weights[k].width, product, ahead);
    });
  });
}

void project_backward(Matrix input, int64_t rows, const std::vector<Matrix>& weights,
                      const std::vector<const float*>& upstream, float* d_input,
                      const std::vector<float*>& d_weights, const Workers& workers) {
  const Sweep sweep(rows);
  std::vector<Packed> transposed;
  std::vector<size_t> offsets;
  Accumulators sums;
  int widest = 1;
  for (size_t k = 0; k < weights.size(); ++k) {
    const Matrix& w = weights[k];
    transposed.emplace_back(columns_of(w.data, w.width), w.width, input.width);
    offsets.push_back(sums.reserve(d_weights[k], input.width, w.width));
    widest = std::max(widest, w.width);
  }
  sums.allocate(sweep.slots());
  sweep.run(workers, nullptr, [&](const Task& task) {
    float* memory = scratch<Tile>(Tile::floats(widest) + Tile::floats(input.width));
    Tile d_out = Tile::carve(memory, widest);
    const Tile d_in = Tile::carve(memory, input.width);
    float* slot = sums.of(task);
    Lookahead ahead;
    task.tiles([&](int64_t row, int count) {
      const int64_t next = row + count, stop = std::min(next + count, task.horizon);
      ahead.clear();
      for (size_t k = 0; k < weights.size(); ++k)
        ahead.add(upstream[k], next, stop, weights[k].width);
      ahead.add(input.data, next, stop, input.width);
      ahead.add(d_input, next, stop, input.width);
      const Factor<Values> values(input.data + row * input.width, input.width, count, input.width);
      for (size_t k = 0; k < weights.size(); ++k) {
        const int width = weights[k].width;
        d_out.width = padded(width);
        read_tile(d_out, upstream[k] + row * width, count, width);
        values.add_transposed_times(d_out, slot + offsets[k], Tile::stride_for(width), ahead);
        Factor<Derivatives>(d_out.data, d_out.stride, count, width)
            .times(transposed[k], k ? d_in.itself() : kFromZero, d_in.data, d_in.stride, ahead);
      }
      write_tile(d_in, d_input + row * input.width, count, input.width);
    });
  });
  sums.finish(workers);
}

}  // namespace heptrkx
