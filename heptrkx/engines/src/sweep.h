// Sharing rows among threads so that no sum's order depends on how many there are.
//
// Rows are cut into tasks by their count alone, and tasks into waves. A task adds its weight
// gradients to the slot of its place in the wave, and slots are summed in order. Sums into nodes
// for one wave run beside the arithmetic of the next, each node's by one thread, in edge order.
#pragma once

#include <algorithm>
#include <vector>

#include "kernel.h"
#include "sparse.h"

namespace heptrkx {

constexpr int kTileRows = 96;
constexpr int kTaskRows = 4 * kTileRows;
constexpr int kWaveTasks = 32;

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

// Aligned memory that a thread keeps between calls, one buffer for each Purpose.
template <class Purpose>
float* scratch(size_t floats) {
  struct alignas(kLine) Line {
    float values[kLine / 4];
  };
  thread_local std::vector<Line> lines;
  const size_t needed = ceil_div(floats, kLine / 4);
  if (lines.size() < needed) lines = std::vector<Line>(needed);
  return reinterpret_cast<float*>(lines.data());
}

// kTileRows rows in a thread's scratch. A spare line a row keeps them off each other's cache sets.
struct Tile {
  float* data;
  int stride, width;

  static int stride_for(int width) { return padded(width) + (width > 32 ? kLine / 4 : 0); }
  static size_t floats(int width) { return size_t(kTileRows) * stride_for(width); }
  static Tile carve(float*& memory, int width) {
    const Tile tile{memory, stride_for(width), padded(width)};
    memory += floats(width);
    return tile;
  }
  float* row(int i) const { return data + i * stride; }
  Start itself() const { return {data, stride}; }
  operator Right() const { return {data, stride, kPanelWidth, width}; }
};

struct Task {
  int64_t begin, end;
  int64_t horizon;  // rows up to here are this thread's, and worth fetching early
  int slot;
  bool opens_slot;  // it is the first to use it
  float* summands;  // [end - begin, width]: where to leave what is summed into nodes

  // Calls body(first row, rows) for tiles of nearly equal height.
  template <class Body>
  void tiles(Body body) const {
    const int64_t even = ceil_div(end - begin, ceil_div(end - begin, kTileRows));
    const int64_t height = ceil_div(even, kPanelRows) * kPanelRows;
    for (int64_t row = begin; row < end; row += height) body(row, int(std::min(height, end - row)));
  }
};

// Sums of per-edge rows into nodes. Without `source` the tasks supply the rows.
struct NodeSums {
  Edges edges;
  float* sums[kEnds];
  int width;
  const float* source;

  void clear(int end, int part, int parts) const {
    std::fill(sums[end] + edges.nodes * part / parts * width,
              sums[end] + edges.nodes * (part + 1) / parts * width, 0.f);
  }

  // Adds rows [begin, stop) to the nodes of this part. `parts` is a power of two.
  void add(int end, int part, int parts, int64_t begin, int64_t stop, const float* from) const {
    constexpr int kAhead = 12;
    const int32_t* nodes = edges.ends[end];
    float* const table = sums[end];
    auto mine = [=](int32_t node) { return (node >> 4 & (parts - 1)) == part; };
    with_width(width, [=](auto w) mutable {
      for (int64_t row = begin; row < stop; ++row, from += w) {
        if (row + kAhead < stop && mine(nodes[row + kAhead]))
          for (int c = 0; c < w; c += kLine / 4)
            __builtin_prefetch(table + int64_t(nodes[row + kAhead]) * w + c, 1);
        if (!mine(nodes[row])) continue;
        float* to = table + int64_t(nodes[row]) * w;
        across(w,
               [&] HEPTRKX_LANES { lanes.put(to + c, lanes.get(to + c) + lanes.get(from + c)); });
      }
    });
  }
};

class Sweep {
 public:
  explicit Sweep(int64_t rows) : rows_(rows) {
    const int64_t tasks = ceil_div(std::max<int64_t>(rows, 1), 4 * kTaskRows) * 4;
    const int64_t even = std::max<int64_t>(ceil_div(rows, tasks), kTileRows);
    task_rows_ = ceil_div(even, kPanelRows) * kPanelRows;
    tasks_ = ceil_div(rows, task_rows_);
  }

  int slots() const { return int(std::min<int64_t>(tasks_, kWaveTasks)); }

