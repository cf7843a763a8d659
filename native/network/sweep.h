// Sharing rows among threads so that no sum's order depends on how many there are.
//
// Rows are cut into tasks by their count and width alone, and tasks into waves. A task adds its
// weight gradients to the slot of its place in the wave, and slots are summed in order.
#pragma once

#include "node_sums.h"

namespace heptrkx::network {

constexpr int kWaveTasks = 32;

struct Task {
  int64_t begin, end;
  int64_t horizon;  // the same thread is likely to go on to here, so rows are worth fetching early
  int tile_rows;
  int slot;
  bool opens_slot;  // it is the first to use it
  NodeSums* sums;   // null where nothing is summed into nodes

  // Calls body(first row, rows, the end of the next tile).
  template <class Body>
  void tiles(Body body) const {
    for (int64_t row = begin; row < end; row += tile_rows)
      body(row, int(std::min<int64_t>(tile_rows, end - row)),
           std::min(row + 2 * tile_rows, horizon));
  }
};

class Sweep {
 public:
  Sweep(int64_t rows, int widest) : rows_(rows), tile_rows_(tile_rows_for(widest)) {
    constexpr int64_t kWaveFloats = 16 << 20;  // the most that a wave can set aside
    constexpr int64_t kLeastRows = 384;        // that are worth a slot
    const int64_t waves = std::max<int64_t>(ceil_div(rows * widest, kWaveFloats), 1);
    const int64_t tasks = std::min(waves * kWaveTasks, (rows / (4 * kLeastRows) + 1) * 4);
    task_rows_ = std::max<int64_t>(ceil_div(ceil_div(rows, tasks), tile_rows_), 1) * tile_rows_;
    tasks_ = ceil_div(rows, task_rows_);
  }

  int slots() const { return int(std::min<int64_t>(tasks_, kWaveTasks)); }

  template <class Compute>
  void run(const Workers& workers, const NodeTables* tables, Compute compute) const {
    thread_local NodeSums kept_between_calls[kWaveTasks];
    NodeSums* const sums = kept_between_calls;
    const size_t task_floats = tables ? task_rows_ * tables->width : 0;
    float* const aside = scratch<Sweep>(task_floats * slots());
    const auto owners = tables ? first_nodes(tables->edges) : std::vector<int32_t>();
    const bool owners_clear = 0 < tasks_ && tasks_ <= kWaveTasks;  // nothing comes before theirs
    if (tables && !owners_clear)
      by_nodes(workers, workers.count, *tables, [&](int32_t a, int32_t b) { tables->clear(a, b); });

    for (int64_t first = 0; first < tasks_; first += kWaveTasks) {
      const int count = int(std::min<int64_t>(tasks_ - first, kWaveTasks));
      workers.run(count, [&](int slot) {
        const int64_t index = first + slot, begin = index * task_rows_;
        if (tables) {
          if (owners_clear) tables->clear(owners[index], owners[index + 1]);
          sums[slot].start(*tables, owners[index], owners[index + 1], aside + slot * task_floats);
        }
        compute(Task{begin, std::min(begin + task_rows_, rows_), rows_, tile_rows_, slot,
                     first == 0, tables ? sums + slot : nullptr});
      });
      if (!tables) continue;
      size_t floats = 0;
      for (int slot = 0; slot < count; ++slot) floats += sums[slot].strays() * tables->width;
      by_nodes(workers, floats > (1 << 14) ? workers.count : 1, *tables, [&](int32_t a, int32_t b) {
        for (int slot = 0; slot < count; ++slot) sums[slot].add_strays(a, b);
      });
    }
  }

 private:
  // The first node that each task owns, and then the number of nodes.
  std::vector<int32_t> first_nodes(const Edges& edges) const {
    std::vector<int32_t> nodes{0};
    for (int64_t task = 1; task < tasks_; ++task)
      nodes.push_back(std::max(nodes.back(), edges.ends[0][task * task_rows_]));
    nodes.push_back(int32_t(edges.nodes));
    return nodes;
  }

  template <class Body>
  static void by_nodes(const Workers& workers, int parts, const NodeTables& tables, Body body) {
    const int64_t nodes = tables.edges.nodes;
    workers.run(parts, [&](int part) { body(nodes * part / parts, nodes * (part + 1) / parts); });
  }

  int64_t rows_, task_rows_, tasks_;
  int tile_rows_;
};

// Weight gradients: a private copy for each slot of a sweep, then their sum.
class Accumulators {
 public:
  // Reserves a matrix bound for `target`, with a Tile's stride, and returns its offset.
  size_t reserve(float* target, int rows, int width) {
    parts_.push_back({target, rows, width, floats_});
    floats_ += ceil_div(size_t(rows) * Tile::stride_for(width), kLine / 4) * (kLine / 4);
    return parts_.back().offset;
  }

  void allocate(int slots) {
    slots_ = slots;
    memory_ = scratch<Accumulators>(floats_ * slots);
  }

  float* of(const Task& task) const {
    float* slot = memory_ + task.slot * floats_;
    if (task.opens_slot) std::fill(slot, slot + floats_, 0.f);
    return slot;
  }

  void finish(const Workers& workers) const {
    const int jobs = floats_ * slots_ > (1 << 14) ? workers.count : 1;
    workers.run(jobs, [&](int job) {
      for (const Part& part : parts_) {
        if (!part.target) continue;
        const size_t first = part.rows * job / jobs, stop = part.rows * (job + 1) / jobs;
        std::fill(part.target + first * part.width, part.target + stop * part.width, 0.f);
        for (int slot = 0; slot < slots_; ++slot)
          for (size_t row = first; row < stop; ++row) {
            float* to = part.target + row * part.width;
            const float* from =
                memory_ + slot * floats_ + part.offset + row * Tile::stride_for(part.width);
            across(part.width,
                   [&] HEPTRKX_LANES { lanes.put(to + c, lanes.get(to + c) + load(from + c)); });
          }
      }
    });
  }

 private:
  struct Part {
    float* target;
    int rows, width;
    size_t offset;
  };
  std::vector<Part> parts_;
  size_t floats_ = 0;
  int slots_ = 0;
  float* memory_ = nullptr;
};

}  // namespace heptrkx::network
