// The linear operations around a Block: projections of rows, and sums of edges into nodes.
#include "products.h"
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
  const NodeTables tables{edges, {sums[0], sums[1]}, values.width};
  Sweep(rows, values.width).run(workers, &tables, [&](const Task& task) {
    task.sums->add(task.begin,
                   Rows::of(values.data, task.begin, int(task.end - task.begin), values.width));
  });
}

void project(Matrix input, int64_t rows, const std::vector<Matrix>& weights,
             const std::vector<float*>& outs, Precision precision, const Workers& workers) {
  std::vector<Weight> packed;
  int widest = input.width;
  for (const Matrix& w : weights) {
    packed.push_back(Weight::of(w.data, input.width, w.width, {precision, true}));
    widest = std::max(widest, w.width);
  }
  Sweep(rows, widest).run(workers, nullptr, [&](const Task& task) {
    float* memory = scratch<Tile>(Tile::floats(widest));
    const Tile spare = Tile::carve(memory, widest);
    Lookahead ahead;
    task.tiles([&](int64_t row, int count, int64_t next_end) {
      ahead.clear();
      ahead.add(input.data, row + count, next_end, input.width);
      for (size_t k = 0; k < weights.size(); ++k)
        ahead.add(outs[k], row + count, next_end, weights[k].width);
      for (size_t k = 0; k < weights.size(); ++k)
        packed[k].multiply_out(Rows::of(input.data, row, count, input.width), kFromZero,
                               outs[k] + row * weights[k].width, spare, ahead);
    });
  });
}

void project_backward(Matrix input, int64_t rows, const std::vector<Matrix>& weights,
                      const std::vector<const float*>& upstream, float* d_input,
                      const std::vector<float*>& d_weights, Precision precision,
                      const Workers& workers) {
  const Method method{precision, true};
  std::vector<Weight> transposed;
  std::vector<size_t> offsets;
  Accumulators sums;
  int widest = input.width;
  for (size_t k = 0; k < weights.size(); ++k) {
    const Matrix& w = weights[k];
    transposed.push_back(Weight::transposed(w.data, input.width, w.width, method));
    offsets.push_back(sums.reserve(d_weights[k], input.width, w.width));
    widest = std::max(widest, w.width);
  }
  const Sweep sweep(rows, widest);
  sums.allocate(sweep.slots());
  sweep.run(workers, nullptr, [&](const Task& task) {
    float* memory = scratch<Tile>(Tile::floats(widest) + Tile::floats(input.width));
    Tile d_out = Tile::carve(memory, widest);
    const Tile d_in = Tile::carve(memory, input.width);
    float* slot = sums.of(task);
    Lookahead ahead;
    task.tiles([&](int64_t row, int count, int64_t next_end) {
      ahead.clear();
      for (size_t k = 0; k < weights.size(); ++k)
        ahead.add(upstream[k], row + count, next_end, weights[k].width);
      ahead.add(input.data, row + count, next_end, input.width);
      ahead.add(d_input, row + count, next_end, input.width);
      for (size_t k = 0; k < weights.size(); ++k) {
        d_out.width = weights[k].width;
        read_tile(d_out, upstream[k] + row * d_out.width, count);
        add_outer_products(Rows::of(input.data, row, count, input.width), d_out.rows(count),
                           slot + offsets[k], method, ahead);
        const Start start = k ? Start::of(d_in) : kFromZero;
        if (k + 1 < weights.size())
          transposed[k].multiply(d_out.rows(count), start, d_in.data, d_in.stride, ahead);
        else
          transposed[k].multiply_out(d_out.rows(count), start, d_input + row * input.width, d_in,
                                     ahead);
      }
    });
  });
  sums.finish(workers);
}

}  // namespace heptrkx