  template <class Compute>
  void run(const Workers& workers, const NodeSums* sums, Compute compute) const {
    const size_t task_floats = sums && !sums->source ? task_rows_ * sums->width : 0;
    auto task = [&](int64_t index, float* summands) {
      const int64_t begin = index * task_rows_, end = std::min(begin + task_rows_, rows_);
      return Task{begin,
                  end,
                  workers.count == 1 ? rows_ : end,
                  int(index % kWaveTasks),
                  index < kWaveTasks,
                  task_floats ? summands : nullptr};
    };
    auto rows_from = [&](int64_t begin, const float* summands) {
      return sums->source ? sums->source + begin * sums->width : summands;
    };

    if (workers.count == 1) {  // the same sums in the same order, while the rows are in cache
      float* summands = scratch<Sweep>(task_floats);
      for (int end = 0; sums && end < kEnds; ++end) sums->clear(end, 0, 1);
      for (int64_t index = 0; index < tasks_; ++index) {
        const Task t = task(index, summands);
        compute(t);
        for (int end = 0; sums && end < kEnds; ++end)
          sums->add(end, 0, 1, t.begin, t.end, rows_from(t.begin, summands));
      }
      return;
    }

    int parts = 1;
    while (parts * 4 <= workers.count) parts *= 2;
    const int adders = sums ? kEnds * parts : 0;
    const size_t wave_floats = task_floats * slots();
    float* const summands = scratch<Sweep>(2 * wave_floats);
    const int64_t waves = ceil_div(tasks_, kWaveTasks), wave_rows = task_rows_ * kWaveTasks;
    for (int64_t wave = 0; wave < waves + (sums != nullptr); ++wave) {
      const int computes = int(std::clamp<int64_t>(tasks_ - wave * kWaveTasks, 0, kWaveTasks));
      workers.run(adders + computes, [&](int job) {
        if (job >= adders) {
          const int slot = job - adders;
          float* mine = summands + wave % 2 * wave_floats + slot * task_floats;
          compute(task(wave * kWaveTasks + slot, mine));
        } else if (wave == 0) {
          sums->clear(job % kEnds, job / kEnds, parts);
        } else {
          const int64_t begin = (wave - 1) * wave_rows;
          sums->add(job % kEnds, job / kEnds, parts, begin, std::min(begin + wave_rows, rows_),
                    rows_from(begin, summands + (wave - 1) % 2 * wave_floats));
        }
      });
    }
  }

 private:
  int64_t rows_, task_rows_, tasks_;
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
    const int jobs = floats_ * slots_ > (1 << 16) ? workers.count : 1;
    workers.run(jobs, [&](int job) {
      for (const Part& part : parts_) {
        if (!part.target) continue;
        for (int row = part.rows * job / jobs; row < part.rows * (job + 1) / jobs; ++row) {
          float* to = part.target + size_t(row) * part.width;
          std::fill(to, to + part.width, 0.f);
        }
        for (int slot = 0; slot < slots_; ++slot)
          for (int row = part.rows * job / jobs; row < part.rows * (job + 1) / jobs; ++row) {
            float* to = part.target + size_t(row) * part.width;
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

// Tags for Factors that are alive together.
struct Values;
struct Derivatives;

// Copies between a tile and the rows of a tensor.
inline void read_tile(const Tile& tile, const float* from, int rows, int width) {
  with_width(width, [&](auto width) {
    for (int i = 0; i < rows; ++i, from += width) {
      float* to = tile.row(i);
      across(width, [&] HEPTRKX_LANES { store(to + c, lanes.get(from + c)); });
    }
  });
}

inline void write_tile(const Tile& tile, float* to, int rows, int width) {
  with_width(width, [&](auto width) {
    for (int i = 0; i < rows; ++i, to += width) {
      const float* from = tile.row(i);
      across(width, [&] HEPTRKX_LANES { lanes.put(to + c, load(from + c)); });
    }
  });
}

// to[rows, width] = start + a b: straight into the tensor where its rows are whole vectors.
template <class Purpose>
void multiply_out(const Factor<Purpose>& a, const Packed& b, int rows, Start start, float* to,
                  int width, const Tile& spare, Lookahead& ahead) {
  if (width == padded(width)) return a.times(b, start, to, width, ahead);
  a.times(b, start, spare.data, spare.stride, ahead);
  write_tile(spare, to, rows, width);
}

}  // namespace heptrkx
